"""Reads a price list: hourly rates, or purchase prices with their running costs."""

import math
import re
from pathlib import Path

from scalemark import names
from scalemark.analysis import currencies
from scalemark.analysis.compare.price_headings import (
    COLUMNS,
    HOST_COLUMN,
    HOURLY_COLUMNS,
    NAME_COLUMNS,
    OWNERSHIP_COLUMNS,
    PRICE_COLUMNS,
)
from scalemark.analysis.compare.prices import Offer, Ownership, Prices
from scalemark.errors import BadInput, one_line
from scalemark.importers import numerals, titles
from scalemark.importers.rows import Row, Table
from scalemark.importers.sheets import read_table

# The unit that may follow the number in a cell.
_PER = r"(?: ?/ ?| per | an? |[- ])"
_PRICE_UNIT = re.compile(
    rf"{_PER}(?:(?P<hour>hour|hr|h)|(?P<gpu>gpu|card)|(?P<node>node|instance|server))\.?$", re.IGNORECASE
)
_UNITS = {
    "electricity_per_kwh": rf"{_PER}kwh",
    "watts": r" ?w(atts)?",
    "watts_per_server": r" ?w(atts)?",
    "lifetime_years": r" ?(years?|yrs?|y)",
    "lifetime_months": r" ?months?",
    "gpus": r" ?([x\xd7]|gpus?)",
}
# Each optional column's range, and how to write it.
_LIMITS = {
    "lifetime_years": (0.1, 20, "years, such as 4"),
    "lifetime_months": (1, 240, "months, such as 48"),
    "electricity_per_kwh": (0, 1000, "the price of a kWh, such as 0.20"),
    "watts": (10, 10_000, "the watts of one GPU, such as 700, or name the column watts_per_server"),
    "watts_per_server": (100, 1_000_000, "the server's watts, such as 10200"),
}
_MOST_QUOTES = 500
_MOST_WATTS_PER_GPU = 2000  # for one GPU and its share of the server. More must be the whole server's.

# An unknown column is ignored, and named in the report. These would change the cost, so they are refused.
_RUNNING_COST = re.compile(r"utili|usage|duty|electric|kwh|energy|watt|tdp|power|(^|[._])pue($|_)")
_COUNT = re.compile(
    r"(^|[._])(gpus?|accelerators?|cards?|devices?|nodes?|servers?|instances?|qty|quantity|count|units)"
)
_NOT_GPUS = re.compile(r"cpu|core|mem|ram|gi?b|disk|nic|price|cost|hour|hr|tdp|watt|power|flop|avail|id$")
_TERMS = re.compile(r"discount|rebate|surcharge|^table\.((price|pricing|billing)_)?(unit|basis|per|period)$")
_CHARGE = re.compile(
    r"support|maint|(^|[._])(colo|tax|vat|fees?($|_))|shipping|freight|deliver|install|setup|licen[cs]e|hosting"
    r"|cooling|insurance|opex|resale|residual|salvage"
)
# Signs that a price is for a whole machine: a column's name, and words in a cell, a title or a footnote.
_MACHINE_COLUMN = re.compile(
    r"table\.((instance|machine|vm|server|node|system)_?(type|name|size)?|shape|flavou?r|v?cpus?)"
)
_MACHINE = re.compile(
    r"(\bper|\beach|\bwhole|/) ?(node|server|instance|machine|system|vm)\b|\b[dh]gx\b|\b(dual|quad|eight|four)[- ]gpu"
    r"|(?<![\w.])([2-9]|[1-9]\d)([- ]?(gpu|card|way)| ?[x\xd7] ?(nvidia|amd|rtx|gpu|[a-z]{1,2}\d))"
    r"|\d ?[x\xd7] ?[248]\b",
    re.IGNORECASE,
)


def read_prices(path: Path) -> Prices:
    table = read_table(path, COLUMNS, ["device"], PRICE_COLUMNS)
    table.refuse_unread()
    units = [_take_units(row) for row in table.rows]  # first, since every cell helps to settle the decimal mark
    priced = [(row, offer) for row, unit in zip(table.rows, units, strict=True) if (offer := _offer(row, unit))]
    if table.rows and not priced and (bare := table.headings.get("purchase_price")):
        raise BadInput(f"{path}: {bare} may be to rent or to buy. Name it price_per_hour, or add lifetime_years.")
    if not priced:
        raise BadInput(
            f"{path} has no prices. It needs the columns device and price_per_hour, "
            "or device, purchase_price and lifetime_years."
        )
    offers = _distinct(priced)
    for row, offer in priced:
        _refuse_unread_terms(row, offer)
    _refuse_unclear_count(table, priced, {id(row): unit for row, unit in zip(table.rows, units, strict=True)})
    bought = [row for row, offer in priced if offer.ownership]
    _refuse_blank(bought, "utilisation", "Write 100% if it is never idle")
    _refuse_blank(bought, "electricity_per_kwh", "Write 0 if it is free")
    _refuse_blank_count(priced)
    prices = Prices(offers, _currency(table, priced))
    dearest = max((offer.ownership.per_kwh for offer in prices.offers if offer.ownership), default=0)
    in_cents = any("¢" in row.headings.get("electricity_per_kwh", "") for row in bought)
    if in_cents or (dearest > 2 and prices.currency in ("$", "USD", "EUR", "GBP")):
        raise BadInput(f"{path}: {dearest:g} a kWh looks like cents. Write it as {dearest / 100:g}, with no ¢.")
    return prices


def _distinct(priced: list[tuple[Row, Offer]]) -> list[Offer]:
    """Drops the rows that repeat a price, and refuses two prices that nothing tells apart."""
    by_card: dict[str, Offer] = {}
    if all(not offer.quote and by_card.setdefault(offer.device, offer).agrees_with(offer) for _, offer in priced):
        return list(by_card.values())
    seen: dict[object, tuple[Row, Offer]] = {}
    for row, offer in priced:
        server = offer.quote, names.card_words(offer.device), offer.server_gpus, offer.terms
        earlier, first = seen.setdefault(server, (row, offer))
        if not first.agrees_with(offer) or first.host != offer.host:
            raise BadInput(
                f"{row.place}: {one_line(offer.device, 60)} has a second price, after line {earlier.line}. "
                "Give each row its own name in a column named quote, or keep one."
            )
    if len(seen) > _MOST_QUOTES:
        raise BadInput(f"{row.table.path} has over {_MOST_QUOTES} quotes. Keep those for the cards that you measured.")
    return [offer for _, offer in seen.values()]


def _take_units(row: Row) -> dict[str, set[str]]:
    """Strips the units from the cells. Returns what each price is for: any of hour, gpu and node."""
    for column, unit in _UNITS.items():
        if isinstance(cell := row.cells.get(column), str) and len(cell) < 60:
            row.cells[column] = re.sub(rf"(?<=.){unit}$", "", cell, flags=re.IGNORECASE)
    units = {}
    for column in filter(row.text, PRICE_COLUMNS):
        units[column] = {word for word in ("hour", "gpu", "node") if word in column}
        while isinstance(cell := row.cells[column], str) and len(cell) < 60 and (match := _PRICE_UNIT.search(cell)):
            row.cells[column] = cell[: match.start()]
            units[column].add(match.lastgroup or "")
        if units[column] >= {"gpu", "node"}:
            raise row.error(column, "is both for a GPU and for a node. Make the cell and its heading agree")
    return units


def _offer(row: Row, units: dict[str, set[str]]) -> Offer | None:
    """None for a row with no price."""
    hourly = [column for column in units if "hour" in units[column]]
    is_bare = not row.table.headings.keys() & {"lifetime_years", "lifetime_months", *HOURLY_COLUMNS}
    if not (columns := hourly or list(units)) or (is_bare and not hourly):
        return None
    device, count = _device_and_count(row)
    ownership = None if hourly else _ownership(row, columns[0], count)
    amounts = [_amount(row, column, units[column], count) for column in columns]
    (price, gpus), used = amounts[0], {"device", "currency", *columns}
    for column, (other, its_gpus) in zip(columns, amounts, strict=True):
        if not math.isclose(other / its_gpus, price / gpus, rel_tol=0.01, abs_tol=0.005):
            raise row.error(column, f"does not agree with {row.headings[columns[0]]}. Keep one of those columns")
    if ownership and price / gpus < 50:
        raise row.error(columns[0], "is too low to buy a card. Put an hourly rate under price_per_hour")
    if ownership:
        used |= OWNERSHIP_COLUMNS.keys() - (set() if ownership.per_kwh else {"watts", "watts_per_server"})
    named = [found for pattern in NAME_COLUMNS if (found := _filled_column(row, pattern))]
    host_column = _filled_column(row, HOST_COLUMN) if named else None
    used |= {*named, *filter(None, [host_column])}
    if named or any("gpu" not in units[column] for column in columns):
        used.add("gpus")
    unused = tuple(heading for name, heading in row.headings.items() if name not in used and row.text(name))
    unused += ("one with no heading",) if row.has_unheaded else ()
    quote = " ".join(word for column in named for word in (row.text(column) or "").split())
    return Offer(device, price, gpus, ownership, unused, quote or None, count, host_column and row.text(host_column))


def _filled_column(row: Row, heading: re.Pattern[str]) -> str | None:
    return next((name for name in row.table.extra_columns if heading.fullmatch(name) and row.text(name)), None)


def _device_and_count(row: Row) -> tuple[str, int | None]:
    if (written := row.text("device")) is None:
        raise BadInput(f"{row.place} has a price but no device. Name the card, or delete the row.")
    if written.isdecimal() and len(written) < 3:
        raise row.error("device", "is a count, not a card. Name that column gpus, and the cards' column device")
    in_name, device = names.counted_card(written)
    count = row.number("gpus", whole=True)
    if count is None:
        count = in_name
    elif in_name not in (None, count):
        raise row.error("gpus", f"does not agree with {one_line(written, 60)!r}. Correct one")
    if count is not None and (count % 1 or not 1 <= count <= 10**6):
        raise row.error("gpus" if row.text("gpus") else "device", "is not a count of GPUs. Give a whole number from 1")
    for name in filter(row.text, row.table.extra_columns):
        device = names.with_variant(device, name.removeprefix("table."), row.text(name) or "", int(count or 1))
    return device, None if count is None else int(count)


def _amount(row: Row, column: str, unit: set[str], count: int | None) -> tuple[float, int]:
    """The price, and how many GPUs it covers."""
    price = (row.number(column) or 0) if "hour" in unit else _large_number(row, column)
    if not 1e-6 < price < 1e12:
        raise row.error(column, "cannot be a price. Give one above 0, or leave the cell empty")
    if "node" in unit and not count:
        raise row.error(column, "is for a node. Give its number of GPUs in a column named gpus")
    if column == "unit_price" and (count or 1) > 1 and not unit & {"gpu", "node"}:
        raise row.error(column, f"may be for 1 GPU or {count}. Name the column price_per_gpu or price_per_node")
    return price, 1 if "gpu" in unit else count or 1


def _ownership(row: Row, price_column: str, count: int | None) -> Ownership:
    years, months = _bounded(row, "lifetime_years"), _bounded(row, "lifetime_months")
    if years and months and not math.isclose(12 * years, months):
        raise row.error("lifetime_months", f"does not agree with {years:g} years. Keep one")
    if not (years := years or (months or 0) / 12):
        raise row.error(price_column, "has no lifetime. Give it under lifetime_years")
    watts = _bounded(row, "watts")
    if watts and watts > _MOST_WATTS_PER_GPU and (count or 1) > 1:
        raise row.error("watts", "looks like the whole server's. Name the column watts_per_server")
    if whole := _bounded(row, "watts_per_server"):
        if not count:
            raise row.error("watts_per_server", "is for a server. Give its number of GPUs in a column named gpus")
        watts = whole / count  # it includes the GPUs' own
    return Ownership(years, _utilisation(row), _bounded(row, "electricity_per_kwh") or 0, watts)


def _refuse_unread_terms(row: Row, offer: Offer) -> None:
    for name in row.table.extra_columns:
        if not (cell := row.text(name)):
            continue
        count, card = names.counted_card(cell[:200])
        is_count = _COUNT.search(name) and not _NOT_GPUS.search(name) and cell.isdecimal() and cell != "1"
        names_a_count = names.is_known_card(card) and count not in (None, offer.gpus)
        if offer.ownership and _RUNNING_COST.search(name):
            advice = "Name it utilisation, electricity_per_kwh, watts or watts_per_server"
        elif _TERMS.search(name) or _is_charge(name, cell, offer):
            advice = "Work it into the price"
        elif (is_count or names_a_count) and not _is_per_gpu(row):
            advice = "Give the number of GPUs that the price covers under gpus"
        else:
            continue
        raise row.error(name, f"would be left out of the cost. {advice}, or delete that column")


def _is_charge(name: str, cell: str, offer: Offer) -> bool:
    """Beside an hourly rate, another sum of money is usually another rate, such as the spot price."""
    is_money = offer.ownership and numerals.currency(cell) and not re.search("price|total|msrp", name)
    is_amount = re.match(r"\W{0,3}[\d.,]*[1-9]", cell) and not re.search(r"year|yr|month|week|day|24.7", cell)
    return bool(is_money or (_CHARGE.search(name) and is_amount))


def _refuse_unclear_count(table: Table, priced: list[tuple[Row, Offer]], units: dict[int, dict[str, set[str]]]) -> None:
    """Refuses a price if other text makes its GPU count doubtful, and its own heading or cell does not give it."""
    if scaled := next(filter(titles.says_scaled, table.prose), None):
        raise BadInput(f"{table.path} says {one_line(scaled, 60)!r}. Write the prices in full, and delete that line.")
    hints = [text for text in table.prose if titles.says_per_gpu(text) or _MACHINE.search(text)]
    for row, offer in priced:
        if any(unit & {"gpu", "node"} for unit in units[id(row)].values()):
            continue
        extras = list(filter(row.text, table.extra_columns))
        texts = [*hints, row.sheet or "", *(row.text(name) or "" for name in extras)]
        if _device_and_count(row)[1] is None:
            signs = [text for text in texts if _MACHINE.search(text)]
            signs += [offer.device] if names.is_server(offer.device) else []
            signs += [row.headings[name] for name in extras if _MACHINE_COLUMN.fullmatch(name)]
            advice = "Give the number of GPUs that it covers in a column named gpus"
        else:
            signs = list(filter(titles.says_per_gpu, texts)) if offer.gpus > 1 else []
            advice = "Put `per GPU` or `per node` in its heading"
        if signs:
            raise BadInput(
                f"{row.place}: the price may be for one GPU or several, since the list says "
                f"{one_line(signs[0], 60)!r}. {advice}."
            )


def _is_per_gpu(row: Row) -> bool:
    return bool(row.text("price_per_gpu_hour") or row.text("purchase_price_per_gpu"))


def _refuse_blank(rows: list[Row], column: str, advice: str) -> None:
    """A default would favour the row that says least."""
    filled = next((row for row in rows if row.text(column)), None)
    if filled and (blank := next((row for row in rows if not row.text(column)), None)):
        raise BadInput(f"{blank.place} has no {filled.headings[column]}, though line {filled.line} has. {advice}.")


def _refuse_blank_count(priced: list[tuple[Row, Offer]]) -> None:
    """A count in the card's name, or a price for each GPU, needs no cell."""
    rows = [
        row
        for row, _ in priced
        if row.text("gpus") or not (_is_per_gpu(row) or names.counted_card(row.text("device") or "")[0])
    ]
    _refuse_blank(rows, "gpus", "Write how many GPUs its price covers")


def _currency(table: Table, priced: list[tuple[Row, Offer]]) -> str:
    signs = []
    for row, offer in priced:
        used = [name for name in (*PRICE_COLUMNS, "electricity_per_kwh") if row.text(name)]
        used = [name for name in used if row.headings[name] not in offer.unused]
        signs += [row.text("currency"), *(numerals.currency(row.text(name) or "") for name in used)]
        signs += [numerals.currency_in(row.headings[name]) for name in used]
    if len(found := currencies.distinct(signs)) > 1:
        raise BadInput(f"{table.path} mixes {' and '.join(found)}. Convert the prices to one currency.")
    return max(found, default="")


def _large_number(row: Row, column: str) -> float:
    """Reads 30,000 and 30.000 as thirty thousand."""
    cell = row.cells[column]
    readings = numerals.readings(cell) if isinstance(cell, str) else {}
    return max(readings.values()) if readings else row.number(column) or 0


def _bounded(row: Row, column: str) -> float | None:
    if row.text(column) is None:
        return None
    low, high, advice = _LIMITS[column]
    value = _large_number(row, column) if column.startswith("watts") else row.number(column) or 0
    if not low <= value <= high:
        raise row.error(column, f"is not between {low:g} and {high:,}. Give {advice}")
    return value


def _utilisation(row: Row) -> float:
    """Reads 70%, 70 and 0.7 alike."""
    text = row.text("utilisation") or "1"
    value = min(numerals.readings(text.removesuffix("%")).values(), default=0)
    share = value / 100 if value > 1 or text.endswith("%") else value
    if not 0 < share <= 1:
        raise row.error("utilisation", "is not a share of the time. Give a percentage, such as 70%")
    return share
