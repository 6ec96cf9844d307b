"""Which of a check's runs share a stage, and which a resumed check keeps."""

import dataclasses
import itertools

import pytest

from scalemark import cli
from scalemark.driver import summary
from scalemark.driver.launch.allocation import Allocation
from scalemark.driver.plan import points as plan
from scalemark.inspection.check import plan as check_plan
from scalemark.inspection.check import stages, stopped
from scalemark.inspection.check.stages import Stages
from scalemark.inspection.skeleton import Options
from scalemark.protocol.verdicts import VerdictRecord
from scalemark.store import verdicts
from scalemark.store.records import Store
from support.cli import records, tiny
from support.made import H100, machine, result


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    """Plans a check of these hosts, with two GPUs each."""

    def planned(hosts, *overrides):
        cluster = machine(H100, H100, allocation=Allocation("slurm", tuple(hosts)))
        monkeypatch.setattr(plan, "probe", lambda *_, **__: cluster)
        words = ["launcher=slurm", "tracking=offline", f"store={tmp_path}", *overrides]
        return check_plan.fleet_points(Options(words), {})[1:]

    return planned


def hosts_by_stage(split):
    return ["+".join("".join(point.system["hosts"]) for point in stage) for stage in split]


@pytest.mark.parametrize(
    ("boot_ids", "most", "one_gpu"),
    [
        (["1", "2", "3"], 256, ["a+b+c"] * 2),
        (["1", "2", "3"], 2, ["a+b", "c"] * 2),
        (["1", "2", None], 256, ["a+b+c"] * 2),
        (["1", "1", "3"], 256, ["a+c", "a+c", "b", "b"]),
        (["1", "1", None], 256, ["a", "a", "b", "b", "c", "c"]),
    ],
)
def test_a_stage_has_one_run_on_each_machine(fleet, boot_ids, most, one_gpu):
    points = fleet("abc")[1]
    split = Stages.from_boot_ids(dict(zip("abc", boot_ids, strict=True)), most).split(points)
    assert hosts_by_stage(stage for stage in split if stage[0].spec.gpus == 1) == one_gpu
    assert hosts_by_stage(split)[-1] == "abc"
    assert sorted(point.label for point in itertools.chain(*split)) == sorted(point.label for point in points)


def test_nodes_that_read_the_same_storage_take_turns(fleet):
    runner, points = fleet("ab", "data=imagenet")
    assert [len(stage) for stage in Stages.of(points, runner.store, 256).split(points)] == [1] * 7


def test_the_node_of_a_busy_driver_runs_alone(fleet):
    hosts = [f"n{number}" for number in range(40)]
    split = Stages({host: host for host in hosts}, 256, driver="n7").split(fleet(hosts)[1])
    assert [len(stage) for stage in split] == [39, 39, 1, 1, 39, 1, 1]
    assert hosts_by_stage(split[2:4]) == ["n7", "n7"]


def test_a_stage_of_256_runs_prints_a_few_lines(tmp_path, capsys):
    runs = [result(1, 1000 + n, point=f"n{n}") for n in range(200)]
    runs += [result(1, None, status="failed", reason="It died.", point=f"n{n}") for n in range(200, 256)]
    summary.outcomes(runs, Store(tmp_path))
    text = capsys.readouterr().out
    assert "the slowest is n0, at 1,000" in text and "52 more gave no figure" in text and len(text.splitlines()) < 15


def store_run(runner, point, second, status="ok", sweep="stopped"):
    times = {"started": f"2026-01-31T09:00:{second:02}.0Z", "ended": f"2026-01-31T09:00:{second:02}.5Z"}
    attempt = {"id": sweep, "command": "check", "options": {}}
    run = dataclasses.replace(
        runner.blank(point), sweep=sweep, attempt=attempt, status=status, metrics={"total_ips": 9}, **times
    )
    runner.store.add(run)


def test_resuming_keeps_a_failure_unless_the_stop_may_have_caused_it(fleet):
    runner, points = fleet("ab")
    for second, status in enumerate(["ok", "failed", "interrupted", "failed"]):
        store_run(runner, points[second], second, status)
    assert list(stopped.resume(runner, points, None)) == [("GPU 0 on a", 0), ("GPU 1 on a", 0)]
    assert runner.sweep == "stopped"


def test_resuming_on_other_nodes_keeps_only_the_runs_of_those_that_remain(fleet, capsys):
    runner, points = fleet("ab")
    for second, point in enumerate(points):
        store_run(runner, point, second)
    kept = stopped.resume(*fleet("ac"), "stopped")
    assert [label for label, _ in kept] == ["GPU 0 on a", "GPU 1 on a", "a alone"]
    assert "also ran on b, which this verdict will not cover" in capsys.readouterr().out
    assert not stopped.resume(*fleet("ab", "batch=64"), "stopped")


def test_a_check_with_a_verdict_is_never_resumed_nor_is_one_before_it(fleet):
    runner, points = fleet("ab")
    store_run(runner, points[0], 0, sweep="older")
    store_run(runner, points[0], 1, sweep="job")
    verdicts.add(runner.store, VerdictRecord("v", "job", "check", "pass", attempt="job"))
    assert not stopped.resume(runner, points, None) and runner.sweep not in ("older", "job")
    assert not stopped.resume(runner, points, "job")  # its script, submitted again
    store_run(runner, points[1], 2, sweep=runner.sweep)
    assert list(stopped.resume(runner, points, "job")) == [("GPU 1 on a", 0)]  # and requeued


@pytest.mark.integration
def test_separate_machines_run_at_once_and_a_stopped_check_does_only_the_rest(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cli.interrupts, "install", lambda: None)
    two_nodes = ["gpus=2", "threads=1", "launcher.allocation=hosts", "launcher.hosts=localhost,127.0.0.1"]
    words = [*tiny(tmp_path / "store", *two_nodes, "launcher.per_node=1")[2:], "launcher.interface=lo"]
    command = ["check", *words, "--max-repeats=2", f"--out={tmp_path}/out"]
    assert cli.main([*command, "dry_run=true"]) == 0
    text = capsys.readouterr().out
    assert "share a machine" in text and "nodes at once" not in text

    monkeypatch.setattr(stages.preflight, "boot_ids", lambda hosts: {host: host for host in hosts})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(check_plan, "outcomes", interrupt)
        cli.main(command)
    a, b, both = first_round = records(tmp_path / "store")
    assert (
        max(a["started"], b["started"]) < min(a["ended"], b["ended"]) <= max(a["ended"], b["ended"]) <= both["started"]
    )

    look = ["check", "--sweep=latest", "tracking=offline", f"--store={tmp_path}/store", f"--out={tmp_path}/out"]
    assert cli.main(look) == 3  # which must not end the check
    status = cli.main([*command, "resume=true"])
    assert cli.main(look) == status
    runs = records(tmp_path / "store")
    assert runs[:3] == first_round
    assert [(run["repeat"], run["status"], run["sweep"]) for run in runs[3:]] == [(1, "ok", a["sweep"])] * 3
    given = verdicts.of_sweep(Store(tmp_path / "store"), a["sweep"])
    assert [(each.interim, len(each.records)) for each in given] == [(True, 3), (False, 6), (False, 6)]


def interrupt(*_):
    raise KeyboardInterrupt
