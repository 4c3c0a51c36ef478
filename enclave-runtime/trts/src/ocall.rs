//! OCALLs, and the host memory that carries their parameters.

use core::ptr;

use motte_abi::call::{Status, exit};

use crate::{bounds::is_outside, entry, tables, thread::Thread};

const ALIGNMENT: usize = 16;

/// Host memory that has been checked to lie outside the enclave. `start..next` is in use.
#[derive(Clone, Copy, Default)]
pub struct Area {
    start: usize,
    next: usize,
    end: usize,
}

/// An ECALL's area. Most ECALLs never use theirs, so it is checked at its first use.
#[derive(Clone, Copy)]
pub enum Offer {
    Unchecked { start: usize, size: usize },
    Checked(Area),
}

impl Offer {
    #[inline(always)]
    pub fn area(self) -> Area {
        match self {
            Self::Unchecked { start, size } => Area::checked(start, size),
            Self::Checked(area) => area,
        }
    }
}

impl Area {
    /// An area at the host's word, or an empty one if the host lied.
    fn checked(start: usize, size: usize) -> Self {
        if start == 0 || !start.is_multiple_of(ALIGNMENT) || !is_outside(start, size) {
            return Self::default();
        }
        Self {
            start,
            next: start,
            end: start.wrapping_add(size),
        }
    }

    /// The unused part, for a nested ECALL.
    pub fn rest(self) -> Self {
        Self {
            start: self.next,
            ..self
        }
    }

    fn take(&mut self, size: usize) -> Option<usize> {
        let block = self.next;
        (size <= self.end.wrapping_sub(block)).then(|| {
            self.next = block.wrapping_add(size);
            block
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn sgx_ocalloc(size: usize) -> *mut u8 {
    let (Some(frame), Some(size)) = (
        Thread::current().frame(),
        size.max(1).checked_next_multiple_of(ALIGNMENT),
    ) else {
        return ptr::null_mut();
    };
    let mut area = frame.area.get().area();
    let Some(block) = area.take(size).or_else(|| {
        area = larger_area(area, size)?;
        area.take(size)
    }) else {
        // The host may have freed an area that was not in use.
        if area.next == area.start {
            frame.area.set(Offer::Checked(Area::default()));
        }
        return ptr::null_mut();
    };
    frame.area.set(Offer::Checked(area));
    block as *mut u8
}

#[cold]
fn larger_area(area: Area, size: usize) -> Option<Area> {
    // With room to spare, the small parameters that follow a large one need no further exit.
    const SPARE: usize = 512;
    let size = size.checked_add(SPARE)?;
    let request = if area.next == area.start {
        exit::REPLACE_AREA
    } else {
        exit::EXTEND_AREA
    };
    let area = Area::checked(entry::call_host(request, size), size);
    (area.start != 0).then_some(area)
}

#[unsafe(no_mangle)]
extern "C" fn sgx_ocfree() {
    if let Some(frame) = Thread::current().frame()
        && let Offer::Checked(mut area) = frame.area.get()
    {
        area.next = area.start;
        frame.area.set(Offer::Checked(area));
    }
}

#[unsafe(no_mangle)]
extern "C" fn sgx_ocall(index: u32, parameters: usize) -> Status {
    if Thread::current().frame().is_none() {
        core::hint::cold_path();
        return Status::OCALL_NOT_ALLOWED;
    }
    if index as usize >= tables::ocall_count() {
        core::hint::cold_path();
        return Status::INVALID_FUNCTION;
    }
    entry::motte_ocall(index.into(), parameters)
}

// An ordinary OCALL, unless libsgx_tswitchless replaces it.
core::arch::global_asm!(
    ".weak sgx_ocall_switchless",
    ".type sgx_ocall_switchless, @function",
    "sgx_ocall_switchless: jmp {}",
    sym sgx_ocall,
);
