"""Runs the parts in turn, each on the nodes that have not failed, within one budget of time."""

import contextlib
import dataclasses
import math
from collections.abc import Iterable
from time import monotonic

from scalemark import terminal
from scalemark.analysis.load import load_all
from scalemark.driver import interrupts, summary
from scalemark.driver.plan.duration import Duration, clock
from scalemark.errors import BadInput
from scalemark.files import digest
from scalemark.inspection import skeleton
from scalemark.inspection.accept.brief import BRIEF, EQUIPMENT, PART, TRY, Brief, Contract, PartName, options_of, tries
from scalemark.inspection.accept.parts import TITLES
from scalemark.inspection.accept.planner import Planner
from scalemark.inspection.accept.tally import Tally
from scalemark.inspection.plans import Plan, PlanRow
from scalemark.inspection.skeleton import Options
from scalemark.inspection.soak.plan import SoakPlan
from scalemark.inspection.stored import Stored, final_verdict
from scalemark.terminal import count, some

_GPU_SOAK, _CPU_SOAK = 180, 20  # the least, in seconds. A card heats within a minute.
_SHORTEST = 5  # seconds. With fewer left, no part starts.
_CLOSING_SECONDS, _CLOSING_PER_RANK = 30, 0.02  # to end the soak, judge, and write the document and MLflow's summary


class AcceptPlan(Plan):
    def __init__(
        self, options: Options, minutes: float, contract: Contract, title: str | None, after: str | None
    ) -> None:
        self._seconds, self._ends = 60 * minutes, monotonic() + 60 * minutes
        self._planner = planner = Planner(options, contract)
        self._plans = dict(planner.plans)
        health = self._plans["health"]
        points = [point for plan in self._plans.values() for point in plan.request.points]
        self.runner, self.request = health.runner, dataclasses.replace(health.request, points=points)
        least_soak = _CPU_SOAK if planner.point.spec.on_cpu else _GPU_SOAK
        terms = [vars(contract.order), contract.minimums.digest, contract.links and vars(contract.links)]
        typed = digest([health.request.name, planner.hosts, *terms, after])
        names = list(self._plans)
        self._brief = Brief(planner.hosts, names, planner.not_checked, least_soak, contract, title, after, typed)
        if options.settings().resume:
            self._resume()
        self._refuse_a_used_sweep(planner.options.settings().sweep)
        self._brief = dataclasses.replace(self._brief, after=after and self._last_visit(after))
        self._tally = Tally(self._brief, options, self.runner.store)
        self._estimates = {name: _without_the_soak(plan.duration()) for name, plan in planner.plans.items()}
        if (needed := self._needs(self._plans) + self._closing) > self._seconds:
            least = math.ceil(needed / 60)
            shares = self._shares(self._plans)
            raise BadInput(
                f"--minutes {minutes:g} is too short: it takes {shares}. Give --minutes {least} or more, "
                "or a smaller model, such as model=resnet18 image_size=32."
            )

    def rows(self) -> list[PlanRow]:
        rows = []
        for name, plan in self._plans.items():
            for row in plan.rows():
                stage = "for the time that is left" if name == "soak" else row.stage
                rows.append(dataclasses.replace(row, stage=stage if stage == name else f"{name}: {stage}"))
        return rows

    def duration(self) -> Duration:
        shares = self._shares(name for name in self._plans if name != "soak")
        soak = self._seconds - self._needs(self._plans) - self._closing + self._brief.least_soak
        assumptions = [f"--minutes is the budget: {shares}", f"the soak gets what is left, about {clock(soak)}"]
        return Duration(self._seconds, assumptions, exact=self._seconds)

    def run(self) -> None:
        attempt, store = self.runner.attempt, self.runner.store
        assert attempt is not None
        attempt["options"] |= {BRIEF: self._brief.to_json(), "nics_ordered": self._brief.contract.order.nics}
        for name in self._brief.parts:
            remaining, before = self._tally.remaining, set(store.ids())
            *stopped, last = tries(name, self.kept) or [[]]
            if self._tally.is_stale(last) and name not in self._plans:
                terminal.say(f"{TITLES[name]} runs again, since a node's cards or software have changed.")
                self._plans[name] = self._planner.plans[name]
            if name in self._plans and last:
                stopped.append(last)
            for records in stopped:
                self._tally.add_stopped(name, Stored(store, records))
            if name in self._plans:
                self._run(name, number=len(stopped))
                interrupts.check()  # a soak treats Ctrl-C as its normal end
                new = store.load(set(store.ids()) - before)
                last = [each for each in new if each.attempt and each.attempt["id"] == attempt["id"]]
            if name != "soak":
                self._tally.add(name, Stored(store, last))
                if left_out := [host for host in remaining if host not in self._tally.remaining]:
                    terminal.say(f"Left out of the later tests: {some(left_out)}.")

    def _run(self, name: PartName, number: int) -> None:
        later = [each for each in self._plans if self._brief.parts.index(each) > self._brief.parts.index(name)]
        hosts = self._brief.hosts if name == "health" else self._tally.remaining
        if not (plan := self._plans[name] if hosts == self._brief.hosts else self._planner.again(name, hosts)):
            return
        left = self._ends - self._closing - monotonic()
        if isinstance(plan, SoakPlan):
            left = plan.seconds = math.floor(left - self._estimates[name])
        if name != "health" and left < _SHORTEST:
            terminal.say(f"{TITLES[name]}: there is no time left.")
            return
        plan.deadline = self._ends - self._closing - self._needs(later)
        plan.runner.join(self.runner)
        assert plan.runner.attempt is not None
        given = skeleton.given_to(plan, self._planner.options)
        plan.runner.attempt["options"] |= {PART: name, TRY: number, "given": given}
        if name != "health":  # it prints its own heading
            plan.runner.attempt["options"][EQUIPMENT] = self._tally.equipment_digest
            terminal.say(f"\n{TITLES[name]}, on {count(len(hosts), 'node')}. {clock(left)} left.")
        # A launch that the budget ends is stored as interrupted, which blames no node. The soak ends by its own clock.
        deadline = math.inf if name in ("health", "soak") else self._ends
        with contextlib.suppress(interrupts.OutOfTime), interrupts.until(deadline):
            plan.run()

    def _refuse_a_used_sweep(self, sweep: str | None) -> None:
        """A new attempt would hide its failures from --sweep and --after."""
        store = self.runner.store
        records = [each for each in load_all(store) if each.sweep == sweep and options_of(each)] if sweep else []
        own = {each.attempt["id"]: each for each in records if each.attempt}
        if any(final_verdict(store, record) for record in own.values()):
            raise BadInput(
                f"The sweep {sweep} has ended, and each visit needs its own. For the next, give --after {sweep}."
            )
        is_later = any(options_of(each).get(BRIEF, {}).get("after") for each in records)
        if is_later and not self.kept and not self._planner.point.machine.assumed:
            raise BadInput(
                f"The sweep {sweep} was stopped, and its failures stand. Repeat its command with resume=true, "
                "or name another sweep."
            )

    def _last_visit(self, after: str) -> str:
        """That visit, or the last that followed it, whether it ended or was stopped, since its failures stand too."""
        store = self.runner.store
        newest = {each.sweep: each for each in load_all(store) if BRIEF in options_of(each)}
        for sweep, record in newest.items():  # the oldest first
            if sweep == self.runner.sweep:
                break
            if Brief.of([record]).after == after:
                after = sweep
        return after

    @property
    def _closing(self) -> float:
        return _CLOSING_SECONDS + _CLOSING_PER_RANK * self._planner.point.spec.gpus

    def _needs(self, names: Iterable[PartName]) -> float:
        """The seconds that these parts take, with no retest and the shortest soak."""
        return sum(self._estimates[name] + self._brief.least_soak * (name == "soak") for name in names)

    def _shares(self, names: Iterable[PartName]) -> str:
        return ", ".join(f"{TITLES[name].lower()} {clock(self._needs([name]))}" for name in names)

    def _resume(self) -> None:
        """Takes up the newest attempt with these settings, unless it ended. Health and its last part run again."""
        runner, typed = self.runner, self.request.first
        if self._planner.point.machine.assumed:
            terminal.say(summary.RESUMES_LATER)
            return
        records = [each for each in load_all(runner.store) if options_of(each) and typed.sweep in (None, each.sweep)]
        alike = [each for each in records if options_of(each).get(BRIEF, {}).get("settings") == self._brief.settings]
        if not alike or final_verdict(runner.store, alike[-1]):
            terminal.say(f"No stopped test has these settings and nodes, so this is a new one: {runner.sweep}.")
            return
        assert runner.attempt and alike[-1].attempt
        runner.sweep, runner.attempt["id"] = alike[-1].sweep, alike[-1].attempt["id"]
        self.kept = [each for each in records if each.attempt and each.attempt["id"] == runner.attempt["id"]]
        begun = {
            options_of(each)[PART]: each.started or ""
            for each in sorted(self.kept, key=lambda each: each.started or "")
        }
        done = sorted((name for name in self._plans if name in begun and name != "health"), key=begun.__getitem__)[:-1]
        self._plans = {name: plan for name, plan in self._plans.items() if name not in done}
        terminal.say(f"Resuming {runner.sweep}." + (f" It has finished {', '.join(done)}." if done else ""))


def _without_the_soak(estimate: Duration) -> float:
    return estimate.seconds - estimate.exact
