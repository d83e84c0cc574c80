"""The HTML report in a real browser, and the other formats in their own parsers."""

import copy
import csv
import json
import shutil
import xml.etree.ElementTree as ET
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from conftest import ROOT, save_model
from playwright.sync_api import sync_playwright

SAMPLES = sorted((ROOT / "tests/formats").glob("*.json"))
# Lists the labels of the charts that leave their chart or overlap another label.
MISPLACED_LABELS = """() => [...document.querySelectorAll("svg")].flatMap(svg => {
    const frame = svg.getBoundingClientRect();
    const texts = [...svg.querySelectorAll("text")].filter(text => text.textContent.trim());
    const boxes = texts.map(text => text.getBoundingClientRect());
    const meet = (a, b) => a !== b && Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;
    return texts.filter((_, at) => boxes[at].left < frame.left || boxes[at].right > frame.right
        || boxes.some(other => meet(boxes[at], other))).map(text => text.textContent.trim());
})"""


@pytest.mark.parametrize("width", [1280, 390])
def test_the_report_sorts_fits_and_asks_for_nothing(plugin, width):
    plugin("report", ROOT / "tests/formats/results-1.json")
    address = Path("trtbench-out/report.html").absolute().as_uri()
    complaints = []
    requests = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.on("console", complaints.append)
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        table = page.locator("table", has=page.get_by_role("button", name="items/s")).first
        for descending in [False, True]:
            table.get_by_role("button", name="p50").click()
            cells = table.locator("tbody td:nth-child(2)[data-value]").all()
            values = [float(cell.get_attribute("data-value")) for cell in cells]
            assert len(set(values)) > 2 and values == sorted(values, reverse=descending)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("svg text").count() > 0
        assert page.evaluate(MISPLACED_LABELS) == []
    assert complaints == [] and requests == [address]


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
