"""Reads what --baseline names: an earlier sweep, another store, or a file of minimum figures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from statistics import fmean

from scalemark import terminal
from scalemark.analysis import faults, identity, tables
from scalemark.analysis.load import load
from scalemark.config.schema import KEYS
from scalemark.driver.plan import models
from scalemark.errors import BadInput
from scalemark.files import typed_path
from scalemark.importers import detect
from scalemark.inspection.check import bandwidth_rows, fleet
from scalemark.inspection.check.bandwidth import Minimum
from scalemark.inspection.check.terms import Baseline, BaselinePoint
from scalemark.inspection.judgement import PASS
from scalemark.inspection.stored import final_verdict, sweep_named
from scalemark.protocol import hooks
from scalemark.protocol.result import Result, System
from scalemark.protocol.spec import Flat
from scalemark.protocol.verdicts import worst
from scalemark.store import verdicts
from scalemark.store.record_format import from_json, to_json
from scalemark.store.records import Store


def read(text: str, store: Store, sweep: str | None = None) -> Baseline:
    """sweep: if the text is `latest` or names another store, the sweep to take as its latest."""
    if text == "fleet":
        return Baseline("its own fleet", text, [], [])
    path, bandwidths = typed_path(text), []
    source, latest_in = str(path), None
    if path.is_file():
        name, bandwidths = f"the figures in {path.name}", bandwidth_rows.read(path)
        only_bandwidth, rows = bandwidth_rows.rows_without_throughput(path)
        if rows and only_bandwidth == rows:
            return Baseline(name, source, [], bandwidths)
        results = detect.read(path)
        if len(blanks := [run for run in results if not run.valid]) > only_bandwidth:
            blank = next((run for run in blanks if run.spec.get("model")), blanks[0])
            raise BadInput(
                f"{path.name} has no usable figure for {BaselinePoint([blank], exact=True).name} "
                f"({tables.problem(blank).rstrip('.')}). Fill it in, or delete that row."
            )
    elif path.is_dir():
        stored = (latest_in := Store(path)).load()
        results = [run for run in stored if run.sweep == sweep] or _latest(latest_in, stored)
        name, sweep = f"the sweep {results[0].sweep} in {path}", results[0].sweep
    else:
        stored = [] if "/" in text else load(store)
        if ("/" in text or path.suffix) and not any(run.sweep == text for run in stored):
            raise BadInput(
                f"--baseline {text} does not exist. Give a file of minimum figures, a store, a sweep's id or `fleet`."
            )
        if text == "latest":
            latest_in = store
        else:
            sweep = sweep_named("--baseline", text, "training run", stored, stored)
        results = [run for run in stored if run.sweep == sweep] or _latest(store, stored)
        sweep = results[0].sweep
        name, source = f"the sweep {sweep}", text if latest_in else sweep
    if attempt := results[-1].attempt if results else None:  # a sweep's name may have been used again
        results = [run for run in results if run.attempt and run.attempt["id"] == attempt["id"]]
    points = defaultdict(list)
    for run in results:
        if run.valid and run.kind != "diagnosis":
            if not run.spec.get("gpus") or (run.spec.get("phase") or "train") != "train":
                raise BadInput(f"Every figure in {name} must be for training, with a GPU count. Add a gpus column.")
            points[identity.point_key(run)].append(run if run.source == "measured" else _with_default_workload(run))
    if not points:
        raise BadInput(f"There is no usable figure in {name}. Give another baseline.")
    measured = [_point(runs, name) for runs in points.values()]
    if any(identity.shortcomings(point.runs[0]) for point in measured):
        name += ", whose runs were too short to trust"
    baseline = Baseline(name, source, measured, bandwidths, sweep)
    return _with_its_own_baseline(baseline, latest_in) if latest_in else baseline


def to_definition(baseline: Baseline) -> Flat:
    """All that judging needs, so that a verdict can be given again where the file or sweep is gone."""

    def definition(point: BaselinePoint) -> Flat:
        first = point.runs[0]
        system: System = {**first.system, "nodes": (first.system.get("nodes") or [])[:1]}
        record = hooks.hidden(to_json(replace(first, ranks=[], system=system)))
        return {"record": record, "total_ips": point.rates, "exact": point.exact}

    return {"points": list(map(definition, baseline.points)), "bandwidths": list(map(asdict, baseline.bandwidths))}


def from_definition(name: str, definition: Flat) -> Baseline:
    points = []
    for point in definition["points"]:
        first = from_json(point["record"])
        points.append(
            BaselinePoint([replace(first, metrics={"total_ips": ips}) for ips in point["total_ips"]], point["exact"])
        )
    return Baseline(name, "", points, [Minimum(**row) for row in definition["bandwidths"]])


def _latest(store: Store, results: Sequence[Result]) -> list[Result]:
    """The newest sweep that has not failed a check, nor is a check that was stopped. A retry clears no failure."""
    sweeps = defaultdict(list)
    for run in sorted(results, key=lambda run: run.started or "", reverse=True):
        if run.is_comparable:
            sweeps[run.sweep].append(run)
    for sweep, runs in sweeps.items():
        verdict = worst(each for each in verdicts.of_sweep(store, sweep) if each.command != "diagnose")
        stopped = runs[0].kind == "check" and not final_verdict(store, runs[0])
        if stopped or (verdict and verdict.verdict != PASS):
            terminal.say(f"The sweep {sweep} did not pass its check, so it is not used as the latest baseline.")
        elif not verdict and (disturbance := faults.in_words(runs)):
            terminal.say(f"In the sweep {sweep}, {disturbance}, so it is not used as the latest baseline.")
        else:
            return runs[::-1]
    raise BadInput(f"{store.path} has no sweep that can be a baseline. Run one, or give --baseline a sweep's id.")


def _with_default_workload(run: Result) -> Result:
    """A figure that names no model is for the default one, and not for any."""
    if run.spec.get("seq_len") and not run.spec.get("model"):
        raise BadInput("A minimum in tokens a second needs its model. Add a model column.")
    model = run.spec.get("model") or KEYS["model"].default
    profile = models.profiles().get(model)
    defaults = {"model": model, "phase": "train", "image_size": profile["image_size"] if profile else None}
    return replace(run, spec=run.spec | {key: run.spec.get(key) or value for key, value in defaults.items() if value})


def _with_its_own_baseline(baseline: Baseline, store: Store) -> Baseline:
    """Where the sweep passed against a faster one, that one's figures stand, so that small losses cannot add up."""
    earlier = [
        point
        for verdict in verdicts.of_sweep(store, baseline.sweep or "")
        if "definition" in verdict.against
        for point in from_definition("", verdict.against["definition"]).points
        if not point.exact
    ]
    points = [
        max([point, *(old for old in earlier if not old.mismatches(point.runs[0]))], key=lambda p: fmean(p.rates))
        for point in baseline.points
    ]
    if points == baseline.points:
        return baseline
    return replace(baseline, name=f"{baseline.name} or, where faster, its own baseline", points=points)


def _point(runs: list[Result], baseline: str) -> BaselinePoint:
    if not (sound := faults.sound(runs)):
        raise BadInput(
            f"{runs[0].name} in {baseline} is no baseline, since {faults.in_words(runs)}. "
            "Measure it again, or give another baseline."
        )
    if sound[0].source == "measured":
        return BaselinePoint(fleet.typical(sound), exact=False)
    return BaselinePoint([max(sound, key=lambda run: run.ips)], exact=True)
