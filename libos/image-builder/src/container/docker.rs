//! What `podman save` writes, and `docker save` did before version 25.

use anyhow::Result;
use serde::Deserialize;

use super::digest::Digest;
use super::{Blob, Chooser, Image};
use crate::files::Files;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Manifest {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

fn blob(path: String) -> Blob {
    Blob { path, digest: None }
}

/// Returns `None` for a root that merely has a file of this name, as a web application may.
pub fn manifests(files: &Files) -> Option<Vec<Manifest>> {
    let manifests: Vec<Manifest> = blob("manifest.json".into()).json(files).ok()?;
    (!manifests.is_empty()).then_some(manifests)
}

pub fn offer_images(files: &Files, manifests: Vec<Manifest>, chooser: &mut Chooser) -> Result<()> {
    for manifest in manifests {
        chooser.count_manifest()?;
        // Programs name it `DIGEST.json`, `sha256:DIGEST` or `blobs/sha256/DIGEST`.
        let digest = manifest
            .config
            .split(['/', ':', '.'])
            .rev()
            .find_map(Digest::from_hex);
        let tag = manifest.repo_tags.unwrap_or_default().into_iter().next();
        let image = Image {
            name: tag.unwrap_or_else(|| manifest.config.clone()),
            configuration: Blob {
                path: manifest.config,
                digest,
            },
            layers: manifest.layers.into_iter().flatten().map(blob).collect(),
        };
        chooser.offer(files, image, true)?;
    }
    Ok(())
}
