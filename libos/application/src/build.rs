//! `motte build`.

use std::fs::Permissions;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use libos_abi::request::BLOCK;
use libos_abi::{Manifest, Scheduler};
use libos_image_builder::Source;
use libos_manifest::{AGENT_PATH, Application, RootImage};
use libos_runner::application::Head;
use motte_abi::sgx::SigStruct;
use motte_common::installation::Installation;
use motte_common::{files, output};
use motte_sign::key::Key;
use motte_sign::sigstruct;
use zerocopy::FromZeros;

use crate::paths::{AGENT_FOLDER, Places};
use crate::progress::ProgressLine;
use crate::settings::{Arguments, Settings, parse_port};
use crate::{identity, inspect, localhost, manifest, paths};

const DEFAULT_MEMORY: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Options {
    /// The root: a folder, a tar file, or an OCI layout or archive
    #[arg(long, value_name = "SOURCE")]
    from: PathBuf,
    /// The signed file to write
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    /// The signer's key, from `openssl genrsa -3 -out key.pem 3072`
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    #[command(flatten)]
    arguments: Arguments,
}

/// The output replaces whatever has its name, so that must be nothing but an earlier output.
fn check_output(output: &Path) -> Result<()> {
    let Ok(status) = output.metadata() else {
        return Ok(());
    };
    let is_earlier_output = || {
        std::fs::File::open(output)
            .is_ok_and(|file| libos_runner::application::is_application(&file))
    };
    ensure!(
        status.is_file() && (status.size() == 0 || is_earlier_output()),
        "{} exists, and is not a built application; remove it or choose another --output",
        output.display()
    );
    Ok(())
}

/// Through a link of the image's, a volume could supply the program that checks the volumes.
fn add_agent(source: &mut Source, agent: &Path) -> Result<()> {
    let folder = AGENT_FOLDER.as_bytes();
    ensure!(
        source.status(folder).is_none() && source.real_path(folder)? == folder,
        "the image has {AGENT_FOLDER}, which is the agent's"
    );
    source.add_file(
        AGENT_PATH.as_bytes(),
        0o700,
        files::read(agent, files::LARGE)?,
    )
}

/// An image's own ports and volumes are only its maker's advice.
fn mention_unused_advice(source: &Source, application: &Application) {
    let config = source.config();
    let ports = config.exposed_ports.iter();
    for port in
        ports.filter(|port| parse_port(port).is_ok_and(|port| !application.ports.contains(&port)))
    {
        eprintln!("motte: the image exposes port {port}, which only `--publish {port}` opens");
    }
    for path in config
        .volumes
        .iter()
        .filter_map(|path| paths::normal("", path).ok())
    {
        if !(application.volumes.iter()).any(|volume| Path::new(&path).starts_with(&volume.path)) {
            eprintln!(
                "motte: the image keeps data in {path}, which is lost at each end without `--volume {path}`"
            );
        }
    }
}

fn unsigned_head(settings: &Settings, application: Application, kernel: Vec<u8>) -> Head {
    Head {
        sigstruct: SigStruct::new_zeroed(),
        manifest: Manifest {
            version: Manifest::VERSION,
            vcpus: settings.cpus.unwrap_or(1),
            memory: settings.memory.unwrap_or(DEFAULT_MEMORY),
            scheduler: Scheduler::from(settings.scheduler).number(),
            trace: settings.trace.into(),
            application_size: application.encode().len() as u32,
            is_quiet: (!application.host.stderr).into(),
        },
        application,
        kernel,
        image_blocks: 0,
    }
}

impl Options {
    pub fn run(self) -> Result<()> {
        let installation = Installation::locate()?;
        let head = self.build(&installation.application_kernel(), &installation.agent())?;
        output::print(inspect::identity(&head))
    }

    /// The arguments are the files of the kernel and of the agent. The output is written whole or not at all.
    pub fn build(self, kernel: &Path, agent: &Path) -> Result<Head> {
        let settings = self.arguments.settings()?;
        let mut places = Places::default();
        let mut application = manifest::from_settings(&settings, &mut places)?;
        let key = Key::parse(&files::read(&self.key, files::SMALL)?);
        let Key::Private(key) = key.with_context(|| self.key.display().to_string())? else {
            bail!(
                "{} is a public key; signing needs the private one",
                self.key.display()
            );
        };
        if !application.volumes.is_empty() {
            application.signer = Some(identity::signer(&sigstruct::modulus(&key.to_public_key())));
        }
        let kernel = files::read(kernel, files::LARGE)?;
        check_output(&self.output)?;
        let cannot_write = || format!("cannot write {}", self.output.display());
        let absolute = std::path::absolute(&self.output).with_context(cannot_write)?;
        let folder = absolute.parent().with_context(cannot_write)?;

        let mut line = ProgressLine::default();
        let progress = &mut |progress| line.show(progress);
        let mut source = Source::open(&self.from, folder, &[&self.output, &self.key], progress)?;
        let application = manifest::with_program(application, &settings, &source)?;
        places.check_in(&source)?;
        localhost::define(&mut source)?;
        if application.needs_agent() {
            add_agent(&mut source, agent)?;
        }

        let mut head = unsigned_head(&settings, application, kernel);
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)
            .with_context(cannot_write)?;
        let written = source.write(file.as_file_mut(), head.size(), progress)?;
        drop(line);
        head.image_blocks = written.size / BLOCK as u64;
        head.application.root = RootImage {
            root_hash: written.root_hash,
            salt: written.salt,
            data_blocks: written.data_blocks,
        };
        let draft = identity::draft(&head.application, head.image()?.measure(), settings.debug);
        head.sigstruct = sigstruct::sign(draft, &key)?;
        (file.as_file().write_all_at(&head.encode(), 0))
            .and_then(|()| file.as_file().sync_all())
            .and_then(|()| file.persist(&self.output).map_err(|failure| failure.error))
            .with_context(cannot_write)?;
        mention_unused_advice(&source, &head.application);
        if settings.name.is_none() && head.application.signer.is_some() {
            eprintln!(
                "motte: whatever you sign with this key and the program {:?} can open these volumes; --name keeps applications apart",
                head.application.program
            );
        }
        Ok(head)
    }
}
