//! The enclave's configuration: what each element means, and which combinations can work.

mod elements;

use std::fmt;

use motte_abi::ioctl::MAX_BUFFER_SIZE;
use motte_abi::layout::TCS_POLICY_UNBIND;
use motte_abi::settings::{HostMemory, Mode, Pins};
use motte_abi::sgx::Secs;
use motte_image::limits;

use crate::{PAGE, show_size};
use elements::Elements;

pub const MAX_FILE_SIZE: u64 = 256 << 10;
/// Opening and closing tags together; a file with every setting has 84.
pub const MAX_TAGS: usize = 200;

const MIN_STACK_SIZE: u64 = 8 << 10;

/// An error or a warning about one line of the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub line: u32,
    pub message: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.line, self.message)
    }
}

type Result<T> = std::result::Result<T, Diagnostic>;

/// Whether an enclave runs with an optional part of the XSAVE state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Forbidden,
    Required,
    LoaderSelects,
}

/// A configuration that Motte can honour.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub product_id: u16,
    pub security_version: u16,
    pub intel_signed: bool,
    pub disable_debug: bool,
    pub misc_select: u32,
    pub misc_mask: u32,
    pub key_separation: Option<KeySeparation>,
    pub pkru: Feature,
    pub amx: Feature,
    pub threads: u64,
    pub tcs_policy: u32,
    pub stack_size: u64,
    pub heap_size: u64,
    pub reserved_size: u64,
    pub reserved_executable: bool,
    pub pins: Pins,
    pub marshal_buffer_size: u64,
}

/// The identities that Key Separation and Sharing adds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeySeparation {
    pub family_id: u128,
    pub extended_product_id: u128,
}

impl Default for Config {
    fn default() -> Self {
        Self::read(&mut Elements::default()).expect("the defaults are consistent")
    }
}

impl Config {
    /// The configuration in a file, and warnings about it.
    pub fn parse(bytes: &[u8]) -> Result<(Self, Vec<Diagnostic>)> {
        let mut file = Elements::parse(bytes)?;
        let config = Self::read(&mut file)?;
        file.refuse_unknown()?;
        file.warnings.sort_by_key(|warning| warning.line);
        Ok((config, file.warnings))
    }

    fn read(file: &mut Elements) -> Result<Self> {
        report_unsupported(file)?;
        let (misc_select, misc_mask) = misc_select(file)?;
        let policy = file.number("TCSPolicy", 0..=1)?;
        let config = Self {
            product_id: file.number("ProdID", 0..=0xffff)?.unwrap_or(0) as u16,
            security_version: file.number("ISVSVN", 0..=0xffff)?.unwrap_or(0) as u16,
            intel_signed: file.is_on("IntelSigned")?,
            disable_debug: file.is_on("DisableDebug")?,
            misc_select,
            misc_mask,
            key_separation: key_separation(file)?,
            pkru: feature(file, "PKRU")?,
            amx: feature(file, "AMX")?,
            threads: threads(file)?,
            tcs_policy: policy.map_or(TCS_POLICY_UNBIND, |policy| policy as u32),
            stack_size: stack_size(file)?,
            heap_size: growing_size(
                file,
                ["HeapMinSize", "HeapInitSize", "HeapMaxSize"],
                16 << 20,
            )?,
            reserved_size: growing_size(
                file,
                [
                    "ReservedMemMinSize",
                    "ReservedMemInitSize",
                    "ReservedMemMaxSize",
                ],
                0,
            )?,
            reserved_executable: file.is_on("ReservedMemExecutable")?,
            pins: pins(file)?,
            marshal_buffer_size: size(file, "MarshalBufferSize", PAGE, MAX_BUFFER_SIZE)?
                .unwrap_or(1 << 20),
        };
        if config.amx == Feature::Required {
            return Err(file.about("AMX", "must be 0 or 2: the monitor does not offer AMX"));
        }
        if config.heap_size == 0 {
            file.warn(
                "HeapMaxSize",
                "is 0, so ECALLs with [in] or [out] parameters will fail",
            );
        }
        Ok(config)
    }

    /// SECS.SSAFRAMESIZE. Without AMX's 8 KiB of tiles, all state fits in a page.
    pub fn ssa_frame_pages(&self) -> u32 {
        match self.amx {
            Feature::Forbidden => 1,
            Feature::Required | Feature::LoaderSelects => 3,
        }
    }
}

fn report_unsupported(file: &mut Elements) -> Result<()> {
    const FIPS: &str = "Motte's cryptography has no FIPS mode";
    let must_be_zero = [
        (
            "ReleaseType",
            1,
            "EINIT refuses the SIGSTRUCT header that 1 gives",
        ),
        ("ProvisionKey", 1, "Motte grants no provisioning keys"),
        ("LaunchKey", 1, "Motte has no launch enclaves"),
        (
            "HW",
            0x10,
            "it is for launch enclaves, which Motte does not have",
        ),
        ("EnableAEXNotify", 1, "Motte does not have AEX-Notify"),
        ("EnableIPPFIPS", 1, FIPS),
        ("EnableOSSLFIPS", 1, FIPS),
    ];
    for (name, max, reason) in must_be_zero {
        if file.number(name, 0..=max)?.unwrap_or(0) != 0 {
            return Err(file.about(name, format!("must be 0: {reason}")));
        }
    }
    for name in ["EnclaveImageAddress", "ELRangeStartAddress", "ELRangeSize"] {
        if file.number(name, 0..=u64::MAX)?.is_some() {
            let remark = "is not supported: the loader chooses the enclave's address and range";
            return Err(file.about(name, remark));
        }
    }
    if size(file, "UserRegionSize", 0, limits::ENCLAVE_SIZE)?.unwrap_or(0) != 0 {
        file.warn(
            "UserRegionSize",
            "has no effect, as on a machine without SGX2",
        );
    }
    Ok(())
}

/// A number of bytes that makes whole pages.
fn size(file: &mut Elements, name: &'static str, min: u64, max: u64) -> Result<Option<u64>> {
    match file.number(name, min..=max)? {
        Some(size) if !size.is_multiple_of(PAGE) => {
            let next = size.next_multiple_of(PAGE);
            let remark = format!("is {size:#x}, not a multiple of {PAGE:#x}; try {next:#x}");
            Err(file.about(name, remark))
        }
        size => Ok(size),
    }
}

/// Checks that the settings which are present do not decrease.
fn ascending(file: &Elements, settings: &[(&str, Option<u64>)]) -> Result<()> {
    let present = settings
        .iter()
        .filter_map(|&(name, value)| Some((name, value?)));
    for ((name, value), (next_name, next)) in present.clone().zip(present.skip(1)) {
        if value > next {
            let remark = format!("({value:#x}) is larger than <{next_name}> ({next:#x})");
            return Err(file.about(name, remark));
        }
    }
    Ok(())
}

fn stack_size(file: &mut Elements) -> Result<u64> {
    let min = size(file, "StackMinSize", MIN_STACK_SIZE, limits::ENCLAVE_SIZE)?;
    let max = size(file, "StackMaxSize", MIN_STACK_SIZE, limits::ENCLAVE_SIZE)?;
    let max = max.unwrap_or(256 << 10);
    ascending(file, &[("StackMinSize", min), ("StackMaxSize", Some(max))])?;
    Ok(max)
}

/// An area that SGX2 would grow from its initial size. We commit the maximum at load.
fn growing_size(file: &mut Elements, names: [&'static str; 3], default: u64) -> Result<u64> {
    let [min, init, max] = names.map(|name| size(file, name, 0, limits::ENCLAVE_SIZE));
    let (min, init, max) = (min?, init?, max?.unwrap_or(default));
    let [min_name, init_name, max_name] = names;
    ascending(
        file,
        &[(min_name, min), (init_name, init), (max_name, Some(max))],
    )?;
    if init.is_some_and(|init| init < max) {
        let max = show_size(max);
        let remark = format!("has no effect: all {max} of <{max_name}> are committed at load");
        file.warn(init_name, remark);
    }
    Ok(max)
}

fn threads(file: &mut Elements) -> Result<u64> {
    let initial = file.number("TCSNum", 1..=limits::THREADS)?;
    let max = file.number("TCSMaxNum", 1..=limits::THREADS)?;
    let pool = file.number("TCSMinPool", 0..=limits::THREADS)?;
    let count = max.or(initial).unwrap_or(1);
    let count_name = if max.is_some() { "TCSMaxNum" } else { "TCSNum" };
    ascending(file, &[("TCSNum", initial), (count_name, Some(count))])?;
    ascending(file, &[("TCSMinPool", pool), (count_name, Some(count))])?;
    if initial.is_some_and(|initial| initial < count) {
        let remark =
            format!("has no effect: all {count} threads of <TCSMaxNum> are created at load");
        file.warn("TCSNum", remark);
    }
    Ok(count)
}

fn misc_select(file: &mut Elements) -> Result<(u32, u32)> {
    let range = || 0..=u64::from(u32::MAX);
    let select = file.number("MiscSelect", range())?.unwrap_or(0) as u32;
    let mask = file
        .number("MiscMask", range())?
        .map_or(u32::MAX, |mask| mask as u32);
    let missing = select & !Secs::MISC_EXINFO;
    if missing != 0 {
        let remark = format!("asks for the bits {missing:#x}, but Motte has only bit 0 (EXINFO)");
        if missing & mask != 0 {
            return Err(file.about("MiscSelect", remark));
        }
        file.warn("MiscSelect", remark);
    }
    Ok((select & Secs::MISC_EXINFO, mask))
}

fn key_separation(file: &mut Elements) -> Result<Option<KeySeparation>> {
    let enabled = file.is_on("EnableKSS")?;
    let mut half = |name| match file.number(name, 0..=u64::MAX)?.unwrap_or(0) {
        1.. if !enabled => Err(file.about(name, "needs <EnableKSS>1</EnableKSS>")),
        half => Ok(u128::from(half)),
    };
    let identities = KeySeparation {
        family_id: half("ISVFAMILYID_H")? << 64 | half("ISVFAMILYID_L")?,
        extended_product_id: half("ISVEXTPRODID_H")? << 64 | half("ISVEXTPRODID_L")?,
    };
    Ok(enabled.then_some(identities))
}

fn feature(file: &mut Elements, name: &'static str) -> Result<Feature> {
    Ok(match file.number(name, 0..=2)? {
        None | Some(0) => Feature::Forbidden,
        Some(1) => Feature::Required,
        Some(_) => Feature::LoaderSelects,
    })
}

fn pins(file: &mut Elements) -> Result<Pins> {
    let modes = [
        ("gu", Mode::GuestUser),
        ("hu", Mode::HostUser),
        ("p", Mode::Privileged),
    ];
    let memories = [
        ("shared", HostMemory::Shared),
        ("buffer", HostMemory::Buffer),
    ];
    let mode = file.word("IsolationMode", &modes)?;
    let mut host_memory = file.word("HostMemory", &memories)?;
    if mode == Some(Mode::Privileged)
        && host_memory.replace(HostMemory::Buffer) == Some(HostMemory::Shared)
    {
        return Err(file.about(
            "HostMemory",
            "cannot be shared: mode p always uses the buffer",
        ));
    }
    Ok(Pins {
        mode,
        host_memory,
        resident: file.number("Resident", 0..=1)? != Some(0),
    })
}
