//! A container image among the files of a folder or an archive.

mod digest;
mod docker;
mod oci;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use sha2::{Digest as _, Sha256};

use self::digest::Digest;
use crate::compression::decompress;
use crate::files::Files;
use crate::io::{BUFFER_SIZE, observed};
use crate::limits::{MAX_JSON, MAX_LAYERS, MAX_MANIFESTS};
use crate::tree::Node;
use crate::unpack::{Role, Unpacker};
use crate::{Config, Progress, show};

/// A file of the container image's own.
struct Blob {
    path: String,
    /// `docker save` gives none for a layer.
    digest: Option<Digest>,
}

impl Blob {
    fn name(&self) -> String {
        show(self.path.as_bytes())
    }

    fn node<'a>(&self, files: &'a Files) -> Result<&'a Node> {
        (files.regular_file(self.path.as_bytes()))
            .with_context(|| format!("the container image lacks {}", self.name()))
    }

    fn json<T: DeserializeOwned>(&self, files: &Files) -> Result<T> {
        self.node(files)?;
        let text = files
            .read(self.path.as_bytes(), MAX_JSON)?
            .unwrap_or_default();
        if let Some(digest) = self.digest {
            (digest.check(Sha256::new_with_prefix(&text))).with_context(|| self.name())?;
        }
        serde_json::from_slice(&text).with_context(|| format!("{} is malformed", self.name()))
    }
}

/// Go writes `null` for an empty list, so each field here is optional.
#[derive(Deserialize)]
struct Platform {
    os: Option<String>,
    architecture: Option<String>,
    variant: Option<String>,
}

impl Platform {
    fn is_supported(&self) -> bool {
        self.os.as_deref() == Some("linux")
            && matches!(self.architecture.as_deref(), Some("amd64" | "x86_64"))
    }

    /// Whether it runs on each x86-64 CPU.
    fn is_baseline(&self) -> bool {
        matches!(self.variant.as_deref(), None | Some("" | "v1"))
    }

    fn name(&self) -> String {
        let parts = [&self.os, &self.architecture].map(|part| part.as_deref().unwrap_or("unknown"));
        show(parts.join("/").as_bytes())
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Execution {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    working_dir: Option<String>,
    user: Option<String>,
    exposed_ports: Option<BTreeMap<String, IgnoredAny>>,
    volumes: Option<BTreeMap<String, IgnoredAny>>,
    stop_signal: Option<String>,
}

impl From<Execution> for Config {
    fn from(execution: Execution) -> Self {
        let text = |text: Option<String>| text.filter(|text| !text.is_empty());
        let keys = |map: Option<BTreeMap<_, _>>| map.unwrap_or_default().into_keys().collect();
        Self {
            entrypoint: execution.entrypoint.unwrap_or_default(),
            command: execution.cmd.unwrap_or_default(),
            environment: execution.env.unwrap_or_default(),
            directory: text(execution.working_dir),
            user: text(execution.user),
            exposed_ports: keys(execution.exposed_ports),
            volumes: keys(execution.volumes),
            stop_signal: text(execution.stop_signal),
        }
    }
}

#[derive(Default, Deserialize)]
struct RootFs {
    /// Of each layer, uncompressed.
    diff_ids: Option<Vec<Digest>>,
}

#[derive(Deserialize)]
struct Configuration {
    config: Option<Execution>,
    rootfs: Option<RootFs>,
}

pub struct Image {
    name: String,
    configuration: Blob,
    layers: Vec<Blob>,
}

/// Finds the one image for Linux on x86-64 among those that it is offered.
#[derive(Default)]
struct Chooser {
    baseline: Vec<Image>,
    variants: Vec<Image>,
    other_platforms: BTreeSet<String>,
    manifests: usize,
}

impl Chooser {
    fn count_manifest(&mut self) -> Result<()> {
        self.manifests += 1;
        ensure!(
            self.manifests <= MAX_MANIFESTS,
            "it has more than {MAX_MANIFESTS} manifests, which is the limit"
        );
        Ok(())
    }

    fn accepts(&mut self, platform: &Platform) -> bool {
        if !platform.is_supported() && self.other_platforms.len() < 16 {
            self.other_platforms.insert(platform.name());
        }
        platform.is_supported()
    }

    /// `is_baseline` is false if an index lists it for newer CPUs only.
    fn offer(&mut self, files: &Files, image: Image, is_baseline: bool) -> Result<()> {
        ensure!(
            image.layers.len() <= MAX_LAYERS,
            "it has more than {MAX_LAYERS} layers, which is the limit"
        );
        let platform = image.configuration.json(files)?;
        if self.accepts(&platform) {
            let images = match platform.is_baseline() && is_baseline {
                true => &mut self.baseline,
                false => &mut self.variants,
            };
            // One image may have several tags. Two are enough to refuse the choice.
            let is_same = |other: &Image| other.configuration.path == image.configuration.path;
            if images.len() < 2 && !images.iter().any(is_same) {
                images.push(image);
            }
        }
        Ok(())
    }

    fn choose(self) -> Result<Image> {
        let mut images = match self.baseline.is_empty() {
            true => self.variants,
            false => self.baseline,
        };
        match &images[..] {
            [_] => Ok(images.remove(0)),
            [first, second, ..] => bail!(
                "it holds several images for linux/amd64, such as {} and {}: save only one",
                show(first.name.as_bytes()),
                show(second.name.as_bytes())
            ),
            [] if self.other_platforms.is_empty() => bail!("it holds no container image"),
            [] => bail!(
                "it holds no image for linux/amd64, only for {}",
                Vec::from_iter(self.other_platforms).join(", ")
            ),
        }
    }
}

/// Returns `None` if the files are not a container image, and so are the root themselves.
pub fn find(files: &Files) -> Result<Option<Image>> {
    let mut chooser = Chooser::default();
    if oci::is_layout(files) {
        oci::offer_images(files, &mut chooser)?;
    } else if let Some(manifests) = docker::manifests(files) {
        docker::offer_images(files, manifests, &mut chooser)?;
    } else {
        return Ok(None);
    }
    chooser.choose().map(Some)
}

impl Image {
    pub fn unpack(
        &self,
        files: &Files,
        scratch: &Path,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<(Files, Config)> {
        let configuration: Configuration = self.configuration.json(files)?;
        let diff_ids = (configuration.rootfs.unwrap_or_default().diff_ids).unwrap_or_default();
        ensure!(
            diff_ids.len() == self.layers.len(),
            "its manifest has {} layers, but its configuration has {}",
            self.layers.len(),
            diff_ids.len()
        );
        let (mut total, mut distinct_sizes) = (0, BTreeMap::new());
        for layer in &self.layers {
            let size = layer.node(files)?.size;
            total += size;
            distinct_sizes.insert(&layer.path, size);
        }
        let budget = files.tree.budget.for_layers(distinct_sizes.values().sum());
        let mut unpacker = Unpacker::new(budget, scratch)?;
        let (stage, mut done) = ("Unpacking layers", 0);
        let mut advance = |bytes: &[u8]| {
            done += bytes.len() as u64;
            progress(Progress { stage, done, total });
        };
        for (index, (layer, diff_id)) in self.layers.iter().zip(diff_ids).enumerate() {
            apply_layer(&mut unpacker, files, layer, diff_id, &mut advance)
                .with_context(|| format!("in layer {}, {}", index + 1, layer.name()))?;
        }
        let config = configuration.config.unwrap_or_default().into();
        Ok((unpacker.finish()?, config))
    }
}

fn apply_layer(
    unpacker: &mut Unpacker,
    files: &Files,
    layer: &Blob,
    diff_id: Digest,
    advance: &mut dyn FnMut(&[u8]),
) -> Result<()> {
    let node = layer.node(files)?;
    let start = unpacker.budget().used_content();
    // Before anything parses it, so that damage is reported as what it is.
    if let Some(digest) = layer.digest {
        let mut hasher = Sha256::new();
        let blob = observed(files.open(node)?, |bytes| hasher.update(bytes));
        io::copy(
            &mut BufReader::with_capacity(BUFFER_SIZE, blob),
            &mut io::sink(),
        )?;
        digest.check(hasher)?;
    }
    let mut hasher = Sha256::new();
    let tar = decompress(observed(files.open(node)?, advance))?;
    unpacker.apply(observed(tar, |bytes| hasher.update(bytes)), Role::Layer)?;
    // A large blob that unpacks to nothing takes time too, each time that it is listed.
    let unpacked = unpacker.budget().used_content() - start;
    unpacker
        .budget()
        .content(node.size.saturating_sub(unpacked))?;
    diff_id.check(hasher)
}
