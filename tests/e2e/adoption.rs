//! Real projects: commits from before the bench file, features, hidden folders and native libraries.
//!
//! The benchmarks output numbers that show whose code and files each side has used.

use serde_json::Value;

use crate::revisions::state;
use crate::support::*;

const FLAGS: &str = "--profile dev --out-dir trtbench-out";

/// A benchmark whose output is the value of `expression`.
fn benchmark(name: &str, expression: &str) -> String {
    format!(
        "#[trtbench_runtime::trt_bench]
        fn {name}(b: &mut trtbench_runtime::Bench) -> trtbench_runtime::Result<()> {{
            use trtbench_runtime::{{Error, Tensor}};
            b.app_with_outputs(
                || Ok::<f32, Error>({expression}),
                |value: &mut f32| Ok::<_, Error>(*value),
                |value| Ok([(\"value\", Tensor::new(&[4], &[value; 4])?)]),
            )
        }}\n"
    )
}

fn bench_file(items: &[&str]) -> String {
    items.concat() + "\ntrtbench_runtime::main!();\n"
}

fn number_in(file: &str) -> String {
    format!("std::fs::read_to_string({file:?})?.parse::<f32>()?")
}

fn library(factor: f32) -> String {
    format!("pub fn factor() -> f32 {{ {factor:?} }}\n")
}

fn compare(sandbox: &Sandbox, line: &str) -> Run {
    sandbox.run(&format!("{line} {FLAGS} {UNTIMED} --limit mean=+1e9% --limit outputs=1%"))
}

#[track_caller]
fn assert_moved(row: &Value, share: f64) {
    assert!((moved(row) - share).abs() < 1e-5, "{}", row["comparison"]);
}

#[test]
fn a_change_from_before_the_bench_file_is_seen_and_its_commit_is_found() {
    let mut sandbox = Sandbox::new();
    sandbox.bench_crate("adopting", repository(), "");
    let adopted = sandbox.read("Cargo.toml");
    let before_adoption = adopted.split("[[bench]]").next().unwrap();
    sandbox.write("Cargo.toml", before_adoption.replace("2024", "2021"));
    std::fs::remove_dir_all(sandbox.path("benches")).unwrap();
    sandbox.write("model.txt", "1");
    let commit = || {
        sandbox.commit(".");
        sandbox.git("rev-parse HEAD")[..8].to_owned()
    };
    let first = commit();
    sandbox.write("src/lib.rs", library(2.0));
    let good = commit();

    // The first version of the bench and of its data give other numbers than today's.
    sandbox.write("Cargo.toml", &adopted);
    let product = format!(
        "adopting::factor() * {} * {} * helper::SCALE * include_bytes!(\"../sizes.bin\").len() as f32",
        number_in("model.txt"),
        number_in("benches/data/input.txt")
    );
    sandbox.write("benches/models.rs", bench_file(&["mod helper;", &benchmark("work", &product)]));
    let write_bench = |scale: usize| {
        sandbox.write("benches/helper/mod.rs", format!("pub const SCALE: f32 = {scale}.0;"));
        sandbox.write("benches/data/input.txt", scale.to_string());
        sandbox.write("sizes.bin", vec![0; scale]);
    };
    write_bench(5);
    commit();
    sandbox.write("model.txt", "1.5");
    let bad = commit();
    write_bench(7);
    sandbox.write("src/lib.rs", library(4.0));
    commit();

    let before = state(&sandbox);
    let run = compare(&sandbox, &format!("--against {good} --markdown trtbench.md")).exits(3);
    assert_moved(run.row("work"), 2.0);
    assert_eq!(run.row("work")["comparison"]["borrowed"], true);
    let said = "today's `benches/models.rs` was compiled against its code";
    let run = run.says(said).says("`benches/data/input.txt`");
    assert!(sandbox.read("trtbench.md").contains(said));
    let (_, old_build) = run.stderr.split_once("today's bench files").unwrap();
    assert_eq!(old_build.matches("Compiling").count(), 1, "{old_build}");

    let run = compare(&sandbox, &format!("--against {first}")).exits(1);
    assert_eq!(
        run.says("cannot find function `factor`").row("work")["comparison"]["verdict"],
        "new"
    );
    compare(&sandbox, &format!("bisect {good}")).exits(3).says(&format!("a limit is {bad}"));
    assert_eq!(state(&sandbox), before);
}

#[test]
fn a_commit_runs_its_own_benchmarks_and_borrows_only_the_others() {
    let mut sandbox = Sandbox::new();
    let kept = |scale: &str| {
        let is_there = "f32::from(std::fs::exists(\"added.txt\")?)";
        let model = number_in(".cache/hub/snapshots/1/model");
        benchmark("kept", &format!("{scale} * {model} + {is_there}"))
    };
    sandbox.bench_crate("growing", repository(), &bench_file(&[&kept("2.0")]));
    sandbox.write(".cache/.gitignore", "*");
    sandbox.write(".cache/hub/CACHEDIR.TAG", "");
    sandbox.write(".cache/hub/blobs/abc", "1");
    sandbox.link(".cache/hub/snapshots/1/model", "../../blobs/abc");
    sandbox.write("src/lib.rs", library(2.0));
    sandbox.write("src/slow.rs", library(2.0));
    sandbox.commit(".");

    // None of this is committed. A new workspace member has one bench, and so has a new feature.
    let runtime = repository().join("trtbench-runtime");
    let additions = format!(
        "[[bench]]\nname = 'moved'\nharness = false\nrequired-features = ['measured']\n\
         [features]\nmeasured = []\n\
         [workspace]\nmembers = ['suite']\ndependencies.trtbench-runtime.path = {runtime:?}\n"
    );
    sandbox.write("Cargo.toml", sandbox.read("Cargo.toml") + &additions);
    sandbox.write(
        "suite/Cargo.toml",
        "package = { name = 'suite', edition = '2024' }\nbench = [{ name = 'whole', harness = false }]\n\
         dependencies.growing.path = '..'\ndev-dependencies.trtbench-runtime.workspace = true\n",
    );
    sandbox
        .write("suite/benches/whole.rs", bench_file(&[&benchmark("whole", "growing::factor()")]));
    let added = benchmark("added", &format!("growing::factor() * {}", number_in("added.txt")));
    sandbox.write("benches/models.rs", bench_file(&[&kept("3.0"), &added]));
    let renamed = "#[path = \"../src/fast.rs\"] mod fast;";
    sandbox
        .write("benches/moved.rs", bench_file(&[renamed, &benchmark("moved", "fast::factor()")]));
    sandbox.write("src/fast.rs", library(3.0));
    sandbox.write("src/lib.rs", library(3.0));
    sandbox.write("added.txt", "1");
    sandbox.git("add added.txt");

    let run = compare(&sandbox, "--against HEAD --workspace --features measured").exits(3);
    assert_moved(run.row("kept"), 1.0);
    assert!(run.row("kept")["comparison"]["borrowed"].is_null());
    assert_moved(run.row("added"), 0.5);
    assert_moved(run.row("whole"), 0.5);
    let moved = &run.row("moved")["comparison"];
    assert!(moved["verdict"] == "new" && moved["not_borrowed"].to_string().contains("fast.rs"));
    assert!(!run.results["shared_files"].to_string().contains(".git/"));
}

#[test]
fn todays_model_never_stands_in_for_an_old_one() {
    let engine = |name: &str, keys: &str| {
        format!(
            "#[trtbench_runtime::trt_bench(backend = ort-cpu, model = {keys})] fn {name}() {{}}\n"
        )
    };
    let sized = |sizes: &str| {
        let function = benchmark("sized", "n as f32").replace("Bench)", "Bench, n: usize)");
        function.replace("trt_bench]", &format!("trt_bench(args(n = {sizes}))]"))
    };
    let mut sandbox = Sandbox::new();
    let old = bench_file(&[&engine("before", "\"m.onnx\""), &sized("[1]")]);
    sandbox.bench_crate("renaming", repository(), &old);
    sandbox.write("m.onnx", Net::scaling(2.0).bytes());
    sandbox.commit(".");
    let engines = engine("renamed", "\"m.onnx\"") + &engine("added", "\"added.onnx\"");
    sandbox.write("benches/models.rs", bench_file(&[&engines, &sized("[1, 2]")]));
    for model in ["m.onnx", "added.onnx"] {
        sandbox.write(model, Net::scaling(3.0).bytes());
    }
    sandbox.commit(".");

    let run = sandbox.run(&format!("--against HEAD^ {FLAGS} {UNTIMED} --limit mean=+1e9%"));
    let run = run.exits(4).says("changed together").says("the old side has no model `added.onnx`");
    assert_moved(run.row("renamed"), 0.5);
    assert_eq!(run.row("added")["comparison"]["verdict"], "new");
    let is_borrowed = |id: &str| run.row(id)["comparison"]["borrowed"] == true;
    assert!(is_borrowed("n=2") && !is_borrowed("n=1"));
}

#[test]
fn a_bench_behind_a_feature_is_named_and_cannot_drop_out_of_a_check() {
    let mut sandbox = Sandbox::new();
    sandbox.bench_crate("featured", repository(), &bench_file(&[&benchmark("open", "1.0")]));
    sandbox.write("benches/gated.rs", bench_file(&[&benchmark("gated", "1.0")]));
    let manifest = sandbox.read("Cargo.toml") + "[features]\nmeasured = []\n";
    let manifest = manifest + "[[bench]]\nname = 'gated'\nharness = false\n";
    sandbox.write("Cargo.toml", &manifest);
    sandbox.commit(".");
    sandbox.write("Cargo.toml", manifest + "required-features = ['measured']\n");

    let line = format!("list --bench gated {FLAGS}");
    sandbox.run(&line).refuses(&[&format!("`cargo trtbench {line} --features measured`")]);
    compare(&sandbox, "--against HEAD --markdown trtbench.md")
        .exits(4)
        .says("only the old side ran `gated`");
    assert!(sandbox.read("trtbench.md").contains("need `--features measured`"));
}

/// Leaves `libouter` and the `libinner` that it needs in `OUT_DIR`, and `libloose` beside the binaries.
const BUILD_SCRIPT: &str = r#"fn main() {
    let script = "cp factor.c $OUT_DIR; cd $OUT_DIR; shared='cc -shared -fPIC'
        $shared factor.c -o libinner.so.1.2 -Wl,-soname,libinner.so.1
        ln -sf libinner.so.1.2 libinner.so.1
        echo 'float factor(); float outer() { return factor(); }' > outer.c
        $shared outer.c libinner.so.1 -o libouter.so
        $shared factor.c -o libunused.so
        $shared factor.c -Dfactor=loose -o libloose.so
        ln -sf $OUT_DIR/libloose.so ../../../deps/libnative-loose.so";
    assert!(std::process::Command::new("sh").args(["-ec", script]).status().unwrap().success());
    println!("cargo:rerun-if-changed=factor.c");
    let out = std::env::var("OUT_DIR").unwrap();
    println!("cargo:rustc-link-search=native={out}\ncargo:rustc-link-search={out}/../../../deps");
}"#;

#[test]
fn each_side_and_an_archive_have_the_libraries_of_their_own_build_script() {
    let declarations = r#"
        #[link(name = "outer")] unsafe extern "C" { safe fn outer() -> f32; }
        #[link(name = "native-loose")] unsafe extern "C" { safe fn loose() -> f32; }"#;
    let mut sandbox = Sandbox::new();
    let bench = bench_file(&[declarations, &benchmark("native", "outer() * loose()")]);
    sandbox.bench_crate("native", repository(), &bench);
    sandbox.write("build.rs", BUILD_SCRIPT);
    for factor in [2, 3] {
        sandbox.write("factor.c", format!("float factor() {{ return {factor}; }}"));
        sandbox.commit(".");
    }
    assert_moved(compare(&sandbox, "--against HEAD^").exits(3).row("native"), 1.25);

    sandbox.run(&format!("archive kit.zip {FLAGS}")).exits(0);
    // The loose library lies in a folder that all tests share.
    let loose = target_dir().join("debug/deps/libnative-loose.so");
    std::fs::remove_dir_all(loose.canonicalize().unwrap().parent().unwrap()).unwrap();
    std::fs::remove_file(loose).unwrap();
    sandbox.run("--archive kit.zip --quick --out-dir trtbench-out").exits(0);
    let zip = zip::ZipArchive::new(std::fs::File::open(sandbox.path("kit.zip")).unwrap()).unwrap();
    assert!(zip.index_for_name("bin/libunused.so").is_none());
}
