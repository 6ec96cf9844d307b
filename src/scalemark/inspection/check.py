"""`scalemark check`: runs the benchmark, or takes a stored sweep, and accepts or rejects the machine."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from scalemark import names, terminal
from scalemark.analysis import differences, grouping, labels, selection
from scalemark.analysis.load import load
from scalemark.analysis.scaling import rates
from scalemark.analysis.verdicts import acceptance, fleet
from scalemark.analysis.verdicts.acceptance import INCONCLUSIVE, Outcome, Subject
from scalemark.config.compose import CONFIG_NAME, Point, Request, compose, partial_settings
from scalemark.config.schema import speed_settings
from scalemark.driver import summary
from scalemark.driver.launch.together import MOST_AT_ONCE
from scalemark.driver.plan.duration import Duration
from scalemark.driver.plan.points import Planned, plan
from scalemark.driver.runner import Runner
from scalemark.errors import BadInput
from scalemark.files import digest, typed_path
from scalemark.inspection import bandwidth_check, baselines, out_folder
from scalemark.inspection.bandwidth_check import Probes
from scalemark.inspection.baselines import Baseline, Reference
from scalemark.inspection.points import Base, new_runner, with_defaults
from scalemark.inspection.rounds import Rounds
from scalemark.protocol.result import Result
from scalemark.store.records import Store

Subjects = Callable[[Sequence[Result]], list[Subject]]

_MAX_PRINTED = 32  # subjects
_READ_WHEN_JUDGING = ("store=", "thresholds.", "dry_run=", "+experiment=", CONFIG_NAME)


@dataclass(frozen=True)
class Options:
    overrides: list[str]
    config_dir: Path | None
    baseline: str
    tolerance: float | None
    sweep: str | None
    max_repeats: int
    out: Path
    at_once: int = MOST_AT_ONCE


def check(options: Options) -> int:
    settings = partial_settings(options.overrides, options.config_dir)
    store = Store(typed_path(settings.store))
    if settings.dry_run:
        out_folder.check_writable(options.out)
    else:
        out_folder.prepare(options.out)
    baseline = baselines.read(options.baseline, store)
    references, minimums = baseline.references, baseline.bandwidths
    tolerance = (0 if baseline.exact else 5) if options.tolerance is None else options.tolerance

    def subjects(results: Sequence[Result]) -> list[Subject]:
        if references:
            return [*_against(references, results), *_unmeasured(references, results)]
        return _fleets(results, settings.thresholds.efficiency, tolerance)

    results: list[Result] = []
    outcomes: list[Outcome] = []
    if options.sweep:
        if unused := [word for word in options.overrides if not word.startswith(_READ_WHEN_JUDGING)]:
            raise BadInput(f"--sweep judges stored runs, so {unused.pop()} would do nothing. Leave one of them out.")
        if baseline.needs_training:
            results = _stored(store, options.sweep, references)
            outcomes = acceptance.decide(subjects(results), tolerance)
        probed = bandwidth_check.stored(minimums, store, options.sweep, tolerance, results) if minimums else None
    else:
        rounds, probes = _parts(options, baseline, resume=settings.resume)
        if settings.dry_run:
            if rounds:
                rounds.print_plan()
            if probes:
                probes.print_plan()
            return 0
        if rounds:
            with rounds.runner.running("repeat the command with resume=true, or judge them with --sweep latest"):
                results, outcomes = _measure(rounds, subjects, tolerance)
        probed = probes.run(tolerance, options.max_repeats) if probes else None

    from scalemark.analysis.report import check_page  # here, since matplotlib is slow to import

    context = [f"The baseline is {baseline.name}.", *(_context(references, results) if results else [])]
    if probed:
        outcomes, context = outcomes + probed.outcomes, context + probed.context
    check_page.write(options.out, outcomes, tolerance, context)
    verdict = acceptance.overall(outcomes)
    if not settings.dry_run:
        baselines.record_verdict(store, probed.sweep if probed else results[0].sweep, verdict)
    _print(outcomes, context)
    terminal.say(
        f"\nVerdict: {verdict}, at a tolerance of {tolerance:g}%. See index.html and junit.xml in {options.out}."
    )
    return acceptance.EXIT_STATUS[verdict]


def preview(options: Options) -> tuple[Request, Duration]:
    """Refuses what check() would, and runs nothing."""
    if options.sweep:
        raise BadInput("--sweep judges stored runs, which needs no job. Run `scalemark check --sweep` here.")
    out_folder.check_writable(options.out)
    store = Store(typed_path(partial_settings(options.overrides, options.config_dir).store))
    rounds, probes = _parts(options, baselines.read(options.baseline, store), resume=False)
    parts = [part for part in (rounds, probes) if part]
    request = dataclasses.replace(parts[0].request, points=[point for part in parts for point in part.request.points])
    estimates = [part.estimate() for part in parts]
    return request, Duration(sum(e.seconds for e in estimates), [note for e in estimates for note in e.assumptions])


def _parts(options: Options, baseline: Baseline, *, resume: bool) -> tuple[Rounds | None, Probes | None]:
    """The training runs and the bandwidth probes that the baseline needs."""
    rounds = _rounds(options, baseline.references, resume=resume) if baseline.needs_training else None
    if not baseline.bandwidths:
        return rounds, None
    return rounds, Probes(baseline.bandwidths, options.overrides, options.config_dir, rounds.runner if rounds else None)


def _print(outcomes: list[Outcome], context: list[str]) -> None:
    """A large check shows only its worst exceptions."""
    large, exceptions = len(outcomes) > _MAX_PRINTED, acceptance.exceptions(outcomes)
    shown = exceptions[:_MAX_PRINTED] if large else outcomes
    terminal.say(f"\n{acceptance.tally(outcomes)}\n")
    if shown:
        terminal.say(terminal.table(acceptance.header(shown)[:-1], [outcome.row()[:-1] for outcome in shown]) + "\n")
    sentences = [outcome.sentence() for outcome in shown if outcome.reason]
    if large and len(exceptions) > len(shown):
        sentences.append(f"{len(exceptions) - len(shown):,} more exceptions are in index.html.")
    for sentence in [*sentences, *context]:
        terminal.say(f"- {sentence}")


def _measure(rounds: Rounds, subjects: Subjects, tolerance: float) -> tuple[list[Result], list[Outcome]]:
    """After the minimum number of rounds, only inconclusive subjects and their peers run again."""
    results, todo = list[Result](), rounds.points
    for number in range(rounds.most):
        results += rounds.run(todo, number)
        outcomes = acceptance.decide(subjects(results), tolerance)
        undecided = [
            outcome.subject for outcome in outcomes if outcome.verdict == INCONCLUSIVE and outcome.subject.baseline
        ]
        wanted = {run.point for subject in undecided for run in [*subject.runs, *subject.peers]}
        broken = {run.point for run in results if not run.valid}
        todo = [p for p in rounds.points if p.label not in broken and (number + 1 < rounds.least or p.label in wanted)]
        if not todo:
            break
    return results, outcomes


def _rounds(options: Options, references: list[Reference], *, resume: bool) -> Rounds:
    if resume:  # Base.of refuses it, since other commands cannot resume
        overrides = [word for word in options.overrides if not word.lstrip("+").startswith("resume=")]
        options = dataclasses.replace(options, overrides=[*overrides, "resume=false"])
    request, runner, points = _planned(options, references) if references else _fleet_points(options)
    return Rounds(request, runner, points, most=options.max_repeats, at_once=options.at_once, resume=resume)


def _fleet_points(options: Options) -> tuple[Request, Runner, list[Planned]]:
    base = Base.of("check", with_defaults(options.overrides, {"gpus": "all"}, options.config_dir), options.config_dir)
    spec = base.point.spec
    if spec.gpus < 2:
        raise BadInput(
            "One device has no fleet to compare with. Give --baseline a file of minimum figures, or a sweep."
        )
    # Each device keeps the loader workers that it has in the full run.
    same = {} if spec.data.workers is None else {"data.workers": spec.data.workers}
    nodes = [base.variant(f"{host} alone", same, host) for host in base.hosts if 1 < spec.per_node < spec.gpus]
    alone = base.alone(same)
    if alone[0].skip:
        raise BadInput(f"`scalemark check` runs each device alone, which would be skipped: {alone[0].skip}")
    return base.request, base.runner, [*alone, *nodes, base.variant("all together", same)]


def _planned(options: Options, references: list[Reference]) -> tuple[Request, Runner, list[Planned]]:
    """The baseline's points, with the command line's overrides applied."""
    requests = [
        compose(with_defaults(options.overrides, reference.settings()), multirun=True, config_dir=options.config_dir)
        for reference in references
    ]
    wanted: dict[str, tuple[Point, list[Reference]]] = {}
    for request, reference in zip(requests, references, strict=True):
        for composed in request.points:
            wanted.setdefault(digest(composed.settings.flat()), (composed, []))[1].append(reference)
    if any(point.settings.batch == "max" or isinstance(point.settings.gpus, str) for point, _ in wanted.values()):
        raise BadInput("With a baseline, batch and gpus must match its numbers. Leave them out.")
    request = dataclasses.replace(
        requests[0], overrides=options.overrides, points=[point for point, _ in wanted.values()]
    )
    runner, planned = new_runner(request, "check"), plan(request)
    summary.opening(planned)
    # A file may list several cards: run only the rows for this machine's.
    rows = [own for _, own in wanted.values()]
    here = [p for p, own in zip(planned, rows, strict=True) if any(r.is_for(p.placement.device) for r in own)]
    points = [
        dataclasses.replace(point, label=f"{n}: {runner.blank(point).name}")
        for n, point in enumerate(here or planned, 1)
    ]
    for point in points:
        if not point.skip and (point.machine.models or not point.machine.assumed):  # tuning depends on the model
            baselines.match(references, runner.blank(point, with_images=True))
    return request, runner, points


def _stored(store: Store, sweep: str, references: list[Reference]) -> list[Result]:
    results = [
        run for run in selection.select(load(store), {"sweep": [sweep]}) if run.spec.get("gpus") and not run.role
    ]
    if not results or {run.id for run in results} & {run.id for reference in references for run in reference.runs}:
        raise BadInput(
            f"--sweep {sweep} is the baseline itself, or has no run to judge. Name the sweep to be accepted."
        )
    return results


def _fleets(results: Sequence[Result], efficiency: float, tolerance: float) -> list[Subject]:
    """Devices are peers only if they ran the same work. Their cards may differ: a wrong card fails."""
    families = defaultdict(list)
    for run in results:
        work = speed_settings(run.spec) | {"batch": run.spec.get("batch"), "data.workers": None}
        families[digest(work)].append(run)
    subjects = [fleet.subjects(family, efficiency, tolerance) for family in families.values()]
    if not all(subjects):
        raise BadInput(
            "Some of these runs have no peer: a fleet needs the same work on several devices. Give a --baseline."
        )
    return [subject for family in subjects for subject in family]


def _against(references: list[Reference], results: Sequence[Result]) -> list[Subject]:
    points = defaultdict(list)
    for run in results:
        points[digest([{**run.spec, "seed": None}, grouping.hosts(run)])].append(run)
    subjects = []
    for runs in points.values():
        name = f"{acceptance.place(runs)}: {runs[0].workload}"
        if valid := [run for run in runs if run.valid]:
            reference = baselines.match(references, valid[0])
            against = "the minimum" if reference.exact else "the baseline"
            subjects.append(Subject(name, runs, rates(reference.runs), against, reference.exact))
        else:
            subjects.append(Subject(name, runs, [], "the baseline"))
    return subjects


def _for_other_cards(references: list[Reference], results: Sequence[Result]) -> list[Reference]:
    devices = {run.system.get("device") for run in results}
    return [reference for reference in references if not any(map(reference.is_for, devices))]


def _unmeasured(references: list[Reference], results: Sequence[Result]) -> list[Subject]:
    """The baseline's points with no run. One for another card is left out, unless its name may be a misspelling."""
    others, subjects = _for_other_cards(references, results), []
    for reference in references:
        gap = None
        if reference in others:
            if names.is_known_card(reference.card or ""):
                continue
            gap = f"{reference.card} is neither this machine's card nor one that we know. Correct or delete the row."
        elif not all(map(reference.mismatches, results)):
            continue
        subject = Subject(reference.name, [], rates(reference.runs), "the baseline", reference.exact, gap=gap)
        subjects.append(dataclasses.replace(subject, planned_unit=reference.runs[0].unit))
    return subjects


def _context(references: list[Reference], results: Sequence[Result]) -> list[str]:
    run = next((run for run in results if run.valid), results[0])
    work = labels.summarise({**grouping.conditions(run), "batch": run.spec["batch"]})
    sentences = [f"The runs are the sweep {run.sweep}{'' if references else ': ' + work}."]
    if run.spec.get("gpu") == "cpu":
        sentences.append("The ranks are CPU processes: this says nothing about any GPU.")
    if others := _for_other_cards(references, results):
        sentences.append(f"Not checked, since no card here matches: {'; '.join(other.name for other in others)}.")
    if references and run.valid:
        theirs = baselines.match(references, run).runs[0]
        if unlike := differences.confounders(theirs, run, ["ranks", "device"]):
            sentences.append(f"The baseline and this machine also differ in {labels.and_list(list(map(str, unlike)))}.")
    return sentences
