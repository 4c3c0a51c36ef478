//! Runs a thread in a tracee, whose mappings are the TLB of a page table.
//!
//! They are filled from the table after a fault, and emptied only by a flush. So unlike an emulator, this
//! back end shows a flush that is missing.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use libc::user_regs_struct;

use super::heap::uncounted;
use super::tracee::{MAX_CALLS, MEMORY, Stop, SystemCall, Tracee};
use crate::user::State;
use crate::{
    Access, Frame, Gprs, OutOfMemory, PAGE, PageTable, Registers, Rights, SegmentBases, Trap,
    USER_END, kernel_local, vector,
};

/// Linux allows a process 65,530 mappings.
const MAX_FILLS: usize = 50_000;
const FILL_AROUND: u64 = 64 * PAGE;
const SEGV_MAPERR: i32 = 1;

kernel_local! {
    /// The thread whose vector registers a tracee holds.
    static LOADED: RefCell<Option<(*mut State, Rc<Tracee>)>> = RefCell::new(None);
}

#[derive(Default)]
pub struct Mmu {
    tracee: RefCell<Option<Rc<Tracee>>>,
    /// What to do before the tracee next runs.
    flushes: RefCell<Vec<Range<u64>>>,
    fills: RefCell<Vec<u64>>,
    filled: Cell<usize>,
}

impl Mmu {
    pub fn new(_root: &Frame) -> Result<Self, OutOfMemory> {
        Ok(Self::default())
    }

    /// Saves the tracee a fault.
    pub fn mapped(&self, address: u64) {
        uncounted(|| {
            let mut fills = self.fills.borrow_mut();
            if fills.len() < 256 {
                fills.push(address);
            }
        });
    }

    pub fn flush(&self, range: Range<u64>) {
        uncounted(|| self.flushes.borrow_mut().push(range));
    }

    fn update(&self, table: &PageTable, tracee: &Tracee) {
        let (mut flushes, fills) = (self.flushes.take(), self.fills.take());
        if self.filled.replace(self.filled.get() + fills.len()) > MAX_FILLS {
            self.filled.set(0);
            flushes.push(0..USER_END);
        }
        let unmap = |range: Range<u64>| {
            [
                libc::SYS_munmap as u64,
                range.start,
                range.end - range.start,
                0,
                0,
                0,
                0,
            ]
        };
        let mut calls: Vec<SystemCall> = flushes.into_iter().map(unmap).collect();
        for address in fills {
            let Some(page) = table.lookup(address) else {
                continue;
            };
            let (rights, offset) = (page.rights.bits().into(), page.frame.offset());
            let flags = (libc::MAP_SHARED | libc::MAP_FIXED | libc::MAP_POPULATE) as u64;
            match calls.last_mut() {
                Some([_, start, size, last_rights, last_flags, _, last_offset])
                    if (
                        *start + *size,
                        *last_rights,
                        *last_flags,
                        *last_offset + *size,
                    ) == (address, rights, flags, offset) =>
                {
                    *size += PAGE
                }
                _ => calls.push([
                    libc::SYS_mmap as u64,
                    address,
                    PAGE,
                    rights,
                    flags,
                    MEMORY,
                    offset,
                ]),
            }
        }
        calls
            .chunks(MAX_CALLS)
            .for_each(|calls| tracee.execute(calls));
    }
}

fn save_loaded() {
    if let Some((state, tracee)) = LOADED.take() {
        // SAFETY: a thread is saved before it is dropped, and nothing borrows a loaded one's vectors.
        tracee.read_vectors(unsafe { &mut (*state).vectors });
    }
}

pub fn save(state: &mut Box<State>) {
    if LOADED
        .borrow()
        .as_ref()
        .is_some_and(|loaded| loaded.0 == &raw mut **state)
    {
        uncounted(save_loaded);
    }
}

fn to_linux(state: &State, initial: user_regs_struct) -> user_regs_struct {
    let Registers { gprs, rip, rflags } = state.registers;
    let Gprs {
        rax,
        rcx,
        rdx,
        rbx,
        rsp,
        rbp,
        rsi,
        rdi,
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
    } = gprs;
    let (fs_base, gs_base) = (state.bases.fs, state.bases.gs);
    user_regs_struct {
        rax,
        rcx,
        rdx,
        rbx,
        rsp,
        rbp,
        rsi,
        rdi,
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
        rip,
        eflags: rflags,
        fs_base,
        gs_base,
        ..initial
    }
}

fn from_linux(state: &mut State, linux: user_regs_struct) {
    let user_regs_struct {
        rax,
        rcx,
        rdx,
        rbx,
        rsp,
        rbp,
        rsi,
        rdi,
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
        ..
    } = linux;
    let gprs = Gprs {
        rax,
        rcx,
        rdx,
        rbx,
        rsp,
        rbp,
        rsi,
        rdi,
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
    };
    state.registers = Registers {
        gprs,
        rip: linux.rip,
        rflags: linux.eflags,
    };
    state.bases = SegmentBases {
        fs: linux.fs_base,
        gs: linux.gs_base,
    };
}

pub fn run(state: &mut Box<State>, table: &PageTable) -> Trap {
    let tracee = table
        .mmu
        .tracee
        .borrow_mut()
        .get_or_insert_with(|| Rc::new(Tracee::new()))
        .clone();
    let pointer = &raw mut **state;
    if !LOADED
        .borrow()
        .as_ref()
        .is_some_and(|loaded| loaded.0 == pointer && Rc::ptr_eq(&loaded.1, &tracee))
    {
        save_loaded();
        tracee.write_vectors(&state.vectors);
        LOADED.replace(Some((pointer, tracee.clone())));
    }
    loop {
        table.mmu.update(table, &tracee);
        let stop = tracee.run(to_linux(state, tracee.initial));
        let linux = tracee.registers();
        from_linux(state, linux);
        let vector = match stop {
            Stop::SystemCall => {
                state.registers.gprs.rax = linux.orig_rax;
                return Trap::SystemCall {
                    number: linux.orig_rax,
                };
            }
            Stop::Signal(libc::SIGSEGV) => match explain_fault(table, &tracee, linux.rip) {
                Some(trap) => return trap,
                None => continue,
            },
            Stop::Signal(libc::SIGILL) => vector::UD,
            Stop::Signal(libc::SIGBUS) => vector::SS,
            Stop::Signal(libc::SIGTRAP)
                if tracee.signal_information().si_code == libc::SI_KERNEL =>
            {
                vector::BP
            }
            Stop::Signal(libc::SIGTRAP) => vector::DB,
            Stop::Signal(libc::SIGFPE) if tracee.signal_information().si_code == 1 => vector::DE,
            Stop::Signal(libc::SIGFPE) => vector::XM,
            Stop::Signal(_) => return Trap::Interrupt,
        };
        return Trap::Exception {
            vector,
            error_code: 0,
        };
    }
}

/// `None` for a miss in the TLB. Linux does not tell the kind of access, so the least that explains the
/// fault is assumed; a write then faults once more.
fn explain_fault(table: &PageTable, tracee: &Tracee, rip: u64) -> Option<Trap> {
    let information = tracee.signal_information();
    if information.si_code == libc::SI_KERNEL {
        return Some(Trap::Exception {
            vector: vector::GP,
            error_code: 0,
        });
    }
    // SAFETY: SIGSEGV has an address.
    let address = unsafe { information.si_addr() } as u64;
    let rights = table.lookup(address).map(|page| page.rights);
    if information.si_code == SEGV_MAPERR && rights.is_some() {
        let start = address - address % FILL_AROUND;
        table
            .mmu
            .fills
            .borrow_mut()
            .extend((start..start + FILL_AROUND).step_by(PAGE as usize));
        return None;
    }
    let rights = rights.unwrap_or_default();
    let access = if address.wrapping_sub(rip) < 15
        && (address == rip || address.is_multiple_of(PAGE))
        && !rights.contains(Rights::EXECUTE)
    {
        Access::Fetch
    } else if rights.is_empty() {
        Access::Read
    } else {
        Access::Write
    };
    // The entry may have gained the right since it was filled.
    table.mmu.mapped(address - address % PAGE);
    Some(Trap::PageFault { address, access })
}
