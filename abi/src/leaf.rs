//! What an application and an enclave ask of the monitor: the leaves of ENCLU.
//!
//! The leaf is in EAX, and SGX's leaves take and return what the SDM says. In
//! particular an asynchronous exit arrives at the AEP with RAX = ERESUME, RBX = the
//! TCS and RCX = the AEP, and an exception reaches the application as a signal there.
//!
//! With `buffer` host memory, EEXIT ignores RBX: it returns to the instruction after
//! the EENTER, with the RBX, RSP, RBP and R12 to R15 that the EENTER saw. Any other
//! access outside the enclave is a page fault with [`PF_SGX`].

/// Three bytes that call the monitor. Each instruction works everywhere and leads to the same
/// code, but one is faster, because the monitor need not read the instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum HypercallInstruction {
    Enclu = 0,
    Vmmcall = 1,
    Vmcall = 2,
}

impl HypercallInstruction {
    pub const LENGTH: u64 = 3;
    pub const ENCLU: [u8; 3] = [0x0f, 0x01, 0xd7];

    pub const fn from_opcode(opcode: [u8; 3]) -> Option<Self> {
        match opcode {
            Self::ENCLU => Some(Self::Enclu),
            [0x0f, 0x01, 0xd9] => Some(Self::Vmmcall),
            [0x0f, 0x01, 0xc1] => Some(Self::Vmcall),
            _ => None,
        }
    }
}

/// The CPUID leaf that shows the monitor to an application: EAX is the fastest [`HypercallInstruction`],
/// and EBX, ECX and EDX spell [`CPUID_SIGNATURE`].
pub const CPUID_LEAF: u32 = 0x4000_ff00;
pub const CPUID_SIGNATURE: [u8; 12] = *b"MotteMonitor";

/// The bit of a page fault's error code that says that SGX's rules refused the access.
pub const PF_SGX: u32 = 1 << 15;

pub const EREPORT: u32 = 0;
pub const EGETKEY: u32 = 1;
pub const EENTER: u32 = 2;
pub const ERESUME: u32 = 3;
pub const EEXIT: u32 = 4;
pub const EACCEPT: u32 = 5;
pub const EMODPE: u32 = 6;
pub const EACCEPTCOPY: u32 = 7;

/// Inside an enclave. Returns the fastest [`HypercallInstruction`] in RAX, the
/// [`ReportedSettings`](crate::settings::ReportedSettings) in EBX, and the marshalling
/// buffer's address and size in RCX and RDX.
pub const SETTINGS: u32 = 0x4d00;

/// Inside a P-enclave. From now on, the exceptions whose bits are set in EBX go to this
/// thread's own IDT, with no exit; a vector outside [`OWNABLE_EXCEPTIONS`] raises #GP.
/// A thread that owns #UD must use the fastest instruction, since the others are #UD to the CPU.
pub const OWN_EXCEPTIONS: u32 = 0x4d01;

/// Inside a P-enclave. Returns in RBX and RCX the physical addresses, as the enclave's own
/// page tables name them, of the enclave's base and of the marshalling buffer, and in RDX
/// the number of asynchronous exits that this thread has made.
pub const PRIVILEGED_INFO: u32 = 0x4d02;

/// Inside an enclave. Gives the RDX regular pages from RCX, at most [`PROTECT_BATCH`], the rights
/// in RBX, which may hold [`CONSENT`]. Linux takes no part.
///
/// RAX returns 0, or `NotTracked` if another thread is inside: that one can keep the old rights
/// until it next enters. EACCEPT of such a page fails until an EMODPR has done the TLB shootdown.
/// For a resident enclave, that EMODPR must name all rights.
pub const PROTECT: u32 = 0x4d03;
pub const PROTECT_BATCH: u64 = 512;
/// Lets Linux use EMODT on the page, though the enclave is resident.
pub const CONSENT: u64 = 1 << 3;

/// Inside an enclave. From now on, the exceptions whose bits are set in RBX make no asynchronous
/// exit. The monitor fills in the [`FaultRecord`] at RDX, and this thread goes on at RCX with DF
/// and AC clear. Both lie in the enclave, the record within a page, and the vectors are among
/// [`OWNABLE_EXCEPTIONS`], or the leaf raises #GP.
///
/// These exit all the same: any exception with CSSA above 0, with DBGOPTIN, with the record still
/// in use, or in a P-enclave outside ring 0 or with another FS base than now; a page fault outside
/// the enclave's range; and a fault on a missing page,
/// unless the enclave is resident and the access was not a leaf's.
pub const DELIVER_EXCEPTIONS: u32 = 0x4d04;

/// Inside a P-enclave. Executes CPUID for the leaf in EBX and the subleaf in ECX, with the enclave's
/// XCR0, and returns its four registers in RAX, RBX, RCX and RDX. OSPKE follows this thread's CR4.
/// Linux has no say in the answer, except by choosing the CPU.
///
/// It describes the CPU, so it can name features that an enclave cannot use, such as XSAVES and WAITPKG.
pub const CPUID: u32 = 0x4d05;

/// Inside a P-enclave, for a thread that runs programs in ring 3. From now on SYSCALL enters ring 0 at
/// RBX, with the bits of [`SYSCALL_FLAGS_MASK`] clear. It and SYSRET use the selectors of
/// `motte_x86::descriptors`. CR4 loses PKE, and gains those of SMEP, SMAP and PCIDE that the CPU has.
/// Raises #GP if RBX is 0 or not canonical, or if the low 12 bits of CR3 are not zero.
///
/// The thread must be on page tables of its own by then: the monitor's have only user pages, which SMEP
/// keeps ring 0 from running. A later EENTER starts on the CR3 of the last exit, and with the caller's AC.
pub const ENABLE_SYSCALL: u32 = 0x4d06;
/// TF, IF, DF, IOPL, NT, RF and AC.
pub const SYSCALL_FLAGS_MASK: u64 = 0x5_7700;

/// Inside a P-enclave. From now on, an ERESUME of this thread into ring 3 delivers the vector in RBX
/// through the thread's IDT, as an interrupt without an error code, before ring 3 runs an instruction.
/// The vector is from 32 to 255, or 0 for none; any other raises #GP. Ring 0 is never interrupted; it
/// can see in its SSA frame that it has been outside.
pub const SET_UPCALL: u32 = 0x4d07;

/// Inside a P-enclave. With RCX = [`FLUSH_REQUEST`], makes the thread whose TCS is at RBX flush its TLB,
/// for every PCID, before it next runs after an exit. With [`FLUSH_QUERY`] it only asks. Each leaf is
/// such an exit, so threads can wait for each other, and a thread can name itself.
///
/// RAX returns 0 once that thread can use no translation from before the last request, or else
/// `NotTracked`: it is still inside, until an interrupt comes. Any other RCX raises #GP, and so does an
/// RBX that is not a page of the enclave's range. A page that is not a TCS raises #PF.
pub const FLUSH_TLB: u32 = 0x4d08;
pub const FLUSH_QUERY: u64 = 0;
pub const FLUSH_REQUEST: u64 = 1;

/// Inside an enclave. EACCEPT for the RDX pages from RCX, at most [`PROTECT_BATCH`]. RBX holds a page
/// type and rights, as SECINFO.FLAGS does, and no other bit. With PT_REG each page must be pending, and
/// gets those rights; with PT_TRIM and no rights, each must have been trimmed. Any other RBX raises #GP,
/// and a page that is missing or outside the enclave faults as for EACCEPT.
///
/// RAX returns 0 if all were accepted, or else `PageAttributesMismatch`. It accepts all or none.
pub const ACCEPT_PAGES: u32 = 0x4d09;

crate::plain_data! {
    /// An exception for [`DELIVER_EXCEPTIONS`], with the registers that its delivery changes or needs.
    pub struct FaultRecord: 48 {
        pub rax: u64,
        pub rip: u64,
        pub rflags: u64,
        /// As in GPRSGX, whatever the MISCSELECT. The record is in use until this is cleared.
        pub exit_info: u64,
        pub error_code: u64,
        pub address: u64,
    }
}

/// #DE, #BP, #OF, #BR, #UD, #NM, #TS, #NP, #SS, #GP, #PF, #MF and #XM. #DB and #AC stay
/// with the monitor because their delivery can loop inside the CPU with interrupts off.
pub const OWNABLE_EXCEPTIONS: u32 = 0b1001_0111_1100_1111_1001;
