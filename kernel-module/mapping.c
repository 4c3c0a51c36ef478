// SPDX-License-Identifier: MIT OR GPL-2.0
/*
 * An enclave in a process's address space, by the rules of Linux's SGX driver. The process
 * cannot use these mappings: they are how EENTER finds the TCS, and a debugger the pages.
 */
#include <linux/personality.h>
#include <linux/slab.h>

#include "motte.h"

static pgoff_t index_of(struct motte_enclave *enclave, unsigned long address)
{
	return PHYS_PFN(address - enclave->base);
}

static bool allows(struct motte_page *page, unsigned long flags)
{
	return !(flags & VM_ACCESS_FLAGS & ~page->access);
}

/* What a mapping with these flags denies. A page-table entry that allows anything allows reading. */
static u8 denied_by(struct motte_page *page, unsigned long flags)
{
	return flags & VM_ACCESS_FLAGS ? page->access & ~(flags | VM_READ) : VM_ACCESS_FLAGS;
}

/* The enclave does not run on the process's page table, so the monitor has to be told. */
static int withhold(struct motte_page *page, u8 rights)
{
	struct motte_enclave *enclave = page->enclave;

	if (rights == page->withheld || page->type != MOTTE_SGX_PAGE_REG || enclave->resident ||
	    !enclave->initialized)
		return 0;
	if (IS_ERR(motte_page_load(enclave, page->index)))
		return -ENOMEM;
	if (motte_page_change(page, MOTTE_CALL_WITHHOLD, rights, 0))
		return -EIO;
	page->withheld = rights;
	motte_pages_unmap(enclave, page->index, 1);
	return 0;
}

static int protect(struct motte_enclave *enclave, unsigned long start, unsigned long end,
		   unsigned long flags)
{
	unsigned long first = index_of(enclave, max_t(u64, start, enclave->base));
	unsigned long last = index_of(enclave, end - 1), index;
	struct motte_page *page;
	int error;

	if (enclave->initialized && (start < enclave->base || end > enclave->base + enclave->size))
		return -EACCES;
	if (end <= enclave->base)
		return 0;
	xa_for_each_range(&enclave->pages, index, page, first, last) {
		if (!allows(page, flags))
			return -EACCES;
		cond_resched();
	}
	xa_for_each_range(&enclave->pages, index, page, first, last) {
		error = withhold(page, denied_by(page, flags));
		if (error)
			return error;
		cond_resched();
	}
	return 0;
}

static int enclave_mprotect(struct vm_area_struct *vma, unsigned long start, unsigned long end,
			    unsigned long flags)
{
	struct motte_enclave *enclave = vma->vm_private_data;
	int error;

	/* Every readable mapping would silently be executable too. */
	if (current->personality & READ_IMPLIES_EXEC)
		return -EACCES;
	mutex_lock(&enclave->pages_lock);
	error = protect(enclave, start, end, flags);
	motte_pages_unlock(enclave);
	return error;
}

static vm_fault_t map_page(struct vm_area_struct *vma, unsigned long address)
{
	struct motte_enclave *enclave = vma->vm_private_data;
	pgoff_t index = index_of(enclave, address);
	struct motte_page *page = motte_page_load(enclave, index);

	if (page == ERR_PTR(-ENOENT) && enclave->initialized) {
		page = motte_page_augment(enclave, index);
		if (!IS_ERR(page) && withhold(page, denied_by(page, vma->vm_flags)))
			return VM_FAULT_SIGBUS;
	}
	/* The mapping may be older than the page, and another process's may be narrower. */
	if (IS_ERR(page) || !allows(page, vma->vm_flags) ||
	    withhold(page, page->withheld & denied_by(page, vma->vm_flags)))
		return VM_FAULT_SIGBUS;
	return vmf_insert_pfn(vma, address, PHYS_PFN(page->frame));
}

static vm_fault_t enclave_fault(struct vm_fault *fault)
{
	struct motte_enclave *enclave = fault->vma->vm_private_data;
	vm_fault_t result;

	/* The mapping may be older than the enclave. */
	if (!motte_limit_admits_caller(enclave))
		return VM_FAULT_SIGBUS;
	mutex_lock(&enclave->pages_lock);
	result = map_page(fault->vma, fault->address);
	motte_pages_unlock(enclave);
	return result;
}

/* ptrace and /proc/PID/mem. The monitor refuses unless it is a debug enclave. */
static int enclave_access(struct vm_area_struct *vma, unsigned long address, void *buffer,
			  int length, int write)
{
	struct motte_enclave *enclave = vma->vm_private_data;
	u64 *word = kmalloc(sizeof(*word), GFP_KERNEL);
	int done, part;

	if (!word)
		return -ENOMEM;
	mutex_lock(&enclave->pages_lock);
	for (done = 0; done < length; done += part, address += part) {
		struct motte_page *page = motte_page_load(enclave, index_of(enclave, address));
		void *bytes = (void *)word + address % 8;
		u64 physical;

		if (IS_ERR(page))
			break;
		physical = page->frame | offset_in_page(address & ~7UL);
		part = min_t(int, length - done, 8 - address % 8);
		if (motte_request(MOTTE_CALL_DEBUG_READ, physical, __pa(word), 0))
			break;
		if (!write) {
			memcpy(buffer + done, bytes, part);
			continue;
		}
		memcpy(bytes, buffer + done, part);
		if (motte_request(MOTTE_CALL_DEBUG_WRITE, physical, *word, 0))
			break;
	}
	motte_pages_unlock(enclave);
	kfree(word);
	return done ?: -EFAULT;
}

/* A page has one linear address for life. */
static int enclave_mremap(struct vm_area_struct *vma)
{
	return -EINVAL;
}

/* After a split or a fork. If memory is short, the child's calls get no host page. */
static void enclave_vm_open(struct vm_area_struct *vma)
{
	motte_invalidation_log_get(vma->vm_mm);
}

static void enclave_vm_close(struct vm_area_struct *vma)
{
	motte_invalidation_log_put(vma->vm_mm);
}

static const struct vm_operations_struct enclave_vm_operations = {
	.open = enclave_vm_open,
	.close = enclave_vm_close,
	.fault = enclave_fault,
	.mprotect = enclave_mprotect,
	.mremap = enclave_mremap,
	.access = enclave_access,
};

int motte_enclave_mmap(struct file *file, struct vm_area_struct *vma)
{
	const unsigned long flags = VM_PFNMAP | VM_IO | VM_DONTEXPAND | VM_DONTDUMP;

	if (!(vma->vm_flags & VM_SHARED))
		return -EINVAL;
	if (!motte_limit_admits_caller(file->private_data))
		return -EACCES;
	vma->vm_ops = &enclave_vm_operations;
	vma->vm_private_data = file->private_data;
	/* The enclave's base may not be known yet. See motte_pages_unmap(). */
	vma->vm_pgoff = PHYS_PFN(vma->vm_start);
	vm_flags_set(vma, flags);
	return enclave_mprotect(vma, vma->vm_start, vma->vm_end, vma->vm_flags) ?:
	       motte_invalidation_log_get(vma->vm_mm);
}
