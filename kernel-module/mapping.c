// SPDX-License-Identifier: MIT OR GPL-2.0
/*
 * An enclave in a process's address space, by the rules of Linux's SGX driver. The process
 * cannot use these mappings: they are how EENTER finds the TCS, and a debugger the pages.
 */
#include <linux/personality.h>
#include <linux/slab.h>
#include <linux/version.h>

#include "motte.h"

/* The EPC page with the access that it allows, or 0. */
static unsigned long page_at(struct motte_enclave *enclave, unsigned long address)
{
	void *page = xa_load(&enclave->pages, PHYS_PFN(address - enclave->base));

	return page ? xa_to_value(page) : 0;
}

static bool allows(unsigned long page, unsigned long flags)
{
	return !(flags & VM_ACCESS_FLAGS & ~page);
}

static int enclave_mprotect(struct vm_area_struct *vma, unsigned long start, unsigned long end,
			    unsigned long flags)
{
	struct motte_enclave *enclave = vma->vm_private_data;
	bool initialized = smp_load_acquire(&enclave->initialized); /* pairs with init() */
	unsigned long base = enclave->base, index;
	void *page;

	if (initialized && (start < base || end > base + enclave->size))
		return -EACCES;
	/* Every readable mapping would silently be executable too. */
	if (current->personality & READ_IMPLIES_EXEC)
		return -EACCES;
	if (end <= base)
		return 0;
	xa_for_each_range(&enclave->pages, index, page, PHYS_PFN(max(start, base) - base),
			  PHYS_PFN(end - 1 - base)) {
		if (!allows(xa_to_value(page), flags))
			return -EACCES;
		cond_resched();
	}
	return 0;
}

static vm_fault_t enclave_fault(struct vm_fault *fault)
{
	struct vm_area_struct *vma = fault->vma;
	unsigned long page = page_at(vma->vm_private_data, fault->address);

	/* The mapping may be older than the page. */
	if (!page || !allows(page, vma->vm_flags))
		return VM_FAULT_SIGBUS;
	return vmf_insert_pfn(vma, fault->address, PHYS_PFN(page));
}

/* ptrace and /proc/PID/mem. The monitor refuses unless it is a debug enclave. */
static int enclave_access(struct vm_area_struct *vma, unsigned long address, void *buffer,
			  int length, int write)
{
	u64 *word = kmalloc(sizeof(*word), GFP_KERNEL);
	int done, part;

	if (!word)
		return -ENOMEM;
	for (done = 0; done < length; done += part, address += part) {
		unsigned long page = page_at(vma->vm_private_data, address);
		u64 physical = (page & PAGE_MASK) | offset_in_page(address & ~7UL);
		void *bytes = (void *)word + address % 8;

		part = min_t(int, length - done, 8 - address % 8);
		if (!page || motte_request(MOTTE_CALL_DEBUG_READ, physical, __pa(word), 0))
			break;
		if (!write) {
			memcpy(buffer + done, bytes, part);
			continue;
		}
		memcpy(bytes, buffer + done, part);
		if (motte_request(MOTTE_CALL_DEBUG_WRITE, physical, *word, 0))
			break;
	}
	kfree(word);
	return done ?: -EFAULT;
}

static const struct vm_operations_struct enclave_vm_operations = {
	.fault = enclave_fault,
	.mprotect = enclave_mprotect,
	.access = enclave_access,
};

int motte_enclave_mmap(struct file *file, struct vm_area_struct *vma)
{
	const unsigned long flags = VM_PFNMAP | VM_IO | VM_DONTEXPAND | VM_DONTDUMP;

	if (!(vma->vm_flags & VM_SHARED))
		return -EINVAL;
	vma->vm_ops = &enclave_vm_operations;
	vma->vm_private_data = file->private_data;
#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 3, 0)
	vm_flags_set(vma, flags);
#else
	vma->vm_flags |= flags;
#endif
	return enclave_mprotect(vma, vma->vm_start, vma->vm_end, vma->vm_flags);
}
