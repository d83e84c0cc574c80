"""A crate on fastembed, with MiniLM's real weights: one bench function, and what it then catches.

Set CARGO_TARGET_DIR to keep the compiled fastembed between runs.
"""

import re
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT
from test_applications import shell

MANIFEST = """
[package]
name = "embedder"
version = "0.1.0"
edition = "2024"

[dependencies]
fastembed = { version = "7", default-features = false, features = ["ort-load-dynamic"] }
"""
ADOPTION = f"""
[dev-dependencies]
trtbench-runtime = {{ path = "{ROOT}/trtbench-runtime", default-features = false }}

[[bench]]
name = "embed"
harness = false

[profile.bench]
opt-level = 1
"""
LIBRARY = """
use fastembed::{InitOptionsUserDefined, Pooling, TextEmbedding, TokenizerFiles, UserDefinedEmbeddingModel};
type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
pub struct Embedder(TextEmbedding);
impl Embedder {
    pub fn new() -> Result<Self> {
        let read = |name: &str| std::fs::read(format!(".fastembed_cache/{name}"));
        let files = TokenizerFiles {
            tokenizer_file: read("tokenizer.json")?,
            tokenizer_config_file: read("tokenizer_config.json")?,
            config_file: b"{}".into(),
            special_tokens_map_file: b"{}".into(),
        };
        let model = UserDefinedEmbeddingModel::new(read("model.onnx")?, files).with_pooling(Pooling::Mean);
        let options = InitOptionsUserDefined::new().with_max_length(LONGEST).with_intra_threads(1);
        Ok(Self(TextEmbedding::try_new_from_user_defined(model, options)?))
    }
    pub fn embed(&mut self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        for _ in 1..REPEATS {
            self.0.embed(texts, None)?;
        }
        Ok(self.0.embed(texts, None)?)
    }
}
"""
BENCH = """
use embedder::Embedder;
use trtbench_runtime::{Bench, Result, trt_bench};

#[trt_bench(args(docs = [1, 8, 32]))]
fn embed(b: &mut Bench, docs: usize) -> Result<()> {
    let text = std::fs::read_to_string("sentences.txt")?;
    let sentences: Vec<String> = text.lines().map(String::from).collect();
    b.limit("outputs=1%")
        .setup(Embedder::new)
        .inputs(sentences.chunks(docs))
        .call(|embedder, texts| embedder.embed(texts))
        .items(|texts| texts.len())
        .outputs(|vectors| Ok([("vectors", vectors)]))
        .run()
}

trtbench_runtime::main!();
"""
# Each word is one token. Only the sentences at `LONG` have more than 32 tokens.
WORDS = "the old ship left a small harbor before dawn and its crew watched heavy clouds gather over cold water"
LONG = [7, 23, 41]
UNTIMED = "--processes 2 --max-time 1ms --limit p50=+1e9% --limit pass=+1e9% --limit mean=+1e9%"


def sentence(index: int) -> str:
    words = WORDS.split() * 4
    length = 50 if index in LONG else 3 + index % 11
    return " ".join(words[index % 19 :][:length])


def commit(longest: int, repeats: int) -> str:
    constants = f"const LONGEST: usize = {longest};\nconst REPEATS: usize = {repeats};\n"
    Path("src/lib.rs").write_text(LIBRARY + constants)
    shell("git add -A; git commit -q --allow-empty -m step")
    return subprocess.check_output(["git", "rev-parse", "HEAD"], text=True)[:8]


def onnx_runtime(plugin, backend: str, monkeypatch: pytest.MonkeyPatch) -> Path:
    """The library that `setup` installs for a backend, in a cache that holds no other."""
    cache = ROOT / "target/tmp" / ("python" if backend == "ort-cpu" else "openvino")
    with monkeypatch.context() as patch:
        patch.setenv("TRTBENCH_CACHE_DIR", str(cache))
        plugin(f"setup {backend}")
    return next(cache.glob("libraries/*/libonnxruntime.so.*"))


@pytest.mark.hub
def test_truncation_another_runtime_and_an_old_slowdown_are_found(plugin, monkeypatch):
    from huggingface_hub import hf_hub_download

    usual = onnx_runtime(plugin, "ort-cpu", monkeypatch)
    other = onnx_runtime(plugin, "ort-openvino", monkeypatch)
    monkeypatch.setenv("ORT_DYLIB_PATH", str(usual))
    shell("git init -q; mkdir src benches .fastembed_cache")
    for name in ["onnx/model.onnx", "tokenizer.json", "tokenizer_config.json"]:
        downloaded = hf_hub_download("Xenova/all-MiniLM-L6-v2", name)
        Path(".fastembed_cache", Path(name).name).symlink_to(downloaded)
    Path(".gitignore").write_text("/target\n/.fastembed_cache\n/trtbench*\n")
    Path("Cargo.toml").write_text(MANIFEST)
    shell("touch src/lib.rs; cargo generate-lockfile")
    release, _, slowed = [commit(512, repeats) for repeats in (1, 1, 5)]
    Path("Cargo.toml").write_text(MANIFEST + ADOPTION)
    Path("benches/embed.rs").write_text(BENCH)
    Path("sentences.txt").write_text("\n".join(map(sentence, range(50))))
    commit(512, 5)

    def run(line: str, *more: str, code: int | tuple[int, ...]) -> list[dict]:
        return plugin(line + " --warmup 1 --out-dir trtbench-out", *more, code=code)

    wide = "--limit p50=+100% --limit pass=+100% --limit mean=+100%"
    run(f"bisect {release} HEAD docs=1 --iterations 50 --processes 4 {wide}", code=3)
    assert f"the first commit that breaks a limit is {slowed}" in plugin.text

    commit(512, 1)
    # The link hides the version, so the comment must have it from the loaded library.
    Path("trtbench-other.so").symlink_to(other)
    variable = f"ORT_DYLIB_PATH={Path('trtbench-other.so').absolute()}"
    line = f"docs=1 {UNTIMED} --iterations 50 --markdown trtbench.md"
    run(line, "--against-env", variable, code=(0, 4))
    for library in (usual, other):
        assert library.name.split(".so.")[1] in Path("trtbench.md").read_text()

    commit(32, 1)
    rows = run(f"--against HEAD^ {UNTIMED} --iterations 3", code=3)
    assert [row["id"] for row in rows] == [f"embed/app/docs={docs}" for docs in (1, 8, 32)]
    named = re.findall(r"inputs moved: inputs (\d+(?:, \d+)*)", plugin.text)
    assert named == ["7, 23, 41", "0, 2, 5", "0, 1"]
