"""The probes' verdicts, on made-up records."""

import dataclasses
import random

import pytest
import torch

from scalemark.driver.launch.allocation import Allocation
from scalemark.driver.launch.watch import Failure
from scalemark.driver.plan import points
from scalemark.inspection import collectives
from scalemark.inspection.judgement import Judgement
from scalemark.inspection.probe import judge, readings, tables
from scalemark.inspection.probe.plan import ProbePlan
from scalemark.inspection.skeleton import Options
from scalemark.worker.loop import Progress
from scalemark.worker.pytorch import microbenchmarks
from support import made
from support.made_probes import A100_PCIE, BOARDS, GB200, H100, H800, MI300X, Board, node, record

TESTS = {"tflops": "matrix", "memory": "memory", "copy": "host-copy", "peer": "nvlink", "allreduce": "nvlink"}


def found(records):
    """What did not pass, as {(test, target): verdict}."""
    checks = judge.checks(records)
    assert checks
    return {(check.test, check.target.name): check.verdict for check in checks if check.verdict != "pass"}


def verdict(records):
    return Judgement(judge.checks(records)).verdict


def slow(figure, share, gpu=None):
    return lambda name, *gpus: share if name == figure and (gpu is None or gpu in gpus) else 1


@pytest.mark.parametrize("board", BOARDS, ids=lambda board: board.name)
def test_a_healthy_fleet_passes_each_test_on_each_gpu_and_node(board):
    rng = random.Random(0)

    def noise(figure, *_):
        return rng.gauss(1, 0.01) * (rng.uniform(0.93, 1) if figure == "tflops" else 1)

    checks = judge.checks([each for host in "abc" for each in node(host, board, share=noise)])
    assert {check.verdict for check in checks} == {"pass"}
    assert len({(check.test, check.target) for check in checks}) == len(checks) == 3 * (3 * 8 + 1)


def test_any_one_slow_part_is_named_and_nothing_else():
    rng = random.Random(1)
    for _ in range(40):
        board, figure = rng.choice(BOARDS[:4]), rng.choice(list(TESTS))
        gpu = None if figure == "allreduce" else rng.randrange(4)
        records = node("a", board, 4) + node("b", board, 4, share=slow(figure, rng.uniform(0.05, 0.55), gpu))
        assert found(records) == {(TESTS[figure], "node b" if gpu is None else f"GPU {gpu} on b"): "fail"}


@pytest.mark.parametrize(
    ("figure", "share", "expected"),
    [
        ("tflops", 0.85, "pass"),  # 20% under the best burst, and 5% more
        ("tflops", 0.7, "inconclusive"),
        ("tflops", 0.3, "fail"),
        ("memory", 0.8, "pass"),
        ("memory", 0.7, "inconclusive"),
        ("memory", 0.5, "fail"),
        ("copy", 14.2 / 53, "inconclusive"),  # a host whose PCIe switches have a Gen4 x8 uplink
        ("copy", 3 / 53, "fail"),
        ("peer", 0.5, "fail"),
        ("allreduce", 367 / 479, "pass"),  # no reduction in the switch
        ("allreduce", 230 / 479, "inconclusive"),
        ("allreduce", 0.3, "fail"),
    ],
)
def test_cards_that_are_all_alike_are_held_to_the_floor(figure, share, expected):
    assert verdict(node(share=slow(figure, share))) == expected


def test_a_card_above_its_floor_but_well_behind_its_peers_does_not_pass():
    assert found(node(share=slow("tflops", 0.82, 3))) == {("matrix", "GPU 3 on a"): "inconclusive"}


def test_a_site_wide_power_cap_is_never_blamed_and_a_severe_one_never_passes():
    def capped(watts, share):
        return node(share=slow("tflops", share), card=lambda _: {"power_limit_w": watts, "default_power_limit_w": 700})

    assert (verdict(capped(400, 0.68)), verdict(capped(200, 0.3))) == ("pass", "inconclusive")


def test_the_slot_sets_the_floor_of_a_host_copy():
    def slots(share, gpu=None, **reported):
        return node(share=slow("copy", share, gpu), card=lambda index: reported if gpu in (None, index) else {})

    assert not found(slots(0.5, pcie_width=8, max_pcie_width=8))
    assert verdict(slots(0.5, pcie_width=8)) == "inconclusive"  # a board's link at half its width
    assert not found(node(board=A100_PCIE, share=slow("copy", 0.5), card=lambda _: {"pcie_width": 8}))
    assert not found(slots(0.5, max_pcie_generation=4))
    assert not found(slots(0.5, 2, pcie_width=8, max_pcie_width=8))
    assert found(slots(0.5, 2, pcie_width=8)) == {("host-copy", "GPU 2 on a"): "fail"}
    assert verdict(slots(0.12, pcie_width=2)) == "fail"
    assert verdict(node(board=A100_PCIE, share=slow("copy", 0.12), card=lambda _: {"pcie_width": 2})) == "inconclusive"
    assert verdict(node(board=GB200, gpus=4, share=slow("copy", 0.2), card=lambda _: {"pcie_width": 1})) != "pass"


def test_a_copy_from_another_sockets_memory_blames_no_card():
    records = node(share=slow("copy", 0.3, 7))
    records[0].probe["ranks"][7]["far_from_memory"] = True
    assert found(records) == {("host-copy", "GPU 7 on a"): "inconclusive"}


@pytest.mark.parametrize("board", [H100, H800], ids=["H100", "H800"])
def test_an_sxm_node_with_no_nvlink_fails(board):
    over_pcie = dataclasses.replace(board, peer=45, allreduce=25, path="PIX")
    assert found(node(board=over_pcie)) == {("nvlink", "node a"): "fail"}


@pytest.mark.parametrize(("path", "share"), [("SYS", 0.1), ("NV6", 1 / 3)])
def test_a_gpu_that_has_lost_links_is_named(path, share):
    records = node(
        share=lambda name, *gpus: share if name == "allreduce" or (name == "peer" and 5 in gpus) else 1,
        path=lambda a, b: path if 5 in (a, b) else "NV18",
    )
    assert found(records) == {("nvlink", "GPU 5 on a"): "fail"}


def test_unusual_but_sound_links_pass():
    four_way = dataclasses.replace(H100, peer=125, allreduce=330, path="NV6")
    assert not found(node(board=four_way, gpus=4))
    assert not found(node(board=dataclasses.replace(four_way, allreduce=115), gpus=2))  # half of such a node

    def bridged(a, b):
        return "NV12" if a // 2 == b // 2 else "SYS"

    def of_pairs(name, *gpus):
        return 14 if name == "peer" and bridged(*gpus) == "NV12" else 1

    assert not found(node(board=A100_PCIE, gpus=4, path=bridged, share=of_pairs))

    def cube(a, b):
        return {1: "NV1", 2: "NV1", 3: "NV2", 4: "NV2"}.get(a ^ b, "SYS")

    v100 = Board("Tesla V100-SXM2-32GB", 95, 790, 12, 1, 125, None, 3)
    rates = {"NV1": 24, "NV2": 48, "SYS": 9}
    assert not found(node(board=v100, path=cube, share=lambda name, *gpus: rates[cube(*gpus)] if name == "peer" else 1))


def test_an_unknown_card_has_floors_from_nvml_and_passes_only_with_a_profiles_figure():
    board, memory = (
        Board("NVIDIA A10M", 62, 480, 24, 0, 0, None, 4),
        {"max_memory_clock_mhz": 6251, "memory_bus_width": 384},
    )

    def one(share=1, **own):
        return node(board=board, gpus=1, share=slow("memory", share), card=lambda _: memory | {"own": own})

    assert found(one()) == {("matrix", "GPU 0 on a"): "inconclusive"}
    assert not found(one(healthy={"fp16": 64})) and not found(one(peak_tflops={"fp16": 70}))
    assert found(one(0.5, healthy={"fp16": 64})) == {("memory", "GPU 0 on a"): "fail"}
    assert [verdict(one(peak_tflops={"fp16": peak})) for peak in (150, 250)] == ["inconclusive", "fail"]


def test_with_another_absolute_figure_an_unknown_card_is_judged_by_its_peers():
    records = node(board=dataclasses.replace(A100_PCIE, name="NVIDIA X1"), share=slow("tflops", 0.5, 2))
    checks = [check for check in judge.checks(records, needs_floor=False) if check.verdict != "pass"]
    assert [(check.test, check.target.device, check.verdict) for check in checks] == [("matrix", 2, "fail")]


def test_an_unknown_cards_nvlinks_pass_only_against_a_profiles_figures():
    def links(**healthy):
        board = dataclasses.replace(H100, name="NVIDIA X1")
        return found(node(board=board, card=lambda _: {"own": {"healthy": healthy}})).get(("nvlink", "node a"))

    assert [links(), links(peer=380, allreduce=400), links(peer=800, allreduce=400)] == ["inconclusive", None, "fail"]


def test_a_partitioned_amd_card_is_not_blamed_but_one_slow_card_is():
    assert verdict(node(board=MI300X, share=slow("tflops", 1 / 8))) == "inconclusive"
    assert found(node(board=MI300X, share=slow("tflops", 0.5, 1))) == {("matrix", "GPU 1 on a"): "fail"}


def test_a_mig_slice_has_no_floor():
    piece = dataclasses.replace(H100, name=f"{H100.name} MIG 1g.10gb", tflops=90, memory=350)
    assert set(found(node(board=piece, gpus=1)).values()) == {"inconclusive"}


def test_missing_or_disturbed_evidence_neither_passes_nor_blames():
    own, pairs = node()
    assert found([own]) == found([pairs]) == {("nvlink", "node a"): "inconclusive"}
    del pairs.probe["ranks"][0]["pairs"][-1]
    assert verdict([own, pairs]) == verdict(node(share=slow("tflops", float("nan"), 1))) == "inconclusive"
    own, pairs = node(gpus=2, share=slow("tflops", 0.4, 1))
    shared = made.with_readings(own, [made.reading("a", 0), made.reading("a", 1, processes=[1, 2], other_processes=1)])
    doubted = [(test, "GPU 1 on a") for test in ("matrix", "memory", "host-copy")] + [("nvlink", "node a")]
    assert found([shared, pairs]) == dict.fromkeys(doubted, "inconclusive")


def test_only_a_retest_clears_a_slow_figure():
    first = node(gpus=2, share=slow("tflops", 0.5, 0))
    assert verdict(first + node(gpus=1)) == "fail"
    (check,) = [c for c in judge.checks(first + node(gpus=1, repeat=1)) if (c.test, c.target.device) == ("matrix", 0)]
    assert check.verdict == "pass" and "350 TFLOP/s" in check.message and "700 TFLOP/s" in check.message


def test_wrong_data_and_a_hang_fail_the_node():
    own, pairs = node()
    pairs.probe["ranks"][0]["pairs"][3]["correct"] = False
    assert found([own, pairs]) == {("p2p", "node a"): "fail"}
    assert verdict([record("node", "a", [], H100.name, status="timeout", reason="No answer.")]) == "fail"


def test_a_record_of_an_earlier_format_is_judged_by_its_figures():
    rank = {"host": "a", "device": "GPU 0 on a", "index": 0, "uuid": "GPU-0", "infiniband": []}
    rank |= {"tflops": 320, "peak_tflops": 989.5, "memory_gb_s": 2900, "peak_memory_gb_s": 3350}
    assert found([record("rates", "a", [rank], H100.name)]) == {("matrix", "GPU 0 on a"): "fail"}


def test_a_collective_between_nodes_of_gpus_has_no_floor():
    ranks = [rank for host in "ab" for rank in node(host)[0].probe["ranks"]]
    ranks = [{key: rank[key] for key in ("host", "card", "sizes", "paths")} for rank in ranks]
    across = record("all_reduce", "a", ranks, H100.name, spec={"gpus": 16, "nodes": 2})
    assert judge.judge([across], {"probes": ["allreduce"], "skipped": {}}).verdict == "inconclusive"


def test_by_default_each_node_of_a_cluster_is_probed_by_itself(monkeypatch, tmp_path):
    cluster = made.machine(*[made.H100] * 2, allocation=Allocation("slurm", ("a", "b")))
    monkeypatch.setattr(points, "probe", lambda *_, **__: cluster)
    options, launched = Options(["launcher=slurm", "tracking=offline", f"store={tmp_path}"]), []

    def dead(base, point, request, show):
        launched.append((request["name"], *point.system["hosts"]))
        hosts = point.system["hosts"] * point.spec.gpus
        return collectives.Launched([{}] * len(hosts), hosts, Failure("It died"), reason="It died.")

    monkeypatch.setattr(collectives, "launch", dead)
    plan = ProbePlan(options, (), None)
    with plan.runner.running("probe again"):
        plan.run()
    assert sorted(launched) == [(name, host) for name in ("allreduce", "copy", "p2p", "rates") for host in "ab"]
    stored = plan.runner.store.load(plan.runner.store.ids())
    failed = {check.target.name for check in judge.judge(stored, plan.runner.attempt["options"]).faults}
    assert failed == {"node a", "node b"}
    assert [row.at_once for row in ProbePlan(options, ["allreduce"], None).rows()] == [1]


def test_a_diagnosis_takes_its_cause_from_the_same_rule():
    def causes(share):
        result = readings.result_of(node(gpus=2, share=slow("memory", share, 1))[0])
        return [(each["code"], each["cause"], each["device"]) for each in judge.symptoms(result)]

    assert causes(1) == []
    assert causes(0.7) == [("below-profile", None, "GPU 1 on a (GPU-a1)")]
    assert causes(0.4) == [("below-profile", "slow-device", "GPU 1 on a (GPU-a1)")]


def test_sockets_beside_an_rdma_port_are_a_finding():
    def codes(ports):
        ranks = [{"host": "a", "transports": ["NET/Socket"], "infiniband": ports}]
        return [each["code"] for each in judge.symptoms({"probe": "allreduce", "status": "ok", "ranks": ranks})]

    assert (codes([]), codes(["mlx5_0:1"])) == ([], ["nccl-sockets"])


def test_the_matrix_shows_each_pair_beside_its_link():
    pairs = microbenchmarks.peer_to_peer([torch.device("cpu")] * 3, Progress(), size=2**12)
    assert len(pairs) == 6 and all(pair["correct"] and pair["gb_s"] > 0 for pair in pairs)
    ranks = [{"host": "a", "pairs": [pair | {"link": "NV4", "gb_s": 90} for pair in pairs]}]
    assert "90 NV4*" in tables.figures({"probe": "p2p", "ranks": ranks})


def test_slots_that_share_an_uplink_are_not_blamed_and_pass_with_their_figure():
    def fleet(hosts, own=None, odd=0.5):
        def one(host):
            shares = [odd if host == "a" else 0.5, 0.5, 1, 1]
            return node(
                host,
                A100_PCIE,
                4,
                share=lambda name, *gpus: shares[gpus[0]] if name == "copy" else 1,
                card=lambda _: {"own": {"healthy": own or {}}},
            )

        return [each for host in hosts for each in one(host)]

    for hosts in "a", "abc":
        assert verdict(fleet(hosts)) == "inconclusive"
        assert not found(fleet(hosts, {"host_copy": 12}))
    assert found(fleet("abc", {"host_copy": 5}, odd=0.25)) == {("host-copy", "GPU 0 on a"): "fail"}


@pytest.mark.parametrize("figure", ["to_device_gb_s", "to_host_gb_s"])
def test_one_direction_of_a_host_copy_is_no_pass(figure):
    records = node()
    del records[0].probe["ranks"][3][figure]
    assert found(records) == {("host-copy", "GPU 3 on a"): "inconclusive"}


def test_some_of_the_pairs_are_no_pass_even_if_the_probe_lists_no_cards():
    records = node()
    (copies,) = records[1].probe["ranks"]
    del copies["uuids"], copies["pairs"][5]
    assert found(records) == {("nvlink", "node a"): "inconclusive"}


@pytest.mark.parametrize("lanes", [4, 8])
def test_a_desktop_cards_copy_need_only_fit_its_link(lanes):
    def copies(share):
        board = Board("NVIDIA GeForce RTX 4090", 160, 920, 24, 11, 4, "NODE", 4)
        records = node("a", board, 3, share=slow("copy", share, 1), card=lambda n: {"pcie_width": [16, lanes, 16][n]})
        return found(records)

    assert not copies(lanes / 16)
    assert copies(lanes / 32) == {("host-copy", "GPU 1 on a"): "inconclusive"}


def test_a_slow_majority_above_its_floor_does_not_hide_behind_itself():
    records = node("a", gpus=2) + [each for host in "bcdef" for each in node(host, gpus=2, share=slow("tflops", 0.8))]
    assert found(records) == {("matrix", f"GPU {n} on {host}"): "inconclusive" for host in "bcdef" for n in (0, 1)}


def test_a_node_whose_copies_are_all_halved_is_not_blamed_and_passes_with_its_figure():
    def fleet(gpu=None, **own):
        def one(host, share):
            return node(host, A100_PCIE, 4, share=slow("copy", share, gpu), card=lambda _: {"own": {"healthy": own}})

        return one("a", 1) + one("b", 1) + one("c", 0.5)

    assert (verdict(fleet()), verdict(fleet(host_copy=12))) == ("inconclusive", "pass")
    assert found(fleet(1, host_copy=12)) == {("host-copy", "GPU 1 on c"): "fail"}
