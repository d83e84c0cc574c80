//! Collects an application's outputs and metrics for every input: in a fresh process, after the timed
//! calls, after a replay, and under load.

use std::collections::BTreeMap;
use std::path::PathBuf;

use tempfile::TempDir;
use trtbench_graph::accuracy::{ChangeMeter, OutputChange, OutputSummary};
use trtbench_protocol::cache;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::record::{Accuracy, AppCheck, Checked};
use trtbench_protocol::sets::{TensorRole, read_set, set_folder};
use trtbench_protocol::spec::{AccuracyOptions, Subject};
use trtbench_protocol::tensor::TensorSet;
use trtbench_runtime::client::{Client, Ready, Session};

use crate::store::{AppResults, InputOutputs, LaterMetric, Moment};
use crate::subject::accuracy::part_folder;

/// The most calls that a replay makes. The other side must repeat them, and may be far slower.
const MAX_REPLAYED_CALLS: usize = 100_000;

/// The results of one side of an application.
pub struct AppChecks<'a> {
    ready: &'a Ready,
    gives_outputs: bool,
    /// Has a folder of outputs for each check, of which the first is that of the fresh process.
    folder: TempDir,
    /// The number of checks so far.
    checks: usize,
    /// `None` for a bench binary of an earlier release, which gives only its first call's outputs.
    fresh: Option<Checked>,
    results: AppResults,
    /// For each input whose outputs differed after the timed calls, the check where they differed most.
    worst_after_timing: BTreeMap<usize, WorstCheck>,
    replay_check: usize,
    /// For each input whose outputs differed under load, the folder of those that differed most.
    worst_under_load: BTreeMap<usize, PathBuf>,
    /// The calls that a process had made when its results first differed from those of a fresh one.
    calls_until_change: Option<usize>,
}

struct WorstCheck {
    check: usize,
    distance: f64,
}

impl<'a> AppChecks<'a> {
    /// Takes the results of a fresh process. Returns `None` if the benchmark has none to check.
    pub fn start(client: &Client, ready: &'a Ready) -> Result<Option<Self>> {
        let Subject::App { gives_outputs, has_metrics, .. } = ready.job.spec.settings.subject
        else {
            return Ok(None);
        };
        if !gives_outputs && !has_metrics {
            return Ok(None);
        }
        fs_err::create_dir_all(cache::root()?)?;
        let mut checks = Self {
            ready,
            gives_outputs,
            folder: part_folder()?,
            checks: 0,
            fresh: None,
            results: AppResults::default(),
            worst_after_timing: BTreeMap::new(),
            replay_check: 0,
            worst_under_load: BTreeMap::new(),
            calls_until_change: None,
        };
        if let Some(fresh) = Session::check_fresh(client, ready, checks.next_check(0))? {
            checks.summarise_fresh(fresh.digests.len())?;
            checks.widen_metrics(&fresh.metrics);
            checks.fresh = Some(fresh);
        }
        Ok(Some(checks))
    }

    /// Takes the results of a process that has made its timed calls.
    pub fn add_timed_process(&mut self, session: &mut Session) -> Result<()> {
        if self.fresh.is_none() {
            if self.results.inputs.is_empty() {
                session.outputs(&self.folder_of(0))?;
                self.summarise_fresh(1)?;
            }
            return Ok(());
        }
        // Each process makes one call more than the last, so that a fault of every second or third
        // call cannot fall between all checks.
        let check = self.checks;
        let checked = session.check(self.next_check(check - 1))?;
        for input in self.note_changes(&checked)? {
            let outputs = self.read(check, input)?;
            let distance = self.distance_from_fresh(input, &outputs)?;
            let worst = self.worst_after_timing.get(&input);
            if worst.is_none_or(|worst| distance > worst.distance) {
                self.results.inputs[input].after_timing = Some(self.summarise(&outputs));
                let replaced =
                    self.worst_after_timing.insert(input, WorstCheck { check, distance });
                if let Some(replaced) = replaced {
                    self.discard(replaced.check, input);
                }
            } else {
                self.discard(check, input);
            }
        }
        Ok(())
    }

    /// Takes the results of a shared state while so many threads call it.
    pub fn add_callers(&mut self, session: &mut Session, callers: usize) -> Result<()> {
        let check = self.next_check(0);
        let folder = check.folder.clone();
        let checked = session.check_at_once(check, callers)?;
        self.widen_metrics(&checked.metrics);
        let mut distances = BTreeMap::new();
        for (set, &input) in checked.inputs.iter().enumerate() {
            let set_folder = set_folder(&folder, set);
            let outputs = read_set(&set_folder, TensorRole::Output)?;
            let distance = self.distance_from_fresh(input, &outputs)?;
            if distances.get(&input).is_none_or(|&worst| distance > worst) {
                distances.insert(input, distance);
                self.results.inputs[input].under_load = Some(self.summarise(&outputs));
                self.worst_under_load.insert(input, set_folder);
            }
        }
        Ok(())
    }

    fn distance_from_fresh(&self, input: usize, outputs: &TensorSet) -> Result<f64> {
        Ok(match self.change(&self.read(0, input)?, outputs) {
            OutputChange::By { share, unchecked: None, .. } => share,
            _ => f64::INFINITY,
        })
    }

    /// The length of a replay that would show how this side's results change, if they do.
    pub fn calls_to_replay(&self) -> Option<usize> {
        self.calls_until_change.map(|calls| calls.min(MAX_REPLAYED_CALLS))
    }

    /// Takes the results of a fresh process after exactly this many calls.
    pub fn replay(&mut self, client: &Client, calls: usize) -> Result<()> {
        self.replay_check = self.checks;
        let Some(checked) = Session::check_fresh(client, self.ready, self.next_check(calls))?
        else {
            return Ok(());
        };
        for input in self.note_changes(&checked)? {
            let outputs = self.read(self.replay_check, input)?;
            self.results.inputs[input].after_replay = Some(self.summarise(&outputs));
        }
        for (name, metric) in &mut self.results.later_metrics {
            metric.after_replay = checked.metrics.get(name).copied();
        }
        self.results.replayed_calls = Some(calls);
        Ok(())
    }

    /// The results for the row, unless only the first call's outputs are known.
    pub fn results(&self) -> Option<AppResults> {
        self.fresh.as_ref().map(|_| self.results.clone())
    }

    /// The summary of the first call's outputs, if there is a single input.
    pub fn only_summary(&self) -> Option<OutputSummary> {
        let [only] = &self.results.inputs[..] else { return None };
        Some(only.fresh.clone())
    }

    /// The metrics of the fresh process, if there are any.
    pub fn accuracy(&self) -> Option<Accuracy> {
        let metrics = self.fresh.as_ref()?.metrics.clone();
        let reference = "the bench function's own metrics".to_owned();
        (!metrics.is_empty()).then(|| Accuracy { reference, metrics, ..Accuracy::default() })
    }

    /// How far this side's outputs for an input are from the `old` side's, each at its moment.
    pub fn change_since(&self, old: &Self, input: usize, moments: [Moment; 2]) -> OutputChange {
        match (old.outputs(input, moments[0]), self.outputs(input, moments[1])) {
            (Ok(before), Ok(now)) => self.change(&before, &now),
            (Err(error), _) | (_, Err(error)) => OutputChange::Unknown(error.message().to_owned()),
        }
    }

    fn outputs(&self, input: usize, moment: Moment) -> Result<TensorSet> {
        let check = match moment {
            _ if self.results.inputs[input].if_changed(moment).is_none() => 0,
            Moment::AfterReplay => self.replay_check,
            Moment::UnderLoad => {
                return read_set(&self.worst_under_load[&input], TensorRole::Output);
            }
            _ => self.worst_after_timing[&input].check,
        };
        self.read(check, input)
    }

    fn next_check(&mut self, calls_before: usize) -> AppCheck {
        let folder = self.folder_of(self.checks);
        self.checks += 1;
        let known = self.fresh.as_ref().map(|fresh| fresh.digests.clone()).unwrap_or_default();
        AppCheck { calls_before, folder, known }
    }

    /// Records a later check's metrics, and returns the inputs whose outputs differ from the fresh ones.
    fn note_changes(&mut self, checked: &Checked) -> Result<Vec<usize>> {
        let Some(fresh) = &self.fresh else { return Ok(Vec::new()) };
        require_same_count(fresh.digests.len(), checked.digests.len())?;
        let differs = |&input: &usize| checked.digests[input] != fresh.digests[input];
        let changed: Vec<usize> = (0..fresh.digests.len()).filter(differs).collect();
        if !changed.is_empty() || checked.metrics != fresh.metrics {
            self.results.depends_on_calls = true;
            self.calls_until_change.get_or_insert(checked.earlier_calls);
        }
        self.widen_metrics(&checked.metrics);
        Ok(changed)
    }

    fn widen_metrics(&mut self, means: &BTreeMap<String, f64>) {
        for (name, &mean) in means {
            let first = LaterMetric { least: mean, most: mean, after_replay: None };
            let metric = self.results.later_metrics.entry(name.clone()).or_insert(first);
            metric.least = metric.least.min(mean);
            metric.most = metric.most.max(mean);
        }
    }

    fn summarise_fresh(&mut self, input_count: usize) -> Result<()> {
        if !self.gives_outputs {
            return Ok(());
        }
        for input in 0..input_count {
            let fresh = self.summarise(&self.read(0, input)?);
            self.results.inputs.push(InputOutputs::new(fresh));
        }
        Ok(())
    }

    fn options(&self) -> &AccuracyOptions {
        &self.ready.job.spec.settings.accuracy
    }

    fn summarise(&self, outputs: &TensorSet) -> OutputSummary {
        OutputSummary::of_one_call(outputs, self.options())
    }

    fn change(&self, old: &TensorSet, new: &TensorSet) -> OutputChange {
        ChangeMeter::of_one_call(old, new, self.options())
    }

    fn folder_of(&self, check: usize) -> PathBuf {
        self.folder.path().join(check.to_string())
    }

    fn read(&self, check: usize, input: usize) -> Result<TensorSet> {
        read_set(&set_folder(&self.folder_of(check), input), TensorRole::Output)
    }

    /// Frees the disk early. What is left goes with the whole folder.
    fn discard(&self, check: usize, input: usize) {
        let _ = fs_err::remove_dir_all(set_folder(&self.folder_of(check), input));
    }
}

/// Refuses an application whose processes disagree on the number of inputs.
pub fn require_same_count(first: usize, later: usize) -> Result<()> {
    if first != later {
        bail!(
            "`inputs` gave {first} inputs in one process, and {later} in another";
            "make it give the same inputs each time"
        );
    }
    Ok(())
}
