//! Answers the requests that need a backend or an ONNX graph. The thin runtime lacks this module,
//! and leaves those requests to the plugin.

use trtbench_graph::{accuracy, layers, prepare, study};
use trtbench_protocol::backend::Located;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::Signature;
use trtbench_protocol::request::{
    Build, Check, CountWork, Diagnose, Inspect, Locate, Open, Prepare, Profile, Reference, Request,
    Saturate, Select, TrySession,
};
use trtbench_protocol::spec::Source;

use super::channel::Channel;
use crate::backend::evaluator;
use crate::{backend, measure};

/// Answers one request.
pub fn dispatch(channel: &Channel, request: Request) -> Result<()> {
    match request {
        Request::Locate(request) => channel.answer(&*request, locate),
        Request::Open(request) => channel
            .answer(&*request, |Open { backend, gpu }| backend::find(*backend)?.open(gpu.as_ref())),
        Request::Inspect(request) => channel.answer(&*request, inspect),
        Request::Build(request) => {
            channel.answer(&*request, |Build(job)| backend::of(job)?.build(job))
        }
        Request::Profile(request) => {
            channel.answer(&*request, |Profile(job)| measure::profile(job))
        }
        Request::Saturate(request) => {
            channel.answer(&*request, |Saturate(job, streams)| measure::saturate(job, *streams))
        }
        Request::Prepare(request) => channel.answer(&*request, |Prepare(job, inspected)| {
            prepare::prepare(job, inspected.clone(), &|graph, options| {
                evaluator(graph, job, options)
            })
        }),
        Request::Reference(request) => channel.answer(&*request, |Reference(job)| {
            accuracy::from_model(job, &job.prepared, &|graph, options| {
                evaluator(graph, job, options)
            })
        }),
        Request::Diagnose(request) => channel.answer(&*request, |Diagnose(job, question)| {
            study::diagnose(job, question, &|graph, options| evaluator(graph, job, options))
        }),
        Request::Select(request) => channel.answer(&*request, |Select(job, question)| {
            study::select(job, question, &|graph, options| evaluator(graph, job, options))
        }),
        Request::TrySession(request) => channel.answer(&*request, |TrySession(job, budget)| {
            study::session_needs(job, budget, &|graph, options| evaluator(graph, job, options))
        }),
        #[cfg(feature = "ort")]
        Request::RunSession(request) => {
            channel.answer(&*request, |request| backend::run_plain_session(&request.0))
        }
        Request::CountWork(request) => channel.answer(&*request, |CountWork(job, layers)| {
            layers::count_work(job, layers.clone(), &|graph, options| {
                evaluator(graph, job, options)
            })
        }),
        Request::Check(request) => {
            channel.answer(&*request, |Check(job, folder)| accuracy::check(job, folder))
        }
        _ => channel.refuse_unsupported(),
    }
}

fn locate(Locate { backend, gpu }: &Locate) -> Result<Located> {
    let backend = backend::find(*backend)?;
    Ok(Located {
        packages: backend.packages(gpu.as_ref()),
        libraries: backend.locate(gpu.as_ref()),
    })
}

fn inspect(Inspect(job): &Inspect) -> Result<Signature> {
    let Some(Source::Engine(plan)) = &job.spec.settings.source else {
        bail!("`{}` has no prebuilt engine to inspect", job.spec.id);
    };
    backend::of(job)?.inspect(plan, job)
}
