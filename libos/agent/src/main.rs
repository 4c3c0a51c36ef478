//! The first program of a built application whose manifest has `[tls]` or `[key_service]`.
//!
//! The kernel starts it as root, with the program's path and then the program's arguments. It does for the
//! program what needs TLS, which thereby stays out of the kernel, and then starts it as its own user.
//! Its messages reach the host, so none may hold a secret.

mod device;
mod files;
mod key_service;
mod pins;
mod program;
mod supervisor;

use std::convert::Infallible;
use std::fmt::Display;
use std::io::Write;
use std::sync::Once;

use anyhow::{Context, Result};
use libos_manifest::{Application, Secret, Tls};
use motte_key_protocol::pins::LEASE;
use motte_tls::Identity;
use pem::{EncodeConfig, LineEnding, Pem};

use files::Files;
use key_service::Client;
use pins::Instance;
use program::Program;

/// As for `motte run`: Motte has failed, and not the program.
const FAILURE: i32 = 125;
const LOCAL_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// The manifest may have closed stderr.
fn say(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("motte: {message:#}\n").as_bytes());
}

/// The enclave ends with this process.
fn fail(message: impl Display) -> ! {
    say(message);
    std::process::exit(FAILURE)
}

fn write_tls_files(tls: &Tls, files: &Files) -> Result<()> {
    let (identity, key) = match tls.names.is_empty() {
        true => Identity::generate_for_hosts(&LOCAL_NAMES, device::quote),
        false => Identity::generate_for_hosts(&tls.names, device::quote),
    }?;
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    let text = |label, der| pem::encode_config(&Pem::new(label, der), config);
    let key = text("PRIVATE KEY", &key[..]);
    let certificate = text("CERTIFICATE", identity.certificate());
    files.write(&tls.key, key.as_bytes(), files::PRIVATE)?;
    files.write(&tls.certificate, certificate.as_bytes(), files::PUBLIC)
}

fn deliver(secret: &Secret, client: &Client, files: &Files, program: &mut Program) -> Result<()> {
    let value = client.secret(&secret.name)?;
    if let Some(path) = &secret.file {
        files.write(path, &value, files::PRIVATE)?;
    }
    if let Some(name) = &secret.variable {
        program.set_variable(name, &value)?;
    }
    Ok(())
}

fn run() -> Result<Infallible> {
    let application: Application = device::manifest()?;
    let (mut program, files) = (Program::new(&application)?, Files::new(&application)?);
    if let Some(tls) = &application.tls {
        write_tls_files(tls, &files).context("cannot make the TLS files")?;
    }
    let Some(service) = &application.key_service else {
        program.execute()
    };
    let client = Client::new(&application.name, service)?;
    for secret in &service.secrets {
        deliver(secret, &client, &files, &mut program)
            .with_context(|| format!("cannot get the secret {}", secret.name))?;
    }
    if !application.has_pins() {
        program.execute()
    }
    let announcement = Once::new();
    let wait = |time| {
        announcement.call_once(|| {
            say(format!(
                "waiting up to {LEASE:?} for another instance's lease to end"
            ))
        });
        std::thread::sleep(time);
    };
    let instance =
        Instance::start(&client, &device::volumes()?, wait).context("cannot pin the volumes")?;
    supervisor::run(program, instance, client, &application.host.signals)
}

fn main() {
    let Err(error) = run();
    fail(error)
}
