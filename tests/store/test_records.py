import dataclasses
import errno
import fcntl
import json
import os
import shutil
import socket
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalemark.cli import main
from scalemark.store import records
from scalemark.store.record_format import from_json, to_json
from support.cli import wait_for
from support.made import result, stored

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=5), inner, max_size=2),
    max_leaves=4,
)


def test_keys_that_we_do_not_know_are_kept():
    record = to_json(result()) | {"later": {"a": 1}}
    record["spec"]["later"] = 2
    assert to_json(from_json(record)) == record


def test_text_that_is_not_utf8_is_kept():
    made = result(origin="caf\udce9.log", tags={"\udce9": "\udce9"}, settings={"data.root": "/\udce9"})
    assert from_json(to_json(made)) == made


@given(st.sampled_from(sorted(to_json(result()))), JSON)
def test_a_damaged_record_is_read_or_refused_cleanly(key, value):
    try:
        read = from_json(to_json(result()) | {key: value})
    except ValueError as error:
        assert str(error)
    else:
        assert read.name and isinstance(read.valid, bool)


@pytest.mark.parametrize("text", ["", '{"format": 1, "id', "[]", json.dumps({"format": 99})])
def test_an_unreadable_record_is_named_and_the_rest_load(tmp_path, capsys, text):
    good, bad = result(), result()
    store = stored(tmp_path, good, bad)
    (store.folder(bad.id) / "result.json").write_text(text)
    assert store.load() == [good]
    assert bad.id in capsys.readouterr().err


@pytest.mark.parametrize("depth", [700, 100_000])
@pytest.mark.parametrize(("command", "status"), [("list", 0), ("history", 3), ("import", 2)])
def test_a_deeply_nested_record_is_named_and_left_out(new_folder, capsys, depth, command, status):
    store = stored(new_folder("store"), result(), deep := result(settings={"z": "DEEP"}))
    path = store.folder(deep.id) / "result.json"
    path.write_text(path.read_text().replace('"DEEP"', "[" * depth + "]" * depth))
    paths = [store.path, "--store", new_folder("other")] if command == "import" else ["--store", store.path]
    assert main([command, *map(str, paths)]) == status
    assert str(path) in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"system": {"device": 7}}, "system.device"),
        ({"system": {"nodes": [{"gpus": [{"memory": "80 GB"}]}]}}, "system.nodes[0].gpus[0].memory"),
        ({"system": {"hosts": [None]}}, "system.hosts[0]"),
        ({"spec": {"batch": "64"}}, "spec.batch"),
        ({"spec": {"warmup": [1]}}, "spec.warmup"),
        ({"metrics": {"step_ms": 10**400}}, "metrics.step_ms"),
        ({"findings": [{"code": 1, "severity": "note", "message": ""}]}, "findings[0].code"),
        ({"metrics": {"total_ips": True}}, "metrics.total_ips"),
        ({"findings": [{"code": "a", "severity": "note"}]}, "findings[0].message"),
        ({"attempt": {"id": "a", "command": "check"}}, "attempt.options"),
        ({"kind": "race"}, "kind"),
        ({"sweep": "../up"}, "sweep"),
        ({"experiment": " "}, "experiment"),
    ],
)
def test_an_odd_record_is_named_once_with_its_odd_value(tmp_path, capsys, change, named):
    good, odd = result(system={"software": {"cudnn": 91002}}), dataclasses.replace(result(), **change)
    store = stored(tmp_path, good, odd)
    assert store.load() == store.load() == [good]
    (line,) = capsys.readouterr().err.splitlines()
    assert odd.id in line and f"its {named} is" in line


def test_a_backup_made_during_a_run_and_again_after_it_holds_the_result(tmp_path):
    store, backup, done = stored(tmp_path / "store"), records.Store(tmp_path / "backup"), result()
    with store.begin(dataclasses.replace(done, status="interrupted")) as folder:
        (folder / "rank-0.log").write_text("start")
        shutil.copytree(store.path, backup.path)
        (folder / "rank-0.log").write_text("start and end")
        store.finish(done)
    shutil.copytree(store.path, backup.path, dirs_exist_ok=True)
    backup.recover()
    assert (backup.load(), backup.revisions()) == ([done], {done.id: 0})
    assert (backup.folder(done.id) / "rank-0.log").read_text() == "start and end"
    assert not list(backup.path.glob("running/*"))


def test_a_stopped_run_that_cannot_be_stored_is_named_and_kept(tmp_path, capsys):
    store = stored(tmp_path)
    with store.begin(result(status="no such status")) as folder:
        pass
    store.recover()
    assert folder.exists() and str(folder) in capsys.readouterr().err


def test_a_run_in_progress_is_left_alone_and_an_abandoned_one_is_stored(tmp_path):
    store, pending = stored(tmp_path), result(status="interrupted")
    with store.begin(pending):
        store.recover()
        assert store.load() == []
    store.recover()
    assert store.load() == [pending]


def age(store, seconds):
    """As if nothing had been written to the runs in progress for this long."""
    for path in store.path.glob("running/*/*"):
        os.utime(path, (time.time() - seconds,) * 2)


def without_locks(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")  # as Lustre does without its flock option


@pytest.mark.parametrize(
    "elsewhere",
    [(socket, "gethostname", lambda: "another-host"), (fcntl, "flock", without_locks)],
    ids=["on-another-host", "without-locks"],
)
def test_a_killed_run_whose_lock_proves_nothing_is_stored_once_it_is_idle(tmp_path, monkeypatch, elsewhere):
    store, pending = stored(tmp_path), result(status="interrupted")
    with store.begin(pending) as folder:
        (folder / "scratch").mkdir()
    monkeypatch.setattr(*elsewhere)
    age(store, 30)
    store.recover()
    assert store.load() == []

    age(store, 600)
    (folder / "scratch/alive-0.json").touch()  # a rank that outlives the driver
    store.recover()
    assert store.load() == []

    age(store, 600)
    store.recover()
    assert store.load() == [pending] and not list(tmp_path.glob("running/*"))


def test_a_long_run_on_another_host_is_left_alone_though_its_lock_is_invisible(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)  # as NFS with local_lock
    monkeypatch.setattr(records, "_HEARTBEAT", 0.01)
    store = stored(tmp_path)
    with store.begin(result(status="interrupted")) as folder:
        age(store, 86_400)
        wait_for(lambda: (folder / ".lock").stat().st_mtime > time.time() - 60, 30)
        monkeypatch.setattr(socket, "gethostname", lambda: "another-host")
        store.recover()
        assert store.load() == [] and folder.exists()
