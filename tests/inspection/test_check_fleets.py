"""Checks against contracts and earlier sweeps, on simulated fleets."""

import json
from pathlib import Path

import pytest

from scalemark.cli import main
from scalemark.driver import interrupts
from scalemark.inspection import output
from scalemark.inspection.check import neighbours
from scalemark.inspection.check.rounds import Rounds
from support.in_memory import tmp_path as tmp_path
from support.simulated_fleet import Fleet

pytestmark = pytest.mark.integration

ACROSS = "device,gpus,nodes,collective,busbw\nH100,4,2,all_reduce,1\n"


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(interrupts, "install", lambda: None)
    monkeypatch.setattr(output, "page", lambda *_: "")
    monkeypatch.chdir(tmp_path)

    def run(traits, *words, contract=None, nodes=2, gpus=2, noise=0.003):
        fleet = Fleet(nodes=nodes, gpus=gpus, traits=traits, noise=noise)
        if contract:
            Path("least.csv").write_text(contract)
            words = (*words, "--baseline=least.csv")
        settings = ["tracking=offline"] if "--sweep=latest" in words else [*fleet.words, "steps=30"]
        capsys.readouterr()
        with fleet.running():
            status = main(["check", *words, *settings, "--json"])
        printed = capsys.readouterr()
        answer = json.loads(printed.out) if status != 2 else {"verdict": None, "checks": []}
        return answer | {"text": printed.err, "objections": [c for c in answer["checks"] if c["verdict"] != "pass"]}

    return run


@pytest.mark.parametrize(
    ("traits", "verdict"),
    [({}, "pass"), ({"transport": "NET/Socket"}, "fail"), ({"port_errors": {"link_downed": 5}}, "fail")],
)
def test_a_bandwidth_rows_ports_count_as_in_fabric(check, traits, verdict):
    answer = check({"n1": traits}, contract=ACROSS)
    assert answer["verdict"] == verdict and {each["test"] for each in answer["objections"]} <= {"network"}
    assert "scalemark fabric" in answer["not_checked"][-1]


@pytest.mark.parametrize(
    ("row", "verdict"), [("A100,2,all_reduce,900", "fail"), ("A100,2,all_reduce,9", "pass"), ("", "inconclusive")]
)
def test_each_node_is_held_to_its_own_cards_bandwidth(check, row, verdict):
    answer = check({"n1": {"model": "a100"}}, contract=f"device,gpus,collective,busbw\nH100,2,all_reduce,100\n{row}\n")
    assert answer["verdict"] == verdict and all("n1" in str(each) for each in answer["objections"])


@pytest.mark.parametrize(
    ("traits", "column", "figure", "verdict"),
    [
        ({"*": {"copy": 0.27}}, "host_copy_gb_s", 12, "pass"),
        ({"*": {"loses": ["to_host_gb_s"]}}, "host_copy_gb_s", 12, "inconclusive"),
        ({"*": {"matrix": 0.7}}, "matrix_tflops", 450, "pass"),
        ({"*": {"matrix": 0.7}}, "matrix_tflops", 600, "fail"),
        ({"*": {"matrix": 0.4}}, "host_copy_gb_s", 12, "fail"),
        ({"n1:0": {"matrix": 0.4}}, "matrix_tflops", 100, "fail"),
    ],
)
def test_a_stated_rate_replaces_only_its_own_floor(check, traits, column, figure, verdict):
    assert check(traits, contract=f"device,{column}\nH100,{figure}\n")["verdict"] == verdict


@pytest.mark.parametrize(
    ("watts", "training", "verdict"), [(500, 0.8, "pass"), (500, 0.5, "inconclusive"), (700, 0.8, "inconclusive")]
)
def test_a_shared_power_limit_excuses_training_in_proportion(check, watts, training, verdict):
    answer = check({"*": {"reading": {"power_limit_w": watts}, "matrix": 0.85, "training": training}}, nodes=1)
    assert answer["verdict"] == verdict and ("500 W explains" in answer["text"]) == (verdict == "pass")


def test_a_slow_node_is_told_how_it_differs(check):
    capped = {"power_limit_w": 600, "default_power_limit_w": 600}
    answer = check({"n1": {"training": 0.9, "driver": "550.54", "reading": capped}})
    assert "power limit (600 W against 700 W) and driver (550.54 against 580.65)" in answer["text"]


def test_a_part_of_the_fleet_passes_against_the_whole_but_not_against_a_row_that_it_cannot_run(check):
    assert check({}, "sweep=whole", nodes=3)["verdict"] == "pass"
    for words, nodes in [(["nodes=1"], 3), ([], 2), (["devices=[1]"], 1)]:
        answer = check({}, "--baseline=whole", *words, nodes=nodes)
        assert answer["verdict"] == "pass" and "needs more than this check has" in str(answer["not_checked"])
    assert check({}, "--sweep=latest")["verdict"] == "pass"
    assert check({"n0:1": {"absent": "bus"}}, "--baseline=whole", nodes=1)["verdict"] == "inconclusive"
    assert check({}, contract="gpus,img/s\n1,1\n4,1\n", nodes=1)["verdict"] == "inconclusive"


def test_no_card_is_blamed_for_one_that_left_the_bus(check):
    answer = check({"n1:0": {"absent": "bus"}})
    assert answer["verdict"] == "inconclusive" and "It shows only 1 GPU" in answer["text"]
    assert [each for each in answer["objections"] if each["device"] is not None] == []


def test_nodes_that_are_all_short_of_the_stated_gpus_do_not_pass(check):
    assert [each["host"] for each in check({}, "site.gpus_per_node=4")["objections"]] == ["n0", "n1"]
    assert check({}, "site.gpus_per_node=4", "devices=[0,1]")["verdict"] == "pass"


@pytest.mark.parametrize(
    ("contract", "gpus", "verdict"),
    [
        ("gpus,img/s\n8,1\n", 4, "inconclusive"),
        ("gpus,collective,busbw\n8,all_reduce,1\n", 4, "inconclusive"),
        ("gpus,nodes,img/s\n8,2,1\n", 4, "pass"),
        ("gpus,img/s\n16,1\n", 8, "pass"),
    ],
)
def test_a_row_with_no_nodes_is_for_nodes_of_eight(check, contract, gpus, verdict):
    answer = check({}, contract=contract, gpus=gpus)
    assert answer["verdict"] == verdict and all("`nodes` column with 2" in c["message"] for c in answer["objections"])


@pytest.mark.parametrize("nodes", [1, 4, 40])
@pytest.mark.parametrize(
    "contract", [None, "gpus,img/s,collective,busbw\n1,100,,\n2,100,,\n2,,all_reduce,1\n2,,all_gather,1\n"]
)
def test_launches_do_not_grow_with_the_fleet_and_the_preview_counts_them(tmp_path, check, capsys, nodes, contract):
    fleet = Fleet(nodes=nodes, gpus=2, noise=0.003)
    Path("least.csv").write_text(contract or "")
    words = ["check", *fleet.words, "steps=30", "--json", *["--baseline=least.csv"] * bool(contract)]
    with fleet.running():
        assert main([*words, "dry_run=true"]) == 0
        previewed, fleet.launches = json.loads(capsys.readouterr().out)["launches"], 0
        assert main(words) == 0
    assert previewed == (7 if contract else 4) and previewed < fleet.launches <= 12


@pytest.mark.parametrize(("trait", "uuid"), [("training", "GPU-n1-1"), ("crowded", None)])
def test_a_retest_alone_tells_a_slow_card_from_a_node_that_cannot_feed_it(check, trait, uuid):
    answer = check({"n1:1": {trait: 0.8}})
    (found,) = [each for each in answer["objections"] if "Alone it gives" in each["message"]]
    assert (found["verdict"], found["host"], found["uuid"]) == ("fail", "n1", uuid)
    assert check({}, "--sweep=latest")["objections"] == answer["objections"]


@pytest.mark.parametrize(
    ("traits", "verdict"),
    [
        ({"*": {"crowded": 0.9}}, "pass"),
        ({"*": {"crowded": 0.5}}, "inconclusive"),
        ({"*": {"training": 0.9}}, "fail"),
        ({"n1:1": {"crowded": 0.7}}, "inconclusive"),
    ],
)
def test_a_minimum_for_one_gpu_is_decided_alone_and_still_held_to_its_peers(check, traits, verdict):
    assert check(traits, contract="gpus,img/s\n1,2800\n")["verdict"] == verdict


@pytest.mark.parametrize("nodes", [1, 2])
def test_nodes_that_all_slow_under_their_own_load_fail_and_no_card_is_blamed(check, nodes):
    answer = check({"*": {"crowded": 0.7}}, nodes=nodes)
    failed = [each for each in answer["objections"] if each["verdict"] == "fail"]
    assert [(each["host"], each["uuid"]) for each in failed] == [(f"n{n}", None) for n in range(nodes)]
    assert all("power, cooling or CPU" in each["message"] for each in failed)


def test_a_retest_alone_is_compared_with_peers_alone(check):
    answer = check({"*": {"crowded": 0.9}, "n1:1": {"training": 0.9}})
    assert [each["uuid"] for each in answer["objections"] if "Alone it" in each["message"]] == ["GPU-n1-1"]


@pytest.mark.parametrize("retests", [True, False])
def test_no_card_of_a_node_that_slows_under_load_is_blamed_without_being_slow_alone(check, monkeypatch, retests):
    if not retests:
        monkeypatch.setattr(neighbours, "suspects", lambda _: set())
    answer = check({"n1": {"crowded": 0.6}}, gpus=4, noise=0.03)
    failed = {(each["host"], each["uuid"]) for each in answer["objections"] if each["verdict"] == "fail"}
    assert failed - {(None, None)} == {("n1", None)}


@pytest.mark.parametrize(
    ("contract", "verdict"),
    [
        ("device,nodes,gpus_per_node,gpu_memory_gb,nics_per_node\nH100,2,2,80,2\n", "pass"),
        ("device,nodes\nH100,3\n", "inconclusive"),
        ("gpus_per_node,gpus,img/s\n2,1,100\n", "pass"),
        ("gpus_per_node,gpus,img/s\n2,1,9000\n", "fail"),
        ("gpus_per_node,gpus,img/s\n4,1,100\n", "fail"),
        ("nics_per_node,matrix_tflops\n2,100\n", "pass"),
        ("nics_per_node,matrix_tflops\n3,100\n", "fail"),
        ("gpu_memory_gb,gpus,collective,busbw\n80,2,all_reduce,1\n", "pass"),
    ],
)
def test_a_contracts_order_is_checked_with_its_figures(check, contract, verdict):
    assert check({}, contract=contract)["verdict"] == check({}, "--sweep=latest")["verdict"] == verdict


@pytest.mark.parametrize(("traits", "passing"), [({"n1:1": {"crashes": True}}, 5), ({"n1": {"dead": True}}, 4)])
def test_a_fault_in_a_joint_launch_leaves_the_others_their_verdict(check, traits, passing):
    cards = [each for each in check(traits, nodes=3)["checks"] if each["test"] == "training" and each["uuid"]]
    assert sum(each["verdict"] == "pass" for each in cards) == passing


@pytest.mark.parametrize(("trait", "verdict"), [({"dead": True}, "fail"), ({"problem": "No pod"}, "inconclusive")])
def test_a_node_lost_midway_has_no_gpu_blamed_and_its_peers_are_not_retested(check, monkeypatch, trait, verdict):
    traits, rounds, run = {}, [], Rounds.run

    def lose_in_the_third(self, points, number):
        rounds.append(number)
        traits.update({"n1": trait} if number == 2 else {})
        return run(self, points, number)

    monkeypatch.setattr(Rounds, "run", lose_in_the_third)
    answer = check(traits, nodes=3, gpus=1)
    assert (answer["verdict"], rounds) == (verdict, [0, 1, 2])
    failed = {(each["host"], each["device"]) for each in answer["objections"] if each["verdict"] == "fail"}
    assert failed - {(None, None)} == ({("n1", None)} if verdict == "fail" else set())


def test_each_collective_needs_a_row_for_this_card(check):
    answer = check({}, contract="device,gpus,collective,busbw\nA100,2,alltoall,1\n,2,all_reduce,1\n")
    assert ["alltoall" in each["message"] for each in answer["objections"]] == [True]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"pcie_generation": 4, "max_pcie_generation": 4}),
        ({}, {"pcie_width": 8, "max_pcie_width": 8}),
        ({"power_limit_w": 650}, {"power_limit_w": 600}),
        ({}, {"max_clock_mhz": 1500, "top_clock_mhz": 1500}),
    ],
)
def test_a_level_that_fell_since_the_baseline_stands_until_it_is_accepted(check, before, after):
    before, after = ({"*": {"reading": each}} for each in (before, after))
    assert check(before, "sweep=old", nodes=1)["verdict"] == "pass"
    answer = check(after, "--baseline=old", "sweep=new", nodes=1)
    assert answer["verdict"] == "inconclusive" and "--baseline new" in answer["objections"][0]["message"]
    assert check(after, "--sweep=latest")["verdict"] == "inconclusive"
    assert check(after, nodes=1)["verdict"] == "pass"
    assert check(after, "--baseline=latest", nodes=1)["verdict"] == "inconclusive"
    assert check(after, "--baseline=new", nodes=1)["verdict"] == "pass"
    assert check(after, "--baseline=latest", nodes=1)["verdict"] == "pass"


def test_a_slow_network_is_named_and_can_be_accepted(check):
    traits = {"*": {"network": 0.02}}
    (objection,) = check(traits)["objections"]
    assert "scalemark fabric" in objection["message"] and "thresholds.efficiency" in objection["message"]
    assert check(traits, "thresholds.efficiency=20")["verdict"] == "pass"


def test_a_lone_gpus_baseline_comes_from_a_run(check):
    alone = {"nodes": 1, "gpus": 1}
    assert check({}, "sweep=probed", **alone)["verdict"] == "pass"
    assert "`scalemark run repeats=3`" in check({}, "--baseline=probed", **alone)["text"]
    with (fleet := Fleet(gpus=1, noise=0.003)).running():
        assert main(["run", "repeats=3", "steps=30", "sweep=trained", *fleet.words]) == 0
    assert check({}, "--baseline=trained", **alone)["verdict"] == "pass"
    assert check({"*": {"training": 0.8}}, "--baseline=trained", **alone)["verdict"] == "fail"


def test_a_smaller_node_is_missing_evidence_for_a_bandwidth_row_too(check):
    answer = check({"n1:3": {"absent": "bus"}}, contract="gpus,collective,busbw\n4,all_reduce,1\n", gpus=4)
    assert answer["verdict"] == "inconclusive" and {each["host"] for each in answer["objections"]} == {"n1"}
    assert "test it apart" in answer["text"] and "training, since the baseline has no row" in str(answer["not_checked"])


def test_a_low_bandwidth_row_hides_no_slow_pair(check):
    (objection,) = check({"n3": {"network": 0.4}}, contract=ACROSS, nodes=4)["objections"]
    assert (objection["verdict"], objection["hosts"]) == ("inconclusive", ["n2", "n3"])


@pytest.mark.parametrize(("others", "verdict"), [(0, "fail"), (1, "inconclusive")])
def test_a_crash_beside_another_process_proves_nothing(check, others, verdict):
    assert check({"n0:1": {"crashes": True, "reading": {"other_processes": others}}}, nodes=1)["verdict"] == verdict
