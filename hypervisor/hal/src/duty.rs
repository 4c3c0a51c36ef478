//! Keeps track of where the CPUs have handled secrets, so that any one of them can wipe it all.
//!
//! A CPU is *on duty* while it serves an exit or runs an enclave, and then uses the lower part of
//! its stack. The upper part only carries it into Linux and back. So the lower parts can be
//! wiped without the help of their CPUs, which Linux may have halted for good.

use core::arch::asm;
use core::hint::spin_loop;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use motte_abi::launch::MAX_CPUS;

use crate::backend::Exit;
use crate::cpu::Cpu;
use crate::failure::halt;
use crate::host::{Host, STACK_SIZE};
use crate::paging::PAGE;
use crate::x86;

const UPPER_PART: u64 = 2 * PAGE;
/// Some ticks' worth of polls, since Linux complains of an NMI that it did not expect.
const PATIENCE: u32 = 1 << 22;

/// Each has a cache line to itself.
#[repr(align(64))]
struct Post {
    is_on_duty: AtomicBool,
    host: spin::Once<&'static Host>,
}

static POSTS: [Post; MAX_CPUS as usize] = [const {
    Post {
        is_on_duty: AtomicBool::new(false),
        host: spin::Once::new(),
    }
}; MAX_CPUS as usize];

/// How many CPUs are in [`sweep`].
static SWEEPERS: AtomicUsize = AtomicUsize::new(0);

/// One CPU's way on duty.
#[derive(Clone, Copy)]
pub(crate) struct Duty {
    post: &'static Post,
    /// The top of its stack's lower part.
    lower_part: u64,
}

pub(crate) fn enlist(index: usize, host: &'static Host) -> Duty {
    POSTS[index].host.call_once(|| host);
    Duty {
        post: &POSTS[index],
        lower_part: host.stack_top - UPPER_PART,
    }
}

fn posts() -> impl Iterator<Item = (&'static Post, &'static Host)> {
    POSTS
        .iter()
        .filter_map(|post| Some((post, *post.host.get()?)))
}

impl Post {
    #[cold]
    fn wait_for_sweepers(&self) {
        while SWEEPERS.load(SeqCst) != 0 {
            self.is_on_duty.store(false, SeqCst);
            while SWEEPERS.load(Relaxed) != 0 {
                spin_loop();
            }
            self.is_on_duty.store(true, SeqCst);
        }
    }
}

/// What a CPU does on duty, after an exit of the primary VM.
pub trait Task {
    fn work(&mut self, cpu: &mut Cpu, exit: &Exit);
}

impl Cpu {
    /// Does `task` on duty, once no CPU is in [`sweep`].
    #[inline(always)]
    pub fn on_duty<T: Task>(&mut self, task: &mut T, exit: &Exit) {
        extern "sysv64" fn call<T: Task>(cpu: &mut Cpu, task: &mut T, exit: &Exit) {
            task.work(cpu, exit);
        }
        let Duty { post, lower_part } = self.duty;
        assert!(x86::read_rsp() >= lower_part);
        post.is_on_duty.store(true, SeqCst);
        if SWEEPERS.load(SeqCst) != 0 {
            post.wait_for_sweepers();
        }
        // SAFETY: the lower part is this CPU's, lies below RSP, and is not wiped during duty.
        unsafe {
            asm!(
                "xchg rsp, r12", "call {}", "mov rsp, r12",
                sym call::<T>, inout("r12") lower_part => _, in("rdi") self, in("rsi") task, in("rdx") exit,
                clobber_abi("sysv64"),
            );
        }
        post.is_on_duty.store(false, Release);
    }
}

/// Shows that no CPU is on duty.
pub struct Lull(());

impl Lull {
    /// Frees a lock that is only ever read on duty from the readers that have deserted.
    pub fn evict_readers<T>(&self, lock: &spin::RwLock<T>) {
        static ONE_AT_A_TIME: spin::mutex::SpinMutex<()> = spin::mutex::SpinMutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        for _ in 0..lock.reader_count() {
            // SAFETY: a CPU that left its duty with the lock held never goes back.
            unsafe { lock.force_read_decrement() };
        }
    }
}

/// Waits until no CPU is on duty, the caller included. Then runs `wipe`, wipes every CPU's
/// stacks, and sees that the zeros have reached RAM.
///
/// An enclave that ran on while its pages were zeroed could be made to give away the rest. A tick
/// of Linux's timer brings its threads out; where none comes, an NMI does.
pub fn sweep(wipe: impl FnOnce(&Lull)) {
    SWEEPERS.fetch_add(1, SeqCst);
    for (post, host) in posts() {
        let has_left = |_| {
            spin_loop();
            !post.is_on_duty.load(SeqCst)
        };
        while !(0..PATIENCE).any(has_left) {
            host.apic.send_nmi_to_others();
        }
    }
    wipe(&Lull(()));
    for (_, host) in posts() {
        let bottom = (host.stack_top - STACK_SIZE) as *mut u8;
        // SAFETY: only a CPU on duty uses the lower part.
        unsafe { bottom.write_bytes(0, (STACK_SIZE - UPPER_PART) as usize) };
    }
    x86::write_back_caches();
    // Last, since an NMI's handler that is running just now on VMX would make the monitor fail.
    posts().for_each(|(_, host)| host.wipe_event_stacks());
    x86::write_back_caches();
    SWEEPERS.fetch_sub(1, Release);
}

/// Gives up whatever this CPU was doing, and goes on off duty with `last`, or else halts.
pub fn desert(last: Option<fn() -> !>) -> ! {
    extern "sysv64" fn go_on(post: &Post, last: usize) -> ! {
        post.is_on_duty.store(false, SeqCst);
        // SAFETY: it is the argument of `desert`.
        let last: fn() -> ! = unsafe { core::mem::transmute(last) };
        last()
    }
    let (last, rsp) = (last.unwrap_or(halt), x86::read_rsp());
    // No stack matches during the launch, and then there is no duty either.
    let Some((post, host)) =
        posts().find(|(_, host)| (host.guards[0]..host.stack_top).contains(&rsp))
    else {
        last()
    };
    // SAFETY: nothing returns to the frames that this overwrites. The registers are cleared
    // because the callee would save them on the part of the stack that no sweep wipes.
    unsafe {
        asm!(
            "mov rsp, rax", "xor ebx, ebx", "xor ebp, ebp", "call {}",
            sym go_on, in("rax") host.stack_top, in("rdi") post, in("rsi") last as usize,
            in("r12") 0, in("r13") 0, in("r14") 0, in("r15") 0, options(noreturn),
        )
    }
}
