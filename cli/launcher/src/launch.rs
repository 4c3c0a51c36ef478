//! Starts the monitor beneath the running Linux.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use motte_abi::attestation::{NO_OWNER, PublicKey};
use motte_abi::launch::{Config, Encryption, IMAGE_SPAN, LaunchError, Range};
use motte_abi::settings::Mode;
use motte_common::control::Control;
use motte_common::pem::read_public_key;
use motte_common::size::Size;
use motte_common::weakness::AllowWeakness;
use motte_common::{encryption, mode, region};
use motte_quoting::Monitor;
use zerocopy::FromZeros;

use crate::{evidence, firmware};

#[derive(clap::Args)]
#[group(id = "launch")]
pub struct Options {
    /// Launch without the protection of a TPM and an IOMMU; not for secrets
    #[arg(long)]
    development: bool,
    /// Encrypt the monitor's memory and the EPC: if the machine can, or else refuse, or not
    #[arg(long, default_value = "auto", value_parser = encryption::parser())]
    encryption: Encryption,
    /// The isolation modes that enclaves may use
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "gu,hu,p", value_parser = mode::parser())]
    modes: Vec<Mode>,
    /// The public key whose holder approves upgrades, and can thereby unseal
    #[arg(long, value_name = "FILE")]
    owner: Option<PathBuf>,
    #[command(flatten)]
    weaknesses: AllowWeakness,
    /// Enclave memory [default: all that the monitor leaves of the region]
    #[arg(long, value_name = "SIZE")]
    epc: Option<Size>,
    /// The reserved memory [default: that of Motte's boot image, or the largest memmap=SIZE$ADDRESS of the kernel's command line]
    #[arg(long, value_name = "SIZE@ADDRESS", value_parser = region::parse)]
    region: Option<Range>,
    /// The monitor's image [default: lib/motte/monitor.bin of this installation]
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
}

pub struct Request {
    /// The monitor's.
    pub image: Vec<u8>,
    /// An empty one stands for what the stub of Motte's boot image has reserved.
    pub region: Range,
    /// 0 for all that the monitor leaves of the region.
    pub epc: u64,
    pub config: Config,
    pub owner: PublicKey,
}

impl Options {
    /// As [`Request::launch`].
    pub fn launch(
        self,
        default_image: &Path,
        offer_enclaves: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        ensure!(self.epc != Some(Size(0)), "--epc must not be 0");
        let owner = self
            .owner
            .as_deref()
            .map_or(Ok(NO_OWNER), read_public_key)?;
        // A missing module is the first thing to put right.
        Control::open()?;
        let region = self.region.or_else(region::reserved).with_context(|| {
            let cause = motte_messages::launch_error(LaunchError::RegionNotReserved);
            format!("launch refused: {cause}")
        })?;
        let path = self.image.as_deref().unwrap_or(default_image);
        let request = Request {
            image: read_image(path).with_context(|| format!("cannot read {}", path.display()))?,
            region,
            epc: self.epc.map_or(0, |size| size.0),
            config: Config {
                modes: mode::set(&self.modes),
                flags: Config::flags(self.development, self.encryption),
                allowed_weaknesses: self.weaknesses.set(),
                ..Config::new_zeroed()
            },
            owner,
        };
        request.launch(offer_enclaves)
    }
}

impl Request {
    /// `offer_enclaves` runs once the monitor does, even if there will be no quotes: sealed data
    /// does not depend on those.
    pub fn launch(self, offer_enclaves: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.config.flags & Config::DEVELOPMENT == 0 {
            firmware::check().context("launch refused")?;
        }
        Control::open()?.launch(&self.image, self.region, self.epc, self.config, self.owner)?;
        let published = evidence::publish(&Monitor::open()?);
        offer_enclaves()?;
        published.context("the monitor runs, but cannot give quotes")
    }
}

fn read_image(path: &Path) -> Result<Vec<u8>> {
    let mut image = Vec::new();
    File::open(path)?
        .take(IMAGE_SPAN + 1)
        .read_to_end(&mut image)?;
    ensure!(
        image.len() as u64 <= IMAGE_SPAN,
        "a monitor image has at most {}",
        Size(IMAGE_SPAN)
    );
    Ok(image)
}
