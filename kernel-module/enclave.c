// SPDX-License-Identifier: MIT OR GPL-2.0
/* /dev/sgx_enclave: each open file is one enclave, with the ioctls of Linux's SGX driver. */
#include <linux/cred.h>
#include <linux/memcontrol.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <uapi/asm/sgx.h>

#include "motte.h"

LIST_HEAD(motte_enclaves);

/* Whether these are one or more whole pages of the enclave's range. */
bool motte_enclave_holds(struct motte_enclave *enclave, u64 offset, u64 length)
{
	return PAGE_ALIGNED(offset | length) && length && length <= enclave->size &&
	       offset <= enclave->size - length;
}

/* Copies the structure whose address is an ioctl's only argument. */
static void *copy_operand(void __user *argument, size_t size)
{
	u64 address;

	if (get_user(address, (u64 __user *)argument))
		return ERR_PTR(-EFAULT);
	return memdup_user(u64_to_user_ptr(address), size);
}

static int ecreate(struct motte_enclave *enclave, const struct motte_secs *secs)
{
	phys_addr_t page;

	mutex_lock(&enclave->pages_lock);
	page = motte_epc_alloc(enclave, true);
	motte_pages_unlock(enclave);
	if (!page)
		return -ENOMEM;
	if (motte_request(MOTTE_CALL_CREATE, page, __pa(secs), 0)) {
		motte_epc_free(enclave, page);
		return -EIO;
	}
	enclave->base = secs->base;
	enclave->size = secs->size;
	enclave->attributes = secs->attributes.flags;
	enclave->creator = get_task_pid(current, PIDTYPE_TGID);
	enclave->user = current_euid();
	enclave->secs = page;
	list_add_tail(&enclave->link, &motte_enclaves);
	return 0;
}

static int create(struct motte_enclave *enclave, void __user *argument)
{
	int mode = motte_mode_from_environment();
	struct motte_secs *secs;
	int error;

	if (enclave->secs || mode < 0)
		return -EINVAL;
	enclave->mode = mode;
	secs = copy_operand(argument, sizeof(*secs));
	if (IS_ERR(secs))
		return PTR_ERR(secs);
	motte_limit_await();
	mutex_lock(&motte_lock);
	error = motte_running ? motte_limit_attach(enclave) : -ENODEV;
	if (!error) {
		error = ecreate(enclave, secs);
		if (error)
			motte_limit_detach(enclave);
	}
	mutex_unlock(&motte_lock);
	kfree(secs);
	return error;
}

static int einit(struct motte_enclave *enclave, const struct motte_sig_struct *sigstruct)
{
	bool is_resident = (sigstruct->sw_defined & MOTTE_SIGNED_RESIDENT_MASK) == MOTTE_SIGNED_RESIDENT;
	int error = is_resident ? motte_pages_pin(enclave) : 0;
	u64 result;

	if (error)
		return error;
	result = motte_request(MOTTE_CALL_INIT, enclave->secs, __pa(sigstruct),
			       enclave->mode | enclave->host_memory << 8);
	if (result >= MOTTE_ERROR_INVALID)
		return -EIO;
	enclave->init_error = result;
	enclave->initialized = !result;
	return result ? -EPERM : 0;
}

static int init(struct motte_enclave *enclave, void __user *argument)
{
	struct motte_sig_struct *sigstruct;
	int error;

	if (enclave->attributes & MOTTE_SGX_PROVISION_KEY && !enclave->may_provision)
		return -EACCES;
	sigstruct = copy_operand(argument, sizeof(*sigstruct));
	if (IS_ERR(sigstruct))
		return PTR_ERR(sigstruct);
	mutex_lock(&enclave->pages_lock);
	error = einit(enclave, sigstruct);
	motte_pages_unlock(enclave);
	kfree(sigstruct);
	return error;
}

int motte_enclave_describe(struct motte_enclave *enclave, struct motte_enclave_status *out)
{
	/* The monitor needs physically contiguous memory, which `out` may not be. */
	struct motte_enclave_status *status = kzalloc(sizeof(*status), GFP_KERNEL);
	int error;

	if (!status)
		return -ENOMEM;
	error = motte_request(MOTTE_CALL_DESCRIBE, enclave->secs, __pa(status), 0) ? -EIO : 0;
	*out = *status;
	out->pid = pid_vnr(enclave->creator);
	out->init_error = enclave->init_error;
	kfree(status);
	return error;
}

static int report_status(struct motte_enclave *enclave, void __user *argument)
{
	struct motte_enclave_status status;

	return motte_enclave_describe(enclave, &status) ?:
	       copy_to_user(argument, &status, sizeof(status)) ? -EFAULT : 0;
}

static int dispatch(struct motte_enclave *enclave, unsigned int command, void __user *argument)
{
	bool is_building = enclave->secs && !enclave->initialized;

	switch (command) {
	case SGX_IOC_ENCLAVE_CREATE:
		return create(enclave, argument);
	case SGX_IOC_ENCLAVE_ADD_PAGES:
		return is_building ? motte_enclave_add_pages(enclave, argument) : -EINVAL;
	case SGX_IOC_ENCLAVE_INIT:
		return is_building ? init(enclave, argument) : -EINVAL;
	case SGX_IOC_ENCLAVE_PROVISION:
		return motte_enclave_provision(enclave, argument);
	case SGX_IOC_ENCLAVE_RESTRICT_PERMISSIONS:
	case SGX_IOC_ENCLAVE_MODIFY_TYPES:
	case SGX_IOC_ENCLAVE_REMOVE_PAGES:
	case MOTTE_IOC_ENCLAVE_AUGMENT:
		return enclave->initialized ? motte_enclave_modify(enclave, command, argument) : -EINVAL;
	case MOTTE_IOC_ENCLAVE_CONFIGURE:
		return is_building ? motte_enclave_configure(enclave, argument) : -EINVAL;
	case MOTTE_IOC_ENCLAVE_STATUS:
		return enclave->secs ? report_status(enclave, argument) : -EINVAL;
	default:
		return -ENOTTY;
	}
}

static bool admits_caller(struct motte_enclave *enclave)
{
	return !READ_ONCE(enclave->revoked) && motte_limit_admits_caller(enclave);
}

static long enclave_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct motte_enclave *enclave = file->private_data;
	int error;

	/* Also before the lock, or a stranger could keep that busy and so put off the revocation. */
	if (!admits_caller(enclave))
		return -EACCES;
	if (mutex_lock_killable(&enclave->lock))
		return -EINTR;
	error = admits_caller(enclave) ? dispatch(enclave, command, (void __user *)argument) : -EACCES;
	mutex_unlock(&enclave->lock);
	return error;
}

static int enclave_open(struct inode *inode, struct file *file)
{
	struct motte_enclave *enclave = kzalloc(sizeof(*enclave), GFP_KERNEL_ACCOUNT);

	if (!enclave)
		return -ENOMEM;
	enclave->account = motte_account_get();
	if (!enclave->account)
		goto free_enclave;
	if (motte_payer_init(&enclave->payer, get_mem_cgroup_from_mm(current->mm)))
		goto put_account;
	mutex_init(&enclave->lock);
	mutex_init(&enclave->pages_lock);
	xa_init_flags(&enclave->pages, XA_FLAGS_ACCOUNT);
	xa_init_flags(&enclave->tables, XA_FLAGS_ACCOUNT);
	address_space_init_once(&enclave->mappings);
	enclave->mappings.host = inode;
	enclave->mappings.a_ops = inode->i_mapping->a_ops;
	file->f_mapping = &enclave->mappings;
	file->private_data = enclave;
	return 0;

put_account:
	motte_account_put(enclave->account);
free_enclave:
	kfree(enclave);
	return -ENOMEM;
}

static void destroy(struct motte_enclave *enclave)
{
	mutex_lock(&enclave->pages_lock);
	if (enclave->revoked) {
		motte_request(MOTTE_CALL_PAUSE, enclave->secs, true, 0);
		unmap_mapping_range(&enclave->mappings, 0, 0, true);
	}
	motte_pages_remove_all(enclave);
	/* From here on a fault adds no page. */
	enclave->initialized = false;
	motte_pages_unlock(enclave);
	mutex_lock(&motte_lock);
	motte_epc_remove(enclave, enclave->secs);
	enclave->secs = 0;
	list_del(&enclave->link);
	motte_limit_detach(enclave);
	mutex_unlock(&motte_lock);
}

/* Destroys an enclave whose file is still open, and may be mapped. Needs its lock. */
void motte_enclave_revoke(struct motte_enclave *enclave)
{
	WRITE_ONCE(enclave->revoked, true);
	destroy(enclave);
	motte_enclave_unpin(enclave);
}

/* Every mapping holds the file, so this runs when the last process is done, however it ended. */
static int enclave_release(struct inode *inode, struct file *file)
{
	struct motte_enclave *enclave = file->private_data;

	mutex_lock(&enclave->lock);
	if (enclave->secs)
		destroy(enclave);
	mutex_unlock(&enclave->lock);
	if (enclave->revoked) {
		/* Whoever revoked it lets go of its lock under this one. */
		mutex_lock(&motte_lock);
		mutex_unlock(&motte_lock);
	}
	motte_enclave_unpin(enclave);
	motte_payer_exit(&enclave->payer);
	motte_account_put(enclave->account);
	put_pid(enclave->creator);
	file->f_mapping = inode->i_mapping;
	kfree(enclave);
	return 0;
}

static const struct file_operations enclave_operations = {
	.owner = THIS_MODULE,
	.open = enclave_open,
	.release = enclave_release,
	.unlocked_ioctl = enclave_ioctl,
	.mmap = motte_enclave_mmap,
};

struct miscdevice motte_enclave_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "sgx_enclave",
	.fops = &enclave_operations,
};
