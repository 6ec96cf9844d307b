"""What every inspection does: preview or run its plan, judge the stored records, keep the verdict, and show it."""

import contextlib
import dataclasses
import json
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from scalemark import terminal
from scalemark.config.compose import CONFIG_NAME, Request, chosen_keys, partial_points, partial_settings
from scalemark.config.schema import Settings
from scalemark.driver import interrupts
from scalemark.driver.launch import demand
from scalemark.driver.plan.duration import Duration
from scalemark.driver.run import check_set_up
from scalemark.driver.runner import publish_verdict
from scalemark.errors import BadInput, ScalemarkError, one_line
from scalemark.files import typed_path
from scalemark.inspection import out_folder, output, plans, proof
from scalemark.inspection.health import judge as health
from scalemark.inspection.judgement import FAIL, Judgement
from scalemark.inspection.stored import Stored, find
from scalemark.protocol.result import Result, now
from scalemark.protocol.verdicts import EXIT_STATUS, Given, VerdictRecord, worst
from scalemark.store import verdicts
from scalemark.store.records import Store, new_id

if TYPE_CHECKING:
    from scalemark.analysis.report.document import Section

J = TypeVar("J", bound=Judgement)

_READ_WHEN_JUDGING = ("store=", "tracking=", "dry_run=", "+experiment=", CONFIG_NAME)


@dataclass(frozen=True)
class Options:
    """The flags that every inspection takes."""

    overrides: list[str]
    config_dir: Path | None = None
    sweep: str | None = None
    out: Path | None = None
    as_json: bool = False

    def settings(self) -> Settings:
        return partial_settings(self.overrides, self.config_dir)


@dataclass(frozen=True)
class Inspection(ABC, Generic[J]):
    """A subclass adds its own flags as fields."""

    command: ClassVar[str]
    title: ClassVar[str]  # of its page
    noun: ClassVar[str]  # for what --sweep must name
    after_a_stop: ClassVar[str] = "repeat the command"
    judged_when_stopped: ClassVar[bool] = False
    judging_keys: ClassVar[tuple[str, ...]] = ()  # the settings that it reads with --sweep

    options: Options

    @abstractmethod
    def plan(self) -> plans.Plan:
        """Refuses bad input, and launches nothing that it measures."""

    @abstractmethod
    def can_judge(self, record: Result) -> bool:
        """Whether --sweep may name this record's sweep."""

    @abstractmethod
    def judge(self, stored: Stored) -> J: ...

    @abstractmethod
    def proves(self, stored: Stored) -> proof.Tests | None:
        """The tests, beside health, that every device or node must pass. None if it accepts no hardware."""

    @abstractmethod
    def sections(self, judgement: J) -> list["Section"]:
        """Import the page's module in here, since matplotlib is slow to import."""

    def tables(self, judgement: J) -> list[str]:
        """For the terminal."""
        return []

    def next_steps(self, judgement: J) -> list[str]:
        return []

    def json_keys(self, judgement: J) -> dict[str, object]:
        """Those beside the common ones."""
        return {}

    def text(self, judgement: J) -> str:
        """All that the terminal shows of the verdict."""
        return output.as_text(judgement, self.tables(judgement), self.next_steps(judgement), self.options.out)

    def page(self, judgement: J) -> str:
        return output.page(self.title, judgement, self.next_steps(judgement), lambda: self.sections(judgement))

    def exit_status(self, judgement: J) -> int:
        return EXIT_STATUS[judgement.verdict]

    @property
    def has_own_terms(self) -> bool:
        """Whether the user gave a baseline or a limit. Under --sweep, no other flag of its own is allowed."""
        keys = chosen_keys(self.options.overrides, self.options.config_dir)
        return self != type(self)(self.options) or any(key in keys for key in self.judging_keys)


def inspect(inspection: Inspection[J]) -> int:
    """Runs the command, and returns its exit status."""
    options = inspection.options
    settings = options.settings()
    if settings.launcher.allocation == "kubernetes" and not options.sweep:
        _declare_demand(options)
    if settings.dry_run and not options.sweep:
        out_folder.check_writable(options.out)
        with _progress(options):
            preview = plans.preview(inspection.plan())
        if options.as_json:
            terminal.say(json.dumps(preview))
        return 0
    out_folder.prepare(options.out)
    return _judge_again(inspection, options.sweep, settings) if options.sweep else _run(inspection)


def estimate(inspection: Inspection[J]) -> tuple[Request, Duration]:
    """For `scalemark submit`. It refuses what the job would."""
    if inspection.options.sweep:
        raise BadInput(f"--sweep judges stored runs, which needs no job. Run `scalemark {inspection.command}` here.")
    out_folder.check_writable(inspection.options.out)
    plan = inspection.plan()
    return plan.request, plan.duration()


def show(inspection: Inspection[J], judgement: J, sweep: str | None) -> int:
    """Prints the verdict, writes its page and XML, and returns the exit status."""
    options = inspection.options
    with interrupts.deferred():  # the text names the page, so a signal waits until that is written
        with _progress(options):
            terminal.say(inspection.text(judgement))
        if options.as_json:
            terminal.say(json.dumps(output.as_json(judgement, sweep) | inspection.json_keys(judgement)))
        if options.out:
            out_folder.write(options.out, inspection.page(judgement), output.junit(inspection.command, judgement))
    return inspection.exit_status(judgement)


def _declare_demand(options: Options) -> None:
    """An inspection takes every GPU, unless the user chose a number."""
    size = {} if "gpus" in chosen_keys(options.overrides, options.config_dir) else {"gpus": "all"}
    with _progress(options):
        demand.declare([point.changed(size) for point in partial_points(options.overrides, options.config_dir)])


def _run(inspection: Inspection[J]) -> int:
    stop = None
    with _progress(inspection.options):
        plan = inspection.plan()
        runner, store = plan.runner, plan.runner.store
        attempt = runner.attempt
        assert attempt is not None
        given = attempt["options"]["given"] = given_to(plan, inspection.options)
        check_set_up([row.point for row in plan.rows()], given["hosts"], store)
        before = {*store.ids(), *(record.id for record in store.unfinished().values())}  # those may be recovered
        try:
            with runner.running(inspection.after_a_stop):
                plan.run()
        except interrupts.Interrupted as signal:
            stop = signal
        ids = {*store.ids()} - before | {record.id for record in plan.kept}
        read = store.load(ids)
        records = [each for each in read if each.attempt and each.attempt["id"] == attempt["id"]]
    if stop and not (records and inspection.judged_when_stopped):
        raise stop
    if not records:
        raise ScalemarkError(f"No run could be read back from {store.path}. Check that folder, and run it again.")
    try:
        unreadable = sorted(ids - {record.id for record in read})
        status = _conclude(inspection, Stored(store, records, attempt, unreadable=unreadable))
    finally:
        with _progress(inspection.options), interrupts.deferred():
            runner.publish()
    return stop.status if stop else status


def given_to(plan: plans.Plan, options: Options) -> Given:
    settings, keys = options.settings(), chosen_keys(options.overrides, options.config_dir)
    return plans.given(plan, nodes=settings.nodes, chose_gpus="gpus" in keys and settings.gpus != "all")


def _judge_again(inspection: Inspection[J], sweep: str, settings: Settings) -> int:
    allowed = (*_READ_WHEN_JUDGING, *(f"{key}=" for key in inspection.judging_keys))
    if unused := [word for word in inspection.options.overrides if not word.startswith(allowed)]:
        raise BadInput(f"--sweep judges stored runs, so {one_line(unused[-1], 80)} would do nothing. Leave one out.")
    store = Store(typed_path(settings.store))
    with _progress(inspection.options):
        stored = find(store, sweep, inspection.command, inspection.noun, inspection.can_judge)
    keep = store.exists and store.writable and not settings.dry_run
    try:
        return _conclude(inspection, stored, keep=keep)
    finally:
        if keep and settings.tracking == "online" and not stored.running:
            with _progress(inspection.options):
                publish_verdict(store, stored.records[0].experiment, stored.sweep)


def judged(inspection: Inspection[J], stored: Stored) -> J:
    """The inspection's own checks, and what no inspection may pass without."""
    judgement = inspection.judge(stored)
    if stored.unreadable:  # any of them may hold a failure
        names = terminal.some(stored.unreadable)
        judgement.add_missing("records", f"The records {names} cannot be read. Fix them, or run it again.")
    if stored.deleted:
        judgement.not_checked.append(f"{terminal.count(len(stored.deleted), 'run')} deleted in MLflow.")
    if tests := inspection.proves(stored):
        health.judge(stored.records, judgement)
        given: Given | None = stored.options.get("given")
        if given and given["gpus"]:
            tests = dataclasses.replace(tests, of_devices=(*tests.of_devices, health.TEST))
        proof.require(judgement, tests, given)
    return judgement


def _keep_failure(judgement: Judgement, earlier: list[VerdictRecord], stored: Stored) -> None:
    """Looking at the same runs again, or deleting the bad ones, clears no failure."""
    attempt = stored.attempt["id"] if stored.attempt else None
    stopped = stored.interim and not stored.running  # otherwise a retest may have cleared an interim failure
    own = [each for each in earlier if each.attempt == attempt and (stopped or not each.interim)]
    failed = [each for each in own if each.verdict == FAIL]
    if failed and judgement.conclusion != FAIL:
        first = next((check for check in failed[0].checks if check["verdict"] == FAIL), None)
        terms = f" against {baseline}" if (baseline := failed[0].against.get("baseline")) else ""
        where = f" on {terminal.some(first['hosts'])}" if first and first["hosts"] else ""
        why = f"{where}: {first['message']}" if first else "."
        judgement.add_fault("earlier verdict", f"These runs failed{terms}{why} That stands until new runs pass.")


def _conclude(inspection: Inspection[J], stored: Stored, *, keep: bool = True) -> int:
    """A live run and --sweep both end here."""
    try:
        with _progress(inspection.options):
            judgement = judged(inspection, stored)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise BadInput(  # a record can have the right types and still make no sense
            f"The records of the sweep {stored.sweep} cannot be judged ({type(error).__name__}: "
            f"{one_line(error, 200)}). If nobody edited them, please report it."
        ) from None
    earlier = verdicts.of_sweep(stored.store, stored.sweep, stored.records)
    if inspection.options.sweep and not inspection.has_own_terms:
        _keep_failure(judgement, [each for each in earlier if each.command == inspection.command], stored)
    verdict = VerdictRecord(
        id=new_id(),
        sweep=stored.sweep,
        command=inspection.command,
        verdict=judgement.conclusion,
        attempt=stored.attempt["id"] if stored.attempt else None,
        interim=stored.interim,
        judged=now(),
        against=judgement.against,
        records=[*(record.id for record in stored.records), *stored.unreadable],
        checks=[check.to_json() for check in judgement.checks],
        not_checked=judgement.not_checked,
    )
    standing = worst([verdict, *earlier])
    if standing and standing.verdict != verdict.verdict:
        note = f"An earlier verdict on this sweep was {standing.verdict}. `scalemark list` and MLflow still show that."
        judgement = dataclasses.replace(judgement, notes=[*judgement.notes, note])
    try:
        if keep:
            verdicts.add(stored.store, verdict)
    except OSError:
        terminal.warn(output.as_text(judgement, inspection.tables(judgement), [], None))
        raise
    return show(inspection, judgement, stored.sweep)


def _progress(options: Options) -> contextlib.AbstractContextManager[object]:
    """Under --json, all but the object goes to standard error."""
    return contextlib.redirect_stdout(sys.stderr if options.as_json else sys.stdout)
