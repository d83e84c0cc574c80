//! Downloads libraries as wheels with the user's pip, and keeps them in the cache.

use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use trtbench_protocol::backend::{Package, wheels};
use trtbench_protocol::cache::Key;
use trtbench_protocol::error::{Result, bail};
use trtbench_protocol::files;

use super::machine::Machine;
use crate::event::Activity;

/// Puts a package's shared libraries into the cache. Returns whether they had to be downloaded.
pub fn install(machine: &Machine, package: &Package) -> Result<bool> {
    let label = format!("{} {}", package.name, package.version);
    let entry = package.key().get_or_create(&label, |folder| {
        if machine.offline {
            bail!("{label} is not in the cache"; "run `cargo trtbench setup` without --offline");
        }
        let _task = machine.events.begin(Activity::Fetching, &label);
        download_libraries(package, folder)?;
        if files::sorted_entries(folder)?.is_empty() {
            bail!(
                "{label} holds no shared library";
                "install the library from its vendor, and add it to LD_LIBRARY_PATH"
            );
        }
        Ok(())
    })?;
    Ok(!entry.cached)
}

/// Installs a Python package and its dependencies into the cache. Returns the folder to import from.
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
        // Python would rewrite compiled files, and so break the cache entry's checksums.
        pip.args(["-m", "pip", "install", "--no-compile", "--target"]).arg(folder);
        pip.stdin(Stdio::null());
        run_pip(&mut pip, name)
    })?;
    Ok(entry.folder)
}

fn download_libraries(package: &Package, folder: &Path) -> Result<()> {
    let wheels = tempfile::tempdir_in(folder)?;
    download_wheel(package, wheels.path())?;
    for wheel in files::sorted_entries(wheels.path())? {
        unpack_libraries(&wheel, folder)?;
    }
    if package.name.starts_with(wheels::RTX_PROVIDER) {
        link_short_names(folder)?;
    }
    Ok(())
}

/// Links `libx.so` and `libx.so.1` to each `libx.so.1.2.3`. A wheel cannot hold links, and the provider's
/// libraries load one another by both short names.
fn link_short_names(folder: &Path) -> Result<()> {
    for library in files::sorted_entries(folder)? {
        let name = files::name(&library);
        let Some((stem, version)) = name.split_once(".so.") else { continue };
        let major = version.split('.').next().unwrap_or(version);
        for short_name in [format!("{stem}.so"), format!("{stem}.so.{major}")] {
            let link = folder.join(short_name);
            if !link.exists() {
                fs_err::os::unix::fs::symlink(&name, link)?;
            }
        }
    }
    Ok(())
}

/// The first of the usual commands for pip that works.
fn find_pip() -> Result<Command> {
    let ways: [(&str, &[&str]); 3] = [("python3", &["-m", "pip"]), ("pip3", &[]), ("pip", &[])];
    for (program, arguments) in ways {
        let pip = || {
            let mut command = Command::new(program);
            command.args(arguments).stdin(Stdio::null());
            command
        };
        if pip().arg("--version").output().is_ok_and(|output| output.status.success()) {
            return Ok(pip());
        }
    }
    bail!(
        "pip was not found, and the libraries come as wheels";
        "install it (Debian: `apt install python3-pip`), or set ORT_DYLIB_PATH and LD_LIBRARY_PATH"
    )
}

fn download_wheel(package: &Package, folder: &Path) -> Result<()> {
    let mut pip = find_pip()?;
    if package.binary {
        // Only the libraries are kept, so the user's own Python version does not matter.
        pip.args(["download", "--only-binary=:all:", "--python-version", "3.12"]);
        for platform in platform_tags() {
            pip.arg("--platform").arg(platform);
        }
        pip.arg("--dest");
    } else {
        pip.args(["wheel", "--wheel-dir"]);
    }
    pip.arg(folder).arg("--no-deps");
    run_pip(&mut pip, &format!("{}=={}", package.name, package.version))
}

/// Every platform tag that a wheel may have. Pip does not take a newer tag to include the older
/// ones, so all are listed. The wheels for aarch64 have the newest tags.
fn platform_tags() -> Vec<String> {
    let arch = std::env::consts::ARCH;
    let mut tags = Vec::new();
    for name in ["manylinux2014", "manylinux2010", "manylinux1"] {
        tags.push(format!("{name}_{arch}"));
    }
    for glibc_minor in 17..=39 {
        tags.push(format!("manylinux_2_{glibc_minor}_{arch}"));
    }
    tags
}

fn run_pip(pip: &mut Command, requirement: &str) -> Result<()> {
    let output = pip.args(["--disable-pip-version-check", requirement]).output()?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        // Pip ends with the same words when it cannot connect, but it retries first.
        if stderr.contains("No matching distribution") && !stderr.contains("Retrying") {
            bail!(
                "pip's index has no {requirement} for {}", std::env::consts::ARCH;
                "install the library from its maker and add it to LD_LIBRARY_PATH, or check pip's mirror settings"
            );
        }
        bail!(
            "pip could not fetch {requirement}: {}", failure_cause(&stderr);
            "check pip's network and mirror settings, or install the library yourself and add it to LD_LIBRARY_PATH"
        );
    }
    Ok(())
}

/// The line of pip's output that best explains a failure. An exception from a package's installer
/// is preferred to pip's later summary, which says only that the installer failed.
fn failure_cause(stderr: &str) -> &str {
    let is_exception = |line: &&str| {
        line.trim().split_once("Error: ").is_some_and(|(kind, _)| !kind.contains(' '))
    };
    let exception = stderr.lines().rfind(is_exception);
    let last_error = stderr.lines().rfind(|line| line.to_lowercase().contains("error"));
    exception.or(last_error).unwrap_or("no reason given").trim()
}

/// Puts every shared library of a wheel directly into `folder`, where they find one another.
fn unpack_libraries(wheel: &Path, folder: &Path) -> Result<()> {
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
