// SPDX-License-Identifier: MIT OR GPL-2.0
/*
 * The firmware's memory map, as it was before memmap= changed it. Linux keeps its function for
 * that map to KVM, and publishes the map itself only in sysfs. Also what the stub of Motte's boot
 * image has taken out of that map.
 */
#include <linux/efi.h>
#include <linux/file.h>

#include "motte.h"

#define TEXT_SIZE 32

/* Gives -ENOENT past the last entry. */
static int read_field(unsigned int entry, const char *field, char text[TEXT_SIZE])
{
	struct file *file;
	loff_t position = 0;
	ssize_t length;
	char path[64];

	snprintf(path, sizeof(path), "/sys/firmware/memmap/%u/%s", entry, field);
	file = filp_open(path, O_RDONLY, 0);
	if (IS_ERR(file))
		return PTR_ERR(file);
	length = kernel_read(file, text, TEXT_SIZE - 1, &position);
	fput(file);
	if (length < 0)
		return length;
	text[length] = '\0';
	return 0;
}

static int read_address(unsigned int entry, const char *field, u64 *address)
{
	char text[TEXT_SIZE];

	return read_field(entry, field, text) ?: kstrtou64(text, 0, address);
}

/* Whether the firmware calls all of the range RAM, and no part of it anything else. */
bool motte_is_firmware_ram(struct motte_range range)
{
	u64 first, last, covered = range.start, range_last = range.start + range.size - 1;
	char type[TEXT_SIZE];
	unsigned int entry;
	int error;

	/* Linux has sorted the entries. */
	for (entry = 0;; entry++) {
		error = read_address(entry, "start", &first) ?: read_address(entry, "end", &last) ?:
			read_field(entry, "type", type);
		if (error)
			break;
		if (last < range.start || first > range_last)
			continue;
		if (!sysfs_streq(type, "System RAM"))
			return false;
		if (first <= covered)
			covered = max(covered, last + 1);
	}
	if (error == -ENOENT && entry)
		return covered > range_last;
	pr_err("cannot read /sys/firmware/memmap (%d); is sysfs mounted?\n", error);
	return false;
}

/* Empty unless the stub has reserved it. boot/stub/src/lib.rs has the variable's name too. */
struct motte_range motte_stub_region(void)
{
	efi_guid_t vendor =
		EFI_GUID(0x7a5c1e0b, 0x3d42, 0x4f69, 0x9b, 0x8e, 0x6d, 0x6f, 0x74, 0x74, 0x65, 0x00);
	struct motte_range region, none = {};
	unsigned long size = sizeof(region);
	u32 attributes;

	if (!efi_enabled(EFI_RUNTIME_SERVICES) ||
	    !efi_rt_services_supported(EFI_RT_SUPPORTED_GET_VARIABLE) ||
	    efi.get_variable(L"MotteRegion", &vendor, &attributes, &size, &region))
		return none;
	/* One that outlasts a reset could be from an earlier boot. */
	return size == sizeof(region) && !(attributes & EFI_VARIABLE_NON_VOLATILE) ? region : none;
}
