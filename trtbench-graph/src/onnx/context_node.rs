//! ONNX Runtime's `EPContext` node, which stands for a compiled engine.

use super::schema::Node;

/// The attribute with the engine's bytes, or with the name of its file.
const ENGINE: &str = "ep_cache_context";
/// The attribute that is 0 if the engine is in a file.
const EMBED_MODE: &str = "embed_mode";

impl Node {
    pub const CONTEXT_OPERATOR: &str = "EPContext";
    pub const CONTEXT_DOMAIN: &str = "com.microsoft";

    pub fn is_context(&self) -> bool {
        self.op_type == Self::CONTEXT_OPERATOR && self.domain == Self::CONTEXT_DOMAIN
    }

    /// The file of this node's engine, relative to the model's folder.
    pub fn engine_file(&self) -> Option<&str> {
        if !self.is_context() || self.int(EMBED_MODE) != Some(0) {
            return None;
        }
        self.text(ENGINE).filter(|name| !name.is_empty())
    }

    /// The engine's bytes, in a node that has no engine file.
    pub fn embedded_engine(&self) -> Option<&[u8]> {
        self.attr(ENGINE)?.s.as_deref()
    }

    pub fn with_engine_file(mut self, name: &str) -> Self {
        self.set_text(ENGINE, name);
        self.with_int(EMBED_MODE, 0)
    }

    pub fn with_embedded_engine(mut self, plan: Vec<u8>) -> Self {
        self.set_text(ENGINE, plan);
        self.with_int(EMBED_MODE, 1)
    }
}
