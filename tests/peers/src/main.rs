//! Times `PEER_WORK` with the clocks in `PEER_CLOCKS`, using nothing of trtbench. It takes
//! criterion's arguments, and prints each median as criterion's `bencher` format does.

use std::error::Error;
use std::ptr::null_mut;

use criterion::Criterion;
use cudarc::driver::{CudaContext, result, sys};

fn main() -> Result<(), Box<dyn Error>> {
    let context = CudaContext::new(0)?;
    let owned = context.new_stream()?;
    let (stream, mut graph) = (owned.cu_stream(), null_mut());
    let mut work = peers::Work::load(&std::env::var("PEER_WORK")?)?;
    let event = || result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT);
    let (start, end) = (event()?, event()?);
    // SAFETY: every handle is of this context and lives to the end, and the gate is mapped memory.
    unsafe {
        work.queue(stream.cast())?;
        owned.synchronize()?;
        result::stream::begin_capture(
            stream,
            sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
        )?;
        work.queue(stream.cast())?;
        sys::cuGraphInstantiateWithFlags(&mut graph, result::stream::end_capture(stream)?, 0)
            .result()?;
        sys::cuGraphLaunch(graph, stream).result()?;
        let gate = result::malloc_host(4, sys::CU_MEMHOSTALLOC_DEVICEMAP)?.cast::<u32>();
        gate.write_volatile(0);
        for clock in std::env::var("PEER_CLOCKS")?.split(',') {
            let mut launch = || {
                if clock.ends_with("graph") {
                    Ok(sys::cuGraphLaunch(graph, stream).result()?)
                } else {
                    work.queue(stream.cast())
                }
            };
            if clock.starts_with("criterion") {
                let mut once =
                    || launch().and_then(|()| Ok(owned.synchronize()?)).expect("the work runs");
                Criterion::default()
                    .configure_from_args()
                    .bench_function(clock, |b| b.iter(&mut once));
                continue;
            }
            let (began, mut times) = (std::time::Instant::now(), Vec::new());
            for ticket in (1..=1500).take_while(|_| began.elapsed().as_secs() < 1) {
                if clock.starts_with("gated") {
                    sys::cuStreamWaitValue32_v2(stream, gate as u64, ticket, 0).result()?;
                }
                result::event::record(start, stream)?;
                launch()?;
                result::event::record(end, stream)?;
                gate.write_volatile(ticket);
                result::event::synchronize(end)?;
                times.push(result::event::elapsed(start, end)? * 1e6);
            }
            let mut timed = times.split_off(times.len() / 3);
            timed.sort_by(f32::total_cmp);
            println!("test {clock} ... bench: {:.0} ns/iter", timed[timed.len() / 2]);
        }
    }
    Ok(())
}
