//! Has cargo give the workspace's own crates line tables, from which call sites get their lines. The
//! machine code stays the same, and no dependency is compiled again.

use std::ffi::OsString;

use cargo_metadata::{Metadata, MetadataCommand};
use trtbench_protocol::files;
use trtbench_runtime::client::Program;

use super::project::is_part_of_runtime;

/// `line-tables-only` would leave out the paths of inlined functions.
const SETTINGS: [&str; 3] = ["debug='limited'", "strip=false", "split-debuginfo='off'"];

/// Cargo's flags for one profile.
pub(super) fn flags(workspace: &Metadata, profile: &str) -> Vec<OsString> {
    let mut flags = Vec::new();
    for member in workspace.workspace_packages() {
        if !is_part_of_runtime(&member.name) {
            let table = format!("profile.{profile}.package.{}", member.name);
            flags.extend(SETTINGS.map(|setting| format!("--config={table}.{setting}").into()));
        }
    }
    flags
}

/// If the program is cargo, the same command with line tables. Any other is returned as it is.
pub fn with_line_tables(mut program: Program) -> Program {
    if files::name(&program.path) != "cargo" {
        return program;
    }
    let own =
        program.args.iter().map(|word| word.to_string_lossy()).take_while(|word| word != "--");
    let words: Vec<String> =
        own.flat_map(|word| Vec::from_iter(word.splitn(2, '=').map(str::to_owned))).collect();
    let value_of = |flag: &str| words.iter().skip_while(|word| *word != flag).nth(1);
    let mut metadata = MetadataCommand::new();
    if let Some(folder) = &program.folder {
        metadata.current_dir(folder);
    }
    if let Some(manifest) = value_of("--manifest-path") {
        metadata.manifest_path(manifest);
    }
    let Ok(workspace) = metadata.no_deps().exec() else { return program };
    let profiles = ["dev", "release"].into_iter().chain(value_of("--profile").map(String::as_str));
    let added: Vec<OsString> = profiles.flat_map(|profile| flags(&workspace, profile)).collect();
    let after_toolchain = usize::from(words.first().is_some_and(|word| word.starts_with('+')));
    program.args.splice(after_toolchain..after_toolchain, added);
    program
}
