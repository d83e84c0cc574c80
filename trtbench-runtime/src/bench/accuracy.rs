//! The methods of [`Bench`] that say how outputs are checked.

use std::path::Path;

use super::Bench;
use crate::error::{Result, error};
use crate::spec::DataFile;

/// Accuracy. `cargo trtbench` checks every result; `cargo bench` only times.
impl Bench<'_> {
    /// Compares an output with a file, in place of what the original model gives in FP32.
    pub fn reference_file(&mut self, output: &str, path: impl AsRef<Path>) -> Result<()> {
        let file = DataFile::new(Some(output), path.as_ref())?;
        self.declaration.settings.accuracy.references.push(file);
        Ok(())
    }

    /// Compares outputs with a `.npz` file, a `test_data_set_N` folder, or a folder of either.
    pub fn reference_sets(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.declaration.settings.accuracy.references.push(DataFile::new(None, path.as_ref())?);
        Ok(())
    }

    /// Sets the relative L2 error allowed in every output: `0.01` is 1%.
    pub fn tolerance(&mut self, relative: f64) -> &mut Self {
        self.output_tolerance("", relative)
    }

    /// Sets the relative L2 error allowed in one output.
    pub fn output_tolerance(&mut self, output: &str, relative: f64) -> &mut Self {
        let valid = Some(relative).filter(|value| value.is_finite() && *value >= 0.0);
        let valid =
            valid.ok_or_else(|| error!("{relative} is not a tolerance"; "write 0.01 for 1%"));
        self.set_checked(valid, |settings, relative| {
            settings.accuracy.tolerances.insert(output.to_owned(), relative);
        })
    }

    /// Leaves the outputs unchecked.
    pub fn skip_accuracy(&mut self) -> &mut Self {
        self.set(|settings| settings.accuracy.skip = true)
    }
}
