//! Finds the installed Python packages for TensorRT, and chooses the one that suits a benchmark.

use std::path::Path;
use std::sync::Arc;

use trtbench_protocol::backend::{Backend, wheels};
use trtbench_protocol::error::{ErrorCode, Result, bail, error, quoted};
use trtbench_protocol::files;
use trtbench_protocol::spec::{Settings, Source};
use trtbench_runtime::client::plan_file::{Header, RTX_MAJOR, Version};
use trtbench_runtime::client::{Client, Host, machine_has_gpu};

use super::binding::{Binding, OLDEST_MAJOR, Package};
use super::interpreter::Python;
use super::requests::{self, FindBinding, FoundBinding};

const REBUILD_ADVICE: &str = "build it again here, or pass the ONNX file as --model";

impl Python {
    /// Every installed package in order of preference, or the reason why that package does not load.
    pub fn bindings(&self, client: &Client) -> &[Result<Binding>] {
        self.bindings.get_or_init(|| {
            Package::ALL
                .into_iter()
                .filter_map(|package| self.find_binding(client, package).transpose())
                .collect()
        })
    }

    fn find_binding(&self, client: &Client, package: Package) -> Result<Option<Binding>> {
        let request = FindBinding { package: package.module() };
        let found = requests::ask(client, &self.program()?, Backend::TensorRtPy.name(), request)?;
        Ok(found.map(|FoundBinding { version, libraries }| Binding { package, version, libraries }))
    }

    /// The package that builds plans. A package that fails to load is reported and not skipped,
    /// since another compiler would then silently take its place.
    pub fn binding_for_building(&self, client: &Client) -> Result<&Binding> {
        let bindings = self.bindings(client);
        let is_lean =
            |found: &Result<Binding>| matches!(found, Ok(Binding { package: Package::Lean, .. }));
        let cause = match bindings.iter().find(|found| !is_lean(found)) {
            Some(Err(error)) => return Err(error.clone()),
            Some(Ok(binding)) if binding.is_supported() => return Ok(binding),
            Some(Ok(old)) => {
                format!("Python has {}, and {OLDEST_MAJOR}.0 or later is needed", old.name())
            }
            None if bindings.is_empty() => {
                "the Python package `tensorrt` is not installed".to_owned()
            }
            None => "`tensorrt_lean` runs plans, and cannot build one".to_owned(),
        };
        let install = self.install_advice(client, "tensorrt", &format!(">={OLDEST_MAJOR}"))?;
        let error = error!("{cause}"; "{install}, or name another interpreter with --python");
        Err(error.with_code(ErrorCode::MissingLibrary))
    }

    /// The package to load a plan with, and the advice to give if the plan then does not load.
    pub fn binding_for_plan(&self, client: &Client, plan: &Path) -> Result<(&Binding, String)> {
        let built_by = Header::read(plan)?.built_by;
        let is_rtx = built_by.major() == RTX_MAJOR;
        let product = if is_rtx { "TensorRT-RTX" } else { "TensorRT" };
        let origin = format!("`{}` was built by {product} {built_by}", plan.display());
        if !is_rtx && built_by.major() < OLDEST_MAJOR {
            bail!("{origin}, and trtbench opens plans from {OLDEST_MAJOR}.0 on"; "{REBUILD_ADVICE}");
        }
        let package = if is_rtx { "tensorrt-rtx" } else { "tensorrt" };
        let [major, minor, patch] = built_by.release();
        let install =
            self.install_advice(client, package, &format!("=={major}.{minor}.{patch}.*"))?;
        let fix = format!("{install}, or name an interpreter that has it with --python");

        let bindings = self.bindings(client);
        let loaded: Vec<&Binding> = bindings.iter().flatten().collect();
        if let Some(exact) = loaded.iter().find(|binding| binding.is_release(built_by)) {
            return Ok((exact, format!("a plan suits one kind of GPU; {REBUILD_ADVICE}")));
        }
        if let Some(compatible) = loaded.iter().find(|binding| binding.may_load(built_by)) {
            return Ok((compatible, format!("{origin}; {fix}")));
        }
        if let Some(error) = bindings.iter().find_map(|found| found.as_ref().err()) {
            return Err(error.clone());
        }
        let installed = if loaded.is_empty() {
            "no TensorRT".to_owned()
        } else {
            quoted(loaded.into_iter().map(Binding::name))
        };
        let error = error!("{origin}, and Python has {installed}"; "{fix}");
        Err(error.with_code(ErrorCode::MissingLibrary))
    }

    /// How to get a Python `package` of TensorRT, at one of the `versions`, for this machine's GPU.
    fn install_advice(&self, client: &Client, package: &str, versions: &str) -> Result<String> {
        let gpu = client.gpu().ok();
        if wheels::is_jetson(gpu) {
            return Ok(
                "run `sudo apt install python3-libnvinfer` for JetPack's TensorRT".to_owned()
            );
        }
        // The plain name installs the libraries for the newest CUDA.
        let cuda = if wheels::cuda_major(gpu) == 12 { "-cu12" } else { "" };
        let requirement = format!("{package}{cuda}{versions}");
        let python = files::shell_word(&self.interpreter()?.to_string_lossy());
        Ok(format!("run `{python} -m pip install {}`", files::shell_word(&requirement)))
    }

    /// Whether a benchmark that names no backend gets `tensorrt-py`. That backend is chosen only
    /// where the usual one cannot work, so that installing a Python package changes no benchmark id.
    pub fn is_default_backend(
        &self,
        client: &Client,
        settings: &Settings,
        base: &Path,
        hosts: &[Arc<Host>],
    ) -> bool {
        if settings.subject.is_users_code() {
            return false;
        }
        match &settings.source {
            None => false,
            Some(Source::Engine(plan)) => self.is_needed_for_plan(client, &base.join(plan), hosts),
            Some(_) => {
                machine_has_gpu()
                    && client.default_backend(hosts).is_err()
                    && self.binding_for_building(client).is_ok()
            }
        }
    }

    /// Whether a plan must be loaded in Python, because the native `tensorrt` backend cannot load it.
    fn is_needed_for_plan(&self, client: &Client, plan: &Path, hosts: &[Arc<Host>]) -> bool {
        let Some(host) = hosts.iter().find(|host| host.backend(Backend::TensorRt).is_some()) else {
            return true;
        };
        let Ok(native) = client.locate(host, Backend::TensorRt) else { return true };
        let Ok(header) = Header::read(plan) else { return false };
        let has_same_major = native
            .packages
            .iter()
            .any(|package| Version::parse(&package.version).major() == header.built_by.major());
        if !has_same_major {
            return true;
        }
        native.libraries.is_err() && self.binding_for_plan(client, plan).is_ok()
    }
}
