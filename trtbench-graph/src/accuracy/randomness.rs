//! Measures how far runs of the original model differ on the same inputs. The graph shows only which
//! outputs a random operator reaches, and its noise may be tiny or scaled to zero.
//!
//! All runs share one session. An operator with a seed starts each session with the same numbers,
//! but goes on to others in each run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use trtbench_protocol::cache::Key;
use trtbench_protocol::error::{Result, error};
use trtbench_protocol::job::{Job, Prepared};
use trtbench_protocol::tensor::TensorSet;

use super::judge::{Comparer, Criteria};
use super::tensor_named;
use crate::evaluator::{Evaluation, LoadGraph};

/// The fewest repeats over all input sets together. The difference between two runs is itself
/// random, above all in a small output, so the largest of many is taken.
const MIN_REPEATS: usize = 16;
/// A fast model repeats each set up to this many times, within about `TIME`.
const MAX_ROUNDS: usize = 512;
const TIME: Duration = Duration::from_secs(1);

/// Runs a model that has random operators repeatedly, and records the result in its outputs' traits.
/// If the CPU cannot run the model, its random outputs stay unmeasured, and are reported as such.
pub fn measure_randomness(job: &Job, prepared: &mut Prepared, cpu: LoadGraph) {
    let options = &job.spec.settings.accuracy;
    let mut suspects = Vec::new();
    for (name, _) in prepared.signature.traits.iter().filter(|(_, traits)| traits.random) {
        // With no tolerance, no tie and no rounding is excused, so the figure suits every use.
        suspects.push(Criteria {
            name: name.clone(),
            tolerance: 0.0,
            judge: options.judge_of(name),
            traits: prepared.signature.traits_of(name),
            excuses_rounding: false,
        });
    }
    if suspects.is_empty() {
        return;
    }
    let key = Key::new("references")
        .field("contents", &["run to run"])
        .field("inputs", &prepared.inputs.key)
        .field("model", &(&prepared.source.digest, &prepared.signature.traits))
        .field("judges", &options.judges);
    let measure = |_: &_| differences(prepared, &suspects, cpu);
    let Ok(entry) = key.get_or_create(&job.spec.settings.name, measure) else { return };
    for (name, difference) in entry.meta {
        let traits = prepared.signature.traits.entry(name).or_default();
        traits.random = difference > 0.0;
        traits.run_to_run = traits.random.then_some(difference);
    }
}

/// For each output, the largest error of any round of runs against the round before it. An output
/// whose runs differ in a way that no error describes, such as in their shape, is left out.
fn differences(
    prepared: &Prepared,
    suspects: &[Criteria],
    cpu: LoadGraph,
) -> Result<BTreeMap<String, f64>> {
    let mut evaluate = cpu(&prepared.source.path, Evaluation::Plain)?;
    let inputs = &prepared.inputs;
    let min_rounds = MIN_REPEATS.div_ceil(inputs.count.max(1));
    let time_per_set = TIME / inputs.count.max(1) as u32;
    let mut rounds: Vec<Comparer> = Vec::new();
    let mut unbounded = BTreeSet::new();
    'sets: for (index, set) in inputs.iter().enumerate() {
        let set = set?;
        let mut previous = evaluate(&set)?;
        let started = Instant::now();
        for round in 0..MAX_ROUNDS {
            if round == rounds.len() {
                // The time that the first set takes decides the number of rounds.
                if index > 0 || (round >= min_rounds && started.elapsed() > time_per_set) {
                    break;
                }
                rounds.push(Comparer::new(suspects.iter().cloned(), inputs.shapes.batch));
            }
            let current = evaluate(&set)?;
            let mut tensors = Vec::new();
            for Criteria { name, .. } in suspects {
                let pair = tensor_named(&current, name).zip(tensor_named(&previous, name));
                let (found, expected) =
                    pair.ok_or_else(|| error!("there is no output `{name}`"))?;
                if found.shape != expected.shape {
                    unbounded.insert(name.clone());
                }
                tensors.push((found, expected));
            }
            if unbounded.len() == suspects.len() {
                break 'sets;
            }
            rounds[round].add(&tensors, &TensorSet::new());
            previous = current;
        }
    }

    let mut largest = BTreeMap::<String, f64>::new();
    for output in rounds.into_iter().flat_map(Comparer::finish) {
        if let Some(error) = output.error {
            let difference = largest.entry(output.name).or_default();
            *difference = difference.max(error);
        } else {
            unbounded.insert(output.name);
        }
    }
    largest.retain(|name, _| !unbounded.contains(name));
    Ok(largest)
}
