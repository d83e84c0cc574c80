//! Prints the median nanoseconds of a gated graph replay of a plan, using nothing of trtbench.

use std::error::Error;
use std::ptr::null_mut;

use cudarc::driver::{CudaContext, result, sys};

fn main() -> Result<(), Box<dyn Error>> {
    let context = CudaContext::new(0)?;
    let owned = context.new_stream()?;
    let stream = owned.cu_stream();
    let mut plan =
        peers::Plan::load(std::env::args().nth(1).ok_or("usage: bare-replay PLAN")?.as_ref())?;
    let event = || result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT);
    let (start, end, mut times) = (event()?, event()?, Vec::new());
    // SAFETY: every handle is of this context and lives to the end, and the gate is mapped memory.
    unsafe {
        plan.queue(stream.cast())?;
        owned.synchronize()?;
        result::stream::begin_capture(
            stream,
            sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
        )?;
        plan.queue(stream.cast())?;
        let mut graph = null_mut();
        sys::cuGraphInstantiateWithFlags(&mut graph, result::stream::end_capture(stream)?, 0)
            .result()?;
        sys::cuGraphLaunch(graph, stream).result()?;
        let gate = result::malloc_host(4, sys::CU_MEMHOSTALLOC_DEVICEMAP)?.cast::<u32>();
        gate.write_volatile(0);
        for ticket in 1..=1500 {
            sys::cuStreamWaitValue32_v2(stream, gate as u64, ticket, 0).result()?;
            result::event::record(start, stream)?;
            sys::cuGraphLaunch(graph, stream).result()?;
            result::event::record(end, stream)?;
            gate.write_volatile(ticket);
            result::event::synchronize(end)?;
            times.push(result::event::elapsed(start, end)? * 1e6);
        }
    }
    let timed = &mut times[500..];
    timed.sort_by(f32::total_cmp);
    println!("{:.0}", timed[timed.len() / 2]);
    Ok(())
}
