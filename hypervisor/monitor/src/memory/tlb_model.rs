//! Drives the real address spaces on several CPUs against TLBs that never forget a translation unless
//! they are told to. The emulators flush at every exit, so only this test sees a missing flush.

mod shootdown;

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use motte_abi::invalidation_log::{BUCKETS, INVALIDATIONS, InvalidationLog as Node, bucket};
use motte_abi::settings::Mode;
use motte_abi::sgx::Rights;
use motte_hal::memory::Ram;
use motte_hal::vcpu::{pcid_bits, svm, vmx};
use motte_sgx::{EnclaveOffset, Layout};
use motte_x86::pte::{DIRTY, LARGE, PRESENT, USER, WRITABLE, index};
use motte_x86::{
    Access, Address, FRAME_MASK, Format, Frames, GuestPhysAddr, LinearAddr, PAGE, PageTable,
};
use motte_x86::{PhysAddr, Pool, PoolTable, Tables, fill, span};
use zerocopy::FromZeros;

use super::address_space::LINEAR_FRAMES;
use super::*;
use crate::mock::{self, frames};

const READ_WRITE: Rights = Rights::READ.union(Rights::WRITE);

const CPUS: usize = 3;
const SPACES: usize = 4;
/// So few that an address space can run out of these too.
const SPARE_TABLES: usize = 12;
/// One CPU has an ASID for each address space, and the others have too few.
const ASIDS: [u32; CPUS] = [4, 3, 2];
/// More than a CPU has address spaces, so that ASIDs are used again and again.
const ENCLAVES: usize = SPACES + 3;
const ENCLAVE_PAGES: u64 = 4;
/// More than an address space has tables for, and more than the module's log holds.
const HOST_PAGES: u64 = INVALIDATIONS as u64 + 4;
/// Linux's frames: each process's tables, then the module's hash table and a node for each process.
const TABLE_FRAMES: usize = 96;
const HASH_TABLE: usize = 2 * TABLE_FRAMES;
const NODES: usize = HASH_TABLE + BUCKETS / 512;
const LINUX_BASE: u64 = 0x10_0000;
/// In PKRU: every page of a process has key 0.
const NO_WRITES: u32 = 0b10;
/// Every enclave has the same range, so that a stale translation is a wrong one.
const BASE: u64 = 0x7000_0000_0000;
const WINDOW: u64 = 1 << 39;
const TABLES: usize = 3;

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
enum TlbTag {
    Pcid(u64),
    Asid(u32),
    VpidAndEptRoot(u32, u64),
}

fn empty_table<In: Address>(frames: Frames, levels: u32) -> PoolTable<In, PhysAddr> {
    PageTable::new(Pool::new(frames), levels, Format::X86).unwrap()
}

fn user_page(rights: Rights) -> u64 {
    Format::X86.page(rights)
}

/// Spread out, so that an address space can run out of tables.
fn host_address(page: u64) -> u64 {
    // Some lie above the enclave, and some share a table.
    0x1000_0000 + page / 2 * span(3) * 7000 + page % 2 * PAGE
}

/// A thread of a P-enclave, with a page table of its own: one page, at `BASE`.
#[derive(Clone, Copy, Default)]
struct Thread {
    last_run: u64,
    offset: u64,
}

struct Enclave {
    mode: Mode,
    layout: Layout,
    generation: u64,
    table: PoolTable<EnclaveOffset, PhysAddr>,
    pages: [Option<u64>; ENCLAVE_PAGES as usize],
    threads: [Thread; 2],
}

impl Enclave {
    fn set_mode(&mut self, mode: Mode) {
        (self.mode, self.layout.settings.mode) = (mode, mode as u8);
        self.layout.buffer_size = if mode == Mode::Privileged { PAGE } else { 0 };
    }

    fn version(&self) -> (&Layout, u64) {
        (&self.layout, self.generation)
    }
}

struct Process {
    table: PoolTable<LinearAddr, PhysAddr>,
    pages: HashMap<u64, Mapping>,
    pkru: u32,
    /// Its `Node`.
    node: &'static [AtomicU64],
}

impl Process {
    const ROOT: usize = core::mem::offset_of!(Node, root) / 8;
    const GENERATION: usize = core::mem::offset_of!(Node, generation) / 8;
    const LOG: usize = core::mem::offset_of!(Node, invalidations) / 8;

    /// In the frames, and so with the CR3, of the process that was in this slot.
    fn start(linux: Frames, slot: usize) -> Self {
        let table = empty_table(linux.part(slot * TABLE_FRAMES, TABLE_FRAMES), 4);
        let node = linux.part(NODES + slot, 1);
        let buckets = linux.frames[HASH_TABLE..].as_flattened();
        buckets[bucket(table.root.0)].store(node.base.0, Relaxed);
        let node = &node.frames[0];
        node[Self::GENERATION].fetch_add(INVALIDATIONS as u64, Relaxed);
        node[Self::ROOT].store(table.root.0, Relaxed);
        Self {
            table,
            pages: HashMap::new(),
            pkru: 0,
            node,
        }
    }

    /// The module's notifier.
    fn invalidate(&self, start: u64, size: u64) {
        let generation = self.node[Self::GENERATION].fetch_add(1, Relaxed) + 1;
        let at = Self::LOG + generation as usize % INVALIDATIONS * 2;
        self.node[at].store(start, Relaxed);
        self.node[at + 1].store(size, Relaxed);
    }

    fn paging(&self) -> Paging {
        Paging {
            root: GuestPhysAddr(self.table.root.0),
            levels: 4,
            pkru: self.pkru,
        }
    }
}

impl AddressSpaces {
    /// Of each address space. The CPU has run nothing yet.
    fn frames(&mut self) -> Vec<Frames> {
        self.by_enclave.clear().map(|space| space.frames).collect()
    }
}

struct Processor {
    spaces: AddressSpaces,
    tlb: HashMap<(TlbTag, u64), Mapping>,
}

struct World {
    hardware: Hardware,
    random: fastrand::Rng,
    memory: Vec<Frames>,
    ram: Ram,
    shared: SharedTables,
    /// The last freed is the next used.
    free_epc: Vec<u64>,
    enclaves: Vec<Enclave>,
    processes: Vec<Process>,
    cpus: Vec<Processor>,
    serial: u64,
    hits: usize,
    host_page_faults: usize,
    has_notifier: bool,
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
        let entry = memory
            .iter()
            .find_map(|frames| frames.table(PhysAddr(physical)))?[index(address, level)]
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
            frames(LINUX_BASE, NODES + 2),
            frames(0x4000_0000, 32),
            frames(0x5000_0000, 4),
        );
        let mut primary = empty_table(monitor.part(1, 3), 4);
        let bits = user_page(Rights::all());
        primary
            .map(GuestPhysAddr(0), PhysAddr(0), span(3), bits)
            .unwrap();
        let mut arena = mock::arena(0x6000_0000, 2);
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
            ram: Ram::from_frames(linux),
            shared: SharedTables {
                epc,
                monitor: empty_table(monitor.part(0, 1), 4),
                primary,
                ram_top: WINDOW,
                window: GuestPhysAddr(WINDOW),
            },
            free_epc: (0..ENCLAVES as u64 * ENCLAVE_PAGES)
                .map(|page| 0x4100_0000 + page * PAGE)
                .collect(),
            enclaves: Vec::new(),
            processes: [0, 1].map(|slot| Process::start(linux, slot)).into(),
            cpus: Vec::from_iter(ASIDS.map(|asids| Processor {
                spaces: AddressSpaces::new(&mut arena, SPACES, SPARE_TABLES, asids).unwrap(),
                tlb: HashMap::new(),
            })),
            memory: vec![linux, epc, monitor],
            serial: 0,
            hits: 0,
            host_page_faults: 0,
            has_notifier: true,
        };
        for cpu in &mut world.cpus {
            world.memory.extend(cpu.spaces.frames());
            world.memory.push(cpu.spaces.spare.frames);
        }
        world.enclaves = (0..ENCLAVES).map(|slot| world.create(slot)).collect();
        world
    }

    /// Its tables take the very frames of the enclave that was in this slot.
    fn create(&mut self, slot: usize) -> Enclave {
        let mut table = empty_table(self.shared.epc.part(slot * TABLES, TABLES), 3);
        let pages = core::array::from_fn(|page| {
            let (offset, frame) = (
                EnclaveOffset(page as u64 * PAGE),
                self.free_epc.pop().unwrap(),
            );
            table
                .set_page(offset, frame | user_page(READ_WRITE))
                .map(|()| frame)
        });
        self.serial += 1;
        let mode = self.random.choice(Mode::ALL).copied().unwrap();
        let layout = Layout {
            id: self.serial,
            page_table: table.root,
            base: LinearAddr(BASE),
            // Both single pages and whole tables get shared.
            size: if self.random.bool() {
                ENCLAVE_PAGES * PAGE
            } else {
                span(2)
            },
            ..Layout::new_zeroed()
        };
        let mut enclave = Enclave {
            mode,
            layout,
            generation: 0,
            table,
            pages,
            threads: Default::default(),
        };
        enclave.set_mode(mode);
        enclave
    }

    fn replace_enclave(&mut self, slot: usize) {
        self.free_epc
            .extend(self.enclaves[slot].pages.iter().flatten());
        self.enclaves[slot] = self.create(slot);
    }

    fn remove_page(&mut self, slot: usize) {
        let (enclave, page) = (&mut self.enclaves[slot], self.random.u64(..ENCLAVE_PAGES));
        self.free_epc.extend(enclave.pages[page as usize].take());
        enclave
            .table
            .set_page(EnclaveOffset(page * PAGE), 0)
            .unwrap();
        enclave.generation += 1;
    }

    /// Linux's own flush reaches no enclave's ASID.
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
            .set_page(
                LinearAddr(address),
                mapping.frame | user_page(rights) & !DIRTY,
            )
            .unwrap();
        process.pages.insert(address, mapping);
        if self.random.u8(..5) == 0 {
            process.table.set_page(LinearAddr(address), 0).unwrap();
            process.pages.remove(&address);
        }
        // Batched reclaim flushes the whole address space.
        match self.random.u8(..20) {
            _ if !self.has_notifier => {}
            0 => process.invalidate(0, u64::MAX),
            _ => process.invalidate(address, PAGE),
        }
    }

    /// One call of an enclave, in which every access must reach what it should now.
    fn call(&mut self, cpu: usize, slot: usize, process: usize, host_pages: u64) {
        let (enclave, process) = (&mut self.enclaves[slot], &self.processes[process]);
        let (mode, shared, Processor { spaces, tlb }) =
            (enclave.mode, &self.shared, &mut self.cpus[cpu]);
        let paging = process.paging();
        let space = spaces.select(shared, enclave.version(), paging);
        let thread = &mut enclave.threads[self.random.usize(..2)];
        if mode == Mode::Privileged {
            self.serial += 1;
            space.continue_thread(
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
            let remaps = mode == Mode::Privileged && self.random.u8(..4) == 0;
            if remaps {
                thread.offset = offset;
            }
            let (address, expected) = if mode == Mode::Privileged {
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
                        .filter(|_| access == Access::Read || process.pkru != NO_WRITES)
                        .map(|mapping| mapping.frame),
                )
            };
            let mut attempt = |space: &mut AddressSpace| {
                let tag = run(self.hardware, space, mode, tlb);
                if remaps {
                    tlb.remove(&(tag, address));
                }
                let nested = |address| walk(&self.memory, space.tables.root.0, address, &Some);
                let walked = || match mode {
                    Mode::HostUser => walk(&self.memory, space.tables.root.0, address, &Some),
                    Mode::Privileged => nested(WINDOW + thread.offset),
                    Mode::GuestUser => {
                        let linear = walk(
                            &self.memory,
                            SharedTables::guest_cr3(shared.window).0,
                            address,
                            &|table| Some(nested(table)?.frame),
                        )?;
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
            let reached = attempt(space).or_else(|| {
                let table = GuestPhysAddr(LINUX_BASE + HASH_TABLE as u64 * PAGE);
                space.subscribe(&self.ram, table, paging).then_some(())?;
                let translation = paging.walk(&self.ram, LinearAddr(address), access).ok()?;
                space.map_host_page(shared, LinearAddr(address), translation);
                self.host_page_faults += 1;
                attempt(space)
            });
            assert_eq!(
                reached, expected,
                "{access:?} of {address:#x} on CPU {cpu} in mode {mode}"
            );
        }
    }
}

/// What the hardware does to the TLB as the vCPU enters an address space. Returns the tag in force.
fn run(
    hardware: Hardware,
    space: &mut AddressSpace,
    mode: Mode,
    tlb: &mut HashMap<(TlbTag, u64), Mapping>,
) -> TlbTag {
    let flush = core::mem::take(&mut space.tables.needs_flush);
    let (tag, is_flushed) = match (mode, hardware) {
        (Mode::HostUser, _) => {
            let cr3 = pcid_bits(space.tables.asid, flush);
            assert_ne!(cr3 % 4096, 0, "the monitor's PCID");
            (TlbTag::Pcid(cr3 % 4096), cr3 >> 63 == 0)
        }
        (_, Hardware::Svm { has_flush_by_asid }) => {
            let control = svm::tlb_control(flush, has_flush_by_asid);
            if control == 1 {
                tlb.clear();
            }
            assert!(
                svm::FIRST_ENCLAVE_ASID + space.tables.asid > 1,
                "the host's or Linux's ASID"
            );
            (
                TlbTag::Asid(svm::FIRST_ENCLAVE_ASID + space.tables.asid),
                control == 3 && has_flush_by_asid,
            )
        }
        (_, Hardware::Vmx) => {
            assert!(
                vmx::FIRST_ENCLAVE_VPID + space.tables.asid > 1,
                "the host's or Linux's VPID"
            );
            (
                TlbTag::VpidAndEptRoot(
                    vmx::FIRST_ENCLAVE_VPID + space.tables.asid,
                    space.tables.root.0,
                ),
                flush,
            )
        }
    };
    tlb.retain(|key, _| !is_flushed || key.0 != tag);
    tag
}

fn live(seed: u64, has_notifier: bool) -> World {
    let mut world = World::new(seed);
    world.has_notifier = has_notifier;
    // Few enclaves keep their address spaces; many fight over them.
    let busy = [2, SPACES, ENCLAVES][seed as usize % 3];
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
            4..12 => (0..=page).for_each(|page| world.change_host_page(process, page)),
            12 => world.processes[process] = Process::start(world.memory[0], process),
            13 => world.processes[process].pkru ^= NO_WRITES,
            _ => world.call(cpu, slot, process, host_pages),
        }
    }
    world
}

#[test]
fn no_access_uses_a_stale_translation() {
    for seed in 0..18 {
        let hits = live(seed, true).hits;
        assert!(
            hits > 500,
            "seed {seed}: the TLB served only {hits} accesses"
        );
    }
}

#[test]
#[should_panic(expected = "left == right")]
fn without_the_notifier_one_does() {
    live(0, false);
}

/// A world whose first enclave has `shared` memory, and whose first process has two pages.
fn with_host_pages() -> World {
    let mut world = World::new(1);
    world.enclaves[0].set_mode(Mode::GuestUser);
    while world.processes[0].pages.len() < 2 {
        (0..2).for_each(|page| world.change_host_page(0, page));
    }
    world
}

#[test]
fn host_pages_stay_mapped_while_others_change() {
    let mut world = with_host_pages();
    (0..20).for_each(|_| world.call(0, 0, 0, 2));
    assert_ne!(core::mem::take(&mut world.host_page_faults), 0);
    for _ in 0..100 {
        world.processes[0].invalidate(host_address(1) + PAGE, BASE / 2);
        world.call(0, 0, 0, 2);
    }
    assert_eq!(world.host_page_faults, 0);
}

#[test]
fn the_spare_tables_keep_more_pages_mapped_for_one_enclave_at_a_time() {
    // Each pair of pages takes three tables.
    const PAGES: u64 = 2 * (LINEAR_FRAMES as u64 / 3 + 1);
    for modes in [
        [Mode::GuestUser, Mode::HostUser],
        [Mode::HostUser, Mode::GuestUser],
    ] {
        let mut world = World::new(1);
        (0..2).for_each(|slot| world.enclaves[slot].set_mode(modes[slot]));
        for process in 0..2 {
            while world.processes[process].pages.len() < PAGES as usize {
                (0..PAGES).for_each(|page| world.change_host_page(process, page));
            }
        }
        for slot in [0, 1, 0, 1] {
            let mut faults_in = |calls| {
                (0..calls).for_each(|_| world.call(0, slot, slot, PAGES));
                core::mem::take(&mut world.host_page_faults)
            };
            assert!(faults_in(60) >= PAGES as usize, "the other has had them");
            assert_eq!(faults_in(20), 0);
        }
    }
}

#[test]
fn a_large_page_goes_whole_when_linux_flushes_one_address_of_it() {
    let mut world = World::new(1);
    world.enclaves[0].set_mode(Mode::GuestUser);
    for frame in (1..4).map(|index| index * span(2)) {
        let process = &mut world.processes[0];
        let table = &mut process.table;
        table
            .map(
                LinearAddr(host_address(0)),
                PhysAddr(frame),
                span(2),
                user_page(READ_WRITE),
            )
            .unwrap();
        for page in 0..2 {
            let (frame, writable) = (frame + page * PAGE, true);
            process
                .pages
                .insert(host_address(page), Mapping { frame, writable });
        }
        process.invalidate(host_address(0), PAGE);
        (0..10).for_each(|_| world.call(0, 0, 0, 2));
    }
}

#[test]
#[should_panic(expected = "left: None")]
fn a_process_that_is_not_registered_gets_no_host_page() {
    let mut world = with_host_pages();
    world.processes[0].node[Process::ROOT].store(0, Relaxed);
    (0..20).for_each(|_| world.call(0, 0, 0, 2));
}

#[test]
fn nothing_is_flushed_while_nothing_changes() {
    let mut world = World::new(1);
    let paging = world.processes[0].paging();
    for round in 0..10 {
        for enclave in &world.enclaves[..SPACES] {
            let space = world.cpus[0]
                .spaces
                .select(&world.shared, enclave.version(), paging);
            assert_eq!(core::mem::take(&mut space.tables.needs_flush), round == 0);
        }
    }
}

#[test]
fn a_privileged_enclave_cannot_read_the_tables_of_an_address_spaces_last_user() {
    let world = &mut World::new(1);
    world.enclaves[0].set_mode(Mode::Privileged);
    let last_users = 0xdead_0000;
    for frames in world.cpus[0].spaces.frames() {
        fill(frames.frames, last_users);
    }
    let enclave = world.enclaves[0].version();
    let space = world.cpus[0]
        .spaces
        .select(&world.shared, enclave, Paging::default());
    let cr3 = SharedTables::guest_cr3(world.shared.window).0;
    let tables = (0..LINEAR_FRAMES as u64).map(|table| cr3 + table * PAGE);
    let reachable: Vec<_> = tables
        .filter_map(|table| walk(&world.memory, space.tables.root.0, table, &Some))
        .collect();
    assert!(!reachable.is_empty());
    for mapping in reachable {
        let frame = space.frames.table(PhysAddr(mapping.frame)).unwrap();
        assert!(frame.iter().all(|word| word.load(Relaxed) != last_users));
    }
}
