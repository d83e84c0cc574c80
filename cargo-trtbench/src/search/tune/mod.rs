//! Searches for the fastest engine that keeps a budget of accuracy.
//!
//! For each precision it first finds a conversion that is accurate, by emulation. Then it tries one
//! change at a time, and keeps those that win a live comparison.

mod comparison;
mod confirm;
mod lab;
mod refine;

use trtbench_graph::onnx::Model;
use trtbench_graph::precision::{has_quantisable_attention, quantisable};
use trtbench_graph::recipe::Recipe;
use trtbench_protocol::backend::Backend;
use trtbench_protocol::error::{Error, ErrorCode, Result};

use self::comparison::Duel;
pub use self::lab::{Candidate, Lab};
use crate::event::Event;
use crate::store::Step;

/// The shares of the budget that the emulation aims for, in turn, until a real run keeps it.
const MARGINS: [f64; 3] = [0.9, 0.7, 0.4];
/// The parts of a graph in which the saving of a quantised precision is measured.
const GROUPS: usize = 4;
/// A quantised graph that is this much slower than the best will not win by parts either.
const HOPELESS: f64 = 1.3;

type Savings = Vec<(Vec<String>, f64)>;

pub struct Search<'a> {
    lab: Lab<'a>,
    pub steps: Vec<Step>,
    /// The first that was built, which the gain is told against.
    pub first: Option<Candidate>,
    /// Each that was the best in its time, the best last.
    winners: Vec<Candidate>,
    /// The one that is least over the budget.
    closest: Option<Candidate>,
    first_error: Option<Error>,
    pub cut_short: bool,
    /// The changes whose comparison gave no answer.
    pub undecided: Vec<String>,
}

impl<'a> Search<'a> {
    pub fn new(lab: Lab<'a>) -> Self {
        Self {
            lab,
            steps: Vec::new(),
            first: None,
            winners: Vec::new(),
            closest: None,
            first_error: None,
            cut_short: false,
            undecided: Vec::new(),
        }
    }

    /// The best so far, or else the closest.
    pub fn result(&self) -> Result<&Candidate> {
        let nothing = || self.first_error.clone().unwrap_or(Error::new("no candidate was built"));
        self.winners.last().or(self.closest.as_ref()).ok_or_else(nothing)
    }

    pub fn has_winner(&self) -> bool {
        !self.winners.is_empty()
    }

    /// Fails only when it is interrupted.
    pub fn explore(&mut self, mut plain: Recipe) -> Result<()> {
        if self.first.is_some() && !self.has_time() {
            return Ok(());
        }
        // What has won on this backend is not tried again.
        let earlier =
            self.winners.iter().rfind(|it| it.recipe.backend == plain.backend && !it.is_emulated());
        let is_polished = earlier.is_some();
        if let Some(Candidate { recipe, .. }) = earlier {
            (plain.fold, plain.builder, plain.keep_fp32) =
                (recipe.fold.clone(), recipe.builder.clone(), recipe.keep_fp32.clone());
            plain.rewrites.clone_from(&recipe.rewrites);
        }
        let change = format!("{}{}", if is_polished { "" } else { "plain " }, plain.precision);
        let Some(start) = self.make(&change, plain)? else { return Ok(()) };
        self.first.get_or_insert(start.clone());
        if start.is_emulated() && self.winners.iter().any(|it| !it.is_emulated()) {
            self.note(&change, &start, None, Some("emulated, so its time says nothing"));
            return Ok(());
        }
        let accurate = self.weigh_groups(&change, start).and_then(|found| match found {
            Some((start, savings)) => self.make_accurate(&change, start, &savings, &MARGINS),
            None => Ok(None),
        });
        let Some((change, mut candidate)) = self.survive(accurate)?.flatten() else {
            return Ok(());
        };
        // It may only win once it is polished, so that is done against itself.
        let is_rival = !is_polished && !candidate.is_emulated() && self.has_winner();
        if is_rival {
            self.note(&change, &candidate, None, Some("the start on this backend"));
            candidate = self.polish(candidate, false)?;
            self.challenge("the best on this backend", candidate.clone())?;
        } else if self.challenge(&change, candidate.clone())?
            && !is_polished
            && !candidate.is_emulated()
        {
            candidate = self.polish(candidate, true)?;
        }
        self.quantise_attention(&candidate)
    }

    /// It is tried even where `start` has lost, since this may put it ahead.
    fn quantise_attention(&mut self, start: &Candidate) -> Result<()> {
        let job = start.job()?;
        let is_open = start.recipe.precision.is_quantised()
            && has_quantisable_attention(
                &Model::read(&job.prepared.source.path)?,
                &job.spec.settings.conversion,
            )?;
        if !is_open || !self.has_time() {
            return Ok(());
        }
        let change = format!("{}, attention too", start.recipe.precision);
        let recipe = Recipe { attention: true, ..start.recipe.clone() };
        let Some(mut candidate) = self.make(&change, recipe)? else { return Ok(()) };
        candidate.share = start.share.map(|share| share + start.attention_share);
        self.challenge(&change, candidate).map(drop)
    }

    /// Takes a recipe as it is, however late.
    pub fn fall_back(&mut self, recipe: Recipe) -> Result<()> {
        let change = format!("plain {}", recipe.precision);
        self.make(&change, recipe)?.map_or(Ok(()), |it| self.challenge(&change, it).map(drop))
    }

    fn has_time(&mut self) -> bool {
        self.cut_short |= self.lab.time_left().is_zero();
        !self.cut_short
    }

    /// A candidate that fails does not end the search.
    fn survive<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        self.lab.side.machine.check_interrupt()?;
        if let Err(error) = &outcome {
            if error.code() != ErrorCode::NothingToConvert {
                self.lab
                    .side
                    .machine
                    .events
                    .warn(format_args!("a candidate is left out: {}", error.message()));
            }
            self.first_error.get_or_insert(error.clone());
        }
        Ok(outcome.ok())
    }

    fn make(&mut self, change: &str, recipe: Recipe) -> Result<Option<Candidate>> {
        let (backend, precision) = (recipe.backend.unwrap_or(Backend::OrtCpu), recipe.precision);
        self.lab.side.machine.events.send(Event::TryingCandidate { change, backend });
        let made = self.lab.make(recipe);
        let note = made.as_ref().err().map(|error| error.message().to_owned());
        let made = self.survive(made)?;
        if made.is_none() {
            let (p50_ns, speed_up, drift, share) = Default::default();
            self.steps.push(Step {
                change: change.to_owned(),
                backend,
                precision,
                p50_ns,
                speed_up,
                drift,
                share,
                kept: false,
                note,
            });
        }
        if let Some(made) = made
            .as_ref()
            .filter(|it| self.closest.as_ref().is_none_or(|closest| it.used < closest.used))
        {
            self.closest = Some(made.clone());
        }
        Ok(made)
    }

    fn note(
        &mut self,
        change: &str,
        candidate: &Candidate,
        duel: Option<Duel>,
        loss: Option<&str>,
    ) {
        let Candidate { recipe, checked, share, .. } = candidate;
        // The one that it was timed against may have no time yet.
        if let Some(best) = self.steps.iter_mut().rfind(|it| it.kept) {
            best.p50_ns = best.p50_ns.or(duel.map(|it| it.old_ns));
        }
        self.steps.push(Step {
            change: change.to_owned(),
            backend: recipe.backend.unwrap_or(Backend::OrtCpu),
            precision: recipe.precision,
            p50_ns: duel.map(|it| it.new_ns),
            speed_up: duel.map(|it| it.old_ns / it.new_ns),
            drift: checked.drift,
            share: *share,
            kept: loss.is_none(),
            note: loss.map(str::to_owned),
        });
    }

    /// Times a quantised graph with each part of it left in floats, which counts the casts too. A
    /// part that saves nothing stays so. `None` where the precision cannot win.
    fn weigh_groups(
        &mut self,
        change: &str,
        start: Candidate,
    ) -> Result<Option<(Candidate, Savings)>> {
        if start.is_emulated() || !start.recipe.precision.is_quantised() {
            return Ok(Some((start, Savings::new())));
        }
        let whole = self.winners.last().map(|best| self.lab.duel(best, &start)).transpose()?;
        if whole.is_some_and(|it| it.new_ns > HOPELESS * it.old_ns) {
            self.note(change, &start, whole, Some("slower"));
            return Ok(None);
        }
        let nodes = quantisable(&Model::read(&start.job()?.prepared.source.path)?)?;
        let (mut savings, mut recipe) = (Savings::new(), start.recipe.clone());
        for group in
            nodes.chunks(nodes.len().div_ceil(GROUPS).max(1)).filter(|it| it.len() < nodes.len())
        {
            if !self.has_time() {
                break;
            }
            self.lab
                .side
                .machine
                .events
                .send(Event::TimingPart { precision: recipe.precision, first_node: &group[0] });
            let duel = self.lab.duel(
                &start,
                &self.lab.make(Recipe { unquantised: group.to_vec(), ..start.recipe.clone() })?,
            )?;
            recipe.unquantised.extend(group.iter().filter(|_| duel.is_faster()).cloned());
            savings.push((group.to_vec(), (duel.new_ns - duel.old_ns).max(1.0)));
        }
        let is_changed = (1..nodes.len()).contains(&recipe.unquantised.len());
        Ok(Some((if is_changed { self.lab.make(recipe)? } else { start }, savings)))
    }

    /// The candidate itself if it keeps the budget, and else the best that the emulation finds.
    fn make_accurate(
        &mut self,
        change: &str,
        start: Candidate,
        savings: &Savings,
        margins: &[f64],
    ) -> Result<Option<(String, Candidate)>> {
        if start.checked.passes && margins == MARGINS {
            return Ok(Some((change.to_owned(), start)));
        }
        if !start.checked.passes {
            self.note(change, &start, None, Some("over the budget"));
        }
        for &margin in margins.iter().filter(|_| start.recipe.precision.is_converted()) {
            let (selection, mut recipe) =
                (self.lab.select(&start, margin, savings)?, start.recipe.clone());
            let is_quantised = recipe.precision.is_quantised();
            if is_quantised {
                recipe.set_calibrator(selection.calibrator);
                recipe.smooth = selection.smooth;
            }
            let parts = [
                recipe
                    .calibrator
                    .as_ref()
                    .filter(|_| is_quantised)
                    .map(|method| format!("calibrated by {method}")),
                recipe.smooth.map(|share| format!("outliers moved by {share}")),
                recipe.attention.then(|| "attention too".to_owned()),
                Some(selection.pins.len())
                    .filter(|&count| count > 0)
                    .map(|count| format!("{count} left out")),
            ];
            let change = [recipe.precision.to_string()]
                .into_iter()
                .chain(parts.into_iter().flatten())
                .collect::<Vec<_>>()
                .join(", ");
            if is_quantised { &mut recipe.unquantised } else { &mut recipe.keep_fp32 }
                .extend(selection.pins);
            let Some(mut candidate) = self.make(&change, recipe)? else { break };
            (candidate.share, candidate.attention_share) =
                (Some(selection.share), selection.attention_share);
            if candidate.checked.passes {
                return Ok(Some((change, candidate)));
            }
            self.note(&change, &candidate, None, Some("over the budget"));
            if !self.has_time() {
                break;
            }
        }
        Ok(None)
    }

    /// Whether `new` is better than `old`, which is noted as a step.
    fn beats(&mut self, change: &str, old: Option<&Candidate>, new: &Candidate) -> Result<bool> {
        // An 8-bit multiply-add counts twice. Attention decides where no share was counted.
        let gain = |it: &Candidate| {
            let worth = if it.recipe.precision.is_quantised() { 2.0 } else { 1.0 };
            (it.share.unwrap_or(1.0) * worth, it.recipe.attention)
        };
        let (duel, loss) = match old {
            _ if !new.checked.passes => (None, Some("over the budget")),
            None => (None, None),
            Some(old) if old.is_emulated() => {
                (None, (new.is_emulated() && gain(new) <= gain(old)).then_some("converts less"))
            }
            Some(old) => {
                let duel = self.lab.duel(old, new);
                let duel = self.survive(duel)?;
                let loss = match duel {
                    Some(duel) if duel.is_faster() => None,
                    Some(duel) if !duel.is_undecided() => Some("not clearly faster"),
                    _ => {
                        self.undecided.push(change.to_owned());
                        Some("undecided")
                    }
                };
                (duel, loss)
            }
        };
        self.note(change, new, duel, loss);
        if loss.is_none() {
            self.lab
                .side
                .machine
                .events
                .send(Event::NewBest { change, p50_ns: duel.map(|it| it.new_ns) });
        }
        Ok(loss.is_none())
    }

    fn challenge(&mut self, change: &str, candidate: Candidate) -> Result<bool> {
        let wins = self.beats(change, self.winners.last().cloned().as_ref(), &candidate)?;
        self.winners.extend(wins.then_some(candidate));
        Ok(wins)
    }
}
