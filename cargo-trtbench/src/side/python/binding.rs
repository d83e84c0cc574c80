//! Which of NVIDIA's Python packages are installed, and which of them suits a benchmark.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use trtbench_protocol::backend::Backend;
use trtbench_protocol::error::{ErrorCode, Result, error, quoted};
use trtbench_protocol::files;
use trtbench_protocol::spec::{Settings, Source};
use trtbench_runtime::client::plan_file::{Header, RTX_MAJOR, Version};
use trtbench_runtime::client::{Client, Host, machine_has_gpu};

use super::Python;

/// The first that has the `STRONGLY_TYPED` flag and all the types that we use.
const OLDEST_MAJOR: i32 = 10;

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Package {
    Full,
    /// It has no builder, and loads only plans that were built as version-compatible.
    Lean,
    Rtx,
}

#[derive(Clone, Debug)]
pub struct Binding {
    pub package: Package,
    pub version: String,
    pub libraries: Vec<PathBuf>,
}

impl Package {
    pub fn module(self) -> &'static str {
        match self {
            Self::Full => "tensorrt",
            Self::Lean => "tensorrt_lean",
            Self::Rtx => "tensorrt_rtx",
        }
    }
}

impl Binding {
    pub fn name(&self) -> String {
        format!("{} {}", self.package.module(), self.version)
    }

    pub fn number(&self) -> Version {
        Version::parse(&self.version)
    }

    /// A plan of an earlier release of the same major version loads if it was built for that.
    fn may_open(&self, plan: Version) -> bool {
        self.number().major() == plan.major() && self.number().release() >= plan.release()
    }

    fn is_supported(&self) -> bool {
        self.package == Package::Rtx || self.number().major() >= OLDEST_MAJOR
    }
}

/// What to give pip for the release that built a plan.
fn requirement(plan: Version) -> String {
    let ([major, minor, patch], rtx) = (plan.release(), plan.major() == RTX_MAJOR);
    format!("tensorrt{}=={major}.{minor}.{patch}.*", if rtx { "-rtx" } else { "" })
}

impl Python {
    /// Each that is installed, or why it does not load.
    pub fn bindings(&self, client: &Client) -> &[Result<Binding>] {
        #[derive(Deserialize)]
        struct Found {
            version: String,
            libraries: Vec<PathBuf>,
        }
        let look = |package: Package| -> Result<Option<Binding>> {
            let request = json!({"binding": package.module()});
            let found: Option<Found> =
                client.ask_python(&self.program()?, Backend::TensorRtPy.name(), &request)?;
            Ok(found.map(|Found { version, libraries }| Binding { package, version, libraries }))
        };
        self.bindings.get_or_init(|| {
            [Package::Full, Package::Lean, Package::Rtx]
                .into_iter()
                .filter_map(|it| look(it).transpose())
                .collect()
        })
    }

    fn installing(&self, requirement: &str) -> Result<String> {
        let python = files::shell_word(&self.interpreter()?.to_string_lossy());
        Ok(format!("run `{python} -m pip install {}`", files::shell_word(requirement)))
    }

    /// A package that fails to load is not passed over, since another compiler would then run.
    pub fn builder(&self, client: &Client) -> Result<&Binding> {
        let mut builders = self
            .bindings(client)
            .iter()
            .filter(|it| !it.as_ref().is_ok_and(|it| it.package == Package::Lean));
        let cause = match builders.next() {
            Some(Err(error)) => return Err(error.clone()),
            Some(Ok(binding)) if binding.is_supported() => return Ok(binding),
            Some(Ok(old)) => {
                format!("Python has {}, and {OLDEST_MAJOR}.0 or later is needed", old.name())
            }
            None if self.bindings(client).is_empty() => {
                "the Python package `tensorrt` is not installed".to_owned()
            }
            None => "`tensorrt_lean` runs plans, and cannot build one".to_owned(),
        };
        let install = self.installing(&format!("tensorrt>={OLDEST_MAJOR}"))?;
        Err(error!("{cause}"; "{install}, or name another interpreter with --python")
            .with_code(ErrorCode::MissingLibrary))
    }

    /// The package for a plan, and what to do if the plan then does not load.
    pub fn opener(&self, client: &Client, plan: &Path) -> Result<(&Binding, String)> {
        let built_by = Header::read(plan)?.built_by;
        let rebuild = "build it again here, or pass the ONNX file as --model";
        let name = if built_by.major() == RTX_MAJOR { "TensorRT-RTX" } else { "TensorRT" };
        let origin = format!("`{}` was built by {name} {built_by}", plan.display());
        if built_by.major() != RTX_MAJOR && built_by.major() < OLDEST_MAJOR {
            return Err(
                error!("{origin}, and trtbench opens plans from {OLDEST_MAJOR}.0 on"; "{rebuild}"),
            );
        }
        let fix = format!(
            "{}, or name an interpreter that has it with --python",
            self.installing(&requirement(built_by))?
        );
        let (all, loaded) = (self.bindings(client), || self.bindings(client).iter().flatten());
        let is_exact = |it: &Binding| {
            it.package != Package::Lean && it.number().release() == built_by.release()
        };
        match loaded().filter(|it| it.may_open(built_by)).min_by_key(|it| !is_exact(it)) {
            Some(exact) if is_exact(exact) => {
                Ok((exact, format!("a plan suits one kind of GPU; {rebuild}")))
            }
            Some(other) => Ok((other, format!("{origin}; {fix}"))),
            None => {
                all.iter().try_for_each(|it| it.clone().map(drop))?;
                let has = if all.is_empty() {
                    "no TensorRT".to_owned()
                } else {
                    quoted(loaded().map(Binding::name))
                };
                Err(error!("{origin}, and Python has {has}"; "{fix}")
                    .with_code(ErrorCode::MissingLibrary))
            }
        }
    }

    /// Whether a benchmark that names no backend gets `tensorrt-py`. It does only where the usual
    /// choice cannot work, so that ids stay as they are.
    pub fn stands_in(
        &self,
        client: &Client,
        settings: &Settings,
        base: &Path,
        hosts: &[Arc<Host>],
    ) -> bool {
        match &settings.source {
            _ if settings.subject.is_users_code() => false,
            None => false,
            Some(Source::Engine(plan)) => {
                let (plan, host) = (
                    base.join(plan),
                    hosts.iter().find(|it| it.backend(Backend::TensorRt).is_some()),
                );
                let Some(own) = host.and_then(|host| client.locate(host, Backend::TensorRt).ok())
                else {
                    return true;
                };
                let Ok(Header { built_by, .. }) = Header::read(&plan) else { return false };
                own.packages
                    .iter()
                    .all(|it| Version::parse(&it.version).major() != built_by.major())
                    || own.libraries.is_err() && self.opener(client, &plan).is_ok()
            }
            Some(_) => {
                machine_has_gpu()
                    && client.default_backend(hosts).is_err()
                    && self.builder(client).is_ok()
            }
        }
    }
}
