"""Reads what --baseline names: an earlier sweep, another store, or a file of minimum figures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace

from scalemark import terminal
from scalemark.analysis import identity, tables
from scalemark.analysis.load import load
from scalemark.errors import BadInput
from scalemark.files import typed_path
from scalemark.importers import detect
from scalemark.inspection.check import bandwidth_rows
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
    """sweep: if the text names another store, the sweep to take in place of its latest."""
    if text == "fleet":
        return Baseline("its own fleet", text, [], [])
    path, bandwidths = typed_path(text), []
    source = str(path)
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
        stored = Store(path).load()
        results = [run for run in stored if run.sweep == sweep] or _latest(Store(path), stored)
        name, sweep = f"the sweep {results[0].sweep} in {path}", results[0].sweep
    else:
        stored = [] if "/" in text else load(store)
        if ("/" in text or path.suffix) and not any(run.sweep == text for run in stored):
            raise BadInput(
                f"--baseline {text} does not exist. Give a file of minimum figures, a store, a sweep's id or `fleet`."
            )
        sweep = None if text == "latest" else sweep_named("--baseline", text, "training run", stored, stored)
        results = [run for run in stored if run.sweep == sweep] if sweep else _latest(store, stored)
        name, source = f"the sweep {results[0].sweep}", results[0].sweep
    if attempt := results[-1].attempt if results else None:  # a sweep's name may have been used again
        results = [run for run in results if run.attempt and run.attempt["id"] == attempt["id"]]
    points = defaultdict(list)
    for run in results:
        if run.valid and run.kind != "diagnosis":
            if not run.spec.get("gpus") or (run.spec.get("phase") or "train") != "train":
                raise BadInput(f"Every figure in {name} must be for training, with a GPU count. Add a gpus column.")
            points[identity.point_key(run)].append(run)
    if not points:
        raise BadInput(f"There is no usable figure in {name}. Give another baseline.")
    measured = [_point(runs) for runs in points.values()]
    if any(identity.shortcomings(point.runs[0]) for point in measured):
        name += ", whose runs were too short to trust"
    return Baseline(name, source, measured, bandwidths, sweep)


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
        if not stopped and (verdict is None or verdict.verdict == PASS):
            return runs[::-1]
        terminal.say(f"The sweep {sweep} did not pass its check, so it is not used as the latest baseline.")
    raise BadInput(f"{store.path} has no sweep that can be a baseline. Run one, or give --baseline a sweep's id.")


def _point(runs: list[Result]) -> BaselinePoint:
    if runs[0].source == "measured":
        return BaselinePoint(runs, exact=False)
    return BaselinePoint([max(runs, key=lambda run: run.ips)], exact=True)
