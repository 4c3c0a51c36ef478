//! One CPU's VMCBs, and the switches between them.

use core::arch::asm;
use core::mem::{replace, take};
use core::num::NonZeroU64;

use motte_abi::launch::LaunchError;
use motte_abi::settings::Mode;
use motte_x86::descriptors::{Segment, SystemRegisters, TrapFrame};
use motte_x86::{DR6_CLEAR, DR7_CLEAR, Exception, PhysAddr, Registers, SegmentBases};
use motte_x86::{cr0, efer, msr, vector};
use zerocopy::FromZeros;

use super::switch::VmcbPage;
use super::vmcb::{INVLPGB_ENABLE, NP_ENABLE, V_INTR_MASKING, event, exit, intercepts};
use super::vmcb::{V_IGN_TPR, V_INTR_VECTOR_SHIFT, V_IRQ};
use super::{FEATURE_LEAF, FIRST_ENCLAVE_ASID, PRIMARY_ASID, VM_CR, VM_HSAVE_PA, tlb_control};
use super::{VM_CR_DIS_A20M, VM_CR_LOCK, VM_CR_R_INIT, VM_CR_SVMDIS};
use crate::cpu::speculation::{self, GuestSpecCtrl, Mitigations, SPEC_CTRL};
use crate::cpu::{self, bit, cpuid};
use crate::memory::Arena;
use crate::percpu::PerCpu;
use crate::percpu::interrupts::{try_read_msr, try_write_msr};
use crate::vcpu::{AnyVcpu, Context, EnclaveTables, Exit, Guest, Lifecycle, LinuxState};
use crate::vcpu::{Vcpu, VcpuConfig, ring3, syscall_msrs};

/// Nobody below the monitor may virtualize, or drop dirty cache lines.
const ALWAYS: u64 = intercepts(&[exit::CPUID, exit::MSR, exit::IOIO, exit::SHUTDOWN])
    | intercepts(&[exit::VMRUN, exit::VMMCALL, exit::SKINIT, exit::INVLPGA])
    | intercepts(&[exit::VMLOAD, exit::VMSAVE, exit::STGI, exit::CLGI])
    | intercepts(&[exit::INVD]);
/// No enclave may hold the CPU, or change or observe what is Linux's.
const PRIVILEGED: u64 = ALWAYS
    | intercepts(&[exit::INTR, exit::NMI, exit::HLT, exit::MONITOR, exit::MWAIT])
    | intercepts(&[exit::WBINVD, exit::XSETBV, exit::RSM, exit::TASK_SWITCH])
    | intercepts(&[exit::RDPMC, exit::RDPRU]);
/// SGX forbids these, and ring 3 could otherwise use them.
const USER: u64 = PRIVILEGED
    | intercepts(&[exit::IDTR_READ, exit::GDTR_READ])
    | intercepts(&[exit::LDTR_READ, exit::TR_READ]);

/// Through an uncached mapping, a P-enclave would read what a page's last owner left in DRAM.
const ALL_WRITE_BACK: u64 = 0x0606_0606_0606_0606;
const XSS: u32 = 0xda0;

pub struct SvmVcpu {
    percpu: &'static PerCpu,
    config: VcpuConfig,
    primary: VmcbPage,
    enclave: VmcbPage,
    /// Only for VMLOAD. It is in force whenever the monitor runs, so that the host's handlers never
    /// use a guest's TSS.
    host: VmcbPage,
    host_save_area: PhysAddr,
    user_registers: SystemRegisters,
    /// Linux's state until it has run. A rejected VMRUN may spoil the VMCB's copy.
    at_launch: Option<LinuxState>,
    has_flush_by_asid: bool,
    has_nrip: bool,
    has_xss: bool,
    /// Whether VMRUN switches SPEC_CTRL. The host's bits then apply on top of the guest's.
    switches_spec_ctrl: bool,
    linux_spec_ctrl: GuestSpecCtrl,
    mitigations: Mitigations,
    /// Of the enclave that was last set up.
    mode: Mode,
    /// Whether `enclave` is set up for GU, which changes nothing there that matters.
    is_user: bool,
    /// What `enclave` is set up for.
    syscall_entry: Option<NonZeroU64>,
    /// At an enclave's last exit that was not a hypercall.
    missed_interrupt: bool,
}

impl SvmVcpu {
    pub(crate) fn new(
        arena: &mut Arena,
        percpu: &'static PerCpu,
        config: &VcpuConfig,
        msr_bitmap: PhysAddr,
    ) -> Result<Self, LaunchError> {
        let features = cpuid(FEATURE_LEAF, 0).edx;
        let mut primary = VmcbPage::new(arena)?;
        primary.intercept(ALWAYS);
        primary.intercept_exceptions = 1 << vector::UD | 1 << vector::SX;
        (primary.iopm_base_pa, primary.msrpm_base_pa) = (config.port_bitmap, msr_bitmap);
        (primary.guest_asid, primary.n_cr3) = (PRIMARY_ASID, config.primary_root);
        // INVLPGB then flushes the guest's own ASID, which is Linux's on every CPU.
        primary.nested_control = NP_ENABLE | (INVLPGB_ENABLE * u64::from(bit(features, 24)));

        let mut enclave = VmcbPage::new(arena)?;
        let deny_all = arena.frames(3, u64::MAX)?.base;
        (enclave.iopm_base_pa, enclave.msrpm_base_pa) = (deny_all, deny_all);
        enclave.intercept_cr_reads = 1 << 8;
        enclave.intercept_cr_writes = 1 << 0 | 1 << 4 | 1 << 8;
        enclave.intercept_dr = u32::MAX;
        enclave.v_intr = V_INTR_MASKING;
        enclave.nested_control = NP_ENABLE;
        (enclave.cr0, enclave.cr4) = (cr0::LONG_MODE, config.enclave_cr4);
        (enclave.efer, enclave.g_pat) = (efer::LONG_MODE | efer::SVME, ALL_WRITE_BACK);
        (enclave.dr6, enclave.dr7) = (DR6_CLEAR, DR7_CLEAR);

        Ok(Self {
            percpu,
            config: *config,
            primary,
            enclave,
            host: VmcbPage::new(arena)?,
            host_save_area: arena.frames(1, 0)?.base,
            user_registers: SystemRegisters::without_descriptor_tables(config.enclave_cr3.0),
            at_launch: None,
            has_flush_by_asid: bit(features, 6),
            has_nrip: bit(features, 3),
            has_xss: bit(cpuid(0xd, 1).eax, 3),
            switches_spec_ctrl: bit(features, 20),
            linux_spec_ctrl: GuestSpecCtrl::default(),
            mitigations: Mitigations::choose(&cpuid, &cpu::read_msr),
            mode: Mode::GuestUser,
            is_user: false,
            syscall_entry: None,
            missed_interrupt: false,
        })
    }

    /// Without EFER.SCE, no instruction of an enclave uses the four MSRs.
    #[cold]
    fn set_syscall_entry(&mut self, entry: Option<NonZeroU64>) {
        let vmcb = &mut *self.enclave;
        vmcb.efer = efer::LONG_MODE | efer::SVME | entry.map_or(0, |_| efer::SCE);
        vmcb.syscall_msrs = entry.map_or([0; 4], syscall_msrs);
        (vmcb.cr4, self.syscall_entry) = (self.config.cr4(entry), entry);
    }

    #[inline(always)]
    fn run_host_user(&mut self, registers: &mut Registers, tables: &mut EnclaveTables) -> Exit {
        // SAFETY: IF is clear, and the host's handlers cope with an NMI or #SX in the monitor.
        let event = unsafe {
            asm!("stgi", options(nostack));
            let event = ring3::run(self.percpu, registers, tables);
            asm!("clgi", options(nostack));
            event
        };
        let inject = |vector| self.primary.eventinj = event::VALID | u64::from(vector);
        ring3::exit_reason(self.percpu, event, inject)
    }
}

impl Lifecycle for SvmVcpu {
    unsafe fn start(&mut self, linux: &LinuxState) -> Result<(), LaunchError> {
        super::check()?;
        let vmcb = &mut *self.primary;
        (vmcb.cr0, vmcb.cr2, vmcb.cr3, vmcb.cr4) = (linux.cr0, linux.cr2, linux.cr3, linux.cr4);
        (vmcb.dr6, vmcb.dr7) = (linux.dr6, linux.dr7);
        (vmcb.efer, vmcb.g_pat) = (linux.efer | efer::SVME, linux.pat);
        (vmcb.gdtr, vmcb.idtr) = (linux.gdtr, linux.idtr);
        (vmcb.cs, vmcb.ss) = (Segment::code(linux.cs), Segment::stack(linux.ss));
        (vmcb.ds.selector, vmcb.es.selector) = (linux.ds, linux.es);
        self.at_launch = Some(*linux);
        // SAFETY: the caller's promise. The save area is the monitor's, and VMSAVE keeps Linux's
        // state before the host's replaces it.
        unsafe {
            cpu::write_msr(msr::IA32_EFER, vmcb.efer | self.mitigations.efer);
            asm!("clgi", options(nostack));
            cpu::write_msr(VM_HSAVE_PA, self.host_save_area.0);
            self.primary.vmsave();
            self.percpu.install(0);
            self.host.vmsave();
            // Only the host's IDT survives a #GP, and some CPUs reserve the second bit.
            for guard in [VM_CR_R_INIT, VM_CR_DIS_A20M] {
                let _ = try_write_msr(VM_CR, cpu::read_msr(VM_CR) | guard);
            }
            if self.switches_spec_ctrl {
                self.primary.spec_ctrl = try_read_msr(SPEC_CTRL).unwrap_or(0);
                let _ = try_write_msr(SPEC_CTRL, self.mitigations.spec_ctrl);
            }
        }
        (self.host.sysenter_cs, self.host.kernel_gs_base) = (0, 0);
        Ok(())
    }

    fn as_any(&mut self) -> AnyVcpu<'_> {
        AnyVcpu::Svm(self)
    }

    fn wipe(&mut self) {
        self.enclave.zero();
    }

    unsafe fn stop(&mut self) -> LinuxState {
        let vmcb = &*self.primary;
        let linux = self.at_launch.unwrap_or(LinuxState {
            cr0: vmcb.cr0,
            cr2: vmcb.cr2,
            cr3: vmcb.cr3,
            cr4: vmcb.cr4,
            dr6: vmcb.dr6,
            dr7: vmcb.dr7,
            efer: vmcb.efer & !efer::SVME,
            pat: vmcb.g_pat,
            gdtr: vmcb.gdtr,
            idtr: vmcb.idtr,
            cs: vmcb.cs.selector,
            ss: vmcb.ss.selector,
            ds: vmcb.ds.selector,
            es: vmcb.es.selector,
        });
        let vm_cr = cpu::read_msr(VM_CR) & !(VM_CR_R_INIT | VM_CR_DIS_A20M);
        // SAFETY: the caller's promise. Linux's handlers can run before GIF is set.
        unsafe {
            if self.switches_spec_ctrl {
                let _ = try_write_msr(SPEC_CTRL, vmcb.spec_ctrl);
            }
            self.linux_spec_ctrl.restore();
            linux.restore();
            self.primary.vmload();
            cpu::write_msr(VM_CR, vm_cr);
            cpu::write_msr(VM_HSAVE_PA, 0);
            asm!("stgi", options(nostack));
            cpu::write_msr(msr::IA32_EFER, linux.efer);
        }
        linux
    }
}

impl Vcpu for SvmVcpu {
    #[inline(always)]
    fn run_primary(&mut self, registers: &mut Registers, flush: bool) -> Exit {
        // A real NMI is masked until Linux's IRET, which an injected one would not be.
        if self.percpu.handlers.take_nmi() {
            self.percpu.apic.send_nmi_to_self();
        }
        self.primary.tlb_control = tlb_control(flush, self.has_flush_by_asid);
        speculation::before_entry();
        self.linux_spec_ctrl.restore();
        // SAFETY: SVM is on, and the nested page table hides the reserved region.
        unsafe {
            self.primary.vmload();
            self.linux_spec_ctrl.save(self.primary.vmrun(registers));
            self.primary.vmsave();
            self.host.vmload();
        }
        let vmcb = &mut *self.primary;
        vmcb.eventinj = vmcb.event_to_repeat();
        match vmcb.exitcode {
            exit::INVALID => cpu::report(format_args!("VMRUN rejected the state of Linux")),
            exit::VMMCALL => (self.at_launch, vmcb.interrupt_shadow) = (None, 0),
            _ => self.at_launch = None,
        }
        vmcb.exit_reason()
    }

    fn end_instruction(&mut self) -> Option<u64> {
        self.primary.interrupt_shadow = 0;
        let length = self.primary.nrip.checked_sub(self.primary.rip);
        length.filter(|&length| self.has_nrip && length != 0)
    }

    fn read_msr(&mut self, msr: u32) -> Result<u64, Exception> {
        match msr {
            msr::IA32_EFER => Ok(self.primary.efer & !efer::SVME),
            VM_CR => Ok(VM_CR_LOCK | VM_CR_SVMDIS),
            VM_HSAVE_PA => Ok(0),
            _ => try_read_msr(msr),
        }
    }

    fn write_msr(&mut self, msr: u32, value: u64) -> Result<(), Exception> {
        match msr {
            msr::IA32_EFER if (self.read_msr(msr)? ^ value) & !efer::SCE == 0 => {
                self.primary.efer = value | efer::SVME;
                Ok(())
            }
            VM_CR | VM_HSAVE_PA if self.read_msr(msr)? == value => Ok(()),
            msr::IA32_EFER | VM_CR | VM_HSAVE_PA => Err(Exception::GP),
            // SAFETY: the monitor's policy keeps back the MSRs that host mode depends on.
            _ => unsafe { try_write_msr(msr, value) },
        }
    }

    fn context(&self, guest: Guest) -> Context {
        match guest {
            Guest::Primary => self.primary.context(),
            Guest::Enclave => self.enclave.context(),
        }
    }

    fn inject(&mut self, guest: Guest, exception: Exception) {
        match guest {
            Guest::Primary => self.primary.inject(exception),
            Guest::Enclave => self.enclave.inject(exception),
        }
    }

    /// Hardware takes it either way. QEMU, which lacks next-RIP, can deliver an interrupt from EVENTINJ
    /// a second time, in ring 0. Bochs holds a virtual one back until the guest changes IF.
    fn inject_interrupt(&mut self, vector: u8) {
        let (vmcb, vector) = (&mut *self.enclave, u64::from(vector));
        if self.has_nrip {
            vmcb.eventinj = event::VALID | event::INTERRUPT | vector;
        } else {
            vmcb.v_intr |= V_IRQ | V_IGN_TPR | vector << V_INTR_VECTOR_SHIFT;
        }
    }

    fn missed_interrupt(&self) -> bool {
        self.missed_interrupt
    }

    #[inline]
    fn load_user(&mut self, mode: Mode, bases: SegmentBases) {
        self.mode = mode;
        if mode == Mode::HostUser {
            return ring3::load_segments(bases);
        }
        // Of the state that VMLOAD switches, ring 3 gains from changing only these two. So it runs
        // with the host's, which saves a VMLOAD and a VMSAVE.
        cpu::write_bases(bases);
        (self.enclave.ds.selector, self.enclave.es.selector) = (0, 0);
        if !replace(&mut self.is_user, true) {
            (self.enclave).load(USER, 0, &self.user_registers, &TrapFrame::USER);
            self.set_syscall_entry(None);
        }
    }

    #[inline(always)]
    fn load_privileged(
        &mut self,
        system: &SystemRegisters,
        frame: &TrapFrame,
        owned: u32,
        syscall_entry: Option<NonZeroU64>,
        bases: SegmentBases,
    ) {
        (self.mode, self.is_user) = (Mode::Privileged, false);
        let (vmcb, null) = (&mut *self.enclave, |base| Segment::new(0, 0, 0, base));
        (vmcb.ds, vmcb.es, vmcb.fs, vmcb.gs) = (null(0), null(0), null(bases.fs), null(bases.gs));
        vmcb.load(PRIVILEGED, owned, system, frame);
        if syscall_entry != self.syscall_entry {
            self.set_syscall_entry(syscall_entry);
        }
    }

    #[inline(always)]
    fn run_enclave(&mut self, registers: &mut Registers, tables: &mut EnclaveTables) -> Exit {
        if self.mode == Mode::HostUser {
            return self.run_host_user(registers, tables);
        }
        let guest = &mut self.enclave;
        (guest.guest_asid, guest.n_cr3) = (FIRST_ENCLAVE_ASID + tables.asid, tables.root);
        guest.tlb_control = tlb_control(take(&mut tables.needs_flush), self.has_flush_by_asid);
        // Bochs reports an exception's delivery for INT n too.
        let was_injecting = guest.eventinj != 0;
        speculation::before_entry();
        // SAFETY: SVM is on, and an enclave's nested page table holds only its own pages, its
        // linear page table and Linux's memory.
        unsafe {
            if self.is_user {
                guest.vmrun(registers);
            } else {
                // XSAVES and XRSTORS have no intercept, and would reach Linux's supervisor state.
                let xss = if self.has_xss { cpu::read_msr(XSS) } else { 0 };
                if xss != 0 {
                    cpu::write_msr(XSS, 0);
                }
                guest.vmload();
                guest.vmrun(registers);
                guest.vmsave();
                self.host.vmload();
                if xss != 0 {
                    cpu::write_msr(XSS, xss);
                }
            }
        }
        if guest.exitcode != exit::VMMCALL {
            self.missed_interrupt = guest.missed_interrupt();
        }
        guest.v_intr &= V_INTR_MASKING;
        (guest.eventinj, guest.interrupt_shadow) = (0, 0);
        if was_injecting && guest.could_not_deliver() {
            return Exit::Shutdown;
        }
        guest.exit_reason()
    }

    fn enclave_bases(&self) -> SegmentBases {
        let (fs, gs) = (self.enclave.fs.base, self.enclave.gs.base);
        match self.mode {
            Mode::Privileged => SegmentBases { fs, gs },
            Mode::GuestUser | Mode::HostUser => cpu::read_bases(),
        }
    }

    fn system_registers(&self) -> SystemRegisters {
        let vmcb = &*self.enclave;
        SystemRegisters {
            cr3: vmcb.cr3,
            kernel_gs_base: vmcb.kernel_gs_base,
            gdtr: vmcb.gdtr,
            idtr: vmcb.idtr,
            ldtr: vmcb.ldtr,
            tr: vmcb.tr,
        }
    }

    fn trap_frame(&self) -> TrapFrame {
        let (cr2, cs, mut ss) = (self.enclave.cr2, self.enclave.cs, self.enclave.ss);
        ss.attributes = ss.attributes & !(3 << 5) | u16::from(self.enclave.cpl) << 5;
        TrapFrame { cr2, cs, ss }
    }
}
