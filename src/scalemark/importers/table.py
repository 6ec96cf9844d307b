"""A plain table with one result in each row."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from scalemark.errors import BadInput, one_line
from scalemark.files import digest
from scalemark.importers import grids, numerals, settings, sheets
from scalemark.importers.run import Run
from scalemark.importers.sheets import Row
from scalemark.importers.text import Unrecognised

SHAPE = (
    "A table needs one result in each row, under headings such as: "
    "device, model, gpus, batch, precision, images_per_second."
)


def _joined(*parts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(" ".join(words) for words in itertools.product(*parts))


_UNITS = (*_joined(("images", "image", "imgs", "img", "samples"), ("", "per"), ("second", "sec", "s")), "ips")
_RATES = (*_UNITS, *_joined(("throughput", "speed", "performance", "rate", "mean", "average"), _UNITS), "throughput")
_FIGURES = {
    "images_per_second": (*_joined(("total", ""), _RATES), *_joined(_RATES, ("total",))),
    "train_ips": _joined(("train", "training"), ("", "total"), _RATES),
    "infer_ips": _joined(("infer", "inference"), _RATES),
    "per_gpu_ips": (*_joined(_RATES, ("per gpu", "gpu", "per device")), *_joined(("per gpu",), _RATES)),
}
_SETTINGS = {
    "device": (
        "gpu name",
        "gpu model",
        "gpu type",
        "name gpu",
        "device name",
        "gpu",
        "accelerator",
        "card",
        "hardware",
    ),
    "model": ("model name", "network", "arch", "architecture", "net"),
    "gpus": (
        *_joined(("num", "n", "number of", "num of", "no of", "total"), ("gpus", "gpu")),
        "gpu count",
        "gpu num",
        "world size",
    ),
    "nodes": ("num nodes", "number of nodes", "node count"),
    "batch": (
        *_joined(("batch", "batch size"), ("per gpu", "gpu", "per device")),
        *_joined(("per gpu", "per device", "local", "replica", "train", "infer", ""), ("batch", "batch size")),
        "bs",
    ),
    "global_batch": _joined(("global", "total", "effective"), ("batch", "batch size")),
    "precision": ("dtype", "data type"),
    "phase": ("mode",),
    "backend": ("framework",),
    "tool": (),
    "data": ("data source", "dataset"),
    "image_size": ("img size", "train img size", "infer img size", "resolution", "input size"),
    "host": ("hostname", "hosts", "machine", "server"),
    "method": (),
}
_COLUMNS = {
    **_FIGURES,
    **_SETTINGS,
    "compute_ips": ("train compute ips",),
    "step_ms": ("step time ms", "ms per step", "batch time ms", "train step time", "infer step time"),
    "status": (),
}
# Of the columns that we do not know: outcomes and bookkeeping, which differ between true repeats.
_OUTCOMES = re.compile(
    r"(?<![a-z])(time|timestamp|date|datetime|started|run|repeat|trial|attempt|id|index|seed|loss|acc|accuracy|top\d?"
    r"|speedup|efficiency|std|stdev|stddev|ci|latency|duration|elapsed|seconds|ms|price|cost|watts?|energy|joules?"
    r"|peak|used|util|utili[sz]ation|temp|temperature|params?|gmacs|macts|flops|gflops|tflops|power(?!_(limit|cap)))(?![a-z])"
)
_REMARKS = re.compile(r"table\.(notes?|comments?|remarks?|description|source|url|link|reference|reason|error)")
_SUCCESS = ("ok", "success", "succeeded", "pass", "passed", "done", "finished", "complete", "completed")


def read(path: Path) -> list[Run]:
    tabular = path.suffix.lower() in (".csv", ".tsv", ".xlsx")  # only decides how loudly a file is refused
    try:
        table = sheets.read_table(path, _COLUMNS, ())
    except sheets.MissingColumns:
        return []
    except BadInput:
        if tabular or grids.is_workbook(path) or _has_figures(path):
            raise
        return []  # prose in which one line happened to look like headings
    known = table.headings.keys() - set(table.others)
    if not known & _FIGURES.keys() or len(table.headings) < 2:
        if len(known) < 2 and len(table.headings) < 3:
            return []
        raise (BadInput if tabular and len(known) > 1 else Unrecognised)(
            f"{path} has no column that says it holds images a second. {SHAPE} "
            "Turn a wide table, with a column for each model, into that shape."
        )
    if not table.rows:
        raise BadInput(f"{path} has headings but no rows. {SHAPE}")
    runs, seen = [], Counter[str]()
    hints = {}
    for row in table.rows:
        others = {name: value for name in table.others if (value := _value(row, name)) is not None}
        for run in _runs(row):
            content = digest([run.stated, run.metrics, run.per_gpu_ips, run.status, others, row.sheet])
            seen[content] += 1
            run.id = f"table-{digest([content, seen[content]])}"
            hints[run.id] = _describe(row, others, run)
            runs.append(run)
    _tell_apart(runs, hints)
    return runs


def _has_figures(path: Path) -> bool:
    words = {sheets.plain(word) for synonyms in _FIGURES.values() for word in synonyms}
    lines = (cells for found in grids.splittings(path, 50).values() for _, cells in found if len(cells) > 1)
    return any(sheets.plain(cell) in words for cells in lines for cell in cells)


def _runs(row: Row) -> list[Run]:
    """One, unless the table has a column for training and another for inference."""
    phases = {"train_ips": "train", "infer_ips": "infer"}
    columns = [name for name in phases if name in row.table.headings]
    if not columns:
        columns = [next(name for name in _FIGURES if name in row.table.headings)]
    runs = []
    for column in [name for name in columns if row.text(name)] or columns[:1]:
        run = Run()
        _settings(row, run)
        run.state("phase", phases.get(column))
        _figure(row, column, run)
        if len(columns) > 1:  # these belong to the phase that their heading names, if it names one
            other = "infer" if column == "train_ips" else "train"
            for name in ("batch", "image_size", "step_ms", "compute_ips"):
                if row.table.headings.get(name, "").lower().startswith(other):
                    run.stated.pop(name, None)
                    run.metrics.pop(name, None)
        runs.append(run)
    return runs


def _settings(row: Row, run: Run) -> None:
    for name in _SETTINGS:
        if (written := row.text(name)) is None:
            continue
        value: Any = written
        if name == "image_size" and (square := re.fullmatch(r"(\d+) ?[x\xd7] ?\1", written)):
            value = square[1]
        elif name in settings.COUNTS:
            value = row.number(name, whole=True)
        try:
            run.stated[name] = settings.normal(name, value)
        except ValueError as error:
            if name != "phase" or sheets.plain(row.table.headings[name]) != "mode":
                raise row.refusal(name, str(error)) from None
            run.state("table.mode", written)  # such as "weak" or "eager"
    several = re.fullmatch(r"([1-9]\d{0,3}) ?[x\xd7] ?([A-Za-z].*)", run.stated.get("device", ""))
    if several and run.stated.setdefault("gpus", int(several[1])) == int(several[1]):
        run.stated["device"] = several[2]
    if run.stated.get("device", "").lower() == "cpu":
        run.stated["gpu"] = "cpu"


def _figure(row: Row, column: str, run: Run) -> None:
    written, status = row.text(column) or "", row.text("status") or "ok"
    said = f"{status} {written}".lower()
    if re.search(r"\boom\b|out of memory", said):
        run.fail("oom", "The table says that it ran out of memory.")
    elif status.lower() not in _SUCCESS or re.match(r"fail|crash|error", written, re.IGNORECASE):
        word = written if status.lower() in _SUCCESS else status
        run.fail("skipped" if "skip" in said else "failed", f"The table says: {word}")
    elif not (rate := row.number(column)):
        run.fail("skipped", "The table gives no figure for it.")
    elif numerals.positive(rate) is None:
        raise row.refusal(column, "cannot be a rate. Correct it, or leave the cell empty")
    else:
        if column == "per_gpu_ips":
            run.per_gpu_ips = rate
        else:
            run.measure(total_ips=rate)
        run.measure(**{name: numerals.positive(row.number(name)) for name in ("compute_ips", "step_ms")})


def _value(row: Row, name: str) -> str | None:
    """A number in one spelling, whatever the locale. A version, such as 1.10, stays as it is."""
    written = row.text(name)
    if written and "," in written:
        with contextlib.suppress(BadInput):
            return f"{row.number(name):.15g}"
    return written


def _describe(row: Row, others: dict[str, str], run: Run) -> dict[str, str]:
    """Columns that we do not know are settings. Returns those that may be, or may only be remarks and labels."""
    run.state("table.sheet", row.sheet)
    # We give "amp" and "half" one name, but a table that lists both may mean two things.
    hints = {f"table.{name}": sheets.plain(row.text(name) or "") for name in ("model", "precision")}
    for name, value in others.items():
        if _REMARKS.fullmatch(name):
            hints[name] = value
            run.flag("remark", "note", one_line(f"The table's {name.removeprefix('table.')}: {value}"))
        elif not _OUTCOMES.search(name):
            run.state(name, value)
        elif any(word not in name for word in re.findall(r"[a-z]{3,}", value.lower())):
            hints[name] = value  # a run called "with XLA", as opposed to "run 2"
    return hints


def _tell_apart(runs: list[Run], hints: dict[str, dict[str, str]]) -> None:
    """A hint becomes a setting where it is all that differs between rows, which would otherwise be repeats."""
    alike = defaultdict(list)
    for run in runs:
        if run.status == "ok":
            alike[digest(run.stated)].append(run)
    telling = {
        name
        for group in alike.values()
        for name in {name for run in group for name in hints[run.id]}
        if len({hints[run.id].get(name) for run in group}) > 1
    }
    for run in runs:
        for name in sorted(telling):
            run.state(name, hints[run.id].get(name))
