import json
import os
import random
import subprocess
import sys

import pytest

from scalemark.config.compose import compose
from scalemark.driver.results import health
from scalemark.protocol.spec import Data
from scalemark.system import inventory
from support.made import raw_rank, spec

WATCH = """
import contextlib, json, os, time
from scalemark.worker.telemetry import Telemetry
watchers = [Telemetry(f"GPU-fake-{index}") for index in range(4)]
with contextlib.ExitStack() as window:
    for watcher in watchers:
        window.enter_context(watcher)
    while not all(watcher._samples[1:] for watcher in watchers):
        time.sleep(0.05)
print(json.dumps([os.getpid(), [watcher.report() for watcher in watchers]]))
"""


def findings_of(*ranks, node=None, pid=1, limits=(), **changes):
    thresholds = compose(list(limits)).first.thresholds
    node = {"host": "a", "usable_cores": 64, "shared_memory": 1e11, **(node or {})}
    reports = [{"host": "a", "pid": pid, "gpu": {"uuid": f"GPU-{n}"}, "node": node} for n in range(len(ranks))]
    run = health.Run(spec(gpu="h100", gpus=len(ranks), **changes), reports, thresholds)
    cards = [rank["telemetry"].get("health") if rank["telemetry"] else None for rank in ranks]
    return {each["code"]: each for each in [*health.of_cards(run, cards), *health.findings(run, ranks)]}


@pytest.fixture(scope="module")
def cards(fake_driver):
    pid, reports = json.loads(subprocess.check_output([sys.executable, "-c", WATCH], env=os.environ | fake_driver))
    return pid, [raw_rank([0.1], telemetry=report) for report in reports]


def test_each_nvml_fault_names_its_card_and_a_power_cap_or_unsupported_query_is_no_fault(cards):
    pid, ranks = cards
    assert {code: each["evidence"] for code, each in findings_of(*ranks, pid=pid).items()} == {
        "throttled": {"GPU 1 on a (GPU-1)": "hardware-thermal throttling in 100% of the samples"},
        "power-limit": {"GPU 1 on a (GPU-1)": "a power limit of 500 W of 700"},
        "pcie-narrow": {"GPU 1 on a (GPU-1)": "8 PCIe lanes of 16"},
        "gpu-shared": {"GPU 1 on a (GPU-1)": f"1 other process (NVML lists {min(pid, 4242)}, {max(pid, 4242)})"},
        "ecc-errors": {"GPU 1 on a (GPU-1)": "2 uncorrected ECC errors since the driver loaded"},
        "gpu-lost": {"GPU 3 on a (GPU-3)": "it fell off the bus"},
    }
    assert all(each["message"].endswith(each["advice"]) for each in findings_of(*ranks).values())


def test_a_rank_that_nvml_lists_under_another_pid_is_not_counted_as_another_process(cards):
    ((card, evidence),) = findings_of(*cards[1][:2], pid=-1)["gpu-shared"]["evidence"].items()
    assert card == "GPU 1 on a (GPU-1)" and evidence.startswith("1 other process")


@pytest.mark.parametrize(
    ("steps", "codes"),
    [
        ([0.10] * 60, []),
        ([0.12] * 20 + [0.10] * 40, ["unsettled"]),
        ([0.10 + step / 4000 for step in range(60)], ["drifting"]),
        ([0.10] * 59 + [5.0], []),  # a stall
        ([0.4, 0.01, 0.01, 0.01] * 15, []),  # a loader's workers, delivering together
    ],
)
def test_a_trend_is_told_from_noise(steps, codes):
    rng = random.Random(0)
    assert list(findings_of(raw_rank([step * rng.gauss(1, 0.02) for step in steps]))) == codes


def test_a_straggler_is_named_and_its_threshold_is_config():
    ranks = [raw_rank([0.1] * 10, forward_ms=ms) for ms in (10, 10.5, 13, 9.8)]
    assert "GPU 2 on a (GPU-2)" in findings_of(*ranks)["straggler"]["message"]
    assert not findings_of(*ranks, limits=["thresholds.straggler=40"])


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"losses": [1.0, None]}, ("non-finite-loss", "invalid")),
        ({"skipped_steps": 1}, ("skipped-steps", "note")),
        ({"skipped_steps": 20}, ("skipped-steps", "warning")),
        ({"skipped_steps": 100}, ("skipped-steps", "invalid")),
    ],
)
def test_what_was_not_real_training_is_flagged(changes, expected):
    assert [(code, each["severity"]) for code, each in findings_of(raw_rank([0.1] * 100, **changes)).items()] == [
        expected
    ]


def test_a_starved_run_says_what_it_lacks():
    loader = {"data": Data("imagenet", workers=4, prefetch=2, decode="cpu"), "batch": 256}
    assert not findings_of(raw_rank([1.0], [0.05]), **loader)
    starved = findings_of(raw_rank([1.0], [0.3]), node={"usable_cores": 3, "shared_memory": 64e6}, **loader)
    assert list(starved) == ["data-wait", "few-cores", "small-shm"]
    assert starved["data-wait"]["evidence"] == {"percent": 30}


def test_a_host_that_runs_ahead_of_its_device_shows_neither_a_trend_nor_a_wait():
    steps, loader = [0.01] * 20 + [0.1] * 40, Data("imagenet", workers=4, prefetch=2, decode="cpu")
    assert list(findings_of(raw_rank(steps, steps), data=loader)) == ["drifting", "data-wait"]
    assert not findings_of(raw_rank(steps, steps, host_clock=True), data=loader)


def test_only_active_rdma_ports_count(tmp_path):
    for card, state in [("mlx5_0", "4: ACTIVE\n"), ("mlx5_1", "1: DOWN\n")]:
        (port := tmp_path / f"sys/class/infiniband/{card}/ports/1").mkdir(parents=True)
        (port / "state").write_text(state)
    assert inventory.rdma_ports(tmp_path) == ["mlx5_0:1"]


def test_a_warning_names_a_card_by_its_nvidia_smi_index():
    ranks = [raw_rank([0.1] * 10, forward_ms=ms) for ms in (10, 13)]
    node = {"gpus": [{"uuid": uuid} for uuid in ("other", "GPU-0", "another", "GPU-1")]}
    assert "GPU 3 on a (GPU-1)" in findings_of(*ranks, node=node)["straggler"]["message"]
