//! Calls the parts of ONNX Runtime's C API that `ort` does not wrap, or wraps only behind features
//! that would change how an application links.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};

use ort::device::Device;
use ort::environment::Environment;
use ort::session::builder::SessionBuilder;
use ort::session::{IoBinding, RunOptions, Session};
use ort::sys::{OrtDeviceMemoryType, OrtMemoryInfo, OrtMemoryInfoDeviceType, OrtStatusPtr};
use ort::{AsPointer, api};
use serde::{Deserialize, Serialize};
use trtbench_protocol::error::Result;
use trtbench_protocol::sets::TensorRole;

/// The options of an execution provider, by name.
pub type Options = BTreeMap<String, String>;

fn check(status: OrtStatusPtr) -> Result<()> {
    // SAFETY: Every caller passes a status that ONNX Runtime has just returned and nothing else owns.
    Ok(unsafe { ort::Error::result_from_status(status) }?)
}

/// Calls `call` with the options as C arrays: the keys, the values and the length of both.
fn with_c_options(
    options: &Options,
    call: impl FnOnce(*const *const c_char, *const *const c_char, usize) -> OrtStatusPtr,
) -> Result<()> {
    let keys = c_strings(options.keys())?;
    let values = c_strings(options.values())?;
    let key_pointers: Vec<_> = keys.iter().map(|key| key.as_ptr()).collect();
    let value_pointers: Vec<_> = values.iter().map(|value| value.as_ptr()).collect();
    check(call(key_pointers.as_ptr(), value_pointers.as_ptr(), options.len()))
}

fn c_strings<'a>(texts: impl Iterator<Item = &'a String>) -> Result<Vec<CString>> {
    texts.map(|text| Ok(CString::new(text.as_str())?)).collect()
}

/// Adds the CUDA execution provider to a session that is being built.
pub fn append_cuda(builder: &mut SessionBuilder, options: &Options) -> Result<()> {
    let update = api().UpdateCUDAProviderOptions;
    let append = api().SessionOptionsAppendExecutionProvider_CUDA_V2;
    let mut handle = null_mut();
    // SAFETY: The handle is used only between its creation and its release, both of which happen
    // here. The builder keeps its own copy of the options.
    unsafe {
        check((api().CreateCUDAProviderOptions)(&mut handle))?;
        let updated =
            with_c_options(options, |keys, values, count| update(handle, keys, values, count));
        let appended = updated.and_then(|()| check(append(builder.ptr_mut(), handle)));
        (api().ReleaseCUDAProviderOptions)(handle);
        appended
    }
}

/// Adds the TensorRT execution provider to a session that is being built.
pub fn append_tensorrt(builder: &mut SessionBuilder, options: &Options) -> Result<()> {
    let update = api().UpdateTensorRTProviderOptions;
    let append = api().SessionOptionsAppendExecutionProvider_TensorRT_V2;
    let mut handle = null_mut();
    // SAFETY: The handle is used only between its creation and its release, both of which happen
    // here. The builder keeps its own copy of the options.
    unsafe {
        check((api().CreateTensorRTProviderOptions)(&mut handle))?;
        let updated =
            with_c_options(options, |keys, values, count| update(handle, keys, values, count));
        let appended = updated.and_then(|()| check(append(builder.ptr_mut(), handle)));
        (api().ReleaseTensorRTProviderOptions)(handle);
        appended
    }
}

/// Adds the OpenVINO execution provider to a session that is being built.
pub fn append_openvino(builder: &mut SessionBuilder, options: &Options) -> Result<()> {
    let append = api().SessionOptionsAppendExecutionProvider_OpenVINO_V2;
    // SAFETY: The builder is borrowed, and both arrays hold `count` C strings.
    with_c_options(options, |keys, values, count| unsafe {
        append(builder.ptr_mut(), keys, values, count)
    })
}

/// Adds a plugin provider, by one of its devices, to a session that is being built.
pub fn append_device(
    builder: &mut SessionBuilder,
    environment: &Environment,
    device: &Device,
    options: &Options,
) -> Result<()> {
    let append = api().SessionOptionsAppendExecutionProvider_V2;
    // SAFETY: The builder, the environment and its device are borrowed, and both arrays hold `count`
    // C strings.
    with_c_options(options, |keys, values, count| unsafe {
        let environment = environment.ptr().cast_mut();
        append(builder.ptr_mut(), environment, &device.ptr(), 1, keys, values, count)
    })
}

/// Runs a session whose outputs were all bound in advance. Unlike `ort`'s own method, this function
/// allocates nothing.
pub fn run(session: &mut Session, options: &RunOptions, binding: &IoBinding) -> Result<()> {
    // SAFETY: The session, the options and the binding are borrowed, and the binding was created by
    // this session.
    check(unsafe { (api().RunWithBinding)(session.ptr_mut(), options.ptr(), binding.ptr()) })
}

/// For each input or for each output, whether the session wants it in GPU memory.
pub fn on_gpu(session: &Session, side: TensorRole) -> Result<Vec<bool>> {
    let (get_memory_infos, count) = match side {
        TensorRole::Input => (api().SessionGetMemoryInfoForInputs, session.inputs().len()),
        TensorRole::Output => (api().SessionGetMemoryInfoForOutputs, session.outputs().len()),
    };
    let mut infos: Vec<*const OrtMemoryInfo> = vec![null(); count];
    // SAFETY: The session is borrowed, and the list has room for `count` pointers.
    check(unsafe { get_memory_infos(session.ptr(), infos.as_mut_ptr(), count) })?;
    // SAFETY: Each pointer is null or points to an object that the borrowed session owns.
    Ok(infos.into_iter().map(|info| unsafe { is_gpu_memory(info) }).collect())
}

/// Whether `info` describes the GPU's own memory.
///
/// # Safety
///
/// `info` must be null or point to a live `OrtMemoryInfo`.
unsafe fn is_gpu_memory(info: *const OrtMemoryInfo) -> bool {
    if info.is_null() {
        return false;
    }
    let mut device = OrtMemoryInfoDeviceType::OrtMemoryInfoDeviceType_CPU;
    // SAFETY: The caller guarantees that `info` is live, and the output pointer is to a live local.
    let memory_type = unsafe {
        (api().MemoryInfoGetDeviceType)(info, &mut device);
        (api().MemoryInfoGetDeviceMemType)(info)
    };
    // ONNX Runtime also gives the GPU as the device of pinned host memory, which a node on the CPU
    // reads. Only the memory type tells the two apart.
    device == OrtMemoryInfoDeviceType::OrtMemoryInfoDeviceType_GPU
        && memory_type == OrtDeviceMemoryType::OrtDeviceMemoryType_DEFAULT
}

/// A node of the optimised graph, and the execution provider that runs it.
#[derive(Serialize, Deserialize)]
pub struct AssignedNode {
    pub provider: String,
    pub name: String,
    pub op: String,
}

/// Lists which provider took each node. The session must have been configured to record that.
pub fn assignments(session: &Session) -> Result<Vec<AssignedNode>> {
    let mut assigned = Vec::new();
    let mut subgraphs = null();
    let mut subgraph_count = 0;
    // SAFETY: The borrowed session owns every list and string that these calls return, and each
    // list is read only up to the length that was returned with it.
    unsafe {
        let get_subgraphs = api().Session_GetEpGraphAssignmentInfo;
        check(get_subgraphs(session.ptr(), &mut subgraphs, &mut subgraph_count))?;
        for subgraph_index in 0..subgraph_count {
            let subgraph = *subgraphs.add(subgraph_index);
            let mut nodes = null();
            let mut node_count = 0;
            check((api().EpAssignedSubgraph_GetNodes)(subgraph, &mut nodes, &mut node_count))?;
            for node_index in 0..node_count {
                let node = *nodes.add(node_index);
                assigned.push(AssignedNode {
                    provider: read_text(|out| (api().EpAssignedSubgraph_GetEpName)(subgraph, out))?,
                    name: read_text(|out| (api().EpAssignedNode_GetName)(node, out))?,
                    op: read_text(|out| (api().EpAssignedNode_GetOperatorType)(node, out))?,
                });
            }
        }
    }
    Ok(assigned)
}

/// Copies the string that `get` returns through its output pointer.
///
/// # Safety
///
/// If `get` succeeds, it must have stored a pointer to a live C string.
unsafe fn read_text(get: impl FnOnce(*mut *const c_char) -> OrtStatusPtr) -> Result<String> {
    let mut text = null();
    check(get(&mut text))?;
    // SAFETY: `get` has succeeded, so the caller guarantees that `text` is a live C string.
    Ok(unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}
