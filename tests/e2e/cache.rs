//! The cache never gives an entry that is out of date, builds each entry once, and can be pruned.

use serde_json::Value;

use crate::support::*;

fn engine(sandbox: &Sandbox, flags: &str) -> Value {
    sandbox.cpu(flags).exits(0).rows()[0]["engine"].clone()
}

#[test]
fn whatever_decides_an_engine_gives_a_new_one() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(8, 1).bytes());
    assert_eq!(engine(&sandbox, "--model m.onnx --batch 1")["cached"], false);
    assert_eq!(engine(&sandbox, "--model m.onnx --batch 1 --seed 5")["cached"], true);
    for change in ["--batch 2", "--batch 1 --precision fp32", "--batch 1 --threads 1"] {
        assert_eq!(
            engine(&sandbox, &format!("--model m.onnx {change}"))["cached"],
            false,
            "{change}"
        );
    }
    let mut net = Net::dense(8, 1);
    let mut weights =
        net.graph.initializer.pop().unwrap().load(&sandbox.path("")).unwrap().to_f64();
    weights[9] += 1.0;
    sandbox.write(
        "m.onnx",
        net.constant(
            "w0",
            &[8, 8],
            &weights.iter().map(|&weight| weight as f32).collect::<Vec<_>>(),
        )
        .bytes(),
    );
    assert_eq!(engine(&sandbox, "--model m.onnx --batch 1")["cached"], false);
}

#[test]
fn a_large_side_file_that_changes_under_its_old_date_gives_a_new_engine() {
    let sandbox = Sandbox::new();
    let flags = cases::side_file(&sandbox);
    let file =
        std::fs::File::options().write(true).open(sandbox.path("elsewhere/weights.bin")).unwrap();
    file.set_len(8 << 20).unwrap();
    let date = file.metadata().unwrap().modified().unwrap();
    let before = engine(&sandbox, &flags);
    std::os::unix::fs::FileExt::write_all_at(&file, &raw(&[9.0]), 40).unwrap();
    file.set_modified(date).unwrap();
    assert_ne!(engine(&sandbox, &flags)["key"], before["key"]);
}

#[test]
fn eight_runs_at_once_build_once() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(64, 4).bytes());
    let run = |index: usize| {
        let mut command = sandbox
            .command(&format!("--model m.onnx --backend ort-cpu --quick --json {index}.json"));
        Run::of(&mut command, &sandbox.path(&format!("{index}.json"))).exits(0).rows()[0]["engine"]
            ["cached"]
            == false
    };
    let built = std::thread::scope(|scope| {
        std::array::from_fn::<_, 8, _>(|index| scope.spawn(move || run(index)))
            .map(|thread| thread.join().unwrap())
    });
    assert_eq!(built.iter().filter(|&&built| built).count(), 1);
}

#[test]
fn damaged_entries_are_made_again() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(8, 1).bytes());
    engine(&sandbox, "--model m.onnx");
    let outputs = files::files_below(&sandbox.path("cache/references")).unwrap();
    std::fs::write(
        outputs.iter().find(|file| file.ends_with("output_0.pb")).unwrap(),
        pb("y", &[1, 8], &[9.0; 8]),
    )
    .unwrap();
    assert!(drift(&sandbox.cpu("--model m.onnx").exits(0).rows()[0]) < 1e-6);
}

#[test]
fn entries_are_listed_and_pruned_by_age_or_size() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(8, 1).bytes());
    engine(&sandbox, "--model m.onnx");
    sandbox.run("cache").exits(0).says("m/ort-cpu/native engines").says("3 entries");
    sandbox.run("cache prune").exits(2);
    sandbox.run("cache prune --older-than 1d --max-size 1GiB").exits(0).says("Removed 0 entries");
    sandbox.run("cache prune --max-size 60").exits(0).says("Removed 1 entries");
    sandbox.run("cache prune --older-than 1ms").exits(0).says("Removed 2 entries");
}

#[test]
fn an_onnx_graph_is_not_exported_as_a_plan() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(4, 1).bytes());
    sandbox
        .run("build --model m.onnx --backend ort-cpu --out m.plan")
        .refuses(&["`--backend tensorrt`"]);
    assert!(!sandbox.path("m.plan").exists());
}
