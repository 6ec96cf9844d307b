"""Turns a table's extra columns into settings, remarks or nothing, and reads a GPU column that holds numbers."""

import contextlib
import re
import unicodedata
from collections import defaultdict
from typing import NamedTuple

from scalemark import names
from scalemark.errors import BadInput
from scalemark.files import digest
from scalemark.importers import numerals, roles, titles
from scalemark.importers.columns import Extra, Role
from scalemark.importers.rows import Row, Table, without_markup
from scalemark.importers.run import Run
from scalemark.importers.sheets import folded
from scalemark.importers.text import without_controls

_CARD_COLUMNS = ("table.accelerator", "table.card", "table.hardware")  # extra if a column named GPU was matched first
_GPUS_PER_NODE = re.compile(r"table\.(num_|n_?)?gpus?(_num|_count)?_(per_)?(node|machine|server)")
_MICRO_BATCH = re.compile(r"table\.(mbs|micro_?(bs|batch(_?size)?))")
_ACCUMULATION = re.compile(r"table\.(ga|gas|accumulate|(grad(ient)?_?)?accum(ulation)?(_?steps)?)")
_TITLE = "table.heading"


class RowRun(NamedTuple):
    row: Row
    run: Run
    cells: dict[str, str]  # the extra ones, by table.NAME


def cells(row: Row) -> dict[str, str]:
    return {name: value for name in row.table.extra_columns if (value := _canonical_text(row, name)) is not None}


def interpret(table: Table, runs: list[RowRun]) -> None:
    for _, run, row_cells in runs:
        _clean(run, row_cells)
    settled = _read_gpu_numbers(table, runs) | _read_spellings(runs) | _read_titles(runs)
    for row, run, row_cells in runs:
        _read_gpus_per_node(row, run, row_cells)
        _read_variant(run, row_cells)
        for name, value in (("table.sheet", row.sheet), ("table.mode", run.stated.pop("table.mode", None))):
            if value is not None:
                row_cells[name], settled[name] = _plain(str(value)), Role.SETTING
    _refuse_unclear_counts(runs)
    _read_micro_batches(table, runs)
    rated = [each for each in runs if each.run.status == "ok"]
    undecided = dict.fromkeys(name for each in runs for name in each.cells if name not in settled)
    settled |= {name: Role.DERIVED for name in undecided if _is_batch_in_tokens(name, rated)}
    decided = settled | roles.decide(
        [digest([each.run.stated, [each.cells.get(name) for name in settled]]) for each in rated],
        [_rate(each.run) for each in rated],
        [roles.Column(name, [each.cells.get(name) for each in rated]) for name in undecided if name not in settled],
    )
    for _, run, row_cells in runs:
        run.extras = [Extra(name, value, decided[name]) for name, value in row_cells.items() if value != "None"]


def read_device(run: Run) -> None:
    """A name such as "4x L4" also gives the number of GPUs, and "CPU" says that there is none."""
    if counted := re.fullmatch(r"([1-9]\d{0,3}) ?[x\xd7] ?([A-Za-z].*)", run.stated.get("device", "")):
        run.stated.setdefault("gpus", int(counted[1]))
        if run.stated["gpus"] == int(counted[1]):
            run.stated["device"] = counted[2]
    if run.stated.get("device", "").lower() == "cpu":
        run.stated["gpu"] = "cpu"


def _canonical_text(row: Row, name: str) -> str | None:
    """Writes a number the same way in any locale. A version, such as 1.10, stays as it is."""
    written = row.text(name)
    if written and "," in written and numerals.readings(written):
        with contextlib.suppress(BadInput):
            return f"{row.number(name):.15g}"
    return written


def _plain(text: str) -> str:
    """Without control characters, and with one encoding for each accented letter."""
    return unicodedata.normalize("NFC", without_controls(text)).strip()


def _clean(run: Run, row_cells: dict[str, str]) -> None:
    for key, value in list(run.stated.items()):
        if isinstance(value, str) and value != (plain := without_markup(_plain(value))):
            del run.stated[key]
            run.set_from_file(key, plain)
    read_device(run)  # again, for a name that was in bold
    for name, cell in list(row_cells.items()):
        row_cells[name] = _plain(cell)
        if not row_cells[name]:
            del row_cells[name]
    run.reason = run.reason and _plain(run.reason)


def _read_gpu_numbers(table: Table, runs: list[RowRun]) -> dict[str, Role]:
    """Reads a GPU column of numbers as GPU counts or device indices. Model numbers such as 4090 stay names."""
    name = "table.gpu" if "table.gpu" in table.headings else "device"
    written = [each.row.text(name) for each in runs]
    if not any(written) or not all(map(_is_count, filter(None, written))):
        return {}
    numbers = [int(float(text)) if text else None for text in written]
    heading = folded(table.headings[name])
    agrees = all(each.run.stated.get("gpus", number) == number for each, number in zip(runs, numbers, strict=True))
    are_counts = heading == "gpu" and agrees and not _are_indices(numbers, runs)
    for (_, run, row_cells), number in zip(runs, numbers, strict=True):
        if name == "device":
            run.stated.pop("device", None)
            run.set_from_file("device", next((row_cells.pop(key) for key in _CARD_COLUMNS if key in row_cells), None))
        row_cells.pop(name, None)
        if are_counts:
            run.set_from_file("gpus", number)
        elif number is not None:
            row_cells[f"table.{heading}"] = str(number)
    return {f"table.{heading}": Role.SETTING}


def _is_count(text: str) -> bool:
    match = re.fullmatch(r"([0-9]{1,5})(\.0+)?", text)
    return match is not None and (int(match[1]) < 600 or int(match[1]) % 256 == 0)


def _are_indices(numbers: list[int | None], runs: list[RowRun]) -> bool:
    """They start at 0, or go 1, 2, 3 while the rate stays flat."""
    fastest: dict[int, float] = defaultdict(float)
    for number, (_, run, _) in zip(numbers, runs, strict=True):
        if number is not None and "total_ips" in run.metrics:
            fastest[number] = max(fastest[number], run.metrics["total_ips"])
    consecutive = len(fastest) > 1 and max(fastest) - min(fastest) == len(fastest) - 1
    return 0 in numbers or (consecutive and fastest[max(fastest)] < 1.15 * fastest[min(fastest)])


def _read_spellings(runs: list[RowRun]) -> dict[str, Role]:
    """Both amp and half normalise to fp16, but a table that lists both for one setup may mean two things."""
    settled = {}
    for key in ("model", "precision"):
        spellings = defaultdict(set)
        for row, run, _ in runs:
            if run.status == "ok":
                spellings[digest(run.stated)].add(folded(without_markup(row.text(key) or "")))
        if any(len(each) > 1 for each in spellings.values()):
            settled[f"table.{key}"] = Role.SEPARATES
            for row, _, row_cells in runs:
                if spelling := folded(without_markup(row.text(key) or "")):
                    row_cells[f"table.{key}"] = spelling
    return settled


def _read_titles(runs: list[RowRun]) -> dict[str, Role]:
    """Tables under different titles are kept apart. A title or a sheet's name may give settings, as FP16 does."""
    has_several = len({each.row.titles for each in runs}) > 1
    for row, run, row_cells in runs:
        for title in filter(None, (*reversed(row.titles), row.sheet)):
            if names.is_precision(title):
                run.stated.setdefault("precision", names.precision(title))
            run.implied = titles.settings(title) | run.implied
        if has_several and (title := _plain(" / ".join(row.titles))):
            row_cells[_TITLE] = title if len(title) < 200 else f"{digest(title)} ...{title[-150:]}"
    return {_TITLE: Role.SETTING} if has_several else {}


def _read_gpus_per_node(row: Row, run: Run, row_cells: dict[str, str]) -> None:
    """A column of GPUs per node gives the number of GPUs from that of nodes, or the reverse."""
    for name in filter(_GPUS_PER_NODE.fullmatch, list(row_cells)):
        per_node, stated = numerals.count(row_cells[name]), run.stated
        if not per_node or not stated.keys() & {"gpus", "nodes"}:
            continue
        if "nodes" in stated and _is_counted_in_name(row) and stated.get("gpus") == per_node:
            del stated["gpus"]
        gpus = stated["gpus"] = stated.get("gpus") or stated["nodes"] * per_node
        if stated.get("nodes", gpus // per_node) * per_node == gpus:  # otherwise it is the nodes' size, and not in use
            stated["nodes"] = gpus // per_node
            del row_cells[name]


def _is_counted_in_name(row: Row) -> bool:
    return not row.text("gpus") and names.counted_card(without_markup(row.text("device") or "")[:200])[0] is not None


def _refuse_unclear_counts(runs: list[RowRun]) -> None:
    """Beside a number of nodes, "8x A100" may count one node's GPUs. So may a column that does not grow with them."""
    unclear, most = [], defaultdict[int, int](int)  # GPUs, by the number of nodes
    for row, run, _ in runs:
        gpus, nodes = run.stated.get("gpus"), run.stated.get("nodes")
        is_total = re.search("total|world", row.headings.get("gpus", "").lower())
        if gpus and nodes and not is_total and not any(map(_GPUS_PER_NODE.fullmatch, row.headings)):
            most[nodes] = max(most[nodes], gpus)
            unclear += [(row, gpus, nodes)] if nodes > 1 else []
    is_flat = len(most) > 1 and len(set(most.values())) == 1
    for row, gpus, nodes in unclear:
        if is_flat or gpus < nodes or _is_counted_in_name(row):
            raise BadInput(
                f"{row.place}: its {nodes} nodes may have {gpus} GPUs in all, or {gpus} each. "
                "Give the count in a column named `total GPUs` or `GPUs per node`."
            )


def _read_micro_batches(table: Table, runs: list[RowRun]) -> None:
    """A micro-batch is our batch, and accumulation makes up the rest of a GPU's share of the global batch."""
    micro = next(filter(_MICRO_BATCH.fullmatch, table.extra_columns), "")
    steps = next(filter(_ACCUMULATION.fullmatch, table.extra_columns), "")
    # With a fixed global batch, `accumulate` would differ at each GPU count, and the rows would not form one curve.
    if not steps and (not micro or _scales_one_global_batch(runs)):
        return
    for _, run, row_cells in runs:
        stated = run.stated
        batch = stated.get("batch") or numerals.count(row_cells.get(micro))
        if batch and stated.keys() >= {"gpus", "global_batch"}:
            accumulate, rest = divmod(stated["global_batch"], batch * stated["gpus"])
            read = [name for name, value in ((micro, batch), (steps, accumulate)) if row_cells.get(name) == str(value)]
            if read and not rest:
                stated |= {"batch": batch} | ({"accumulate": accumulate} if accumulate > 1 else {})
                for name in read:
                    del row_cells[name]


def _scales_one_global_batch(runs: list[RowRun]) -> bool:
    counts = defaultdict(set)
    for row, run, _ in runs:
        counts[digest([run.stated | {"gpus": None, "nodes": None}, row.titles])].add(run.stated.get("gpus"))
    return any(len(each) > 1 for each in counts.values())


def _read_variant(run: Run, row_cells: dict[str, str]) -> None:
    """Puts a column's memory size or form factor into the card's name, and takes one node's count out of it."""
    stated = run.stated
    if "device" in stated:
        count, card = names.counted_card(stated["device"])
        if count and count * stated.get("nodes", 1) == stated.get("gpus"):
            stated["device"] = card
        for name, cell in row_cells.items():
            stated["device"] = names.with_variant(stated["device"], name.removeprefix("table."), cell)


def _is_batch_in_tokens(name: str, runs: list[RowRun]) -> bool:
    tokens = (each.run.stated.get("global_batch", 0) * each.run.stated.get("seq_len", 0) for each in runs)
    return bool(runs) and all(numerals.count(each.cells.get(name)) == n for each, n in zip(runs, tokens, strict=True))


def _rate(run: Run) -> float:
    """The row's total rate, in whichever unit it has."""
    totals = run.metrics.get("tokens_per_s") or run.metrics.get("total_ips")
    return totals or (run.per_gpu_ips or run.per_gpu_tokens or 1) * run.stated.get("gpus", 1)
