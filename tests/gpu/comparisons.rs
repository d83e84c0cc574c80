//! The pull-request gate on ResNet-50 FP16 at batch 1.

use std::time::Instant;

use crate::support::*;
use crate::{beside, keep, on_gpu, shown, trials};

const BASE: &str = "resnet50-half.onnx";
const FLAGS: &str = "--backend tensorrt --batch 1 --no-accuracy";

/// Each is a small positive FP16 number.
fn small_weights(name: &str, shape: &[usize]) -> TensorProto {
    let bits = (0..shape.iter().product()).map(|at| 0x1400 + (at % 251) as u16);
    let tensor = trtbench_runtime::Tensor::new(shape, &bits.collect::<Vec<_>>()).unwrap();
    TensorProto { data_type: Some(Float16.onnx()), ..TensorProto::new(name, &tensor) }
}

/// Writes the model with one more layer, `head`, of this many outputs.
fn with_head(sandbox: &Sandbox, width: usize) -> String {
    let (mut model, name) =
        (Model::read(&sandbox.path(BASE)).unwrap(), format!("head-{width}.onnx"));
    model.graph.initializer.push(small_weights("head.weights", &[1000, width]));
    model.graph.node.push(Node::new("MatMul", &["y", "head.weights"], "head"));
    model.graph.output = Net::new().output("head", Float16).graph.output;
    model.write(&sandbox.path(&name), None).unwrap();
    name
}

/// Writes the model with this many classes, which cost time in about equal steps.
fn with_classes(sandbox: &Sandbox, classes: usize) -> String {
    let (mut model, name) =
        (Model::read(&sandbox.path(BASE)).unwrap(), format!("classes-{classes}.onnx"));
    for (name, shape) in [("fc.weight", &[classes, 2048][..]), ("fc.bias", &[classes])] {
        let old = model.graph.initializer.iter_mut().find(|it| it.name == name).unwrap();
        *old = small_weights(name, shape);
    }
    model.graph.output = Net::new().output("y", Float16).graph.output;
    model.write(&sandbox.path(&name), None).unwrap();
    name
}

/// Compares `new` with ResNet-50 at batch 1.
fn compare(sandbox: &Sandbox, new: &str, count: usize, longest: f64) -> Vec<(String, f64)> {
    repeat(sandbox, &format!("{BASE} {new} {FLAGS} --limit p50=+0.5%"), count, longest)
}

/// Each comparison's verdict and change. It prints them, and asserts on the median time.
fn repeat(sandbox: &Sandbox, sides: &str, count: usize, longest: f64) -> Vec<(String, f64)> {
    let mut seconds = Vec::new();
    let once = |_| {
        let began = Instant::now();
        let run = sandbox.run(&format!("compare {sides}"));
        let (took, row) = (*seconds.push_mut(began.elapsed().as_secs_f64()), &run.rows()[0]);
        let check = &row["comparison"]["checks"][0];
        assert!(
            check["metric"] == "p50" && check["verdict"] == row["comparison"]["verdict"],
            "{}",
            run.stdout
        );
        let percent = [&check["change"], &check["interval"][0], &check["interval"][1]]
            .map(|it| number(it) * 100.0);
        println!(
            "{} {percent:+.3?}% in {took:.1} s, {} processes, disturbed: {}",
            check["verdict"],
            row["processes"].as_array().unwrap().len(),
            row["disturbance"]
        );
        (check["verdict"].as_str().unwrap().to_owned(), number(&check["change"]))
    };
    let verdicts = (0..count).map(once).collect();
    let median = stats::median(seconds).unwrap();
    println!("median {median:.1} s");
    assert!(median <= longest);
    verdicts
}

fn count(verdicts: &[(String, f64)], verdict: &str) -> usize {
    verdicts.iter().filter(|it| it.0 == verdict).count()
}

#[test]
#[ignore = "needs a GPU"]
fn identical_sides_raise_no_alarm() {
    let sandbox = on_gpu();
    sandbox.run(&format!("--model {BASE} {FLAGS} --quick")).exits(0);
    let verdicts = compare(&sandbox, BASE, trials(20), 10.0);
    assert!(
        count(&verdicts, "regressed") + count(&verdicts, "improved") == 0
            && count(&verdicts, "inconclusive") <= 1
    );
}

#[test]
#[ignore = "needs a GPU"]
fn identical_sides_of_a_tiny_and_of_a_large_model_are_unchanged_and_soon() {
    let sandbox = on_gpu();
    sandbox.write("digits.onnx", include_bytes!("../../examples/quickstart/models/digits.onnx"));
    for (model, flags, longest) in [
        ("digits.onnx", "--precision fp16 --batch 1", 10.0),
        (BASE, "--no-accuracy --batch 128", 15.0),
    ] {
        let flags = format!("--backend tensorrt {flags}");
        sandbox.run(&format!("--model {model} {flags} --quick")).exits(0);
        let verdicts = repeat(
            &sandbox,
            &format!("{model} {model} {flags} --limit outputs=0%"),
            trials(10),
            longest,
        );
        assert_eq!(count(&verdicts, "unchanged"), trials(10));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_slowdown_of_1_percent_is_caught() {
    let sandbox = on_gpu();
    // What a layer costs depends on the GPU, so the one nearest to 1% is found by measuring.
    let names = [3000, 4000, 5000].map(|classes| with_classes(&sandbox, classes));
    let run = sandbox
        .run(&format!("--model {BASE} --model {} {FLAGS} --processes 12", names.join(" --model ")))
        .exits(0);
    let changes: Vec<f64> =
        run.rows()[1..].iter().map(|row| p50(row) / p50(&run.rows()[0]) - 1.0).collect();
    let (name, _) = names
        .iter()
        .zip(&changes)
        .min_by(|a, b| (a.1 - 0.01).abs().total_cmp(&(b.1 - 0.01).abs()))
        .unwrap();
    println!("{name} of {changes:.4?}");
    let verdicts = compare(&sandbox, name, trials(20), 10.0);
    let change = stats::median(verdicts.iter().map(|it| it.1)).unwrap();
    println!("median change {change:.4}");
    assert!(change < 0.012, "this variant is too slow to stand for 1%");
    assert!(count(&verdicts, "regressed") + 1 >= trials(20));
}

#[test]
#[ignore = "needs a GPU, and git"]
fn bisect_finds_a_slowdown_of_2_percent() {
    let sandbox = on_gpu();
    let slower = with_classes(&sandbox, 5000);
    let commit = |at: usize| {
        let model = sandbox.path(if at < 6 { BASE } else { &slower });
        sandbox.write("repository/m.onnx", std::fs::read(model).unwrap());
        sandbox.write("repository/step", at.to_string());
        sandbox.commit("repository");
        sandbox.git("-C repository rev-parse HEAD")[..8].to_owned()
    };
    let commits: Vec<String> = (0..=16).map(commit).collect();
    let mut command = sandbox.command(&format!("bisect {} --model m.onnx {FLAGS}", commits[0]));
    let began = Instant::now();
    let run = sandbox.finish(command.current_dir(sandbox.path("repository")));
    println!("{}{}in {:.0?}", run.stderr, run.stdout, began.elapsed());
    run.exits(3).says(&format!("breaks a limit is {}", commits[6]));
}

#[test]
#[ignore = "needs a GPU"]
fn a_neighbour_that_works_in_bursts_causes_no_regression() {
    let sandbox = on_gpu();
    let burst = "x, end = torch.ones(4096, 4096, device='cuda').half(), time.time() + random.uniform(0.05, 0.4)
while time.time() < end:
    x @ x
    torch.cuda.synchronize()
time.sleep(random.uniform(0.1, 0.8))";
    let is_noticed = |_: &usize| {
        assert_eq!(count(&compare(&sandbox, BASE, 1, 70.0), "regressed"), 0);
        sandbox.read("trtbench-out/results.json").contains("they were measured again")
    };
    // All rounds of one comparison can fall between the bursts.
    let noticed = beside(&sandbox, burst, || (0..trials(5)).filter(is_noticed).count());
    assert!(2 * noticed > trials(5), "{noticed}");
}

#[test]
#[ignore = "needs a GPU"]
fn the_layer_that_was_made_heavier_is_named_first() {
    let sandbox = on_gpu();
    let [light, heavy] = [1000, 32_000].map(|width| with_head(&sandbox, width));
    let run = shown(&sandbox, &format!("compare {light} {heavy} --backend tensorrt,ort-cuda --batch 1 --no-accuracy --processes 3")).exits(3);
    keep(&run, "regression");
    assert!(
        run.rows()
            .iter()
            .all(|row| row["comparison"]["layers"][0]["name"].as_str().unwrap().contains("head"))
    );
}

#[test]
#[ignore = "needs a GPU"]
fn a_stored_baseline_holds_and_is_refused_for_another_launch_mode() {
    let sandbox = on_gpu();
    let run = |more: &str| sandbox.run(&format!("--model {BASE} {FLAGS} {more}"));
    run("--save-baseline main").exits(0);
    std::fs::copy(sandbox.path(".trtbench/baselines/main.json"), crate::kit("baseline.json"))
        .unwrap();
    run("--baseline main --limit memory=+1%").exits(0).says("unchanged");
    run("--baseline main --launch stream --processes 1 --quick")
        .refuses(&["launch mode changed from graph to stream"]);
}
