//! The pull-request check on ResNet-50 in FP16 at batch 1.

use std::time::Instant;

use crate::harness::*;
use crate::support::*;

const BASE_MODEL: &str = "resnet50-half.onnx";
const FLAGS: &str = "--backend tensorrt --batch 1 --no-accuracy";

/// The result of one comparison's check of p50.
struct Outcome {
    verdict: String,
    change: f64,
}

/// An FP16 weight tensor of small positive numbers.
fn small_weights(name: &str, shape: &[usize]) -> TensorProto {
    let count: usize = shape.iter().product();
    // 0x1400 is the FP16 encoding of about 0.001.
    let bits: Vec<u16> = (0..count).map(|index| 0x1400 + (index % 251) as u16).collect();
    let tensor = trtbench_runtime::Tensor::new(shape, &bits).unwrap();
    TensorProto { data_type: Some(Float16.onnx()), ..TensorProto::new(name, &tensor) }
}

/// Writes ResNet-50 with an added layer `head` of `width` outputs, and returns the file's name.
fn with_head(sandbox: &Sandbox, width: usize) -> String {
    let mut model = Model::read(&sandbox.path(BASE_MODEL)).unwrap();
    model.graph.initializer.push(small_weights("head.weights", &[1000, width]));
    model.graph.node.push(Node::new("MatMul", &["y", "head.weights"], "head"));
    model.graph.output = Net::new().output("head", Float16).graph.output;
    let file = format!("head-{width}.onnx");
    model.write(&sandbox.path(&file), None).unwrap();
    file
}

/// Writes ResNet-50 with another number of classes, and returns the file's name.
///
/// The model's time grows about linearly with that number.
fn with_classes(sandbox: &Sandbox, classes: usize) -> String {
    let mut model = Model::read(&sandbox.path(BASE_MODEL)).unwrap();
    for (name, shape) in [("fc.weight", vec![classes, 2048]), ("fc.bias", vec![classes])] {
        let weights = model.graph.initializer.iter_mut().find(|tensor| tensor.name == name);
        *weights.unwrap() = small_weights(name, &shape);
    }
    model.graph.output = Net::new().output("y", Float16).graph.output;
    let file = format!("classes-{classes}.onnx");
    model.write(&sandbox.path(&file), None).unwrap();
    file
}

/// The arguments of `compare` that hold `new_model` to within 0.5% of ResNet-50's time.
fn against_resnet50(new_model: &str) -> String {
    format!("{BASE_MODEL} {new_model} {FLAGS} --limit p50=+0.5%")
}

/// Reads and prints the outcome of a comparison that took `seconds`.
fn read_outcome(run: &Run, seconds: f64) -> Outcome {
    let row = first_row(run);
    let check = &row["comparison"]["checks"][0];
    let verdict = text(&check["verdict"]);
    assert_eq!(check["metric"], "p50", "{}", run.stdout);
    assert_eq!(row["comparison"]["verdict"], verdict, "{}", run.stdout);

    let change = number(&check["change"]);
    println!(
        "{verdict} {:+.3}% ({:+.3} to {:+.3}%) in {seconds:.1} s, {} processes, disturbed: {}",
        change * 100.0,
        number(&check["interval"][0]) * 100.0,
        number(&check["interval"][1]) * 100.0,
        items(&row["processes"]).len(),
        row["disturbance"]
    );
    Outcome { verdict: verdict.to_owned(), change }
}

/// Runs `compare` with these arguments `count` times, and limits the median time that it takes.
fn compare_repeatedly(
    sandbox: &Sandbox,
    arguments: &str,
    count: usize,
    max_median_seconds: f64,
) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    let mut durations = Vec::new();
    for _ in 0..count {
        let start = Instant::now();
        let run = sandbox.run(&format!("compare {arguments}"));
        let seconds = start.elapsed().as_secs_f64();
        outcomes.push(read_outcome(&run, seconds));
        durations.push(seconds);
    }
    let median_seconds = median(&durations);
    println!("median {median_seconds:.1} s");
    assert!(median_seconds <= max_median_seconds);
    outcomes
}

fn count_verdict(outcomes: &[Outcome], verdict: &str) -> usize {
    outcomes.iter().filter(|outcome| outcome.verdict == verdict).count()
}

#[test]
#[ignore = "needs a GPU"]
fn identical_sides_raise_no_alarm() {
    let sandbox = gpu_sandbox();
    // This run fills the caches.
    sandbox.run(&format!("{RESNET50} --quick")).exits(0);
    let outcomes = compare_repeatedly(&sandbox, &against_resnet50(BASE_MODEL), trials(20), 10.0);
    let unchanged = count_verdict(&outcomes, "unchanged");
    assert_eq!(unchanged + count_verdict(&outcomes, "inconclusive"), outcomes.len());
    assert_at_most_one_miss(unchanged, outcomes.len());
}

#[test]
#[ignore = "needs a GPU"]
fn identical_sides_of_a_tiny_and_of_a_large_model_are_unchanged_and_soon() {
    let sandbox = gpu_sandbox();
    sandbox.write("digits.onnx", include_bytes!("../../examples/quickstart/models/digits.onnx"));
    for (model, flags, max_seconds) in [
        ("digits.onnx", "--backend tensorrt --precision fp16 --batch 1", 10.0),
        (BASE_MODEL, "--backend tensorrt --no-accuracy --batch 128", 15.0),
    ] {
        sandbox.run(&format!("--model {model} {flags} --quick")).exits(0);
        let arguments = format!("{model} {model} {flags} --limit outputs=0%");
        let outcomes = compare_repeatedly(&sandbox, &arguments, trials(10), max_seconds);
        assert_eq!(count_verdict(&outcomes, "unchanged"), trials(10));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_slowdown_of_1_percent_is_caught() {
    let sandbox = gpu_sandbox();
    // What a layer costs depends on the GPU, so the model nearest to 1% is found by measuring.
    let models = [3000, 4000, 5000].map(|classes| with_classes(&sandbox, classes));
    let line = format!("{RESNET50} --model {} --processes 12", models.join(" --model "));
    let run = sandbox.run(&line).exits(0);
    let (base_row, slower_rows) = expect_rows(&run, 4).split_first().unwrap();
    let changes = slower_rows.iter().map(|row| p50(row) / p50(base_row) - 1.0);
    let candidates: Vec<(String, f64)> = models.into_iter().zip(changes).collect();
    let (model, _) = nearest_change(&candidates, 0.01);
    println!("{model} of {candidates:.4?}");

    let outcomes = compare_repeatedly(&sandbox, &against_resnet50(model), trials(20), 10.0);
    let changes: Vec<f64> = outcomes.iter().map(|outcome| outcome.change).collect();
    let change = median(&changes);
    println!("median change {change:.4}");
    assert!(change < 0.012, "`{model}` is too slow to stand for a change of 1%");
    assert_at_most_one_miss(count_verdict(&outcomes, "regressed"), outcomes.len());
}

#[test]
#[ignore = "needs a GPU, and git"]
fn bisect_finds_a_slowdown_of_2_percent() {
    const FIRST_SLOW_COMMIT: usize = 6;
    let sandbox = gpu_sandbox();
    let slower_model = with_classes(&sandbox, 5000);
    let mut commits = Vec::new();
    for index in 0..=16 {
        let model = if index < FIRST_SLOW_COMMIT { BASE_MODEL } else { &slower_model };
        sandbox.write("repository/m.onnx", std::fs::read(sandbox.path(model)).unwrap());
        sandbox.write("repository/step", index.to_string());
        sandbox.commit("repository");
        commits.push(sandbox.git("-C repository rev-parse HEAD")[..8].to_owned());
    }

    let mut command = sandbox.command(&format!("bisect {} --model m.onnx {FLAGS}", commits[0]));
    let start = Instant::now();
    let run = sandbox.finish(command.current_dir(sandbox.path("repository")));
    println!("{}{}in {:.0?}", run.stderr, run.stdout, start.elapsed());
    run.exits(3).says(&format!("breaks a limit is {}", commits[FIRST_SLOW_COMMIT]));
}

#[test]
#[ignore = "needs a GPU"]
fn a_neighbour_that_works_in_bursts_causes_no_regression() {
    let sandbox = gpu_sandbox();
    let burst = "x = torch.ones(4096, 4096, device='cuda').half()
end = time.time() + random.uniform(0.05, 0.4)
while time.time() < end:
    x @ x
    torch.cuda.synchronize()
time.sleep(random.uniform(0.1, 0.8))";
    let _neighbour = Neighbour::start(&sandbox, burst);
    let mut noticed = 0;
    for _ in 0..trials(5) {
        let outcomes = compare_repeatedly(&sandbox, &against_resnet50(BASE_MODEL), 1, 70.0);
        assert_eq!(count_verdict(&outcomes, "regressed"), 0);
        if sandbox.read("trtbench-out/results.json").contains("they were measured again") {
            noticed += 1;
        }
    }
    // All rounds of a comparison can fall between two bursts, so only most must notice one.
    assert!(2 * noticed > trials(5), "only {noticed} comparisons noticed the neighbour");
}

#[test]
#[ignore = "needs a GPU"]
fn the_layer_that_was_made_heavier_is_named_first() {
    let sandbox = gpu_sandbox();
    let light = with_head(&sandbox, 1000);
    let heavy = with_head(&sandbox, 32_000);
    let flags = "--backend tensorrt,ort-cuda --batch 1 --no-accuracy --processes 3";
    let run = run_and_print(&sandbox, &format!("compare {light} {heavy} {flags}")).exits(3);
    save_results(&run, "regression");
    for row in rows_of_both_backends(&run) {
        let first_layer = text(&row["comparison"]["layers"][0]["name"]);
        assert!(first_layer.contains("head"), "{}: {first_layer}", row["id"]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_stored_baseline_holds_and_is_refused_for_another_launch_mode() {
    let sandbox = gpu_sandbox();
    let measure = |flags: &str| sandbox.run(&format!("{RESNET50} {flags}"));
    measure("--save-baseline main").exits(0);
    std::fs::copy(sandbox.path(".trtbench/baselines/main.json"), kit("baseline.json")).unwrap();
    measure("--baseline main --limit memory=+1%").exits(0).says("unchanged");
    measure("--baseline main --launch stream --processes 1 --quick")
        .refuses(&["launch mode changed from graph to stream"]);
}
