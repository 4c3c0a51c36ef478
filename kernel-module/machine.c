// SPDX-License-Identifier: MIT OR GPL-2.0
/* What only Linux knows of the machine, and the checks that need it. */
#include <linux/acpi.h>
#include <linux/ioport.h>
#include <linux/mem_encrypt.h>
#include <asm/e820/api.h>
#include <asm/msr.h>
#include <asm/smp.h>

#include "motte.h"

/* RAM according to the firmware or the stub, and not according to the map that Linux goes by. */
static bool is_reserved_ram(struct motte_range region)
{
	struct motte_range stubs = motte_stub_region();
	u64 end = region.start + region.size;

	return end > region.start && IS_ALIGNED(region.start | region.size, MOTTE_REGION_ALIGN) &&
	       ((region.start >= stubs.start && end <= stubs.start + stubs.size) ||
		motte_is_firmware_ram(region)) &&
	       !e820__mapped_any(region.start, end, E820_TYPE_RAM);
}

static bool is_left_out(u32 apic_id, u32 flags)
{
	int cpu;

	if (!(flags & ACPI_MADT_ENABLED))
		return false;
	for_each_online_cpu(cpu)
		if (cpu_physical_id(cpu) == apic_id)
			return false;
	return true;
}

/* With nr_cpus= or possible_cpus= Linux forgets CPUs, which it could still start by hand. */
static bool firmware_lists_other_cpus(void)
{
	struct acpi_table_header *madt;
	struct acpi_subtable_header *entry;
	bool found = false, has_short_ids = false;
	u32 at;

	if (ACPI_FAILURE(acpi_get_table(ACPI_SIG_MADT, 0, &madt)))
		return false;
	for (at = sizeof(struct acpi_table_madt); at + sizeof(*entry) <= madt->length; at += entry->length) {
		const struct acpi_madt_local_apic *apic = (void *)madt + at;
		const struct acpi_madt_local_x2apic *x2apic = (void *)madt + at;

		entry = (void *)madt + at;
		if (!entry->length || entry->length > madt->length - at)
			break;
		/* An identifier of all ones marks a placeholder. */
		if (entry->type == ACPI_MADT_TYPE_LOCAL_APIC && entry->length >= sizeof(*apic) &&
		    apic->id != U8_MAX) {
			found |= is_left_out(apic->id, apic->lapic_flags);
			has_short_ids |= apic->lapic_flags & ACPI_MADT_ENABLED;
		}
		/* Some firmware lists CPUs twice, under other identifiers. Linux ignores those too. */
		if (entry->type == ACPI_MADT_TYPE_LOCAL_X2APIC && entry->length >= sizeof(*x2apic) &&
		    x2apic->local_apic_id != U32_MAX && !(has_short_ids && x2apic->local_apic_id < U8_MAX))
			found |= is_left_out(x2apic->local_apic_id, x2apic->lapic_flags);
	}
	acpi_put_table(madt);
	return found;
}

static bool uses_unsupported_feature(void)
{
#ifdef X86_FEATURE_FRED
	if (cpu_feature_enabled(X86_FEATURE_FRED))
		return true;
#endif
	return sme_get_me_mask();
}

/* The loader must know it to place the image. The monitor checks it, and reports its own view. */
static u64 encryption_bit(const struct motte_config *config)
{
	const u32 leaf = 0x8000001f;
	u64 syscfg;

	if (config->flags & MOTTE_ENCRYPTION_OFF || cpuid_eax(0x80000000) < leaf ||
	    !(cpuid_eax(leaf) & 1))
		return 0;
	syscfg = native_read_msr(MSR_AMD64_SYSCFG);
	return syscfg & MSR_AMD64_SYSCFG_MEM_ENCRYPT ? BIT_ULL(cpuid_ebx(leaf) & 0x3f) : 0;
}

static int add_ram(struct resource *resource, void *context)
{
	struct motte_parameters *parameters = context;
	struct motte_range *next = &parameters->ram[parameters->ram_count];
	u64 start = PAGE_ALIGN(resource->start);
	u64 end = (resource->end + 1) & PAGE_MASK;

	if (start >= end)
		return 0;
	if (parameters->ram_count && next[-1].start + next[-1].size == start) {
		next[-1].size += end - start;
		return 0;
	}
	if (parameters->ram_count == MOTTE_MAX_RAM_RANGES)
		return -E2BIG;
	*next = (struct motte_range){ start, end - start };
	parameters->ram_count++;
	return 0;
}

/* With CPU hot-plug disabled. Returns 0 or a launch error. */
int motte_describe_machine(struct motte_parameters *parameters)
{
	if (!is_reserved_ram(parameters->region))
		return MOTTE_LAUNCH_ERROR_REGION_NOT_RESERVED;
	if (!cpumask_equal(cpu_online_mask, cpu_present_mask) || firmware_lists_other_cpus())
		return MOTTE_LAUNCH_ERROR_CPU_OFFLINE;
	if (uses_unsupported_feature())
		return MOTTE_LAUNCH_ERROR_KERNEL_FEATURE;
	motte_describe_power(&parameters->power);
	parameters->cpus = num_online_cpus();
	parameters->physical_address_bits = boot_cpu_data.x86_phys_bits;
	parameters->encryption_bit = encryption_bit(&parameters->config);
	if (walk_iomem_res_desc(IORES_DESC_NONE, IORESOURCE_SYSTEM_RAM | IORESOURCE_BUSY, 0, U64_MAX,
				parameters, add_ram))
		return MOTTE_LAUNCH_ERROR_MACHINE_TOO_LARGE;
	return motte_describe_iommus(&parameters->devices) ?: motte_describe_chipset(&parameters->devices);
}
