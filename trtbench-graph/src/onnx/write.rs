//! Writes a model to disk, with its weights either inside the file or in one side file.

use std::io::{BufWriter, Cursor, Read, Seek, SeekFrom, Write};
use std::path::Path;

use prost::Message;
use trtbench_protocol::error::Result;
use trtbench_protocol::limits;

use super::model::Model;
use super::schema::{Entry, Graph, Node, TensorProto};
use super::wire::Blob;

/// The alignment of each tensor in a side file, in bytes. Inference libraries map side files into
/// memory, which needs aligned weights.
const ALIGNMENT: u64 = 64;

impl Model {
    /// Returns whether the model should be written as a single file. It should if it has no side
    /// files yet and its weights are well below protobuf's size limit.
    pub fn suits_one_file(&self) -> bool {
        if !self.side_files().is_empty() {
            return false;
        }
        let weight_bytes: u64 = self.tensors().into_iter().map(stored_size).sum();
        weight_bytes < limits::PROTOBUF_FILE.0 * 3 / 4
    }

    /// Writes the model to `path`. The write is not atomic, so nothing may read that folder yet.
    ///
    /// If `side_file` is given, large weights are streamed into a file of that name beside the
    /// model. Otherwise all weights go inside the model's file.
    pub fn write(mut self, path: &Path, side_file: Option<&str>) -> Result<()> {
        let mut side_file = side_file.map(|name| SideFile::create(path, name)).transpose()?;
        let origin = self.path.clone();
        let mut store = |tensor: &mut TensorProto| store(tensor, &origin, side_file.as_mut());
        self.graph.visit_tensors(&mut store)?;
        for function in &mut self.header.functions {
            for node in &mut function.node {
                node.visit_tensors(&mut store)?;
            }
        }
        if let Some(side_file) = &mut side_file {
            side_file.writer.flush()?;
        }
        self.header.graph = Some(self.graph);
        fs_err::write(path, self.header.encode_to_vec())?;
        Ok(())
    }
}

/// Returns about how many bytes a tensor takes in a model's file.
fn stored_size(tensor: &TensorProto) -> u64 {
    match tensor.blob() {
        Blob::InFile { length, .. } => *length,
        _ => tensor.encoded_len() as u64,
    }
}

/// A side file that is being written.
struct SideFile<'a> {
    name: &'a str,
    writer: BufWriter<fs_err::File>,
}

impl<'a> SideFile<'a> {
    fn create(model_path: &Path, name: &'a str) -> Result<Self> {
        let file = fs_err::File::create(model_path.with_file_name(name))?;
        Ok(Self { name, writer: BufWriter::new(file) })
    }

    /// Appends a tensor's bytes, and returns the `external_data` entries that point to them.
    fn append(&mut self, bytes: &mut dyn Read, length: u64) -> Result<Vec<Entry>> {
        let offset = self.writer.stream_position()?.next_multiple_of(ALIGNMENT);
        self.writer.seek(SeekFrom::Start(offset))?;
        std::io::copy(bytes, &mut self.writer)?;
        let entry = |key: &str, value| Entry { key: key.to_owned(), value, ..Entry::default() };
        Ok(vec![
            entry("location", self.name.to_owned()),
            entry("offset", offset.to_string()),
            entry("length", length.to_string()),
        ])
    }
}

/// Moves a tensor's bytes to where the new model keeps them: in the side file or in the message.
/// `origin` is the file that the tensor was decoded from.
fn store(tensor: &mut TensorProto, origin: &Path, side_file: Option<&mut SideFile>) -> Result<()> {
    let length;
    let mut bytes: Box<dyn Read>;
    if let Some(extent) = tensor.extent(origin)? {
        let mut file = fs_err::File::open(&extent.file)?.into_file();
        file.seek(SeekFrom::Start(extent.offset))?;
        length = extent.length;
        bytes = Box::new(file.take(length));
    } else if let Blob::Inline(inline) = &mut tensor.raw_data
        && side_file.is_some()
        && inline.len() > Blob::INLINE_LIMIT
    {
        length = inline.len() as u64;
        bytes = Box::new(Cursor::new(std::mem::take(inline)));
    } else {
        return Ok(());
    }

    tensor.float_data = Blob::Absent;
    // ONNX's shape inference cannot read a side file, so small tensors stay inside the model.
    if let Some(side_file) = side_file
        && length > Blob::INLINE_LIMIT as u64
    {
        tensor.raw_data = Blob::Absent;
        tensor.external_data = side_file.append(&mut bytes, length)?;
        tensor.data_location = Some(TensorProto::EXTERNAL);
    } else {
        let mut inline = Vec::with_capacity(length as usize);
        bytes.read_to_end(&mut inline)?;
        tensor.raw_data = Blob::Inline(inline);
        tensor.external_data = Vec::new();
        tensor.data_location = None;
    }
    Ok(())
}

type TensorVisitor<'a> = &'a mut dyn FnMut(&mut TensorProto) -> Result<()>;

impl Graph {
    /// Calls `visit` on every tensor of the graph, of its nodes and of their subgraphs.
    fn visit_tensors(&mut self, visit: TensorVisitor) -> Result<()> {
        for tensor in &mut self.initializer {
            visit(tensor)?;
        }
        for sparse in &mut self.sparse_initializer {
            if let Some(values) = &mut sparse.values {
                visit(values)?;
            }
            if let Some(indices) = &mut sparse.indices {
                visit(indices)?;
            }
        }
        for node in &mut self.node {
            node.visit_tensors(visit)?;
        }
        Ok(())
    }
}

impl Node {
    /// Calls `visit` on every tensor in the node's attributes and subgraphs.
    fn visit_tensors(&mut self, visit: TensorVisitor) -> Result<()> {
        for attribute in &mut self.attribute {
            if let Some(tensor) = &mut attribute.t {
                visit(tensor)?;
            }
        }
        for subgraph in self.subgraphs_mut() {
            subgraph.visit_tensors(visit)?;
        }
        Ok(())
    }
}
