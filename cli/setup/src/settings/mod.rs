//! What the operator chose. It is kept, so that an upgrade makes the same boot entry again.

mod migration;

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use motte_abi::launch::{Config, Encryption, REGION_ALIGN};
use motte_abi::settings::Mode;
use motte_abi::weakness::{Weakness, Weaknesses};
use motte_common::size::Size;
use motte_common::{files, mode};
use motte_initramfs::layout::Launch;
use serde::Deserialize;

use crate::changes::Change;

pub const PATH: &str = "/etc/motte/setup.conf";
pub const NEWEST_KERNEL: &str = "newest";
/// The earlier versions were not TOML; see [`migration`].
const VERSION: i64 = 3;
/// The module's table of EPC pages is one allocation, which Linux keeps under 2 GiB.
const LARGEST_EPC: Size = Size(1023 << 30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub epc: Size,
    /// A set of [`Mode::bit`].
    pub modes: u32,
    pub encryption: Encryption,
    pub kernel: String,
    /// `None` until they are chosen.
    pub kernel_options: Option<String>,
    pub development: bool,
    pub allowed_weaknesses: Weaknesses,
    pub disposable_keys: bool,
    pub owner_key: Option<PathBuf>,
    pub secure_boot_key: Option<PathBuf>,
    pub secure_boot_certificate: Option<PathBuf>,
    pub shim: Option<PathBuf>,
    /// An image that was built elsewhere.
    pub image: Option<PathBuf>,
    pub unencrypted_initramfs: bool,
}

/// The file, before its values are checked.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Table {
    #[serde(rename = "version")]
    _version: i64,
    epc: String,
    modes: Option<Vec<String>>,
    encryption: Option<String>,
    kernel: Option<String>,
    kernel_options: Option<String>,
    #[serde(default)]
    development: bool,
    #[serde(default)]
    allow_weakness: Vec<String>,
    #[serde(default)]
    disposable_keys: bool,
    owner_key: Option<PathBuf>,
    secure_boot_key: Option<PathBuf>,
    secure_boot_certificate: Option<PathBuf>,
    shim: Option<PathBuf>,
    image: Option<PathBuf>,
    #[serde(default)]
    unencrypted_initramfs: bool,
}

impl Settings {
    pub fn new(epc: Size) -> Self {
        Self {
            epc,
            modes: mode::set(Mode::ALL),
            encryption: Encryption::Auto,
            kernel: NEWEST_KERNEL.into(),
            development: false,
            allowed_weaknesses: Weaknesses::NONE,
            disposable_keys: false,
            owner_key: None,
            kernel_options: None,
            secure_boot_key: None,
            secure_boot_certificate: None,
            shim: None,
            image: None,
            unencrypted_initramfs: false,
        }
    }

    /// With the choices that an image has made.
    pub fn with_launch(self, launch: &Launch) -> Self {
        Self {
            epc: Size(launch.epc),
            modes: launch.config.modes,
            encryption: Encryption::from_flags(launch.config.flags).unwrap_or(Encryption::Auto),
            development: launch.config.flags & Config::DEVELOPMENT != 0,
            allowed_weaknesses: launch.config.allowed_weaknesses,
            disposable_keys: launch.disposable_keys != 0,
            ..self
        }
    }

    /// As `motte launch` would take them.
    pub fn launch_options(&self) -> String {
        let modes = mode::names(self.modes).join(",");
        let mut options = format!(
            "--epc {} --modes {modes} --encryption {}",
            self.epc, self.encryption
        );
        let allowed = self.allowed_weaknesses;
        for (applies, option) in [
            (self.development, " --development"),
            (!allowed.is_empty(), &format!(" --allow-weakness {allowed}")),
            (self.disposable_keys, " --disposable-keys"),
        ] {
            options.extend(applies.then_some(option));
        }
        options
    }

    /// Each that is set, by its key.
    fn paths(&self) -> impl Iterator<Item = (&str, &PathBuf)> {
        let paths = [
            ("owner-key", &self.owner_key),
            ("secure-boot-key", &self.secure_boot_key),
            ("secure-boot-certificate", &self.secure_boot_certificate),
            ("shim", &self.shim),
            ("image", &self.image),
        ];
        paths
            .into_iter()
            .filter_map(|(key, path)| Some((key, path.as_ref()?)))
    }

    pub fn load() -> Result<Option<Self>> {
        let settings = read()?.map(|bytes| Self::parse(&bytes));
        settings.transpose().context(PATH)
    }

    /// What makes the file hold these settings. The operator's comments and layout stay until a
    /// setting changes, also when the file is converted to TOML.
    pub fn change(&self) -> Result<Option<Change>> {
        let content = read()?.map(|bytes| self.kept_in(&bytes)).transpose()?;
        let content = content.flatten().unwrap_or_else(|| self.to_string().into());
        Change::to(PATH, Some(content))
    }

    /// The file as TOML, if it has these settings. It may lack the kernel's options, which the first
    /// release took from GRUB's settings.
    fn kept_in(&self, bytes: &[u8]) -> Result<Option<Vec<u8>>> {
        let (mut saved, mut toml) = (Self::parse(bytes)?, migration::to_toml(bytes)?);
        if let (None, Some(options)) = (&saved.kernel_options, &self.kernel_options) {
            let text = encoding_rs::UTF_8.decode(&toml).0;
            toml = format!(
                "{}\nkernel-options = {}\n",
                text.trim_end(),
                string(options)
            )
            .into();
            saved.kernel_options = Some(options.clone());
        }
        Ok((saved == *self).then_some(toml))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: i64,
        }

        let bytes = migration::to_toml(bytes)?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let Versioned { version } = toml::from_str(&text)?;
        ensure!(
            version == VERSION,
            "the file has version {version}, and this release reads versions up to {VERSION}"
        );
        let table: Table = toml::from_str(&text)?;
        let modes = match table.modes {
            Some(names) => members(Mode::ALL, &names).context("modes")?,
            None => Mode::ALL.into(),
        };
        let encryption = table.encryption.map(|name| member(Encryption::ALL, &name));
        let weaknesses = members(Weakness::ALL, &table.allow_weakness).context("allow-weakness")?;
        let settings = Self {
            epc: table
                .epc
                .parse()
                .map_err(anyhow::Error::msg)
                .context("epc")?,
            modes: mode::set(&modes),
            encryption: encryption
                .unwrap_or(Ok(Encryption::Auto))
                .context("encryption")?,
            kernel: table.kernel.unwrap_or(NEWEST_KERNEL.into()),
            development: table.development,
            allowed_weaknesses: weaknesses.into_iter().collect(),
            disposable_keys: table.disposable_keys,
            owner_key: table.owner_key,
            kernel_options: table.kernel_options,
            secure_boot_key: table.secure_boot_key,
            secure_boot_certificate: table.secure_boot_certificate,
            shim: table.shim,
            image: table.image,
            unencrypted_initramfs: table.unencrypted_initramfs,
        };
        settings.check().map(|()| settings)
    }

    pub fn check(&self) -> Result<()> {
        let least = Size(REGION_ALIGN);
        ensure!(
            (least..=LARGEST_EPC).contains(&self.epc),
            "the EPC's size, {}, is not between {least} and {LARGEST_EPC}",
            self.epc
        );
        ensure!(self.modes != 0, "no mode is allowed");
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ".+-_~".contains(c);
        ensure!(
            self.kernel.starts_with(|c: char| c.is_ascii_alphanumeric())
                && self.kernel.chars().all(is_plain),
            "'{}' is not a kernel's release, as `uname -r` prints it",
            self.kernel
        );
        let options = self.kernel_options.as_deref().unwrap_or_default();
        ensure!(
            !options.contains(char::is_control),
            "kernel-options must be one line"
        );
        motte_uki::options::command_line(options)?;
        ensure!(
            self.secure_boot_key.is_some() == self.secure_boot_certificate.is_some(),
            "secure-boot-key and secure-boot-certificate go together"
        );
        for (key, path) in self.paths() {
            let fits = |text: &str| {
                !text.contains(|c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER)
            };
            ensure!(
                path.is_absolute() && path.to_str().is_some_and(fits),
                "the path of {key} must be absolute, in UTF-8, and free of control characters"
            );
        }
        Ok(())
    }
}

impl Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            f,
            "# The options of `motte setup`, in TOML. Run it after a change."
        )?;
        writeln!(f, "version = {VERSION}")?;
        writeln!(f, "epc = {}", string(self.epc))?;
        writeln!(f, "modes = {}", array(mode::names(self.modes)))?;
        writeln!(f, "encryption = {}", string(self.encryption))?;
        writeln!(f, "kernel = {}", string(&self.kernel))?;
        writeln!(f, "development = {}", self.development)?;
        writeln!(
            f,
            "allow-weakness = {}",
            array(self.allowed_weaknesses.iter())
        )?;
        writeln!(f, "disposable-keys = {}", self.disposable_keys)?;
        if let Some(options) = &self.kernel_options {
            writeln!(f, "kernel-options = {}", string(options))?;
        }
        if self.unencrypted_initramfs {
            writeln!(f, "unencrypted-initramfs = true")?;
        }
        self.paths()
            .try_for_each(|(key, path)| writeln!(f, "{key} = {}", string(path.display())))
    }
}

fn read() -> Result<Option<Vec<u8>>> {
    let path = Path::new(PATH);
    let exists = path.try_exists().context(PATH)?;
    exists.then(|| files::read(path, files::SMALL)).transpose()
}

/// TOML for a value that has no control characters.
fn string(value: impl Display) -> String {
    let escaped = value.to_string().replace('\\', "\\\\").replace('"', "\\\"");
    format!("\"{escaped}\"")
}

fn array(values: impl IntoIterator<Item = impl Display>) -> String {
    format!(
        "[{}]",
        Vec::from_iter(values.into_iter().map(string)).join(", ")
    )
}

fn member<T: Copy + Display>(all: &[T], name: &str) -> Result<T> {
    let found = all
        .iter()
        .find(|one| one.to_string().eq_ignore_ascii_case(name));
    found
        .copied()
        .ok_or_else(|| anyhow!("'{name}' is none of {}", array(all)))
}

fn members<T: Copy + Display>(all: &[T], names: &[String]) -> Result<Vec<T>> {
    names.iter().map(|name| member(all, name)).collect()
}

/// The names in a list such as `reset,cpu`. The name `none` stands for no name.
fn names(list: &str) -> impl Iterator<Item = &str> {
    let words = list.split([',', ' ', '\t']);
    words.filter(|word| !word.is_empty() && !word.eq_ignore_ascii_case("none"))
}

/// Reads `--allow-weakness`, where `none` takes back an earlier choice.
pub fn weaknesses(list: &str) -> Result<Weaknesses> {
    names(list)
        .map(|name| member(Weakness::ALL, name))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Settings {
        Settings {
            modes: mode::set(&Mode::ALL[..2]),
            development: true,
            allowed_weaknesses: [Weakness::Reset, Weakness::Cpu].into_iter().collect(),
            owner_key: Some(r"/root/Zoë's keys/#1 $(x)\.pem".into()),
            ..Settings::new(Size(1 << 30))
        }
    }

    #[test]
    fn reads_what_it_writes_however_an_editor_saves_it() {
        let text = sample().to_string();
        let utf16 = format!("\u{feff}{text}");
        for bytes in [
            text.clone().into_bytes(),
            text.trim_end().into(),
            format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
            text.replace('\n', " \t\n\n  ").into(),
            text.replace(" = ", "=").into(),
            [b"# Zo\xeb\n", text.as_bytes()].concat(),
            utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ] {
            assert_eq!(Settings::parse(&bytes).unwrap(), sample());
            assert_eq!(migration::to_toml(&bytes).unwrap(), bytes);
        }
    }

    #[test]
    fn converts_what_people_typed_and_keeps_every_comment() {
        let old = r#"
            # Zoë's server, voilà
            EPC = 1 GiB # for the database
            modes='GU, hu'
            Development=Yes
            encryption = Auto
            allow_weakness = CPU, reset
            owner_key = "/root/Zoë's keys/#1 $(x)\.pem"  # for now"#;
        let new = r#"
            # Zoë's server, voilà
            epc = "1GiB" # for the database
            modes = ["GU", "hu"]
            development = true
            encryption = "Auto"
            allow-weakness = ["CPU", "reset"]
            owner-key = "/root/Zoë's keys/#1 $(x)\\.pem" # for now
version = 3
"#;
        let windows = format!("\u{feff}{}", old.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [old.into(), windows.into_bytes(), utf16] {
            assert_eq!(Settings::parse(&bytes).unwrap(), sample());
            assert_eq!(migration::to_toml(&bytes).unwrap(), new.as_bytes());
        }
        let latin1 = old.chars().map(|c| c as u8).collect();
        let pasted = old
            .replace("\n ", "\n\u{a0}")
            .replace(" = ", "\u{a0}=\u{2003}");
        for bytes in [latin1, pasted.into_bytes(), old.replace('\n', "\r").into()] {
            assert_eq!(migration::to_toml(&bytes).unwrap(), new.as_bytes());
        }
    }

    #[test]
    fn the_first_releases_file_keeps_its_settings_and_allows_no_weakness() {
        let expected = Settings::new(Size(32 << 20));
        let text = include_str!("../samples/setup-1.conf");
        for text in [
            text.into(),
            text.replace("version = 1\n", ""),
            format!("{text}owner-key =\n"),
        ] {
            let converted = migration::to_toml(text.as_bytes()).unwrap();
            assert_eq!(Settings::parse(&converted).unwrap(), expected);
            assert_eq!(migration::to_toml(&converted).unwrap(), converted);
        }
    }

    #[test]
    fn the_kernels_options_are_added_and_comments_stay() {
        let settings = Settings {
            kernel_options: Some("a=\"b c\"".into()),
            ..Settings::new(Size(32 << 20))
        };
        let toml = settings.kept_in(b"# mine\nepc = 32M").unwrap().unwrap();
        assert!(toml.starts_with(b"# mine\n"));
        assert_eq!(Settings::parse(&toml).unwrap(), settings);
        assert_eq!(settings.kept_in(b"epc = 64M").unwrap(), None);
    }

    #[test]
    fn names_each_mistake() {
        let toml = [
            ("", "missing field `epc`"),
            ("epc = 1G", "line 2"),
            ("epc = '1G'\nepc = '2G'", "duplicate key"),
            ("epc = 'lots'", "'lots' is not a size"),
            ("epc = '512'", "is not between 2M and 1023G"),
            ("epc = '1T'", "is not between 2M and 1023G"),
            ("epc = '1G'\nallow-weakness = ['all']", "'all' is none of"),
            ("ecp = '1G'", "unknown field `ecp`"),
            ("epc = '1G'\nmodes = ['gu', 'x']", "'x' is none of"),
            (
                "epc = '1G'\nencryption = 'yes'",
                r#"["auto", "require", "off"]"#,
            ),
            ("epc = '1G'\nmodes = []", "no mode"),
            ("epc = '1G'\ndevelopment = 'maybe'", "expected a boolean"),
            ("epc = '1G'\nkernel = '../x'", "not a kernel's release"),
            ("epc = '1G'\nkernel-options = 'root=/dev/sda'", "unmeasured"),
            ("epc = '1G'\nsecure-boot-key = '/key'", "go together"),
            ("epc = '1G'\nowner-key = 'key.pem'", "must be absolute"),
        ];
        let toml = toml.map(|(text, complaint)| (format!("version = 3\n{text}"), complaint));
        let others = [
            ("version = 4\n[future]", "has version 4"),
            ("\nepc 1G", "line 2: expected NAME = VALUE"),
            ("epc = 1G\nepc = 2G", "duplicate key"),
            ("epc = \"1G", "not closed"),
            ("epc = \"1\"G", "text follows"),
            ("development = maybe", "neither yes nor no"),
            ("epc = '1G'\nmodes = ['gu']", "needs `version = 3`"),
        ];
        for (text, complaint) in toml
            .into_iter()
            .chain(others.map(|(text, complaint)| (text.into(), complaint)))
        {
            let error = format!("{:#}", Settings::parse(text.as_bytes()).unwrap_err());
            assert!(error.contains(complaint), "{text}: {error}");
        }
    }
}
