//! The memory that is reserved for the monitor: by the stub of Motte's boot image, or else by the
//! kernel's command line.

use std::fs;

use motte_abi::launch::Range;
use motte_stub::REGION_VARIABLE;
use zerocopy::FromBytes;

use crate::efi;
use crate::size::Size;

/// Reads SIZE@ADDRESS.
pub fn parse(text: &str) -> Result<Range, String> {
    let (size, start) = text.split_once('@').ok_or("expected SIZE@ADDRESS")?;
    range(size, start)
}

/// Every `memmap=SIZE$ADDRESS`, or its like with another of `marks`, as Linux's
/// kernel-parameters.txt defines them.
fn reserved_by(command_line: &str, marks: &[char]) -> Vec<Range> {
    command_line
        .replace('"', "")
        .split_whitespace()
        // What follows "--" is for init.
        .take_while(|&word| word != "--")
        .filter_map(|word| word.strip_prefix("memmap="))
        .flat_map(|list| list.split(','))
        .filter_map(|entry| entry.split_once(marks))
        .filter_map(|(size, start)| range(size, start).ok())
        .collect()
}

/// `None` unless this boot went through Motte's image.
pub fn of_stub() -> Option<Range> {
    Range::read_from_bytes(&efi::read(REGION_VARIABLE)?).ok()
}

/// That of this boot.
pub fn reserved() -> Option<Range> {
    of_stub().or_else(|| choose(&fs::read_to_string("/proc/cmdline").ok()?))
}

/// Other reservations than the monitor's, which fence off faulty RAM, are small.
fn choose(command_line: &str) -> Option<Range> {
    reserved_by(command_line, &['$'])
        .into_iter()
        .max_by_key(|range| range.size)
}

/// All that the options take from RAM.
pub fn claims(command_line: &str) -> Vec<Range> {
    reserved_by(command_line, &['$', '!', '#'])
}

fn range(size: &str, start: &str) -> Result<Range, String> {
    Ok(Range {
        start: start.parse::<Size>()?.0,
        size: size.parse::<Size>()?.0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const REGION: Range = Range {
        start: 4 << 30,
        size: 512 << 20,
    };

    #[test]
    fn finds_the_reservation() {
        for line in [
            "quiet memmap=512M$4G\n",
            "memmap=\"0x20000000$0x100000000\"",
            "memmap=64K$0x18690000,512M$4G memmap=1G!8G",
        ] {
            assert_eq!(choose(line), Some(REGION), "{line}");
        }
    }

    #[test]
    fn other_forms_reserve_nothing() {
        // The second is what remains when GRUB expands the dollar sign.
        for line in [
            "",
            "memmap=512Mx100000000",
            "memmap=512M@4G",
            "xmemmap=1G$4G",
            "-- memmap=1G$4G",
        ] {
            assert_eq!(choose(line), None, "{line}");
        }
    }

    #[test]
    fn reads_the_option() {
        assert_eq!(parse("512M@0x100000000"), Ok(REGION));
        assert!(parse("512M").is_err());
    }
}
