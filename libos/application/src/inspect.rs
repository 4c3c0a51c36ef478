//! `motte inspect`. It shows only what the signature and the measurement vouch for.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use libos_abi::{Manifest, Scheduler};
use libos_manifest::{Application, KeyService, Port};
use libos_runner::SchedulerName;
use libos_runner::application::{ApplicationFile, Head};
use libos_runner::enclave::Image;
use motte_common::installation::Installation;
use motte_common::size::Size;
use motte_common::{files, output};
use motte_sign::sigstruct;
use sha2::{Digest, Sha256};
use zerocopy::FromZeros;

use crate::{identity, root_image, signals};

#[derive(clap::Args)]
pub struct Options {
    /// An application from `motte build`
    file: PathBuf,
}

impl Options {
    pub fn run(&self) -> Result<()> {
        let (file, installation) = (check(&self.file)?, Installation::locate()?);
        let describe = || {
            root_image::check(&file)?;
            describe(
                &file,
                &installation.application_kernel(),
                &installation.agent(),
            )
        };
        output::print(describe().with_context(|| self.file.display().to_string())?)
    }
}

/// Opens the file, if its head is as its signer made it.
pub fn check(path: &Path) -> Result<ApplicationFile> {
    let file = ApplicationFile::open(path)?;
    let head = &file.head;
    let attempt = || {
        let signed = &head.sigstruct;
        sigstruct::verify(signed)?;
        let expected = identity::draft(
            &head.application,
            head.image()?.measure(),
            identity::is_debug(signed),
        );
        ensure!(
            sigstruct::material(&expected) == sigstruct::material(signed)
                && (head.application.signer)
                    .is_none_or(|signer| signer == identity::signer(&signed.modulus)),
            "its signature is not for this kernel and manifest"
        );
        Ok(())
    };
    attempt().with_context(|| path.display().to_string())?;
    Ok(file)
}

/// A row for each value, or one that says `none`. A stranger's text cannot forge a row.
fn rows(label: &str, values: impl IntoIterator<Item = String>) -> String {
    let mut values: Vec<_> = values.into_iter().collect();
    if values.is_empty() {
        values.push("none".into());
    }
    let printable = |letter: char| match letter {
        '"' | '\'' | '\\' => letter.to_string(),
        _ => letter.escape_debug().to_string(),
    };
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    let row = |(label, value): (_, String)| {
        format!(
            "{label:<18}{}\n",
            value.chars().map(printable).collect::<String>()
        )
    };
    labels.zip(values).map(row).collect()
}

fn row(label: &str, value: impl ToString) -> String {
    rows(label, [value.to_string()])
}

/// What a quote shows of it.
pub fn identity(head: &Head) -> String {
    let signed = &head.sigstruct;
    let debug = match identity::is_debug(signed) {
        true => "YES: the host can read and change everything",
        false => "no",
    };
    [
        row("Name", &head.application.name),
        row("Product", signed.isv_prod_id),
        row("Security version", signed.isv_svn),
        row("Debug", debug),
        row("MRSIGNER", hex::encode(identity::signer(&signed.modulus))),
        row("MRENCLAVE", hex::encode(signed.enclave_hash)),
    ]
    .concat()
}

fn resources(head: &Head) -> String {
    let manifest = &head.manifest;
    let scheduler = (SchedulerName::value_variants().iter())
        .filter(|&&name| Scheduler::from(name).number() == manifest.scheduler)
        .filter_map(|name| Some(name.to_possible_value()?.get_name().into()));
    [
        row("Memory", Size(manifest.memory)),
        row("CPUs", manifest.vcpus),
        rows("Scheduler", scheduler),
    ]
    .concat()
}

fn program(application: &Application) -> String {
    let Application {
        uid, gid, groups, ..
    } = application;
    let port = |Port { number, is_udp }: &Port| {
        format!("{number}/{}", if *is_udp { "udp" } else { "tcp" })
    };
    [
        row("Program", &application.program),
        row("Arguments", format!("{:?}", application.arguments)),
        rows("Environment", application.variables.clone()),
        row("Directory", &application.directory),
        row("User", format!("{uid}:{gid}, in groups {groups:?}")),
        rows(
            "Volumes",
            application.volumes.iter().map(|volume| volume.path.clone()),
        ),
        row(
            "Opens versions",
            format!(
                "{} to {}",
                application.least_security_version, application.security_version
            ),
        ),
        row(
            "Damaged files",
            if application.salvage {
                "give errors, WHICH THE HOST CAN CAUSE"
            } else {
                "end it"
            },
        ),
        rows("Ports", application.ports.iter().map(port)),
        row("Connections", "to any address"),
    ]
    .concat()
}

fn host(head: &Head) -> String {
    let host = &head.application.host;
    let those = |choices: &[(bool, &str)]| -> Vec<String> {
        let chosen = choices.iter().filter(|(is_chosen, _)| *is_chosen);
        chosen.map(|(_, name)| name.to_string()).collect()
    };
    let taken = those(&[(host.stdin, "stdin"), (host.arguments, "further arguments")])
        .into_iter()
        .chain(host.variables.iter().map(|name| format!("variable {name}")))
        .chain(
            host.signals
                .iter()
                .map(|&number| format!("signal {}", signals::name(number))),
        )
        .chain(host.files.iter().map(|path| format!("file {path}")));
    let given = those(&[
        (host.stdout, "stdout"),
        (host.stderr, "stderr"),
        (host.exit_status, "exit status"),
        (
            !host.stderr && head.manifest.is_quiet == 0,
            "the kernel's hints",
        ),
        (head.manifest.trace != 0, "EACH SYSTEM CALL"),
    ]);
    rows("From the host", taken) + &rows("To the host", given)
}

fn key_service(service: &KeyService) -> Vec<String> {
    let mut lines = vec![
        service.address.clone(),
        format!("identity {}", hex::encode(service.identity)),
    ];
    lines.extend(service.pin_volumes.then(|| "pins the volumes".into()));
    for secret in &service.secrets {
        let file = secret.file.iter().map(|path| format!("file {path}"));
        let variable = secret
            .variable
            .iter()
            .map(|name| format!("variable {name}"));
        lines.extend(
            file.chain(variable)
                .map(|place| format!("secret {} in {place}", secret.name)),
        );
    }
    let rules = (service.policy.lines().map(str::trim))
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.extend(rules.map(|rule| format!("policy: {rule}")));
    lines
}

fn origin(hash: [u8; 32], own: [u8; 32]) -> [String; 2] {
    let whose = match hash == own {
        true => "this Motte's",
        false => "NOT this Motte's, and so it may not obey the manifest",
    };
    [hex::encode(hash), whose.into()]
}

/// Of the part of its file that is loaded.
fn measure_kernel(kernel: &[u8]) -> Result<[u8; 32]> {
    Ok(Image::new(kernel, &Manifest::new_zeroed())?.measure())
}

/// The manifest binds only a kernel and an agent that obey it, so this compares them with these files.
pub fn describe(file: &ApplicationFile, own_kernel: &Path, own_agent: &Path) -> Result<String> {
    let (head, application) = (&file.head, &file.head.application);
    let kernel = origin(
        measure_kernel(&head.kernel)?,
        measure_kernel(&files::read(own_kernel, files::LARGE)?)?,
    );
    let agent = match application.needs_agent() {
        true => origin(
            root_image::hash_agent(file)?,
            Sha256::digest(files::read(own_agent, files::LARGE)?).into(),
        )
        .into(),
        false => Vec::new(),
    };
    let tls = application.tls.iter().flat_map(|tls| {
        let files = [
            format!("key {}", tls.key),
            format!("certificate {}", tls.certificate),
        ];
        files
            .into_iter()
            .chain(tls.names.iter().map(|name| format!("name {name}")))
    });
    Ok([
        identity(head),
        rows("Kernel", kernel),
        rows("Agent", agent),
        row("Root hash", hex::encode(application.root.root_hash)),
        resources(head),
        program(application),
        host(head),
        rows("TLS", tls),
        rows(
            "Key service",
            application.key_service.iter().flat_map(key_service),
        ),
    ]
    .concat())
}
