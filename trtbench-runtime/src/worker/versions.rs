//! Calls the version function of an inference library. The plugin asks a fresh worker for this, so
//! that the call can neither disturb nor crash a process that measures.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute;

use libloading::Library;
use trtbench_protocol::error::{Result, bail, error};
use trtbench_protocol::library::{VersionForm, VersionFunction};
use trtbench_protocol::request::LibraryVersion;
use trtbench_protocol::system;

type Address = *const c_void;
type GetText = unsafe extern "C" fn() -> *const c_char;
type GetNumber = unsafe extern "C" fn() -> c_int;
type GetPart = unsafe extern "C" fn(c_int, *mut c_int) -> c_int;
type WriteNumber = unsafe extern "C" fn(*mut c_int) -> c_int;
type GetOrtApiBase = unsafe extern "C" fn() -> *const OrtApiBase;
type GetOpenVinoVersion = unsafe extern "C" fn() -> OpenVinoVersion;

/// The entry table of ONNX Runtime, which is the same in every release.
#[repr(C)]
struct OrtApiBase {
    get_api: Address,
    get_version_string: GetText,
}

#[repr(C)]
struct OpenVinoVersion {
    build_number: *const c_char,
    description: *const c_char,
}

pub fn read(LibraryVersion(function, form): &LibraryVersion) -> Result<String> {
    let address = address_of(function)?;
    // SAFETY: The client found the function under a name whose published signature is `form`.
    unsafe { call(address, *form) }
}

fn address_of(function: &VersionFunction) -> Result<Address> {
    match function {
        VersionFunction::Exported { file, name } => {
            // SAFETY: The benchmark has loaded this library too, and so has run its initialisers.
            let library = Box::leak(Box::new(unsafe { Library::new(file) }?));
            // SAFETY: Every symbol is an address.
            Ok(*unsafe { library.get::<Address>(name.as_str()) }?)
        }
        VersionFunction::Linked { offset } => {
            let program = std::env::current_exe()?;
            let loaded = system::loaded_code(std::process::id())?;
            let own = loaded.iter().find(|code| code.file == program);
            let own = own.ok_or_else(|| error!("the program is not among the loaded files"))?;
            Ok(std::ptr::with_exposed_provenance(usize::try_from(own.start + offset)?))
        }
    }
}

/// # Safety
///
/// `address` must be that of a function with the signature that `form` describes.
unsafe fn call(address: Address, form: VersionForm) -> Result<String> {
    // SAFETY: The caller vouches for the signature. All returned tables and strings are static.
    unsafe {
        match form {
            VersionForm::Text => text(transmute::<Address, GetText>(address)()),
            VersionForm::Number => Ok(from_number(transmute::<Address, GetNumber>(address)())),
            VersionForm::Parts => {
                let mut parts = [0; 3];
                for (index, part) in (0..).zip(&mut parts) {
                    check(transmute::<Address, GetPart>(address)(index, part))?;
                }
                Ok(parts.map(|part| part.to_string()).join("."))
            }
            VersionForm::CudaRuntime => {
                let mut number = 0;
                check(transmute::<Address, WriteNumber>(address)(&mut number))?;
                Ok(format!("{}.{}", number / 1000, number % 1000 / 10))
            }
            VersionForm::OnnxRuntime => {
                let table = transmute::<Address, GetOrtApiBase>(address)().as_ref();
                let table = table.ok_or_else(|| error!("ONNX Runtime has no entry table"))?;
                text((table.get_version_string)())
            }
            VersionForm::OpenVino => {
                // The build's number, commit and branch follow the version, each after a dash.
                let build = text(transmute::<Address, GetOpenVinoVersion>(address)().build_number)?;
                Ok(build.split('-').next().unwrap_or_default().to_owned())
            }
        }
    }
}

/// # Safety
///
/// `pointer` must be null, or point to a C string.
unsafe fn text(pointer: *const c_char) -> Result<String> {
    if pointer.is_null() {
        bail!("the library gave no version");
    }
    // SAFETY: The caller vouches for the pointer.
    Ok(unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

fn check(status: c_int) -> Result<()> {
    if status != 0 {
        bail!("the library's version function failed with status {status}");
    }
    Ok(())
}

/// Up to their releases 8, cuDNN and TensorRT gave the minor version one digit. Now it has two.
fn from_number(number: c_int) -> String {
    let per_major = if number < 10_000 { 1000 } else { 10_000 };
    format!("{}.{}.{}", number / per_major, number % per_major / 100, number % 100)
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_of_nvidias_encodings_are_read() {
        let versions = [8902, 91_900, 100_301].map(super::from_number);
        assert_eq!(versions, ["8.9.2", "9.19.0", "10.3.1"]);
    }
}
