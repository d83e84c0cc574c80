//! The traits that every backend implements, and the types that their methods exchange.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use trtbench_protocol::backend::{Backend, Info, Package, Versions};
use trtbench_protocol::device::{Clock, GpuInfo};
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::{Built, BuiltJob, Job, PreparedJob, Signature};
use trtbench_protocol::record::Layer;
use trtbench_protocol::tensor::Shape;
use trtbench_protocol::warning::Warning;

use crate::gpu::{Buffer, Stream};

/// The code behind one backend, which finds the backend's libraries and builds and loads engines.
pub trait Implementation: Sync {
    /// The backend's entry in the catalogue.
    fn backend(&self) -> Backend;

    /// What a client needs to know about the backend, such as the clock that times it.
    fn info(&self) -> Info {
        self.backend().info(Clock::Wall)
    }

    /// The Python wheels that hold the backend's libraries.
    fn packages(&self, gpu: Option<&GpuInfo>) -> Vec<Package> {
        (self.backend().facts().wheels)(gpu)
    }

    /// Finds the backend's libraries without opening them. The main library comes first.
    fn locate(&self, gpu: Option<&GpuInfo>) -> Result<Vec<PathBuf>>;

    /// Opens the backend's libraries, and returns their versions.
    fn open(&self, gpu: Option<&GpuInfo>) -> Result<Versions>;

    /// Builds the engine, or finds it in the cache.
    fn build(&self, job: &PreparedJob) -> Result<Built>;

    /// Loads a built engine. `stream` is `Some` for a job that runs on a GPU.
    fn load(&self, job: &BuiltJob, stream: Option<Rc<Stream>>) -> Result<Box<dyn Engine>>;

    /// Loads a built engine so that [`Engine::layers`] works, which may slow the engine down.
    fn load_to_profile(
        &self,
        job: &BuiltJob,
        stream: Option<Rc<Stream>>,
    ) -> Result<Box<dyn Engine>> {
        self.load(job, stream)
    }

    /// Reads the inputs and optimisation profiles of a prebuilt engine.
    fn inspect(&self, plan: &Path, _job: &Job) -> Result<Signature> {
        bail!(
            "`{}` cannot run the plan `{}`", self.backend(), plan.display();
            "use the backend `{}`", Backend::TensorRt
        )
    }
}

/// A loaded engine with its buffers.
pub trait Engine {
    /// The input buffers, in the model's order.
    fn inputs(&self) -> &[Buffer];

    /// The output buffers, in the model's order.
    fn outputs(&self) -> &[Buffer];

    /// Queues one inference on the GPU, or runs one on the CPU.
    fn enqueue(&mut self) -> Result<()>;

    /// Changes the inputs, given one binding for each input. No work may be running.
    ///
    /// Any buffer may move, and the output buffers are valid again only after the next inference.
    fn rebind(&mut self, inputs: &[Binding]) -> Result<()>;

    /// What the backend found out while it loaded the engine.
    fn notes(&self) -> &Notes;

    /// The engine's layers in running order. The engine must not be run afterwards.
    ///
    /// On the CPU, each layer already has its time. On a GPU, each layer is paired with the number
    /// of nodes that it adds to a captured CUDA graph.
    fn layers(&mut self) -> Result<Vec<(Layer, usize)>>;

    /// Caches the kernels that were compiled for batches of up to `max_batch` requests, so that the
    /// next load is quick.
    fn save_kernels(&self, _max_batch: usize) {}
}

/// How [`Engine::rebind`] changes one input.
pub enum Binding {
    /// The input keeps its shape and its contents.
    Same,
    /// The input gets memory of this shape, which the caller then fills.
    Empty(Shape),
    /// The input takes over the current contents of the output with this index, without a copy.
    Output(usize),
}

/// What a backend found out while it loaded an engine.
#[derive(Clone, Default)]
pub struct Notes {
    /// Whether the outputs keep their address and size from run to run.
    pub fixed_outputs: bool,
    /// The reason, if any, why replaying a CUDA graph would not do all of the engine's work.
    pub no_graph: Option<String>,
    /// The number of nodes that each of ONNX Runtime's execution providers took.
    pub providers: BTreeMap<String, usize>,
    /// The versions of the libraries that run the engine.
    pub versions: Versions,
    pub warnings: Vec<Warning>,
}
