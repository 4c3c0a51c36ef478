//! `/dev/motte`, the kernel module's control device.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use motte_abi::attestation::PublicKey;
use motte_abi::ioctl::{self, CONTROL_DEVICE};
use motte_abi::launch::{Config, LaunchError, Range};
use motte_abi::status::{EnclaveStatus, EpcLimitStatus, LogChunk, Status};
use zerocopy::{FromBytes, FromZeros};

use crate::weakness;

pub const NO_MODULE: &str =
    "the kernel module is not loaded; run `motte setup` and reboot, or try Motte with `motte vm`";

pub struct Control(File);

impl Control {
    pub fn open() -> Result<Self> {
        Self::open_if_present()?.context(NO_MODULE)
    }

    pub fn open_if_present() -> Result<Option<Self>> {
        match File::open(CONTROL_DEVICE) {
            Ok(file) => Ok(Some(Self(file))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(explain(error).context(format!("cannot open {CONTROL_DEVICE}"))),
        }
    }

    /// The module's file for the status and the EPC limits, if it is loaded.
    pub fn open_limits_file() -> Result<Option<Self>> {
        match File::open(ioctl::LIMITS_FILE) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            result => result.map(|file| Some(Self(file))).with_context(|| {
                let name = ioctl::LIMITS_FILE;
                format!("cannot open {name}, which takes root with CAP_SYS_RESOURCE")
            }),
        }
    }

    pub fn launch(
        &self,
        image: &[u8],
        region: Range,
        epc_size: u64,
        config: Config,
        owner: PublicKey,
    ) -> Result<()> {
        let mut launch = ioctl::Launch {
            image: image.as_ptr() as u64,
            image_size: image.len() as u64,
            region,
            epc_size,
            config,
            owner,
        };
        // SAFETY: LAUNCH takes a `Launch`, and only reads the image that it points to.
        let result = unsafe { self.request(ioctl::LAUNCH, &mut launch) };
        result.or_else(|error| match error.raw_os_error() {
            Some(libc::EEXIST) => Err(anyhow!("the monitor is already running")),
            Some(libc::ENODEV) => {
                let status = self.status()?;
                let words = match LaunchError::from_number(status.launch_error) {
                    Some(LaunchError::Weakness) => {
                        weakness::objection(status.weaknesses, config.allowed_weaknesses)
                    }
                    _ => launch_error_text(status.launch_error),
                };
                Err(anyhow!("launch refused: {words}"))
            }
            _ => Err(explain(error).context("cannot launch the monitor")),
        })
    }

    pub fn offer_enclaves(&self) -> Result<()> {
        // SAFETY: OFFER_ENCLAVES takes no argument.
        unsafe { self.request(ioctl::OFFER_ENCLAVES, &mut ()) }
            .map_err(|error| explain(error).context("cannot add the SGX devices"))
    }

    pub fn unload(&self) -> Result<()> {
        // SAFETY: UNLOAD takes no argument.
        unsafe { self.request(ioctl::UNLOAD, &mut ()) }.map_err(|error| {
            match error.raw_os_error() {
                Some(libc::EBUSY) => {
                    anyhow!("enclaves are alive; end the processes that `motte status` lists")
                }
                Some(libc::ENODEV) => anyhow!("the monitor is not running"),
                _ => explain(error).context("cannot unload the monitor"),
            }
        })
    }

    pub fn status(&self) -> Result<Status> {
        let mut status = Status::new_zeroed();
        // SAFETY: STATUS fills a `Status`, for which any bytes are valid.
        unsafe { self.request(ioctl::STATUS, &mut status) }
            .context("cannot read the monitor's status")?;
        Ok(status)
    }

    pub fn running_status(&self) -> Result<Status> {
        let status = self.status()?;
        ensure!(
            status.running != 0,
            "the monitor is not running; `motte doctor` says why"
        );
        Ok(status)
    }

    pub fn enclaves(&self) -> Result<Vec<EnclaveStatus>> {
        // SAFETY: that is what LIST_ENCLAVES lists.
        unsafe { self.list(ioctl::LIST_ENCLAVES) }.context("cannot list the enclaves")
    }

    /// Without the cgroups that only require limits below them.
    pub fn epc_limits(&self) -> Result<Vec<EpcLimitStatus>> {
        // SAFETY: that is what LIST_EPC_LIMITS lists.
        let mut limits = match unsafe { self.list::<EpcLimitStatus>(ioctl::LIST_EPC_LIMITS) } {
            // Until the reboot after an upgrade, the module is the former release's.
            Err(error) if error.raw_os_error() == Some(libc::ENOTTY) => Vec::new(),
            result => result.context("cannot list the EPC limits")?,
        };
        limits.retain(|limit| limit.bytes != ioctl::SetEpcLimit::REQUIRED);
        Ok(limits)
    }

    /// `bytes` is as in [`ioctl::SetEpcLimit`].
    pub fn set_epc_limit(&self, cgroup: &Path, bytes: u64) -> Result<()> {
        let failure = || format!("cannot set the EPC limit of {}", cgroup.display());
        let folder = File::open(cgroup).with_context(failure)?;
        let mut request = ioctl::SetEpcLimit {
            cgroup: folder.as_raw_fd() as u64,
            bytes,
        };
        // SAFETY: SET_EPC_LIMIT only reads a `SetEpcLimit`.
        unsafe { self.request(ioctl::SET_EPC_LIMIT, &mut request) }
            .map_err(|error| match error.raw_os_error() {
                Some(libc::EBADF) => anyhow!("it is no folder of cgroup v2"),
                Some(libc::EXDEV) => anyhow!("it is not in a mount of the whole hierarchy"),
                Some(libc::EBUSY) => anyhow!("a cgroup above or below it has one"),
                Some(libc::ENOTTY) => anyhow!("the loaded module is too old; reboot"),
                _ => explain(error),
            })
            .with_context(failure)
    }

    pub fn log(&self) -> Result<Vec<u8>> {
        let mut log = Vec::new();
        let mut chunk = LogChunk::new_zeroed();
        loop {
            // SAFETY: LOG updates a `LogChunk`, for which any bytes are valid.
            unsafe { self.request(ioctl::LOG, &mut chunk) }.map_err(|error| {
                match error.raw_os_error() {
                    Some(libc::ENODEV) => anyhow!("the monitor is not running"),
                    _ => explain(error).context("cannot read the monitor's log"),
                }
            })?;
            if chunk.length == 0 {
                return Ok(log);
            }
            log.extend(chunk.text.iter().take(chunk.length as usize));
        }
    }

    /// # Safety
    ///
    /// `request` takes an [`ioctl::List`] of `T`.
    unsafe fn list<T: FromBytes>(&self, request: u32) -> io::Result<Vec<T>> {
        let mut entries = Vec::<T>::new();
        loop {
            let capacity = entries.len();
            let mut list = ioctl::List {
                array: entries.as_mut_ptr() as u64,
                count: capacity as u64,
            };
            // SAFETY: it writes at most `count` entries, for which any bytes are valid.
            unsafe { self.request(request, &mut list) }?;
            entries.resize_with(list.count as usize, T::new_zeroed);
            if entries.len() <= capacity {
                return Ok(entries);
            }
        }
    }

    /// # Safety
    ///
    /// `argument` is what `request` takes, and the addresses in it are valid for that request.
    unsafe fn request<T>(&self, request: u32, argument: &mut T) -> io::Result<()> {
        // SAFETY: the caller's promise.
        match unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                request.into(),
                std::ptr::from_mut(argument),
            )
        } {
            0.. => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// The cause and the fix for [`Status::launch_error`].
pub fn launch_error_text(number: u32) -> String {
    LaunchError::from_number(number).map_or_else(
        || format!("reason {number} is unknown to this command; use the `motte` of the module's release"),
        |error| motte_messages::launch_error(error).to_owned(),
    )
}

pub fn is_development(status: &Status) -> bool {
    status.config.flags & Config::DEVELOPMENT != 0
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::PermissionDenied => anyhow!("permission denied; run this as root"),
        _ => error.into(),
    }
}
