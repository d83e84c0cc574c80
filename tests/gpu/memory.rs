//! The GPU memory of an application, and the leaks of applications and closures.

use std::time::Instant;

use serde_json::{Value, json};

use crate::applications::write_archive;
use crate::harness::*;
use crate::support::*;

/// Flags for one process a side, whose times do not matter.
const ONLY_MEMORY: &str =
    "--processes 1 --quick --max-time 1ms --limit p50=+1e9% --limit gpu-busy=+1e9%";

/// A sandbox with the archive `leaking.zip` beside the kit's own.
fn sandbox_with_leaks() -> Sandbox {
    let sandbox = gpu_sandbox();
    write_archive(&sandbox, "leaking.zip", &[("APP_LEAKS", json!("1"))]);
    sandbox
}

/// Runs the plugin, and prints the memory figures of its first row.
fn run_and_show(sandbox: &Sandbox, line: &str) -> Run {
    let start = Instant::now();
    let run = sandbox.run(line);
    let row = first_row(&run);
    println!(
        "{}: exit {:?} in {:.1?}, growth {}, memory {}, rss {}, error {}",
        row["id"],
        run.code,
        start.elapsed(),
        row["growth"],
        row["memory"],
        row["rss_bytes"],
        row["error"]
    );
    run
}

fn keeps_4_kib_on_the_gpu(row: &Value) -> bool {
    row["growth"]["gpu"]["bytes"].as_f64().is_some_and(|bytes| (bytes / 4096.0 - 1.0).abs() < 0.1)
}

#[test]
#[ignore = "needs a GPU"]
fn a_leak_of_4_kib_a_call_regresses() {
    let sandbox = sandbox_with_leaks();
    let mut caught = 0;
    for kind in ["keeps_plain", "keeps_pooled"].iter().cycle().take(trials(10)) {
        let run = run_and_show(
            &sandbox,
            &format!("compare benches.zip leaking.zip {kind} {ONLY_MEMORY}"),
        );
        let is_named = run.text().contains("keeps that much on the GPU");
        if run.code == Some(3) && is_named && keeps_4_kib_on_the_gpu(first_row(&run)) {
            caught += 1;
        } else {
            println!("{}", run.stdout);
        }
    }
    assert_eq!(caught, trials(10));
}

#[test]
#[ignore = "needs a GPU"]
fn identical_sessions_have_no_new_leak() {
    let sandbox = gpu_sandbox();
    write_archive(&sandbox, "app.zip", &[("APP_MODEL", json!(sandbox.path("resnet50.onnx")))]);
    let mut passed = 0;
    for _ in 0..trials(10) {
        let run =
            run_and_show(&sandbox, &format!("compare app.zip app.zip own_session {ONLY_MEMORY}"));
        if run.code == Some(0) && first_row(&run)["growth"]["gpu"]["bytes"] == 0.0 {
            passed += 1;
        } else {
            println!("{}", run.stdout);
        }
    }
    assert_eq!(passed, trials(10));
}

#[test]
#[ignore = "needs a GPU"]
fn an_application_has_its_memory_and_a_closure_its_leak() {
    let sandbox = sandbox_with_leaks();
    let app =
        run_and_show(&sandbox, "--archive benches.zip keeps_plain --quick --limit memory=256MiB");
    let bare = run_and_show(&sandbox, "--archive benches.zip own_thread_1000 --quick");
    let closure = run_and_show(&sandbox, "--archive leaking.zip keeps_in_iter --quick");

    // Both applications have a CUDA context, and one has 256 MiB more.
    let peak = |run: &Run| number(&first_row(run)["memory"]["peak_bytes"]);
    assert_within(peak(&app) - peak(&bare), f64::from(256 << 20), 0.1);
    assert_eq!(first_row(&app)["growth"]["gpu"]["bytes"], 0.0);
    app.exits(3).says("limit broken memory");
    assert!(keeps_4_kib_on_the_gpu(first_row(&closure)));
}
