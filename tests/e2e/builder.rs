//! The builder: many inputs, their outputs and metrics at every moment, and slow minorities.

use std::time::Instant;

use serde_json::{Value, json};

use crate::support::*;

const BENCH: &str = include_str!("../fixtures/applications/changing.rs");
const DEV: &str = "--profile dev --out-dir trtbench-out";

/// Asserts that each change to the outputs is found, and that the right inputs are named.
fn assert_names_what_moved(run: Run) {
    let moved_inputs = |id: &str| {
        let comparison = &run.row(id)["comparison"];
        assert_eq!(comparison["verdict"], "regressed", "{id}: {comparison}");
        comparison["moved_inputs"].clone()
    };
    let moved = |inputs: &[usize], only_later| json!({"inputs": inputs, "only_later": only_later});
    assert_eq!(moved_inputs("cut_short"), moved(&[2, 4], false));
    assert_eq!(moved_inputs("one_letter"), moved(&[1], false));
    assert_eq!(moved_inputs("stale_cache"), moved(&[1, 2], true));
    assert_eq!(moved_inputs("every_second_call"), moved(&[0], true));
    assert_eq!(moved_inputs("count_the_calls"), moved(&[0], true));
    assert_eq!(moved_inputs("only_scored"), Value::Null);
    run.exits(3)
        .says("the outputs of 2 of the 5 inputs moved: inputs 2, 4")
        .says("metric:recall is 0.0000")
        .says("metric:count went from");
}

#[test]
fn every_input_is_timed_and_checked_early_and_late_both_live_and_against_a_baseline() {
    let mut sandbox = Sandbox::new();
    sandbox.bench_crate("changing", repository(), BENCH);
    sandbox.write(".gitignore", sandbox.read(".gitignore") + "/.trtbench\n");
    sandbox.commit(".");
    sandbox.run("archive old.zip --profile dev").exits(0);
    let outputs = format!("outputs_ --out-dir trtbench-out {UNTIMED} --limit outputs=1%");

    let run = sandbox.run(&format!("compare old.zip old.zip {outputs}")).exits(0);
    let scored = run.row("only_scored");
    assert!(scored["input_sets"] == 3 && scored["accuracy"]["metrics"]["recall"] == 0.75);
    let items_per_call =
        number(&scored["items_per_second"]) * number(&scored["latency_ns"]["mean"]) / 1e9;
    assert!((items_per_call - 8.0).abs() < 1e-6, "{scored}");
    sandbox.run(&format!("--archive old.zip {outputs} --save-baseline old")).exits(0);
    // With a longer warm-up, the application that counts its calls has made more of them.
    let longer = outputs.replace("--warmup 1", "--warmup 20");
    sandbox.run(&format!("--archive old.zip {longer} --baseline old")).exits(0);

    sandbox.write("changed", "");
    sandbox.run("archive new.zip --profile dev --include changed").exits(0);
    let compare = |flags: &str| sandbox.run(&format!("compare old.zip new.zip {flags}"));
    assert_names_what_moved(compare(&outputs));
    assert_names_what_moved(sandbox.run(&format!("--archive new.zip {outputs} --baseline old")));
    compare(&format!("more_inputs --out-dir trtbench-out {UNTIMED}"))
        .exits(4)
        .says("the number of input sets went from 1 to 2");

    let run = compare("slow_ --out-dir trtbench-out --warmup 1 --iterations 10").exits(3);
    assert_eq!(run.row("slow_input")["comparison"]["slowed_sets"]["worst"][0]["set"], 3);
    run.says("slow_minority/app regressed mean");

    let run = sandbox.run(&format!("alone_ {DEV} --warmup 1 --iterations 3")).exits(1);
    assert!(p50(run.row("slow_clone")) < 50e6);
    run.says("`inputs` is endless").says("on input 2: invalid digit");

    let cargo = |line: &str| sandbox.finish(sandbox.program(env!("CARGO")).args(line.split(' ')));
    cargo("test --bench models outputs_").exits(0).says("Testing outputs_cut_short/app Success");
    cargo("test --bench models alone_fails").says("on input 2: invalid digit");
}

#[test]
#[ignore = "a benchmark, which prints its figures"]
fn the_cost_of_the_builder_in_a_call_and_of_ten_times_the_inputs() {
    let mut sandbox = Sandbox::new();
    sandbox.bench_crate("builder_cost", repository(), BENCH);
    let manifest = sandbox.read("Cargo.toml") + "trtbench-runtime.default-features = false\n";
    sandbox.write("Cargo.toml", manifest);
    sandbox.run("archive kit.zip").exits(0);
    let run_on = |inputs: usize, line: &str| {
        let mut command = sandbox.command(&format!("{line} goal --out-dir trtbench-out"));
        sandbox.finish(command.env("INPUTS", inputs.to_string())).exits(0)
    };

    let run = run_on(1000, "--archive kit.zip --iterations 100000");
    let call_ns = p50(run.row("goal"));
    let clock_ns = number(&run.row("goal")["accuracy"]["metrics"]["clock_ns"]);
    println!(
        "an empty call reads {call_ns:.0} ns and the clock alone {clock_ns:.0} ns, so the builder adds {:.0} ns",
        call_ns - clock_ns
    );

    let seconds_for = |inputs: usize| {
        let seconds = |_| {
            let began = Instant::now();
            run_on(inputs, &format!("compare kit.zip kit.zip {UNTIMED} --limit outputs=0%"));
            began.elapsed().as_secs_f64()
        };
        (0..3).map(seconds).fold(f64::INFINITY, f64::min)
    };
    let [fixed, few, many] = [1, 1000, 10_000].map(seconds_for);
    println!(
        "a comparison takes {fixed:.2} s for 1 input, {few:.2} s for 1000 and {many:.2} s for 10,000: \
         {:.1} times as long, or {:.1} times without the fixed cost",
        many / few,
        (many - fixed) / (few - fixed)
    );
}
