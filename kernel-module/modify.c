// SPDX-License-Identifier: MIT OR GPL-2.0
/* The ioctls that change a running enclave's pages, with the errors of Linux's SGX driver. */
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <uapi/asm/sgx.h>

#include "motte.h"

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

/* Adjacent pages in the EPC, for one hypercall. The enclave's threads may run between batches. */
struct batch {
	struct motte_page_batch request;
	struct motte_page *pages[MOTTE_CHANGE_BATCH];
};

static const u8 tcs_access = VM_READ | VM_WRITE;

static int augment(struct motte_enclave *enclave, struct change *change)
{
	pgoff_t index = PHYS_PFN(change->offset + change->count);
	int error = 0, i;

	for (i = 0; i < MOTTE_CHANGE_BATCH && !error && change->count < change->length; i++, index++) {
		if (!xa_load(&enclave->pages, index))
			error = PTR_ERR_OR_ZERO(motte_page_augment(enclave, index));
		change->count += error ? 0 : PAGE_SIZE;
	}
	return error;
}

static u64 missing_pages(struct motte_enclave *enclave, const struct change *change)
{
	u64 first = PHYS_PFN(change->offset), count = PHYS_PFN(change->length), present = 0;
	struct motte_page *page;
	unsigned long index;

	xa_for_each_range(&enclave->pages, index, page, first, first + count - 1) {
		if (++present % MOTTE_CHANGE_BATCH == 0)
			cond_resched();
	}
	return count - present;
}

/* Trying in vain would fill the limit or the EPC for a moment, and starve the other enclaves. */
static bool could_augment(struct motte_enclave *enclave, const struct change *change)
{
	u64 pages = missing_pages(enclave, change);

	return motte_limit_has_room(enclave, pages) && (!enclave->resident || motte_epc_could_keep(enclave, pages));
}

/* Gives the reason why the page cannot take the change, or makes it ready for that. */
static int prepare(struct motte_page *page, enum motte_call call, u64 value)
{
	if (call == MOTTE_CALL_RESTRICT)
		return page->type == MOTTE_SGX_PAGE_REG ? 0 : -EINVAL;
	if (call == MOTTE_CALL_REMOVE_TRIMMED)
		return page->type == MOTTE_SGX_PAGE_TRIM ? 0 : -EPERM;
	if (page->type == MOTTE_SGX_PAGE_TRIM || page->type == value)
		return -EINVAL;
	if (value == MOTTE_SGX_PAGE_TCS && ~page->access & tcs_access)
		return -EPERM;
	return value != MOTTE_SGX_PAGE_TCS || motte_epc_keep(page) ? 0 : -ENOMEM;
}

/* Only the first page is loaded if it is evicted, since loading a later one could evict the others. */
static int gather(struct motte_enclave *enclave, enum motte_call call, const struct change *change,
		  struct batch *batch)
{
	u64 most = min_t(u64, MOTTE_CHANGE_BATCH, PHYS_PFN(change->length - change->count)), count = 0;
	pgoff_t first = PHYS_PFN(change->offset + change->count);
	struct motte_page *page = motte_page_load(enclave, first);
	int error = 0;

	if (IS_ERR(page))
		return page == ERR_PTR(-ENOMEM) ? -ENOMEM : -EFAULT;
	while (count < most && page && page->frame && !(error = prepare(page, call, change->value))) {
		batch->pages[count] = page;
		batch->request.pages[count++] = page->frame;
		page = xa_load(&enclave->pages, first + count);
	}
	batch->request.count = count;
	batch->request.done = 0;
	return count ? 0 : error;
}

static void record_types(struct batch *batch, u8 type)
{
	u64 i;

	for (i = 0; i < batch->request.count; i++) {
		struct motte_page *page = batch->pages[i];

		if (i < batch->request.done)
			page->type = type;
		if (page->type == MOTTE_SGX_PAGE_TCS)
			page->access = tcs_access;
		motte_epc_classify(page);
	}
}

static void forget_removed(struct motte_enclave *enclave, struct batch *batch)
{
	u64 i;

	if (batch->request.done)
		motte_pages_unmap(enclave, batch->pages[0]->index, batch->request.done);
	for (i = 0; i < batch->request.done; i++)
		motte_page_free(batch->pages[i]);
}

static int change_batch(struct motte_enclave *enclave, enum motte_call call, struct change *change,
			struct batch *batch)
{
	int error = gather(enclave, call, change, batch);
	u64 result;

	if (error)
		return error;
	result = motte_pages_change(enclave, call, change->value, __pa(&batch->request), 0);
	change->count += PFN_PHYS(batch->request.done);
	if (call == MOTTE_CALL_REMOVE_TRIMMED) {
		forget_removed(enclave, batch);
		return !result ? 0 : result == MOTTE_SGX_PAGE_NOT_MODIFIABLE ? -EPERM : -EIO;
	}
	if (call == MOTTE_CALL_RETYPE)
		record_types(batch, change->value);
	if (result < MOTTE_ERROR_INVALID)
		change->result = result;
	return !result ? 0 : result == MOTTE_SGX_RESIDENT ? -EPERM : -EFAULT;
}

static int change_some(struct motte_enclave *enclave, unsigned int command, struct change *change,
		       struct batch *batch)
{
	switch (command) {
	case SGX_IOC_ENCLAVE_RESTRICT_PERMISSIONS:
		return change_batch(enclave, MOTTE_CALL_RESTRICT, change, batch);
	case SGX_IOC_ENCLAVE_MODIFY_TYPES:
		return change_batch(enclave, MOTTE_CALL_RETYPE, change, batch);
	case SGX_IOC_ENCLAVE_REMOVE_PAGES:
		return change_batch(enclave, MOTTE_CALL_REMOVE_TRIMMED, change, batch);
	default:
		return change->count || could_augment(enclave, change) ? augment(enclave, change) : -ENOMEM;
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
	struct batch *batch = kmalloc(sizeof(*batch), GFP_KERNEL);
	int error = batch ? 0 : -ENOMEM;

	while (!error && change->count < change->length) {
		/* Evicted pages make short batches, which should share one pause of the enclave. */
		u64 end = min_t(u64, change->length, change->count + PFN_PHYS(MOTTE_CHANGE_BATCH));

		mutex_lock(&enclave->pages_lock);
		error = fatal_signal_pending(current) ? -EINTR : 0;
		while (!error && change->count < end)
			error = change_some(enclave, command, change, batch);
		motte_pages_unlock(enclave);
		cond_resched();
	}
	kfree(batch);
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
