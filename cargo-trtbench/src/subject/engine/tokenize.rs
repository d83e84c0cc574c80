//! Turns the sentences in a benchmark's text files into tokens, with the model's `tokenizer.json`.

use std::path::{Path, PathBuf};

use serde_json::Value;
use tokenizers::{EncodeOptions, PaddingDirection, Tokenizer};
use trtbench_graph::model::sentences::{FILE_NAME, Sentence, Tokenized};
use trtbench_protocol::cache::{Digest, Key};
use trtbench_protocol::error::{Context, Result, bail, error};
use trtbench_protocol::files;
use trtbench_protocol::spec::{DataFile, Settings};

use crate::side::text_files;

/// The usual padding tokens, for a tokenizer that names none.
const PAD_TOKENS: [&str; 2] = ["[PAD]", "<pad>"];

/// Replaces the text files among the inputs and the calibration data with cached tokens.
pub fn replace_sentences(settings: &mut Settings) -> Result<()> {
    let places = text_files::tokenizer_places(settings, Path::new(""));
    let tokenizer = if settings.inputs.tokenizer.is_some() {
        places.first()
    } else {
        places.iter().find(|path| path.is_file())
    };
    replace(&mut settings.inputs.files, text_files::is_text, tokenizer)?;
    replace(&mut settings.conversion.calibration, text_files::is_calibration_text, tokenizer)
}

fn replace(
    data_files: &mut Vec<DataFile>,
    holds_sentences: fn(&Path) -> bool,
    tokenizer: Option<&PathBuf>,
) -> Result<()> {
    let texts: Vec<DataFile> =
        data_files.extract_if(.., |file| holds_sentences(&file.path)).collect();
    let Some(first) = texts.first() else { return Ok(()) };
    if texts.iter().any(|text| text.name != first.name) {
        bail!(
            "the text files are for different inputs";
            "give sentences to one input, and tensors to the others"
        );
    }
    let Some(tokenizer) = tokenizer else {
        bail!(
            "`{}` is text, but there is no `tokenizer.json` beside the model or one folder above",
            files::near(&first.path);
            "name the tokenizer with --tokenizer or `b.tokenizer`"
        );
    };
    data_files.push(DataFile { name: first.name.clone(), path: cached_tokens(&texts, tokenizer)? });
    Ok(())
}

fn cached_tokens(texts: &[DataFile], tokenizer: &Path) -> Result<PathBuf> {
    files::open(tokenizer, "the tokenizer")?;
    let config = read_config(&text_files::config_of(tokenizer))?;
    let mut key = Key::new("tokens")
        .field("release", &env!("CARGO_PKG_VERSION"))
        .field("tokenizer", &(Digest::of_file(tokenizer)?, &config));
    for text in texts {
        key = key.field("text", &(files::name(&text.path), Digest::of_file(&text.path)?));
    }
    let entry = key.get_or_create("tokenized sentences", |folder| {
        let tokenizer = load(tokenizer)
            .context(format_args!("cannot use the tokenizer `{}`", files::near(tokenizer)))
            .or_help("name the model's `tokenizer.json` with --tokenizer")?;
        let mut tokenized = padding_and_length(&tokenizer, &config);
        for text in texts {
            let sentences = tokenize(&tokenizer, &text.path)
                .context(format_args!("cannot read the sentences `{}`", files::near(&text.path)))?;
            tokenized.sentences.extend(sentences);
        }
        Ok(fs_err::write(folder.join(FILE_NAME), serde_json::to_vec(&tokenized)?)?)
    })?;
    Ok(entry.folder.join(FILE_NAME))
}

fn read_config(path: &Path) -> Result<Value> {
    if !path.exists() {
        return Ok(Value::Null);
    }
    let text = files::read_text(path, "the file");
    text.and_then(|text| Ok(serde_json::from_str(&text)?))
        .context(format_args!("cannot read `{}`", files::near(path)))
}

fn load(path: &Path) -> Result<Tokenizer> {
    tokenizers::from_str(&files::read_text(path, "the file")?).map_err(|cause| error!("{cause}"))
}

/// Reads how to pad, and the longest input. As in Transformers, the configuration takes precedence.
fn padding_and_length(tokenizer: &Tokenizer, config: &Value) -> Tokenized {
    let padding = tokenizer.get_padding();
    let pad_token = config["pad_token"].as_str().or(config["pad_token"]["content"].as_str());
    let pad_id = pad_token
        .and_then(|token| tokenizer.token_to_id(token))
        .or(padding.map(|padding| padding.pad_id))
        .or(PAD_TOKENS.iter().find_map(|token| tokenizer.token_to_id(token)));
    let pads_left = match config["padding_side"].as_str() {
        Some(side) => side == "left",
        None => padding.is_some_and(|padding| matches!(padding.direction, PaddingDirection::Left)),
    };
    Tokenized {
        sentences: Vec::new(),
        pad_id: pad_id.unwrap_or(0),
        pad_type_id: padding.map_or(0, |padding| padding.pad_type_id.into()),
        pads_left,
        max_length: config["model_max_length"].as_u64().map(|length| length as usize),
    }
}

/// Tokenizes each line that is not blank. The tokenizer's own truncation is off, since it would cut
/// sentences silently.
fn tokenize(tokenizer: &Tokenizer, path: &Path) -> Result<Vec<Sentence>> {
    let options = EncodeOptions::default().without_padding().without_truncation();
    let mut sentences = Vec::new();
    for (number, line) in files::lines(&files::read_text(path, "the file")?) {
        if line.contains('\0') {
            bail!("line {number} holds a zero byte"; "save the file as UTF-8 text");
        }
        let encodings = tokenizer.encode(line, &options).wait();
        let encodings = encodings.map_err(|cause| error!("line {number}: {cause}"))?;
        let Some(encoding) = encodings.first().filter(|encoding| !encoding.is_empty()) else {
            bail!("line {number} has no tokens"; "remove that line");
        };
        let type_ids = encoding.type_ids().unwrap_or_default();
        sentences.push(Sentence {
            place: format!("line {number} of `{}`", files::name(path)),
            ids: encoding.ids().to_vec(),
            type_ids: type_ids.iter().copied().map(u32::from).collect(),
        });
    }
    if sentences.is_empty() {
        bail!("the file is empty"; "write one sentence on each line");
    }
    Ok(sentences)
}
