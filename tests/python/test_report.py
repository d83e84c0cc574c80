"""The results file and the exports, in their own parsers."""

import copy
import csv
import json
import xml.etree.ElementTree as ET
from pathlib import Path

import jsonschema
import numpy as np
from conftest import ROOT, save_model

SAMPLES = sorted((ROOT / "tests/formats").glob("*.json"))


def closed(schema):
    """The schema with no room for a field that it does not describe."""
    if isinstance(schema, dict):
        schema = {key: closed(value) for key, value in schema.items()}
        if "properties" in schema:
            schema["additionalProperties"] = False
    return schema


def test_the_schema_describes_every_field(plugin):
    schema = closed(json.loads((ROOT / "docs/results.schema.json").read_text()))
    save_model("m.onnx", "MatMul", ["N", 8], np.ones((8, 8), np.float32))
    plugin.brief("--model m.onnx --model absent.onnx --precision int8 --profile-layers", code=1)
    assert SAMPLES
    for path in [*SAMPLES, Path("trtbench-out/results.json")]:
        jsonschema.validate(json.loads(path.read_text()), schema)


def test_odd_names_survive_real_parsers(plugin):
    results = json.loads(SAMPLES[-1].read_text())
    name = 'a,"b"\n<c>&]]>\x01'
    results["results"].append(copy.deepcopy(results["results"][0]) | {"id": name})
    Path("odd.json").write_text(json.dumps(results))
    plugin("report odd.json --csv r.csv --junit r.xml")
    with open("r.csv", newline="") as file:
        assert list(csv.DictReader(file))[-1]["id"] == name
    *cases, whole_run = ET.parse("r.xml").findall(".//testcase")
    assert len(cases) == len(results["results"])
    # Some of the sample's rows were compared and others were not, which is a fault of the run.
    assert whole_run.get("name") == "the whole run"
    charts = list(Path("trtbench-out/charts").glob("*.svg"))
    assert len(charts) > 5
    for chart in charts:
        assert ET.parse(chart).getroot().tag.endswith("svg")
