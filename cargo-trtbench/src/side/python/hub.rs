//! Downloads the ONNX file of `hf:ORG/NAME[/FILE]` from the Hugging Face hub, with the hub's client.

use std::path::{Path, PathBuf};

use trtbench_graph::onnx::Model;
use trtbench_protocol::error::{Context, Result, bail, quoted};
use trtbench_protocol::files;
use trtbench_protocol::spec::Source;
use trtbench_runtime::client::{Client, Program};

use super::interpreter::Python;
use super::requests::{self, Download, HasHub, ListFiles};
use crate::side::machine::Machine;
use crate::side::{install, text_files};

/// The paths at which Optimum puts the model as it was exported, beside its quantised variants.
pub const USUAL_FILES: [&str; 2] = ["onnx/model.onnx", "model.onnx"];

/// The text after `hf:`, if the source is a model on the hub.
pub fn address(source: &Source) -> Option<&str> {
    if let Source::Named(name) = source { name.strip_prefix("hf:") } else { None }
}

/// Splits an address into the repository and, if one is named, the file in the repository.
fn split(address: &str) -> Result<(&str, Option<&str>)> {
    let has_bad_part = address.split('/').any(|part| matches!(part, "" | "." | ".."));
    if !address.contains('/') || has_bad_part {
        bail!(
            "`hf:{address}` names no repository";
            "write it like `hf:ORG/NAME` or `hf:ORG/NAME/onnx/model.onnx`"
        );
    }
    Ok(match address.match_indices('/').nth(1) {
        Some((slash, _)) => (&address[..slash], Some(&address[slash + 1..])),
        None => (address, None),
    })
}

/// The name that the ids of a hub model's benchmarks start with.
pub fn name(address: &str) -> Result<String> {
    let (repository, file) = split(address)?;
    let name = files::name(Path::new(repository));
    Ok(match file {
        Some(file) => format!("{name}-{}", files::name(&Path::new(file).with_extension(""))),
        None => name,
    })
}

impl Python {
    /// Downloads a model with its side files, and its tokenizer if that is wanted. Returns its path in
    /// the cache of the hub's client.
    pub fn fetch(
        &self,
        machine: &Machine,
        label: &str,
        address: &str,
        with_tokenizer: bool,
    ) -> Result<PathBuf> {
        let (name, file) = split(address)?;
        let program = self.hub_program(machine, label)?;
        let repository = Repository { name, client: &machine.client, program, label };
        repository
            .download_model(file, with_tokenizer)
            .context(format_args!("cannot fetch `hf:{address}`"))
    }

    /// A worker that can import the hub's client: the user's own, or else one in trtbench's cache.
    fn hub_program(&self, machine: &Machine, label: &str) -> Result<Program> {
        let mut program = self.program()?;
        if requests::ask(&machine.client, &program, label, HasHub)? {
            return Ok(program);
        }
        let folder = install::python_package(machine, &program.path, "huggingface_hub")?;
        for (name, value) in &mut program.env {
            if name == "PYTHONPATH" {
                value.push(":");
                value.push(&folder);
            }
        }
        Ok(program)
    }
}

/// A repository on the hub, with the worker that reads it.
struct Repository<'a> {
    name: &'a str,
    client: &'a Client,
    program: Program,
    label: &'a str,
}

impl Repository<'_> {
    fn download_model(&self, file: Option<&str>, with_tokenizer: bool) -> Result<PathBuf> {
        let file = match file {
            Some(file) => file.to_owned(),
            None => self.choose_model()?,
        };
        let model = self.download(&file)?;
        for side_file in Model::side_files_of(&model) {
            let relative = side_file.strip_prefix(files::folder_of(&model))?;
            self.download(&Path::new(&file).with_file_name(relative).to_string_lossy())?;
        }
        if with_tokenizer {
            self.download_tokenizer(Path::new(&file));
        }
        Ok(model)
    }

    /// Downloads the tokenizer of a model, if there is one. Tokenizing reports a missing one.
    fn download_tokenizer(&self, model: &Path) {
        for tokenizer in text_files::tokenizers_near(model) {
            if self.download(&tokenizer.to_string_lossy()).is_ok() {
                self.download(&text_files::config_of(&tokenizer).to_string_lossy()).ok();
                return;
            }
        }
    }

    fn download(&self, file: &str) -> Result<PathBuf> {
        let request = Download { repository: self.name, file };
        requests::ask(self.client, &self.program, self.label, request)
    }

    /// The file to use when the address names none: one of [`USUAL_FILES`], or the only ONNX file.
    fn choose_model(&self) -> Result<String> {
        let request = ListFiles { repository: self.name };
        let mut models = requests::ask(self.client, &self.program, self.label, request)?;
        models.retain(|file| files::extension(Path::new(file)) == "onnx");
        for usual in USUAL_FILES {
            if models.iter().any(|file| file == usual) {
                return Ok(usual.to_owned());
            }
        }
        match &models[..] {
            [only] => Ok(only.clone()),
            [] => bail!(
                "the repository has no ONNX file";
                "name a repository that has one, or export the model with Optimum"
            ),
            [first, ..] => {
                let examples = quoted(models.iter().take(5));
                let address = files::shell_word(&format!("hf:{}/{first}", self.name));
                bail!(
                    "the repository has {} ONNX files, such as {examples}", models.len();
                    "name one, as in `--model {address}`"
                )
            }
        }
    }
}
