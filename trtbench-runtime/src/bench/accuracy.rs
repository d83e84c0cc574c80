//! The methods of [`Bench`] that say how outputs are checked.

use std::path::Path;

use trtbench_protocol::error::{Context, Result, bail, error};
use trtbench_protocol::job::Inference;
use trtbench_protocol::spec::{Judge, Task};

use super::inputs::data_file;
use super::{Bench, Mode};

/// These methods set how outputs are checked. `cargo trtbench` checks every result, while
/// `cargo bench` only measures times.
impl Bench<'_> {
    /// Compares an output with a file, in place of what the original model gives in FP32.
    pub fn reference_file(&mut self, output: &str, path: impl AsRef<Path>) -> Result<()> {
        let file = data_file(Some(output), path.as_ref())?;
        self.declaration.settings.accuracy.references.push(file);
        Ok(())
    }

    /// Compares outputs with a `.npz` file, a `test_data_set_N` folder, or a folder of either.
    pub fn reference_sets(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.declaration.settings.accuracy.references.push(data_file(None, path.as_ref())?);
        Ok(())
    }

    /// Compares the outputs with those of another ONNX model, such as the FP32 original of a
    /// quantised model.
    pub fn reference_model(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let model = data_file(None, path.as_ref())?;
        self.declaration.settings.accuracy.reference_model = Some(model.path);
        Ok(())
    }

    /// Sets the relative error allowed in every output: `0.01` is 1%.
    pub fn tolerance(&mut self, relative: f64) -> &mut Self {
        self.output_tolerance("", relative)
    }

    /// Sets the relative error allowed in one output.
    pub fn output_tolerance(&mut self, output: &str, relative: f64) -> &mut Self {
        if !relative.is_finite() || relative < 0.0 {
            return self.reject(error!("{relative} is not a tolerance"; "write 0.01 for 1%"));
        }
        self.declaration.settings.accuracy.tolerances.insert(output.to_owned(), relative);
        self
    }

    /// Sets how one output is judged, where the usual way does not suit it.
    pub fn judge(&mut self, output: &str, judge: Judge) -> &mut Self {
        self.declaration.settings.accuracy.judges.insert(output.to_owned(), judge);
        self
    }

    /// Names the output on which the task's metrics are computed. The default is the first output.
    pub fn task_output(&mut self, output: &str) -> &mut Self {
        self.set(|settings| settings.accuracy.task_output = Some(output.to_owned()))
    }

    /// Adds a task's metrics, which say how well the first output agrees with the reference.
    pub fn task(&mut self, task: Task) -> &mut Self {
        self.set(|settings| settings.accuracy.task = Some(task))
    }

    /// Adds the task's metrics against labels: class numbers in a `.npy` or text file, or boxes in
    /// COCO's `.json` format.
    pub fn labels(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.declaration.settings.accuracy.labels = Some(data_file(None, path.as_ref())?.path);
        Ok(())
    }

    /// Adds a metric of your own: the mean of `score` over the input sets. A limit can name it.
    ///
    /// ```no_run
    /// # use trtbench_runtime::{Bench, Result, trt_bench};
    /// #[trt_bench(model = "models/segmenter.onnx", precision = fp16)]
    /// fn segmenter(b: &mut Bench) -> Result<()> {
    ///     b.metric("same_pixels", |inference| {
    ///         let found = inference.output("mask")?.to_f64();
    ///         let expected = inference.reference("mask")?.to_f64();
    ///         let same = found.iter().zip(&expected).filter(|(a, b)| (**a > 0.5) == (**b > 0.5));
    ///         Ok(same.count() as f64 / found.len() as f64)
    ///     })
    /// }
    /// ```
    pub fn metric(
        &mut self,
        name: &str,
        mut score: impl FnMut(&Inference) -> Result<f64>,
    ) -> Result<()> {
        self.declaration.settings.accuracy.metrics.push(name.to_owned());
        let Mode::Scoring(prepared, folder, metrics) = &mut self.mode else { return Ok(()) };
        let total: Result<f64> =
            Inference::all(prepared, folder)?.map(|inference| score(&inference?)).sum();
        let total = total.context(format_args!("the metric `{name}` failed"))?;
        let mean = total / prepared.inputs.count as f64;
        if !mean.is_finite() {
            bail!("the metric `{name}` is {mean}"; "return a finite number for every input set");
        }
        metrics.insert(name.to_owned(), mean);
        Ok(())
    }

    /// Leaves the outputs unchecked.
    pub fn skip_accuracy(&mut self) -> &mut Self {
        self.set(|settings| settings.accuracy.skip = true)
    }
}
