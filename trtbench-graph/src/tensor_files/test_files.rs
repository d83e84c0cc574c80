//! Builds tensor files for the tests of both NumPy formats.

/// Builds a `.npy` file of version 1.0 from the text of its header and its values.
pub fn npy(header: &str, data: &[u8]) -> Vec<u8> {
    let length = (header.len() as u16 + 1).to_le_bytes();
    [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), b"\n", data].concat()
}
