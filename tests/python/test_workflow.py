"""The workflow of the manual replaces its earlier comment when there is no report."""

import os
import subprocess

import yaml
from conftest import ROOT

JOBS = yaml.safe_load((ROOT / "docs/pull-request.yml").read_text())["jobs"]
# The pull request has an earlier comment with the number 7.
GH = """#!/bin/sh
case "$*" in *--paginate*) echo 7 ;; *) echo "$*"; cat comment.md ;; esac
"""


def test_the_comment_is_replaced_when_nothing_was_measured(tmp_path):
    assert "needs.measure" not in JOBS["comment"]["if"] and "compile" in JOBS["comment"]["needs"]
    download, post = JOBS["comment"]["steps"]
    assert download["continue-on-error"]

    (tmp_path / "gh").write_text(GH)
    (tmp_path / "gh").chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "GH_REPO": "team/net", "NUMBER": "1"}
    command = ["bash", "-ec", post["run"]]
    posted = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)
    assert "PATCH repos/team/net/issues/comments/7" in posted and "did not run" in posted


def test_the_report_of_an_earlier_job_is_removed_before_anything_can_fail():
    assert JOBS["measure"]["steps"][0] == {"run": "rm -rf trtbench-out"}
