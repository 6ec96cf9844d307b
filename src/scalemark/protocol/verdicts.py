"""A verdict as the store keeps it. docs/results.md describes the format."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from scalemark import __version__

Verdict = Literal["pass", "fail", "inconclusive"]
EXIT_STATUS: dict[Verdict, int] = {"pass": 0, "fail": 1, "inconclusive": 3}
_SEVERITY = {"pass": 0, "healthy": 0, "inconclusive": 1, "fail": 3}
_DIAGNOSED_CAUSE = 2


class CheckJson(TypedDict):
    """One check, in the store and under --json."""

    test: str
    verdict: Verdict
    message: str
    host: str | None  # None if the check covers several nodes, or the whole fleet
    hosts: list[str]
    device: int | None  # the index that nvidia-smi shows
    uuid: str | None


class Given(TypedDict):
    """The part of a job that an inspection must prove. Its records keep this in their attempt's options."""

    hosts: list[str]
    gpus: int  # on each of them; 0 for CPU ranks
    all_nodes: int  # these two are the job's, before the user's gpus, nodes and devices
    all_gpus: int
    chose_cards: bool  # the user set gpus or devices, so a card that is left out is not missing
    has_nvml: bool  # it answered at planning
    stated_gpus: int  # site.gpus_per_node, if the first node has fewer on its bus; otherwise 0


@dataclass(frozen=True)
class VerdictRecord:
    id: str
    sweep: str
    command: str
    verdict: str  # a Verdict, or what a diagnosis found: healthy, inconclusive or a cause
    attempt: str | None = None  # None for a sweep that `scalemark run` made
    interim: bool = False  # given while the attempt was stopped or still running
    judged: str | None = None  # the time, in UTC
    version: str | None = __version__
    against: dict[str, Any] = field(default_factory=dict)  # the baseline and the limits
    records: list[str] = field(default_factory=list)  # the ids of those that were judged
    checks: list[CheckJson] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)


def worst(verdicts: Iterable[VerdictRecord]) -> VerdictRecord | None:
    """The verdict that stands for a sweep. An interim one that is inconclusive lapses when its attempt ends."""
    verdicts = list(verdicts)
    ended = {each.attempt for each in verdicts if not each.interim}
    kept = [
        each for each in verdicts if not (each.interim and each.verdict == "inconclusive" and each.attempt in ended)
    ]
    return max(kept, key=lambda each: _SEVERITY.get(each.verdict, _DIAGNOSED_CAUSE), default=None)
