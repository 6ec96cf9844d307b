"""Verdicts in the store, through import, and in `list` and MLflow."""

import dataclasses
import json
from pathlib import Path

import pytest

from scalemark.cli import main
from scalemark.driver.runner import publish_verdict
from scalemark.protocol.fabric import Measurement
from scalemark.protocol.verdicts import VerdictRecord
from scalemark.store import database, measurements, tracking, verdicts
from scalemark.store.records import Store
from support.made import result, stored

CHECK = {"test": "speed", "verdict": "fail", "message": "Slow.", "host": "a", "device": 5, "uuid": None}
FAIL = VerdictRecord("v1", "rack1", "check", "fail", judged="2026-02-01T09:00:00Z", against={"minimum": 2400})
FAIL = dataclasses.replace(FAIL, checks=[CHECK], records=["run-1"], not_checked=["The links."])
PASS = VerdictRecord("v2", "rack1", "check", "pass", judged="2026-02-02T09:00:00Z", against={"minimum": 100})


def judged(path, *given, sweep="rack1"):
    store = stored(path, result(sweep=sweep))
    for verdict in given:
        verdicts.add(store, verdict)
    return store


def parent_of(store):
    client = database.client(database.uri(store.path))
    (parent,) = [run for run in client.search_runs(["1"]) if "scalemark.id" not in run.data.tags]
    return client, parent


def test_every_verdict_is_kept_and_the_worst_is_listed(tmp_path, capsys):
    store = judged(tmp_path, PASS, FAIL)
    stored(store.path, result(sweep="rack10"))
    assert verdicts.of_sweep(store, "rack1") == [FAIL, PASS]
    assert main(["list", "--json", "--store", str(store.path)]) == 0
    assert [sweep["verdict"] for sweep in json.loads(capsys.readouterr().out)["sweeps"]] == ["fail", None]
    assert main(["list", "--store", str(store.path)]) == 0
    assert [" fail " in line for line in capsys.readouterr().out.splitlines()] == [False, True, False]


@pytest.mark.parametrize(
    "text",
    ["", '"pass"', '{"command": "check"}', '{"command": "check", "verdict": "pass", "checks": [1]}', "[" * 100_000],
    ids=["empty", "a word", "no verdict", "odd checks", "nested"],
)
def test_a_damaged_verdict_is_named_and_is_no_pass(tmp_path, capsys, text):
    store = judged(tmp_path, PASS, FAIL)
    (store.path / "verdicts/rack1/v1.json").write_text(text)
    assert verdicts.standing(store, []) == {"rack1": "inconclusive"}
    assert "v1.json" in capsys.readouterr().err


def test_import_adds_each_verdict_once_beside_those_that_the_store_has(new_folder, tmp_path, capsys):
    theirs, ours = judged(tmp_path / "theirs", FAIL), judged(new_folder("ours"), PASS)
    verdicts.add(theirs, dataclasses.replace(FAIL, sweep="on-a-server"))
    for store, word in [(theirs, "fail"), (ours, "pass")]:
        (store.path / "verdicts/rack1.json").write_text(json.dumps(word))
    path = theirs.path / "verdicts/rack1/v1.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"later": 1}))
    for expected in ("Imported 3 verdicts", "Already in the store"):
        assert main(["import", str(theirs.path), "--store", str(ours.path)]) == 0
        output = capsys.readouterr().out
        assert expected in output and "Skipped" not in output
    assert [each.verdict for each in verdicts.of_sweep(ours, "rack1")] == ["pass", "fail", "fail", "pass"]
    assert (ours.path / "verdicts/rack1/v1.json").read_bytes() == path.read_bytes()
    assert verdicts.standing(ours, []) == {"rack1": "fail", "on-a-server": "fail"}


def test_importing_one_record_brings_only_its_sweeps_verdicts(new_folder, tmp_path):
    theirs, ours = judged(tmp_path / "theirs", FAIL), Store(new_folder("ours"))
    (wanted,) = theirs.ids()
    judged(theirs.path, dataclasses.replace(FAIL, sweep="rack2"), sweep="rack2")
    assert main(["import", str(theirs.folder(wanted)), "--store", str(ours.path)]) == 0
    assert verdicts.standing(ours, []) == {"rack1": "fail"}


@pytest.mark.parametrize("training", [True, False])
def test_mlflow_shows_the_worst_verdict_and_each_with_its_limits(new_folder, capsys, training):
    probe = measurements.record(Measurement("x", "all_reduce", ("a",), 8, []), "tests", "rack1", "measured")
    store = stored(new_folder("store"), result(sweep="rack1") if training else probe)
    verdicts.add(store, dataclasses.replace(PASS, id="v0", judged="2026-01-31T09:00:00Z"))
    publish_verdict(store, "tests", "rack1")
    assert parent_of(store)[1].data.tags["scalemark.verdict"] == "pass"

    for verdict in (FAIL, PASS):
        verdicts.add(store, verdict)
        assert main(["sync", "--store", str(store.path)]) == 0
    client, parent = parent_of(store)
    assert parent.data.tags["scalemark.verdict"] == "fail" and not capsys.readouterr().err
    newest, failed, _ = [line for line in parent.data.tags["mlflow.note.content"].splitlines() if line[:2] == "- "]
    assert "pass" in newest and "minimum=100" in newest and "fail" in failed and "minimum=2400" in failed
    folder = Path(client.download_artifacts(parent.info.run_id, "verdicts"))
    assert sorted(path.stem for path in folder.iterdir()) == ["v0", "v1", "v2"]
    assert json.loads((folder / "v1.json").read_text()) == dataclasses.asdict(FAIL)


def test_a_pass_from_a_store_without_the_records_does_not_clear_a_failure_on_a_server(new_folder, monkeypatch):
    shared = Store(new_folder("shared"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", database.uri(shared.path))
    publish_verdict(judged(new_folder("cluster"), FAIL), "tests", "rack1")
    verdicts.add(laptop := Store(new_folder("laptop")), PASS)
    publish_verdict(laptop, "tests", "rack1")
    client, parent = parent_of(shared)
    assert parent.data.tags["scalemark.verdict"] == "fail"
    assert len(client.list_artifacts(parent.info.run_id, "verdicts")) == 2


def test_a_verdict_creates_no_mlflow_and_leaves_a_read_only_store_alone(new_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "sync", lambda *_: pytest.fail("It opened MLflow."))
    publish_verdict(judged(tmp_path / "offline", FAIL), "tests", "rack1")
    store = judged(new_folder("store"), FAIL)
    monkeypatch.setattr(Store, "writable", False)
    publish_verdict(store, "tests", "rack1")
    assert not (tmp_path / "offline/mlflow.db").exists()
