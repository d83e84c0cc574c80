//! What was written or stored with a release keeps working. The releases are compiled from this
//! repository's history.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;

use crate::support::*;

const SURFACE: &str = include_str!("../fixtures/released/benches/surface.rs");
const LATER_SURFACE: &str = include_str!("../fixtures/released/benches/later.rs");
const BRIEF: &str = "--warmup 1 --iterations 3 --out-dir trtbench-out";

struct Release {
    commit: &'static str,
    /// A program that only runs its arguments. As cargo's wrapper of rustc, it gives the release's
    /// crates file names of their own, among the dependencies that it shares with this build.
    wrapper: &'static str,
    home: OnceLock<PathBuf>,
}

/// The first release, which fixed version 1 of results, baselines, history and archives.
static FIRST: Release =
    Release { commit: "cc698d2", wrapper: "/usr/bin/env", home: OnceLock::new() };
/// The latest release, whose documented API and flags must work.
static LATEST: Release =
    Release { commit: "069c4ec", wrapper: "/usr/bin/nice", home: OnceLock::new() };

impl Release {
    /// The release's workspace, with its plugin compiled.
    fn home(&self) -> &Path {
        self.home.get_or_init(|| {
            let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join(self.commit);
            std::fs::create_dir_all(&home).unwrap();
            let script = format!(
                "set -eo pipefail; git -C \"$0\" archive {} | tar -x; \"$1\" build -p cargo-trtbench --target-dir target",
                self.commit
            );
            let mut build = Command::new("bash");
            build.args(["-c", &script]).arg(repository()).arg(env!("CARGO")).current_dir(&home);
            build.env("CARGO_BUILD_BUILD_DIR", target_dir()).env("RUSTC_WORKSPACE_WRAPPER", self.wrapper);
            Run::of(&mut build, "".as_ref()).exits(0);
            home
        })
    }

    fn run(&self, sandbox: &Sandbox, line: &str) -> Run {
        let mut plugin = sandbox.program(self.home().join("target/debug/cargo-trtbench"));
        sandbox.finish(plugin.args(line.split_whitespace()))
    }
}

/// A crate with the released bench file and its data.
fn surface(name: &str, home: &Path) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.bench_crate(name, home, SURFACE);
    let open = Net::new().input("x", Float32, "N,width").op("Identity", &["x"], "y");
    sandbox.write("open.onnx", open.output("y", Float32).bytes());
    sandbox.write("dense.onnx", Net::dense(4, 1).bytes());
    let x = npy(&[2, 4], &[0.9, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 1.0]);
    sandbox.write("in.npz", zipped(&[("x.npy", &x)]));
    sandbox.write("out.npz", zipped(&[("y.npy", &x)]));
    sandbox.write("x.npy", x);
    sandbox.write("labels.txt", "0\n3\n");
    sandbox
}

#[track_caller]
fn all_measured(run: Run) -> Run {
    let metrics = &run.row("cpu_files")["accuracy"]["metrics"];
    assert!(metrics["top1"] == 1 && metrics["same"] == 1, "{metrics}");
    assert!(run.rows().len() == 15 && run.rows().iter().all(|row| row["status"] == "ok"));
    run
}

#[test]
fn a_bench_file_with_every_item_of_the_first_release_runs() {
    let sandbox = surface("surface", repository());
    let listed = sandbox.run("list --profile dev --out-dir trtbench-out").exits(0);
    assert_eq!(listed.stdout.lines().count(), 15 + 16 + 4 + 1);
    all_measured(sandbox.run(&format!("cpu_ --profile dev {BRIEF}")).exits(0));
}

/// Has a release archive the sandbox's crate and save a baseline. Then the crate moves to today's
/// runtime, and each run is compared with the release's bench binary or with that baseline.
fn upgrade(release: &Release, sandbox: &mut Sandbox, name: &str, bench: &str) -> [Run; 3] {
    release.run(sandbox, "archive old.zip --profile dev --out-dir trtbench-out").exits(0);
    let from_archive = format!("cpu_ --archive old.zip {BRIEF}");
    let save = format!("{from_archive} --processes 2 --save-baseline trtbench.json");
    release.run(sandbox, &save).exits(0);
    let archived = sandbox.run(&from_archive).exits(0);

    sandbox.commit(".");
    sandbox.bench_crate(name, repository(), bench);
    let [live, stored] = ["--against main", "--baseline trtbench.json"].map(|old_side| {
        let flags = "--processes 2 --max-time 1ms --allow-inconclusive --limit p50=+1e9%";
        let run = sandbox.run(&format!("cpu_ {old_side} --profile dev {BRIEF} {flags}")).exits(0);
        for row in run.rows() {
            let checks = row["comparison"]["checks"].as_array().unwrap();
            let is_compared = checks.iter().any(|check| check["baseline"].is_number());
            assert!(is_compared, "{}{}", run.stderr, row["comparison"]);
        }
        run
    });
    [archived, live, stored]
}

#[test]
fn a_bench_binary_of_the_first_release_is_driven_from_an_archive_and_as_the_old_side() {
    let mut sandbox = surface("upgraded", FIRST.home());
    for run in upgrade(&FIRST, &mut sandbox, "upgraded", SURFACE) {
        all_measured(run);
    }
}

#[test]
fn a_bench_binary_of_the_latest_release_is_driven_from_an_archive_and_as_the_old_side() {
    let mut sandbox = Sandbox::new();
    sandbox.bench_crate("upgraded-later", LATEST.home(), LATER_SURFACE);
    sandbox.write("dense.onnx", Net::dense(4, 1).bytes());
    sandbox.write("decoder.onnx", decoder::decoder("present.0.key").bytes());
    let runs = upgrade(&LATEST, &mut sandbox, "upgraded-later", LATER_SURFACE);
    for run in &runs {
        assert_eq!(run.rows().len(), 4);
        assert!(
            run.row("cpu_app/app")["app"] == true && run.row("cpu_app/ort-cpu")["app"].is_null()
        );
        assert_eq!(run.row("cpu_served")["served"][0]["max_batch"], 2);
        assert_eq!(run.row("cpu_decoder")["generation"]["same_tokens"], 3);
    }
    assert_eq!(moved(runs[1].row("cpu_app/app")), 0.0);
}

#[test]
fn the_results_recipes_and_history_of_the_latest_release_open_whole() {
    let sandbox = Sandbox::new();
    let data = cases::attention(&sandbox, 1.0);
    sandbox.write("decoder.onnx", decoder::decoder("present.0.key").bytes());
    sandbox.write(".gitignore", "/cache\n/trtbench*\n");
    sandbox.commit(".");
    let brief = format!("--backend ort-cpu {BRIEF}");
    let plain =
        format!("{data} {brief} --rate 500 --duration 100ms --profile-layers --csv all.csv");
    let lines = [
        format!("tune {data} {brief} --out tuned"),
        format!("diagnose {data} {brief} --precision int8 --tolerance 0.01%"),
        format!("compare decoder.onnx decoder.onnx --task generation --backend ort-cpu {UNTIMED}")
            // That release has no such metric.
            .replace(" --limit pass=+1e9%", ""),
        format!("{plain} --processes 2 --save-baseline trtbench.json"),
    ];
    let parsed = |name: &str| serde_json::from_str::<Value>(&sandbox.read(name)).unwrap();
    for line in lines {
        let run = LATEST.run(&sandbox, &line);
        assert!(run.rows().iter().all(|row| row["status"] == "ok"), "{}", run.stdout);
        sandbox.write("old.json", sandbox.read("trtbench-out/results.json"));
        assert_eq!(sandbox.run("report old.json").exits(0).results, parsed("old.json"));
    }
    assert_eq!(sandbox.run("report trtbench.json").exits(0).results, parsed("trtbench.json"));

    sandbox.commit(".");
    let run = sandbox.run(&plain).exits(0);
    assert_eq!(run.rows()[0]["history"].as_array().unwrap().len(), 2);
    let run = sandbox.run(&format!("{data} {brief} --recipe tuned/recipe.toml")).exits(0);
    let applied = std::fs::read(run.rows()[0]["engine"]["path"].as_str().unwrap()).unwrap();
    assert!(applied == std::fs::read(sandbox.path("tuned/model.onnx")).unwrap());
}

#[test]
fn the_history_of_each_release_is_taken_over_and_then_survives_cargo_clean() {
    for release in [&FIRST, &LATEST] {
        let mut sandbox = Sandbox::new();
        sandbox.write("Cargo.toml", "package = { name = 'kept', edition = '2024' }");
        sandbox.write("src/lib.rs", "");
        sandbox.write("m.onnx", Net::dense(4, 1).bytes());
        sandbox.write(".gitignore", "/cache\n/target\n/trtbench*\n/Cargo.lock\n");
        sandbox.env.push(("CARGO_TARGET_DIR", sandbox.path("target").into()));
        let line = "--model m.onnx --backend ort-cpu --warmup 1 --iterations 3";
        for _ in 0..2 {
            sandbox.commit(".");
            release.run(&sandbox, line).exits(0);
        }
        for points in [3, 4] {
            sandbox.commit(".");
            sandbox.run(line).exits(0);
            let results: Value =
                serde_json::from_str(&sandbox.read("target/trtbench/results.json")).unwrap();
            assert_eq!(results["results"][0]["history"].as_array().unwrap().len(), points);
            std::fs::remove_dir_all(sandbox.path("target")).unwrap();
            assert_eq!(sandbox.git("status --porcelain"), "");
        }
    }
}

#[test]
fn every_command_and_flag_of_the_latest_release_is_taken() {
    let sandbox = Sandbox::inheriting();
    let help = LATEST.run(&sandbox, "--help").exits(0).stdout;
    let commands = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let commands = commands.lines().filter(|line| !line.starts_with("   "));
    let commands = commands.filter_map(|line| line.split_whitespace().next());
    let long_flags = |help: &str| -> Vec<String> {
        let words = help.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        words.filter(|word| word.starts_with("--")).map(str::to_owned).collect()
    };
    let mut seen = 0;
    for command in commands.filter(|&command| command != "help") {
        let line = format!("{command} --help");
        let today = long_flags(&sandbox.run(&line).exits(0).stdout);
        for flag in long_flags(&LATEST.run(&sandbox, &line).stdout) {
            assert!(today.contains(&flag), "{command} {flag}");
            seen += 1;
        }
    }
    assert!(seen > 300, "{seen}");

    // The release's reference page has an example of every option.
    let page = std::fs::read_to_string(LATEST.home().join("docs/options.md")).unwrap();
    let examples = page.lines().filter_map(|line| line.strip_prefix("| `--")?.split('`').next());
    let examples: Vec<&str> = examples.collect();
    assert!(examples.len() > 40);
    for example in examples {
        sandbox.run(&format!("--{example} --help")).exits(0);
    }
}

const COMMON: &str = "--device=0 --timeout=1s --out-dir=o --python=p --offline -v --verbose";
const CARGO: &str = "-m=Cargo.toml --manifest-path=Cargo.toml -p=a --package=a --workspace --all \
    --exclude=a --all-features --no-default-features -F=a --features=a --bench=a --profile=dev --locked";
const SELECTION: &str = "--exact --all-models --model=m --engine=e --archive=a";
const OVERRIDES: &str = "--data-dir=d --shard=1/2 \
    --backend=tensorrt,ort-tensorrt,ort-cuda,ort-cpu,ort-openvino,torch,torch-compile,torch-tensorrt,paddle \
    --precision=native,fp32,tf32,fp16,bf16,int8,fp8 --batch=1,2 --dim=s=1,2 --shape=x=1x2 \
    --shapes=x:1x2,y:3 --min-shape=x=1 --minShapes=x:1 --opt-shape=x=1 --optShapes=x:1 --max-shape=x=1 \
    --maxShapes=x:1 --launch=graph --launch=stream --input=x=f --input=f --value=x=1,2 --range=x=0..1 \
    --input-sets=2 --seed=1 --resize=crop --resize=stretch --resize=letterbox --normalize=imagenet \
    --normalize=0.5/0.5 --keep-fp32=Add --calibration=d --calibrator=entropy --calibrator=max \
    --calibrator=percentile=99.9 --workspace-size=1G --optimization-level=5 --aux-streams=0 \
    --target-gpu=8.6,8.9 --plugin=p --threads=1 --provider-option=a=b --reference=y=f --tolerance=y=1% \
    --task=classification --task=detection --labels=f --no-accuracy --streams=1,4 --cold-l2 --idle-gap=1ms \
    --limit=p50=+1% --limit=p99.9=2ms --limit=end-to-end-p99=+5% --limit=throughput=2500/s \
    --limit=memory=2GiB --limit=engine-size=+5% --limit=drift=0.5% --limit=top1-agreement=-1% \
    --limit=map50=0.5 --limit=metric:iou>0.9 --checkpoint=c --weights=w --random-weights --opset=17 \
    --framework-option=a=b";
const MEASURING: &str = "--iterations=1 --warmup=1 --warmup=1s --quick --processes=2 --profile-layers \
    --max-time=1s --allow-inconclusive --force";
const REPORTS: &str = "--json=f --html=f --open --markdown=f --csv=f --samples=f --junit=f --bencher=f \
    --github-benchmark=f --torchbench=f --baseline-dir=d";
const BASELINES: &str = "--against=main --baseline=main --save-baseline=main";

#[test]
fn every_flag_of_the_first_release_parses() {
    let run = [COMMON, CARGO, SELECTION, OVERRIDES, MEASURING, REPORTS, BASELINES];
    let commands: [(&str, &[&str]); 15] = [
        ("filter", &run),
        ("run filter", &run),
        ("build", &[COMMON, CARGO, SELECTION, OVERRIDES, "--out=f --save-calibration=f"]),
        ("list", &[COMMON, CARGO, SELECTION, OVERRIDES]),
        ("compare a b filter", &[COMMON, OVERRIDES, MEASURING, REPORTS]),
        ("report a b", &[REPORTS, "--out-dir=o --save-baseline=main"]),
        ("baseline list", &["--baseline-dir=d"]),
        ("baseline", &["show remove rm"]),
        ("archive f", &[COMMON, CARGO, "--no-data --include=f"]),
        ("init", &[COMMON, "--model=m --name=n -p=a --package=a -m=f --manifest-path=f"]),
        ("setup a,b", &[COMMON]),
        ("doctor", &[COMMON]),
        ("cache", &["list"]),
        ("cache prune", &["--older-than=30d --max-size=1G"]),
        ("completions", &["bash zsh fish"]),
    ];
    let sandbox = Sandbox::inheriting();
    // Words are read in order, so `--help` is reached only after a flag and its value were taken.
    sandbox.run("--no-such-flag --help").exits(2);
    sandbox.run("--batch=none --help").exits(2);
    for (command, flags) in commands {
        for flag in flags.iter().flat_map(|flags| flags.split_whitespace()) {
            let run = sandbox.run(&format!("{command} {flag} --help"));
            assert_eq!(run.code, Some(0), "{command} {flag}: {}", run.stderr);
        }
    }
}
