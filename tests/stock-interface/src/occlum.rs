//! What Occlum expects beyond what every runtime does.

use std::arch::x86_64::{__cpuid_count as cpuid, CpuidResult};
use std::io::Write;
use std::mem::transmute;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::{ptr, thread};

use motte_abi::leaf;
use motte_abi::sgx::{Attributes, Report, TargetInfo};
use motte_bare_enclave::{control, open};
use zerocopy::{FromZeros, IntoBytes};

use crate::cpuid::SGX_LEAF;
use crate::enclave::{DATA, Enclave, Saved, TCS, code, interrupt, secs};
use crate::vdso;

pub fn check() {
    subleaves_end();
    signal_64_redirects_a_thread();
    the_time_page_is_readable();
    intels_runtime_finds_sgx2();
    the_provisioning_key_needs_its_device();
}

/// Occlum caches all of CPUID as it starts, and would never finish a list that has no end.
fn subleaves_end() {
    const MOST: u32 = 64;
    let is_last = |leaf, subleaf, result: CpuidResult| match leaf {
        0x4 => result.eax & 0x1f == 0,
        0xb | 0x1f => result.ecx & 0xff00 == 0,
        SGX_LEAF => subleaf >= 2 && result.eax & 0xf == 0,
        0x1b => result.eax == 0,
        0x7 | 0x14 | 0x17 | 0x18 => subleaf == cpuid(leaf, 0).eax,
        _ => true,
    };
    for leaf in 0..=cpuid(0, 0).eax {
        let ends = (0..MOST).any(|subleaf| is_last(leaf, subleaf, cpuid(leaf, subleaf)));
        assert!(ends, "leaf {leaf:#x}");
    }
}

/// The thread spins until the signal's handler has entered its TCS and changed its RIP.
fn signal_64_redirects_a_thread() {
    static SPINNING: AtomicU64 = AtomicU64::new(0);
    static INTERRUPTED: OnceLock<(u64, Saved)> = OnceLock::new();

    extern "C" fn on_signal(_: i32, _: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
        // SAFETY: Linux passes a valid context.
        let register = |name: i32| unsafe { (*context).uc_mcontext.gregs[name as usize] } as u64;
        assert_eq!(register(libc::REG_RAX), leaf::ERESUME.into());
        assert_eq!(register(libc::REG_RIP), register(libc::REG_RCX));
        let tcs = register(libc::REG_RBX);
        INTERRUPTED.set((tcs, interrupt(tcs))).unwrap();
    }

    let enclave = Enclave::new(code!("2: inc qword ptr [rax]" "jmp 2b"));
    // This leaves an EXITINFO, which the interrupt must not.
    enclave.call(0).unwrap_err();
    // SAFETY: zero is a valid `sigaction`, and the handler has the SA_SIGINFO signature.
    let spinner = unsafe {
        let action = libc::sigaction {
            sa_sigaction: on_signal as *const () as usize,
            sa_flags: libc::SA_SIGINFO,
            ..std::mem::zeroed()
        };
        assert_eq!(libc::sigaction(64, &action, ptr::null_mut()), 0);
        libc::pthread_self()
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            while SPINNING.load(SeqCst) == 0 {
                thread::yield_now();
            }
            // SAFETY: that thread waits for this one.
            unsafe { libc::pthread_kill(spinner, 64) }
        });
        enclave.call(SPINNING.as_ptr() as u64).unwrap();
    });
    let (tcs, Saved { state, .. }) = *INTERRUPTED.get().unwrap();
    assert_eq!((tcs, state.exit_info), (enclave.base + TCS, 0));
    assert_eq!(state.gprs.rax, SPINNING.as_ptr() as u64);
}

/// The page belongs to the kernel's image, and Linux maps it only when it is touched.
fn the_time_page_is_readable() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let line = maps.lines().find(|line| line.ends_with("[vvar]")).unwrap();
    let page = u64::from_str_radix(line.split('-').next().unwrap(), 16).unwrap();
    let reader = Enclave::new(code!("mov rdx, [rax]"));

    // Where in the page the seconds are differs between kernels.
    // SAFETY: it may be given no place for its result.
    let now = || unsafe { libc::time(ptr::null_mut()) } as u64;
    let before = now();
    let mut words = (page..).step_by(8).take(64);
    let found = words.any(|address| {
        let word = reader.call(address).unwrap();
        (before..=now()).contains(&word)
    });
    assert!(found, "the enclave did not find the time");

    let fault = Enclave::new(code!("mov [rax], rdx"))
        .call(page)
        .unwrap_err();
    assert_eq!(fault.address, page);
}

fn intels_runtime_finds_sgx2() {
    const SGX2: u32 = 1 << 1;
    const RESTRICT_PERMISSIONS: u32 = 0xc028_a405;
    const REMOVE_PAGES: u32 = 0xc018_a407;
    assert_eq!(cpuid(SGX_LEAF, 0).eax & SGX2, SGX2);
    let device = open(motte_abi::ioctl::ENCLAVE_DEVICE);
    // Gramine's probe is the second.
    for request in [RESTRICT_PERMISSIONS, REMOVE_PAGES] {
        let refusal = control(&device, request, &mut [0u64; 5]).unwrap_err();
        assert_eq!(refusal.raw_os_error(), Some(libc::EINVAL));
    }
}

fn the_provisioning_key_needs_its_device() {
    const PROVISION: u32 = 0x4008_a403;
    let mut secs = secs();
    secs.attributes.flags |= Attributes::PROVISION_KEY;
    let enclave = Enclave::open(&secs);
    let builder = enclave.build(&secs, &[], &[]);
    assert_eq!(
        builder.init(0).unwrap_err().raw_os_error(),
        Some(libc::EACCES)
    );
    let provision = open("/dev/sgx_provision");
    control(
        &enclave.device,
        PROVISION,
        &mut (provision.as_raw_fd() as u64),
    )
    .unwrap();
    builder.init(0).unwrap();
}

/// Writes a quote whose report data is zero to stdout, from the library that Occlum links.
pub fn print_quote() {
    let function = |name| vdso::symbol(c"libsgx_dcap_ql.so.1", name);
    type GetTargetInfo = extern "C" fn(&mut TargetInfo) -> u32;
    type GetQuoteSize = extern "C" fn(&mut u32) -> u32;
    type GetQuote = extern "C" fn(&Report, u32, *mut u8) -> u32;
    // SAFETY: these are the signatures in sgx_dcap_ql_wrapper.h.
    let (get_target_info, get_quote_size, get_quote) = unsafe {
        (
            transmute::<*const (), GetTargetInfo>(function(c"sgx_qe_get_target_info")),
            transmute::<*const (), GetQuoteSize>(function(c"sgx_qe_get_quote_size")),
            transmute::<*const (), GetQuote>(function(c"sgx_qe_get_quote")),
        )
    };
    let (mut target, mut report, mut size) = (TargetInfo::new_zeroed(), Report::new_zeroed(), 0);
    assert_eq!(get_target_info(&mut target), 0);

    let code = code!(
        "lea rbx, [r10 + {data}]" "lea rcx, [rbx + 512]" "lea rdx, [rbx + 1024]"
        "mov eax, {ereport}" "enclu"
        "xchg rsi, rdx" "xchg rdi, rdx" "mov ecx, {size}" "rep movsb" "mov rdi, rdx",
        data = DATA, ereport = leaf::EREPORT, size = size_of::<Report>()
    );
    let enclave = Enclave::with(&secs(), code, target.as_bytes());
    enclave.call(&raw mut report as u64).unwrap();

    assert_eq!(get_quote_size(&mut size), 0);
    let mut quote = vec![0; size as usize];
    assert_eq!(get_quote(&report, size, quote.as_mut_ptr()), 0);
    std::io::stdout().write_all(&quote).unwrap();
}
