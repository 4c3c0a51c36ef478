//! What is left to do when the monitor cannot go on.

use core::arch::asm;
use core::fmt;

use crate::x86::TablePointer;

/// The first serial port, as the firmware or Linux set it up. It is Linux's device, so the
/// monitor writes only its last words there.
pub struct Serial;

impl fmt::Write for Serial {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        const DATA: u16 = 0x3f8;
        const LINE_STATUS: u16 = DATA + 5;
        const READY: u8 = 1 << 5;
        let is_ready = || {
            let status: u8;
            // SAFETY: the port reaches no memory.
            unsafe {
                asm!("in al, dx", in("dx") LINE_STATUS, out("al") status, options(nomem, nostack))
            };
            status & READY != 0
        };
        for byte in text.bytes() {
            if (0..100_000).any(|_| is_ready()) {
                // SAFETY: the port reaches no memory.
                unsafe {
                    asm!("out dx, al", in("dx") DATA, in("al") byte, options(nomem, nostack))
                };
            }
        }
        Ok(())
    }
}

/// Logs why a guest cannot run, and says so on the serial port too, in case a reset follows.
#[cold]
pub(crate) fn report(reason: fmt::Arguments) {
    log::error!("{reason}");
    // The port has no errors to report.
    let _ = fmt::write(&mut Serial, format_args!("\r\nmotte: {reason}\r\n"));
}

pub fn halt() -> ! {
    loop {
        // SAFETY: stopping the CPU breaks nothing.
        unsafe { asm!("cli", "hlt", options(nomem, nostack)) };
    }
}

/// Resets the machine by a triple fault, once all that was written has reached RAM.
pub fn reset() -> ! {
    // SAFETY: nothing runs afterwards.
    unsafe {
        asm!("wbinvd", "lidt [{}]", "ud2", in(reg) &TablePointer::default(), options(noreturn, nostack))
    }
}
