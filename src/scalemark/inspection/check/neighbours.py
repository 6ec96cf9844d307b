"""A GPU is timed beside its neighbours. If it is slow, a retest alone shows which is at fault: it or the node."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from scalemark.analysis import identity
from scalemark.analysis.formats import share
from scalemark.analysis.scaling import rates
from scalemark.analysis.targets import Target
from scalemark.inspection.check import fleet, training
from scalemark.inspection.check.terms import Terms
from scalemark.inspection.judgement import FAIL, INCONCLUSIVE, PASS
from scalemark.inspection.reference import Comparison, Outcome, decide
from scalemark.protocol.result import Result


def suspects(outcomes: Sequence[Outcome]) -> set[str | None]:
    """The labels of the points to retest alone."""
    return {each.comparison.runs[0].point for each in outcomes if _is_suspect(each)}


def _is_suspect(outcome: Outcome) -> bool:
    """A retest cannot settle a doubt against a reference that was itself measured under load."""
    each = outcome.comparison
    is_slow = outcome.verdict == FAIL or (outcome.verdict != PASS and each.of_idle_node and not each.unfinished)
    return bool(outcome.ratio) and is_slow and any(run.system.get("neighbours") for run in each.runs)


@dataclass(frozen=True)
class Retested:
    first: Outcome
    alone: Outcome | None
    least: float  # the share of its speed alone that it must keep beside its neighbours
    has_slow_neighbour: bool

    @property
    def _alone_decides(self) -> bool:
        return self.alone is not None and self.first.comparison.of_idle_node

    @property
    def beside(self) -> Outcome:
        """For comparing with its peers, which were all timed beside their neighbours."""
        first, alone = self.first, self.alone
        if not (alone and alone.share and alone.verdict != FAIL and self._alone_decides):
            return first
        if (kept := (first.share or 0) / alone.share) < self.least:
            reason = f"That is {share(kept)} of its speed alone, under thresholds.efficiency ({share(self.least)})."
            return replace(first, verdict=INCONCLUSIVE, reason=reason, message=f"{_beside(first)} {reason}")
        return replace(first, verdict=PASS, reason="", message=_beside(first))

    def outcome(self, held: Outcome) -> Outcome:
        """The final outcome. held is `beside`, after it was compared with its peers."""
        if (alone := self.alone) is None or alone.ratio is None:
            if alone and alone.verdict == FAIL:
                return alone
            held = _adding(held, f"Its retest alone proves nothing. {alone.reason}") if alone else held
            if self.has_slow_neighbour:
                return _of_its_node(held, "Another is slow too, and it has no figure alone.")
            return held
        gives = f"Alone it gives {share(alone.ratio.value)}."
        recovers = alone.verdict != FAIL and self.first.ratio and (alone.ratio.low or 0) > (self.first.ratio.high or 1)
        if held.verdict != PASS and (alone.verdict == PASS or recovers):
            return _of_its_node(held, gives)
        return _adding(alone, f"That is alone. {_beside(self.first)}") if self._alone_decides else _adding(held, gives)


def with_retests(outcomes: Sequence[Outcome], runs: Sequence[Result], terms: Terms) -> list[Retested]:
    retests, families = defaultdict(list), defaultdict(list)
    for run in filter(fleet.is_alone, runs):
        retests[identity.launch_key(run)].append(run)
        families[identity.peer_key(run)].append(run)
    typical = {key: fleet.typical(family) for key, family in families.items()}
    again: dict[int, Comparison] = {}
    for number, outcome in enumerate(outcomes if retests else []):
        first = outcome.comparison
        if outcome.ratio and (own := retests.get(identity.launch_key(first.runs[0]))):
            peers = fleet.unloaded(first.peers, typical[identity.peer_key(own[0])])
            alone = training.of_runs(own, rates(peers), first.against)
            first = replace(first, fault=alone.fault, doubt=alone.doubt, unfinished=alone.unfinished)
            reference = alone.reference or first.reference
            again[number] = replace(first, figures=alone.figures, reference=reference, runs=own, scatter=None)
    pooled = [*again.values(), *(each.comparison for each in outcomes)] if again else []  # for the noise
    decided = dict(zip(again, decide(pooled, terms.tolerance), strict=False))
    # A retest clears only a suspect, but its crash counts against any GPU.
    counted = {n: each for n, each in decided.items() if _is_suspect(outcomes[n]) or each.comparison.fault}
    slow = {number: each for number, each in enumerate(outcomes) if _is_suspect(each) and each.verdict == FAIL}
    by_node = Counter(card.hosts for card in {each.target for each in slow.values()})
    least = terms.efficiency / 100 * (1 - terms.tolerance / 100)
    return [
        Retested(outcome, counted.get(number), least, number in slow and by_node[outcome.target.hosts] > 1)
        for number, outcome in enumerate(outcomes)
    ]


def _of_its_node(outcome: Outcome, evidence: str) -> Outcome:
    card = outcome.target
    outcome = _adding(outcome, f"That is {card.name} beside its neighbours. {evidence} {fleet.SHARED}")
    return replace(outcome, target=Target("node", card.hosts), covers=(card,))


def _beside(first: Outcome) -> str:
    return f"Beside its neighbours it gives {share(first.share or 0)} of {first.comparison.against}."


def _adding(outcome: Outcome, text: str) -> Outcome:
    return replace(outcome, message=f"{outcome.message} {text}", reason=f"{outcome.reason} {text}".lstrip())
