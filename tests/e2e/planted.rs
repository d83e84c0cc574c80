//! Plants one slowdown or one wrong output at a random place in a random suite. The check never
//! passes it. `TRTBENCH_FUZZ` sets the number of seeds, for a long run.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::support::*;

const OUTPUTS: usize = 3;
/// The value of the one input item that a faulty model goes wrong on. All others are below 1.
const MARK: f32 = 2.0;
const EFFORT: &str = "--backend ort-cpu --threads 1 --warmup 2 --iterations 20";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// The input set with the marked item takes about 5 ms more.
    Slow,
    /// This output has the wrong sign for the marked item.
    Wrong(usize),
}

/// A model that passes `x[N,4]` on to each output, and has `fault` on values above 1.
fn model(fault: Option<Fault>) -> Vec<u8> {
    let threshold = |planted: Fault| if fault == Some(planted) { 1.0 } else { f32::MAX };
    let mut net = Net::slow_above(threshold(Fault::Slow), "right").op("Neg", &["right"], "wrong");
    for index in 0..OUTPUTS {
        let [limit, is_wrong, output] = ["above", "is", "y"].map(|name| format!("{name}{index}"));
        net = net
            .constant(&limit, &[], &[threshold(Fault::Wrong(index))])
            .op("Greater", &["x", &limit], &is_wrong)
            .op("Where", &[&is_wrong, "wrong", "right"], &output)
            .output(&output, Float32);
    }
    net.bytes()
}

/// A folder of models with their inputs, and the way in which it is checked.
#[derive(Debug)]
struct Suite {
    seed: u64,
    models: usize,
    shards: usize,
    items: usize,
    batch: usize,
    /// Whether the old side is a revision. Otherwise it is a stored baseline.
    is_live: bool,
}

impl Suite {
    fn draw(seed: u64, random: &mut Rng) -> Self {
        let models = random.usize(1..=3);
        Self {
            seed,
            models,
            shards: random.usize(1..=models),
            // From 2 to 2900, so that some suites are checked in several parts.
            items: 2_f64.powf(1.0 + 10.5 * random.f64()) as usize,
            batch: random.choice([1, 3, 16]).unwrap(),
            is_live: random.bool(),
        }
    }

    /// Checks the suite after one random model has got `fault`. Returns the run of `report --check`,
    /// and that model's name.
    fn check(&self, fault: Option<Fault>, limits: &str, random: &mut Rng) -> (Run, String) {
        let sandbox = Sandbox::new();
        let mut values = noise(4 * self.items, 1.0, self.seed);
        values[4 * random.usize(..self.items)..][..4].fill(MARK);
        sandbox.write("x.npy", npy(&[self.items, 4], &values));
        for index in 0..self.models {
            sandbox.write(&format!("zoo/m{index}/model.onnx"), model(None));
        }
        let line = format!("--model zoo --input x.npy --batch {} {EFFORT} {limits}", self.batch);
        let old_side = if self.is_live {
            sandbox.write(".gitignore", "/cache\n/trtbench*\n");
            sandbox.commit(".");
            "--against HEAD"
        } else {
            sandbox.run(&format!("{line} --save-baseline main")).exits(0);
            "--baseline main"
        };

        let changed = format!("m{}", random.usize(..self.models));
        sandbox.write(&format!("zoo/{changed}/model.onnx"), model(fault));
        let mut report = "report --check".to_owned();
        for shard in 1..=self.shards {
            sandbox.run(&format!(
                "{line} {old_side} --shard {shard}/{} --json {shard}.json",
                self.shards
            ));
            report += &format!(" {shard}.json");
        }
        (sandbox.run(&report), changed)
    }
}

fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("TRTBENCH_FUZZ").map_or(usual, |count| count.parse().unwrap())
}

#[test]
fn a_fault_in_any_set_item_output_or_shard_is_no_pass() {
    let mut codes = BTreeMap::new();
    for seed in seeds(6) {
        let random = &mut Rng::with_seed(seed);
        let suite = Suite::draw(seed, random);
        let fault = if seed % 2 == 0 { Fault::Slow } else { Fault::Wrong(random.usize(..OUTPUTS)) };
        // The wide limit on the median keeps a busy machine from failing the run for another reason.
        let limits = "--processes 3 --limit p50=+900% --limit outputs=1%";
        let (run, changed) = suite.check(Some(fault), limits, random);
        let verdict = &run.row(&changed)["comparison"]["verdict"];
        let is_stopped = verdict == "regressed" || verdict == "inconclusive";
        assert!(
            is_stopped && matches!(run.code, Some(3 | 4)),
            "{fault:?} in {suite:?}:\n{}",
            run.stdout
        );
        *codes.entry(run.code).or_insert(0) += 1;
    }
    println!("exit codes: {codes:?}");
}

#[test]
fn a_slowdown_that_shows_at_one_rate_only_is_no_pass() {
    for seed in seeds(1) {
        let random = &mut Rng::with_seed(seed);
        // The model is far within the limit at the two low rates, and cannot keep up with the third.
        let mut rates = [10, 20, random.usize(5000..20_000)];
        random.shuffle(&mut rates);
        let rates = rates.map(|rate| rate.to_string()).join(",");
        let sandbox = Sandbox::new();
        sandbox.write("m.onnx", model(Some(Fault::Slow)));
        let flags = format!("--batch 1 --value x={MARK} --duration 300ms --limit p50=200ms");
        sandbox.run(&format!("--model m.onnx --rate {rates} {flags} {EFFORT}")).exits(3);
    }
}

#[test]
#[ignore = "a benchmark, which prints its figure"]
fn false_alarms_with_nothing_planted() {
    let mut codes = BTreeMap::new();
    for seed in seeds(100) {
        let random = &mut Rng::with_seed(seed);
        let suite = Suite::draw(seed, random);
        let (run, _) = suite.check(None, "--limit outputs=1% --max-time 2s", random);
        assert!(matches!(run.code, Some(0 | 3 | 4)), "{suite:?}:\n{}", run.text());
        if run.code == Some(3) {
            println!("{suite:?}:\n{}", run.stdout);
        }
        *codes.entry(run.code).or_insert(0) += 1;
    }
    println!("exit codes: {codes:?}");
}
