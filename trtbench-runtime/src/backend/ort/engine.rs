//! Runs a session with its inputs and outputs bound, so that a run copies and allocates nothing.

use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ort::memory::{AllocationDevice, Allocator, AllocatorType, MemoryInfo, MemoryType};
use ort::session::{IoBinding, RunOptions, Session};
use ort::value::{DynTensor, DynTensorValueType};
use trtbench_protocol::error::{Context, Error, Result, error};
use trtbench_protocol::job::PreparedJob;
use trtbench_protocol::record::Layer;
use trtbench_protocol::sets::TensorRole;
use trtbench_protocol::tensor::{Shape, TensorSet};
use trtbench_protocol::warning::WarningCode;

use super::layers::Profile;
use super::raw;
use super::tensors::{allocate, allocate_copy, view};
use crate::backend::interface::{Binding, Engine, Notes};
use crate::gpu::{Buffer, Graph, Stream};

const RUN_HELP: &str = "check the shapes, and give real values with --input or --range";

const MIN_PROFILED_RUNS: usize = 5;
/// The number of profiled runs is capped, because a profile holds a limited number of events.
const MAX_PROFILED_RUNS: usize = 25;
/// How long profiling goes on once it has the minimum of runs, so that a slow model ends soon.
const PROFILING_BUDGET: Duration = Duration::from_secs(1);

/// A loaded ONNX Runtime session with its buffers.
///
/// The order of the fields matters. The buffers must be dropped before the tensors that they point
/// into, and the tensors before their allocators.
pub struct OrtEngine {
    inputs: Vec<Buffer>,
    outputs: Vec<Buffer>,
    /// The outputs that the session allocated in the last run. The list is empty while the outputs
    /// are fixed.
    session_outputs: Vec<DynTensor>,
    binding: IoBinding,
    allocators: Allocators,
    output_locations: Vec<OutputLocation>,
    options: RunOptions,
    /// The session is never dropped, and lives until the worker ends. The destructor of its CUDA
    /// stream queues a callback that may end up with the last reference to the pinned allocator, and
    /// freeing that allocator inside a callback aborts the process.
    session: ManuallyDrop<Session>,
    notes: Notes,
    stream: Option<Rc<Stream>>,
}

/// The allocators of a session's inputs and outputs.
struct Allocators {
    host: Allocator,
    /// The allocator of GPU memory. A session that runs on the CPU has none, and no tensor on a GPU.
    gpu: Option<Allocator>,
}

impl Allocators {
    fn get(&self, on_gpu: bool) -> &Allocator {
        match &self.gpu {
            Some(gpu) if on_gpu => gpu,
            _ => &self.host,
        }
    }
}

/// Where the session writes one output.
struct OutputLocation {
    name: String,
    on_gpu: bool,
}

impl OrtEngine {
    /// Binds the job's first input set, and runs the session once to learn the outputs' shapes.
    pub fn new(
        session: Session,
        job: &PreparedJob,
        stream: Option<Rc<Stream>>,
        notes: Notes,
    ) -> Result<Self> {
        let mut allocators = Allocators { host: Allocator::default(), gpu: None };
        let mut options = RunOptions::new()?;
        if stream.is_some() {
            allocators.gpu = Some(gpu_allocator(&session)?);
            options.disable_device_sync()?;
        }
        let output_locations = output_locations(&session, stream.is_some())?;
        let mut engine = Self {
            inputs: Vec::new(),
            outputs: Vec::new(),
            session_outputs: Vec::new(),
            binding: session.create_binding()?,
            allocators,
            output_locations,
            options,
            session: ManuallyDrop::new(session),
            notes,
            stream,
        };
        let prepared = &job.prepared;
        engine.bind_inputs(&prepared.inputs.read(0)?)?;
        engine.enqueue().context("the first run failed").map_err(explain_first_run)?;
        engine.synchronize()?;
        if let Some(node) = &prepared.signature.data_dependent {
            engine.note_data_dependent_size(node);
        } else if engine.contradicts_inferred_shapes() {
            let reason = "ONNX Runtime infers another size for an output than it computes";
            engine.notes.no_graph = Some(reason.to_owned());
        } else if !prepared.inputs.varies {
            engine.fix_outputs()?;
        }
        Ok(engine)
    }

    /// Whether an output of the last run has another shape than ONNX Runtime inferred for it, as
    /// happens after pooling that rounds up. The session refuses a bound tensor of the real shape.
    pub fn contradicts_inferred_shapes(&self) -> bool {
        self.session.outputs().iter().zip(&self.outputs).any(|(declared, output)| {
            // An unknown rank is given as no dimensions, and an unknown size as a negative number.
            let Some(inferred) = declared.dtype().tensor_shape() else { return false };
            let real = output.shape();
            let differs =
                |(&inferred, &real): (&i64, &usize)| inferred >= 0 && inferred != real as i64;
            !inferred.is_empty()
                && (inferred.len() != real.len() || inferred.iter().zip(real).any(differs))
        })
    }

    /// Waits for the queued work, if the session runs on a GPU.
    fn synchronize(&self) -> Result<()> {
        if let Some(stream) = &self.stream {
            stream.synchronize()?;
        }
        Ok(())
    }

    fn note_data_dependent_size(&mut self, node: &str) {
        let reason = format!("the output of {node} has a size that depends on the data");
        let warning = format!("{reason}, so the time holds for these inputs only");
        self.notes.warnings.push(WarningCode::DataDependentSize.says(warning));
        self.notes.no_graph = Some(reason);
    }

    fn bind_inputs(&mut self, set: &TensorSet) -> Result<()> {
        // Each input must be allocated where the session wants it. Otherwise ONNX Runtime copies
        // the input once when it is bound, and later writes to the buffer are lost.
        let wanted_on_gpu = raw::on_gpu(&self.session, TensorRole::Input)?;
        for (name, tensor) in set {
            let index = self.session.inputs().iter().position(|input| input.name() == name);
            let on_gpu = self.stream.is_some() && index.is_some_and(|index| wanted_on_gpu[index]);
            let value = allocate_copy(self.allocators.get(on_gpu), name, tensor, on_gpu)?;
            self.binding.bind_input(name, &value)?;
            // SAFETY: The binding keeps the value alive, and is dropped after `self.inputs`.
            let buffer = unsafe { view(name, &value, on_gpu) }?;
            self.inputs.push(buffer);
        }
        Ok(())
    }

    /// Binds each output to a tensor of the shape that it had in the last run, so that later runs
    /// allocate nothing.
    fn fix_outputs(&mut self) -> Result<()> {
        self.binding.clear_outputs();
        for output in &mut self.outputs {
            let on_gpu = output.is_on_device();
            let shape = Shape(output.shape().to_vec());
            let value = allocate(self.allocators.get(on_gpu), output.dtype(), &shape)?;
            // SAFETY: The view is stored only once the binding owns the value, and the binding
            // keeps the value for as long as the view is in `self.outputs`.
            let buffer = unsafe { view(output.name(), &value, on_gpu) }?;
            self.binding.bind_output(output.name(), value)?;
            *output = buffer;
        }
        self.session_outputs.clear();
        self.notes.fixed_outputs = true;
        Ok(())
    }

    /// Runs the session, and lets it allocate the outputs.
    fn run_allocating_outputs(&mut self) -> Result<()> {
        self.outputs.clear();
        self.session_outputs.clear();
        self.binding.clear_outputs();
        for OutputLocation { name, on_gpu } in &self.output_locations {
            let memory_info = self.allocators.get(*on_gpu).memory_info();
            self.binding.bind_output_to_device(name, memory_info)?;
        }
        let mut values = self.session.run_binding_with_options(&self.binding, &self.options)?;
        for OutputLocation { name, on_gpu } in &self.output_locations {
            let value = values
                .remove(name)
                .ok_or_else(|| error!("ONNX Runtime did not return the output `{name}`"))?;
            let value = value.downcast::<DynTensorValueType>()?;
            // SAFETY: `self.session_outputs` keeps the value alive, and is emptied only after the
            // view has left `self.outputs`.
            let buffer = unsafe { view(name, &value, *on_gpu) }?;
            self.outputs.push(buffer);
            self.session_outputs.push(value);
        }
        Ok(())
    }
}

impl Engine for OrtEngine {
    fn inputs(&self) -> &[Buffer] {
        &self.inputs
    }

    fn outputs(&self) -> &[Buffer] {
        &self.outputs
    }

    fn enqueue(&mut self) -> Result<()> {
        if self.notes.fixed_outputs {
            raw::run(&mut self.session, &self.options, &self.binding)
        } else {
            self.run_allocating_outputs()
        }
    }

    fn rebind(&mut self, inputs: &[Binding]) -> Result<()> {
        let had_fixed_outputs = self.notes.fixed_outputs;
        self.notes.fixed_outputs = false;
        if had_fixed_outputs && inputs.iter().any(|binding| matches!(binding, Binding::Output(_))) {
            // Only an output that the session has allocated can be bound as an input.
            self.run_allocating_outputs()?;
            self.synchronize()?;
        }
        for (input, binding) in self.inputs.iter_mut().zip(inputs) {
            match binding {
                Binding::Same => {}
                Binding::Empty(shape) if **shape == *input.shape() => {}
                Binding::Empty(shape) => {
                    let on_gpu = input.is_on_device();
                    let value = allocate(self.allocators.get(on_gpu), input.dtype(), shape)?;
                    replace_input(&mut self.binding, input, &value, on_gpu)?;
                }
                Binding::Output(index) => {
                    let value = &self.session_outputs[*index];
                    let on_gpu = self.output_locations[*index].on_gpu;
                    replace_input(&mut self.binding, input, value, on_gpu)?;
                }
            }
        }
        Ok(())
    }

    fn layers(&mut self) -> Result<Vec<(Layer, usize)>> {
        let began = Instant::now();
        let mut runs = 0;
        let mut queue_times = Vec::new();
        while runs < MIN_PROFILED_RUNS
            || (runs < MAX_PROFILED_RUNS && began.elapsed() < PROFILING_BUDGET)
        {
            match self.stream.clone() {
                Some(stream) => queue_times.push(Graph::capture_times(&stream, || self.enqueue())?),
                None => self.enqueue()?,
            }
            runs += 1;
        }
        let profile = Profile::take(&mut self.session, runs)?;
        if self.stream.is_some() {
            Ok(profile.layers_with_node_counts(&queue_times))
        } else {
            Ok(profile.layers_with_times())
        }
    }

    fn notes(&self) -> &Notes {
        &self.notes
    }
}

fn gpu_allocator(session: &Session) -> Result<Allocator> {
    let memory_info =
        MemoryInfo::new(AllocationDevice::CUDA, 0, AllocatorType::Device, MemoryType::Default)?;
    Ok(Allocator::new(session, memory_info)?)
}

fn output_locations(session: &Session, has_gpu: bool) -> Result<Vec<OutputLocation>> {
    let wanted_on_gpu = raw::on_gpu(session, TensorRole::Output)?;
    let mut locations = Vec::new();
    for (output, wanted) in session.outputs().iter().zip(wanted_on_gpu) {
        locations
            .push(OutputLocation { name: output.name().to_owned(), on_gpu: wanted && has_gpu });
    }
    Ok(locations)
}

/// Binds `value` in place of the engine's `input`, and points the input's buffer at the value.
fn replace_input(
    binding: &mut IoBinding,
    input: &mut Buffer,
    value: &DynTensor,
    on_gpu: bool,
) -> Result<()> {
    // SAFETY: The view is stored only once the binding keeps the value alive, and the engine drops
    // its binding after its inputs.
    let buffer = unsafe { view(input.name(), value, on_gpu) }?;
    binding.bind_input(input.name(), value)?;
    *input = buffer;
    Ok(())
}

/// Adds advice to the error of a session's first run.
fn explain_first_run(error: Error) -> Error {
    let message = error.message();
    if message.contains("Failed to allocate") || message.contains("out of memory") {
        return error!(
            "the device ran out of memory: {message}";
            "use a smaller batch, or stop other processes that use the device"
        );
    }
    error.with_help(RUN_HELP)
}

/// Copies tensors into ONNX Runtime's values, in ordinary host memory.
pub fn host_values(tensors: &TensorSet) -> Result<Vec<(String, DynTensor)>> {
    let allocator = Allocator::default();
    let mut values = Vec::new();
    for (name, tensor) in tensors {
        values.push((name.clone(), allocate_copy(&allocator, name, tensor, false)?));
    }
    Ok(values)
}

/// Runs a session once on `inputs`, and returns copies of its outputs.
pub fn evaluate(session: &mut Session, inputs: &TensorSet) -> Result<TensorSet> {
    let mut outputs = TensorSet::new();
    for (name, value) in session.run(host_values(inputs)?).or_help(RUN_HELP)? {
        let value = value.downcast::<DynTensorValueType>()?;
        // SAFETY: The view is used only in this iteration, while `value` is alive.
        let buffer = unsafe { view(name, &value, false) }?;
        outputs.push((name.to_owned(), buffer.read_now()?));
    }
    Ok(outputs)
}
