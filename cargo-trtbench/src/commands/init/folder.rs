//! `init --model DIR`: write a `trtbench.toml` for each model, from its inputs.

use std::path::Path;

use toml_edit::Key;
use trtbench_graph::model::signature;
use trtbench_graph::onnx::Model;
use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::files;
use trtbench_protocol::job::{Dim, Signature};
use trtbench_protocol::spec::Source;

use super::bench_file::{EXAMPLE_SIZE, OUTPUTS_LIMIT, OUTPUTS_NOTE, OpenSizes};
use crate::commands::context;
use crate::report::console;
use crate::suite::{models, options_file};

pub fn run(root: &Path, common: &crate::cli::Common) -> Result<()> {
    let (logs, root) = (tempfile::tempdir()?, files::normalized(root)?);
    let (client, python) = (
        context::start_machine(common, Some(logs.path().to_owned()))?.client,
        context::python(common),
    );
    let (mut count, mut failed) = (0, 0);
    for (folder, models) in models::below(&root)? {
        for model in &models {
            count += 1;
            let own = options_file::own_file(model);
            let file = if models.len() == 1 { folder.join("trtbench.toml") } else { own.clone() };
            if let Some(there) =
                Some(own).filter(|it| it.exists()).or(options_file::shared_file(&folder))
            {
                console::status("Kept", files::near(&there));
                continue;
            }
            let signature = match Source::of_model(&model.to_string_lossy()) {
                Source::Model(_) => Model::read(model).and_then(|model| signature::of(&model)),
                source => python.signature(&client, source),
            };
            match signature
                .and_then(|signature| files::write(&file, options(&signature)))
                .context(files::near(model))
            {
                Ok(()) => console::status("Created", files::near(&file)),
                Err(error) => {
                    console::error(&error);
                    failed += 1;
                }
            }
        }
    }
    if count == 0 || failed > 0 {
        bail!(
            "{} of the {count} models below `{}` have their file",
            count - failed,
            root.display()
        );
    }
    Ok(())
}

fn options(signature: &Signature) -> String {
    let mut lines = vec!["# The keys are the options of `cargo trtbench --help`. Set the sizes to those that you serve.".to_owned()];
    lines.extend(signature.inputs.iter().map(|input| format!("# {}", console::plain(input))));
    lines.push("precision = [\"native\"]".to_owned());
    lines.push(format!("# {OUTPUTS_NOTE}\nlimit = [{OUTPUTS_LIMIT:?}]"));
    let unknown = [Dim::Open, Dim::Fixed(3), Dim::Open, Dim::Open];
    let OpenSizes { batched, named, shapes } = OpenSizes::of(signature, &unknown);
    let named = named.iter().map(|name| format!("dim.{} = {EXAMPLE_SIZE}", Key::new(*name)));
    let shapes =
        shapes.iter().map(|(name, shape)| format!("shape.{} = {shape:?}", Key::new(*name)));
    lines.extend(batched.then(|| "batch = [1]".to_owned()).into_iter().chain(named).chain(shapes));
    lines.join("\n") + "\n"
}
