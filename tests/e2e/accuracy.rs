//! Outputs against their reference, and the task metrics.

use crate::support::*;

/// Passes its input on, so that the input file holds the logits.
fn classifier(logits: &[f32]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "m.onnx",
        Net::new()
            .input("x", Float32, "N,3")
            .op("Identity", &["x"], "y")
            .output("y", Float32)
            .bytes(),
    );
    sandbox.write("x.npy", npy(&[logits.len() / 3, 3], logits));
    sandbox
}

#[test]
fn each_kind_of_difference_is_its_own_outcome_and_exits_with_3() {
    let sandbox = classifier(&[10.0, 12.0, 8.0]);
    let cases = [
        // The logits of another image, with a cosine of 0.97.
        (npy(&[1, 3], &[10.0, 9.0, 11.0]), "values-differ"),
        (npy(&[1, 3], &[10.0, 12.0, f32::NAN]), "values-differ"),
        (npy(&[1, 2], &[10.0, 12.0]), "shape-differs"),
        (npy_of("<i4", false, &[1, 3], &[0; 12]), "type-differs"),
    ];
    for (reference, outcome) in cases {
        sandbox.write("y.npy", reference);
        let run = sandbox
            .cpu("--model m.onnx --input x.npy --reference y.npy --tolerance 10%")
            .exits(3)
            .says("output `y`");
        assert_eq!(run.rows()[0]["accuracy"]["outputs"][0]["outcome"], outcome);
    }
}

#[test]
fn top_1_counts_each_labelled_item_once() {
    let sandbox = classifier(&[1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0, 1.0, 0.0, 0.0]);
    sandbox.write("labels.txt", "\u{feff}label\r\n2\r\n1\r\n2\r\n0\r\n");
    let run = sandbox
        .cpu("--model m.onnx --input x.npy --labels labels.txt --batch 1,3")
        .exits(0)
        .says("top1 0.7500 0.7500 1.0000");
    assert!(run.rows().iter().all(|row| row["accuracy"]["metrics"]["top1"] == 0.75));
    sandbox.write("labels.txt", "1\n2\n");
    sandbox
        .cpu("--model m.onnx --input x.npy --labels labels.txt")
        .refuses(&["2 labels, but 4 input items"]);
}

#[test]
fn a_body_calibrates_from_an_iterator_and_computes_its_own_metric() {
    let run = Sandbox::new().in_workspace("calibrated -p faults --bench bodies --quick").exits(0);
    let accuracy = &run.rows()[0]["accuracy"];
    assert!(
        accuracy["not_meaningful"].is_null()
            && (1e-6..1.0).contains(&number(&accuracy["metrics"]["first_gap"]))
    );
}

#[test]
fn named_labels_follow_their_files_in_any_order() {
    let sandbox = classifier(&[0.0; 3]);
    sandbox.write("set/a.npy", npy(&[3], &[1.0, 0.0, 0.0]));
    sandbox.write("set/b.npy", npy(&[3], &[0.0, 0.0, 1.0]));
    let run = |labels: &str| {
        sandbox.write("labels.csv", labels);
        sandbox.cpu("--model m.onnx --input set --labels labels.csv")
    };
    assert_eq!(run("b.jpg,2\na.jpg,0").exits(0).rows()[0]["accuracy"]["metrics"]["top1"], 1.0);
    run("a.npy,0\nc.npy,2").refuses(&["no label for the input `b.npy`"]);
    run("cat/a.npy,0\ndog/a.npy,2").refuses(&["`a` stands for two items"]);
}

#[test]
fn an_accuracy_flag_wins_over_an_option_that_skips_the_check() {
    let sandbox = classifier(&[1.0, 2.0, 3.0]);
    sandbox.write("zoo/m.onnx", std::fs::read(sandbox.path("m.onnx")).unwrap());
    sandbox.write("zoo/trtbench.toml", "no-accuracy = true");
    assert!(sandbox.cpu("--model zoo").exits(0).rows()[0]["accuracy"].is_null());
    assert_eq!(drift(&sandbox.cpu("--model zoo --tolerance 1%").exits(0).rows()[0]), 0.0);
}
