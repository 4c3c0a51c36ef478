//! `motte image`, and the image that `motte setup` is about to install.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use motte_abi::attestation::{NO_OWNER, PublicKey};
use motte_abi::launch::{Config, REGION_ALIGN};
use motte_common::installation::Installation;
use motte_common::{files, output};
use motte_initramfs::layout::Launch;
use motte_uki::{Image, Kernel, Recipe, Signer};
use motte_verifier::crypto::fingerprint;
use motte_verifier::policy::describe_boot;
use zerocopy::FromZeros;

use crate::options::ImageOptions;
use crate::settings::{NEWEST_KERNEL, Settings};

pub(crate) const NO_SIZE: &str = "say how much memory enclaves get, as in `--epc 1G --owner FILE`";
pub(crate) const NO_CHOICE_OF_KEYS: &str = "say what becomes of sealed data when the boot changes: with `--owner FILE` it \
    outlives each upgrade that the owner approves, and with `--disposable-keys` it is lost";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build the image from the installed packages, and change nothing on this machine
    Build {
        /// Where the image goes; `motte setup --image` installs it
        #[arg(long, value_name = "FILE")]
        output: PathBuf,
        #[command(flatten)]
        options: Box<ImageOptions>,
    },
    /// Show an image's settings, and what a boot of it measures, as a policy's [[boot]]
    Show {
        image: PathBuf,
        /// The shim that starts the image, if one does
        #[arg(long, value_name = "FILE")]
        shim: Option<PathBuf>,
    },
}

impl Command {
    pub fn run(self) -> Result<()> {
        let image = match self {
            Self::Show { image, shim } => Image::open(&image, shim.as_deref())?,
            Self::Build { output, options } => {
                let settings = options.apply(Settings::new(options.epc.context(NO_SIZE)?))?;
                settings.check()?;
                let owner = options.named_owner()?;
                ensure!(
                    owner.is_some() || settings.disposable_keys,
                    NO_CHOICE_OF_KEYS
                );
                let candidate = Candidate::build(&settings, owner)?;
                candidate
                    .warning()
                    .inspect(|text| eprintln!("motte: {text}"));
                files::write(&output, &candidate.signed()?)?;
                candidate.image
            }
        };
        output::print(describe(&image))
    }
}

fn describe(image: &Image) -> String {
    let owner = owner_of(image).map_or("none".into(), |key| hex::encode(fingerprint(&key)));
    format!(
        "# Linux {}\n# kernel options: {}\n# launch: {}\n# owner: {owner}\n# monitor: {}, security version {}\n{}",
        image.release,
        image.boot.command_line,
        Settings::new(Default::default())
            .with_launch(&image.launch)
            .launch_options(),
        hex::encode(image.monitor),
        image.security_version,
        describe_boot(&image.boot.standard_log())
    )
}

pub(crate) fn owner_of(image: &Image) -> Option<PublicKey> {
    Some(image.launch.owner).filter(|owner| *owner != NO_OWNER)
}

pub(crate) struct Candidate {
    pub image: Image,
    file: Vec<u8>,
    /// Who is yet to sign `file`. That takes time, and gives other bytes each time.
    signer: Option<Signer>,
    /// A newer kernel, which lacks the module.
    passed_over: Option<Kernel>,
}

impl Candidate {
    pub fn build(settings: &Settings, owner: Option<PublicKey>) -> Result<Self> {
        let mut kernels = Kernel::installed();
        kernels.retain(|kernel| [NEWEST_KERNEL, &kernel.release].contains(&&*settings.kernel));
        let newest = kernels.first();
        let newest =
            newest.with_context(|| format!("there is no kernel '{}' in /boot", settings.kernel))?;
        let kernel = kernels.iter().find(|kernel| kernel.has_module()).with_context(|| {
            let release = &newest.release;
            format!("Motte's module is not built for Linux {release}; install motte-dkms and linux-headers-{release}")
        })?;
        let pair = Option::zip(
            settings.secure_boot_key.clone(),
            settings.secure_boot_certificate.clone(),
        );
        let signer = pair.map(|(key, certificate)| Signer { key, certificate });
        let recipe = Recipe {
            kernel,
            launch: launch(settings, owner),
            kernel_options: settings.kernel_options.as_deref().unwrap_or_default(),
            signer: signer.as_ref(),
        };
        let file = recipe.build(&Installation::locate()?)?;
        Ok(Self {
            image: Image::parse(&file)?,
            file,
            signer,
            passed_over: (newest != kernel).then(|| newest.clone()),
        })
    }

    pub fn ready_made(path: &Path) -> Result<Self> {
        let file = files::read(path, files::LARGE)?;
        Ok(Self {
            image: Image::parse(&file).with_context(|| path.display().to_string())?,
            file,
            signer: None,
            passed_over: None,
        })
    }

    pub fn will_be_signed(&self) -> bool {
        self.signer.is_some() || motte_uki::is_signed(&self.file)
    }

    pub fn signed(&self) -> Result<Vec<u8>> {
        match &self.signer {
            Some(signer) => signer.sign_image(&self.file),
            None => Ok(self.file.clone()),
        }
    }

    /// The module's signature is part of the digest, so an equal digest means the same signer.
    pub fn is_same_as(&self, file: &[u8]) -> bool {
        let has_digest = || {
            motte_verifier::boot::kernel_digest(file)
                .is_ok_and(|digest| digest == self.image.boot.program)
        };
        match self.signer {
            Some(_) => motte_uki::is_signed(file) && has_digest(),
            None => self.file == file,
        }
    }

    pub fn warning(&self) -> Option<String> {
        let (release, newer) = (&self.image.release, &self.passed_over.as_ref()?.release);
        Some(format!(
            "Motte's image has Linux {release}, because the module is not built for {newer}; \
             install linux-headers-{newer}, or see `dkms status`"
        ))
    }
}

fn launch(settings: &Settings, owner: Option<PublicKey>) -> Launch {
    Launch {
        tag: Launch::TAG,
        config: Config {
            modes: settings.modes,
            flags: Config::flags(settings.development, settings.encryption),
            allowed_weaknesses: settings.allowed_weaknesses,
            ..Config::new_zeroed()
        },
        owner: owner.unwrap_or(NO_OWNER),
        epc: settings.epc.0.next_multiple_of(REGION_ALIGN),
        disposable_keys: settings.disposable_keys.into(),
    }
}

#[cfg(test)]
mod tests {
    use motte_abi::launch::Encryption;
    use motte_common::size::Size;

    use super::*;

    #[test]
    fn the_launch_gets_the_operators_choices_and_gives_them_back() {
        let plain = Settings::new(Size(32 << 20));
        let lenient = Settings {
            epc: Size(1 << 30),
            encryption: Encryption::Off,
            development: true,
            allowed_weaknesses: crate::settings::weaknesses("cpu,reset").unwrap(),
            disposable_keys: true,
            ..plain.clone()
        };
        assert_eq!(plain.with_launch(&launch(&lenient, None)), lenient);
        assert_eq!(
            lenient.launch_options(),
            "--epc 1G --modes gu,hu,p --encryption off --development --allow-weakness reset,cpu --disposable-keys"
        );
    }
}
