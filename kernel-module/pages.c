// SPDX-License-Identifier: MIT OR GPL-2.0
/* An enclave's pages, in the EPC and outside it. Everything here needs its pages_lock. */
#include <linux/slab.h>
#include <linux/smp.h>

#include "motte.h"

/* Lets the threads in that motte_pages_change() has shut out. */
void motte_pages_resume(struct motte_enclave *enclave)
{
	if (enclave->paused)
		motte_request(MOTTE_CALL_PAUSE, enclave->secs, false, 0);
	enclave->paused = false;
}

void motte_pages_unlock(struct motte_enclave *enclave)
{
	motte_pages_resume(enclave);
	mutex_unlock(&enclave->pages_lock);
}

/* A request that may need a TLB shootdown. No thread enters again until the lock is dropped. */
u64 motte_pages_change(struct motte_enclave *enclave, enum motte_call call, u64 first, u64 second, u64 third)
{
	u64 result;

	while ((result = motte_request(call, first, second, third)) == MOTTE_SGX_ENCLAVE_ACTIVE) {
		enclave->paused = true;
		motte_request(MOTTE_CALL_PAUSE, enclave->secs, true, 0);
		/* An interrupt makes a thread exit. */
		kick_all_cpus_sync();
		cond_resched();
	}
	return result;
}

u64 motte_page_change(struct motte_page *page, enum motte_call call, u64 second, u64 third)
{
	return motte_pages_change(page->enclave, call, page->frame, second, third);
}

/* Linux calls the fault handler only where it finds no page-table entry. */
void motte_pages_unmap(struct motte_enclave *enclave, pgoff_t first, unsigned long count)
{
	unmap_mapping_range(&enclave->mappings, enclave->base + PFN_PHYS(first), PFN_PHYS(count), true);
}

static int donate(struct motte_enclave *enclave)
{
	phys_addr_t frame = motte_epc_alloc(enclave, true);
	int error;

	if (!frame)
		return -ENOMEM;
	error = xa_insert(&enclave->tables, PHYS_PFN(frame), xa_mk_value(frame), GFP_KERNEL_ACCOUNT);
	if (!error && motte_request(MOTTE_CALL_DONATE, enclave->secs, frame, 0)) {
		xa_erase(&enclave->tables, PHYS_PFN(frame));
		error = -EIO;
	}
	if (error)
		motte_epc_free(enclave, frame);
	return error;
}

/* Makes a request that may need page tables, which the enclave pays for out of the EPC. */
int motte_pages_request(struct motte_enclave *enclave, enum motte_call call, u64 second, u64 third)
{
	u64 result;
	int error;

	while ((result = motte_request(call, enclave->secs, second, third)) == MOTTE_ERROR_NEED_PAGE) {
		error = donate(enclave);
		if (error)
			return error;
	}
	return result ? -EIO : 0;
}

/*
 * Records a page and gives it a frame, so that nothing can fail after the monitor has added it.
 * One that `can_wait` for another request gets none of the frames that paging needs.
 */
struct motte_page *motte_page_new(struct motte_enclave *enclave, pgoff_t index, u8 type, u8 access,
				  bool can_wait)
{
	struct motte_page *page = kzalloc(sizeof(*page), GFP_KERNEL_ACCOUNT);
	int error = page ? xa_insert(&enclave->pages, index, page, GFP_KERNEL) : -ENOMEM;

	if (error) {
		kfree(page);
		return ERR_PTR(error);
	}
	page->enclave = enclave;
	page->index = index;
	page->type = type;
	page->access = access;
	page->frame = motte_epc_alloc(enclave, can_wait || enclave->resident || type == MOTTE_SGX_PAGE_TCS);
	if (page->frame)
		return page;
	motte_page_free(page);
	return ERR_PTR(-ENOMEM);
}

/* For a page whose frame, if it has one, is free in the monitor's eyes. */
void motte_page_free(struct motte_page *page)
{
	if (page->frame)
		motte_epc_free(page->enclave, page->frame);
	xa_erase(&page->enclave->pages, page->index);
	kfree(page);
}

struct motte_page *motte_page_augment(struct motte_enclave *enclave, pgoff_t index)
{
	struct motte_page *page;
	int error;

	/* A mapping from before EINIT can reach past the range. */
	if (index >= PHYS_PFN(enclave->size))
		return ERR_PTR(-EFAULT);
	page = motte_page_new(enclave, index, MOTTE_SGX_PAGE_REG, VM_ACCESS_FLAGS, false);
	if (IS_ERR(page))
		return page;
	error = motte_pages_request(enclave, MOTTE_CALL_AUGMENT, page->frame,
				    enclave->base + PFN_PHYS(index));
	if (error) {
		motte_page_free(page);
		return ERR_PTR(error);
	}
	motte_epc_classify(page);
	return page;
}

static int write_out(struct motte_page *page, struct motte_slot *slot)
{
	struct page *backing = motte_slot_lock(slot);
	u64 result;

	if (IS_ERR(backing))
		return PTR_ERR(backing);
	result = motte_page_change(page, MOTTE_CALL_EVICT, page_to_phys(backing), __pa(&page->pcmd));
	motte_slot_unlock(slot, backing);
	return result ? -EIO : 0;
}

/* Gives -EAGAIN if no slot is empty at the moment. */
int motte_page_evict(struct motte_page *page)
{
	struct motte_slot *slot = motte_slot_take();
	int error;

	if (!slot)
		return -EAGAIN;
	error = write_out(page, slot);
	if (error) {
		motte_slot_return(slot);
		return error;
	}
	motte_pages_unmap(page->enclave, page->index, 1);
	motte_epc_return(page->enclave, page->frame);
	page->frame = 0;
	page->slot = slot;
	return 0;
}

static int reload(struct motte_page *page, struct motte_reload *request)
{
	struct motte_enclave *enclave = page->enclave;
	struct page *backing = motte_slot_lock(page->slot);
	u64 result;

	if (IS_ERR(backing))
		return PTR_ERR(backing);
	request->address = enclave->base + PFN_PHYS(page->index);
	request->source = page_to_phys(backing);
	request->pcmd = page->pcmd;
	result = motte_request(MOTTE_CALL_RELOAD, enclave->secs, __pa(request), 0);
	motte_slot_unlock(page->slot, backing);
	if (result) {
		pr_err_ratelimited("the monitor refuses an evicted page (%#llx)\n", result);
		return -EIO;
	}
	motte_slot_return(page->slot);
	page->slot = NULL;
	page->frame = request->target;
	motte_epc_classify(page);
	return 0;
}

/* Returns the page in the EPC, where it stays until the next frame is taken; or -ENOENT. */
struct motte_page *motte_page_load(struct motte_enclave *enclave, pgoff_t index)
{
	struct motte_page *page = xa_load(&enclave->pages, index);
	struct motte_reload *request;
	int error = -ENOMEM;

	if (!page || page->frame)
		return page ?: ERR_PTR(-ENOENT);
	request = kmalloc(sizeof(*request), GFP_KERNEL);
	if (!request)
		return ERR_PTR(-ENOMEM);
	request->target = motte_epc_take(enclave, enclave->resident);
	if (request->target)
		error = reload(page, request);
	if (error && request->target)
		motte_epc_return(enclave, request->target);
	kfree(request);
	return error ? ERR_PTR(error) : page;
}

static int pin_all(struct motte_enclave *enclave)
{
	struct motte_page *page;
	unsigned long index;

	/* These first, or they would be evicted to make room for the others. */
	xa_for_each(&enclave->pages, index, page) {
		if (page->frame && !motte_epc_keep(page))
			return -ENOMEM;
	}
	xa_for_each(&enclave->pages, index, page) {
		page = motte_page_load(enclave, index);
		if (IS_ERR(page))
			return PTR_ERR(page);
		cond_resched();
	}
	return 0;
}

/* Brings every page in for good, or none. */
int motte_pages_pin(struct motte_enclave *enclave)
{
	struct motte_page *page;
	unsigned long index;
	int error;

	if (enclave->resident)
		return 0;
	enclave->resident = true;
	error = pin_all(enclave);
	if (!error)
		return 0;
	enclave->resident = false;
	xa_for_each(&enclave->pages, index, page) {
		if (page->frame)
			motte_epc_classify(page);
	}
	return error;
}

void motte_pages_remove_all(struct motte_enclave *enclave)
{
	struct motte_page *page;
	unsigned long index;
	void *table;

	/* These first, or the slots that the enclave pays for would be copied for nothing. */
	xa_for_each(&enclave->pages, index, page) {
		if (page->slot)
			motte_slot_return(page->slot);
		cond_resched();
	}
	xa_for_each(&enclave->pages, index, page) {
		if (page->frame)
			motte_epc_remove(enclave, page->frame);
		else
			motte_epc_uncommit(enclave);
		kfree(page);
		cond_resched();
	}
	xa_for_each(&enclave->tables, index, table)
		motte_epc_remove(enclave, xa_to_value(table));
	xa_destroy(&enclave->pages);
	xa_destroy(&enclave->tables);
}
