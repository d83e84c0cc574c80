//! Limits on the size of inputs. Anything larger is refused before memory is allocated for it.

use crate::units::Bytes;

/// The largest protobuf file. The format itself cannot address more.
pub const PROTOBUF_FILE: Bytes = Bytes(2 << 30);
/// The largest tensor, and the largest size of all input sets of a benchmark together.
pub const TENSOR: Bytes = Bytes(16 << 30);
/// The largest file of labels, settings or results.
pub const TEXT_FILE: Bytes = Bytes(2 << 30);
/// The most dimensions that a tensor may have.
pub const RANK: usize = 32;
/// The deepest nesting of `If`, `Loop` and `Scan` bodies.
pub const GRAPH_DEPTH: usize = 24;
/// The most benchmarks that one declaration may expand into.
pub const MATRIX: usize = 10_000;
