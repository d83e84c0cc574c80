"""Crates with their own ONNX Runtime, from `init` to a verdict, as their authors would get there."""

import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from conftest import ROOT

IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "test"), ("EMAIL", "test@example.invalid"))
}
SESSION = """
use ort::{session::Session, value::Tensor};
pub struct Service(Session);
impl Service {
    pub fn new() -> ort::Result<Self> {
        Ok(Self(Session::builder()?.with_intra_threads(1)?.commit_from_file("digits.onnx")?))
    }
    pub fn call(&mut self) -> ort::Result<f32> {
        let input = Tensor::from_array(([SIZE, 1, 8, 8], vec![0.5_f32; SIZE * 64]))?;
        Ok(self.0.run(ort::inputs![input])?[0].try_extract_tensor::<f32>()?.1[0])
    }
}
"""
FASTEMBED = """
use fastembed::*;
use std::result::Result;
pub struct Service(TextEmbedding);
impl Service {
    pub fn new() -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let read = |name: &str| std::fs::read(format!("minilm/{name}"));
        let files = TokenizerFiles {
            tokenizer_file: read("tokenizer.json")?,
            config_file: read("config.json")?,
            special_tokens_map_file: read("special_tokens_map.json")?,
            tokenizer_config_file: read("tokenizer_config.json")?,
        };
        let model = UserDefinedEmbeddingModel::new(read("onnx/model.onnx")?, files);
        Ok(Self(TextEmbedding::try_new_from_user_defined(model, Default::default())?))
    }
    pub fn call(&mut self) -> Result<Vec<Embedding>, Box<dyn std::error::Error + Send + Sync>> {
        Ok(self.0.embed(["a short sentence ".repeat(SIZE)], None)?)
    }
}
"""
BENCH = """
use trtbench_runtime::{Bench, Result, trt_bench};
#[trt_bench]
fn call(b: &mut Bench) -> Result<()> {
    b.app(own::Service::new, own::Service::call)
}
trtbench_runtime::main!();
"""


def shell(script, check=True, **options):
    return subprocess.run(
        ["bash", "-ec", script], env=os.environ | IDENTITY, check=check, **options
    )


@pytest.mark.hub
@pytest.mark.parametrize(
    ("dependency", "source"),
    [
        ("ort@=2.0.0-rc.10 --features std,load-dynamic", SESSION),
        (
            "ort@=2.0.0-rc.15 --features std,load-dynamic,api-24",
            SESSION.replace("builder()", "builder(&ort::init().build()?)"),
        ),
        ("fastembed@7 --features ort-load-dynamic", FASTEMBED),
    ],
    ids=["rc.10", "rc.15", "fastembed"],
)
def test_a_new_crate_gets_a_verdict_on_its_own_session(plugin, own_cache, dependency, source):
    if source == FASTEMBED:
        from huggingface_hub import snapshot_download

        wanted = ["*.json", "onnx/model.onnx"]
        snapshot_download("Xenova/all-MiniLM-L6-v2", local_dir="minilm", allow_patterns=wanted)
    shutil.copy(ROOT / "examples/quickstart/models/digits.onnx", ".")
    shell(f"cargo init --lib --name own; cargo add --no-default-features {dependency}")
    Path(".gitignore").write_text("/target\n/cache\n/minilm\n/trtbench-out\n")
    Path("src/lib.rs").write_text(source + "const SIZE: usize = 4;")
    plugin("init")
    assert plugin("--quick --out-dir trtbench-out")[0]["id"] == "replace_me/app"
    Path("benches/models.rs").write_text(BENCH)
    shell("git add -A; git commit -qm first")
    (same,) = plugin("--against HEAD --out-dir trtbench-out", code=(0, 4))
    assert same["id"] == "call/app" and same["clock"] == "wall"
    Path("src/lib.rs").write_text(source + "const SIZE: usize = 32;")
    plugin("--against HEAD --out-dir trtbench-out", code=3)


@pytest.mark.slow
def test_the_tutorial_word_for_word(tmp_path, monkeypatch):
    subprocess.run(["git", "clone", "-q", ROOT, tmp_path / "trtbench"], check=True)
    monkeypatch.setenv("CARGO_INSTALL_ROOT", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    began = time.perf_counter()
    script = 'echo "after $SECONDS s"\n'.join(blocks)
    run = shell(script, check=False, cwd=tmp_path / "trtbench", stdout=subprocess.PIPE, text=True)
    print(run.stdout, f"{(time.perf_counter() - began) / 60:.1f} minutes to the verdict")
    assert run.returncode == 3 and "012345\n" in run.stdout
    assert re.search(r"read/app +regressed +p50", run.stdout)


def test_the_example_service(plugin, own_cache, monkeypatch):
    monkeypatch.setenv("CARGO_TARGET_DIR", str(ROOT / "target/service"))
    monkeypatch.setenv("CARGO_PROFILE_DEV_DEBUG", "false")
    manifest = ROOT / "examples/service/Cargo.toml"
    line = "--backend ort-cpu --profile dev --out-dir trtbench-out --manifest-path"
    rows = plugin.brief(line, manifest)
    ids = ["read/app", "read/ort-cpu/native/b6", "through_the_queue/app", "over_http/app"]
    assert [row["id"] for row in rows] == ids
    digits = rows[0]["outputs"]["outputs"][0]
    assert digits["name"] == "digits" and digits["count"] == 6
    [over_http] = plugin.brief(f"over_http --clients 1,64 --duration 200ms {line}", manifest)
    assert [(run["clients"], run["shared"]) for run in over_http["served"]] == [
        (1, True),
        (64, True),
    ]
    # With no backend compiled in, cargo alone runs the application and leaves the engine out.
    subprocess.run(["cargo", "test", "-q", "--benches", "--manifest-path", manifest], check=True)
