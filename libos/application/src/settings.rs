//! What the user asks for, on the command line and in the manifest's file.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use libos_manifest::Port;
use libos_runner::application::MAX_MANIFEST;
use libos_runner::{SchedulerName, parse_cpus, parse_memory};
use motte_common::files;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

const VERSION: u32 = 1;

/// The settings that have an option.
#[derive(clap::Args)]
pub struct Arguments {
    /// Take the settings from this TOML file; options add to it and override it
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Applications with one signer and one name can open each other's volumes [default: the program's path]
    #[arg(long)]
    name: Option<String>,
    /// An application cannot open a volume that one with a higher N has opened [default: 0]
    #[arg(long, value_name = "N")]
    security_version: Option<u16>,
    /// Refuse a volume that a version below N has sealed [default: 0]
    #[arg(long, value_name = "N")]
    least_security_version: Option<u16>,
    /// Keep this folder in an encrypted file on the host; may be repeated
    #[arg(long, value_name = "PATH")]
    volume: Vec<String>,
    /// To save what is left of a damaged volume: a read of a damaged file fails, and the application goes on
    #[arg(long)]
    salvage: bool,
    /// Let the host publish this port; may be repeated
    #[arg(long, value_name = "PORT[/udp]", value_parser = parse_port)]
    publish: Vec<Port>,
    /// The most memory that the application gets [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory: Option<u64>,
    /// How many CPUs it gets [default: 1]
    #[arg(long, value_name = "N", value_parser = parse_cpus)]
    cpus: Option<u32>,
    /// How its threads share the CPUs [default: fair]
    #[arg(long, value_name = "NAME")]
    scheduler: Option<SchedulerName>,
    /// Who runs the program, by name or number [default: the image's, or root]
    #[arg(long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// Where the program starts [default: the image's, or /]
    #[arg(long, value_name = "PATH")]
    directory: Option<String>,
    /// Set a variable; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_variable)]
    env: Vec<(String, String)>,
    /// Make a debug enclave, which protects nothing and has other keys
    #[arg(long)]
    debug: bool,
    /// Make a debug enclave that prints each system call
    #[arg(long)]
    trace: bool,
    /// The program in the image, and its arguments [default: the image's]
    #[arg(value_name = "PROGRAM", last = true)]
    command: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(rename = "version")]
    _version: u32,
    pub name: Option<String>,
    pub security_version: u16,
    pub least_security_version: u16,
    pub command: Vec<String>,
    pub directory: Option<String>,
    #[serde(deserialize_with = "user")]
    pub user: Option<String>,
    pub environment: BTreeMap<String, String>,
    pub volumes: Vec<String>,
    pub salvage: bool,
    #[serde(deserialize_with = "ports")]
    pub publish: Vec<Port>,
    #[serde(deserialize_with = "memory")]
    pub memory: Option<u64>,
    #[serde(deserialize_with = "cpus")]
    pub cpus: Option<u32>,
    #[serde(deserialize_with = "scheduler")]
    pub scheduler: SchedulerName,
    pub debug: bool,
    pub trace: bool,
    pub host: Host,
    pub tls: Option<Tls>,
    pub key_service: Option<KeyService>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Host {
    pub stdin: bool,
    pub stdout: bool,
    pub stderr: bool,
    pub exit_status: bool,
    pub arguments: bool,
    pub variables: Vec<String>,
    pub signals: Vec<String>,
    pub files: Vec<String>,
}

impl Default for Host {
    fn default() -> Self {
        Self {
            stdin: false,
            stdout: true,
            stderr: true,
            exit_status: true,
            arguments: false,
            variables: Vec::new(),
            signals: Vec::new(),
            files: Vec::new(),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub key: String,
    pub certificate: String,
    #[serde(default)]
    pub names: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyService {
    pub address: String,
    /// From the manifest's folder.
    pub policy: PathBuf,
    pub identity: String,
    #[serde(default)]
    pub secrets: Vec<Secret>,
    /// True if it is left out.
    pub pin_volumes: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Secret {
    pub name: String,
    pub file: Option<String>,
    pub variable: Option<String>,
}

pub fn parse_port(text: &str) -> Result<Port, String> {
    let (number, is_udp) = match text.strip_suffix("/udp") {
        Some(number) => (number, true),
        None => (text.strip_suffix("/tcp").unwrap_or(text), false),
    };
    let number = number.parse().map(NonZero::<u16>::get).map_err(|_| {
        format!("'{text}' is not a port such as 443 or 53/udp; `motte run` chooses the host's port")
    })?;
    Ok(Port { number, is_udp })
}

fn parse_variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text
        .split_once('=')
        .ok_or("it needs a value, as in LANG=C")?;
    Ok((name.into(), value.into()))
}

/// What its option would be given.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a whole number or a string")]
enum Word {
    Number(i64),
    Text(String),
}

impl Word {
    fn parse<T, E: Error>(self, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, E> {
        match self {
            Self::Number(number) => parse(&number.to_string()),
            Self::Text(text) => parse(&text),
        }
        .map_err(E::custom)
    }
}

fn user<'de, D: Deserializer<'de>>(value: D) -> Result<Option<String>, D::Error> {
    Word::deserialize(value)?.parse(|text| Ok(Some(text.into())))
}

fn ports<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<Port>, D::Error> {
    let words = Vec::<Word>::deserialize(value)?.into_iter();
    words.map(|word| word.parse(parse_port)).collect()
}

fn memory<'de, D: Deserializer<'de>>(value: D) -> Result<Option<u64>, D::Error> {
    Word::deserialize(value)?.parse(parse_memory).map(Some)
}

fn cpus<'de, D: Deserializer<'de>>(value: D) -> Result<Option<u32>, D::Error> {
    Word::deserialize(value)?.parse(parse_cpus).map(Some)
}

fn scheduler<'de, D: Deserializer<'de>>(value: D) -> Result<SchedulerName, D::Error> {
    Word::deserialize(value)?.parse(|text| {
        SchedulerName::from_str(text, true)
            .map_err(|_| format!("there is no scheduler '{text}'; `motte build --help` lists them"))
    })
}

impl Settings {
    fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: Option<u32>,
        }

        let text = files::read_text(path, MAX_MANIFEST)?;
        let parse = || {
            let version = toml::from_str::<Versioned>(&text)?
                .version
                .unwrap_or(VERSION);
            ensure!(
                version == VERSION,
                "it has version {version}, and this Motte knows only {VERSION}"
            );
            Ok(toml::from_str::<Self>(&text)?)
        };
        let mut settings = parse().with_context(|| path.display().to_string())?;
        if let Some(service) = &mut settings.key_service {
            service.policy = path.with_file_name("").join(&service.policy);
        }
        Ok(settings)
    }
}

impl Arguments {
    pub fn settings(self) -> Result<Settings> {
        let file = self.manifest.as_deref().map(Settings::read).transpose()?;
        let mut file = file.unwrap_or_default();
        file.volumes.extend(self.volume);
        file.publish.extend(self.publish);
        file.environment.extend(self.env);
        if !self.command.is_empty() {
            file.command = self.command;
        }
        let trace = self.trace || file.trace;
        Ok(Settings {
            name: self.name.or(file.name),
            security_version: self.security_version.unwrap_or(file.security_version),
            least_security_version: self
                .least_security_version
                .unwrap_or(file.least_security_version),
            directory: self.directory.or(file.directory),
            user: self.user.or(file.user),
            memory: self.memory.or(file.memory),
            cpus: self.cpus.or(file.cpus),
            scheduler: self.scheduler.unwrap_or(file.scheduler),
            salvage: self.salvage || file.salvage,
            debug: self.debug || file.debug || trace,
            trace,
            ..file
        })
    }
}
