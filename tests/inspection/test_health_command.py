"""`scalemark health`: its rules on made snapshots, and the whole command on a fake NVML."""

import functools
import json
import os
import re
import subprocess
import sys
import time

import pytest

from scalemark.cli import main
from scalemark.driver import interrupts
from scalemark.inspection.health import command
from scalemark.inspection.order import Order
from scalemark.system import snapshot
from support import made
from support.cuda_sim import node
from support.made_network import port

IDLE = {"at_a_glance": True, "new_errors": {}, "other_processes": None, "pcie_generation": None, "past_xids": {}}
L4 = {"name": "NVIDIA L4", "nvlinks": None, "nvlinks_up": None, "max_pcie_generation": 4}
PORTS = [port(f"mlx5_{n}:1", 400, "ACTIVE") for n in range(8)]
DOWN = port("mlx5_7:1", 10, "DOWN")
CRAWLING = {"throttle_shares": {"application-clocks": 100}, "top_clock_mhz": 210, "is_busy": True}
HEAVY = {"torch", "mlflow", "pandas", "hydra", "omegaconf", "numpy", "pydantic", "matplotlib"}


def taken(cards=8, every=None, odd=None, **host):
    readings = [made.reading("a", n, **IDLE | (every or {}) | ((odd or {}) if n == 5 else {})) for n in range(cards)]
    settings = {"host": "a", "ports": PORTS, "driver": "ok", "nvidia_cards": cards, "reads_kernel_log": True}
    settings |= {"redirecting_bridges": [], "memlock": None, "has_gpudirect": True, "fabric_is_ready": True, **host}
    active = [each["name"] for each in settings["ports"] if each["state"] == "ACTIVE"]
    inventory = {"host": "a", "gpus": [card | {"memory": 85 * 10**9} for card in readings], "infiniband": active}
    return {"node": inventory, "cards": readings, "buses": [made.bus("a", cards)] if cards else [], "host": settings}


def found(snapshot, **order):
    exceptions = command.judged(snapshot, Order(**order)).exceptions
    return [(check.verdict, *getattr(check, "details", {}).get("faults", [])) for check in exceptions]


@pytest.mark.parametrize(
    "healthy",
    [
        taken(odd={"pcie_generation": 5, "is_busy": True, "processes": [4242]}),
        taken(odd={"past_xids": {"13": 4, "31": 1, "43": 2}}),  # an earlier job's bugs
        taken(odd={"past_xids": {"63": 1, "94": 1}}),  # and a reset since
        taken(
            odd={"throttle_shares": {"application-clocks": 100}, "top_clock_mhz": 1200, "max_clock_mhz": 1980},
            every={"max_clock_mhz": 1980},
        ),
        taken(odd={"throttle_shares": {"software-thermal": 50}}),
        taken(every=L4, odd={"pcie_width": None, "idle_pcie_width": 8}),
        taken(ports=[*PORTS, port("mlx5_8:1", 10, "DOWN")]),
        taken(ports=[], memlock=65536, has_gpudirect=False),
        taken(0, driver="no-library"),
        taken(0, driver="not-loaded", memlock=65536, ports=[DOWN]),
    ],
)
def test_a_healthy_node_passes(healthy):
    judgement = command.judged(healthy, Order())
    assert judgement.verdict == "pass" and not judgement.not_checked


@pytest.mark.parametrize(
    ("faulty", "verdict", "fault"),
    [
        (taken(odd={"pcie_width": None, "idle_pcie_width": 8}), "fail", "pcie-width"),
        (taken(odd={"past_xids": {"79": 1}}), "fail", "past-xid"),
        (taken(odd={"throttle_shares": {"power-brake": 100}}), "fail", "power-brake"),
        (taken(odd=CRAWLING, every={"max_clock_mhz": 1980}), "inconclusive", "locked-clock"),
        (taken(fabric_is_ready=False), "fail", "fabric-manager"),
        (taken(0, driver="not-loaded", nvidia_cards=8), "fail", "driver-not-loaded"),
        (taken(0, driver="no-library", nvidia_cards=8), "inconclusive", "no-nvml"),
        (taken(0), "inconclusive", "no-gpu-shown"),
        (taken(redirecting_bridges=["0000:02:04.0"]), "inconclusive", "acs"),
        (taken(memlock=2**23), "inconclusive", "memlock"),
        (taken(has_gpudirect=False), "inconclusive", "gpudirect"),
        (taken(ports=[*PORTS[:7], DOWN]), "inconclusive", "port-down"),
        (taken(ports=[DOWN]), "inconclusive", "port-down"),
        (taken(ports=[*PORTS[:7], port("mlx5_7:1", 100, "ACTIVE")]), "inconclusive", "port-slow"),
        (taken(ports=[*PORTS[:7], PORTS[7] | {"errors": {"link_downed": 255}}]), "inconclusive", "port-errors"),
    ],
)
def test_a_fault_is_named_once(faulty, verdict, fault):
    assert found(faulty) == [(verdict, fault)]


@pytest.mark.parametrize(
    ("shared", "line"),
    [
        ({"power_limit_w": 100, "default_power_limit_w": 700}, "Inconclusive: .* 100 W of 700"),
        ({"power_limit_w": 350, "default_power_limit_w": 700}, "Pass: .* 350 W of 700"),
        (CRAWLING | {"max_clock_mhz": 1980}, "Inconclusive: .* 210 MHz of 1980"),
        ({"pcie_width": 8}, "Inconclusive: .* 8 PCIe lanes of 16"),
        ({"pcie_width": 8, "max_pcie_width": 8}, "Pass: .* x8"),
        ({"pcie_width": 4}, "Inconclusive: .*4 PCIe lanes of 16"),
    ],
)
def test_what_all_cards_share_is_on_the_line_and_passes_only_if_it_may_be_a_design(shared, line):
    alike = taken(every=shared)
    assert re.match(line, command.summary(command.judged(alike, Order()), alike))


def test_an_order_settles_what_a_node_cannot_know():
    one_down = taken(ports=[*PORTS[:7], DOWN])
    assert found(one_down, nics=8) == [("fail", "ordered-nics")]
    assert found(taken(0, driver="no-library"), gpus=8) == [("fail", "ordered-gpus")]
    assert found(one_down, nics=7, gpus=8, card="H100", nodes=64) == []
    assert found(taken(0, driver="hung"), gpus=8) == [("fail", "driver-hung")]


def test_what_starts_late_fails_only_once_the_node_has_had_time_to_boot():
    late = {"fabric_is_ready": False, "ports": [*PORTS[:7], DOWN], "odd": {"failed_remap": True}}
    assert [verdict for verdict, _ in found(taken(uptime=900, **late), nics=8)] == ["fail"] * 3
    early = {fault: verdict for verdict, fault in found(taken(uptime=40, **late), nics=8)}
    assert early == {"failed-remap": "fail", "fabric-manager": "inconclusive", "ordered-nics": "inconclusive"}


def test_storage_ports_do_not_make_up_for_a_port_that_is_down():
    storage = [port(f"mlx5_{n}:1", 200, "ACTIVE") for n in (8, 9)]
    assert found(taken(ports=[*PORTS, *storage]), nics=8) == []
    assert found(taken(ports=[*PORTS[:7], DOWN, *storage]), nics=8) == [("fail", "ordered-nics")]
    assert found(taken(ports=[*PORTS[:7], DOWN, *storage]), nics=10) == [("fail", "ordered-nics")]


def test_cards_that_cannot_be_read_do_not_pass():
    assert found(taken(0, driver="no-library", amd_cards=8)) == [("inconclusive",)]


def test_the_line_is_short_and_keeps_the_most_drastic_remedy():
    faulty = taken(every={"pending_repair": True}, odd={"failed_remap": True, "xids": dict.fromkeys(["48", "63"], 9)})
    faulty["cards"][5] |= {"uncorrected_ecc": 7, "recovery_action": 1, "past_xids": dict.fromkeys(["48", "79"], 9)}
    line = command.summary(command.judged(faulty, Order()), faulty)
    assert line.startswith("Fail: GPU 5 (GPU-a5)") and "Replace" in line and "7 more" in line and len(line) <= 240


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    node.build_driver(folder := tmp_path_factory.mktemp("driver"), node.H100)
    return folder


@pytest.fixture
def health(driver, tmp_path, monkeypatch, capsys):
    """Runs the command on eight H100s, with tmp_path as the root of /sys and /dev."""
    monkeypatch.setattr(interrupts, "install", lambda: None)
    monkeypatch.setattr(snapshot, "take", functools.partial(snapshot.take, root=tmp_path))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver))
    monkeypatch.setenv("SCALEMARK_FAKE_COUNTERS", str(tmp_path))

    def run(*flags, faults=None):
        for name, value in (faults or {}).items():
            (tmp_path / name).write_text(str(value))
        status = main(["health", *map(str, flags)])
        return status, capsys.readouterr()

    return run


def test_a_faulty_card_outside_the_job_gives_one_line(health, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    status, printed = health(faults={"5-failed_remaps": 1, "2-shared": 1})
    assert status == 1 and not printed.err
    assert printed.out.count("\n") == 1 and "GPU 5 (GPU-fake-5)" in printed.out and "more" not in printed.out


@pytest.mark.integration
@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ({"1-shared": 1, "3-utilisation": 1, "3-pcie_generation": 1, "4-mig": 1, "4-nvlinks_down": 18}, []),
        ({"3-lost": 1}, [(3, "reboot")]),
        ({"4-mig": 1, "4-pending": 1}, [(4, "reset")]),
        ({"6-nvlinks_down": 2, "1-power_limit": 400}, [(1, "settings"), (6, "reset")]),
        ({"0-fabric_state": 2}, [(None, "host")]),
        ({"0-start_error": 18}, [(None, "reboot")]),
        ({"dev/kmsg": "4,1,1,-;NVRM: Xid (PCI:0000:17:00): 79, pid=1"}, [(7, "reboot")]),
        ({"dev/kmsg": "4,1,1,-;NVRM: Xid (PCI:0000:17:00): 79, pid=1", "7-handle_error": 999}, [(None, "reboot")]),
        ({"dev/kmsg": "4,1,1,-;NVRM: Xid (PCI:0000:17:00): 79, pid=1", "0-start_error": 999}, [(None, "reboot")]),
        ({"2-joining": 1, "2-not_persistent": 1}, []),
    ],
)
def test_what_nvml_and_the_log_show_reaches_the_verdict(health, tmp_path, faults, expected):
    (tmp_path / "dev").mkdir()
    status, printed = health("--json", faults=faults)
    checks = json.loads(printed.out)["checks"]
    assert [(each["device"], each["remedy"]) for each in checks if each["verdict"] != "pass"] == expected
    assert status == bool(expected)


def test_a_card_that_nvml_counts_and_cannot_open_is_missed_with_no_bus_to_read(health):
    status, printed = health(faults={"3-handle_error": 999})
    assert status == 3 and "7 of its 8" in printed.out
    assert health(faults={"3-handle_error": 4})[0] == 0  # no permission, as in a cgroup


@pytest.mark.integration
@pytest.mark.parametrize("where", ["0-start_hangs", "5-hangs"])
def test_a_hung_driver_fails_in_bounded_time(health, monkeypatch, where):
    monkeypatch.setattr(snapshot, "take", functools.partial(snapshot.take, patience=1))
    began = time.monotonic()
    status, printed = health(faults={where: 120})
    assert status == 1 and "Reboot" in printed.out and time.monotonic() - began < 30


@pytest.mark.integration
def test_a_driver_that_keeps_answering_is_not_hung(health, monkeypatch):
    monkeypatch.setattr(snapshot, "take", functools.partial(snapshot.take, patience=1))
    assert health(faults={f"{card}-slow_ms": 150 for card in range(8)})[0] == 0
    monkeypatch.setattr(snapshot, "_MOST_SECONDS", 0.3)
    assert health()[0] == 3


@pytest.mark.integration
def test_a_file_that_cannot_be_written_or_read_is_bad_input_and_hides_no_fault(health, tmp_path):
    nowhere = tmp_path / "absent/file"
    assert health("--baseline", nowhere)[0] == health("--prometheus", nowhere)[0] == 2
    assert health("--prometheus", nowhere, faults={"5-pending": 1})[0] == 1


@pytest.mark.integration
def test_it_imports_nothing_heavy_and_leaves_only_its_own_file(driver, tmp_path, cold):
    (tmp_path / "order.csv").write_text("device,gpus_per_node\nH100,9\n")
    line = [sys.executable, "-X", "importtime", "-m", "scalemark", "health", "--baseline=order.csv", "--prometheus=a"]
    variables = os.environ | {"LD_LIBRARY_PATH": str(driver)}
    variables["PYTHONPATH"] = os.pathsep.join(path for path in sys.path if path.endswith("src"))
    done = subprocess.run(line, cwd=tmp_path, env=variables, capture_output=True, text=True)
    imported = {row.rpartition("|")[2].strip().partition(".")[0] for row in done.stderr.splitlines()}
    assert done.returncode == 1 and "9 GPUs" in done.stdout and "Reboot" in done.stdout
    assert "scalemark" in imported and not imported & HEAVY
    assert {path.name for path in tmp_path.iterdir()} == {"order.csv", "a"}


def test_a_doubt_advises_no_setting_since_health_takes_none():
    uneven = taken(2)
    uneven["cards"][0] |= {"power_limit_w": 500, "default_power_limit_w": 700}
    uneven["cards"][1] |= {"power_limit_w": 700, "default_power_limit_w": 700}
    (doubt,) = command.judged(uneven, Order()).exceptions
    assert doubt.verdict == "inconclusive" and "by design" in doubt.message and "devices" not in doubt.message
