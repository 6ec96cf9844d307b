"""Which node a rank is on, and when a launch counts as late."""

import json
import random
from collections import Counter

import pytest

from scalemark.config.compose import compose
from scalemark.driver.launch import failures, hosts, slurm, together
from scalemark.driver.launch.allocation import Allocation
from scalemark.driver.launch.command import Launch
from scalemark.driver.launch.watch import Watch
from scalemark.errors import ScalemarkError
from scalemark.protocol.spec import Spec
from scalemark.worker.workload import Job
from support.made import result

SETTINGS = compose(["launcher=slurm"]).first


def watching(folder, names="abcd", per_node=2):
    (folder / "scratch").mkdir()
    return Watch(Launch("run", SETTINGS, Allocation("slurm", tuple(names)), per_node * len(names), len(names)), folder)


def beat(watch, rank, host, alias=None):
    (watch.folder / f"scratch/alive-{rank}.json").write_text(json.dumps({"host": host, "alias": alias, "beat": 0}))


def test_in_any_order_of_nodes_the_ranks_that_say_nothing_are_put_on_the_nodes_that_lack_them():
    rng = random.Random(0)
    for _ in range(500):
        names, per_node = [f"n{n}" for n in range(rng.randint(1, 6))], rng.randint(1, 4)
        slots = [name for name in names for _ in range(per_node)]
        truth = [name for name in rng.sample(names, len(names)) for _ in range(per_node)]
        reported = {rank: host for rank, host in enumerate(truth) if rng.random() < 0.6}
        found = hosts.by_rank(slots, reported)
        assert Counter(found) == Counter(truth)
        assert all(found[rank] == host for rank, host in enumerate(truth) if host in reported.values())


@pytest.mark.parametrize("own_name", [lambda node: (f"{node}.example", None), lambda node: (f"ip-{ord(node)}", node)])
def test_the_node_that_never_reported_is_named_when_slurm_numbers_ranks_by_switch(tmp_path, own_name):
    watch = watching(tmp_path)
    for rank, node in enumerate("ccaaddbb"):
        if node != "a":
            beat(watch, rank, *own_name(node))
            (tmp_path / f"rank-{rank}.exit.json").write_text(
                json.dumps(dict(zip(["host", "alias"], own_name(node), strict=True), rank=rank, status=0, time=0))
            )
    assert watch.poll(1) and not watch.poll(302)
    assert watch.hosts == list("ccaaddbb") and " on a in " in watch.fault.cause and watch.name(2).endswith(" on a")
    assert failures.silent_hosts(watch, watch.fault) == ("a",)


def test_hosts_that_were_listed_by_address_keep_the_launchers_order(tmp_path):
    watch = watching(tmp_path, ["10.0.0.1", "10.0.0.2"], 1)
    beat(watch, 1, "second")
    watch.poll(1)
    assert watch.hosts == ["10.0.0.1", "10.0.0.2"]


@pytest.mark.parametrize(
    ("steps", "status", "silent"), [("batch a\nsh b\n", "interrupted", ()), ("sh a\n", "failed", ("a",))]
)
def test_a_launch_waits_while_others_start_and_blames_its_node_only_if_slurm_granted_it(
    tmp_path, monkeypatch, steps, status, silent
):
    monkeypatch.setattr(slurm, "ask", lambda *_: steps)
    watch = watching(tmp_path, "a")
    together.note_start()
    assert watch.poll(250) and watch.poll(500) and not watch.poll(560)
    failure = failures.explain(watch)
    assert (failure.status, failures.silent_hosts(watch, failure)) == (status, silent)


def test_a_controller_that_does_not_answer_srun_is_no_fault_of_the_node(tmp_path):
    watch = watching(tmp_path, "a")
    (tmp_path / "launcher.log").write_text("srun: error: Unable to confirm allocation for job 7: Socket timed out\n")
    assert failures.silent_hosts(watch, failures.explain(watch)) == ()


@pytest.mark.parametrize(
    ("parameters", "bucket", "refill"),
    [
        ("rl_enable", 30, 2),
        ("other,rl_enable,rl_bucket_size=50,rl_refill_rate=9,rl_refill_period=3", 50, 3),
    ],
)
def test_launches_stay_within_slurms_rate_limit_and_use_most_of_it(parameters, bucket, refill):
    limit = slurm.RateLimit.of(f"SlurmctldLogFile = x\nSlurmctldParameters     = {parameters}\n")
    turns = [limit.reserve(100) - 100 for _ in range(256)]
    assert all(2 * started <= bucket + refill * turn for started, turn in enumerate(turns, 1))
    assert turns[9] == 0 and turns[-1] < 1.3 * 2 * 256 / refill
    assert slurm.RateLimit.of("SlurmctldParameters     = (null)\n") is None


def test_a_node_that_cannot_see_the_store_is_missing_evidence_and_not_silent(tmp_path):
    watch = watching(tmp_path, "ab")
    (tmp_path / "launcher.log").write_text("scalemark: on ip-7 [b], no folder\n")
    failure = failures.explain(watch)
    assert (failure.cause[:5], failure.status, failures.silent_hosts(watch, failure)) == ("On b:", "interrupted", ())


def explained(folder, message, kind=None):
    watch = watching(folder, "ab")
    (folder / "rank-2.error.json").write_text(json.dumps({"rank": 2, "time": 0, "type": kind, "message": message}))
    return failures.explain(watch)


@pytest.mark.parametrize("visible", [0, 1, 4])
def test_a_node_that_lacks_a_gpu_is_missing_evidence(tmp_path, visible):
    spec = Spec.from_flat(result(8).spec | {"devices": list(range(8))})
    with pytest.raises(ScalemarkError) as raised:
        for rank in range(2):  # with one GPU, each rank takes it for its own
            job = Job(spec, rank, rank, None, 0, scratch=tmp_path)
            job.claim_gpu(f"GPU-{job.device_index(visible)}")
    failure = explained(tmp_path, str(raised.value))
    assert failure.status == "interrupted" and "test it apart" in failure.advice


@pytest.mark.parametrize(
    ("cause", "status"),
    [
        ("invalid device ordinal", "interrupted"),
        ("CUDA-capable device(s) is/are busy or unavailable", "interrupted"),
        ("unspecified launch failure", "failed"),
    ],
)
def test_only_a_gpu_that_a_rank_could_open_is_blamed(tmp_path, cause, status):
    assert explained(tmp_path, f"CUDA error: {cause}", "RuntimeError").status == status


def test_a_rank_that_dies_before_the_first_poll_has_vanished_and_did_not_fail_to_start(tmp_path):
    watch = watching(tmp_path, "ab", per_node=1)
    beat(watch, 0, "a")
    beat(watch, 1, "b")
    end = {"rank": 0, "host": "a", "status": -15, "stopped": True, "time": 0}
    (tmp_path / "rank-0.exit.json").write_text(json.dumps(end))
    watch.status = 137
    watch.read_last()
    assert failures.explain(watch).cause.startswith("Rank 1 on b vanished")
