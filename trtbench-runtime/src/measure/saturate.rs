//! Keeps the GPU full from several streams, to measure throughput and energy.

use std::time::{Duration, Instant};

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::job::BuiltJob;
use trtbench_protocol::record::Saturated;

use super::instance::Instance;
use super::sampler::Sampler;
use crate::gpu::Monitor;

const MAX_STREAMS: usize = 64;
/// NVML averages over up to a second, so the GPU first runs this long unmeasured.
const RAMP_UP: Duration = Duration::from_millis(700);
/// How long throughput and energy are measured.
const MEASURING_TIME: Duration = Duration::from_millis(1500);
/// This much work is queued between two waits for the GPU, so that the waits hardly count.
const BURST_TIME: Duration = Duration::from_millis(25);
/// How often the GPU's energy counter is read.
const ENERGY_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A new value of the GPU's energy counter, and when it was first seen.
struct EnergyTick {
    at: Instant,
    millijoules: u64,
}

/// Measures an engine on a saturated GPU. Each stream has an instance of its own, and one thread
/// launches on the streams in turn.
pub fn saturate(job: &BuiltJob, streams: usize) -> Result<Saturated> {
    if job.clock != Clock::CudaEvents || job.spec.settings.subject.is_users_code() {
        bail!("only a bare engine on a GPU can saturate the GPU from streams"; "leave --streams out");
    }
    if !(1..=MAX_STREAMS).contains(&streams) {
        bail!("{streams} is not a valid number of streams"; "use 1 to {MAX_STREAMS}");
    }
    let mut instances = Vec::new();
    for _ in 0..streams {
        instances.push(Instance::of_engine(job)?);
    }
    let mut samplers = Vec::new();
    for (index, instance) in instances.iter_mut().enumerate() {
        let mut sampler = Sampler::new(instance, None, &job.spec.settings)?;
        sampler.skip_sets(index * job.prepared.inputs.count / streams);
        samplers.push(sampler);
    }
    let rounds = ramp_up(&mut samplers)?;

    let monitor = job.gpu.as_ref().and_then(Monitor::new);
    let began = Instant::now();
    let mut ticks = Vec::new();
    let inferences_per_second = std::thread::scope(|scope| -> Result<f64> {
        // Reading the energy counter takes milliseconds, in which the GPU would run out of work. So
        // a second thread reads it.
        scope.spawn(|| {
            if let Some(monitor) = &monitor {
                ticks = watch_energy(monitor, began);
            }
        });
        let mut inferences = 0;
        while began.elapsed() < MEASURING_TIME {
            inferences += run_burst(&mut samplers, rounds)?;
        }
        Ok(inferences as f64 / began.elapsed().as_secs_f64())
    })?;
    let batch = job.prepared.inputs.shapes.batch.unwrap_or(1);
    Ok(Saturated {
        streams,
        items_per_second: inferences_per_second * batch as f64,
        joules_per_inference: mean_watts(&ticks).map(|watts| watts / inferences_per_second),
        utilization: monitor.as_ref().and_then(Monitor::utilization),
        gpu_state: monitor.as_ref().map(Monitor::state),
    })
}

/// Queues `rounds` inferences on every stream, and waits for them. Returns the number of inferences.
fn run_burst(samplers: &mut [Sampler], rounds: usize) -> Result<usize> {
    // A copy before every inference would leave the GPU idle, so each burst has one set a stream.
    for sampler in samplers.iter_mut() {
        sampler.queue_next_set()?;
    }
    for _ in 0..rounds {
        for sampler in samplers.iter_mut() {
            sampler.launch()?;
        }
    }
    for sampler in samplers.iter() {
        sampler.wait()?;
    }
    Ok(rounds * samplers.len())
}

/// Keeps the GPU full for [`RAMP_UP`], and returns the number of rounds that take [`BURST_TIME`].
fn ramp_up(samplers: &mut [Sampler]) -> Result<usize> {
    let began = Instant::now();
    let mut inferences = 0;
    let mut rounds = 1;
    while began.elapsed() < RAMP_UP {
        inferences += run_burst(samplers, rounds)?;
        let inferences_per_burst = BURST_TIME.div_duration_f64(began.elapsed()) * inferences as f64;
        rounds = (inferences_per_burst as usize / samplers.len()).max(1);
    }
    Ok(rounds)
}

/// Records each change of the energy counter, until [`MEASURING_TIME`] after `began`.
fn watch_energy(monitor: &Monitor, began: Instant) -> Vec<EnergyTick> {
    let mut ticks: Vec<EnergyTick> = Vec::new();
    while began.elapsed() < MEASURING_TIME {
        let Some(millijoules) = monitor.millijoules() else { break };
        if ticks.last().is_none_or(|last| last.millijoules != millijoules) {
            ticks.push(EnergyTick { at: Instant::now(), millijoules });
        }
        std::thread::sleep(ENERGY_POLL_INTERVAL);
    }
    ticks
}

/// The mean power between the first and the last change of the energy counter.
fn mean_watts(ticks: &[EnergyTick]) -> Option<f64> {
    // The very first value is skipped, because the counter had reached it at some unknown time.
    let [_, first, .., last] = ticks else { return None };
    if last.millijoules <= first.millijoules {
        return None;
    }
    let joules = (last.millijoules - first.millijoules) as f64 / 1e3;
    Some(joules / (last.at - first.at).as_secs_f64())
}
