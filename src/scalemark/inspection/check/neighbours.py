"""A GPU is timed beside its node's others. If it is slow, a retest alone shows whether the card or the node is."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from scalemark.analysis import identity
from scalemark.analysis.formats import share
from scalemark.analysis.targets import Target
from scalemark.inspection.check import training
from scalemark.inspection.judgement import FAIL, PASS
from scalemark.inspection.reference import Comparison, Outcome, decide
from scalemark.protocol.result import Result

_SHARED = "So suspect what the node's GPUs share: power, cooling or CPU."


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
    alone: Outcome | None = None

    @property
    def _alone_decides(self) -> bool:
        return self.alone is not None and self.first.comparison.of_idle_node

    @property
    def beside(self) -> Outcome:
        """For comparing with its peers, which were all timed beside their neighbours."""
        cleared = self.alone and self.alone.verdict == PASS and self._alone_decides
        return replace(self.first, verdict=PASS, reason="", message=_beside(self.first)) if cleared else self.first

    def outcome(self, held: Outcome) -> Outcome:
        """held: `beside`, after that comparison."""
        if (alone := self.alone) is None:
            return held
        if alone.ratio is None:
            return alone if alone.verdict == FAIL else _adding(held, f"Its retest alone proves nothing. {alone.reason}")
        gives = f"Alone it gives {share(alone.ratio.value)}."
        if alone.verdict == PASS and held.verdict != PASS:
            card = held.target
            held = _adding(held, f"That is {card.name} beside its neighbours. {gives} {_SHARED}")
            return replace(held, target=Target("node", card.hosts), covers=(card,))
        return _adding(alone, f"That is alone. {_beside(self.first)}") if self._alone_decides else _adding(held, gives)


def with_retests(outcomes: Sequence[Outcome], runs: Sequence[Result], tolerance: float) -> list[Retested]:
    retests = defaultdict(list)
    for run in runs:
        if run.system.get("retested_alone"):
            retests[identity.launch_key(run)].append(run)
    again: dict[int, Comparison] = {}
    for number, outcome in enumerate(outcomes if retests else []):
        first = outcome.comparison
        if outcome.ratio and (own := retests.get(identity.launch_key(first.runs[0]))):
            alone = training.of_runs(own, [], first.against)
            first = replace(first, fault=alone.fault, doubt=alone.doubt, unfinished=alone.unfinished)
            again[number] = replace(first, figures=alone.figures, runs=own, scatter=None)
    pooled = [*again.values(), *(each.comparison for each in outcomes)] if again else []  # for the noise
    decided = dict(zip(again, decide(pooled, tolerance), strict=False))
    # A retest clears only a suspect, but its crash counts against any GPU.
    counted = {n: each for n, each in decided.items() if _is_suspect(outcomes[n]) or each.comparison.fault}
    return [Retested(outcome, counted.get(number)) for number, outcome in enumerate(outcomes)]


def _beside(first: Outcome) -> str:
    return f"Beside its neighbours it gives {share(first.share or 0)} of {first.comparison.against}."


def _adding(outcome: Outcome, text: str) -> Outcome:
    return replace(outcome, message=f"{outcome.message} {text}", reason=f"{outcome.reason} {text}".lstrip())
