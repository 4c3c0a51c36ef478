//! Loading page tables, and keeping every TLB true to them.
//!
//! A table's *stamp* is a number that no other has had, and that is renewed whenever the table loses
//! something. A vCPU compares stamps before it enters ring 3, and flushes if they differ. So only a vCPU
//! that has the table loaded just now needs a TLB shootdown. That holds in ring 0 too, where a speculative
//! walk could write an accessed bit into a table that has been freed. The host makes the interrupt, but only
//! the monitor is believed that it has come.

use core::arch::asm;
use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use libos_abi::layout::{LINK_ADDRESS, VCPU_TCS, vcpu_area};
use libos_abi::request::Request;
use motte_abi::leaf::{FLUSH_QUERY, FLUSH_REQUEST, FLUSH_TLB};
use motte_x86::cr4;
use motte_x86::pte::{ACCESSED, PRESENT, USER, WRITABLE};

use super::boot::TABLES;
use super::leaf::{leaf, operand};
use super::vcpu::{self, Vcpu};
use super::{manifest, physical};
use crate::page_table::table;
use crate::{Frame, OutOfMemory, PAGE, host, kernel_local};

/// Those of processes, which follow the kernel's own, 0.
pub const PCIDS: usize = 16;
const KEEP_TLB: u64 = 1 << 63;
/// Beyond this many pages, it is cheaper to flush them all.
const MAX_SINGLE_FLUSHES: u64 = 32;
const UNLOAD_SPINS: usize = 16;

kernel_local! {
    static LAST_STAMP: Cell<u64> = Cell::new(0);
}

fn new_stamp() -> u64 {
    LAST_STAMP.update(|stamp| stamp + 1);
    LAST_STAMP.get()
}

/// # Safety
/// The table maps the kernel, and stays valid while it is loaded.
#[inline]
unsafe fn write_cr3(value: u64) {
    // SAFETY: the caller's promise.
    unsafe { asm!("mov cr3, {}", in(reg) value, options(nostack, preserves_flags)) };
}

pub fn load_kernel_table(vcpu: &Vcpu) {
    if vcpu.stamp.replace(0) != 0 {
        // SAFETY: it is static, and never loses a mapping.
        unsafe { write_cr3(vcpu.kernel_cr3 | (KEEP_TLB * u64::from(vcpu.has_pcids))) };
        vcpu.table.store(0, Release);
    }
}

/// The offset of the kernel's table of the fourth level.
pub fn kernel_root() -> u64 {
    &raw const TABLES.fourth as u64 - LINK_ADDRESS
}

pub struct Mmu {
    /// What CR3 names.
    top: Frame,
    stamp: Cell<u64>,
    pcid: usize,
}

impl Mmu {
    /// Links the kernel into an empty `root`, or puts a fifth level above both.
    pub fn new(root: &Frame) -> Result<Self, OutOfMemory> {
        kernel_local! {
            static NEXT_PCID: Cell<usize> = Cell::new(0);
        }
        let has_five_levels = vcpu::read_cr4() & cr4::LA57 != 0;
        let (top, kernel) = match has_five_levels {
            true => (Frame::zeroed()?, &TABLES.fifth),
            false => (root.clone(), &TABLES.fourth),
        };
        // SAFETY: the frame is a table from now on, which no safe code holds.
        let entries = unsafe { table(top.offset()) };
        entries[511].store(kernel[511].load(Relaxed), Relaxed);
        if has_five_levels {
            entries[0].store(
                physical(root.offset()) | PRESENT | WRITABLE | USER | ACCESSED,
                Relaxed,
            );
        }
        let pcid = NEXT_PCID.replace((NEXT_PCID.get() + 1) % PCIDS);
        Ok(Self {
            top,
            stamp: Cell::new(new_stamp()),
            pcid,
        })
    }

    #[inline(always)]
    fn id(&self) -> u64 {
        self.top.offset()
    }

    #[inline(always)]
    pub fn activate(&self, vcpu: &Vcpu) {
        if vcpu.stamp.get() != self.stamp.get() {
            self.load(vcpu);
        }
    }

    #[cold]
    #[inline(never)]
    fn load(&self, vcpu: &Vcpu) {
        let (stamp, mut cr3) = (self.stamp.get(), physical(self.top.offset()));
        if vcpu.has_pcids {
            let is_current = vcpu.stamps[self.pcid].replace(stamp) == stamp;
            cr3 |= (self.pcid as u64 + 1) | (KEEP_TLB * u64::from(is_current));
        }
        // SAFETY: the table maps the kernel, and no vCPU has it loaded once it is dropped.
        unsafe { write_cr3(cr3) };
        vcpu.table.store(self.id(), Relaxed);
        vcpu.stamp.set(stamp);
    }

    /// The hardware finds a new entry by itself.
    #[inline(always)]
    pub fn mapped(&self, _address: u64) {}

    /// Returns once no process can use what `range` mapped before.
    pub fn flush(&self, range: Range<u64>) {
        let (vcpu, stamp) = (vcpu::current(), new_stamp());
        let is_loaded = vcpu.stamp.get() == self.stamp.replace(stamp);
        if is_loaded && range.end - range.start <= MAX_SINGLE_FLUSHES * PAGE {
            for address in range.step_by(PAGE as usize) {
                // SAFETY: it only drops a translation.
                unsafe { asm!("invlpg [{}]", in(reg) address, options(nostack, preserves_flags)) };
            }
            vcpu.stamp.set(stamp);
            vcpu.stamps[self.pcid].set(stamp);
        } else if vcpu.table.load(Relaxed) == self.id() {
            load_kernel_table(vcpu);
        }
        if manifest().vcpus > 1 {
            self.shoot_down();
        }
    }

    /// No vCPU can load the table meanwhile, since that takes the lock.
    fn shoot_down(&self) {
        let has_it = |&index: &usize| {
            index != vcpu::index() && vcpu::shared_fields(index).0.load(Acquire) == self.id()
        };
        let users = || (0..manifest().vcpus as usize).filter(has_it);
        // One that waits for the lock needs no interrupt.
        users().for_each(|index| vcpu::shared_fields(index).1.store(true, Relaxed));
        (0..UNLOAD_SPINS)
            .take_while(|_| users().next().is_some())
            .for_each(|_| core::hint::spin_loop());
        let count_stale = |action: u64| {
            // SAFETY: the leaf only flushes.
            let is_stale = |&index: &usize| unsafe { leaf(FLUSH_TLB, [operand(vcpu_area(index) + VCPU_TCS), action, 0]) }[0] != 0;
            users().filter(is_stale).count()
        };
        let mut stale = count_stale(FLUSH_REQUEST);
        while stale > 0 {
            host::call(Request::InterruptVcpus, [0; 3]);
            stale = count_stale(FLUSH_QUERY);
        }
    }
}

impl Drop for Mmu {
    /// Another vCPU that had it loaded would have it borrowed.
    fn drop(&mut self) {
        if vcpu::current().table.load(Relaxed) == self.id() {
            load_kernel_table(vcpu::current());
        }
    }
}
