//! `/dev/attestation`, with Gramine's files.
//!
//! A program writes its report data to one file and reads the quote from another. So that no process can
//! come between the two, the data belongs to the process that wrote it. Shell scripts take the two steps
//! in different processes, so a child also inherits what was written, and hands back what it has written
//! and nobody has used.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use libos_core::keys;
use libos_memory::Buffer;
use libos_task::{Errno, Result, ensure};
use libos_vfs::{
    Attributes, Content, Credentials, Directory, File, Inode, Kind, OpenFile, Seeking,
};
use motte_abi::sgx::{Report, ReportData, TargetInfo};
use zerocopy::{FromZeros, IntoBytes};

use super::{Opener, new_directory};
use crate::process::current;

/// The inputs of EREPORT.
struct Written {
    data: ReportData,
    target_info: [u8; size_of::<TargetInfo>()],
    is_used: Cell<bool>,
}

/// What a process's reports and quotes are made from.
#[derive(Default)]
pub struct ReportInputs {
    /// What this program has written itself. Nothing that another process does replaces it.
    own_data: Cell<Option<ReportData>>,
    /// What its children inherit.
    latest: RefCell<Option<Rc<Written>>>,
    differs_from_inherited: Cell<bool>,
}

impl ReportInputs {
    pub fn fork(&self) -> Self {
        Self {
            latest: self.latest.clone(),
            ..Self::default()
        }
    }

    pub fn exec(&self) {
        self.own_data.set(None);
    }

    pub fn exit(&self, parent: &Self) {
        let latest = self.latest.take();
        if let Some(written) = latest.filter(|_| self.differs_from_inherited.get())
            && !written.is_used.get()
        {
            parent.set_latest(written);
        }
    }

    fn set_latest(&self, written: Rc<Written>) {
        self.latest.replace(Some(written));
        self.differs_from_inherited.set(true);
    }

    fn get(&self) -> Written {
        let mut copy = Written {
            data: [0; _],
            target_info: [0; _],
            is_used: Cell::new(false),
        };
        if let Some(latest) = &*self.latest.borrow() {
            (copy.data, copy.target_info) = (latest.data, latest.target_info);
        }
        copy.data = self.own_data.get().unwrap_or(copy.data);
        copy
    }
}

/// For the calling process's report or quote.
fn use_inputs() -> Result<Written> {
    let inputs = &current().ok_or(Errno::ESRCH)?.process.report_inputs;
    if let Some(latest) = &*inputs.latest.borrow() {
        latest.is_used.set(true);
    }
    Ok(inputs.get())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum InputFile {
    UserReportData,
    TargetInfo,
}

impl File for InputFile {
    /// As in Gramine, it seems empty.
    fn read(&self, _open: &OpenFile, _offset: u64, _buffer: &mut Buffer) -> Result {
        Ok(())
    }

    /// Zeros follow what is written. Too much is an error, since a quote would not cover the rest.
    fn write(&self, _open: &OpenFile, offset: u64, buffer: &mut Buffer) -> Result {
        let inputs = &current().ok_or(Errno::ESRCH)?.process.report_inputs;
        let mut written = inputs.get();
        let bytes = match self {
            Self::UserReportData => &mut written.data[..],
            Self::TargetInfo => &mut written.target_info,
        };
        let rest = bytes.get_mut(offset as usize..).ok_or(Errno::EFBIG)?;
        ensure(buffer.remaining() <= rest.len(), Errno::EFBIG)?;
        rest.fill(0);
        if buffer.take_bytes(rest)? > 0 {
            if *self == Self::UserReportData {
                inputs.own_data.set(Some(written.data));
            }
            inputs.set_latest(Rc::new(written));
        }
        Ok(())
    }

    fn seeking(&self) -> Seeking {
        Seeking::Allowed
    }
}

fn quote() -> Result<Vec<u8>> {
    libos_host::quote::get(&use_inputs()?.data)
}

fn report() -> Result<Vec<u8>> {
    let written = use_inputs()?;
    Ok(keys::report(&written.target_info, &written.data).into())
}

fn my_target_info() -> Result<Vec<u8>> {
    let Report { body, .. } = zerocopy::transmute!(keys::report(&[0; _], &[0; _]));
    let target_info = TargetInfo {
        measurement: body.mr_enclave,
        attributes: body.attributes,
        config_svn: body.config_svn,
        misc_select: body.misc_select,
        config_id: body.config_id,
        ..TargetInfo::new_zeroed()
    };
    Ok(target_info.as_bytes().into())
}

enum Access {
    Write(InputFile),
    Read(fn() -> Result<Vec<u8>>),
}

const FILES: &[(&str, u32, Access)] = &[
    (
        "user_report_data",
        0o600,
        Access::Write(InputFile::UserReportData),
    ),
    ("target_info", 0o600, Access::Write(InputFile::TargetInfo)),
    ("quote", 0o400, Access::Read(quote)),
    ("report", 0o400, Access::Read(report)),
    ("my_target_info", 0o444, Access::Read(my_target_info)),
    (
        "attestation_type",
        0o444,
        Access::Read(|| Ok(b"dcap".into())),
    ),
];

/// Whoever chooses report data speaks for the enclave, so only root and the application's user may.
pub fn mount(root: &Rc<Inode>, first: &Credentials) -> Result {
    let devices = root.lookup(b"dev")?;
    let (file_system, owner) = (&devices.file_system, (first.user.real, first.group.real));
    let top = new_directory(file_system, Directory::new(None), 0o555);
    devices.attach(b"attestation", &top);
    #[cfg(feature = "application")]
    let owner = crate::application::get().map_or(owner, |application| {
        add_application_files(&top);
        (application.uid, application.gid)
    });
    for (name, mode, access) in FILES {
        let content = match *access {
            Access::Write(file) => {
                Content::Other(Rc::new(Opener(Box::new(move || Box::new(file)))))
            }
            Access::Read(generate) => Content::Generated(Box::new(generate)),
        };
        let attributes = Attributes::new(*mode, owner.0, owner.1);
        let inode = Inode::new(file_system, Kind::Regular, content, attributes);
        top.attach(name.as_bytes(), &inode);
    }
    Ok(())
}

/// With a volume's whole history, and the longest path.
#[cfg(feature = "volumes")]
const MAX_STATE_LINE: usize = 9 << 10;

/// For the agent. Neither holds a secret.
#[cfg(feature = "application")]
fn add_application_files(top: &Rc<Inode>) {
    super::add_generated(top, "manifest", || {
        let manifest = libos_core::application();
        libos_memory::frames::reserve(manifest.len())?;
        Ok(manifest.into())
    });
    #[cfg(feature = "volumes")]
    super::add_generated(top, "volumes", || {
        let states = super::volume::states();
        // The text's vector doubles as it grows.
        libos_memory::frames::reserve(3 * MAX_STATE_LINE * states.len())?;
        let mut text = Vec::new();
        for state in states {
            text.extend(alloc::format!("{state}\n").bytes());
        }
        Ok(text)
    });
}
