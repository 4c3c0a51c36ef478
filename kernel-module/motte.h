/* SPDX-License-Identifier: MIT OR GPL-2.0 */
#ifndef MOTTE_H
#define MOTTE_H

#undef pr_fmt
#define pr_fmt(fmt) "motte: " fmt

#include <linux/fs.h>
#include <linux/io.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/mutex.h>
#include <linux/pci.h>
#include <linux/xarray.h>

#include "abi.h"
#include "compat.h"

/* Held to launch, to unload, and to add to or take from motte_enclaves. */
extern struct mutex motte_lock;
extern struct list_head motte_enclaves;
extern bool motte_running;

/* control.c */
int motte_ask(enum motte_call call, void *first, void *second);

/* hypercall.c */
void motte_choose_hypercall_instruction(void);
u64 motte_hypercall(enum motte_call call, u64 first, u64 second, u64 third);
u64 motte_request(enum motte_call call, u64 first, u64 second, u64 third);

/* image.c */
extern u8 motte_image_digest[32];
int motte_image_load(const struct motte_launch *launch, const struct motte_parameters *parameters);
void motte_image_release(void);
u64 motte_image_call(enum motte_step step, u64 argument);
void motte_image_leave(void);

/* machine.c */
int motte_describe_machine(struct motte_parameters *parameters);

/* firmware_map.c */
bool motte_is_firmware_ram(struct motte_range range);
struct motte_range motte_stub_region(void);

/* power.c */
void motte_describe_power(struct motte_power_ports *ports);

/* overwrite.c */
bool motte_request_overwrite(void);

/* iommus.c */
int motte_describe_iommus(struct motte_devices *devices);

/* chipset.c */
bool motte_is_on_root_bus(struct pci_dev *device);
bool motte_is_chipset(struct pci_dev *device);
bool motte_has_bar(struct pci_dev *device);
bool motte_is_idle_uncore(struct pci_dev *device);
int motte_add_to_chipset(struct motte_devices *devices, struct pci_dev *device);
int motte_describe_chipset(struct motte_devices *devices);

/* tpm.c */
int motte_measure(const struct motte_launch *launch);
void motte_cap(void);

/* attestation.c */
int motte_attestation_ioctl(unsigned int command, void __user *argument);
void motte_forget_evidence(void);

/* launch.c */
extern bool motte_offers_enclaves;
extern u32 motte_refusal;
/* What the monitor found at the last launch, or negative if it did not get that far. */
extern int motte_weaknesses;
extern struct motte_log_chunk motte_refusal_log;
extern struct notifier_block motte_reboot_notifier;
int motte_launch(const struct motte_launch *launch);
int motte_offer_enclaves(void);
int motte_unload(void);

/* accounts.c */
struct motte_account {
	struct list_head link;
	/* A container's has no user. One with neither is for those who may exceed limits. */
	kuid_t user;
	struct pid_namespace *container;
	unsigned int references;
	unsigned long pinned_pages;
	/* Its frames that cannot be evicted. Under the lock of epc.c. */
	u32 kept_frames;
};

struct motte_account *motte_account_get(void);
void motte_account_put(struct motte_account *account);
struct motte_account *motte_account_charge_pins(unsigned long count);
void motte_account_uncharge_pins(struct motte_account *account, unsigned long count);
bool motte_account_may_keep(const struct motte_account *account, u64 frames, u32 available, u32 margin);

/* limits.c */
struct motte_enclave;
struct motte_limit;

void motte_limit_await(void);
int motte_limit_attach(struct motte_enclave *enclave);
void motte_limit_detach(struct motte_enclave *enclave);
bool motte_limit_admits_caller(struct motte_enclave *enclave);
bool motte_limit_has_room(struct motte_enclave *enclave, u64 pages);
bool motte_limit_charge_page(struct motte_enclave *enclave);
void motte_limit_uncharge_page(struct motte_enclave *enclave);
int motte_limit_set(const struct motte_set_epc_limit __user *argument);
long motte_limits_describe(void *array, u64 room);
void motte_limits_exit(void);

/* backing.c */
struct motte_slot;

/* A memory cgroup, and the slots of the backing store that are charged to it. */
struct motte_payer {
	struct mem_cgroup *memcg;
	struct file *file;
	atomic_long_t last_index;
	struct list_head slots;
};

int motte_backing_init(u64 frames);
void motte_backing_exit(void);
int motte_backing_commit(struct motte_payer *payer);
void motte_backing_uncommit(struct motte_payer *payer);
int motte_payer_init(struct motte_payer *payer, struct mem_cgroup *memcg);
void motte_payer_exit(struct motte_payer *payer);
struct motte_slot *motte_slot_take(void);
void motte_slot_return(struct motte_slot *slot);
struct page *motte_slot_lock(struct motte_slot *slot);
void motte_slot_unlock(struct motte_slot *slot, struct page *page);

/* Locks nest in this order: an enclave's lock, motte_lock or mmap_lock, its pages_lock, a slot's. */
struct motte_enclave {
	/* Serialises ioctls. */
	struct mutex lock;
	struct list_head link;
	phys_addr_t secs;	/* 0 until it is created */
	u64 base;
	u64 size;
	u64 attributes;
	/* Its mappings in every process, by linear address. */
	struct address_space mappings;

	/* Guards the next four. Never held while user memory is touched. */
	struct mutex pages_lock;
	/* Each struct motte_page, by its offset in pages. */
	struct xarray pages;
	/* By frame number: the pages donated for its page tables. */
	struct xarray tables;
	bool resident;
	bool paused;

	/* Both are those of the process that opened the device. */
	struct motte_payer payer;
	struct motte_account *account;
	/* Its creator's, while it has a SECS. Under the lock of limits.c. */
	struct cgroup *cgroup;
	struct motte_limit *limit;
	u64 charged_pages;
	struct pid *creator;
	kuid_t user;
	u32 mode;
	u32 host_memory;
	u32 init_error;
	bool configured;
	bool initialized;
	bool revoked;
	bool may_provision;
	struct page **buffer;
	unsigned long buffer_pages;
	/* Whose RLIMIT_MEMLOCK the buffer counts against, if anybody's. */
	struct motte_account *buffer_account;
};

struct motte_page {
	struct motte_enclave *enclave;
	pgoff_t index;
	phys_addr_t frame;	/* 0 while it is evicted */
	struct motte_slot *slot;	/* where it is then */
	struct motte_pcmd pcmd;
	u8 type;
	u8 access;		/* the VM_ACCESS_FLAGS that a mapping may have */
	u8 withheld;		/* those of them that the monitor denies the enclave */
};

/* epc.c */
int motte_epc_init(struct motte_range epc);
void motte_epc_exit(void);
phys_addr_t motte_epc_take(struct motte_enclave *enclave, bool for_good);
void motte_epc_return(struct motte_enclave *enclave, phys_addr_t frame);
phys_addr_t motte_epc_alloc(struct motte_enclave *enclave, bool for_good);
void motte_epc_uncommit(struct motte_enclave *enclave);
void motte_epc_free(struct motte_enclave *enclave, phys_addr_t frame);
void motte_epc_remove(struct motte_enclave *enclave, phys_addr_t frame);
void motte_epc_classify(struct motte_page *page);
bool motte_epc_keep(struct motte_page *page);
bool motte_epc_could_keep(struct motte_enclave *enclave, u64 frames);

/* enclave.c */
extern struct miscdevice motte_enclave_device;
bool motte_enclave_holds(struct motte_enclave *enclave, u64 offset, u64 length);
int motte_enclave_describe(struct motte_enclave *enclave, struct motte_enclave_status *out);
void motte_enclave_revoke(struct motte_enclave *enclave);

/* pages.c: all with the enclave's pages_lock */
void motte_pages_unlock(struct motte_enclave *enclave);
void motte_pages_resume(struct motte_enclave *enclave);
int motte_pages_request(struct motte_enclave *enclave, enum motte_call call, u64 second, u64 third);
int motte_pages_pin(struct motte_enclave *enclave);
void motte_pages_remove_all(struct motte_enclave *enclave);
struct motte_page *motte_page_new(struct motte_enclave *enclave, pgoff_t index, u8 type, u8 access,
				  bool can_wait);
void motte_page_free(struct motte_page *page);
struct motte_page *motte_page_augment(struct motte_enclave *enclave, pgoff_t index);
struct motte_page *motte_page_load(struct motte_enclave *enclave, pgoff_t index);
u64 motte_pages_change(struct motte_enclave *enclave, enum motte_call call, u64 first, u64 second, u64 third);
u64 motte_page_change(struct motte_page *page, enum motte_call call, u64 second, u64 third);
void motte_pages_unmap(struct motte_enclave *enclave, pgoff_t first, unsigned long count);
int motte_page_evict(struct motte_page *page);

/* modify.c */
int motte_enclave_modify(struct motte_enclave *enclave, unsigned int command,
			 void __user *argument);

/* provision.c */
extern struct miscdevice motte_provision_device;
int motte_enclave_provision(struct motte_enclave *enclave, void __user *argument);

/* add_pages.c */
int motte_enclave_add_pages(struct motte_enclave *enclave, void __user *argument);

/* configure.c */
int motte_mode_from_environment(void);
int motte_enclave_configure(struct motte_enclave *enclave, void __user *argument);
void motte_enclave_unpin(struct motte_enclave *enclave);

/* invalidation_log.c */
phys_addr_t motte_invalidation_logs(void);
void motte_invalidation_logs_exit(void);
int motte_invalidation_log_get(struct mm_struct *mm);
void motte_invalidation_log_put(struct mm_struct *mm);

/* mapping.c */
int motte_enclave_mmap(struct file *file, struct vm_area_struct *vma);

#endif
