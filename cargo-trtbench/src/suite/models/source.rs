//! Decides which model a declaration means when it gives only a bare name or a folder.

use std::path::Path;

use serde_json::Value;
use trtbench_protocol::error::{Result, error, quoted};
use trtbench_protocol::spec::{Declaration, Declared, Settings, Source};

use super::scan::{self, utf8};
use crate::side::python::{hub, zoo};
use crate::suite::options_file;

/// Replaces a bare name or a folder with the model that it stands for. A zoo model of several parts
/// gives one declaration for each part, with the zoo's options wherever the declaration has none.
pub fn resolve_source(mut declared: Declared, base: &Path) -> Result<Vec<Declared>> {
    resolve_local_model(&mut declared.declaration.settings, base)?;
    let name = match &declared.declaration.settings.source {
        Some(Source::Named(name)) if declared.fault.is_none() => name,
        _ => return Ok(vec![declared]),
    };
    let entries = zoo::entries(name);
    if entries.is_empty() {
        // A name with a colon, such as `timm:resnet18`, is checked by the library that loads it.
        if !name.contains(':') {
            declared.fault = Some(error!(
                "there is no model or file `{name}`";
                "the zoo has {}; also try `timm:NAME` or `torchvision:NAME`", quoted(zoo::names())
            ));
        }
        return Ok(vec![declared]);
    }

    let mut parts = Vec::new();
    for entry in &entries {
        let mut part = declared.declaration.clone();
        if entries.len() > 1
            && let Some(suffix) = entry["suffix"].as_str()
        {
            part.settings.name += &format!("-{suffix}");
        }
        part.settings.source = Some(Source::Named(zoo::full_name(entry)));
        fill_in_defaults(&mut part, zoo_defaults(entry, base)?);
        parts.push(part.into());
    }
    Ok(parts)
}

/// Points the source at a file, if it names a local path that is not in the zoo, a Hugging Face
/// folder, or a folder with one model.
fn resolve_local_model(settings: &mut Settings, base: &Path) -> Result<()> {
    if let Some(Source::Named(name)) = &settings.source
        && base.join(name).exists()
        && zoo::entries(name).is_empty()
    {
        settings.source = Some(Source::Model(name.into()));
    }
    let Some(Source::Model(given)) = &settings.source else { return Ok(()) };
    let folder = base.join(given);
    if folder.join("config.json").is_file()
        && let Some(usual) = hub::USUAL_FILES.iter().find(|file| folder.join(file).is_file())
    {
        settings.source = Some(Source::Model(given.join(usual)));
    } else if folder.is_dir()
        && let Some((_, models)) = scan::below(&folder)?.first()
        && let [only] = &models[..]
    {
        settings.source = Some(Source::of_model(utf8(only)?));
    }
    Ok(())
}

/// A declaration with nothing but the `options` of a zoo entry.
fn zoo_defaults(entry: &Value, base: &Path) -> Result<Declaration> {
    let mut defaults = Declaration::default();
    defaults.settings.source = Some(Source::Named(zoo::full_name(entry)));
    let options = entry["options"].as_object().cloned().unwrap_or_default();
    options_file::parse(options, "", base)?.overrides.apply(&mut defaults);
    Ok(defaults)
}

/// Copies from `defaults` each setting that `declaration` leaves open.
fn fill_in_defaults(declaration: &mut Declaration, defaults: Declaration) {
    let settings = &mut declaration.settings;
    let images = &mut settings.inputs.images;
    images.resize = images.resize.or(defaults.settings.inputs.images.resize);
    images.normalize = images.normalize.or(defaults.settings.inputs.images.normalize);
    settings.accuracy.task = settings.accuracy.task.or(defaults.settings.accuracy.task);
    settings.serving.tokens = settings.serving.tokens.or(defaults.settings.serving.tokens);

    let has_prompt =
        !declaration.prompts.is_empty() || settings.inputs.files.iter().any(zoo::is_prompt);
    if !has_prompt {
        for (name, values) in defaults.settings.inputs.values {
            settings.inputs.values.entry(name).or_insert(values);
        }
    }
    if declaration.shapes.is_empty() && settings.inputs.files.is_empty() {
        for (name, sizes) in defaults.dims {
            declaration.dims.entry(name).or_insert(sizes);
        }
    }
    if declaration.shapes.is_empty() && declaration.batches.is_empty() {
        declaration.batches = defaults.batches;
    }
}
