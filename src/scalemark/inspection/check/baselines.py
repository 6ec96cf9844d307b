"""A check's baseline, which is an earlier sweep or a file of minimum figures: what to run, and what is comparable."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from scalemark import names, terminal
from scalemark.analysis import differences, grouping, labels, tables
from scalemark.analysis.load import load
from scalemark.config.grammar import quoted
from scalemark.errors import BadInput
from scalemark.files import digest, typed_path
from scalemark.importers import detect
from scalemark.inspection.check import bandwidth
from scalemark.inspection.check.bandwidth import Minimum
from scalemark.inspection.judgement import PASS
from scalemark.inspection.stored import final_verdict, sweep_named
from scalemark.protocol.result import Result
from scalemark.protocol.spec import Flat
from scalemark.protocol.verdicts import worst
from scalemark.store import verdicts
from scalemark.store.records import Store

# Only these settings are copied. A baseline may come from another site, so its paths, hooks and commands are not.
_WORKLOAD: tuple[str, ...] = (
    "model",
    "image_size",
    "gpus",
    "batch",
    "accumulate",
    "precision",
    "data",
    "tuning",
    "backend",
)
_WORKLOAD += ("seq_len", "parallel", "activation_checkpointing")
_WINDOW = ("warmup", "steps")
# These may differ from the baseline. The page names those that do.
_MAY_DIFFER = ("software.", "env.", "runtime", "launcher", "data.workers", "data.hook", "table.", "tool")


@dataclass(frozen=True)
class BaselinePoint:
    """The baseline's runs of one point."""

    runs: list[Result]
    exact: bool  # a stated minimum

    @property
    def name(self) -> str:
        known = labels.settings(self.runs[0])
        return labels.summarise({**known, "device": known.get("device") or "any card", "source": "measured"})

    @property
    def noun(self) -> str:
        return "the minimum" if self.exact else "the baseline"

    @property
    def rates(self) -> list[float]:
        return [run.ips for run in self.runs]

    @property
    def card(self) -> str | None:
        return self.runs[0].system.get("device")

    def is_for(self, device: str | None) -> bool:
        return not self.card or not device or names.names_card(self.card, device)

    def settings(self) -> dict[str, str]:
        """The overrides that run the same workload."""
        spec = self.runs[0].spec
        keys = [*_WORKLOAD, *(key for key in spec if key.startswith("tuning.")), *(() if self.exact else _WINDOW)]
        values = {key: spec[key] for key in keys if spec.get(key) is not None}
        if spec.get("gpu") == "cpu":
            values |= {key: spec[key] for key in ("gpu", "threads") if spec.get(key)}
        if values.get("data", "synthetic") != "synthetic":
            values |= {key: spec[key] for key in ("data.cache", "data.decode", "data.prefetch") if spec.get(key)}
        return {
            key: quoted(value) if isinstance(value, str) and not value.isidentifier() else labels.as_typed(value)
            for key, value in values.items()
        }

    def mismatches(self, run: Result) -> list[str]:
        """Why the run is not comparable with this point. A setting that a table omits matches any value."""
        return [str(item) for item in differences.between(self.runs[0], run).known if self._matters(item)]

    def _matters(self, difference: differences.Difference) -> bool:
        key = difference.key
        if self.exact and (key == "ranks" or (key == "accumulate" and key not in self.runs[0].spec)):
            return False  # the table did not state it
        if key == "device":
            return not names.names_card(difference.a, difference.b)
        if difference.kind == "hardware":
            return key in ("gpus", "nodes")
        return not key.startswith(_MAY_DIFFER)


@dataclass(frozen=True)
class Baseline:
    name: str
    source: str  # as --baseline would give the same one again
    points: list[BaselinePoint]  # none for a fleet, or for a file that requires only bandwidths
    bandwidths: list[Minimum]

    @property
    def exact(self) -> bool:
        return bool(self.bandwidths) or any(point.exact for point in self.points[:1])

    @property
    def needs_training(self) -> bool:
        return bool(self.points) or not self.bandwidths

    def described(self) -> Flat:
        """With its figures, since the file or sweep may not last as long as the verdict."""
        figures = [
            {"point": point.name, "unit": point.runs[0].unit.rate, "values": [run.speed for run in point.runs]}
            for point in self.points
        ]
        figures += [{"point": row.name, "unit": "GB/s", "values": [row.busbw]} for row in self.bandwidths]
        return {"baseline": self.name, "figures": figures}


def read(text: str, store: Store) -> Baseline:
    if text == "fleet":
        return Baseline("its own fleet", text, [], [])
    path, bandwidths = typed_path(text), []
    source = str(path)
    if path.is_file():
        name, bandwidths = f"the figures in {path.name}", bandwidth.read(path)
        only_bandwidth, rows = bandwidth.rows_without_throughput(path)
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
        results = _latest(Store(path), Store(path).load())
        name = f"the sweep {results[0].sweep} in {path}"
    else:
        stored = [] if "/" in text else load(store)
        if ("/" in text or path.suffix) and not any(run.sweep == text for run in stored):
            raise BadInput(
                f"--baseline {text} does not exist. Give a file of minimum figures, a store, a sweep's id or `fleet`."
            )
        sweep = None if text == "latest" else sweep_named("--baseline", text, "training run", stored, stored)
        results = [run for run in stored if run.sweep == sweep] if sweep else _latest(store, stored)
        name, source = f"the sweep {results[0].sweep}", results[0].sweep
    points = defaultdict(list)
    for run in results:
        if run.valid and run.kind != "diagnosis":
            if not run.spec.get("gpus") or (run.spec.get("phase") or "train") != "train":
                raise BadInput(f"Every figure in {name} must be for training, with a GPU count. Add a gpus column.")
            points[digest([grouping.conditions(run), run.spec["gpus"], run.spec.get("batch")])].append(run)
    if not points:
        raise BadInput(f"There is no usable figure in {name}. Give another baseline.")
    measured = [_point(runs) for runs in points.values()]
    if any(grouping.shortcomings(point.runs[0]) for point in measured):
        name += ", whose runs were too short to trust"
    return Baseline(name, source, measured, bandwidths)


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


def match(points: Sequence[BaselinePoint], run: Result) -> BaselinePoint:
    mismatches = [point.mismatches(run) for point in points]
    if all(mismatches):
        raise BadInput(
            f"The baseline is not comparable with {run.name}: its closest point differs in "
            f"{labels.and_list(min(mismatches, key=len))}. Give the same settings, or another baseline."
        )
    comparable = [point for point, reasons in zip(points, mismatches, strict=True) if not reasons]
    return max(comparable, key=lambda point: point.runs[0].ips)  # the strictest


def _point(runs: list[Result]) -> BaselinePoint:
    if runs[0].source == "measured":
        return BaselinePoint(runs, exact=False)
    return BaselinePoint([max(runs, key=lambda run: run.ips)], exact=True)
