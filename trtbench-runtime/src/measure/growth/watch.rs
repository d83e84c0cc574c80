//! Reads the memory of the process between its calls, and repeats the call until the trend is clear.

use std::hint::black_box;
use std::time::{Duration, Instant};

use trtbench_protocol::device::GpuInfo;
use trtbench_protocol::error::{Result, error};
use trtbench_protocol::record::{Kept, WatchedGrowth};
use trtbench_protocol::system::{self, HeapGauge};

use super::calls::Repeatable;
use super::series::{Series, Trend};
use crate::gpu::Recorder;

/// The time of a watch in which nothing rises.
const MIN_TIME: Duration = Duration::from_millis(200);
/// A watch ends once a gauge has risen by this much, before a large leak fills the machine.
const MAX_RISE: i64 = 512 << 20;

/// The least rise of the heap. The worker's own messages leave less than this in glibc's caches.
const HEAP_STEP: i64 = 4 << 10;
/// The least rise of the resident memory. The kernel counts pages in batches of this size.
const RESIDENT_STEP: i64 = 128 << 10;
/// The least rise of the memory on the whole GPU, whose blocks have 2 MiB.
const CARD_STEP: i64 = 1 << 20;
/// The least rise of the GPU's recorded allocations, which are aligned to this size.
const ALLOCATION_STEP: i64 = 256;
/// Other allocators than glibc's take their memory from the kernel in blocks, such as huge pages.
const ALLOCATOR_BLOCK: i64 = 2 << 20;
/// The driver extends a pool of stream-ordered allocations by this much.
const POOL_BLOCK: i64 = 32 << 20;

/// Follows the memory of the process from its first call on.
pub struct GrowthWatch {
    gauge: HeapGauge,
    /// Whether Rust's allocations go to glibc's `malloc`, whose totals are exact.
    has_exact_heap: bool,
    /// The bytes that `malloc` has handed out, to any language and on any thread.
    heap: Series,
    /// The bytes that are mapped apart from `malloc`, whether or not they were touched.
    mapped: Series,
    /// The pages that were touched. They count only under another allocator, which may have mapped
    /// its memory long before. Otherwise they would show an arena that is merely being used.
    resident: Series,
    card: Series,
    used_inputs: usize,
}

impl GrowthWatch {
    pub fn start() -> Self {
        let gauge = HeapGauge::find();
        Self {
            has_exact_heap: sees_rust_allocations(&gauge),
            gauge,
            heap: Series::new(HEAP_STEP),
            mapped: Series::new(HEAP_STEP),
            resident: Series::new(RESIDENT_STEP),
            card: Series::new(CARD_STEP),
            used_inputs: 0,
        }
    }

    /// Takes a reading, if one is due. The worker must hold no buffers of a request at this moment.
    pub fn read(&mut self, code: &dyn Repeatable) {
        let log = code.log();
        if log.used_inputs() != self.used_inputs {
            // A cache may fill once for each input, so the calls until the last new one do not count.
            self.used_inputs = log.used_inputs();
            for series in [&mut self.heap, &mut self.mapped, &mut self.resident, &mut self.card] {
                series.clear();
            }
        }
        if log.count < self.heap.next_due() {
            return;
        }
        let card = code.card_memory();
        let heap = self.gauge.read();
        self.heap.add(log.count, heap.in_use as i64);
        if let Some(pages) = system::pages() {
            // CUDA maps the GPU's memory into the process too, but not as private memory.
            let mapped = if card.is_some() { pages.mapped_private } else { pages.mapped };
            self.mapped.add(log.count, mapped as i64 - heap.mapped as i64);
            if !self.has_exact_heap {
                self.resident.add(log.count, pages.touched as i64);
            }
        }
        if let Some(bytes) = card {
            self.card.add(log.count, bytes as i64);
        }
    }

    /// Repeats the call until the memory has settled, but for no longer than `limit`.
    pub fn finish(&mut self, code: &mut dyn Repeatable, limit: Duration) -> Result<WatchedGrowth> {
        let began = Instant::now();
        self.read(code);
        let at_start = self.all().map(Series::latest);
        loop {
            repeat_until(code, self.heap.next_due())?;
            self.read(code);
            let mut levels = self.all().into_iter().zip(at_start);
            let is_full = levels.any(|(series, start)| series.latest() - start >= MAX_RISE);
            let elapsed = began.elapsed();
            if is_full || elapsed >= limit || (elapsed >= MIN_TIME && self.is_clear()) {
                let card = self.card.trend().map(|trend| kept(trend, POOL_BLOCK));
                return Ok(WatchedGrowth { host: self.on_host(), card });
            }
        }
    }

    fn all(&self) -> [&Series; 4] {
        [&self.heap, &self.mapped, &self.resident, &self.card]
    }

    fn is_clear(&self) -> bool {
        let mut trends = self.all().into_iter().filter_map(Series::trend);
        trends.all(|trend| trend.is_settled) && self.on_host().resolution <= Kept::FINE
    }

    fn on_host(&self) -> Kept {
        let trend =
            |series: &Series| series.trend().unwrap_or(Trend { calls: 1.0, ..Trend::default() });
        let heap = trend(&self.heap);
        let mapped = trend(&self.mapped);
        let allocated = Trend {
            rate: heap.rate + mapped.rate,
            least: heap.least + mapped.least,
            most: heap.most + mapped.most,
            ..heap
        };
        if self.has_exact_heap {
            return kept(allocated, HEAP_STEP);
        }
        let resident = trend(&self.resident);
        let larger = if allocated.rate > resident.rate { allocated } else { resident };
        kept(Trend { most: allocated.most.max(resident.most), ..larger }, ALLOCATOR_BLOCK)
    }
}

/// Repeats the call while CUPTI records each allocation and release of CUDA, with its exact size.
/// Returns `None` if CUPTI cannot be used. Recording slows the host down and takes host memory.
pub fn watch_allocations(
    code: &mut dyn Repeatable,
    gpu: Option<&GpuInfo>,
    limit: Duration,
) -> Result<Option<Kept>> {
    let Ok(mut recorder) = Recorder::start(gpu) else { return Ok(None) };
    // CUPTI sets itself up during the first call that it records.
    code.repeat(code.log().next_input())?;
    let began = Instant::now();
    let calls_before = code.log().count;
    let mut series = Series::new(ALLOCATION_STEP);
    let at_start = recorder.allocated_bytes()?;
    series.add(0, at_start);
    loop {
        repeat_until(code, calls_before + series.next_due())?;
        series.add(code.log().count - calls_before, recorder.allocated_bytes()?);
        let elapsed = began.elapsed();
        let must_end = elapsed >= limit || series.latest() - at_start >= MAX_RISE;
        if elapsed < MIN_TIME && !must_end {
            continue;
        }
        let trend = series.trend().ok_or_else(|| error!("the GPU's memory was read only once"))?;
        let found = kept(trend, series.step);
        if must_end || (trend.is_settled && found.resolution <= Kept::FINE) {
            return Ok(Some(found));
        }
    }
}

/// Makes at least one call, and goes on until the process has made `calls` in all.
fn repeat_until(code: &mut dyn Repeatable, calls: u64) -> Result<()> {
    loop {
        code.repeat(code.log().next_input())?;
        if code.log().count >= calls {
            return Ok(());
        }
    }
}

/// A trend in whole bytes, from a gauge that may not move until `block` bytes have leaked.
fn kept(trend: Trend, block: i64) -> Kept {
    let unexplained = if trend.rate > 0.0 { 0.0 } else { trend.most };
    Kept {
        bytes: trend.rate.round(),
        least: trend.least.floor(),
        most: (trend.most + trend.hidden).ceil(),
        resolution: (block as f64 / trend.calls + trend.hidden + unexplained).ceil(),
    }
}

/// Whether a block from Rust's global allocator shows in the totals of `malloc`. Other threads may
/// allocate and free meanwhile, so most of a few trials decide.
fn sees_rust_allocations(gauge: &HeapGauge) -> bool {
    // Freeing a block of 128 KiB or more would change how `malloc` serves the user's own blocks.
    const BLOCK: usize = 100 << 10;
    let shows = |_: &u32| {
        let before = gauge.read().in_use;
        let _block = black_box(Vec::<u8>::with_capacity(BLOCK));
        gauge.read().in_use >= before + BLOCK as u64
    };
    (0..5).filter(shows).count() >= 3
}
