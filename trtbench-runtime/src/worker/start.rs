//! Starts what is to be measured: an engine, a closure or an application.

use trtbench_protocol::error::{Error, Result, error};
use trtbench_protocol::job::Runnable;
use trtbench_protocol::record::Checked;
use trtbench_protocol::request::CheckFresh;
use trtbench_protocol::spec::Subject;

use crate::bench::{Mode, registry};
use crate::measure::{AppSampler, Closure, Instance, Sampler, check_app};

/// A benchmark that has been loaded, with the sampler that times it.
pub enum Started<'a, 'c> {
    App(Box<AppSampler<'a, 'c>>),
    /// A bare engine or a closure.
    Instance(Box<Sampler<'a, 'c>>),
}

/// Answers requests about a started benchmark until something fails.
type Serve<'s> = &'s mut dyn FnMut(Started<'_, '_>) -> Result<()>;

/// Starts the benchmark, passes it to `serve`, and returns the error that ended either of them.
///
/// The user's closures live on the stack of the bench function. So that function is run again, and
/// `serve` is called from inside its call of `iter` or `app`.
pub fn start_benchmark(job: &Runnable, serve: Serve) -> Error {
    // The bench function may ignore the result of `iter` or `app`, so an error is also kept here.
    let mut failure = None;
    let returned = if job.spec.settings.subject.is_app() {
        start_app(job, serve, &mut failure)
    } else {
        start_instance(job, serve, &mut failure)
    };
    returned.err().or(failure).unwrap_or_else(not_run_again)
}

/// Sets an application up, and checks its results before anything else calls it.
pub fn check_fresh(CheckFresh(job, check): &CheckFresh) -> Result<Checked> {
    let mut checked = None;
    let returned = registry::body_of(&job.spec.settings)?.run(Mode::MeasuringApp(&mut |app| {
        checked = Some(app.and_then(|mut app| check_app(&mut app, check)));
        Ok(())
    }));
    checked.unwrap_or_else(|| Err(returned.err().unwrap_or_else(not_run_again)))
}

fn not_run_again() -> Error {
    error!(
        "the bench function did not call `iter`, `app` or `run` when it was run again";
        "make it do the same on each run"
    )
}

fn start_app(job: &Runnable, serve: Serve, failure: &mut Option<Error>) -> Result<()> {
    let body = registry::body_of(&job.spec.settings)?;
    body.run(Mode::MeasuringApp(&mut |app| {
        let sampler = app.and_then(|app| AppSampler::new(app, job));
        let served = sampler.and_then(|sampler| serve(Started::App(Box::new(sampler))));
        served.inspect_err(|error| *failure = Some(error.clone()))
    }))
}

fn start_instance(job: &Runnable, serve: Serve, failure: &mut Option<Error>) -> Result<()> {
    let settings = &job.spec.settings;
    let mut instance = Instance::load(job)?;
    let mut measure = |instance: &mut Instance, closure: Option<Closure<'_>>| {
        let sampler = Sampler::new(instance, closure, settings);
        let served = sampler.and_then(|sampler| serve(Started::Instance(Box::new(sampler))));
        served.inspect_err(|error| *failure = Some(error.clone()))
    };
    if settings.subject == Subject::Closure {
        registry::body_of(settings)?.run(Mode::MeasuringClosure(&mut instance, &mut measure))
    } else {
        measure(&mut instance, None)
    }
}
