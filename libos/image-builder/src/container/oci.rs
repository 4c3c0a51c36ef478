//! The OCI image layout. Docker's manifests and lists have the same fields, so they may be in it too.

use std::collections::{HashSet, VecDeque};

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::digest::Digest;
use super::{Blob, Chooser, Image, Platform};
use crate::files::Files;

#[derive(Deserialize)]
struct Annotations {
    #[serde(rename = "io.containerd.image.name")]
    name: Option<String>,
    #[serde(rename = "org.opencontainers.image.ref.name")]
    tag: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    digest: Digest,
    media_type: Option<String>,
    platform: Option<Platform>,
    annotations: Option<Annotations>,
}

impl Descriptor {
    fn blob(&self) -> Blob {
        Blob {
            path: self.digest.path(),
            digest: Some(self.digest),
        }
    }

    fn media_type(&self) -> &str {
        self.media_type.as_deref().unwrap_or_default()
    }

    fn name(&self) -> Option<String> {
        let annotations = self.annotations.as_ref()?;
        annotations.name.clone().or(annotations.tag.clone())
    }
}

/// An index has the first field, and a manifest the others.
#[derive(Deserialize)]
struct Document {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

pub fn is_layout(files: &Files) -> bool {
    files.regular_file(b"oci-layout").is_some()
}

pub fn offer_images(files: &Files, chooser: &mut Chooser) -> Result<()> {
    let index = Blob {
        path: "index.json".into(),
        digest: None,
    };
    let mut seen = HashSet::new();
    // Nothing in it has a size that the source chooses.
    let mut pending = VecDeque::from([(index, None, true)]);
    while let Some((blob, name, is_baseline)) = pending.pop_front() {
        let document: Document = blob.json(files)?;
        for descriptor in document.manifests.unwrap_or_default() {
            // The blobs of other platforms are often missing.
            let is_wanted =
                (descriptor.platform.as_ref()).is_none_or(|listed| chooser.accepts(listed));
            if is_wanted && seen.insert(descriptor.digest) {
                chooser.count_manifest()?;
                let name = (descriptor.name().or_else(|| name.clone()))
                    .map(|name: String| name.chars().take(256).collect());
                let blob = descriptor.blob();
                let is_baseline = descriptor
                    .platform
                    .is_none_or(|listed| listed.is_baseline());
                pending.push_back((blob, name, is_baseline));
            }
        }
        // Signatures and other artifacts have manifests too.
        let is_image = |config: &Descriptor| {
            matches!(
                config.media_type(),
                "" | "application/vnd.oci.image.config.v1+json"
                    | "application/vnd.docker.container.image.v1+json"
            )
        };
        if let Some(config) = document.config.filter(is_image) {
            let layers = document.layers.unwrap_or_default();
            ensure!(
                !(layers.iter()).any(|layer| layer.media_type().ends_with("+encrypted")),
                "its layers are encrypted: decrypt them first"
            );
            let image = Image {
                name: name.unwrap_or(blob.path),
                configuration: config.blob(),
                layers: layers.iter().map(Descriptor::blob).collect(),
            };
            chooser.offer(files, image, is_baseline)?;
        }
    }
    Ok(())
}
