// SPDX-License-Identifier: MIT OR GPL-2.0
/* /dev/sgx_provision: who can open it may run enclaves with ATTRIBUTES.PROVISIONKEY. */
#include <linux/file.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "motte.h"

static const struct file_operations provision_operations = {
	.owner = THIS_MODULE,
};

struct miscdevice motte_provision_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "sgx_provision",
	.fops = &provision_operations,
};

int motte_enclave_provision(struct motte_enclave *enclave, void __user *argument)
{
	struct file *file;
	bool is_device;
	u64 descriptor;

	if (get_user(descriptor, (u64 __user *)argument))
		return -EFAULT;
	file = descriptor <= INT_MAX ? fget(descriptor) : NULL;
	if (!file)
		return -EINVAL;
	is_device = file->f_op == &provision_operations;
	fput(file);
	if (!is_device)
		return -EINVAL;
	enclave->may_provision = true;
	return 0;
}
