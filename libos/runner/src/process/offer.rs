//! What the host gives a built application. The kernel takes only what the manifest names, so the checks
//! here are there to tell the user.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use libos_abi::request::Startup;
use libos_manifest::{Application, Port};
use motte_common::files;

use super::startup::Block;
use crate::application::ApplicationFile;
use crate::disks::Disk;
use crate::{Binding, Options};

const SEE_INSPECT: &str = "`motte inspect FILE` shows what it takes";

/// The host's file for each of `paths`, where the user has named one.
fn match_up<'a>(
    option: &str,
    paths: &[&str],
    given: &'a [Binding],
) -> Result<Vec<Option<&'a Path>>> {
    let mut found = vec![None; paths.len()];
    for Binding { path, host_file } in given {
        let shown = path.display();
        let index = paths.iter().position(|known| Path::new(known) == path);
        let index = index.with_context(|| {
            format!("{option} {shown}: the manifest does not name it; {SEE_INSPECT}")
        })?;
        let earlier = found[index].replace(host_file.as_path());
        ensure!(earlier.is_none(), "{option} {shown} is given twice");
    }
    Ok(found)
}

/// The root image, and then the volumes.
pub fn disks(options: &Options, file: &ApplicationFile) -> Result<Vec<Disk>> {
    let volumes = &file.head.application.volumes;
    let paths: Vec<_> = volumes.iter().map(|volume| &*volume.path).collect();
    let host_files = (match_up("--volume", &paths, &options.volume)?
        .into_iter()
        .zip(&paths))
    .map(|(given, path)| {
        given.with_context(|| {
            format!("the application keeps data in {path}; add `--volume {path}=HOSTFILE`")
        })
    })
    .collect::<Result<Vec<_>>>()?;
    std::iter::once(Disk::root_image(file))
        .chain(host_files.into_iter().map(Disk::volume))
        .collect()
}

pub fn startup(options: &Options, application: &Application) -> Result<Vec<u8>> {
    let host = &application.host;
    ensure!(
        host.arguments || options.command.is_empty(),
        "the application takes no arguments from its host; {SEE_INSPECT}"
    );
    for published in &options.publish {
        let (number, is_udp) = (published.port, published.is_udp);
        ensure!(
            application.ports.contains(&Port { number, is_udp }),
            "--publish: the manifest does not name port {number}{}; {SEE_INSPECT}",
            if is_udp { "/udp" } else { "" }
        );
    }
    let paths: Vec<_> = host.files.iter().map(String::as_str).collect();
    let files = (match_up("--host-file", &paths, &options.host_file)?
        .into_iter()
        .zip(&paths))
    .map(|(given, path)| files::read(given.unwrap_or(path.as_ref()), Startup::MAX_SIZE))
    .collect::<Result<_>>()?;
    let variable =
        |name: &String| Some([name.as_bytes(), std::env::var_os(name)?.as_bytes()].join(&b'='));
    Block {
        variables: host.variables.iter().filter_map(variable).collect(),
        files,
        ..Block::default()
    }
    .encode(options)
}
