"""One table of faults judges every GPU and node, from made-up readings."""

import random
import subprocess
import sys

import pytest

from scalemark.analysis import faults
from scalemark.analysis.expected_readings import READINGS
from scalemark.analysis.fault_table import TABLE
from scalemark.inspection.health.judge import judge
from scalemark.inspection.judgement import Check, Judgement
from scalemark.protocol import counters
from scalemark.protocol.findings import Code
from scalemark.store.record_format import from_json, to_json
from support.made import CARD_FAULTS, H100, bus, reading, result, with_readings

DOUBTFUL = {"software-xid", "pcie-replays", "shared"}
BY_DESIGN = {"power-limit", "locked-clock"}
H100_PCIE, A100_PCIE = "NVIDIA H100 PCIe", "NVIDIA A100 80GB PCIe"
V100, DESKTOP = "Tesla V100-SXM2-16GB", {"name": "NVIDIA GeForce RTX 4090", "nvlinks": None, "nvlinks_up": None}


def node(host="a", cards=8, odd=None, **changes):
    """odd: more changes, by the card's index."""
    return [reading(host, n, **changes | (odd or {}).get(n, {})) for n in range(cards)]


def judged(*runs, buses=(), **fields):
    judgement = Judgement()
    judge([with_readings(result(**fields), run, buses) for run in runs], judgement)
    return judgement


def attempt(**given):
    return {"id": "1", "command": "check", "options": {"given": given}}


def objections(judgement):
    return {check.target.uuid or check.target.host: check.verdict for check in judgement.exceptions}


def test_a_sound_fleet_has_a_passing_check_for_each_gpu_and_node_and_judging_twice_adds_none():
    records, judgement = [with_readings(result(), node(host), [bus(host)]) for host in "ab"], Judgement()
    judge(records, judgement)
    judge([from_json(to_json(record)) for record in records], judgement)
    assert [check.target.kind for check in judgement.checks] == ["gpu"] * 16 + ["node"] * 2
    assert judgement.verdict == "pass" and not judgement.not_checked and not records[0].findings


def test_a_node_that_its_launcher_knows_by_another_name_is_one_node():
    judgement = Judgement([Check("training", faults.target_of(card), "pass", "") for card in node()])
    aliased = [card | {"host": "10.0.0.1"} for card in node(odd={4: {"lost": True}})]
    judge([with_readings(result(), node(), [bus()]), with_readings(result(), aliased, [bus("10.0.0.1")])], judgement)
    assert {check.target.host for check in judgement.checks} == {"a"} and len(judgement.checks) == 8 + 8 + 1
    assert objections(judgement) == {"GPU-a4": "fail"}


def test_every_row_for_a_known_card_has_an_example():
    against_like_cards = {"fewer-nvlinks", "no-nvlink", "nvlink-crc", "nvlink-retries", "warm"}  # in that test, below
    against_like_cards.add("pcie-slot-generation")
    assert {fault.name for fault in TABLE} - set(CARD_FAULTS) == against_like_cards


@pytest.mark.parametrize("name", CARD_FAULTS)
def test_a_fault_in_one_run_of_one_card_names_that_card_alone(name):
    dice = random.Random(name)
    hosts = "abcd"[: dice.randint(1, 4)]
    host, index = dice.choice(hosts), dice.randrange(8)
    runs = [node(each) for each in hosts] * 2
    runs.insert(dice.randrange(len(runs) + 1), node(host, odd={index: CARD_FAULTS[name]}))
    (check,) = judged(*runs).exceptions
    assert (check.target.host, check.target.device, check.target.uuid) == (host, index, f"GPU-{host}{index}")
    assert check.verdict == ("inconclusive" if name in DOUBTFUL else "fail")
    if name in ("shared", "software-xid"):
        assert not judged(*runs).suspects
    else:
        assert check.details["faults"] == [name]


@pytest.mark.parametrize("name", CARD_FAULTS)
def test_what_every_card_has_passes_only_if_it_can_be_by_design(name):
    judgement = judged(node(**CARD_FAULTS[name]))
    doubtful = name in {*DOUBTFUL, "pcie-generation", "nvlinks-down", "pcie-slot", "pcie-width"}
    assert judgement.verdict == ("pass" if name in BY_DESIGN else "inconclusive" if doubtful else "fail")
    undisturbed = {*BY_DESIGN, "pcie-width", "pcie-slot", "pcie-generation", "nvlinks-down", "pcie-replays"}
    assert faults.is_disturbed(with_readings(result(), node(**CARD_FAULTS[name]))) == (name not in undisturbed)


def test_a_clock_that_the_site_locks_passes_though_one_card_runs_under_it_at_its_power_cap():
    capped = node(top_clock_mhz=1200, odd={3: {"top_clock_mhz": 1050}})
    assert judged(node(**CARD_FAULTS["locked-clock"]), capped).verdict == "pass"


def test_the_most_drastic_remedy_is_given():
    (suspect,) = judged([reading(pending_repair=True, failed_remap=True, uncorrected_ecc=3)]).suspects
    assert suspect.details["remedy"] == "replace" and len(suspect.details["faults"]) == 3


@pytest.mark.parametrize(
    "fleet",
    [
        node(name=H100_PCIE, nvlinks_up=12),
        node(name=A100_PCIE, nvlinks=12, nvlinks_up=0),
        node(cards=3, name=A100_PCIE, nvlinks=12, nvlinks_up=12, odd={2: {"nvlinks_up": 0}}),
        node(cards=3, name=A100_PCIE, nvlinks=12, nvlinks_up=12, odd={2: {"nvlinks_up": None}}),
        node(cards=4, name=V100, nvlinks=6, nvlinks_up=4),
        node(cards=4, name=V100, nvlinks=6, nvlinks_up=4, odd={2: {"nvlinks_up": 5}, 3: {"nvlinks_up": 5}}),
        node(name="NVIDIA H800", nvlinks_up=8),
        node(name="A card of next year", nvlinks_up=12),
        node() + node("b", 1, gpus_on_node=1, nvlinks_up=0),
        node(cards=4, name="NVIDIA GB200", pcie_width=1, pcie_generation=1),
        [card for host in "ab" for card in node(host, name=H100_PCIE, nvlinks_up=12, odd={3: {"pcie_width": 8}})],
        node(pcie_width=8, max_pcie_width=8) + node("b", pcie_width=8, max_pcie_width=8),
        node(name=A100_PCIE, nvlinks=12, nvlinks_up=0, pcie_width=8),
        node(name=H100_PCIE, nvlinks_up=12)
        + node("b", name=H100_PCIE, nvlinks_up=12, pcie_generation=4, max_pcie_generation=4),
        node(odd={n: {"power_limit_w": 750} for n in range(7)}),
        node(odd={0: {"top_clock_mhz": 1500}}),  # at its power cap
        node(odd={0: {"new_errors": {"nvlink_retrains": 1, "pcie_replays": 3, "corrected_ecc": 2}}}),
        node(odd={0: {"xids": {"121": 1, "106": 1}}}),
        node() + node("b", name=H100_PCIE, nvlinks_up=0, power_limit_w=350, default_power_limit_w=350),
    ],
)
def test_an_unusual_design_passes(fleet):
    assert not [check for check in judged(fleet).exceptions if check.target.kind == "gpu"]


@pytest.mark.parametrize(
    ("fleet", "expected"),
    [
        (node(power_limit_w=500, odd={3: {"power_limit_w": 300}}), {"GPU-a3": "fail"}),
        (node(cards=2, odd={1: {"pcie_width": 8}}), {"GPU-a1": "inconclusive"}),
        (node(name="NVIDIA B200", odd={6: {"nvlinks_up": 0}}), {"GPU-a6": "fail"}),
        (node(name=H100_PCIE, nvlinks_up=12, odd={1: {"nvlinks_up": 8}}), {"GPU-a1": "fail"}),
        (node(seconds=7200, odd={1: {"new_errors": {"pcie_replays": 600}}}), {"GPU-a1": "inconclusive"}),
        (node(seconds=7200, odd={1: {"new_errors": {"nvlink_crc_errors": 9000}}}), {"GPU-a1": "inconclusive"}),
        (node(seconds=30, odd={1: {"new_errors": {"nvlink_crc_errors": 9000}}}), {"GPU-a1": "fail"}),
        (node(name=V100, nvlinks=6, nvlinks_up=6, odd={1: {"nvlinks_up": 5}}), {"GPU-a1": "fail"}),
        (node(cards=4, **DESKTOP, odd={3: {"pcie_width": 8}}), {"GPU-a3": "inconclusive"}),
        (node(cards=1, **DESKTOP, throttle_shares={"software-thermal": 90}), {"GPU-a0": "inconclusive"}),
        (node(cards=1, **DESKTOP, throttle_shares={"hardware-thermal": 90}), {"GPU-a0": "fail"}),
        (node(odd={1: {"xids": {"8": 1, "69": 1}}}), {"GPU-a1": "inconclusive"}),
        (
            node(odd={0: {"xids": {"149": 1}, "recovery_action": 1}, 1: {"xids": {"145": 1, "45": 4}}}),
            {"GPU-a0": "fail", "GPU-a1": "inconclusive"},
        ),
        (node(name="A card of next year", odd={1: {"nvlinks_up": 17}}), {"GPU-a1": "fail"}),
        (node(name="A card of next year", odd={1: {"nvlinks_up": 0}}), {"GPU-a1": "inconclusive"}),
        (
            node(odd={0: {"lost": True}, 1: {"new_errors": {"nvlinks_down": 2}, "xids": {"74": 1}}}),
            {"GPU-a0": "fail", "GPU-a1": "inconclusive"},
        ),
    ],
)
def test_a_card_is_judged_against_like_cards(fleet, expected):
    assert objections(judged(fleet)) == expected


@pytest.mark.parametrize("key", ["throttle_shares", "power_limit_w", "pcie_width", "nvlinks_up", "xids"])
def test_a_reading_that_one_card_lacks_prevents_a_pass_and_one_that_all_lack_is_listed(key):
    assert objections(judged(node(odd={2: {key: None}}))) == {"GPU-a2": "inconclusive"}
    everywhere = judged(node(**{key: None}))
    assert everywhere.verdict == "pass" and sum(label in everywhere.not_checked[0] for label in READINGS) == 1


def test_a_node_with_an_older_driver_passes_without_its_recovery_action():
    judgement = judged(node() + node("b", recovery_action=None))
    assert judgement.verdict == "pass" and "recovery action" in judgement.not_checked[0]
    assert objections(judged(node(odd={2: {"recovery_action": None}}))) == {"GPU-a2": "inconclusive"}


def test_cards_with_no_nvml_pass_with_their_health_not_checked():
    judgement = judged([{"host": "a", "index": n, "uuid": None, "name": "AMD Instinct MI300X"} for n in range(8)])
    assert (judgement.verdict, len(judgement.checks)) == ("pass", 9)
    assert judgement.not_checked[0].startswith("GPU health")
    assert "No fault was found." not in {check.message for check in judgement.checks}


@pytest.mark.parametrize("answered", [{"attempt": attempt(has_nvml=True)}, {"buses": [bus(cards=1)]}])
@pytest.mark.parametrize(("name", "expected"), [(H100[0], "inconclusive"), (f"{H100[0]} MIG 1g.10gb", "pass")])
def test_a_whole_card_with_no_reading_does_not_pass_where_nvml_answers(answered, name, expected):
    assert judged([{"host": "a", "index": 0, "uuid": "GPU-a0", "name": name}], **answered).verdict == expected


@pytest.mark.parametrize(
    ("changes", "chose", "expected"),
    [
        ({"usable": 7}, False, "inconclusive"),
        ({"usable": 7, "lost": 1}, False, "fail"),
        ({"usable": 7, "lost": 1}, True, "pass"),
        ({"usable": 7}, True, "pass"),
        ({"usable": 7, "given": 7}, False, "pass"),
        ({"usable": 7, "given": 7, "on_bus": 7}, False, "inconclusive"),
    ],
)
def test_seven_cards_of_eight_pass_only_if_the_job_was_given_seven(changes, chose, expected):
    cards, buses, devices = node(cards=7), [bus(**changes)], {"devices": list(range(7))}
    assert judged(cards, buses=buses, attempt=attempt(chose_cards=chose), settings=devices).verdict == expected
    assert judged(cards, buses=buses, settings=devices if chose else {}).verdict == expected  # a plain sweep


def test_a_node_with_fewer_cards_than_its_peers_passes_only_if_the_rest_are_on_its_bus():
    fleet = node(cards=4) + node("b", 3)
    assert objections(judged(fleet)) == {"b": "inconclusive"}
    assert objections(judged(fleet, buses=[bus("a", 4), bus("b", 3)])) == {"b": "inconclusive"}
    assert objections(judged(fleet, buses=[bus("a", 4), bus("b", 4, given=3, usable=3)])) == {}


@pytest.mark.parametrize("code", [*faults.FAULTS, Code.POWER_LIMIT, Code.PCIE_NARROW, Code.GPU_SHARED])
def test_a_record_with_no_readings_is_judged_by_its_findings(code):
    ranks = [{"host": "a", "uuid": f"GPU-{n}"} for n in (1, 10, 11, 12)]
    record = result(4, ranks=ranks, findings=[code.finding(evidence={"GPU 0 on a (GPU-1)": "so"})])
    judge([record], judgement := Judgement())
    assert objections(judgement) == {"GPU-1": "inconclusive" if code is Code.GPU_SHARED else "fail"}


def test_a_record_with_no_readings_hides_no_other_records_fault():
    bare = result(8, device=H100[0], ranks=[{"host": "a", "uuid": f"GPU-a{n}"} for n in range(8)])
    read = with_readings(result(), node(odd={1: {"power_limit_w": 400}, 2: {"pcie_width": None}}))
    judge([bare, read], judgement := Judgement())
    assert objections(judgement) == {"GPU-a1": "fail", "GPU-a2": "inconclusive"}


def test_an_old_records_inventory_tells_a_lower_cap_from_the_sites():
    limits = {f"GPU-{n}": watts for n, watts in enumerate([500, 500, 500, 300])}
    gpus = [{"uuid": uuid, "power_limit_w": watts, "default_power_limit_w": 700} for uuid, watts in limits.items()]
    ranks, system = [{"host": "a", "uuid": uuid} for uuid in limits], {"nodes": [{"host": "a", "gpus": gpus}]}
    judge([result(4, ranks=ranks, system=system, findings=[Code.POWER_LIMIT.finding()])], judgement := Judgement())
    assert objections(judgement) == {"GPU-3": "fail"}


def test_a_crashed_run_with_no_readings_fails_the_card_that_its_finding_names():
    finding = Code.GPU_LOST.finding(evidence={"GPU 1 on a (GPU-1)": "reported by NVML"})
    record = result(2, None, status="failed", system={"uuids": ["GPU-0", "GPU-1"]}, findings=[finding])
    judge([record], judgement := Judgement())
    assert objections(judgement) == {"GPU-1": "fail"}


def test_each_narrow_counter_can_reach_its_limit_and_shows_when_it_is_stuck():
    full = {"local_link_integrity_errors": 15, "link_downed": 255, "link_error_recovery": 255, "symbol_error": 65535}
    assert counters.excessive(full, 10, 500) == full and set(counters.saturated(full)) == set(full)
    assert not counters.saturated({"symbol_error": 255, "port_xmit_discards": 65535})
    assert not counters.excessive({"symbol_error": 1, "rx_drops": 10**6, "link_downed": 0}, 0, 0)


def test_the_table_needs_no_heavy_import():
    code = "import sys, scalemark.inspection.health.judge, scalemark.system.readings; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "numpy", "pandas", "pydantic", "hydra", "mlflow"} & set(loaded)


@pytest.mark.parametrize(
    "link",
    [
        {"pcie_width": 1, "max_pcie_width": 1},
        {"pcie_width": 2},
        {"pcie_width": 4},
        {"pcie_width": 4, "max_pcie_width": 4},
        {"pcie_generation": 1, "max_pcie_generation": 1},
    ],
)
def test_a_link_that_no_design_has_passes_on_no_card_though_all_share_it(link):
    assert objections(judged(node(cards=1, **link))) == {"GPU-a0": "inconclusive"}
    assert list(objections(judged(node(**link) + node("b", **link))).values()) == ["inconclusive"] * 16


@pytest.mark.parametrize("model", [DESKTOP, {"name": A100_PCIE, "nvlinks_up": 0}])
def test_a_plug_in_cards_slot_is_a_design_unless_like_nodes_differ(model):
    uneven = node(cards=3, **model, odd={2: {"pcie_width": 8, "max_pcie_width": 8}})
    assert not objections(judged(uneven))
    assert objections(judged(uneven + node("b", 3, **model))) == {"GPU-a2": "inconclusive"}


@pytest.mark.parametrize("link", [{"pcie_width": 8}, {"pcie_width": 4, "max_pcie_width": 4}])
def test_a_boards_narrow_slot_is_no_design_though_every_node_has_it(link):
    fleet = node(odd={1: link}) + node("b", odd={1: link})
    assert objections(judged(fleet)) == {"GPU-a1": "inconclusive", "GPU-b1": "inconclusive"}


def test_a_card_that_is_gone_or_cut_off_takes_its_neighbours_links_down_and_they_are_not_blamed():
    sound, neighbours = node("b", 4) + node("c", 4), {f"GPU-a{n}": "inconclusive" for n in range(3)}
    assert objections(judged(node("a", 3, nvlinks_up=12) + sound)) == neighbours | {"a": "inconclusive"}
    cut_off = judged(node("a", 4, nvlinks_up=12, odd={3: {"nvlinks_up": 0}}) + sound)
    assert objections(cut_off) == neighbours | {"GPU-a3": "fail"} and len(cut_off.suspects) == 1
    for up in 0, 12:
        assert list(objections(judged(node("a", 4, nvlinks_up=up) + sound)).values()) == ["fail"] * 4


def test_a_power_cap_that_all_cards_share_passes_and_is_stated():
    judgement = judged(node(power_limit_w=500))
    assert judgement.verdict == "pass"
    assert judgement.notes == [f"On 8 x {reading()['name']}, a power limit of 500 W of 700 may lower the speed."]


def test_a_board_in_an_older_slot_than_its_peers_is_no_pass():
    old = {"pcie_generation": 4, "max_pcie_generation": 4}
    assert list(objections(judged(node(odd={2: old}))).values()) == ["inconclusive"]
    assert list(objections(judged(node() + node("b", **old) + node("c", **old))).values()) == ["inconclusive"] * 16
    assert not objections(judged(node(**old) + node("b", **old)))


def test_a_reboot_that_a_lost_gpu_explains_blames_only_that_gpu():
    (suspect,) = judged(node(recovery_action=2, odd={1: {"lost": True}})).suspects
    assert suspect.target.device == 1
    assert len(judged(node(recovery_action=2) + node("b", odd={1: {"lost": True}})).suspects) == 9
