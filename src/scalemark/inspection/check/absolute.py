"""Peers can all be slow. So with no baseline, each GPU must clear its matrix floor, or train at a published rate."""

import statistics
from collections.abc import Sequence

from scalemark.analysis import labels
from scalemark.analysis.compare import expectation
from scalemark.analysis.compare.expectation import Answer
from scalemark.analysis.scaling import rates
from scalemark.analysis.targets import Target
from scalemark.inspection.check import fleet, training
from scalemark.inspection.check.judge import CheckJudgement, families
from scalemark.inspection.judgement import PASS
from scalemark.protocol.result import Result
from scalemark.terminal import rate, some

_FULL_BATCH = 128  # under this, the host may launch kernels too slowly to fill a fast GPU


def require(judgement: CheckJudgement) -> None:
    """A low figure does not fail, since software and settings can cause it too."""
    cleared = judgement.probed.cleared
    answered = cleared | {check.target for check in judgement.checks if check.verdict != PASS}
    tested = dict.fromkeys(each.target for each in judgement.probed.readings if each.test == "matrix")
    for family in families(judgement.runs):
        fewest = min(run.spec["gpus"] for run in family)
        runs = fleet.typical([run for run in family if run.spec["gpus"] == fewest])
        if not runs or runs[0].spec.get("gpu") == "cpu":
            continue
        ips, cards = statistics.fmean(rates(runs)), _cards(family)
        tested |= dict.fromkeys(cards)
        # Published language-model figures are too few to accept a card by, and most are for another model.
        if runs[0].spec.get("seq_len"):
            continue
        answer = expectation.answer(runs[0].system.get("device") or "", runs[0].spec, ips)
        if answer.verdict == "low":
            figure = f"With {labels.ranks(fewest, None)}, the fleet typically gives {rate(ips)} images/s."
            sentences = [figure, answer.sentence, expectation.take_care(answer.caveats), answer.advice]
            if cleared.issuperset(cards) and _may_be_the_settings(answer):
                judgement.notes.append(" ".join(filter(None, sentences)))
            elif cleared.issuperset(cards) and (cap := _explaining_cap(family, answer)):
                explanation = f"A power limit of {cap:g} W explains that, and every GPU cleared its floor."
                judgement.notes.append(f"{figure} {answer.sentence} {explanation}")
            else:
                judgement.add_missing("training", " ".join(filter(None, sentences)))
        if answer.verdict == "low" or (answer.nearest and answer.nearest.verdict(ips) in ("normal", "high")):
            answered.update(cards)
    if unproved := [card.name for card in tested if card not in answered]:
        judgement.add_missing(
            "training",
            f"Peers can all be slow, and neither a probe's floor nor a published figure covers {some(unproved)}. "
            + ("Give" if judgement.probed.readings else "Run `scalemark check` with no --sweep, or give")
            + " --baseline a file of minimum figures, or a sweep that you accept"
            + ("." if judgement.runs else ", such as one of `scalemark run repeats=3`."),
        )


def _cards(runs: Sequence[Result]) -> list[Target]:
    """An imported run names none."""
    return [card for run in runs if run.valid for card in training.devices(run) or [Target.of_run(run)]]


def _explaining_cap(runs: Sequence[Result], answer: Answer) -> float | None:
    """A limit on every card, if speed has fallen no more than in proportion to it."""
    if not (limits := training.power_limits(runs)) or not answer.nearest or not answer.speed:
        return None
    share, watts = max((limit / (default or limit), limit) for limit, default in limits)
    return watts if answer.nearest.verdict(answer.speed / share) != "low" else None


def _may_be_the_settings(answer: Answer) -> bool:
    """The batch is small, the data is real, or a less tuned recipe is no faster."""
    if (answer.spec.get("batch") or _FULL_BATCH) < _FULL_BATCH or answer.spec.get("data") not in (None, "synthetic"):
        return True
    return any(each.verdict(answer.speed) in ("normal", "high") for each in answer.evidence)
