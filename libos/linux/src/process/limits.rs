//! Resource limits. Those on descriptors, the stack, the address space, the size of files, CPU time,
//! processes and pending signals are enforced.

use alloc::rc::Rc;

use linux_raw_sys::general::{
    RLIM_NLIMITS, RLIMIT_AS, RLIMIT_CORE, RLIMIT_CPU, RLIMIT_MEMLOCK, RLIMIT_MSGQUEUE, RLIMIT_NICE,
    RLIMIT_NOFILE, RLIMIT_NPROC, RLIMIT_RTPRIO, RLIMIT_SIGPENDING, RLIMIT_STACK,
};

use super::Process;

pub const UNLIMITED: u64 = u64::MAX;
pub const LIMITS: usize = RLIM_NLIMITS as usize;

libos_abi::plain_data! {
    pub struct Limit {
        pub soft: u64,
        pub hard: u64,
    }
}

pub type Limits = [Limit; LIMITS];

pub fn defaults() -> Limits {
    core::array::from_fn(|resource| {
        let (soft, hard) = match resource as u32 {
            RLIMIT_STACK => (8 << 20, UNLIMITED),
            RLIMIT_CORE => (0, UNLIMITED),
            RLIMIT_NOFILE => (1024, super::MAX_DESCRIPTORS),
            RLIMIT_NPROC => (65_536, 65_536),
            RLIMIT_MEMLOCK => (8 << 20, 8 << 20),
            RLIMIT_SIGPENDING => (1024, 1024),
            RLIMIT_MSGQUEUE => (819_200, 819_200),
            RLIMIT_NICE | RLIMIT_RTPRIO => (0, 0),
            _ => (UNLIMITED, UNLIMITED),
        };
        Limit { soft, hard }
    })
}

impl Process {
    #[inline]
    pub fn limit(&self, resource: u32) -> Limit {
        self.limits.borrow()[resource as usize]
    }

    pub fn set_limit(self: &Rc<Self>, resource: usize, limit: Limit) {
        Rc::make_mut(&mut self.limits.borrow_mut())[resource] = limit;
        self.apply_memory_limits();
        if resource == RLIMIT_CPU as usize {
            self.arm_cpu_limit();
        }
    }

    pub fn apply_memory_limits(&self) {
        if let Some(memory) = self.memory() {
            memory.stack_limit.set(self.limit(RLIMIT_STACK).soft);
            memory.size_limit.set(self.limit(RLIMIT_AS).soft);
        }
    }

    #[inline]
    pub fn max_descriptors(&self) -> i32 {
        self.limit(RLIMIT_NOFILE).soft as i32
    }
}
