//! Interrupts the enclave with a timer's signal, and sees in its SSA frame in which ring that has landed.

use std::ffi::{c_int, c_void};
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use libos_abi::layout::{LINK_ADDRESS, PAGE};
use libos_abi::request::Request;
use motte_abi::leaf::{EENTER, ERESUME};
use motte_abi::sgx::GprSgx;
use motte_loader::bare::is_aep;

use crate::TARGET;

static ENTERS_AGAIN: AtomicBool = AtomicBool::new(false);
/// In ring 0, and in ring 3.
static LANDED: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

fn arm() {
    // SAFETY: RDTSC has no precondition, and the call only reads the structure.
    unsafe {
        let it_value = libc::timeval {
            tv_sec: 0,
            tv_usec: 500 + (std::arch::x86_64::_rdtsc() % 1500) as i64,
        };
        let timer = libc::itimerval {
            it_interval: libc::timeval {
                tv_sec: 0,
                tv_usec: 0,
            },
            it_value,
        };
        libc::setitimer(libc::ITIMER_REAL, &timer, std::ptr::null_mut());
    }
}

fn end(outcome: &str) -> ! {
    eprintln!("{outcome}");
    // SAFETY: it has no precondition.
    unsafe { libc::_exit(0) }
}

extern "C" fn handle(signal: c_int, _info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: Linux passes this structure.
    let registers = unsafe { &*context.cast::<libc::ucontext_t>() }
        .uc_mcontext
        .gregs;
    let leaf = is_aep(registers[libc::REG_RIP as usize] as usize)
        .then_some(registers[libc::REG_RAX as usize] as u32);
    match (signal, leaf, TARGET.get()) {
        (libc::SIGSEGV, Some(EENTER), _) => end("the second entry was refused"),
        (libc::SIGSEGV, ..) => end("something else has faulted"),
        (libc::SIGALRM, Some(ERESUME), Some(target)) => {
            let rip = target.debug_read(
                target.ssa + PAGE - (size_of::<GprSgx>() - offset_of!(GprSgx, rip)) as u64,
            );
            // The kernel's first instructions lie at the enclave's base, and static programs far below that.
            let is_in_ring_3 = rip < 1 << 32;
            LANDED[usize::from(is_in_ring_3)]
                .fetch_add((is_in_ring_3 || rip >= LINK_ADDRESS).into(), Relaxed);
            if is_in_ring_3 && ENTERS_AGAIN.load(Relaxed) {
                // SAFETY: the interrupted entry does not go on.
                let [request, ..] = unsafe { target.entry.exchange([0; 4]) };
                if request == u64::from(Request::Panic.number()) {
                    end("ring 0 has started on a process's page table");
                }
            }
        }
        _ => {}
    }
    arm();
}

pub fn start(enters_again: bool) {
    ENTERS_AGAIN.store(enters_again, Relaxed);
    for signal in [libc::SIGALRM, libc::SIGSEGV, libc::SIGTRAP] {
        // SAFETY: the handler has the type that SA_SIGINFO asks for, and the rest may be zero.
        unsafe {
            let action = libc::sigaction {
                sa_sigaction: handle as *const () as usize,
                sa_flags: libc::SA_SIGINFO | libc::SA_RESTART,
                ..std::mem::zeroed()
            };
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
    arm();
}

pub fn report() {
    eprintln!(
        "interrupts in ring 0: {}\ninterrupts in ring 3: {}",
        LANDED[0].load(Relaxed),
        LANDED[1].load(Relaxed)
    );
}
