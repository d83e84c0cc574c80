"""An installed plugin is one executable, and must still carry the library that it injects."""

import os
import subprocess
import tarfile
from pathlib import Path

import pytest
from conftest import ROOT

LIBRARIES = ["trtbench-protocol", "trtbench-graph", "trtbench-macros", "trtbench-runtime"]
TARGET = ROOT / "target/installs"
BENCH = """
use criterion::{Criterion, criterion_group, criterion_main};
fn sums(c: &mut Criterion) { c.bench_function("sum", |b| b.iter(|| (0..99).sum::<u32>())); }
criterion_group!(benches, sums);
criterion_main!(benches);
"""
# The toolkit on the path must not matter.
FUTURE_NVCC = r"""#!/bin/sh
printf 'nvcc\n\n\nCuda compilation tools, release 99.5, V99.5.1\n'
"""
MANIFEST = """
package = { name = "sums", edition = "2024" }
dev-dependencies.criterion = { version = "0.8", default-features = false }
bench = [{ name = "speed", path = "bench.rs", harness = false }]
"""


def cargo(*words, cwd=None):
    variables = {"CARGO_TARGET_DIR": str(TARGET), "CARGO_PROFILE_DEV_DEBUG": "false"}
    subprocess.run(["cargo", *map(str, words)], check=True, cwd=cwd, env=os.environ | variables)


def from_packages(folder):
    names = [*LIBRARIES, "cargo-trtbench"]
    cargo("package", "--allow-dirty", "--no-verify", *[f"-p{name}" for name in names], cwd=ROOT)
    unpacked = {}
    for name in names:
        with tarfile.open(max(TARGET.glob(f"package/{name}-*.crate"))) as package:
            package.extractall(folder, filter="data")
        unpacked[name] = next(folder.glob(f"{name}-*"))
    patches = [f"--config=patch.crates-io.{name}.path='{unpacked[name]}'" for name in LIBRARIES]
    return ["--path", unpacked["cargo-trtbench"], *patches]


def from_git(_folder):
    return ["--locked", "--git", ROOT.as_uri(), "cargo-trtbench"]


@pytest.mark.slow
@pytest.mark.parametrize("source", [from_packages, from_git])
def test_an_installed_plugin_measures_a_program_and_criterion(source, tmp_path, monkeypatch):
    nvcc = tmp_path / "toolkit/nvcc"
    nvcc.parent.mkdir()
    nvcc.write_text(FUTURE_NVCC)
    nvcc.chmod(0o755)
    monkeypatch.setenv("PATH", str(nvcc.parent), prepend=os.pathsep)
    cargo("install", "--debug", "--root", tmp_path, *source(tmp_path))
    plugin = tmp_path / "bin/cargo-trtbench"
    assert b"InitializeInjectionNvtx2" in plugin.read_bytes()

    crate = tmp_path / "sums"
    crate.mkdir()
    Path(crate, "Cargo.toml").write_text(MANIFEST)
    Path(crate, "bench.rs").write_text(BENCH)
    for flags, row in [("exec -- true", "true/exec"), ("--profile dev", "speed/criterion/sum")]:
        variables = os.environ | {"CARGO_TARGET_DIR": str(TARGET / "sums")}
        assert row in subprocess.check_output(
            [plugin, *flags.split()], cwd=crate, env=variables, text=True
        )
