"""Rounds and verdicts on simulated networks."""

import itertools
import random
from dataclasses import replace

import pytest

from scalemark.errors import BadInput
from scalemark.inspection.fabric import capacity, pairing
from scalemark.inspection.fabric.judge import judge
from scalemark.inspection.fabric.ports import inventory
from scalemark.protocol.fabric import Measurement
from support.made_network import Network, node, port, timings


def confirmed(judgement):
    assert all(suspect.confirmed for suspect in judgement.suspects)
    return {(suspect.target.kind, *suspect.target.hosts) for suspect in judgement.suspects}


@pytest.mark.parametrize("size", [2, 3, 6, 7, 12])
def test_every_pair_meets_once_in_the_fewest_rounds(size):
    network = Network(size)
    network.test(every_pair=True)
    runs = [run for run in network.measurements if run.stage == "pair"]
    assert sorted(run.hosts for run in runs) == sorted(itertools.combinations(network.hosts, 2))
    assert len({run.round for run in runs}) == pairing.pair_rounds(size, True) == (size if size % 2 else size - 1)


@pytest.mark.parametrize("size", [3, 4, 5, 6])
@pytest.mark.parametrize(
    ("fault", "culprit"),
    [
        ({"nodes": {"n1": 0.6}}, ("node", "n1")),
        ({"nodes": {"n0": 0}}, ("node", "n0")),
        ({"dead": ["n1"]}, ("node", "n1")),
        ({"links": {("n0", "n2"): 0.6}}, ("link", "n0", "n2")),
        ({"links": {("n0", "n2"): 0}}, ("link", "n0", "n2")),
    ],
)
def test_a_small_cluster_names_its_one_fault(size, fault, culprit):
    judgement = Network(size, **fault).test()
    assert (judgement.verdict, confirmed(judgement), judgement.exclude) == ("fail", {culprit}, [culprit[-1]])


@pytest.mark.parametrize("names_the_dead", [True, False])
@pytest.mark.parametrize("round_", [2, 4, 6])
def test_a_node_that_dies_halfway_is_not_taken_for_a_link(round_, names_the_dead):
    judgement = Network(6, dead=["n1"], dies_in_round=round_, names_the_dead=names_the_dead).test(every_pair=True)
    assert confirmed(judgement) == {("node", "n1")}


def test_a_node_that_dies_in_the_last_launch_is_named_and_the_rest_are_crossed():
    judgement = Network(8, dead=["n1"], dies_in_round=3).test()
    assert (confirmed(judgement), judgement.missing) == ({("node", "n1")}, [])


@pytest.mark.parametrize(("size", "slow"), [(5, 3), (6, 4), (20, 12)])
def test_the_sound_nodes_may_be_a_minority(size, slow):
    nodes = {f"n{index}": 0.6 for index in range(slow)}
    assert confirmed(Network(size, nodes).test()) == {("node", host) for host in nodes}


def test_pairs_that_only_slow_each_other_are_not_blamed():
    judgement = Network(6, crowded=["n1", "n2"]).test()
    assert (judgement.verdict, judgement.suspects) == ("pass", [])
    assert confirmed(Network(6, {"n0": 0.5}, crowded=["n1", "n2"]).test()) == {("node", "n0")}
    assert Network(32, crowded=[f"n{index}" for index in range(16)]).test().suspects == []


@pytest.mark.parametrize(("across", "verdict"), [(0.75, "pass"), (0.4, "inconclusive")])
def test_a_lower_speed_between_racks_blames_no_node(across, verdict):
    judgement = Network(32, rack=8, across_racks=across).test()
    assert (judgement.verdict, judgement.suspects) == (verdict, [])


def test_noise_neither_blames_a_sound_cluster_nor_hides_a_slow_node():
    for seed in range(10):
        assert Network(5, noise=0.08, seed=seed).test().suspects == []
        assert confirmed(Network(5, {"n1": 0.4}, noise=0.08, seed=seed).test()) == {("node", "n1")}


def test_a_large_fleet_takes_six_rounds_to_name_its_slow_nodes():
    slow = {f"n{index}": 0.7 for index in random.Random(0).sample(range(300), 3)}
    network = Network(300, slow)
    judgement = network.test()
    assert confirmed(judgement) == {("node", host) for host in slow} and network.rounds == 6
    assert set(network.measurements[-1].hosts) == set(network.hosts) - set(slow)
    assert "all 43,956 pairs" in judgement.scope[-1]


def test_two_nodes_pass_only_against_their_links():
    assert Network(2, usual={}).test().verdict == "inconclusive"
    assert Network(2).test().verdict == "pass"
    judgement = Network(2, {"n0": 0}).test()
    assert (judgement.verdict, judgement.exclude, judgement.suspects[0].confirmed) == ("fail", ["n0", "n1"], False)


@pytest.mark.parametrize(
    ("links", "verdict", "words"),
    [
        (node(gbit=400), "fail", "too low on every node"),
        (node(transport="NET/Socket"), "fail", "TCP sockets"),
        (node(ports=6, gbit=400), "inconclusive", "unless PCIe"),  # some may be for storage
    ],
)
def test_a_fault_that_every_node_shares_is_seen(links, verdict, words):
    judgement = Network(4, inventory={f"n{index}": links for index in range(4)}).test()
    assert (judgement.verdict, judgement.suspects) == (verdict, [])
    assert words in str([*judgement.faults, *judgement.missing])


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (node(ports=7), "Not active: mlx5_7:1"),
        (node(gbit=50), "8 ports at 50 Gb/s"),
        (node() | {"ports": [*node()["ports"][1:], port("mlx5_0:1", 100, errors={"link_downed": 255})]}, "no higher"),
    ],
)
def test_a_bad_port_makes_its_node_a_suspicion(odd, words):
    judgement = Network(3, inventory={"n0": node(), "n1": odd, "n2": node()}).test()
    [suspect] = judgement.suspects
    assert (judgement.verdict, suspect.target.hosts, suspect.confirmed) == ("inconclusive", ("n1",), False)
    assert words in suspect.sentence()


@pytest.mark.parametrize("round_", [1, 2, 4])
def test_a_launcher_that_stops_working_blames_no_node(round_):
    network = Network(12, launcher_stops_in_round=round_)
    judgement = network.test(every_pair=True)
    assert (judgement.verdict, judgement.exclude, network.rounds) == ("inconclusive", [], round_)
    assert "Check the launcher" in judgement.missing[0].message


def test_a_network_on_which_no_pair_works_blames_no_node():
    network = Network(4, {f"n{index}": 0 for index in range(4)})
    judgement = network.test()
    assert (judgement.verdict, judgement.exclude, network.rounds) == ("fail", [], 4)
    assert judgement.faults[0].message.startswith("Every pair failed. For example, all_reduce hung.")


@pytest.mark.parametrize(("shared", "verdict"), [([], "inconclusive"), (timings(40), "fail")])
def test_a_slow_node_cannot_hide_at_a_size_of_its_own(shared, verdict):
    runs = [
        Measurement(a + b, "all_reduce", (a, b), 16, shared + timings(40, 2**35) if b == "e" else timings(100))
        for a, b in itertools.combinations("abcde", 2)
    ]
    assert judge(runs).verdict == verdict


@pytest.mark.parametrize("links", [None, capacity.parse("8x100G")])
def test_a_node_that_lost_a_gpu_is_not_its_own_reference(links):
    pairs = itertools.combinations("abcde", 2)
    runs = [Measurement(a + b, "all_reduce", (a, b), 15 if b == "e" else 16, timings(90)) for a, b in pairs]
    judgement = judge(runs, links=links)
    assert judgement.verdict == "inconclusive" and ("e",) in {gap.target.hosts for gap in judgement.missing}


def test_a_node_that_is_in_every_pair_is_compared_with_nothing():
    runs = [Measurement(host, "all_reduce", ("a", host), 16, timings(90)) for host in "bcd"]
    on_cpu = [replace(run, device="CPU") for run in runs]
    assert [gap.target.hosts for gap in judge(on_cpu).missing] == [("a",)]
    assert judge(runs, links=capacity.parse("8x100G")).verdict == "pass"


@pytest.mark.parametrize("links", ["8x400G", "16x200G", "32x100G"])
@pytest.mark.parametrize(("gpus", "gb_s"), [(32, 360), (4, 45)])
def test_a_gpu_may_have_several_nics(links, gpus, gb_s):
    run = Measurement("", "all_reduce", tuple("abcd"), gpus, [])
    assert capacity.expect(run, capacity.parse(links)).gb_s == pytest.approx(gb_s)


def test_where_the_log_names_no_port_management_ports_do_not_set_the_expected_rate():
    others = [port(f"eth{n}:1", 25) for n in range(3)] + [port(f"vf{n}:1", 200, virtual=True) for n in range(4)]
    mixed = node(ports=2, gbit=200, unused=others, used=[])
    assert capacity.of_node(mixed, Measurement("", "all_reduce", ("a", "b"), 16, [])) == capacity.Links(2, 200, 450)


def test_counters_that_rise_between_launches_are_seen():
    def reading(count):
        links = node()
        links["ports"][0]["errors"] = {"link_downed": count}
        return Measurement("", "all_reduce", ("a",), 8, [], links={"a": links})

    assert inventory([reading(3), reading(4), reading(8)])["a"]["new_errors"] == {"mlx5_0:1": {"link_downed": 5}}


def test_runs_are_compared_at_a_size_that_both_timed():
    full = timings(40, 2**24) + timings(100)
    runs = [Measurement(a + b, "all_reduce", (a, b), 16, full, device="CPU") for a, b in ["ab", "ac"]]
    for gb_s, verdict in [(40, "pass"), (20, "fail")]:
        short = Measurement("bc", "all_reduce", ("b", "c"), 16, timings(gb_s, 2**24), device="CPU")
        long = replace(short, sizes=timings(2.5 * gb_s) + timings(2.5 * gb_s, 2**34))
        assert judge([*runs, short]).verdict == judge([*runs, long]).verdict == verdict


def test_links_are_named_in_gigabits_or_by_generation():
    assert capacity.parse("8x400G") == capacity.parse("8 x NDR") == capacity.Links(8, 400, named=True)
    assert capacity.parse("200Gb/s,nvlink3") == capacity.Links(1, 200, 300, named=True)
    assert capacity.parse("nvlink=200GB/s") == capacity.parse("NVLink:200") == capacity.Links(0, 0, 200, named=True)
    for text in ("", "nvlink=0", "nvlink=200,nvlink4", "0G", "50GB/s", "0x400G", "nvlink9", "NDR,HDR"):
        with pytest.raises(BadInput, match="8x400G"):
            capacity.parse(text)
