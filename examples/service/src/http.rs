//! Serves the reader over HTTP. A request's body is a picture, and the answer's body is its digits.

use anyhow::{Result, anyhow};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use crate::queue::Queue;

const MAX_PICTURE_BYTES: usize = 10 << 20;

/// Serves each connection in a task of its own. Returns only if a connection cannot be accepted.
pub async fn serve(listener: TcpListener, queue: Queue) -> Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let queue = queue.clone();
        let service = service_fn(move |request| answer(queue.clone(), request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn answer(queue: Queue, request: Request<Incoming>) -> Result<Response<String>> {
    let body = Limited::new(request.into_body(), MAX_PICTURE_BYTES);
    let png = body.collect().await.map_err(|error| anyhow!(error))?.to_bytes();
    Ok(match queue.read(png.into()).await {
        Ok(reading) => Response::new(reading.digits),
        Err(error) => {
            Response::builder().status(StatusCode::BAD_REQUEST).body(error.to_string())?
        }
    })
}
