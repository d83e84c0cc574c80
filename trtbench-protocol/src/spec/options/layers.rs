//! Reads options into a layer of settings, and merges a later layer into an earlier one.

use std::path::Path;

use super::row::Scope;
use super::table::{Declaration, Row, Settings};
use crate::backend::Backend;
use crate::error::{Result, bail};
use crate::spec::{DataFile, Source};

impl Row {
    /// Describes what a later layer's value does to an earlier one, such as `replaces`.
    pub fn merging(&self) -> &'static str {
        let (description, _) = self.field.rule;
        description
    }

    /// Whether one layer may give this option several times.
    pub fn repeats(&self) -> bool {
        let (_, repeats) = self.field.rule;
        repeats
    }

    /// Parses one value of this option, and adds it to a layer. Relative paths start from `base`.
    pub fn read(&self, layer: &mut Declaration, text: &str, base: &Path) -> Result<()> {
        if self.is_set(layer) && !self.repeats() {
            bail!("`{}` takes one value", self.name; "leave the others out");
        }
        (self.field.read)(layer, text, base)?;
        self.check_range(layer)
    }

    /// Merges this option's value from a later layer into an earlier layer.
    pub fn merge(&self, earlier: &mut Declaration, later: &Declaration) {
        (self.field.merge)(earlier, later);
    }
}

impl Declaration {
    /// Refuses a layer with two options that contradict each other.
    pub fn check_conflicts(&self) -> Result<()> {
        for row in self.options() {
            let conflict = self.options().find(|other| row.about.conflicts.contains(&other.name));
            if let Some(other) = conflict {
                bail!("`{}` cannot be used with `{}`", row.name, other.name; "leave one out");
            }
        }
        Ok(())
    }

    /// Merges a later layer into this one. An option that has no meaning for this declaration's
    /// source is skipped, since one command line serves all benchmarks.
    pub fn overlay(&mut self, later: &Self) {
        if self.settings.source.is_some() {
            self.settings.clear_overruled(&later.settings);
        }
        for row in later.options() {
            if self.is_in_scope(row.about.scope) {
                row.merge(self, later);
            }
        }
        if self.has_prebuilt_engine() {
            self.take_backends_that_open_plans(&later.backends);
        }
    }

    fn has_prebuilt_engine(&self) -> bool {
        matches!(self.settings.source, Some(Source::Engine(_)))
    }

    /// Whether the options of this scope have a meaning for the declaration.
    fn is_in_scope(&self, scope: Scope) -> bool {
        let has_source = self.settings.source.is_some();
        match scope {
            // Whether a load is served, and what a folder or a name stands for, is settled later.
            Scope::All | Scope::ModelOrLoad => true,
            Scope::OwnStream => !self.settings.subject.has_own_streams(),
            Scope::Model => has_source,
            Scope::Graph | Scope::Framework => has_source && !self.has_prebuilt_engine(),
        }
    }

    /// Switches to those of `backends` that can load a TensorRT plan, if there are any.
    fn take_backends_that_open_plans(&mut self, backends: &[Backend]) {
        let mut usable = backends.to_vec();
        usable.retain(|backend| backend.opens_plans());
        if !usable.is_empty() {
            self.backends = usable;
        }
    }
}

impl Settings {
    /// Clears the options that a later layer overrules by setting a different option.
    fn clear_overruled(&mut self, later: &Self) {
        self.clear_overruled_input_files(later);
        self.clear_overruled_weights(later);
        self.clear_overruled_accuracy(later);
    }

    /// Drops the file of each input for which the later layer gives values or a range.
    fn clear_overruled_input_files(&mut self, later: &Self) {
        let is_overruled = |file: &DataFile| {
            let Some(name) = &file.name else { return false };
            later.inputs.values.contains_key(name) || later.inputs.ranges.contains_key(name)
        };
        self.inputs.files.retain(|file| !is_overruled(file));
    }

    /// Drops the source of the weights, if the later layer names any source.
    fn clear_overruled_weights(&mut self, later: &Self) {
        let later = &later.framework;
        if later.checkpoint.is_some() || later.weights.is_some() || later.random_weights {
            self.framework.checkpoint = None;
            self.framework.weights = None;
            self.framework.random_weights = false;
        }
    }

    /// Turns the accuracy check back on if the later layer configures it, and drops the tolerances
    /// if the later layer turns the check off. A later reference replaces one of the other kind.
    fn clear_overruled_accuracy(&mut self, later: &Self) {
        let later = &later.accuracy;
        let configures_check = later.task.is_some()
            || later.labels.is_some()
            || !later.references.is_empty()
            || later.reference_model.is_some()
            || !later.tolerances.is_empty();
        if configures_check {
            self.accuracy.skip = false;
        }
        if later.reference_model.is_some() {
            self.accuracy.references.clear();
        }
        if !later.references.is_empty() {
            self.accuracy.reference_model = None;
        }
        if later.skip {
            self.accuracy.tolerances.clear();
        }
    }
}
