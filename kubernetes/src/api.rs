//! The two requests to the API server.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use hyper::{Method, Request};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::crypto::ring;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;

use crate::pods::{Pod, PodList};

/// Well within the 30 seconds for which the kubelet lets a plugin hold up a container's start.
const TIMEOUT: Duration = Duration::from_secs(10);
const NOT_ENDED: &str = "status.phase!%3DFailed,status.phase!%3DSucceeded";
/// A pod's description may take over a megabyte, which the plugin holds while it parses a page.
const PODS_PER_PAGE: usize = 10;

#[derive(Clone)]
pub struct Api {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    url: String,
    token: PathBuf,
    node: String,
}

impl Api {
    /// `service_account` is the folder with its `token` and the cluster's `ca.crt`.
    pub fn new(url: String, service_account: &Path, node: String) -> Result<Self> {
        let authorities = service_account.join("ca.crt");
        let roots = read_roots(&authorities)
            .with_context(|| format!("cannot read {}", authorities.display()))?;
        // rustls would rather have aws-lc-rs, a second library of cryptography in the build.
        #[allow(deprecated)]
        let provider = ring::default_provider();
        let tls = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls);
        let connector = connector.https_or_http().enable_http1().build();
        Ok(Self {
            client: Client::builder(TokioExecutor::new()).build(connector),
            url,
            token: service_account.join("token"),
            node,
        })
    }

    /// Those of this node that have not ended. Ended ones take no resources, so a tenant can leave
    /// any number of them behind.
    pub(crate) async fn pods(&self) -> Result<Vec<Pod>> {
        let list = async {
            let (mut pods, mut next) = (Vec::new(), String::new());
            loop {
                let path = format!(
                    "/api/v1/pods?fieldSelector=spec.nodeName%3D{},{NOT_ENDED}&limit={PODS_PER_PAGE}&continue={next}",
                    self.node
                );
                let body = self.request(Method::GET, &path, Bytes::new()).await?;
                let page: PodList = serde_json::from_slice(&body)?;
                pods.extend(page.items);
                next = page.metadata.r#continue;
                if next.is_empty() {
                    return anyhow::Ok(pods);
                }
            }
        };
        list.await.context("cannot list the node's pods")
    }

    /// The status subresource takes labels too, and leaves the node's `spec` out of reach.
    pub(crate) async fn patch_node(&self, patch: &Value) -> Result<()> {
        let path = format!("/api/v1/nodes/{}/status", self.node);
        let request = self.request(Method::PATCH, &path, patch.to_string().into());
        request.await.map(drop).context("cannot update the node")
    }

    async fn request(&self, method: Method, path: &str, body: Bytes) -> Result<Bytes> {
        // The kubelet replaces the token before it expires.
        let token = fs::read_to_string(&self.token)
            .with_context(|| format!("cannot read {}", self.token.display()))?;
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header(AUTHORIZATION, format!("Bearer {}", token.trim()))
            .header(CONTENT_TYPE, "application/merge-patch+json")
            .header(USER_AGENT, env!("CARGO_PKG_NAME"))
            .body(Full::new(body))?;
        let exchange = async {
            let (head, body) = self.client.request(request).await?.into_parts();
            let body = body.collect().await?.to_bytes();
            let text = || String::from_utf8_lossy(body.trim_ascii());
            ensure!(head.status.is_success(), "{}: {}", head.status, text());
            Ok(body)
        };
        tokio::time::timeout(TIMEOUT, exchange).await?
    }
}

fn read_roots(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(path)? {
        roots.add(certificate?)?;
    }
    Ok(roots)
}
