//! The plugin among mocks. `make test-kubernetes` has the real kubelet and module.

mod mocks;

use motte_abi::attestation::Protection;
use motte_abi::ioctl::SetEpcLimit;
use motte_abi::settings::Mode;
use motte_abi::weakness::Weakness;
use motte_device_plugin::grpc;
use motte_device_plugin::messages::{
    ALLOCATE, AllocateRequest, AllocateResponse, ContainerAllocateRequest, DevicePluginOptions,
    GET_OPTIONS, LIST_AND_WATCH, ListAndWatchResponse, PRE_START_CONTAINER,
};
use motte_device_plugin::module::Launch;
use prost::Message;
use serde_json::{Value, json};

use crate::mocks::Node;

const MIB: u64 = 1 << 20;

fn launch() -> Launch {
    Launch {
        epc_bytes: 1 << 40,
        is_development: false,
        is_withheld: false,
        protections: Protection::Tpm.bit() | Protection::Iommu.bit(),
        weaknesses: Some([Weakness::Reset].into_iter().collect()),
        modes: Mode::GuestUser.bit(),
    }
}

async fn running_node() -> Node {
    let mut node = Node::new(Some(launch())).await;
    node.start_kubelet();
    node.start_plugin().await;
    node
}

async fn call<Out: Message + Default + 'static>(
    node: &Node,
    resource: &str,
    method: &'static str,
    request: impl Message + 'static,
) -> anyhow::Result<Out> {
    let mut answers = grpc::call(&node.socket(resource), method, request).await?;
    Ok(answers.message().await?.unwrap())
}

async fn pre_start(node: &Node) -> Result<(), String> {
    let result = call(node, "enclave", PRE_START_CONTAINER, ()).await;
    result.map_err(|error| error.to_string())
}

fn container(name: &str, epc: &str) -> Value {
    let limits = json!({ "cpu": "500m", "motte.local/enclave": "1", "motte.local/epc": epc });
    json!({ "name": name, "resources": { "limits": limits } })
}

fn pod(name: &str, uid: &str, spec: Value) -> Value {
    json!({ "metadata": { "namespace": "default", "name": name, "uid": uid }, "spec": spec })
}

fn simple_pod(name: &str, uid: &str, epc: &str) -> Value {
    pod(name, uid, json!({ "containers": [container("app", epc)] }))
}

#[tokio::test]
async fn registers_with_each_kubelet_that_starts() {
    let mut node = Node::new(Some(launch())).await;
    node.start_plugin().await;
    for _ in 0..2 {
        node.start_kubelet();
        node.until(|state| state.registrations.len() == 3).await;
        let registrations = node.state().registrations.clone();
        for resource in ["enclave", "provision", "aesm"] {
            let name = format!("motte.local/{resource}");
            let found = registrations.iter().find(|it| it.resource_name == name);
            let registration = found.unwrap();
            assert_eq!(registration.version, "v1beta1");
            let socket = node.path("plugins").join(&registration.endpoint);
            assert_eq!(socket, node.socket(resource));
            let options: DevicePluginOptions =
                call(&node, resource, GET_OPTIONS, ()).await.unwrap();
            assert_eq!(options.pre_start_required, resource == "enclave");
        }
    }
}

#[tokio::test]
async fn each_resource_gives_only_its_own() {
    let node = running_node().await;
    for (resource, expected) in [
        ("enclave", &["/dev/sgx_enclave rw", "/dev/motte r"][..]),
        ("provision", &["/dev/sgx_provision rw"]),
        ("aesm", &["/run/aesmd true"]),
    ] {
        let request = |devices| {
            let device_ids = vec!["0".into(); devices];
            let container_requests = vec![ContainerAllocateRequest { device_ids }; 2];
            AllocateRequest { container_requests }
        };
        let greedy: Result<AllocateResponse, _> = call(&node, resource, ALLOCATE, request(2)).await;
        assert!(format!("{:#}", greedy.unwrap_err()).contains("the limit must be 1"));
        let response: AllocateResponse = call(&node, resource, ALLOCATE, request(1)).await.unwrap();
        assert_eq!(response.container_responses.len(), 2);
        for given in response.container_responses {
            let devices = given.devices.iter();
            let devices = devices.map(|it| format!("{} {}", it.host_path, it.permissions));
            let mounts = given.mounts.iter();
            let mounts = mounts.map(|it| format!("{} {}", it.host_path, it.read_only));
            assert_eq!(Vec::from_iter(devices.chain(mounts)), expected);
        }
    }
}

#[tokio::test]
async fn devices_and_labels_follow_the_monitor() {
    let mut node = Node::new(None).await;
    node.start_plugin().await;
    let socket = node.socket("enclave");
    let lists = grpc::call::<_, ListAndWatchResponse>(&socket, LIST_AND_WATCH, ());
    let mut lists = lists.await.unwrap();
    let withheld = Launch {
        is_withheld: true,
        ..launch()
    };
    // A tebibyte, less what the module keeps back and the three that are reserved.
    let all = format!("{}Ki", (1 << 30) - 4 * 1024);
    let steps = [
        (None, "Unhealthy", "false", None, "0Ki"),
        (Some(withheld), "Unhealthy", "false", Some("true"), &all),
        (Some(launch()), "Healthy", "true", Some("true"), &all),
        (None, "Unhealthy", "false", None, "0Ki"),
    ];
    for (step, (launch, health, enclaves, tpm, epc)) in steps.into_iter().enumerate() {
        node.state().launch = launch;
        let devices = lists.message().await.unwrap().unwrap().devices;
        assert_eq!(devices.len(), 5);
        assert!(devices.iter().all(|device| device.health == health));
        node.until(|state| state.patches.len() > step).await;
        let patch = &node.state().patches[step];
        let labels = patch["metadata"]["labels"].as_object().unwrap();
        assert_eq!(labels["motte.local/enclaves"], enclaves);
        assert_eq!(labels["motte.local/protection.tpm"], json!(tpm));
        assert_eq!(patch["status"]["capacity"], json!({"motte.local/epc": epc}));
    }
}

#[tokio::test]
async fn labels_are_valid_and_tell_the_launch() {
    let node = running_node().await;
    node.until(|state| !state.patches.is_empty()).await;
    let mut true_ones = Vec::new();
    let patch = node.state().patches[0].clone();
    for (key, value) in patch["metadata"]["labels"].as_object().unwrap() {
        let name = key.strip_prefix("motte.local/").unwrap();
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        assert!(name.len() <= 63 && name.chars().all(is_allowed), "{name}");
        assert_eq!(name.trim_matches(['-', '_', '.']), name);
        if value.as_str().unwrap().parse().unwrap() {
            true_ones.push(name);
        }
    }
    true_ones.sort();
    assert_eq!(
        true_ones.join(" "),
        "enclaves mode.gu protection.iommu protection.tpm weakness.reset"
    );
}

#[tokio::test]
async fn the_node_is_updated_after_an_outage_with_a_new_token() {
    let mut node = Node::new(Some(launch())).await;
    node.state().api_is_down = true;
    node.start_plugin().await;
    assert!(pre_start(&node).await.is_err());
    node.issue_token("second");
    node.state().api_is_down = false;
    node.until(|state| !state.patches.is_empty()).await;
}

#[tokio::test]
async fn each_container_gets_its_own_limit_under_either_cgroup_driver() {
    for (root, pod_cgroup, prefix, suffix) in [
        ("kubepods", "poda-1", "", ""),
        ("kubepods", "besteffort/poda-1", "crio-", ""),
        (
            "kubepods.slice",
            "kubepods-burstable.slice/kubepods-burstable-poda_1.slice",
            "cri-containerd-",
            ".scope",
        ),
    ] {
        let node = running_node().await;
        let no_epc =
            json!({"name": "no-epc", "resources": {"limits": {"motte.local/enclave": "1"}}});
        let spec = json!({
            "initContainers": [container("init", "1Gi")],
            "containers": [container("my-app", "64Mi"), no_epc, { "name": "plain" }],
        });
        node.state().pods = vec![pod("my-pod", "a-1", spec)];
        let pod_cgroup = format!("{root}/{pod_cgroup}");
        node.add_cgroup(&pod_cgroup);
        pre_start(&node).await.unwrap();
        let root = node.add_cgroup(root);
        assert_eq!(node.limit(&root), Some(SetEpcLimit::REQUIRED));

        let start = |name, id| {
            node.add_log_link("my-pod", name, id);
            node.add_cgroup(&format!("{pod_cgroup}/{prefix}{id}{suffix}"))
        };
        node.add_cgroup(&format!("{pod_cgroup}/{prefix}5a4d{suffix}"));
        node.add_cgroup(&format!("{pod_cgroup}/crio-conmon-c2{suffix}"));
        start("plain", "c0");
        let started = [("init", "c1"), ("my-app", "c2"), ("no-epc", "c3")];
        let cgroups = started.map(|(name, id)| start(name, id));
        for (cgroup, limit) in cgroups.iter().zip([1024 * MIB, 64 * MIB, 0]) {
            assert_eq!(node.await_limit(cgroup).await, limit);
        }
        assert_eq!(node.state().limits.len(), 4);
    }
}

#[tokio::test]
async fn the_status_names_a_container_that_has_no_link() {
    let node = running_node().await;
    node.state().pods = vec![simple_pod("vault", "a-1", "8Mi")];
    let cgroup = node.add_cgroup("kubepods/poda-1/c1");
    pre_start(&node).await.unwrap();
    let status = json!({ "name": "app", "containerID": "containerd://c1" });
    node.state().pods[0]["status"] = json!({ "containerStatuses": [status] });
    assert_eq!(node.await_limit(&cgroup).await, 8 * MIB);
}

#[tokio::test]
async fn a_pod_cannot_get_another_limit() {
    let node = running_node().await;
    let mirror = |name, uid| {
        let mut pod = simple_pod(name, "b-2", "1Gi");
        pod["metadata"]["annotations"] = json!({ "kubernetes.io/config.mirror": uid });
        pod
    };
    // A pod that was deleted by force still runs, and a richer one has taken its name.
    node.add_log_link("vault", "app", "c1");
    let deleted = node.add_cgroup("kubepods/poda-1/c1");
    // Its container has made cgroups with the names of a static pod's.
    node.add_log_link("static", "app", "c2");
    let nested = node.add_cgroup("kubepods/poda-1/c1/pod5747/c2");
    let sibling = node.add_cgroup("kubepods/poda-1/c2");
    let genuine = node.add_cgroup("kubepods/pod5747/c2");
    node.state().pods = vec![mirror("vault", "a-1"), mirror("static", "5747")];
    pre_start(&node).await.unwrap();
    assert_eq!(node.await_limit(&genuine).await, 1024 * MIB);
    for cgroup in [deleted, nested, sibling] {
        assert_eq!(node.limit(&cgroup), None, "{cgroup:?}");
    }
}

#[tokio::test]
async fn no_container_starts_where_no_limit_would_hold() {
    let node = running_node().await;
    node.state().pods = vec![simple_pod("vault", "a-1", "8Mi")];
    node.add_cgroup("elsewhere/kubepods/poda-1");
    let error = pre_start(&node).await.unwrap_err();
    assert!(error.contains("--pods-cgroup"), "{error}");
    node.add_cgroup("kubepods");
    let error = pre_start(&node).await.unwrap_err();
    assert!(error.contains("no EPC limit can be set"), "{error}");
    node.add_cgroup("kubepods/poda-1");
    pre_start(&node).await.unwrap();
}

#[tokio::test]
async fn limits_and_metrics_outlast_the_plugin_and_the_api_server() {
    let mut node = Node::new(Some(launch())).await;
    node.state().pods = vec![simple_pod("vault", "a-1", "8Mi")];
    node.add_log_link("vault", "app", "c1");
    let first = node.add_cgroup("kubepods/poda-1/c1");
    node.start_plugin().await;
    node.await_limit(&first).await;
    if let Some(limit) = node.state().limits.get_mut(&first) {
        (limit.pages, limit.enclaves, limit.refusals) = (3, 2, 7);
    }

    node.start_plugin().await;
    pre_start(&node).await.unwrap();
    node.state().api_is_down = true;
    let metrics = node.scrape("/metrics").await;
    for (name, value) in [
        ("epc_limit_bytes", 8 * MIB),
        ("epc_bytes", 3 * 4096),
        ("enclaves", 2),
        ("epc_refusals_total", 7),
    ] {
        let labels = r#"{namespace="default",pod="vault",container="app"}"#;
        let sample = format!("\nmotte_container_{name}{labels} {value}\n");
        assert!(metrics.contains(&sample), "no {sample} in {metrics}");
    }
    assert!(node.scrape("/").await.contains(" 404 "));

    pre_start(&node).await.unwrap();
    node.add_log_link("vault", "app", "c2");
    let restarted = node.add_cgroup("kubepods/poda-1/c2");
    assert_eq!(node.await_limit(&restarted).await, 8 * MIB);
    let metrics = node.scrape("/metrics").await;
    assert_eq!(metrics.matches("\nmotte_container_enclaves{").count(), 1);
}
