//! Reads the `[env]` tables of cargo's configuration, which cargo gives to every binary that it runs.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cargo_config2::Walk;
use serde::{Deserialize, Serialize};
use trtbench_protocol::error::{Context, Result};
use trtbench_protocol::files;

/// Environment variables by name.
pub type Variables = BTreeMap<String, Variable>;

/// One entry of an `[env]` table. Archives store this type.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Variable {
    pub value: PathBuf,
    /// Whether the value replaces that of a variable which is set already.
    pub force: bool,
    /// Whether the value was written as a relative path. `value` then holds the absolute path.
    pub relative: bool,
}

/// The two ways to write an entry of an `[env]` table.
#[derive(Deserialize)]
#[serde(untagged)]
enum EnvEntry {
    Text(PathBuf),
    Table(Variable),
}

// `cargo_config2` merges and resolves `[env]` only for the files that it finds itself, not for a list.
#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    env: BTreeMap<String, EnvEntry>,
}

/// The folder of the user's own cargo configuration.
pub fn cargo_home() -> Option<PathBuf> {
    match std::env::var_os("CARGO_HOME") {
        Some(folder) => Some(folder.into()),
        None => Some(std::env::home_dir()?.join(".cargo")),
    }
}

/// The configuration files that cargo reads when it runs in `folder`. The file in cargo's home comes
/// first, and the innermost file last.
pub fn configs_for(folder: &Path) -> Vec<PathBuf> {
    outermost_first(Walk::new(folder))
}

/// The configuration files at and above `folder`, outermost first. Cargo's home is not searched.
pub fn configs_above(folder: &Path) -> Vec<PathBuf> {
    outermost_first(Walk::with_cargo_home(folder, None))
}

fn outermost_first(walk: Walk) -> Vec<PathBuf> {
    let mut configs: Vec<PathBuf> = walk.collect();
    configs.reverse();
    configs
}

/// Reads the variables of configuration files. A later file overrides an earlier one.
pub fn read(configs: &[PathBuf]) -> Result<Variables> {
    let mut variables = Variables::new();
    for file in configs {
        let text = files::read_text(file, "cargo's configuration file")?;
        let config: Config = toml_edit::de::from_str(&text)
            .context(format_args!("cannot read `{}`", file.display()))?;
        for (name, entry) in config.env {
            let mut variable = match entry {
                EnvEntry::Text(value) => Variable { value, ..Variable::default() },
                EnvEntry::Table(variable) => variable,
            };
            if variable.relative {
                // A relative path starts from the folder that holds `.cargo`.
                variable.value = files::folder_of(files::folder_of(file)).join(&variable.value);
            }
            variables.insert(name, variable);
        }
    }
    Ok(variables)
}

/// The variables that a worker gets in addition to this process's environment.
pub fn for_worker(variables: &Variables) -> Vec<(OsString, OsString)> {
    variables
        .iter()
        .filter(|(name, variable)| variable.force || std::env::var_os(name).is_none())
        .map(|(name, variable)| (name.into(), variable.value.clone().into()))
        .collect()
}

/// The variables that make cargo compile into `folder`, whatever its configuration says.
pub fn target_dir_variables(folder: &Path) -> Vec<(OsString, OsString)> {
    Vec::from(
        ["CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"].map(|name| (name.into(), folder.into())),
    )
}
