//! Reads a row of digits from a picture, such as a photograph of a meter.

pub mod http;
pub mod queue;
mod tuned;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use image::GrayImage;
use image::imageops::{self, FilterType};
use ort::execution_providers::CUDAExecutionProvider;
use ort::session::Session;
use ort::value::Tensor;

/// The width and height of the model's input.
const SIDE: u32 = 8;
const CLASSES: usize = 10;
/// A pixel that is darker than this is ink.
const INK: u8 = 160;

pub struct Reading {
    pub digits: String,
    /// The probability of each digit.
    pub confidence: Vec<f32>,
}

pub struct Reader {
    session: Session,
}

impl Reader {
    /// With the feature `cuda`, the model runs on the GPU.
    pub fn new(model: impl AsRef<Path>) -> Result<Self> {
        let providers = cfg!(feature = "cuda").then(|| CUDAExecutionProvider::default().build());
        let builder = Session::builder()?.with_intra_threads(1)?;
        let session =
            builder.with_execution_providers(providers.as_slice())?.commit_from_file(model)?;
        Ok(Self { session })
    }

    /// Loads the `model.context.onnx` of `cargo trtbench tune --for ort`. Nothing else changes.
    pub fn tuned(model: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { session: tuned::open(model.as_ref())? })
    }

    pub fn read(&mut self, png: &[u8]) -> Result<Reading> {
        let picture = image::load_from_memory(png).context("it is no PNG picture")?.into_luma8();
        let cells = cells(&picture);
        ensure!(!cells.is_empty(), "the picture is blank");

        let pixels =
            cells.iter().flat_map(|cell| cell.iter().map(|&grey| 1.0 - f32::from(grey) / 255.0));
        let shape = [cells.len(), 1, SIDE as usize, SIDE as usize];
        let input = Tensor::from_array((shape, pixels.collect::<Vec<_>>()))?;
        let outputs = self.session.run(ort::inputs![input])?;

        let (_, scores) = outputs[0].try_extract_tensor::<f32>()?;
        let (digits, confidence) = scores.chunks(CLASSES).map(best).unzip();
        Ok(Reading { digits, confidence })
    }
}

/// Cuts the picture at its blank columns, and scales a square around each digit for the model.
fn cells(picture: &GrayImage) -> Vec<GrayImage> {
    let (width, height) = picture.dimensions();
    let inked: Vec<u32> =
        (0..width).filter(|&x| (0..height).any(|y| picture[(x, y)][0] < INK)).collect();
    let cell = |columns: &[u32]| {
        let middle = columns[columns.len() / 2];
        let square =
            imageops::crop_imm(picture, middle.saturating_sub(height / 2), 0, height, height);
        imageops::resize(&*square, SIDE, SIDE, FilterType::Nearest)
    };
    inked.chunk_by(|left, right| left + 1 == *right).map(cell).collect()
}

/// The likeliest digit, with its probability.
fn best(scores: &[f32]) -> (char, f32) {
    let top = scores.iter().copied().fold(f32::MIN, f32::max);
    let digit =
        ('0'..='9').zip(scores).find(|(_, score)| **score == top).map_or('?', |(digit, _)| digit);
    (digit, 1.0 / scores.iter().map(|score| (score - top).exp()).sum::<f32>())
}
