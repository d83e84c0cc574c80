//! Clients that wait for their answers, a state that they share, and panics on its threads.

use serde_json::{Value, json};

use crate::support::*;

const SERVICES: &str = "-p applications --bench services --warmup 1 --iterations 3";

fn served<'a>(run: &'a Run, name: &str) -> &'a [Value] {
    run.row(name)["served"].as_array().unwrap()
}

#[test]
fn one_lock_of_2_ms_serves_at_most_500_requests_a_second_to_any_number_of_clients() {
    let sandbox = Sandbox::new();
    let line = "one_lock --clients 1,8,64 --duration 100ms --limit throughput=501/s --csv out.csv";
    let run = sandbox.in_workspace(&format!("{SERVICES} {line}")).exits(3);
    assert_eq!(served(&run, "one_lock").len(), 3);
    for (load, clients) in served(&run, "one_lock").iter().zip([1, 8, 64]) {
        assert!(load["clients"] == clients && load["shared"] == true, "{load}");
        assert!((20.0..=500.0).contains(&number(&load["achieved"])), "{load}");
    }
    let run = run.says("one_lock/app shared state 64").says("throughput at 64 clients");
    assert!(!run.text().contains("own copy"));
    assert!(sandbox.read("out.csv").contains(",throughput_at_8_clients,p50_ns_at_8_clients,"));
    assert!(sandbox.read("trtbench-out/report.html").contains("Throughput of one_lock"));

    // The second report must recognise the files of the first as its own.
    sandbox.write("stored.json", run.results.to_string());
    let exports = "--bencher b.json --github-benchmark g.json --torchbench t.json";
    for _ in 0..2 {
        sandbox.run(&format!("report stored.json {exports}")).exits(0);
    }
    assert!(sandbox.read("b.json").contains("one_lock/app at 8 clients"));
    assert!(sandbox.read("g.json").contains("one_lock/app (1/throughput at 8 clients)"));
    assert!(sandbox.read("t.json").contains("one_lock/app-p50_ns_at_8_clients"));
}

#[test]
fn a_new_lock_regresses_by_default_although_one_caller_is_as_fast() {
    let mut sandbox = Sandbox::new();
    let line = format!("{SERVICES} may_lock --clients 32 --duration 50ms --processes 3");
    sandbox.in_workspace(&format!("{line} --json old.json")).exits(0);
    sandbox.env.push(("SERVICE_LOCKS", "1".into()));
    let compare = format!("{line} --baseline old.json --limit p50=+1e9% --max-time 1ms");
    sandbox.in_workspace(&compare).exits(3).says("regressed throughput at 32 clients");
}

#[test]
fn wrong_answers_and_leaks_that_only_many_callers_get_are_regressions() {
    let mut sandbox = Sandbox::new();
    let untimed = "--limit p50=+1e9% --limit throughput=-99.9% --processes 3 --max-time 1ms";
    let limits = "--limit outputs=1% --limit metric:answered>=0.99 --limit rss=+100%";
    let line = format!("{SERVICES} busy_pool --clients 16 --duration 300ms {untimed}");
    sandbox.in_workspace(&format!("{line} --save-baseline old.json")).exits(0);
    let compare = format!("{line} --baseline old.json {limits}");
    sandbox.in_workspace(&compare).exits(0);
    sandbox.env.push(("SERVICE_SHEDS", "1".into()));
    let run = sandbox.in_workspace(&compare).exits(3);
    let checks = run.row("busy_pool")["comparison"]["checks"].as_array().unwrap();
    for metric in ["outputs", "metric:answered", "growth", "rss"] {
        let check = checks.iter().find(|check| check["metric"] == metric).unwrap();
        assert_eq!(check["verdict"], "regressed", "{check}");
    }
    run.says("the outputs moved only when many threads called at once");
}

#[test]
fn a_rate_gets_as_many_callers_as_it_needs_and_overloads_a_lock() {
    let line = format!("{SERVICES} _lock --rate 1500 --duration 100ms");
    let run = Sandbox::new().in_workspace(&line).exits(0);
    assert_eq!(served(&run, "may_lock")[0]["overloaded"], false, "{}", run.stdout);
    let locked = &served(&run, "one_lock")[0];
    assert!(locked["overloaded"] == true && number(&locked["achieved"]) <= 500.0, "{locked}");
}

#[test]
fn a_state_that_is_not_shared_is_named_as_such() {
    let line = format!("{SERVICES} own_copies --clients 4 --duration 10ms");
    let sandbox = Sandbox::new();
    let run = sandbox.in_workspace(&line).exits(0).says("the clients queue for one stream");
    let queued = &served(&run, "own_copies")[0];
    assert!(number(&queued["achieved"]) <= 500.0 && number(&queued["latency_ns"]["p50"]) >= 8e6);
    let copies = sandbox.in_workspace(&format!("{line} --streams 2"));
    copies.exits(0).says("each stream has its own copy of the state");
}

#[test]
fn the_clients_of_an_engine_share_its_streams_and_batches() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(256, 4).bytes());
    let model = "--model m.onnx --threads 1 --batch 1";
    let load = "--clients 4 --streams 2 --max-batch 4 --max-wait 10s --duration 10ms";
    let run = sandbox.cpu(&format!("{model} {load}")).exits(0);
    let load = &served(&run, "m/")[0];
    assert_eq!(json!([load["clients"], load["streams"], load["mean_batch"]]), json!([4, 2, 4]));
    for count in ["0", "1025"] {
        let refused = sandbox.cpu(&format!("{model} --clients 8,{count}")).exits(2);
        refused.says(&format!("`clients` cannot be {count}")).says("use 1 to 1024");
    }
}

#[test]
fn a_failure_on_any_thread_ends_the_benchmark_with_its_message() {
    let line = format!("{SERVICES} dies_ --clients 16 --duration 10ms");
    let run = Sandbox::new().in_workspace(&line).exits(1);
    for (name, cause) in [
        ("dies_awaited", "panicked: lost the device"),
        ("dies_unnoticed", "panicked: lost the log (on the thread `logger`, at "),
        ("dies_as_a_task", "panicked: lost the task"),
        ("dies_on_one_input", "on input 5: no answer"),
    ] {
        let row = run.row(name);
        assert!(row["error"].as_str().is_some_and(|error| error.contains(cause)), "{row}");
    }
}
