//! Declares the part of CUDA's driver API that trtbench calls, under the names of `cuda.h`.
//!
//! Each function is looked up at its first call, so compiling needs no toolkit. Enums are plain
//! numbers, because a newer driver may return values that are not listed here.
#![allow(non_camel_case_types, non_snake_case, reason = "the names are the driver's")]
#![allow(clippy::too_many_arguments, reason = "the signatures are the driver's")]

use std::ffi::{c_char, c_void};
use std::sync::OnceLock;

use super::driver_library;

pub type CUdevice = i32;
pub type CUdeviceptr = u64;
pub type CUarray = *mut c_void;
pub type CUcontext = *mut c_void;
pub type CUevent = *mut c_void;
pub type CUfunction = *mut c_void;
pub type CUgraph = *mut c_void;
pub type CUgraphExec = *mut c_void;
pub type CUgraphNode = *mut c_void;
pub type CUmodule = *mut c_void;
pub type CUstream = *mut c_void;

pub const CU_MEMHOSTALLOC_DEVICEMAP: u32 = 2;

macro_rules! enums {
    ($($name:ident { $($constant:ident = $value:literal),+ $(,)? })+) => {
        $(
            #[repr(transparent)]
            #[derive(Clone, Copy, PartialEq, Eq)]
            pub struct $name(pub u32);

            impl $name {
                $(pub const $constant: Self = Self($value);)+
            }
        )+

        #[test]
        fn the_constants_are_those_of_the_published_bindings() {
            use cudarc::driver::sys as published;
            $($(assert_eq!($name::$constant.0, published::$name::$constant as u32);)+)+
            assert_eq!(CU_MEMHOSTALLOC_DEVICEMAP, published::CU_MEMHOSTALLOC_DEVICEMAP);
        }
    };
}

enums! {
    CUresult {
        CUDA_SUCCESS = 0,
        CUDA_ERROR_OUT_OF_MEMORY = 2,
        CUDA_ERROR_NOT_FOUND = 500,
        CUDA_ERROR_NOT_SUPPORTED = 801,
    }
    CUdevice_attribute {
        CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    }
    CUgraphNodeType {
        CU_GRAPH_NODE_TYPE_MEMCPY = 1,
        CU_GRAPH_NODE_TYPE_HOST = 3,
        CU_GRAPH_NODE_TYPE_EVENT_RECORD = 7,
        CU_GRAPH_NODE_TYPE_MEM_ALLOC = 10,
    }
    CUmemorytype { CU_MEMORYTYPE_HOST = 1, CU_MEMORYTYPE_DEVICE = 2, CU_MEMORYTYPE_UNIFIED = 4 }
    CUpointer_attribute { CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2 }
    CUstreamCaptureMode { CU_STREAM_CAPTURE_MODE_RELAXED = 2 }
    CUstreamWaitValue_flags { CU_STREAM_WAIT_VALUE_GEQ = 0 }
    CUstream_flags { CU_STREAM_NON_BLOCKING = 1 }
}

macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty),+ $(,)? })+) => {
        $(
            #[repr(C)]
            pub struct $name {
                $(pub $field: $type,)+
            }
        )+

        #[test]
        fn the_structs_are_laid_out_as_in_the_published_bindings() {
            use std::mem::offset_of;

            use cudarc::driver::sys as published;
            $(
                assert_eq!(size_of::<$name>(), size_of::<published::$name>());
                $(assert_eq!(offset_of!($name, $field), offset_of!(published::$name, $field));)+
            )+
        }
    };
}

structs! {
    CUuuid { bytes: [u8; 16] }
    CUDA_MEMCPY2D {
        srcXInBytes: usize, srcY: usize, srcMemoryType: CUmemorytype,
        srcHost: *const c_void, srcDevice: CUdeviceptr, srcArray: CUarray, srcPitch: usize,
        dstXInBytes: usize, dstY: usize, dstMemoryType: CUmemorytype,
        dstHost: *mut c_void, dstDevice: CUdeviceptr, dstArray: CUarray, dstPitch: usize,
        WidthInBytes: usize, Height: usize,
    }
    CUDA_MEMCPY3D {
        srcXInBytes: usize, srcY: usize, srcZ: usize, srcLOD: usize, srcMemoryType: CUmemorytype,
        srcHost: *const c_void, srcDevice: CUdeviceptr, srcArray: CUarray, reserved0: *mut c_void,
        srcPitch: usize, srcHeight: usize,
        dstXInBytes: usize, dstY: usize, dstZ: usize, dstLOD: usize, dstMemoryType: CUmemorytype,
        dstHost: *mut c_void, dstDevice: CUdeviceptr, dstArray: CUarray, reserved1: *mut c_void,
        dstPitch: usize, dstHeight: usize,
        WidthInBytes: usize, Height: usize, Depth: usize,
    }
}

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),* $(,)?);)+) => {
        $(
            /// Gives `CUDA_ERROR_NOT_FOUND` if there is no driver, or the driver lacks this function.
            ///
            /// # Safety
            ///
            /// The arguments must be as the driver's documentation demands.
            pub unsafe fn $name($($argument: $type),*) -> CUresult {
                type Function = unsafe extern "C" fn($($type),*) -> CUresult;
                static FOUND: OnceLock<Option<Function>> = OnceLock::new();
                // SAFETY: `Function` is the signature in the driver's header, and the caller
                // vouches for the arguments.
                unsafe {
                    match FOUND.get_or_init(|| driver_library::function(stringify!($name)).ok()) {
                        Some(function) => function($($argument),*),
                        None => CUresult::CUDA_ERROR_NOT_FOUND,
                    }
                }
            }
        )+

        /// Compiles only if the published bindings have each function with the same signature.
        #[cfg(test)]
        mod published_signatures {
            use std::ffi::{c_char, c_void};

            use cudarc::driver::sys::*;

            $(const _: unsafe fn($($type),*) -> CUresult = $name;)+
        }
    };
}

functions! {
    cuInit(flags: u32);
    cuDriverGetVersion(version: *mut i32);
    cuGetErrorName(status: CUresult, name: *mut *const c_char);
    cuGetErrorString(status: CUresult, text: *mut *const c_char);

    cuDeviceGet(device: *mut CUdevice, ordinal: i32);
    cuDeviceGetAttribute(value: *mut i32, attribute: CUdevice_attribute, device: CUdevice);
    cuDeviceGetCount(count: *mut i32);
    cuDeviceGetName(name: *mut c_char, length: i32, device: CUdevice);
    cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice);
    cuDevicePrimaryCtxGetState(device: CUdevice, flags: *mut u32, active: *mut i32);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);

    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxGetDevice(device: *mut CUdevice);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxSetCurrent(context: CUcontext);
    cuCtxSynchronize();

    cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
    cuStreamCreate(stream: *mut CUstream, flags: u32);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitValue32_v2(stream: CUstream, address: CUdeviceptr, value: u32, flags: u32);

    cuEventCreate(event: *mut CUevent, flags: u32);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventSynchronize(event: CUevent);

    cuGraphAddEventRecordNode(
        node: *mut CUgraphNode, graph: CUgraph,
        dependencies: *const CUgraphNode, dependency_count: usize, event: CUevent,
    );
    cuGraphDestroy(graph: CUgraph);
    cuGraphDestroyNode(node: CUgraphNode);
    cuGraphExecDestroy(executable: CUgraphExec);
    cuGraphGetNodes(graph: CUgraph, nodes: *mut CUgraphNode, count: *mut usize);
    cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
    cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
    cuGraphMemcpyNodeGetParams(node: CUgraphNode, parameters: *mut CUDA_MEMCPY3D);
    cuGraphNodeGetType(node: CUgraphNode, node_type: *mut CUgraphNodeType);

    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemFreeHost(start: *mut c_void);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemHostAlloc(start: *mut *mut c_void, bytes: usize, flags: u32);
    cuMemHostGetDevicePointer_v2(address: *mut CUdeviceptr, start: *mut c_void, flags: u32);
    cuPointerGetAttribute(value: *mut c_void, attribute: CUpointer_attribute, address: CUdeviceptr);

    cuMemcpy2DAsync_v2(copy: *const CUDA_MEMCPY2D, stream: CUstream);
    cuMemcpyDtoD_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize);
    cuMemcpyDtoH_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemcpyHtoD_v2(to: CUdeviceptr, from: *const c_void, bytes: usize);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemsetD8Async(to: CUdeviceptr, value: u8, bytes: usize, stream: CUstream);

    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleUnload(module: CUmodule);
    cuLaunchKernel(
        function: CUfunction,
        grid_x: u32, grid_y: u32, grid_z: u32,
        block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: CUstream, arguments: *mut *mut c_void, extra: *mut *mut c_void,
    );
}
