//! Protobuf messages that keep the fields they do not know, and leave large weights on disk.
//!
//! prost's derive macro can do neither, so `message!` builds on prost's encoding functions instead.

use bytes::{Buf, BufMut};
use prost::DecodeError;
use prost::encoding::{self, DecodeContext, WireType};

/// The result of decoding one field.
pub type Decoded = Result<(), DecodeError>;

/// A Rust type that stands for one protobuf field.
pub trait Field {
    fn merge(&mut self, wire: WireType, buf: &mut impl Buf, ctx: DecodeContext) -> Decoded;
    fn encode(&self, tag: u32, buf: &mut impl BufMut);
    fn encoded_len(&self, tag: u32) -> usize;
}

/// Implements [`Field`] for `Option<T>` and `Vec<T>` from one of prost's encoding modules.
macro_rules! fields {
    ($type:ty, $module:ident) => {
        impl $crate::onnx::wire::Field for Option<$type> {
            fn merge(&mut self, wire: WireType, buf: &mut impl Buf, ctx: DecodeContext) -> Decoded {
                encoding::$module::merge(wire, self.get_or_insert_default(), buf, ctx)
            }
            fn encode(&self, tag: u32, buf: &mut impl BufMut) {
                if let Some(value) = self {
                    encoding::$module::encode(tag, value, buf);
                }
            }
            fn encoded_len(&self, tag: u32) -> usize {
                self.as_ref().map_or(0, |value| encoding::$module::encoded_len(tag, value))
            }
        }
        impl $crate::onnx::wire::Field for Vec<$type> {
            fn merge(&mut self, wire: WireType, buf: &mut impl Buf, ctx: DecodeContext) -> Decoded {
                encoding::$module::merge_repeated(wire, self, buf, ctx)
            }
            fn encode(&self, tag: u32, buf: &mut impl BufMut) {
                encoding::$module::encode_repeated(tag, self, buf);
            }
            fn encoded_len(&self, tag: u32) -> usize {
                encoding::$module::encoded_len_repeated(tag, self)
            }
        }
    };
}
pub(super) use fields;

fields!(i64, int64);
fields!(f32, float);
fields!(f64, double);
fields!(String, string);
fields!(Vec<u8>, bytes);

/// A plain `String` field holds a name. ONNX treats an absent name as an empty one.
impl Field for String {
    fn merge(&mut self, wire: WireType, buf: &mut impl Buf, ctx: DecodeContext) -> Decoded {
        encoding::string::merge(wire, self, buf, ctx)
    }
    fn encode(&self, tag: u32, buf: &mut impl BufMut) {
        if !self.is_empty() {
            encoding::string::encode(tag, self, buf);
        }
    }
    fn encoded_len(&self, tag: u32) -> usize {
        if self.is_empty() { 0 } else { encoding::string::encoded_len(tag, self) }
    }
}

/// The bytes of a tensor. They come from the field `raw_data`, or from a packed `float_data`,
/// which has the same layout.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Blob {
    #[default]
    Absent,
    /// The bytes are in memory.
    Inline(Vec<u8>),
    /// The bytes are still in the decoded file, and start `from_end` bytes before its end. Encoding
    /// skips such a blob, so a writer must load or move the bytes first.
    InFile { from_end: u64, length: u64 },
}

impl Blob {
    /// A tensor of more bytes than this stays on disk until its values are needed.
    pub const INLINE_LIMIT: usize = 1024;
}

impl Field for Blob {
    fn merge(&mut self, wire: WireType, buf: &mut impl Buf, ctx: DecodeContext) -> Decoded {
        // A `float_data` field that is not packed arrives one float at a time.
        if wire == WireType::ThirtyTwoBit {
            let mut value = 0;
            encoding::fixed32::merge(wire, &mut value, buf, ctx)?;
            match self {
                Self::Inline(bytes) => bytes.extend(value.to_le_bytes()),
                _ => *self = Self::Inline(value.to_le_bytes().to_vec()),
            }
            return Ok(());
        }
        let length = length_prefix(wire, buf)?;
        if length <= Self::INLINE_LIMIT {
            *self = Self::Inline(buf.copy_to_bytes(length).to_vec());
        } else {
            *self = Self::InFile { from_end: buf.remaining() as u64, length: length as u64 };
            buf.advance(length);
        }
        Ok(())
    }
    fn encode(&self, tag: u32, buf: &mut impl BufMut) {
        if let Self::Inline(bytes) = self {
            encoding::bytes::encode(tag, bytes, buf);
        }
    }
    fn encoded_len(&self, tag: u32) -> usize {
        if let Self::Inline(bytes) = self { encoding::bytes::encoded_len(tag, bytes) } else { 0 }
    }
}

/// Reads the length of a length-delimited field, and fails if fewer bytes than that remain.
fn length_prefix(wire: WireType, buf: &mut impl Buf) -> Result<usize, DecodeError> {
    encoding::check_wire_type(WireType::LengthDelimited, wire)?;
    let length = encoding::decode_varint(buf)? as usize;
    if length > buf.remaining() {
        // prost has no public constructor for its "buffer underflow" error. Decoding from an empty
        // buffer produces that error.
        let mut empty: &[u8] = &[];
        let ctx = DecodeContext::default();
        encoding::fixed32::merge(WireType::ThirtyTwoBit, &mut 0, &mut empty, ctx)?;
    }
    Ok(length)
}

/// Copies one unknown field, with its key, from `buf` to the end of `rest`.
pub fn keep_unknown(tag: u32, wire: WireType, buf: &mut impl Buf, rest: &mut Vec<u8>) -> Decoded {
    let ctx = DecodeContext::default();
    match wire {
        WireType::Varint => encoding::uint64::encode(tag, &encoding::decode_varint(buf)?, rest),
        WireType::ThirtyTwoBit => {
            let mut value = 0;
            encoding::fixed32::merge(wire, &mut value, buf, ctx)?;
            encoding::fixed32::encode(tag, &value, rest);
        }
        WireType::SixtyFourBit => {
            let mut value = 0;
            encoding::fixed64::merge(wire, &mut value, buf, ctx)?;
            encoding::fixed64::encode(tag, &value, rest);
        }
        _ => {
            let length = length_prefix(wire, buf)?;
            encoding::encode_key(tag, wire, rest);
            encoding::encode_varint(length as u64, rest);
            rest.put(buf.take(length));
        }
    }
    Ok(())
}

/// Declares a protobuf message from lines of the form `tag name: Type`.
macro_rules! message {
    ($(#[$doc:meta])* $name:ident { $($tag:literal $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $name {
            $(pub $field: $type,)*
            /// The fields that are not declared here, still encoded.
            pub rest: Vec<u8>,
        }

        impl prost::Message for $name {
            fn encode_raw(&self, buf: &mut impl BufMut) {
                $(Field::encode(&self.$field, $tag, buf);)*
                buf.put_slice(&self.rest);
            }
            fn merge_field(
                &mut self,
                tag: u32,
                wire: WireType,
                buf: &mut impl Buf,
                ctx: DecodeContext,
            ) -> Decoded {
                match tag {
                    $($tag => Field::merge(&mut self.$field, wire, buf, ctx),)*
                    _ => keep_unknown(tag, wire, buf, &mut self.rest),
                }
            }
            fn encoded_len(&self) -> usize {
                self.rest.len() $(+ Field::encoded_len(&self.$field, $tag))*
            }
            fn clear(&mut self) {
                *self = Self::default();
            }
        }

        fields!($name, message);
    };
}
pub(super) use message;
