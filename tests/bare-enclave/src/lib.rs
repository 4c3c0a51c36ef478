//! Builds, measures and signs an enclave page by page, through Linux's ioctls.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::{io, ptr};

use motte_abi::PAGE_SIZE;
use motte_abi::ioctl::{self, EnclaveAddPages, EnclaveCreate, EnclaveInit};
use motte_abi::sgx::{SecInfo, Secs, SigStruct};
use motte_abi::status::Status;
use sha2::{Digest, Sha256};
use zerocopy::{FromZeros, IntoBytes};

#[repr(C, align(4096))]
pub struct Page<T>(pub T);

/// `argument` must be the structure that `request` takes.
pub fn control<T>(device: &File, request: u32, argument: &mut T) -> io::Result<()> {
    // SAFETY: each caller pairs the request with its own structure.
    match unsafe { libc::ioctl(device.as_raw_fd(), request.into(), ptr::from_mut(argument)) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub fn open(path: &str) -> File {
    let file = File::options().read(true).write(true).open(path);
    file.unwrap_or_else(|error| panic!("{path}: {error}"))
}

pub fn monitor_status() -> Status {
    let mut status = Status::new_zeroed();
    control(&open(ioctl::CONTROL_DEVICE), ioctl::STATUS, &mut status).unwrap();
    status
}

/// An enclave between ECREATE and EINIT.
pub struct Builder<'a> {
    device: &'a File,
    measurement: Sha256,
}

impl<'a> Builder<'a> {
    pub fn create(device: &'a File, secs: &Secs) -> Self {
        let src = ptr::from_ref(secs) as u64;
        control(device, ioctl::ENCLAVE_CREATE, &mut EnclaveCreate { src }).unwrap();
        let measurement = Sha256::new()
            .chain_update(b"ECREATE\0")
            .chain_update(secs.ssa_frame_size.to_le_bytes())
            .chain_update(secs.size.to_le_bytes())
            .chain_update([0; 44]);
        Self {
            device,
            measurement,
        }
    }

    /// Adds a page that starts with `content`, which is not measured.
    pub fn add(&mut self, offset: u64, secinfo: SecInfo, content: &[u8]) {
        let mut page = Page([0; PAGE_SIZE]);
        page.0[..content.len()].copy_from_slice(content);
        let mut request = EnclaveAddPages {
            src: page.0.as_ptr() as u64,
            offset,
            length: PAGE_SIZE as u64,
            secinfo: &raw const secinfo as u64,
            flags: 0,
            count: 0,
        };
        control(self.device, ioctl::ENCLAVE_ADD_PAGES, &mut request).unwrap();
        self.measurement.update(b"EADD\0\0\0\0");
        self.measurement.update(offset.to_le_bytes());
        self.measurement.update(&secinfo.as_bytes()[..48]);
    }

    /// The signature allows any attributes.
    pub fn init(&self, sw_defined: u32) -> io::Result<()> {
        let mut sigstruct = SigStruct {
            header: SigStruct::HEADER,
            header2: SigStruct::HEADER2,
            exponent: SigStruct::EXPONENT,
            sw_defined,
            enclave_hash: self.measurement.clone().finalize().into(),
            ..SigStruct::new_zeroed()
        };
        motte_image::sign_with_fitted_key(&mut sigstruct);
        let mut request = EnclaveInit {
            sigstruct: &raw const sigstruct as u64,
        };
        control(self.device, ioctl::ENCLAVE_INIT, &mut request)
    }
}
