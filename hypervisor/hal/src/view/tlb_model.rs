//! Drives the real views on several CPUs against TLBs that never forget a translation unless
//! they are told to. The emulators flush at every exit, so only this test sees a missing flush.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::vec::Vec;

use motte_abi::launch::Range;
use motte_abi::x86::{Access, FRAME_MASK};

use super::*;
use crate::enclave_mode::pcid_bits;
use crate::paging::{DIRTY, LARGE, NO_EXECUTE, PRESENT, USER, WRITABLE, index};
use crate::ram::Ram;
use crate::{directory, svm, vmx};

const CPUS: usize = 3;
const VIEWS: usize = 4;
/// One CPU has a tag for each view, and the others have too few.
const TAGS: [u32; CPUS] = [4, 3, 2];
/// More than a CPU has views, so that tags are used again and again.
const ENCLAVES: usize = VIEWS + 3;
const ENCLAVE_PAGES: u64 = 4;
/// More than a view remembers.
const HOST_PAGES: u64 = 20;
/// Every enclave has the same range, so that a stale translation is a wrong one.
const BASE: u64 = 0x7000_0000_0000;
const WINDOW: u64 = 1 << 39;
const MAP_FRAMES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Mapping {
    frame: u64,
    writable: bool,
}

#[derive(Clone, Copy, Debug)]
enum Hardware {
    Svm { has_flush_by_asid: bool },
    Vmx,
}

/// What the hardware tags a translation with.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Tag {
    Pcid(u64),
    Asid(u32),
    VpidAndEptRoot(u32, u64),
}

fn frames(base: u64, count: usize) -> Frames {
    let frames = (0..count).map(|_| core::array::from_fn(|_| AtomicU64::new(0)));
    Frames {
        base,
        frames: frames.collect::<Vec<_>>().leak(),
    }
}

/// Spread out, so that a view can run out of tables.
fn host_address(page: u64) -> u64 {
    0x1000_0000 + page * span(3) * 300
}

/// A thread of a P-enclave, with a page table of its own: one page, at `BASE`.
#[derive(Clone, Copy, Default)]
struct Thread {
    last_run: u64,
    offset: u64,
}

struct Enclave {
    version: Version,
    space: Space,
    map: Builder,
    pages: [Option<u64>; ENCLAVE_PAGES as usize],
    threads: [Thread; 2],
}

struct Process {
    table: Builder,
    pages: HashMap<u64, Mapping>,
}

struct Processor {
    views: Views,
    tlb: HashMap<(Tag, u64), Mapping>,
}

struct World {
    hardware: Hardware,
    random: fastrand::Rng,
    memory: Vec<Frames>,
    ram: Ram,
    sources: Sources,
    /// The last freed is the next used.
    free_epc: Vec<u64>,
    enclaves: Vec<Enclave>,
    processes: Vec<Process>,
    cpus: Vec<Processor>,
    serial: u64,
    hits: usize,
}

/// The MMU. `locate` turns the address of a table into a host-physical one.
fn walk(
    memory: &[Frames],
    root: u64,
    address: u64,
    locate: &dyn Fn(u64) -> Option<u64>,
) -> Option<Mapping> {
    let (mut table, mut writable) = (root, true);
    for level in (1..=4).rev() {
        let physical = locate(table)?;
        let entry = memory.iter().find_map(|frames| frames.get(physical))?[index(address, level)]
            .load(Relaxed);
        if entry & (PRESENT | USER) != PRESENT | USER {
            return None;
        }
        (table, writable) = (entry & FRAME_MASK, writable && entry & WRITABLE != 0);
        if level == 1 || entry & LARGE != 0 {
            return Some(Mapping {
                frame: table + address % span(level),
                writable,
            });
        }
    }
    None
}

impl World {
    fn new(seed: u64) -> Self {
        let (linux, epc, monitor) = (
            frames(0x10_0000, 128),
            frames(0x4000_0000, 32),
            frames(0x5000_0000, 4),
        );
        let views: Vec<Frames> = (0..CPUS as u64)
            .map(|cpu| frames(0x6000_0000 + (cpu << 24), VIEWS * VIEW_FRAMES))
            .collect();
        let mut primary = Builder::new(monitor.part(1, 3), 4).unwrap();
        primary
            .map(0, 0, span(3), 3, user_page(Rights::all()))
            .unwrap();
        let range = Range {
            start: linux.base,
            size: linux.frames.len() as u64 * PAGE,
        };
        let process = |first| Process {
            table: Builder::new(linux.part(first, 64), 4).unwrap(),
            pages: HashMap::new(),
        };
        let mut world = Self {
            hardware: [
                Hardware::Vmx,
                Hardware::Svm {
                    has_flush_by_asid: true,
                },
                Hardware::Svm {
                    has_flush_by_asid: false,
                },
            ][seed as usize / 3 % 3],
            random: fastrand::Rng::with_seed(seed),
            // SAFETY: the frames are leaked, and lie at this distance from their addresses.
            ram: unsafe { Ram::new(&[range], linux.frames.as_ptr() as u64 - linux.base) },
            sources: Sources {
                epc,
                host: Builder::new(monitor.part(0, 1), 4).unwrap().tree,
                primary: primary.tree,
                nested: NestedFormat {
                    levels: 4,
                    page: user_page,
                    without_execute: |entry| entry | NO_EXECUTE,
                },
                ram_top: WINDOW,
                window: WINDOW,
            },
            free_epc: (0..ENCLAVES as u64 * ENCLAVE_PAGES)
                .map(|page| 0x4100_0000 + page * PAGE)
                .collect(),
            enclaves: Vec::new(),
            processes: [0, 64].map(process).into(),
            cpus: views
                .iter()
                .zip(TAGS)
                .map(|(&frames, tags)| Processor {
                    views: Views::of(directory::tests::leak(VIEWS, Views::maker(frames, tags))),
                    tlb: HashMap::new(),
                })
                .collect(),
            memory: [linux, epc, monitor].into_iter().chain(views).collect(),
            serial: 0,
            hits: 0,
        };
        world.enclaves = (0..ENCLAVES).map(|slot| world.create(slot)).collect();
        world
    }

    /// Its tables take the very frames of the enclave that was in this slot.
    fn create(&mut self, slot: usize) -> Enclave {
        let mut map =
            Builder::new(self.sources.epc.part(slot * MAP_FRAMES, MAP_FRAMES), 3).unwrap();
        let pages = core::array::from_fn(|page| {
            let frame = self.free_epc.pop().unwrap();
            map.map_page(page as u64 * PAGE, frame, 1, user_page(READ_WRITE))
                .map(|()| frame)
        });
        self.serial += 1;
        let mode = self.random.choice(Mode::ALL).copied().unwrap();
        let space = Space {
            mode,
            page_map: map.tree.root,
            base: BASE,
            // Both leaves and tables get linked in.
            size: if self.random.bool() {
                ENCLAVE_PAGES * PAGE
            } else {
                span(2)
            },
            buffer: 0,
            buffer_offset: 1 << 38,
            buffer_size: if mode == Mode::Privileged { PAGE } else { 0 },
        };
        Enclave {
            version: Version {
                id: self.serial,
                generation: 0,
            },
            space,
            map,
            pages,
            threads: Default::default(),
        }
    }

    fn replace_enclave(&mut self, slot: usize) {
        self.free_epc
            .extend(self.enclaves[slot].pages.iter().flatten());
        self.enclaves[slot] = self.create(slot);
    }

    fn remove_page(&mut self, slot: usize) {
        let (enclave, page) = (&mut self.enclaves[slot], self.random.u64(..ENCLAVE_PAGES));
        self.free_epc.extend(enclave.pages[page as usize].take());
        enclave.map.entry(page * PAGE, 1).unwrap().store(0, Relaxed);
        enclave.version.generation += 1;
    }

    /// Linux's own flush reaches no enclave's tag.
    fn change_host_page(&mut self, process: usize, page: u64) {
        let (process, address) = (&mut self.processes[process], host_address(page));
        let mapping = Mapping {
            frame: self.random.u64(0x1000..0x2000) * PAGE,
            writable: self.random.u8(..4) != 0,
        };
        let rights = if mapping.writable {
            READ_WRITE
        } else {
            Rights::READ
        };
        process
            .table
            .map_page(address, mapping.frame, 1, user_page(rights) & !DIRTY)
            .unwrap();
        process.pages.insert(address, mapping);
        if self.random.u8(..5) == 0 {
            process.table.entry(address, 1).unwrap().store(0, Relaxed);
            process.pages.remove(&address);
        }
    }

    /// One stay in an enclave, in which every access must reach what it should now.
    fn call(&mut self, cpu: usize, slot: usize, process: usize, host_pages: u64) {
        let (enclave, process) = (&mut self.enclaves[slot], &self.processes[process]);
        let (space, sources, Processor { views, tlb }) =
            (enclave.space, &self.sources, &mut self.cpus[cpu]);
        let paging = Paging {
            root: process.table.tree.root,
            levels: 4,
            pkru: 0,
        };
        let view = views.select(enclave.version, paging, || (sources, space));
        let thread = &mut enclave.threads[self.random.usize(..2)];
        if space.mode == Mode::Privileged {
            self.serial += 1;
            view.continue_thread(
                core::mem::replace(&mut thread.last_run, self.serial),
                self.serial,
            );
        }
        for _ in 0..host_pages + 2 {
            let access = if self.random.bool() {
                Access::Write
            } else {
                Access::Read
            };
            let allows = |mapping: &Mapping| mapping.writable || access == Access::Read;
            let own = |offset: u64| enclave.pages[(offset / PAGE) as usize];
            let offset = self.random.u64(..ENCLAVE_PAGES) * PAGE;
            let remaps = space.mode == Mode::Privileged && self.random.u8(..4) == 0;
            if remaps {
                thread.offset = offset;
            }
            let (address, expected) = if space.mode == Mode::Privileged {
                (BASE, own(thread.offset))
            } else if self.random.u8(..4) == 0 {
                (BASE + offset, own(offset))
            } else {
                let address = host_address(self.random.u64(..host_pages));
                (
                    address,
                    process
                        .pages
                        .get(&address)
                        .copied()
                        .filter(allows)
                        .map(|mapping| mapping.frame),
                )
            };
            let mut attempt = |view: &mut View| {
                let tag = run(self.hardware, view, space.mode, tlb);
                if remaps {
                    tlb.remove(&(tag, address));
                }
                let nested =
                    |address| walk(&self.memory, view.for_guest().nested_root, address, &Some);
                let walked = || match space.mode {
                    Mode::HostUser => walk(&self.memory, view.linear_root(), address, &Some),
                    Mode::Privileged => nested(WINDOW + thread.offset),
                    Mode::GuestUser => {
                        let linear = walk(&self.memory, sources.guest_root(), address, &|table| {
                            Some(nested(table)?.frame)
                        })?;
                        nested(linear.frame).map(|outer| Mapping {
                            writable: outer.writable && linear.writable,
                            ..outer
                        })
                    }
                };
                let mapping = tlb
                    .get(&(tag, address))
                    .copied()
                    .inspect(|_| self.hits += 1)
                    .or_else(walked)?;
                tlb.insert((tag, address), mapping);
                Some(mapping).filter(allows).map(|mapping| mapping.frame)
            };
            let reached = attempt(view).or_else(|| {
                view.map_host_page(
                    sources,
                    address,
                    paging.walk(&self.ram, address, access).ok()?,
                    paging,
                );
                attempt(view)
            });
            assert_eq!(
                reached, expected,
                "{access:?} of {address:#x} on CPU {cpu} in {space:x?}"
            );
        }
    }
}

/// What the hardware does to the TLB as the back end enters a view. Returns the tag in force.
fn run(
    hardware: Hardware,
    view: &mut View,
    mode: Mode,
    tlb: &mut HashMap<(Tag, u64), Mapping>,
) -> Tag {
    let flush = view.take_flush();
    let (tag, is_flushed) = match (mode, hardware) {
        (Mode::HostUser, _) => {
            let cr3 = pcid_bits(view.tag, flush);
            assert_ne!(cr3 % 4096, 0, "the monitor's PCID");
            (Tag::Pcid(cr3 % 4096), cr3 >> 63 == 0)
        }
        (_, Hardware::Svm { has_flush_by_asid }) => {
            let control = svm::tlb_control(flush, has_flush_by_asid);
            if control == 1 {
                tlb.clear();
            }
            assert!(svm::asid(view.tag) > 1, "the host's or Linux's ASID");
            (
                Tag::Asid(svm::asid(view.tag)),
                control == 3 && has_flush_by_asid,
            )
        }
        (_, Hardware::Vmx) => {
            assert!(vmx::vpid(view.tag) > 1, "the host's or Linux's VPID");
            (
                Tag::VpidAndEptRoot(vmx::vpid(view.tag), view.for_guest().nested_root),
                flush,
            )
        }
    };
    tlb.retain(|key, _| !is_flushed || key.0 != tag);
    tag
}

#[test]
fn no_access_uses_a_stale_translation() {
    for seed in 0..18 {
        let mut world = World::new(seed);
        // Few enclaves keep their views; many fight over them.
        let busy = [2, VIEWS, ENCLAVES][seed as usize % 3];
        for _ in 0..1500 {
            let (slot, process) = (
                world.random.usize(..busy),
                usize::from(world.random.u8(..12) == 0),
            );
            let host_pages = if world.random.u8(..10) == 0 {
                HOST_PAGES
            } else {
                3
            };
            let (cpu, page) = (world.random.usize(..CPUS), world.random.u64(..host_pages));
            match world.random.u8(..100) {
                0..2 => world.replace_enclave(slot),
                2..4 => world.remove_page(slot),
                4..10 => (0..=page).for_each(|page| world.change_host_page(process, page)),
                _ => world.call(cpu, slot, process, host_pages),
            }
        }
        assert!(
            world.hits > 500,
            "seed {seed}: the TLB served only {} accesses",
            world.hits
        );
    }
}

#[test]
fn nothing_is_flushed_while_nothing_changes() {
    let mut world = World::new(1);
    let paging = Paging {
        root: world.processes[0].table.tree.root,
        levels: 4,
        pkru: 0,
    };
    for round in 0..10 {
        for enclave in &world.enclaves[..VIEWS] {
            assert_eq!(
                world.cpus[0]
                    .views
                    .select(enclave.version, paging, || (&world.sources, enclave.space))
                    .take_flush(),
                round == 0
            );
        }
    }
}

#[test]
fn a_privileged_enclave_cannot_read_the_tables_of_a_views_last_user() {
    let world = &mut World::new(1);
    let space = Space {
        mode: Mode::Privileged,
        buffer_size: PAGE,
        ..world.enclaves[0].space
    };
    let last_users = 0xdead_0000;
    world.memory[3]
        .frames
        .iter()
        .for_each(|frame| crate::paging::fill(frame, last_users));
    let view = world.cpus[0]
        .views
        .select(world.enclaves[0].version, Paging::default(), || {
            (&world.sources, space)
        });
    let tables = (0..LINEAR_FRAMES as u64).map(|table| world.sources.guest_root() + table * PAGE);
    let reachable: Vec<_> = tables
        .filter_map(|table| walk(&world.memory, view.for_guest().nested_root, table, &Some))
        .collect();
    assert!(!reachable.is_empty());
    for mapping in reachable {
        assert!(
            world.memory[3]
                .get(mapping.frame)
                .unwrap()
                .iter()
                .all(|word| word.load(Relaxed) != last_users)
        );
    }
}
