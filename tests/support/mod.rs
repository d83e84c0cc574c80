//! Runs the real plugin in a folder and a cache of its own.
#![allow(dead_code, unused_imports, reason = "each test binary uses a part")]

pub mod cases;
pub mod convnets;
pub mod decoder;
mod git;
pub mod hazards;
mod net;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub use git::target_dir;
pub use net::*;
use serde_json::Value;
use tempfile::TempDir;
pub use trtbench_protocol::cache::Digest;
pub use trtbench_protocol::record::Latency;
pub use trtbench_protocol::{files, stats};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A test binary that has been copied to another machine finds the plugin beside itself.
pub fn plugin() -> PathBuf {
    let beside = std::env::current_exe().unwrap().with_file_name("cargo-trtbench");
    if beside.is_file() { beside } else { env!("CARGO_BIN_EXE_cargo-trtbench").into() }
}

/// Installs backends into a cache that lasts between test runs, and gives the folders they are in.
pub fn installed(name: &str, backends: &str, rtx_version: &str) -> OsString {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let mut setup = Command::new(plugin());
    setup
        .args(["setup", backends])
        .env("TRTBENCH_CACHE_DIR", &cache)
        .env("TRTBENCH_RTX_VERSION", rtx_version);
    Run::of(&mut setup, Path::new("")).exits(0);
    let folders = files::sorted_entries(&cache.join("libraries")).unwrap();
    std::env::join_paths(folders.into_iter().filter(|folder| folder.is_dir())).unwrap()
}

static LIBRARIES: LazyLock<OsString> = LazyLock::new(|| {
    installed(
        "libraries",
        if cfg!(feature = "tensorrt-rtx") { "ort-cpu,tensorrt-rtx" } else { "ort-cpu" },
        "1.6.1.120",
    )
});

pub struct Sandbox {
    folder: TempDir,
    pub env: Vec<(&'static str, OsString)>,
}

impl Sandbox {
    /// With the CPU libraries, and a lock of its own so that tests need not queue.
    pub fn new() -> Self {
        Self::with_libraries(LIBRARIES.clone())
    }

    pub fn with_libraries(path: OsString) -> Self {
        let mut this = Self::inheriting();
        this.env.extend([("LD_LIBRARY_PATH", path), ("TRTBENCH_LOCK_DIR", this.path("").into())]);
        this.env.extend(
            ["ORT_DYLIB_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_VISIBLE_DEVICES"]
                .map(|name| (name, "".into())),
        );
        this
    }

    /// With whatever libraries the machine has. The folder's name has what paths tend to trip over.
    pub fn inheriting() -> Self {
        let folder = tempfile::Builder::new().prefix("trtbench tëst ").tempdir().unwrap();
        let env = vec![("TRTBENCH_CACHE_DIR", folder.path().join("cache").into())];
        Self { folder, env }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        files::write(&self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.path(""))
            .envs(self.env.clone())
            .env_remove("GITHUB_ACTIONS")
            .env_remove("GITHUB_STEP_SUMMARY");
        command
    }

    /// The plugin with the words of `line`, in which `~` stands for a space.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(plugin());
        command.args(line.split_whitespace().map(|word| word.replace('~', " ")));
        command
    }

    pub fn run(&self, line: &str) -> Run {
        self.finish(&mut self.command(line))
    }

    pub fn finish(&self, command: &mut Command) -> Run {
        Run::of(command, &self.path("trtbench-out/results.json"))
    }

    /// Measures briefly on the CPU.
    pub fn cpu(&self, line: &str) -> Run {
        self.run(&format!("{line} --backend ort-cpu --warmup 1 --iterations 3"))
    }

    /// Runs the plugin on a package of this workspace, which the tests have compiled already.
    pub fn in_workspace(&self, line: &str) -> Run {
        let mut command =
            self.command(&format!("{line} --profile dev --out-dir trtbench-out --manifest-path"));
        self.finish(command.arg(repository().join("Cargo.toml")))
    }
}

pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub results: Value,
}

impl Run {
    pub fn of(command: &mut Command, results: &Path) -> Self {
        let _ = std::fs::remove_file(results);
        let output = command.output().unwrap();
        let results = std::fs::read(results)
            .map_or(Value::Null, |bytes| serde_json::from_slice(&bytes).unwrap());
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
            results,
        }
    }

    /// All that was printed, with line breaks undone.
    pub fn text(&self) -> String {
        self.stdout
            .split_whitespace()
            .chain(self.stderr.split_whitespace())
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}{}", self.stderr, self.stdout);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.text().contains(text), "no `{text}` in:\n{}{}", self.stderr, self.stdout);
        self
    }

    /// Fails with exit code 1 and these words, and without a panic.
    #[track_caller]
    pub fn refuses(self, words: &[&str]) -> Self {
        assert!(!self.text().contains("panicked"), "{}", self.text());
        words.iter().fold(self.exits(1), |run, words| run.says(words))
    }

    pub fn rows(&self) -> &[Value] {
        self.results["results"]
            .as_array()
            .unwrap_or_else(|| panic!("no results after:\n{}", self.stderr))
    }

    /// The first row whose id contains `part`.
    #[track_caller]
    pub fn row(&self, part: &str) -> &Value {
        let found = self.rows().iter().find(|row| row["id"].as_str().unwrap().contains(part));
        found.unwrap_or_else(|| panic!("no row `{part}` in:\n{}", self.stdout))
    }
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// Sends a signal, such as `INT`, to a running plugin.
pub fn signal(child: &std::process::Child, name: &str) {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -{name} {}", child.id())])
            .status()
            .unwrap()
            .success()
    );
}

/// The graph that a row's backend was given.
pub fn graph(row: &Value) -> Model {
    Model::read(row["engine"]["path"].as_str().unwrap().as_ref()).unwrap()
}

pub fn p50(row: &Value) -> f64 {
    number(&row["latency_ns"]["p50"])
}

/// The relative L2 error of a row's first output.
pub fn drift(row: &Value) -> f64 {
    number(&row["accuracy"]["outputs"][0]["rel_l2"])
}

/// Flags for a comparison whose times do not matter.
pub const UNTIMED: &str =
    "--warmup 1 --iterations 3 --processes 2 --max-time 1ms --limit p50=+1e9% --limit pass=+1e9%";

/// How far a row's outputs moved between the two sides.
#[track_caller]
pub fn moved(row: &Value) -> f64 {
    let share = &row["comparison"]["outputs"]["by"]["share"];
    share.as_f64().unwrap_or_else(|| panic!("not compared: {}", row["comparison"]))
}

/// The real ONNX Runtime of a backend's wheel.
pub fn onnx_runtime(cache: &str, backend: &str) -> PathBuf {
    let folders = installed(cache, backend, "1.6.1.120");
    let mut entries = std::env::split_paths(&folders)
        .flat_map(|folder| trtbench_protocol::files::sorted_entries(&folder).unwrap());
    entries
        .find(|file| trtbench_protocol::files::name(file).starts_with("libonnxruntime.so"))
        .unwrap()
}
