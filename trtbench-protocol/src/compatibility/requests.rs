//! Fits a request to a worker that may be of an earlier release.

use crate::error::{Error, ErrorCode, Result, error};
use crate::job::{Job, PreparedJob, Runnable};
use crate::request::{PADS_BATCHES, Request};
use crate::spec::Settings;

/// Leaves out of a request all that the worker does not need, so that an older worker can read it.
/// If the worker would need an option that is not among its `known_options`, that is an error.
pub fn fit_request(mut request: Request, known_options: &[String]) -> Result<Request> {
    let job: &mut Job = match &mut request {
        Request::Inspect(inspect) => &mut inspect.0,
        Request::Build(build) => without_file_names(&mut build.0),
        Request::Profile(profile) => without_file_names(&mut profile.0.job),
        Request::Saturate(saturate) => without_file_names(&mut saturate.0.job),
        #[cfg(feature = "graphs")]
        Request::Generate(generate) => without_file_names(&mut generate.0.job),
        Request::StartServing(start) => {
            check_clients(&start.subject, known_options)?;
            check_batch_axes(&start.subject, known_options)?;
            check_padding(&start.subject, known_options)?;
            job_to_load(&mut start.subject)
        }
        Request::Load(load) => job_to_load(&mut load.0),
        Request::CheckFresh(check) => job_to_load(&mut check.0),
        Request::Score(score) => {
            // The binary with the bench body need not know the backend, or the kind of source.
            let job = without_file_names(&mut score.0);
            let function = job.spec.settings.function.take();
            job.spec.settings = Settings { function, ..Settings::default() };
            job.spec.backend = None;
            job
        }
        _ => return Ok(request),
    };
    let settings = &mut job.spec.settings;
    keep_what_loading_needs(settings);
    if let Some(name) = settings.option_not_among(known_options) {
        return Err(unknown_option(name));
    }
    Ok(request)
}

fn unknown_option(name: &str) -> Error {
    let error = error!(
        "the bench binary is too old to know the option `{name}`";
        "leave it out, or run `cargo update trtbench-runtime` and build the benches again"
    );
    error.with_code(ErrorCode::UnknownOption)
}

/// Refuses clients for a worker that knows only requests on a schedule.
fn check_clients(runnable: &Runnable, known_options: &[String]) -> Result<()> {
    let has_clients = !runnable.spec.settings.serving.clients.is_empty();
    if has_clients && !known_options.iter().any(|name| name == "clients") {
        return Err(unknown_option("clients"));
    }
    Ok(())
}

/// Refuses to let a worker join requests along the wrong axis. Workers that know only the first axis
/// are those from before the option `tokenizer`.
fn check_batch_axes(runnable: &Runnable, known_options: &[String]) -> Result<()> {
    if let Some(job) = runnable.engine()
        && job.spec.settings.serving.largest_batch() > 1
        && !known_options.iter().any(|name| name == "tokenizer")
        && let Some(input) = job.prepared.signature.inputs.iter().find(|input| input.batch_axis > 0)
    {
        let error = error!(
            "the bench binary is too old to join requests along the batch of `{input}`";
            "leave --max-batch out, or run `cargo update trtbench-runtime` and build the benches again"
        );
        return Err(error.with_code(ErrorCode::UnknownOption));
    }
    Ok(())
}

/// Refuses to let a worker that cannot pad join requests of different lengths.
fn check_padding(runnable: &Runnable, known_options: &[String]) -> Result<()> {
    let is_padded = runnable.engine().is_some_and(|job| job.prepared.inputs.padding.is_some());
    if is_padded && !known_options.iter().any(|name| name == PADS_BATCHES) {
        let error = error!(
            "the bench binary is too old to pad the requests of a batch";
            "leave --max-batch out, or run `cargo update trtbench-runtime` and build the benches again"
        );
        return Err(error.with_code(ErrorCode::UnknownOption));
    }
    Ok(())
}

fn job_to_load(runnable: &mut Runnable) -> &mut Job {
    match runnable {
        Runnable::WithEngine(built) => without_file_names(&mut built.job),
        Runnable::WithoutModel(job) => job,
    }
}

/// Drops the names of the input files. A validation set can have very many, and only matching its
/// labels needs them.
fn without_file_names(job: &mut PreparedJob) -> &mut Job {
    job.prepared.inputs.item_files = Vec::new();
    &mut job.job
}

/// Clears the options that the plugin has applied already, or that it applies itself.
fn keep_what_loading_needs(settings: &mut Settings) {
    if settings.serving.is_loaded() {
        // The streams that serve a load are named in the request that starts serving.
        settings.streams.clear();
    }
    settings.inputs = Default::default();
    settings.conversion = Default::default();
    settings.accuracy = Default::default();
    settings.serving = Default::default();
    settings.limits.clear();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::Clock;
    use crate::request::{Inspect, StartServing};
    use crate::spec::{Declaration, Judge};

    #[test]
    fn a_worker_that_knows_no_clients_does_not_start_to_serve_them() {
        let mut declaration = Declaration::default();
        declaration.settings.serving.clients = vec![8];
        let spec = declaration.expand().unwrap().remove(0);
        let job = Job { spec, clock: Clock::Wall, gpu: None, variables: None };
        let fitted = |known: &str| {
            let subject = Runnable::WithoutModel(Box::new(job.clone()));
            fit_request(
                StartServing { subject, streams: 1, max_batch: 1 }.into(),
                &[known.to_owned()],
            )
        };
        assert!(fitted("rate").unwrap_err().message().contains("the option `clients`"));
        assert!(fitted("clients").is_ok());
    }

    #[test]
    fn a_worker_gets_no_option_that_it_would_drop() {
        let mut declaration = Declaration::default();
        declaration.settings.build.aux_streams = Some(2);
        declaration.settings.accuracy.judges.insert("y".into(), Judge::Labels);
        let spec = declaration.expand().unwrap().remove(0);
        let job = Job { spec, clock: Clock::Wall, gpu: None, variables: None };
        let fitted = |known: &[String]| fit_request(Inspect(job.clone()).into(), known);

        let text = serde_json::to_string(&fitted(&["aux-streams".to_owned()]).unwrap()).unwrap();
        assert!(text.contains(r#""aux_streams":2"#) && !text.contains("judges"), "{text}");
        let refusal = fitted(&[]).unwrap_err();
        assert_eq!(refusal.code(), ErrorCode::UnknownOption);
        assert!(refusal.message().contains("`aux-streams`"));

        for known_key in ["aux_streams", "streams"] {
            let later = text.replace(&format!("\"{known_key}\""), "\"of_a_later_release\"");
            let error = serde_json::from_str::<Request>(&later).unwrap_err();
            assert!(error.to_string().contains("of_a_later_release"), "{error}");
        }
    }
}
