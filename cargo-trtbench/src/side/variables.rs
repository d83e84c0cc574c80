//! The `[env]` tables of cargo's configuration, which cargo gives to every binary that it runs.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use trtbench_protocol::error::{Context, Result};
use trtbench_protocol::files;

pub type Variables = BTreeMap<String, Variable>;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Variable {
    pub value: PathBuf,
    /// Whether it replaces a variable that is set already.
    force: bool,
    /// Whether it is a path, which has been made absolute.
    pub relative: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Written {
    Text(PathBuf),
    Table(Variable),
}

#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    env: BTreeMap<String, Written>,
}

pub fn cargo_home() -> Option<PathBuf> {
    let named = std::env::var_os("CARGO_HOME").map(PathBuf::from);
    named.or(std::env::home_dir().map(|home| home.join(".cargo")))
}

/// The configuration in a `.cargo` folder. The name with no extension wins.
fn config_in(folder: &Path) -> Option<PathBuf> {
    ["config", "config.toml"].map(|name| folder.join(name)).into_iter().find(|it| it.is_file())
}

/// The files that cargo finds at and above a folder, outermost first.
pub fn configs_above(folder: &Path) -> Vec<PathBuf> {
    let folders: Vec<&Path> = folder.ancestors().collect();
    folders.into_iter().rev().filter_map(|it| config_in(&it.join(".cargo"))).collect()
}

/// The user's own configuration, and then `configs`.
pub fn with_home(configs: Vec<PathBuf>) -> Vec<PathBuf> {
    cargo_home().and_then(|home| config_in(&home)).into_iter().chain(configs).collect()
}

/// A later file wins.
pub fn read(configs: &[PathBuf]) -> Result<Variables> {
    let mut all = Variables::new();
    for file in configs {
        let config = toml_edit::de::from_str::<Config>(&fs_err::read_to_string(file)?);
        for (name, written) in config.context(format_args!("cannot read `{}`", file.display()))?.env
        {
            let mut variable = match written {
                Written::Text(value) => Variable { value, ..Variable::default() },
                Written::Table(variable) => variable,
            };
            if variable.relative {
                variable.value = files::folder_of(files::folder_of(file)).join(&variable.value);
            }
            all.insert(name, variable);
        }
    }
    Ok(all)
}

/// What a worker gets on top of our own environment.
pub fn to_set(variables: &Variables) -> impl Iterator<Item = (OsString, OsString)> {
    let wanted = variables.iter().filter(|(name, it)| it.force || std::env::var_os(name).is_none());
    wanted.map(|(name, it)| (name.into(), it.value.clone().into()))
}
