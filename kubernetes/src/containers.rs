//! Which cgroup is which container.
//!
//! A cgroup's name has the runtime's id of its container. The pod's status has that too, but only
//! once all its containers have started, images and `postStart` hooks included, and those may wait
//! for an enclave. The kubelet names a link after the container and its id as soon as it runs. So the
//! status serves only where that name was cut short, or the link is missing.

use std::collections::HashMap;
use std::fs::{self, DirEntry};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use crate::pods::Pod;

pub struct Container<'a> {
    pub pod: &'a Pod,
    pub name: String,
    pub cgroup: PathBuf,
    pub cgroup_id: u64,
    pub epc_limit: u64,
}

/// Cgroups come and go at any time, so a folder that cannot be read is empty.
fn entries(folder: &Path) -> impl Iterator<Item = (String, DirEntry)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry)))
}

fn children(cgroup: &Path) -> impl Iterator<Item = (String, DirEntry)> + use<> {
    entries(cgroup).filter(|(_, entry)| entry.file_type().is_ok_and(|kind| kind.is_dir()))
}

/// From `podUID`, or systemd's `kubepods-burstable-podUID.slice`.
fn pod_uid(cgroup: &str) -> Option<String> {
    match cgroup.strip_suffix(".slice") {
        Some(unit) => Some(unit.rsplit_once("-pod")?.1.replace('_', "-")),
        None => cgroup.strip_prefix("pod").map(String::from),
    }
}

/// From `ID`, `crio-ID`, or systemd's `cri-containerd-ID.scope`. CRI-O's helper has the same id.
fn container_id(cgroup: &str) -> Option<&str> {
    let id = cgroup.trim_end_matches(".scope").rsplit('-').next();
    id.filter(|id| !id.is_empty() && !cgroup.contains("conmon"))
}

/// The pods' cgroups by UID. They lie in a root, or in its cgroup for a class of service. Nothing
/// below a pod's is searched, since a container may name its own cgroups as it likes.
pub fn pod_cgroups(roots: &[PathBuf]) -> HashMap<String, PathBuf> {
    let candidates = roots.iter().flat_map(|root| children(root));
    let candidates = candidates.flat_map(|(name, entry)| match pod_uid(&name) {
        Some(_) => vec![(name, entry)],
        None => children(&entry.path()).collect(),
    });
    candidates
        .filter_map(|(name, entry)| Some((pod_uid(&name)?, entry.path())))
        .collect()
}

/// `POD_NAMESPACE_CONTAINER` by id. None of the three can hold an underscore.
fn names_by_id(log_links: &Path) -> HashMap<String, String> {
    let links = entries(log_links).filter_map(|(link, _)| {
        let (names, id) = link.strip_suffix(".log")?.rsplit_once('-')?;
        Some((id.into(), names.into()))
    });
    links.collect()
}

/// The containers of these pods that run, and ask for enclaves.
pub fn find<'a>(pods: &'a [Pod], roots: &[PathBuf], log_links: &Path) -> Vec<Container<'a>> {
    if pods.is_empty() {
        return Vec::new();
    }
    let (cgroups, names) = (pod_cgroups(roots), names_by_id(log_links));
    let mut found = Vec::new();
    for pod in pods {
        let prefix = format!("{}_{}_", pod.metadata.name, pod.metadata.namespace);
        let cgroup = cgroups.get(pod.kubelet_uid());
        let containers = cgroup.into_iter().flat_map(|cgroup| children(cgroup));
        found.extend(containers.filter_map(|(cgroup, entry)| {
            let id = container_id(&cgroup)?;
            let linked = names.get(id).and_then(|names| names.strip_prefix(&prefix));
            let name = linked.or_else(|| pod.container_with_id(id))?;
            Some(Container {
                pod,
                name: name.into(),
                cgroup: entry.path(),
                cgroup_id: entry.ino(),
                epc_limit: pod.epc_limit(name)?,
            })
        }));
    }
    found
}
