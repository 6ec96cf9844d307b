"""Which runs are the same follows from the schema, and holds across releases."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scalemark.analysis import differences, history, identity, scaling, tables
from scalemark.config.compose import compose
from scalemark.protocol import timed_code
from scalemark.store.record_format import from_json, to_json
from support.made import result

ROOT = Path(__file__).parents[2]
WITH_A_NEW_KEY = """
import json
from scalemark.analysis import differences, history, identity, labels, scaling
from scalemark.config.compose import compose
from scalemark.driver.plan import points
from scalemark.store.record_format import from_json, to_json
from support.made import H100, machine, result

points.probe = lambda *_, **__: machine(H100)
plain, other = (result(settings=p.spec.flat()) for p in points.plan(compose(["wobble=0,3"], multirun=True)))
record = to_json(result(settings=plain.spec))
del record["spec"]["wobble"]

def facts(run):
    curves = scaling.curves([plain, run])
    return {
        "pools": len(curves),
        "series": len(history.judge([plain, run])),
        "mismatches": [item.key for item in differences.from_baseline(plain, run)],
        "override": identity.overrides(run)["wobble"],
        "resumes": identity.resume_key(plain) == identity.resume_key(run),
        "peers": identity.peer_key(plain) == identity.peer_key(run),
        "named": ["wobble=3" in text for text in (labels.summarise(labels.settings(run)), run.name)],
    }

print(json.dumps([facts(other), facts(from_json(record))]))
"""


def test_a_speed_key_added_in_two_places_parts_runs_everywhere_and_older_runs_take_its_default(tmp_path):
    for folder in ("src", "conf", "analysis"):
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True)
    for file, line, before in [
        ("config/schema.py", 'wobble: Annotated[int, between(0, 9)] = speed(0, "How much")', "    seed:"),
        ("protocol/spec.py", "wobble: int = 0", "    checkpoint_dir:"),
    ]:
        path = tmp_path / "src/scalemark" / file
        path.write_text(path.read_text().replace(before, f"    {line}\n{before}"))
    env = os.environ | {"PYTHONPATH": f"{tmp_path / 'src'}:{ROOT / 'tests'}"}
    output = subprocess.run([sys.executable, "-c", WITH_A_NEW_KEY], env=env, check=True, stdout=subprocess.PIPE).stdout
    other, older = json.loads(output)
    assert list(other.values()) == [2, 2, ["wobble"], "3", False, False, [True, True]]
    assert list(older.values()) == [1, 1, [], "0", True, True, [False, False]]


def of_release(version, gpus=1, ips=2500, day=1, **settings):
    """A run as that release stored it, and as it is read today."""
    software = {"torch": "2.9", "scalemark": version}
    if version == "0.3.0":
        software[timed_code.NAME] = "2"
    fields = {"started": f"2026-02-{day:02}T09:00:00Z", "sweep": f"s{day}", "system": {"software": software}}
    record = to_json(result(gpus, ips, settings=settings, **fields))
    if version != "0.3.0":
        kept = {key: value for key, value in record["spec"].items() if key not in ("parallel", "seq_len", "preset")}
        record |= {"format": 1, "spec": kept, "findings": []}
        del record["kind"]
    return from_json(record)


def test_a_new_release_does_not_split_a_scaling_curve():
    (curve,) = scaling.curves([of_release("0.1.0"), of_release("0.2.0", 4, 9000), of_release("0.3.0", 8, 12_000)])
    assert [point.efficiency.value for point in curve.points] == pytest.approx([100, 90, 60])
    assert [row["software.scalemark"] for row in tables.scaling_rows([curve])] == ["0.1.0", "0.2.0", "0.3.0"]


@pytest.mark.parametrize("changed", [{"data": "dali"}, {"tuning.compile": "default"}])
def test_runs_whose_timed_code_changed_are_not_pooled_but_stay_in_one_history(changed):
    runs = [of_release(f"0.{minor}.0", day=minor, **changed) for minor in (1, 2, 3)]
    assert [curve.points[0].runs for curve in scaling.curves(runs)] == [runs[:1], runs[1:]]
    assert [len(each.entries) for each in history.judge(runs)] == [3]
    assert not differences.from_baseline(runs[0], runs[2])


def test_releases_that_take_turns_on_one_machine_are_one_series():
    runs = [of_release("0.2.0" if day % 2 else "0.3.0", day=day) for day in range(1, 9)]
    assert [len(each.entries) for each in history.judge(runs)] == [8]


def test_an_old_run_of_too_few_steps_is_read_as_short():
    assert [identity.shortcomings(of_release("0.1.0", steps=steps)) for steps in (4, 5)] == [{"short-window"}, set()]


def test_a_baseline_gives_its_workload_and_never_a_path_or_a_command():
    theirs = ["data.root", "data.hook", "data.split", "weights", "checkpoint.dir", "launcher", "runtime", "preset"]
    theirs += ["runtime.image", "runtime.python", "preset.program", "preset.file", "preset.args", "tuning.unknown"]
    work = {"data": "dali", "data.cache": "cold", "parallel": "fsdp", "accumulate": 2, "tuning.bind": True}
    overrides = identity.overrides(result(4, settings=dict.fromkeys(theirs, "theirs") | work))
    assert "theirs" not in overrides.values()
    (point,) = compose([f"{key}={value}" for key, value in overrides.items()]).points
    assert (work | {"gpus": 4, "batch": 256, "steps": 200}).items() <= point.settings.flat().items()


@pytest.mark.parametrize(
    ("settings", "comparable"),
    [
        *(({key: "other"}, True) for key in ("launcher", "runtime.image", "data.root", "data.hook")),
        *(({key: 7}, False) for key in ("gpus", "nodes", "batch", "threads", "accumulate", "tuning.bucket_mb")),
        ({"steps": 300, "seed": 1}, True),
    ],
)
def test_a_baseline_may_differ_only_in_its_site_and_software(settings, comparable):
    baseline = result(settings=dict.fromkeys(["runtime.image", "data.root", "data.hook"], "ours"))
    run = result(host="b", settings=baseline.spec | settings, system={"software": {"torch": "9"}})
    assert [item.key for item in differences.from_baseline(baseline, run)] == ([] if comparable else [*settings])


def test_peers_may_have_any_card_and_host_and_a_failed_launch_belongs_to_its_point():
    run, elsewhere = result(), result(device="NVIDIA A100", host="b", settings={"gpu": "a100", "devices": [3]})
    assert identity.peer_key(run) == identity.peer_key(elsewhere) != identity.peer_key(result(batch=128))
    failed = dataclasses.replace(run, status="failed", system={"hosts": ["a"]}, metrics={})
    assert identity.launch_key(run) == identity.launch_key(failed) != identity.launch_key(result(host="b"))
    assert identity.point_key(run) == identity.point_key(result(host="b")) != identity.point_key(elsewhere)


def test_a_typed_key_describes_the_workload_or_the_machine():
    workload = ["model=vgg16", "data.root=/x", "+tuning.bind=true", "global_batch=8", "repeats=3", "parallel=fsdp"]
    machine = ["gpus=8", "launcher.hosts=a,b", "runtime=docker", "store=s", "+tags.rack=1", "study=quick"]
    assert list(filter(identity.describes_workload, workload + machine)) == workload
