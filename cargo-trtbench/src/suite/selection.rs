//! Which benchmarks a command is about, and the options that it sets for all of them.

use std::path::{Path, PathBuf};

use trtbench_protocol::backend::Backend;
use trtbench_protocol::error::Result;
use trtbench_protocol::spec::Declaration;
use trtbench_protocol::spec::options::Row;
use trtbench_protocol::warning::Warning;
use trtbench_runtime::client::Program;

use crate::side::cargo::CargoOptions;
use crate::store::Identity;
use crate::verdict::Limit;

#[derive(Clone, Default)]
pub struct Selection {
    /// A text that each id must contain.
    pub filter: Option<String>,
    /// Whether the filter must be the whole id.
    pub exact: bool,
    /// The models and the prebuilt engines to measure in place of bench files.
    pub models: Vec<PathBuf>,
    pub engines: Vec<PathBuf>,
    /// The program to measure in place of bench files.
    pub command: Option<CommandLine>,
    /// The shard to measure, counting from 1, and the number of shards.
    pub shard: Option<(usize, usize)>,
    pub overrides: Overrides,
    pub cargo: CargoOptions,
}

/// A program with its arguments, as the user typed them.
#[derive(Clone)]
pub struct CommandLine {
    /// The first part of the benchmark's id.
    pub name: String,
    pub program: Program,
}

impl Selection {
    pub fn matches(&self, identity: &Identity) -> bool {
        match &self.filter {
            None => true,
            Some(filter) if self.exact => identity.id.0 == *filter,
            Some(filter) => identity.id.0.contains(filter),
        }
    }
}

/// One layer of options, from the flags or from an option file. These options override a bench
/// file's.
#[derive(Clone, Default)]
pub struct Overrides {
    layer: Declaration,
    limits: Vec<Limit>,
}

impl Overrides {
    /// Chooses this backend, unless one is chosen already.
    pub fn default_to(&mut self, backend: Backend) {
        if self.layer.backends.is_empty() {
            self.layer.backends.push(backend);
        }
    }

    /// Adds one value of an option. Paths start from `base`.
    pub fn read(&mut self, option: &Row, text: &str, base: &Path) -> Result<()> {
        option.read(&mut self.layer, text, base)?;
        for text in &self.layer.settings.limits[self.limits.len()..] {
            self.limits.push(text.parse()?);
        }
        self.layer.check_conflicts()
    }

    pub fn limits(&self) -> &[Limit] {
        &self.limits
    }

    pub fn sets_tolerance(&self) -> bool {
        !self.layer.settings.accuracy.tolerances.is_empty()
    }

    /// Whether the benchmarks may get other ids than their bench files give them.
    pub fn changes_ids(&self) -> bool {
        let Declaration { settings: _, backends, precisions, batches, dims, shapes, prompts } =
            &self.layer;
        backends.len()
            + precisions.len()
            + batches.len()
            + dims.len()
            + shapes.len()
            + prompts.len()
            > 0
    }

    pub fn apply(&self, declaration: &mut Declaration) {
        declaration.overlay(&self.layer);
    }

    /// A warning for each option that a declaration does not use, whether the declaration or these
    /// overrides set the option.
    pub fn unused_by(&self, declaration: &Declaration) -> Vec<Warning> {
        let mut warnings = declaration.unused_options(declaration);
        for warning in declaration.unused_options(&self.layer) {
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        warnings
    }
}
