//! Tells which of a benchmark's files hold sentences, and where their tokenizer is.

use std::path::{Path, PathBuf};

use trtbench_protocol::files;
use trtbench_protocol::spec::Settings;

const TOKENIZER: &str = "tokenizer.json";
const CONFIG: &str = "tokenizer_config.json";

pub fn is_text(path: &Path) -> bool {
    files::extension(path) == "txt"
}

/// Whether a calibration file holds sentences. A calibration table may be a `.txt` file too:
/// TensorRT's has a heading, and the lines of ONNX Runtime's end with a number.
pub fn is_calibration_text(path: &Path) -> bool {
    if !is_text(path) {
        return false;
    }
    let Ok(text) = files::read_text(path, "the file") else { return false };
    let ends_with_number = |line: &str| {
        line.rsplit_once(char::is_whitespace).is_some_and(|(_, last)| last.parse::<f64>().is_ok())
    };
    let table_lines = files::lines(&text).filter(|(_, line)| ends_with_number(line)).count();
    !text.trim_start().starts_with("TRT-") && 2 * table_lines < files::lines(&text).count()
}

/// Whether any of a benchmark's inputs or calibration files may hold sentences.
pub fn has_text(settings: &Settings) -> bool {
    let mut data_files = settings.inputs.files.iter().chain(&settings.conversion.calibration);
    data_files.any(|file| is_text(&file.path))
}

/// The places of a model's own tokenizer, with the likeliest first. Optimum puts a model into a folder
/// `onnx`, one level below its tokenizer.
pub fn tokenizers_near(model: &Path) -> Vec<PathBuf> {
    model.ancestors().skip(1).take(2).map(|folder| folder.join(TOKENIZER)).collect()
}

/// The file that gives a tokenizer's padding token and its longest input.
pub fn config_of(tokenizer: &Path) -> PathBuf {
    tokenizer.with_file_name(CONFIG)
}

/// The places of the tokenizer that a benchmark uses, whose relative paths start from `base`.
pub fn tokenizer_places(settings: &Settings, base: &Path) -> Vec<PathBuf> {
    if let Some(tokenizer) = &settings.inputs.tokenizer {
        return vec![base.join(tokenizer)];
    }
    let mut source = settings.source.clone();
    let model = source.as_mut().and_then(|source| source.path_mut()).map(|path| base.join(path));
    let Some(Ok(model)) = model.map(|path| files::normalized(&path)) else { return Vec::new() };
    // A bench file may name the folder of a model, which then holds the tokenizer.
    if model.is_dir() { vec![model.join(TOKENIZER)] } else { tokenizers_near(&model) }
}

/// The files that a benchmark may read to tokenize, whether or not they exist.
pub fn tokenizer_files(settings: &Settings, base: &Path) -> Vec<PathBuf> {
    if !has_text(settings) {
        return Vec::new();
    }
    let places = tokenizer_places(settings, base).into_iter();
    places.flat_map(|tokenizer| [config_of(&tokenizer), tokenizer]).collect()
}
