//! The plugin between a mock kubelet, API server and kernel module, in a temporary folder.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use motte_abi::ioctl::SetEpcLimit;
use motte_abi::status::EpcLimitStatus;
use motte_common::size::Size;
use motte_device_plugin::api::Api;
use motte_device_plugin::messages::{KUBELET_SOCKET, REGISTER, RegisterRequest};
use motte_device_plugin::module::{Launch, Module};
use motte_device_plugin::{Settings, grpc};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use zerocopy::FromZeros;

#[derive(Default)]
pub struct State {
    pub launch: Option<Launch>,
    /// By the cgroup's path.
    pub limits: BTreeMap<PathBuf, EpcLimitStatus>,
    pub registrations: Vec<RegisterRequest>,
    pub pods: Vec<Value>,
    pub patches: Vec<Value>,
    pub token: String,
    pub api_is_down: bool,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

impl Module for Shared {
    fn launch(&self) -> Result<Option<Launch>> {
        Ok(self.0.lock().unwrap().launch.clone())
    }

    fn limits(&self) -> Result<Option<Vec<EpcLimitStatus>>> {
        let state = self.0.lock().unwrap();
        let limits = state.limits.values().copied();
        let limits = limits.filter(|limit| limit.bytes != SetEpcLimit::REQUIRED);
        Ok(Some(limits.collect()))
    }

    fn set_limit(&self, cgroup: &Path, bytes: u64) -> Result<()> {
        let limit = EpcLimitStatus {
            cgroup: cgroup.metadata()?.ino(),
            bytes,
            ..EpcLimitStatus::new_zeroed()
        };
        self.0.lock().unwrap().limits.insert(cgroup.into(), limit);
        Ok(())
    }
}

const LIST_PODS: &str = "GET /api/v1/pods?fieldSelector=spec.nodeName%3Dserver,\
    status.phase!%3DFailed,status.phase!%3DSucceeded&limit=10&continue=";

impl Shared {
    async fn answer_api(self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        let mut state = self.0.lock().unwrap();
        let (status, body) = match &*format!("{} {}", head.method, head.uri) {
            _ if state.api_is_down => (503, json!({})),
            _ if head.headers["authorization"] != format!("Bearer {}", state.token) => {
                (401, json!({}))
            }
            // One pod on each page, so that all tests need several.
            line if let Some(page) = line.strip_prefix(LIST_PODS) => {
                let page = page.parse().unwrap_or(0);
                let items = Vec::from_iter(state.pods.get(page));
                let metadata = match page + 1 < state.pods.len() {
                    true => json!({ "continue": (page + 1).to_string() }),
                    false => json!({}),
                };
                (200, json!({ "metadata": metadata, "items": items }))
            }
            "PATCH /api/v1/nodes/server/status"
                if head.headers["content-type"] == "application/merge-patch+json" =>
            {
                state.patches.push(serde_json::from_slice(&body).unwrap());
                (200, json!({}))
            }
            _ => (403, json!({})),
        };
        let response = Response::builder().status(status);
        response.body(body.to_string().into()).unwrap()
    }
}

pub struct Node {
    shared: Shared,
    folder: TempDir,
    api_url: String,
    metrics_port: u16,
    kubelet: Option<JoinHandle<Result<()>>>,
    plugin: Option<JoinHandle<()>>,
}

impl Node {
    pub async fn new(launch: Option<Launch>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let node = Self {
            shared: Shared::default(),
            folder: TempDir::new().unwrap(),
            api_url: format!("http://{}", listener.local_addr().unwrap()),
            metrics_port: 0,
            kubelet: None,
            plugin: None,
        };
        for folder in ["plugins", "links", "cgroups"] {
            fs::create_dir(node.path(folder)).unwrap();
        }
        fs::write(node.path("ca.crt"), "").unwrap();
        node.issue_token("first");
        node.state().launch = launch;

        let shared = node.shared.clone();
        let service = hyper::service::service_fn(move |request| {
            let answering = shared.clone().answer_api(request);
            async { Ok::<_, Infallible>(answering.await) }
        });
        tokio::spawn(async move {
            loop {
                let stream = TokioIo::new(listener.accept().await.unwrap().0);
                tokio::spawn(http1::Builder::new().serve_connection(stream, service.clone()));
            }
        });
        node
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.shared.0.lock().unwrap()
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn issue_token(&self, token: &str) {
        fs::write(self.path("token"), token).unwrap();
        self.state().token = token.into();
    }

    /// Like the real one, it first removes every socket.
    pub fn start_kubelet(&mut self) {
        for socket in fs::read_dir(self.path("plugins")).unwrap() {
            fs::remove_file(socket.unwrap().path()).unwrap();
        }
        self.state().registrations.clear();
        let shared = self.shared.clone();
        let socket = self.path("plugins").join(KUBELET_SOCKET);
        let serving = grpc::serve(&socket, move |request| {
            assert_eq!(request.uri().path(), REGISTER);
            let shared = shared.clone();
            grpc::answer(request, move |registration| {
                shared.0.lock().unwrap().registrations.push(registration);
                Ok(())
            })
        });
        let former = self.kubelet.replace(tokio::spawn(serving.unwrap()));
        former.inspect(JoinHandle::abort);
    }

    /// In place of any that runs. Returns once it listens.
    pub async fn start_plugin(&mut self) {
        self.plugin.take().inspect(JoinHandle::abort);
        let socket = self.socket("enclave");
        let _ = fs::remove_file(&socket);
        let settings = Settings {
            plugins: self.path("plugins"),
            log_links: self.path("links"),
            cgroups: self.path("cgroups"),
            pods_cgroup: vec!["kubepods.slice".into(), "/kubepods".into()],
            reserved_epc: Size(3 << 20),
            max_containers: 5,
        };
        let api = Api::new(self.api_url.clone(), self.folder.path(), "server".into()).unwrap();
        let metrics = TcpListener::bind("127.0.0.1:0").await.unwrap();
        self.metrics_port = metrics.local_addr().unwrap().port();
        let module = Arc::new(self.shared.clone());
        let running = motte_device_plugin::run(settings, module, api, metrics);
        self.plugin = Some(tokio::spawn(running));
        self.until(|_| socket.exists()).await;
    }

    pub fn socket(&self, resource: &str) -> PathBuf {
        self.path(&format!("plugins/motte-{resource}.sock"))
    }

    pub fn add_cgroup(&self, cgroup: &str) -> PathBuf {
        let path = self.path("cgroups").join(cgroup);
        fs::create_dir_all(&path).unwrap();
        path
    }

    pub fn add_log_link(&self, pod: &str, container: &str, id: &str) {
        let link = self.path(&format!("links/{pod}_default_{container}-{id}.log"));
        symlink("/elsewhere", link).unwrap();
    }

    pub fn limit(&self, cgroup: &Path) -> Option<u64> {
        Some(self.state().limits.get(cgroup)?.bytes)
    }

    /// Waits for a limit on this cgroup.
    pub async fn await_limit(&self, cgroup: &Path) -> u64 {
        self.until(|state| state.limits.contains_key(cgroup)).await;
        self.limit(cgroup).unwrap()
    }

    pub async fn until(&self, condition: impl Fn(&State) -> bool) {
        let waiting = async {
            while !condition(&self.state()) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let result = tokio::time::timeout(Duration::from_secs(60), waiting).await;
        result.expect("it has not happened");
    }

    /// The whole response, with its head.
    pub async fn scrape(&self, path: &str) -> String {
        let address = ("127.0.0.1", self.metrics_port);
        let mut stream = TcpStream::connect(address).await.unwrap();
        let request = format!("GET {path} HTTP/1.0\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        response
    }
}
