//! Declarations that were found in one place: a bench binary, a model file, or a folder's model.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use trtbench_protocol::error::{Context, Result};
use trtbench_protocol::files;
use trtbench_protocol::spec::{Declaration, Declared, Settings, Source};
use trtbench_runtime::client::{Client, Host};

use super::effort::EffortSettings;
use crate::side::ManifestLimit;
use crate::side::cargo::BenchBinary;
use crate::store::Build;

#[derive(Default)]
pub struct Target {
    pub package: Option<String>,
    pub name: Option<String>,
    /// The folder that the declarations' paths start from.
    pub base: PathBuf,
    /// The bench binary. There is none for `--model` and `--engine`.
    pub host: Option<Arc<Host>>,
    /// The limits in the manifests of the package and its workspace.
    pub limits: Vec<ManifestLimit>,
    /// How the bench binary was compiled.
    pub build: Option<Arc<Build>>,
    pub declarations: Vec<Declared>,
    /// Whether the model was found in a folder of models.
    pub in_folder: bool,
    /// The option file of a model in a folder of models, and how much that file says to measure.
    pub options_file: Option<PathBuf>,
    pub effort: Option<EffortSettings>,
}

impl Target {
    /// A target with one declaration: the model or plan `source`, with default settings.
    pub(super) fn of_model(name: String, source: Source, base: &Path) -> Self {
        let settings = Settings { name, source: Some(source), ..Settings::default() };
        let declaration = Declaration { settings, ..Declaration::default() };
        Self { base: base.to_owned(), declarations: vec![declaration.into()], ..Self::default() }
    }

    /// Starts a bench binary, and asks what it declares.
    pub fn of_binary(client: &Client, binary: &BenchBinary) -> Result<Self> {
        let failure = format!("cannot list the benchmarks of `{}`", binary.name);
        Ok(Self {
            package: Some(binary.package.clone()),
            name: Some(binary.name.clone()),
            base: binary.program.folder.clone().unwrap_or_default(),
            declarations: client.declarations(&binary.program).context(&failure)?,
            host: Some(client.host(binary.program.clone()).context(&failure)?),
            limits: binary.limits.clone(),
            build: binary.build.clone(),
            ..Self::default()
        })
    }

    pub fn of_binaries(client: &Client, binaries: &[BenchBinary]) -> Result<Vec<Self>> {
        binaries.iter().map(|binary| Self::of_binary(client, binary)).collect()
    }

    /// Where a declaration's own settings are written, for a message.
    pub(super) fn place_of(&self, function: Option<&str>) -> String {
        match (&self.options_file, &self.package) {
            (Some(file), _) => format!("`{}`", files::near(file)),
            (None, Some(package)) => format!("`{}` of `{package}`", function.unwrap_or_default()),
            (None, None) => String::new(),
        }
    }
}
