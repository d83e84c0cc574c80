//! Kills, interrupts, full disks and other versions.

use std::io::BufRead;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::support::*;

/// The processes that were started with this sandbox's cache.
fn processes(sandbox: &Sandbox) -> Vec<String> {
    let ours = sandbox.path("cache").into_os_string().into_encoded_bytes();
    let all = std::fs::read_dir("/proc").unwrap().flatten();
    let found = all.filter(|process| {
        std::fs::read(process.path().join("environ"))
            .is_ok_and(|environment| memchr::memmem::find(&environment, &ours).is_some())
    });
    found
        .map(|process| process.file_name().into_string().unwrap())
        .filter(|name| name.parse::<u32>().is_ok())
        .collect()
}

#[test]
fn a_hundred_kills_at_random_points_leave_nothing_broken_or_behind() {
    let sandbox = Sandbox::new();
    let mut random = fastrand::Rng::with_seed(8);
    sandbox.write("m.onnx", Net::dense(32, 2).bytes());
    // A new seed makes each run calibrate, convert and build anew.
    let line = |seed: u32| {
        format!(
            "--model m.onnx --backend ort-cpu --precision int8 --calibrator max --warmup 1 --iterations 3 --processes 1 --save-baseline main --seed {seed}"
        )
    };
    let began = Instant::now();
    sandbox.run(&line(0)).exits(0);
    let mut whole = began.elapsed();
    for seed in 1..=100 {
        let began = Instant::now();
        let mut child = sandbox
            .command(&line(seed))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        std::thread::sleep(whole.mul_f64(random.f64()));
        let kills_a_worker = seed % 2 == 0;
        match processes(&sandbox).into_iter().find(|pid| *pid != child.id().to_string()) {
            Some(worker) if kills_a_worker => {
                drop(sandbox.program("sh").args(["-c", &format!("kill -KILL {worker}")]).output())
            }
            _ if child.try_wait().unwrap().is_some() => whole = whole.mul_f64(0.9),
            _ => child.kill().unwrap(),
        }
        child.wait().unwrap();
        while !processes(&sandbox).is_empty() {
            assert!(began.elapsed() < Duration::from_secs(60), "a worker was left behind");
            std::thread::sleep(Duration::from_millis(5));
        }
        sandbox.run("baseline show main").exits(0).says("m/ort-cpu/int8");
        assert!(!sandbox.run(&line(seed)).exits(0).stderr.contains("Waiting"));
    }
}

#[test]
fn ctrl_c_keeps_the_finished_results() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(8, 1).bytes());
    let mut command = sandbox
        .command("--model m.onnx --backend ort-cpu --batch 1,2,3 --warmup 1s --iterations 3");
    let mut child = command.stderr(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut lines = std::io::BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("Measuring m/ort-cpu/native/b2")));
    signal(&child, "INT");
    assert_eq!((child.wait().unwrap().code(), processes(&sandbox)), (Some(1), Vec::new()));
    let results: serde_json::Value =
        serde_json::from_str(&sandbox.read("trtbench-out/results.json")).unwrap();
    assert_eq!(
        [0, 1, 2].map(|row| results["results"][row]["status"].clone()),
        ["ok", "skipped", "skipped"]
    );
}

/// A limit on the size of files fails a write part of the way, as a full disk does.
#[test]
fn a_write_that_fails_midway_leaves_the_baseline_and_the_cache_sound() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(64, 1).bytes());
    let line = "--model m.onnx --backend ort-cpu --warmup 1 --iterations 3 --save-baseline main";
    sandbox.run(line).exits(0);
    let before = sandbox.read(".trtbench/baselines/main.json");
    for more in ["", "--precision fp16"] {
        let script = format!(r#"trap '' XFSZ; ulimit -f 2; exec "$0" {line} {more}"#);
        sandbox
            .finish(sandbox.program("sh").args(["-c", &script]).arg(plugin()))
            .refuses(&["File too large"]);
        assert_eq!(sandbox.read(".trtbench/baselines/main.json"), before);
    }
    sandbox.run(&format!("{line} --precision fp16")).exits(0);
    assert_eq!(std::fs::read_dir(sandbox.path(".trtbench/baselines")).unwrap().count(), 1);
}

#[test]
fn a_cache_that_cannot_be_written_is_named_with_its_fix() {
    let mut sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(8, 1).bytes());
    // Permissions would not stop root.
    sandbox.env.push(("TRTBENCH_CACHE_DIR", sandbox.path("m.onnx/cache").into()));
    sandbox.cpu("--model m.onnx").refuses(&["cannot write to the cache", "TRTBENCH_CACHE_DIR"]);
}

#[test]
fn a_runtime_of_another_protocol_is_refused_with_both_versions() {
    let sandbox = Sandbox::new();
    let archive = std::fs::read(repository().join("tests/formats/archive-1.zip")).unwrap();
    sandbox.write("old.zip", archive);
    sandbox.run("list --archive old.zip").exits(0).says("net/ort-cpu/fp16/b2");
    sandbox.cpu("--archive old.zip").exits(0).says("within limit");
    let manifest = format!(
        r#"{{"schema_version": 1, "arch": "{}", "targets": [{{"package": "p", "name": "b", "folder": "/p"}}]}}"#,
        std::env::consts::ARCH
    );
    let newer = b"#!/bin/sh\necho '{\"protocol\": 99, \"version\": \"9.0.0\"}' >&0\nsleep 9\n";
    sandbox.write(
        "new.zip",
        zipped(&[("trtbench-archive.json", manifest.as_bytes()), ("bin/0", newer)]),
    );
    sandbox
        .run("--archive new.zip")
        .refuses(&["trtbench-runtime 9.0.0 (protocol 99)", "update the older one"]);
}

#[test]
fn open_starts_the_browser_on_the_report() {
    let mut sandbox = Sandbox::new();
    sandbox.write("browser", "#!/bin/sh\necho \"$1\" > shown.tmp && mv shown.tmp shown\n");
    std::fs::set_permissions(sandbox.path("browser"), PermissionsExt::from_mode(0o755)).unwrap();
    sandbox.env.push(("BROWSER", sandbox.path("browser").into()));
    sandbox.write("r.json", include_str!("../formats/results-1.json"));
    sandbox.run("report r.json --open").exits(0);
    (0..500)
        .take_while(|_| !sandbox.path("shown").exists())
        .for_each(|_| std::thread::sleep(Duration::from_millis(10)));
    assert!(sandbox.read("shown").ends_with("trtbench-out/report.html\n"));
}
