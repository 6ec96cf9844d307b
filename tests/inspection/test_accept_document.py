"""What an acceptance tells its reader to do, and how its first page lies on paper."""

import dataclasses
import itertools
import re
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalemark.analysis.fault_table import Remedy
from scalemark.analysis.targets import FLEET, Target
from scalemark.inspection import order
from scalemark.inspection.accept import grid, output
from scalemark.inspection.accept import page as document
from scalemark.inspection.accept.actions import Step, actions, to_exclude, to_replace
from scalemark.inspection.accept.judgement import TESTS, AcceptJudgement, Cell, PartJudgement
from scalemark.inspection.judgement import Check, Judgement, Suspect
from support import browser
from support.made_acceptance import accepted, gpu, inventory, node, trained

HOSTS = ("n0", "n1", "n2", "n3")
WRONG = Suspect("soak", gpu("n2", 5), "fail", "At noon it erred. No retest.", remedy="replace", evidence="It erred.")
CABLE = Suspect("network", node("n3"), "fail", "It was slow with 3 of 3 partners.", remedy="cable")


def told(*checks):
    return [action.instruction for action in actions(accepted(*checks))]


def faulty(target, remedy, message="It is faulty.", verdict="fail"):
    return Suspect("health", target, verdict, message, remedy=remedy)


def test_each_cause_has_one_action_and_the_most_drastic_is_first():
    judgement = accepted(trained(gpu("n1", 0)), trained(gpu("n1", 1), 1), CABLE, WRONG)
    first, second, third = actions(judgement)
    assert (first.instruction, first.evidence) == ("Replace GPU 5 of n2", "It erred.")
    assert output.identity(first, judgement) == f"S/N 1654023005n2, UUID {WRONG.target.uuid}"
    assert second.instruction == "Reseat the cable of n3"
    assert third.targets == [gpu("n1", 0)] and "62.0%" in third.evidence and "95%" in third.evidence
    assert to_replace(judgement) == to_exclude(judgement) == ["n1", "n2", "n3"]
    assert "--exclude=n1,n2,n3" in output.text(judgement, None)


@pytest.mark.parametrize("remedy", get_args(Remedy))
def test_every_remedy_is_an_action_that_names_its_node(remedy):
    (instruction,) = told(faulty(gpu("n1", 2), remedy))
    assert "n1" in instruction


def test_a_hot_gpu_is_not_blamed_again_for_being_slow_or_for_slowing_its_node_and_cluster():
    slowed = [trained(gpu("n1", 2)), trained(node("n1")), trained(node(*HOSTS), subtest="scaling")]
    untested = Check("soak", node("n1"), "inconclusive", "It has no soak result.")
    assert told(*slowed, untested, faulty(gpu("n1", 2), "cooling")) == ["Check the cooling of GPU 2 of n1"]


def test_a_gpu_that_is_slow_only_beside_its_neighbours_is_not_to_be_replaced():
    (action,) = actions(accepted(dataclasses.replace(trained(node("n1")), covers=(gpu("n1", 2),))))
    assert action.step is Step.CROWDED and "GPU 2" in action.evidence


def test_a_second_visit_shows_what_the_first_found_and_asks_nothing_for_it():
    judgement = accepted(parts=[PartJudgement("Soak", 0, Judgement([WRONG]))])
    judgement.visits *= 2
    assert actions(judgement) == [] and document.page(judgement).count(WRONG.message) == 1


def test_a_lost_gpu_is_not_also_one_that_was_never_delivered():
    short = {**inventory("n1"), "gpus": inventory("n1")["gpus"][:7], "infiniband": []}
    gpus, nics = order.checks(order.Order(gpus=8, nics=8), [short])
    lost = faulty(node("n1"), "reboot")
    assert [action.checks for action in actions(accepted(gpus, nics, lost))] == [[nics], [lost]]


def test_two_causes_on_one_node_have_two_actions():
    assert len(told(CABLE, faulty(node("n3"), "host"), faulty(gpu("n3", 0), "replace"))) == 3


def test_what_is_mended_at_once_is_one_action():
    assert told(*(faulty(gpu("n1", n), "reboot") for n in range(8))) == ["Reboot n1"]
    (action,) = actions(accepted(*(faulty(node(host), "host", "ACS is on.") for host in HOSTS)))
    assert action.hosts == list(HOSTS)
    assert len(told(*(faulty(gpu("n1", n), "replace") for n in range(8)))) == 8


def test_no_card_is_to_be_replaced_when_every_card_misses_the_same_figure():
    (action,) = actions(accepted(*(trained(gpu(host, n)) for host in HOSTS for n in range(8))))
    assert action.step is Step.SHARED


def test_what_every_node_shares_replaces_none_and_a_slow_node_is_one_action():
    cards = [gpu(host, n) for host in HOSTS for n in range(8)]
    judgement = accepted(*map(trained, cards), *(trained(card, 1) for card in cards))
    assert [each.step for each in actions(judgement)] == [Step.SHARED] and to_replace(judgement) == []
    judgement = accepted(*(faulty(card, "reseat", verdict="inconclusive") for card in cards))
    assert [each.step for each in actions(judgement)] == [Step.SHARED] and to_exclude(judgement) == []
    judgement = accepted(*(trained(card, 0.6 if card.host in ("n1", "n2") else 1) for card in cards))
    assert [each.step for each in actions(judgement)] == [Step.NODE] * 2 and to_replace(judgement) == ["n1", "n2"]


@pytest.mark.parametrize("verdict", ["fail", "inconclusive"])
def test_a_slow_network_is_one_action_however_many_rates_show_it(verdict):
    (instruction,) = told(*(Check("network", FLEET, verdict, f"It gave {n} GB/s.") for n in range(4)))
    assert instruction.startswith("Find why the cluster")


def test_the_first_page_has_no_flags_and_counts_memory_as_the_vendor_does():
    message = "On 2 nodes, all_reduce gave 9 GB/s. If that is by design, give --links."
    judgement = accepted(Check("network", FLEET, "fail", message), not_checked=["n1. Add --after latest."])
    first, rest = document.page(judgement).partition('<div id="sheet">')[2].split('<div id="signature">')
    assert "gave 9 GB/s" in first and not re.search("--links|--after|all_reduce|85 GB", first)
    assert "all_reduce" in rest and "--links" in rest and "--after" in output.text(judgement, None)


@pytest.mark.parametrize(
    ("sold", "mib"), [(16, 15360), (24, 23034), (40, 40960), (48, 46068), (80, 81559), (141, 143771)]
)
def test_memory_is_shown_as_it_is_sold(sold, mib):
    assert order.sold_gb(mib * 2**20) == sold


def test_a_doubt_or_a_failure_of_a_group_replaces_no_node():
    link = Suspect("network", Target("link", ("n0", "n1")), "fail", "It is slow.")
    doubt = Suspect("probes", gpu("n2", 0), "inconclusive", "It is a little slow.")
    judgement = accepted(link, doubt, Check("network", FLEET, "fail", "NCCL used TCP."))
    assert [action.step for action in actions(judgement)] == [Step.PATH, Step.INVESTIGATE, Step.RETEST]
    assert to_replace(judgement) == [] and to_exclude(judgement) == ["n1", "n2"]


_TARGETS = [FLEET, node(*HOSTS), Target("link", ("n0", "n1")), node("n0"), node("n1"), gpu("n0", 0), gpu("n1", 0)]
_FIELDS = st.sampled_from(TESTS), st.sampled_from(_TARGETS), st.sampled_from(["fail", "inconclusive"]), st.just("No.")
_OBJECTIONS = st.one_of(
    st.builds(Check, *_FIELDS),
    st.builds(Suspect, *_FIELDS, remedy=st.sampled_from([None, *get_args(Remedy)])),
    st.builds(trained, st.sampled_from(_TARGETS)),
)


@given(st.lists(_OBJECTIONS, min_size=1, max_size=6))
def test_the_first_action_has_the_verdict_and_every_failed_node_is_in_one(checks):
    judgement = accepted(*checks)
    found = actions(judgement)
    assert found[0].verdict == judgement.verdict
    assert {host for each in found if each.verdict == "fail" for host in each.hosts} >= set(to_replace(judgement))
    assert all(each.instruction and each.evidence for each in found)


@given(st.lists(st.tuples(*[st.sampled_from(get_args(Cell))] * 2), min_size=1, max_size=40))
def test_the_grid_is_short_and_shows_no_node_with_anothers_results(results):
    cells = {f"n{n}": dict.fromkeys(TESTS, "pass") | {"health": a, "soak": b} for n, (a, b) in enumerate(results)}
    shown = grid.summary(AcceptJudgement(grid=cells))
    assert len(shown.rows) <= 8 and sum(len(row.hosts) for row in shown.rows) + shown.left_out == len(cells)
    assert all(row.cells == tuple(cells[host].values()) for row in shown.rows for host in row.hosts)
    assert any("fail" in row.cells for row in shown.rows) == any("fail" in each for each in results)


def test_users_text_stays_text_and_a_warning_appears_once():
    text = "<script>{{ 7 * 7 }}"
    judgement = accepted(WRONG, hosts=("n2", text), title=text, contract=text, notes=["It was noisy."] * 3)
    page = document.page(judgement)
    assert "<script>" not in page and "<h1>&lt;script&gt;{{ 7 * 7 }}</h1>" in page
    assert page.count("It was noisy.") == output.text(judgement, None).count("It was noisy.") == 1


def fleet(nodes, faults, verdict="fail", long=False):
    name = "gpu-worker-h100-{:03}.us-east-2.compute.internal.example.com" if long else "n{}"
    hosts = [name.format(n) for n in range(nodes)]
    said = "A 16-bit matrix product gives 412 TFLOP/s, 62% of its best peers (664). " * (3 if long else 1)
    places = itertools.islice(((host, n) for n in range(8) for host in hosts), faults)
    checks = [
        Suspect(TESTS[number % 5], gpu(*place), verdict, f"{said}Fault {number}.", remedy="reseat")
        for number, place in enumerate(places)
    ]
    unchecked = [f"reading {n}, since there is no such reading of any NVIDIA H100 80GB HBM3 here." for n in range(20)]
    title = "Delivery 2026-114 to the Northern Institute, second tranche, " * (3 if long else 0) or None
    judgement = accepted(*checks, hosts=hosts, title=title, not_checked=unchecked[: 20 if long else 2])
    return dataclasses.replace(judgement, visits=judgement.visits * (3 if long else 1))


CASES = [
    (1, 0, "pass", False),
    (4, 3, "fail", False),
    (4, 3, "inconclusive", True),
    (8, 40, "fail", True),
    (256, 0, "pass", True),
    (256, 3, "fail", False),
    (256, 40, "fail", False),
]


@pytest.fixture(scope="module")
def page():
    yield from browser.pages()


@pytest.mark.integration
@pytest.mark.parametrize(("nodes", "faults", "verdict", "long"), CASES)
def test_the_first_printed_page_has_all_that_a_signer_needs(page, nodes, faults, verdict, long):
    judgement = fleet(nodes, faults, verdict, long)
    judgement.inventories = dict(itertools.islice(judgement.inventories.items(), 4))  # the rest only take time
    page.set_content(document.page(judgement))
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate(browser.CUT_OFF) == []
    whole, first = page.inner_text("body"), page.inner_text("#sheet")
    assert all(host in whole for host in judgement.grid) and all(f"Fault {n}." in whole for n in range(faults))
    assert all(what[1:] in whole for what in judgement.not_checked)
    assert all(words in first for words in (verdict.upper(), "Soak", "H100 80GB", "eading 0", "signature"))
    shown = page.locator("#sheet .actions li").count()
    assert shown >= min(faults, 1 if long else 5) and all(
        each.target.uuid in first for each in judgement.suspects[:shown:5]
    )
    page.evaluate("document.body.replaceChildren(document.getElementById('sheet'))")
    for paper in ("A4", "Letter"):
        assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format=paper))) == 1, paper
