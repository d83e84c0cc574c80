//! Load runs, the capacity search, and varying shapes on a GPU.

use std::time::Instant;

use serde_json::Value;

use crate::harness::*;
use crate::support::*;

/// Searches for the requests a second that ResNet-50 serves with its p99 within 2 ms.
pub fn search_capacity(sandbox: &Sandbox) -> f64 {
    let run = run_and_print(sandbox, &format!("{RESNET50} --quick --capacity p99=2ms")).exits(0);
    save_results(&run, "capacity");
    number(&first_row(&run)["capacity"]["rate"])
}

/// M/D/1 is the queue with Poisson arrivals, a fixed service time and one server.
#[test]
#[ignore = "needs a GPU"]
fn a_kernel_of_known_length_queues_as_md1_says() {
    let sandbox = gpu_sandbox();
    let line = "spin_100us --archive benches.zip --quick --duration 4s";
    let overloaded = sandbox.run(&format!("{line} --rate 1e6")).exits(0);
    let max_rate = number(&first_row(&overloaded)["served"][0]["achieved"]);

    let rates = [0.3, 0.6, 0.9].map(|share| (share * max_rate).to_string());
    let run = run_and_print(&sandbox, &format!("{line} --rate {}", rates.join(","))).exits(0);
    let load_runs = items(&first_row(&run)["served"]);
    assert_eq!(load_runs.len(), rates.len());
    for served in load_runs {
        let service_ns = number(&served["copies_ns"]) + number(&served["compute_ns"]);
        let load = number(&served["achieved"]) * service_ns / 1e9;
        let expected = service_ns * (1.0 + load / (2.0 * (1.0 - load)));
        let measured = number(&served["latency_ns"]["mean"]);
        println!("at {:.0}% load: {measured} ns, and M/D/1 gives {expected:.0}", load * 100.0);
        assert_within(measured, expected, 0.1);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_stall_of_50_ms_shows_in_p99() {
    let line = "one_stall --archive benches.zip --quick --rate 1000 --duration 2s";
    let run = run_and_print(&gpu_sandbox(), line).exits(0);
    let latency = &first_row(&run)["served"][0]["latency_ns"];
    assert!(number(&latency["p50"]) < 1e6, "{latency}");
    assert!(number(&latency["p99"]) > 25e6, "{latency}");
}

#[test]
#[ignore = "needs a GPU"]
fn five_capacity_searches_agree_within_3_percent() {
    let sandbox = gpu_sandbox();
    // A single search would always agree with itself.
    let searches = trials(5).max(2);
    let rates: Vec<f64> = (0..searches).map(|_| search_capacity(&sandbox)).collect();
    println!("{rates:.0?} requests a second");
    assert!(relative_range(&rates) <= 0.03);
}

/// Prints each load run with the parts of its latency, in microseconds.
fn print_load_runs(row: &Value) {
    for served in items(&row["served"]) {
        let micros = |value: &Value| value.as_f64().map_or(f64::NAN, |nanos| nanos / 1e3);
        let latency = ["min", "p50", "p90", "p95", "p99", "p99_9", "max"]
            .map(|name| micros(&served["latency_ns"][name]));
        let parts = ["queue_ns", "start_delay_ns", "copies_ns", "compute_ns"]
            .map(|name| micros(&served[name]));
        println!(
            "{:.0}/s: {} late of {}; min, p50, p90, p95, p99, p99.9, max {latency:.0?}; \
            queue, start delay, copies, compute {parts:.0?}; {:.1}% started late",
            number(&served["rate"]),
            served["over_bound"],
            served["requests"],
            100.0 * number(&served["started_late"])
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn capacity_under_a_tight_bound_is_within_10_percent_of_long_runs() {
    let sandbox = gpu_sandbox();
    // The first run builds the engine and compiles its kernels, which is no part of the search.
    sandbox.run(&format!("{RESNET50} --quick")).exits(0);
    let start = Instant::now();
    let search =
        run_and_print(&sandbox, &format!("{RESNET50} --quick --capacity p99=1ms")).exits(0);
    let seconds = start.elapsed().as_secs_f64();
    save_results(&search, "tight-capacity");
    let capacity = &first_row(&search)["capacity"];
    println!("the search took {seconds:.1} s, and found {capacity}");
    print_load_runs(first_row(&search));

    let [below, above] = [0.9, 1.1].map(|share| share * number(&capacity["rate"]));
    let line = format!("{RESNET50} --quick --rate {below:.1},{above:.1} --duration 30s");
    let long = run_and_print(&sandbox, &line).exits(0);
    save_results(&long, "tight-capacity-long-runs");
    print_load_runs(first_row(&long));
    let [low, high] = [0, 1].map(|at| number(&first_row(&long)["served"][at]["latency_ns"]["p99"]));
    let crossing = below + (above - below) * (1e6 - low) / (high - low);
    println!("by a line through the long runs, p99 reaches 1 ms at {crossing:.0} a second");
    assert!(low <= 1e6 && high > 1e6, "p99 is {low} ns at {below:.0}, and {high} ns at {above:.0}");
    assert!(seconds <= 20.0, "the search took {seconds:.1} s");
}

#[test]
#[ignore = "needs a GPU"]
fn batches_and_streams_serve_more() {
    for backend in ["tensorrt", "ort-cuda"] {
        // The wait lets the first batch fill too. Each change of size stalls `ort-cuda` for up to a
        // second, which is as long as these runs last.
        let line = format!(
            "--model resnet50-half.onnx --backend {backend} --batch 1 --no-accuracy --quick \
            --rate 1e6 --max-batch 1,16 --max-wait 1ms --streams 1,2"
        );
        let run = run_and_print(&gpu_sandbox(), &line).exits(0);
        let achieved = |index: usize| number(&first_row(&run)["served"][index]["achieved"]);
        // The first load run has one stream and no batching. Each of the next two raises one.
        assert!(achieved(1) > achieved(0));
        assert!(achieved(2) > achieved(0));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn sentences_of_three_lengths_run_through_one_engine() {
    let sandbox = gpu_sandbox();
    for length in [9, 40, 17] {
        let ids: Vec<u8> = (0..length as i64).flat_map(i64::to_le_bytes).collect();
        sandbox.write(&format!("ids/{length}.npy"), npy_of("<i8", false, &[1, length], &ids));
    }
    let line = "--model bert.onnx --input input_ids=ids --backend tensorrt,ort-cuda \
        --precision fp16 --quick --rate 200";
    let run = run_and_print(&sandbox, line).exits(0);
    for row in rows_of_both_backends(&run) {
        assert_eq!(row["gated"], true, "{}", row["id"]);
        assert!(drift(row) < 0.01, "{}", row["id"]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn sentences_of_three_lengths_are_padded_within_a_batch() {
    let sandbox = gpu_sandbox();
    for length in [9, 40, 17] {
        let ids: Vec<u8> = (1..=length as i64).flat_map(i64::to_le_bytes).collect();
        sandbox.write(&format!("ids/{length}.npy"), npy_of("<i8", false, &[1, length], &ids));
    }
    let line = "--model bert.onnx --input input_ids=ids --backend tensorrt,ort-cuda \
        --precision fp16 --quick --rate 500 --duration 1s --max-batch 4 --max-wait 5ms";
    // The exit code also says that each request of a padded batch matches its own reference.
    let run = run_and_print(&sandbox, line).exits(0);
    for row in rows_of_both_backends(&run) {
        assert!(number(&row["served"][0]["mean_batch"]) > 2.0, "{}", row["served"]);
        assert!(drift(row) < 0.01, "{}", row["id"]);
    }
}
