//! Reads NumPy's `.npz` files, which are zip archives of `.npy` files.

use std::io::{BufReader, Read, Seek};

use trtbench_protocol::error::{Context, Result};
use trtbench_protocol::tensor::{Tensor, TensorSet};
use zip::ZipArchive;

use super::npy::read_npy;

/// Reads every array of an archive, in the order in which they are stored.
pub fn read_npz(file: impl Read + Seek) -> Result<TensorSet> {
    let mut archive = ZipArchive::new(BufReader::new(file))
        .context("this is not a .npz file")
        .or_help("save it with `numpy.savez`")?;
    let file_names: Vec<String> =
        archive.file_names_raw().map(|name| String::from_utf8_lossy(name).into_owned()).collect();
    let mut tensors = TensorSet::new();
    for (index, file_name) in file_names.iter().enumerate() {
        if let Some(name) = file_name.strip_suffix(".npy") {
            let tensor = read_array(&mut archive, index).context(format_args!("array `{name}`"))?;
            tensors.push((name.to_owned(), tensor));
        }
    }
    Ok(tensors)
}

fn read_array(archive: &mut ZipArchive<impl Read + Seek>, index: usize) -> Result<Tensor> {
    let mut member = archive.by_index(index).or_help("save the file again with `numpy.savez`")?;
    let tensor = read_npy(&mut member)?;
    // `zip` verifies the checksum only when a read meets the end of the member.
    std::io::copy(&mut member, &mut std::io::sink())?;
    Ok(tensor)
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Write};

    use zip::write::SimpleFileOptions;
    use zip::{CompressionMethod, ZipWriter};

    use super::*;
    use crate::tensor_files::test_files::npy;

    const VALUES: &[u8; 6] = b"values";

    /// An archive with the array `x` and a member that is not an array.
    fn archive(compression: CompressionMethod, zip64: bool) -> Vec<u8> {
        let options = SimpleFileOptions::default().compression_method(compression);
        let array = npy("{'descr': '|u1', 'fortran_order': False, 'shape': (6,), }", VALUES);
        let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
        writer.start_file("notes.txt", options).unwrap();
        writer.start_file("x.npy", options.large_file(zip64)).unwrap();
        writer.write_all(&array).unwrap();
        writer.finish().unwrap().into_inner()
    }

    #[test]
    fn stored_compressed_and_zip64_members_are_read() {
        let expected = vec![("x".to_owned(), Tensor::new(&[6], VALUES).unwrap())];
        for compression in [CompressionMethod::Stored, CompressionMethod::Deflated] {
            for zip64 in [false, true] {
                let tensors = read_npz(Cursor::new(archive(compression, zip64))).unwrap();
                assert_eq!(tensors, expected);
            }
        }
    }

    #[test]
    fn a_changed_value_fails_the_checksum() {
        let mut file = archive(CompressionMethod::Stored, false);
        let start = file.array_windows().position(|bytes| bytes == VALUES).unwrap();
        file[start] ^= 1;
        let error = read_npz(Cursor::new(file)).unwrap_err().to_string();
        assert!(error.contains("array `x`") && error.contains("checksum"), "{error}");
    }

    #[test]
    fn no_damaged_byte_gives_wrong_values() {
        let sound = archive(CompressionMethod::Deflated, true);
        for index in 0..sound.len() {
            for byte in 0..=u8::MAX {
                let mut file = sound.clone();
                file[index] = byte;
                for (_, tensor) in read_npz(Cursor::new(file)).unwrap_or_default() {
                    assert_eq!(&tensor.data, VALUES, "byte {index} is {byte}");
                }
            }
        }
    }
}
