use std::net::Ipv4Addr;

use anyhow::ensure;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::{Request, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use meter::Reader;
use meter::queue::Queue;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use trtbench_runtime::{Bench, Result, Tensor, trt_bench};

const MODEL: &str = "../quickstart/models/digits.onnx";
/// Six of the quickstart's images, side by side.
const PICTURE: &[u8] = include_bytes!("../data/meter.png");

/// Naming the model puts the time of its bare engine beside ours.
#[trt_bench(model = "../quickstart/models/digits.onnx", batch = 6)]
fn read(b: &mut Bench) -> Result<()> {
    b.limit("outputs=1%").app_with_outputs(
        || Reader::new(MODEL),
        |reader| reader.read(PICTURE),
        |reading| {
            let digits = reading.digits.as_bytes();
            Ok([
                ("digits", Tensor::new(&[digits.len()], digits)?),
                ("confidence", Tensor::new(&[digits.len()], &reading.confidence)?),
            ])
        },
    )
}

/// Async code: the runtime is part of the state, and each call blocks on it.
#[trt_bench]
fn through_the_queue(b: &mut Bench) -> Result<()> {
    b.app(
        || {
            let runtime = tokio::runtime::Builder::new_current_thread().build()?;
            anyhow::Ok((runtime, Queue::start(Reader::new(MODEL)?)))
        },
        |(runtime, queue)| runtime.block_on(queue.read(PICTURE.to_vec())),
    )
}

/// The running HTTP service, with a client that keeps its connections open.
struct Service {
    runtime: Runtime,
    client: Client<HttpConnector, Full<Bytes>>,
    uri: Uri,
}

impl Service {
    fn start() -> anyhow::Result<Self> {
        let runtime = Runtime::new()?;
        // With port 0 the system picks a free port, so each process can have a service of its own.
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let uri = format!("http://{}/", listener.local_addr()?).parse()?;
        let queue = Queue::start(Reader::new(MODEL)?);
        // A panic in a task fails the benchmark, so no caller waits for a server that has stopped.
        runtime.spawn(async {
            meter::http::serve(listener, queue).await.expect("the server stopped")
        });
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Ok(Self { runtime, client: Client::builder(TokioExecutor::new()).build(connector), uri })
    }

    async fn post(&self, png: Bytes) -> anyhow::Result<String> {
        let response = self.client.request(Request::post(&self.uri).body(Full::new(png))?).await?;
        let status = response.status();
        let text = String::from_utf8(response.into_body().collect().await?.to_bytes().into())?;
        // A quick refusal must not count as a served request.
        ensure!(status.is_success(), "{status}: {text}");
        Ok(text)
    }
}

/// All callers share one service. Try `--clients 1,8,64`, `--rate 2000` or `--capacity p99=5ms`.
#[trt_bench]
fn over_http(b: &mut Bench) -> Result<()> {
    b.setup(Service::start)
        .inputs([Bytes::from_static(PICTURE)])
        .call_shared(|service, png| service.runtime.block_on(service.post(png)))
        .outputs(|digits| Ok([("digits", digits)]))
        .run()
}

trtbench_runtime::main!();
