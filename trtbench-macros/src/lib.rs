//! The `#[trt_bench]` attribute. Depend on `trtbench-runtime`, which re-exports it.
//!
//! The macro only checks its arguments and registers one descriptor; behaviour lives in the runtime.

mod arguments;
mod attribute;
mod expand;
mod signature;

use proc_macro::TokenStream;
use quote::ToTokens;

/// Declares a benchmark of a model, or of your own code.
///
/// | Key | Value |
/// |---|---|
/// | `model` | an ONNX, PyTorch or Paddle file, relative to the crate's manifest, or a model's name |
/// | `engine` | a TensorRT plan built elsewhere, in place of `model` |
/// | `backend` | `tensorrt`, `tensorrt-py`, `ort-tensorrt`, `ort-tensorrt-rtx`, `ort-cuda`, `ort-cpu`, `ort-openvino`, `torch`, `torch-compile`, `torch-tensorrt` or `paddle` |
/// | `precision` | `native`, `fp32`, `tf32`, `fp16`, `bf16`, `int8` or `fp8` |
/// | `batch` | the size of the dimension that is named as the batch, or else of each input's first dimension, where that is dynamic |
/// | `name` | the first part of the id; the function's name by default |
/// | `args(..)` | values for the function's further parameters, by name: `args(docs = [1, 8, 32], file = ["fp32", "q8"])` |
///
/// `backend`, `precision`, `batch` and each name in `args` take one value or a `[list]`. Lists
/// multiply into a matrix.
///
/// The function takes nothing, or `&mut Bench` and then one parameter for each name in `args`. It
/// returns nothing or `Result<()>`.
///
/// With `args`, the body runs once for each combination, and the ids end in the arguments, as in
/// `embed/app/docs=8/file=q8`. A value is any expression of the parameter's type. The id shows it with
/// `Display`. If the type has no `Display`, the id shows the name of a path such as `Mode::Fast`, and
/// the `Debug` text of anything else.
#[proc_macro_attribute]
pub fn trt_bench(keys: TokenStream, item: TokenStream) -> TokenStream {
    let function = syn::parse_macro_input!(item as syn::ItemFn);
    let registration = syn::parse(keys)
        .and_then(|attribute| expand::registration(&attribute, &function))
        .unwrap_or_else(syn::Error::into_compile_error);
    // The function stays in the output after an error, so that editors keep analysing it.
    let mut output = function.into_token_stream();
    output.extend(registration);
    output.into()
}
