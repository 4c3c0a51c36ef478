//! The resources that the kubelet hands to containers. Each has a socket of its own.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use motte_abi::ioctl::{CONTROL_DEVICE, ENCLAVE_DEVICE, PROVISION_DEVICE};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::WatchStream;
use tonic::Status;

use crate::limits::Limits;
use crate::messages::{
    ALLOCATE, AllocateRequest, AllocateResponse, ContainerAllocateResponse, Device,
    DevicePluginOptions, DeviceSpec, GET_OPTIONS, KUBELET_SOCKET, LIST_AND_WATCH,
    ListAndWatchResponse, Mount, PRE_START_CONTAINER, REGISTER, RegisterRequest, VERSION,
};
use crate::module::Launch;
use crate::problem::Problem;
use crate::{DOMAIN, Settings, TICK, grpc, offers_enclaves};

/// How long the kubelet gets to take a registration, and then to watch the devices.
const KUBELET_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
pub enum Resource {
    Enclave,
    Provision,
    Aesm,
}

impl Resource {
    fn word(self) -> &'static str {
        match self {
            Self::Enclave => "enclave",
            Self::Provision => "provision",
            Self::Aesm => "aesm",
        }
    }

    pub fn name(self) -> String {
        format!("{DOMAIN}/{}", self.word())
    }

    fn options(self) -> DevicePluginOptions {
        DevicePluginOptions {
            pre_start_required: self == Self::Enclave,
        }
    }

    fn allocation(self) -> ContainerAllocateResponse {
        let device = |path: &str, permissions: &str| DeviceSpec {
            container_path: path.into(),
            host_path: path.into(),
            permissions: permissions.into(),
        };
        let mut response = ContainerAllocateResponse::default();
        match self {
            Self::Enclave => {
                response.devices = vec![device(ENCLAVE_DEVICE, "rw"), device(CONTROL_DEVICE, "r")];
            }
            Self::Provision => response.devices = vec![device(PROVISION_DEVICE, "rw")],
            Self::Aesm => {
                response.mounts = vec![Mount {
                    container_path: "/var/run/aesmd".into(),
                    host_path: "/run/aesmd".into(),
                    read_only: true,
                }];
                // Intel's own quoting library asks the AESM only if this is set.
                response.envs = [("SGX_AESM_ADDR".into(), "1".into())].into();
            }
        }
        response
    }
}

struct Plugin {
    resource: Resource,
    count: u16,
    launch: watch::Receiver<Option<Launch>>,
    limits: Arc<Limits>,
    /// Each stream of devices holds a copy.
    watchers: Arc<()>,
}

impl Plugin {
    async fn answer(self: Arc<Self>, request: grpc::Request) -> grpc::Response {
        match request.uri().path() {
            GET_OPTIONS => grpc::answer(request, |()| Ok(self.resource.options())).await,
            LIST_AND_WATCH => {
                let lists = || {
                    let (resource, count) = (self.resource, self.count);
                    let watcher = self.watchers.clone();
                    WatchStream::new(self.launch.clone()).map(move |launch| {
                        let _held = &watcher;
                        Ok(list(resource, count, offers_enclaves(&launch)))
                    })
                };
                grpc::answer_with_stream(request, lists).await
            }
            ALLOCATE => {
                let allocate = |request: AllocateRequest| {
                    let requests = &request.container_requests;
                    // Otherwise one container could take all, and keep other pods off the node.
                    if requests.iter().any(|it| it.device_ids.len() != 1) {
                        return Err(Status::invalid_argument("the limit must be 1"));
                    }
                    let count = requests.len();
                    Ok(AllocateResponse {
                        container_responses: vec![self.resource.allocation(); count],
                    })
                };
                grpc::answer(request, allocate).await
            }
            PRE_START_CONTAINER => {
                let result = self.limits.expect_container().await;
                let result =
                    result.map_err(|error| Status::failed_precondition(format!("{error:#}")));
                grpc::answer(request, |()| result.clone()).await
            }
            method => Status::unimplemented(method).into_http(),
        }
    }

    /// Ends when the kubelet has lost the plugin. One that starts removes every socket.
    async fn stay_registered(&self, socket: &Path, problem: &mut Problem) {
        let mut registered: Option<Instant> = None;
        while socket.exists() {
            match registered {
                None => {
                    let result = self.register(socket).await;
                    registered = problem.note(result).map(|()| Instant::now());
                }
                Some(time) if time.elapsed() > KUBELET_TIMEOUT && !self.is_watched() => return,
                Some(_) => {}
            }
            sleep(TICK).await;
        }
    }

    fn is_watched(&self) -> bool {
        Arc::strong_count(&self.watchers) > 1
    }

    async fn register(&self, socket: &Path) -> Result<()> {
        let (kubelet, name) = (socket.with_file_name(KUBELET_SOCKET), self.resource.name());
        let request = RegisterRequest {
            version: VERSION.into(),
            endpoint: socket_name(self.resource),
            resource_name: name.clone(),
            options: Some(self.resource.options()),
        };
        let call = async {
            let mut answers = grpc::call::<_, ()>(&kubelet, REGISTER, request).await?;
            answers.message().await?.context("it gave no answer")
        };
        async { timeout(KUBELET_TIMEOUT, call).await? }
            .await
            // Each layer of tonic repeats the cause.
            .map_err(|error| anyhow!("{}", error.root_cause()))
            .with_context(|| format!("cannot register {name} at {}", kubelet.display()))?;
        eprintln!("registered {name}");
        Ok(())
    }
}

fn socket_name(resource: Resource) -> String {
    format!("motte-{}.sock", resource.word())
}

fn list(resource: Resource, count: u16, is_healthy: bool) -> ListAndWatchResponse {
    let devices = (0..count).map(|index| Device {
        id: format!("{}-{index}", resource.word()),
        health: if is_healthy { "Healthy" } else { "Unhealthy" }.into(),
    });
    ListAndWatchResponse {
        devices: devices.collect(),
    }
}

pub async fn offer(
    resource: Resource,
    settings: &Settings,
    launch: watch::Receiver<Option<Launch>>,
    limits: Arc<Limits>,
) {
    let socket = settings.plugins.join(socket_name(resource));
    let plugin = Arc::new(Plugin {
        resource,
        count: settings.max_containers,
        launch,
        limits,
        watchers: Arc::default(),
    });
    let mut problem = Problem::default();
    loop {
        let answerer = plugin.clone();
        let result = match grpc::serve(&socket, move |request| answerer.clone().answer(request)) {
            Ok(serving) => tokio::select! {
                result = serving => result,
                () = plugin.stay_registered(&socket, &mut problem) => continue,
            },
            Err(error) => Err(error),
        };
        problem.note(result);
        sleep(TICK).await;
    }
}
