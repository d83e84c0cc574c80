//! The old side of a comparison opens the old files, by whatever route they are named.
//!
//! Each model multiplies by 2 on the old side and by 3 on the new, so its outputs move by half.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::*;

fn repository_with(first: impl Fn(&Sandbox, f32)) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(".gitignore", "/cache\n/trtbench*\nloose*\n");
    for factor in [2.0, 3.0] {
        first(&sandbox, factor);
        sandbox.commit(".");
    }
    sandbox
}

fn against(sandbox: &Sandbox, flags: &str) -> Run {
    sandbox.run(&format!("{flags} --against HEAD^ --backend ort-cpu {UNTIMED}"))
}

#[track_caller]
fn moved_by_half(row: &Value) {
    assert!((moved(row) - 0.5).abs() < 1e-5, "{}: {}", row["id"], row["comparison"]);
}

/// Puts links in front of a file, and gives the path that leads through them.
fn through_links(sandbox: &Sandbox, random: &mut Rng, slot: usize, mut path: String) -> String {
    for hop in 0..random.usize(0..3) {
        let name =
            format!("{}{slot}-{hop}", if random.bool() { "links/link" } else { "links/loose" });
        let (folder, file) = path.rsplit_once('/').unwrap();
        let (link, target, next) = match random.bool() {
            true => (format!("{name}.onnx"), path.as_str(), format!("{name}.onnx")),
            false => (name.clone(), folder, format!("{name}/{file}")),
        };
        let absolute = random.bool();
        sandbox.link(
            &link,
            if absolute { sandbox.path(target) } else { format!("../{target}").into() },
        );
        path = next;
    }
    path
}

#[test]
fn no_tracked_file_is_read_from_the_wrong_side() {
    const HOMES: [&str; 5] = ["plain", "sub", "sub/inner", "loose", "moving"];
    for seed in 0..8 {
        let sandbox = Sandbox::new();
        let mut random = Rng::with_seed(seed);
        sandbox.write(".gitignore", "/cache\n/trtbench*\nloose*\n");
        let homes: Vec<&str> = (0..6).map(|_| random.choice(HOMES).unwrap()).collect();
        let mut flags = "--model zoo".to_owned();
        sandbox.write("zoo/first/m.onnx", Net::scaling(1.0).bytes());
        for (slot, home) in homes.iter().enumerate() {
            let path =
                through_links(&sandbox, &mut random, slot, format!("{home}/{slot}/m{slot}.onnx"));
            let named = format!("named/slot{slot}.onnx");
            match random.usize(0..4) {
                0 => sandbox.link(&format!("zoo/slot{slot}/m.onnx"), format!("../../{path}")),
                1 => sandbox.write(
                    &format!("zoo/slot{slot}/trtbench.toml"),
                    format!("model = '../../{path}'"),
                ),
                2 => flags += &format!(" --model zoo/../{named}"),
                _ => {
                    flags += &format!(
                        " --model {}",
                        sandbox.path(&named).display().to_string().replace(' ', "~")
                    )
                }
            }
            sandbox.link(&named, format!("../{path}"));
        }
        for factor in [2.0, 3.0] {
            for (slot, &home) in homes.iter().enumerate() {
                // Both files stay, and a tracked link moves from one to the other.
                let folder =
                    if home == "moving" { format!("versions/{factor}") } else { home.to_owned() };
                sandbox
                    .write(&format!("{folder}/{slot}/m{slot}.onnx"), Net::scaling(factor).bytes());
            }
            sandbox.link("moving", format!("versions/{factor}"));
            sandbox.write("sub/inner/version", factor.to_string());
            ["sub/inner", "sub", "."].iter().for_each(|folder| sandbox.commit(folder));
        }
        for _ in 0..2 {
            let run = against(&sandbox, &flags).exits(0);
            let shared = run.results["shared_files"].to_string();
            for (slot, &home) in homes.iter().enumerate() {
                let row = run.row(&format!("slot{slot}"));
                let file = format!("{home}/{slot}/m{slot}.onnx");
                assert_eq!(
                    shared.contains(&file),
                    home == "loose",
                    "seed {seed}: {file} in {shared}"
                );
                if home == "loose" { assert_eq!(moved(row), 0.0) } else { moved_by_half(row) }
            }
        }
    }
}

#[test]
fn option_files_flags_and_folder_listings_are_the_old_ones() {
    let sandbox = repository_with(|sandbox, factor| {
        let old = factor == 2.0;
        sandbox.write("zoo/a/m.onnx", Net::scaling(1.0).bytes());
        sandbox.write("zoo/a/trtbench.toml", if old { "batch = [1, 2]" } else { "batch = [1, 4]" });
        let _ = std::fs::remove_dir_all(sandbox.path("zoo/gone"));
        sandbox.write(
            if old { "zoo/gone/m.onnx" } else { "zoo/added/m.onnx" },
            Net::scaling(1.0).bytes(),
        );
        sandbox.write("x.npy", npy(&[2, 4], &[0.0, 1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0]));
        sandbox.write("labels.txt", if old { "1\n0" } else { "1\n3" });
    });
    let run = against(&sandbox, "--model zoo").exits(0);
    let verdicts = ["a/ort-cpu/native/b2", "a/ort-cpu/native/b4", "gone", "added"]
        .map(|id| run.row(id)["comparison"]["verdict"].clone());
    assert_eq!(verdicts, ["missing", "new", "missing", "new"].map(Value::from));
    against(&sandbox, "--model zoo/a/m.onnx --input x.npy --labels labels.txt")
        .exits(3)
        .says("top1 went from 1.0000 to 0.5000");
    let run = against(&sandbox, "--model zoo/a/m.onnx --model zoo/added/m.onnx").exits(0);
    assert_eq!(run.row("added-m")["comparison"]["verdict"], "new");
}

#[test]
fn a_model_and_its_side_file_each_come_from_their_own_place() {
    let with_side_file = |file: &str| {
        let net = Net::new().input("x", Float32, "N,4").external("factor", &[1], file, 0);
        net.op("Mul", &["x", "factor"], "y").output("y", Float32).bytes()
    };
    let sandbox = repository_with(|sandbox, factor| {
        for (model, weights) in [("a", "loose-a"), ("loose-b", "b"), ("loose-c", "loose-c")] {
            sandbox.write(&format!("{model}.onnx"), with_side_file(&format!("{weights}.bin")));
            sandbox.write(&format!("{weights}.bin"), raw(&[factor]));
        }
    });
    let run =
        against(&sandbox, "--model a.onnx --model loose-b.onnx --model loose-c.onnx").exits(0);
    moved_by_half(run.row("loose-b"));
    assert_eq!([moved(run.row("a/")), moved(run.row("loose-c"))], [0.0; 2]);
    assert_eq!(
        run.results["shared_files"],
        json!(["loose-a.bin", "loose-b.onnx", "loose-c.bin", "loose-c.onnx"])
    );
}

#[test]
fn git_lfs_gives_the_old_content_or_the_comparison_is_inconclusive() {
    let mut sandbox = repository_with(|sandbox, factor| {
        sandbox.git("init -qb main");
        sandbox.git("lfs install --local");
        sandbox.git("lfs track *.onnx");
        sandbox.write("zoo/m.onnx", Net::scaling(factor).bytes());
    });
    assert!(sandbox.git("show HEAD~1:zoo/m.onnx").starts_with("version https://git-lfs"));
    moved_by_half(against(&sandbox, "--model zoo").exits(0).row("m"));
    sandbox.env.push(("GIT_LFS_SKIP_SMUDGE", "1".into()));
    std::fs::remove_dir_all(sandbox.path("trtbench-out")).unwrap();
    moved_by_half(against(&sandbox, "--model zoo").exits(0).row("m"));
    sandbox.env.pop();
    for folder in ["trtbench-out", ".git/lfs/objects"] {
        std::fs::remove_dir_all(sandbox.path(folder)).unwrap();
    }
    for model in ["zoo", "zoo/m.onnx"] {
        against(&sandbox, &format!("--model {model}"))
            .exits(4)
            .says("Git LFS pointer")
            .says("lfs fetch origin");
    }
}

#[test]
fn a_submodule_without_its_old_commit_is_inconclusive_and_a_removed_one_is_found() {
    let sandbox = Sandbox::new();
    sandbox.write("loose-origin/m.onnx", Net::scaling(2.0).bytes());
    sandbox.write(".gitignore", "/cache\n/trtbench*\nloose*\n");
    sandbox.commit("loose-origin");
    sandbox.commit(".");
    sandbox.git("submodule add -q ./loose-origin zoo");
    sandbox.commit(".");
    sandbox.git("rm -q zoo");
    sandbox.write("zoo/m.onnx", Net::scaling(3.0).bytes());
    sandbox.commit(".");
    moved_by_half(against(&sandbox, "--model zoo").exits(0).row("m"));
    std::fs::remove_dir_all(sandbox.path(".git/modules")).unwrap();
    for model in ["zoo", "zoo/m.onnx"] {
        against(&sandbox, &format!("--model {model}"))
            .exits(4)
            .says("does not have its old commit");
    }
}

const BENCH: &str = r#"use trtbench_runtime::{Bench, Result, Tensor, trt_bench};

#[trt_bench(model = "sub/m.onnx")]
fn in_submodule() {}

#[trt_bench(model = "link/m.onnx")]
fn behind_link() {}

#[trt_bench(model = "HERE/assets/m.onnx")]
fn by_whole_path() {}

#[trt_bench(model = "loose.onnx")]
fn reads_files(b: &mut Bench) -> Result<()> {
    let rows = std::fs::read_to_string("loose.txt")?.parse()?;
    b.input("x", &Tensor::new(&[rows, 4], &vec![1_f32; rows * 4])?)?;
    b.metric("code", |_| Ok(helper::FACTOR))?;
    b.metric("config", |_| Ok(env!("FACTOR").parse()?))?;
    b.limit("metric:code=+99%").limit("metric:config=+99%");
    Ok(())
}

trtbench_runtime::main!();
"#;

#[test]
fn a_bench_crate_is_wholly_old_and_compiles_no_dependency_again() {
    let mut sandbox = Sandbox::new();
    let bench = BENCH.replace("HERE/", sandbox.path("").to_str().unwrap());
    sandbox.bench_crate("routes", repository(), &bench);
    sandbox.write("Cargo.toml", sandbox.read("Cargo.toml") + "helper.path = \"sub\"\n");
    sandbox.write(".gitignore", sandbox.read(".gitignore") + "loose*\n");
    sandbox.write("sub/Cargo.toml", "[package]\nname = \"helper\"\nedition = \"2024\"\n");
    sandbox.write("loose.onnx", Net::scaling(1.0).bytes());
    sandbox.write("loose.txt", "1");
    sandbox.link("link", "assets");
    for factor in [2.0, 3.0] {
        sandbox.write("sub/src/lib.rs", format!("pub const FACTOR: f64 = {factor:?};"));
        sandbox.write(".cargo/config.toml", format!("env.FACTOR = '{factor}'"));
        for folder in ["sub", "assets"] {
            sandbox.write(&format!("{folder}/m.onnx"), Net::scaling(factor).bytes());
        }
        ["sub", "."].iter().for_each(|folder| sandbox.commit(folder));
    }
    let flags = "--profile dev --out-dir trtbench-out";
    let run =
        against(&sandbox, flags).exits(0).says("git does not track `loose.onnx`, `loose.txt`");
    ["in_submodule", "behind_link", "by_whole_path"]
        .iter()
        .for_each(|id| moved_by_half(run.row(id)));
    let checks = &run.row("reads_files")["comparison"]["checks"];
    assert!(
        checks[0]["baseline"] == 2 && checks[1]["baseline"] == 2 && checks[1]["current"] == 3,
        "{checks}"
    );
    let (_, old_build) = run.stderr.split_once("the benches of").unwrap();
    let compiled = old_build
        .lines()
        .filter_map(|line| line.trim().strip_prefix("Compiling ")?.split(' ').next());
    assert_eq!(
        Vec::from_iter(compiled.collect::<std::collections::BTreeSet<_>>()),
        ["helper", "routes"]
    );

    for (source, cause) in [
        (&format!("{bench} not Rust"), "did not compile"),
        (&bench.replace("sub/m", "sub/none"), "cannot open the model"),
    ] {
        for source in [source, &bench] {
            sandbox.write("benches/models.rs", source);
            sandbox.commit(".");
        }
        against(&sandbox, &format!("in_submodule {flags}"))
            .exits(4)
            .says("the old side fails")
            .says(cause);
    }
}

#[test]
fn two_archives_never_get_the_same_model_in_silence() {
    let mut sandbox = Sandbox::new();
    let bench = "#[trtbench_runtime::trt_bench(model = \"m.onnx\")]\nfn net() {}\ntrtbench_runtime::main!();";
    sandbox.bench_crate("packed", repository(), bench);
    for (side, factor) in [("old", 2.0), ("new", 3.0)] {
        sandbox.write("m.onnx", Net::scaling(factor).bytes());
        for flags in [format!("{side}.zip"), format!("{side}-bare.zip --no-data")] {
            sandbox.run(&format!("archive {flags} --profile dev --out-dir trtbench-out")).exits(0);
        }
    }
    let compare = |sides: &str| {
        sandbox.run(&format!(
            "compare {sides} --data-dir . --backend ort-cpu --out-dir trtbench-out {UNTIMED}"
        ))
    };
    moved_by_half(compare("old.zip new.zip").exits(0).row("net"));
    moved_by_half(compare("old.zip new-bare.zip").exits(0).row("net"));
    compare("old-bare.zip new-bare.zip").exits(4).says("made with different `m.onnx`");
    compare("new.zip new-bare.zip").exits(0).says("both sides take the same `m.onnx`");
}
