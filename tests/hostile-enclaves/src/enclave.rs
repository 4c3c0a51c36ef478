//! Lays out the enclave, and calls it with ENCLU.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use motte_abi::ioctl::{self, EnclaveConfigure};
use motte_abi::leaf;
use motte_abi::settings::{Mode, SignedSettings};
use motte_abi::sgx::{Attributes, PageType, Rights, SecInfo, Secs, Tcs};
use motte_bare_enclave::{Builder, Page, control, open};
use zerocopy::{FromZeros, IntoBytes};

use crate::payload::{CODE, Routine};

pub const BASE: u64 = 0x1_0000;
const SIZE: u64 = 0x8000;
pub const TCS_OFFSET: u64 = 0x1000;
const SSA_OFFSET: u64 = 0x2000;
/// The stack is the other end of this page.
pub const SECRET_OFFSET: u64 = 0x3000;
pub const TABLE_OFFSET: u64 = 0x4000;
pub const SECRET: u64 = 0x5ec2_e75e_c2e7_5ec2;

/// The application's memory, which is the marshalling buffer in mode P.
static SHARED: Page<AtomicU64> = Page(AtomicU64::new(0));
const NO_FAULT: u64 = u64::MAX;
static VECTOR: AtomicU64 = AtomicU64::new(NO_FAULT);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Returned(u64),
    /// With the vector that Linux saw.
    Faulted(u8),
}

pub struct Enclave {
    base: u64,
    _device: File,
}

extern "C" fn on_signal(signal: i32, _: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    if signal == libc::SIGALRM {
        return SHARED.0.store(1, SeqCst);
    }
    // SAFETY: Linux passes a valid context.
    let registers = unsafe { &mut (*context).uc_mcontext.gregs };
    let register = |name: i32| registers[name as usize];
    let is_at_aep = register(libc::REG_RAX) == leaf::ERESUME.into()
        && register(libc::REG_RIP) == register(libc::REG_RCX);
    assert!(is_at_aep, "signal {signal} outside the enclave");
    VECTOR.store(register(libc::REG_TRAPNO) as u64, SeqCst);
    registers[libc::REG_RIP as usize] += leaf::HypercallInstruction::LENGTH as i64;
}

pub fn catch_signals() {
    for signal in [
        libc::SIGALRM,
        libc::SIGSEGV,
        libc::SIGILL,
        libc::SIGBUS,
        libc::SIGTRAP,
    ] {
        // SAFETY: zero is a valid `sigaction`, and the handler has the SA_SIGINFO signature.
        unsafe {
            let action = libc::sigaction {
                sa_sigaction: on_signal as *const () as usize,
                sa_flags: libc::SA_SIGINFO | libc::SA_RESTART,
                ..std::mem::zeroed()
            };
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

/// The address of a word that becomes 1 when a timer has interrupted this thread.
pub fn word_set_by_timer() -> u64 {
    SHARED.0.store(0, SeqCst);
    let time = |tv_usec| libc::timeval { tv_sec: 0, tv_usec };
    let timer = libc::itimerval {
        it_interval: time(0),
        it_value: time(30_000),
    };
    // SAFETY: the structure is valid.
    unsafe { libc::setitimer(libc::ITIMER_REAL, &timer, ptr::null_mut()) };
    SHARED.0.as_ptr() as u64
}

impl Enclave {
    pub fn new(mode: Mode, base: u64) -> Self {
        let device = open(ioctl::ENCLAVE_DEVICE);
        let attributes = Attributes {
            flags: Attributes::MODE64BIT,
            xfrm: Attributes::XFRM_LEGACY,
        };
        let secs = Secs {
            size: SIZE,
            base,
            ssa_frame_size: 1,
            attributes,
            ..Secs::new_zeroed()
        };
        let mut builder = Builder::create(&device, &secs);
        if mode == Mode::Privileged {
            let mut requested = EnclaveConfigure {
                buffer: SHARED.0.as_ptr() as u64,
                buffer_size: 4096,
                ..Default::default()
            };
            control(&device, ioctl::ENCLAVE_CONFIGURE, &mut requested).unwrap();
        }

        let tcs = Tcs {
            ossa: SSA_OFFSET,
            nssa: 1,
            ..Tcs::default()
        };
        let data = SecInfo::new(PageType::Reg, Rights::READ | Rights::WRITE);
        let pages: [(u64, SecInfo, &[u8]); 5] = [
            (
                0,
                SecInfo::new(PageType::Reg, Rights::READ | Rights::EXECUTE),
                &CODE,
            ),
            (
                TCS_OFFSET,
                SecInfo::new(PageType::Tcs, Rights::empty()),
                tcs.as_bytes(),
            ),
            (SSA_OFFSET, data, &[]),
            (SECRET_OFFSET, data, SECRET.as_bytes()),
            (TABLE_OFFSET, data, &[]),
        ];
        for (offset, secinfo, content) in pages {
            builder.add(offset, secinfo, content);
        }
        let signed = SignedSettings {
            mode: Some(mode),
            ..SignedSettings::default()
        };
        builder.init(signed.to_sw_defined()).unwrap();
        let (address, rights) = (
            (base + TCS_OFFSET) as *mut libc::c_void,
            libc::PROT_READ | libc::PROT_WRITE,
        );
        let flags = libc::MAP_SHARED | libc::MAP_FIXED_NOREPLACE;
        let (size, file) = (SIZE as usize / 2, device.as_raw_fd());
        // SAFETY: the mapping replaces nothing.
        let start = unsafe { libc::mmap(address, size, rights, flags, file, 0) };
        assert_eq!(start, address);
        Self {
            base,
            _device: device,
        }
    }

    pub fn call(&self, routine: Routine, argument: u64) -> Outcome {
        match enter(self.base + TCS_OFFSET, routine.offset, argument, [0; 4]) {
            Ok(registers) => Outcome::Returned(registers.rdx),
            Err(vector) => Outcome::Faulted(vector),
        }
    }
}

/// Those in which an enclave returns its results.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    pub rdx: u64,
    pub rsi: u64,
    pub r8_to_r11: [u64; 4],
}

/// EENTER, with RDX at 0. An error is the vector that Linux saw.
pub fn enter(tcs: u64, rdi: u64, mut rsi: u64, r8_to_r11: [u64; 4]) -> Result<Registers, u8> {
    let [mut r8, mut r9, mut r10, mut r11] = r8_to_r11;
    let rdx;
    VECTOR.store(NO_FAULT, SeqCst);
    // SAFETY: RBP survives any exit, and leads back to everything else that must.
    unsafe {
        std::arch::asm!(
            "sub rsp, 128", "push rbx", "push rbp", "pushfq", "mov rbp, rsp",
            "mov rbx, r12", "lea rcx, [rip + 2f]",
            "2: enclu",
            "mov rsp, rbp", "popfq", "pop rbp", "pop rbx", "add rsp, 128",
            in("eax") leaf::EENTER, in("rdi") rdi, inout("rsi") rsi, inout("rdx") 0u64 => rdx,
            inout("r8") r8, inout("r9") r9, inout("r10") r10, inout("r11") r11,
            inout("r12") tcs => _, out("r13") _, out("r14") _, out("r15") _,
            clobber_abi("sysv64"),
        );
    }
    let r8_to_r11 = [r8, r9, r10, r11];
    match VECTOR.load(SeqCst) {
        NO_FAULT => Ok(Registers {
            rdx,
            rsi,
            r8_to_r11,
        }),
        vector => Err(vector as u8),
    }
}

impl Drop for Enclave {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the mapping.
        unsafe {
            libc::munmap(
                (self.base + TCS_OFFSET) as *mut libc::c_void,
                SIZE as usize / 2,
            )
        };
    }
}
