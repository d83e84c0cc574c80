//! A TensorRT plan with fixed shapes, loaded as an application would load it.

use std::error::Error;
use std::ffi::c_void;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use cudarc::driver::result;
use trtx::{DynamicShapesKernelSpecializationStrategy, ExecutionContext, Logger, Runtime};

pub struct Plan(ExecutionContext<'static>);

impl Plan {
    /// Loads it into the current context for the life of the process, with zeros as its inputs.
    pub fn load(path: &Path) -> Result<Self, Box<dyn Error>> {
        trtx::dynamically_load_tensorrt(Some("libtensorrt_rtx.so.1"))?;
        let runtime = Box::leak(Box::new(Runtime::new(Box::leak(Box::new(Logger::stderr()?)))?));
        let engine = Box::leak(Box::new(runtime.deserialize_cuda_engine(&std::fs::read(path)?)?));
        let mut config = engine.create_runtime_config()?;
        config.set_dynamic_shapes_kernel_specialization_strategy(
            DynamicShapesKernelSpecializationStrategy::kEAGER,
        );
        // Its kernels are kept beside it, as trtbench keeps them in its cache.
        let (cache, kernels) =
            (Arc::new(config.create_runtime_cache()?), path.with_extension("kernels"));
        let warm = std::fs::read(&kernels).is_ok_and(|bytes| cache.deserialize(&bytes).is_ok());
        config.set_runtime_cache(Arc::clone(&cache))?;
        let mut context = engine.create_execution_context_with_config(Rc::new(config))?;
        if !warm {
            std::fs::write(kernels, &*cache.serialize()?)?;
        }
        for name in engine.io_tensor_names()? {
            let bytes = 8 * usize::try_from(engine.tensor_shape(&name)?.iter().product::<i64>())?;
            // SAFETY: eight bytes an element are enough for any type, and the memory is never freed.
            unsafe {
                let address = result::malloc_sync(bytes)?;
                result::memset_d8_sync(address, 0, bytes)?;
                context.set_tensor_address(&name, address as *mut c_void)?;
            }
        }
        Ok(Self(context))
    }

    /// # Safety
    ///
    /// `stream` must be a stream of the context that the plan was loaded into.
    pub unsafe fn queue(&mut self, stream: *mut c_void) -> Result<(), Box<dyn Error>> {
        // SAFETY: every tensor has its address.
        Ok(unsafe { self.0.enqueue_v3(stream) }?)
    }
}
