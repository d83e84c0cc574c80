//! A TensorRT plan with fixed shapes, loaded as an application would load it.

use std::error::Error;
use std::ffi::c_void;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use cudarc::driver::result;
use trtx::{DynamicShapesKernelSpecializationStrategy, ExecutionContext, Logger, Runtime};

/// The execution context of a loaded plan, with a buffer for each input and output.
pub struct Plan(ExecutionContext<'static>);

impl Plan {
    /// Loads a plan into the current context for the life of the process. Its inputs are zeros.
    pub fn load(path: &Path) -> Result<Self, Box<dyn Error>> {
        trtx::dynamically_load_tensorrt(Some("libtensorrt_rtx.so.1"))?;
        // Each of these borrows the one before it, so they are leaked to outlive the context.
        let logger = Box::leak(Box::new(Logger::stderr()?));
        let runtime = Box::leak(Box::new(Runtime::new(logger)?));
        let engine = Box::leak(Box::new(runtime.deserialize_cuda_engine(&std::fs::read(path)?)?));

        let mut config = engine.create_runtime_config()?;
        config.set_dynamic_shapes_kernel_specialization_strategy(
            DynamicShapesKernelSpecializationStrategy::kEAGER,
        );
        // The compiled kernels are saved beside the plan, as trtbench saves them in its cache.
        let kernels_file = path.with_extension("kernels");
        let cache = Arc::new(config.create_runtime_cache()?);
        let has_saved_kernels = match std::fs::read(&kernels_file) {
            Ok(saved) => cache.deserialize(&saved).is_ok(),
            Err(_) => false,
        };
        config.set_runtime_cache(Arc::clone(&cache))?;
        let mut context = engine.create_execution_context_with_config(Rc::new(config))?;
        if !has_saved_kernels {
            std::fs::write(kernels_file, &*cache.serialize()?)?;
        }

        for name in engine.io_tensor_names()? {
            let elements: i64 = engine.tensor_shape(&name)?.iter().product();
            let bytes = 8 * usize::try_from(elements)?;
            // SAFETY: eight bytes an element are enough for any type, and the memory is never freed.
            unsafe {
                let address = result::malloc_sync(bytes)?;
                result::memset_d8_sync(address, 0, bytes)?;
                context.set_tensor_address(&name, address as *mut c_void)?;
            }
        }
        Ok(Self(context))
    }

    /// Queues one inference.
    ///
    /// # Safety
    ///
    /// `stream` must be a stream of the context that the plan was loaded into.
    pub unsafe fn queue(&mut self, stream: *mut c_void) -> Result<(), Box<dyn Error>> {
        // SAFETY: `load` gave every input and output an address.
        Ok(unsafe { self.0.enqueue_v3(stream) }?)
    }
}
