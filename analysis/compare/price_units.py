"""What each price of a row is for, by its heading and by the unit in its cell."""

import re
from typing import NamedTuple

from scalemark.analysis.compare.price_headings import PRICE_COLUMNS
from scalemark.analysis.compare.prices import HOURS
from scalemark.importers.rows import Row, without_markup

# The unit that may follow the number in a cell.
_PER = r"(?: ?/ ?| per | an? |[- ])"
_PRICE_UNIT = re.compile(
    rf"{_PER}(?:(?P<second>second|sec|s)|(?P<minute>minute)|(?P<hour>hour|hr|h)|(?P<day>day)|(?P<week>week|wk)"
    r"|(?P<month>month|mo)|(?P<year>year|yr)|(?P<gpu>gpu|card)|(?P<node>node|instance|server))\.?$",
    re.IGNORECASE,
)
_UNITS = {
    "electricity_per_kwh": rf"{_PER}kwh",
    "watts": r" ?w(atts)?",
    "watts_per_server": r" ?w(atts)?",
    "lifetime_years": r" ?(years?|yrs?|y)",
    "lifetime_months": r" ?months?",
    "gpus": r" ?([x\xd7]|gpus?)",
}
# A column named Month holds dates. It matches $/month, since headings are matched without punctuation.
_DATE_HEADING = re.compile(r"((gpu|card|node|server|machine)[ _])?(day|month|mo|year|yr)", re.IGNORECASE)


class Unit(NamedTuple):
    period: str | None  # a key of HOURS. None to buy.
    covers: str | None  # gpu or node, if it says
    term: str | None  # the period that is paid for at once, if it is a day or longer


def take(row: Row) -> dict[str, Unit]:
    """Strips Markdown and the units from the cells, and returns the unit of each price."""
    row.cells.update({name: without_markup(cell) for name, cell in row.cells.items() if isinstance(cell, str)})
    for column, unit in _UNITS.items():
        if isinstance(cell := row.cells.get(column), str) and len(cell) < 60:
            row.cells[column] = re.sub(rf"(?<=.){unit}$", "", cell, flags=re.IGNORECASE)
    # POA is no price. A formula with no result is refused later.
    priced = [column for column in PRICE_COLUMNS if re.search(r"[\d=]", row.text(column) or "")]
    return {column: _unit(row, column) for column in priced if not _DATE_HEADING.fullmatch(row.headings[column])}


def _unit(row: Row, column: str) -> Unit:
    """The period next to the number counts: $2/hr under Monthly is an hour's price, for a month's term."""
    words = column.split("_")
    while isinstance(cell := row.cells[column], str) and len(cell) < 60 and (match := _PRICE_UNIT.search(cell)):
        row.cells[column] = without_markup(cell[: match.start()])
        words.append(match.lastgroup or "")
    periods, covers = [word for word in words if word in HOURS], {"gpu", "node"}.intersection(words)
    if len(covers) > 1:
        raise row.error(column, "is both for a GPU and for a node. Make the cell and its heading agree")
    term = max((period for period in periods if HOURS[period] > 1), key=HOURS.__getitem__, default=None)
    return Unit(periods[-1] if periods else None, min(covers, default=None), term)
