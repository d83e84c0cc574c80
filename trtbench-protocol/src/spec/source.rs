//! Where a benchmark's model comes from.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// An ONNX file.
    Model(PathBuf),
    /// A TensorRT plan built elsewhere.
    Engine(PathBuf),
    /// A name from the zoo or from a library, such as `timm:resnet18`, which the plugin exports to ONNX.
    Named(String),
    /// A PyTorch or Paddle file, or a Python file with a function that makes the model. The plugin
    /// exports it to ONNX.
    Framework { file: PathBuf, factory: Option<String> },
    /// A model that runs in its own framework. The path is that of the Python worker's description of it.
    Described(PathBuf),
}

impl Source {
    /// Tells from its spelling alone what kind of source `model = "..."` or `--model` names.
    pub fn of_model(text: &str) -> Self {
        let path = PathBuf::from(text);
        let library = text.split_once(':').map(|(library, _)| library);
        match (text.rsplit_once(".py:"), crate::files::extension(&path).as_str()) {
            _ if matches!(library, Some("torchvision" | "timm" | "torchbench" | "hf")) => {
                Self::Named(text.to_owned())
            }
            (Some((stem, function)), _) => Self::Framework {
                file: format!("{stem}.py").into(),
                factory: Some(function.to_owned()),
            },
            (_, "py" | "pt" | "pt2" | "pth" | "ts" | "torchscript" | "pdmodel" | "json") => {
                Self::Framework { file: path, factory: None }
            }
            _ if !text.contains(['/', '.']) => Self::Named(text.to_owned()),
            _ => Self::Model(path),
        }
    }

    pub fn path_mut(&mut self) -> Option<&mut PathBuf> {
        match self {
            Self::Model(file) | Self::Engine(file) | Self::Framework { file, .. } => Some(file),
            Self::Named(_) | Self::Described(_) => None,
        }
    }

    pub fn needs_python(&self) -> bool {
        matches!(self, Self::Named(_) | Self::Framework { .. })
    }
}
