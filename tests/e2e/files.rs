//! Model files: broken ones, side files, and the limits.

use crate::support::*;

#[test]
fn a_file_that_is_no_model_is_told_apart() {
    let sandbox = Sandbox::new();
    let model = Net::dense(32, 1).bytes();
    let files: [(&[u8], &str); 5] = [
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
            "a Git LFS pointer",
        ),
        (b"\n<!DOCTYPE html><html></html>", "an HTML page"),
        (b"", "an empty file"),
        (&model[..model.len() / 2], "is cut off"),
        (b"some notes of mine", "is not an ONNX model"),
    ];
    for (bytes, cause) in files {
        sandbox.write("m.onnx", bytes);
        assert_eq!(
            sandbox.cpu("--model m.onnx").refuses(&[cause, "help:"]).row("m")["status"],
            "failed"
        );
    }
    sandbox.cpu("--model absent.onnx").refuses(&["absent.onnx", "check the path"]);
}

#[test]
fn a_side_file_must_be_whole_and_beside_its_model() {
    let sandbox = Sandbox::new();
    let flags = cases::side_file(&sandbox);
    sandbox.write("outside.bin", [0; 4096]);
    for location in ["../outside.bin", sandbox.path("outside.bin").to_str().unwrap()] {
        let net = Net::new().input("x", Float32, "1,32").external("w", &[32, 32], location, 0);
        sandbox.write(
            "elsewhere/escape.onnx",
            net.op("MatMul", &["x", "w"], "y").output("y", Float32).bytes(),
        );
        sandbox.cpu("--model elsewhere/escape.onnx").refuses(&["outside the model's folder"]);
    }
    sandbox.write("elsewhere/weights.bin", [0; 100]);
    sandbox.cpu(&flags).refuses(&["weights.bin` is cut off"]);
    std::fs::remove_file(sandbox.path("elsewhere/weights.bin")).unwrap();
    sandbox.cpu(&flags).refuses(&["cannot open the side file"]);
}

/// Three tables of 768 MiB each in one sparse side file, of which a run reads one row.
pub fn huge_model(sandbox: &Sandbox) {
    let mut net = Net::new().input("ids", Int64, "1");
    for (index, name) in ["a", "b", "c"].into_iter().enumerate() {
        let table = format!("{name}.table");
        net = net.external(&table, &[3 << 16, 1024], "huge.bin", (index as u64 * 768) << 20).op(
            "Gather",
            &[&table, "ids"],
            name,
        );
    }
    sandbox.write("huge.onnx", net.op("Sum", &["a", "b", "c"], "y").output("y", Float32).bytes());
    std::fs::File::create(sandbox.path("huge.bin")).unwrap().set_len(2304 << 20).unwrap();
}

#[test]
fn weights_over_2_gb_stay_in_their_side_file() {
    let sandbox = Sandbox::new();
    huge_model(&sandbox);
    // With 100 MB of address space for data, the inputs are still read and checked.
    let mut limited = sandbox.program("sh");
    limited
        .args([
            "-c",
            r#"ulimit -d 100000; exec "$0" --model huge.onnx --backend ort-cpu --batch 2"#,
        ])
        .arg(plugin());
    sandbox.finish(&mut limited).refuses(&["fixed at 1"]);
    let run = sandbox.cpu("--model huge.onnx").exits(0);
    assert!(number(&run.rows()[0]["engine"]["bytes"]) > 2.4e9);
    assert_eq!(run.rows()[0]["engine"]["path"], sandbox.path("huge.onnx").to_str().unwrap());
}

#[test]
fn a_model_past_a_limit_is_refused() {
    let sandbox = Sandbox::new();
    let nest = |inner: Net, _| {
        Net::new().node(with(Node::new("If", &["c"], "y"), [subgraph("then_branch", inner)]))
    };
    sandbox.write("deep.onnx", (0..40).fold(Net::new(), nest).output("y", Float32).bytes());
    sandbox.cpu("--model deep.onnx").refuses(&["limit of 24 levels"]);
    sandbox.write(
        "wide.onnx",
        Net::dense(2, 1).external("big", &[1 << 20, 1 << 20], "none.bin", 0).bytes(),
    );
    sandbox.cpu("--model wide.onnx").refuses(&["over the limit of 16.0 GiB"]);
    std::fs::File::options()
        .write(true)
        .open(sandbox.path("wide.onnx"))
        .unwrap()
        .set_len(3 << 30)
        .unwrap();
    sandbox.cpu("--model wide.onnx").refuses(&["over the limit of 2.0 GiB"]);
}
