//! Leaks, resident memory and the first result, of real code on the CPU. `TRTBENCH_FUZZ` sets the
//! number of repeated comparisons.

use serde_json::Value;

use crate::support::*;

/// Flags for few calls, whose times do not matter.
const BRIEF: &str = "--warmup 1 --iterations 12 --max-time 1ms --backend ort-cpu";

/// The plugin's command on the benches of the crate `leaks`, whose calls keep `bytes` each.
fn command(sandbox: &Sandbox, bytes: usize, line: &str) -> std::process::Command {
    let mut command = sandbox
        .command(&format!("-p leaks {line} --profile dev --out-dir trtbench-out --manifest-path"));
    command.arg(repository().join("Cargo.toml")).env("KEEP", bytes.to_string());
    command
}

fn run(sandbox: &Sandbox, bytes: usize, line: &str) -> Run {
    sandbox.finish(&mut command(sandbox, bytes, line))
}

fn growth(row: &Value) -> f64 {
    number(&row["growth"]["host"]["bytes"])
}

#[test]
fn each_way_to_leak_is_seen_at_its_size() {
    // Each benchmark is watched for seconds, so they run side by side.
    let ways = ["forgotten", "in_c_on_a_thread", "mapped", "doubling", "in_a_map", "in_a_closure"];
    std::thread::scope(|scope| {
        for way in ways {
            scope.spawn(move || {
                let line = format!("leak_{way} {BRIEF} --limit growth=1KiB");
                let run =
                    run(&Sandbox::new(), 4096, &line).exits(3).says("keeps that much on the host");
                assert!((growth(run.row(way)) / 4096.0 - 1.0).abs() < 0.1, "{}", run.stdout);
            });
        }
        let sandbox = Sandbox::new();
        let mut own_allocator = command(&sandbox, 4096, &format!("leak_forgotten {BRIEF}"));
        let run = sandbox.finish(own_allocator.env("OWN_ALLOCATOR", "1")).exits(0);
        assert!((2048.0..8192.0).contains(&growth(run.row("forgotten"))), "{}", run.stdout);
    });
}

#[test]
fn memory_that_fills_once_is_no_leak() {
    let run = run(&Sandbox::new(), 4096, &format!("fills_ {BRIEF} --limit growth=0")).exits(0);
    assert_eq!(run.rows().iter().map(growth).collect::<Vec<_>>(), [0.0; 4], "{}", run.stdout);
}

#[test]
fn slow_calls_show_a_leak_or_say_how_small_a_one_they_could() {
    let sandbox = Sandbox::new();
    let slow = |bytes| {
        let mut command =
            command(&sandbox, bytes, &format!("leak_forgotten {BRIEF} --limit growth=0"));
        sandbox.finish(command.env("PAUSE", "50000"))
    };
    slow(4096).exits(3).says("4.0 KiB/call");
    let clean = slow(0).exits(0).says("B/call");
    let resolution = number(&clean.row("forgotten")["growth"]["host"]["resolution"]);
    assert!((100.0..=1024.0).contains(&resolution), "{resolution}");
}

/// A repository with the benches of `leaks`, whose one commit keeps nothing.
fn repository_with_session() -> Sandbox {
    let mut sandbox = Sandbox::new();
    let (_, folders) = sandbox.env.iter().find(|(name, _)| *name == "LD_LIBRARY_PATH").unwrap();
    let mut all =
        std::env::split_paths(folders).flat_map(|folder| files::files_below(&folder).unwrap());
    let library = all.find(|file| file.to_string_lossy().contains("libonnxruntime.so")).unwrap();
    sandbox.env.push(("ORT_DYLIB_PATH", library.into()));
    let benches = include_str!("../fixtures/leaks/benches/leaks.rs");
    let benches = benches.replace("../../..", repository().to_str().unwrap());
    sandbox.bench_crate("leaking", repository(), &benches);
    let mut manifest = include_str!("../fixtures/leaks/Cargo.toml").lines();
    let ort = manifest.find(|line| line.starts_with("ort =")).unwrap();
    sandbox.write("Cargo.toml", sandbox.read("Cargo.toml") + ort);
    sandbox.write(".cargo/config.toml", "env.KEEP = '0'");
    sandbox.commit(".");
    sandbox
}

#[test]
fn a_session_regresses_only_by_a_new_leak_both_live_and_against_a_baseline() {
    let sandbox = repository_with_session();
    let session = |bytes: usize, flags: &str| {
        sandbox.write(".cargo/config.toml", format!("env.KEEP = '{bytes}'"));
        let run =
            sandbox.run(&format!("session --profile dev --out-dir trtbench-out {UNTIMED} {flags}"));
        println!("{bytes} bytes, {flags}: {:?}, {}", run.code, run.row("session")["growth"]);
        run
    };
    session(0, "--save-baseline trtbench-old.json").exits(0);
    for _ in 0..std::env::var("TRTBENCH_FUZZ").map_or(1, |count| count.parse().unwrap()) {
        for old_side in ["--against main", "--baseline trtbench-old.json"] {
            assert_eq!(growth(session(0, old_side).exits(0).row("session")), 0.0);
            session(4096, old_side).exits(3).says("growth went from 0 B to 4.0 KiB");
        }
    }
}

#[test]
fn the_peak_and_the_first_result_cover_the_set_up_and_not_the_outputs() {
    let sandbox = Sandbox::new();
    let line =
        format!("heavy_start {BRIEF} --processes 2 --limit rss=60MiB --limit first-result=150ms");
    let run =
        run(&sandbox, 0, &line).exits(3).says("limit broken rss").says("limit broken first-result");
    for process in run.row("heavy_start")["processes"].as_array().unwrap() {
        let mebibytes = number(&process["rss_bytes"]) / 1048576.0;
        assert!((64.0..110.0).contains(&mebibytes), "{process}");
        assert!(number(&process["first_result_ms"]) >= 200.0, "{process}");
    }
}
