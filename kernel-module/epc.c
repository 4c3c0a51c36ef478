// SPDX-License-Identifier: MIT OR GPL-2.0
/* Which EPC page to use next, and which to evict for it. The monitor checks every choice. */
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/spinlock.h>

#include "motte.h"

/* Pages evicted at a time, so that their enclave's threads are interrupted once for all. */
#define EVICTION_BATCH 16
/* With fewer evictable pages than this, an instruction might never have all that it needs. */
#define LEAST_EVICTABLE 96
/* Frames for the tables and TCSs of running pageable enclaves, which would die without them. */
#define GROWTH_RESERVE 32

static DEFINE_SPINLOCK(lock);
static phys_addr_t epc_start;
static u32 epc_pages;
/* A stack of page numbers within the EPC. */
static u32 *free_pages_stack;
static u32 free_count;
/* By page number: the page that could be evicted from there. */
static struct motte_page **evictable;
static u32 evictable_count;
/* A clock hand over the frames. Nothing tells Linux which pages are in use, so they go in turn. */
static u32 hand;

int motte_epc_init(struct motte_range epc)
{
	u64 pages = epc.size >> PAGE_SHIFT;

	if (pages > INT_MAX / sizeof(*evictable))
		return MOTTE_LAUNCH_ERROR_MACHINE_TOO_LARGE;
	free_pages_stack = kvmalloc_array(pages, sizeof(u32), GFP_KERNEL);
	evictable = kvcalloc(pages, sizeof(*evictable), GFP_KERNEL);
	if (!free_pages_stack || !evictable)
		return -ENOMEM;
	epc_start = epc.start;
	epc_pages = pages;
	for (free_count = 0; free_count < pages; free_count++)
		free_pages_stack[free_count] = pages - 1 - free_count;
	return motte_backing_init(pages);
}

void motte_epc_exit(void)
{
	motte_backing_exit();
	kvfree(free_pages_stack);
	kvfree(evictable);
	free_pages_stack = NULL;
	evictable = NULL;
	free_count = 0;
	hand = 0;
}

static void set_evictable(phys_addr_t frame, struct motte_page *page)
{
	struct motte_page **entry = &evictable[PHYS_PFN(frame - epc_start)];

	evictable_count += !!page - !!*entry;
	if (*entry)
		(*entry)->enclave->account->kept_frames++;
	if (page)
		page->enclave->account->kept_frames--;
	*entry = page;
}

/* For a page that has come into the EPC, or has changed there. Needs its pages_lock. */
void motte_epc_classify(struct motte_page *page)
{
	bool stays = page->enclave->resident || page->type == MOTTE_SGX_PAGE_TCS;

	spin_lock(&lock);
	set_evictable(page->frame, stays ? NULL : page);
	spin_unlock(&lock);
}

/* Whether the enclave may have so many more frames that cannot be evicted. A limit replaces the share. */
static bool may_keep(struct motte_enclave *enclave, u64 frames)
{
	u32 margin = enclave->initialized && !enclave->resident ? GROWTH_RESERVE : 0;
	u32 available = evictable_count + free_count;

	return available + margin >= LEAST_EVICTABLE + GROWTH_RESERVE + frames &&
	       (READ_ONCE(enclave->limit) || motte_account_may_keep(enclave->account, frames, available, margin));
}

/* The same, with nothing set aside. Taking the frames can still fail. */
bool motte_epc_could_keep(struct motte_enclave *enclave, u64 frames)
{
	bool could;

	spin_lock(&lock);
	could = may_keep(enclave, frames);
	spin_unlock(&lock);
	return could;
}

/* Keeps a page in the EPC until it is classified again, if paging can do without its frame. */
bool motte_epc_keep(struct motte_page *page)
{
	bool kept;

	spin_lock(&lock);
	kept = !evictable[PHYS_PFN(page->frame - epc_start)] || may_keep(page->enclave, 1);
	if (kept)
		set_evictable(page->frame, NULL);
	spin_unlock(&lock);
	return kept;
}

/* Moves the hand past the next page, and returns that if it is `wanted`'s. */
static struct motte_page *next_of(struct motte_enclave *wanted)
{
	struct motte_page *page;

	spin_lock(&lock);
	page = evictable[hand];
	if (page && page->enclave == wanted)
		hand = (hand + 1) % epc_pages;
	else
		page = NULL;
	spin_unlock(&lock);
	return page;
}

/*
 * Moves the hand to a page whose enclave is `locked`, or can be locked at once: its holder may
 * be looking for a frame too. While an enclave has an evictable page, it has not been freed.
 */
static struct motte_enclave *lock_victim(struct motte_enclave *locked)
{
	struct motte_enclave *victim = NULL;
	int steps;

	spin_lock(&lock);
	for (steps = 0; steps < 1024; steps++, hand = (hand + 1) % epc_pages) {
		victim = evictable[hand] ? evictable[hand]->enclave : NULL;
		if (victim && (victim == locked || mutex_trylock(&victim->pages_lock)))
			break;
		victim = NULL;
	}
	spin_unlock(&lock);
	return victim;
}

static int evict_some(struct motte_enclave *locked)
{
	struct motte_enclave *victim = lock_victim(locked);
	struct motte_page *page;
	int error = 0, i;

	if (!victim)
		return 0;
	for (i = 0; i < EVICTION_BATCH && !error && (page = next_of(victim)); i++)
		error = motte_page_evict(page);
	if (victim == locked)
		return error;
	motte_pages_resume(victim);
	/* The victim may be waiting to be freed, and passes through this lock before it is. */
	spin_lock(&lock);
	mutex_unlock(&victim->pages_lock);
	spin_unlock(&lock);
	return error;
}

/*
 * Returns a free frame for a page that is committed, or 0 if the EPC is full. Needs the enclave's
 * pages_lock; it may lose pages too. A frame taken `for_good` will not be evictable.
 */
phys_addr_t motte_epc_take(struct motte_enclave *enclave, bool for_good)
{
	phys_addr_t frame = 0;
	u32 failures = 0;
	bool is_full;
	int error;

	for (;;) {
		spin_lock(&lock);
		/*
		 * One page that cannot be evicted must not fail the request, so every page is tried.
		 * If there is none to try, other requests hold the frames, and will soon be done.
		 */
		is_full = (for_good && !may_keep(enclave, 1)) ||
			  (!free_count && failures && failures >= evictable_count);
		if (free_count && !is_full) {
			frame = epc_start + PFN_PHYS(free_pages_stack[--free_count]);
			enclave->account->kept_frames++;
		}
		spin_unlock(&lock);
		if (frame || is_full || fatal_signal_pending(current))
			return frame;
		error = evict_some(enclave);
		failures += error && error != -EAGAIN;
		cond_resched();
	}
}

static void disown(struct motte_enclave *enclave, phys_addr_t frame, bool is_free)
{
	spin_lock(&lock);
	set_evictable(frame, NULL);
	enclave->account->kept_frames--;
	if (is_free)
		free_pages_stack[free_count++] = PHYS_PFN(frame - epc_start);
	spin_unlock(&lock);
}

/* For a frame that is free in the monitor's eyes. Its page stays committed. */
void motte_epc_return(struct motte_enclave *enclave, phys_addr_t frame)
{
	disown(enclave, frame, true);
}

/* For a page that is gone, and has left its frame or slot. */
void motte_epc_uncommit(struct motte_enclave *enclave)
{
	motte_backing_uncommit(&enclave->payer);
	motte_limit_uncharge_page(enclave);
}

/* Like motte_epc_take(), for a new page. Also gives 0 at the enclave's limit, or if its cgroup cannot pay. */
phys_addr_t motte_epc_alloc(struct motte_enclave *enclave, bool for_good)
{
	phys_addr_t frame;

	if (!motte_limit_charge_page(enclave))
		return 0;
	if (motte_backing_commit(&enclave->payer)) {
		motte_limit_uncharge_page(enclave);
		return 0;
	}
	frame = motte_epc_take(enclave, for_good);
	if (!frame)
		motte_epc_uncommit(enclave);
	return frame;
}

/* Like motte_epc_return(), for a page that is gone. */
void motte_epc_free(struct motte_enclave *enclave, phys_addr_t frame)
{
	motte_epc_return(enclave, frame);
	motte_epc_uncommit(enclave);
}

/* For a frame of an enclave that nobody can enter again: it is paused, or mapped nowhere. */
void motte_epc_remove(struct motte_enclave *enclave, phys_addr_t frame)
{
	u64 result;

	while ((result = motte_request(MOTTE_CALL_REMOVE, frame, 0, 0)) == MOTTE_SGX_ENCLAVE_ACTIVE) {
		kick_all_cpus_sync();
		cond_resched();
	}
	WARN_ONCE(result && READ_ONCE(motte_running), "EREMOVE failed (%#llx); the page is lost\n", result);
	disown(enclave, frame, !result);
	motte_epc_uncommit(enclave);
	cond_resched();
}
