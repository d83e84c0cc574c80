//! Reads NumPy's `.npz` files, which are zip archives of `.npy` files.

use std::io::Read;

use flate2::read::DeflateDecoder;
use rawzip::{CompressionMethod, ZipArchive};
use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::tensor::TensorSet;

use super::npy::read_npy;

/// Reads every array of an archive, in the order in which they are stored.
pub fn read_npz(file: std::fs::File) -> Result<TensorSet> {
    let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
    let archive = ZipArchive::from_file(file, &mut buffer)
        .context("this is not a .npz file")
        .or_help("save it with `numpy.savez`")?;
    let mut headers = archive.entries(&mut buffer);
    let mut tensors = TensorSet::new();
    while let Some(header) = headers.next_entry()? {
        let name = String::from_utf8_lossy(header.file_path().as_ref()).into_owned();
        let Some(name) = name.strip_suffix(".npy") else { continue };
        let member = archive.get_entry(header.wayfinder())?;
        let bytes: Box<dyn Read> = match header.compression_method() {
            CompressionMethod::STORE => Box::new(member.reader()),
            CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(member.reader())),
            _ => bail!("array `{name}` has an unknown compression"; "save it with `numpy.savez`"),
        };
        let tensor = read_npy(&mut member.verifying_reader(bytes));
        tensors.push((name.to_owned(), tensor.context(format_args!("array `{name}`"))?));
    }

    Ok(tensors)
}
