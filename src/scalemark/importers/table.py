"""Imports a table that has one result in each row."""

import contextlib
import re
from dataclasses import replace
from itertools import pairwise, takewhile
from pathlib import Path

from scalemark.errors import BadInput, one_line
from scalemark.files import digest
from scalemark.importers import dates, extras, grids, headings, numerals, roles, settings, sheets, titles
from scalemark.importers.extras import RowRun
from scalemark.importers.headings import COLUMNS
from scalemark.importers.rows import Row, Table, without_markup
from scalemark.importers.run import Run, assign_ids
from scalemark.importers.text import Unrecognised
from scalemark.protocol.findings import Code
from scalemark.terminal import count, some

SHAPE = (
    "A table needs one result in each row, under headings such as: "
    "device, model, gpus, batch, precision, images_per_second."
)


SUFFIXES = (".csv", ".tsv", ".xlsx")
_SUCCESS = ("ok", "success", "succeeded", "pass", "passed", "done", "finished", "complete", "completed")
_RATE_NAMED = {sheets.folded(word): name for name in headings.RATES for word in (name, *COLUMNS[name])}
_UNIT_COLUMN = re.compile(r"table\.(\w+_)?(units?|uom)")
_CELL_UNIT = "table.cell_unit"
_WITH_UNIT = re.compile(r"(\d[^A-Za-z]{0,40}?) ?([A-Za-z].{1,40})")
_SPLIT_NUMBER = re.compile(r"\d{1,3},\d{3}(\.\d+)?")
_SPREAD = re.compile(r"st(an)?d(ard)?(dev(iation)?|err(or)?)?|stdev|variance")
_SUMMARY = re.compile(rf"(geo)?mean|avg|average|median|total|sum|{_SPREAD.pattern}")


def read(path: Path) -> list[Run]:
    has_table_suffix = path.suffix.lower() in SUFFIXES  # if so, a bad table is an error, not a skip
    try:
        table = sheets.read_table(path, COLUMNS, (), headings.RATES)
    except BadInput:
        if has_table_suffix or grids.is_workbook(path) or _has_rate_heading(path):
            raise
        return []  # prose in which one line happened to look like headings
    known_columns = table.headings.keys() - set(table.extra_columns)
    if not known_columns & set(headings.RATES) or len(table.headings) < 2:
        if len(known_columns) < 2 and len(table.headings) < 3:
            return []
        error_type = BadInput if has_table_suffix and len(known_columns) > 1 else Unrecognised
        raise error_type(
            f"{path} has no column of images or tokens per second. {SHAPE} "
            "Turn a wide table, with a column for each model, into that shape."
        )
    if not table.rows:
        raise BadInput(f"{path} has headings but no rows. {SHAPE}")
    _refuse_split_rates(table)
    _split_off_units(table)
    _refuse_unclear_unit(table)
    runs = _with_ids(table)
    _add_former_ids(table, runs)
    runs = _filled_down(_without_summaries(table, runs))
    runs[0].run.cautions += [f"{place} is outside the tables of results, and was not read." for place in table.unread]
    return _interpreted(table, runs)


def runs_of(table: Table) -> list[Run]:
    """For a table that was read with COLUMNS, and has one of headings.RATES."""
    _refuse_unclear_unit(table)
    for row in table.rows:
        if not row.text("seq_len") and (column := next(filter(row.text, headings.TOKEN_RATES), None)):
            raise row.error(column, "needs the length of the sequences. Add a seq_len column")
    return _interpreted(table, _with_ids(table))


def _refuse_split_rates(table: Table) -> None:
    """An unquoted 16,000 splits into 16 and 000. That goes unseen if the row's last column was left out."""
    for row in table.rows if table.delimiter == "," else ():
        names = list(row.cells)
        for index, ((name, cell), (_, rest)) in enumerate(pairwise(row.cells.items()), 1):
            if name in headings.RATES and _SPLIT_NUMBER.fullmatch(f"{cell},{rest}"):
                notes = (row.text(each) or "" for each in names[index:] if roles.TEXT.search(each))
                if str(rest).startswith("0") or any(map(numerals.readings, notes)):
                    raise row.error(name, f"may be part of {cell},{rest}. Write {cell}{rest}, or else {cell}.0")


def _split_off_units(table: Table) -> None:
    """A cell such as 97 img/s is read as if its unit had a column."""
    for row in table.rows:
        rates = list(filter(row.text, headings.RATES))
        for name in rates:
            match = _WITH_UNIT.fullmatch(without_markup(row.text(name) or ""))
            if match and (unit := _RATE_NAMED.get(sheets.folded(match[2]))) and (unit == name or len(rates) == 1):
                row.cells[name] = match[1]
                if len(rates) == 1:
                    row.cells[_CELL_UNIT], row.headings[_CELL_UNIT] = match[2], "the unit"
    if any(_CELL_UNIT in row.cells for row in table.rows):
        table.extra_columns.append(_CELL_UNIT)


def _refuse_unclear_unit(table: Table) -> None:
    """Tokens that were taken for sequences would be multiplied by seq_len."""
    for row in table.rows:
        if row.text("seq_len") and not any(map(row.text, (*headings.TOKEN_RATES, _CELL_UNIT))):
            for name in filter(row.text, headings.RATES):
                if not re.search(r"im(age|g)|sample|ips", sheets.folded(row.headings[name])):
                    raise row.error(name, "could count tokens or sequences. Put tokens/s or samples/s in its heading")


def _without_summaries(table: Table, runs: list[RowRun]) -> list[RowRun]:
    """Leaves out a row such as Mean among runs 1, 2, 3, and any row of standard deviations."""
    dropped: set[int] = set()
    for name in ("device", "model", "host", *table.extra_columns):
        words = {cell: sheets.folded(cell) for cell in {each.row.text(name) or "" for each in runs}}
        if any(map(_SUMMARY.fullmatch, words.values())):
            has_runs = name in COLUMNS or any(re.fullmatch(r"\D{0,10}\d+", word) for word in words.values())
            pattern = re.compile(rf"{_SUMMARY.pattern}|min|max") if has_runs else _SPREAD
            dropped |= {id(each) for each in runs if pattern.fullmatch(words[each.row.text(name) or ""])}
    kept = [each for each in runs if id(each) not in dropped] or runs
    if len(kept) < len(runs):
        lines = some([str(each.row.line) for each in runs if id(each) in dropped])
        kept[0].run.cautions.append(f"{table.path.name}: rows that sum up others were left out (line {lines}).")
    return kept


def _filled_down(runs: list[RowRun]) -> list[RowRun]:
    """A card or a model at the start of a row is often written once, for the rows below it too."""
    filled = runs[:1]
    for row, run, cells in runs[1:]:
        above = filled[-1].row
        leading = takewhile(lambda cell: cell[1] == "", row.cells.items())
        blank = [name for name, _ in leading if name in ("device", "model")]
        if not blank or (above.sheet, above.header_line, above.titles) != (row.sheet, row.header_line, row.titles):
            filled.append(RowRun(row, run, cells))
            continue
        whole = replace(row, cells=row.cells | {name: above.cells.get(name, "") for name in blank})
        run.stated = _runs(whole)[0].stated | run.stated
        filled.append(RowRun(whole, run, cells))
    return filled


def _read_units(table: Table, runs: list[RowRun]) -> None:
    """A cell such as images/s/GPU gives its row's unit. Text that only hints at another unit is refused."""
    has_per_gpu = bool(table.headings.keys() & {"per_gpu_ips", "per_gpu_tokens"})
    hint = None if has_per_gpu else next(filter(titles.says_per_gpu, table.prose), None)
    if scaled := next(filter(titles.says_scaled, table.prose), None):
        raise BadInput(f"{table.path} says {one_line(scaled, 60)!r}. Write the figures in full, and delete that line.")
    for row, run, cells in runs:
        column = _rate_column(row, run)
        if not column or run.status != "ok":
            continue
        heading = sheets.folded(row.headings[column])
        is_clear = "total" in heading or column.startswith("per_gpu")
        for name in filter(_UNIT_COLUMN.fullmatch, list(cells)):
            unit = _RATE_NAMED.get(sheets.folded(cells[name]))
            if not unit and (name not in ("table.unit", "table.units") or not re.search("/|per", cells[name])):
                continue
            per_gpu, tokens = (unit or "").startswith("per_gpu"), unit in headings.TOKEN_RATES
            is_other = tokens != (column in headings.TOKEN_RATES) and re.search("im(age|g)|sample|ips|tok", heading)
            if not unit or is_other or (per_gpu and "total" in heading):
                raise row.error(name, "does not fit the rate's heading. Convert the row to images/s or tokens/s")
            per_gpu, is_clear = per_gpu or column.startswith("per_gpu"), is_clear or per_gpu
            kinds = ("tokens_per_s", "per_gpu_tokens") if tokens else ("images_per_second", "per_gpu_ips")
            run.per_gpu_ips = run.per_gpu_tokens = None
            run.metrics = {key: value for key, value in run.metrics.items() if key in ("compute_ips", "step_ms")}
            _set_rate(run, kinds[per_gpu], row.number(column) or 0)
            del cells[name]
        if not is_clear and run.stated.get("gpus") != 1:
            said = hint or next(filter(titles.says_per_gpu, [row.sheet or "", *cells.values()]), None)
            if said:
                advice = "Put `per GPU` or `total` in its heading, or delete that text"
                raise row.error(column, f"may be for one GPU, since the file says {one_line(said, 60)!r}. {advice}")


def _rate_column(row: Row, run: Run) -> str | None:
    """The column that gave this run its figure."""
    filled = list(filter(row.text, headings.RATES))
    is_tokens = bool(run.per_gpu_tokens) or "tokens_per_s" in run.metrics
    own = [name for name in filled if name == f"{run.stated.get('phase')}_ips"]
    return next((name for name in own + filled if (name in headings.TOKEN_RATES) == is_tokens), None)


def _interpreted(table: Table, runs: list[RowRun]) -> list[Run]:
    _read_units(table, runs)
    extras.interpret(table, runs)
    cells = [each.cells for each in runs]
    column = dates.column(cells)
    unread = []
    for each, date in zip(runs, dates.of_rows(cells), strict=True):
        each.run.started = date
        if date is None and column and column in each.row.headings:
            unread.append(f"line {each.row.line}, {one_line(each.cells.get(column, ''), 40)!r}")
            each.run.add_finding(Code.DATE_UNREAD, f"No date could be read in {table.path.name}, {unread[-1]}.")
    if unread:
        runs[0].run.cautions.append(
            f"{table.path.name}: {count(len(unread), 'date')} could not be read, or may have the day or the month "
            f"first ({unread[0]}). History cannot judge those rows. Write dates as 2026-01-31."
        )
    return [each.run for each in runs]


def _with_ids(table: Table) -> list[RowRun]:
    """Ids are given before the extra columns are interpreted, so that a change there does not change them."""
    runs = [RowRun(row, run, extras.cells(row)) for row in table.rows for run in _runs(row)]
    assign_ids("table", [(each.run, _content(each)) for each in runs])
    return runs


def _content(each: RowRun) -> str:
    row, run, cells = each
    stated = {key: value.lower() if key == "model" else value for key, value in run.stated.items()}
    per_gpu = run.per_gpu_ips or (run.per_gpu_tokens and {"tokens": run.per_gpu_tokens})
    return digest([stated, run.metrics, per_gpu, run.status, cells, row.sheet])


def _add_former_ids(table: Table, runs: list[RowRun]) -> None:
    """An earlier release read the headings that it did not know as extra columns, which gave the rows other ids."""
    by_place = {_place(each): each.run for each in runs}
    written = {heading for row in table.rows for name, heading in row.headings.items() if name in COLUMNS}
    known = set(map(sheets.folded, written))
    for columns in headings.FORMER_COLUMNS:
        if known <= {sheets.folded(word) for name, words in columns.items() for word in (name, *words)}:
            continue
        rates = [name for name in headings.RATES if name in columns]
        with contextlib.suppress(BadInput):  # that release refused the table
            former = sheets.read_table(table.path, columns, (), rates)
            for each in _with_ids(former) if former.headings.keys() & rates else []:
                if run := by_place.get(_place(each)):
                    run.former_ids.append(each.run.id)


def _place(each: RowRun) -> tuple[str | None, int, bool]:
    """A row has at most two runs, of which one is for inference."""
    return each.row.sheet, each.row.line, each.run.stated.get("phase") == "infer"


def _has_rate_heading(path: Path) -> bool:
    previews = grids.previews(path, sheets.HEADER_WITHIN).values()
    rows = [cells for lines in previews for _, cells in lines if len(cells) > 1]
    return any(sheets.folded(cell) in _RATE_NAMED for cells in rows for cell in cells)


def _runs(row: Row) -> list[Run]:
    """One run, unless the table has a column for training and another for inference."""
    phases = {"train_ips": "train", "infer_ips": "infer"}
    columns = [name for name in phases if name in row.headings]
    filled = list(filter(row.text, headings.RATES))
    tokens = [name for name in filled if name in headings.TOKEN_RATES]
    if tokens and (row.text("seq_len") or tokens == filled):
        columns = tokens[:1]
    if not columns:
        columns = filled[:1] or [headings.RATES[0]]
    runs = []
    for column in [name for name in columns if row.text(name)] or columns[:1]:
        run = Run()
        _set_settings(row, run)
        run.set_from_file("phase", phases.get(column))
        _set_outcome(row, column, run)
        if len(columns) > 1:  # drop the columns whose headings name the other phase
            other_phase = "infer" if column == "train_ips" else "train"
            dropped = {name for name, heading in row.headings.items() if heading.lower().startswith(other_phase)}
            for name in dropped & {"batch", "image_size"}:
                run.stated.pop(name, None)
            run.metrics = {metric: value for metric, value in run.metrics.items() if metric not in dropped}
        runs.append(run)
    return runs


def _set_settings(row: Row, run: Run) -> None:
    for name in headings.SETTINGS:
        if (written := row.text(name)) is None:
            continue
        value: object = written
        if name == "image_size" and (square := re.fullmatch(r"(\d+) ?[x\xd7] ?\1", written)):
            value = square[1]
        elif name in settings.COUNTS:
            value = row.number(name, whole=True)
        try:
            run.stated[name] = settings.normal(name, value)
        except ValueError as error:
            if name != "phase" or sheets.folded(row.headings[name]) != "mode":
                raise row.error(name, str(error)) from None
            run.set_from_file("table.mode", written)  # such as "weak" or "eager"
    extras.read_device(run)


def _set_rate(run: Run, column: str, rate: float) -> None:
    if column == "per_gpu_ips":
        run.per_gpu_ips = rate
    elif column == "per_gpu_tokens":
        run.per_gpu_tokens = rate
    elif column == "tokens_per_s":
        run.set_metric("tokens_per_s", rate)
        run.set_metric("total_ips", rate / run.stated["seq_len"] if "seq_len" in run.stated else None)
    else:
        run.set_metric("total_ips", rate)


def _set_outcome(row: Row, column: str, run: Run) -> None:
    written = row.text(column) or ""
    status = row.text("status") or "ok"
    outcome = f"{status} {written}".lower()
    if re.search(r"\boom\b|out of memory", outcome):
        run.fail("oom", "The table says that it ran out of memory.")
    elif status.lower() not in _SUCCESS or re.match(r"fail|crash|error", written, re.IGNORECASE):
        word = written if status.lower() in _SUCCESS else status
        run.fail("skipped" if "skip" in outcome else "failed", f"The table says: {word}")
    elif not (rate := row.number(column)):
        run.fail("skipped", "The table gives no figure for it.")
    elif numerals.positive(rate) is None:
        raise row.error(column, "cannot be a rate. Correct it, or leave the cell empty")
    else:
        _set_rate(run, column, rate)
        run.set_metric("compute_ips", numerals.positive(row.number("compute_ips")))
        run.set_metric("step_ms", numerals.positive(row.number("step_ms")))
