//! `--task generation`.

use serde_json::json;

use crate::support::decoder::{continuation, decoder};
use crate::support::*;

const TASK: &str = "--model m.onnx --task generation";

#[test]
fn the_cache_the_mask_and_the_positions_grow_with_each_token() {
    let sandbox = Sandbox::new();
    let prompt = [3_i64, 14, 15];
    sandbox.write("m.onnx", decoder("present.0.key").bytes());
    sandbox.write(
        "ids.npy",
        npy_of("<i8", false, &[1, 3], prompt.map(i64::to_le_bytes).as_flattened()),
    );
    let run = sandbox
        .cpu(&format!("{TASK} --input input_ids=ids.npy --tokens 12 --batch 1,2"))
        .exits(0)
        .says("12 of 12");
    for found in run.rows().iter().map(|row| &row["generation"]) {
        assert_eq!(found["tokens"], json!(continuation(&prompt, 12)));
        assert!(
            number(&found["first_token_ns"]) > 0.0
                && found["token_ns"].as_array().unwrap().len() == 11
        );
    }
    assert_eq!(
        sandbox.cpu(&format!("{TASK} --prompt 7")).exits(0).rows()[0]["generation"]["prompt"],
        7
    );
    let written =
        sandbox.cpu(&format!("{TASK} --value input_ids=3,14,15 --tokens 4 --batch 2")).exits(0);
    assert_eq!(written.rows()[0]["generation"]["tokens"], json!(continuation(&prompt, 4)));
    if cfg!(all(feature = "tensorrt-rtx", not(feature = "tensorrt"))) {
        sandbox.run(&format!("build {TASK} --backend tensorrt")).exits(0);
    }
}

/// A merged decoder whose steps after the prompt's have so many products more.
fn merged(further_products: usize) -> Vec<u8> {
    let branch = |name: &str, products: usize| {
        let mut net = Net::new().op("Identity", &["e"], &format!("{name}0"));
        for at in 0..products {
            net = net.op("MatMul", &[&format!("{name}{at}"), "w"], &format!("{name}{}", at + 1));
        }
        subgraph(name, net.output(&format!("{name}{products}"), Float32))
    };
    let branches = [branch("then_branch", further_products), branch("else_branch", 0)];
    let net = Net::new()
        .input("input_ids", Int64, "batch,new")
        .input("past_key_values.0.key", Float32, "batch,past,256")
        .input("use_cache_branch", Bool, "1")
        .random("table", &[64, 256], 1.0)
        .random("w", &[256, 256], 0.1)
        .op("Gather", &["table", "input_ids"], "e")
        .node(
            Node::new("Concat", &["past_key_values.0.key", "e"], "present.0.key")
                .with_int("axis", 1),
        )
        .node(with(Node::new("If", &["use_cache_branch"], "hidden"), branches))
        .random("head", &[256, 64], 0.1)
        .op("MatMul", &["hidden", "head"], "logits");
    net.output("logits", Float32).output("present.0.key", Float32).bytes()
}

#[test]
fn a_decoder_whose_further_tokens_get_slower_regresses_by_default() {
    let sandbox = Sandbox::new();
    sandbox.write("old.onnx", merged(0));
    sandbox.write("new.onnx", merged(300));
    let line =
        "compare old.onnx new.onnx --task generation --tokens 4 --threads 1 --limit p50=+1e9%";
    sandbox.cpu(line).exits(3).says("the limit is tokens-per-second=-25%");
}

#[test]
fn what_is_no_decoder_with_a_cache_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", decoder("present.0.value").bytes());
    sandbox.cpu(TASK).refuses(&["do not pair up", "`past_key_values.0.key`, `present.0.value`"]);
    sandbox.write("m.onnx", Net::dense(4, 1).bytes());
    sandbox.cpu(TASK).refuses(&["needs an input `input_ids"]);
    sandbox.cpu("--model m.onnx --tokens 5").refuses(&["add --task generation"]);
}
