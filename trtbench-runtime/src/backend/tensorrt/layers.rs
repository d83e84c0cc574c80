//! Finds which nodes of a captured CUDA graph belong to each layer of a TensorRT engine.

use trtbench_protocol::error::Result;
use trtbench_protocol::record::Layer;
use trtx::interfaces::ReportLayerTime;
use trtx::{CudaEngine, ExecutionContext, LayerInformationFormat};

use crate::backend::inspector;
use crate::gpu::{Graph, Stream};

/// A profiler that discards TensorRT's layer times.
///
/// Attaching any profiler makes TensorRT record an event before and after each layer. The events
/// slow the layers down, so only their positions in the graph are used.
struct SilentProfiler;

impl ReportLayerTime for SilentProfiler {
    fn report_layer_time(&self, _: &str, _: f32) {}
}

/// The engine's layers, each with the number of nodes that it adds to a captured graph.
pub fn layers(
    engine: &CudaEngine,
    context: &mut ExecutionContext,
    stream: &Stream,
) -> Result<Vec<(Layer, usize)>> {
    let layers_json =
        engine.create_engine_inspector()?.engine_information(LayerInformationFormat::kJSON)?;
    context.set_profiler(Box::new(SilentProfiler))?;
    context.set_enqueue_emits_profile(false);
    let mut enqueue = || -> Result<()> {
        // SAFETY: The stream is borrowed, and every tensor was given an address when it was bound.
        unsafe { context.enqueue_v3(stream.raw()) }?;
        Ok(())
    };
    enqueue()?;
    stream.synchronize()?;
    let node_counts = Graph::capture(stream, enqueue)?.nodes_per_event_pair()?;
    inspector::layers(&layers_json, node_counts)
}
