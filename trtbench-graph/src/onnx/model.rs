//! An ONNX model in memory, with access to all of its nodes, tensors and side files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use prost::Message;
use trtbench_protocol::cache::{Digest, Key};
use trtbench_protocol::error::{Context, Result};
use trtbench_protocol::files::{self, folder_of};

use super::graph::is_standard;
use super::read::read_model;
use super::schema::{Graph, ModelProto, Node, Opset, TensorProto};
use super::weights;

/// A model whose large tensors are still on disk.
#[derive(Clone)]
pub struct Model {
    /// The file that the model was read from.
    pub path: PathBuf,
    /// Every part of the model except its main graph.
    pub header: ModelProto,
    pub graph: Graph,
}

impl Model {
    /// Reads a model, and checks that the bytes of each tensor are where the model says they are.
    pub fn read(path: &Path) -> Result<Self> {
        let (header, graph) = read_model(path)?;
        let model = Self { path: std::path::absolute(path)?, header, graph };
        for tensor in model.tensors() {
            weights::check(tensor, path).context(format_args!("in `{}`", path.display()))?;
        }
        for name in model.engine_files() {
            files::open(&weights::side_file_path(path, name)?, "the engine").map_err(|error| {
                error.with_help("keep a context model's engine in the model's folder")
            })?;
        }
        Ok(model)
    }

    /// Encodes a model that consists of `graph` and uses version `opset` of the standard operators.
    pub fn encode(graph: Graph, opset: i64) -> Vec<u8> {
        let model = ModelProto {
            ir_version: Some(10),
            graph: Some(graph),
            opset_import: vec![Opset { version: Some(opset), ..Opset::default() }],
            ..ModelProto::default()
        };
        model.encode_to_vec()
    }

    /// Returns the version of the standard operator set that the model uses.
    pub fn opset(&self) -> i64 {
        let standard = self.header.opset_import.iter().find(|opset| is_standard(&opset.domain));
        standard.and_then(|opset| opset.version).unwrap_or(1)
    }

    /// Returns every node, including the nodes of subgraphs and functions.
    pub fn nodes(&self) -> Vec<&Node> {
        let graph_nodes = self.graphs().into_iter().flat_map(|graph| &graph.node);
        graph_nodes.chain(self.function_nodes()).collect()
    }

    fn function_nodes(&self) -> impl Iterator<Item = &Node> {
        self.header.functions.iter().flat_map(|function| &function.node)
    }

    /// Returns the main graph and every subgraph, including the subgraphs inside functions.
    fn graphs(&self) -> Vec<&Graph> {
        let mut graphs = self.graph.with_subgraphs();
        for subgraph in self.function_nodes().flat_map(Node::subgraphs) {
            graphs.extend(subgraph.with_subgraphs());
        }
        graphs
    }

    /// Returns every initializer and every tensor that is an attribute of a node.
    pub fn tensors(&self) -> Vec<&TensorProto> {
        let graphs = self.graphs();
        let mut tensors: Vec<_> = graphs.iter().flat_map(|graph| &graph.initializer).collect();
        for sparse in graphs.iter().flat_map(|graph| &graph.sparse_initializer) {
            tensors.extend(&sparse.values);
            tensors.extend(&sparse.indices);
        }
        for node in self.nodes() {
            tensors.extend(node.attribute.iter().flat_map(|attribute| &attribute.t));
        }
        tensors
    }

    /// Returns the side files, as paths relative to the model's folder. They hold ONNX's external data,
    /// or a context model's engine.
    pub fn side_files(&self) -> BTreeSet<&str> {
        let weights = self.tensors().into_iter().filter_map(TensorProto::side_file);
        weights.chain(self.engine_files()).collect()
    }

    fn engine_files(&self) -> impl Iterator<Item = &str> {
        self.graph.node.iter().filter_map(Node::engine_file)
    }

    /// Returns the side files that the model at `path` names, whether or not they exist. The list
    /// is empty if the file is not a model.
    pub fn side_files_of(path: &Path) -> Vec<PathBuf> {
        let Ok((header, graph)) = read_model(path) else { return Vec::new() };
        let model = Self { path: path.to_owned(), header, graph };
        model.side_files().into_iter().map(|file| folder_of(path).join(file)).collect()
    }

    /// Returns `path`, and then the side files that the model there names.
    pub fn files_of(path: &Path) -> Vec<PathBuf> {
        let mut files = vec![path.to_owned()];
        files.extend(Self::side_files_of(path));
        files
    }

    /// Hashes the contents of the model's file and of its side files.
    pub fn digest(&self) -> Result<Digest> {
        let mut key = Key::new("model").field("graph", &Digest::of_file(&self.path)?);
        for file in self.side_files() {
            let path = folder_of(&self.path).join(file);
            key = key.field(file, &Digest::of_file(&path)?);
        }
        Ok(key.digest())
    }
}
