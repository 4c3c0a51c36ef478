//! The device plugin for Kubernetes; `docs/kubernetes.md` is its manual.
//!
//! The devices go to containers through the kubelet, in `devices`. The EPC is counted in bytes, so it
//! is no list of devices but a number in the node's status, which `node` keeps beside the labels. The
//! scheduler shares that out, and `limits` has the kernel module hold each container to its part.

pub mod api;
mod containers;
mod devices;
pub mod grpc;
mod limits;
pub mod messages;
mod metrics;
pub mod module;
mod node;
mod pods;
mod problem;
mod quantity;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use motte_common::size::Size;
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::api::Api;
use crate::devices::Resource;
use crate::limits::Limits;
use crate::module::{Launch, Module};
use crate::problem::Problem;

/// The prefix of every resource and label.
const DOMAIN: &str = "motte.local";
/// How often the module and the kubelet's folder are looked at.
const TICK: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Settings {
    /// The kubelet's folder for device plugins
    #[arg(
        long,
        value_name = "FOLDER",
        default_value = "/var/lib/kubelet/device-plugins"
    )]
    pub plugins: PathBuf,
    /// The kubelet's links to the containers' logs. Only their names are read
    #[arg(long, value_name = "FOLDER", default_value = "/var/log/containers")]
    pub log_links: PathBuf,
    /// Where the node's whole cgroup v2 hierarchy is mounted
    #[arg(long, value_name = "FOLDER", default_value = "/sys/fs/cgroup")]
    pub cgroups: PathBuf,
    /// The cgroup of all pods, if the kubelet has a `cgroupRoot`
    #[arg(long, value_name = "CGROUP", default_values = ["kubepods.slice", "kubepods"])]
    pub pods_cgroup: Vec<PathBuf>,
    /// EPC that is not offered to pods, for the node's own enclaves
    #[arg(long, value_name = "SIZE", default_value = "0")]
    pub reserved_epc: Size,
    /// How many containers may have each device at once
    #[arg(long, value_name = "N", default_value_t = 256)]
    pub max_containers: u16,
}

/// Never returns: whatever is missing or fails is reported, and tried again.
pub async fn run(settings: Settings, module: Arc<dyn Module>, api: Api, metrics: TcpListener) {
    let limits = Arc::new(Limits::new(&settings, module.clone(), api.clone()));
    let mut problem = Problem::default();
    let mut look = || problem.note(module.launch()).flatten();
    let (launches, launch) = watch::channel(look());
    let watch_module = async {
        loop {
            tokio::time::sleep(TICK).await;
            let now = look();
            if *launches.borrow() != now {
                launches.send_replace(now);
            }
        }
    };
    let offer = |resource| devices::offer(resource, &settings, launch.clone(), limits.clone());
    tokio::join!(
        watch_module,
        offer(Resource::Enclave),
        offer(Resource::Provision),
        offer(Resource::Aesm),
        node::publish(&api, settings.reserved_epc, launch.clone()),
        limits.follow_pods(),
        limits.follow_containers(),
        metrics::serve(metrics, limits.clone()),
    );
}

fn offers_enclaves(launch: &Option<Launch>) -> bool {
    launch.as_ref().is_some_and(|launch| !launch.is_withheld)
}
