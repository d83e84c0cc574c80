//! Scripted traces, the symbols of this very binary, and the injected library with no GPU.

use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use trtbench_runtime::client::{CallKind, Direction, Program};

use super::line::{HostCall, Line, WorkKind};
use super::read::{Trace, Window};
use super::sites::fit_idle_time;
use super::tracer::Tracer;
use crate::store::{CallSite, GpuWork, SiteKind, WholeRun};
use crate::subject::activity::GpuActivity;

/// Writes the trace of a process in which each call of the driver takes 10 ns, after 5 ns of tracing.
#[derive(Default)]
struct Script {
    text: String,
    now: u64,
    gpu_free_at: u64,
    correlation: u32,
}

impl Script {
    fn new() -> Self {
        let mut script = Self { now: 1000, ..Self::default() };
        for line in
            [Line::Name("gemm"), Line::Name("relu"), Line::Name("init"), Line::Stack(vec![1])]
        {
            script.add(line);
        }
        script
    }

    fn add(&mut self, line: Line) {
        assert_eq!(Line::parse(&line.to_string()), Some(line.clone()));
        self.text += &format!("{line}\n");
    }

    fn call(&mut self, kind: CallKind, work: Option<(WorkKind, u64)>) {
        self.correlation += 1;
        let Self { now: began, correlation, .. } = *self;
        self.now += 15;
        if let Some((kind, nanos)) = work {
            let start = self.now.max(self.gpu_free_at);
            self.gpu_free_at = start + nanos;
            self.add(Line::Work { kind, start, end: start + nanos, stream: 7, correlation });
        } else {
            self.now = self.now.max(self.gpu_free_at);
        }
        let entered = began + 5;
        self.add(Line::Call(HostCall {
            kind,
            correlation,
            thread: 1,
            stack: 0,
            began,
            entered,
            returned: self.now,
        }));
    }

    fn kernel(&mut self, id: u32, nanos: u64) {
        self.call(CallKind::Launch, Some((WorkKind::Kernel(id), nanos)));
    }

    /// An upload, three layers, a wait, and 500 ns in which the host does something else.
    fn inference(&mut self) {
        let upload = WorkKind::Copy { direction: Direction::ToDevice, bytes: 64, pageable: true };
        self.call(CallKind::Copy, Some((upload, 20)));
        self.add(Line::RangeStart {
            id: self.correlation,
            thread: 1,
            time: self.now,
            name: "layers",
        });
        let range = self.correlation;
        for _ in 0..3 {
            self.kernel(0, 100);
        }
        self.add(Line::RangeEnd { id: range, time: self.now });
        self.kernel(1, 50);
        self.call(CallKind::Wait, None);
        self.now += 500;
    }

    fn of_calls(calls: usize) -> Self {
        let mut script = Self::new();
        script.kernel(2, 9000);
        script.kernel(0, 100);
        script.call(CallKind::Wait, None);
        (0..calls).for_each(|_| script.inference());
        script.add(Line::End);
        script
    }
}

fn read(texts: &[&str], window: Option<Window>) -> Trace {
    let folder = tempfile::tempdir().unwrap();
    let files = Vec::from_iter((0..texts.len()).map(|index| folder.path().join(index.to_string())));
    files.iter().zip(texts).for_each(|(file, text)| std::fs::write(file, text).unwrap());
    Trace::read(&files, window).unwrap()
}

fn figures(trace: &Trace) -> (GpuWork, WholeRun) {
    trace.add_to(&mut GpuActivity::default()).unwrap()
}

#[test]
fn the_repeating_call_and_the_totals_are_exact_however_long_the_run() {
    for calls in [20, 20_000] {
        let trace = read(&[&Script::of_calls(calls).text], None);
        let (work, run) = figures(&trace);
        assert_eq!(
            (work.busy_ns.max, work.launches, work.bytes_to_device, work.synchronizations),
            (350.0, 4, 64, 1)
        );
        assert_eq!((run.calls, run.busy_ns), (Some(calls as u64), 9100 + 350 * calls as u64));
        assert!(trace.fault.is_none() && trace.processes[0].events.len() <= 1 << 17);
    }
}

#[test]
fn one_call_or_several_busy_processes_give_totals() {
    let once = Script::of_calls(1).text;
    let often = Script::of_calls(20).text;
    for (texts, launches) in [(&[&*once][..], 6), (&[&*often, &*often], 164)] {
        let (work, run) = figures(&read(texts, None));
        assert_eq!((run.calls, work.launches), (None, launches));
    }
}

#[test]
fn an_iteration_in_a_window_may_hold_several_periods() {
    let mut script = Script::of_calls(0);
    script.text = script.text.replace("e\t\n", "");
    let at = |nanos| UNIX_EPOCH + Duration::from_nanos(nanos);
    let began = at(script.now);
    (0..60).for_each(|_| script.inference());
    script.add(Line::Flushed(script.now));
    let window = Window { time: began..at(script.now), calls: 20 };
    let trace = read(&[&script.text], Some(window));
    assert_eq!(
        (figures(&trace).0.launches, figures(&trace).0.busy_ns.p50, trace.fault),
        (12, 1050.0, None)
    );
}

#[test]
fn a_graph_of_equal_kernels_is_one_call_and_two_launches_of_it_are_totals() {
    for (launches, expected) in [(20, (Some(20), 30)), (2, (None, 60))] {
        let mut script = Script::new();
        for correlation in 1..=launches {
            for node in 0..=30 {
                let kind = if node == 0 { WorkKind::Fill } else { WorkKind::Kernel(0) };
                let start = u64::from(correlation) * 10_000 + node * 100;
                script.add(Line::Work { kind, start, end: start + 90, stream: 7, correlation });
            }
        }
        let (work, run) = figures(&read(&[&script.text], None));
        assert_eq!((run.calls, work.launches), expected);
    }
}

#[test]
fn a_trace_that_ends_early_keeps_its_calls_and_says_so() {
    let whole = Script::of_calls(20).text;
    let trace = read(&[&whole[..whole.len() - 200]], None);
    assert_eq!(figures(&trace).0.launches, 4);
    assert!(trace.fault.unwrap().contains("cut short"));
    assert_eq!(read(&[&whole, "p\tnvidia-smi\n"], None).fault, None);
    assert!(read(&[&whole, "p\tchild\nh 4 1 1 0 1 2 3\t\n"], None).fault.is_some());
    let late = Script::of_calls(20_000).text + "k 1000 50 9 1 0\t\n";
    assert!(read(&[&late], None).fault.unwrap().contains("out of order"));
}

#[test]
fn each_site_gets_its_work_and_the_wait_gets_the_idle_time_without_that_of_tracing() {
    let (mut sites, ranges) = read(&[&Script::of_calls(20).text], None).sites_and_ranges().unwrap();
    let site = |kind| sites.iter().find(|site| site.kind == kind).unwrap();
    assert_eq!((site(SiteKind::Launch).count, site(SiteKind::Launch).gpu_ns), (4.0, 350.0));
    assert_eq!((site(SiteKind::Copy).bytes, site(SiteKind::Copy).idle_ns), (64.0, 0.0));
    // The pause after the last of the calls is not among their events.
    assert!((450.0..=510.0).contains(&site(SiteKind::Wait).idle_ns), "{sites:?}");
    let ranges = Vec::from_iter(ranges.iter().map(|range| (&*range.name, range.time_ns)));
    assert_eq!(ranges, [("", 70.0), ("layers", 300.0)]);

    sites.iter_mut().for_each(|site| site.idle_ns = 100.0);
    fit_idle_time(&mut sites, 150.0);
    let idle_ns = |site: &CallSite| if site.kind == SiteKind::Launch { 0.0 } else { 75.0 };
    assert!(sites.iter().all(|site| site.idle_ns == idle_ns(site)), "{sites:?}");
}

#[test]
fn an_inlined_function_is_found_by_its_line_and_a_stripped_program_by_its_library() {
    let source = "#[inline(always)] fn inner() -> [usize; 32] {
        unsafe extern \"C\" { fn backtrace(addresses: *mut usize, length: i32) -> i32; }
        let mut stack = [0; 32];
        unsafe { backtrace(stack.as_mut_ptr(), 32) }; // line 4
        stack
    }
    fn main() {
        let stack = inner().map(|address| format!(\" {address}\")).concat();
        let program = std::env::current_exe().unwrap().display().to_string();
        let maps = std::fs::read_to_string(\"/proc/self/maps\").unwrap();
        let start = u64::from_str_radix(maps.lines().find(|line| line.ends_with(&program)).unwrap().split('-').next().unwrap(), 16).unwrap();
        println!(\"p\\t{program}\\nm {start} {}\\t{program}\\ns{stack}\\t\\nh 4 1 1 0 1 2 3\\t\\ne\\t\", start + (1 << 22));
    }";
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("demo.rs"), source).unwrap();
    let place_with = |flag: &str| {
        let compiled =
            Command::new("rustc").args(["-O", flag, "demo.rs"]).current_dir(&folder).status();
        assert!(compiled.unwrap().success());
        let trace = Command::new(folder.path().join("demo")).output().unwrap().stdout;
        read(&[&String::from_utf8(trace).unwrap()], None).sites_and_ranges().unwrap().0[0]
            .place
            .to_string()
    };
    assert_eq!(place_with("-Cdebuginfo=limited"), "demo.rs:4 (demo::inner)");
    assert_eq!(place_with("-Cdebuginfo=0"), "demo::main");
    assert_eq!(place_with("-Cstrip=symbols"), "demo");
}

#[test]
fn the_embedded_library_loads_and_says_why_it_cannot_trace() {
    let tracer = Tracer::new().unwrap();
    let as_the_driver_does = "import ctypes, os; assert ctypes.CDLL(os.environ['CUDA_INJECTION64_PATH']).InitializeInjection() == 1";
    let args = ["-c", as_the_driver_does].map(Into::into).into();
    let python = Program { path: "python3".into(), args, ..Program::default() };
    let mut command = tracer.attach(&python, None).command().unwrap();
    assert!(
        command
            .env("CUDA_VISIBLE_DEVICES", "")
            .env_remove("LD_LIBRARY_PATH")
            .status()
            .unwrap()
            .success()
    );
    assert!(tracer.read(None).unwrap().fault.unwrap().contains("CUPTI"));
}
