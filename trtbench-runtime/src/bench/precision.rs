//! The methods of [`Bench`] that steer the conversion to a lower precision.

use std::path::Path;

use trtbench_protocol::error::Result;
use trtbench_protocol::spec::Calibrator;
use trtbench_protocol::tensor::Tensor;

use super::inputs::data_file;
use super::{Bench, Mode};

/// These methods control the conversion to a lower precision.
impl Bench<'_> {
    /// Keeps an operator type, or the nodes of a name, in FP32. In a name, `*` stands for any text.
    pub fn keep_fp32(&mut self, node_or_operator: &str) -> &mut Self {
        self.set(|settings| settings.conversion.keep_fp32.push(node_or_operator.to_owned()))
    }

    /// Applies what `cargo trtbench tune` found: a precision, and how to convert and build for it.
    pub fn recipe(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.declaration.settings.conversion.recipe = Some(data_file(None, path.as_ref())?.path);
        Ok(())
    }

    /// Calibrates INT8 and FP8 on a folder of tensors or images, or takes the scales from a
    /// TensorRT calibration cache. For several inputs, use `.npz` files.
    pub fn calibration(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.declaration.settings.conversion.calibration.push(data_file(None, path.as_ref())?);
        Ok(())
    }

    /// Calibrates on the samples of an iterator, each of which names a tensor for every input.
    ///
    /// The iterator is consumed only when an INT8 or FP8 engine is needed, and one sample at a
    /// time.
    ///
    /// ```no_run
    /// # use trtbench_runtime::{Bench, Result, Tensor, trt_bench};
    /// # fn frame(_: u32) -> Result<Tensor> { Tensor::new(&[1], &[0_f32]) }
    /// #[trt_bench(model = "models/detector.onnx", precision = int8)]
    /// fn detector(b: &mut Bench) -> Result<()> {
    ///     b.calibration_samples((0..500).map(|index| Ok([("images", frame(index)?)])))
    /// }
    /// ```
    pub fn calibration_samples<S, N>(
        &mut self,
        samples: impl IntoIterator<Item = Result<S>>,
    ) -> Result<()>
    where
        S: IntoIterator<Item = (N, Tensor)>,
        N: Into<String>,
    {
        self.declaration.settings.conversion.from_body = true;
        let Mode::Calibrating(write) = &mut self.mode else { return Ok(()) };
        for sample in samples {
            let tensors = sample?.into_iter().map(|(name, tensor)| (name.into(), tensor));
            write(tensors.collect())?;
        }
        Ok(())
    }

    /// Chooses how calibration finds each tensor's range. The default is entropy for INT8, and
    /// max for FP8.
    pub fn calibrator(&mut self, method: Calibrator) -> &mut Self {
        self.set_checked(method.checked(), |settings, method| {
            settings.conversion.calibrator = Some(method)
        })
    }
}
