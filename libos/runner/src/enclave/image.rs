//! The pages that the enclave starts with, and their measurement. Nothing here needs the monitor.

use anyhow::{Context, Result, anyhow, ensure};
use libos_abi::Manifest;
use libos_abi::layout::{
    self, APPLICATION, LINK_ADDRESS, MANIFEST, PAGE, VCPU_DATA, VCPU_SSA, VCPU_STACK, VCPU_TCS,
};
use motte_abi::settings::{HostMemory, Mode, SignedSettings};
use motte_abi::sgx::{Measurement, PageType, Rights, SecInfo, Tcs};
use motte_image::Run;
use object::LittleEndian as LE;
use object::elf::{EM_X86_64, FileHeader64, PF_W, PF_X, PT_LOAD, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use zerocopy::IntoBytes;

pub struct Image {
    /// SECS.SIZE.
    pub size: u64,
    /// In the order of their EADDs.
    pub runs: Vec<Run>,
}

fn measured(offset: u64, size: u64, info: SecInfo, mut content: Vec<u8>) -> Run {
    if !content.is_empty() {
        content.resize(size as usize, 0);
    }
    Run {
        offset,
        size,
        secinfo_flags: info.flags,
        measured: true,
        content,
    }
}

fn segment_run(segment: &ProgramHeader64<LE>, kernel: &[u8]) -> Result<Run> {
    let bytes = segment
        .data(LE, kernel)
        .map_err(|()| anyhow!("it is cut short"))?;
    let start = segment
        .p_vaddr(LE)
        .checked_sub(LINK_ADDRESS)
        .context("it is linked at another address")?;
    let end = start.saturating_add(segment.p_memsz(LE));
    ensure!(
        end <= APPLICATION.start && bytes.len() as u64 <= end - start,
        "a segment is too large"
    );
    let mut rights = Rights::READ;
    rights.set(Rights::WRITE, segment.p_flags(LE) & PF_W != 0);
    rights.set(Rights::EXECUTE, segment.p_flags(LE) & PF_X != 0);
    let (offset, padding) = (start - start % PAGE, (start % PAGE) as usize);
    let size = end.next_multiple_of(PAGE) - offset;
    let mut content = vec![0; size as usize];
    content[padding..][..bytes.len()].copy_from_slice(bytes);
    Ok(measured(
        offset,
        size,
        SecInfo::new(PageType::Reg, rights),
        content,
    ))
}

fn kernel_runs(kernel: &[u8]) -> Result<Vec<Run>> {
    let unreadable = |error| anyhow!("{error}");
    let header = FileHeader64::<LE>::parse(kernel).map_err(unreadable)?;
    ensure!(
        header.e_machine(LE) == EM_X86_64 && header.e_entry(LE) == LINK_ADDRESS,
        "it has another entry point"
    );
    let segments = header
        .program_headers(LE, kernel)
        .map_err(unreadable)?
        .iter();
    let loaded =
        segments.filter(|segment| segment.p_type(LE) == PT_LOAD && segment.p_memsz(LE) > 0);
    let runs = loaded
        .map(|segment| segment_run(segment, kernel))
        .collect::<Result<Vec<_>>>()?;
    ensure!(
        runs.is_sorted_by(|low, high| low.offset + low.size <= high.offset),
        "two of its segments share a page"
    );
    Ok(runs)
}

fn vcpu_runs(area: u64) -> [Run; 4] {
    let data = SecInfo::new(PageType::Reg, Rights::READ | Rights::WRITE);
    let stack = measured(
        area + VCPU_STACK.start,
        VCPU_STACK.end - VCPU_STACK.start,
        data,
        Vec::new(),
    );
    let tcs = Tcs {
        ossa: area + VCPU_SSA,
        nssa: 1,
        oentry: 0,
        fs_limit: u32::MAX,
        gs_limit: u32::MAX,
        ..Tcs::default()
    };
    [
        Run {
            measured: false,
            ..stack
        },
        measured(area + VCPU_DATA, PAGE, data, Vec::new()),
        measured(area + VCPU_SSA, PAGE, data, Vec::new()),
        measured(
            area + VCPU_TCS,
            PAGE,
            SecInfo::new(PageType::Tcs, Rights::empty()),
            tcs.as_bytes().into(),
        ),
    ]
}

impl Image {
    pub const SSA_FRAME_PAGES: u32 = 1;
    /// What any signature of it must fix.
    pub const SETTINGS: SignedSettings = SignedSettings {
        mode: Some(Mode::Privileged),
        host_memory: Some(HostMemory::Buffer),
        resident: true,
    };

    /// `kernel` is the ELF file.
    pub fn new(kernel: &[u8], manifest: &Manifest) -> Result<Self> {
        Self::with_application(kernel, manifest, &[])
    }

    /// `application` is the rest of a built application's manifest, encoded.
    pub fn with_application(
        kernel: &[u8],
        manifest: &Manifest,
        application: &[u8],
    ) -> Result<Self> {
        let mut runs = kernel_runs(kernel)?;
        let read_only = SecInfo::new(PageType::Reg, Rights::READ);
        for (offset, bytes) in [
            (APPLICATION.start, application),
            (MANIFEST, manifest.as_bytes()),
        ] {
            let size = (bytes.len() as u64).next_multiple_of(PAGE);
            runs.extend((size > 0).then(|| measured(offset, size, read_only, bytes.into())));
        }
        runs.extend(
            (0..manifest.vcpus as usize)
                .map(layout::vcpu_area)
                .flat_map(vcpu_runs),
        );
        Ok(Self {
            size: layout::enclave_size(manifest.memory),
            runs,
        })
    }

    pub fn measure(&self) -> Measurement {
        motte_image::measure(Self::SSA_FRAME_PAGES, self.size, &self.runs)
    }
}
