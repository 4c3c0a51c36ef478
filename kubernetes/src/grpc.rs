//! tonic on Unix sockets, for so few methods that no generated code is worth its build time.

use std::convert::Infallible;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use hyper::http::uri::PathAndQuery;
use prost::Message;
use tokio::net::UnixListener;
use tokio_stream::Stream;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::body::Body;
use tonic::transport::{Endpoint, Server};
use tonic::{Status, Streaming, client, server};
use tonic_prost::ProstCodec;
use tower::service_fn;

pub type Request = hyper::Request<Body>;
pub type Response = hyper::Response<Body>;

/// Listens at once, in place of any older socket, and serves while the result is awaited.
pub fn serve<Answer, Answering>(
    socket: &Path,
    answer: Answer,
) -> Result<impl Future<Output = Result<()>> + use<Answer, Answering>>
where
    Answer: Fn(Request) -> Answering + Clone + Send + 'static,
    Answering: Future<Output = Response> + Send + 'static,
{
    // If it stays, binding says why.
    let _ = fs::remove_file(socket);
    let listener = UnixListener::bind(socket)
        .with_context(|| format!("cannot listen on {}", socket.display()))?;
    let service = service_fn(move |request| {
        let answering = answer(request);
        async { Ok::<_, Infallible>(answering.await) }
    });
    let serving = Server::builder().serve_with_incoming(service, UnixListenerStream::new(listener));
    Ok(async { Ok(serving.await?) })
}

pub async fn answer<In, Out>(
    request: Request,
    mut method: impl FnMut(In) -> Result<Out, Status>,
) -> Response
where
    In: Message + Default + 'static,
    Out: Message + 'static,
{
    let service = service_fn(|request: tonic::Request<In>| {
        std::future::ready(method(request.into_inner()).map(tonic::Response::new))
    });
    let mut server = server::Grpc::new(ProstCodec::<Out, In>::default());
    server.unary(service, request).await
}

/// For a method without arguments.
pub async fn answer_with_stream<Out, Messages>(
    request: Request,
    mut method: impl FnMut() -> Messages,
) -> Response
where
    Out: Message + 'static,
    Messages: Stream<Item = Result<Out, Status>> + Send + 'static,
{
    let service =
        service_fn(|_: tonic::Request<()>| std::future::ready(Ok(tonic::Response::new(method()))));
    let mut server = server::Grpc::new(ProstCodec::<Out, ()>::default());
    server.server_streaming(service, request).await
}

/// On the wire, a single answer is a stream of one.
pub async fn call<In, Out>(
    socket: &Path,
    method: &'static str,
    request: In,
) -> Result<Streaming<Out>>
where
    In: Message + 'static,
    Out: Message + Default + 'static,
{
    let endpoint = Endpoint::from_shared(format!("unix:{}", socket.display()))?;
    let mut client = client::Grpc::new(endpoint.connect().await?);
    client.ready().await?;
    let (request, path) = (
        tonic::Request::new(request),
        PathAndQuery::from_static(method),
    );
    let response = client.server_streaming(request, path, ProstCodec::<In, Out>::default());
    Ok(response.await?.into_inner())
}
