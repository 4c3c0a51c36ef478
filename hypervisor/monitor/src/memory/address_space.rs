//! One CPU's page tables for one enclave.
//!
//! An address space shares the tables of the enclave page table, and adds this CPU's own mappings of
//! host memory. It keeps one ASID for life. Only its CPU uses it, and only after
//! [`select`](super::AddressSpaces::select) has compared it with the present state. So no CPU ever
//! has to flush for another: whatever went stale is dropped before the ASID is next used.

use core::sync::atomic::Ordering::Relaxed;

use motte_abi::settings::Mode;
use motte_abi::sgx::Rights;
use motte_hal::memory::Ram;
use motte_hal::vcpu::EnclaveTables;
use motte_sgx::{EnclaveOffset, Layout, PAGE_TABLE_LEVELS, Thread};
use motte_x86::{Address, Entry, Format, Frames, GuestPhysAddr, LinearAddr, PAGE, PageTable};
use motte_x86::{PhysAddr, Pool, PoolTable, Tables, fill, span};
use zerocopy::FromZeros;

use super::invalidations::Subscription;
use super::spare_tables::{LinearPool, SpareTables};
use super::walk::{Paging, Translation};

const NESTED_FRAMES: usize = 6;
/// Enough for any range, and beside it for a buffer or for all that one instruction can touch.
pub(super) const LINEAR_FRAMES: usize = 22;
pub(super) const FRAMES: usize = NESTED_FRAMES + LINEAR_FRAMES;

// One nested table leads a guest to all frames of its linear page table.
const _: () = assert!(LINEAR_FRAMES + SpareTables::MAX <= 512);

const READ_WRITE: Rights = Rights::READ.union(Rights::WRITE);

/// A HU-enclave has no nested page table, so for it guest-physical addresses are physical ones.
type LinearTable = PageTable<'static, LinearAddr, LinearPool>;
type NestedTable = PoolTable<GuestPhysAddr, PhysAddr>;
type EnclavePageTable = PageTable<'static, EnclaveOffset, Frames>;

/// What all address spaces are made from.
pub struct SharedTables {
    /// The enclave page tables lie here.
    pub epc: Frames,
    pub monitor: PoolTable<LinearAddr, PhysAddr>,
    pub primary: PoolTable<GuestPhysAddr, PhysAddr>,
    /// The end of RAM, rounded up to 512 GiB. Below it, a guest with `shared` memory has the primary
    /// VM's addresses and rights.
    pub ram_top: u64,
    /// The 512 GiB at which a guest finds what its enclave page table maps.
    pub window: GuestPhysAddr,
}

impl SharedTables {
    /// Where in the `window` a guest finds its linear page table. The window can end the physical
    /// address space, whose top 12 GiB AMD keeps for HyperTransport even in guests.
    pub fn guest_cr3(window: GuestPhysAddr) -> GuestPhysAddr {
        window + (span(4) - 16 * span(3))
    }

    pub fn in_window(&self, offset: EnclaveOffset) -> GuestPhysAddr {
        self.window + offset.0
    }
}

pub struct AddressSpace {
    pub tables: EnclaveTables,
    pub(super) frames: Frames,
    /// Of the enclave that it was last built for. An id of 0 is none's.
    layout: Layout,
    generation: u64,
    /// Whose host pages it maps, if any.
    subscription: Option<Subscription>,
    linear: Option<LinearTable>,
    /// A HU-enclave has none.
    nested: Option<NestedTable>,
    spare: SpareTables,
    /// Of the spare tables, or 0 if the linear page table does without them.
    lease: u64,
    last_run: u64,
}

impl AddressSpace {
    pub(super) fn new(asid: u32, frames: Frames, spare: SpareTables) -> Self {
        Self {
            tables: EnclaveTables {
                root: frames.base,
                asid,
                needs_flush: false,
            },
            frames,
            layout: Layout::new_zeroed(),
            generation: 0,
            subscription: None,
            linear: None,
            nested: None,
            spare,
            lease: 0,
            last_run: 0,
        }
    }

    /// Forgets which host pages enclaves have touched.
    pub(super) fn wipe(&mut self) {
        if self.linear.is_some() {
            fill(self.frames.frames, 0);
        }
        *self = Self::new(self.tables.asid, self.frames, self.spare);
    }

    fn is_host_user(&self) -> bool {
        self.layout.settings.mode == Mode::HostUser as u8
    }

    /// Drops whatever an entry to this generation of an enclave, under `paging`, must not find.
    #[cold]
    pub(super) fn update(
        &mut self,
        shared: &SharedTables,
        enclave: (&Layout, u64),
        paging: Paging,
    ) {
        if !self.is_for(enclave) || !self.has_its_tables() || !self.unmap_flushed_pages(paging) {
            (self.layout, self.generation, self.subscription) = (*enclave.0, enclave.1, None);
            self.rebuild(shared);
        }
    }

    pub(super) fn is_for(&self, (layout, generation): (&Layout, u64)) -> bool {
        self.layout.id == layout.id && self.generation == generation
    }

    pub(super) fn has_current_host_pages(&self, paging: Paging) -> bool {
        (self.subscription.as_ref())
            .is_none_or(|subscription| subscription.is_current(paging) && self.has_its_tables())
    }

    /// False if another address space has taken the spare tables from it.
    fn has_its_tables(&self) -> bool {
        self.lease == 0 || self.spare.is_latest(self.lease)
    }

    /// Returns false if every host page must go.
    fn unmap_flushed_pages(&mut self, paging: Paging) -> bool {
        let (Some(subscription), Some(linear)) = (&mut self.subscription, &self.linear) else {
            return false;
        };
        subscription.catch_up(paging, |start, end| {
            let Layout { base, size, .. } = self.layout;
            let top = LinearAddr(span(linear.levels) * 256);
            for (lowest, highest) in [(LinearAddr(0), base), (base + size, top)] {
                self.tables.needs_flush |= linear.unmap(start.max(lowest), end.min(highest));
            }
        })
    }

    /// A P-enclave's thread has page tables of its own, which it flushes only where it runs.
    /// So the TLB is good for it only if its `previous` run was this address space's last.
    pub fn continue_thread(&mut self, previous: u64, run: u64) {
        self.tables.needs_flush |= self.last_run != previous;
        self.last_run = run;
    }

    /// Must come before each run of a P-enclave's thread. The request stays in force until a run
    /// has flushed, and `continue_thread` sees to the TLBs of other CPUs.
    #[inline]
    pub fn heed_flush_request(&mut self, thread: &Thread) {
        if thread.take_flush_request() {
            self.tables.needs_flush = true;
        }
    }

    /// Must come before the walk for a host page. Returns false if the module has not registered
    /// the application in its `table`, so that nobody would report the page's end.
    pub fn subscribe(&mut self, ram: &Ram, table: GuestPhysAddr, paging: Paging) -> bool {
        if self.subscription.is_none() {
            self.subscription = Subscription::find(ram, table, paging);
        }
        self.subscription.is_some()
    }

    pub fn map_host_page(&mut self, shared: &SharedTables, address: LinearAddr, to: Translation) {
        let is_mapped = self.try_map_host_page(address, to).is_some()
            || (self.lease_spare_tables().is_some()
                && self.try_map_host_page(address, to).is_some());
        if !is_mapped {
            // Out of tables. Each page that is still in use faults in again.
            self.rebuild(shared);
            self.try_map_host_page(address, to);
        }
    }

    /// `None` if it has them already. A guest finds them just after its own tables.
    fn lease_spare_tables(&mut self) -> Option<()> {
        let linear = self.linear.as_mut().filter(|_| self.lease == 0)?;
        let Frames {
            base: physical,
            frames,
        } = self.spare.frames;
        let mut base = GuestPhysAddr(physical.0);
        if let Some(nested) = &mut self.nested {
            base = linear.root + LINEAR_FRAMES as u64 * PAGE;
            let (size, bits) = (frames.len() as u64 * PAGE, nested.format.page(READ_WRITE));
            nested.map(base, physical, size, bits)?;
        }
        linear.tables.spare = Some(Pool::new(Frames { base, frames }));
        self.lease = self.spare.lease();
        Some(())
    }

    fn try_map_host_page(&mut self, address: LinearAddr, to: Translation) -> Option<()> {
        self.subscription.as_mut()?.note_page_size(to.page_size);
        let entry = self.linear.as_mut()?.make_entry(address, 1)?;
        let value = to.frame.0 | Format::X86.page(Rights::READ) | to.writable;
        self.tables.needs_flush |= entry.swap(value, Relaxed) != 0;
        Some(())
    }

    /// After pages have lost rights. The entries of pages are shared, except that a HU-enclave
    /// which is smaller than one table has copies of them.
    pub fn drop_old_rights(&mut self, shared: &SharedTables) {
        if self.is_host_user() && self.layout.size < span(2) {
            self.rebuild(shared);
        }
        self.tables.needs_flush = true;
    }

    /// The linear address at which a guest's own range or its buffer has `address`.
    pub fn locate(&self, shared: &SharedTables, address: GuestPhysAddr) -> Option<LinearAddr> {
        self.parts().into_iter().find_map(|(start, offset, size)| {
            Some(start + address.offset_in(shared.in_window(offset), size)?)
        })
    }

    /// The enclave's range and its buffer: where each starts, as an address and as an offset, and its size.
    fn parts(&self) -> [(LinearAddr, EnclaveOffset, u64); 2] {
        let layout = &self.layout;
        let buffer = (layout.buffer, layout.buffer_offset(), layout.buffer_size);
        [(layout.base, EnclaveOffset(0), layout.size), buffer]
    }

    /// Copies the top entries of the enclave page table as they are now, and maps no host page.
    #[cold]
    pub fn rebuild(&mut self, shared: &SharedTables) {
        let root = self.layout.page_table;
        let enclave = PageTable::at(shared.epc, root, PAGE_TABLE_LEVELS, Format::X86);
        (self.nested, self.lease) = (None, 0);
        let linear = match self.is_host_user() {
            true => self.build_for_host(shared, enclave),
            false => self.build_for_guest(shared, enclave),
        };
        self.linear = Some(linear.expect("there are tables for any range and buffer"));
        self.tables.needs_flush = true;
    }

    /// An empty linear page table, whose frames the hardware finds at `base`.
    fn new_linear(&self, shared: &SharedTables, base: GuestPhysAddr) -> Option<LinearTable> {
        let frames = self.frames.part(NESTED_FRAMES, LINEAR_FRAMES).frames;
        let own = Pool::new(Frames { base, frames });
        let pool = LinearPool { own, spare: None };
        PageTable::new(pool, shared.monitor.levels, Format::X86)
    }

    fn build_for_host(
        &mut self,
        shared: &SharedTables,
        enclave: EnclavePageTable,
    ) -> Option<LinearTable> {
        self.tables.root = self.frames.part(NESTED_FRAMES, LINEAR_FRAMES).base;
        let mut linear = self.new_linear(shared, GuestPhysAddr(self.tables.root.0))?;
        for (start, offset, size) in self.parts() {
            linear.share(start, (enclave, offset), size, |entry| entry)?;
        }
        let monitors = shared.monitor.tables.table(shared.monitor.root)?;
        for (entry, original) in linear
            .tables
            .table(linear.root)?
            .iter()
            .zip(monitors)
            .skip(256)
        {
            entry.set(original.get());
        }
        Some(linear)
    }

    /// The linear table only places the enclave's range; the nested one decides its rights.
    /// A P-enclave can write the former, but it has no host pages, so that table is not read again.
    fn build_for_guest(
        &mut self,
        shared: &SharedTables,
        enclave: EnclavePageTable,
    ) -> Option<LinearTable> {
        let PageTable { levels, format, .. } = shared.primary;
        let pool = Pool::new(self.frames.part(0, NESTED_FRAMES));
        let mut nested = PageTable::new(pool, levels, format)?;
        let mut linear = self.new_linear(shared, SharedTables::guest_cr3(shared.window))?;
        self.tables.root = nested.root;
        let rights = [Rights::all(), READ_WRITE].map(|rights| Format::X86.page(rights));
        for ((start, offset, size), bits) in self.parts().into_iter().zip(rights) {
            linear.map(start, shared.in_window(offset), size, bits)?;
            // Whole entries of the top table, so that all below them is shared.
            let first = EnclaveOffset(offset.0 - offset.0 % span(3));
            let size = (offset.0 + size).next_multiple_of(span(3)) - first.0;
            nested.share(shared.in_window(first), (enclave, first), size, |entry| {
                entry
            })?;
        }
        // Frames not yet in use still tell what the last enclave touched, and ring 0 could look.
        let mut reachable = linear.tables.own.used;
        if !self.layout.has_buffer() {
            reachable = LINEAR_FRAMES;
            let (start, no_code) = (GuestPhysAddr(0), |entry| format.without_execute(entry));
            nested.share(start, (shared.primary, start), shared.ram_top, no_code)?;
        }
        let (tables, size) = (
            self.frames.part(NESTED_FRAMES, 0).base,
            reachable as u64 * PAGE,
        );
        nested.map(linear.root, tables, size, format.page(READ_WRITE))?;
        self.nested = Some(nested);
        Some(linear)
    }
}
