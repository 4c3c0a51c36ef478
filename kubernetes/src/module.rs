//! What the plugin needs of the kernel module.

use std::path::Path;

use anyhow::{Context, Result};
use motte_abi::status::EpcLimitStatus;
use motte_abi::weakness::Weaknesses;
use motte_common::control::{Control, NO_MODULE, is_development};

/// The running monitor, without what changes while it runs.
#[derive(Clone, PartialEq)]
pub struct Launch {
    pub epc_bytes: u64,
    pub is_development: bool,
    pub is_withheld: bool,
    /// A set of [`Protection::bit`](motte_abi::attestation::Protection::bit).
    pub protections: u32,
    /// `None` under a monitor of the first release.
    pub weaknesses: Option<Weaknesses>,
    /// A set of [`Mode::bit`](motte_abi::settings::Mode::bit).
    pub modes: u32,
}

pub trait Module: Send + Sync {
    /// `None` if the monitor does not run, or the module is not loaded.
    fn launch(&self) -> Result<Option<Launch>>;
    /// `None` if the module is not loaded.
    fn limits(&self) -> Result<Option<Vec<EpcLimitStatus>>>;
    fn set_limit(&self, cgroup: &Path, bytes: u64) -> Result<()>;
}

/// It is opened anew for each request, since it can be loaded and removed while the plugin runs.
pub struct KernelModule;

impl Module for KernelModule {
    fn launch(&self) -> Result<Option<Launch>> {
        let Some(control) = Control::open_limits_file()? else {
            return Ok(None);
        };
        let status = control.status()?;
        Ok((status.running != 0).then(|| Launch {
            epc_bytes: status.epc.size,
            is_development: is_development(&status),
            is_withheld: status.withholds_enclaves != 0,
            protections: status.protections,
            weaknesses: (status.knows_weaknesses != 0).then_some(status.weaknesses),
            modes: status.config.modes,
        }))
    }

    fn limits(&self) -> Result<Option<Vec<EpcLimitStatus>>> {
        let control = Control::open_limits_file()?;
        control.map(|control| control.epc_limits()).transpose()
    }

    fn set_limit(&self, cgroup: &Path, bytes: u64) -> Result<()> {
        let control = Control::open_limits_file()?.context(NO_MODULE)?;
        control.set_epc_limit(cgroup, bytes)
    }
}
