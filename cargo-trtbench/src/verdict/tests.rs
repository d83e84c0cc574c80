//! Verdicts on scripted rows: what a reading covers, and the metrics of a decoder.

use trtbench_protocol::device::Clock;
use trtbench_protocol::record::{Generation, Latency, PromptTimes};

use super::conclude::{Old, conclude};
use super::fairness::Observed;
use super::judge::Rules;
use super::metric::{self, Metric};
use crate::store::{Comparison, Environment, GenerationSpeed, Process, Row, Verdict};

/// A decoder whose prompt takes 1 ms, in six processes that differ by 0.1%.
fn decoder(tokens: usize, tokens_per_second: f64) -> Row {
    let latency = Latency::of(&[1_000_000]).unwrap();
    let process = |number: u8| {
        let scale = 1.0 + f64::from(number % 2) / 1000.0;
        let speed = GenerationSpeed {
            first_token_ns: 1e6 * scale,
            tokens_per_second: tokens_per_second * scale,
            gpu_token_ns: None,
        };
        Process { generation: Some(speed), ..Process::new(0, latency.clone()) }
    };
    let generation = Generation {
        prompt: 8,
        first_token_ns: 1e6,
        total_ns: 1e6 + (tokens - 1) as f64 * 1e9 / tokens_per_second,
        tokens_per_second,
        token_ns: vec![1e9 / tokens_per_second; tokens - 1],
        tokens: vec![0; tokens],
        ..Generation::default()
    };
    Row {
        clock: Some(Clock::Wall),
        processes: (0..6).map(process).collect(),
        latency_ns: Some(latency),
        generation: Some(generation),
        input_sets: Some(1),
        ..Row::default()
    }
}

fn compared(old: &Row, new: Row, force: bool) -> Comparison {
    let environment = &Environment::default();
    let old = Old::Live(Observed { row: old, environment }, None);
    let rules = Rules { live: true, benchmarks: 1, look: 1, force };
    conclude(&old, new, environment, rules).comparison.unwrap()
}

#[test]
fn slower_tokens_regress_although_the_prompt_is_as_fast() {
    let old = decoder(16, 1000.0);
    assert_eq!(compared(&old, decoder(16, 1000.0), false).verdict, Verdict::Unchanged);
    let slower = compared(&old, decoder(16, 500.0), false);
    let broken = slower.checks.iter().filter(|check| check.verdict == Verdict::Regressed);
    assert_eq!(
        broken.map(|check| &check.limit[..]).collect::<Vec<_>>(),
        ["tokens-per-second=-25%"]
    );
}

#[test]
fn a_side_that_no_longer_generates_is_no_pass() {
    let silent = Row { generation: None, ..decoder(16, 1000.0) };
    assert_eq!(compared(&decoder(16, 1000.0), silent, false).verdict, Verdict::Inconclusive);
}

#[test]
fn readings_of_other_steps_or_other_input_sets_are_inconclusive_unless_forced() {
    let old = decoder(16, 1000.0);
    let mut other_sets = Row { input_sets: Some(3), ..old.clone() };
    let times = PromptTimes { first_token_ns: 1e6, later_tokens_ns: 15e6 };
    other_sets.generation.as_mut().unwrap().prompts = vec![times; 3];
    for (new, cause) in [(decoder(8, 1000.0), "16 tokens"), (other_sets, "from 1 to 3")] {
        let comparison = compared(&old, new.clone(), false);
        assert_eq!(comparison.verdict, Verdict::Inconclusive);
        assert!(comparison.unchecked[0].contains(cause) && !comparison.open, "{comparison:?}");
        assert_eq!(compared(&old, new, true).verdict, Verdict::Unchanged);
    }
}

#[test]
fn other_input_sets_do_not_hide_a_regression() {
    let slower = Row { input_sets: Some(3), ..decoder(16, 500.0) };
    assert_eq!(compared(&decoder(16, 1000.0), slower, false).verdict, Verdict::Regressed);
}

#[test]
fn every_metric_is_found_by_its_own_name_alone() {
    for (position, definition) in metric::ALL.iter().enumerate() {
        assert!(definition.name.parse::<Metric>().unwrap().is(definition));
        assert!(metric::ALL[..position].iter().all(|earlier| earlier.name != definition.name));
    }
}

#[test]
fn one_prompt_that_takes_three_times_as_long_regresses_and_an_untimed_one_is_inconclusive() {
    let with_prompts = |slowest: f64, input_sets: usize| {
        let mut row = decoder(8, 1000.0);
        let times =
            |factor: f64| PromptTimes { first_token_ns: 1e6, later_tokens_ns: 7e6 * factor };
        row.generation.as_mut().unwrap().prompts = [slowest, 1.0, 1.0, 1.0, 1.0].map(times).into();
        Row { input_sets: Some(input_sets), ..row }
    };
    let rules = Rules { live: true, benchmarks: 1, look: 1, force: false };
    let verdict = |old: Row, new: Row| {
        let limits = super::defaults::with_defaults(
            &[],
            super::metric::Pair { old: &old, new: &new, live: true },
        );
        super::judge::judge(Some(&old), &new, &limits, rules).unwrap().verdict
    };
    assert_eq!(verdict(with_prompts(1.0, 5), with_prompts(1.5, 5)), Verdict::Unchanged);
    assert_eq!(verdict(with_prompts(1.0, 5), with_prompts(3.0, 5)), Verdict::Regressed);
    assert_eq!(verdict(with_prompts(1.0, 9), with_prompts(1.0, 9)), Verdict::Inconclusive);
}
