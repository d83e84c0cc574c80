//! `b.app` on code that owns its streams, and the pull-request check on an application's session.

use std::io::Read;
use std::time::Instant;

use serde_json::{Value, json};

use crate::harness::*;
use crate::support::*;

const BASE_MODEL: &str = "resnet50.onnx";
/// Four processes a side make the repeated comparisons a third shorter than the default six.
const FEWER_PROCESSES: &str = "--processes 4";

/// The median time that the GPU is busy in one call, for a row or for one of its processes.
fn gpu_busy(row_or_process: &Value) -> f64 {
    number(&row_or_process["gpu_work"]["busy_ns"]["p50"])
}

/// The name and the contents of each member of the kit's archive. The manifest comes first.
fn archive_members(sandbox: &Sandbox) -> Vec<(String, Vec<u8>)> {
    let file = std::fs::File::open(sandbox.path("benches.zip")).unwrap();
    let mut archive = zip::ZipArchive::new(file).unwrap();
    let mut members = Vec::new();
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).unwrap();
        let mut contents = Vec::new();
        member.read_to_end(&mut contents).unwrap();
        let name = String::from_utf8(member.name_raw().into()).unwrap();
        members.push((name, contents));
    }
    members
}

/// Writes a copy of the kit's archive whose benches run with these environment variables.
pub fn write_archive(sandbox: &Sandbox, archive: &str, variables: &[(&str, Value)]) {
    let mut members = archive_members(sandbox);
    let (_, manifest_bytes) = &mut members[0];
    let mut manifest: Value = serde_json::from_slice(manifest_bytes).unwrap();
    for (name, value) in variables {
        manifest["variables"][name] = json!({"value": value});
    }
    *manifest_bytes = manifest.to_string().into_bytes();
    let borrowed: Vec<(&str, &[u8])> =
        members.iter().map(|(name, contents)| (name.as_str(), contents.as_slice())).collect();
    sandbox.write(archive, zipped(&borrowed));
}

/// Writes an archive whose application loads `model`, and returns the archive's name.
fn archive_for(sandbox: &Sandbox, model: &str) -> String {
    let archive = model.replace(".onnx", ".zip");
    write_archive(sandbox, &archive, &[("APP_MODEL", json!(sandbox.path(model)))]);
    archive
}

/// Saves `model` with the value `head` as its only output, and returns an archive that loads it.
fn archive_with_head(sandbox: &Sandbox, mut model: Model, name: &str) -> String {
    model.graph.output = Net::new().output("head", Float32).graph.output;
    model.write(&sandbox.path(name), None).unwrap();
    archive_for(sandbox, name)
}

/// An archive whose ResNet-50 ends in an added softmax.
fn archive_with_softmax(sandbox: &Sandbox) -> String {
    let mut model = Model::read(&sandbox.path(BASE_MODEL)).unwrap();
    model.graph.node.push(Node::new("Softmax", &["y"], "head"));
    archive_with_head(sandbox, model, "softmax.onnx")
}

/// An archive whose ResNet-50 ends in an added matrix product with `width` outputs.
fn archive_with_product(sandbox: &Sandbox, width: usize) -> String {
    let mut model = Model::read(&sandbox.path(BASE_MODEL)).unwrap();
    let values = vec![0.01_f32; 1000 * width];
    let weights = trtbench_runtime::Tensor::new(&[1000, width], &values).unwrap();
    model.graph.initializer.push(TensorProto::new("head.weights", &weights));
    model.graph.node.push(Node::new("MatMul", &["y", "head.weights"], "head"));
    archive_with_head(sandbox, model, &format!("product-{width}.onnx"))
}

/// Compares the application's session in two archives.
fn compare(sandbox: &Sandbox, old: &str, new: &str, flags: &str) -> Run {
    let start = Instant::now();
    let run = run_and_print(sandbox, &format!("compare {old} {new} own_session {flags}"));
    println!("in {:.1?}", start.elapsed());
    run
}

/// The length of the kernel of a benchmark whose id is like `own_stream_100/app`.
fn kernel_nanos(id: &str) -> f64 {
    let (_, micros) = id.trim_end_matches("/app").rsplit_once('_').unwrap();
    micros.parse::<f64>().unwrap() * 1e3
}

#[test]
#[ignore = "needs a GPU"]
fn kernels_on_an_applications_streams_read_within_a_microsecond() {
    let sandbox = gpu_sandbox();
    for kind in ["own_stream", "own_thread", "own_graph", "own_unawaited"] {
        let run = run_and_print(&sandbox, &format!("--archive benches.zip {kind}")).exits(0);
        let expected_synchronizations = if kind == "own_unawaited" { 0 } else { 1 };
        for row in items(&run.results["results"]) {
            let id = text(&row["id"]);
            let work = &row["gpu_work"];
            assert!((gpu_busy(row) - kernel_nanos(id)).abs() <= 1e3, "{id}: {work}");
            assert!(p50(row) >= kernel_nanos(id), "{id}");
            assert_eq!(work["launches"], 1, "{id}");
            assert_eq!(work["allocations"], 0, "{id}");
            assert_eq!(work["synchronizations"], expected_synchronizations, "{id}");
        }
    }
}

/// The median, over seven processes, of a benchmark's wall time divided by a plain loop's.
fn ratio_to_bare_loop(id: &str) -> f64 {
    let mut sandbox = gpu_sandbox();
    // Each process times a plain loop first, and adds a line with its median to this file.
    sandbox.env.push(("APP_BARE_TIMES", sandbox.path("bare").into()));
    sandbox.env.push(("APP_MODEL", sandbox.path(BASE_MODEL).into()));
    let run = sandbox.run(&format!("--archive benches.zip {id} --processes 7")).exits(0);
    save_results(&run, &id.replace('/', "-"));

    let processes = items(&first_row(&run)["processes"]);
    let bare_times = sandbox.read("bare");
    let mut ratios = Vec::new();
    for (process, bare_time) in processes.iter().zip(bare_times.lines()) {
        ratios.push(p50(process) / bare_time.parse::<f64>().unwrap());
    }
    assert_eq!(ratios.len(), processes.len(), "some processes timed no plain loop");
    let ratio = median(&ratios);
    println!("{id}: {ratio:.4} times the bare loop, the median of {ratios:.3?}");
    ratio
}

#[test]
#[ignore = "needs a GPU"]
fn the_wall_time_is_within_3_percent_of_a_bare_loop() {
    let ids = ["own_stream_10/app", "own_stream_1000/app", "own_session/app"];
    for ratio in ids.map(ratio_to_bare_loop) {
        assert_within(ratio, 1.0, 0.03);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn ten_processes_of_a_session_agree_within_half_a_percent() {
    let sandbox = gpu_sandbox();
    let archive = archive_for(&sandbox, BASE_MODEL);
    let line = format!("--archive {archive} own_session --processes 10 --profile-layers");
    let run = run_and_print(&sandbox, &line).exits(0);
    save_results(&run, "application");
    let row = first_row(&run);
    let busy_times: Vec<f64> = items(&row["processes"]).iter().map(gpu_busy).collect();
    println!("gpu-busy: {busy_times:?}");

    assert_eq!(row["gpu_work"]["bytes_to_device"], 3 * 224 * 224 * 4);
    assert_eq!(row["gpu_work"]["bytes_to_host"], 1000 * 4);
    // The first call after a pause between rounds is slow. Counting those calls would double p99.
    let latency = &row["latency_ns"];
    assert!(number(&latency["p99"]) < 1.5 * p50(row), "{latency}");
    assert_eq!(busy_times.len(), 10);
    assert!(relative_range(&busy_times) <= 0.005);
}

#[test]
#[ignore = "needs a GPU"]
fn identical_sessions_are_unchanged() {
    let sandbox = gpu_sandbox();
    let base = archive_for(&sandbox, BASE_MODEL);
    for _ in 0..trials(10) {
        let run = compare(&sandbox, &base, &base, FEWER_PROCESSES).exits(0);
        assert_eq!(first_row(&run)["comparison"]["verdict"], "unchanged");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn one_added_kernel_shows_in_the_launches() {
    let sandbox = gpu_sandbox();
    let old = archive_for(&sandbox, BASE_MODEL);
    let new = archive_with_softmax(&sandbox);
    let flags = "--limit launches=+0% --processes 2 --quick";
    for _ in 0..trials(10) {
        let run = compare(&sandbox, &old, &new, flags).exits(3);
        let checks = items(&first_row(&run)["comparison"]["checks"]);
        let launches = checks.iter().find(|check| check["metric"] == "launches").unwrap();
        assert_eq!(number(&launches["current"]) - number(&launches["baseline"]), 1.0);
    }
}

/// Whether a comparison regressed, and names a new matrix product as its first changed kernel.
fn blames_added_product(run: &Run) -> bool {
    if run.code != Some(3) {
        return false;
    }
    let Some(changes) = first_row(run)["comparison"]["layers"].as_array() else {
        return false;
    };
    // The time of a copy from pageable memory is noisy, so a copy may be listed first.
    let first_kernel = changes.iter().find(|change| !text(&change["name"]).contains("to the "));
    // cuBLAS has `gemm` or `gemv` in the names of its matrix products.
    first_kernel.is_some_and(|kernel| {
        text(&kernel["name"]).contains("gem") && text(&kernel["change"]) != "slowed"
    })
}

#[test]
#[ignore = "needs a GPU"]
fn two_percent_of_added_work_regresses_with_its_kernel_named() {
    let sandbox = gpu_sandbox();
    let measure_busy = |archive: &str| {
        let run = sandbox.run(&format!("--archive {archive} own_session")).exits(0);
        gpu_busy(first_row(&run))
    };
    let old = archive_for(&sandbox, BASE_MODEL);
    let old_busy = measure_busy(&old);

    // What a product costs depends on the GPU, so the width nearest to 2% is found by measuring.
    let mut candidates = Vec::new();
    for width in [4000, 8000, 12_000, 16_000] {
        let archive = archive_with_product(&sandbox, width);
        let change = measure_busy(&archive) / old_busy - 1.0;
        candidates.push((archive, change));
    }
    let (new, change) = nearest_change(&candidates, 0.02);
    println!("{new} of {candidates:.4?}");
    assert!(*change < 0.024, "`{new}` adds too much work to stand for a change of 2%");

    let mut caught = 0;
    for _ in 0..trials(10) {
        if blames_added_product(&compare(&sandbox, &old, new, FEWER_PROCESSES)) {
            caught += 1;
        }
    }
    assert_at_most_one_miss(caught, trials(10));
}

#[test]
#[ignore = "needs a GPU"]
fn a_fall_to_the_cpu_fails_whatever_the_times_are_allowed_to_be() {
    let sandbox = gpu_sandbox();
    let old = archive_for(&sandbox, BASE_MODEL);
    let variables = [("APP_MODEL", json!(sandbox.path(BASE_MODEL))), ("APP_ON_CPU", json!("1"))];
    write_archive(&sandbox, "cpu.zip", &variables);
    let run = compare(&sandbox, &old, "cpu.zip", UNTIMED).exits(3).says("fallen to the CPU");
    assert!(!run.stdout.contains("driver changed"));
}
