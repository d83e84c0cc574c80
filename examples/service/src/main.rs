//! Answers each line of its input, the path of a picture, with the digits in that picture.

use anyhow::{Context, Result};
use meter::Reader;

fn main() -> Result<()> {
    let model = std::env::args().nth(1).context("usage: meter MODEL.onnx")?;
    let is_tuned = model.ends_with(".context.onnx");
    let mut reader = if is_tuned { Reader::tuned(model)? } else { Reader::new(model)? };
    for path in std::io::stdin().lines() {
        match std::fs::read(path?).map_err(Into::into).and_then(|png| reader.read(&png)) {
            Ok(reading) => println!("{}", reading.digits),
            Err(error) => println!("error: {error}"),
        }
    }
    Ok(())
}
