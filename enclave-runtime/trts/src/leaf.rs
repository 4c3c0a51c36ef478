//! The leaves of ENCLU, and what they tell the enclave about itself.

use core::arch::asm;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicU8, Ordering};

use motte_abi::call::{Status, exit};
use motte_abi::leaf::{EGETKEY, EREPORT, Gate, SETTINGS};
use motte_abi::settings::{Mode, Pins, Settings};
use motte_abi::sgx::{Attributes, Report, ReportData, Secs, TargetInfo};

use crate::{SIMULATION, entry, image, services::is_outside};

/// A [`Gate`]. ENCLU serves until the monitor has named a faster one.
pub static GATE: AtomicU8 = AtomicU8::new(Gate::Enclu as u8);

/// What the monitor has said about this enclave.
pub struct Identity {
    pub is_debug: bool,
    pub has_exception_info: bool,

    pub xfrm: u64,
    pub mode: Mode,
    pub buffer_base: usize,
    pub buffer_size: usize,
}

static mut IDENTITY: Identity = Identity {
    is_debug: false,
    has_exception_info: false,

    xfrm: 0,
    mode: Mode::GuestUser,
    buffer_base: 0,
    buffer_size: 0,
};

pub fn identity() -> &'static Identity {
    // SAFETY: it is written once, before any ECALL can run.
    unsafe { (&raw const IDENTITY).as_ref().unwrap_unchecked() }
}

/// XCR0.
pub fn enabled_state() -> u64 {
    // SAFETY: XSAVE is always enabled in an enclave.
    unsafe { core::arch::x86_64::_xgetbv(0) }
}

/// Runs a leaf on RAX, RBX, RCX and RDX.
///
/// # Safety
///
/// The operands are those that the leaf asks for.
#[inline(always)]
pub unsafe fn enclu(mut registers: [usize; 4]) -> [usize; 4] {
    if SIMULATION {
        if entry::call_host(
            exit::SIMULATE_LEAF,
            (&raw mut registers).expose_provenance(),
        ) != 0
        {
            crate::crash::abort();
        }
        return registers;
    }
    let [rax, rbx, rcx, rdx] = &mut registers;
    macro_rules! through {
        ($gate:literal) => {
            asm!(
                "xchg rbx, rsi",
                $gate,
                "xchg rbx, rsi",
                inout("rax") * rax,
                inout("rsi") * rbx,
                inout("rcx") * rcx,
                inout("rdx") * rdx,
                options(nostack),
            )
        };
    }
    // SAFETY: the caller's promise.
    unsafe {
        match GATE.load(Ordering::Relaxed) {
            gate if gate == Gate::Vmmcall as u8 => through!("vmmcall"),
            gate if gate == Gate::Vmcall as u8 => through!("vmcall"),
            _ => through!("enclu"),
        }
    }
    registers
}

#[unsafe(no_mangle)]
unsafe extern "C" fn motte_ereport(
    target: *const TargetInfo,
    data: *const ReportData,
    report: *mut Report,
) {
    // SAFETY: the header asks for valid operands.
    unsafe {
        enclu([
            EREPORT as usize,
            target as usize,
            data as usize,
            report as usize,
        ])
    };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn motte_egetkey(request: usize, key: usize) -> u32 {
    // SAFETY: the header asks for valid operands.
    unsafe { enclu([EGETKEY as usize, request, key, 0])[0] as u32 }
}

fn own_report() -> Report {
    #[repr(C, align(512))]
    struct Operands([u8; 512], MaybeUninit<Report>);

    // Zeros serve both as the target and as the data.
    let mut operands = Operands([0; 512], MaybeUninit::uninit());
    let zeros = operands.0.as_ptr();
    // SAFETY: the operands are aligned, and EREPORT fills in the last.
    unsafe {
        motte_ereport(zeros.cast(), zeros.cast(), operands.1.as_mut_ptr());
        operands.1.assume_init()
    }
}

/// Anyone can sign an enclave again with other pins and keep its MRENCLAVE, but not its
/// measured copy of them.
fn honours(pins: Pins, settings: Settings) -> bool {
    pins.mode.map_or(settings.mode != Mode::Privileged, |mode| {
        mode == settings.mode
    }) && pins
        .host_memory
        .is_none_or(|memory| memory == settings.host_memory)
        && (settings.resident || !pins.resident)
}

/// Runs once, at the start.
pub fn learn_settings() -> Result<(), Status> {
    // SAFETY: the leaf has no operands.
    let [gate, _, buffer_base, buffer_size] = unsafe { enclu([SETTINGS as usize, 0, 0, 0]) };
    GATE.store(gate as u8, Ordering::Relaxed);
    let report = own_report().body;
    let (Some(pins), Some(settings)) = (
        Pins::from_sw_defined(image::layout().pins),
        report.settings.decode(),
    ) else {
        return Err(Status::INVALID_VERSION);
    };
    if !honours(pins, settings) || !is_outside(buffer_base, buffer_size) {
        return Err(Status::INVALID_ATTRIBUTE);
    }
    let identity = Identity {
        is_debug: report.attributes.flags & Attributes::DEBUG != 0,

        has_exception_info: report.misc_select & Secs::MISC_EXINFO != 0,
        xfrm: report.attributes.xfrm,
        mode: settings.mode,
        buffer_base,
        buffer_size,
    };
    // SAFETY: no other thread reads it before the enclave runs, or has crashed.
    unsafe { IDENTITY = identity };
    Ok(())
}
