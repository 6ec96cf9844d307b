"""A card whose power limit or PCIe width is below its peers'. One that all share is the site's design."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from scalemark.analysis import faults
from scalemark.analysis.targets import Target
from scalemark.inspection.check.terms import BaselinePoint
from scalemark.inspection.judgement import FAIL, INCONCLUSIVE, Judgement, Suspect
from scalemark.protocol.findings import Code
from scalemark.protocol.result import Result
from scalemark.terminal import count

_FULL_LANES = 16


def of_run(run: Result) -> list[Target]:
    """The devices that reported."""
    return [Target.of_run(run, rank) for rank in range(len(run.ranks))]


def unlike_their_peers(runs: Sequence[Result]) -> Iterator[Suspect]:
    for code in faults.MAY_BE_BY_DESIGN:
        lowered = [(run, _lowered(run, code)) for run in runs]
        by_model: dict[str | None, dict[Target, str]] = defaultdict(dict)
        for run, by_uuid in lowered if any(by_uuid for _, by_uuid in lowered) else []:
            readings = by_model[run.system.get("device")]
            for card in of_run(run):
                readings[card] = min(by_uuid.get(card.uuid, ""), readings.get(card, ""), key=_amount)
        for readings in by_model.values():
            yield from _suspects(code, readings)


def since_the_baseline(runs: Sequence[Result], points: Sequence[BaselinePoint], judgement: Judgement) -> None:
    """What every card shares is no design if the machine was accepted without it."""
    accepted = [point.runs[0] for point in points if not point.exact]
    for code in faults.MAY_BE_BY_DESIGN:
        if accepted and not faults.found(accepted, code) and (findings := faults.found(runs, code)):
            judgement.add_missing("health", f"{findings[0]['message']} The baseline's runs did not have this.")


def _lowered(run: Result, code: Code) -> dict[str | None, str]:
    """The cards with a reduced power limit or PCIe width, by UUID. Each has text such as `8 lanes of 16`."""
    readings: dict[str | None, str] = {}
    if code is Code.PCIE_NARROW:  # NVML's full width allows for the slot, so a narrow slot gives no finding
        for card in (card for node in run.system.get("nodes") or [] for card in node.get("gpus") or []):
            if (lanes := card.get("max_pcie_width")) and lanes < _FULL_LANES:
                readings[card.get("uuid")] = f"{count(lanes, 'lane')} in its slot"
    for finding in faults.found([run], code):
        named = finding.get("evidence") or {}  # each name ends with the card's UUID in brackets
        readings |= {name.rpartition("(")[2].rstrip(")"): reading for name, reading in named.items()}
        readings |= {} if named else {rank.get("uuid"): "an unknown amount" for rank in run.ranks}
    return readings


def _amount(reading: str) -> float:
    number = re.match(r"[\d.]+", reading)
    return float(number[0]) if number else 0 if reading else math.inf


def _suspects(code: Code, readings: dict[Target, str]) -> Iterator[Suspect]:
    amounts, in_slot = Counter(map(_amount, readings.values())), defaultdict(list)
    for card, reading in readings.items():
        in_slot[card.device].append(reading)
    alike_on_every_node = {slot for slot, each in in_slot.items() if len(each) > 1 and len(set(each)) == 1}
    for card, reading in readings.items():
        better = sum(cards for amount, cards in amounts.items() if amount > _amount(reading))
        if better and not (code is Code.PCIE_NARROW and card.device in alike_on_every_node):
            message = f"{code.sentence}: it has {reading}, less than {count(better, 'other card')}. "
            if 2 * better > len(readings):
                yield Suspect("health", card, FAIL, message + code.advice)
            else:
                yield Suspect("health", card, INCONCLUSIVE, message + "Check whether the machine was built that way.")
