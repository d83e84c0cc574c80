//! Decodes ONNX files without reading their large weights, and explains why a file is not a model.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use bytes::Buf;
use prost::{DecodeError, Message};
use trtbench_protocol::error::{Error, Result, bail, error};
use trtbench_protocol::system::read_at;
use trtbench_protocol::tensor::Tensor;
use trtbench_protocol::{files, limits};

use super::schema::{Graph, ModelProto, TensorProto};
use super::weights;

/// The number of bytes that the decoder reads from a file at a time.
const WINDOW_BYTES: u64 = 16 << 10;
/// The protobuf key of `ir_version`. Serialisers write fields in order, so a model starts with it.
const IR_VERSION_KEY: u8 = 0x08;

/// A file as a [`Buf`] whose `advance` skips bytes without reading them.
struct FileBuf {
    file: File,
    length: u64,
    position: u64,
    window: Vec<u8>,
    window_start: u64,
    /// The first read error. The methods of `Buf` cannot fail, so it is reported after decoding.
    failure: Option<io::Error>,
}

impl FileBuf {
    /// Reads the window that starts at the current position.
    fn refill(&mut self) {
        self.window_start = self.position;
        self.window.resize(WINDOW_BYTES.min(self.length - self.position) as usize, 0);
        if let Err(error) = read_at(&self.file, &mut self.window, self.position) {
            self.failure.get_or_insert(error);
        }
    }
}

impl Buf for FileBuf {
    fn remaining(&self) -> usize {
        (self.length - self.position) as usize
    }

    fn chunk(&self) -> &[u8] {
        &self.window[(self.position - self.window_start) as usize..]
    }

    fn advance(&mut self, count: usize) {
        self.position += count as u64;
        if self.position >= self.window_start + self.window.len() as u64 {
            self.refill();
        }
    }
}

/// Decodes a whole file as one message. The outer error is a failed read, and the inner error
/// means that the bytes are not such a message.
fn decode<M: Message + Default>(file: File) -> Result<Result<M, DecodeError>> {
    let length = file.metadata()?.len();
    let mut buf =
        FileBuf { file, length, position: 0, window: Vec::new(), window_start: 0, failure: None };
    buf.refill();
    let message = M::decode(&mut buf);
    match buf.failure {
        Some(error) => Err(error.into()),
        None => Ok(message),
    }
}

/// Reads a model, and returns its main graph separately from the rest of it.
pub fn read_model(path: &Path) -> Result<(ModelProto, Graph)> {
    let file = files::open(path, "the model")?.into_file();
    let mut start = Vec::new();
    (&file).take(256).read_to_end(&mut start)?;
    if let Some((kind, help)) = recognise_other_format(&start) {
        bail!("`{}` is {kind}, not an ONNX model", path.display(); "{help}");
    }
    if file.metadata()?.len() > limits::PROTOBUF_FILE.0 {
        bail!(
            "`{}` is over the limit of {} for an ONNX file", path.display(), limits::PROTOBUF_FILE;
            "save the weights in side files (`save_as_external_data=True`)"
        );
    }
    let mut header: ModelProto =
        decode(file)?.map_err(|error| explain_decode_error(path, &start, &error))?;
    let Some(graph) = header.graph.take() else {
        return Err(not_onnx_error(path, "it has no graph"));
    };
    if graph.depth() > limits::GRAPH_DEPTH {
        return Err(too_deep_error(path));
    }
    // The operator sets come after the graph, so a file that ends early lacks them.
    if header.opset_import.is_empty() {
        return Err(cut_off_error(path));
    }
    Ok((header, graph))
}

/// Turns a protobuf error into advice for the user. `start` holds the first bytes of the file.
fn explain_decode_error(path: &Path, start: &[u8], error: &DecodeError) -> Error {
    let message = error.to_string();
    let ran_out_of_bytes = message.contains("underflow") || message.contains("varint");
    if message.contains("recursion") {
        too_deep_error(path)
    } else if ran_out_of_bytes && start[0] == IR_VERSION_KEY {
        cut_off_error(path)
    } else {
        not_onnx_error(path, &message)
    }
}

fn too_deep_error(path: &Path) -> Error {
    error!(
        "`{}` nests subgraphs past the limit of {} levels", path.display(), limits::GRAPH_DEPTH;
        "flatten the model's `If` and `Loop` nodes"
    )
}

fn cut_off_error(path: &Path) -> Error {
    error!(
        "`{}` is cut off: the file ends in the middle of the model", path.display();
        "copy or download the file again"
    )
}

fn not_onnx_error(path: &Path, reason: &str) -> Error {
    error!("`{}` is not an ONNX model: {reason}", path.display(); "export the model to ONNX again")
}

/// Recognises, from its first bytes, a file that has the extension `.onnx` by mistake. Returns
/// what the file is and what the user should do.
fn recognise_other_format(start: &[u8]) -> Option<(&'static str, &'static str)> {
    let text = leading_text(start).to_lowercase();
    let text = text.trim_ascii_start();
    let html_tags = ["<!doctype", "<html", "<head", "<?xml"];
    if start.is_empty() {
        Some(("an empty file", "export or download the model again"))
    } else if text.starts_with("version https://git-lfs") {
        let help = "run `git lfs pull`; in GitHub Actions, check out with `lfs: true`";
        Some(("a Git LFS pointer", help))
    } else if html_tags.iter().any(|tag| text.starts_with(tag)) {
        Some(("an HTML page", "download the raw file, not the page that shows it"))
    } else if start.starts_with(b"PK\x03\x04") {
        Some(("a zip archive, such as a PyTorch checkpoint", "unpack it, or export it to ONNX"))
    } else if files::is_plan(start) {
        Some(("a TensorRT plan", "pass it as `--engine`, or `engine = \"...\"`"))
    } else {
        None
    }
}

/// Decodes the longest prefix of `bytes` that is text. The first bytes of a text file may end in
/// the middle of a character, so they cannot always be decoded as a whole.
fn leading_text(bytes: &[u8]) -> String {
    for length in (1..=bytes.len()).rev() {
        if let Ok(text) = files::decode_text(&bytes[..length]) {
            return text.into_owned();
        }
    }
    String::new()
}

/// Reads a `.pb` file that holds one tensor, and returns the tensor with its stored name.
pub fn read_tensor(path: &Path) -> Result<(String, Tensor)> {
    let file = files::open(path, "the tensor file")?.into_file();
    let proto: TensorProto =
        decode(file)?.map_err(|error| error!("the file is not an ONNX tensor: {error}"))?;
    weights::check(&proto, path)?;
    let tensor = proto.load(path)?;
    Ok((proto.name, tensor))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_html_page_is_recognised_in_any_encoding() {
        let page = "\u{feff}\r\n<!DOCTYPE html><title>Caf\u{e9}";
        let utf8 = page.as_bytes();
        let cut_within_a_character = &utf8[..utf8.len() - 1];
        let utf16: Vec<u8> = page.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let latin1 = b"<html><title>Caf\xe9</title>";
        for start in [utf8, cut_within_a_character, &utf16, latin1] {
            let (kind, _) = recognise_other_format(start).unwrap();
            assert_eq!(kind, "an HTML page");
        }
    }
}
