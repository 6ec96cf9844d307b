"""The schema is the one statement of each key, and the documented recipes work."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scalemark.config.keys import KeyRole
from scalemark.config.schema import KEYS
from scalemark.protocol.spec import DEFAULTS
from support.cli import records, rows, scalemark, tiny
from support.made import spec

ROOT = Path(__file__).parents[2]
LOADER = """
from scalemark.worker.pytorch import data_imagenet

def batches(job, device):
    print("read by the new loader")
    return data_imagenet.batches(job, device)
"""


def test_every_key_that_affects_speed_reaches_the_ranks_and_the_record():
    recorded = set(spec().flat())
    assert {name for name, key in KEYS.items() if key.role is not KeyRole.NONE} - recorded == {"repeats"}
    assert recorded - set(KEYS) == {"model.id", "parallel.keeps"}


def test_a_record_that_predates_a_key_takes_the_keys_own_default():
    assert {name: value for name, value in DEFAULTS.items() if KEYS[name].default != value} == {}


def test_every_default_is_valid():
    assert [name for name, key in KEYS.items() if not key.required and not key.accepts(key.default)] == []


@pytest.mark.integration
def test_the_recipes_for_a_key_a_loader_and_a_finding(tmp_path):
    """docs/architecture.md, followed in a copy of the project: two places for each."""
    for folder in ("src", "conf", "analysis", "scripts", "docs"):
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True)
    package = tmp_path / "src/scalemark"
    env = {"PYTHONPATH": os.pathsep.join(filter(None, [str(package.parent), os.environ.get("PYTHONPATH")]))}

    def insert(file, line, before):
        text = (package / file).read_text()
        assert text.count(before) == 1
        (package / file).write_text(text.replace(before, f"    {line}\n{before}"))

    insert("config/group_schema.py", 'wobble: Annotated[int, between(0, 9)] = speed(0, "How much")', "    bucket_mb:")
    insert("protocol/spec.py", "wobble: int = 0", "    bucket_mb:")

    (package / "worker/pytorch/data_mine.py").write_text(LOADER)
    (tmp_path / "conf/data/mine.yaml").write_text("name: mine")

    insert("protocol/findings.py", 'WOBBLY = "warning", "the run wobbled", "Lower it."', "    OVERSUBSCRIBED =")
    insert("driver/results/findings.py", "if spec.tuning.wobble: yield Code.WOBBLY.finding()", "    if spec.preset:")

    def command(*arguments):
        return scalemark(*arguments, cwd=tmp_path, env=env).text

    assert "tuning.wobble=0\n      How much" in command("run", "--help")
    assert "Use a whole number from 0 to 9." in command("run", "tuning.wobble=10")
    command(*tiny("mlruns", "data=mine", "data.generated_images=8", "data.workers=0", "tuning.wobble=0,3"))
    runs = records(tmp_path / "mlruns")
    assert [(run["status"], run["spec"]["data"]) for run in runs] == [("ok", "mine")] * 2
    folder = tmp_path / "mlruns/records" / runs[1]["id"]
    assert json.loads((folder / "spec.json").read_text())["spec"]["tuning.wobble"] == 3
    assert "read by the new loader" in (folder / "rank-0.log").read_text()
    assert "The run wobbled. Lower it." in [finding["message"] for finding in runs[1]["findings"]]
    command("report")
    assert [(row["tuning.wobble"], row["n"]) for row in rows(tmp_path / "reports/scaling.csv")] == [
        ("0", "1"),
        ("3", "1"),
    ]
    subprocess.run([sys.executable, tmp_path / "scripts/reference.py"], env=env, check=True)
    assert "`tuning.wobble`" in (tmp_path / "docs/keys.md").read_text()
    assert "`wobbly`" in (tmp_path / "docs/findings.md").read_text()
