//! Detectors whose boxes and scores are in separate outputs.

use serde_json::json;

use crate::support::*;

#[test]
fn each_item_of_a_batch_is_scored_from_two_outputs() {
    let sandbox = Sandbox::new();
    let net = Net::new().input("where", Float32, "N,3,4").input("what", Float32, "N,3,3");
    let net = net.op("Identity", &["what"], "logits").op("Identity", &["where"], "pred_boxes");
    sandbox.write("m.onnx", net.output("logits", Float32).output("pred_boxes", Float32).bytes());
    // The first query of each image has an object, and the last image's is of the wrong class.
    let nothing = [-4.0, -4.0, 6.0];
    let logits = [[6.0, -4.0, -4.0], [-4.0, 6.0, -4.0], [-4.0, 5.0, -4.0]]
        .map(|object| [object, nothing, nothing].concat());
    sandbox.write("what.npy", npy(&[3, 3, 3], &logits.concat()));
    sandbox.write("where.npy", npy(&[3, 3, 4], &[16.0; 36]));
    let label = |image, category| json!({"image_id": image, "category_id": category, "bbox": [8, 8, 16, 16]});
    let labels = json!({
        "images": [{"id": 0}, {"id": 1}, {"id": 2}],
        "annotations": [label(0, 1), label(1, 2), label(2, 1)],
        "categories": [{"id": 1}, {"id": 2}],
    });
    sandbox.write("boxes.json", labels.to_string());

    let line = "--model m.onnx --input where=where.npy --input what=what.npy --batch 2";
    let run = sandbox.cpu(&format!("{line} --labels boxes.json")).exits(0);
    let map = number(&run.rows()[0]["accuracy"]["metrics"]["map"]);
    assert!((map - (1.0 + 51.0 / 101.0) / 2.0).abs() < 1e-3, "{map}");
    let run = sandbox.cpu(&format!("{line} --task detection")).exits(0);
    assert_eq!(number(&run.rows()[0]["accuracy"]["metrics"]["map_agreement"]), 1.0);
}

#[test]
fn a_quantised_detector_with_misplaced_boxes_fails_with_no_task_and_no_telling_name() {
    let sandbox = Sandbox::new();
    let detector = |tenths: i8| {
        (Net::new().input("where", Float32, "N,3,4").input("what", Float32, "N,3,3"))
            .constant("stored", &[4], &[tenths, tenths, 0, 0])
            .constant("tenth", &[], &[0.1_f32])
            .op("DequantizeLinear", &["stored", "tenth"], "shift")
            .op("Add", &["where", "shift"], "output_1")
            .op("Identity", &["what"], "output_0")
            .output("output_0", Float32)
            .output("output_1", Float32)
    };
    sandbox.write("original.onnx", detector(0).bytes());
    let logits = [[6.0, -4.0, -4.0], [-4.0, -4.0, 6.0], [-4.0, -4.0, 6.0]];
    sandbox.write("what.npy", npy(&[1, 3, 3], &logits.concat()));
    sandbox.write("where.npy", npy(&[1, 3, 4], &[40.0, 40.0, 10.0, 10.0].repeat(3)));
    let line = "--model m.onnx --reference-model original.onnx --input where=where.npy --input what=what.npy";

    sandbox.write("m.onnx", detector(1).bytes());
    sandbox.cpu(line).exits(0);
    // The boxes move by 3% of their values, which leaves them an overlap of 0.63.
    sandbox.write("m.onnx", detector(12).bytes());
    sandbox.cpu(line).exits(3).says("against the reference's own detections");
    sandbox.cpu(&format!("{line} --tolerance 10%")).exits(3);
    sandbox.cpu(&format!("{line} --judge output_1=ignore")).exits(0);
}
