//! One CPU's VMCSs, and the switches between them.

use core::arch::asm;
use core::cell::Cell;
use core::num::NonZeroU64;

use motte_abi::launch::LaunchError;
use motte_abi::settings::Mode;
use motte_x86::descriptors::{SystemRegisters, TrapFrame};
use motte_x86::msr::{IA32_DEBUGCTL, IA32_FEATURE_CONTROL};
use motte_x86::vmcs::{control, guest, ro};
use motte_x86::{Exception, PAGE, PhysAddr, Registers, SegmentBases, cr4, rflags};

use super::controls::{CAPABILITY_MSRS, DESCRIPTOR_TABLE_EXITING};
use super::exits::{self, event, reason};
use super::switch::GuestVmcs;
use super::unswitched::Unswitched;
use super::vmcs::{Region, Vmcs};
use super::{FIRST_ENCLAVE_VPID, LOCKED, VMX_INSIDE_SMX, VMX_OUTSIDE_SMX};
use super::{enclave, ept_pointer, primary};
use crate::cpu;
use crate::memory::Arena;
use crate::percpu::PerCpu;
use crate::percpu::interrupts::{try_read_msr, try_write_msr};
use crate::vcpu::{AnyVcpu, Context, EnclaveTables, Exit, Guest, Lifecycle, LinuxState};
use crate::vcpu::{Vcpu, VcpuConfig, ring3};

pub struct VmxVcpu {
    percpu: &'static PerCpu,
    config: VcpuConfig,
    msr_bitmap: PhysAddr,
    vmxon: Region,
    primary: GuestVmcs,
    enclave: GuestVmcs,
    /// Whose VMCS is the current one.
    current: Cell<Option<Guest>>,
    linux: Unswitched,
    /// An NMI has come, and Linux has not yet been able to take it.
    nmi_pending: bool,
    /// Of the enclave that was last set up.
    mode: Mode,
    /// Whether `enclave` is set up for GU, which changes nothing there that matters.
    is_user: bool,
}

impl VmxVcpu {
    pub(crate) fn new(
        arena: &mut Arena,
        percpu: &'static PerCpu,
        config: &VcpuConfig,
        msr_bitmap: PhysAddr,
    ) -> Result<Self, LaunchError> {
        Ok(Self {
            percpu,
            config: *config,
            msr_bitmap,
            vmxon: Region::new(arena)?,
            primary: GuestVmcs::new(Region::new(arena)?),
            enclave: GuestVmcs::new(Region::new(arena)?),
            current: Cell::new(None),
            linux: Unswitched::default(),
            nmi_pending: false,
            mode: Mode::GuestUser,
            is_user: false,
        })
    }

    fn select(&self, guest: Guest) -> Vmcs {
        // SAFETY: only `start` and the methods that follow it come here, so VMX is on.
        unsafe {
            match guest {
                _ if self.current.replace(Some(guest)) == Some(guest) => {}
                Guest::Primary => self.primary.region.vmptrld(),
                Guest::Enclave => self.enclave.region.vmptrld(),
            }
            Vmcs::current()
        }
    }

    /// # Safety
    /// [`super::check`] has passed.
    unsafe fn turn_on(&self, revision: u32) -> Result<(), LaunchError> {
        for region in [self.vmxon, self.primary.region, self.enclave.region] {
            region.set_revision(revision);
        }
        let (features, linux_cr4) = (cpu::read_msr(IA32_FEATURE_CONTROL), cpu::read_cr4());
        // SAFETY: the caller's promise. Linux's CR0 has the bits that VMX needs.
        unsafe {
            if features & LOCKED == 0 {
                cpu::write_msr(IA32_FEATURE_CONTROL, features | LOCKED | VMX_OUTSIDE_SMX);
            }
            cpu::write_cr4(linux_cr4 | cr4::VMXE);
            if !self.vmxon.vmxon() {
                cpu::write_cr4(linux_cr4);
                return Err(LaunchError::VirtualizationInUse);
            }
            self.primary.region.vmclear();
            self.enclave.region.vmclear();
        }
        Ok(())
    }

    fn run_host_user(&mut self, registers: &mut Registers, tables: &mut EnclaveTables) -> Exit {
        self.linux.save_cr2_and_dr6();
        // An exit sets the GDT's limit to 0xffff, which would let ring 3 use what follows the
        // table as descriptors. The IDT is full anyway, and the TSS's limit is ours, 0x67.
        // SAFETY: it is the table that is already loaded, and nothing holds events back under VMX.
        let event = unsafe {
            asm!("lgdt [{}]", in(reg) &self.percpu.gdt(), options(nostack, readonly));
            ring3::run(self.percpu, registers, tables)
        };
        ring3::exit_reason(self.percpu, event, |vector| {
            let vmcs = self.select(Guest::Primary);
            // VMX refuses to inject into code that has interrupts off, which no application has.
            if vmcs.read(guest::RFLAGS) & rflags::IF != 0 {
                vmcs.inject(event::VALID | u64::from(vector));
            }
        })
    }
}

impl Lifecycle for VmxVcpu {
    unsafe fn start(&mut self, linux: &LinuxState) -> Result<(), LaunchError> {
        let (controls, config) = (super::check()?, self.config);
        // SAFETY: the check has passed.
        unsafe { self.turn_on(controls.revision)? };

        let vmcs = self.select(Guest::Enclave);
        self.enclave.initialize(vmcs, controls.enclave, self.percpu);
        enclave::fix_control_registers(vmcs);

        let vmcs = self.select(Guest::Primary);
        self.primary.initialize(vmcs, controls.primary, self.percpu);
        vmcs.write(control::MSR_BITMAPS_ADDR_FULL, self.msr_bitmap.0);
        vmcs.write(control::IO_BITMAP_A_ADDR_FULL, config.port_bitmap.0);
        vmcs.write(control::IO_BITMAP_B_ADDR_FULL, config.port_bitmap.0 + PAGE);
        let eptp = ept_pointer(config.primary_root, config.nested_levels);
        vmcs.write(control::EPTP_FULL, eptp);
        // SAFETY: the caller's promise. Linux's state is saved before the host's replaces it.
        unsafe {
            primary::load(vmcs, controls.primary, linux);
            self.percpu.install(cr4::VMXE);
        }
        Ok(())
    }

    fn as_any(&mut self) -> AnyVcpu<'_> {
        AnyVcpu::Vmx(self)
    }

    fn wipe(&mut self) {
        self.select(Guest::Primary);
        // SAFETY: VMX is on.
        unsafe { self.enclave.region.vmclear() };
        self.enclave.region.wipe();
    }

    unsafe fn stop(&mut self) -> LinuxState {
        let saved = primary::Saved::read(self.select(Guest::Primary));
        // SAFETY: the caller's promise. Once Linux's IDT is loaded, no NMI reaches the host's. Its
        // handler of NMIs has its own stack, and keeps all registers.
        unsafe {
            self.primary.region.vmclear();
            asm!("vmxoff", options(nostack));
            self.primary.spec_ctrl.restore();
            saved.restore();
            if self.percpu.handlers.take_nmi() || self.nmi_pending {
                asm!("int 2");
            }
        }
        saved.linux
    }
}

impl Vcpu for VmxVcpu {
    fn run_primary(&mut self, registers: &mut Registers, flush: bool) -> Exit {
        let (vmcs, handlers) = (self.select(Guest::Primary), &self.percpu.handlers);
        self.linux.restore();
        if flush {
            vmcs.flush_tlb();
        }
        // Stepping over the last instruction of 32-bit code must wrap, or the entry would fail.
        if registers.rip >> 32 == 1 && !vmcs.context().is_64_bit {
            registers.rip &= 0xffff_ffff;
        }
        // SAFETY: the VMCS is the primary VM's, whose nested page table hides the reserved region.
        let reason =
            unsafe { (self.primary).run(vmcs, registers, handlers, &mut self.nmi_pending) };
        match reason {
            reason::NMI_WINDOW => {
                primary::inject_nmi(vmcs);
                self.nmi_pending = false;
                return Exit::Handled;
            }
            reason::CR_ACCESS if primary::shadow_cr0(vmcs, registers) => return Exit::Handled,
            reason::VMCALL => primary::end_interrupt_shadow(vmcs),
            reason::EPT_VIOLATION => primary::recover_from_ept_violation(vmcs),
            reason::EPT_MISCONFIGURATION | reason::ENTRY_FAILURE.. => {
                let qualification = vmcs.read(ro::EXIT_QUALIFICATION);
                cpu::report(format_args!(
                    "VMX cannot run Linux: exit {reason:#x}, qualification {qualification:#x}"
                ));
            }
            _ => {}
        }
        exits::decode(vmcs, reason, registers, handlers)
    }

    fn end_instruction(&mut self) -> Option<u64> {
        let vmcs = self.select(Guest::Primary);
        primary::end_interrupt_shadow(vmcs);
        Some(vmcs.read(ro::VMEXIT_INSTRUCTION_LEN))
    }

    fn read_msr(&mut self, msr: u32) -> Result<u64, Exception> {
        match msr {
            IA32_DEBUGCTL => Ok(self.select(Guest::Primary).read(guest::IA32_DEBUGCTL_FULL)),
            IA32_FEATURE_CONTROL => Ok(cpu::read_msr(msr) & !(VMX_INSIDE_SMX | VMX_OUTSIDE_SMX)),
            _ if CAPABILITY_MSRS.contains(&msr) => Err(Exception::GP),
            _ => try_read_msr(msr),
        }
    }

    fn write_msr(&mut self, msr: u32, value: u64) -> Result<(), Exception> {
        if msr != IA32_DEBUGCTL {
            // SAFETY: the monitor's policy keeps back the MSRs that host mode depends on.
            return unsafe { try_write_msr(msr, value) };
        }
        // Each exit clears the MSR, and each entry loads it from the VMCS.
        (self.select(Guest::Primary)).write(guest::IA32_DEBUGCTL_FULL, value);
        Ok(())
    }

    fn context(&self, guest: Guest) -> Context {
        self.select(guest).context()
    }

    fn inject(&mut self, guest: Guest, exception: Exception) {
        let vmcs = self.select(guest);
        if guest == Guest::Primary {
            self.linux.restore();
            primary::end_interrupt_shadow(vmcs);
        }
        exits::inject(vmcs, exception);
    }

    fn inject_interrupt(&mut self, vector: u8) {
        (self.select(Guest::Enclave)).inject(event::VALID | event::INTERRUPT | u64::from(vector));
    }

    fn missed_interrupt(&self) -> bool {
        exits::was_delivering(self.select(Guest::Enclave), event::INTERRUPT)
    }

    /// A GU-enclave's faults all exit before they reach CR2 or DR6, so Linux's can stay there.
    fn load_user(&mut self, mode: Mode, bases: SegmentBases) {
        self.mode = mode;
        if mode == Mode::HostUser {
            return ring3::load_segments(bases);
        }
        let vmcs = self.select(Guest::Enclave);
        if !core::mem::replace(&mut self.is_user, true) {
            let controls = self.enclave.controls.secondary | DESCRIPTOR_TABLE_EXITING;
            let system = SystemRegisters::without_descriptor_tables(self.config.enclave_cr3.0);
            let cr4 = self.config.enclave_cr4;
            enclave::load(vmcs, controls, 0, cr4, &system, &TrapFrame::USER);
        }
        enclave::load_data_segments(vmcs, bases);
    }

    fn load_privileged(
        &mut self,
        system: &SystemRegisters,
        frame: &TrapFrame,
        owned: u32,
        syscall_entry: Option<NonZeroU64>,
        bases: SegmentBases,
    ) {
        (self.mode, self.is_user) = (Mode::Privileged, false);
        let vmcs = self.select(Guest::Enclave);
        let (controls, cr4) = (
            self.enclave.controls.secondary,
            self.config.cr4(syscall_entry),
        );
        enclave::load(vmcs, controls, owned, cr4, system, frame);
        enclave::load_data_segments(vmcs, bases);
        (self.linux).load(frame.cr2, system.kernel_gs_base, syscall_entry);
    }

    fn run_enclave(&mut self, registers: &mut Registers, tables: &mut EnclaveTables) -> Exit {
        if self.mode == Mode::HostUser {
            return self.run_host_user(registers, tables);
        }
        let (vmcs, handlers) = (self.select(Guest::Enclave), &self.percpu.handlers);
        let eptp = ept_pointer(tables.root, self.config.nested_levels);
        vmcs.write(control::EPTP_FULL, eptp);
        vmcs.write(control::VPID, FIRST_ENCLAVE_VPID + tables.asid);
        if core::mem::take(&mut tables.needs_flush) {
            vmcs.flush_tlb();
        }
        // SAFETY: the VMCS is the enclave's, whose nested page table holds only its own pages, its
        // linear page table and Linux's memory.
        let reason =
            unsafe { (self.enclave).run(vmcs, registers, handlers, &mut self.nmi_pending) };
        let exit = exits::decode(vmcs, reason, registers, handlers);
        // A rejected entry leaves its event behind, and any exit may leave the other two.
        vmcs.inject(0);
        vmcs.write(guest::INTERRUPTIBILITY_STATE, 0u32);
        vmcs.write(guest::PENDING_DBG_EXCEPTIONS, 0u64);
        exit
    }

    fn enclave_bases(&self) -> SegmentBases {
        if self.mode == Mode::HostUser {
            return cpu::read_bases();
        }
        let vmcs = self.select(Guest::Enclave);
        let (fs, gs) = (vmcs.read(guest::FS_BASE), vmcs.read(guest::GS_BASE));
        SegmentBases { fs, gs }
    }

    fn system_registers(&self) -> SystemRegisters {
        enclave::system_registers(self.select(Guest::Enclave))
    }

    fn trap_frame(&self) -> TrapFrame {
        enclave::trap_frame(self.select(Guest::Enclave))
    }
}
