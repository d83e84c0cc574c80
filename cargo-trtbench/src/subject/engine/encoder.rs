//! Builds an encoder and its decoder as two engines of one benchmark.
//!
//! The encoder's reference outputs become input files of the decoder. So the decoder is converted and gets
//! its reference as any model does, and the engine of the encoder is checked through the decoder's logits.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use trtbench_graph::decoding::encoder_output_feeds;
use trtbench_graph::model::decoder::{DEFAULT_TOKENS, IDS_NAMES};
use trtbench_graph::model::signature;
use trtbench_graph::onnx::Model;
use trtbench_protocol::cache::Key;
use trtbench_protocol::error::{Context, ErrorCode, Result, bail, quoted};
use trtbench_protocol::files;
use trtbench_protocol::job::{BuiltJob, Dim};
use trtbench_protocol::sets::{TensorRole, read_set, set_folder, write_set};
use trtbench_protocol::spec::{ConversionOptions, DataFile, Precision, Source, Spec, Task};
use trtbench_protocol::tensor::{Shape, TensorSet};
use trtbench_protocol::warning::{Warning, WarningCode};
use trtbench_runtime::client::{Benchmark, Client, Ready};

use crate::side::python::zoo;
use crate::subject::budget::EngineOutputs;
use crate::subject::kind::Purpose;

const TEXT_INPUT: &str = "input_ids";
/// The decoder's input that takes the encoder's `attention_mask`.
const ENCODER_MASK: &str = "encoder_attention_mask";
const SETS_FOLDER: &str = "encoded";

/// The names that a model's inputs and their dimensions have.
struct Names {
    inputs: Vec<String>,
    dims: Vec<String>,
}

impl Names {
    fn of(source: &Source) -> Result<Self> {
        let inputs: Vec<(String, Vec<Dim>)> = match source {
            Source::Model(path) => {
                let inputs = signature::of(&Model::read(path)?)?.inputs.into_iter();
                inputs.map(|input| (input.name, input.dims.unwrap_or_default())).collect()
            }
            Source::Named(name) => zoo::inputs(name),
            _ => bail!("--encoder needs a decoder that is an ONNX file"; "export it first"),
        };
        let dims =
            inputs.iter().flat_map(|(_, dims)| dims).filter_map(Dim::name).map(str::to_owned);
        Ok(Self {
            dims: dims.collect(),
            inputs: inputs.into_iter().map(|(name, _)| name).collect(),
        })
    }

    fn has(&self, input: &str) -> bool {
        self.inputs.iter().any(|own| own == input)
    }
}

/// The benchmark's encoder: that of `--encoder`, or the one that the zoo names.
pub fn source_of(spec: &Spec) -> Option<Source> {
    match (&spec.settings.serving.encoder, &spec.settings.source) {
        (Some(path), _) => Some(Source::Model(path.clone())),
        (None, Some(Source::Named(name))) => zoo::encoder_of(name).map(Source::Named),
        _ => None,
    }
}

/// `build` builds one model that has no encoder.
pub fn build(
    client: &Client,
    benchmark: &Benchmark,
    purpose: Purpose,
    source: Source,
    build: impl Fn(&Benchmark) -> Result<Ready>,
) -> Result<Ready> {
    let mut decoder = benchmark.spec.clone();
    let Some(decoder_source) = decoder.settings.source.clone() else { return build(benchmark) };
    if decoder.settings.accuracy.task != Some(Task::Generation) {
        bail!("--encoder is for a decoder"; "add --task generation");
    }
    let decoder_names = Names::of(&decoder_source)?;
    let encoder_spec = split(&mut decoder, source)?;
    give_prompt(&mut decoder, &decoder_names, &decoder_source)?;

    let build_spec = |spec: &Spec, without_tf32: bool| -> Result<(Ready, BuiltJob)> {
        let precision = if without_tf32 { Some(Precision::Fp32) } else { spec.precision };
        let ready =
            build(&Benchmark { spec: Spec { precision, ..spec.clone() }, ..benchmark.clone() })?;
        let Some(mut job) = ready.job.engine().cloned() else {
            bail!("`{}` has no engine", spec.id)
        };
        job.job.prepared.without_tf32 |= without_tf32;
        Ok((ready, job))
    };
    let (encoder_ready, mut encoder) = match build_spec(&encoder_spec, false) {
        Err(error) if error.code() == ErrorCode::NothingToConvert => {
            let (ready, mut job) = build_spec(
                &Spec { precision: Some(Precision::Native), ..encoder_spec.clone() },
                false,
            )?;
            job.built.warnings.push(
                WarningCode::KeptInFp32
                    .says(format!("the encoder is not converted: {}", error.message())),
            );
            (ready, job)
        }
        built => built.context("in the encoder")?,
    };
    encoder.built.warnings.extend(drift_warning(client, &encoder_ready, purpose)?);
    refuse_given_outputs(&decoder, &encoder)?;
    // The zoo does not list the inputs that its decoder takes from its encoder.
    let is_exported = matches!(decoder_source, Source::Model(_));
    let path = write_outputs(&encoder, &|name| !is_exported || decoder_names.has(name))?;
    decoder.settings.inputs.files.push(DataFile { name: None, path });

    // TF32 is turned off for a whole process, and the two engines run in one.
    let (ready, mut job) = build_spec(&decoder, encoder.prepared.without_tf32)?;
    if job.prepared.without_tf32 && !encoder.prepared.without_tf32 {
        (_, encoder) = build_spec(&encoder_spec, true).context("in the encoder")?;
    }
    for warning in encoder.warnings() {
        if !job.warnings().any(|known| known == warning) {
            job.built.warnings.push(warning.clone());
        }
    }
    job.job.prepared.inputs.generated.extend_from_slice(&encoder.prepared.inputs.generated);
    if let Some(decoder) = &mut job.job.prepared.decoder {
        decoder.encoder = Some(Box::new(encoder));
    }
    Ok(ready.with(job))
}

/// Says so if the encoder's engine is inaccurate by itself, since the decoder would get the blame.
fn drift_warning(client: &Client, encoder: &Ready, purpose: Purpose) -> Result<Option<Warning>> {
    let Some(job) = encoder.job.engine() else { return Ok(None) };
    if purpose != Purpose::Measuring || !job.precision().is_converted() {
        return Ok(None);
    }
    let sets = Vec::from_iter(0..job.prepared.inputs.count);
    let accuracy = EngineOutputs::compute(client, encoder)?.accuracy(&sets)?;
    Ok(accuracy.failures().next().map(|output| {
        WarningCode::Inaccurate.says(format!(
            "in {}, the encoder's output `{}` {}; `diagnose` and `tune` change only the decoder, so run them on the encoder alone",
            job.precision(),
            output.name,
            output.detail.as_deref().unwrap_or("drifts")
        ))
    }))
}

fn refuse_given_outputs(decoder: &Spec, encoder: &BuiltJob) -> Result<()> {
    let inputs = &decoder.settings.inputs;
    for name in encoder.prepared.signature.outputs.iter().map(|output| encoder_output_feeds(output))
    {
        if inputs.values.contains_key(name)
            || inputs.files.iter().any(|file| file.name.as_deref() == Some(name))
        {
            bail!("`{name}` is given, but it comes from the encoder"; "leave out either that input or --encoder");
        }
    }
    Ok(())
}

/// The encoder that belongs to the model `other`, if that lies in another folder than `encoder` and has a
/// file of the same name beside it.
pub fn counterpart(encoder: &Path, other: &Path) -> Option<PathBuf> {
    let beside = other.with_file_name(encoder.file_name()?);
    (beside.canonicalize().ok()? != encoder.canonicalize().ok()?).then_some(beside)
}

/// Makes the encoder's benchmark. It takes the files that name no input, and every setting that names one
/// of its own inputs or dimensions.
fn split(decoder: &mut Spec, source: Source) -> Result<Spec> {
    let names = Names::of(&source).context("cannot read the encoder")?;
    let batch = *decoder.batch.get_or_insert(1);
    let mut encoder = decoder.clone();
    let given = &mut decoder.settings;
    let own = &mut encoder.settings;
    own.source = Some(source);
    own.serving = Default::default();
    own.accuracy = Default::default();
    if let (Some(path), Some(reference)) = (&given.serving.encoder, &given.accuracy.reference_model)
    {
        own.accuracy.reference_model = counterpart(path, reference);
    }
    own.conversion =
        ConversionOptions { calibrator: given.conversion.calibrator, ..Default::default() };

    let is_encoders = |file: &DataFile| file.name.as_deref().is_none_or(|name| names.has(name));
    (own.inputs.files, given.inputs.files) = given.inputs.files.drain(..).partition(is_encoders);
    (own.conversion.calibration, given.conversion.calibration) =
        given.conversion.calibration.drain(..).partition(is_encoders);
    own.inputs.values = take(&mut given.inputs.values, &names.inputs);
    own.inputs.ranges = take(&mut given.inputs.ranges, &names.inputs);
    own.inputs.formulas = take(&mut given.inputs.formulas, &names.dims);
    own.profile.min = take(&mut given.profile.min, &names.inputs);
    own.profile.opt = take(&mut given.profile.opt, &names.inputs);
    own.profile.max = take(&mut given.profile.max, &names.inputs);
    encoder.shapes = take(&mut decoder.shapes, &names.inputs);
    encoder.dims = take(&mut decoder.dims, &names.dims);

    if names.has(TEXT_INPUT) {
        let prompt = given.serving.prompt.take();
        let listed = own.inputs.values.get_mut(TEXT_INPUT).filter(|row| row.len() > 1);
        let length = prompt.or(listed.as_ref().map(|row| row.len()));
        if let Some(row) = listed {
            *row = row.repeat(batch);
        }
        let has_size =
            !own.inputs.files.is_empty() || !encoder.dims.is_empty() || !encoder.shapes.is_empty();
        if let Some(length) = length.or((!has_size).then_some(DEFAULT_TOKENS)) {
            encoder.shapes.insert(TEXT_INPUT.to_owned(), Shape(vec![batch, length]));
        }
    }
    Ok(encoder)
}

fn take<T>(settings: &mut BTreeMap<String, T>, names: &[String]) -> BTreeMap<String, T> {
    names.iter().filter_map(|name| settings.remove_entry(name)).collect()
}

/// Gives the decoder its first tokens: those of `decoder_input_ids`, or else the model's start token.
fn give_prompt(decoder: &mut Spec, names: &Names, source: &Source) -> Result<()> {
    let [alias, _] = IDS_NAMES;
    let Some(ids) = IDS_NAMES.into_iter().find(|name| names.has(name)) else { return Ok(()) };
    let inputs = &mut decoder.settings.inputs;
    if let Some(values) = inputs.values.remove(alias) {
        inputs.values.insert(ids.to_owned(), values);
    }
    let mut has_file = false;
    for file in &mut inputs.files {
        if file.name.as_deref().is_some_and(|name| IDS_NAMES.contains(&name)) {
            file.name = Some(ids.to_owned());
            has_file = true;
        }
    }
    if has_file || inputs.values.contains_key(ids) || decoder.settings.serving.prompt.is_some() {
        return Ok(());
    }
    let start = if let Source::Model(path) = source { start_token(path) } else { None };
    let Some(start) = start else {
        bail!(
            "the decoder has no first token, since no `config.json` beside it gives `decoder_start_token_id`";
            "give its first tokens, as in `--value {alias}=0`"
        );
    };
    inputs.values.insert(ids.to_owned(), vec![start]);
    Ok(())
}

fn start_token(decoder: &Path) -> Option<f64> {
    ["generation_config.json", "config.json"].into_iter().find_map(|name| {
        let text = files::read_text(&decoder.with_file_name(name), "the configuration").ok()?;
        serde_json::from_str::<Value>(&text).ok()?["decoder_start_token_id"].as_f64()
    })
}

/// Writes what the decoder takes from the encoder as input sets, and returns their folder.
fn write_outputs(encoder: &BuiltJob, is_taken: &dyn Fn(&str) -> bool) -> Result<PathBuf> {
    let inputs = &encoder.prepared.inputs;
    let Some(reference) = &encoder.prepared.reference else {
        bail!("the encoder has no reference")
    };
    if inputs.total > inputs.count {
        bail!(
            "the encoder has {} input sets, and a generation holds at most {} of this size", inputs.total, inputs.count;
            "give it fewer"
        );
    }
    let outputs = &encoder.prepared.signature.outputs;
    if !outputs.iter().any(|output| is_taken(encoder_output_feeds(output))) {
        bail!(
            "the decoder takes none of the encoder's outputs, {}", quoted(outputs);
            "name the encoder that was exported with it, and of Optimum's decoders `decoder_model_merged.onnx`"
        );
    }
    let mut taken = Vec::from_iter(outputs.iter().map(|output| encoder_output_feeds(output)));
    taken.push(ENCODER_MASK);
    taken.retain(|name| is_taken(name));
    let key = Key::new("inputs").field("encoded", &(&reference.folder, &inputs.key, &taken));
    let entry = key.get_or_create(&encoder.spec.id.0, |folder| {
        for (index, set) in inputs.iter().enumerate() {
            let mut tensors = TensorSet::new();
            for (name, tensor) in
                read_set(&set_folder(&reference.folder, index), TensorRole::Output)?
            {
                tensors.push((encoder_output_feeds(&name).to_owned(), tensor));
            }
            let mask = set?.into_iter().find(|(name, _)| name == "attention_mask");
            tensors.extend(mask.map(|(_, tensor)| (ENCODER_MASK.to_owned(), tensor)));
            tensors.retain(|(name, _)| taken.contains(&name.as_str()));
            write_set(&set_folder(&folder.join(SETS_FOLDER), index), TensorRole::Input, &tensors)?;
        }
        Ok(())
    })?;
    Ok(entry.folder.join(SETS_FOLDER))
}
