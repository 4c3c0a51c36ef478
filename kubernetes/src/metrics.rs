//! `/metrics`, for Prometheus.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, http};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::TICK;
use crate::limits::Limits;

/// Any pod can connect, and must not use up the descriptors and the time that limits are set with.
const MAX_CONNECTIONS: usize = 16;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const BETWEEN_CONNECTIONS: Duration = Duration::from_millis(20);

pub async fn serve(listener: TcpListener, limits: Arc<Limits>) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let slot = slots.clone().acquire_owned().await;
        let Ok((stream, _)) = listener.accept().await else {
            sleep(TICK).await;
            continue;
        };
        let limits = limits.clone();
        let service = service_fn(move |request| std::future::ready(answer(&request, &limits)));
        let connection = http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            // A client's failure is its own.
            let _ = timeout(CONNECTION_TIMEOUT, connection).await;
            drop(slot);
        });
        sleep(BETWEEN_CONNECTIONS).await;
    }
}

fn answer(request: &Request<Incoming>, limits: &Limits) -> http::Result<Response<Full<Bytes>>> {
    let (status, text) = match (request.uri().path() == "/metrics").then(|| limits.metrics()) {
        Some(Ok(text)) => (StatusCode::OK, text),
        Some(Err(error)) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")),
        None => (StatusCode::NOT_FOUND, "try /metrics\n".into()),
    };
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")
        .body(text.into())
}
