//! Turns the stacks of a trace into places in the user's code, by symbols and line tables.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use addr2line::gimli::{self, EndianSlice, RunTimeEndian};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache};
use trtbench_protocol::cache::Digest;
use trtbench_protocol::files;

use super::read::ProcessTrace;
use crate::side::outside_mirror;
use crate::store::Place;

/// The parts of paths that mark the standard library and the crates that cargo has fetched.
const FOREIGN_SOURCES: [&str; 5] =
    ["/registry/src/", "/git/checkouts/", "/rustc/", "/rustlib/", "/rust/deps/"];
/// The libraries whose frames lie between a call of the driver and the taking of its stack.
const TRACING_LIBRARIES: [&str; 2] = ["libtrtbench_injected", "libcupti"];

type Dwarf<'a> = addr2line::Context<EndianSlice<'a, RunTimeEndian>>;

/// One function on a stack. An address has several where functions were inlined.
#[derive(Clone, Default)]
struct Frame {
    module: PathBuf,
    function: Option<String>,
    /// Set only for a file in the user's workspace.
    source: Option<Source>,
}

#[derive(Clone)]
struct Source {
    /// The folder that the compiler ran in, which is the root of a cargo workspace.
    root: PathBuf,
    file: PathBuf,
    line: Option<u32>,
}

/// The place of each of these stacks. A call that trtbench made itself has none.
pub fn places(process: &ProcessTrace, stacks: impl Iterator<Item = u32>) -> HashMap<u32, Place> {
    let stack_of = |id: u32| Some((id, process.stacks.get(id as usize)?));
    let stacks = Vec::from_iter(BTreeSet::from_iter(stacks).into_iter().filter_map(stack_of));
    let mut by_module = BTreeMap::<(u64, &Path), BTreeSet<u64>>::new();
    for &address in stacks.iter().flat_map(|(_, stack)| *stack) {
        if let Some((mapped, path)) =
            process.modules.iter().rfind(|(mapped, _)| mapped.contains(&address))
        {
            by_module.entry((mapped.start, path)).or_default().insert(address);
        }
    }
    let mut frames = HashMap::new();
    for ((start, path), addresses) in by_module {
        frames.extend(read_frames(path, start, &addresses).unwrap_or_else(|| {
            let unnamed = Frame { module: path.to_owned(), ..Frame::default() };
            addresses.iter().map(|&address| (address, vec![unnamed.clone()])).collect()
        }));
    }
    let place = |(id, stack): (u32, &Vec<u64>)| {
        let stack =
            Vec::from_iter(stack.iter().filter_map(|address| frames.get(address)).flatten());
        Some((id, place_of(&stack, &process.program)?))
    };
    stacks.into_iter().filter_map(place).collect()
}

/// The frames of each return address in a file that is mapped at `start`, the innermost first.
fn read_frames(
    path: &Path,
    start: u64,
    addresses: &BTreeSet<u64>,
) -> Option<Vec<(u64, Vec<Frame>)>> {
    let cache = ReadCache::new(std::fs::File::open(path).ok()?);
    let object = object::File::parse(&cache).ok()?;
    let first_address = object.segments().map(|segment| segment.address()).min()? & !0xfff;
    let mut symbols = Vec::from_iter(
        object.symbols().chain(object.dynamic_symbols()).filter(|symbol| symbol.size() > 0),
    );
    symbols.sort_unstable_by_key(ObjectSymbol::address);
    let endian = if object.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
    let section = |id: gimli::SectionId| {
        let data = object.section_by_name(id.name()).and_then(|section| section.data().ok());
        Ok::<_, ()>(EndianSlice::new(data.unwrap_or_default(), endian))
    };
    let dwarf = Dwarf::from_dwarf(gimli::Dwarf::load(section).ok()?).ok();

    let frames_at = |&address: &u64| {
        // A return address is that of the next instruction, which may belong to the next line.
        let in_file = address - start + first_address - 1;
        let mut frames = dwarf
            .as_ref()
            .and_then(|dwarf| inlined_frames(dwarf, path, in_file))
            .unwrap_or_default();
        if frames.is_empty() {
            let before =
                symbols[..symbols.partition_point(|symbol| symbol.address() <= in_file)].last();
            let symbol = before.filter(|symbol| in_file < symbol.address() + symbol.size());
            let name = symbol.and_then(|symbol| symbol.name().ok());
            let function = name.map(|name| readable(addr2line::demangle_auto(name.into(), None)));
            frames.push(Frame { module: path.to_owned(), function, source: None });
        }
        (address, frames)
    };
    Some(addresses.iter().map(frames_at).collect())
}

fn inlined_frames(dwarf: &Dwarf, module: &Path, address: u64) -> Option<Vec<Frame>> {
    let unit = dwarf.find_dwarf_and_unit(address).skip_all_loads()?;
    let root = PathBuf::from(unit.comp_dir?.to_string().ok()?);
    let mut found = dwarf.find_frames(address).skip_all_loads().ok()?;
    let mut frames = Vec::new();
    while let Some(frame) = found.next().ok()? {
        let function = frame.function.as_ref().and_then(|name| name.demangle().ok()).map(readable);
        let source = frame.location.and_then(|location| {
            let file = Path::new(location.file?).strip_prefix(&root).ok()?.to_owned();
            Some(Source { root: root.clone(), file, line: location.line }).filter(Source::is_users)
        });
        frames.push(Frame { module: module.to_owned(), function, source });
    }
    Some(frames)
}

/// A function's name without the parameters that C++ adds.
fn readable(name: Cow<str>) -> String {
    let parameters =
        if name.starts_with(['<', '(']) || name.ends_with('}') { None } else { name.find('(') };
    name[..parameters.unwrap_or(name.len())].to_owned()
}

impl Source {
    fn is_users(&self) -> bool {
        let path = self.root.join(&self.file);
        let text = path.to_string_lossy();
        let is_vendored = self.root.join(".cargo-checksum.json").exists();
        // Another project's C library can have line tables too, but its sources are seldom here.
        let is_at_hand = files::extension(&path) == "rs" || path.is_file();
        is_at_hand && !is_vendored && !FOREIGN_SOURCES.iter().any(|part| text.contains(part))
    }

    fn place(&self, function: String) -> Place {
        let text = std::fs::read_to_string(self.root.join(&self.file)).unwrap_or_default();
        let code = self.line.and_then(|line| text.lines().nth((line as usize).checked_sub(1)?));
        let root = outside_mirror(&self.root);
        let repository = root.ancestors().find(|folder| folder.join(".git").exists());
        let in_repository = repository.and_then(|top| root.strip_prefix(top).ok());
        Place {
            function,
            file: Some(in_repository.unwrap_or(Path::new("")).join(&self.file)),
            line: self.line,
            code: code.map(|code| Digest::of_bytes(code.trim().as_bytes())),
            library: None,
        }
    }
}

/// The innermost frame in the user's workspace, or else the function through which a library was called.
fn place_of(stack: &[&Frame], program: &Path) -> Option<Place> {
    // Cargo ends the name of a bench binary with a hash.
    let name = files::name(program);
    let own_crate =
        name.rsplit_once('-').filter(|(_, hash)| hash.len() == 16).map_or(&*name, |(name, _)| name);
    let own_prefix = format!("{}::", own_crate.replace('-', "_"));
    for frame in stack {
        let function = frame.function.clone().unwrap_or_default();
        if let Some((_, path)) = function.split_once("trtbench_runtime::") {
            if path.starts_with("bench::app") {
                break;
            }
            if ["measure", "harness", "worker"].iter().any(|module| path.starts_with(module)) {
                return None;
            }
        } else if let Some(source) = &frame.source {
            return Some(source.place(function));
        } else if function.trim_start_matches('<').starts_with(&own_prefix) {
            return Some(Place { function, ..Place::default() });
        }
    }
    let is_caller = |frame: &Frame| {
        frame.module == program || files::name(&frame.module).starts_with("libpython")
    };
    let is_tracing = |frame: &Frame| {
        TRACING_LIBRARIES.iter().any(|name| files::name(&frame.module).starts_with(name))
    };
    let called = Vec::from_iter(
        stack.iter().take_while(|frame| !is_caller(frame)).filter(|frame| !is_tracing(frame)),
    );
    let library = called.last().map_or(program, |frame| &frame.module);
    let entry = called
        .iter()
        .rev()
        .filter(|frame| frame.module == library)
        .find_map(|frame| frame.function.clone());
    Some(Place {
        function: entry.unwrap_or_default(),
        library: Some(files::name(library)),
        ..Place::default()
    })
}
