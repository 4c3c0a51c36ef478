// SPDX-License-Identifier: MIT OR GPL-2.0
/* The ioctls that change a running enclave's pages, with the errors of Linux's SGX driver. */
#include <linux/sched/signal.h>
#include <linux/uaccess.h>
#include <uapi/asm/sgx.h>

#include "motte.h"

/* How many pages are changed before the enclave's threads may run again. */
#define BATCH 64

/* Each of the four arguments fits in this. The two short ones lack `value` and `result`. */
struct change {
	u64 offset;
	u64 length;
	u64 value;
	u64 result;
	u64 count;
};

static_assert(sizeof(struct change) == sizeof(struct sgx_enclave_restrict_permissions));
static_assert(sizeof(struct change) == sizeof(struct sgx_enclave_modify_types));
static_assert(sizeof(struct motte_enclave_pages) == sizeof(struct sgx_enclave_remove_pages));

static int ask(struct motte_page *page, enum motte_call call, struct change *change)
{
	u64 result = motte_page_change(page, call, change->value, 0);

	if (result < MOTTE_ERROR_INVALID)
		change->result = result;
	if (result == MOTTE_SGX_RESIDENT)
		return -EPERM;
	return result ? -EFAULT : 0;
}

static int retype(struct motte_page *page, struct change *change)
{
	const u8 tcs_access = VM_READ | VM_WRITE;
	int error;

	if (page->type == MOTTE_SGX_PAGE_TRIM || page->type == change->value)
		return -EINVAL;
	if (change->value == MOTTE_SGX_PAGE_TCS && ~page->access & tcs_access)
		return -EPERM;
	if (change->value == MOTTE_SGX_PAGE_TCS && !motte_epc_keep(page))
		return -ENOMEM;
	error = ask(page, MOTTE_CALL_RETYPE, change);
	if (!error)
		page->type = change->value;
	if (page->type == MOTTE_SGX_PAGE_TCS)
		page->access = tcs_access;
	motte_epc_classify(page);
	return error;
}

static int remove_trimmed(struct motte_page *page)
{
	/* EMODPR fails on every trimmed page, but with this code only before EACCEPT. */
	if (page->type != MOTTE_SGX_PAGE_TRIM ||
	    motte_page_change(page, MOTTE_CALL_RESTRICT, VM_ACCESS_FLAGS, 0) ==
		    MOTTE_SGX_PAGE_NOT_MODIFIABLE)
		return -EPERM;
	return motte_page_remove(page);
}

static int change_page(struct motte_enclave *enclave, unsigned int command, struct change *change)
{
	pgoff_t index = PHYS_PFN(change->offset + change->count);
	struct motte_page *page;

	if (command == MOTTE_IOC_ENCLAVE_AUGMENT)
		return xa_load(&enclave->pages, index) ? 0 :
		       PTR_ERR_OR_ZERO(motte_page_augment(enclave, index));
	page = motte_page_load(enclave, index);
	if (IS_ERR(page))
		return page == ERR_PTR(-ENOMEM) ? -ENOMEM : -EFAULT;
	switch (command) {
	case SGX_IOC_ENCLAVE_RESTRICT_PERMISSIONS:
		return page->type == MOTTE_SGX_PAGE_REG ? ask(page, MOTTE_CALL_RESTRICT, change) : -EINVAL;
	case SGX_IOC_ENCLAVE_MODIFY_TYPES:
		return retype(page, change);
	default:
		return remove_trimmed(page);
	}
}

static bool is_valid_value(unsigned int command, u64 value)
{
	switch (command) {
	case SGX_IOC_ENCLAVE_RESTRICT_PERMISSIONS:
		return !(value & ~VM_ACCESS_FLAGS) && (value & (VM_READ | VM_WRITE)) != VM_WRITE;
	case SGX_IOC_ENCLAVE_MODIFY_TYPES:
		return value == MOTTE_SGX_PAGE_TCS || value == MOTTE_SGX_PAGE_TRIM;
	default:
		return !value;
	}
}

static int change_range(struct motte_enclave *enclave, unsigned int command, struct change *change)
{
	int error = 0, i;

	while (!error && change->count < change->length) {
		if (fatal_signal_pending(current))
			return -EINTR;
		mutex_lock(&enclave->pages_lock);
		for (i = 0; i < BATCH && !error && change->count < change->length; i++) {
			error = change_page(enclave, command, change);
			change->count += error ? 0 : PAGE_SIZE;
		}
		motte_pages_unlock(enclave);
		cond_resched();
	}
	return error;
}

int motte_enclave_modify(struct motte_enclave *enclave, unsigned int command, void __user *argument)
{
	size_t size = _IOC_SIZE(command);
	struct change change = {};
	int error;

	/* A short argument's count lands in `value`, and like every output must come in as 0. */
	if (copy_from_user(&change, argument, size))
		return -EFAULT;
	if (!motte_enclave_holds(enclave, change.offset, change.length) ||
	    !is_valid_value(command, change.value) || change.result || change.count)
		return -EINVAL;
	error = change_range(enclave, command, &change);
	if (size < sizeof(change))
		change.value = change.count;
	return copy_to_user(argument, &change, size) ? -EFAULT : error;
}
