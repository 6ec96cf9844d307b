"""Readings against their floors and their best peers, as one check of each test for each device or node."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scalemark.analysis.formats import small
from scalemark.analysis.targets import Target
from scalemark.config import cards
from scalemark.inspection.judgement import FAIL, INCONCLUSIVE, PASS, WORST_FIRST, Check, Suspect
from scalemark.inspection.probe.floors import FAILS
from scalemark.inspection.probe.readings import Reading, Test
from scalemark.inspection.reference import best_group
from scalemark.protocol.verdicts import Verdict

# The share of its best peers that passes. At their power limit, sound cards' products differ by 5% and more.
_OF_PEERS: dict[Test, float] = {"matrix": 0.85, "memory": 0.85, "host-copy": 0.75, "nvlink": 0.75}
_OF_CPU_PEERS = 0.5  # CPU ranks share caches and memory with each other, and with everything else
_SMALL_SIZES = "Its sizes were too small to fill the links. Leave out --max-bytes, and free the GPUs' memory."
_ADVICE: dict[Test, str] = {
    "matrix": "Check its clocks, cooling and power limit.",
    "memory": "Check its memory clock and temperature.",
    "host-copy": "Check its PCIe link with `lspci -vv`. If the host is built so, give its rate in gpu.healthy.",
    "nvlink": "See `nvidia-smi nvlink --status` and `nvidia-smi topo -m`, and unset any NCCL_P2P variable.",
}


@dataclass(frozen=True)
class Grade:
    reading: Reading
    verdict: Verdict
    message: str
    share: float | None  # of the figure that decided. None if there was none.

    @property
    def is_slow(self) -> bool:
        return self.verdict != PASS and self.share is not None


def graded(readings: Sequence[Reading], link_share: float | None = None, *, needs_floor: bool = True) -> list[Grade]:
    """link_share: the percentage of like GPU pairs that a pair must reach.

    needs_floor is False where the caller has another absolute figure, so that a card may pass on its peers alone."""
    peers = _Peers(readings)
    return [_grade(reading, peers, link_share, needs_floor=needs_floor) for reading in readings]


class _Best(NamedTuple):
    anchor: float  # the upper quartile
    fastest: float

    @classmethod
    def of(cls, values: Collection[float]) -> "_Best":
        return cls(best_group(values).anchor, max(values))


class _Peers:
    """A node's slots may differ by design in their paths to the host. So a host copy's peers are the same slot on
    other nodes, if there are any."""

    def __init__(self, readings: Sequence[Reading]) -> None:
        self._groups: dict[Hashable, list[Reading]] = defaultdict(list)
        slots: dict[Hashable, dict[Target, float]] = defaultdict(dict)
        for reading in readings:
            if not reading.doubt and not reading.retest and _is_sane(reading.value):
                self._groups[_group(reading)].append(reading)
                if reading.test == "host-copy":
                    slots[_slot(reading)][reading.target] = reading.value
        values = {group: [each.value for each in alike] for group, alike in self._groups.items()}
        self._of_group = {group: _Best.of(each) for group, each in values.items() if len(each) > 1}
        self._of_slot = {slot: _Best.of(each.values()) for slot, each in slots.items() if len(each) > 1}

    def best(self, reading: Reading) -> _Best | None:
        is_accepted = reading.floor and reading.floor.is_own  # the user has said what the slowest slot gives
        return self._of_slot.get(_slot(reading), None if is_accepted else self._of_group.get(_group(reading)))

    def may_share_an_uplink(self, reading: Reading) -> bool:
        """Whether another card of its node copies as slowly, and is behind its own peers too."""
        close = _OF_PEERS["host-copy"]
        return reading.test == "host-copy" and any(
            other.target != reading.target
            and other.target.hosts == reading.target.hosts
            and math.isclose(other.value, reading.value, rel_tol=1 - close)
            and (best := self.best(other)) is not None
            and other.value < close * best.fastest
            for other in self._groups[_group(reading)]
        )


def _group(reading: Reading) -> Hashable:
    return reading.figure, reading.card, reading.like


def _slot(reading: Reading) -> Hashable:
    return _group(reading), reading.target.device


def _is_sane(value: float) -> bool:
    return math.isfinite(value) and value > 0


def _grade(reading: Reading, group: _Peers, link_share: float | None, *, needs_floor: bool) -> Grade:
    value, floor, unit = reading.value, reading.floor, reading.unit
    if not _is_sane(value):
        return Grade(reading, INCONCLUSIVE, f"{reading.what} gave no figure.", None)
    gives = f"{reading.what} gives {small(value)} {unit}"
    if reading.doubt:
        return Grade(reading, INCONCLUSIVE, f"{gives}. {reading.doubt}", None)

    def against(figure: float, basis: str, passes: float, fails: float) -> Grade:
        share = value / figure
        verdict: Verdict = PASS if share >= passes else FAIL if share < fails else INCONCLUSIVE
        limit = "" if verdict == PASS else f" A pass needs {passes:.0%}."
        return Grade(reading, verdict, f"{gives}, {share:.0%} of {basis} ({small(figure)}).{limit}", share)

    grades, peers = [], group.best(reading)
    if floor:
        grades.append(against(floor.healthy, floor.basis, floor.passes, floor.fails))
    elif reading.card and needs_floor:
        advice = f"There is no figure for {reading.card} to compare it with. Give one in gpu.healthy."
        advice = _SMALL_SIZES if reading.figure == "bus_gb_s" and cards.variant(reading.card) else advice
        grades.append(Grade(reading, INCONCLUSIVE, f"{gives}. {advice}", None))
    if peers and reading.card:
        # Where a sound design can give any figure, peers differ widely too, and blame nothing.
        by_design = floor is not None and not floor.fails
        least = link_share / 100 if link_share and reading.ends else FAILS
        passes = least if by_design else max(least, _OF_PEERS[reading.test])
        shares_uplink = value < passes * peers.fastest and group.may_share_an_uplink(reading)
        is_accepted = reading.has_minimum or (floor and floor.is_own)  # the user has said what such a host gives
        if not (shares_uplink and is_accepted):
            grades.append(against(peers.anchor, "its best peers", passes, 0 if by_design or shares_uplink else least))
            if not by_design and peers.anchor < passes * peers.fastest:  # even the upper quartile may be slow
                grades.append(against(peers.fastest, "its fastest peer", passes, 0))
    elif peers:
        grades.append(against(peers.anchor, "its best peers", _OF_CPU_PEERS, 0))
    return min(grades, key=_badness, default=Grade(reading, PASS, f"{gives}.", None))


def _badness(grade: Grade) -> tuple[int, float]:
    """Among passes, the first stays first."""
    share = 0 if grade.verdict == PASS else math.inf if grade.share is None else grade.share
    return WORST_FIRST.index(grade.verdict), share


def checks(grades: Sequence[Grade]) -> list[Check]:
    """The worst reading of each test and target decides. A retest takes the place of the readings that it repeats."""
    by_target: dict[tuple[Test, Target], list[Grade]] = defaultdict(list)
    for grade in grades:
        by_target[grade.reading.test, grade.reading.target].append(grade)
    return [_check(each) for each in by_target.values()]


def _check(grades: list[Grade]) -> Check:
    retested = {grade.reading.figure for grade in grades if grade.reading.retest and not grade.reading.doubt}
    replaced = [grade for grade in grades if grade.reading.figure in retested and not grade.reading.retest]
    standing = [grade for grade in grades if grade not in replaced]
    worst = min(standing, key=_badness)
    test, target, message = worst.reading.test, worst.reading.target, worst.message
    if replaced:
        first = min(replaced, key=_badness).reading
        message += f" Before the retest: {small(first.value)} {first.unit}."
    if not worst.is_slow:
        return Check(test, target, worst.verdict, message, worst.share)
    if culprit := _culprit(standing, worst.verdict):
        target, message = culprit, f"Every slow pair includes this GPU. {message}"
    advice = _ADVICE[test] if worst.reading.card else ""
    confirmed = True if worst.reading.retest and worst.verdict == FAIL else None
    return Suspect(
        test,
        target,
        worst.verdict,
        f"{message} {advice}".rstrip(),
        worst.share,
        confirmed=confirmed,
        evidence=worst.message,
    )


def _culprit(grades: list[Grade], verdict: Verdict) -> Target | None:
    """The one GPU that is in every slow pair, if there are several such pairs."""
    pairs = [set(grade.reading.ends) for grade in grades if grade.reading.ends and grade.is_slow]
    common = set.intersection(*pairs) if pairs else set()
    shown = any(grade.reading.ends and grade.verdict == verdict for grade in grades)
    return common.pop() if len(common) == 1 and shown else None
