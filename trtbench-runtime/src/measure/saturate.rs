//! Keeps the GPU full from several streams, for throughput and energy.

use std::time::{Duration, Instant};

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::BuiltJob;
use trtbench_protocol::record::Saturated;

use super::{Instance, Sampler};
use crate::gpu::Monitor;

const MOST_STREAMS: usize = 64;
/// NVML averages over up to a second, so the card first runs this long unmeasured.
const RAMP: Duration = Duration::from_millis(700);
const LENGTH: Duration = Duration::from_millis(1500);
/// The work that is queued between two waits, so that the waits hardly count.
const BURST: Duration = Duration::from_millis(25);

/// Each stream has an instance of its own, and one thread launches on them in turn.
pub fn saturate(job: &BuiltJob, streams: usize) -> Result<Saturated> {
    if job.clock != Clock::CudaEvents || job.spec.settings.subject.is_users_code() {
        bail!("only an engine on a GPU can be run from streams");
    }
    if !(1..=MOST_STREAMS).contains(&streams) {
        bail!("{streams} is not a number of streams"; "use 1 to {MOST_STREAMS}");
    }
    let mut instances: Vec<Instance> =
        (0..streams).map(|_| Instance::of_engine(job, false)).collect::<Result<_>>()?;
    let samplers =
        instances.iter_mut().map(|instance| Sampler::new(instance, None, &job.spec.settings));
    let mut samplers: Vec<Sampler> = samplers.collect::<Result<_>>()?;
    let mut burst = |rounds: usize| -> Result<usize> {
        (0..rounds).try_for_each(|_| samplers.iter_mut().try_for_each(Sampler::launch))?;
        samplers.iter().try_for_each(Sampler::wait).map(|()| rounds * streams)
    };
    let (began, mut done) = (Instant::now(), 0);
    let mut rounds = 1;
    while began.elapsed() < RAMP {
        done += burst(rounds)?;
        rounds =
            ((BURST.div_duration_f64(began.elapsed()) * done as f64) as usize / streams).max(1);
    }
    let monitor = job.gpu.as_ref().and_then(Monitor::new);
    let (began, mut done, mut ticks) = (Instant::now(), 0, Vec::<(Instant, u64)>::new());
    let rate = std::thread::scope(|scope| -> Result<f64> {
        // Reading the counter takes milliseconds, in which the GPU would run dry.
        scope.spawn(|| {
            while let Some(energy) =
                monitor.as_ref().filter(|_| began.elapsed() < LENGTH).and_then(Monitor::millijoules)
            {
                ticks.extend(
                    ticks
                        .last()
                        .is_none_or(|last| last.1 != energy)
                        .then(|| (Instant::now(), energy)),
                );
                std::thread::sleep(Duration::from_millis(5));
            }
        });
        while began.elapsed() < LENGTH {
            done += burst(rounds)?;
        }
        Ok(done as f64 / began.elapsed().as_secs_f64())
    })?;
    // The first reading is not at a tick.
    let span = ticks.get(1).zip(ticks.last()).filter(|(first, last)| last.1 > first.1);
    let watts = span
        .map(|(first, last)| (last.1 - first.1) as f64 / 1e3 / (last.0 - first.0).as_secs_f64());
    Ok(Saturated {
        streams,
        items_per_second: rate * job.prepared.inputs.shapes.batch.unwrap_or(1) as f64,
        joules_per_inference: watts.map(|watts| watts / rate),
        utilization: monitor.as_ref().and_then(Monitor::utilization),
        gpu_state: monitor.as_ref().map(Monitor::state),
    })
}
