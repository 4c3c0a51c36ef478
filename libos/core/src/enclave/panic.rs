//! The kernel's end. The vCPU keeps the lock, so no other runs kernel code again.

use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::sync::atomic::Ordering::Relaxed;

use libos_abi::layout::TRANSFER;
use libos_abi::request::Request;

use super::{MACHINE, domain};
use crate::host;

/// The length of the message so far.
struct Message(usize);

impl Write for Message {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0 += host::bytes(TRANSFER)
            .skip(self.0)
            .copy_from(text.as_bytes().into());
        Ok(())
    }
}

fn halt(reason: fmt::Arguments) -> ! {
    let mut message = Message(0);
    if MACHINE.buffer.load(Relaxed) != 0 {
        let _ = message.write_fmt(reason);
    }
    loop {
        host::call(Request::Panic, [message.0 as u64, 0, 0]);
    }
}

/// The host learns where, and never a value.
#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    domain::abandon();
    let text = info.message().as_str().unwrap_or("a check failed");
    match info.location() {
        Some(location) => halt(format_args!("{text} at {location}")),
        None => halt(format_args!("{text}")),
    }
}

pub extern "C" fn kernel_fault(vector: u64, rip: u64) -> ! {
    halt(format_args!("exception {vector} at {rip:#x}"))
}

/// For a host with which the kernel cannot go on. That is no fault of the kernel's.
pub fn refuse_host(line: &str) -> ! {
    let length = host::bytes(TRANSFER).copy_from(line.as_bytes().into());
    host::call(Request::Log, [length as u64, 0, 0]);
    loop {
        host::call(Request::Exit, [125 << 8, 0, 0]);
    }
}
