//! The inference libraries that are recognised, and what tells their versions.

use std::path::Path;

use trtbench_protocol::files;
use trtbench_protocol::library::VersionForm;

pub const ONNX_RUNTIME: &str = "onnxruntime";

pub struct Library {
    /// The library's name in the results.
    pub name: &'static str,
    /// The usual name of its file, without `lib`, `.so` and any version.
    stem: &'static str,
    /// The function that gives its version. The function also identifies a renamed file.
    pub function: Option<(&'static str, VersionForm)>,
}

const fn library(
    name: &'static str,
    stem: &'static str,
    function: &'static str,
    form: VersionForm,
) -> Library {
    Library { name, stem, function: Some((function, form)) }
}

/// Where libraries share a function, a renamed file counts as the first of them.
pub static ALL: [Library; 12] = [
    library(ONNX_RUNTIME, "onnxruntime", "OrtGetApiBase", VersionForm::OnnxRuntime),
    library("tensorrt", "nvinfer", "getInferLibVersion", VersionForm::Number),
    library("tensorrt-lean", "nvinfer_lean", "getInferLibVersion", VersionForm::Number),
    library("tensorrt-rtx", "tensorrt_rtx", "getInferLibVersion", VersionForm::Number),
    library("cudnn", "cudnn", "cudnnGetVersion", VersionForm::Number),
    library("cublas", "cublas", "cublasGetProperty", VersionForm::Parts),
    library("cublas", "cublasLt", "cublasLtGetVersion", VersionForm::Number),
    library("cudart", "cudart", "cudaRuntimeGetVersion", VersionForm::CudaRuntime),
    library("openvino", "openvino", "get_openvino_version", VersionForm::OpenVino),
    library("tensorflow", "tensorflow", "TF_Version", VersionForm::Text),
    library("tensorflow-lite", "tensorflowlite_c", "TfLiteVersion", VersionForm::Text),
    Library { name: "libtorch", stem: "torch_cpu", function: None },
];

impl Library {
    /// The library that usually has this file name. A wheel may add a hash after a dot or a dash.
    pub fn by_file_name(file: &Path) -> Option<&'static Self> {
        let name = files::name(file);
        let stem = name.strip_prefix("lib")?.split(['.', '-']).next()?;
        ALL.iter().find(|library| library.stem == stem)
    }

    pub fn function_name(&self) -> Option<&'static str> {
        self.function.map(|(name, _)| name)
    }

    /// The version that the library's installation states, without asking the library itself.
    pub fn stated_version(&self, file: &Path) -> Option<String> {
        if self.function.is_none() {
            return libtorch_version(file.parent()?.parent()?);
        }
        // A single number is the version of the binary interface, which many releases share.
        let name = files::name(file);
        let (_, version) = name.split_once(".so.")?;
        version.contains('.').then(|| version.to_owned())
    }
}

/// PyTorch's archives of libtorch have `build-version`, and its wheels only the file for CMake.
fn libtorch_version(installation: &Path) -> Option<String> {
    let read = |name: &str| std::fs::read_to_string(installation.join(name)).ok();
    if let Some(version) = read("build-version") {
        return Some(version.trim().to_owned());
    }
    let cmake = read("share/cmake/Torch/TorchConfigVersion.cmake")?;
    let (_, rest) = cmake.split_once("PACKAGE_VERSION \"")?;
    Some(rest.split('"').next()?.to_owned())
}

/// What the build information of ONNX Runtime says of its version. That text is all that remains
/// of it in a program without symbols.
pub fn onnx_runtime_in_program(program: &[u8]) -> Option<String> {
    let start = memchr::memmem::find(program, b"ORT Build Info: git-")?;
    let text = String::from_utf8_lossy(program[start..].split(|&byte| byte == 0).next()?);
    let field = |name: &str| text.split_once(name)?.1.split(',').next();
    match field("git-branch=rel-") {
        Some(version) => Some(version.to_owned()),
        None => Some(format!("unknown (commit {})", field("git-commit-id=")?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stated(file: &Path) -> Option<(&'static str, Option<String>)> {
        Library::by_file_name(file).map(|library| (library.name, library.stated_version(file)))
    }

    #[test]
    fn a_file_name_gives_the_library_and_only_a_whole_version() {
        let of = |name: &str| stated(Path::new(name));
        assert_eq!(of("libonnxruntime.so.1.22.0"), Some((ONNX_RUNTIME, Some("1.22.0".into()))));
        assert_eq!(of("libcudart.faf08d9a.so.13"), Some(("cudart", None)));
        assert_eq!(of("libonnxruntime_providers_cuda.so"), None);
    }

    #[test]
    fn libtorch_has_its_version_in_its_installation() {
        let folder = tempfile::tempdir().unwrap();
        let version = || stated(&folder.path().join("lib/libtorch_cpu.so")).unwrap().1;
        assert_eq!(version(), None);
        let cmake = folder.path().join("share/cmake/Torch/TorchConfigVersion.cmake");
        files::write(&cmake, "set(PACKAGE_VERSION \"2.11.0\")\n").unwrap();
        assert_eq!(version().unwrap(), "2.11.0");
        files::write(&folder.path().join("build-version"), "2.11.0+cpu\n").unwrap();
        assert_eq!(version().unwrap(), "2.11.0+cpu");
    }

    #[test]
    fn build_information_gives_a_release_or_a_commit() {
        let of = |branch: &str| {
            let text = format!("x\0ORT Build Info: git-branch={branch}, git-commit-id=a83f, b\0");
            onnx_runtime_in_program(text.as_bytes()).unwrap()
        };
        assert_eq!([of("rel-1.22.0"), of("HEAD")], ["1.22.0", "unknown (commit a83f)"]);
    }
}
