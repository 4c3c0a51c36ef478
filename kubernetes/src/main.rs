use std::env;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Parser;
use motte_device_plugin::Settings;
use motte_device_plugin::api::Api;
use motte_device_plugin::module::KernelModule;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// Offers a node's enclaves to Kubernetes, and limits each container's EPC. It runs in a pod.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// The name of this node
    #[arg(long, value_name = "NAME")]
    node: String,
    /// The port of /metrics
    #[arg(long, value_name = "PORT", default_value_t = 9464)]
    metrics_port: u16,
    #[command(flatten)]
    settings: Settings,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    motte_common::process::exit_code(run(Options::parse()).await)
}

async fn run(options: Options) -> Result<ExitCode> {
    let api = Api::new(api_server()?, Path::new(SERVICE_ACCOUNT), options.node)?;
    let port = options.metrics_port;
    // The second is for a kernel without IPv6.
    let addresses = [
        (Ipv6Addr::UNSPECIFIED, port).into(),
        (Ipv4Addr::UNSPECIFIED, port).into(),
    ];
    let metrics = TcpListener::bind(addresses.as_slice())
        .await
        .with_context(|| format!("cannot serve metrics on port {port}"))?;
    // A container's first process has no default action for this signal.
    let mut termination = signal(SignalKind::terminate())?;
    tokio::select! {
        () = motte_device_plugin::run(options.settings, Arc::new(KernelModule), api, metrics) => {}
        _ = termination.recv() => {}
    }
    Ok(ExitCode::SUCCESS)
}

fn api_server() -> Result<String> {
    let variable =
        |name| env::var(name).with_context(|| format!("{name} is not set; run this in a pod"));
    let host = variable("KUBERNETES_SERVICE_HOST")?;
    let port = variable("KUBERNETES_SERVICE_PORT")?;
    Ok(if host.contains(':') {
        format!("https://[{host}]:{port}")
    } else {
        format!("https://{host}:{port}")
    })
}
