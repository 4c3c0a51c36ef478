// SPDX-License-Identifier: MIT OR GPL-2.0
/*
 * What each user or container holds: frames of the EPC, and pinned memory. Frames that cannot be
 * evicted are lost to everybody else, so each may keep only a part of those that the others have
 * left. One alone can then never shut the next one out.
 */
#include <linux/capability.h>
#include <linux/cred.h>
#include <linux/moduleparam.h>
#include <linux/pid_namespace.h>
#include <linux/sched/signal.h>
#include <linux/user_namespace.h>

#include "motte.h"

static unsigned int user_share = 90;
module_param(user_share, uint, 0644);
MODULE_PARM_DESC(user_share, "How much of the EPC that others have left one user or container may keep, in percent");

static DEFINE_MUTEX(lock);
static LIST_HEAD(accounts);

/* The user who made a user namespace, or one around it, unless that is root. */
static kuid_t maker_or(struct user_namespace *namespace, kuid_t user)
{
	for (; namespace->parent; namespace = namespace->parent) {
		if (!uid_eq(namespace->owner, GLOBAL_ROOT_UID))
			user = namespace->owner;
	}
	return user;
}

/*
 * The caller's outermost PID namespace, if root made it. User ids cannot tell containers apart: many
 * run under the same one, and root in a container can take any.
 */
static struct pid_namespace *current_container(void)
{
	struct pid_namespace *namespace = task_active_pid_ns(current);

	while (namespace->level > 1)
		namespace = namespace->parent;
	return namespace->level && !uid_valid(maker_or(namespace->user_ns, INVALID_UID)) ? namespace : NULL;
}

static struct motte_account *find_or_add(kuid_t user, struct pid_namespace *container)
{
	struct motte_account *account;

	list_for_each_entry(account, &accounts, link) {
		if (uid_eq(account->user, user) && account->container == container)
			return account;
	}
	account = kzalloc(sizeof(*account), GFP_KERNEL);
	if (account) {
		account->user = user;
		account->container = container ? get_pid_ns(container) : NULL;
		list_add(&account->link, &accounts);
	}
	return account;
}

/* The calling process's, or NULL if memory is short. */
struct motte_account *motte_account_get(void)
{
	struct pid_namespace *container = NULL;
	struct motte_account *account;
	kuid_t user = INVALID_UID;

	if (!ns_capable_noaudit(&init_user_ns, CAP_SYS_RESOURCE)) {
		container = current_container();
		if (!container)
			user = maker_or(current_user_ns(), current_uid());
	}
	mutex_lock(&lock);
	account = find_or_add(user, container);
	if (account)
		account->references++;
	mutex_unlock(&lock);
	return account;
}

void motte_account_put(struct motte_account *account)
{
	mutex_lock(&lock);
	if (!--account->references) {
		list_del(&account->link);
		if (account->container)
			put_pid_ns(account->container);
		kfree(account);
	}
	mutex_unlock(&lock);
}

/*
 * A pin outlasts its process, and a child starts with nothing locked. So the caller's RLIMIT_MEMLOCK
 * holds for its whole account. Returns that, for motte_account_uncharge_pins(); or an error.
 */
struct motte_account *motte_account_charge_pins(unsigned long count)
{
	unsigned long limit = rlimit(RLIMIT_MEMLOCK) >> PAGE_SHIFT;
	struct motte_account *account = motte_account_get();
	bool is_allowed;

	if (!account)
		return ERR_PTR(-ENOMEM);
	mutex_lock(&lock);
	is_allowed = account->pinned_pages + count <= limit;
	if (is_allowed)
		account->pinned_pages += count;
	mutex_unlock(&lock);
	if (is_allowed)
		return account;
	motte_account_put(account);
	return ERR_PTR(-EDQUOT);
}

void motte_account_uncharge_pins(struct motte_account *account, unsigned long count)
{
	mutex_lock(&lock);
	account->pinned_pages -= count;
	mutex_unlock(&lock);
	motte_account_put(account);
}

/* Whether it may keep so many more `frames` of those `available`, if it may exceed its share by `margin`. */
bool motte_account_may_keep(const struct motte_account *account, u64 frames, u32 available, u32 margin)
{
	u64 share = ((u64)account->kept_frames + available) * READ_ONCE(user_share) / 100;

	if ((!uid_valid(account->user) && !account->container) || account->kept_frames + frames <= share + margin)
		return true;
	pr_info_ratelimited("the %s of %s[%d] has used up its share of the EPC, which the parameter user_share sets\n",
			    account->container ? "container" : "user", current->comm, task_tgid_nr(current));
	return false;
}
