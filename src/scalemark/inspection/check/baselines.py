"""Reads what --baseline names: an earlier sweep, another store, or a file of minimum figures."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import asdict, replace
from itertools import dropwhile
from pathlib import Path
from statistics import fmean

from scalemark import terminal
from scalemark.analysis import differences, faults, identity, tables
from scalemark.analysis.grouping import grouped
from scalemark.analysis.load import load, load_all
from scalemark.config.schema import KEYS
from scalemark.driver.plan import models
from scalemark.errors import BadInput
from scalemark.files import typed_path
from scalemark.inspection.check import coverage, fleet, levels, minimums
from scalemark.inspection.check.bandwidth import Minimum
from scalemark.inspection.check.terms import Baseline, BaselinePoint, Levels, RateMinimum
from scalemark.inspection.judgement import PASS
from scalemark.inspection.order import Order
from scalemark.inspection.stored import final_verdict, sweep_named
from scalemark.protocol import hooks
from scalemark.protocol.result import Result, System
from scalemark.protocol.spec import Flat
from scalemark.protocol.verdicts import worst
from scalemark.store import verdicts
from scalemark.store.record_format import from_json, to_json
from scalemark.store.records import Store

FLEET = Baseline("its own fleet", "fleet", [], [])


def read(text: str, store: Store, sweep: str | None = None, judged: Collection[str] = ()) -> Baseline:
    """If the text is `latest` or names another store, sweep is the one to take, and none that has a run whose id
    is among the judged."""
    if text == "fleet":
        return FLEET
    if (path := typed_path(text)).is_file():
        return _of_file(path)
    if path.is_dir():
        return _latest(Store(path), Store(path).load(), str(path), sweep, judged)
    stored = [] if "/" in text else load(store)
    if text == "latest":
        return _latest(store, stored, text, sweep, judged)
    if ("/" in text or path.suffix) and not any(run.sweep == text for run in stored):
        raise BadInput(
            f"--baseline {text} does not exist. Give a file of minimum figures, a store, a sweep's id or `fleet`."
        )
    if all(run.sweep != text for run in stored) and any(record.sweep == text for record in load_all(store)):
        raise BadInput(
            f"The sweep {text} timed no training, so it is no baseline. Give the sweep of a `scalemark run repeats=3`."
        )
    sweep = sweep_named("--baseline", text, "training run", stored, stored)
    return _of_sweep(f"the sweep {sweep}", sweep, [run for run in stored if run.sweep == sweep])


def _of_file(path: Path) -> Baseline:
    rows = minimums.read(path)
    stated = replace(of_minimums(path, rows), order=rows.order)
    name = FLEET.name if stated.is_fleet else stated.name
    return replace(stated, name=f"{name}, with the order in {path.name}") if rows.order else stated


def of_minimums(path: Path, rows: minimums.Minimums) -> Baseline:
    name = f"the figures in {path.name}"
    points = _points(rows.training, name) if rows.training or not (rows.bandwidths or rows.rates or rows.order) else []
    return Baseline(
        _with_caveat(name, points), str(path), points, rows.bandwidths, rates=rows.rates, left_out=rows.remarks
    )


def _of_sweep(name: str, source: str, runs: list[Result]) -> Baseline:
    runs = _newest_attempt(runs)
    points, tested = _points(runs, name), coverage.gpus_by_host(runs)
    lost = _without_figure(runs)
    if failed := next(filter(_may_be_a_fault, lost), None):
        raise BadInput(
            f"{failed.name} in {name} gave no figure ({tables.problem(failed).rstrip('.')}), so that sweep is no "
            "baseline. Measure it again, or give another baseline."
        )
    left_out = list(dict.fromkeys(f"{run.name}, which has no figure in the baseline." for run in lost))
    baseline = Baseline(_with_caveat(name, points), source, points, [], runs[0].sweep)
    return replace(baseline, gpus_by_host=tested, levels=levels.of(runs), left_out=left_out)


def _newest_attempt(runs: list[Result]) -> list[Result]:
    """A sweep's name may have been used again."""
    attempt = runs[-1].attempt
    return [run for run in runs if not attempt or (run.attempt and run.attempt["id"] == attempt["id"])]


def _without_figure(runs: list[Result]) -> list[Result]:
    """The runs of the points at which none gave one."""
    valid = {identity.point_key(run): run for run in runs if run.valid}.values()
    lost = (run for run in runs if not run.valid and run.is_comparable)
    return [run for run in lost if all(differences.from_baseline(each, run) for each in valid)]


def _may_be_a_fault(run: Result) -> bool:
    """A sweep may well reach past the memory or the GPUs that there are."""
    return run.source == "measured" and run.status in ("failed", "timeout")


def _latest(store: Store, stored: list[Result], source: str, sweep: str | None, judged: Collection[str]) -> Baseline:
    by_sweep, itself = defaultdict(list), {run.sweep for run in stored if run.id in judged}
    for run in sorted(stored, key=lambda run: run.started or "", reverse=True):
        if run.is_comparable and run.sweep not in itself:
            by_sweep[run.sweep].append(run)
    sweeps = {name: _newest_attempt(runs[::-1]) for name, runs in by_sweep.items()}  # the newest first
    if sweep is None or sweep not in sweeps:
        sweep = _newest_sound(store, sweeps)
    name = f"the sweep {sweep}" + ("" if source == "latest" else f" in {source}")
    since = dropwhile(lambda runs: runs[0].sweep != sweep, sweeps.values())
    return _with_earlier_bars(_of_sweep(name, source, sweeps[sweep]), store, since)


def _points(runs: list[Result], baseline: str) -> list[BaselinePoint]:
    by_point = defaultdict(list)
    for run in runs:
        if run.valid and run.kind != "diagnosis":
            if not run.spec.get("gpus") or (run.spec.get("phase") or "train") != "train":
                raise BadInput(f"Every figure in {baseline} must be for training, with a GPU count. Add a gpus column.")
            by_point[identity.point_key(run)].append(run if run.source == "measured" else _with_default_workload(run))
    if not by_point:
        raise BadInput(f"There is no usable figure in {baseline}. Give another baseline.")
    return [_point(own, baseline) for own in by_point.values()]


def _with_caveat(name: str, points: list[BaselinePoint]) -> str:
    too_short = any(identity.shortcomings(point.runs[0]) for point in points)
    return f"{name}, whose runs were too short to trust" if too_short else name


def to_definition(baseline: Baseline) -> Flat:
    """All that judging needs, so that a verdict can be given again where the file or sweep is gone."""

    def definition(point: BaselinePoint) -> Flat:
        first = point.runs[0]
        system: System = {**first.system, "nodes": (first.system.get("nodes") or [])[:1]}
        record = hooks.hidden(to_json(replace(first, ranks=[], system=system)))
        return {"record": record, "total_ips": point.rates, "exact": point.exact}

    return {
        "points": list(map(definition, baseline.points)),
        "bandwidths": list(map(asdict, baseline.bandwidths)),
        "rates": list(map(asdict, baseline.rates)),
        "gpus_by_host": baseline.gpus_by_host,
        "levels": baseline.levels,
        "left_out": baseline.left_out,
        "order": asdict(baseline.order),
    }


def from_definition(name: str, definition: Flat) -> Baseline:
    points = []
    for point in definition["points"]:
        first = from_json(point["record"])
        points.append(
            BaselinePoint([replace(first, metrics={"total_ips": ips}) for ips in point["total_ips"]], point["exact"])
        )
    bandwidths = [Minimum(**row) for row in definition["bandwidths"]]
    rates = [RateMinimum(**row) for row in definition.get("rates", [])]
    tested, left_out = definition.get("gpus_by_host", {}), definition.get("left_out", [])
    baseline = Baseline(name, "", points, bandwidths, rates=rates, gpus_by_host=tested, left_out=left_out)
    return replace(baseline, levels=definition.get("levels", {}), order=Order(**definition.get("order", {})))


def _newest_sound(store: Store, sweeps: dict[str, list[Result]]) -> str:
    """The newest sweep that has not failed a check, nor is a check that was stopped. A retry clears no failure."""
    for sweep, runs in sweeps.items():
        verdict = worst(each for each in verdicts.of_sweep(store, sweep) if each.command != "diagnose")
        stopped = runs[-1].kind == "check" and not final_verdict(store, runs[-1])
        if stopped or (verdict and verdict.verdict != PASS):
            terminal.say(f"The sweep {sweep} did not pass its check, so it is not used as the latest baseline.")
        elif not verdict and (trouble := faults.in_words(runs) or (any(map(_may_be_a_fault, runs)) and "a run failed")):
            terminal.say(f"In the sweep {sweep}, {trouble}, so it is not used as the latest baseline.")
        else:
            return sweep
    raise BadInput(f"{store.path} has no sweep that can be a baseline. Run one, or give --baseline a sweep's id.")


def _with_default_workload(run: Result) -> Result:
    """A figure that names no model is for the default one, and not for any."""
    if run.spec.get("seq_len") and not run.spec.get("model"):
        raise BadInput("A minimum in tokens a second needs its model. Add a model column.")
    model = run.spec.get("model") or KEYS["model"].default
    profile = models.profiles().get(model)
    defaults = {"model": model, "phase": "train", "image_size": profile["image_size"] if profile else None}
    return replace(run, spec=run.spec | {key: run.spec.get(key) or value for key, value in defaults.items() if value})


def _with_earlier_bars(baseline: Baseline, store: Store, sweeps: Iterable[list[Result]]) -> Baseline:
    """Only a pass against a sweep lowers a bar, so neither small losses nor a sweep in between can.

    sweeps: its own and the older ones, the newest first."""
    points, other_work = list(baseline.points), list[BaselinePoint]()
    settled: set[str] = set()  # kinds of work
    highest = baseline.levels
    for runs in sweeps:
        bars, accepted, their_levels = _bars(runs, store)
        highest = highest if settled else levels.highest(highest, their_levels)
        for bar in bars:
            work = identity.peer_key(bar.runs[0])
            if work in settled or not any(bar.is_for(point.card) for point in baseline.points):
                continue
            if same := [index for index, point in enumerate(points) if not bar.mismatches(point.runs[0])]:
                points[same[0]] = max(points[same[0]], bar, key=lambda point: fmean(point.rates))
            elif any(identity.peer_key(point.runs[0]) == work for point in baseline.points):
                points.append(bar)
            else:
                other_work.append(bar)
        settled |= {identity.peer_key(point.runs[0]) for point in accepted}
    name = baseline.name + " or, where they ask more, earlier checks" * (points != baseline.points)
    unchecked = dict.fromkeys(f"{bar.name}, which only an earlier check ran." for bar in other_work)
    return replace(baseline, name=name, points=points, levels=highest, left_out=[*baseline.left_out, *unchecked])


def _bars(runs: list[Result], store: Store) -> tuple[list[BaselinePoint], list[BaselinePoint], Levels]:
    """The measured figures that a sweep was held to, with its own if it passed; those that it passed against; and
    the cards' levels in the first."""
    checks = [each for each in verdicts.of_sweep(store, runs[0].sweep) if each.command == "check"]
    earlier = [from_definition("", each.against["definition"]) for each in checks if "definition" in each.against]
    held_to = [point for each in earlier for point in each.points if not point.exact]
    held_levels = levels.highest(*(each.levels for each in earlier))
    if not (verdict := worst(checks)) or verdict.verdict != PASS:
        return held_to, [], held_levels
    own = [run for run in faults.sound(runs) if run.source == "measured" and run.kind != "diagnosis"]
    bars = [*held_to, *(_point(each, "") for each in grouped(own, identity.point_key))]
    return bars, held_to, levels.highest(held_levels, levels.of(own))


def _point(runs: list[Result], baseline: str) -> BaselinePoint:
    if not (sound := faults.sound(runs)):
        raise BadInput(
            f"{runs[0].name} in {baseline} is no baseline, since {faults.in_words(runs)}. "
            "Measure it again, or give another baseline."
        )
    if sound[0].source == "measured":
        return BaselinePoint(fleet.typical(sound), exact=False)
    return BaselinePoint([max(sound, key=lambda run: run.ips)], exact=True)
