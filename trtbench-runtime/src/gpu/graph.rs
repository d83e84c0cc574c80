//! Capturing work into a CUDA graph, and replaying it.

use std::ptr::null_mut;

use cudarc::driver::sys;

use super::{Stream, check};
use crate::error::{Result, catching};

pub struct Graph {
    graph: sys::CUgraph,
    executable: sys::CUgraphExec,
}

impl Graph {
    /// Records what `work` queues on `stream`, without running it.
    pub fn capture(stream: &Stream, work: impl FnOnce() -> Result<()>) -> Result<Self> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is alive.
        check(unsafe { sys::cuStreamBeginCapture_v2(stream.0, mode) }, "starting a capture")?;
        let worked = catching(work);
        let mut this = Self { graph: null_mut(), executable: null_mut() };
        // SAFETY: the stream is capturing. This must run even after a failure, to release it.
        let ended = unsafe { sys::cuStreamEndCapture(stream.0, &mut this.graph) };
        check(ended, "capturing a graph")?;
        worked?;
        // SAFETY: the capture succeeded, so `graph` is valid.
        let status =
            unsafe { sys::cuGraphInstantiateWithFlags(&mut this.executable, this.graph, 0) };
        check(status, "instantiating a graph").map(|()| this)
    }

    pub fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are alive.
        check(unsafe { sys::cuGraphLaunch(self.executable, stream.0) }, "launching a graph")
    }

    fn nodes(&self) -> Result<Vec<sys::CUgraphNode>> {
        let mut count = 0;
        // SAFETY: a null list asks for the count alone.
        let status = unsafe { sys::cuGraphGetNodes(self.graph, null_mut(), &mut count) };
        check(status, "reading a graph")?;
        let mut nodes = vec![null_mut(); count];
        if count > 0 {
            // SAFETY: the list has room for `count` nodes.
            let status =
                unsafe { sys::cuGraphGetNodes(self.graph, nodes.as_mut_ptr(), &mut count) };
            check(status, "reading a graph")?;
        }
        Ok(nodes)
    }

    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.nodes()?.is_empty())
    }

    /// Whether a replay would call back into host code.
    pub fn calls_host(&self) -> Result<bool> {
        for node in self.nodes()? {
            // Read as a number, since a newer driver has kinds that the enum lacks.
            let mut kind = 0_u32;
            // SAFETY: the node belongs to our graph, and the enum is 32 bits wide.
            let status = unsafe { sys::cuGraphNodeGetType(node, (&raw mut kind).cast()) };
            check(status, "reading a graph")?;
            if kind == sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_HOST as u32 {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: we own both handles, and the driver answers a null one with an error.
        unsafe {
            sys::cuGraphExecDestroy(self.executable);
            sys::cuGraphDestroy(self.graph);
        }
    }
}
