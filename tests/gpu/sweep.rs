//! Many architectures on both GPU backends, and `tensorrt-py` beside `tensorrt`.

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde_json::Value;

use crate::support::*;
use crate::{architectures, keep, on_gpu, shown};

const SIDE_BY_SIDE: usize = 9;
const TRAINED: [&str; 8] = [
    "resnet18",
    "magika",
    "ocr-detect",
    "ocr-turn",
    "orientation",
    "speech-embedding",
    "dnsmos",
    "basic-pitch",
];

/// `None` for a fault of ours, or one with no cause.
fn ending(row: &Value) -> Option<&'static str> {
    let outputs = || row["accuracy"]["outputs"].as_array().into_iter().flatten();
    match row["status"].as_str()? {
        "ok" if outputs().all(|it| it["outcome"] == "same") => Some("passes"),
        "ok" => Some("is over its tolerance"),
        _ if row["error_code"] == "nothing-to-convert" => (row["error"].to_string())
            .contains("the backend lacks the operator")
            .then_some("has no operator that the backend has in that type"),
        _ => (row["error_code"] == "refused").then_some("is refused by the library"),
    }
}

/// Each model has a run of its own, so that they share the card.
#[test]
#[ignore = "needs a GPU and the files of tests/python/published.py"]
fn no_architecture_crashes_alone_or_side_by_side() {
    let exported = files::sorted_entries(&architectures())
        .unwrap()
        .into_iter()
        .filter(|it| files::extension(it) == "onnx");
    let models: Vec<(String, String)> = (exported
        .map(|it| (files::name(&it), it.display().to_string())))
    .chain(
        TRAINED.map(|name| (name.to_owned(), format!("{name}/model.onnx --input {name}/inputs"))),
    )
    .collect();
    assert!(models.len() >= 25);
    let measure = |(name, flags): &(String, String)| {
        let mut sandbox = on_gpu();
        sandbox.env.push(("TRTBENCH_LOCK_DIR", sandbox.path("").into()));
        let matrix =
            "--backend tensorrt,ort-cuda --precision native,fp16,bf16 --warmup 2 --iterations 10";
        let run = shown(&sandbox, &format!("--model {flags} {matrix}"));
        keep(&run, &format!("sweep-{name}"));
        run.rows().to_vec()
    };
    let waiting = Mutex::new(models.iter());
    let next = || waiting.lock().unwrap().next();
    let rows: Vec<Value> = std::thread::scope(|scope| {
        let work = || std::iter::from_fn(next).flat_map(measure).collect::<Vec<_>>();
        let threads = [(); SIDE_BY_SIDE].map(|()| scope.spawn(work));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let mut counts = BTreeMap::<_, usize>::new();
    for row in &rows {
        *counts
            .entry((row["backend"].to_string(), row["precision"].to_string(), ending(row)))
            .or_default() += 1;
    }
    println!("{counts:#?}");
    assert!(rows.iter().all(|row| ending(row).is_some()));
    // What a backend is known to lack takes no second build.
    let says = |row: &Value, text| row["warnings"].to_string().contains(text);
    assert!(!rows.iter().any(|row| says(row, "`Clip` had to stay")));
    assert!(!rows.iter().any(|row| row["precision"] == "fp16" && says(row, "such as `Clip")));
}

#[test]
#[ignore = "needs a GPU"]
fn the_python_binding_runs_what_the_native_backend_does() {
    let (sandbox, both) = (on_gpu(), "--backend tensorrt,tensorrt-py");
    let flags = "--precision fp16 --batch 1 --backend tensorrt-py";
    let run = shown(&sandbox, &format!("--model resnet50.onnx {flags} --profile-layers")).exits(0);
    let row = &run.rows()[0];
    let layers: f64 =
        row["layers"].as_array().unwrap().iter().map(|it| number(&it["time_ns"])).sum();
    assert!(
        row["launch"] == "graph" && row["gated"] == true && (layers / p50(row) - 1.0).abs() < 0.05
    );
    let range = "--min-shape input_ids:1x32 --max-shape input_ids:1x128 --dim sequence=32,128";
    let run = shown(&sandbox, &format!("--model bert.onnx {flags} {range}")).exits(0);
    assert_eq!(run.rows()[0]["engine"]["key"], run.rows()[1]["engine"]["key"]);
    sandbox
        .run("build --model resnet50-half.onnx --backend tensorrt --batch 1 --out m.plan")
        .exits(0);
    let run = shown(&sandbox, &format!("--engine m.plan {both} --processes 6")).exits(0);
    let ratio = p50(&run.rows()[1]) / p50(&run.rows()[0]);
    sandbox.run("build --model resnet50-half.onnx --backend tensorrt --batch 1 --target-gpu 12.0 --out other.plan").exits(0);
    sandbox.run("--engine other.plan --backend tensorrt-py").refuses(&["compute capability 12.0"]);
    println!("tensorrt-py takes {ratio:.4} times as long");
    assert!((ratio - 1.0).abs() <= 0.005);
}
