//! The kernel's services and types, as `libos-volume` takes them.

use libos_core::{cipher, cpu, keys};
use libos_host::disk::Disk;
use libos_memory::frames;
use libos_task::Errno;
use libos_vfs::{Attributes, Kind, Time};
use libos_volume::{Device, Error, KeyError, Metadata, Platform, Result, Status, Versions};
use zerocopy::transmute;

pub fn errno(error: Error) -> Errno {
    match error {
        Error::NoSpace => Errno::ENOSPC,
        Error::NoMemory => Errno::ENOMEM,
        Error::Damaged | Error::Io | Error::Invalid => Errno::EIO,
    }
}

fn host_error(error: Errno) -> Error {
    match error {
        Errno::ENOSPC => Error::NoSpace,
        _ => Error::Io,
    }
}

pub fn now() -> libos_volume::Time {
    transmute!(Time::now())
}

pub fn metadata(kind: Kind, attributes: &Attributes) -> Metadata {
    Metadata {
        mode: kind as u32 | attributes.mode,
        uid: attributes.uid,
        gid: attributes.gid,
        device: attributes.device as u32,
        accessed: transmute!(attributes.accessed),
        modified: transmute!(attributes.modified),
        changed: transmute!(attributes.changed),
    }
}

pub fn attributes(status: &Status) -> Attributes {
    let metadata = &status.metadata;
    Attributes {
        mode: metadata.mode & 0o7777,
        uid: metadata.uid,
        gid: metadata.gid,
        links: status.links,
        device: metadata.device.into(),
        accessed: transmute!(metadata.accessed),
        modified: transmute!(metadata.modified),
        changed: transmute!(metadata.changed),
    }
}

pub struct HostFile(pub Disk);

impl Device for HostFile {
    fn read(&mut self, first: u64, into: &mut [u8]) -> Result {
        self.0.read(first, into).map_err(host_error)
    }

    fn write(&mut self, first: u64, blocks: &[u8]) -> Result {
        self.0.write(first, blocks).map_err(host_error)
    }

    fn allocate(&mut self, first: u64, count: u64) -> Result {
        self.0.allocate(first, count).map_err(host_error)
    }

    fn flush(&mut self) -> Result {
        self.0.flush().map_err(host_error)
    }

    fn blocks(&mut self) -> Result<u64> {
        self.0.blocks().map_err(host_error)
    }
}

pub struct Enclave;

impl Platform for Enclave {
    fn encrypt(
        &self,
        key: &[u8; 32],
        nonce: &[u8; 12],
        header: &[u8],
        text: &mut [u8],
    ) -> [u8; 16] {
        cipher::encrypt(key, nonce, header, text)
    }

    fn decrypt(
        &self,
        key: &[u8; 32],
        nonce: &[u8; 12],
        header: &[u8],
        text: &mut [u8],
        tag: &[u8; 16],
    ) -> bool {
        cipher::decrypt(key, nonce, header, text, tag)
    }

    fn random(&self) -> u64 {
        cpu::random()
    }

    fn versions(&self) -> Versions {
        let keys::Versions { isv_svn, cpu_svn } = keys::versions();
        Versions { isv_svn, cpu_svn }
    }

    fn least_isv_svn(&self) -> u16 {
        crate::application::get().map_or(0, |application| application.least_security_version)
    }

    fn sealing_key(
        &self,
        &Versions { isv_svn, cpu_svn }: &Versions,
        key_id: &[u8; 32],
    ) -> core::result::Result<[u8; 16], KeyError> {
        let key = keys::sealing_key(&keys::Versions { isv_svn, cpu_svn }, key_id);
        key.map_err(|error| match error {
            keys::KeyError::NewerApplication => KeyError::NewerApplication,
            keys::KeyError::NewerMonitor => KeyError::NewerMonitor,
            keys::KeyError::OldMonitor => KeyError::OldMonitor,
        })
    }

    fn reserve_heap(&self, size: usize) -> Result {
        frames::reserve(size).or(Err(Error::NoMemory))
    }
}
