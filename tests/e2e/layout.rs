//! The rules of docs/architecture.md, checked on the source.

use std::path::PathBuf;
use std::process::Command;

use crate::imports::{self, Imports};
use crate::support::*;

const CRATES: [&str; 5] = [
    "trtbench-protocol",
    "trtbench-graph",
    "trtbench-macros",
    "trtbench-runtime",
    "cargo-trtbench",
];

/// Each file by its path below `src`, with its code and no comments.
fn sources(name: &str) -> Vec<(PathBuf, String)> {
    let root = repository().join(name).join("src");
    let read = |file: PathBuf| {
        let text = std::fs::read_to_string(&file).unwrap();
        let code: Vec<&str> =
            text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        (file.strip_prefix(&root).unwrap().to_owned(), code.join("\n"))
    };
    let all = files::files_below(&root).unwrap();
    all.into_iter().filter(|file| files::extension(file) == "rs").map(read).collect()
}

/// The parts of the plugin, from the top. A part uses only those on its own level or below.
const LEVELS: [&[&str]; 9] = [
    &["cli", "commands"],
    &["report"],
    &["search"],
    &["experiment"],
    &["subject"],
    &["suite", "side"],
    &["verdict"],
    &["event"],
    &["store"],
];

fn imports_of(name: &str) -> Imports {
    imports::of_crate(&repository().join(name).join("src"))
}

#[test]
fn a_folder_of_the_plugin_uses_only_those_below_it() {
    let level = |part: &String| {
        let found = LEVELS.iter().position(|parts| parts.contains(&part.as_str()));
        found.unwrap_or_else(|| panic!("`{part}` has no level"))
    };
    for (user, definers) in imports_of("cargo-trtbench") {
        let Some(from) = user.first() else { continue };
        for definer in definers {
            let is_below = definer.first().is_some_and(|to| level(to) >= level(from));
            assert!(is_below, "{} uses {}", user.join("/"), definer.join("/"));
        }
    }
}

#[test]
fn no_modules_import_each_other_in_a_cycle_at_any_depth() {
    let python =
        imports::of_python_package(&repository().join("cargo-trtbench/python/trtbench_worker"));
    let mut found = Vec::new();
    for (name, imports) in
        CRATES.map(|name| (name, imports_of(name))).into_iter().chain([("Python", python)])
    {
        assert!(imports.values().any(|used| !used.is_empty()), "no import was found in {name}");
        found.extend(imports::cycles(&imports).into_iter().map(|cycle| format!("{name}, {cycle}")));
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn a_planted_cycle_is_found_deep_in_a_crate_and_inside_a_python_function() {
    let sandbox = Sandbox::inheriting();
    sandbox.write("src/lib.rs", "mod outer;");
    sandbox.write("src/outer/mod.rs", "mod a; mod b; pub use a::A; pub use b::*;");
    sandbox.write("src/outer/a.rs", "use super::{B, b}; pub struct A(B);");
    sandbox
        .write("src/outer/b.rs", "pub struct B; #[cfg(test)] mod tests { use crate::outer::A; }");
    let cycles = || imports::cycles(&imports::of_crate(&sandbox.path("src")));
    assert_eq!(cycles(), Vec::<String>::new());
    sandbox.write(
        "src/outer/b.rs",
        r#"pub struct B; fn f() { format!("{}", crate::outer::A::NAME); }"#,
    );
    assert_eq!(cycles(), [r#"in `outer`: {"a": {"b"}, "b": {"a"}}"#]);

    sandbox.write("src/outer/b.rs", "pub struct B(super::Own);");
    sandbox.write("src/outer/mod.rs", "mod a; mod b; pub use b::*; pub struct Own(B);");
    assert_eq!(cycles(), [r#"in `outer`: {"b": {"mod.rs"}, "mod.rs": {"b"}}"#]);

    sandbox.write("worker/a.py", "from .b import f\n");
    sandbox.write("worker/b.py", "def f():\n    from . import (\n        a,\n    )\n");
    assert_eq!(imports::cycles(&imports::of_python_package(&sandbox.path("worker"))).len(), 1);
}

#[test]
fn only_the_command_line_knows_clap_and_only_reports_print() {
    for (file, code) in sources("cargo-trtbench") {
        let code = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
        assert!(file.starts_with("cli") || !code.contains("clap::"), "{}", file.display());
        let prints = ["println!", "print!", "anstream::"].iter().any(|call| code.contains(call));
        let is_test = file.ends_with("tests.rs") || file.ends_with("simulation.rs");
        assert!(!prints || is_test || file.ends_with("report/console.rs"), "{}", file.display());
    }
}

#[test]
fn only_the_macros_use_the_private_module() {
    let users = |name| {
        sources(name)
            .into_iter()
            .filter(|source| source.1.contains("__private"))
            .map(move |source| format!("{name}/{}", source.0.display()))
    };
    let found: Vec<String> = CRATES.into_iter().flat_map(users).collect();
    assert_eq!(found, ["trtbench-macros/expand.rs", "trtbench-runtime/lib.rs"]);
}

#[test]
fn a_builder_option_is_named_by_the_table_its_method_and_its_backends_alone() {
    for (file, code) in CRATES.into_iter().flat_map(sources) {
        let code = code.split("#[cfg(test)]").next().unwrap();
        let may = ["spec/options/table.rs", "bench/build.rs", "backend"]
            .iter()
            .any(|prefix| file.starts_with(prefix));
        assert!(may || !code.contains("aux_streams"), "{}", file.display());
    }
}

#[test]
fn the_thin_runtime_has_no_backend_and_no_crate_asks_for_a_toolkit() {
    let needs = |name: &str| {
        let mut tree = Command::new(env!("CARGO"));
        tree.args("tree --locked --no-default-features -e normal --prefix none -p".split(' '));
        let listed = Run::of(tree.arg(name).current_dir(repository()), "".as_ref()).exits(0).stdout;
        let has = |name: &&str| listed.lines().any(|line| line.split(' ').next() == Some(name));
        ["cudarc", "ort", "trtx", "trtbench-graph"].into_iter().filter(has).collect::<Vec<_>>()
    };
    assert!(needs("trtbench-runtime").is_empty());
    // The build script of cudarc stops at any `nvcc` that it does not know.
    assert!(!needs("cargo-trtbench").contains(&"cudarc"));
    assert_eq!(needs("trtbench-graph"), ["trtbench-graph"]);
    assert!(needs("trtbench-protocol").is_empty());
}
