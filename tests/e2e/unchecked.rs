//! A check that did not run is no pass, and one that failed leaves its baseline alone.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn untimed(sandbox: &Sandbox, line: &str) -> Run {
    sandbox.run(&format!("{line} --backend ort-cpu {UNTIMED}"))
}

fn labelled() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::scaling(1.0).bytes());
    sandbox.write("x.npy", npy(&[2, 4], &[0.0, 1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0]));
    sandbox.write("labels.txt", "1\n0");
    sandbox
}

#[test]
fn an_old_side_that_fails_is_inconclusive() {
    let sandbox = labelled();
    sandbox.write("broken.onnx", "");
    untimed(&sandbox, "compare broken.onnx m.onnx")
        .exits(4)
        .says("the old side fails")
        .says("an empty file");
    untimed(&sandbox, "compare broken.onnx m.onnx --allow-inconclusive").exits(0);
    untimed(&sandbox, "compare broken.onnx m.onnx --limit p50=1ns").exits(3);

    sandbox.write(".gitignore", "/cache\n/trtbench*\n");
    sandbox.write("zoo/sound/m.onnx", Net::scaling(1.0).bytes());
    sandbox.write("zoo/other/m.onnx", Net::scaling(1.0).bytes());
    for options in ["batch = [", "batch = [2]"] {
        sandbox.write("zoo/other/trtbench.toml", options);
        sandbox.commit(".");
    }
    assert_eq!(untimed(&sandbox, "--model zoo --against HEAD^").exits(4).rows().len(), 2);
    untimed(&sandbox, "b2 --model zoo --against HEAD^").exits(4);

    sandbox.write("zoo/other/m.onnx", "");
    sandbox.cpu("--model zoo --json old.json").exits(1);
    sandbox.git("checkout zoo");
    untimed(&sandbox, "--model zoo --json new.json --baseline old.json")
        .exits(4)
        .says("an empty file");
    sandbox.run("compare old.json new.json").exits(4).says("the old side fails");
}

#[test]
fn a_metric_that_is_lost_is_inconclusive_and_stays_so_on_a_second_try() {
    let sandbox = labelled();
    let run = |rest: &str| untimed(&sandbox, &format!("--model m.onnx --input x.npy {rest}"));
    run("--labels labels.txt --save-baseline main").exits(0);
    for rest in ["", "--limit top5=90%", "--task classification", "--save-baseline main", ""] {
        run(&format!("--baseline main {rest}"))
            .exits(4)
            .says("top1 is not known")
            .says("this run lacks it");
    }
    run("--baseline main --save-baseline main --force").exits(4);
    run("--baseline main").exits(0);
    run("--baseline main --no-accuracy").exits(4).says("the old side has `drift`");
}

#[test]
fn a_regression_does_not_replace_its_baseline_by_any_route() {
    let sandbox = labelled();
    let run = |rest: &str| untimed(&sandbox, &format!("--model m.onnx --limit outputs=1% {rest}"));
    run("--save-baseline main.json").exits(0);
    let before = sandbox.read("main.json");
    sandbox.write("m.onnx", Net::scaling(2.0).bytes());
    for route in ["--save-baseline ./main.json", "--json main.json"] {
        run(&format!("--baseline main.json {route}")).exits(3).says("is left as it is");
    }
    run("--baseline main.json --json failed.json --save-baseline other")
        .exits(3)
        .says("Saved the baseline");
    sandbox.run("report failed.json --save-baseline main.json").exits(0).says("is left as it is");
    assert_eq!(sandbox.read("main.json"), before);
    sandbox.run("report failed.json --save-baseline main.json --force").exits(0);
    run("--baseline main.json").exits(0);
}

#[test]
fn inputs_of_another_shape_pass_only_by_force() {
    let sandbox = Sandbox::new();
    let net = Net::new().input("x", Float32, "1,seq").op("Neg", &["x"], "y");
    sandbox.write("m.onnx", net.output("y", Float32).bytes());
    let run = |rest: &str| untimed(&sandbox, &format!("--model m.onnx {rest}"));
    run("--dim seq=256 --save-baseline main").exits(0);
    run("--dim seq=16 --baseline main").exits(4).says("had the shape 1x256, and has 1x16");
    run("--dim seq=16 --baseline main --force").exits(0);
    run("--dim seq=16 --baseline main --limit p50=1ns").exits(3);
}

#[test]
fn a_stored_limit_must_apply_to_one_of_its_benchmarks() {
    let sandbox = labelled();
    ["zoo/a/one.onnx", "zoo/a/two.onnx"]
        .iter()
        .for_each(|path| sandbox.write(path, Net::scaling(1.0).bytes()));
    sandbox.write("zoo/a/trtbench.toml", "limit = ['top1=50%', 'p50=+1%']");
    sandbox
        .cpu("--model zoo --markdown pr.md")
        .refuses(&["`top1=50%` in `zoo/a/trtbench.toml` applies to no benchmark"]);
    assert!(sandbox.read("pr.md").contains("applies to no benchmark"));
    sandbox.cpu("one --model zoo").exits(0);
    (1..=2).for_each(|shard| {
        drop(sandbox.cpu(&format!("--model zoo --shard {shard}/2 --json {shard}.json")).exits(0))
    });
    sandbox.run("report 1.json 2.json").exits(0);
    sandbox.run("report --check 1.json 2.json").refuses(&["applies to no benchmark"]);

    sandbox.write("zoo/a/trtbench.toml", "tolerance = '1%'\nno-accuracy = true");
    sandbox.cpu("--model zoo").exits(1);
    let two = Net::scaling(1.0).op("Neg", &["x"], "z").output("z", Float32);
    sandbox.write("m.onnx", two.bytes());
    sandbox
        .cpu("--model m.onnx --input x.npy --reference y=x.npy --tolerance z=1%")
        .refuses(&["the reference has no such output"]);
}

const BENCH: &str = r#"use trtbench_runtime::{Bench, Result, trt_bench};

#[trt_bench(model = "m.onnx")]
fn labelled(b: &mut Bench) -> Result<()> {
    b.input_file("x", "x.npy")?;
    b.labels("labels.txt")
}

#[trt_bench(model = "m.onnx")]
fn plain(b: &mut Bench) {
    b.limit("outputs=1%");
}

#[trt_bench(model = "m.onnx")]
fn mistyped(b: &mut Bench) {
    b.limit("metric:iuo>0.5");
}

#[trt_bench(model = "m.onnx")]
fn skipped(b: &mut Bench) {
    b.tolerance(0.01).skip_accuracy();
}

trtbench_runtime::main!();
"#;

#[test]
fn so_must_one_in_a_manifest_or_a_body() {
    let mut sandbox = labelled();
    sandbox.bench_crate("limited", repository(), BENCH);
    let manifest = sandbox.read("Cargo.toml");
    let run = |limit: &str, rest: &str| {
        sandbox.write(
            "Cargo.toml",
            format!("{manifest}\n[package.metadata.trtbench]\nlimits = ['{limit}']"),
        );
        sandbox.cpu(&format!("{rest} --profile dev --out-dir trtbench-out"))
    };
    run("top1=50%", "plain").exits(0);
    run("top1=50%", "mistyped").refuses(&["`metric:iuo>0.5` in `models::mistyped` of `limited`"]);
    run("top1=50%", "skipped").refuses(&["the outputs are left unchecked"]);
    sandbox.write(
        "benches/models.rs",
        BENCH.replace("metric:iuo>0.5", "p50=1s").replace(".skip_accuracy()", ""),
    );
    run("top1=50%", "").exits(0);
    let cause = "`map=50%` in [package.metadata.trtbench] of `limited` applies to no benchmark";
    run("map=50%", "").refuses(&[cause]);
    sandbox.run("archive a.zip --profile dev --out-dir trtbench-out").exits(0);
    sandbox.cpu("--archive a.zip --out-dir trtbench-out").refuses(&[cause]);
}

#[test]
fn a_shard_that_compared_nothing_is_inconclusive_and_merged_shards_have_one_exit_code() {
    let sandbox = labelled();
    untimed(&sandbox, "--model m.onnx --batch 1 --save-baseline main").exits(0);
    let shards = |codes: [i32; 3]| {
        for (shard, code) in (1..).zip(codes) {
            let flags = format!(
                "--batch 1,2 --baseline main --limit outputs=1% --shard {shard}/3 --json {shard}.json"
            );
            let run = untimed(&sandbox, &format!("--model m.onnx {flags}")).exits(code);
            assert_eq!(run.text().contains("compared nothing"), code == 4);
        }
        sandbox.run("report --check 1.json 2.json 3.json")
    };
    shards([0, 4, 4]).exits(0);
    sandbox.run("report --check 1.json").refuses(&["`2/3`, `3/3` are missing"]);
    sandbox.cpu("--model m.onnx --batch 1,2 --shard 2/3 --json 2.json").exits(0);
    sandbox.run("report --check 1.json 2.json 3.json").refuses(&["was not compared", "old side"]);
    sandbox.write("m.onnx", Net::scaling(2.0).bytes());
    shards([3, 4, 4]).exits(3);
    sandbox.run("report 1.json 2.json 3.json").exits(0);
}

#[test]
fn a_baseline_is_measured_until_it_is_steady_or_warns() {
    let sandbox = labelled();
    let save = |limit: &str| {
        sandbox.cpu(&format!("--model m.onnx --limit p50=+{limit}% --save-baseline main")).exits(0)
    };
    let processes = |run: &Run| run.rows()[0]["processes"].as_array().unwrap().len();
    let wide = save("1e9");
    assert!(processes(&wide) == 8 && !wide.text().contains("unsteady"));
    assert!(processes(&save("0.001").says("too unsteady a baseline").says("--against")) > 8);
}

#[test]
fn a_limit_on_p99_collects_its_samples_within_the_time() {
    let sandbox = labelled();
    let run = |rest: &str| {
        sandbox.run(&format!(
            "--model m.onnx --backend ort-cpu --quick --idle-gap 2ms --limit p99=1s {rest}"
        ))
    };
    assert_eq!(run("").exits(0).rows()[0]["samples"], 1000);
    run("--max-time 300ms").exits(4).says("raise --max-time");
}

#[test]
fn the_lock_is_open_to_all_and_a_named_log_outlasts_the_next_run() {
    let sandbox = labelled();
    let mut strict = sandbox.program("sh");
    strict.args(["-c", r#"umask 077; exec "$0" --model m.onnx --backend ort-cpu --quick"#]);
    sandbox.finish(strict.arg(plugin())).exits(0);
    let mode = sandbox.path("trtbench-cpu.lock").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o644);

    sandbox.write("noisy", "#!/bin/sh\necho last words >&2");
    std::fs::set_permissions(sandbox.path("noisy"), PermissionsExt::from_mode(0o755)).unwrap();
    let fail = || sandbox.cpu("--model resnet50 --python ./noisy").exits(1);
    let help = fail().rows()[0]["help"].as_str().unwrap().to_owned();
    fail();
    let log = help.split_once("log is in `").unwrap().1.trim_end_matches('`');
    assert_eq!(std::fs::read_to_string(log).unwrap(), "last words\n");
}

#[test]
fn a_model_that_changes_together_with_its_id_is_inconclusive() {
    let sandbox = Sandbox::new();
    sandbox.write(".gitignore", "/cache\n/trtbench*\n/.trtbench\n");
    ["a", "b"]
        .iter()
        .for_each(|name| sandbox.write(&format!("zoo/{name}/m.onnx"), Net::scaling(1.0).bytes()));
    sandbox.commit(".");
    untimed(&sandbox, "--model zoo --save-baseline main").exits(0);
    sandbox.write("zoo/a/trtbench.toml", "batch = 1");
    sandbox.git("add zoo");
    for (factor, code) in [(1.0, 0), (2.0, 4)] {
        sandbox.write("zoo/a/m.onnx", Net::scaling(factor).bytes());
        untimed(&sandbox, "--model zoo --against HEAD").exits(code);
        untimed(&sandbox, "--model zoo --baseline main").exits(code);
    }
}

#[test]
fn what_failed_when_a_baseline_was_saved_does_not_pass_as_new() {
    let sandbox = Sandbox::new();
    sandbox.write("zoo/a.onnx", Net::scaling(1.0).bytes());
    sandbox.write("zoo/b.onnx", "");
    untimed(&sandbox, "--model zoo --save-baseline main").exits(1);
    sandbox.write("zoo/b.onnx", Net::scaling(1.0).bytes());
    untimed(&sandbox, "--model zoo --baseline main").exits(4).says("when the baseline was saved");
    untimed(&sandbox, "--model zoo --save-baseline main").exits(0);
    untimed(&sandbox, "--model zoo --baseline main").exits(0);
}

#[test]
fn shards_of_different_changes_are_not_checked_as_one() {
    let sandbox = labelled();
    sandbox.commit(".");
    let shard = |index: usize, old: &str| {
        let flags = format!("--against {old} --shard {index}/2 --json {index}.json");
        untimed(&sandbox, &format!("--model m.onnx --batch 1,2 {flags}")).exits(0)
    };
    shard(1, "HEAD");
    sandbox.git("commit --allow-empty -qm later");
    shard(2, "HEAD^");
    sandbox.run("report --check 1.json 2.json").refuses(&["`2.json` is of commit"]);
    shard(1, "HEAD");
    sandbox.run("report --check 1.json 2.json").refuses(&["`2.json` was compared with HEAD^"]);
}
