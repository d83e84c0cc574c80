//! The steps that have time limits of their own: the checks of an application's results, and the loads.

use std::time::Instant;

use trtbench_protocol::error::Result;
use trtbench_runtime::client::Session;

use super::ProcessMeter;
use crate::experiment::closed_loop::most_callers;
use crate::experiment::load::CapacitySearch;
use crate::experiment::measurements::Measurements;
use crate::experiment::meter::{Failure, Workload, blame};
use crate::experiment::sides::SideId;
use crate::store::Row;
use crate::subject::AppChecks;

impl ProcessMeter<'_> {
    /// Has an application replay the calls that this stored row of the old side has replayed.
    pub fn replay_like(&mut self, stored: &Row) {
        self.stored_replay = stored.app_results.as_ref().and_then(|results| results.replayed_calls);
    }

    /// Takes the outputs and metrics of an application in a fresh process of each side. This does not
    /// count towards the elapsed time.
    pub(super) fn check_fresh_apps(&mut self) -> Result<(), Failure> {
        let began = Instant::now();
        for &side in self.sides.ids() {
            let checks = AppChecks::start(&self.machine.client, self.sides[side].ready);
            self.sides[side].app_checks = checks.map_err(blame(side))?;
        }
        self.began += began.elapsed();
        Ok(())
    }

    /// If the results of either side depend on the number of calls, has both make the same calls. This
    /// does not count towards the elapsed time.
    pub(super) fn replay_apps(&mut self) -> Result<(), Failure> {
        let wanted_by = |&side: &SideId| self.sides[side].app_checks.as_ref()?.calls_to_replay();
        let wanted = self.sides.ids().iter().rev().find_map(wanted_by);
        let Some(calls) = self.stored_replay.or(wanted) else { return Ok(()) };
        let began = Instant::now();
        for &side in self.sides.ids() {
            if let Some(checks) = &mut self.sides[side].app_checks {
                checks.replay(&self.machine.client, calls).map_err(blame(side))?;
            }
        }
        self.began += began.elapsed();
        Ok(())
    }

    /// Checks the results and the memory of a shared state under as many callers as its loads had. This
    /// does not count towards the elapsed time.
    pub(super) fn check_shared_states(&mut self, workload: &Workload) -> Result<(), Failure> {
        /// More callers than this would leave too few rounds between which to read the memory.
        const MOST_WATCHED_CALLERS: usize = 32;
        let of_side = |&side: &SideId| most_callers(&self.sides[side].under_load.served());
        let callers = self.sides.ids().iter().map(of_side).max().unwrap_or(0);
        let client = &self.machine.client;
        let check = |side: &mut Measurements| -> Result<()> {
            if callers < 2 || !side.ready.job.spec.settings.subject.shares_state() {
                return Ok(());
            }
            if let Some(checks) = &mut side.app_checks {
                checks.add_callers(&mut Session::start(client, side.ready)?, callers)?;
            }
            while side.growth.wants_load() {
                let watched = callers.min(MOST_WATCHED_CALLERS);
                let mut session = Session::start(client, side.ready)?;
                side.growth.add_load(session.watch_growth_at_once(workload.growth_time, watched)?);
            }
            Ok(())
        };
        let began = Instant::now();
        for &side in self.sides.ids() {
            check(&mut self.sides[side]).map_err(blame(side))?;
        }
        self.began += began.elapsed();
        Ok(())
    }

    /// Searches for each side's capacity, if the benchmark asks for that. None of this time counts
    /// towards the elapsed time.
    pub fn find_capacities(&mut self, search: CapacitySearch) -> Result<(), Failure> {
        for &side in self.sides.ids() {
            let Measurements { under_load, timed, .. } = &mut self.sides[side];
            under_load
                .find_capacity(self.machine, &timed.ready, search, self.load_plan.max_time)
                .map_err(blame(side))?;
        }
        self.began = Instant::now();
        Ok(())
    }

    /// Serves the loads that were asked for, in fresh processes in the order of a wave. They have a
    /// time limit of their own, and do not count towards the elapsed time.
    pub(super) fn serve_loads(&mut self, order: &[SideId]) -> Result<(), Failure> {
        let plan = self.load_plan.reaching(self.sides.new.timed.total);
        for one_of_each_side in order.chunks(self.sides.ids().len()) {
            let counts =
                one_of_each_side.iter().map(|&side| self.sides[side].under_load.processes());
            let finished = counts.max().unwrap_or(0);
            if !plan.wants_another_process(finished, self.time_under_load) {
                break;
            }
            let began = Instant::now();
            for &side in one_of_each_side {
                let Measurements { under_load, timed, .. } = &mut self.sides[side];
                under_load
                    .serve_requested(self.machine, &timed.ready, plan, self.finished_waves)
                    .map_err(blame(side))?;
            }
            let took = began.elapsed();
            self.time_under_load += took;
            self.began += took;
        }
        Ok(())
    }
}
