"""A card whose power limit or PCIe width is below its peers'. One that all share is the site's design."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from scalemark.analysis import faults
from scalemark.analysis.targets import Target
from scalemark.inspection.judgement import FAIL, INCONCLUSIVE, Suspect
from scalemark.protocol.findings import Code
from scalemark.protocol.result import Result
from scalemark.terminal import count


def of_run(run: Result) -> list[Target]:
    """The devices that reported."""
    return [Target.of_run(run, rank) for rank in range(len(run.ranks))]


def unlike_their_peers(runs: Sequence[Result]) -> Iterator[Suspect]:
    for code in faults.MAY_BE_BY_DESIGN:
        if faults.found(runs, code):
            by_model: dict[str | None, dict[Target, str]] = defaultdict(dict)
            for run in runs:
                readings = by_model[run.system.get("device")]
                for card, reading in _readings(run, code).items():
                    readings[card] = min(reading, readings.get(card, ""), key=_amount)
            for readings in by_model.values():
                yield from _suspects(code, readings)


def _readings(run: Result, code: Code) -> dict[Target, str]:
    """Such as `8 lanes of 16`. Empty for a card that has its full value."""
    cards = of_run(run)
    if not (findings := faults.found([run], code)):
        return dict.fromkeys(cards, "")
    named = findings[0].get("evidence") or {}  # each name ends with the card's UUID in brackets
    by_uuid = {name.rpartition("(")[2].rstrip(")"): reading for name, reading in named.items()}
    return {card: by_uuid.get(card.uuid, "") if named else "an unknown amount" for card in cards}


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
        if better and card.device not in alike_on_every_node:
            message = f"{code.sentence}: it has {reading}, less than {count(better, 'other card')}. "
            if 2 * better > len(readings):
                yield Suspect("health", card, FAIL, message + code.advice)
            else:
                yield Suspect("health", card, INCONCLUSIVE, message + "Check whether the machine was built that way.")
