//! Layer profiles, memory and serving conditions.

use crate::support::*;
use crate::{beside, keep, on_gpu, shown};

#[test]
#[ignore = "needs a GPU"]
fn the_layers_sum_to_the_latency() {
    for model in ["resnet50-half.onnx", "bert-half.onnx --dim sequence=128"] {
        let run = shown(&on_gpu(), &format!("--model {model} --backend tensorrt,ort-cuda --batch 1 --no-accuracy --quick --profile-layers")).exits(0);
        for row in run.rows() {
            let sum: f64 = row["layers"]
                .as_array()
                .unwrap()
                .iter()
                .map(|layer| number(&layer["time_ns"]))
                .sum();
            println!("{}: layers {sum} ns, latency {} ns", row["id"], p50(row));
            assert!((sum / p50(row) - 1.0).abs() <= 0.15);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn conditions_change_what_they_should() {
    let sandbox = on_gpu();
    let row = |more: &str| {
        shown(&sandbox, &format!("--model resnet50-half.onnx --backend tensorrt --batch 1 --no-accuracy --quick {more}")).exits(0).rows()[0].clone()
    };
    let (plain, cold, paced) = (row("--streams 1,4"), row("--cold-l2"), row("--idle-gap 5ms"));
    let [one, four] = [0, 1].map(|at| number(&plain["saturated"][at]["items_per_second"]));
    assert!((one / number(&plain["items_per_second"]) - 1.0).abs() < 0.1 && four > 1.2 * one);
    assert!(
        (50.0..1000.0).contains(&(number(&plain["saturated"][0]["joules_per_inference"]) * one))
    );
    assert!(p50(&cold) > p50(&plain) && p50(&paced) < 2.0 * p50(&plain));
    // The weights alone take 49 MiB, and the context some 500.
    for row in [plain, cold] {
        println!("{}, first result after {} ms", row["memory"], row["first_result_ms"]);
        assert!((49e6..300e6).contains(&number(&row["memory"]["peak_bytes"])));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn memory_beside_a_growing_neighbour_is_right_or_warned_of() {
    let sandbox = on_gpu();
    let measure = |flags: &str| {
        let row =
            shown(&sandbox, &format!("{flags} --batch 1 --no-accuracy --quick")).exits(0).rows()[0]
                .clone();
        (number(&row["memory"]["peak_bytes"]), row["warnings"].to_string().contains("GPU memory"))
    };
    // NVML may tell an engine's memory from its neighbour's. On `torch`, the whole card's is read.
    let both = || {
        [
            "--model resnet50-half.onnx --backend tensorrt",
            "--model resnet50 --random-weights --backend torch",
        ]
        .map(measure)
    };
    let grow = "if len(held) == 200:
    held.clear()
    torch.cuda.empty_cache()
held.append(torch.empty(16 << 20, dtype=torch.uint8, device='cuda'))
time.sleep(0.02)";
    let (alone, crowded) = (both(), beside(&sandbox, grow, both));
    println!("bytes, and whether it warned: {alone:?} alone, {crowded:?} beside a neighbour");
    let [(bytes, warned), (_, torch_warned)] = crowded;
    assert!(alone.iter().all(|(_, warned)| !warned));
    assert!(torch_warned && (warned || (bytes / alone[0].0 - 1.0).abs() < 0.05));
}

#[test]
#[ignore = "needs a GPU"]
fn a_tail_that_a_neighbour_lengthens_is_warned_of() {
    let sandbox = on_gpu();
    // A run of 1.5 ms is over before the neighbour gets its turn on the GPU, so this one is longer.
    let measure = || {
        let line = "--model resnet50-half.onnx --backend tensorrt --batch 128 --no-accuracy --iterations 1000";
        let row = shown(&sandbox, line).exits(0).rows()[0].clone();
        let is_long = number(&row["latency_ns"]["p99"]) > 1.2 * p50(&row);
        (is_long, row["warnings"].to_string().contains("the slowest runs"))
    };
    let now_and_then = "held = held or [torch.ones(8192, 8192, device='cuda').half()]
held[0] @ held[0] @ held[0]
torch.cuda.synchronize()
time.sleep(0.1)";
    assert_eq!(measure(), (false, false));
    assert_eq!(beside(&sandbox, now_and_then, measure), (true, true));
}

#[test]
#[ignore = "needs a GPU"]
fn a_sweep_gives_every_chart() {
    let sandbox = on_gpu();
    let run = shown(
        &sandbox,
        "--model resnet50.onnx --backend tensorrt --precision bf16,fp16 --batch 1,8,32 --iterations 300 --profile-layers",
    );
    keep(&run, "sweep");
    run.exits(0);
    let page = sandbox.read("trtbench-out/report.html");
    assert!(
        ["Batch size", "Speed against accuracy", "Where the time goes"]
            .iter()
            .all(|title| page.contains(title))
    );
}

#[test]
#[ignore = "needs a GPU"]
fn running_out_of_gpu_memory_fails_one_benchmark() {
    let sandbox = on_gpu();
    // One output takes 8 GB, and forty fit on no card.
    let mut net = Net::new().input("x", Float32, "N,1").constant("size", &[2], &[1_i64, 4_000_000]);
    for index in 0..40 {
        let [step, moved, wide] = ["step", "moved", "wide"].map(|kind| format!("{kind}{index}"));
        net = net
            .constant(&step, &[], &[index as f32])
            .op("Add", &["x", &step], &moved)
            .op("Expand", &[&moved, "size"], &wide)
            .output(&wide, Float32);
    }
    sandbox.write("m.onnx", net.bytes());
    let run =
        shown(&sandbox, "--model m.onnx --backend ort-cuda --batch 500,1 --no-accuracy --quick")
            .refuses(&["out of memory", "smaller batch"]);
    assert_eq!(run.rows()[1]["status"], "ok");
}
