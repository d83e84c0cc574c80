//! `init --model DIR`: writes a `trtbench.toml` for each model in a folder, from the model's inputs.

use std::path::Path;

use toml_edit::Key;
use trtbench_graph::model::signature;
use trtbench_graph::onnx::Model;
use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::files;
use trtbench_protocol::job::{Dim, Signature};
use trtbench_protocol::spec::Source;
use trtbench_runtime::client::Client;

use super::bench_file::{OUTPUTS_LIMIT, OUTPUTS_NOTE};
use super::open_sizes::{EXAMPLE_SIZE, OpenSizes};
use crate::cli::Common;
use crate::commands::context;
use crate::report::console;
use crate::side::python::Python;
use crate::suite::{models, options_file};

const HEADER: &str =
    "# The keys are the options of `cargo trtbench --help`. Set the sizes to those that you serve.";

pub fn run(root: &Path, common: &Common) -> Result<()> {
    let logs = tempfile::tempdir()?;
    let root = files::normalized(root)?;
    let client = context::start_machine(common, Some(logs.path().to_owned()))?.client;
    let python = context::python(common);
    let mut model_count = 0;
    let mut failed_count = 0;
    for (folder, models) in models::below(&root)? {
        model_count += models.len();
        for model in &models {
            let own_file = options_file::own_file(model);
            let existing = if own_file.exists() {
                Some(own_file.clone())
            } else {
                options_file::shared_file(&folder)
            };
            if let Some(existing) = existing {
                console::status("Kept", files::near(&existing));
                continue;
            }
            let file = if models.len() == 1 { folder.join("trtbench.toml") } else { own_file };
            match write_options(&client, &python, model, &file).context(files::near(model)) {
                Ok(()) => console::status("Created", files::near(&file)),
                Err(error) => {
                    console::error(&error);
                    failed_count += 1;
                }
            }
        }
    }
    if model_count == 0 || failed_count > 0 {
        let done_count = model_count - failed_count;
        bail!(
            "{done_count} of the {model_count} models below `{}` have an option file",
            root.display()
        );
    }
    Ok(())
}

fn write_options(client: &Client, python: &Python, model: &Path, file: &Path) -> Result<()> {
    let signature = match Source::of_model(&model.to_string_lossy()) {
        Source::Model(_) => signature::of(&Model::read(model)?)?,
        source => python.signature(client, source)?,
    };
    files::write(file, options_text(&signature))
}

fn options_text(signature: &Signature) -> String {
    let mut lines = vec![HEADER.to_owned()];
    for input in &signature.inputs {
        lines.push(format!("# {}", console::plain(input)));
    }
    lines.push("precision = [\"native\"]".to_owned());
    lines.push(format!("# {OUTPUTS_NOTE}"));
    lines.push(format!("limit = [{OUTPUTS_LIMIT:?}]"));

    // An input with no declared shape is guessed to be a batch of RGB images.
    let image_dims = [Dim::Open, Dim::Fixed(3), Dim::Open, Dim::Open];
    let open = OpenSizes::of(signature, &image_dims);
    if open.has_batch {
        lines.push("batch = [1]".to_owned());
    }
    for name in open.named {
        lines.push(format!("dim.{} = {EXAMPLE_SIZE}", Key::new(name)));
    }
    for (name, shape) in open.shapes {
        lines.push(format!("shape.{} = {shape:?}", Key::new(name)));
    }
    lines.join("\n") + "\n"
}
