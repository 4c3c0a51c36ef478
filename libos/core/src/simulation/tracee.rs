//! A process under ptrace whose address space is empty, but for a few instructions that make system calls.

use std::ffi::CString;
use std::io::Write;
use std::mem::zeroed;
use std::os::fd::AsRawFd;
use std::ptr::null;

use libc::{c_int, c_long, c_uint, pid_t, user_regs_struct};
use zerocopy::IntoBytes;

use super::{TICK, machine, memory_file, pointer};
use crate::{PAGE, USER_END, VectorState, cpu};

/// Above all that a program can map.
const CODE: u64 = USER_END + PAGE;
/// The first pages of the memory file hold no frames. They carry the list of system calls.
const LIST: u64 = CODE + 16 * PAGE;
const LIST_SIZE: u64 = 64 * PAGE;
pub const MAX_CALLS: usize = LIST_SIZE as usize / size_of::<SystemCall>() - 1;
/// The memory file, in the tracee.
pub const MEMORY: u64 = 3;
const NT_X86_XSTATE: usize = 0x202;

/// A number and six arguments.
pub type SystemCall = [u64; 7];

/// `syscall; int3`, and then a loop that pops a call's registers and makes it, until the number is 0.
const INSTRUCTIONS: [u8; 24] = [
    0x0f, 0x05, 0xcc, 0x58, 0x85, 0xc0, 0x74, 0xfa, 0x5f, 0x5e, 0x5a, 0x41, 0x5a, 0x41, 0x58, 0x41,
    0x59, 0x0f, 0x05, 0xeb, 0xee, 0, 0, 0,
];
const HEADERS: u64 = 64 + 56;

/// A static executable of just those.
fn executable() -> std::fs::File {
    let size = HEADERS + INSTRUCTIONS.len() as u64;
    let file_header = [
        0x0001_0102_464c_457f,
        0,
        0x1_003e_0002,
        CODE + HEADERS,
        64,
        0,
        0x38_0040_0000_0000,
        1,
    ];
    let segment = [0x5_0000_0001, 0, CODE, CODE, size, size, PAGE];
    let mut file = memory_file();
    let content = [file_header.as_bytes(), segment.as_bytes(), &INSTRUCTIONS].concat();
    file.write_all(&content)
        .expect("a memory file takes writes");
    file
}

pub enum Stop {
    SystemCall,
    Signal(c_int),
}

pub struct Tracee {
    pid: pid_t,
    /// As it started, with the selectors that it must keep.
    pub initial: user_regs_struct,
}

impl Tracee {
    pub fn new() -> Self {
        thread_local!(static EXECUTABLE: std::fs::File = executable());
        let path =
            EXECUTABLE.with(|file| CString::new(format!("/proc/self/fd/{}", file.as_raw_fd())));
        let (path, memory) = (path.expect("it has no zero"), machine().memory.as_raw_fd());
        let tick = libc::timeval {
            tv_sec: 0,
            tv_usec: TICK.as_micros() as _,
        };
        // SAFETY: the child makes only system calls, with valid arguments, until it is replaced.
        let pid = unsafe {
            let pid = libc::fork();
            if pid == 0 {
                libc::ptrace(libc::PTRACE_TRACEME, 0, 0, 0);
                let program = libc::open(path.as_ptr(), libc::O_RDONLY);
                let (program, memory) = (
                    libc::fcntl(program, libc::F_DUPFD, 10),
                    libc::fcntl(memory, libc::F_DUPFD, 10),
                );
                libc::dup2(memory, MEMORY as c_int);
                libc::syscall(libc::SYS_close_range, 0, MEMORY - 1, 0);
                libc::syscall(
                    libc::SYS_close_range,
                    MEMORY + 1,
                    c_uint::MAX,
                    libc::CLOSE_RANGE_CLOEXEC,
                );
                // Out of the terminal's reach, and with its stack above `USER_END`.
                libc::setsid();
                libc::personality(libc::ADDR_NO_RANDOMIZE as _);
                libc::setrlimit(
                    libc::RLIMIT_STACK,
                    &libc::rlimit {
                        rlim_cur: 1 << 20,
                        rlim_max: 1 << 20,
                    },
                );
                libc::sigprocmask(libc::SIG_SETMASK, &zeroed(), std::ptr::null_mut());
                let timer = libc::itimerval {
                    it_interval: tick,
                    it_value: tick,
                };
                libc::syscall(libc::SYS_setitimer, libc::ITIMER_PROF, &timer, 0);
                libc::fexecve(
                    program,
                    [c"libos-tracee".as_ptr(), null()].as_ptr(),
                    [null()].as_ptr(),
                );
                libc::_exit(127);
            }
            pid
        };
        assert!(pid > 0, "cannot fork");
        // SAFETY: any bytes are valid registers.
        let initial = unsafe { zeroed() };
        let mut tracee = Self { pid, initial };
        while !matches!(tracee.wait(), Stop::Signal(libc::SIGTRAP)) {
            tracee.request(libc::PTRACE_CONT, 0, 0);
        }
        tracee.request(
            libc::PTRACE_SETOPTIONS,
            0,
            (libc::PTRACE_O_EXITKILL | libc::PTRACE_O_TRACESYSGOOD) as usize,
        );
        tracee.initial = tracee.registers();
        let map_list = user_regs_struct {
            rax: libc::SYS_mmap as u64,
            rdi: LIST,
            rsi: LIST_SIZE,
            rdx: libc::PROT_READ as u64,
            r10: (libc::MAP_SHARED | libc::MAP_FIXED) as u64,
            r8: MEMORY,
            r9: 0,
            ..tracee.initial
        };
        tracee.run_own_code(map_list);
        tracee
    }

    fn request(&self, request: c_uint, address: usize, data: usize) -> c_long {
        // SAFETY: each caller passes what its request takes.
        let result = unsafe { libc::ptrace(request, self.pid, address, data) };
        assert!(
            result != -1,
            "ptrace request {request}: {}",
            std::io::Error::last_os_error()
        );
        result
    }

    fn wait(&self) -> Stop {
        let mut status = 0;
        // SAFETY: it writes only the status.
        while unsafe { libc::waitpid(self.pid, &mut status, 0) } != self.pid {}
        assert!(
            libc::WIFSTOPPED(status),
            "a tracee has ended with status {status:#x}"
        );
        match libc::WSTOPSIG(status) {
            signal if signal == libc::SIGTRAP | 0x80 => Stop::SystemCall,
            signal => Stop::Signal(signal),
        }
    }

    pub fn registers(&self) -> user_regs_struct {
        let mut registers = self.initial;
        self.request(libc::PTRACE_GETREGS, 0, &raw mut registers as usize);
        registers
    }

    fn resume(&self, request: c_uint, registers: user_regs_struct) -> Stop {
        // Or Linux might restart a system call.
        let registers = user_regs_struct {
            orig_rax: u64::MAX,
            ..registers
        };
        self.request(libc::PTRACE_SETREGS, 0, &raw const registers as usize);
        self.request(request, 0, 0);
        self.wait()
    }

    /// Linux carries out none of its system calls.
    pub fn run(&self, registers: user_regs_struct) -> Stop {
        self.resume(libc::PTRACE_SYSEMU, registers)
    }

    fn run_own_code(&self, registers: user_regs_struct) {
        let mut stop = self.resume(libc::PTRACE_CONT, registers);
        while matches!(stop, Stop::Signal(libc::SIGPROF)) {
            self.request(libc::PTRACE_CONT, 0, 0);
            stop = self.wait();
        }
        assert!(matches!(stop, Stop::Signal(libc::SIGTRAP)));
    }

    /// Has Linux carry out up to `MAX_CALLS` system calls, none of them `read`.
    pub fn execute(&self, calls: &[SystemCall]) {
        assert!(calls.len() <= MAX_CALLS);
        let list = pointer(0).cast::<SystemCall>();
        // SAFETY: the list has room for them and for its end, and nothing else uses those pages.
        unsafe {
            list.copy_from(calls.as_ptr(), calls.len());
            list.add(calls.len()).write([0; 7]);
        }
        self.run_own_code(user_regs_struct {
            rip: CODE + HEADERS + 3,
            rsp: LIST,
            ..self.initial
        });
    }

    pub fn signal_information(&self) -> libc::siginfo_t {
        // SAFETY: any bytes are valid.
        let mut information: libc::siginfo_t = unsafe { zeroed() };
        self.request(libc::PTRACE_GETSIGINFO, 0, &raw mut information as usize);
        information
    }

    /// Reads Linux's larger XSAVE area, and writes it back if `change` says so.
    fn with_xsave_area(&self, change: impl FnOnce(&mut [u64]) -> bool) {
        let mut area = [0u64; 2048];
        let mut vector = libc::iovec {
            iov_base: area.as_mut_ptr().cast(),
            iov_len: size_of_val(&area),
        };
        self.request(
            libc::PTRACE_GETREGSET,
            NT_X86_XSTATE,
            &raw mut vector as usize,
        );
        if change(&mut area) {
            vector.iov_base = area.as_mut_ptr().cast();
            self.request(
                libc::PTRACE_SETREGSET,
                NT_X86_XSTATE,
                &raw mut vector as usize,
            );
        }
    }

    pub fn read_vectors(&self, vectors: &mut VectorState) {
        self.with_xsave_area(|area| {
            area[motte_x86::xsave::HEADER] &= cpu::vector_features();
            vectors
                .0
                .copy_from_slice(&area[..size_of::<VectorState>() / 8]);
            false
        });
    }

    pub fn write_vectors(&self, vectors: &VectorState) {
        self.with_xsave_area(|area| {
            area[..vectors.0.len()].copy_from_slice(&vectors.0);
            true
        });
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        // SAFETY: it is this process's own child.
        unsafe {
            libc::kill(self.pid, libc::SIGKILL);
            libc::waitpid(self.pid, std::ptr::null_mut(), 0);
        }
    }
}
