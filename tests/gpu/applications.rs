//! `b.app` on code that owns its streams, and the pull-request check on an application's session.

use std::io::Read;
use std::time::Instant;

use serde_json::{Value, json};

use crate::support::*;
use crate::{keep, on_gpu, shown, trials};

const BASE: &str = "resnet50.onnx";
/// With the usual six a side, twenty comparisons would take half as long again.
const FEWER: &str = "--processes 4";

fn busy(of: &Value) -> f64 {
    number(&of["gpu_work"]["busy_ns"]["p50"])
}

/// Writes the kit's archive again, with these variables for its benches.
fn side(sandbox: &Sandbox, name: &str, model: &str, on_cpu: bool) -> String {
    let mut zip =
        zip::ZipArchive::new(std::fs::File::open(sandbox.path("benches.zip")).unwrap()).unwrap();
    let mut members = Vec::new();
    for index in 0..zip.len() {
        let (mut member, mut bytes) = (zip.by_index(index).unwrap(), Vec::new());
        member.read_to_end(&mut bytes).unwrap();
        members.push((String::from_utf8(member.name_raw().into()).unwrap(), bytes));
    }
    let mut manifest: Value = serde_json::from_slice(&members[0].1).unwrap();
    manifest["variables"]["APP_MODEL"] = json!({"value": sandbox.path(model)});
    if on_cpu {
        manifest["variables"]["APP_ON_CPU"] = json!({"value": "1"});
    }
    members[0].1 = manifest.to_string().into_bytes();
    let (members, file): (Vec<_>, _) =
        (members.iter().map(|it| (&it.0[..], &it.1[..])).collect(), format!("{name}.zip"));
    sandbox.write(&file, zipped(&members));
    file
}

/// The side whose ResNet-50 ends in one more node: a softmax, or a product of this width.
fn extended(sandbox: &Sandbox, width: Option<usize>) -> String {
    let (mut model, name) =
        (Model::read(&sandbox.path(BASE)).unwrap(), format!("more-{}.onnx", width.unwrap_or(0)));
    model.graph.node.push(match width {
        None => Node::new("Softmax", &["y"], "head"),
        Some(width) => {
            let weights =
                trtbench_runtime::Tensor::new(&[1000, width], &vec![0.01_f32; 1000 * width]);
            model.graph.initializer.push(TensorProto::new("head.weights", &weights.unwrap()));
            Node::new("MatMul", &["y", "head.weights"], "head")
        }
    });
    model.graph.output = Net::new().output("head", Float32).graph.output;
    model.write(&sandbox.path(&name), None).unwrap();
    side(sandbox, &name, &name, false)
}

fn compare(sandbox: &Sandbox, new: &str, flags: &str) -> Run {
    let (old, began) = (side(sandbox, "base", BASE, false), Instant::now());
    let run = shown(sandbox, &format!("compare {old} {new} own_session {flags}"));
    println!("in {:.1?}", began.elapsed());
    run
}

#[test]
#[ignore = "needs a GPU"]
fn kernels_on_an_applications_streams_read_within_a_microsecond() {
    let sandbox = on_gpu();
    let run = |kind| (kind, shown(&sandbox, &format!("--archive benches.zip {kind}")));
    for (kind, run) in ["own_stream", "own_thread", "own_graph", "own_unawaited"].map(run) {
        for row in run.exits(0).rows() {
            let micros =
                row["id"].as_str().unwrap().trim_end_matches("/app").rsplit('_').next().unwrap();
            let (time, work) = (micros.parse::<f64>().unwrap() * 1e3, &row["gpu_work"]);
            assert!((busy(row) - time).abs() <= 1e3 && p50(row) >= time, "{}: {work}", row["id"]);
            assert!(work["launches"] == 1 && work["allocations"] == 0, "{work}");
            assert_eq!(work["synchronizations"], u8::from(kind != "own_unawaited"));
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_wall_time_is_within_3_percent_of_a_bare_loop() {
    let ratio = |name: &str| {
        let mut sandbox = on_gpu();
        sandbox.env.extend([
            ("APP_BARE_TIMES", sandbox.path("bare").into()),
            ("APP_MODEL", sandbox.path(BASE).into()),
        ]);
        let run = sandbox.run(&format!("--archive benches.zip {name} --processes 7")).exits(0);
        let (bare, ours) = (sandbox.read("bare"), run.rows()[0]["processes"].as_array().unwrap());
        let ratios = ours
            .iter()
            .zip(bare.lines())
            .map(|(ours, bare)| p50(ours) / bare.parse::<f64>().unwrap());
        let ratios: Vec<f64> = ratios.collect();
        let ratio = stats::median(ratios.clone()).unwrap();
        keep(&run, &name.replace('/', "-"));
        println!("{name}: {ratio:.4} times the bare loop, the median of {ratios:.3?}");
        ratio
    };
    let ratios = ["own_stream_10/app", "own_stream_1000/app", "own_session/app"].map(ratio);
    assert!(ratios.iter().all(|ratio| (ratio - 1.0).abs() <= 0.03));
}

#[test]
#[ignore = "needs a GPU"]
fn ten_processes_of_a_session_agree_within_half_a_percent() {
    let sandbox = on_gpu();
    let archive = side(&sandbox, "base", BASE, false);
    let run = shown(
        &sandbox,
        &format!("--archive {archive} own_session --processes 10 --profile-layers"),
    )
    .exits(0);
    keep(&run, "application");
    let mut times: Vec<f64> =
        run.rows()[0]["processes"].as_array().unwrap().iter().map(busy).collect();
    times.sort_by(f64::total_cmp);
    println!("gpu-busy: {times:?}");
    let work = &run.rows()[0]["gpu_work"];
    assert!(
        work["bytes_to_device"] == 3 * 224 * 224 * 4 && work["bytes_to_host"] == 4000,
        "{work}"
    );
    // The slow call after each of our own pauses would double it.
    let latency = &run.rows()[0]["latency_ns"];
    assert!(number(&latency["p99"]) < 1.5 * number(&latency["p50"]), "{latency}");
    assert!(times.len() == 10 && times[9] <= 1.005 * times[0]);
}

#[test]
#[ignore = "needs a GPU"]
fn identical_sessions_are_unchanged() {
    let sandbox = on_gpu();
    for _ in 0..trials(10) {
        assert_eq!(
            compare(&sandbox, "base.zip", FEWER).exits(0).rows()[0]["comparison"]["verdict"],
            "unchanged"
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn one_added_kernel_shows_in_the_launches() {
    let sandbox = on_gpu();
    let new = extended(&sandbox, None);
    for _ in 0..trials(10) {
        let run = compare(&sandbox, &new, "--limit launches=+0% --processes 2 --quick").exits(3);
        let checks = run.rows()[0]["comparison"]["checks"].as_array().unwrap();
        let check = checks.iter().find(|it| it["metric"] == "launches").unwrap();
        assert_eq!(number(&check["current"]) - number(&check["baseline"]), 1.0);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn two_percent_of_added_work_regresses_with_its_kernel_named() {
    let sandbox = on_gpu();
    // What a product costs depends on the GPU, so the one nearest to 2% is found by measuring.
    let time = |archive: &str| {
        busy(&sandbox.run(&format!("--archive {archive} own_session")).exits(0).rows()[0])
    };
    let base = time(&side(&sandbox, "base", BASE, false));
    let sides = [4000, 8000, 12_000, 16_000]
        .map(|width| extended(&sandbox, Some(width)))
        .map(|it| (time(&it) / base - 1.0, it));
    let (change, new) =
        sides.iter().min_by(|a, b| (a.0 - 0.02).abs().total_cmp(&(b.0 - 0.02).abs())).unwrap();
    println!("{new} of {sides:.4?}");
    assert!(*change < 0.024, "this variant is too slow to stand for 2%");
    let is_caught = |_: &usize| {
        let run = compare(&sandbox, new, FEWER);
        let mut changed = run.rows()[0]["comparison"]["layers"].as_array().into_iter().flatten();
        // The time of a pageable copy is noisy, so one may come first.
        let kernel = changed.find(|it| !it["name"].to_string().contains("to the "));
        let is_ours =
            |it: &Value| it["name"].to_string().contains("gem") && it["change"] != "slowed";
        run.code == Some(3) && kernel.is_some_and(is_ours)
    };
    assert!((0..trials(10)).filter(is_caught).count() + 1 >= trials(10));
}

#[test]
#[ignore = "needs a GPU"]
fn a_fall_to_the_cpu_fails_whatever_the_times_are_allowed_to_be() {
    let sandbox = on_gpu();
    let run = compare(&sandbox, &side(&sandbox, "cpu", BASE, true), UNTIMED);
    assert!(!run.exits(3).says("fallen to the CPU").stdout.contains("driver changed"));
}
