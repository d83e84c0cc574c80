//! Fuzzes every file reader through the real plugin: damaged files give a result or an error, and
//! never a panic or a hang. `TRTBENCH_FUZZ` sets the cases for each file, for a long run.

use fastrand::Rng;

use crate::support::*;

/// What makes parsers trip: extreme sizes in text and as varints, and broken structure.
const TOKENS: [&[u8]; 12] = [
    b"0",
    b"-1",
    b"1e308",
    b"18446744073709551615",
    b"null",
    b"[]",
    b"\"",
    b"\n",
    b"\0",
    "é".as_bytes(),
    b"\xff\xff\xff\xff\x07",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
];

fn damaged(sound: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    for _ in 0..random.usize(1..3) {
        let at = random.usize(..=bytes.len());
        let rest = at..bytes.len();
        let token = TOKENS[random.usize(..TOKENS.len())];
        let number = at..at + bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        match (random.u8(..10), bytes.get_mut(at)) {
            (0..3, Some(byte)) => *byte ^= 1 << random.u8(..8),
            (3..5, Some(byte)) => *byte = random.u8(..20),
            (5, _) => drop(bytes.drain(at..random.usize(at..=rest.end))),
            (6, _) => drop(bytes.splice(at..(at + token.len()).min(rest.end), token.to_vec())),
            _ => drop(bytes.splice(number, token.to_vec())),
        }
    }
    bytes
}

/// Runs `line` on the sound file, and then on damaged copies of it.
fn fuzz(sandbox: &Sandbox, file: &str, line: &str) {
    let cases = std::env::var("TRTBENCH_FUZZ").map_or(12, |count| count.parse().unwrap());
    let sound = std::fs::read(sandbox.path(file)).unwrap();
    sandbox.run(line).exits(0);
    for seed in 0..cases {
        sandbox.write(file, damaged(&sound, &mut Rng::with_seed(seed)));
        let run = sandbox.run(line);
        let broke = ["panicked", "hung", "memory allocation"].map(|sign| run.text().contains(sign));
        assert!(
            matches!(run.code, Some(0..=4)) && broke == [false; 3],
            "`{line}`, `{file}`, seed {seed}: {}",
            run.text()
        );
    }
    sandbox.write(file, sound);
}

const BRIEFLY: &str = "--backend ort-cpu --warmup 1 --iterations 1 --timeout 30s";

#[test]
fn models() {
    for (case, precision) in [
        (hazards::odd_operators as cases::Case, "int8"),
        (hazards::padded_attention, "fp16"),
        // Not a `Loop`: with a damaged count, it is a sound model that never ends.
        (hazards::branches, "fp16"),
    ] {
        let sandbox = Sandbox::new();
        fuzz(&sandbox, "m.onnx", &format!("{} --precision {precision} {BRIEFLY}", case(&sandbox)));
    }
    let sandbox = Sandbox::new();
    let line = format!("{} --precision fp8 {BRIEFLY}", cases::side_file(&sandbox));
    fuzz(&sandbox, "elsewhere/side.onnx", &line);
}

#[test]
fn tensors_labels_and_options() {
    let sandbox = Sandbox::new();
    let values = noise(12, 1.0, 0);
    let identity = Net::new().input("x", Float32, "N,6").op("Identity", &["x"], "y");
    sandbox.write("zoo/m.onnx", identity.output("y", Float32).bytes());
    sandbox.write("x.npy", npy(&[2, 6], &values));
    sandbox.write("x.pb", pb("x", &[2, 6], &values));
    sandbox.write("x.npz", zipped(&[("x.npy", &npy(&[2, 6], &values))]));
    for file in ["x.npy", "x.pb", "x.npz"] {
        fuzz(&sandbox, file, &format!("--model zoo/m.onnx --input {file} {BRIEFLY}"));
    }
    sandbox.write("labels.csv", "file,label\na.png,1\nb.png,5\n");
    let line = format!("--model zoo/m.onnx --input x.npy --labels labels.csv {BRIEFLY}");
    fuzz(&sandbox, "labels.csv", &line);
    for (file, text) in [
        ("zoo/config.yaml", "batch: [1, 2]\nrange:\n  x: [0, 1]\nlimit: p50=1s\nseed: 3\n"),
        ("zoo/trtbench.toml", "tolerance = '1%'\nworkspace-size = '1GiB'\n[shape]\nx = [2, 6]\n"),
    ] {
        sandbox.write(file, text);
        fuzz(&sandbox, file, &format!("--model zoo {BRIEFLY}"));
    }

    let identity = Net::new().input("x", Float32, "N,6,32").op("Identity", &["x"], "y");
    sandbox.write("boxes.onnx", identity.output("y", Float32).bytes());
    sandbox.write(
        "coco.json",
        r#"{"images":[{"id":1,"width":64,"height":48}],"categories":[{"id":3},{"id":7}],
            "annotations":[{"image_id":1,"category_id":7,"bbox":[1,2,30,40],"iscrowd":0}]}"#,
    );
    let labelled_box = [16.0, 22.0, 30.0, 40.0, 0.01, 0.9];
    sandbox.write("boxes.npy", npy(&[1, 6, 32], &labelled_box.map(|value| [value; 32]).concat()));
    let line = format!("--model boxes.onnx --input boxes.npy --labels coco.json {BRIEFLY}");
    fuzz(&sandbox, "coco.json", &line);
}

#[test]
fn stored_files() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(4, 1).bytes());
    sandbox.write("scales.cache", include_bytes!("../formats/calibration-1.cache"));
    sandbox.write("a.zip", include_bytes!("../formats/archive-1.zip"));
    sandbox.run(&format!("--model m.onnx --processes 2 --save-baseline b.json {BRIEFLY}")).exits(0);
    sandbox.write("a.json", sandbox.read("b.json"));
    fuzz(
        &sandbox,
        "b.json",
        "compare a.json b.json --allow-inconclusive --csv r.csv --junit r.xml",
    );
    fuzz(&sandbox, "a.zip", "list --archive a.zip");
    let line = format!("--model m.onnx --precision int8 --calibration scales.cache {BRIEFLY}");
    fuzz(&sandbox, "scales.cache", &line);
}
