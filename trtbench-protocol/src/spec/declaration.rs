//! Prepares a declaration for expansion: finds its paths, splits off an application and checks its
//! sizes.

use std::path::PathBuf;

use super::argument::Argument;
use super::choices::Size;
use super::options::{Declaration, InputOptions, Settings};
use super::source::Source;
use super::subject::Subject;
use crate::error::{Result, bail};

impl Settings {
    /// Every file and folder that the settings name, so that the caller can resolve or archive them.
    pub fn paths_mut(&mut self) -> Vec<&mut PathBuf> {
        let mut paths = Vec::new();
        paths.extend(self.source.as_mut().and_then(Source::path_mut));
        paths.extend(self.framework.paths_mut());
        paths.extend(self.inputs.paths_mut());
        paths.extend(self.accuracy.paths_mut());
        paths.extend(self.conversion.paths_mut());
        paths.extend(self.build.paths_mut());
        paths.extend(self.serving.paths_mut());
        paths
    }

    /// A copy with only the settings that apply to an application, which loads its own models.
    fn for_application(&self) -> Self {
        Self {
            name: self.name.clone(),
            function: self.function.clone(),
            arguments: self.arguments.clone(),
            subject: self.subject,
            conditions: self.conditions,
            limits: self.limits.clone(),
            serving: self.serving.for_single_calls(),
            streams: if self.serving.is_loaded() { self.streams.clone() } else { Vec::new() },
            inputs: InputOptions { seed: self.inputs.seed, ..InputOptions::default() },
            ..Self::default()
        }
    }
}

impl Declaration {
    /// Splits an application whose attribute names a model into two declarations: first the
    /// application, then the model's bare engine. Any other declaration is returned unchanged.
    pub fn parts(mut self) -> Vec<Self> {
        if !self.settings.subject.is_app() || self.settings.source.is_none() {
            return vec![self];
        }
        let application = Self { settings: self.settings.for_application(), ..Self::default() };
        self.settings.subject = Subject::Engine;
        vec![application, self]
    }

    /// Refuses a batch size together with shapes that differ in their first size. The batch size
    /// would overwrite the size that tells those benchmarks apart.
    pub fn check_batch_against_shapes(&self) -> Result<()> {
        if self.batches.is_empty() || self.settings.source.is_none() {
            return Ok(());
        }
        for (name, shapes) in &self.shapes {
            if shapes.iter().any(|shape| shape.first() != shapes[0].first()) {
                bail!(
                    "both the batch and the shapes of `{name}` set its first size";
                    "start each shape with 1, or set no batch"
                );
            }
        }
        Ok(())
    }

    /// Refuses an argument that has the name of a dimension or an input, if the id would then give
    /// that name two values, or another size than the one that runs.
    pub fn check_arguments_against_sizes(&self) -> Result<()> {
        if self.settings.source.is_none() {
            return Ok(());
        }
        for Argument { name, value, .. } in &self.settings.arguments {
            let sizes = self.dims.get(name).map_or(&[][..], Vec::as_slice);
            if sizes.len() > 1 || self.shapes.get(name).is_some_and(|shapes| shapes.len() > 1) {
                bail!(
                    "`{name}` is both an argument and a list of sizes, so the id would name it twice";
                    "rename the argument, or set one size from it"
                );
            }
            if let [Size::Fixed(size)] = sizes
                && value.parse().is_ok_and(|own: usize| own != *size)
            {
                bail!(
                    "the id says `{name}={value}`, but the dimension `{name}` is set to {size}";
                    "leave --dim out and choose the size with a filter, or rename the argument"
                );
            }
        }
        Ok(())
    }
}
