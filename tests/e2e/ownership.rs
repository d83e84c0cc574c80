//! trtbench replaces and deletes only the files that it wrote, and files that belong together
//! change as one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use crate::support::*;

const BRIEF: &str = "--backend ort-cpu --warmup 1 --iterations 3";

/// Writes `FOLDER/m.onnx`, whose weights are in the side file `weights.bin`.
fn model_with_side_file(sandbox: &Sandbox, folder: &str, seed: u64) {
    let net = Net::new().input("x", Float32, "N,64").external("w", &[64, 64], "weights.bin", 0);
    let net = net.op("MatMul", &["x", "w"], "y").output("y", Float32);
    sandbox.write(&format!("{folder}/m.onnx"), net.bytes());
    sandbox.write(&format!("{folder}/weights.bin"), raw(&noise(64 * 64, 1.0, seed)));
}

fn bytes(sandbox: &Sandbox, name: &str) -> Vec<u8> {
    std::fs::read(sandbox.path(name)).unwrap()
}

fn names_in(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    files::sorted_entries(&sandbox.path(folder))
        .unwrap()
        .iter()
        .map(|path| files::name(path))
        .collect()
}

#[test]
fn two_models_in_one_folder_keep_their_own_weights() {
    let sandbox = Sandbox::new();
    model_with_side_file(&sandbox, "encoder", 1);
    model_with_side_file(&sandbox, "decoder", 2);
    for precision in ["native", "fp16"] {
        for name in ["encoder", "decoder"] {
            let flags =
                format!("--model {name}/m.onnx --precision {precision} --out dist/{name}.onnx");
            sandbox.run(&format!("build --backend ort-cpu {flags}")).exits(0);
        }
        for name in ["encoder", "decoder"] {
            let sides = format!("{name}/m.onnx dist/{name}.onnx --limit outputs=1% --no-accuracy");
            sandbox
                .run(&format!("compare {sides} --backend ort-cpu {UNTIMED} --allow-inconclusive"))
                .exits(0);
        }
    }
    assert_eq!(
        names_in(&sandbox, "dist"),
        ["decoder.data", "decoder.onnx", "encoder.data", "encoder.onnx"]
    );

    // Weights that no model refers to any more go with the model that they belonged to.
    sandbox.write("small.onnx", Net::dense(4, 1).bytes());
    sandbox.run("build --backend ort-cpu --model small.onnx --out dist/encoder.onnx").exits(0);
    assert_eq!(names_in(&sandbox, "dist"), ["decoder.data", "decoder.onnx", "encoder.onnx"]);
}

#[test]
fn an_export_over_a_file_of_the_users_is_refused_with_a_command_that_works() {
    let sandbox = Sandbox::new();
    model_with_side_file(&sandbox, "source", 1);
    let export =
        "build --backend ort-cpu --model source/m.onnx --precision fp16 --out dist/net.onnx";
    sandbox.write("dist/net.data", "mine");
    sandbox
        .run(export)
        .refuses(&["net.data` is not a file that trtbench", "`rm -- dist/net.data`"]);
    assert_eq!(names_in(&sandbox, "dist"), ["net.data"]);
    std::fs::remove_file(sandbox.path("dist/net.data")).unwrap();
    sandbox.run(export).exits(0);
    // A copy of the model would be left with the weights of the next export.
    sandbox.write("dist/kept.onnx", bytes(&sandbox, "dist/net.onnx"));
    model_with_side_file(&sandbox, "source", 2);
    sandbox.run(export).refuses(&["net.data` belongs to `kept.onnx`"]);
    std::fs::remove_file(sandbox.path("dist/kept.onnx")).unwrap();
    sandbox.write("dist/net.onnx", "edited");
    sandbox.run(export).refuses(&["has changed since trtbench wrote it"]);
    assert_eq!(sandbox.read("dist/net.onnx"), "edited");
}

const EXPORTS: [&str; 9] = [
    "json",
    "html",
    "markdown",
    "csv",
    "samples",
    "junit",
    "bencher",
    "github-benchmark",
    "torchbench",
];

#[test]
fn a_report_replaces_its_own_file_or_an_empty_one_and_no_other() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(4, 1).bytes());
    sandbox.write("notes.json", r#"{"schema_version": 1, "results": []}"#);
    sandbox.write("out.csv", "");
    let all = EXPORTS.map(|flag| format!("--{flag} out.{flag}")).join(" ");
    for _ in 0..2 {
        sandbox.cpu(&format!("--model m.onnx --profile-layers {all}")).exits(0);
    }
    assert!(!names_in(&sandbox, "trtbench-out").iter().any(|name| name.starts_with("trtbench-")));
    for flag in EXPORTS {
        let run = sandbox.cpu(&format!("--model m.onnx --{flag} notes.json"));
        assert!(!run.refuses(&["notes.json` is not"]).text().contains("Measuring"));
    }
    for flag in ["markdown", "html"] {
        let annotated = sandbox.read(&format!("out.{flag}")) + "\nMy analysis\n";
        sandbox.write("annotated", &annotated);
        sandbox.cpu(&format!("--model m.onnx --{flag} annotated")).refuses(&["is not"]);
        assert_eq!(sandbox.read("annotated"), annotated);
    }
    sandbox.cpu("--model m.onnx --json same --csv ./same").refuses(&["two reports"]);
    let theirs = [
        (
            "bencher",
            r#"{"a": {"latency": {"value": 2.0, "lower_value": 1.0, "upper_value": 3.0}}}"#,
        ),
        ("github-benchmark", r#"[{"name": "a", "unit": "ns", "value": 2, "extra": "mine"}]"#),
    ];
    for (flag, same_format) in theirs {
        sandbox.write("theirs.json", same_format);
        sandbox.cpu(&format!("--model m.onnx --{flag} theirs.json")).refuses(&["is not"]);
    }
    sandbox.cpu("--model m.onnx --save-baseline notes.json").refuses(&["cannot read `notes.json`"]);
    sandbox.run("baseline remove notes.json").refuses(&["is not a baseline"]);
    assert!(sandbox.read("notes.json").ends_with("[]}"));
}

#[test]
fn in_a_folder_with_the_users_files_ours_take_other_names() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(4, 1).bytes());
    sandbox.write(".gitignore", "/cache\n");
    let theirs =
        ["results.json", "report.html", "history.json", "latency.svg", "charts/latency.svg"];
    for name in theirs {
        sandbox.write(name, r#"{"loss": [0.3]}"#);
    }
    for _ in 0..2 {
        sandbox.commit(".");
        sandbox.cpu("--model m.onnx --out-dir .").exits(0).says("trtbench-results.json and");
    }
    assert!(theirs.iter().all(|name| sandbox.read(name).contains("loss")));
    assert_eq!(sandbox.read("trtbench-history.json").matches("p50_ns").count(), 2);
    sandbox.run("report --check --out-dir .").exits(0);
}

#[test]
fn a_run_that_fails_early_leaves_nothing_that_passes() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(4, 1).bytes());
    let reports = "--out-dir out --json=part.json --junit part.xml --bencher tracker.json";
    let line = format!("--model m.onnx {BRIEF} {reports}");
    let early_failures = [
        ("--against no-such-branch", 1),
        ("--baseline absent", 1),
        ("no-such-filter", 1),
        ("--csv m.onnx", 1),
        ("--limit p50=banana", 2),
        ("--precison fp16", 2),
    ];
    for (failure, exit_code) in early_failures {
        sandbox.run(&line).exits(0);
        sandbox.run(&format!("{failure} {line}")).exits(exit_code);
        assert!(!sandbox.path("part.xml").exists() && !sandbox.path("tracker.json").exists());
        for results in ["--out-dir out", "part.json"] {
            sandbox.run(&format!("report --check {results}")).refuses(&["out of date"]);
        }
    }
    // The figures are still there to be drawn, but not to be stored as today's.
    assert!(p50(&sandbox.run("report part.json").exits(0).rows()[0]) > 0.0);
    sandbox.run("report part.json --save-baseline main").refuses(&["out of date"]);
    sandbox.run("report part.json --junit part.xml").exits(0);
    assert!(sandbox.read("part.xml").contains(r#"errors="1""#));
    sandbox.run(&line).exits(0);
    // Wrong usage leaves the results alone that a command was only to read.
    sandbox.run("report --chek --out-dir out").exits(2);
    sandbox.run("compare part.json out/results.json --limit p50=banana --out-dir out").exits(2);
    sandbox.run("report --check --out-dir out --json merged.json").exits(0);
    sandbox
        .run("report --check part.json absent.json --junit part.xml --json merged.json")
        .exits(1);
    assert!(!sandbox.path("part.xml").exists());
    sandbox.run("report --check merged.json").refuses(&["out of date"]);

    sandbox.write("target/trtbench/results.json", sandbox.read("part.json"));
    sandbox.write("Cargo.toml", "[package");
    sandbox.finish(sandbox.command("").env_remove("CARGO_TARGET_DIR")).exits(1);
    sandbox.run("report --check target/trtbench/results.json").refuses(&["out of date"]);
}

#[test]
fn a_search_that_breaks_its_budget_keeps_a_good_result_and_marks_its_own() {
    let sandbox = Sandbox::new();
    model_with_side_file(&sandbox, "source", 1);
    let tune = |flags: &str| sandbox.cpu(&format!("tune --model source/m.onnx {flags}"));
    let folder = |name: &str| {
        let files = names_in(&sandbox, name).into_iter();
        files.map(|file| (bytes(&sandbox, &format!("{name}/{file}")), file)).collect::<Vec<_>>()
    };
    tune("--precision fp32 --out good").exits(0);
    let before = folder("good");
    assert_eq!(names_in(&sandbox, "good"), ["model.data", "model.onnx", "recipe.toml"]);
    assert!(!sandbox.read("good/recipe.toml").contains("flaw"));
    for impossible in ["--tolerance 1e-7", "--limit p50=1ns"] {
        tune(&format!("--precision fp16 {impossible} --out good"))
            .exits(3)
            .says("Kept the earlier result");
        assert!(folder("good") == before);
    }
    sandbox
        .run("build --backend ort-cpu --model source/m.onnx --precision fp16 --out good/model.onnx")
        .refuses(&["belongs to `recipe.toml`"]);

    // A clone has the committed recipe alone, and the folder that it came from has the rest.
    sandbox.write("clone/recipe.toml", sandbox.read("good/recipe.toml"));
    std::fs::remove_file(sandbox.path("good/recipe.toml")).unwrap();
    tune("--precision fp16 --limit p50=1ns --out good").exits(3).says("Kept the earlier result");
    tune("--precision fp16 --out clone").exits(0);

    sandbox.write("planned/model.plan", "ftrt, and so on");
    sandbox.write("planned/recipe.toml", "mine");
    tune("--out planned").refuses(&["`rm -- planned/recipe.toml planned/model.plan`"]);

    tune("--precision fp16 --tolerance 1e-7 --out fresh").exits(3).says("over budget");
    assert!(sandbox.read("fresh/recipe.toml").contains(r#"flaw = "over-budget""#));
    tune("--precision fp32 --out fresh").exits(0);
    assert!(folder("fresh") == before);
}

/// The names that trtbench gives its own files, and names that are close to them.
const NAMES: [&str; 19] = [
    "results.json",
    "report.html",
    "history.json",
    "latency.svg",
    "layers.trace.json",
    "calls.trace.json",
    "charts/latency.svg",
    "charts/run-mine-0badcafe.svg",
    "logs/train.log",
    "logs/trtbench-notes.log",
    "trtbench-against/target/package/notes.txt",
    "main.json",
    "model.onnx",
    "model.data",
    "model.plan",
    "recipe.toml",
    "net.onnx",
    "net.data",
    "out.txt",
];
const FOLDERS: [&str; 2] = [".", "work"];

/// A user who puts files of their own between trtbench's, and runs commands at random.
struct User {
    sandbox: Sandbox,
    random: Rng,
    own_files: BTreeMap<PathBuf, Vec<u8>>,
}

impl User {
    fn new(seed: u64) -> Self {
        let sandbox = Sandbox::new();
        model_with_side_file(&sandbox, "a", 1);
        model_with_side_file(&sandbox, "b", 2);
        sandbox.commit(".");
        let sources = ["a", "b"]
            .into_iter()
            .flat_map(|folder| files::files_below(&sandbox.path(folder)).unwrap());
        let own_files = sources.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect();
        Self { sandbox, random: Rng::with_seed(seed), own_files }
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        self.random.choice(choices).unwrap()
    }

    /// Writes an old file of their own, perhaps over one of trtbench's.
    fn write_a_file(&mut self) {
        let name = format!("{}/{}", self.pick(&FOLDERS), self.pick(&NAMES));
        let path = self.sandbox.path(&name);
        // A folder that trtbench has marked as its own is no place for the user's files.
        if path.ancestors().any(|folder| folder.join(".trtbench-revision").exists()) {
            return;
        }
        let texts = ["notes", r#"{"loss": [0.3]}"#, "<svg></svg>", "id,run\n", "version = 1\n"];
        let content =
            if name.ends_with(".log") && self.random.bool() { "" } else { self.pick(&texts) };
        self.sandbox.write(&name, content);
        std::fs::File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        self.own_files.insert(path, content.into());
    }

    fn command_line(&mut self) -> String {
        let folder = self.pick(&FOLDERS);
        let model = format!("--model {}/m.onnx", self.pick(&["a", "b"]));
        let file = format!(
            "{folder}/{}",
            self.pick(&["main.json", "out.txt", "results.json", "model.onnx"])
        );
        let export = format!("--{} {file}", self.pick(&EXPORTS));
        let measure =
            format!("{model} {BRIEF} --out-dir {folder} --baseline-dir {folder} --max-time 1ms");
        let precision = self.pick(&["native", "fp16", "int8"]);
        let build =
            format!("build {model} --backend ort-cpu --out-dir {folder} --precision {precision}");
        match self.random.usize(..11) {
            0 => format!("{measure} --profile-layers"),
            1 => format!("{measure} {export}"),
            2 => format!("{measure} --processes 2 --save-baseline main"),
            3 => format!("{measure} --processes 2 --against HEAD"),
            4 => format!(
                "compare a/m.onnx b/m.onnx {BRIEF} --processes 2 --max-time 1ms --out-dir {folder} {export}"
            ),
            5 => format!("{build} --out {folder}/{}", self.pick(&["net.onnx", "model.onnx"])),
            6 => format!("{build} --save-calibration {file}"),
            7 => format!(
                "tune {model} {BRIEF} --out-dir {folder} --out {folder} --tolerance {}",
                self.pick(&["5%", "1e-9"])
            ),
            8 => format!("report --out-dir {folder} {export}"),
            9 => format!(
                "baseline remove {} --baseline-dir {folder}",
                self.pick(&["main", "results", "history"])
            ),
            _ => "cache prune --max-size 1".to_owned(),
        }
    }

    /// Runs a command, which half of the time gets signals at some moment.
    fn run(&mut self, line: &str) {
        let mut command = self.sandbox.command(line);
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let signals = self.pick(&["", "", "", "", "INT", "INT INT", "TERM", "KILL"]);
        if !signals.is_empty() {
            std::thread::sleep(Duration::from_millis(self.random.u64(..600)));
        }
        for name in signals.split_whitespace() {
            signal(&child, name);
        }
        let code = child.wait().unwrap().code();
        assert!(code != Some(2) && code != Some(101), "`{line}` ended with {code:?}");
    }
}

#[test]
fn no_command_changes_a_file_that_it_did_not_write_whatever_signal_it_gets() {
    let seeds = std::env::var("TRTBENCH_FUZZ").map_or(3, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut user = User::new(seed);
        for _ in 0..20 {
            user.write_a_file();
            let line = user.command_line();
            user.run(&line);
            for (path, content) in &user.own_files {
                let found = std::fs::read(path).ok();
                assert!(
                    found.as_ref() == Some(content),
                    "seed {seed}: `{line}` changed {}",
                    path.display()
                );
            }
        }
    }
}

#[test]
fn pruning_a_cache_spares_other_folders_that_have_a_lock_file() {
    let sandbox = Sandbox::new();
    sandbox.write("cache/project/yarn/index.js", "mine");
    sandbox.write("cache/project/yarn.lock", "");
    sandbox.run("cache prune --max-size 1").exits(0);
    assert_eq!(sandbox.read("cache/project/yarn/index.js"), "mine");
}
