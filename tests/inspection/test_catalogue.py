"""The catalogue of faults in docs/faults.md, on simulated fleets, through the commands that users run."""

import json
import os
import random
import tempfile
from dataclasses import dataclass, field

import pytest

from scalemark.cli import main
from scalemark.driver import interrupts
from scalemark.inspection import output
from support.in_memory import tmp_path as tmp_path
from support.made import CARD_FAULTS
from support.made_network import port
from support.simulated_fleet import MODELS, Fleet

pytestmark = pytest.mark.integration

ALL = ("probe", "check", "fabric", "soak")
ON_NVLINK = ("h100", "h800", "a100", "gb200")
ON_PCIE = ("h100", "h800", "a100", "a100-pcie", "l4")  # a GB200 reaches its CPU over C2C
ROUNDS = range(int(os.environ.get("CATALOGUE_ROUNDS", 1)))


@dataclass(frozen=True)
class Fault:
    traits: dict
    seen_by: tuple[str, ...]
    places: tuple[str, ...] = ("card", "node", "fleet")
    models: tuple[str, ...] = (*ON_NVLINK, "a100-pcie", "l4")
    nodes: tuple[int, ...] = (1, 2, 3)
    blames: bool = True  # so the verdict is fail, where one card, node or link has it
    fleet: dict = field(default_factory=dict)


def of_reading(name, **options):
    return Fault({"reading": CARD_FAULTS[name]}, ALL, **options)


_ANYWHERE = "lost needs-reboot needs-reset xid failed-remap pending-repair uncorrected-ecc memory-errors"
_ANYWHERE += " thermal-throttling power-brake hardware-slowdown"
_NETWORK = {"places": ("node", "fleet"), "nodes": (2, 5, 8)}
CATALOGUE = {
    **{name: of_reading(name) for name in _ANYWHERE.split()},
    **{name: of_reading(name, blames=False) for name in ("software-xid", "shared")},
    **{name: of_reading(name, models=ON_NVLINK) for name in ("nvlink-errors", "nvlink-xid")},
    "pcie-errors": of_reading("pcie-errors", models=ON_PCIE),
    "pcie-replays": of_reading("pcie-replays", models=ON_PCIE, blames=False),
    "pcie-generation": of_reading("pcie-generation", models=ON_PCIE),
    "nvlinks-down": Fault({"reading": {"nvlinks_up": 6}}, ALL, models=ON_NVLINK),
    # These may be by design, so they count only beside better peers.
    **{name: of_reading(name, models=ON_PCIE, places=("card",)) for name in ("pcie-width", "pcie-slot")},
    "locked-clock": of_reading("locked-clock", places=("card",)),
    "power-limit": Fault({"reading": {"power_limit_w": 50}}, ALL, places=("card",)),
    "slow card": Fault(dict.fromkeys(["training", "matrix", "memory"], 0.3), ("probe", "check", "soak")),
    "slow training": Fault({"training": 0.7}, ("check", "soak"), places=("card",)),
    "slow under load": Fault({"crowded": 0.6}, ("check",), ("node",)),
    "all slow under load": Fault({"crowded": 0.6}, ("check",), ("fleet",)),
    "crippling power limit": Fault({"reading": {"power_limit_w": 20}}, ALL, ("fleet",), blames=False),
    "slow arithmetic": Fault({"matrix": 0.4}, ("probe", "check", "soak")),
    "slow memory": Fault({"memory": 0.45}, ("probe", "check")),
    "slow host copy": Fault({"copy": 0.4}, ("probe", "check")),
    "slow NVLink": Fault({"nvlink": 0.45}, ("probe", "check", "fabric"), models=ON_NVLINK, blames=False),
    "slows when hot": Fault({"settled": 0.7}, ("soak",)),
    "wrong card": Fault({"model": "a100"}, ("check",), ("card",), ("h100", "h800")),
    "crashes": Fault({"crashes": True}, ALL, blames=False),
    "NaN loss": Fault({"nan": True}, ("check", "soak")),
    **{f"wrong {part}": Fault({"corrupts": part}, ("soak",)) for part in ("training", "products", "memory", "copies")},
    "wrong transfers": Fault({"corrupts": "links"}, ALL, blames=False),
    "card with no driver": Fault({"absent": "driver"}, ALL, ("card",), blames=False),
    "card off the bus": Fault({"absent": "bus"}, ALL, ("card",), nodes=(2, 3), blames=False),
    "dead node": Fault({"dead": True}, ALL, ("node",), nodes=(2, 3, 5), blames=False),
    "slow NICs": Fault({"network": 0.4}, ("fabric",), ("node", "fleet"), ON_NVLINK, (3, 5, 8), blames=False),
    "slow link": Fault({"network": 0.4}, ("fabric",), ("link",), ON_NVLINK, nodes=(4, 7, 16)),
    "slow link behind PCIe": Fault({"network": 0.4}, ("fabric",), ("link",), ("l4",), (4, 7), blames=False),
    "cut link": Fault({"network": 0}, ("fabric",), ("link",), nodes=(4, 7, 16)),
    "port down": Fault({"ports_down": 1}, ("fabric",), ("node",), nodes=(2, 5, 8), blames=False),
    "sockets": Fault({"transport": "NET/Socket"}, ("fabric",), **_NETWORK),
    "port errors": Fault({"port_errors": {"link_downed": 1}}, ("fabric", "soak"), **_NETWORK, blames=False),
    "saturated counter": Fault({"port_counts": {"link_error_recovery": 255}}, ("fabric",), **_NETWORK, blames=False),
    # Evidence that is required, and missing
    "no reading": Fault({"loses": ["reading"]}, ("probe", "check", "fabric"), ("card",), blames=False),
    "no ECC count": Fault({"reading": {"uncorrected_ecc": None}}, ALL, ("card",), blames=False),
    "no throttle reasons": Fault({"reading": {"throttle_shares": None}}, ALL, ("card",), blames=False),
    "no journal": Fault({"loses": ["journal"]}, ("soak",), blames=False),
    "no matrix figure": Fault({"loses": ["tflops"]}, ("probe", "check"), blames=False),
    "no copy figure": Fault({"loses": ["to_device_gb_s", "to_host_gb_s"]}, ("probe", "check"), blames=False),
    "nothing to compare with": Fault({"model": "unknown"}, ("probe", "check", "soak"), ("fleet",), blames=False),
}

_STORAGE = [port("mlx5_20:1", 200), port("mlx5_21:1", 25, "DOWN", "Ethernet"), port("mlx5_22:1", 100, virtual=True)]
UNUSUAL = {  # and sound
    "plain": {},
    "x8 slots": {"traits": {"*": {"reading": {"pcie_width": 8, "max_pcie_width": 8}, "copy": 0.5}}},
    "site-wide cap": {"model": "h100", "traits": {"*": {"reading": {"power_limit_w": 600}, "matrix": 0.92}}},
    "power-capped arithmetic": {"traits": {"*:1": {"matrix": 0.95}}},
    "storage ports": {"nodes": 3, "traits": {"n1": {"other_ports": _STORAGE}}},
    "a lone symbol error": {"nodes": 3, "traits": {"n1": {"port_errors": {"symbol_error": 1}}}},
    "2:1 fabric": {"nodes": 8, "gpus": 2, "rack": 4, "oversubscribed": 2},
    "ranks by switch": {"nodes": 3, "ranks_by_switch": True},
    "GB200": {"model": "gb200", "nodes": 4, "gpus": 4},
}


@pytest.fixture
def inspect(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(interrupts, "install", lambda: None)
    monkeypatch.setattr(output, "page", lambda *_: "")

    def run(fleet, command):
        monkeypatch.chdir(tempfile.mkdtemp(dir=tmp_path))
        capsys.readouterr()
        with fleet.running():
            ended = main([command, *fleet.words, "steps=30", "--json"])
        printed = capsys.readouterr()
        if ended == 2:
            return {"verdict": None, "error": printed.err}
        answer = json.loads(printed.out)
        assert ended == {"pass": 0, "fail": 1, "inconclusive": 3}[answer["verdict"]]
        return answer

    return run


def objections(answer):
    assert answer["verdict"], answer["error"]
    return [check for check in answer["checks"] if check["verdict"] != "pass"]


@pytest.mark.parametrize("round_", ROUNDS)
@pytest.mark.parametrize("name", CATALOGUE)
def test_no_command_that_covers_a_fault_passes_it_and_only_its_place_is_blamed(inspect, name, round_):
    fault, rng = CATALOGUE[name], random.Random(f"{name} {round_}")
    for command in fault.seen_by:
        nodes, place = rng.choice(fault.nodes), rng.choice(fault.places)
        hosts = [f"n{number}" for number in sorted(rng.sample(range(nodes), 2 if place == "link" else 1))]
        slot = rng.randrange(4)
        key = {"card": f"{hosts[0]}:{slot}", "fleet": "*"}.get(place, "-".join(hosts))
        fleet = Fleet(rng.choice(fault.models), nodes, 4, {key: fault.traits}, seed=round_)
        fleet.ranks_by_switch = rng.random() < 0.3
        answer = inspect(fleet, command)
        found, context = objections(answer), (command, fleet, objections(answer))
        assert answer["verdict"] != "pass", context
        if place == "fleet" or (place, nodes) == ("node", 1):
            continue
        uuid = f"GPU-{hosts[0]}-{slot}"
        assert any({*hosts} <= {*each["hosts"]} or hosts[0] in each["message"] for each in found), context
        for failed in (each for each in found if each["verdict"] == "fail" and each["host"]):
            assert failed["host"] in hosts and (place != "card" or failed["uuid"] in (uuid, None)), context
        if fault.blames and place != "node":
            named = [each for each in found if each["uuid"] == uuid or (place == "link" and each["hosts"] == hosts)]
            assert "fail" in [each["verdict"] for each in named], context


@pytest.mark.parametrize("round_", ROUNDS)
@pytest.mark.parametrize("command", ALL)
def test_healthy_fleets_never_fail_and_nearly_always_pass(inspect, command, round_):
    rng, doubted = random.Random(f"{command} {round_}"), []
    for seed in range(27):
        usual = {"model": rng.choice(sorted(MODELS.keys() - {"unknown"})), "nodes": rng.choice([1, 2]), "gpus": 4}
        fleet = Fleet(**usual | [*UNUSUAL.values()][seed % len(UNUSUAL)], seed=100 * round_ + seed)
        answer = inspect(fleet, command)
        assert answer["verdict"] in ("pass", "inconclusive"), (fleet, objections(answer))
        doubted += [(fleet, objections(answer))] * (answer["verdict"] != "pass")
    assert len(doubted) <= 1, doubted


@pytest.mark.parametrize("command", ALL)
def test_a_faulty_set_up_is_no_verdict(inspect, command):
    fleet = Fleet(nodes=3, gpus=2, traits={host: {"problem": "There is no /data"} for host in ("n1", "n2")})
    assert "n1,n2" in inspect(fleet, command)["error"]
