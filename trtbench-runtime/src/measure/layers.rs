//! Times each layer of an engine.
//!
//! CUDA events between the layers would keep kernels from overlapping: the layers of a 330 µs engine
//! then add up to 870 µs. So on a GPU, the CUDA graph is cut after each layer, and each of these
//! prefixes is timed behind the gate. A layer's time is the difference between two prefixes.
//!
//! Under a power cap, a GPU's speed drifts by some percent within a second, which is more than a layer
//! adds to a long prefix. So each prefix is measured as a share of a whole run at the same moment.

use std::rc::Rc;
use std::time::{Duration, Instant};

use trtbench_protocol::error::{Context, Result, bail};
use trtbench_protocol::job::BuiltJob;
use trtbench_protocol::record::Layer;
use trtbench_protocol::stats::median;

use super::instance::Instance;
use super::warmup::CARD_WARM_UP;
use crate::gpu::{CudaEvent, Graph, Stream, Timer};

/// Each prefix is timed at least this many times.
const MIN_RUNS: usize = 5;
/// Each prefix is timed at most this many times.
const MAX_RUNS: usize = 17;
/// The time for all prefixes together, unless [`MIN_RUNS`] runs of each take longer.
const TIME_BUDGET: Duration = Duration::from_secs(4);
/// No kernel adds less time than this, unless it overlaps another.
const SHORTEST_KERNEL_NS: f64 = 500.0;

/// Returns the layers of a job's engine, each with its time and its share of the total.
pub fn profile(job: &BuiltJob) -> Result<Vec<Layer>> {
    let mut instance = Instance::for_profiling(job)?;
    let Some(stream) = instance.stream.clone() else {
        // A CPU backend times its layers itself.
        return Ok(with_shares(list_layers(&mut instance)?));
    };
    let whole = instance.capture_engine(&stream).context("timing the layers needs a CUDA graph")?;
    let copy = Graph::capture(&stream, || instance.run().infer())?;
    let mut layers = list_layers(&mut instance)?;
    layers.retain(|(_, node_count)| *node_count > 0);
    let mut ends = Vec::new();
    let mut all_nodes = 0;
    for (_, node_count) in &layers {
        all_nodes += node_count;
        ends.push(all_nodes);
    }
    let graph_nodes = copy.node_count()?;
    if all_nodes != graph_nodes {
        bail!("the layers account for {all_nodes} of the graph's {graph_nodes} nodes");
    }

    let mut timer = PrefixTimer::warmed_up(&stream, &whole, layers.len())?;
    let shares = if copy.can_be_cut()? {
        timer.cut_shares(copy, &ends)?
    } else {
        timer.marked_shares(|| Graph::capture(&stream, || instance.run().infer()), &ends)?
    };
    let whole_ns = median(timer.whole_times).unwrap_or(0.0);
    let totals: Vec<f64> = shares.iter().map(|share| share * whole_ns).collect();
    timed_layers(layers, &totals)
}

/// The engine's layers, each with the number of nodes that it adds to a CUDA graph.
fn list_layers(instance: &mut Instance) -> Result<Vec<(Layer, usize)>> {
    let Some(engine) = &mut instance.engine else {
        bail!("the benchmark has no engine to profile")
    };
    engine.layers()
}

/// Gives each layer its time. `totals` has the nanoseconds up to the end of each layer.
///
/// Fails if most layers add no time, since the few others then hold the time of their neighbours.
pub fn timed_layers(mut layers: Vec<(Layer, usize)>, totals: &[f64]) -> Result<Vec<Layer>> {
    let mut previous_total = 0.0;
    for ((layer, _), total) in layers.iter_mut().zip(nearest_non_decreasing(totals)) {
        layer.time_ns = (total - previous_total).round();
        previous_total = total;
    }
    let timeless = layers.iter().filter(|(layer, _)| layer.time_ns < SHORTEST_KERNEL_NS).count();
    if 2 * timeless > layers.len() {
        bail!("the layers cannot be told apart: {timeless} of {} add no time", layers.len());
    }
    Ok(with_shares(layers))
}

/// Gives each layer its share of the total time, rounded to four decimals.
fn with_shares(layers: Vec<(Layer, usize)>) -> Vec<Layer> {
    let total: f64 = layers.iter().map(|(layer, _)| layer.time_ns).sum();
    let share = |layer: &Layer| (layer.time_ns / total.max(1.0) * 1e4).round() / 1e4;
    layers.into_iter().map(|(layer, _)| Layer { share: share(&layer), ..layer }).collect()
}

/// The GPU times of a prefix and of the whole graph, from the same moment.
struct Sample {
    prefix: Duration,
    whole: Duration,
}

/// Times the prefixes of an engine's CUDA graph.
struct PrefixTimer<'a> {
    stream: &'a Stream,
    /// The uncut graph.
    whole: &'a Graph,
    timer: Timer,
    /// What the clock reads with no work.
    floor: Duration,
    time_for_each_prefix: Duration,
    /// The nanoseconds of every whole run so far, without the floor.
    whole_times: Vec<f64>,
}

impl<'a> PrefixTimer<'a> {
    /// An idle GPU speeds up under load, which would distort the prefixes that are timed first.
    fn warmed_up(stream: &'a Rc<Stream>, whole: &'a Graph, prefixes: usize) -> Result<Self> {
        let timer = Timer::new(stream.clone())?;
        let began = Instant::now();
        let mut floors = Vec::new();
        while began.elapsed() < CARD_WARM_UP {
            whole.launch(stream)?;
            stream.synchronize()?;
            floors.push(timer.time(true, || Ok(()))?.gpu.as_secs_f64());
        }
        Ok(Self {
            stream,
            whole,
            timer,
            floor: Duration::from_secs_f64(median(floors).unwrap_or(0.0)),
            time_for_each_prefix: TIME_BUDGET / prefixes.max(1) as u32,
            whole_times: Vec::new(),
        })
    }

    /// The share of each prefix, found by cutting `graph` shorter and shorter. `ends` has the prefixes'
    /// numbers of nodes.
    fn cut_shares(&mut self, mut graph: Graph, ends: &[usize]) -> Result<Vec<f64>> {
        let mut shares = Vec::new();
        for &end in ends.iter().rev() {
            graph.truncate(end)?;
            shares.push(self.median_share(&graph, |this| {
                // Without a full run before it, a short prefix would find all its weights in the cache.
                let whole = this.time(this.whole)?;
                Ok(Sample { prefix: this.time(&graph)?, whole })
            })?);
        }
        shares.reverse();
        Ok(shares)
    }

    /// The shares in a graph that cannot be cut. Each prefix gets a new capture, with one event at its end.
    ///
    /// Disabling the later nodes would not do: the kernels since the last allocation then add no time.
    fn marked_shares(
        &mut self,
        mut capture: impl FnMut() -> Result<Graph>,
        ends: &[usize],
    ) -> Result<Vec<f64>> {
        let mark = CudaEvent::new(self.stream)?;
        let mut shares = Vec::new();
        for &end in ends {
            let mut graph = capture()?;
            graph.record_after(end, &mark)?;
            shares.push(self.median_share(&graph, |this| {
                let whole = this.time(&graph)?;
                Ok(Sample { prefix: this.timer.elapsed_until(&mark)?, whole })
            })?);
        }
        Ok(shares)
    }

    fn median_share(
        &mut self,
        graph: &Graph,
        sample: impl Fn(&Self) -> Result<Sample>,
    ) -> Result<f64> {
        let began = Instant::now();
        // A graph's first launch may wait for the GPU, so it must not be behind the gate.
        graph.launch(self.stream)?;
        self.stream.synchronize()?;
        let mut shares = Vec::new();
        while shares.len() < MIN_RUNS
            || (shares.len() < MAX_RUNS && began.elapsed() < self.time_for_each_prefix)
        {
            let Sample { prefix, whole } = sample(self)?;
            let [prefix_ns, whole_ns] =
                [prefix, whole].map(|time| time.saturating_sub(self.floor).as_nanos() as f64);
            shares.push(prefix_ns / whole_ns.max(1.0));
            self.whole_times.push(whole_ns);
        }
        Ok(median(shares).unwrap_or(0.0))
    }

    fn time(&self, graph: &Graph) -> Result<Duration> {
        Ok(self.timer.time(true, || graph.launch(self.stream))?.gpu)
    }
}

/// Neighbouring values that have been replaced by their mean.
struct Pool {
    mean: f64,
    count: usize,
}

/// Fits a sequence that never falls to `values`, by isotonic regression. Noise would otherwise give
/// a negative time to a layer that runs in parallel with another.
fn nearest_non_decreasing(values: &[f64]) -> Vec<f64> {
    let mut pools: Vec<Pool> = Vec::new();
    for &value in values {
        let mut pool = Pool { mean: value, count: 1 };
        while let Some(previous) = pools.pop_if(|previous| previous.mean > pool.mean) {
            let sum = previous.mean * previous.count as f64 + pool.mean * pool.count as f64;
            let count = previous.count + pool.count;
            pool = Pool { mean: sum / count as f64, count };
        }
        pools.push(pool);
    }
    pools.into_iter().flat_map(|pool| std::iter::repeat_n(pool.mean, pool.count)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_in_which_most_layers_add_no_time_is_refused() {
        let layers = || vec![(Layer::default(), 1); 6];
        let lumped = [99.0, 488.0, 488.0, 93_150.0, 93_464.0, 143_204.0];
        assert!(timed_layers(layers(), &lumped).unwrap_err().message().contains("4 of 6"));
        let overlapping = [2500.0, 4000.0, 4000.0, 11_000.0, 11_200.0, 18_000.0];
        assert_eq!(timed_layers(layers(), &overlapping).unwrap()[3].time_ns, 7000.0);
    }

    #[test]
    fn a_dip_is_shared_with_its_neighbours() {
        assert_eq!(nearest_non_decreasing(&[1.0, 5.0, 6.0, 1.0, 9.0]), [1.0, 4.0, 4.0, 4.0, 9.0]);
    }
}
