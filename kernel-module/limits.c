// SPDX-License-Identifier: MIT OR GPL-2.0
/*
 * EPC limits of cgroups. A limit counts every page, evicted or not, of the enclaves that were
 * created in its cgroup or below. Limits do not nest, so an enclave has at most one.
 *
 * A container runs before anybody can learn its cgroup. So the cgroup above all containers is marked
 * as requiring limits, and a first enclave below it waits until its own limit is set.
 *
 * A descriptor does not carry an enclave out of its limit: processes under another limit, or none,
 * cannot use it, and the enclave is destroyed once the limit's cgroup has no process left.
 */
#include <linux/capability.h>
#include <linux/cgroup.h>
#include <linux/file.h>
#include <linux/magic.h>
#include <linux/moduleparam.h>
#include <linux/mount.h>
#include <linux/nsproxy.h>
#include <linux/uaccess.h>

#include "motte.h"

static unsigned int limit_wait = 30;
module_param(limit_wait, uint, 0644);
MODULE_PARM_DESC(limit_wait, "How long a new enclave waits for an EPC limit that is required, in seconds");

struct motte_limit {
	struct list_head link;
	struct cgroup *cgroup;
	/* Or MOTTE_EPC_LIMIT_REQUIRED, and then no enclave is charged here. */
	u64 bytes;
	u64 pages;
	u64 enclaves;
	u64 refusals;
	/* At the last sweep. */
	bool was_empty;
};

/*
 * Guards the limits, and each enclave's `limit` and `charged_pages`. To change the list or an
 * enclave's `limit` takes motte_lock as well, so either lock is enough to read those.
 */
static DEFINE_SPINLOCK(lock);
static LIST_HEAD(limits);
static DECLARE_WAIT_QUEUE_HEAD(limit_changes);

/* A module is not told when a cgroup empties, so this looks each second while there are limits. */
static void sweep(struct work_struct *work);
static DECLARE_DELAYED_WORK(sweeper, sweep);

static bool is_requirement(const struct motte_limit *limit)
{
	return limit->bytes == MOTTE_EPC_LIMIT_REQUIRED;
}

static bool is_removed(const struct motte_limit *limit)
{
	return !(READ_ONCE(limit->cgroup->self.flags) & CSS_ONLINE);
}

/* One look could be misled by a process that moves among the cgroups below. */
static bool is_abandoned(const struct motte_limit *limit)
{
	return limit->was_empty && !cgroup_is_populated(limit->cgroup);
}

/* The limit that holds in a cgroup; else the mark that requires one there; else NULL. */
static struct motte_limit *find(struct cgroup *cgroup)
{
	struct motte_limit *limit, *requirement = NULL;

	list_for_each_entry(limit, &limits, link) {
		if (!cgroup_is_descendant(cgroup, limit->cgroup))
			continue;
		if (!is_requirement(limit))
			return limit;
		requirement = limit;
	}
	return requirement;
}

static bool caller_lacks_limit(void)
{
	struct motte_limit *limit;
	bool lacks;

	rcu_read_lock();
	spin_lock(&lock);
	limit = find(task_dfl_cgroup(current));
	lacks = limit && is_requirement(limit);
	spin_unlock(&lock);
	rcu_read_unlock();
	return lacks;
}

/* Before motte_limit_attach(), which fails if this has waited in vain. */
void motte_limit_await(void)
{
	wait_event_killable_timeout(limit_changes, !caller_lacks_limit(), (long)READ_ONCE(limit_wait) * HZ);
}

/* Needs both locks. */
static void move(struct motte_enclave *enclave, struct motte_limit *to)
{
	if (enclave->limit) {
		enclave->limit->pages -= enclave->charged_pages;
		enclave->limit->enclaves--;
	}
	if (to) {
		to->pages += enclave->charged_pages;
		to->enclaves++;
	}
	WRITE_ONCE(enclave->limit, to);
}

/* Gives a new enclave the caller's cgroup and limit. Needs motte_lock, until it is in motte_enclaves. */
int motte_limit_attach(struct motte_enclave *enclave)
{
	struct motte_limit *limit;
	struct cgroup *cgroup;

	rcu_read_lock();
	do
		cgroup = task_dfl_cgroup(current);
	while (!cgroup_tryget(cgroup));
	rcu_read_unlock();
	limit = find(cgroup);
	if (limit && is_requirement(limit)) {
		pr_info_ratelimited("%s[%d] gets no enclave: its cgroup requires an EPC limit, and has none\n",
				    current->comm, task_tgid_nr(current));
		cgroup_put(cgroup);
		return -ENOMEM;
	}
	spin_lock(&lock);
	enclave->cgroup = cgroup;
	move(enclave, limit);
	spin_unlock(&lock);
	return 0;
}

/* Needs motte_lock. */
void motte_limit_detach(struct motte_enclave *enclave)
{
	struct cgroup *cgroup = enclave->cgroup;

	spin_lock(&lock);
	enclave->cgroup = NULL;
	move(enclave, NULL);
	spin_unlock(&lock);
	cgroup_put(cgroup);
}

/* Whether the caller is under the enclave's limit, or neither has one. */
bool motte_limit_admits_caller(struct motte_enclave *enclave)
{
	struct cgroup *cgroup;
	bool admits;

	rcu_read_lock();
	cgroup = task_dfl_cgroup(current);
	spin_lock(&lock);
	admits = !enclave->cgroup || enclave->cgroup == cgroup || find(cgroup) == enclave->limit;
	spin_unlock(&lock);
	rcu_read_unlock();
	return admits;
}

static bool reserve(struct motte_enclave *enclave, u64 needed, u64 charged)
{
	struct motte_limit *limit;
	bool fits;

	spin_lock(&lock);
	limit = enclave->limit;
	fits = !limit || !needed || limit->pages + needed <= PHYS_PFN(limit->bytes);
	if (fits) {
		enclave->charged_pages += charged;
		if (limit)
			limit->pages += charged;
	} else {
		limit->refusals++;
	}
	spin_unlock(&lock);
	if (!fits)
		pr_info_ratelimited("%s[%d] has reached its cgroup's EPC limit, which `motte status` shows\n",
				    current->comm, task_tgid_nr(current));
	return fits;
}

/* Nothing is set aside, so charging the pages can still fail. */
bool motte_limit_has_room(struct motte_enclave *enclave, u64 pages)
{
	return reserve(enclave, pages, 0);
}

bool motte_limit_charge_page(struct motte_enclave *enclave)
{
	return reserve(enclave, 1, 1);
}

void motte_limit_uncharge_page(struct motte_enclave *enclave)
{
	spin_lock(&lock);
	enclave->charged_pages--;
	if (enclave->limit)
		enclave->limit->pages--;
	spin_unlock(&lock);
}

/* Needs motte_lock. The enclaves that exist already count, even beyond the limit. */
static int add(struct cgroup *cgroup, u64 bytes)
{
	struct motte_limit *limit = kmalloc(sizeof(*limit), GFP_KERNEL);
	struct motte_enclave *enclave;

	if (!limit)
		return -ENOMEM;
	cgroup_get(cgroup);
	*limit = (struct motte_limit){ .cgroup = cgroup, .bytes = bytes };
	spin_lock(&lock);
	list_add_tail(&limit->link, &limits);
	list_for_each_entry(enclave, &motte_enclaves, link) {
		if (!is_requirement(limit) && cgroup_is_descendant(enclave->cgroup, cgroup))
			move(enclave, limit);
	}
	spin_unlock(&lock);
	queue_delayed_work(system_long_wq, &sweeper, HZ);
	return 0;
}

/* Needs motte_lock. */
static void drop(struct motte_limit *limit)
{
	struct motte_enclave *enclave;

	spin_lock(&lock);
	list_del(&limit->link);
	list_for_each_entry(enclave, &motte_enclaves, link) {
		if (enclave->limit == limit)
			move(enclave, NULL);
	}
	spin_unlock(&lock);
	cgroup_put(limit->cgroup);
	kfree(limit);
}

/* Needs motte_lock. */
static int set(struct cgroup *cgroup, u64 bytes)
{
	struct motte_limit *limit, *own = NULL;
	int error;

	list_for_each_entry(limit, &limits, link) {
		if (limit->cgroup == cgroup)
			own = limit;
		else if (bytes < MOTTE_EPC_LIMIT_REQUIRED && !is_requirement(limit) &&
			 (cgroup_is_descendant(cgroup, limit->cgroup) || cgroup_is_descendant(limit->cgroup, cgroup)))
			return -EBUSY;
	}
	if (own && bytes != MOTTE_EPC_LIMIT_NONE && is_requirement(own) == (bytes == MOTTE_EPC_LIMIT_REQUIRED)) {
		spin_lock(&lock);
		own->bytes = bytes;
		spin_unlock(&lock);
		return 0;
	}
	/* In this order, so that a failure leaves what there was. */
	error = bytes == MOTTE_EPC_LIMIT_NONE ? 0 : add(cgroup, bytes);
	if (own && !error)
		drop(own);
	return error;
}

/*
 * A container may have CAP_SYS_RESOURCE, and sees its own cgroup. So the descriptor must come from a
 * mount of the whole hierarchy, which a container has only if it was given the host's.
 */
static struct cgroup *get_cgroup(int descriptor)
{
	struct cgroup *cgroup = cgroup_get_from_fd(descriptor);
	struct super_block *file_system;
	bool is_from_whole = false;
	struct file *file;

	if (IS_ERR(cgroup))
		return ERR_PTR(-EBADF);
	/* Another thread may have replaced the descriptor, so the file is matched with the cgroup. */
	file = fget(descriptor);
	if (file) {
		file_system = file_inode(file)->i_sb;
		is_from_whole = file_system->s_magic == CGROUP2_SUPER_MAGIC &&
				file_inode(file)->i_ino == cgroup_id(cgroup) &&
				file->f_path.mnt->mnt_root == file_system->s_root;
		fput(file);
	}
	if (is_from_whole)
		return cgroup;
	cgroup_put(cgroup);
	return ERR_PTR(-EXDEV);
}

int motte_limit_set(const struct motte_set_epc_limit __user *argument)
{
	struct motte_set_epc_limit request;
	struct cgroup *cgroup;
	int error;

	if (!capable(CAP_SYS_RESOURCE))
		return -EPERM;
	if (copy_from_user(&request, argument, sizeof(request)))
		return -EFAULT;
	cgroup = request.cgroup <= INT_MAX ? get_cgroup(request.cgroup) : ERR_PTR(-EBADF);
	if (IS_ERR(cgroup))
		return PTR_ERR(cgroup);
	mutex_lock(&motte_lock);
	error = set(cgroup, request.bytes);
	mutex_unlock(&motte_lock);
	cgroup_put(cgroup);
	wake_up_all(&limit_changes);
	return error;
}

/* Describes up to `room` of the limits that the caller may see, and returns how many those are. */
long motte_limits_describe(void *array, u64 room)
{
	struct cgroup *top = current->nsproxy->cgroup_ns->root_cset->dfl_cgrp;
	bool sees_all = ns_capable_noaudit(&init_user_ns, CAP_SYS_RESOURCE);
	struct motte_epc_limit_status *out = array;
	struct motte_limit *limit;
	long count = 0;

	mutex_lock(&motte_lock);
	list_for_each_entry(limit, &limits, link) {
		if ((!sees_all && !cgroup_is_descendant(limit->cgroup, top)) || count++ >= room)
			continue;
		out->cgroup = cgroup_id(limit->cgroup);
		kernfs_path_from_node(limit->cgroup->kn, top->kn, (char *)out->path, sizeof(out->path));
		spin_lock(&lock);
		out->bytes = limit->bytes;
		out->pages = limit->pages;
		out->enclaves = limit->enclaves;
		out->refusals = limit->refusals;
		spin_unlock(&lock);
		out++;
	}
	mutex_unlock(&motte_lock);
	return count;
}

/* Needs motte_lock. An enclave that is locked is being released, or is left for the next sweep. */
static struct motte_enclave *lock_orphan(void)
{
	struct motte_enclave *enclave;

	list_for_each_entry(enclave, &motte_enclaves, link) {
		if (enclave->limit && is_abandoned(enclave->limit) && mutex_trylock(&enclave->lock))
			return enclave;
	}
	return NULL;
}

static void sweep(struct work_struct *work)
{
	struct motte_limit *limit, *next;
	struct motte_enclave *enclave;

	mutex_lock(&motte_lock);
	while ((enclave = lock_orphan())) {
		mutex_unlock(&motte_lock);
		motte_enclave_revoke(enclave);
		/* Its release may be waiting, and passes through this lock before it frees the enclave. */
		mutex_lock(&motte_lock);
		mutex_unlock(&enclave->lock);
	}
	list_for_each_entry_safe(limit, next, &limits, link) {
		limit->was_empty = !cgroup_is_populated(limit->cgroup);
		if (is_removed(limit) && !limit->enclaves)
			drop(limit);
	}
	if (!list_empty(&limits))
		queue_delayed_work(system_long_wq, &sweeper, HZ);
	mutex_unlock(&motte_lock);
}

/* No enclave may live, and nobody may set a limit any more. */
void motte_limits_exit(void)
{
	struct motte_limit *limit, *next;

	cancel_delayed_work_sync(&sweeper);
	list_for_each_entry_safe(limit, next, &limits, link)
		drop(limit);
}
