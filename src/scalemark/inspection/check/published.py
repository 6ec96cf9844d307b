"""Peers can all be slow, so a fleet with no baseline is also compared with published figures."""

import statistics

from scalemark.analysis import labels
from scalemark.analysis.compare import expectation
from scalemark.analysis.scaling import rates
from scalemark.inspection.check import fleet
from scalemark.inspection.check.judge import Acceptance, families
from scalemark.terminal import rate


def compare(judgement: Acceptance) -> None:
    """A low figure does not fail, since software and settings can cause it too."""
    for family in families(judgement.runs):
        fewest = min(run.spec["gpus"] for run in family)
        runs = fleet.typical([run for run in family if run.spec["gpus"] == fewest])
        if not runs or runs[0].spec.get("gpu") == "cpu":
            continue
        ips = statistics.fmean(rates(runs))
        answer = expectation.answer(runs[0].system.get("device") or "", runs[0].spec, ips)
        if answer.verdict == "low":
            figure = f"With {labels.ranks(fewest, None)}, the fleet typically gives {rate(ips)} images/s."
            sentences = [figure, answer.sentence, expectation.take_care(answer.caveats), answer.advice]
            judgement.add_missing("training", " ".join(filter(None, sentences)))
        elif answer.verdict == "unknown":
            judgement.not_checked.append("whether all GPUs are slow, for lack of a published figure. Give --baseline.")
