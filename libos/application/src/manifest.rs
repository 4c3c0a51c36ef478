//! Makes the manifest from the user's settings, and from the image's own where those are silent.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use hex::FromHex;
use libos_image_builder::Source;
use libos_manifest::{Application, Host, KeyService, Secret, Tls, Volume};
use libos_runner::application::MAX_MANIFEST;
use motte_common::files;
use motte_verifier::Policy;

use crate::paths::{self, MAX_PATH, Places, VOLUME};
use crate::settings::{self, Settings};
use crate::{signals, user};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MAX_VOLUMES: usize = 16;
/// Of the image's `/etc/passwd` and the like.
const MAX_TABLE: u64 = 16 << 20;

/// Empty if the image lacks it.
pub fn read_table(source: &Source, path: &str) -> Result<String> {
    let bytes = source.read(path.as_bytes(), MAX_TABLE)?.unwrap_or_default();
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn variable_name(name: &str) -> Result<String> {
    ensure!(
        !name.is_empty() && !name.contains(['=', '\0']),
        "{name:?} cannot be the name of a variable"
    );
    Ok(name.into())
}

/// As a shell finds it.
fn find_program(source: &Source, name: &str, search_path: &str, directory: &str) -> Result<String> {
    let absolute = |path: &str| match path.starts_with('/') {
        true => path.to_owned(),
        false => format!(
            "{}/{}",
            directory.trim_end_matches('/'),
            path.trim_start_matches("./")
        ),
    };
    ensure!(
        name.len() <= MAX_PATH && search_path.len() <= 16 * MAX_PATH,
        "the program's name or the PATH is too long"
    );
    let candidates = || {
        let folders = search_path.split(':').filter(|_| !name.contains('/'));
        let found =
            folders.map(|folder| format!("{}/{name}", absolute(folder).trim_end_matches('/')));
        found.chain(name.contains('/').then(|| absolute(name)))
    };
    let mode = |path: &str| source.status(path.as_bytes()).map(|status| status.mode);
    let is_executable = |mode: u32| mode & 0o170000 == 0o100000 && mode & 0o111 != 0;
    if let Some(found) = candidates().find(|path| mode(path).is_some_and(is_executable)) {
        return Ok(found);
    }
    match candidates().find(|path| mode(path).is_some()) {
        Some(path) => bail!("the image's {path:?} is not an executable file"),
        None if name.contains('/') => bail!("the image has no {name:?}"),
        None => bail!("the image has no {name:?} in its PATH, {search_path:?}"),
    }
}

fn host(wanted: &settings::Host, places: &mut Places) -> Result<Host> {
    Ok(Host {
        stdin: wanted.stdin,
        stdout: wanted.stdout,
        stderr: wanted.stderr,
        exit_status: wanted.exit_status,
        arguments: wanted.arguments,
        variables: each(&wanted.variables, |name| variable_name(name))?,
        signals: each(&wanted.signals, |name| signals::number(name))?,
        files: each(&wanted.files, |path| places.claim("the host's file", path))?,
    })
}

fn each<T, U>(items: &[T], convert: impl FnMut(&T) -> Result<U>) -> Result<Vec<U>> {
    items.iter().map(convert).collect()
}

fn tls(wanted: &settings::Tls, places: &mut Places) -> Result<Tls> {
    if !wanted.names.is_empty() {
        motte_tls::names::of_hosts(&wanted.names)?;
    }
    Ok(Tls {
        key: places.claim("the TLS key", &wanted.key)?,
        certificate: places.claim("the TLS certificate", &wanted.certificate)?,
        names: wanted.names.clone(),
    })
}

fn secret(wanted: &settings::Secret, places: &mut Places) -> Result<Secret> {
    let name = &wanted.name;
    ensure!(
        !name.is_empty()
            && !name.contains(|letter: char| letter.is_whitespace() || letter.is_control()),
        "the secret's name {name:?} must be one word"
    );
    ensure!(
        wanted.file.is_some() || wanted.variable.is_some(),
        "the secret {name:?} needs a file or a variable"
    );
    let claim = |path| places.claim("the secret's file", path);
    Ok(Secret {
        name: name.clone(),
        file: wanted.file.as_deref().map(claim).transpose()?,
        variable: wanted.variable.as_deref().map(variable_name).transpose()?,
    })
}

/// The service's identity is public, so any enclave that root controls could claim it.
fn check_service_policy(text: &str, is_debug: bool) -> Result<()> {
    let policy = Policy::parse(text.as_bytes())?;
    let rules = policy.enclave();
    ensure!(
        !rules.any && rules.mr_signer.is_some() && rules.product.is_some(),
        "the key service's policy must have mr_signer and product"
    );
    ensure!(
        is_debug || !rules.debug,
        "the key service's policy accepts a debug enclave, which only a debug application may trust"
    );
    Ok(())
}

fn key_service(
    wanted: &settings::KeyService,
    is_debug: bool,
    places: &mut Places,
) -> Result<KeyService> {
    let address = &wanted.address;
    ensure!(
        (address.rsplit_once(':'))
            .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok()),
        "the key service's address {address:?} must be HOST:PORT"
    );
    // Line ends would otherwise change the measurement.
    let policy = files::read_text(&wanted.policy, MAX_MANIFEST)?.replace("\r\n", "\n");
    check_service_policy(&policy, is_debug).with_context(|| wanted.policy.display().to_string())?;
    let mut variables = BTreeSet::new();
    for name in wanted
        .secrets
        .iter()
        .filter_map(|secret| secret.variable.as_ref())
    {
        ensure!(
            variables.insert(name),
            "two secrets have the variable {name:?}"
        );
    }
    Ok(KeyService {
        address: address.clone(),
        policy,
        identity: (FromHex::from_hex(&wanted.identity).ok())
            .context("the key service's identity must be 64 hexadecimal digits")?,
        secrets: each(&wanted.secrets, |wanted| secret(wanted, places))?,
        pin_volumes: wanted.pin_volumes.unwrap_or(true),
    })
}

/// The part that needs no image, so that a mistake in it is found before the image is read.
pub fn from_settings(settings: &Settings, places: &mut Places) -> Result<Application> {
    let mut paths = each(&settings.volumes, |path| paths::normal(VOLUME, path))?;
    paths.sort();
    paths.dedup();
    ensure!(
        paths.len() <= MAX_VOLUMES,
        "an application can have at most {MAX_VOLUMES} volumes"
    );
    ensure!(
        settings.least_security_version <= settings.security_version,
        "the least security version is above the application's own"
    );
    let mut ports = settings.publish.clone();
    ports.sort_by_key(|port| (port.number, port.is_udp));
    ports.dedup();
    Ok(Application {
        security_version: settings.security_version,
        least_security_version: settings.least_security_version,
        volumes: each(&paths, |path| {
            places.claim(VOLUME, path).map(|path| Volume { path })
        })?,
        salvage: settings.salvage,
        ports,
        host: host(&settings.host, places)?,
        tls: (settings.tls.as_ref().map(|wanted| tls(wanted, places))).transpose()?,
        key_service: (settings
            .key_service
            .as_ref()
            .map(|wanted| key_service(wanted, settings.debug, places)))
        .transpose()?,
        ..Application::default()
    })
}

/// Adds what runs, as whom and where.
pub fn with_program(
    application: Application,
    settings: &Settings,
    source: &Source,
) -> Result<Application> {
    let config = source.config();
    let choose = |wanted: &Option<String>, images: &Option<String>, default: &str| {
        let images = images.clone().filter(|text| !text.is_empty());
        wanted.clone().or(images).unwrap_or(default.into())
    };
    let user = user::find(
        &choose(&settings.user, &config.user, "root"),
        &read_table(source, "/etc/passwd")?,
        &read_table(source, "/etc/group")?,
    )?;
    let directory = paths::normal(
        "the directory",
        &choose(&settings.directory, &config.directory, "/"),
    )?;

    let mut variables = BTreeMap::from([("HOME", &*user.home), ("PATH", DEFAULT_PATH)]);
    variables.extend(
        config
            .environment
            .iter()
            .filter_map(|variable| variable.split_once('=')),
    );
    variables.extend(
        settings
            .environment
            .iter()
            .map(|(name, value)| (&**name, &**value)),
    );
    let arguments = match settings.command.is_empty() {
        true => [&config.entrypoint[..], &config.command].concat(),
        false => settings.command.clone(),
    };
    let name = arguments
        .first()
        .context("the image names no program; add `-- PROGRAM ARG…`")?;
    let program = find_program(source, name, variables["PATH"], &directory)?;
    let variables = (variables.iter())
        .map(|(name, value)| Ok(format!("{}={value}", variable_name(name)?)))
        .collect::<Result<Vec<_>>>()?;
    if let Some(text) = arguments
        .iter()
        .chain(&variables)
        .find(|text| text.contains('\0'))
    {
        bail!("{text:?} has a zero byte, which no program can be given");
    }

    let application = Application {
        name: settings.name.clone().unwrap_or(program.clone()),
        program,
        arguments,
        variables,
        directory,
        uid: user.uid,
        gid: user.gid,
        groups: user.groups,
        ..application
    };
    ensure!(
        !application.name.is_empty(),
        "the application's name is empty"
    );
    ensure!(
        application.encode().len() <= MAX_MANIFEST,
        "the manifest takes more than {} MiB",
        MAX_MANIFEST >> 20
    );
    Ok(application)
}
