"""What every inspection's judge returns: checks, and the one rule that adds them up."""

from dataclasses import dataclass, field
from typing import Any, Final

from scalemark.analysis.fault_table import Remedy
from scalemark.analysis.targets import FLEET, Target
from scalemark.protocol.verdicts import CheckJson, Verdict

PASS: Final = "pass"
FAIL: Final = "fail"
INCONCLUSIVE: Final = "inconclusive"
CPU_RANKS = "The ranks are CPU processes, so this says nothing about any GPU."
WORST_FIRST: list[Verdict] = [FAIL, INCONCLUSIVE, PASS]


@dataclass(frozen=True)
class Check:
    test: str
    target: Target
    verdict: Verdict
    message: str
    share: float | None = None  # of the figure that it was compared with; 0 if it gave none
    seconds: float = 0  # for which it was measured
    covers: tuple[Target, ...] = field(default=(), kw_only=True)  # the devices or nodes that it speaks for as well
    subtest: str | None = field(default=None, kw_only=True)  # where `test` stands for several, such as matrix
    evidence: str = field(default="", kw_only=True)  # the message's main fact with no advice; empty if it is the same
    remedy: Remedy | None = field(default=None, kw_only=True)  # where the evidence points to one

    @property
    def name(self) -> str:
        return f"{self.target.full_name}: {self.test}"

    @property
    def noteworthy(self) -> bool:
        return self.verdict != PASS

    def sentence(self) -> str:
        return self.message if self.target == FLEET else f"{self.target.full_name}: {self.verdict}. {self.message}"

    def to_json(self) -> CheckJson:
        target = self.target
        return CheckJson(
            test=self.test,
            verdict=self.verdict,
            message=self.message,
            host=target.host,
            hosts=list(target.hosts),
            device=target.device,
            uuid=target.uuid,
        )


@dataclass(frozen=True)
class Suspect(Check):
    """A check that names its target as the cause. If it fails, the fault is certain, though its place may not be."""

    confirmed: bool | None = None  # by a retest. None where the inspection has no retests.
    located: bool = True  # False for a bad pair of nodes, if either of them could be the cause
    details: dict[str, Any] = field(default_factory=dict)  # more keys for --json

    def sentence(self) -> str:
        status = {True: ", confirmed", False: ", as a suspicion", None: ""}[self.confirmed]
        return f"{self.target.full_name}: {self.verdict}{status}. {self.message}"


@dataclass
class Judgement:
    checks: list[Check] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    scope: list[str] = field(default_factory=list)  # sentences on what ran
    notes: list[str] = field(default_factory=list)  # they do not affect the verdict
    against: dict[str, Any] = field(default_factory=dict)  # the baseline and the limits, which the store keeps

    @property
    def verdict(self) -> Verdict:
        """The worst check's. With no check, nothing has passed."""
        return min((check.verdict for check in self.checks), key=WORST_FIRST.index, default=INCONCLUSIVE)

    @property
    def conclusion(self) -> str:
        """The word that is shown and stored. A diagnosis names the cause in place of `fail`."""
        return self.verdict

    @property
    def exceptions(self) -> list[Check]:
        """The checks that did not pass or that carry a warning, the worst first."""
        noteworthy = (check for check in self.checks if check.noteworthy)
        return sorted(
            noteworthy, key=lambda c: (WORST_FIRST.index(c.verdict), not isinstance(c, Suspect), c.share or 0)
        )

    @property
    def headlines(self) -> list[Check]:
        """The exceptions, without the doubts about a target that has failed anyway."""
        failed = {check.target for check in self.checks if check.verdict == FAIL} - {FLEET}
        return [check for check in self.exceptions if check.verdict == FAIL or check.target not in failed]

    @property
    def suspects(self) -> list[Suspect]:
        return [check for check in self.exceptions if isinstance(check, Suspect)]

    @property
    def faults(self) -> list[Check]:
        """The failures with no single culprit."""
        return [check for check in self.checks if check.verdict == FAIL and not isinstance(check, Suspect)]

    @property
    def missing(self) -> list[Check]:
        """The evidence that a pass still needs."""
        return [check for check in self.checks if check.verdict == INCONCLUSIVE and not isinstance(check, Suspect)]

    def add_fault(self, test: str, message: str) -> None:
        self.checks.append(Check(test, FLEET, FAIL, message))

    def add_missing(self, test: str, message: str, hosts: tuple[str, ...] = ()) -> None:
        self.checks.append(Check(test, Target.of_hosts(hosts), INCONCLUSIVE, message))
