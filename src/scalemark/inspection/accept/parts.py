"""The inspection behind each part of an acceptance."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from scalemark.inspection import proof
from scalemark.inspection.accept.brief import COMMAND, Contract, PartName
from scalemark.inspection.accept.judgement import Test
from scalemark.inspection.check import absolute, baselines
from scalemark.inspection.check.command import CheckCommand
from scalemark.inspection.check.judge import NO_TRAINING_ROW, CheckJudgement, judge
from scalemark.inspection.check.plan import CheckPlan
from scalemark.inspection.check.rates import Probed
from scalemark.inspection.check.terms import Baseline, Terms
from scalemark.inspection.fabric.command import FabricCommand
from scalemark.inspection.health.judge import TEST as HEALTH
from scalemark.inspection.health.plan import HealthPlan
from scalemark.inspection.judgement import Judgement
from scalemark.inspection.points import Base, with_defaults
from scalemark.inspection.skeleton import Inspection, Options
from scalemark.inspection.soak.command import SoakCommand
from scalemark.inspection.stored import Stored
from scalemark.protocol.result import Result

if TYPE_CHECKING:
    from scalemark.analysis.report.document import Section

TEST_OF: dict[PartName, Test] = {
    "health": "health",
    "probes": "probes",
    "training": "training",
    "language": "training",
    "minimums": "training",
    "network": "network",
    "soak": "soak",
}
TITLES: dict[PartName, str] = {name: name.capitalize() for name in TEST_OF}
TITLES |= {"language": "Training a language model", "minimums": "Minimum figures"}


def inspection(name: PartName, options: Options, contract: Contract, probed: Probed | None = None) -> Inspection[Any]:
    """Given probed, the part also tests whether all GPUs are slow, from those probes and its own runs."""
    stated = contract.minimums
    if stated.points or any(row.test == "matrix" for row in stated.rates):  # the contract's figures test that
        probed = None
    if name == "health":
        return Health(options)
    if name == "probes":
        return Probes(options, stated=replace(stated, points=[], bandwidths=[]), alone=probed is not None)
    if name == "minimums":
        return Training(options, stated=replace(stated, rates=[]))
    if name in ("training", "language"):
        return Training(options, stated=baselines.FLEET, probed=probed)
    return FabricCommand(options, links=contract.links) if name == "network" else SoakCommand(options)


@dataclass(frozen=True)
class Health(Inspection[Judgement]):
    """The skeleton judges health for every inspection, so this adds nothing."""

    def plan(self) -> HealthPlan:
        overrides = with_defaults(self.options.overrides, {"gpus": "all"}, self.options.config_dir)
        return HealthPlan(Base.of(COMMAND, overrides, self.options.config_dir))

    def can_judge(self, record: Result) -> bool:
        return True

    def judge(self, stored: Stored) -> Judgement:
        return Judgement()

    def proves(self, stored: Stored) -> proof.Tests:
        return proof.Tests(of_nodes=(HEALTH,))

    def sections(self, judgement: Judgement) -> list["Section"]:
        return []


@dataclass(frozen=True, kw_only=True)
class _OfCheck(CheckCommand):
    """A piece of `scalemark check`, against its piece of the contract."""

    stated: Baseline

    def _terms(self, stored: Stored | None) -> Terms:
        efficiency = stored.options["efficiency"] if stored else self.options.settings().thresholds.efficiency
        return Terms(self.stated, self.stated.tolerance, efficiency)


@dataclass(frozen=True, kw_only=True)
class Probes(_OfCheck):
    alone: bool  # no training follows

    def plan(self, *, probes: bool = True, training: bool = False) -> CheckPlan:
        return super().plan(probes=probes, training=training)

    def judge(self, stored: Stored) -> CheckJudgement:
        judgement = super().judge(stored)
        if self.alone:
            absolute.require(judgement)
        return judgement


@dataclass(frozen=True, kw_only=True)
class Training(_OfCheck):
    """Against the fleet itself, or against the contract's training and bandwidth figures."""

    probed: Probed | None = None

    def plan(self, *, probes: bool = False, training: bool = True) -> CheckPlan:
        return super().plan(probes=probes, training=training)

    def judge(self, stored: Stored) -> CheckJudgement:
        """It says nothing of the probes or the network, which are other parts."""
        judgement = judge(self._records(stored), self._terms(stored))
        if NO_TRAINING_ROW in judgement.not_checked:  # another part trains
            judgement.not_checked.remove(NO_TRAINING_ROW)
        if self.probed is not None:
            absolute.require(replace(judgement, probed=self.probed))  # the copy shares its checks and notes
        return judgement
