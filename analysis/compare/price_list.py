"""Reads a price list: rents, or purchase prices with their running costs."""

import math
import re
from dataclasses import replace
from pathlib import Path

from scalemark import names
from scalemark.analysis import grouping
from scalemark.analysis.compare import price_doubts, price_units
from scalemark.analysis.compare.price_headings import (
    COLUMNS,
    HOST_COLUMN,
    NAME_COLUMNS,
    OWNERSHIP_COLUMNS,
    PRICE_COLUMNS,
    RENT_COLUMNS,
)
from scalemark.analysis.compare.price_units import Unit
from scalemark.analysis.compare.prices import HOURS, Offer, Ownership, Prices, Skipped
from scalemark.errors import BadInput, one_line
from scalemark.importers import numerals
from scalemark.importers.rows import Row
from scalemark.importers.sheets import read_table
from scalemark.terminal import some

# Each optional column's range, and how to write it.
_LIMITS = {
    "lifetime_years": (0.1, 20, "years, such as 4"),
    "lifetime_months": (1, 240, "months, such as 48"),
    "electricity_per_kwh": (0, 1000, "the price of a kWh, such as 0.20"),
    "watts": (10, 10_000, "the watts of one GPU, such as 700, or name the column watts_per_server"),
    "watts_per_server": (100, 1_000_000, "the server's watts, such as 10200"),
}
_MOST_QUOTES = 500
_LONGEST_NAME = 200
_COMMITMENT = re.compile(r"commit|contract|reserv|minimum|prepaid|\bterm\b")
_OTHER_CONTRACT = re.compile(r"payment|support|warrant|maint|notice")
_NO_TERM = re.compile(r"(no|none|on.?demand|hourly|0)(?![\w.])")
_HOURS = {period: hours for period, hours in HOURS.items() if hours > 1} | {"yr": HOURS["year"]}
_LENGTH = rf"(\d+(?:\.\d+)?)\D*?({'|'.join(_HOURS)})"
_ONLY_A_TERM = re.compile(
    rf"(\W|\d|\b(commit|reserv|requir)\w*|contract|min(imum)?|prepaid|term|({'|'.join(_HOURS)})s?)++"
)
_LEAST_PER_HOUR = 0.04  # for any GPU. A monthly or yearly price that comes to less is probably an hourly one.
_LEAST_SHARE = 0.4  # of the hourly rent. A monthly price that comes to less may be a fee, or for fewer GPUs or hours.
_MONTHS_DIFFER = 0.02  # clouds count 720, 730 or 744 hours
_MOST_WATTS_PER_GPU = 2000  # for one GPU and its share of the server. More must be the whole server's.


def read_prices(path: Path) -> Prices:
    table = read_table(path, COLUMNS, ["device"], PRICE_COLUMNS)
    table.refuse_unread()
    rows = [row for row in table.rows if row.place not in table.hidden]
    units = {id(row): price_units.take(row) for row in rows}  # first, since every cell helps to settle the decimal mark
    priced = [(row, offer) for row in rows for offer in _offers(row, units[id(row)])]
    if any(units.values()) and not priced and (bare := table.headings.get("purchase_price")):
        raise BadInput(f"{path}: {bare} may be to rent or to buy. Name it price_per_hour, or add lifetime_years.")
    if not priced:
        raise BadInput(
            f"{path} has no prices. It needs the columns device and price_per_hour, "
            "or device, purchase_price and lifetime_years."
        )
    offers = _distinct(priced)
    stated = {key for key, unit in units.items() if any(each.covers for each in unit.values())}
    price_doubts.refuse(table, priced, [(row, offer) for row, offer in priced if id(row) not in stated])
    used = {id(row) for row, _ in priced}
    skipped = [_skipped(row, "it is hidden, so unhide or delete it") for row in table.rows if id(row) not in units]
    skipped += [_skipped(row, _why_unpriced(row)) for row in rows if id(row) not in used]
    skipped += [_skipped(row, "it reads as a total or a comment, so rename or delete it") for row in table.remarks]
    prices = Prices(offers, price_doubts.currency(table, priced), list(filter(None, skipped)), table.prose)
    dearest = max((offer.ownership.per_kwh for offer in prices.offers if offer.ownership), default=0)
    in_cents = any("¢" in row.headings.get("electricity_per_kwh", "") for row, offer in priced if offer.ownership)
    if in_cents or (dearest > 2 and prices.currency in ("$", "USD", "EUR", "GBP")):
        raise BadInput(f"{path}: {dearest:g} a kWh looks like cents. Write it as {dearest / 100:g}, with no ¢.")
    return prices


def _skipped(row: Row, why: str) -> Skipped | None:
    """None for a note or a sum, which names no card."""
    device = row.text("device") or ""
    is_card = names.is_known_card(names.counted_card(device)[1]) or (device and row.text("gpus"))
    return (
        Skipped(one_line(device, 60), _name(row), why) if is_card or (_name(row) and re.search(r"\d", device)) else None
    )


def _why_unpriced(row: Row) -> str:
    cells = [name for name in (*PRICE_COLUMNS, *row.table.extra_columns) if row.text(name)]
    unread = [name for name in cells if name in PRICE_COLUMNS or numerals.readings(row.text(name) or "")]
    found = some([f"{one_line(row.text(name), 30)} under {one_line(row.headings[name], 40)}" for name in unread])
    return f"it has {f'only {found}' if found else 'no price'}, so give its price_per_hour or purchase_price"


def _distinct(priced: list[tuple[Row, Offer]]) -> list[Offer]:
    """Drops the rows that repeat a price, and refuses two prices that nothing tells apart."""
    by_card: dict[str, Offer] = {}
    if all(not offer.quote and by_card.setdefault(offer.device, offer).agrees_with(offer) for _, offer in priced):
        return list(by_card.values())
    seen: dict[object, tuple[Row, Offer]] = {}
    servers = grouping.grouped(priced, lambda each: _server(each[1]))
    for row, offer in (each for alike in servers for each in _told_apart(alike)):
        earlier, first = seen.setdefault(_server(offer), (row, offer))
        if not _is_repeat(offer, first):
            raise BadInput(
                f"{row.place}: {one_line(offer.device, 60)} has a second price, after line {earlier.line}. "
                "Give each row its own name in a column named quote, or keep one."
            )
    if len(seen) > _MOST_QUOTES:
        raise BadInput(f"{row.table.path} has over {_MOST_QUOTES} quotes. Keep those for the cards that you measured.")
    return [offer for _, offer in seen.values()]


def _server(offer: Offer) -> object:
    return offer.quote, names.card_words(offer.device), offer.server_gpus, offer.billing


def _is_repeat(offer: Offer, of: Offer) -> bool:
    same = (offer.host, offer.committed_hours, offer.variant) == (of.host, of.committed_hours, of.variant)
    return same and offer.agrees_with(of)


def _told_apart(alike: list[tuple[Row, Offer]]) -> list[tuple[Row, Offer]]:
    """Adds to the names of one vendor's prices for one server the cells in which they differ, such as a region."""
    first = alike[0][1]
    if not first.quote or all(_is_repeat(offer, first) for _, offer in alike):
        return alike
    shared = set(first.notes).intersection(*(offer.notes for _, offer in alike))
    renamed = []
    for row, offer in alike:
        own = [note for note in offer.notes if note not in shared]
        details = [text if re.search(r"[^\d.,]", text) else f"{heading} {text}" for heading, text in own]
        renamed.append((row, replace(offer, quote=one_line(", ".join([first.quote, *details]), 2 * _LONGEST_NAME))))
    return renamed


def _offers(row: Row, units: dict[str, Unit]) -> list[Offer]:
    """A quote that gives a rent and a purchase price, with its lifetime, makes an offer of each."""
    rents = {column: unit for column, unit in units.items() if unit.period}
    purchases = {column: unit for column, unit in units.items() if column not in rents}
    if purchases and (lease := next((column for column, unit in rents.items() if unit.term), None)):
        raise row.error(lease, "may be a rent or a running cost. Give it a row of its own, or work it into the price")
    has_life = any(row.text(column) not in (None, "0") for column in ("lifetime_years", "lifetime_months"))
    kinds = [rents, purchases] if has_life and _name(row) else [units]
    offers = [offer for kind in kinds for offer in _for_each_term(row, kind)]
    return [
        replace(each, unused=tuple(h for h in each.unused if all(h in o.unused for o in offers))) for each in offers
    ]


def _for_each_term(row: Row, units: dict[str, Unit]) -> list[Offer]:
    """One offer, unless the row rents for less by a longer period."""
    rents = sorted((name for name in units if units[name].period), key=lambda name: HOURS[units[name].term or "hour"])
    terms = grouping.grouped(rents, lambda name: units[name].term)
    if len(terms) > 1:
        offers = [offer for names in terms if (offer := _offer(row, {name: units[name] for name in names}))]
        shares = [offer.per_gpu / offers[0].per_gpu for offer in offers]
        if _LEAST_SHARE <= min(shares) < 1 - _MONTHS_DIFFER and max(shares) <= 1 + _MONTHS_DIFFER:
            return offers
    return [offer] if (offer := _offer(row, units)) else []


def _offer(row: Row, units: dict[str, Unit]) -> Offer | None:
    """None for a row with no price."""
    rents = [column for column in units if units[column].period]
    is_bare = not row.table.headings.keys() & {"lifetime_years", "lifetime_months", *RENT_COLUMNS}
    if not (columns := rents or list(units)) or (is_bare and not rents):
        return None
    device, count = _device_and_count(row)
    ownership = None if rents else _ownership(row, columns[0], count)
    amounts = [_amount(row, column, units[column], count) for column in columns]
    (price, gpus), used = amounts[0], {"device", "currency", *columns}
    unit, first = units[columns[0]], None
    for column, (other, its_gpus) in zip(columns, amounts, strict=True):
        for_one = other / its_gpus / HOURS[units[column].period or "hour"]
        first = first or for_one
        if not math.isclose(for_one, first, rel_tol=_MONTHS_DIFFER if units[column].term else 0.01, abs_tol=0.005):
            raise row.error(column, f"does not agree with {row.headings[columns[0]]}. Keep one, or give each a row")
        if units[column].term and for_one < _LEAST_PER_HOUR:
            raise row.error(column, "is too low for that period. If it is for an hour, write /hr after it")
    if ownership and price / gpus < 50:
        raise row.error(columns[0], "is too low to buy a card. Put an hourly rate under price_per_hour")
    if ownership:
        used |= OWNERSHIP_COLUMNS.keys() - (set() if ownership.per_kwh else {"watts", "watts_per_server"})
    named = _name_columns(row)
    notes = {name: text for name in row.table.extra_columns if (text := row.text(name))}
    lengths = {} if ownership else {name: _committed(name, text) for name, text in notes.items()}
    terms = {name: hours for name, hours in lengths.items() if hours is not None}
    host_column = _filled_column(row, HOST_COLUMN) if named else None
    used |= {*named, *terms, *filter(None, [host_column])}
    if named or any(units[column].covers != "gpu" for column in columns):
        used.add("gpus")
    unused = tuple(heading for name, heading in row.headings.items() if name not in used and row.text(name))
    unused += ("one with no heading",) if row.has_unheaded else ()
    host = host_column and row.text(host_column)
    rest = {name: text for name, text in notes.items() if name not in (*named, host_column)}
    variant = names.variant_words(device, f"{_name(row) or ''}, {row.sheet or ''}", is_name=True)
    variant = variant.union(*(names.variant_words(device, text) for text in rest.values()))
    shown = tuple((row.headings[name], text) for name, text in rest.items())
    term, period = max([HOURS[unit.term] if unit.term else 0, *terms.values()]), unit.period or "hour"
    return Offer(
        device, price, gpus, ownership, unused, _name(row), count, host, variant, term, shown, period, unit.term
    )


def _committed(column: str, cell: str) -> float | None:
    """The hours in a term: 36 under "Term (months)", or a cell that says only "3-year reserved". Otherwise None."""
    heading = column.replace("_", " ")
    text = re.sub(r"\b(annual|yearly)\b", "1 year", cell[:200].lower().replace("_", " "))
    is_column = _COMMITMENT.search(heading)
    if _OTHER_CONTRACT.search(f"{text} {heading}"):
        return None
    if is_column and _NO_TERM.match(text):
        return 0
    length = re.search(_LENGTH, f"{text} {heading}")
    is_term = is_column or (_COMMITMENT.search(text) and _ONLY_A_TERM.fullmatch(text))
    return float(length[1]) * _HOURS[length[2]] if length and is_term else None


def _name_columns(row: Row) -> list[str]:
    """NA usually marks an empty cell, but it is a name if the row has no other."""
    filled = [found for pattern in NAME_COLUMNS if (found := _filled_column(row, pattern))]
    return filled or [name for name, cell in row.cells.items() if cell == "NA" and NAME_COLUMNS[0].fullmatch(name)]


def _name(row: Row) -> str | None:
    columns = _name_columns(row)
    name = " ".join(row.text(column) or str(row.cells[column]) for column in columns)
    if len(name) > _LONGEST_NAME:
        raise row.error(columns[-1], f"makes a name of over {_LONGEST_NAME} characters. Shorten it")
    return name or None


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


def _amount(row: Row, column: str, unit: Unit, count: int | None) -> tuple[float, int]:
    """The price, and how many GPUs it covers."""
    is_large = unit.period in (None, "month", "year")
    price = _large_number(row, column) if is_large else row.number(column) or 0
    if not 1e-6 < price < 1e12:
        raise row.error(column, "cannot be a price. Give one above 0, or leave the cell empty")
    if unit.covers == "node" and not count:
        raise row.error(column, "is for a node. Give its number of GPUs in a column named gpus")
    if column == "unit_price" and (count or 1) > 1 and not unit.covers:
        raise row.error(column, f"may be for 1 GPU or {count}. Name the column price_per_gpu or price_per_node")
    return price, 1 if unit.covers == "gpu" else count or 1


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
