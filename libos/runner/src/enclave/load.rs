//! Builds the enclave through the kernel module, and changes its chunks.

use std::io;

use anyhow::{Error, Result, anyhow};
use libos_abi::layout::{BUFFER_SIZE, CHUNK, VCPU_TCS, vcpu_area};
use libos_abi::request::Request;
use motte_abi::growth::{Change, PageRequest};
use motte_abi::ioctl::{ENCLAVE_DEVICE, EnclaveConfigure};
use motte_abi::settings::{HostMemory, Mode, SignedSettings};
use motte_abi::sgx::{Attributes, ErrorCode, Secs, SigStruct};
use motte_loader::bare::{Device, Mapping, TcsEntry};
use rustix::thread::{MembarrierCommand, membarrier};
use zerocopy::FromZeros;

use super::Image;
use crate::Buffer;

/// x87, SSE, AVX and AVX-512. Their state fits one page of SSA.
const XFRM: u64 = 0xe7;

pub struct Enclave {
    device: Device,
    space: Mapping,
}

pub fn open_device() -> Result<Device> {
    Device::new().map_err(|error| {
        let advice = match error.kind() {
            io::ErrorKind::PermissionDenied => "ask for access to it",
            _ => "the monitor is not running, or withholds enclaves. `motte doctor` says why; to try the program \
                  without it, use `motte vm -- motte run …`",
        };
        anyhow!("{ENCLAVE_DEVICE}: {error}: {advice}")
    })
}

/// A signature that allows only a debug enclave.
pub fn debug_sigstruct(image: &Image) -> SigStruct {
    let attributes = Attributes {
        flags: Attributes::MODE64BIT | Attributes::DEBUG,
        xfrm: Attributes::XFRM_LEGACY,
    };
    let mut sigstruct = SigStruct {
        header: SigStruct::HEADER,
        header2: SigStruct::HEADER2,
        exponent: SigStruct::EXPONENT,
        sw_defined: Image::SETTINGS.to_sw_defined(),
        attributes,
        attribute_mask: attributes,
        enclave_hash: image.measure(),
        ..SigStruct::new_zeroed()
    };
    motte_image::sign_with_fitted_key(&mut sigstruct);
    sigstruct
}

fn explain(device: &Device, step: &str, error: &io::Error) -> Error {
    match (error.raw_os_error(), device.refusal()) {
        (Some(libc::EPERM), Some(ErrorCode::ModeForbidden)) => anyhow!(
            "this needs isolation mode p, and the monitor was launched without it. `motte status` shows the \
             modes; `motte setup --modes` chooses them"
        ),
        (Some(libc::EPERM), Some(code)) => {
            anyhow!("{step} failed: {}", motte_messages::leaf_error(code))
        }
        (Some(libc::ENOMEM), _) => anyhow!(
            "enclave memory (EPC) is full, or this user's share of it or this cgroup's memory is used up. \
             `motte status` shows what is free; end other enclaves, or give Motte more (`motte vm --epc SIZE`)"
        ),
        (Some(libc::EDQUOT), _) => anyhow!(
            "cannot pin a marshalling buffer of {} KiB: raise `ulimit -l`, which counts all of a user's \
             enclaves together",
            BUFFER_SIZE >> 10
        ),
        _ => anyhow!("{step} failed: {error}"),
    }
}

impl Enclave {
    pub fn load(
        device: Device,
        image: &Image,
        sigstruct: &SigStruct,
        buffer: Buffer,
    ) -> Result<Self> {
        let space = Mapping::reserve_aligned(image.size as usize)?;
        // SAFETY: the monitor runs only on CPUs with XSAVE.
        let xfrm = unsafe { std::arch::x86_64::_xgetbv(0) } & XFRM;
        let secs = Secs {
            size: image.size,
            base: space.range().start as u64,
            ssa_frame_size: Image::SSA_FRAME_PAGES,
            attributes: Attributes {
                xfrm,
                ..sigstruct.attributes
            },
            ..Secs::new_zeroed()
        };
        let is_resident = SignedSettings::from_sw_defined(sigstruct.sw_defined)
            .is_some_and(|signed| signed.resident);
        let settings = EnclaveConfigure {
            mode: Mode::Privileged as u32,
            host_memory: HostMemory::Buffer as u32,
            buffer: buffer.words().as_ptr().expose_provenance() as u64,
            buffer_size: BUFFER_SIZE as u64,
            flags: if is_resident {
                EnclaveConfigure::RESIDENT
            } else {
                0
            },
        };
        device
            .create(&secs)
            .map_err(|error| explain(&device, "ECREATE", &error))?;
        // SAFETY: the buffer is never unmapped, and consists of atomics.
        unsafe { device.configure(settings) }
            .map_err(|error| explain(&device, "choosing the settings", &error))?;
        let regions = device
            .add_runs(&image.runs)
            .map_err(|error| explain(&device, "EADD", &error))?;
        device
            .init(sigstruct)
            .map_err(|error| explain(&device, "EINIT", &error))?;
        device.map(&space, regions)?;
        Ok(Self { device, space })
    }

    pub fn base(&self) -> usize {
        self.space.range().start
    }

    pub fn entry(&self, vcpu: usize) -> TcsEntry {
        TcsEntry::bare(self.base() + (vcpu_area(vcpu) + VCPU_TCS) as usize)
    }

    /// For the requests that concern the enclave itself.
    pub fn serve(&self, request: Request, argument: u64) -> io::Result<()> {
        match request {
            Request::AddChunk => self.change_chunk(Change::Add, argument),
            Request::TrimChunk => self.change_chunk(Change::Trim, argument),
            Request::RemoveChunk => self.change_chunk(Change::Remove, argument),
            Request::InterruptVcpus => Ok(membarrier(MembarrierCommand::PrivateExpedited)?),
            _ => Err(rustix::io::Errno::NOSYS.into()),
        }
    }

    /// It succeeds only for the whole chunk. Pages of one that was added in part wait for the next attempt.
    fn change_chunk(&self, change: Change, offset: u64) -> io::Result<()> {
        let (mut offset, mut size) = (offset as usize, CHUNK as usize);
        while size > 0 {
            let done = self.device.change_pages(PageRequest {
                change,
                offset,
                size,
            })?;
            (offset, size) = (offset + done, size - done);
        }
        Ok(())
    }
}
