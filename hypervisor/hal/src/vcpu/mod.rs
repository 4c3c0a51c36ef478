//! One interface to SVM and VMX.
//!
//! Each CPU has two guests, each with a VMCB or VMCS of its own: the primary VM, which is Linux, and
//! whichever enclave is running. A HU-enclave takes the second one's place without being a guest: it
//! runs in ring 3 of host mode, and its "exits" come through the host's IDT.

mod linux;
mod ring3;
pub mod svm;
pub mod vmx;

use core::num::NonZeroU64;

use motte_abi::launch::{LaunchError, Range};
use motte_abi::leaf::{HypercallInstruction, SYSCALL_FLAGS_MASK};
use motte_abi::settings::Mode;
use motte_x86::descriptors::{STAR, SystemRegisters, TrapFrame};
use motte_x86::{Access, Exception, Format, GuestPhysAddr, PhysAddr, Registers, SegmentBases};

use crate::cpu::Port;
pub(crate) use linux::LinuxState;
pub use ring3::pcid_bits;

/// One CPU's two guests. Holding it shows that the code runs on that CPU, in host mode.
pub trait Vcpu {
    /// Runs Linux until it exits. It first gets any event that its last exit cut short, and any NMI
    /// that the host has taken. `flush` drops its translations from the TLB.
    fn run_primary(&mut self, registers: &mut Registers, flush: bool) -> Exit;

    /// Ends the interrupt shadow of the instruction with which Linux exited, and returns that
    /// instruction's length if the hardware gives it.
    fn end_instruction(&mut self) -> Option<u64>;

    /// RDMSR on behalf of Linux. To it, virtualization looks locked off by the firmware.
    fn read_msr(&mut self, msr: u32) -> Result<u64, Exception>;

    /// WRMSR on behalf of Linux. The caller keeps back the MSRs that host mode depends on.
    fn write_msr(&mut self, msr: u32, value: u64) -> Result<(), Exception>;

    /// The guest's mode at its last exit. A HU-enclave is no guest, and has none.
    fn context(&self, guest: Guest) -> Context;

    /// The guest gets the exception through its own IDT when it next runs. Not for a HU-enclave.
    fn inject(&mut self, guest: Guest, exception: Exception);

    /// The P-enclave that was set up gets an interrupt through its own IDT before its next
    /// instruction. It must run next, and with RFLAGS.IF set.
    fn inject_interrupt(&mut self, vector: u8);

    /// Whether a P-enclave's last exit, which was no hypercall, kept it from getting that interrupt.
    fn missed_interrupt(&self) -> bool;

    /// Sets up an enclave in mode GU or HU: ring 3, no descriptor tables of its own, and an exit for
    /// every exception. The bases are canonical.
    fn load_user(&mut self, mode: Mode, bases: SegmentBases);

    /// Sets up an enclave in mode P. The exceptions in `owned` go to its own IDT. With a
    /// `syscall_entry`, which is canonical, it has SYSCALL and [`VcpuConfig::kernel_cr4`].
    fn load_privileged(
        &mut self,
        system: &SystemRegisters,
        frame: &TrapFrame,
        owned: u32,
        syscall_entry: Option<NonZeroU64>,
        bases: SegmentBases,
    );

    /// Runs the enclave that was set up until it exits. Interrupts exit whatever its RFLAGS.IF is. An
    /// event that an exit cuts short is dropped: an exception comes from an instruction, which runs again.
    fn run_enclave(&mut self, registers: &mut Registers, tables: &mut EnclaveTables) -> Exit;

    fn enclave_bases(&self) -> SegmentBases;

    /// With the registers and the bases, this and `trap_frame` hold all that a P-enclave can change.
    /// It cannot write CR0, CR4, EFER or another MSR.
    fn system_registers(&self) -> SystemRegisters;

    fn trap_frame(&self) -> TrapFrame;
}

/// The monitor's run loop is compiled for each, so that a world switch needs no indirect call.
pub enum AnyVcpu<'a> {
    Svm(&'a mut svm::SvmVcpu),
    Vmx(&'a mut vmx::VmxVcpu),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guest {
    Primary,
    Enclave,
}

/// Why a guest or a HU-enclave stopped. RIP is at the instruction, which has had no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// VMMCALL or VMCALL, whichever this CPU has. Its interrupt shadow, if it had one, has ended.
    Hypercall,
    /// Not yet delivered. An instruction that the guest may not use arrives as #UD or #GP,
    /// and so does an enclave's INT3.
    Exception(Exception),
    /// An interrupt or NMI waits for Linux, which gets it when it next runs.
    Interrupt,
    NestedPageFault(GuestPhysAddr, Access),
    Cpuid,
    ReadMsr,
    WriteMsr,
    /// Linux takes this exit only on VMX.
    Xsetbv,
    /// IN or OUT. Their string forms raise #GP instead.
    Io(IoInstruction),
    /// A triple fault, a state that the CPU refuses to run, or a #GP in the delivery of an enclave's
    /// exception. No interrupt can come before a delivery, so trying again could hold the CPU for ever.
    Shutdown,
    /// Nothing is left for the monitor to do.
    Handled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IoInstruction {
    pub port: Port,
    pub is_write: bool,
    pub length: u8,
}

/// The mode that a guest was in when it exited.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    pub cpl: u8,
    pub is_64_bit: bool,
    pub cr3: u64,
    pub cr4: u64,
}

impl Context {
    /// 64-bit code of ring 0.
    pub const fn is_kernel(self) -> bool {
        self.cpl == 0 && self.is_64_bit
    }
}

/// An enclave's address space, as the hardware sees it.
#[derive(Clone, Copy, Debug)]
pub struct EnclaveTables {
    /// The root of the nested page table. For a HU-enclave it is CR3, and must share the monitor's upper half.
    pub root: PhysAddr,
    /// Below [`Extension::asids`]. It becomes an ASID, a VPID or a PCID that nothing else uses.
    pub asid: u32,
    /// The next run first drops every translation of this ASID and this root, and clears this.
    pub needs_flush: bool,
}

/// What this machine's virtualization extension, SVM or VMX, offers.
#[derive(Clone, Copy)]
pub struct Extension {
    pub name: &'static str,
    /// VMMCALL or VMCALL, whichever exits from a guest without a #UD.
    pub hypercall: HypercallInstruction,
    /// How many ASIDs or VPIDs are left for enclaves.
    pub asids: u32,
    pub nested_format: Format,
    pub nested_levels: u32,
    /// The bits of an entry that gives all of a range to the primary VM, or `None` if the range
    /// needs smaller pages. A single page never does.
    pub primary_page: fn(Range) -> Option<u64>,
}

/// What the monitor chooses for all vCPUs.
#[derive(Clone, Copy)]
pub struct VcpuConfig {
    pub primary_root: PhysAddr,
    pub nested_levels: u32,
    /// Three pages with a bit for each port, which makes Linux's accesses to it exit.
    pub port_bitmap: PhysAddr,
    /// A GU-enclave's CR3.
    pub enclave_cr3: GuestPhysAddr,
    pub enclave_cr4: u64,
    /// Takes its place for a P-enclave's thread that has SYSCALL.
    pub kernel_cr4: u64,
}

impl VcpuConfig {
    fn cr4(&self, syscall_entry: Option<NonZeroU64>) -> u64 {
        syscall_entry.map_or(self.enclave_cr4, |_| self.kernel_cr4)
    }
}

/// STAR, LSTAR, CSTAR and FMASK, for a P-enclave whose SYSCALL leads to `entry`.
const fn syscall_msrs(entry: NonZeroU64) -> [u64; 4] {
    [STAR, entry.get(), entry.get(), SYSCALL_FLAGS_MASK]
}

/// How a CPU comes under the monitor and leaves it again.
pub(crate) trait Lifecycle: Vcpu + Send {
    /// Turns virtualization on, makes `linux` the primary VM and installs the host's descriptor
    /// tables. On failure the CPU is as it was.
    ///
    /// # Safety
    /// `linux` is this CPU's state, and interrupts are off.
    unsafe fn start(&mut self, linux: &LinuxState) -> Result<(), LaunchError>;

    fn as_any(&mut self) -> AnyVcpu<'_>;

    /// Erases what the last GU- or P-enclave left. None runs afterwards.
    fn wipe(&mut self);

    /// Turns virtualization off, and loads the primary VM's state into the CPU, but for CR4 and what
    /// IRET loads.
    ///
    /// # Safety
    /// No secret is left, and the caller goes on to return to Linux.
    unsafe fn stop(&mut self) -> LinuxState;
}
