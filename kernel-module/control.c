// SPDX-License-Identifier: MIT OR GPL-2.0
/* /dev/motte: launches and unloads the monitor, and reports on it. */
#include <linux/capability.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "motte.h"

DEFINE_MUTEX(motte_lock);

static int launch(void __user *argument)
{
	struct motte_launch request;

	if (copy_from_user(&request, argument, sizeof(request)))
		return -EFAULT;
	return motte_launch(&request);
}

static int report_status(void __user *argument)
{
	struct motte_status *status = kzalloc(sizeof(*status), GFP_KERNEL);
	int error = 0;

	if (!status)
		return -ENOMEM;
	if (motte_running && motte_hypercall(MOTTE_CALL_STATUS, __pa(status), 0, 0))
		error = -EIO;
	status->refusal = motte_refusal;
	if (!error && copy_to_user(argument, status, sizeof(*status)))
		error = -EFAULT;
	kfree(status);
	return error;
}

static int read_log(void __user *argument)
{
	struct motte_log_chunk *chunk = memdup_user(argument, sizeof(*chunk));
	int error = 0;

	if (IS_ERR(chunk))
		return PTR_ERR(chunk);
	if (motte_running)
		error = motte_hypercall(MOTTE_CALL_LOG, __pa(chunk), 0, 0) ? -EIO : 0;
	else if (chunk->position < motte_refusal_log.position)
		*chunk = motte_refusal_log;
	else
		chunk->length = 0;
	if (!error && copy_to_user(argument, chunk, sizeof(*chunk)))
		error = -EFAULT;
	kfree(chunk);
	return error;
}

static int list_enclaves(struct motte_list_enclaves __user *argument)
{
	struct motte_enclave_status __user *array;
	struct motte_list_enclaves request;
	struct motte_enclave *enclave;
	u64 count = 0;
	int error;

	if (copy_from_user(&request, argument, sizeof(request)))
		return -EFAULT;
	array = u64_to_user_ptr(request.array);
	list_for_each_entry(enclave, &motte_enclaves, link) {
		error = count < request.count ? motte_enclave_describe(enclave, array + count) : 0;
		if (error)
			return error;
		count++;
	}
	return put_user(count, &argument->count);
}

static int dispatch(unsigned int command, void __user *argument)
{
	switch (command) {
	case MOTTE_IOC_LAUNCH:
		return capable(CAP_SYS_MODULE) ? launch(argument) : -EPERM;
	case MOTTE_IOC_UNLOAD:
		return capable(CAP_SYS_MODULE) ? motte_unload() : -EPERM;
	case MOTTE_IOC_STATUS:
		return report_status(argument);
	case MOTTE_IOC_LOG:
		/* The log holds kernel addresses. */
		return capable(CAP_SYSLOG) ? read_log(argument) : -EPERM;
	case MOTTE_IOC_LIST_ENCLAVES:
		return list_enclaves(argument);
	default:
		return motte_attestation_ioctl(command, argument);
	}
}

static long control_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	int error;

	if (mutex_lock_killable(&motte_lock))
		return -EINTR;
	error = dispatch(command, (void __user *)argument);
	mutex_unlock(&motte_lock);
	return error;
}

static const struct file_operations control_operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = control_ioctl,
};

static struct miscdevice control_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "motte",
	.mode = 0444,
	.fops = &control_operations,
};

module_misc_device(control_device);
MODULE_DESCRIPTION("Loader and SGX driver for the Motte hypervisor");
MODULE_LICENSE("Dual MIT/GPL");
