//! Prints trtbench's figures beside those of other tools, for `docs/figures.md`.
//!
//! These benchmarks assert no speed target, and fail only if a tool fails or gives no figure. They
//! run with `kit/run benchmarks::`, and a plain `kit/run` leaves them out.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::harness::*;
use crate::load::search_capacity;
use crate::peers::{SPIN_FLAGS, SPIN_MICROS, Times, time_with_peer, time_with_script};
use crate::support::*;

const RUST_CLOCKS: &str = "criterion,criterion-graph,events";
/// Criterion's default 3 s of warm-up and 5 s of measurement would make ten runs take minutes.
const SHORT_CRITERION: &str =
    "--warm-up-time 0.2 --measurement-time 0.6 --sample-size 10 --nresamples 1001";

/// Times `work` with every other tool's clock.
fn time_with_other_tools(sandbox: &Sandbox, work: &str) -> Times {
    let mut times = time_with_peer(sandbox, work, RUST_CLOCKS, SHORT_CRITERION);
    times.extend(time_with_script(sandbox, "python_peers.py", work));
    times
}

#[test]
#[ignore = "needs a GPU"]
fn the_error_on_kernels_of_known_length() {
    let sandbox = gpu_sandbox();
    let run = sandbox.run(&format!("spin {SPIN_FLAGS}")).exits(0);
    let mut errors_by_clock: BTreeMap<String, Vec<f64>> = BTreeMap::new();
    for micros in SPIN_MICROS {
        let mut times = time_with_other_tools(&sandbox, &micros.to_string());
        times.insert("trtbench".to_owned(), p50(run.row(&format!("spin_{micros}us"))));
        for (clock, nanos) in times {
            errors_by_clock.entry(clock).or_default().push(nanos / 1e3 - f64::from(micros));
        }
    }
    println!("the error on kernels of {SPIN_MICROS:?} µs");
    for (clock, errors) in errors_by_clock {
        println!("{clock}: {errors:+.2?} µs");
    }
    println!("clock floor {} ns", number(&first_row(&run)["clock_floor_ns"]));
}

/// Each process runs an engine at a slightly different speed, and every clock sees that. So a
/// narrow range over ten runs is partly luck.
#[test]
#[ignore = "needs a GPU, and Polygraphy with TensorRT-RTX's bindings"]
fn the_range_of_ten_runs_and_the_time_to_a_result() {
    let sandbox = gpu_sandbox();
    sandbox.run(&format!("build {RESNET50} --out m.plan")).exits(0);
    // This run fills the caches.
    sandbox.run(&format!("{RESNET50} --quick")).exits(0);

    let mut medians_by_clock: BTreeMap<String, Vec<f64>> = BTreeMap::new();
    let mut our_seconds = Vec::new();
    for _ in 0..trials(10) {
        let start = Instant::now();
        let run = sandbox.run(RESNET50).exits(0);
        let seconds = start.elapsed().as_secs_f64();
        our_seconds.push(seconds);
        let row = first_row(&run);
        println!("{seconds:.2} s, first result after {} ms", number(&row["first_result_ms"]));

        let mut times = time_with_other_tools(&sandbox, "m.plan");
        times.insert("trtbench".to_owned(), p50(row));
        for (clock, nanos) in times {
            medians_by_clock.entry(clock).or_default().push(nanos);
        }
    }
    for (clock, medians) in medians_by_clock {
        let range_percent = relative_range(&medians) * 100.0;
        println!(
            "{clock}: median {} ns, range {range_percent:.3}% of {medians:?}",
            median(&medians)
        );
    }

    let start = Instant::now();
    time_with_peer(&sandbox, "m.plan", "criterion", "");
    println!(
        "to a result: trtbench {:.2} s, stock criterion {:.2?}",
        median(&our_seconds),
        start.elapsed()
    );
}

#[test]
#[ignore = "needs a GPU"]
fn the_capacity_of_resnet50_beside_loadgen() {
    let sandbox = gpu_sandbox();
    sandbox.run(&format!("build {RESNET50} --out m.plan")).exits(0);
    let mut our_rates = Vec::new();
    let mut our_seconds = Vec::new();
    for _ in 0..trials(5) {
        let start = Instant::now();
        our_rates.push(search_capacity(&sandbox));
        our_seconds.push(start.elapsed().as_secs_f64());
    }

    let start = Instant::now();
    // The arguments are the plan, the bound on p99 in milliseconds, and the first rate to try.
    let loadgen = run_script(&sandbox, "loadgen_peer.py", &["m.plan", "2", "800"]);
    let loadgen_seconds = start.elapsed().as_secs_f64();
    let loadgen_rate: f64 = loadgen.stdout.lines().last().unwrap().parse().unwrap();

    println!("trtbench: {our_rates:.0?} requests a second, in {our_seconds:.1?} s");
    println!("LoadGen: {loadgen_rate:.0} requests a second, in {loadgen_seconds:.1} s");
    println!(
        "trtbench's searches range over {:.1}%, and their median is {:+.1}% from LoadGen's result",
        relative_range(&our_rates) * 100.0,
        (median(&our_rates) / loadgen_rate - 1.0) * 100.0
    );
}

#[test]
#[ignore = "needs a GPU"]
fn the_cost_of_tracing_a_program() {
    crate::programs::print_cost_of_tracing();
}

#[test]
#[ignore = "needs a GPU"]
fn the_fixed_cache_of_distilgpt2_on_tensorrt() {
    crate::generation::print_gain_of_fixed_cache("distilgpt2", "tensorrt");
}

#[test]
#[ignore = "needs a GPU"]
fn the_fixed_cache_of_distilgpt2_on_ort_cuda() {
    crate::generation::print_gain_of_fixed_cache("distilgpt2", "ort-cuda");
}

#[test]
#[ignore = "needs a GPU"]
fn the_fixed_cache_of_smollm2_on_tensorrt() {
    crate::generation::print_gain_of_fixed_cache("smollm2", "tensorrt");
}

#[test]
#[ignore = "needs a GPU"]
fn the_fixed_cache_of_smollm2_on_ort_cuda() {
    crate::generation::print_gain_of_fixed_cache("smollm2", "ort-cuda");
}
