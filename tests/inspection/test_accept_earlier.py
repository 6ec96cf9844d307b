"""What clears a failure of an earlier visit, and what does not."""

from dataclasses import replace

import pytest

from scalemark.analysis.targets import FLEET, Target
from scalemark.inspection.accept import earlier
from scalemark.inspection.accept.judgement import TESTS
from scalemark.inspection.judgement import Check, Suspect
from support.made_acceptance import gpu, node

CARD = gpu("n1", 1)
WRONG = Suspect("soak", CARD, "fail", "It erred.", subtest="corruption", remedy="replace")
SLOW = Check("soak", CARD, "fail", "It slowed.")
HOT = Check("health", CARD, "fail", "It overheated in the soak.")
CROWDED = Check("training", node("n1"), "fail", "It is slow under load.")
LINK = Check("network", Target("link", ("n0", "n1")), "fail", "It is slow.")
FABRIC = Check("network", FLEET, "fail", "It is slow everywhere.")
NEW_CARD, MOVED = {CARD: replace(CARD, uuid="GPU-new")}, {CARD: replace(CARD, hosts=("n2",))}


def visit(*failed, hosts=("n0", "n1", "n2"), gpus=2, soak=1000, swaps=None):
    cards = [card for host in hosts for n in range(2) if (card := (swaps or {}).get(gpu(host, n), gpu(host, n)))]
    passed = [Check(test, card, "pass", "") for test in TESTS for card in cards if card.device < gpus]
    by_uuid = {card.uuid: card for card in cards}
    return earlier.Reach(1, list(hosts), by_uuid, gpus, soak, [*failed, *passed], [WRONG, SLOW, HOT])


@pytest.mark.parametrize(
    ("failure", "change", "verdict"),
    [
        (WRONG, {}, "fail"),
        (WRONG, {"swaps": MOVED}, "fail"),
        (WRONG, {"swaps": NEW_CARD, "soak": 200}, None),
        (WRONG, {"swaps": NEW_CARD, "gpus": 1}, "inconclusive"),
        (WRONG, {"swaps": {CARD: None}}, "inconclusive"),
        (WRONG, {"hosts": ("n0", "n2")}, "inconclusive"),
        (WRONG, {"hosts": ("n0", "n2", "n3")}, None),
        (SLOW, {"soak": 800}, None),
        (SLOW, {"soak": 200}, "inconclusive"),
        (HOT, {"soak": 200}, "inconclusive"),
        (SLOW, {"gpus": 1}, "inconclusive"),
        (CROWDED, {"soak": 200}, None),
        (CROWDED, {"gpus": 1}, "inconclusive"),
        (LINK, {}, None),
        (LINK, {"hosts": ("n1", "n2")}, "inconclusive"),
        (LINK, {"hosts": ("n1", "n2", "n3")}, None),
        (FABRIC, {}, None),
        (FABRIC, {"hosts": ("n0", "n1")}, "inconclusive"),
    ],
)
def test_a_failure_stands_until_it_is_measured_sound_or_replaced(failure, change, verdict):
    standing = earlier.standing(earlier.failures(visit(failure)), visit(**change))
    assert [check.verdict for _, check in standing] == [verdict] * bool(verdict)


SPARE = {"hosts": ("n0", "n2", "n3")}


@pytest.mark.parametrize(
    ("failure", "changes", "verdict"),
    [
        (WRONG, [SPARE, {}], "fail"),
        (WRONG, [{"swaps": NEW_CARD}, {"swaps": NEW_CARD}, {"swaps": MOVED}], "fail"),
        (WRONG, [SPARE, {"swaps": NEW_CARD}], None),
        (WRONG, [SPARE, {"hosts": ("n0", "n2")}], None),
        (SLOW, [SPARE, {"soak": 200}], "inconclusive"),
        (SLOW, [SPARE, {}, {"soak": 200}], None),
    ],
)
def test_hardware_that_comes_back_brings_its_failure(failure, changes, verdict):
    checks = earlier.unsettled([visit(failure), *(visit(**change) for change in changes)])
    assert [check.verdict for check in checks] == [verdict] * bool(verdict)
