//! Runs other tools' clocks on the same kernels and plans as trtbench, and compares with nvbench.

use std::collections::BTreeMap;

use crate::harness::*;
use crate::support::*;

/// The lengths of the kernels that spin for a known time, in microseconds.
pub const SPIN_MICROS: [u32; 4] = [10, 100, 1000, 10_000];
/// The flags that measure those kernels from the kit's archive.
pub const SPIN_FLAGS: &str = "--archive benches.zip --iterations 100 --warmup 10";

/// Times in nanoseconds, by the name of the clock or benchmark.
pub type Times = BTreeMap<String, f64>;

/// Parses criterion's `bencher` format, whose entries read `test NAME ... bench: 1,234 ns/iter`.
pub fn parse_bencher(output: &str) -> Times {
    let mut times = Times::new();
    for entry in output.split("test ").skip(1) {
        let Some((name, rest)) = entry.split_once(" ... ") else { continue };
        let Some((_, figures)) = rest.split_once("bench:") else { continue };
        let nanos = figures.split_whitespace().next().unwrap().replace(',', "");
        times.insert(name.to_owned(), nanos.parse().unwrap());
    }
    assert!(!times.is_empty(), "no times in:\n{output}");
    times
}

/// Times `work` with each of the comma-separated `clocks` of the `peer` program.
///
/// `work` is a spin's length in microseconds, or the path of a plan.
pub fn time_with_peer(sandbox: &Sandbox, work: &str, clocks: &str, criterion_flags: &str) -> Times {
    let mut peer = sandbox.program(kit("peer"));
    peer.envs([("PEER_WORK", work), ("PEER_CLOCKS", clocks), ("CRITERION_HOME", "criterion")]);
    peer.args(["--bench", "--output-format", "bencher"]);
    peer.args(criterion_flags.split_whitespace());
    let run = sandbox.finish(&mut peer).exits(0);
    parse_bencher(&run.stdout)
}

/// Times `work` with the clocks of one of the kit's Python scripts.
pub fn time_with_script(sandbox: &Sandbox, script: &str, work: &str) -> Times {
    parse_bencher(&run_script(sandbox, script, &[work]).stdout)
}

/// Times the same work with nvbench and with trtbench's `flags`, and says whether the two agree.
fn agrees_with_nvbench(sandbox: &Sandbox, work: &str, flags: &str) -> bool {
    let nvbench = time_with_script(sandbox, "nvbench_peer.py", work)["nvbench"];
    // nvbench always empties the L2 cache and launches on the stream, so trtbench must too.
    let run = sandbox.run(&format!("{flags} --cold-l2 --launch stream")).exits(0);
    let ours = p50(first_row(&run));
    println!("{work}: trtbench {ours} ns, nvbench {nvbench} ns");
    (ours - nvbench).abs() < 1000.0 + 0.02 * nvbench
}

#[test]
#[ignore = "needs a GPU and the wheel `cuda-bench`"]
fn beside_nvbench() {
    let sandbox = gpu_sandbox();
    let mut agreements = Vec::new();
    for micros in SPIN_MICROS {
        let flags = format!("spin_{micros}us {SPIN_FLAGS}");
        agreements.push(agrees_with_nvbench(&sandbox, &micros.to_string(), &flags));
    }
    sandbox.run(&format!("build {RESNET50} --out m.plan")).exits(0);
    for _ in 0..trials(10) {
        agreements.push(agrees_with_nvbench(&sandbox, "m.plan", RESNET50));
    }
    assert!(!agreements.contains(&false), "{agreements:?}");
}
