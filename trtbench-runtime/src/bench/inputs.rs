//! The methods of [`Bench`] that set shapes and input values.

use std::path::Path;

use trtbench_protocol::cache::{Digest, Key, TENSORS};
use trtbench_protocol::error::{Result, bail, error};
use trtbench_protocol::sets;
use trtbench_protocol::spec::{DataFile, Resize, Size};
use trtbench_protocol::tensor::{Shape, Tensor};

use super::Bench;

/// Checks a path from a bench file, and pairs it with the name of the tensor that it is for.
pub(super) fn data_file(name: Option<&str>, path: &Path) -> Result<DataFile> {
    if path.to_str().is_none_or(str::is_empty) {
        bail!("`{}` is empty or not UTF-8", path.display(); "name a file");
    }
    Ok(DataFile { name: name.map(str::to_owned), path: path.to_owned() })
}

/// Puts a tensor in the cache, so that a spec stays small and any worker can read it.
fn cached_tensor_file(name: &str, tensor: &Tensor) -> Result<DataFile> {
    let bytes = sets::encode("", tensor);
    let key = Key::new(TENSORS).field("content", &Digest::of_bytes(&bytes));
    let entry =
        key.get_or_create(name, |folder| Ok(fs_err::write(folder.join("tensor.pb"), bytes)?))?;
    data_file(Some(name), &entry.folder.join("tensor.pb"))
}

/// These methods set the shapes and the values of the inputs. In the name of an input, `*` stands
/// for any text.
impl Bench<'_> {
    /// Sets a named dimension in every input that has it.
    pub fn dim(&mut self, name: &str, size: usize) -> &mut Self {
        self.dims(name, [size])
    }

    /// Sweeps a named dimension: one benchmark for each size.
    pub fn dims(&mut self, name: &str, sizes: impl IntoIterator<Item = usize>) -> &mut Self {
        let sizes: Vec<usize> = sizes.into_iter().collect();
        if sizes.is_empty() {
            return self
                .reject(error!("the sweep over `{name}` has no sizes"; "give at least one size"));
        }
        self.declaration.dims.insert(name.to_owned(), sizes.into_iter().map(Size::Fixed).collect());
        self
    }

    /// Computes a named dimension from other dimensions, as in `dim_formula("total", "past + 1")`.
    pub fn dim_formula(&mut self, name: &str, formula: &str) -> &mut Self {
        self.declaration.dims.insert(name.to_owned(), vec![Size::Formula(formula.to_owned())]);
        self
    }

    /// Sets an input's whole shape. Calling it again for the same input sweeps over the shapes.
    ///
    /// A `batch` in the attribute replaces the batch dimension, where the model leaves that open.
    pub fn shape(&mut self, input: &str, shape: impl AsRef<[usize]>) -> &mut Self {
        let shapes = self.declaration.shapes.entry(input.to_owned()).or_default();
        shapes.push(Shape(shape.as_ref().to_vec()));
        self
    }

    /// Builds one dynamic engine for a range of shapes, and measures it at each shape that is set.
    ///
    /// Other inputs that share a named dimension with this one follow it.
    pub fn shape_range<S: AsRef<[usize]>>(
        &mut self,
        input: &str,
        min: S,
        opt: S,
        max: S,
    ) -> &mut Self {
        let profile = &mut self.declaration.settings.profile;
        profile.min.insert(input.to_owned(), Shape(min.as_ref().to_vec()));
        profile.opt.insert(input.to_owned(), Shape(opt.as_ref().to_vec()));
        profile.max.insert(input.to_owned(), Shape(max.as_ref().to_vec()));
        self
    }

    /// Feeds an input from a `.npy`, `.npz`, `.pb`, raw, PNG or JPEG file, or from a folder of them.
    ///
    /// A file with fewer rows than the batch is repeated. More rows, more files and further calls
    /// give more input sets, which are taken in turn.
    pub fn input_file(&mut self, input: &str, path: impl AsRef<Path>) -> Result<()> {
        self.declaration.settings.inputs.files.push(data_file(Some(input), path.as_ref())?);
        Ok(())
    }

    /// Feeds several inputs from a `.npz` file, Polygraphy's saved inputs, a `test_data_set_N`
    /// folder, or a folder of these.
    pub fn input_sets(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.declaration.settings.inputs.files.push(data_file(None, path.as_ref())?);
        Ok(())
    }

    /// Names the `tokenizer.json` for the sentences of a `.txt` file, which
    /// [`input_sets`](Self::input_sets) and [`calibration`](Self::calibration) take. By default, it is
    /// the one beside the model, or one folder above. Sentences need `cargo trtbench`.
    pub fn tokenizer(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.declaration.settings.inputs.tokenizer = Some(data_file(None, path.as_ref())?.path);
        Ok(())
    }

    /// Feeds an input from a tensor, by the rules of [`input_file`](Self::input_file).
    pub fn input(&mut self, input: &str, tensor: &Tensor) -> Result<()> {
        self.declaration.settings.inputs.files.push(cached_tensor_file(input, tensor)?);
        Ok(())
    }

    /// Sets an input's values directly. A single value fills the whole input.
    pub fn input_values<T: Into<f64>>(
        &mut self,
        input: &str,
        values: impl IntoIterator<Item = T>,
    ) -> &mut Self {
        let values: Vec<f64> = values.into_iter().map(Into::into).collect();
        if values.is_empty() || !values.iter().copied().all(f64::is_finite) {
            return self.reject(error!(
                "`{input}` is given no values, or one that is not finite";
                "give at least one value, and only finite ones"
            ));
        }
        self.declaration.settings.inputs.values.insert(input.to_owned(), values);
        self
    }

    /// Generates an input's values between `low` and `high`, both included.
    pub fn input_range(
        &mut self,
        input: &str,
        low: impl Into<f64>,
        high: impl Into<f64>,
    ) -> &mut Self {
        let low: f64 = low.into();
        let high: f64 = high.into();
        if !low.is_finite() || !high.is_finite() {
            return self
                .reject(error!("the range of `{input}` is not finite"; "give two finite bounds"));
        }
        self.declaration.settings.inputs.ranges.insert(input.to_owned(), (low, high));
        self
    }

    /// Sets how pictures are fitted to an input. The default is to crop them.
    pub fn resize(&mut self, resize: Resize) -> &mut Self {
        self.set(|settings| settings.inputs.images.resize = Some(resize))
    }

    /// Scales pictures to 0 to 1, then subtracts `mean` from each channel and divides by the
    /// standard deviation `deviation`.
    pub fn normalize(&mut self, mean: [f32; 3], deviation: [f32; 3]) -> &mut Self {
        if !mean.into_iter().all(f32::is_finite) || !deviation.into_iter().all(f32::is_normal) {
            return self.reject(error!(
                "cannot normalize with the mean {mean:?} and the standard deviation {deviation:?}";
                "use finite numbers, and no standard deviation of zero"
            ));
        }
        self.set(|settings| settings.inputs.images.normalize = Some((mean, deviation)))
    }

    /// Generates this many input sets in place of one.
    pub fn generated_sets(&mut self, count: usize) -> &mut Self {
        self.set(|settings| settings.inputs.sets = Some(count))
    }

    /// Seeds the generated values. The default is 0.
    pub fn seed(&mut self, seed: u64) -> &mut Self {
        self.set(|settings| settings.inputs.seed = Some(seed))
    }
}
