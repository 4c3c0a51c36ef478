//! Building an enclave through `/dev/sgx_enclave`, with the ioctls of Linux's SGX driver and a few of
//! Motte's own. Closing the device and unmapping it removes the enclave.

use std::borrow::Borrow;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use motte_abi::call::Status;
use motte_abi::growth::{Change, PageRequest};
use motte_abi::ioctl::{self, ENCLAVE_DEVICE, EnclaveAddPages, EnclaveConfigure};
use motte_abi::ioctl::{EnclaveCreate, EnclaveInit, EnclaveModify, EnclavePages};
use motte_abi::sgx::{ErrorCode, PageType, Rights, SecInfo, Secs, SigStruct};
use motte_abi::status::EnclaveStatus;
use motte_image::Run;
use zerocopy::FromZeros;

use crate::error::{Error, Result};
use crate::identity::Identity;
use crate::mapping::{Mapping, READ_WRITE, protection};

/// Pages are added this many bytes at a time.
const BATCH: usize = 2 << 20;

/// Offsets in an enclave, with the protection to map them with.
type Regions = Vec<(Range<usize>, i32)>;

/// One enclave's open device.
pub struct Device(File);

fn address<T>(value: &T) -> u64 {
    std::ptr::from_ref(value).expose_provenance() as u64
}

impl Device {
    /// For an enclave that is yet to be created.
    pub fn new() -> io::Result<Self> {
        File::options()
            .read(true)
            .write(true)
            .open(ENCLAVE_DEVICE)
            .map(Self)
    }

    pub(crate) fn open() -> Result<Self> {
        Self::new()
            .map_err(|error| {
                let (status, advice) = match error.kind() {
                    io::ErrorKind::PermissionDenied => {
                        (Status::NO_PRIVILEGE, "ask for access to it")
                    }
                    _ => (
                        Status::NO_DEVICE,
                        "the monitor is not running, or withholds enclaves. `motte doctor` says why; to try the program \
                     without it, use `motte vm -- PROGRAM` or build with SGX_MODE=SIM",
                    ),
                };
                Error::new(status, format_args!("{ENCLAVE_DEVICE}: {error}: {advice}"))
            })
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// # Safety
    ///
    /// The argument is the one that the request takes, and the addresses in it are valid.
    unsafe fn request<T>(&self, request: u32, argument: &mut T) -> io::Result<()> {
        // SAFETY: the caller's promise.
        match unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                request.into(),
                std::ptr::from_mut(argument),
            )
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// ECREATE to EINIT. `buffer` is empty unless the identity asks for one.
    pub(crate) fn load(
        &self,
        image: &motte_image::Enclave,
        identity: &Identity,
        space: &Mapping,
        buffer: &Range<usize>,
    ) -> Result<()> {
        let explain = |step| move |error| self.explain(step, &error, image, buffer.len());
        self.create(&identity.secs(space.start, space.size))
            .map_err(explain("ECREATE"))?;

        let settings = EnclaveConfigure {
            mode: identity.requested.mode.map_or(0, |mode| mode as u32),
            host_memory: identity
                .requested
                .host_memory
                .map_or(0, |memory| memory as u32),
            buffer: buffer.start as u64,
            buffer_size: buffer.len() as u64,
            flags: match identity.settings.resident {
                true => EnclaveConfigure::RESIDENT,
                false => 0,
            },
        };
        // SAFETY: the buffer outlives the enclave.
        unsafe { self.configure(settings) }.map_err(explain("choosing the settings"))?;
        let mut regions = self.add_runs(image.runs()).map_err(explain("EADD"))?;
        self.init(image.sigstruct()).map_err(explain("EINIT"))?;
        regions.extend(image.growth_regions().map(|(region, rights)| {
            (
                region.offset as usize..region.end() as usize,
                rights.bits().into(),
            )
        }));
        self.map(space, regions)
    }

    /// ECREATE.
    pub fn create(&self, secs: &Secs) -> io::Result<()> {
        let mut create = EnclaveCreate { src: address(secs) };
        // SAFETY: the request takes this structure.
        unsafe { self.request(ioctl::ENCLAVE_CREATE, &mut create) }
    }

    /// Chooses the mode, and the marshalling buffer.
    ///
    /// # Safety
    ///
    /// The enclave may write the buffer for as long as it lives.
    pub unsafe fn configure(&self, mut settings: EnclaveConfigure) -> io::Result<()> {
        // SAFETY: the request takes this structure, and the caller vouches for the buffer.
        unsafe { self.request(ioctl::ENCLAVE_CONFIGURE, &mut settings) }
    }

    /// EADD and EEXTEND. Returns what to [`map`](Self::map) after EINIT.
    pub fn add_runs(&self, runs: impl IntoIterator<Item: Borrow<Run>>) -> io::Result<Regions> {
        // The source must be page-aligned. The second half stays zero.
        let source = Mapping::anonymous(2 * BATCH, READ_WRITE, libc::MAP_PRIVATE)
            .map_err(io::Error::other)?;
        let mut regions = Regions::new();
        for run in runs {
            let run: &Run = run.borrow();
            let info = SecInfo {
                flags: run.secinfo_flags,
                reserved: [0; 56],
            };
            self.add(run, &info, &source)?;
            let (start, end) = (run.offset as usize, (run.offset + run.size) as usize);
            match regions.last_mut() {
                Some((last, rights)) if last.end == start && *rights == protection(&info) => {
                    last.end = end;
                }
                _ => regions.push((start..end, protection(&info))),
            }
        }
        Ok(regions)
    }

    /// EINIT. After EPERM, [`refusal`](Self::refusal) gives the cause.
    pub fn init(&self, sigstruct: &SigStruct) -> io::Result<()> {
        let mut init = EnclaveInit {
            sigstruct: address(sigstruct),
        };
        // SAFETY: the request takes this structure.
        unsafe { self.request(ioctl::ENCLAVE_INIT, &mut init) }
    }

    /// Maps the enclave's pages into `space`, which starts at its base.
    pub fn map(&self, space: &Mapping, regions: Regions) -> Result<()> {
        regions.into_iter().try_for_each(|(region, rights)| {
            space.map_file(region.start, region.len(), rights, self.0.as_raw_fd())
        })
    }

    fn add(&self, run: &Run, info: &SecInfo, source: &Mapping) -> io::Result<()> {
        let mut done = 0;
        while done < run.size as usize {
            let length = BATCH.min(run.size as usize - done);
            let src = match run.content.get(done..done + length) {
                Some(content) => {
                    // SAFETY: the mapping's first half holds a batch.
                    unsafe { (source.start as *mut u8).copy_from(content.as_ptr(), length) };
                    source.start
                }
                None => source.start + BATCH,
            };
            let mut pages = EnclaveAddPages {
                src: src as u64,
                offset: run.offset + done as u64,
                length: length as u64,
                secinfo: address(info),
                flags: if run.measured {
                    EnclaveAddPages::MEASURE
                } else {
                    0
                },
                count: 0,
            };
            // SAFETY: the request takes this structure.
            match unsafe { self.request(ioctl::ENCLAVE_ADD_PAGES, &mut pages) } {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => done += pages.count as usize,
            }
        }
        Ok(())
    }

    /// Returns the bytes done, and fails only if there are none.
    pub fn change_pages(&self, request: PageRequest) -> io::Result<usize> {
        let (offset, length) = (request.offset as u64, request.size as u64);
        let on_pages = |request| {
            let mut pages = EnclavePages {
                offset,
                length,
                count: 0,
            };
            // SAFETY: the request takes this structure.
            (unsafe { self.request(request, &mut pages) }, pages.count)
        };
        let modify = |request, value: u8| {
            let mut change = EnclaveModify {
                offset,
                length,
                value: value.into(),
                ..EnclaveModify::default()
            };
            // SAFETY: the request takes this structure.
            (unsafe { self.request(request, &mut change) }, change.count)
        };
        let outcome = match request.change {
            Change::Add => on_pages(ioctl::ENCLAVE_AUGMENT),
            Change::Remove => on_pages(ioctl::ENCLAVE_REMOVE_PAGES),
            Change::Trim => modify(ioctl::ENCLAVE_MODIFY_TYPES, PageType::Trim as u8),
            Change::MakeTcs => modify(ioctl::ENCLAVE_MODIFY_TYPES, PageType::Tcs as u8),
            Change::Track => modify(ioctl::ENCLAVE_RESTRICT_PERMISSIONS, Rights::all().bits()),
        };
        match outcome {
            (Err(error), 0) => Err(error),
            (_, done) => Ok(done as usize),
        }
    }

    /// Why EINIT has failed, if it has.
    pub fn refusal(&self) -> Option<ErrorCode> {
        let mut status = EnclaveStatus::new_zeroed();
        // SAFETY: the request takes this structure.
        unsafe { self.request(ioctl::ENCLAVE_STATUS, &mut status) }.ok()?;
        ErrorCode::from_number(status.init_error)
    }

    fn explain(
        &self,
        step: &str,
        error: &io::Error,
        image: &motte_image::Enclave,
        buffer: usize,
    ) -> Error {
        match (error.raw_os_error(), self.refusal()) {
            (Some(libc::EPERM), Some(code)) => code.into(),
            (Some(libc::ENOMEM), _) => Error::new(
                Status::OUT_OF_EPC,
                format_args!(
                    "enclave memory (EPC) is full, or this user's share of it, this container's \
                     limit or this cgroup's memory is used up, and this enclave needs {} MiB. `motte status` \
                     shows what is free; lower <HeapMinSize>, <StackMinSize> or <TCSNum>, end \
                     other enclaves, or give Motte more (`motte vm --epc SIZE`)",
                    image
                        .runs()
                        .map(|run| run.size)
                        .sum::<u64>()
                        .div_ceil(1 << 20),
                ),
            ),
            (Some(libc::EDQUOT), _) => Error::new(
                Status::OUT_OF_MEMORY,
                format_args!(
                    "cannot pin its marshalling buffer of {buffer} bytes: raise `ulimit -l`, which \
                     counts all of a user's enclaves together, or \
                     lower <MarshalBufferSize>"
                ),
            ),
            (Some(libc::EACCES), _) => {
                Error::new(Status::NO_PRIVILEGE, format_args!("{step} failed: {error}"))
            }
            _ => Error::new(
                Status::INVALID_ENCLAVE,
                format_args!("{step} failed: {error}"),
            ),
        }
    }
}
