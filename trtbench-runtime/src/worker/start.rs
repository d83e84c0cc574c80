//! Starts what is to be measured: an engine, a closure or an application.

use trtbench_protocol::error::{Error, Result, error};
use trtbench_protocol::job::Runnable;
use trtbench_protocol::spec::Subject;

use crate::bench::{Mode, registry};
use crate::measure::{AppSampler, Closure, Instance, Sampler};

pub enum Running<'a, 'c> {
    App(AppSampler<'a, 'c>),
    Instance(Box<Sampler<'a, 'c>>),
}

/// Hands it to `attend`, which returns only with an error. A closure lives in its body's frame, so
/// the body is run again, and `attend` is called from inside its call of `iter` or `app`.
pub fn with_subject(
    job: &Runnable,
    attend: &mut dyn FnMut(Running<'_, '_>) -> Result<()>,
) -> Error {
    let (settings, mut failure) = (&job.spec.settings, None);
    // The body may ignore what `iter` or `app` returns.
    let mut note = |served: Result<()>| served.inspect_err(|error| failure = Some(error.clone()));
    let body = |mode: Mode<'_>| {
        registry::find(settings.function.as_deref().unwrap_or_default())?.run(mode)
    };
    let ran = if settings.subject.is_app() {
        body(Mode::Observing(&mut |app| {
            note(app.and_then(|app| attend(Running::App(AppSampler::new(app, job)?))))
        }))
    } else {
        Instance::load(job).and_then(|mut instance| {
            let mut measure = |instance: &mut Instance, closure: Option<Closure<'_>>| {
                note(
                    Sampler::new(instance, closure, settings)
                        .and_then(|it| attend(Running::Instance(Box::new(it)))),
                )
            };
            if settings.subject == Subject::Closure {
                body(Mode::Measuring(&mut instance, &mut measure))
            } else {
                measure(&mut instance, None)
            }
        })
    };
    ran.err().or(failure).unwrap_or_else(|| error!("the body did not call `iter` or `app` this time"; "make it do the same on each run"))
}
