//! Open-loop load and the search for a capacity, on the CPU.

use serde_json::{Value, json};

use crate::support::*;

fn with_model() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::dense(256, 4).bytes());
    sandbox
}

const MODEL: &str = "--model m.onnx --threads 1 --batch 1";

fn served(run: &Run) -> &[Value] {
    run.rows()[0]["served"].as_array().unwrap()
}

#[test]
fn a_rate_is_served_and_an_overload_is_labelled_and_ends_early() {
    let sandbox = with_model();
    let run =
        sandbox.cpu(&format!("{MODEL} --rate 200,1e8 --duration 1s")).exits(0).says("overloaded");
    let [light, heavy] = served(&run) else { panic!("{}", run.stdout) };
    assert!(
        light["requests"] == 200
            && light["overloaded"] == false
            && light["latency_ns"]["p99"].is_null()
    );
    let parts: f64 =
        ["queue_ns", "copies_ns", "compute_ns"].iter().map(|field| number(&light[field])).sum();
    assert!((parts - number(&light["latency_ns"]["mean"])).abs() <= 2.0);
    assert!(heavy["overloaded"] == true && number(&heavy["requests"]) < 1e7);
    // One steady rate makes no curve, and two do.
    let has_chart = || sandbox.read("trtbench-out/report.html").contains("Latency under load");
    assert!(!has_chart());
    sandbox.cpu(&format!("{MODEL} --rate 100,200 --duration 500ms")).exits(0);
    assert!(has_chart());
}

#[test]
fn requests_from_a_file_that_arrive_together_share_a_batch() {
    let sandbox = with_model();
    let times: String =
        (0..24).rev().map(|at| format!("{}\r\n", 1.7e9 + f64::from(at / 8) * 0.1)).collect();
    sandbox.write("times.txt", format!("\u{feff}# seconds\r\n{times}"));
    let run = sandbox
        .cpu(&format!("{MODEL} --arrivals times.txt --max-batch 1,4 --max-wait 1ms --streams 1,2"))
        .exits(0);
    let found = served(&run)
        .iter()
        .map(|load| json!([load["streams"], load["mean_batch"], load["requests"]]));
    assert_eq!(
        json!(Vec::from_iter(found)),
        json!([[1, 1, 24], [2, 1, 24], [1, 4, 24], [2, 4, 24]])
    );
    assert!(!run.text().contains("no effect"), "{}", run.stdout);
}

#[test]
fn the_capacity_is_a_metric_for_limits_and_baselines() {
    let sandbox = with_model();
    let line = format!("{MODEL} --capacity p50=200ms --max-time 3s");
    let run = sandbox.cpu(&format!("{line} --limit capacity=1e8/s --json old.json")).exits(3);
    let capacity = &run.rows()[0]["capacity"];
    assert!(
        number(&capacity["rate"]) > 50.0
            && number(&capacity["lower"]) <= number(&capacity["rate"])
            && number(&capacity["upper"]) > number(&capacity["rate"]),
        "{capacity}"
    );
    sandbox.write("m.onnx", Net::dense(256, 200).bytes());
    let compared = |line: &str| {
        sandbox.cpu(&format!("{line} --baseline old.json --limit capacity=-50% --limit p50=+1e9% --no-accuracy --force"))
    };
    let verdict = |run: Run| run.rows()[0]["comparison"]["checks"][0].clone();
    assert_eq!(verdict(compared(&line))["verdict"], "regressed");
    assert_eq!(
        verdict(compared(&line.replace("200ms", "300ms")))["note"],
        "the two sides have different bounds"
    );
}

#[test]
fn an_application_serves_from_threads_with_a_state_each_and_a_stall_shows() {
    let mut sandbox = Sandbox::new();
    let source = r#"
        use std::time::Duration;
        use trtbench_runtime::*;
        #[trt_bench]
        fn stalls(b: &mut Bench) -> Result<()> {
            let start = || Ok::<_, Error>((std::thread::current().id(), std::time::Instant::now()));
            b.rate(1000.0).streams(1).streams(2).duration(Duration::from_millis(1200)).app(start, |(thread, since)| {
                assert_eq!(*thread, std::thread::current().id());
                if since.elapsed() > Duration::from_millis(900) {
                    *since += Duration::from_secs(3600);
                    std::thread::sleep(Duration::from_millis(50));
                }
                Ok::<_, Error>(())
            })
        }
        main!();"#;
    sandbox.bench_crate("serving", repository(), source);
    let run =
        sandbox.run("--profile dev --warmup 1 --iterations 3 --out-dir trtbench-out").exits(0);
    assert!(
        served(&run).len() == 2 && number(&served(&run)[0]["latency_ns"]["p99"]) > 25e6,
        "{}",
        run.stdout
    );
}

#[test]
fn what_cannot_be_served_is_refused() {
    let sandbox = with_model();
    sandbox.cpu(&format!("{MODEL} --rate 0")).exits(2).says("0 is not a rate");
    sandbox.cpu(&format!("{MODEL} --capacity 2ms")).exits(2).says("p99=2ms");
    sandbox.cpu(&format!("{MODEL} --capacity p99=10ns")).refuses(&["one request alone takes"]);
    sandbox
        .cpu(&format!("{MODEL} --capacity p50=2ms --max-batch 1,4 --max-wait 3ms"))
        .refuses(&["low rates break", "lower --max-wait"]);
    sandbox.cpu(&format!("{MODEL} --max-batch 4")).refuses(&["need requests"]);
    sandbox.write("times.txt", "0\nsoon\n");
    sandbox.cpu(&format!("{MODEL} --arrivals times.txt")).refuses(&["line 2 is not a time"]);
    sandbox.write(
        "m.onnx",
        Net::new().input("x", Float32, "1,4").op("Relu", &["x"], "y").output("y", Float32).bytes(),
    );
    sandbox
        .cpu(&format!("{MODEL} --rate 10 --max-batch 4"))
        .refuses(&["cannot be batched", "is fixed"]);
}
