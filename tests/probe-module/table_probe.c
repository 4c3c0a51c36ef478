// SPDX-License-Identifier: MIT OR GPL-2.0
/*
 * /dev/motte-table-probe lets a process forge its own page tables, as a hostile kernel could.
 * It belongs on emulated servers only.
 *
 * The file offset is an address of the caller's. read() gives the frame of the small page that is
 * mapped there, write() sets the top-level entry that covers it, and mmap() gives a zeroed page
 * that Linux will not move.
 */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/uaccess.h>

static ssize_t read_frame(struct file *file, char __user *user, size_t size, loff_t *address)
{
	u64 frame = __pa(current->mm->pgd), entry;
	int shift;

	if (size != sizeof(frame))
		return -EINVAL;
	for (shift = PGDIR_SHIFT; shift >= PAGE_SHIFT; shift -= 9) {
		entry = READ_ONCE(((u64 *)__va(frame))[(*address >> shift) % PTRS_PER_PTE]);
		if (!(entry & _PAGE_PRESENT) || (shift > PAGE_SHIFT && entry & _PAGE_PSE))
			return -ENXIO;
		frame = entry & PTE_PFN_MASK;
	}
	return put_user(frame, (u64 __user *)user) ?: size;
}

/* Linux walks only the tables of mapped areas, so it never meets an entry that covers none. */
static ssize_t write_top_entry(struct file *file, const char __user *user, size_t size,
			       loff_t *address)
{
	unsigned long start = *address & PGDIR_MASK;
	struct mm_struct *mm = current->mm;
	ssize_t result = -EBUSY;
	u64 entry;

	if (size != sizeof(entry) || start >= TASK_SIZE_MAX)
		return -EINVAL;
	if (get_user(entry, (const u64 __user *)user))
		return -EFAULT;
	mmap_read_lock(mm);
	if (!find_vma_intersection(mm, start, start + PGDIR_SIZE)) {
		WRITE_ONCE(pgd_offset(mm, start)->pgd, entry);
		result = size;
	}
	mmap_read_unlock(mm);
	return result;
}

static int map_fixed_page(struct file *file, struct vm_area_struct *vma)
{
	struct page *page = alloc_page(GFP_KERNEL | __GFP_ZERO);
	int error;

	if (!page)
		return -ENOMEM;
	error = vm_insert_page(vma, vma->vm_start, page);
	put_page(page);
	return error;
}

static const struct file_operations table_probe_operations = {
	.owner = THIS_MODULE,
	.read = read_frame,
	.write = write_top_entry,
	.mmap = map_fixed_page,
};

static struct miscdevice table_probe_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "motte-table-probe",
	.fops = &table_probe_operations,
	.mode = 0600,
};
module_misc_device(table_probe_device);

MODULE_DESCRIPTION("Forged page tables, for Motte's tests");
MODULE_LICENSE("Dual MIT/GPL");
