//! `exec`, plain criterion benchmarks and call sites, on programs that know nothing of trtbench.

use std::time::Instant;

use serde_json::{Value, json};

use crate::applications::write_archive;
use crate::harness::*;
use crate::support::*;

/// One run of each side decides, and the host's speed does not matter.
const ONE_RUN: &str = "--processes 1 --iterations 1 --max-time 1ms --limit p50=+1e9%";
const CLASSIFIER: &str = include_str!("../fixtures/programs/src/lib.rs");

fn sandbox() -> Sandbox {
    let mut sandbox = gpu_sandbox();
    sandbox.env.push(("APP_MODEL", sandbox.path("resnet50.onnx").into()));
    sandbox
}

/// Runs `exec` on a program of the kit, which makes so many calls.
fn exec(sandbox: &Sandbox, flags: &str, program: &str, calls: usize, plant: Option<&str>) -> Run {
    let mut command = sandbox.command(&format!("exec {flags} --"));
    if program.ends_with(".py") {
        command.arg("python3");
    }
    command.arg(kit(program)).arg(calls.to_string()).envs(plant.map(|plant| ("PLANT", plant)));
    let began = Instant::now();
    let run = sandbox.finish(&mut command);
    println!(
        "$ exec {flags} -- {program} {calls}, with {plant:?}, in {:.1?}{}",
        began.elapsed(),
        run.stdout
    );
    run
}

fn gpu_busy(row_or_process: &Value) -> f64 {
    number(&row_or_process["gpu_work"]["busy_ns"]["p50"])
}

/// Saves five processes as the baseline, and returns its row if their calls agree.
fn steady_baseline(sandbox: &Sandbox, program: &str) -> Value {
    let run =
        exec(sandbox, "--processes 5 --iterations 1 --save-baseline main", program, 300, None)
            .exits(0);
    save_results(&run, program);
    let row = first_row(&run).clone();
    let times = Vec::from_iter(items(&row["processes"]).iter().map(gpu_busy));
    println!("{program}: {times:?} ns, a range of {:.3}%", relative_range(&times) * 100.0);
    assert!(times.len() == 5 && relative_range(&times) <= 0.003);
    assert_eq!(row["whole_run"]["calls"], 300);
    row
}

fn an_added_kernel_shows(program: &str) {
    let sandbox = sandbox();
    exec(&sandbox, &format!("{ONE_RUN} --save-baseline main"), program, 100, None).exits(0);
    for _ in 0..trials(5) {
        let flags = format!("{ONE_RUN} --baseline main --limit launches=+0%");
        let run = exec(&sandbox, &flags, program, 100, Some("kernel")).exits(3);
        let checks = items(&first_row(&run)["comparison"]["checks"]);
        let launches = checks.iter().find(|check| check["metric"] == "launches").unwrap();
        assert_eq!(number(&launches["current"]) - number(&launches["baseline"]), 1.0);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn steady_on_ort_and_as_b_app_reads() {
    let sandbox = sandbox();
    let of_program = gpu_busy(&steady_baseline(&sandbox, "classify"));
    let app = run_and_print(&sandbox, "--archive benches.zip classifier/app --quick").exits(0);
    println!("exec reads {of_program} ns, and b.app {}", gpu_busy(first_row(&app)));
    assert_within(of_program, gpu_busy(first_row(&app)), 0.01);
    assert_eq!(first_row(&app)["call_sites"][0]["line"], line_of("self.session.run("));
}

#[test]
#[ignore = "needs a GPU"]
fn steady_on_pytorch_and_split_by_its_ranges() {
    let row = steady_baseline(&sandbox(), "torch_program.py");
    let ranges = items(&row["ranges"]);
    assert!(text(&ranges[0]["name"]).starts_with("body"), "{ranges:?}");
    assert_within(ranges.iter().map(|range| number(&range["time_ns"])).sum(), gpu_busy(&row), 0.05);
}

#[test]
#[ignore = "needs a GPU"]
fn steady_on_burn_and_a_stripped_program_has_its_librarys_names() {
    let row = steady_baseline(&sandbox(), "burn_program");
    assert!(text(&row["call_sites"][0]["library"]).starts_with("libcuda"), "{}", row["call_sites"]);
}

#[test]
#[ignore = "needs a GPU"]
fn an_added_kernel_shows_on_ort() {
    an_added_kernel_shows("classify");
}

#[test]
#[ignore = "needs a GPU"]
fn an_added_kernel_shows_on_pytorch() {
    an_added_kernel_shows("torch_program.py");
}

#[test]
#[ignore = "needs a GPU"]
fn an_added_kernel_shows_on_burn() {
    an_added_kernel_shows("burn_program");
}

fn line_of(code: &str) -> usize {
    CLASSIFIER.lines().position(|line| line.contains(code)).unwrap() + 1
}

/// Asserts that the first cause is the planted line, in the terminal, the comment and an annotation.
fn assert_named_first(sandbox: &Sandbox, run: Run, kind: &str, code: &str) {
    let file = "tests/fixtures/programs/src/lib.rs";
    let line = line_of(code);
    let first_cause = run.stdout.lines().find(|line| line.contains("why:")).unwrap_or_default();
    assert!(first_cause.contains(&format!("{file}:{line} ")), "{first_cause}");
    let comment = sandbox.read("comment.md");
    let first_place = comment.split(file).nth(1).unwrap();
    assert!(first_place.starts_with(&format!(":{line} ")), "{comment}");
    run.exits(3).says(&format!("a new {kind}")).says(&format!("::error file={file},line={line},"));
}

const PLANTED_LINES: [(&str, &str); 2] = [("copy", "clone_dtoh"), ("wait", "stream.synchronize")];
const STRICT: &str = "--limit bytes-to-host=+0% --limit synchronizations=+0% --markdown comment.md";

#[test]
#[ignore = "needs a GPU"]
fn a_planted_copy_and_wait_are_named_first_in_a_program() {
    let sandbox = sandbox();
    for (plant, code) in PLANTED_LINES {
        let mut command =
            sandbox.command(&format!("exec {ONE_RUN} {STRICT} --against-env PLANT= --"));
        command.arg(kit("classify")).arg("50").env("PLANT", plant).env("GITHUB_ACTIONS", "true");
        let run = sandbox.finish(&mut command);
        println!("{}", run.stdout);
        save_results(&run, &format!("planted-{plant}"));
        assert_named_first(&sandbox, run, plant, code);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_planted_copy_and_wait_are_named_first_in_an_application() {
    let sandbox = sandbox();
    for (plant, code) in PLANTED_LINES {
        write_archive(&sandbox, "planted.zip", &[("PLANT", json!(plant))]);
        let line = format!("compare benches.zip planted.zip classifier/app {UNTIMED} {STRICT}");
        let run = sandbox.finish(sandbox.command(&line).env("GITHUB_ACTIONS", "true"));
        println!("{}", run.stdout);
        assert_named_first(&sandbox, run, plant, code);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_criterion_iteration_has_its_kernels_and_polling_is_no_wait() {
    let run = run_and_print(&sandbox(), "--archive benches.zip plain/criterion").exits(0);
    let three = run.row("three kernels");
    assert!(
        three["gpu_work"]["launches"] == 3 && three["gpu_work"]["synchronizations"] == 1,
        "{three}"
    );
    assert_within(gpu_busy(three), 3.0 * 50.85e3, 0.02);
    assert_eq!(run.row("polled")["gpu_work"]["synchronizations"], 0);
}

#[test]
#[ignore = "needs a GPU"]
fn the_ranges_of_tensorrt_name_its_layers() {
    let mut sandbox = sandbox();
    sandbox.run("build --model resnet50.onnx --backend tensorrt --precision fp16 --batch 1 --no-accuracy --out m.plan").exits(0);
    sandbox
        .env
        .extend([("PEER_WORK", sandbox.path("m.plan").into()), ("PEER_CLOCKS", "events".into())]);
    let run = exec(&sandbox, "--quick", "peer", 1, None).exits(0);
    let ranges = items(&first_row(&run)["ranges"]);
    let of_convolutions = ranges.iter().filter(|range| text(&range["name"]).contains("Conv"));
    assert!(of_convolutions.count() >= 40, "{ranges:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_fall_to_the_cpu_regresses_in_a_program() {
    let sandbox = sandbox();
    exec(&sandbox, &format!("{ONE_RUN} --save-baseline main"), "classify", 10, None).exits(0);
    let run = exec(&sandbox, &format!("{ONE_RUN} --baseline main"), "classify", 10, Some("cpu"));
    run.exits(3).says("fallen to the CPU");
}

#[test]
#[ignore = "needs a GPU"]
fn a_short_trace_and_another_profiler_are_inconclusive() {
    for (plant, cause) in [
        ("abrupt", "cut short"),
        ("subscribes", "holds CUPTI"),
        ("takes-buffers", "has taken CUPTI's records"),
    ] {
        let flags = "--quick --limit gpu-busy=1s";
        exec(&sandbox(), flags, "untraceable.py", 1, Some(plant)).exits(4).says(cause);
    }
}

/// Prints how much longer a traced run of each program takes, and the memory for two lengths of run.
pub fn print_cost_of_tracing() {
    let sandbox = sandbox();
    // Each run adds a line with its seconds and its peak memory, and says which kind of run it was.
    let timed = "import os, resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
seconds = time.perf_counter() - began
kind = 'details' if 'NVTX_INJECTION64_PATH' in os.environ else 'traced' if 'CUDA_INJECTION64_PATH' in os.environ else 'plain'
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(kind, f'{seconds:.2f} s, {peak // 1024} MiB', file=open('runs', 'a'))";
    let peak_of_plugin = "import subprocess, sys, time
plugin, peak = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL), 0
while plugin.poll() is None:
    sizes = [line.split()[1] for line in open(f'/proc/{plugin.pid}/status') if line.startswith(('VmRSS', 'VmHWM'))]
    peak = max([peak, *map(int, sizes)])
    time.sleep(0.01)
print(peak // 1024, 'MiB')";
    for calls in [600, 6000] {
        sandbox.write("runs", "");
        let mut command = sandbox.program("python3");
        command.args(["-c", peak_of_plugin]).arg(plugin());
        // A comparison that passes makes no run for call sites.
        let old_side = if calls == 600 {
            "--save-baseline main"
        } else {
            "--baseline main --force --limit gpu-total=+1e9%"
        };
        command.args(format!("exec {ONE_RUN} {old_side} -- python3 -c").split(' '));
        command.arg(timed).arg(kit("classify")).arg(calls.to_string());
        let peak = sandbox.finish(&mut command).stdout;
        println!("{calls} calls; the plugin's peak: {peak}{}", sandbox.read("runs"));
    }
}
