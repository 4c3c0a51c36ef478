// SPDX-License-Identifier: MIT OR GPL-2.0
/* /dev/motte: launches and unloads the monitor, and reports on it. /proc/driver/motte is a part of it. */
#include <linux/capability.h>
#include <linux/cred.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/reboot.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "motte.h"

DEFINE_MUTEX(motte_lock);

/*
 * Anyone can open this device, and a copy to or from a process can stall for as long as it
 * likes. So no such copy is made under motte_lock, except for a launch.
 */
int motte_ask(enum motte_call call, void *first, void *second)
{
	int error = -ENODEV;

	mutex_lock(&motte_lock);
	if (motte_running)
		error = motte_hypercall(call, __pa(first), second ? __pa(second) : 0, 0) ? -EBADMSG : 0;
	mutex_unlock(&motte_lock);
	return error;
}

static int change_state(unsigned int command, void __user *argument)
{
	struct motte_launch request;
	int error;

	if (!capable(CAP_SYS_MODULE))
		return -EPERM;
	if (command == MOTTE_IOC_LAUNCH && copy_from_user(&request, argument, sizeof(request)))
		return -EFAULT;
	if (mutex_lock_killable(&motte_lock))
		return -EINTR;
	if (command == MOTTE_IOC_LAUNCH)
		error = motte_launch(&request);
	else if (command == MOTTE_IOC_OFFER_ENCLAVES)
		error = motte_offer_enclaves();
	else
		error = motte_unload();
	mutex_unlock(&motte_lock);
	return error;
}

static int report_status(void __user *argument)
{
	struct motte_status *status = kzalloc(sizeof(*status), GFP_KERNEL);
	int weaknesses, error;

	if (!status)
		return -ENOMEM;
	error = motte_ask(MOTTE_CALL_STATUS, status, NULL);
	status->launch_error = READ_ONCE(motte_refusal);
	weaknesses = READ_ONCE(motte_weaknesses);
	status->weaknesses.bits = max(weaknesses, 0);
	status->knows_weaknesses = weaknesses >= 0;
	status->withholds_enclaves = status->running && !READ_ONCE(motte_offers_enclaves);
	if (!error || error == -ENODEV)
		error = copy_to_user(argument, status, sizeof(*status)) ? -EFAULT : 0;
	kfree(status);
	return error;
}

static int read_log(void __user *argument)
{
	struct motte_log_chunk *chunk;
	int error;

	/* The log holds kernel addresses. */
	if (!capable(CAP_SYSLOG))
		return -EPERM;
	chunk = memdup_user(argument, sizeof(*chunk));
	if (IS_ERR(chunk))
		return PTR_ERR(chunk);
	error = motte_ask(MOTTE_CALL_LOG, chunk, NULL);
	if (error == -ENODEV) {
		error = 0;
		chunk->length = 0;
		mutex_lock(&motte_lock);
		if (chunk->position < motte_refusal_log.position)
			*chunk = motte_refusal_log;
		mutex_unlock(&motte_lock);
	}
	if (!error && copy_to_user(argument, chunk, sizeof(*chunk)))
		error = -EFAULT;
	kfree(chunk);
	return error;
}

/* Describes up to `room` enclaves, and returns how many there are. */
static long describe_enclaves(void *memory, u64 room)
{
	struct motte_enclave_status *array = memory;
	bool sees_all = ns_capable_noaudit(&init_user_ns, CAP_SYS_PTRACE);
	struct motte_enclave *enclave;
	long count = 0;
	int error = 0;

	mutex_lock(&motte_lock);
	list_for_each_entry(enclave, &motte_enclaves, link) {
		if (count < room) {
			error = error ?: motte_enclave_describe(enclave, &array[count]);
			/* It would undo the other user's address-space randomisation. */
			if (!sees_all && !uid_eq(enclave->user, current_euid()))
				array[count].base = 0;
		}
		count++;
	}
	mutex_unlock(&motte_lock);
	return error ?: count;
}

static int list(struct motte_list __user *argument, long (*describe)(void *, u64), size_t entry_size)
{
	struct motte_list request;
	long count, room;
	void *array;
	int error;

	if (copy_from_user(&request, argument, sizeof(request)))
		return -EFAULT;
	/* More may come between the count and the list; then the room has to grow. */
	for (room = 0;; room = min_t(u64, count, request.count)) {
		array = kvcalloc(room, entry_size, GFP_KERNEL_ACCOUNT);
		if (!array)
			return -ENOMEM;
		count = describe(array, room);
		if (count <= room || room == request.count)
			break;
		kvfree(array);
	}
	if (count < 0)
		error = count;
	else if (copy_to_user(u64_to_user_ptr(request.array), array, min(count, room) * entry_size))
		error = -EFAULT;
	else
		error = put_user(count, &argument->count);
	kvfree(array);
	return error;
}

static long limits_ioctl(struct file *file, unsigned int command, unsigned long address)
{
	void __user *argument = (void __user *)address;

	switch (command) {
	case MOTTE_IOC_STATUS:
		return report_status(argument);
	case MOTTE_IOC_SET_EPC_LIMIT:
		return motte_limit_set(argument);
	case MOTTE_IOC_LIST_EPC_LIMITS:
		return list(argument, motte_limits_describe, sizeof(struct motte_epc_limit_status));
	default:
		return -ENOTTY;
	}
}

static long control_ioctl(struct file *file, unsigned int command, unsigned long address)
{
	void __user *argument = (void __user *)address;

	switch (command) {
	case MOTTE_IOC_LAUNCH:
	case MOTTE_IOC_OFFER_ENCLAVES:
	case MOTTE_IOC_UNLOAD:
		return change_state(command, argument);
	case MOTTE_IOC_STATUS:
	case MOTTE_IOC_SET_EPC_LIMIT:
	case MOTTE_IOC_LIST_EPC_LIMITS:
		return limits_ioctl(file, command, address);
	case MOTTE_IOC_LOG:
		return read_log(argument);
	case MOTTE_IOC_LIST_ENCLAVES:
		return list(argument, describe_enclaves, sizeof(struct motte_enclave_status));
	default:
		return motte_attestation_ioctl(command, argument);
	}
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

static int limits_open(struct inode *inode, struct file *file)
{
	return capable(CAP_SYS_RESOURCE) ? nonseekable_open(inode, file) : -EPERM;
}

/* For Kubernetes' device plugin, whose container could open a device only if it were privileged. */
static const struct proc_ops limits_operations = {
	.proc_open = limits_open,
	.proc_ioctl = limits_ioctl,
};

static struct proc_dir_entry *limits_file;

static int __init motte_init(void)
{
	int error = register_reboot_notifier(&motte_reboot_notifier);

	if (error)
		return error;
	limits_file = proc_create("driver/motte", 0400, NULL, &limits_operations);
	error = limits_file ? misc_register(&control_device) : -ENOMEM;
	if (error) {
		proc_remove(limits_file);
		motte_limits_exit();
		unregister_reboot_notifier(&motte_reboot_notifier);
	}
	return error;
}
module_init(motte_init);

static void __exit motte_exit(void)
{
	misc_deregister(&control_device);
	proc_remove(limits_file);
	motte_limits_exit();
	motte_invalidation_logs_exit();
	unregister_reboot_notifier(&motte_reboot_notifier);
}
module_exit(motte_exit);

MODULE_DESCRIPTION("Loader and SGX driver for the Motte hypervisor");
MODULE_LICENSE("Dual MIT/GPL");
