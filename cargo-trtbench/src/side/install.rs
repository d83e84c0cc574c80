//! Fetches the makers' wheels with the user's pip, and keeps their shared libraries in the cache.

use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use trtbench_protocol::backend::Package;
use trtbench_protocol::cache::Key;
use trtbench_protocol::error::{Result, bail, error};
use trtbench_protocol::files;

use super::machine::Machine;
use crate::event::Activity;

/// Returns whether it had to be fetched.
pub fn install(machine: &Machine, package: &Package) -> Result<bool> {
    let label = format!("{} {}", package.name, package.version);
    let entry = package.key().get_or_create(&label, |folder| {
        if machine.offline {
            bail!("{label} is not in the cache"; "run `cargo trtbench setup` without --offline");
        }
        let _task = machine.events.begin(Activity::Fetching, &label);
        let download = tempfile::tempdir_in(folder)?;
        fetch(package, download.path())?;
        files::sorted_entries(download.path())?.iter().try_for_each(|wheel| unpack(wheel, folder))?;
        drop(download);
        if files::sorted_entries(folder)?.is_empty() {
            bail!("{label} holds no shared library"; "install it from its maker, and add it to LD_LIBRARY_PATH");
        }
        Ok(())
    })?;
    Ok(!entry.cached)
}

/// Installs a package with all that it needs into the cache. Returns the folder to import it from.
pub fn python_package(machine: &Machine, interpreter: &Path, name: &str) -> Result<PathBuf> {
    let key = Key::new("packages")
        .field("name", &name)
        .field("python", &fs_err::canonicalize(interpreter)?);
    let entry = key.get_or_create(name, |folder| {
        if machine.offline {
            bail!("{name} is not installed"; "run this once without --offline");
        }
        let _task = machine.events.begin(Activity::Fetching, name);
        let mut pip = Command::new(interpreter);
        // Python would rewrite compiled files, and so break the entry's checksums.
        pip.args(["-m", "pip", "install", "--no-compile", "--target"])
            .arg(folder)
            .stdin(Stdio::null());
        finish(&mut pip, name)
    })?;
    Ok(entry.folder)
}

fn pip() -> Result<Command> {
    let command = |words: &[&str]| {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).stdin(Stdio::null());
        command
    };
    let ways: [&[&str]; 3] = [&["python3", "-m", "pip"], &["pip3"], &["pip"]];
    let works = |words: &&[&str]| {
        command(words).arg("--version").output().is_ok_and(|it| it.status.success())
    };
    ways.into_iter().find(works).map(command).ok_or_else(|| {
        error!("pip was not found, and the libraries come as wheels"; "install it (Debian: `apt install python3-pip`), or set ORT_DYLIB_PATH and LD_LIBRARY_PATH")
    })
}

fn fetch(package: &Package, folder: &Path) -> Result<()> {
    let mut pip = pip()?;
    if package.binary {
        // Only the libraries are kept, so the user's own Python version does not matter.
        pip.args(["download", "--only-binary=:all:", "--python-version", "3.12"]);
        // Pip takes no older tag for a newer one. Those for aarch64 are the newest.
        let numbered = (17..=39).map(|minor| format!("manylinux_2_{minor}"));
        for platform in ["manylinux2014", "manylinux2010", "manylinux1"]
            .map(str::to_owned)
            .into_iter()
            .chain(numbered)
        {
            pip.arg("--platform").arg(format!("{platform}_{}", std::env::consts::ARCH));
        }
        pip.arg("--dest");
    } else {
        pip.args(["wheel", "--wheel-dir"]);
    }
    let wanted = format!("{}=={}", package.name, package.version);
    finish(pip.arg(folder).arg("--no-deps"), &wanted)
}

fn finish(pip: &mut Command, wanted: &str) -> Result<()> {
    let output = pip.args(["--disable-pip-version-check", wanted]).output()?;
    if !output.status.success() {
        let text = String::from_utf8_lossy(&output.stderr);
        // An installer's own exception comes before pip's summary, which only says that it failed.
        let is_exception = |line: &&str| {
            line.trim().split_once("Error: ").is_some_and(|(kind, _)| !kind.contains(' '))
        };
        let last = || text.lines().rfind(|line| line.to_lowercase().contains("error"));
        let cause = text.lines().rfind(is_exception).or_else(last).unwrap_or("no reason given");
        bail!(
            "pip could not fetch {wanted}: {}", cause.trim();
            "check pip's network and mirror settings, or install the library yourself and add it to LD_LIBRARY_PATH"
        );
    }
    Ok(())
}

/// Puts every shared library directly into `folder`, where they find one another.
fn unpack(wheel: &Path, folder: &Path) -> Result<()> {
    let mut archive = zip::ZipArchive::new(BufReader::new(fs_err::File::open(wheel)?))?;
    for index in 0..archive.len() {
        let mut member = archive.by_index(index)?;
        let path = member.enclosed_name().unwrap_or_default();
        let name = files::name(&path);
        if name.starts_with("lib") && (name.ends_with(".so") || name.contains(".so.")) {
            std::io::copy(&mut member, &mut fs_err::File::create(folder.join(name))?)?;
        }
    }
    Ok(())
}
