//! Walks the tables as each vendor's specification says that the hardware does.

use core::sync::atomic::AtomicU64;

use motte_abi::devices::{ChipsetFunction, Iommu};
use zerocopy::FromZeros;

use super::*;
use crate::paging::{PAGE, index};

const ENCRYPTED: u64 = 1 << 51;
const REGION: Range = Range {
    start: (5 << 30) + (6 << 20),
    size: 3 << 30,
};
const ECAM: u64 = 0xe000_0000;
const MAILBOX: Range = Range {
    start: 0xf620_0000,
    size: 1 << 20,
};

/// Two segments, with registers on both sides of 4 GiB.
fn devices() -> Box<Devices> {
    let mut devices = Box::new(Devices::new_zeroed());
    (
        devices.iommu_kind,
        devices.iommu_count,
        devices.chipset_count,
    ) = (1, 2, 3);
    for (segment, start) in [(0, 0xfed8_0000), (1, 0x3ffd_0020_0000)] {
        let registers = Range {
            start,
            size: 4 * PAGE,
        };
        devices.iommus[segment as usize] = Iommu {
            registers,
            segment,
            flags: 0,
        };
    }
    for (at, (page, segment)) in [(ECAM, 0), (ECAM + 0xc0 * PAGE, 0), (0, 1)]
        .into_iter()
        .enumerate()
    {
        devices.chipset[at] = ChipsetFunction {
            page,
            segment,
            id: 0,
        };
    }
    (devices.mailbox_count, devices.mailboxes[0]) = (1, MAILBOX);
    devices
}

fn build(driver: &dyn Driver) -> Tree {
    let frames = (0..160).map(|_| core::array::from_fn(|_| AtomicU64::new(u64::MAX)));
    let frames = Frames {
        base: REGION.start | ENCRYPTED,
        frames: Vec::leak(frames.collect()),
    };
    let mut builder = Builder::new(frames, LEVELS).unwrap();
    map(&mut builder, driver, &devices(), REGION, 46).unwrap();
    builder.tree
}

fn entry(tree: Tree, link: u64, address: u64, level: u32) -> u64 {
    let table = link & FRAME_MASK;
    assert_ne!(table & ENCRYPTED, 0);
    tree.frames.get(table).unwrap()[index(address, level)].load(Relaxed)
}

fn walk_amd(tree: Tree, address: u64) -> Option<u64> {
    let mut link = amd::device_entry(tree)[0];
    assert_eq!(link & 0xff, 0b11);
    let mut level = (link >> 9 & 7) as u32;
    loop {
        link = entry(tree, link, address, level);
        if link & 1 == 0 {
            return None;
        }
        assert_eq!(link >> 52, 0x600);
        match (link >> 9 & 7) as u32 {
            0 => return Some(link & FRAME_MASK | (address % span(level))),
            next => assert_eq!(next, level - 1),
        }
        level -= 1;
    }
}

fn walk_intel(tree: Tree, depth: u32, address: u64) -> Option<u64> {
    let [mut link, high] = intel::context_entry(tree, depth);
    assert_eq!(link & 0xfff, 1);
    for level in (1..=(high & 7) as u32 + 2).rev() {
        link = entry(tree, link, address, level);
        if link & 0b11 == 0 {
            return None;
        }
        assert_eq!(link & !FRAME_MASK & !0x80, 0b11);
        if level == 1 || link & 0x80 != 0 {
            assert!(level <= 3 && (link & FRAME_MASK).is_multiple_of(span(level)));
            return Some(link & FRAME_MASK | (address % span(level)));
        }
    }
    unreachable!()
}

#[test]
fn devices_reach_all_but_what_is_protected() {
    let page = |start| Range { start, size: PAGE };
    let beyond = Range {
        start: 1 << 46,
        size: 3 << 46,
    };
    let devices = devices();
    let [first, second] = [0, 1].map(|unit| devices.iommus[unit].registers);
    let denied = [
        REGION,
        first,
        second,
        page(ECAM),
        page(ECAM + 0xc0 * PAGE),
        MAILBOX,
        INTERRUPTS,
        beyond,
    ];
    let edges = denied
        .iter()
        .flat_map(|range| [range.start - 1, range.start, range.end() - 1, range.end()]);
    let mut random = fastrand::Rng::with_seed(8);
    let scattered = (0..20_000).map(|_| random.u64(..1 << 48) >> random.u32(..20));
    let (amd, intel) = (build(&amd::Amd), build(&intel::Intel));
    for address in edges
        .chain(scattered)
        .chain([0])
        .filter(|&address| address < 1 << 48)
    {
        let expected =
            Some(address).filter(|_| !denied.iter().any(|range| range.contains(address)));
        assert_eq!(walk_amd(amd, address), expected, "{address:#x}");
        for depth in intel::DEPTHS
            .into_iter()
            .filter(|depth| address < span(depth + 1))
        {
            assert_eq!(walk_intel(intel, depth, address), expected, "{address:#x}");
        }
    }
}

#[test]
fn a_unit_of_vt_d_gets_a_depth_that_it_has() {
    for (widths, depth) in [
        (0b0010, Some(3)),
        (0b0110, Some(4)),
        (0b1100, Some(4)),
        (0b1010, Some(5)),
        (0b0001, None),
    ] {
        assert_eq!(
            intel::choose_depth(widths << 8).map(|at| intel::DEPTHS[at]),
            depth
        );
    }
}

#[test]
fn a_segment_without_an_iommu_leaves_the_machine_unprotected() {
    let mut devices = devices();
    assert_eq!(covering_kind(&devices), Some(IommuKind::Amd));
    devices.iommu_count = 1;
    assert_eq!(covering_kind(&devices), None);
    (devices.iommu_count, devices.chipset_count) = (0, 0);
    assert_eq!(covering_kind(&devices), None);
}

/// Memory in place of a unit's registers.
fn registers(values: &[(usize, u64)]) -> Registers {
    let words = Vec::leak(vec![0u64; 0x800]);
    values
        .iter()
        .for_each(|&(offset, value)| words[offset / 8] = value);
    Registers {
        base: words.as_mut_ptr() as u64,
        size: 0x4000,
    }
}

#[test]
fn a_unit_that_is_in_use_or_too_old_is_refused() {
    let amd = |control, features| amd::Amd.check(registers(&[(0x18, control), (0x30, features)]));
    assert_eq!(amd(0x400, 1 << 6), Ok(()));
    assert_eq!(amd(0x401, 1 << 6), Err(Refusal::IommuInUse));
    assert_eq!(amd(0x400, 0), Err(Refusal::IommuTooOld));

    let intel = |capabilities, extended, status: u64| {
        intel::Intel.check(registers(&[
            (8, capabilities),
            (0x10, extended),
            (0x18, status << 32),
        ]))
    };
    let capable = 0b11 << 34 | 1 << 10;
    assert_eq!(intel(capable, 2, 0), Ok(()));
    assert_eq!(intel(capable, 2, 1 << 31), Err(Refusal::IommuInUse));
    assert_eq!(intel(capable, 2, 1 << 25), Err(Refusal::IommuInUse));
    assert_eq!(intel(capable, 0, 0), Err(Refusal::IommuTooOld));
    assert_eq!(intel(capable & !(1 << 35), 2, 0), Err(Refusal::IommuTooOld));
}

#[test]
fn amds_events_are_counted_once_where_the_log_wraps() {
    let frames = Frames {
        base: 0,
        frames: Vec::leak(
            (0..UNIT_FRAMES)
                .map(|_| core::array::from_fn(|_| AtomicU64::new(0)))
                .collect(),
        ),
    };
    let mut unit = Unit::new(0, &devices().iommus[0], frames);
    unit.registers = registers(&[(0x2010, 0xfe0), (0x2018, 0x30)]);
    assert_eq!(
        [amd::Amd.take_faults(&unit), amd::Amd.take_faults(&unit)],
        [5, 0]
    );
}
