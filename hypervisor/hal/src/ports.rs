//! I/O ports: which of Linux's accesses exit, and carrying them out.

use core::arch::asm;
use core::sync::atomic::Ordering::Relaxed;

use motte_abi::launch::Refusal;

use crate::arena::Arena;
use crate::paging::Frames;

/// A bit a port, which is the format of both vendors. All CPUs share it.
#[derive(Clone, Copy)]
pub struct PortMap(pub(crate) Frames);

impl PortMap {
    /// SVM reads into a third page for an access that runs past port 0xffff.
    pub(crate) fn new(arena: &mut Arena) -> Result<Self, Refusal> {
        arena.frames(3, 0).map(Self)
    }

    /// Makes every access that touches one of `ports` exit. CPUs may cache the map, so this
    /// belongs before the first is taken over.
    pub fn intercept(&self, ports: impl IntoIterator<Item = u16>) {
        let words = self.0.frames.as_flattened();
        for port in ports {
            words[usize::from(port / 64)].fetch_or(1 << (port % 64), Relaxed);
        }
    }
}

/// One, two or four consecutive ports, as one IN or OUT reaches them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub number: u16,
    pub size: u8,
}

/// An IN or OUT that exited. Their string forms raise #GP instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortAccess {
    pub port: Port,
    pub is_write: bool,
    /// Of the instruction.
    pub length: u8,
}

impl Port {
    pub const fn byte(number: u16) -> Self {
        Self { number, size: 1 }
    }

    /// The part of RAX that it moves.
    pub const fn mask(self) -> u32 {
        u32::MAX >> (32 - 8 * self.size)
    }

    /// The byte of `value` that a write would send to port `number`.
    pub fn byte_for(self, number: u16, value: u32) -> Option<u8> {
        let offset = number.wrapping_sub(self.number);
        (offset < self.size.into()).then(|| (value >> (8 * offset)) as u8)
    }

    pub fn read(self) -> u32 {
        let mut value = 0;
        // SAFETY: a port reaches no memory.
        unsafe {
            match self.size {
                1 => asm!("in al, dx", in("dx") self.number, inout("eax") value, options(nostack)),
                2 => asm!("in ax, dx", in("dx") self.number, inout("eax") value, options(nostack)),
                _ => asm!("in eax, dx", in("dx") self.number, out("eax") value, options(nostack)),
            }
        }
        value
    }

    pub fn write(self, value: u32) {
        // SAFETY: a port reaches no memory. The monitor's policy keeps back what would make
        // the chipset move any.
        unsafe {
            match self.size {
                1 => asm!("out dx, al", in("dx") self.number, in("eax") value, options(nostack)),
                2 => asm!("out dx, ax", in("dx") self.number, in("eax") value, options(nostack)),
                _ => asm!("out dx, eax", in("dx") self.number, in("eax") value, options(nostack)),
            }
        }
    }
}
