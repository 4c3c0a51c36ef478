//! The signal for each exception.

use libos_core::{Access, vector};
use libos_memory::Fault;
use linux_raw_sys::general::{
    BUS_ADRALN, BUS_ADRERR, FPE_FLTDIV, FPE_FLTINV, FPE_FLTOVF, FPE_FLTRES, FPE_FLTUND, FPE_INTDIV,
    ILL_ILLOPN, SEGV_ACCERR, SEGV_MAPERR, SI_KERNEL, TRAP_TRACE,
};

use super::{Signal, SignalInfo};
use crate::call::Call;
use crate::process::Thread;

pub fn page_fault(thread: &Thread, address: u64, access: Access, fault: Fault) {
    let (signal, code) = match fault {
        Fault::Unmapped => (Signal::SEGV, SEGV_MAPERR),
        Fault::Forbidden => (Signal::SEGV, SEGV_ACCERR),
        Fault::Unreadable | Fault::OutOfMemory => (Signal::BUS, BUS_ADRERR),
    };
    let kind = match access {
        Access::Read => 0b0_0100,
        Access::Write => 0b0_0110,
        Access::Fetch => 0b1_0100,
    };
    thread.signals.last_fault.set([
        vector::PF.into(),
        kind | u64::from(fault == Fault::Forbidden),
        address,
    ]);
    thread.force(SignalInfo::new(signal, code as i32, [address, 0, 0, 0]));
}

/// By the exceptions that are raised and not masked, in the order of both the x87's bits and MXCSR's.
fn floating_point_code(raised: u64) -> u32 {
    let codes = [
        (0x1, FPE_FLTINV),
        (0x4, FPE_FLTDIV),
        (0x8, FPE_FLTOVF),
        (0x12, FPE_FLTUND),
    ];
    codes
        .into_iter()
        .find(|(bits, _)| raised & bits != 0)
        .map_or(FPE_FLTRES, |(_, code)| code)
}

pub fn exception(call: &mut Call, vector: u8, error_code: u32) {
    let rip = call.context.registers().rip;
    let [x87, _, _, mxcsr, ..] = call.context.vectors().0;
    let (signal, code, address) = match vector {
        vector::DE => (Signal::FPE, FPE_INTDIV, rip),
        vector::DB => (Signal::TRAP, TRAP_TRACE, rip),
        vector::BP => (Signal::TRAP, SI_KERNEL, 0),
        vector::UD => (Signal::ILL, ILL_ILLOPN, rip),
        vector::MF => (Signal::FPE, floating_point_code(x87 >> 16 & !x87), rip),
        vector::XM => (Signal::FPE, floating_point_code(mxcsr & !(mxcsr >> 7)), rip),
        vector::AC => (Signal::BUS, BUS_ADRALN, 0),
        vector::NP | vector::SS => (Signal::BUS, SI_KERNEL, 0),
        _ => (Signal::SEGV, SI_KERNEL, 0),
    };
    call.thread
        .signals
        .last_fault
        .set([vector.into(), error_code.into(), 0]);
    call.thread
        .force(SignalInfo::new(signal, code as i32, [address, 0, 0, 0]));
}
