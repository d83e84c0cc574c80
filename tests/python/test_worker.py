"""The structure of the Python worker: its imports, and what it shares with the Rust worker."""

import ast
import graphlib
import importlib
import re
import sys
import typing

import pytest
from conftest import ROOT

WORKER = ROOT / "cargo-trtbench/python/trtbench_worker"


@pytest.fixture
def worker_module(monkeypatch):
    """A function that imports one of the worker's modules."""
    monkeypatch.syspath_prepend(WORKER.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return lambda name: importlib.import_module(f"{WORKER.name}.{name}")


def rust_warning_codes():
    """The JSON name of each variant of the Rust `WarningCode`."""
    sources = "".join(file.read_text() for file in (ROOT / "trtbench-protocol/src").rglob("*.rs"))
    [body] = re.findall(r"pub enum WarningCode \{(.*?)^\}", sources, re.DOTALL | re.MULTILINE)
    variants = re.findall(r"^ +(\w+),$", body, re.MULTILINE)
    return {re.sub(r"(?<=.)(?=[A-Z])", "-", variant).lower() for variant in variants}


def test_every_warning_code_is_one_of_the_rust_codes(worker_module):
    python_codes = {code.value for code in worker_module("warning").WarningCode}
    assert python_codes
    # The Rust side reads every unknown code as `other`.
    assert python_codes <= rust_warning_codes() - {"other"}


def test_each_warning_is_sent_with_its_code(worker_module):
    warning = worker_module("warning")
    other_provider = warning.ResultWarning(warning.WarningCode.NODES_ON_OTHER_PROVIDER, "a text")
    assert warning.to_lists([other_provider, warning.no_graph("a cause")]) == {
        "warnings": ["a text", "launched on the stream, not as a graph: a cause"],
        "warning_codes": ["nodes-on-other-provider", "no-graph"],
    }


def test_the_worker_answers_every_type_of_request(worker_module):
    declared = {kind.__name__ for kind in typing.get_args(worker_module("request").Request)}
    parsed = set(re.findall(r"return ([A-Z]\w+)\(", (WORKER / "request.py").read_text()))
    answered = set(re.findall(r"case request\.(\w+)\(", (WORKER / "worker.py").read_text()))
    assert "Load" in declared
    assert parsed == declared
    assert answered == declared


def test_an_unknown_request_is_refused_with_advice(worker_module):
    with pytest.raises(worker_module("errors").WorkerError, match="`saturate`") as refusal:
        worker_module("request").parse({"saturate": [{}, 2]})
    assert "ort-cuda" in refusal.value.fix


def imported_modules(file):
    """The worker's modules that a file imports, at its top or inside a function."""
    modules = set()
    for node in ast.walk(ast.parse(file.read_text())):
        if not isinstance(node, ast.ImportFrom) or node.level == 0:
            continue
        if node.module:
            modules.add(node.module)
        else:
            modules.update(alias.name for alias in node.names)
    return modules


def test_no_modules_import_each_other_in_a_cycle():
    imports = {file.stem: imported_modules(file) for file in WORKER.glob("*.py")}
    # This import is inside a function.
    assert "torch_model" in imports["worker"]
    # It raises a `CycleError` that lists the modules of a cycle.
    graphlib.TopologicalSorter(imports).prepare()


def test_modules_import_each_other_only_by_relative_imports():
    """An import by the package's name would be hidden from the test for cycles."""
    for file in WORKER.glob("*.py"):
        assert not re.search(rf"{WORKER.name}|__package__", file.read_text()), file
