//! Measures how long timed runs were kept from running by other threads, which shows a busy host.

use std::time::{Duration, Instant};

use trtbench_protocol::system;

/// Counts the calling thread's waits for a CPU from the moment when it is started.
pub struct CpuWait {
    earlier_wait: Option<Duration>,
    began: Instant,
}

impl CpuWait {
    pub fn start() -> Self {
        Self { earlier_wait: system::time_waiting_for_cpu(), began: Instant::now() }
    }

    /// The nanoseconds that runs of these `times` have waited. The thread also waits between the runs,
    /// so they get only their share.
    pub fn during(&self, times: &[u64]) -> u64 {
        let share = Duration::from_nanos(times.iter().sum()).div_duration_f64(self.began.elapsed());
        let (Some(before), Some(now)) = (self.earlier_wait, system::time_waiting_for_cpu()) else {
            return 0;
        };
        (now.saturating_sub(before).as_nanos() as f64 * share) as u64
    }
}
