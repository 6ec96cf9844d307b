"""`scalemark check`'s flags, and the terms that they set."""

import functools
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from scalemark import terminal
from scalemark.config.compose import chosen_keys
from scalemark.errors import BadInput
from scalemark.files import typed_path
from scalemark.inspection import proof
from scalemark.inspection.check import absolute, baselines, failures, network, rates, table
from scalemark.inspection.check.judge import LONE_GPU, ONLY_PROBES, CheckJudgement, is_judged, judge, of_probes, tally
from scalemark.inspection.check.plan import CheckPlan
from scalemark.inspection.check.terms import FLEET_SIZE, Baseline, Terms
from scalemark.inspection.probe.tables import SPREAD, spread
from scalemark.inspection.skeleton import Inspection
from scalemark.inspection.stored import Stored
from scalemark.protocol.result import Result
from scalemark.store.records import Store

if TYPE_CHECKING:
    from scalemark.analysis.report.document import Section

_EFFICIENCY = "thresholds.efficiency"
_MAX_PRINTED = 32  # rows


@dataclass(frozen=True)
class CheckCommand(Inspection[CheckJudgement]):
    command, title, noun = "check", "Acceptance", "run to judge"
    after_a_stop = "repeat the command with resume=true, or judge them with --sweep latest"
    judging_keys = (_EFFICIENCY,)

    baseline: str | None = None
    tolerance: float | None = None
    max_repeats: int = 10
    at_once: int | None = None

    def plan(self, *, probes: bool = True, training: bool = True) -> CheckPlan:
        terms = self._terms(None)
        remembered = {"baseline": terms.baseline.source, "tolerance": terms.tolerance, "efficiency": terms.efficiency}
        remembered |= {"baseline_sweep": terms.baseline.sweep, "baseline_figures": terms.baseline.digest}
        return CheckPlan(
            self.options,
            terms,
            remembered,
            most=self.max_repeats,
            at_once=self.at_once,
            probes=probes,
            training=training,
        )

    def can_judge(self, record: Result) -> bool:
        if not self.baseline:
            return is_judged(record) or (record.attempt is not None and record.attempt["command"] == self.command)
        return is_judged(record) if self._needs_training else record.kind in ("probe", "fabric")

    def judge(self, stored: Stored) -> CheckJudgement:
        records, terms = self._records(stored), self._terms_of(stored)
        if stored.options.get(ONLY_PROBES):
            return of_probes(records, terms)
        size = stored.options.get(FLEET_SIZE)
        judgement = judge(records, replace(terms, baseline=terms.baseline.within(*size)) if size else terms)
        if terms.baseline.is_fleet:
            absolute.require(judgement)
        judgement.against["definition"] = baselines.to_definition(terms.baseline)
        if stored.interim and stored.options:
            judgement.add_missing("training", "The check has not run to its end. If it was stopped, add resume=true.")
        network.judge(records, judgement)
        if not stored.attempt:
            judgement.scope.append("The runs were not run as a check, so they cover only the devices named here.")
        if stored.options.get(LONE_GPU) and terms.baseline.is_fleet:
            advice = "Give --baseline a file of minimum figures, or the sweep of a `scalemark run repeats=3`."
            judgement.not_checked.append(f"training, since one GPU has no peers. {advice}")
        elif rates.PLANNED not in stored.options and any(run.spec.get("gpu") != "cpu" for run in judgement.runs):
            judgement.not_checked.append("the probes' floors, which a check runs with PyTorch and no --sweep.")
        return judgement

    def proves(self, stored: Stored) -> proof.Tests:
        """A plain sweep against its own fleet may show only how it scales."""
        baseline = self._terms_of(stored).baseline
        fleet_check = baseline.is_fleet and stored.attempt and not stored.options.get(LONE_GPU)
        probes = rates.required(stored.records, stored.options, baseline)
        if stored.options.get(ONLY_PROBES):
            return probes
        return replace(probes, of_devices=("training",) * bool(baseline.points or fleet_check) + probes.of_devices)

    def tables(self, judgement: CheckJudgement) -> list[str]:
        """A large check shows only its worst exceptions."""
        shown = judgement.outcomes
        if len(shown) > _MAX_PRINTED:
            shown = table.exceptions(judgement)[:_MAX_PRINTED]
        both = [
            (SPREAD, spread(judgement.probed.readings, judgement)),
            (table.header(shown), table.rows(shown, judgement)),
        ]
        return [terminal.table(header, rows) for header, rows in both if rows]

    def next_steps(self, judgement: CheckJudgement) -> list[str]:
        return [tally(judgement)]

    def sections(self, judgement: CheckJudgement) -> list["Section"]:
        from scalemark.inspection.check import page

        return page.sections(judgement)

    def _records(self, stored: Stored) -> list[Result]:
        """Runs that a stop cut short do not count as failures yet, since a resume runs them again."""
        stopped = {run.id for run in failures.cut_short(stored.records)} if stored.interim else set()
        return [replace(run, status="interrupted") if run.id in stopped else run for run in stored.records]

    @functools.cached_property
    def _needs_training(self) -> bool:
        """Of the typed baseline. Which sweep that is may depend on the one to be judged, so only a file is read."""
        return not typed_path(source := self.baseline or "fleet").is_file() or self._read(source).needs_training

    @functools.cached_property
    def _before_running(self) -> Baseline:
        return self._read(self.baseline or "fleet")

    def _read(self, source: str, sweep: str | None = None, judged: Collection[str] = ()) -> Baseline:
        return baselines.read(source, Store(typed_path(self.options.settings().store)), sweep, judged)

    def _remembered_baseline(self, stored: Stored) -> Baseline:
        """A check that has ended has it in its verdict. One that has not must find it unchanged."""
        if "definition" in stored.against:
            return baselines.from_definition(stored.against["baseline"], stored.against["definition"])
        remembered = stored.options
        try:
            baseline = self._read(remembered["baseline"], remembered.get("baseline_sweep"))
        except BadInput:
            baseline = None
        if baseline is None or baseline.digest != remembered.get("baseline_figures", baseline.digest):
            raise BadInput(
                f"This check ran against {remembered['baseline']}, which is gone or has changed. Give --baseline."
            )
        return baseline

    @functools.cached_property
    def _terms_by_record(self) -> dict[str, Terms]:
        return {}

    def _terms_of(self, stored: Stored) -> Terms:
        """A baseline is read only once."""
        if (first := stored.records[0].id) not in self._terms_by_record:
            self._terms_by_record[first] = self._terms(stored)
        return self._terms_by_record[first]

    def _terms(self, stored: Stored | None) -> Terms:
        """With no --baseline, a stored check is judged as it was when it ran."""
        tolerance, efficiency = self.tolerance, self.options.settings().thresholds.efficiency
        if stored and self.options.sweep and not self.baseline and (remembered := stored.options).get("baseline"):
            baseline = self._remembered_baseline(stored)
            tolerance = remembered["tolerance"] if tolerance is None else tolerance
            if _EFFICIENCY not in chosen_keys(self.options.overrides, self.options.config_dir):
                efficiency = remembered["efficiency"]
        elif stored and self.options.sweep:
            baseline = self._read(self.baseline or "fleet", judged={record.id for record in stored.records})
        else:
            baseline = self._before_running
        return Terms(baseline, baseline.tolerance if tolerance is None else tolerance, efficiency)
