//! Declarations that were found in one place: a bench binary, a program, a model file, or a folder's model.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use trtbench_protocol::error::{Context, Result};
use trtbench_protocol::files;
use trtbench_protocol::spec::{BenchId, Declaration, Declared, Settings, Source, Subject};
use trtbench_runtime::client::{Client, Host, Program};

use super::effort::EffortSettings;
use crate::side::ManifestLimit;
use crate::side::cargo::BenchBinary;
use crate::side::program::criterion;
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

    /// A target with one declaration: a program, which stands where a bench binary would.
    pub(super) fn of_program(name: &str, program: Program) -> Self {
        Self {
            host: Some(Arc::new(Host { program, backends: Vec::new() })),
            declarations: vec![declaration(name, Subject::Program, None)],
            ..Self::default()
        }
    }

    /// Starts a bench binary, and asks what it declares.
    pub fn of_binary(client: &Client, binary: &BenchBinary) -> Result<Self> {
        let failure = format!("cannot list the benchmarks of `{}`", binary.name);
        let program = binary.program.clone();
        let mut declarations = Vec::new();
        let host = if binary.is_worker {
            declarations = client.declarations(&program).context(&failure)?;
            client.host(program).context(&failure)?
        } else {
            Arc::new(Host { program, backends: Vec::new() })
        };
        if binary.runs_criterion {
            let as_declared = |id| declaration(&binary.name, Subject::Criterion, id);
            match criterion::list(client, &binary.program).context(&failure) {
                Ok(mut ids) => {
                    // Under criterion, a bench binary lists its `#[trt_bench]` functions too.
                    ids.retain(|id| !declarations.iter().any(|declared| declares(declared, id)));
                    declarations.extend(ids.into_iter().map(Some).map(as_declared));
                }
                // Listing runs the groups' set-up. If that fails, one row stands for all their benchmarks.
                Err(error) => {
                    client.options.check_interrupt()?;
                    declarations.push(Declared { fault: Some(error), ..as_declared(None) });
                }
            }
        }
        Ok(Self {
            package: Some(binary.package.clone()),
            name: Some(binary.name.clone()),
            base: binary.program.folder.clone().unwrap_or_default(),
            declarations,
            host: Some(host),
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

/// The declaration of a program, or of the criterion benchmark whose own id is `function`.
fn declaration(name: &str, subject: Subject, function: Option<String>) -> Declared {
    let settings = Settings { name: name.to_owned(), subject, function, ..Settings::default() };
    Declaration { settings, ..Declaration::default() }.into()
}

fn declares(declared: &Declared, id: &str) -> bool {
    let name = &declared.declaration.settings.name;
    id == name || BenchId(id.to_owned()).is_variant_of(name)
}
