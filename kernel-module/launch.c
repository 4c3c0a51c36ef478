// SPDX-License-Identifier: MIT OR GPL-2.0
/* Puts every CPU under the monitor, or none; and takes them back. All under motte_lock. */
#include <linux/cpu.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/stop_machine.h>
#include <linux/suspend.h>

#include "motte.h"

bool motte_running;
bool motte_offers_enclaves;
u32 motte_refusal;
int motte_weaknesses = -1;
struct motte_log_chunk motte_refusal_log;

static struct cpumask demoted;
static bool has_left_for_good;

struct start {
	atomic_t next_cpu;
	atomic_t launch_error;
};

static int start_cpu(void *context)
{
	struct start *start = context;
	u64 launch_error = motte_image_call(MOTTE_STEP_START, atomic_fetch_inc(&start->next_cpu));

	if (launch_error) {
		atomic_set(&start->launch_error, launch_error);
		return 0;
	}
	cpumask_set_cpu(smp_processor_id(), &demoted);
	motte_choose_hypercall_instruction();
	return 0;
}

static int leave_cpu(void *unused)
{
	if (cpumask_test_and_clear_cpu(smp_processor_id(), &demoted)) {
		motte_hypercall(MOTTE_CALL_STOP, 0, 0, 0);
		motte_image_leave();
	}
	return 0;
}

/* No enclave may live. */
static void leave(void)
{
	stop_machine(leave_cpu, NULL, cpu_online_mask);
}

/* A CPU would wake up outside the monitor. */
static int refuse_sleep(struct notifier_block *block, unsigned long event, void *unused)
{
	if (event != PM_SUSPEND_PREPARE && event != PM_HIBERNATION_PREPARE)
		return NOTIFY_DONE;
	pr_warn("the machine cannot sleep under the monitor; run `motte unload` first\n");
	return notifier_from_errno(-EBUSY);
}

static struct notifier_block sleep_notifier = { .notifier_call = refuse_sleep };

/* KVM may go by the CPU's features as they were at boot, and would fault as it starts. */
static int refuse_kvm(struct notifier_block *block, unsigned long event, void *data)
{
	const struct module *module = data;

	if (event != MODULE_STATE_COMING ||
	    (strcmp(module->name, "kvm_amd") && strcmp(module->name, "kvm_intel")))
		return NOTIFY_DONE;
	pr_warn("%s cannot run under the monitor; run `motte unload` first\n", module->name);
	return notifier_from_errno(-EBUSY);
}

static struct notifier_block module_notifier = { .notifier_call = refuse_kvm };

/* A step of its own, so that nothing is sealed before user space has recognised the root key. */
int motte_offer_enclaves(void)
{
	int error;

	if (!motte_running)
		return -ENODEV;
	if (motte_offers_enclaves)
		return 0;
	error = misc_register(&motte_provision_device);
	if (error)
		return error;
	error = misc_register(&motte_enclave_device);
	if (error)
		misc_deregister(&motte_provision_device);
	motte_offers_enclaves = !error;
	return error;
}

/* Linux halts, reboots or runs kexec, and may not have ended its processes. */
static int leave_for_good(struct notifier_block *block, unsigned long event, void *unused)
{
	mutex_lock(&motte_lock);
	has_left_for_good = true;
	if (motte_running) {
		if (motte_hypercall(MOTTE_CALL_STOP, 0, 0, 0))
			motte_hypercall(MOTTE_CALL_ABANDON, 0, 0, 0);
		motte_running = false;
		leave();
		motte_image_release();
		cpu_hotplug_enable();
		pr_info("the monitor has wiped its secrets and left\n");
	}
	mutex_unlock(&motte_lock);
	return NOTIFY_DONE;
}

struct notifier_block motte_reboot_notifier = { .notifier_call = leave_for_good };

static int activate(void)
{
	struct motte_status *status = kzalloc(sizeof(*status), GFP_KERNEL);
	int error;

	if (!status)
		return -ENOMEM;
	/* Every CPU is in, so only the IOMMUs can be missing. */
	if (motte_hypercall(MOTTE_CALL_ACTIVATE, motte_invalidation_logs(), 0, 0))
		error = MOTTE_LAUNCH_ERROR_IOMMU_FAILED;
	else if (motte_hypercall(MOTTE_CALL_STATUS, __pa(status), 0, 0))
		error = MOTTE_LAUNCH_ERROR_ENTRY_FAILED;
	else
		error = motte_epc_init(status->epc);
	if (error)
		motte_epc_exit();
	else
		pr_info("the monitor runs, with %llu MiB of EPC\n", status->epc.size / SZ_1M);
	kfree(status);
	return error;
}

/* With the image loaded. Returns a negative errno or a launch error. */
static int start_monitor(const struct motte_launch *launch,
			 const struct motte_parameters *parameters)
{
	struct start start = {};
	int error;

	error = motte_image_call(MOTTE_STEP_PREPARE, (unsigned long)parameters) ?:
		motte_measure(launch);
	if (!error) {
		stop_machine(start_cpu, &start, cpu_online_mask);
		error = atomic_read(&start.launch_error) ?: activate();
		if (error)
			leave();
	}
	if (error)
		motte_image_call(MOTTE_STEP_READ_LOG, (unsigned long)&motte_refusal_log);
	return error;
}

int motte_launch(const struct motte_launch *launch)
{
	struct motte_parameters *parameters;
	int error;

	if (motte_running)
		return -EEXIST;
	if (has_left_for_good)
		return -ESHUTDOWN;
	if (!motte_invalidation_logs())
		return -ENOMEM;
	parameters = kvzalloc(sizeof(*parameters), GFP_KERNEL);
	if (!parameters)
		return -ENOMEM;
	parameters->config = launch->config;
	parameters->region = launch->region.size ? launch->region : motte_stub_region();
	parameters->epc_size = launch->epc_size;
	motte_weaknesses = -1;
	memset(&motte_refusal_log, 0, sizeof(motte_refusal_log));

	cpu_hotplug_disable();
	error = motte_describe_machine(parameters) ?: motte_image_load(launch, parameters) ?:
		start_monitor(launch, parameters);
	kvfree(parameters);
	motte_refusal = max(error, 0);
	if (error) {
		motte_image_release();
		motte_cap();
		cpu_hotplug_enable();
		pr_err("the launch failed (%d); `motte doctor` gives the cause and the fix\n", error);
		return error < 0 ? error : -ENODEV;
	}
	register_pm_notifier(&sleep_notifier);
	register_module_notifier(&module_notifier);
	__module_get(THIS_MODULE);
	motte_running = true;
	return 0;
}

int motte_unload(void)
{
	if (!motte_running)
		return -ENODEV;
	/* After a reset that failed, the monitor has no enclaves though some are still open. */
	if (!list_empty(&motte_enclaves) || motte_hypercall(MOTTE_CALL_STOP, 0, 0, 0))
		return -EBUSY;
	motte_running = false;
	motte_forget_evidence();
	if (motte_offers_enclaves) {
		misc_deregister(&motte_enclave_device);
		misc_deregister(&motte_provision_device);
		motte_offers_enclaves = false;
	}
	motte_epc_exit();
	leave();
	motte_image_release();
	cpu_hotplug_enable();
	unregister_pm_notifier(&sleep_notifier);
	unregister_module_notifier(&module_notifier);
	module_put(THIS_MODULE);
	pr_info("the monitor is unloaded\n");
	return 0;
}
