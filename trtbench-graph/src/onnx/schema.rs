//! Declares the ONNX messages, with the fields that trtbench reads or changes. All other fields
//! are kept as they were read. The number before each field is its protobuf tag.

use bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType};

use super::wire::{Blob, Decoded, Field, fields, keep_unknown, message};

message!(ModelProto {
    1 ir_version: Option<i64>,
    7 graph: Option<Graph>,
    8 opset_import: Vec<Opset>,
    25 functions: Vec<Function>,
});

message!(Opset {
    1 domain: String,
    2 version: Option<i64>,
});

message!(Function {
    1 name: String,
    7 node: Vec<Node>,
    9 opset_import: Vec<Opset>,
    10 domain: String,
});

message!(Graph {
    1 node: Vec<Node>,
    2 name: String,
    5 initializer: Vec<TensorProto>,
    11 input: Vec<ValueInfo>,
    12 output: Vec<ValueInfo>,
    13 value_info: Vec<ValueInfo>,
    15 sparse_initializer: Vec<SparseTensor>,
});

message!(Node {
    1 input: Vec<String>,
    2 output: Vec<String>,
    3 name: String,
    4 op_type: String,
    5 attribute: Vec<Attribute>,
    7 domain: String,
});

message!(Attribute {
    1 name: String,
    2 f: Option<f32>,
    3 i: Option<i64>,
    4 s: Option<Vec<u8>>,
    5 t: Option<TensorProto>,
    6 g: Option<Graph>,
    7 floats: Vec<f32>,
    8 ints: Vec<i64>,
    20 kind: Option<i64>,
});

message!(TensorProto {
    1 dims: Vec<i64>,
    2 data_type: Option<i64>,
    4 float_data: Blob,
    5 int32_data: Vec<i64>,
    7 int64_data: Vec<i64>,
    8 name: String,
    9 raw_data: Blob,
    10 double_data: Vec<f64>,
    11 uint64_data: Vec<i64>,
    13 external_data: Vec<Entry>,
    14 data_location: Option<i64>,
});

message!(SparseTensor {
    1 values: Option<TensorProto>,
    2 indices: Option<TensorProto>,
});

message!(Entry {
    1 key: String,
    2 value: String,
});

message!(ValueInfo {
    1 name: String,
    2 kind: Option<TypeProto>,
});

message!(TypeProto {
    1 tensor: Option<TensorType>,
});

message!(TensorType {
    1 elem_type: Option<i64>,
    2 shape: Option<ShapeProto>,
});

message!(ShapeProto {
    1 dim: Vec<Dimension>,
});

message!(Dimension {
    1 value: Option<i64>,
    2 param: String,
});
