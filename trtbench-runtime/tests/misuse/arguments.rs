#![allow(unused)]
use trtbench_runtime::{Bench, trt_bench};

#[trt_bench(args = [1, 2])]
fn no_parentheses(b: &mut Bench, n: u8) {}

#[trt_bench(args())]
fn empty(b: &mut Bench) {}

#[trt_bench(args([1, 2]))]
fn no_name(b: &mut Bench, n: u8) {}

#[trt_bench(args(n = 1, n = 2))]
fn name_twice(b: &mut Bench, n: u8) {}

#[trt_bench(args(n = [16, 0x10]))]
fn value_twice(b: &mut Bench, n: u8) {}

#[trt_bench(args(n = []))]
fn no_values(b: &mut Bench, n: u8) {}

#[trt_bench(args(f = [|| ()]))]
fn closure(b: &mut Bench, f: fn()) {}

#[trt_bench(args(m = 1))]
fn unknown(b: &mut Bench, n: u8) {}

#[trt_bench(args(n = 1))]
fn missing(b: &mut Bench, n: u8, m: u8) {}

#[trt_bench(args(n = 1))]
fn no_bench(n: u8) {}

#[trt_bench(args(n = (1, 2)))]
fn pattern(b: &mut Bench, (n, m): (u8, u8)) {}

#[trt_bench(args(n = 1))]
fn generic(b: &mut Bench, n: impl Copy) {}

#[trt_bench(model = "m.onnx", batch = 1, args(batch = [1, 2]))]
fn clash(b: &mut Bench, batch: u8) {}

#[trt_bench(args(
    i = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11],
    j = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10],
    k = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10],
    l = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10],
))]
fn too_many(b: &mut Bench, i: u8, j: u8, k: u8, l: u8) {}

#[trt_bench(args(n = [1, "two"]))]
fn wrong_type(b: &mut Bench, n: u8) {}

struct Opaque(u8);

#[trt_bench(args(n = Opaque(1)))]
fn no_text(b: &mut Bench, n: Opaque) {}

fn main() {}
