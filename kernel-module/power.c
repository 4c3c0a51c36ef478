// SPDX-License-Identifier: MIT OR GPL-2.0
/* What ACPI says of resets, sleep and CPUs. The monitor relies on it, so it is read at the launch. */
#include <linux/acpi.h>
#include <asm/smp.h>

#include "motte.h"

static u16 port_of(const struct acpi_generic_address *reg, const char *name)
{
	if (reg->space_id == ACPI_ADR_SPACE_SYSTEM_IO)
		return reg->address;
	if (reg->address)
		pr_warn("ACPI's %s register is no I/O port, so the monitor cannot trap it\n", name);
	return 0;
}

static bool may_offer(u8 sleep_state)
{
	u8 type_a, type_b;

	return acpi_disabled || acpi_get_sleep_type_data(sleep_state, &type_a, &type_b) != AE_NOT_FOUND;
}

void motte_describe_power(struct motte_power_ports *ports)
{
	const struct acpi_table_fadt *fadt = &acpi_gbl_FADT;

	ports->pm1a_control = port_of(&fadt->xpm1a_control_block, "PM1a control");
	ports->pm1b_control = port_of(&fadt->xpm1b_control_block, "PM1b control");
	ports->sleep_control = port_of(&fadt->sleep_control, "sleep control");
	ports->reset = port_of(&fadt->reset_register, "reset");
	ports->reset_value = fadt->reset_value;
	ports->smi_command = fadt->smi_command;
	ports->can_suspend = may_offer(ACPI_STATE_S2) || may_offer(ACPI_STATE_S3);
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
bool motte_firmware_lists_other_cpus(void)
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
