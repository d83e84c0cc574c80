//! Writes the trace file of this process.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::time::UNIX_EPOCH;

use super::line::{self, HostCall, Line, WorkKind};
use super::shared::standalone::cupti::Fault;
use super::shared::standalone::records::Record;
use super::stacks;

/// A file that could not be written in full lacks its last line, so no error needs reporting.
pub struct Writer {
    file: BufWriter<File>,
    has_lost_lines: bool,
    has_calls: bool,
    /// What to add to a time of CUPTI's, to get the time since the Unix epoch.
    clock_offset: u64,
    kernels: HashMap<CString, u32>,
    stacks: HashMap<Vec<u64>, u32>,
    modules: Vec<Range<u64>>,
}

fn unix_nanos() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

impl Writer {
    pub fn create(folder: &Path) -> io::Result<Self> {
        let name = format!("{}-{}.{}", std::process::id(), unix_nanos(), line::EXTENSION);
        let mut writer = Self {
            file: BufWriter::with_capacity(1 << 16, File::create_new(folder.join(name))?),
            has_lost_lines: false,
            has_calls: false,
            clock_offset: 0,
            kernels: HashMap::new(),
            stacks: HashMap::new(),
            modules: Vec::new(),
        };
        let program = std::env::current_exe().unwrap_or_default();
        writer.write(&Line::Program(&program.to_string_lossy()));
        Ok(writer)
    }

    pub fn set_clock(&mut self, cupti_now: u64) {
        self.clock_offset = unix_nanos().wrapping_sub(cupti_now);
    }

    fn time(&self, cupti_time: u64) -> u64 {
        cupti_time.wrapping_add(self.clock_offset)
    }

    fn write(&mut self, line: &Line) {
        self.has_lost_lines |= writeln!(self.file, "{line}").is_err();
    }

    fn write_now(&mut self, line: &Line) {
        self.write(line);
        self.has_lost_lines |= self.file.flush().is_err();
    }

    pub fn add(&mut self, record: Record) {
        let (timing, kind) = match record {
            Record::Kernel { timing, name } => (timing, WorkKind::Kernel(self.kernel_id(name))),
            Record::Copy { timing, direction, bytes, pageable } => {
                (timing, WorkKind::Copy { direction, bytes, pageable })
            }
            Record::Fill(timing) => (timing, WorkKind::Fill),
            Record::Allocation { time, correlation, .. } => {
                return self.write(&Line::Allocation { time: self.time(time), correlation });
            }
            Record::RangeStart { id, thread, time, name } => {
                let name = &name.to_string_lossy();
                return self.write(&Line::RangeStart { id, thread, time: self.time(time), name });
            }
            Record::RangeEnd { id, time } => {
                return self.write(&Line::RangeEnd { id, time: self.time(time) });
            }
            Record::Release { .. } | Record::Device => return,
        };
        if !timing.is_known() {
            return self.fail(&Fault::no_times());
        }
        self.write(&Line::Work {
            kind,
            start: self.time(timing.start),
            end: self.time(timing.end),
            stream: timing.stream,
            correlation: timing.correlation,
        });
    }

    pub fn add_call(&mut self, call: HostCall) {
        let [began, entered, returned] =
            [call.began, call.entered, call.returned].map(|time| self.time(time));
        let line = Line::Call(HostCall { began, entered, returned, ..call });
        // A process that ends abruptly before its first flush must still show that it used the GPU.
        if std::mem::replace(&mut self.has_calls, true) {
            self.write(&line)
        } else {
            self.write_now(&line)
        }
    }

    fn kernel_id(&mut self, name: &CStr) -> u32 {
        if let Some(&id) = self.kernels.get(name) {
            return id;
        }
        self.write(&Line::Name(&name.to_string_lossy()));
        let id = self.kernels.len() as u32;
        self.kernels.insert(name.to_owned(), id);
        id
    }

    pub fn stack_id(&mut self, frames: Vec<u64>) -> u32 {
        if let Some(&id) = self.stacks.get(&frames) {
            return id;
        }
        let is_known = |address| self.modules.iter().any(|module| module.contains(address));
        if !frames.iter().all(is_known) {
            for (addresses, path) in stacks::mapped_files() {
                if !self.modules.contains(&addresses) {
                    self.write(&Line::Module {
                        start: addresses.start,
                        end: addresses.end,
                        path: &path,
                    });
                    self.modules.push(addresses);
                }
            }
        }
        self.write(&Line::Stack(frames.clone()));
        let id = self.stacks.len() as u32;
        self.stacks.insert(frames, id);
        id
    }

    /// Notes a flush that began at this time of CUPTI's.
    pub fn flushed(&mut self, began: u64) {
        self.write_now(&Line::Flushed(self.time(began)));
    }

    pub fn fail(&mut self, fault: &Fault) {
        self.write_now(&Line::Fault(&format!("{}; {}", fault.cause, fault.help)));
    }

    pub fn end(&mut self) {
        if !self.has_lost_lines {
            self.write_now(&Line::End);
        }
    }
}
