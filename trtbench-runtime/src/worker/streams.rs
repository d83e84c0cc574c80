//! Hands each load run to the threads that serve it, and waits for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};

use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::serving::{LoadRun, Served};
use trtbench_protocol::spec::Launch;

use crate::measure::{ActiveLoadRun, ServeBatch};

/// The callers of a shared state that a schedule starts with. Their number doubles whenever all are
/// busy. Taking turns among a thousand from the start would make each call find cold caches.
const FIRST_CALLERS: usize = 2;

/// What a serving thread tells the main thread.
enum Report {
    /// The thread has loaded its own copy of the benchmark.
    Started(Option<Launch>),
    /// This many threads were serving a load run, and none of them was free.
    AllBusy(usize),
    /// The thread has finished a load run, or has failed.
    Finished(Result<()>),
}

/// A load run as the threads get it.
struct Assignment {
    run: ActiveLoadRun,
    /// How many threads serve the run, as long as more could join. After that it is `usize::MAX`.
    threads: AtomicUsize,
}

/// The main thread's handle to all serving threads.
pub struct Streams {
    assignments: Vec<Sender<Arc<Assignment>>>,
    report_sender: Sender<Report>,
    reports: Receiver<Report>,
}

/// One serving thread's ends of the channels of [`Streams`].
pub struct Stream {
    assignments: Receiver<Arc<Assignment>>,
    reports: Sender<Report>,
}

impl Streams {
    pub fn new() -> Self {
        let (report_sender, reports) = mpsc::channel();
        Self { assignments: Vec::new(), report_sender, reports }
    }

    pub fn count(&self) -> usize {
        self.assignments.len()
    }

    /// Adds a stream, which the caller must hand to a new thread.
    pub fn add(&mut self) -> Stream {
        let (sender, assignments) = mpsc::channel();
        self.assignments.push(sender);
        Stream { assignments, reports: self.report_sender.clone() }
    }

    /// Waits until the latest thread has loaded the benchmark, and returns its launch mode.
    pub fn wait_for_start(&self) -> Result<Option<Launch>> {
        match self.reports.recv()? {
            Report::Started(launch) => Ok(launch),
            Report::Finished(Err(error)) => Err(error),
            _ => bail!("a serving thread ended unexpectedly"),
        }
    }

    /// Serves one load run. The first error ends this at once, since other threads may now wait for ever.
    pub fn serve(&self, load: &LoadRun) -> Result<Served> {
        let most = load.usable_streams().min(self.count());
        let assignment =
            Arc::new(Assignment { run: ActiveLoadRun::new(load), threads: AtomicUsize::new(0) });
        let grow = |serving: usize, wanted: usize| -> Result<usize> {
            let threads = if wanted < most { wanted } else { usize::MAX };
            assignment.threads.store(threads, Ordering::SeqCst);
            for sender in &self.assignments[serving..wanted.min(most)] {
                sender
                    .send(Arc::clone(&assignment))
                    .or(Err("a serving thread ended unexpectedly"))?;
            }
            Ok(wanted.min(most))
        };
        let grows = load.shared && load.arrivals.clients().is_none();
        let mut serving = grow(0, if grows { FIRST_CALLERS } else { most })?;
        let mut finished = 0;
        while finished < serving {
            match self.reports.recv()? {
                Report::AllBusy(threads) if threads == serving => {
                    serving = grow(serving, 2 * serving)?
                }
                Report::Finished(outcome) => {
                    outcome?;
                    finished += 1;
                }
                Report::AllBusy(_) | Report::Started(_) => {}
            }
        }
        Ok(assignment.run.result())
    }
}

impl Stream {
    pub fn report_start(&self, launch: Option<Launch>) {
        self.send(Report::Started(launch));
    }

    /// Reports how a load run, or the whole thread, has ended.
    pub fn report(&self, outcome: Result<()>) {
        self.send(Report::Finished(outcome));
    }

    fn send(&self, report: Report) {
        // The main thread may have stopped listening.
        let _ = self.reports.send(report);
    }

    /// Serves each load run that arrives, until the main thread drops its handle.
    pub fn serve_runs(&self, serve_batch: ServeBatch) {
        for assignment in &self.assignments {
            self.report(assignment.run.serve_as_stream(&mut |batch| {
                let threads = assignment.threads.load(Ordering::SeqCst);
                if assignment.run.busy_streams() >= threads {
                    self.send(Report::AllBusy(threads));
                }
                serve_batch(batch)
            }));
        }
    }
}
