//! Times cover every input set, and only sides and shards that did the same work make a pass.

use crate::support::*;

/// `y = x[N,4]`, after about 5 ms of work for any input that has a value above `threshold`.
fn slow_above(threshold: f32) -> Vec<u8> {
    Net::slow_above(threshold, "y").output("y", Float32).bytes()
}

/// The models `old.onnx` and `new.onnx`, of which the new one is slow on values above 1.
fn with_models() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("old.onnx", slow_above(9.0));
    sandbox.write("new.onnx", slow_above(1.0));
    sandbox
}

/// So many rows of zeros, with twos in the `planted` ones.
fn rows(count: usize, planted: impl Fn(usize) -> bool) -> Vec<u8> {
    let row = |index| [if planted(index) { 2.0 } else { 0.0 }; 4];
    npy(&[count, 4], &(0..count).flat_map(row).collect::<Vec<f32>>())
}

const COMPARE: &str = "compare old.onnx new.onnx --threads 1 --no-accuracy --limit p50=+900%";

#[test]
fn a_regression_names_the_one_file_that_slowed() {
    let sandbox = with_models();
    let planted = fastrand::usize(..40);
    for file in 0..40 {
        sandbox.write(&format!("data/{file:02}.npy"), rows(1, |_| file == planted));
    }
    let run = sandbox.cpu(&format!("{COMPARE} --input data")).exits(3);
    run.says(&format!("input set {planted} (`{planted:02}.npy`) went from"));
}

#[test]
fn a_slow_set_is_found_beyond_those_that_a_worker_holds() {
    let sandbox = with_models();
    let planted = trtbench_protocol::sets::spread(fastrand::usize(4096..4200), 4200);
    sandbox.write("x.npy", rows(4200, |row| row == planted));
    let line = "--model new.onnx --input x.npy --batch 1 --threads 1 --no-accuracy";
    let run = sandbox.cpu(&format!("{line} --limit pass=1000s --processes 3")).exits(0);
    let times = run.row("new")["set_times"]["fastest_ns"].as_array().unwrap();
    let slowest = (0..4200).max_by_key(|&set| times[set].as_u64());
    assert_eq!(slowest, Some(planted));
}

#[test]
fn few_runs_and_batches_are_spread_over_the_sets() {
    let sandbox = with_models();
    sandbox.write("x.npy", rows(1100, |row| row >= 300));
    let run = sandbox.run(
        "--model new.onnx --input x.npy --batch 1 --backend ort-cpu --threads 1 --no-accuracy \
         --warmup 0 --iterations 20 --rate 100 --duration 100ms --max-batch 1,3 --max-wait 20ms",
    );
    let run = run.exits(0);
    let row = run.row("new");
    assert!(row["samples"] == 20 && row["timed_sets"] == 20 && p50(row) > 1e6, "{row}");
    let served = row["served"].as_array().unwrap();
    assert!(served.iter().all(|run| number(&run["compute_ns"]) > 1e6), "{served:?}");
}

#[test]
fn a_load_that_leaves_sets_out_passes_no_limit() {
    let sandbox = with_models();
    sandbox.write("x.npy", rows(40, |_| false));
    let line =
        "--model new.onnx --input x.npy --batch 1 --rate 100 --duration 100ms --limit p50=9s";
    sandbox.cpu(line).exits(4).says("only 10 of the 40 input sets were served");
}

#[test]
fn other_input_values_or_threads_than_the_baselines_are_no_pass() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::scaling(2.0).bytes());
    for (name, seed) in [("a.npy", 1), ("copy.npy", 1), ("b.npy", 2)] {
        sandbox.write(name, npy(&[1, 4], &noise(4, 1.0, seed)));
    }
    let run =
        |rest: &str| sandbox.run(&format!("--model m.onnx --backend ort-cpu {UNTIMED} {rest}"));
    run("--input a.npy --save-baseline files").exits(0);
    run("--input copy.npy --baseline files").exits(0);
    run("--input b.npy --baseline files").exits(4).says("`--input` gives the inputs other values");
    run("--save-baseline main").exits(0);
    for flag in ["--seed 1", "--value x=1", "--threads 1", "--optimization-level 0"] {
        let name = flag.split_whitespace().next().unwrap().trim_start_matches('-');
        run(&format!("--baseline main {flag}")).exits(4).says(name).says("--force");
    }
    run("--baseline main --seed 1 --threads 1 --force").exits(0);
}

#[test]
fn shards_of_other_suites_are_no_pass() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::scaling(1.0).bytes());
    sandbox.write("elsewhere/m.onnx", Net::scaling(1.0).bytes());
    sandbox.write("other/m.onnx", Net::scaling(2.0).bytes());
    sandbox.cpu("--model m.onnx --batch 1,2 --shard 1/2 --json 1.json").exits(0);
    let merged = |flags: &str| {
        sandbox.cpu(&format!("{flags} --shard 2/2 --json 2.json")).exits(0);
        sandbox.run("report --check 1.json 2.json")
    };
    merged("--model elsewhere/m.onnx --batch 1,2").exits(0);
    merged("--model other/m.onnx --batch 1,2").refuses(&["differ in their models or data"]);
    merged("--model m.onnx --batch 1,2 --limit p50=9s").refuses(&["differ in their limits"]);
    merged("--model m.onnx --batch 1,2 --seed 1").refuses(&["differ in their options"]);
    merged("b1 --model m.onnx --batch 1,2").refuses(&["differ in their benchmarks"]);
    sandbox.run("report 1.json 2.json --json both.json").exits(0);
    sandbox.run("report --check both.json").refuses(&["not of one suite"]);
}
