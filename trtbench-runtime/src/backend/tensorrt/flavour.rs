//! Selects the edition of TensorRT that this build uses: TensorRT 11 or TensorRT-RTX. The modules
//! of both editions define the same items.

#[cfg(feature = "tensorrt")]
pub use super::enterprise::*;
#[cfg(not(feature = "tensorrt"))]
pub use super::rtx::*;
