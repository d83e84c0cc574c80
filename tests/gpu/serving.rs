//! Layer profiles, GPU memory and serving conditions.

use serde_json::Value;

use crate::harness::*;
use crate::support::*;

/// Runs one benchmark, which must succeed, and returns its row.
fn measure(sandbox: &Sandbox, line: &str) -> Value {
    first_row(&run_and_print(sandbox, line).exits(0)).clone()
}

#[test]
#[ignore = "needs a GPU"]
fn the_layers_sum_to_the_latency() {
    let flags = "--backend tensorrt,ort-cuda --batch 1 --no-accuracy --quick --profile-layers";
    for model in ["resnet50-half.onnx", "bert-half.onnx --dim sequence=128"] {
        let run = run_and_print(&gpu_sandbox(), &format!("--model {model} {flags}")).exits(0);
        for row in rows_of_both_backends(&run) {
            let sum = total_layer_time(row);
            println!("{}: layers {sum} ns, latency {} ns", row["id"], p50(row));
            assert_within(sum, p50(row), 0.15);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn conditions_change_what_they_should() {
    let sandbox = gpu_sandbox();
    let plain = measure(&sandbox, &format!("{RESNET50} --quick --streams 1,4"));
    let cold = measure(&sandbox, &format!("{RESNET50} --quick --cold-l2"));
    let paced = measure(&sandbox, &format!("{RESNET50} --quick --idle-gap 5ms"));

    let one_stream = &plain["saturated"][0];
    let four_streams = &plain["saturated"][1];
    let throughput = number(&one_stream["items_per_second"]);
    assert_within(throughput, number(&plain["items_per_second"]), 0.1);
    assert!(number(&four_streams["items_per_second"]) > 1.2 * throughput);
    let watts = number(&one_stream["joules_per_inference"]) * throughput;
    assert!((50.0..1000.0).contains(&watts), "{watts} W");

    assert!(p50(&cold) > p50(&plain));
    assert!(p50(&paced) < 2.0 * p50(&plain));
    // The weights alone take 49 MiB. The CUDA context takes about 500, and must not be counted.
    for row in [plain, cold] {
        println!("{}, first result after {} ms", row["memory"], row["first_result_ms"]);
        assert!((49e6..300e6).contains(&number(&row["memory"]["peak_bytes"])));
    }
}

/// The GPU memory that a benchmark reports.
#[derive(Debug)]
struct ReportedMemory {
    peak_bytes: f64,
    /// Whether the row warns that the figure may be wrong.
    is_doubted: bool,
}

fn measure_memory(sandbox: &Sandbox, model: &str) -> ReportedMemory {
    let row = measure(sandbox, &format!("{model} --batch 1 --no-accuracy --quick"));
    ReportedMemory {
        peak_bytes: number(&row["memory"]["peak_bytes"]),
        is_doubted: warns_of(&row, "GPU memory"),
    }
}

#[test]
#[ignore = "needs a GPU"]
fn memory_beside_a_growing_neighbour_is_right_or_warned_of() {
    let sandbox = gpu_sandbox();
    let on_tensorrt = "--model resnet50-half.onnx --backend tensorrt";
    let on_torch = "--model resnet50 --random-weights --backend torch";
    let tensorrt_alone = measure_memory(&sandbox, on_tensorrt);
    let torch_alone = measure_memory(&sandbox, on_torch);
    println!("alone: {tensorrt_alone:?} on tensorrt, {torch_alone:?} on torch");
    assert!(!tensorrt_alone.is_doubted);
    assert!(!torch_alone.is_doubted);

    let allocate = "if len(held) == 200:
    held.clear()
    torch.cuda.empty_cache()
held.append(torch.empty(16 << 20, dtype=torch.uint8, device='cuda'))
time.sleep(0.02)";
    let _neighbour = Neighbour::start(&sandbox, allocate);
    let tensorrt = measure_memory(&sandbox, on_tensorrt);
    let torch = measure_memory(&sandbox, on_torch);
    println!("beside a neighbour: {tensorrt:?} on tensorrt, {torch:?} on torch");
    // The backend `torch` always reads the whole card's memory, which includes the neighbour's.
    assert!(torch.is_doubted);
    // On some machines NVML gives each process's own memory, and then the figure must be right.
    if !tensorrt.is_doubted {
        assert_within(tensorrt.peak_bytes, tensorrt_alone.peak_bytes, 0.05);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_tail_that_a_neighbour_lengthens_is_warned_of() {
    let sandbox = gpu_sandbox();
    // A run of 1.5 ms would end before the neighbour gets its turn on the GPU, so the batch is large.
    let line = "--model resnet50-half.onnx --backend tensorrt --batch 128 --no-accuracy \
        --iterations 1000";
    let has_long_tail = |row: &Value| number(&row["latency_ns"]["p99"]) > 1.2 * p50(row);
    let alone = measure(&sandbox, line);
    assert!(!has_long_tail(&alone));
    assert!(!warns_of(&alone, "the slowest runs"));

    let work_and_pause = "held = held or [torch.ones(8192, 8192, device='cuda').half()]
held[0] @ held[0] @ held[0]
torch.cuda.synchronize()
time.sleep(0.1)";
    let _neighbour = Neighbour::start(&sandbox, work_and_pause);
    let disturbed = measure(&sandbox, line);
    assert!(has_long_tail(&disturbed));
    assert!(warns_of(&disturbed, "the slowest runs"));
}

#[test]
#[ignore = "needs a GPU"]
fn a_sweep_gives_every_chart() {
    let sandbox = gpu_sandbox();
    let line = "--model resnet50.onnx --backend tensorrt --precision bf16,fp16 --batch 1,8,32 \
        --iterations 300 --profile-layers";
    let run = run_and_print(&sandbox, line);
    save_results(&run, "sweep");
    run.exits(0);
    let page = sandbox.read("trtbench-out/report.html");
    for title in ["Batch size", "Speed against accuracy", "Where the time goes"] {
        assert!(page.contains(title), "the report has no chart `{title}`");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn running_out_of_gpu_memory_fails_one_benchmark() {
    let sandbox = gpu_sandbox();
    // At batch 500 each output takes 8 GB, and no card holds forty of them.
    let mut net = Net::new().input("x", Float32, "N,1").constant("size", &[2], &[1_i64, 4_000_000]);
    for index in 0..40 {
        let offset = format!("offset{index}");
        let shifted = format!("shifted{index}");
        let wide = format!("wide{index}");
        net = net
            .constant(&offset, &[], &[index as f32])
            .op("Add", &["x", &offset], &shifted)
            .op("Expand", &[&shifted, "size"], &wide)
            .output(&wide, Float32);
    }
    sandbox.write("m.onnx", net.bytes());
    let line = "--model m.onnx --backend ort-cuda --batch 500,1 --no-accuracy --quick";
    let run = run_and_print(&sandbox, line).refuses(&["out of memory", "smaller batch"]);
    assert_eq!(expect_rows(&run, 2)[1]["status"], "ok");
}
