//! The methods of [`Bench`] for models that start in PyTorch or Paddle.

use std::path::Path;

use super::Bench;
use super::inputs::data_file;

/// These methods are for PyTorch and Paddle models. Only `cargo trtbench` runs such models.
impl Bench<'_> {
    /// Loads a state dict into the model, as weights only.
    pub fn checkpoint(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.set_checked(data_file(None, path.as_ref()), |settings, file| {
            settings.framework.checkpoint = Some(file.path)
        })
    }

    /// Takes a zoo model's weights from a folder, instead of downloading them.
    pub fn weights(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.set_checked(data_file(None, folder.as_ref()), |settings, file| {
            settings.framework.weights = Some(file.path)
        })
    }

    /// Gives a named model seeded random weights. Its accuracy is then marked as not meaningful.
    pub fn random_weights(&mut self) -> &mut Self {
        self.set(|settings| settings.framework.random_weights = true)
    }

    /// Sets the ONNX opset that the model is exported in.
    pub fn opset(&mut self, version: u32) -> &mut Self {
        self.set(|settings| settings.framework.opset = Some(version))
    }

    /// Passes an option to a framework backend, as in `framework_option("ir", "dynamo")`.
    pub fn framework_option(&mut self, key: &str, value: &str) -> &mut Self {
        self.set(|settings| {
            settings.framework.options.insert(key.to_owned(), value.to_owned());
        })
    }
}
