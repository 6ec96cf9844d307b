"""`scalemark fabric` on simulated fleets of unlike nodes, of unusual wiring, and with faults that come and go."""

import dataclasses
import json

import pytest

from scalemark.cli import main
from scalemark.inspection import output
from support import simulated_fleet
from support.in_memory import tmp_path as tmp_path
from support.simulated_fleet import MODELS, Fleet

pytestmark = pytest.mark.integration


@pytest.fixture
def fabric(tmp_path, capsys, monkeypatch):
    """Gives the verdict, and the nodes that did not pass."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(output, "page", lambda *_: "")

    def run(fleet, *words):
        with fleet.running():
            main(["fabric", "--json", f"store={tmp_path / 'store'}", *words, *fleet.words])
        answer = json.loads(capsys.readouterr().out)
        doubts = [check for check in answer["checks"] if check["verdict"] != "pass"]
        return answer["verdict"], {host for check in doubts for host in check["hosts"] or ()}

    return run


@pytest.fixture
def least_nic(monkeypatch):
    """Each pair of a crossing runs at the rate of its slower NICs."""
    whole = simulated_fleet._Launch.network

    def network(launch, groups):
        least = [min(launch.fleet.model_of(host).nic_gbit for host in group) for group in groups]
        first = launch.fleet.model_of(launch.hosts[0]).nic_gbit
        return [share * gbit / first for share, gbit in zip(whole(launch, groups), least, strict=True)]

    monkeypatch.setattr(simulated_fleet._Launch, "network", network)


@pytest.mark.parametrize("faster", [["n0"], ["n1", "n2"], ["n0", "n1", "n2", "n4"]])
def test_unlike_nodes_pass(faster, fabric, least_nic):
    assert fabric(Fleet("a100", 5, 4, {host: {"model": "h100"} for host in faster})) == ("pass", set())


@pytest.mark.parametrize("slow", ["n1", "n4", "n0-n2", "n1-n4"])
def test_a_fault_among_unlike_nodes_is_named(slow, fabric, least_nic):
    traits = {host: {"model": "h100"} for host in ("n0", "n1", "n2")}
    traits.setdefault(slow, {})["network"] = 0.3
    assert fabric(Fleet("a100", 6, 4, traits)) == ("fail", set(slow.split("-")))


def test_two_gpus_of_a_board_with_no_switch_have_only_their_own_links(fabric, monkeypatch):
    a100 = MODELS["a100"]
    third = dataclasses.replace(a100, board=dataclasses.replace(a100.board, allreduce=75), nvlink_gb_s=100)
    monkeypatch.setitem(MODELS, "a100", third)
    assert fabric(Fleet("a100", 2, 4), "devices=[0,1]") == ("pass", set())


def test_a_node_that_is_slow_only_in_a_large_launch_is_not_taken_for_oversubscription(fabric, monkeypatch):
    whole = simulated_fleet._Launch.network

    def network(launch, groups):
        shares = zip(whole(launch, groups), groups, strict=True)
        return [share / 2 if len(launch.nodes) > 2 and "n1" in group else share for share, group in shares]

    monkeypatch.setattr(simulated_fleet._Launch, "network", network)
    assert fabric(Fleet("h100", 8, 1)) == ("inconclusive", {"n1"})


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_node_whose_gpu_another_process_uses_is_not_failed_for_its_speed(nodes, fabric):
    traits = {"n0:1": {"nvlink": 0.4, "reading": {"other_processes": 1}}}
    assert fabric(Fleet("h100", nodes, 4, traits)) == ("inconclusive", {"n0"})


def test_wrong_values_fail_even_beside_another_process(fabric):
    traits = {"n0:1": {"corrupts": "links", "reading": {"other_processes": 1}}}
    assert fabric(Fleet("h100", 3, 2, traits))[0] == "fail"


@pytest.mark.parametrize(
    ("words", "verdict"), [([], "inconclusive"), (["gpu.healthy=[{match:L4,allreduce:1}]"], "pass")]
)
def test_the_floor_over_pcie_is_the_profiles_if_it_has_one(words, verdict, fabric):
    assert fabric(Fleet("l4", 1, 4, {"*": {"nvlink": 0.2}}), *words)[0] == verdict


def generation(number):
    return {"reading": {"pcie_generation": number, "max_pcie_generation": number}}


@pytest.mark.parametrize(("older", "verdict"), [(1, "inconclusive"), (3, "inconclusive"), (4, "pass")])
def test_slots_that_limit_the_nics_pass_only_if_no_like_node_has_better(older, verdict, fabric):
    traits = {f"n{index}": {"network": 0.55} | generation(4) for index in range(older)}
    doubted = set() if verdict == "pass" else set(traits)
    assert fabric(Fleet("h100", 4, 2, traits), "--links", "2x400G") == (verdict, doubted)


@pytest.mark.parametrize(
    ("odd", "doubted"),
    [
        ({"nvlink": 0.8}, set()),
        ({"nvlink": 0.5} | generation(3), set()),
        ({"nvlink": 0.05}, {"n2"}),
    ],
)
@pytest.mark.parametrize("nodes", [3, 5])
def test_traffic_over_pcie_is_judged_by_the_floor_and_never_fails(odd, doubted, nodes, fabric):
    verdict, named = fabric(Fleet("a100-pcie", nodes, 4, {"n2": odd}))
    assert (verdict, named) == ("inconclusive" if doubted else "pass", doubted)


@pytest.mark.parametrize(("nodes", "words"), [(3, []), (4, ["--every-pair"]), (5, [])])
@pytest.mark.parametrize(("speed", "verdict"), [(0.4, "inconclusive"), (0.01, "fail")])
def test_one_nodes_slow_nics_are_found_behind_pcie(nodes, words, speed, verdict, fabric):
    found, named = fabric(Fleet("l4", nodes, 4, {"n1": {"network": speed}}), *words)
    assert found == verdict and "n1" in named


@pytest.mark.parametrize("nodes", [2, 3, 4])
@pytest.mark.parametrize(("speed", "verdict"), [(1, "pass"), (0.7, "inconclusive"), (0.15, "inconclusive")])
def test_named_nics_behind_pcie_are_proved_by_a_crossing(nodes, speed, verdict, fabric):
    assert fabric(Fleet("l4", nodes, 4, {"*": {"network": speed}}), "--links", "4x100G")[0] == verdict


@pytest.mark.parametrize(("links", "verdict"), [("8x400G", "inconclusive"), ("nvlink4", "pass")])
def test_one_node_cannot_prove_named_nics(links, verdict, fabric):
    assert fabric(Fleet("h100", 1, 8), "--links", links)[0] == verdict


@pytest.mark.parametrize("bridged", [["n0"], ["n0", "n1", "n3"]])
def test_a_node_with_no_bridge_is_in_doubt_until_the_profile_accepts_it(bridged, fabric, monkeypatch):
    plain = MODELS["a100-pcie"]
    board = dataclasses.replace(plain.board, allreduce=200)
    monkeypatch.setitem(MODELS, "bridged", dataclasses.replace(plain, board=board, nvlinks=12, nvlink_gb_s=300))
    fleet = Fleet("a100-pcie", 4, 2, {host: {"model": "bridged"} for host in bridged})
    assert fabric(fleet) == ("inconclusive", set(fleet.hosts) - set(bridged))
    assert fabric(fleet, "gpu.healthy=[{match:A100,allreduce:8}]") == ("pass", set())


@pytest.mark.parametrize("lesser", [["n3"], ["n2", "n3"], ["n1", "n2", "n3"]])
def test_slower_nics_are_in_doubt_until_they_are_named(lesser, fabric, least_nic, monkeypatch):
    monkeypatch.setitem(MODELS, "hdr", dataclasses.replace(MODELS["h100"], nic_gbit=200))
    fleet = Fleet("h100", 4, 4, {host: {"model": "hdr"} for host in lesser})
    assert fabric(fleet) == ("inconclusive", set(lesser))
    assert fabric(fleet, "--links", "4x200G") == ("pass", set())
    assert fabric(fleet, "--links", "4x400G")[0] == "fail"


@pytest.mark.parametrize("nodes", [3, 5])
def test_a_node_with_fewer_cards_is_in_doubt_and_the_rest_are_tested(nodes, fabric):
    traits = {f"n2:{index}": {"absent": "bus"} for index in (2, 3)}
    assert fabric(Fleet("l4", nodes, 4, traits)) == ("inconclusive", {"n2"})
