//! Starts the processes of a wave, together where they fit on the GPU.

use trtbench_protocol::device::Clock;
use trtbench_protocol::error::{Result, error};
use trtbench_protocol::warning::WarningCode;
use trtbench_runtime::client::{Monitor, Session};

use super::{ProcessMeter, RunningProcess};
use crate::experiment::app_memory::AppMemory;
use crate::experiment::meter::Workload;
use crate::experiment::sides::SideId;

impl<'a> ProcessMeter<'a> {
    /// Starts one process while `already_running` other processes of ours are on the device.
    pub(super) fn start(
        &mut self,
        side: SideId,
        already_running: usize,
    ) -> Result<RunningProcess<'a>> {
        let measurements = &mut self.sides[side];
        let is_first = !measurements.has_loaded();
        let shared_before = is_first && self.watch.sees_others(already_running);
        let monitor = if is_first { self.watch.monitor() } else { None };
        let card_before = monitor.and_then(Monitor::card_memory);
        let mut session = Session::start(&self.machine.client, &measurements.timed.ready)?;
        let app_memory = match monitor {
            Some(monitor) if session.loaded.own_context => {
                AppMemory::new(monitor, session.process_id(), card_before)
            }
            _ => None,
        };
        if is_first {
            measurements.record_first_load(&mut session)?;
            let loaded = &session.loaded;
            let uses_gpu = loaded.clock == Clock::CudaEvents || loaded.own_context;
            if uses_gpu && !self.watch.is_available() {
                measurements.warn(WarningCode::Unwatched.says(
                    "NVML does not show this GPU, so other processes and throttling would go unnoticed",
                ));
            }
            if (loaded.whole_card_memory || app_memory.is_some_and(|app| app.reads_whole_card()))
                && (shared_before || self.watch.sees_others(already_running + 1))
            {
                measurements.mark_memory_disturbed();
            }
        } else {
            measurements.check_later_load(&session.loaded)?;
        }
        let first_result = Some(session.first_result);
        Ok(RunningProcess { first_result, app_memory, ..RunningProcess::new(side, session) })
    }

    /// Starts all processes of a wave, or returns `None` if they must run one after the other.
    pub(super) fn try_start_together(
        &mut self,
        order: &[SideId],
        workload: &Workload,
    ) -> Option<Vec<RunningProcess<'a>>> {
        if !self.load_together || order.len() <= 1 {
            return None;
        }
        // The processes may not all fit in memory, or the GPU may admit only one process. An error
        // with any other cause shows again when they are started one by one.
        let group = self.start_together(order, workload).ok();
        self.load_together = group.is_some();
        group
    }

    fn start_together(
        &mut self,
        order: &[SideId],
        workload: &Workload,
    ) -> Result<Vec<RunningProcess<'a>>> {
        // The first process of each side loads alone, since its memory and load time are recorded.
        let alone_count = if workload.loads_alone {
            order.len()
        } else if self.finished_waves == 0 {
            self.sides.ids().len()
        } else {
            0
        };
        let (alone, in_parallel) = order.split_at(alone_count);
        let mut group = Vec::new();
        for &side in alone {
            group.push(self.start(side, group.len())?);
        }
        let client = &self.machine.client;
        let sides = &self.sides;
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for &side in in_parallel {
                let ready = &sides[side].timed.ready;
                threads.push((side, scope.spawn(move || Session::start(client, ready))));
            }
            for (side, thread) in threads {
                let started = thread.join().map_err(|_| error!("a worker did not start"))?;
                group.push(RunningProcess::new(side, started?));
            }
            Ok(group)
        })
    }
}
