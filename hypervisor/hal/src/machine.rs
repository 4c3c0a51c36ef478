//! What all CPUs share: the checks of the hardware, and the division of the reserved region.

use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use motte_abi::launch::{
    IMAGE_BASE, IMAGE_SPAN, ImageHeader, MAX_CPUS, PHYSICAL_BASE, Parameters, PowerPorts,
    REGION_ALIGN, Range, Refusal,
};
use motte_abi::leaf::Gate;
use motte_abi::settings::Mode;
use motte_abi::sgx::Rights;
use motte_abi::x86::Frame;

use crate::apic::Apic;
use crate::arena::Arena;
use crate::backend::{Setup, Vendor};
use crate::cpu::Cpu;
use crate::host::{Controls, Host};
use crate::paging::{
    ACCESSED, Builder, DIRTY, GLOBAL, NO_EXECUTE, PAGE, PRESENT, UNCACHED, WRITABLE, span,
    user_page,
};
use crate::ports::PortMap;
use crate::primary_memory::PrimaryMemory;
use crate::ram::Ram;
use crate::view::Sources;
use crate::x86::{self, bit, cpuid, cr4, efer, msr};
use crate::{Monitor, svm, vectors, vmx};

const MAX_RAM: u64 = 64 << 40;
const EPCM_ENTRY_SIZE: u64 = 16;

static MACHINE: spin::Once<Machine> = spin::Once::new();

/// Each CPU takes its own out as it starts.
pub(crate) static WAITING_CPUS: [AtomicPtr<Cpu>; MAX_CPUS as usize] =
    [const { AtomicPtr::new(core::ptr::null_mut()) }; MAX_CPUS as usize];

pub struct Machine {
    pub ram: Ram,
    /// The part of the reserved region below the EPC.
    pub monitor_memory: Range,
    pub epc: Range,
    /// Zeroed memory with 16 bytes for each page of the EPC.
    pub epcm: &'static [Frame],
    pub cpus: u32,
    /// The XSAVE features that enclaves can use.
    pub xfrm: u64,
    pub ports: PortMap,
    pub power: PowerPorts,
    pub(crate) vendor: &'static dyn Vendor,
    pub(crate) primary: PrimaryMemory,
    pub(crate) sources: Sources,
    /// The CPUs under the monitor that have not wiped their stacks to leave.
    pub(crate) cpus_inside: AtomicU32,
}

fn require(condition: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn find_vendor() -> Result<&'static dyn Vendor, Refusal> {
    if svm::is_present() {
        Ok(&svm::Svm)
    } else if vmx::is_present() {
        Ok(&vmx::Vmx)
    } else {
        Err(Refusal::NoVirtualization)
    }
}

fn check_features() -> Result<(), Refusal> {
    require(x86::read_cr4() & cr4::OSXSAVE != 0, Refusal::NoXsave)?;
    require(
        bit(cpuid(1, 0).ecx, 30) && x86::random().is_some(),
        Refusal::NoRdrand,
    )?;
    require(
        cpuid(0, 0).eax >= 7 && bit(cpuid(7, 0).ebx, 0),
        Refusal::NoFsgsbase,
    )?;
    require(bit(cpuid(0x8000_0001, 0).edx, 26), Refusal::NoGigabytePages)?;
    require(
        x86::read_msr(msr::EFER) & efer::NXE != 0,
        Refusal::NoExecuteDisable,
    )
}

/// Returns the RAM.
fn check_memory(parameters: &Parameters) -> Result<&[Range], Refusal> {
    let region = parameters.region;
    let ram = parameters
        .ram
        .get(..parameters.ram_count as usize)
        .ok_or(Refusal::MachineTooLarge)?;
    require(
        (1..=MAX_CPUS).contains(&parameters.cpus),
        Refusal::MachineTooLarge,
    )?;
    require(
        ram.iter()
            .chain([&region])
            .all(|range| range.end() <= MAX_RAM),
        Refusal::MachineTooLarge,
    )?;
    require(
        (region.start | region.size).is_multiple_of(REGION_ALIGN),
        Refusal::RegionNotReserved,
    )?;
    let is_apart = |range: &Range| range.end() <= region.start || range.start >= region.end();
    require(ram.iter().all(is_apart), Refusal::RegionNotReserved)?;
    require(region.size > IMAGE_SPAN, Refusal::RegionTooSmall)?;
    Ok(ram)
}

/// What the monitor maps, never both writable and executable: the image, Linux's RAM, the
/// APIC and the rest of the region. The stacks lie below `fine_end`, in small pages.
fn map_host(
    builder: &mut Builder,
    image: &ImageHeader,
    ram: &[Range],
    region: Range,
    fine_end: u64,
) -> Option<()> {
    const CODE: u64 = PRESENT | ACCESSED | DIRTY | GLOBAL;
    const DATA: u64 = CODE | WRITABLE | NO_EXECUTE;
    let sections = [
        (0, image.text_end, CODE),
        (image.text_end, image.read_only_end, CODE | NO_EXECUTE),
        (image.read_only_end, image.memory_end, DATA),
    ];
    for (start, end, bits) in sections {
        builder.map(
            IMAGE_BASE + start,
            region.start + start,
            end - start,
            1,
            bits,
        )?;
    }
    let mut map = |start: u64, end: u64, top: u32, bits: u64| {
        builder.map(PHYSICAL_BASE + start, start, end - start, top, bits)
    };
    map(region.start + IMAGE_SPAN, fine_end, 1, DATA)?;
    map(fine_end, region.end(), 3, DATA)?;
    if let Apic::Memory(base) = Apic::find() {
        map(base, base + PAGE, 1, DATA | UNCACHED)?;
    }
    ram.iter()
        .try_for_each(|range| map(range.start, range.end(), 3, DATA))
}

impl Machine {
    /// Checks the hardware and builds every table that the monitor will ever need.
    ///
    /// # Safety
    /// Runs once. The parameters are true, and the region is mapped at `PHYSICAL_BASE`.
    pub(crate) unsafe fn prepare(
        parameters: &Parameters,
        image: &ImageHeader,
        monitor: &dyn Monitor,
    ) -> Result<&'static Self, Refusal> {
        let vendor = find_vendor()?;
        vendor.check()?;
        check_features()?;
        let (ram, region) = (check_memory(parameters)?, parameters.region);
        let linux_cr4 = x86::read_cr4();
        let levels = if linux_cr4 & cr4::LA57 != 0 { 5 } else { 4 };
        let address_bits = parameters.physical_address_bits;
        let ram_top = ram
            .iter()
            .map(|range| range.end())
            .max()
            .unwrap_or(0)
            .next_multiple_of(span(4));
        let window = (1u64 << address_bits.min(47)).saturating_sub(span(4));
        require(ram_top <= window, Refusal::AddressSpace)?;

        // SAFETY: the caller's promise; the image lies below this range.
        let mut arena = unsafe {
            Arena::new(Range {
                start: region.start + IMAGE_SPAN,
                size: region.size - IMAGE_SPAN,
            })
        };
        let nested = vendor.nested_format(levels, address_bits);
        let primary = PrimaryMemory::new(&mut arena, vendor, &nested, region, address_bits)?;
        let kept = cr4::PGE | cr4::UMIP | cr4::LA57 | cr4::PCIDE | cr4::SMEP | cr4::SMAP | cr4::PKE;
        let controls = &*arena.place(Controls {
            cr3: AtomicU64::new(0),
            cr4: cr4::ENCLAVE | linux_cr4 & kept,
        })?;
        let ports = PortMap::new(&mut arena)?;
        let setup = Setup {
            ports,
            primary_root: primary.tree.root,
            nested_levels: nested.levels,
            guest_root: Sources::guest_root_in(window),
            guest_cr4: cr4::ENCLAVE | linux_cr4 & (cr4::LA57 | cr4::PKE),
            open_msrs: monitor.open_msrs(),
        };
        let mut hosts = [None; MAX_CPUS as usize];
        for index in 0..parameters.cpus as usize {
            let host = *hosts[index].insert(Host::new(&mut arena, controls, Apic::find())?);
            let backend = vendor.new_backend(&mut arena, &setup)?;
            WAITING_CPUS[index].store(Cpu::new(&mut arena, index, host, backend)?, Release);
        }
        let fine_end = arena.rest().start;
        let host = arena.tree(levels, |builder| {
            map_host(builder, image, ram, region, fine_end)?;
            let mut guards = hosts.iter().flatten().flat_map(|host| host.guards);
            guards
                .try_for_each(|guard| builder.entry(guard, 1).map(|entry| entry.store(0, Relaxed)))
        })?;
        controls.cr3.store(host.root, Relaxed);

        let wanted = Some(parameters.epc_size).filter(|&size| size != 0);
        let epcm_size = wanted.unwrap_or(arena.rest().size) / PAGE * EPCM_ENTRY_SIZE;
        let epcm = arena.frames(epcm_size.div_ceil(PAGE) as usize, 0)?.frames;
        arena.skip(arena.rest().size % REGION_ALIGN)?;
        let epc = Range {
            size: wanted.unwrap_or(arena.rest().size) / PAGE * PAGE,
            ..arena.rest()
        };
        require(epc.size != 0, Refusal::RegionTooSmall)?;
        let epc_frames = arena.unwiped_frames((epc.size / PAGE) as usize)?;

        Ok(MACHINE.call_once(|| Self {
            // SAFETY: the host's table maps these ranges, which lie apart from the region.
            ram: unsafe { Ram::new(ram, PHYSICAL_BASE) },
            monitor_memory: Range {
                start: region.start,
                size: epc.start - region.start,
            },
            epc,
            epcm,
            cpus: parameters.cpus,
            xfrm: vectors::supported_features(),
            ports,
            power: parameters.power,
            vendor,
            sources: Sources {
                epc: epc_frames,
                host,
                primary: primary.tree,
                nested,
                ram_top,
                window,
            },
            primary,
            cpus_inside: AtomicU32::new(0),
        }))
    }

    #[inline]
    pub(crate) fn get() -> &'static Self {
        MACHINE
            .get()
            .expect("a CPU starts only after the machine is prepared")
    }

    pub fn back_end(&self) -> &'static str {
        self.vendor.name()
    }

    /// The gate that exits from a guest without a #UD.
    pub fn gate(&self) -> Gate {
        self.vendor.gate()
    }

    pub fn paging_levels(&self) -> u32 {
        self.sources.host.levels
    }

    pub fn epc_frames(&self) -> &'static [Frame] {
        self.sources.epc.frames
    }

    pub fn is_complete(&self) -> bool {
        self.cpus_inside.load(Relaxed) == self.cpus
    }

    /// The bits that grant `rights` in the page map of an enclave.
    pub fn page_bits(&self, mode: Mode, rights: Rights) -> u64 {
        match mode {
            Mode::HostUser => user_page(rights),
            Mode::GuestUser | Mode::Privileged => (self.sources.nested.page)(rights),
        }
    }

    /// The physical address at which a P-enclave finds offset 0 of its page map.
    pub fn enclave_window(&self) -> u64 {
        self.sources.window
    }
}
