//! The lines of a trace file, which the injected library writes and the plugin reads. Both compile this file.
//!
//! A line is a letter, some numbers and perhaps a text after a tab. Times are nanoseconds since the Unix epoch.

use std::fmt;

use super::{CallKind, Direction};

/// The variable that names the folder into which each process writes its trace file.
pub const FOLDER_VARIABLE: &str = "TRTBENCH_TRACE_FOLDER";
/// If this variable is set, stacks and NVTX ranges are recorded too.
pub const DETAIL_VARIABLE: &str = "TRTBENCH_TRACE_DETAILS";
/// The variable that holds the major version of the CUPTI that suits the driver.
pub const CUDA_VARIABLE: &str = "TRTBENCH_TRACE_CUDA";
pub const EXTENSION: &str = "trace";

const DIRECTIONS: [Direction; 3] = [Direction::ToDevice, Direction::ToHost, Direction::Other];

#[derive(Clone, Debug, PartialEq)]
pub enum Line<'a> {
    /// The path of the process's executable.
    Program(&'a str),
    /// The mangled name of the next kernel id, counting from 0.
    Name(&'a str),
    /// `correlation` is the number of the driver's call that queued the work.
    Work {
        kind: WorkKind,
        start: u64,
        end: u64,
        stream: u32,
        correlation: u32,
    },
    Allocation {
        time: u64,
        correlation: u32,
    },
    Call(HostCall),
    /// The return addresses of the next stack id, the innermost first.
    Stack(Vec<u64>),
    /// The addresses at which a file is mapped.
    Module {
        start: u64,
        end: u64,
        path: &'a str,
    },
    RangeStart {
        id: u32,
        thread: u32,
        time: u64,
        name: &'a str,
    },
    RangeEnd {
        id: u32,
        time: u64,
    },
    /// The file has all that had finished at this time, if the GPU was idle then.
    Flushed(u64),
    /// Why the trace is incomplete, and what to do.
    Fault(&'a str),
    /// The process has ended, and the file has all its work.
    End,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WorkKind {
    Kernel(u32),
    Copy { direction: Direction, bytes: u64, pageable: bool },
    Fill,
}

/// One call of the CUDA driver.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HostCall {
    pub kind: CallKind,
    pub correlation: u32,
    pub thread: u32,
    /// The id of the stack, if stacks are recorded.
    pub stack: u32,
    /// The time from `began` to `entered` went to tracing.
    pub began: u64,
    pub entered: u64,
    pub returned: u64,
}

impl fmt::Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut write = |letter: char, numbers: &[u64], text: &str| {
            write!(f, "{letter}")?;
            numbers.iter().try_for_each(|number| write!(f, " {number}"))?;
            write!(f, "\t{}", text.replace('\n', " "))
        };
        match *self {
            Self::Program(path) => write('p', &[], path),
            Self::Name(name) => write('n', &[], name),
            Self::Work { kind, start, end, stream, correlation } => {
                let timing = [start, end - start, stream.into(), correlation.into()];
                match kind {
                    WorkKind::Kernel(id) => write('k', &[&timing[..], &[id.into()]].concat(), ""),
                    WorkKind::Copy { direction, bytes, pageable } => {
                        let copy = [direction as u64, bytes, pageable.into()];
                        write('c', &[&timing[..], &copy].concat(), "")
                    }
                    WorkKind::Fill => write('f', &timing, ""),
                }
            }
            Self::Allocation { time, correlation } => write('a', &[time, correlation.into()], ""),
            Self::Call(HostCall { kind, correlation, thread, stack, began, entered, returned }) => {
                let ids = [kind as u64, correlation.into(), thread.into(), stack.into()];
                write('h', &[&ids[..], &[began, entered, returned]].concat(), "")
            }
            Self::Stack(ref frames) => write('s', frames, ""),
            Self::Module { start, end, path } => write('m', &[start, end], path),
            Self::RangeStart { id, thread, time, name } => {
                write('(', &[id.into(), thread.into(), time], name)
            }
            Self::RangeEnd { id, time } => write(')', &[id.into(), time], ""),
            Self::Flushed(time) => write('t', &[time], ""),
            Self::Fault(text) => write('!', &[], text),
            Self::End => write('e', &[], ""),
        }
    }
}

impl<'a> Line<'a> {
    /// Returns `None` for a line that was not written in full.
    pub fn parse(line: &'a str) -> Option<Self> {
        let (fields, text) = line.split_once('\t')?;
        let mut fields = fields.split(' ');
        let letter = fields.next()?;
        let numbers: Vec<u64> = fields.map(|field| field.parse().ok()).collect::<Option<_>>()?;
        Some(match (letter, &numbers[..]) {
            ("p", []) => Self::Program(text),
            ("n", []) => Self::Name(text),
            ("k" | "c" | "f", &[start, length, stream, correlation, ref rest @ ..]) => {
                let kind = match *rest {
                    [id] => WorkKind::Kernel(id as u32),
                    [direction, bytes, pageable] => {
                        let direction = *DIRECTIONS.get(direction as usize)?;
                        WorkKind::Copy { direction, bytes, pageable: pageable == 1 }
                    }
                    _ => WorkKind::Fill,
                };
                let end = start + length;
                Self::Work {
                    kind,
                    start,
                    end,
                    stream: stream as u32,
                    correlation: correlation as u32,
                }
            }
            ("a", &[time, correlation]) => {
                Self::Allocation { time, correlation: correlation as u32 }
            }
            ("h", &[kind, correlation, thread, stack, began, entered, returned]) => {
                Self::Call(HostCall {
                    kind: *CallKind::ALL.get(kind as usize)?,
                    correlation: correlation as u32,
                    thread: thread as u32,
                    stack: stack as u32,
                    began,
                    entered,
                    returned,
                })
            }
            ("s", _) => Self::Stack(numbers),
            ("m", &[start, end]) => Self::Module { start, end, path: text },
            ("(", &[id, thread, time]) => {
                Self::RangeStart { id: id as u32, thread: thread as u32, time, name: text }
            }
            (")", &[id, time]) => Self::RangeEnd { id: id as u32, time },
            ("t", &[time]) => Self::Flushed(time),
            ("!", []) => Self::Fault(text),
            ("e", []) => Self::End,
            _ => return None,
        })
    }
}
