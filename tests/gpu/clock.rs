//! The clock is true and steady, and survives closures that misbehave.

use crate::support::*;
use crate::{kit, on_gpu, shown};

const SPINS: [u32; 4] = [10, 100, 1000, 10_000];

#[test]
#[ignore = "needs a GPU"]
fn kernels_of_known_length_read_true_through_the_plugin() {
    let run = shown(&on_gpu(), "spin --archive benches.zip --iterations 100 --warmup 10").exits(0);
    for micros in SPINS {
        let row = run.row(&format!("spin_{micros}us"));
        let error = p50(row) - f64::from(micros) * 1e3;
        println!("{micros} µs: {error:+} ns, clock floor {} ns", row["clock_floor_ns"]);
        assert!(error.abs() <= 3500.0 && row["gated"] == true && row["launch"] == "stream");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn kernels_of_known_length_read_true_through_criterion() {
    let sandbox = on_gpu();
    let mut bench = sandbox.program(kit("kernels"));
    bench.args(
        "--bench spin --warm-up-time 0.1 --measurement-time 0.3 --sample-size 10 --nresamples 1001"
            .split(' '),
    );
    let run = sandbox
        .finish(
            bench
                .args(["--output-format", "bencher"])
                .env("CRITERION_HOME", sandbox.path("criterion")),
        )
        .exits(0);
    for (prefix, micros) in
        ["", "by_hand/"].into_iter().flat_map(|prefix| SPINS.map(|micros| (prefix, micros)))
    {
        let (_, rest) =
            run.stdout.split_once(&format!("test {prefix}spin_{micros}us ... bench:")).unwrap();
        let error =
            rest.split_whitespace().next().unwrap().replace(',', "").parse::<f64>().unwrap()
                - f64::from(micros) * 1e3;
        println!("{prefix}{micros} µs: {error:+} ns");
        assert!(error.abs() <= 3500.0);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn closures_that_misbehave_are_labelled_or_refused() {
    let run = shown(&on_gpu(), "closure --archive benches.zip --quick")
        .refuses(&["queued nothing", "ILLEGAL_ADDRESS"]);
    let waits = run.row("closure_synchronises");
    assert!(waits["status"] == "ok" && waits["gated"] == false && (1e5..3e5).contains(&p50(waits)));
    assert!(
        run.row("closure_as_graph")["launch"] == "graph"
            && (1e5..1.1e5).contains(&p50(run.row("closure_as_graph")))
    );
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_is_timed_together_with_an_engine() {
    let run =
        shown(&on_gpu(), "--archive benches.zip -p preprocess --launch stream --quick").exits(0);
    let extra = p50(run.row("scale_and_infer")) - p50(run.row("engine_alone"));
    assert!((300.0..10_000.0).contains(&extra), "{extra}");
}

#[test]
#[ignore = "needs a GPU"]
fn resnet50_is_steady_and_as_fast_as_a_bare_replay() {
    let sandbox = on_gpu();
    let rows = [(); 5].map(|()| {
        sandbox
            .run("--model resnet50-half.onnx --backend tensorrt --batch 1 --no-accuracy")
            .exits(0)
            .rows()[0]
            .clone()
    });
    let mut readings = Default::default();
    sandbox.write("m.plan", std::fs::read(rows[0]["engine"]["path"].as_str().unwrap()).unwrap());
    crate::peers::peer(&mut readings, &sandbox, "m.plan", "gated-graph", "");
    let bare = readings["gated-graph"][0];
    let (mut medians, spreads) =
        (rows.each_ref().map(p50), rows.each_ref().map(|row| number(&row["spread"])));
    medians.sort_by(f64::total_cmp);
    println!("medians {medians:?} ns, spreads {spreads:.4?}, bare replay {bare} ns");
    for row in &rows {
        assert!(
            row["processes"].as_array().unwrap().len() == 3 && row["latency_ns"]["p99"].is_number()
        );
        assert!(!row["warnings"].to_string().contains("GPU memory"), "{}", row["warnings"]);
    }
    assert!(spreads.iter().all(|&spread| spread <= 0.005));
    assert!(medians[4] / medians[0] <= 1.005 && medians[2] / bare <= 1.01);
}

#[test]
#[ignore = "needs a GPU"]
fn the_gpu_is_chosen_by_flag_or_variable() {
    let mut sandbox = on_gpu();
    sandbox.run("spin_10us --archive benches.zip --device 63").refuses(&["there is no GPU 63"]);
    sandbox.env.push(("CUDA_VISIBLE_DEVICES", "-1".into()));
    sandbox.run("--model resnet50.onnx").refuses(&["no usable GPU", "CUDA_VISIBLE_DEVICES"]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_quick_run_reads_as_a_full_one() {
    let sandbox = on_gpu();
    for model in ["resnet50-half.onnx", "vit-s-half.onnx"] {
        let run = |more: &str| {
            sandbox
                .run(&format!("--model {model} --backend tensorrt --batch 1 --no-accuracy {more}"))
                .exits(0)
        };
        for _ in 0..5 {
            let [quick, counted, full] =
                ["--quick", "--iterations 100", ""].map(|more| p50(&run(more).rows()[0]));
            let errors = [quick, counted].map(|time| (time / full - 1.0) * 100.0);
            println!("{model}: {full} ns; --quick and --iterations 100 differ by {errors:+.2?}%");
            assert!(errors.iter().all(|error| error.abs() <= 0.5));
        }
        let cold = run("--warmup 0");
        println!(
            "clock step {} ns; with no warm-up: {}",
            cold.rows()[0]["clock_step_ns"],
            cold.rows()[0]["warnings"]
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn resnet50_takes_as_long_as_under_the_released_plugin() {
    let sandbox = on_gpu();
    let line = "--model resnet50-half.onnx --backend tensorrt --batch 1 --no-accuracy";
    let time = |plugin: &str| {
        p50(&sandbox.finish(sandbox.program(kit(plugin)).args(line.split(' '))).exits(0).rows()[0])
    };
    let (released, ours): (Vec<f64>, Vec<f64>) =
        (0..crate::trials(7)).map(|_| (time("released-trtbench"), time("cargo-trtbench"))).unzip();
    let [released, ours] = [released, ours].map(|times| stats::median(times).unwrap());
    println!("released {released} ns, ours {ours} ns: {:+.2}%", (ours / released - 1.0) * 100.0);
    assert!((ours / released - 1.0).abs() <= 0.005);
}
