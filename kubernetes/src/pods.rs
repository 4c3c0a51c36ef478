//! Pods as the API server gives them, with only the fields that decide a limit.

use std::collections::HashMap;

use serde::Deserialize;

use crate::devices::Resource;
use crate::{node, quantity};

#[derive(Deserialize)]
pub struct PodList {
    pub metadata: ListMetadata,
    pub items: Vec<Pod>,
}

#[derive(Deserialize)]
pub struct ListMetadata {
    /// Names the next page, in base64url.
    #[serde(default)]
    pub r#continue: String,
}

#[derive(Deserialize)]
pub struct Pod {
    pub metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
pub struct Metadata {
    pub namespace: String,
    pub name: String,
    uid: String,
    #[serde(default)]
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    static_uid: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Deserialize)]
struct Container {
    name: String,
    #[serde(default)]
    resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    limits: HashMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Deserialize)]
struct ContainerStatus {
    name: String,
    /// Such as `containerd://ID`.
    #[serde(default, rename = "containerID")]
    container_id: String,
}

impl Pod {
    /// The UID in its cgroup's name. For a static pod, the API server has only a mirror of it.
    pub fn kubelet_uid(&self) -> &str {
        // Anybody can write the annotation, but must not pass for a pod whose UID is a UUID.
        let static_uid = self.metadata.annotations.static_uid.as_deref();
        let static_uid = static_uid.filter(|uid| !uid.contains('-'));
        static_uid.unwrap_or(&self.metadata.uid)
    }

    pub fn uses_enclaves(&self) -> bool {
        self.containers().any(|one| one.epc_limit().is_some())
    }

    pub fn epc_limit(&self, container: &str) -> Option<u64> {
        self.containers()
            .find(|one| one.name == container)?
            .epc_limit()
    }

    pub fn container_with_id(&self, id: &str) -> Option<&str> {
        let status = &self.status;
        let mut all = (status.container_statuses.iter()).chain(&status.init_container_statuses);
        all.find(|one| one.container_id.rsplit('/').next() == Some(id))
            .map(|one| &*one.name)
    }

    fn containers(&self) -> impl Iterator<Item = &Container> {
        (self.spec.containers.iter()).chain(&self.spec.init_containers)
    }
}

impl Container {
    /// One that has the device and asks for no EPC gets none.
    fn epc_limit(&self) -> Option<u64> {
        let limits = &self.resources.limits;
        match limits.get(&node::epc_resource()) {
            Some(text) => Some(quantity::parse(text).unwrap_or(0)),
            None => limits.contains_key(&Resource::Enclave.name()).then_some(0),
        }
    }
}
