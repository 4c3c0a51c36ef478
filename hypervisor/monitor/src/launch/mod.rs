//! Whether the monitor may launch, and how it divides the reserved region.
//!
//! Everything that the monitor will ever need is set aside here, and the EPC gets the rest. The
//! keys come later, in `measure`.

mod measure;

use motte_abi::launch::{Config, Encryption, LaunchError, Parameters, REGION_ALIGN, Range};
use motte_abi::settings::Mode;
use motte_hal::boot::{Machine, create_vcpus};
use motte_hal::cpu::{Cipher, decrypt_page, encrypt_page, paging_features, sha256_in_hardware};
use motte_hal::memory::Arena;
use motte_hal::vcpu::VcpuConfig;
use motte_sgx::{Capabilities, Epc, Sgx};
use motte_x86::{GuestPhysAddr, PAGE, PhysAddr, cr4, span};
use spin::{Mutex, Once};

use crate::diagnostics::crash_record;
use crate::keys::Secrets;
use crate::memory::{AddressSpaces, CpuCaches, PrimaryMemory, SharedTables, SpareTables};
use crate::policy::{msrs, ports, usable_modes};
use crate::state::Monitor;
pub use measure::abandon_measurement;

const EPCM_ENTRY_SIZE: u64 = 16;
/// An upper bound on what one CPU needs for its vCPU and its cache of threads.
const CPU_NEEDS: u64 = 32 * PAGE;

fn check(config: &Config, can_suspend: bool) -> Result<(), LaunchError> {
    let known_modes = Mode::ALL.iter().fold(0, |set, mode| set | mode.bit());
    let is_known = config.modes & !known_modes == 0
        && Encryption::from_flags(config.flags).is_some()
        && config.reserved.iter().all(|&byte| byte == 0);
    if !is_known || config.modes == 0 {
        return Err(LaunchError::BadConfig);
    }
    // Linux may be able to move the port that is trapped. Without encryption that gains it no more
    // than a reset does, and a quote tells either way. But this setting is to guard the root key.
    if can_suspend && Encryption::from_flags(config.flags) == Some(Encryption::Require) {
        return Err(LaunchError::CanSuspend);
    }
    Ok(())
}

/// The end of RAM in whole entries of level 4, and the last such entry of guest-physical addresses.
fn place_window(machine: &Machine) -> Result<(u64, GuestPhysAddr), LaunchError> {
    let ram_end = machine.ram.ranges().iter().map(|range| range.end()).max();
    let ram_top = ram_end.unwrap_or(0).next_multiple_of(span(4));
    let window = (1u64 << machine.address_bits.min(47)).saturating_sub(span(4));
    let fits = (ram_top <= window).then_some((ram_top, GuestPhysAddr(window)));
    fits.ok_or(LaunchError::AddressSpace)
}

/// How many address spaces and spare tables each CPU gets, out of what the EPC leaves over of `rest`
/// bytes. The spare tables take up to half of what the fewest address spaces leave.
fn caches_per_cpu(rest: u64, epc: Option<u64>, cpus: u32) -> (usize, usize) {
    let epc = epc.unwrap_or(rest - rest / 256);
    let left = rest.saturating_sub(epc.next_multiple_of(REGION_ALIGN));
    let share = (left / u64::from(cpus)).saturating_sub(CPU_NEEDS);
    let surplus = share.saturating_sub(AddressSpaces::MIN as u64 * AddressSpaces::EACH);
    let spare = (surplus / 2 / PAGE).min(SpareTables::MAX as u64);
    let count = ((share - spare * PAGE) / AddressSpaces::EACH) as usize;
    (
        count.clamp(AddressSpaces::MIN, AddressSpaces::MAX),
        spare as usize,
    )
}

pub fn prepare(
    machine: &'static Machine,
    mut arena: Arena,
    parameters: &Parameters,
) -> Result<Monitor, LaunchError> {
    let Parameters {
        config,
        region,
        power,
        ..
    } = *parameters;
    let (extension, (ram_top, window)) = (machine.extension, place_window(machine)?);
    check(&config, power.can_suspend != 0)?;
    let capabilities = Capabilities {
        xfrm: machine.xsave_features,
        modes: usable_modes(config.modes, machine.flaws),
        linear_address_bits: 12 + 9 * machine.page_table.levels as u16,
        sha256: sha256_in_hardware().unwrap_or(sha2::block_api::compress256),
        encrypt_page,
        decrypt_page,
    };
    if capabilities.modes == 0 {
        return Err(LaunchError::Meltdown);
    }

    let primary_memory = PrimaryMemory::new(&mut arena, machine, region)?;
    let vcpus = VcpuConfig {
        primary_root: primary_memory.table.root,
        nested_levels: extension.nested_levels,
        port_bitmap: ports::bitmap(&mut arena, power)?,
        enclave_cr3: SharedTables::guest_cr3(window),
        enclave_cr4: cr4::BASELINE | machine.cr4 & (cr4::LA57 | cr4::PKE),
        kernel_cr4: cr4::BASELINE | machine.cr4 & cr4::LA57 | paging_features(),
    };
    let wanted = Some(parameters.epc_size).filter(|&size| size != 0);
    let epcm_size = wanted.unwrap_or(arena.rest().size) / PAGE * EPCM_ENTRY_SIZE;
    let epcm = arena.frames(epcm_size.div_ceil(PAGE) as usize, 0)?.frames;
    let (count, spare) = caches_per_cpu(arena.rest().size, wanted, machine.cpus);
    log::info!("each CPU keeps the tables of {count} enclaves, and {spare} more for host memory");
    create_vcpus(&mut arena, &vcpus, msrs::open_msrs())?;
    let caches = arena.slice(machine.cpus as usize, |_| Mutex::new(None))?;
    for place in caches.iter_mut() {
        *place.get_mut() = Some(CpuCaches::new(&mut arena, count, spare, extension.asids)?);
    }

    arena.reserve(arena.rest().size % REGION_ALIGN)?;
    let Range { start, size } = arena.rest();
    let size = wanted.unwrap_or(size) / PAGE * PAGE;
    let frames = arena.unwiped_frames((size / PAGE) as usize)?;
    crash_record::recall(frames.frames.first().ok_or(LaunchError::RegionTooSmall)?);
    let mut epc = Epc::new(
        PhysAddr(start),
        frames.frames,
        epcm,
        extension.nested_format,
    );
    epc.encryption_bit = parameters.encryption_bit;
    let monitor = Monitor {
        machine,
        config,
        power,
        monitor_memory: Range {
            start: region.start,
            size: start - region.start,
        },
        epc: Range { start, size },
        sgx: Sgx::new(epc, capabilities),
        shared_tables: SharedTables {
            epc: frames,
            monitor: machine.page_table,
            primary: primary_memory.table,
            ram_top,
            window,
        },
        primary_memory,
        caches,
        process_table: Once::new(),
        secrets: Secrets::default(),
        record: Once::new(),
        key_fingerprint: Once::new(),
    };
    log_summary(&monitor);
    Ok(monitor)
}

fn log_summary(monitor: &Monitor) {
    let (version, machine) = (env!("CARGO_PKG_VERSION"), monitor.machine);
    let (name, cpus, levels) = (
        machine.extension.name,
        machine.cpus,
        machine.page_table.levels,
    );
    log::info!("Motte {version} on {name}: {cpus} CPUs, {levels}-level paging");
    for (name, range) in [("monitor", monitor.monitor_memory), ("EPC", monitor.epc)] {
        log::info!("{name}: {} KiB at {:#x}", range.size >> 10, range.start);
    }
    match &machine.iommus {
        Ok(iommus) => {
            let (count, kind, emulated) =
                (machine.devices.iommu_count, iommus.kind, iommus.emulated());
            log::info!("IOMMUs: {count} of {kind}, {emulated} emulated for Linux");
        }
        Err(cause) => {
            let cause = motte_messages::launch_error(*cause);
            log::warn!("devices can reach enclave memory: {cause}");
        }
    }
    let cipher = machine.cipher.map_or("none", Cipher::name);
    log::info!("memory encryption: {cipher}");
    for flaw in machine.flaws.names() {
        log::warn!("the CPU has the flaw {flaw}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn required_encryption_does_not_go_with_suspend() {
        let outcomes = |can_suspend| {
            [Encryption::Auto, Encryption::Require, Encryption::Off].map(|encryption| {
                let config = Config {
                    modes: Mode::GuestUser.bit(),
                    flags: Config::flags(false, encryption),
                    ..zerocopy::FromZeros::new_zeroed()
                };
                check(&config, can_suspend)
            })
        };
        assert_eq!(outcomes(false), [Ok(()); 3]);
        assert_eq!(
            outcomes(true),
            [Ok(()), Err(LaunchError::CanSuspend), Ok(())]
        );
    }
}
