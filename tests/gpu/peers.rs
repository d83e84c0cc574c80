//! Our clock beside the others, on the same kernels and the same plan.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::support::*;
use crate::{kit, on_gpu, trials};

const MODEL: &str = "--model resnet50-half.onnx --backend tensorrt --batch 1 --no-accuracy";
const CLOCKS: &str = "criterion,criterion-graph,events";
/// Criterion's own 3 s and 5 s would make the ten runs take minutes.
const SHORTER: &str =
    "--warm-up-time 0.2 --measurement-time 0.6 --sample-size 10 --nresamples 1001";

type Readings = BTreeMap<String, Vec<f64>>;

fn note(readings: &mut Readings, run: &Run) {
    for line in run.stdout.split("test ").skip(1) {
        let (clock, rest) = line.split_once(" ... ").unwrap();
        let nanos = rest
            .split_once("bench:")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .replace(',', "");
        readings.entry(clock.to_owned()).or_default().push(nanos.parse().unwrap());
    }
}

/// The medians of these clocks of the `peer` program, added to `readings`.
pub fn peer(readings: &mut Readings, sandbox: &Sandbox, work: &str, clocks: &str, flags: &str) {
    let mut peer = sandbox.program(kit("peer"));
    peer.envs([("PEER_WORK", work), ("PEER_CLOCKS", clocks), ("CRITERION_HOME", "criterion")]);
    note(
        readings,
        &Run::of(
            peer.args(["--bench", "--output-format", "bencher"]).args(flags.split_whitespace()),
            "".as_ref(),
        )
        .exits(0),
    );
}

fn python(readings: &mut Readings, sandbox: &Sandbox, works: &[&str]) {
    note(
        readings,
        &Run::of(sandbox.program("python3").arg(kit("python_peers.py")).args(works), "".as_ref())
            .exits(0),
    );
}

#[test]
#[ignore = "needs a GPU"]
fn the_error_on_kernels_of_known_length() {
    let (sandbox, spins, mut readings) =
        (on_gpu(), ["10", "100", "1000", "10000"], Readings::new());
    let run = sandbox.run("spin --archive benches.zip --iterations 100 --warmup 10").exits(0);
    readings.insert(
        "trtbench".into(),
        spins.map(|micros| p50(run.row(&format!("spin_{micros}us")))).into(),
    );
    spins.iter().for_each(|micros| peer(&mut readings, &sandbox, micros, CLOCKS, SHORTER));
    python(&mut readings, &sandbox, &spins);
    for (clock, times) in &mut readings {
        times
            .iter_mut()
            .zip(spins)
            .for_each(|(time, micros)| *time = *time / 1e3 - micros.parse::<f64>().unwrap());
        println!("{clock}: {times:+.2?} µs");
    }
    println!("clock floor {} ns", run.rows()[0]["clock_floor_ns"]);
    for (at, ours) in readings["trtbench"].iter().enumerate() {
        assert!(
            ours.abs() <= 3.0
                && ["criterion", "criterion-graph", "events", "do_bench"]
                    .iter()
                    .all(|clock| ours.abs() < readings[*clock][at].abs())
        );
    }
}

#[test]
#[ignore = "needs a GPU, and Polygraphy with TensorRT-RTX's bindings"]
fn the_range_of_ten_runs_and_the_time_to_a_result() {
    let (sandbox, mut readings, mut seconds) = (on_gpu(), Readings::new(), Vec::new());
    sandbox.run(&format!("build {MODEL} --out m.plan")).exits(0);
    sandbox.run(&format!("{MODEL} --quick")).exits(0);
    for _ in 0..trials(10) {
        let began = Instant::now();
        let row = sandbox.run(MODEL).exits(0).rows()[0].clone();
        println!(
            "{:.2} s, first result after {} ms",
            seconds.push_mut(began.elapsed().as_secs_f64()),
            row["first_result_ms"]
        );
        readings.entry("trtbench".into()).or_default().push(p50(&row));
        peer(&mut readings, &sandbox, "m.plan", CLOCKS, SHORTER);
        python(&mut readings, &sandbox, &["m.plan"]);
    }
    let range = |times: &[f64]| {
        times.iter().copied().fold(0.0, f64::max) / times.iter().copied().fold(f64::MAX, f64::min)
            - 1.0
    };
    for (clock, times) in &readings {
        println!(
            "{clock}: median {} ns, range {:.3}% of {times:?}",
            stats::median(times.clone()).unwrap(),
            range(times) * 100.0
        );
    }
    let began = Instant::now();
    peer(&mut Readings::new(), &sandbox, "m.plan", "criterion", "");
    let ours = stats::median(seconds).unwrap();
    println!("to a result: trtbench {ours:.2} s, stock criterion {:.2?}", began.elapsed());
    let narrowest = readings.values().map(|times| range(times)).fold(0.004, f64::min);
    assert!(ours <= 2.0 && range(&readings["trtbench"]) <= narrowest);
}

/// nvbench always empties the L2 cache and launches on the stream, so here we do too.
#[test]
#[ignore = "needs a GPU and the wheel `cuda-bench`"]
fn beside_nvbench() {
    let (sandbox, mut readings) = (on_gpu(), Readings::new());
    let mut both = |work: &str, line: &str| {
        let mut python = sandbox.program("python3");
        note(
            &mut readings,
            &Run::of(python.arg(kit("nvbench_peer.py")).arg(work), "".as_ref()).exits(0),
        );
        let run = sandbox.run(&format!("{line} --cold-l2 --launch stream")).exits(0);
        let ours = p50(&run.rows()[0]);
        let theirs = *readings["nvbench"].last().unwrap();
        println!("{work}: trtbench {ours} ns, nvbench {theirs} ns");
        (ours - theirs).abs() < 1000.0 + 0.02 * theirs
    };
    let spin = "--archive benches.zip --iterations 100 --warmup 10";
    let spins = ["10", "100", "1000", "10000"].map(|it| both(it, &format!("spin_{it}us {spin}")));
    sandbox.run(&format!("build {MODEL} --out m.plan")).exits(0);
    let plans: Vec<bool> = (0..trials(10)).map(|_| both("m.plan", MODEL)).collect();
    assert!(spins.into_iter().chain(plans).all(|agrees| agrees));
}
