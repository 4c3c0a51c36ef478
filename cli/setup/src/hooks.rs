//! What the packages' scripts, the services and `restore` have `motte setup` do.

use std::path::Path;

use anyhow::Result;

use crate::{installed, keys, ownerless, settings};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Hook {
    /// Before a kernel or the boot loader changes
    BeforeUpgrade,
    AfterUpgrade,
    /// The distribution's initramfs may have changed
    Initramfs,
    /// Early in a boot through the first release's entry
    Boot,
    /// Any boot has brought the system up
    SystemUp,
    /// `restore` has put an image back
    RestoredImage,
    /// `restore` is about to put the first release's entry back
    RestoringGrub,
}

impl Hook {
    /// `renew` brings the image up to date.
    pub fn run(self, renew: impl FnOnce() -> Result<()>) -> Result<()> {
        let is_ownerless = ownerless::is_set_up();
        match self {
            Self::BeforeUpgrade if is_ownerless => {
                ownerless::keep().and_then(|_| keys::keep_running_boot())
            }
            Self::BeforeUpgrade => keys::keep_running_boot(),
            Self::AfterUpgrade => after_upgrade(is_ownerless, renew),
            Self::Initramfs => installed::refresh_initramfs(),
            Self::Boot if is_ownerless => ownerless::check_boot(),
            Self::Boot => keys::note_launch().and_then(|()| keys::keep_running_boot()),
            Self::SystemUp => installed::after_boot(),
            Self::RestoredImage => installed::arm(true),
            Self::RestoringGrub if installed::sources().is_none() => Ok(()),
            Self::RestoringGrub => keys::keep_boots().and_then(|()| installed::remove()),
        }
    }
}

fn after_upgrade(is_ownerless: bool, renew: impl FnOnce() -> Result<()>) -> Result<()> {
    if is_ownerless {
        ownerless::after_upgrade()?;
    }
    let has_image = installed::sources().is_some();
    if !Path::new(settings::PATH).exists() || is_ownerless && !has_image {
        return Ok(());
    }
    renew().inspect_err(|_| {
        // The image that stays may have lost its kernel.
        if let Some(Err(error)) = has_image.then(|| installed::arm(false)) {
            eprintln!("motte: {error:#}");
        }
    })
}
