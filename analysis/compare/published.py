"""Published figures, and the user's measurement that is closest to each."""

import csv
import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from scalemark import names
from scalemark.analysis.scaling import Point
from scalemark.protocol.findings import Code
from scalemark.protocol.result import Result


@dataclass(frozen=True, eq=False)
class Citation:
    figure: Result
    source: str  # with its conditions
    submission: str
    recipe: str
    publisher: str
    machine: str  # figures that share this are not independent
    short_list: bool
    atypical: str | None = None  # why it sets only a lower limit. It completes "the figures are ...".
    factor: float = 1  # converts it to another language model or sequence length

    @property
    def speed(self) -> float:
        """In images/s or tokens/s, over all its GPUs."""
        return self.figure.speed * self.factor


def figures() -> list[Result]:
    return [citation.figure for citation in citations()]


def citations() -> tuple[Citation, ...]:
    """The short list, whose figures have public ids and fit on a report's charts."""
    return tuple(citation for citation in all_citations() if citation.short_list)


@functools.cache
def all_citations() -> tuple[Citation, ...]:
    cited: list[Citation] = []
    for source in yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes()):
        findings = [Code.CONDITIONS.finding(source["note"])]
        findings += [Code[name].finding(message) for name, message in source.get("warnings", {}).items()]
        for row in csv.reader(source["rows"].splitlines()):
            name, device, gpus, batch, precision, data, total_ips, machine, detail = row
            spec = {**source["spec"], "data": data or None, "phase": "train", "precision": precision or None}
            spec |= {"gpus": int(gpus), "batch": int(batch or 0) or None}
            spec["global_batch"] = spec["batch"] and spec["batch"] * spec["gpus"]
            result = Result(
                id=f"published-{name or len(cited)}",
                experiment="published",
                sweep="published",
                status="ok",
                source="published",
                origin=f"{source['origin']}: {detail}" if detail else source["origin"],
                method=source["method"],
                spec=spec,
                dataset={"kind": "real"} if data not in ("", "synthetic") else None,
                system={"device": device},
                metrics={"total_ips": float(total_ips)},
                findings=findings,
            )
            conditions, publisher = f"{source['origin']}. {source['note']}", source.get("publisher", machine)
            cited.append(Citation(result, conditions, detail, source["recipe"], publisher, machine, bool(name)))
    return tuple(cited)


def match(theirs: Sequence[Point], ours: Sequence[Point]) -> list[tuple[Point, Point]]:
    """Pairs each of their figures with the closest of ours that has the same card, model and phase."""
    by_workload = defaultdict(list)
    for point in ours:
        by_workload[tuple(map(point.conditions.get, ("device", "model", "phase")))].append(point)
    same_card = functools.cache(names.same_card)
    pairs = []
    for other in theirs:
        device, model, phase = map(other.conditions.get, ("device", "model", "phase"))
        candidates = []
        for (our_device, our_model, our_phase), points in by_workload.items():
            same_work = model and model == our_model and (phase == our_phase or None in (phase, our_phase))
            if same_work and device and our_device and same_card(device, our_device):
                candidates += [point for point in points if point.unit == other.unit]
        if candidates:
            pairs.append((other, min(candidates, key=functools.partial(_distance, other))))
    return pairs


def _distance(other: Point, own: Point) -> tuple[float, ...]:
    """Sort key: the differences that matter most come first, and ties go to our fastest."""
    theirs, ours = other.conditions, own.conditions
    return (
        theirs.get("precision") != ours.get("precision"),
        max(other.gpus, own.gpus) / min(other.gpus, own.gpus),
        theirs.get("data") is not None and (theirs["data"] == "synthetic") != (ours.get("data") == "synthetic"),
        theirs.get("data") != ours.get("data"),
        ours.get("image_size", 224) != theirs.get("image_size", 224),
        abs(other.batch - own.batch) if other.batch else 0,
        -own.total_ips.value,
    )
