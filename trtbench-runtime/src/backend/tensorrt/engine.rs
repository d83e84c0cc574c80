//! Runs a TensorRT engine, through an execution context with a buffer for each input and output.

use std::collections::HashMap;
use std::rc::Rc;

use trtbench_protocol::backend::Versions;
use trtbench_protocol::error::{Context, Error, Result, bail, error};
use trtbench_protocol::job::{BuiltJob, Signature};
use trtbench_protocol::record::Layer;
use trtbench_protocol::tensor::{DType, Shape};
use trtx::trtx_sys::Dims64;
use trtx::{CudaEngine, ExecutionContext, TensorLocation};

use super::flavour::{self, Kernels};
use super::log::reasons;
use super::{layers, library, plan};
use crate::backend::interface::{Binding, Engine, Notes};
use crate::gpu::{Buffer, DeviceMemory, PinnedMemory, Stream};

/// A loaded TensorRT engine.
///
/// The order of the fields matters. The context must be dropped before its engine, and both before
/// the stream.
pub struct TrtEngine {
    inputs: Vec<Buffer>,
    outputs: Vec<Buffer>,
    kernels: Kernels,
    context: ExecutionContext<'static>,
    engine: CudaEngine<'static>,
    /// The memory behind each input and output, by the tensor's name.
    memory: HashMap<String, Allocation>,
    signature: Signature,
    /// Whether the inputs have changed shape since the outputs were bound.
    outputs_are_stale: bool,
    notes: Notes,
    stream: Rc<Stream>,
}

/// The memory of one tensor, which may be larger than the tensor's current shape needs.
struct Allocation {
    storage: Storage,
    bytes: usize,
}

enum Storage {
    Device(DeviceMemory),
    Host(PinnedMemory),
}

impl Allocation {
    fn new(stream: &Stream, bytes: usize, on_device: bool) -> Result<Self> {
        let storage = if on_device {
            Storage::Device(DeviceMemory::new(stream, bytes)?)
        } else {
            Storage::Host(PinnedMemory::holding(stream, &vec![0; bytes])?)
        };
        Ok(Self { storage, bytes })
    }

    fn address(&self) -> u64 {
        match &self.storage {
            Storage::Device(memory) => memory.address(),
            Storage::Host(memory) => memory.address(),
        }
    }
}

impl TrtEngine {
    /// Loads the job's plan, and fills its inputs with the job's first input set.
    pub fn new(job: &BuiltJob, stream: Rc<Stream>, versions: Versions) -> Result<Self> {
        let mut engine = plan::load(&job.built.path, job)?;
        let created = flavour::context(&mut engine, job, library::version()?);
        let (context, kernels) = created.map_err(context_error)?;
        let mut loaded = Self {
            inputs: Vec::new(),
            outputs: Vec::new(),
            kernels,
            context,
            engine,
            memory: HashMap::new(),
            signature: job.prepared.signature.clone(),
            outputs_are_stale: false,
            notes: Notes { fixed_outputs: true, versions, ..Notes::default() },
            stream,
        };
        loaded.bind_inputs(job)?;
        loaded.bind_outputs()?;
        Ok(loaded)
    }

    fn bind_inputs(&mut self, job: &BuiltJob) -> Result<()> {
        let sets = &job.prepared.inputs;
        self.select_profile(sets.shapes.profile_index as i32)?;
        for (name, tensor) in sets.read(0)? {
            let dtype = plan::dtype(&self.engine, &name)?;
            if dtype != tensor.dtype {
                bail!(
                    "the engine takes `{name}` as {dtype}, not {}", tensor.dtype;
                    "export the model with that type"
                );
            }
            self.set_shape(&name, &tensor.shape)?;
            let buffer = self.bind(&name, dtype, tensor.shape)?;
            // Inputs are filled before the outputs are bound, because the values of a shape tensor
            // determine the shapes of the outputs.
            buffer.write_bytes(&tensor.data)?;
            self.inputs.push(buffer);
        }
        Ok(())
    }

    fn select_profile(&mut self, profile: i32) -> Result<()> {
        // A new context already uses the first optimisation profile.
        if profile <= 0 {
            return Ok(());
        }
        // SAFETY: `self` keeps the stream alive, and drops it only after the context.
        let selected =
            unsafe { self.context.set_optimization_profile_async(profile, self.stream.raw()) };
        if !selected {
            bail!(
                "TensorRT cannot select optimisation profile {profile} of the plan: {}",
                reasons("no reason given")
            );
        }
        Ok(())
    }

    /// Binds a buffer to each output, with the shape that follows from the current inputs.
    fn bind_outputs(&mut self) -> Result<()> {
        self.outputs = Vec::new();
        self.outputs_are_stale = false;
        for name in &self.signature.outputs.clone() {
            let Some(shape) = plan::shape(&self.context.tensor_shape(name)?) else {
                return Err(unknown_size_error(name, &self.signature));
            };
            let dtype = plan::dtype(&self.engine, name)?;
            let buffer = self.bind(name, dtype, shape)?;
            self.outputs.push(buffer);
        }
        Ok(())
    }

    fn set_shape(&mut self, name: &str, shape: &Shape) -> Result<()> {
        let dims = Dims64::from_slice(&shape.signed());
        self.context
            .set_input_shape(name, &dims)
            .map_err(|error| error!("`{name}` cannot have the shape {shape}: {}", reasons(error)))
    }

    /// Gives a tensor memory for `shape`. The tensor keeps its memory if that is large enough.
    fn bind(&mut self, name: &str, dtype: DType, shape: Shape) -> Result<Buffer> {
        let bytes = shape.bytes(dtype).context(format_args!("`{name}`"))?;
        let on_device = self.engine.tensor_location(name)? == TensorLocation::kDEVICE;
        let bytes_to_allocate = match self.memory.get(name) {
            None => Some(bytes),
            // A tensor that has grown once will grow again, and each allocation waits for the GPU.
            Some(allocation) if allocation.bytes < bytes => Some(2 * bytes),
            Some(_) => None,
        };
        if let Some(bytes) = bytes_to_allocate {
            let allocation = Allocation::new(&self.stream, bytes, on_device)?;
            self.memory.insert(name.to_owned(), allocation);
        }
        let address = self.memory[name].address();
        // SAFETY: The memory is large enough for the tensor, is on the host or the GPU as TensorRT
        // requires, and is kept until the tensor is bound again.
        unsafe {
            self.context.set_tensor_address(name, address as *mut _)?;
            Buffer::new(name, dtype, shape, address, on_device)
        }
    }

    /// Exchanges the memory of two tensors. Both must be bound again before the next inference.
    fn swap_memory(&mut self, input: &str, output: &str) {
        if let [Some(input), Some(output)] = self.memory.get_disjoint_mut([input, output]) {
            std::mem::swap(input, output);
        }
    }
}

/// Explains why TensorRT could not create an execution context.
fn context_error(error: Error) -> Error {
    let reasons = reasons(error);
    let is_out_of_memory = reasons.to_lowercase().replace(' ', "").contains("outofmemory");
    let help = if is_out_of_memory {
        "use a smaller batch, or stop other processes that use the GPU"
    } else if reasons.contains("NVIDIA_TF32_OVERRIDE") {
        "set NVIDIA_TF32_OVERRIDE as it was at the build: to 0 for a plan without TF32, and otherwise not at all"
    } else {
        "TensorRT compiles kernels at this step, so try another precision, or `ort-cuda`"
    };
    error!("TensorRT cannot create a context: {reasons}"; "{help}")
}

/// Explains why TensorRT does not know the size of the output `name` before it runs.
fn unknown_size_error(name: &str, signature: &Signature) -> Error {
    match signature.data_dependent.clone().or_else(|| signature.may_size_outputs()) {
        Some(node) => error!(
            "the size of output `{name}` depends on the data, through {node}";
            "measure the model on `ort-cuda`, or export it without that node"
        ),
        None => error!(
            "the size of output `{name}` is not known: {}", reasons("it depends on the data");
            "check that the shapes of the inputs agree with one another"
        ),
    }
}

impl Engine for TrtEngine {
    fn inputs(&self) -> &[Buffer] {
        &self.inputs
    }

    fn outputs(&self) -> &[Buffer] {
        &self.outputs
    }

    fn enqueue(&mut self) -> Result<()> {
        if self.outputs_are_stale {
            self.bind_outputs()?;
        }
        // SAFETY: `self` keeps the stream alive, and every tensor was given an address when it was bound.
        unsafe { self.context.enqueue_v3(self.stream.raw()) }
            .map_err(|error| error!("TensorRT failed to run: {}", reasons(error)))
    }

    fn rebind(&mut self, inputs: &[Binding]) -> Result<()> {
        let outputs = std::mem::take(&mut self.outputs);
        self.outputs_are_stale = true;
        self.notes.fixed_outputs = false;
        for (index, binding) in inputs.iter().enumerate() {
            let name = self.inputs[index].name().to_owned();
            let dtype = self.inputs[index].dtype();
            let shape = match binding {
                Binding::Same => continue,
                Binding::Empty(shape) => shape.clone(),
                Binding::Output(output_index) => {
                    let output = &outputs[*output_index];
                    self.swap_memory(&name, output.name());
                    Shape(output.shape().to_vec())
                }
            };
            self.set_shape(&name, &shape)?;
            self.inputs[index] = self.bind(&name, dtype, shape)?;
        }
        Ok(())
    }

    fn notes(&self) -> &Notes {
        &self.notes
    }

    fn layers(&mut self) -> Result<Vec<(Layer, usize)>> {
        layers::layers(&self.engine, &mut self.context, &self.stream)
    }

    fn save_kernels(&self, max_batch: usize) {
        self.kernels.save(max_batch);
    }
}
