//! Plain criterion benches, and the groups of `main!`.

use crate::support::*;

const BRIEF: &str = "--profile dev --out-dir trtbench-out --quick";
const COMPARE: &str = "--against main --processes 4 --limit p50=+300%";
const LIBRARY: &str = "pub fn nap() { std::thread::sleep(std::time::Duration::from_micros(500)) }";
const BENCH: &str = r#"
    use criterion::measurement::{Measurement, ValueFormatter};
    use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};

    fn naps(c: &mut Criterion) {
        println!("noise: benchmark");
        let mut group = c.benchmark_group("naps");
        group.throughput(Throughput::Elements(8));
        group.bench_function(BenchmarkId::new("a (long) one", 8), |b| b.iter(sleeper::nap));
        group.finish();
        c.bench_function(&format!("-{}", "long".repeat(40)), |b| b.iter(|| std::hint::black_box(1)));
        c.bench_function("broken", |_| panic!("no device"));
    }

    struct Cycles;
    impl Measurement for Cycles {
        type Intermediate = ();
        type Value = f64;
        fn start(&self) {}
        fn end(&self, (): ()) -> f64 { 5.0 }
        fn add(&self, a: &f64, b: &f64) -> f64 { a + b }
        fn zero(&self) -> f64 { 0.0 }
        fn to_f64(&self, value: &f64) -> f64 { *value }
        fn formatter(&self) -> &dyn ValueFormatter { self }
    }
    impl ValueFormatter for Cycles {
        fn scale_values(&self, _: f64, _: &mut [f64]) -> &'static str { "cycles" }
        fn scale_throughputs(&self, _: f64, _: &Throughput, _: &mut [f64]) -> &'static str { "cpb" }
        fn scale_for_machines(&self, _: &mut [f64]) -> &'static str { "cycles" }
    }
    fn counted(c: &mut Criterion<Cycles>) {
        c.bench_function("counted", |b| b.iter(sleeper::nap));
    }

    criterion_group!(timed, naps);
    criterion_group!(name = cycles; config = Criterion::default().with_measurement(Cycles); targets = counted);
    criterion_main!(timed, cycles);"#;

fn check_unchanged_crate(version: &str) {
    let mut sandbox = Sandbox::new();
    sandbox
        .env
        .push(("CARGO_TARGET_DIR", target_dir().join(format!("tmp/criterion-{version}")).into()));
    let manifest = format!(
        "package = {{ name = 'sleeper', edition = '2024' }}\nprofile.dev.debug = false\n\
         dev-dependencies.criterion = {{ version = '{version}', default-features = false }}\n\
         [[bench]]\nname = 'speed'\nharness = false\n"
    );
    sandbox.write("Cargo.toml", manifest);
    sandbox.write("Cargo.lock", std::fs::read(repository().join("Cargo.lock")).unwrap());
    sandbox.write("src/lib.rs", LIBRARY);
    sandbox.write("benches/speed.rs", BENCH);
    sandbox.write(".gitignore", "/cache\n/trtbench*\n/.trtbench\n/Cargo.lock\n");
    sandbox.env.push(("CRITERION_HOME", sandbox.path("criterion").into()));
    sandbox.env.push(("RUST_BACKTRACE", "1".into()));
    sandbox.commit(".");

    let run =
        sandbox.run(BRIEF).exits(1).says("no device").says("measures `cycles`, which is no time");
    assert_eq!(run.rows().len(), 4);
    let nap = run.row("speed/criterion/naps/a (long) one/8");
    assert!((5e5..5e7).contains(&p50(nap)) && nap["latency_ns"]["p80"].is_null(), "{nap}");
    let items = number(&nap["items_per_second"]) * number(&nap["latency_ns"]["mean"]) / 1e9;
    assert!((items - 8.0).abs() < 1e-6, "{nap}");
    assert!(p50(run.row(&"long".repeat(40))) < 1e3);
    sandbox.run(&format!("naps/ {BRIEF} --limit p99=1s")).refuses(&["applies to no benchmark"]);

    sandbox.run(&format!("naps/ {BRIEF} {COMPARE}")).exits(0).says("1 unchanged");
    sandbox.write("src/lib.rs", LIBRARY.replace("500", "15_000"));
    sandbox.run(&format!("naps/ {BRIEF} {COMPARE}")).exits(3).says("1 regressed");
    assert_eq!(sandbox.git("status --porcelain"), " M src/lib.rs\n");

    // Each process times at least 210 calls, so it meets a stall wherever its warm-up ends.
    let stalls = "pub fn nap() {
        static CALLS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(1);
        let is_slow = CALLS.fetch_add(1, std::sync::atomic::Ordering::Relaxed) % 200 == 0;
        std::thread::sleep(std::time::Duration::from_micros(if is_slow { 400_000 } else { 500 }))
    }";
    sandbox.write("src/lib.rs", stalls);
    let run = sandbox.run("naps/ --profile dev --out-dir trtbench-out --against main --processes 4 --max-time 1ms --limit p50=+100%");
    assert_ne!(run.code, Some(0), "{}", run.stdout);
    run.says("mean");

    sandbox.write("src/lib.rs", LIBRARY);
    sandbox.write("benches/speed.rs", BENCH.replace("c.bench_function(&format!", "// "));
    sandbox
        .run(&format!("long {BRIEF} {COMPARE}"))
        .exits(4)
        .says("only the old side has the criterion");

    sandbox.write("src/lib.rs", LIBRARY.replace("500", "15_000"));
    sandbox.write("benches/speed.rs", BENCH.replace("(long)", "new"));
    let borrowed = sandbox.run(&format!("a~new~one {BRIEF} {COMPARE}")).exits(3);
    assert_eq!(borrowed.rows()[0]["comparison"]["borrowed"], true);

    // The set-up fails where the archive is made, as it does for GPU code on a CPU runner.
    sandbox.write(
        "benches/speed.rs",
        BENCH.replace("println!", "std::env::var(\"HAS_GPU\").unwrap(); println!"),
    );
    assert_eq!(sandbox.run(BRIEF).exits(1).says("NotPresent").rows()[0]["id"], "speed/criterion");
    sandbox.run("archive trtbench.zip --profile dev").exits(0);
    sandbox.env.push(("HAS_GPU", "1".into()));
    sandbox.run("--archive trtbench.zip naps/ --quick --out-dir trtbench-out").exits(0);
}

#[test]
fn an_unchanged_crate_on_criterion_0_5_is_checked() {
    check_unchanged_crate("0.5");
}

#[test]
fn an_unchanged_crate_on_criterion_0_8_is_checked() {
    check_unchanged_crate("0.8");
}

#[test]
fn the_groups_of_main_join_its_functions_when_asked_for() {
    let mut sandbox = Sandbox::new();
    let bench = r#"
        use trtbench_runtime::criterion::{Criterion, criterion_group};
        use trtbench_runtime::{Bench, Error, Result, trt_bench};
        #[trt_bench]
        fn own(b: &mut Bench) -> Result<()> { b.app(|| Ok::<_, Error>(()), |()| Ok::<_, Error>(())) }
        fn sums(c: &mut Criterion) { c.bench_function("sum", |b| b.iter(|| (0..99).sum::<u32>())); }
        criterion_group!(group, sums);
        trtbench_runtime::main!(group);"#;
    sandbox.bench_crate("with_groups", repository(), bench);
    assert_eq!(sandbox.run("list --profile dev").exits(0).stdout, "own/app\n");
    let run = sandbox.run(&format!("{BRIEF} --criterion")).exits(0);
    assert_eq!(
        Vec::from_iter(run.rows().iter().map(|row| &row["id"])),
        ["own/app", "models/criterion/sum"]
    );
}
