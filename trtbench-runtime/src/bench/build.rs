//! The methods of [`Bench`] that set builder options.

use std::path::Path;

use super::Bench;
use super::inputs::data_file;

/// These methods set how an engine is built. A backend warns of an option that it does not use.
impl Bench<'_> {
    /// Limits TensorRT's scratch memory, as in `"4GiB"` or `"512M"`.
    pub fn workspace_size(&mut self, size: &str) -> &mut Self {
        self.set_checked(size.parse(), |settings, size| settings.build.workspace = Some(size))
    }

    /// Sets how hard the backend optimises: 0 to 5 for TensorRT, 0 to 3 for ONNX Runtime.
    pub fn optimization_level(&mut self, level: u8) -> &mut Self {
        self.set(|settings| settings.build.optimization_level = Some(level))
    }

    /// Limits the extra streams on which TensorRT runs layers side by side.
    pub fn aux_streams(&mut self, count: u8) -> &mut Self {
        self.set(|settings| settings.build.aux_streams = Some(count))
    }

    /// Adds a compute capability, such as `"8.9"`, that TensorRT-RTX builds for without a GPU.
    pub fn target_gpu(&mut self, capability: &str) -> &mut Self {
        self.set(|settings| settings.build.target_gpus.push(capability.to_owned()))
    }

    /// Loads a library of TensorRT plugins, or of ONNX Runtime custom operators.
    pub fn plugin(&mut self, library: impl AsRef<Path>) -> &mut Self {
        let library = data_file(None, library.as_ref());
        self.set_checked(library, |settings, library| settings.build.plugins.push(library.path))
    }

    /// Lets `tensorrt-py` load a plan that holds code of its own, such as a lean runtime.
    pub fn allow_host_code(&mut self) -> &mut Self {
        self.set(|settings| settings.build.allow_host_code = true)
    }

    /// Sets the number of CPU threads within an operator. With 0, the library chooses.
    pub fn threads(&mut self, count: usize) -> &mut Self {
        self.set(|settings| settings.build.threads = Some(count))
    }

    /// Passes an option to the ONNX Runtime provider, as in `provider_option("prefer_nhwc", "1")`.
    pub fn provider_option(&mut self, key: &str, value: &str) -> &mut Self {
        self.set(|settings| {
            settings.build.provider_options.insert(key.to_owned(), value.to_owned());
        })
    }
}
