//! Serves load from several threads, each with its own engine or application.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use trtbench_protocol::error::{Result, bail, catching, error};
use trtbench_protocol::request::{Request, Serve, StartServing};
use trtbench_protocol::serving::{Batch, LoadRun, Served};
use trtbench_protocol::spec::Launch;

use super::channel::Channel;
use super::start::{Running, with_subject};
use crate::measure::{Lane, Stretch};

type Report = Result<Option<Launch>>;

struct Thread {
    orders: Sender<Arc<Stretch>>,
    /// One for its start, and one for each stretch.
    reports: Receiver<Report>,
}

/// Returns only with an error.
pub fn serve(channel: &Channel, request: &StartServing) -> Result<()> {
    let (mut threads, mut launch) = (Vec::new(), None);
    // One at a time, since loading beside a capture could break that.
    for _ in 0..request.streams {
        let thread = threads.push_mut(Thread::start(request));
        launch = thread.report()?;
    }
    channel.answer(request, |_| Ok(launch))?;
    loop {
        let Request::Serve(it) = channel.next()? else {
            bail!("a worker that serves does nothing else")
        };
        channel.answer(&*it, |Serve(offer)| {
            run(offer, &threads[..offer.streams.min(threads.len())])
        })?;
    }
}

fn run(offer: &LoadRun, threads: &[Thread]) -> Result<Served> {
    let stretch = Arc::new(Stretch::new(offer));
    threads.iter().for_each(|thread| drop(thread.orders.send(Arc::clone(&stretch))));
    threads.iter().try_for_each(|thread| thread.report().map(drop))?;
    Ok(stretch.served())
}

impl Thread {
    fn start(StartServing { subject, max_batch, .. }: &StartServing) -> Self {
        let ((orders, inbox), (outbox, reports), mut subject, max_batch) =
            (mpsc::channel(), mpsc::channel(), subject.clone(), *max_batch);
        if max_batch > 1 {
            // A graph holds one shape.
            let mut spec = subject.spec.clone();
            spec.settings.launch = Some(Launch::Stream);
            subject = subject.with_spec(spec);
        }
        let work = move || {
            let attend =
                |launch: Option<Launch>, serve: &mut dyn FnMut(&Batch) -> Result<Duration>| {
                    outbox.send(Ok(launch))?;
                    inbox.iter().try_for_each(|stretch: Arc<Stretch>| {
                        Ok(outbox.send(stretch.attend(serve).map(|()| launch))?)
                    })
                };
            let failure = catching(|| -> Result<()> {
                Err(with_subject(&subject, &mut |running| match running {
                    Running::App(mut app) => attend(None, &mut |_| app.serve()),
                    Running::Instance(mut sampler) => {
                        let (launch, mut lane) = (
                            sampler.describe().launch,
                            Lane::new(&mut sampler, &subject, max_batch)?,
                        );
                        attend(launch, &mut |batch| lane.serve(batch))
                    }
                }))
            });
            let _ = outbox.send(failure.map(|()| None));
        };
        // As much as the main thread has, on which the same code is measured.
        let _ = std::thread::Builder::new().stack_size(8 << 20).spawn(work);
        Self { orders, reports }
    }

    fn report(&self) -> Report {
        self.reports.recv().unwrap_or_else(|_| Err(error!("a serving thread has ended")))
    }
}
