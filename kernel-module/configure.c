// SPDX-License-Identifier: MIT OR GPL-2.0
/* The settings that an application requests for its enclave: the mode, and the marshalling buffer. */
#include <linux/backing-dev.h>
#include <linux/binfmts.h>
#include <linux/capability.h>
#include <linux/pagemap.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "motte.h"

#define MODE_PREFIX MOTTE_MODE_VARIABLE "="
/* The most that execve() passes on. With prctl() a process can name a range of any size. */
#define MAX_ENVIRONMENT (6 * SZ_1M)

/*
 * The environment is the one setting that a process hands to its descendants whatever runtime
 * they use, so `motte exec` puts the mode there. Returns 0 if it names none.
 */
int motte_mode_from_environment(void)
{
	static const char * const modes[] = {
		[0] = "",
		[MOTTE_MODE_GUEST_USER] = "gu",
		[MOTTE_MODE_HOST_USER] = "hu",
		[MOTTE_MODE_PRIVILEGED] = "p",
	};
	unsigned long at = READ_ONCE(current->mm->env_start);
	unsigned long end = min(READ_ONCE(current->mm->env_end), at + MAX_ENVIRONMENT);
	char text[sizeof(MODE_PREFIX) + 8] = {};
	long length;
	int mode;

	for (; at < end; at += length) {
		cond_resched();
		length = strnlen_user((char __user *)at, MAX_ARG_STRLEN);
		if (!length || strncpy_from_user(text, (char __user *)at, sizeof(text) - 1) < 0)
			break;
		if (!str_has_prefix(text, MODE_PREFIX))
			continue;
		mode = match_string(modes, ARRAY_SIZE(modes), text + strlen(MODE_PREFIX));
		if (mode < 0)
			pr_info_ratelimited(MOTTE_MODE_VARIABLE " must be gu, hu or p\n");
		return mode;
	}
	return 0;
}

/* Linux would not know of the enclave's writes. From 6.5 on it refuses to pin such a page itself. */
static bool is_written_back(struct page *page)
{
	struct folio *folio = page_folio(page);
	bool found;

	if (folio_test_anon(folio))
		return false;
	folio_lock(folio);
	found = folio_mapping(folio) && mapping_can_writeback(folio_mapping(folio));
	folio_unlock(folio);
	return found;
}

static int charge_pins(struct motte_enclave *enclave, unsigned long count)
{
	struct motte_account *account;

	if (ns_capable_noaudit(&init_user_ns, CAP_IPC_LOCK))
		return 0;
	account = motte_account_charge_pins(count);
	if (IS_ERR(account))
		return PTR_ERR(account);
	enclave->buffer_account = account;
	return 0;
}

static void uncharge_pins(struct motte_enclave *enclave, unsigned long count)
{
	if (enclave->buffer_account)
		motte_account_uncharge_pins(enclave->buffer_account, count);
	enclave->buffer_account = NULL;
}

/* The monitor maps these frames for the enclave's life, so they stay pinned as long. */
static int pin_buffer(struct motte_enclave *enclave, u64 address, unsigned long count)
{
	struct page **pages;
	long pinned = -ENOMEM, good = 0;
	int error = charge_pins(enclave, count);

	if (error)
		return error;
	pages = kvmalloc_array(count, sizeof(*pages), GFP_KERNEL_ACCOUNT);
	if (pages)
		pinned = pin_user_pages_fast(address, count, FOLL_WRITE | FOLL_LONGTERM, pages);
	while (good < pinned && !is_written_back(pages[good]))
		good++;
	if (good != count) {
		if (pinned > 0)
			unpin_user_pages(pages, pinned);
		kvfree(pages);
		uncharge_pins(enclave, count);
		return pinned < 0 ? pinned : -EFAULT;
	}
	enclave->buffer = pages;
	enclave->buffer_pages = count;
	return 0;
}

void motte_enclave_unpin(struct motte_enclave *enclave)
{
	if (!enclave->buffer)
		return;
	unpin_user_pages_dirty_lock(enclave->buffer, enclave->buffer_pages, true);
	kvfree(enclave->buffer);
	enclave->buffer = NULL;
	uncharge_pins(enclave, enclave->buffer_pages);
}

int motte_enclave_configure(struct motte_enclave *enclave, void __user *argument)
{
	struct motte_enclave_configure requested;
	unsigned long i;
	int error = 0;

	if (copy_from_user(&requested, argument, sizeof(requested)))
		return -EFAULT;
	if (enclave->configured || requested.mode > MOTTE_MODE_PRIVILEGED ||
	    requested.host_memory > MOTTE_HOST_MEMORY_BUFFER ||
	    !PAGE_ALIGNED(requested.buffer | requested.buffer_size) ||
	    requested.buffer_size > MOTTE_MAX_BUFFER_SIZE || requested.flags & ~MOTTE_CONFIGURE_RESIDENT)
		return -EINVAL;
	if (requested.buffer_size)
		error = pin_buffer(enclave, requested.buffer, PHYS_PFN(requested.buffer_size));
	if (error)
		return error;
	enclave->configured = true;
	enclave->mode = requested.mode ?: enclave->mode;
	enclave->host_memory = requested.host_memory;
	mutex_lock(&enclave->pages_lock);
	if (requested.flags & MOTTE_CONFIGURE_RESIDENT)
		error = motte_pages_pin(enclave);
	for (i = 0; i < enclave->buffer_pages && !error; i++) {
		error = motte_pages_request(enclave, MOTTE_CALL_ADD_BUFFER, requested.buffer + PFN_PHYS(i),
					    page_to_phys(enclave->buffer[i]));
		cond_resched();
	}
	motte_pages_unlock(enclave);
	return error;
}
