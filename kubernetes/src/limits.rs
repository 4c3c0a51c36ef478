//! Gives each container's cgroup the EPC limit of its pod's spec.
//!
//! The kubelet says when a container with the device is about to start, but not which, and its
//! cgroup does not exist yet. So the module is told to require a limit throughout the pods' cgroup.
//! A container's first enclave then waits until the container has been found here, and without the
//! plugin it gets no EPC. Limits stay in the module until their cgroups go, so nothing is stored.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use motte_abi::ioctl::SetEpcLimit;
use motte_common::prometheus;
use motte_common::size::Size;
use tokio::time::{Instant, sleep};

use crate::Settings;
use crate::api::Api;
use crate::containers::{self, Container};
use crate::module::Module;
use crate::pods::Pod;
use crate::problem::Problem;

/// How long a container is expected after the kubelet has announced it.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// How often something is done: while a container is expected, and otherwise.
struct Pace {
    busy: Duration,
    idle: Duration,
}

const CGROUP_SCANS: Pace = Pace {
    busy: Duration::from_millis(100),
    idle: Duration::from_secs(2),
};
const POD_LISTS: Pace = Pace {
    busy: Duration::from_secs(3),
    idle: Duration::from_secs(120),
};

pub struct Limits {
    module: Arc<dyn Module>,
    api: Api,
    /// Where the cgroup of all pods may be.
    roots: Vec<PathBuf>,
    log_links: PathBuf,
    /// Those that use enclaves, as last listed.
    pods: Mutex<Arc<[Pod]>>,
    /// Keeps an older list from replacing a newer one.
    listing: tokio::sync::Mutex<Problem>,
    /// When each expected container was announced, oldest first.
    expected: Mutex<Vec<Instant>>,
}

impl Limits {
    pub fn new(settings: &Settings, module: Arc<dyn Module>, api: Api) -> Self {
        let place = |cgroup: &PathBuf| {
            let relative = cgroup.strip_prefix("/").unwrap_or(cgroup);
            settings.cgroups.join(relative)
        };
        Self {
            module,
            api,
            roots: settings.pods_cgroup.iter().map(place).collect(),
            log_links: settings.log_links.clone(),
            pods: Mutex::default(),
            listing: Default::default(),
            expected: Mutex::default(),
        }
    }

    /// Fails, and so keeps the container from starting, if it might run without a limit.
    pub async fn expect_container(&self) -> Result<()> {
        // A container that only restarts is in the last list.
        self.list_pods().await;
        self.require_limits()?;
        let cgroups = containers::pod_cgroups(&self.roots);
        let has_cgroup = |pod: &Pod| cgroups.contains_key(pod.kubelet_uid());
        ensure!(
            self.pods().iter().any(has_cgroup),
            "no EPC limit can be set, since no pod that asks for enclaves is known in {:?}; \
             see the log of motte-device-plugin",
            self.roots
        );
        self.expected.lock().unwrap().push(Instant::now());
        Ok(())
    }

    pub async fn follow_pods(&self) {
        loop {
            if self.list_pods().await {
                self.pause(&POD_LISTS).await;
            } else {
                sleep(POD_LISTS.busy).await;
            }
        }
    }

    pub async fn follow_containers(&self) {
        let mut problem = Problem::default();
        loop {
            problem.note(self.set_missing_limits());
            self.pause(&CGROUP_SCANS).await;
        }
    }

    pub fn metrics(&self) -> Result<String> {
        let (pods, limits) = (self.pods(), self.module.limits()?.unwrap_or_default());
        let by_cgroup: HashMap<_, _> = limits.iter().map(|one| (one.cgroup, one)).collect();
        let mut containers = self.containers(&pods);
        // While a container restarts it can have two cgroups, and the newer one counts.
        containers.sort_by_key(|container| container.cgroup_id);
        let series = containers.iter().filter_map(|container| {
            let pod = &container.pod.metadata;
            let labels = prometheus::labels(&[
                ("namespace", &pod.namespace),
                ("pod", &pod.name),
                ("container", &container.name),
            ]);
            Some((labels, *by_cgroup.get(&container.cgroup_id)?))
        });
        let series = Vec::from_iter(BTreeMap::from_iter(series));
        Ok(prometheus::epc_limits("container", &series))
    }

    fn pods(&self) -> Arc<[Pod]> {
        self.pods.lock().unwrap().clone()
    }

    fn containers<'a>(&self, pods: &'a [Pod]) -> Vec<Container<'a>> {
        containers::find(pods, &self.roots, &self.log_links)
    }

    async fn list_pods(&self) -> bool {
        let mut problem = self.listing.lock().await;
        let Some(mut pods) = problem.note(self.api.pods().await) else {
            return false;
        };
        pods.retain(Pod::uses_enclaves);
        *self.pods.lock().unwrap() = pods.into();
        true
    }

    fn require_limits(&self) -> Result<()> {
        let mut roots = self.roots.iter().filter(|root| root.exists()).peekable();
        ensure!(
            roots.peek().is_some(),
            "the pods' cgroup is none of {:?}; the node needs cgroup v2, and --pods-cgroup if its \
             kubelet has a cgroupRoot",
            self.roots
        );
        roots.try_for_each(|root| self.module.set_limit(root, SetEpcLimit::REQUIRED))
    }

    /// A limit is never changed, as a container's resources of this kind cannot be.
    fn set_missing_limits(&self) -> Result<()> {
        let Some(limits) = self.module.limits()? else {
            return Ok(());
        };
        self.require_limits()?;
        let limited: HashSet<u64> = limits.iter().map(|limit| limit.cgroup).collect();
        let mut result = Ok(());
        for container in self.containers(&self.pods()) {
            if !limited.contains(&container.cgroup_id) {
                result = result.and(self.set_limit(&container));
            }
        }
        result
    }

    fn set_limit(&self, container: &Container) -> Result<()> {
        let (pod, bytes) = (&container.pod.metadata, container.epc_limit);
        self.module.set_limit(&container.cgroup, bytes)?;
        eprintln!(
            "{}/{}/{} has an EPC limit of {}",
            pod.namespace,
            pod.name,
            container.name,
            Size(bytes)
        );
        let mut expected = self.expected.lock().unwrap();
        if !expected.is_empty() {
            expected.remove(0);
        }
        Ok(())
    }

    fn expects_container(&self) -> bool {
        let mut expected = self.expected.lock().unwrap();
        expected.retain(|announced| announced.elapsed() < START_TIMEOUT);
        !expected.is_empty()
    }

    async fn pause(&self, pace: &Pace) {
        let start = Instant::now();
        loop {
            sleep(pace.busy).await;
            if self.expects_container() || start.elapsed() >= pace.idle {
                return;
            }
        }
    }
}
