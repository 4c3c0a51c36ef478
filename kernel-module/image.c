// SPDX-License-Identifier: MIT OR GPL-2.0
/*
 * The monitor's image in the reserved region, and the calls into it.
 *
 * A module cannot make an executable mapping, so calls go through a page table of our own,
 * which has the kernel's mappings, the image and the region.
 */
#include <crypto/sha2.h>
#include <linux/io.h>
#include <linux/uaccess.h>
#include <asm/tlbflush.h>

#include "motte.h"

/* Of the copy that runs, before it has run. */
u8 motte_image_digest[SHA256_DIGEST_SIZE];

static LIST_HEAD(tables);
static u64 *root;
static void *image;
static u64 (*entry)(u64 step, u64 argument);

/* Two pages, because with page-table isolation bit 12 of CR3 means "user". */
#define TABLE_ORDER 1

static u64 *new_table(void)
{
	struct page *page = alloc_pages(GFP_KERNEL | __GFP_ZERO, TABLE_ORDER);

	if (!page)
		return NULL;
	list_add(&page->lru, &tables);
	return page_address(page);
}

static u64 *slot(u64 *table, u64 address, int level)
{
	return &table[(address >> (3 + 9 * level)) % PTRS_PER_PTE];
}

static int map(u64 *level4, u64 address, u64 frame, u64 size, int level, u64 bits)
{
	u64 step = 1ULL << (3 + 9 * level);
	u64 done, *table;
	int above;

	for (done = 0; done < size; done += step) {
		table = level4;
		for (above = 4; above > level; above--) {
			u64 *link = slot(table, address + done, above);

			if (!*link) {
				table = new_table();
				if (!table)
					return -ENOMEM;
				*link = __pa(table) | _PAGE_PRESENT | _PAGE_RW;
			}
			table = __va(*link & PTE_PFN_MASK);
		}
		*slot(table, address + done, level) = (frame + done) | _PAGE_PRESENT | bits;
	}
	return 0;
}

static int build_table(const struct motte_image_header *header, struct motte_range region)
{
	const u64 data = _PAGE_RW | (_PAGE_NX & __supported_pte_mask);
	const u64 window = MOTTE_PHYSICAL_BASE + region.start;
	u64 *level4, *link;

	level4 = root = new_table();
	if (!root)
		return -ENOMEM;
	memcpy(root + PTRS_PER_PTE / 2, (u64 *)current->mm->pgd + PTRS_PER_PTE / 2, PAGE_SIZE / 2);
	if (pgtable_l5_enabled()) {
		link = slot(root, MOTTE_IMAGE_BASE, 5);
		level4 = new_table();
		if (!level4)
			return -ENOMEM;
		copy_page(level4, __va(*link & PTE_PFN_MASK));
		*link = __pa(level4) | _PAGE_PRESENT | _PAGE_RW;
	}
	/* Going on would write to the kernel's own tables. */
	for (link = slot(level4, MOTTE_IMAGE_BASE, 4); link <= slot(level4, window + region.size - 1, 4); link++)
		if (*link)
			return MOTTE_REFUSAL_MACHINE_TOO_LARGE;

	return map(level4, MOTTE_IMAGE_BASE, region.start, header->text_end, 1, 0) ?:
	       map(level4, MOTTE_IMAGE_BASE + header->text_end, region.start + header->text_end,
		   header->memory_end - header->text_end, 1, data) ?:
	       map(level4, window, region.start, region.size, 2, data | _PAGE_PSE);
}

static bool is_image(const struct motte_image_header *header, u64 size)
{
	return !memcmp(header->magic, MOTTE_IMAGE_MAGIC, sizeof(header->magic)) &&
	       PAGE_ALIGNED(header->text_end | header->read_only_end | header->memory_end) &&
	       header->entry < header->text_end && header->text_end <= header->read_only_end &&
	       header->read_only_end <= size && size <= header->memory_end &&
	       header->memory_end <= MOTTE_IMAGE_SPAN;
}

/* Returns a negative errno or a refusal. Either way, motte_image_release() cleans up. */
int motte_image_load(const struct motte_launch *launch)
{
	const struct motte_image_header *header;

	if (launch->image_size > MOTTE_IMAGE_SPAN)
		return MOTTE_REFUSAL_BAD_IMAGE;
	header = image = memremap(launch->region.start, MOTTE_IMAGE_SPAN, MEMREMAP_WB);
	if (!image)
		return -ENOMEM;
	memset(image, 0, MOTTE_IMAGE_SPAN);
	if (copy_from_user(image, u64_to_user_ptr(launch->image), launch->image_size))
		return -EFAULT;
	if (!is_image(header, launch->image_size))
		return MOTTE_REFUSAL_BAD_IMAGE;
	sha256(image, launch->image_size, motte_image_digest);
	entry = (void *)(MOTTE_IMAGE_BASE + header->entry);
	return build_table(header, launch->region);
}

/* With no CPU under the monitor. A refused launch may have left keys in the image's data. */
void motte_image_release(void)
{
	struct page *page, *next;

	if (image) {
		memzero_explicit(image, MOTTE_IMAGE_SPAN);
		memunmap(image);
		image = NULL;
	}
	list_for_each_entry_safe(page, next, &tables, lru) {
		list_del(&page->lru);
		__free_pages(page, TABLE_ORDER);
	}
}

static unsigned long switch_table(unsigned long cr3)
{
	unsigned long previous = __read_cr3();

	write_cr3(cr3);
	__flush_tlb_all();
	return previous;
}

u64 motte_image_call(enum motte_step step, u64 argument)
{
	unsigned long flags, cr3;
	u64 result;

	local_irq_save(flags);
	cr3 = switch_table(__pa(root));
	result = entry(step, argument);
	switch_table(cr3);
	local_irq_restore(flags);
	return result;
}

/*
 * With interrupts off, on every CPU that is under the monitor at once. The monitor's last
 * instructions run on this page table, so it has to be ours.
 */
void motte_image_leave(void)
{
	unsigned long cr3 = switch_table(__pa(root));

	while (motte_hypercall(MOTTE_CALL_LEAVE, 0, 0, 0) == MOTTE_ERROR_BUSY)
		cpu_relax();
	switch_table(cr3);
}
