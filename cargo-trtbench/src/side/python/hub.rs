//! `hf:ORG/NAME[/FILE]`: an ONNX file from the Hugging Face hub, through the hub's own client.

use std::path::{Path, PathBuf};

use serde_json::json;
use trtbench_graph::onnx::Model;
use trtbench_protocol::error::{Context, Result, bail, quoted};
use trtbench_protocol::files;
use trtbench_protocol::spec::Source;
use trtbench_runtime::client::Program;

use super::Python;
use crate::side::install;
use crate::side::machine::Machine;

/// Where Optimum puts the model as it was exported, beside its quantised variants.
pub const USUAL_FILES: [&str; 2] = ["onnx/model.onnx", "model.onnx"];

/// What follows `hf:`.
pub fn address(source: &Source) -> Option<&str> {
    if let Source::Named(name) = source { name.strip_prefix("hf:") } else { None }
}

/// The repository, and the file in it.
fn split(address: &str) -> Result<(&str, Option<&str>)> {
    if address.split('/').count() < 2
        || address.split('/').any(|part| matches!(part, "" | "." | ".."))
    {
        bail!("`hf:{address}` names no repository"; "write it like `hf:ORG/NAME` or `hf:ORG/NAME/onnx/model.onnx`");
    }
    Ok(match address.match_indices('/').nth(1) {
        Some((at, _)) => (&address[..at], Some(&address[at + 1..])),
        None => (address, None),
    })
}

/// The first part of its benchmarks' ids.
pub fn name(address: &str) -> Result<String> {
    let (repository, file) = split(address)?;
    let stem = file.map(|file| format!("-{}", files::name(&Path::new(file).with_extension(""))));
    Ok(files::name(repository.as_ref()) + &stem.unwrap_or_default())
}

impl Python {
    /// Returns the model's place in the client's cache, with its side files beside it.
    pub fn fetch(&self, machine: &Machine, label: &str, address: &str) -> Result<PathBuf> {
        let client = &machine.client;
        let ((repository, file), program) = (split(address)?, self.hub_program(machine, label)?);
        let download = |file: &str| {
            client.ask_python::<PathBuf>(&program, label, &json!({"download": [repository, file]}))
        };
        let fetched = || {
            let file = match file {
                Some(file) => file.to_owned(),
                None => choose(
                    repository,
                    client.ask_python(&program, label, &json!({"files": repository}))?,
                )?,
            };
            let model = download(&file)?;
            for side_file in Model::side_files_of(&model) {
                let beside = Path::new(&file)
                    .with_file_name(side_file.strip_prefix(files::folder_of(&model))?);
                download(&beside.to_string_lossy())?;
            }
            Ok::<_, trtbench_protocol::error::Error>(model)
        };
        fetched().context(format_args!("cannot fetch `hf:{address}`"))
    }

    /// The user's own client, or else one in our cache.
    fn hub_program(&self, machine: &Machine, label: &str) -> Result<Program> {
        let mut program = self.program()?;
        if !machine.client.ask_python::<bool>(&program, label, &"has_hub")? {
            let folder = install::python_package(machine, &program.path, "huggingface_hub")?;
            let path = program.env.iter_mut().filter(|(name, _)| name == "PYTHONPATH");
            path.for_each(|(_, folders)| folders.extend([":".as_ref(), folder.as_os_str()]));
        }
        Ok(program)
    }
}

fn choose(repository: &str, mut files: Vec<String>) -> Result<String> {
    files.retain(|file| files::extension(file.as_ref()) == "onnx");
    match (USUAL_FILES.into_iter().find(|usual| files.iter().any(|it| it == usual)), &files[..]) {
        (Some(usual), _) => Ok(usual.to_owned()),
        (None, [only]) => Ok(only.clone()),
        (None, []) => {
            bail!("it has no ONNX file"; "name a repository that has one, or export the model with Optimum")
        }
        (None, [first, ..]) => bail!(
            "it has {} ONNX files, such as {}", files.len(), quoted(files.iter().take(5));
            "name one, as in `--model {}`", files::shell_word(&format!("hf:{repository}/{first}"))
        ),
    }
}
