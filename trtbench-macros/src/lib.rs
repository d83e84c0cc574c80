//! The `#[trt_bench]` attribute. Depend on `trtbench-runtime`, which re-exports it.
//!
//! The macro only checks its arguments and registers one descriptor; behaviour lives in the runtime.

mod args;
mod expand;

use proc_macro::TokenStream;
use quote::ToTokens;

/// Declares a model benchmark.
///
/// | Key | Value |
/// |---|---|
/// | `model` | an ONNX, PyTorch or Paddle file, relative to the crate's manifest, or a model's name |
/// | `engine` | a TensorRT plan built elsewhere, in place of `model` |
/// | `backend` | `tensorrt`, `tensorrt-py`, `ort-tensorrt`, `ort-cuda`, `ort-cpu`, `ort-openvino`, `torch`, `torch-compile`, `torch-tensorrt` or `paddle` |
/// | `precision` | `native`, `fp32`, `tf32`, `fp16`, `bf16`, `int8` or `fp8` |
/// | `batch` | the size of the dimension that is named as the batch, or else of each input's first dimension, where that is dynamic |
/// | `name` | the first part of the id; the function's name by default |
///
/// `backend`, `precision` and `batch` take one value or a `[list]`. Lists multiply into a matrix.
///
/// The function takes nothing or `&mut Bench`, and returns nothing or `Result<()>`.
#[proc_macro_attribute]
pub fn trt_bench(args: TokenStream, item: TokenStream) -> TokenStream {
    let function = syn::parse_macro_input!(item as syn::ItemFn);
    let registration = syn::parse(args)
        .and_then(|args| expand::registration(&args, &function))
        .unwrap_or_else(syn::Error::into_compile_error);
    // The function stays in the output after an error, so that editors keep analysing it.
    let mut output = function.into_token_stream();
    output.extend(registration);
    output.into()
}
