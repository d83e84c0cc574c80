//! Captures work into a CUDA graph, replays the graph, and inspects or shortens it.

use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::time::SystemTime;

use trtbench_protocol::error::{Result, bail, catching};

use super::capture_watcher::CaptureWatcher;
use super::driver::check;
use super::event::CudaEvent;
use super::stream::Stream;
use super::sys::{self, CUgraphNode, CUgraphNodeType as NodeType};

/// A captured CUDA graph, and the executable that replays it.
pub struct Graph {
    graph: sys::CUgraph,
    executable: sys::CUgraphExec,
}

impl Graph {
    /// Records what `work` queues on `stream`, without running it.
    pub fn capture(stream: &Stream, work: impl FnOnce() -> Result<()>) -> Result<Self> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: The stream is borrowed, so its handle is valid.
        let status = unsafe { sys::cuStreamBeginCapture_v2(stream.0, mode) };
        check(status, "starting to capture a graph")?;
        // The capture must end even if `work` fails or panics, or the stream would stay unusable.
        let outcome = catching(work);
        let mut captured = Self { graph: null_mut(), executable: null_mut() };
        // SAFETY: The stream is capturing, and the pointer is to a field of a live local.
        let status = unsafe { sys::cuStreamEndCapture(stream.0, &mut captured.graph) };
        check(status, "capturing a graph")?;
        outcome?;
        captured.instantiate()?;
        Ok(captured)
    }

    /// Captures `work`, and returns for each node a time just after the node was queued.
    ///
    /// The times come from a thread that polls the capture and can be late. So capture a few times,
    /// and take the earliest result for each node.
    pub fn capture_times(
        stream: &Stream,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<Vec<SystemTime>> {
        let watcher = CaptureWatcher::new(stream)?;
        let mut seen_nodes = Vec::new();
        let graph = Self::capture(stream, || {
            seen_nodes = watcher.watch(work)?;
            Ok(())
        })?;
        // A node that the watcher missed was queued no later than the next node, so go backwards.
        let mut times = Vec::new();
        let mut time = SystemTime::now();
        for node in graph.nodes()?.into_iter().rev() {
            if let Some(seen) = seen_nodes.iter().find(|seen| seen.handle == node as usize) {
                time = time.min(seen.time);
            }
            times.push(time);
        }
        times.reverse();
        Ok(times)
    }

    /// Replaces the executable with one that is made from the graph as it stands.
    fn instantiate(&mut self) -> Result<()> {
        let previous = std::mem::replace(&mut self.executable, null_mut());
        // SAFETY: This value owned the previous executable, and the driver only returns an error
        // for a null one.
        unsafe { sys::cuGraphExecDestroy(previous) };
        // SAFETY: The graph handle is valid, and the pointer is to a field of `self`.
        let status =
            unsafe { sys::cuGraphInstantiateWithFlags(&mut self.executable, self.graph, 0) };
        check(status, "instantiating a graph")
    }

    /// Queues one replay of the graph on `stream`.
    pub fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: The graph and the stream are borrowed, so both handles are valid.
        check(unsafe { sys::cuGraphLaunch(self.executable, stream.0) }, "launching a graph")
    }

    /// The graph's nodes, in the order in which they were queued.
    fn nodes(&self) -> Result<Vec<CUgraphNode>> {
        let mut count = 0;
        // SAFETY: The graph handle is valid, and with a null list the driver writes only the count.
        let status = unsafe { sys::cuGraphGetNodes(self.graph, null_mut(), &mut count) };
        check(status, "reading a graph")?;
        let mut nodes = vec![null_mut(); count];
        if count > 0 {
            // SAFETY: The graph handle is valid, and the list has room for `count` nodes.
            let status =
                unsafe { sys::cuGraphGetNodes(self.graph, nodes.as_mut_ptr(), &mut count) };
            check(status, "reading a graph")?;
        }
        Ok(nodes)
    }

    /// For each node in order, whether it has the type `wanted`.
    fn node_type_mask(&self, wanted: NodeType) -> Result<Vec<bool>> {
        let mut mask = Vec::new();
        for node in self.nodes()? {
            let mut node_type = NodeType(0);
            // SAFETY: The node belongs to this graph, and the pointer is to a live local.
            let status = unsafe { sys::cuGraphNodeGetType(node, &mut node_type) };
            check(status, "reading a graph")?;
            mask.push(node_type == wanted);
        }
        Ok(mask)
    }

    fn has_node_of_type(&self, wanted: NodeType) -> Result<bool> {
        Ok(self.node_type_mask(wanted)?.contains(&true))
    }

    pub fn node_count(&self) -> Result<usize> {
        Ok(self.nodes()?.len())
    }

    /// Whether a replay would call back into host code.
    pub fn calls_host(&self) -> Result<bool> {
        self.has_node_of_type(NodeType::CU_GRAPH_NODE_TYPE_HOST)
    }

    /// Whether the graph copies from pageable host memory.
    ///
    /// A replay reads the same address again, although the library may only have had a local
    /// variable there. ONNX Runtime's `GatherND` is an example.
    pub fn reads_pageable_memory(&self) -> Result<bool> {
        let nodes = self.nodes()?;
        let copy_mask = self.node_type_mask(NodeType::CU_GRAPH_NODE_TYPE_MEMCPY)?;
        for (node, is_copy) in nodes.into_iter().zip(copy_mask) {
            if is_copy
                && let Some(source) = self.possible_host_source(node)?
                && is_pageable(source)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The address that a copy node of this graph reads, if that address may be in host memory.
    fn possible_host_source(&self, copy_node: CUgraphNode) -> Result<Option<u64>> {
        let mut parameters = MaybeUninit::<sys::CUDA_MEMCPY3D>::zeroed();
        // SAFETY: The node is a copy node of this graph, and the pointer is to a live local.
        let status = unsafe { sys::cuGraphMemcpyNodeGetParams(copy_node, parameters.as_mut_ptr()) };
        check(status, "reading a graph")?;
        let parameters = parameters.as_ptr();
        // SAFETY: The driver has filled in the parameters, and only their source fields are read.
        let source = unsafe {
            match (*parameters).srcMemoryType {
                sys::CUmemorytype::CU_MEMORYTYPE_HOST => Some((*parameters).srcHost as u64),
                sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED => Some((*parameters).srcDevice),
                _ => None,
            }
        };
        Ok(source)
    }

    /// For each pair of event-record nodes, the number of other nodes between the end of the
    /// previous pair and the end of this pair.
    pub fn nodes_per_event_pair(&self) -> Result<Vec<usize>> {
        let event_mask = self.node_type_mask(NodeType::CU_GRAPH_NODE_TYPE_EVENT_RECORD)?;
        let between_events = event_mask.split(|&is_event| is_event);
        let counts: Vec<usize> = between_events.map(<[bool]>::len).collect();
        let (pairs, _after_last_pair) = counts.as_chunks();
        Ok(pairs.iter().map(|[before, inside]| before + inside).collect())
    }

    /// Whether [`truncate`](Self::truncate) works. CUDA lets no node be removed from a graph that
    /// allocates memory.
    pub fn can_be_cut(&self) -> Result<bool> {
        Ok(!self.has_node_of_type(NodeType::CU_GRAPH_NODE_TYPE_MEM_ALLOC)?)
    }

    /// Makes later replays run only the first `count` nodes. A node never depends on a later node,
    /// so the remaining graph is complete.
    pub fn truncate(&mut self, count: usize) -> Result<()> {
        for node in self.nodes()?.into_iter().skip(count).rev() {
            // SAFETY: The node belongs to this graph, and the executable keeps its own copy of it.
            check(unsafe { sys::cuGraphDestroyNode(node) }, "removing a node from a graph")?;
        }
        self.instantiate()
    }

    /// Makes later replays record `event` once the last of the first `count` nodes has run. No node
    /// waits for the event, which must outlive the replays.
    pub fn record_after(&mut self, count: usize, event: &CudaEvent) -> Result<()> {
        let nodes = self.nodes()?;
        let Some(last) = nodes.get(..count).and_then(<[_]>::last) else {
            bail!("the engine queues other work each time that it is captured");
        };
        let mut added = null_mut();
        // SAFETY: The graph and the event are borrowed, `last` is one node of this graph, and the
        // driver writes to a live local.
        let status =
            unsafe { sys::cuGraphAddEventRecordNode(&mut added, self.graph, last, 1, event.0) };
        check(status, "adding an event to a graph")?;
        self.instantiate()
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: This value owns both handles, and the driver only returns an error for a null one.
        unsafe {
            sys::cuGraphExecDestroy(self.executable);
            sys::cuGraphDestroy(self.graph);
        }
    }
}

/// Whether `address` is in ordinary host memory, which the driver knows nothing about.
fn is_pageable(address: u64) -> bool {
    let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    let mut memory_type = 0_u32;
    // SAFETY: The attribute is 32 bits wide, and the driver only returns an error for an address
    // that it does not know.
    let status =
        unsafe { sys::cuPointerGetAttribute((&raw mut memory_type).cast(), attribute, address) };
    status != sys::CUresult::CUDA_SUCCESS || memory_type == 0
}
