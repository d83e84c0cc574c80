//! Sentences in a text file, through the model's tokenizer.

use serde_json::json;

use crate::support::*;

/// Writes a tokenizer that puts `[CLS]` first, and that would cut a sentence after two tokens.
fn write_tokenizer(sandbox: &Sandbox, path: &str, id_of_cat: u32) {
    let first = json!({"SpecialToken": {"id": "[CLS]", "type_id": 0}});
    let sentence = |id: &str| json!({"Sequence": {"id": id, "type_id": 0}});
    let vocabulary =
        json!({"[UNK]": 0, "[PAD]": 1, "[CLS]": 2, "a": 3, "cät": id_of_cat, "sat": 5});
    let tokenizer = json!({
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [first, sentence("A")],
            "pair": [first, sentence("A"), sentence("B")],
            "special_tokens": {"[CLS]": {"id": "[CLS]", "ids": [2], "tokens": ["[CLS]"]}},
        },
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    });
    sandbox.write(path, tokenizer.to_string());
}

/// A model whose output has one decimal digit for each input: position, type, mask and id.
fn sandbox(dims: &str) -> Sandbox {
    let mut net = Net::new();
    let names = ["input_ids", "attention_mask", "token_type_ids", "position_ids"];
    for (name, weight) in names.into_iter().zip([1_f32, 10.0, 100.0, 1000.0]) {
        let [float, factor, digit] =
            ["float", "factor", "digit"].map(|part| format!("{name}.{part}"));
        net = net.input(name, Int64, dims).cast(name, Float32, &float);
        net = net.constant(&factor, &[], &[weight]).op("Mul", &[&float, &factor], &digit);
    }
    let digits = names.map(|name| format!("{name}.digit"));
    let net = net.op("Sum", &digits.each_ref().map(String::as_str), "y").output("y", Float32);
    let sandbox = Sandbox::new();
    sandbox.write("onnx/m.onnx", net.bytes());
    write_tokenizer(&sandbox, "tokenizer.json", 4);
    sandbox.write("s.txt", "\u{feff}a cät sat\r\n\r\nsat\r\n");
    sandbox
}

const MODEL: &str = "--model onnx/m.onnx --input s.txt";
const LONG: [f32; 4] = [12.0, 1013.0, 2014.0, 3015.0];
const SHORT_PADDED: [f32; 4] = [12.0, 1015.0, 1.0, 1.0];

#[test]
fn sentences_run_at_their_own_lengths_or_are_padded_for_a_batch() {
    let sandbox = sandbox("batch,length");
    sandbox.write("own/0.npy", npy(&[1, 4], &LONG));
    sandbox.write("own/1.npy", npy(&[1, 2], &SHORT_PADDED[..2]));
    sandbox.write("padded.npy", npy(&[2, 4], &[LONG, SHORT_PADDED].concat()));
    for flags in ["--reference own", "--batch 2 --reference padded.npy"] {
        assert_eq!(drift(&sandbox.cpu(&format!("{MODEL} {flags}")).exits(0).rows()[0]), 0.0);
    }
    write_tokenizer(&sandbox, "tokenizer.json", 6);
    assert!(
        drift(&sandbox.cpu(&format!("{MODEL} --reference own --tolerance 9%")).rows()[0]) > 0.0
    );
}

const JOINED: &str = "--max-batch 3 --max-wait 5ms --rate 2000 --duration 20ms";

/// Writes a model whose output `mean` is the mean of `summed` over the real tokens. `kept` is the ids
/// without the padding, and `not_pad` is zero exactly at the id of `[PAD]`.
fn write_pooler(sandbox: &Sandbox, summed: &str) {
    let mut net = Net::new().constant("one", &[], &[1_f32]).constant("axis", &[1], &[1_i64]);
    for (name, float) in [("input_ids", "ids"), ("attention_mask", "mask")] {
        net = net.input(name, Int64, "batch,length").cast(name, Float32, float);
    }
    let net = net.op("Mul", &["ids", "mask"], "kept").op("Sub", &["ids", "one"], "not_pad");
    let net = net.op("ReduceSum", &[summed, "axis"], "sum");
    let net = net.op("ReduceSum", &["mask", "axis"], "count").op("Div", &["sum", "count"], "mean");
    let net = net.op("Transpose", &["kept"], "tokens").output("tokens", Float32);
    sandbox.write("onnx/m.onnx", net.output("mean", Float32).bytes());
}

#[test]
fn joined_sentences_are_padded_with_the_pad_id_and_held_to_their_own_references() {
    let sandbox = sandbox("batch,length");
    sandbox.write("s.txt", "a\nsat\ncät\na cät sat\nsat sat a\ncät a a\na sat\n");
    let line = format!("{MODEL} {JOINED}");
    for (summed, side) in [("kept", "right"), ("not_pad", "right"), ("kept", "left")] {
        sandbox.write("tokenizer_config.json", json!({"padding_side": side}).to_string());
        write_pooler(&sandbox, summed);
        let run = sandbox.cpu(&line).exits(0);
        let row = &run.rows()[0];
        assert!(number(&row["served"][0]["mean_batch"]) > 1.0, "{row}");
        assert_eq!(row["inputs"][0]["shape"], json!([1, 2]));
        let outputs = row["accuracy"]["outputs"].as_array().unwrap();
        assert!(outputs.iter().all(|output| output["outcome"] == "same"), "{outputs:?}");
    }
    write_pooler(&sandbox, "ids");
    sandbox.cpu(&line).exits(3).says("in a batch of 3 requests").says("whose mask is 0");

    let net = Net::new().input("input_ids", Int64, "batch,length").cast("input_ids", Float32, "y");
    sandbox.write("onnx/m.onnx", net.output("y", Float32).bytes());
    sandbox.cpu(&line).refuses(&["no mask", "`attention_mask`"]);
    sandbox.cpu(&format!("{line} --dim length=4")).exits(0);
}

#[test]
fn a_fixed_length_pads_and_never_cuts() {
    let sandbox = sandbox("4,batch");
    let columns: Vec<f32> = (0..4).flat_map(|at| [LONG[at], SHORT_PADDED[at]]).collect();
    sandbox.write("y.npy", npy(&[4, 2], &columns));
    let run = sandbox.cpu(&format!("{MODEL} --batch 2 --reference y.npy")).exits(0);
    assert_eq!(drift(&run.rows()[0]), 0.0);
    sandbox.write("s.txt", "a\n\na cät sat sat\n");
    sandbox.cpu(MODEL).refuses(&["line 3 of `s.txt` has 5 tokens", "at most 4"]);
}

#[test]
fn what_cannot_be_tokenized_is_named() {
    let sandbox = sandbox("batch,length");
    sandbox.write("tokenizer_config.json", r#"{"model_max_length": 3}"#);
    sandbox.cpu(MODEL).refuses(&["line 1 of `s.txt`", "at most 3"]);
    sandbox.cpu(&format!("{MODEL} --tokenizer s.txt")).refuses(&["cannot use the tokenizer"]);
    sandbox.write("s.txt", "\n");
    sandbox.cpu(MODEL).refuses(&["the file is empty"]);
    std::fs::remove_file(sandbox.path("tokenizer.json")).unwrap();
    sandbox.cpu(MODEL).refuses(&["no `tokenizer.json`", "--tokenizer"]);
}

#[test]
fn sentences_calibrate_and_an_old_side_finds_an_untracked_tokenizer() {
    let sandbox = sandbox("batch,length");
    let net = Net::new().input("ids", Int64, "batch,length").random("table", &[8, 16], 1.0);
    let net = net.random("w", &[16, 16], 1.0).op("Gather", &["table", "ids"], "words");
    sandbox
        .write("onnx/m.onnx", net.op("MatMul", &["words", "w"], "y").output("y", Float32).bytes());
    let run =
        sandbox.cpu(&format!("{MODEL} --precision int8 --calibrator max --calibration s.txt"));
    assert!(drift(&run.exits(0).rows()[0]) < 0.03);

    sandbox.write(".gitignore", "/cache\n/trtbench*\n/tokenizer.json\n");
    for line in ["init -qb main", "add .", "commit -qm first"] {
        sandbox.git(line);
    }
    let run = sandbox.run(&format!("{MODEL} --backend ort-cpu --against main {UNTIMED}"));
    assert_eq!(moved(&run.rows()[0]), 0.0);
}

/// Writes a model whose vector for a token is 1 at the token's id and 0 elsewhere.
fn write_embedder(sandbox: &Sandbox, folder: &str, id_of_cat: u32) {
    let table: Vec<f32> = (0..64).map(|at| f32::from(at % 9 == 0)).collect();
    let net = Net::new().input("input_ids", Int64, "batch,length");
    let net = net.input("attention_mask", Int64, "batch,length").constant("table", &[8, 8], &table);
    let net = net.op("Gather", &["table", "input_ids"], "y").output("y", Float32);
    sandbox.write(&format!("{folder}/m.onnx"), net.bytes());
    write_tokenizer(sandbox, &format!("{folder}/tokenizer.json"), id_of_cat);
}

#[test]
fn each_side_of_a_comparison_has_its_own_tokens() {
    let sandbox = Sandbox::new();
    write_embedder(&sandbox, "old", 4);
    write_embedder(&sandbox, "new", 6);
    let flags = format!("--input s.txt --task embedding --backend ort-cpu {UNTIMED}");
    let cosine = |rest: &str| {
        let run = sandbox
            .run(&format!("compare old/m.onnx new/m.onnx {flags} {rest} --limit cosine=0.9999"));
        number(&run.exits(3).rows()[0]["accuracy"]["metrics"]["cosine"])
    };
    // Only the sentences after the first part change, in one of their two tokens.
    sandbox.write("s.txt", "a\n".repeat(1024) + &"cät\n".repeat(16));
    assert!((cosine("--batch 512") - 1032.0 / 1040.0).abs() < 1e-6);

    // Without its `[CLS]`, the new side has shorter rows and another mask.
    sandbox.write("s.txt", "a sat a\nsat\n");
    let mut tokenizer: serde_json::Value =
        serde_json::from_str(&sandbox.read("old/tokenizer.json")).unwrap();
    tokenizer["post_processor"].take();
    sandbox.write("new/tokenizer.json", tokenizer.to_string());
    let expected = f64::midpoint((5.0_f64 / 6.0).sqrt(), 0.5_f64.sqrt());
    assert!((cosine("--batch 2") - expected).abs() < 1e-6);
}

#[test]
fn other_tokens_than_a_baselines_are_other_inputs() {
    let sandbox = Sandbox::new();
    sandbox.write("s.txt", "a cät\n");
    let run = |id_of_cat: u32, rest: &str| {
        write_embedder(&sandbox, "model", id_of_cat);
        let flags = "--model model/m.onnx --input s.txt --task embedding --backend ort-cpu";
        sandbox.run(&format!("{flags} {UNTIMED} {rest}"))
    };
    run(4, "--save-baseline main.json").exits(0);
    run(6, "--baseline main.json").exits(4).says("the tokenizer gives the inputs other values");
    run(6, "--baseline main.json --force --limit cosine=0.99").exits(4);

    let mut older: serde_json::Value = serde_json::from_str(&sandbox.read("main.json")).unwrap();
    older["results"][0]["input_options"].as_object_mut().unwrap().remove("tokenizer").unwrap();
    sandbox.write("older.json", older.to_string());
    run(4, "--baseline older.json").exits(0);
    run(6, "--baseline older.json").exits(4);
}

#[test]
fn a_missing_model_is_named_before_its_tokenizer() {
    let sandbox = Sandbox::new();
    sandbox.write("s.txt", "a sentence\n");
    let run = sandbox.cpu("--model absent.onnx --input s.txt").refuses(&["absent.onnx"]);
    assert!(!run.text().contains("tokenizer"), "{}", run.text());
}
