// SPDX-License-Identifier: MIT OR GPL-2.0
/* Which EPC page to use next. The monitor checks every choice. */
#include <linux/slab.h>
#include <linux/smp.h>
#include <linux/spinlock.h>

#include "motte.h"

static DEFINE_SPINLOCK(lock);
static phys_addr_t epc_start;
/* A stack of page numbers within the EPC. */
static u32 *free_pages_stack;
static u32 free_count;

int motte_epc_init(struct motte_range epc)
{
	u64 pages = epc.size >> PAGE_SHIFT;

	if (pages > INT_MAX / sizeof(u32))
		return MOTTE_REFUSAL_MACHINE_TOO_LARGE;
	free_pages_stack = kvmalloc_array(pages, sizeof(u32), GFP_KERNEL);
	if (!free_pages_stack)
		return -ENOMEM;
	epc_start = epc.start;
	for (free_count = 0; free_count < pages; free_count++)
		free_pages_stack[free_count] = pages - 1 - free_count;
	return 0;
}

void motte_epc_exit(void)
{
	kvfree(free_pages_stack);
	free_pages_stack = NULL;
	free_count = 0;
}

/* Returns 0 if the EPC is full. */
phys_addr_t motte_epc_take(void)
{
	phys_addr_t page = 0;

	spin_lock(&lock);
	if (free_count)
		page = epc_start + PFN_PHYS(free_pages_stack[--free_count]);
	spin_unlock(&lock);
	return page;
}

/* For a page that is free in the monitor's eyes. */
void motte_epc_return(phys_addr_t page)
{
	spin_lock(&lock);
	free_pages_stack[free_count++] = PHYS_PFN(page - epc_start);
	spin_unlock(&lock);
}

/* For a page of an enclave that nobody has mapped, and so nobody can enter again. */
void motte_epc_remove(phys_addr_t page)
{
	u64 result;

	while ((result = motte_request(MOTTE_CALL_REMOVE, page, 0, 0)) == MOTTE_SGX_ENCLAVE_ACTIVE) {
		/* An interrupt brings a thread out. */
		kick_all_cpus_sync();
		cond_resched();
	}
	if (!WARN_ONCE(result, "EREMOVE failed (%#llx); the page is lost\n", result))
		motte_epc_return(page);
	cond_resched();
}
