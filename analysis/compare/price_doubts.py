"""Refuses a price list whose other text, blanks or prices put the meaning of a price in doubt."""

import re
from collections.abc import Sequence
from statistics import median_high

from scalemark import names
from scalemark.analysis import currencies, grouping
from scalemark.analysis.compare.price_headings import PRICE_COLUMNS
from scalemark.analysis.compare.prices import HOURS_A_YEAR, Offer
from scalemark.errors import BadInput, one_line
from scalemark.importers import numerals, titles
from scalemark.importers.rows import Row, Table

Priced = Sequence[tuple[Row, Offer]]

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
_EACH_GPU = re.compile(r"\b(gpu|card)[- _/]?(hours?|hrs?|h)\b|^(each|ea\.?|apiece|per unit)$", re.IGNORECASE)
_CURRENCY_WORDS = {"pounds": "GBP", "sterling": "GBP", "euro": "EUR", "euros": "EUR", "dollars": "$", "yen": "JPY"}
_NOT_A_NOTE = re.compile(r"region|zone|location|vendor|supplier|provider")  # where EUR or CAD is no currency
# A server's price may be for each of its GPUs if, for one, it comes to under a share of the list's usual price,
# while the whole is little more than that price. Or if it comes to less than any vendor asks.
_LEAST_SHARE, _LITTLE_MORE = 1 / 3, 1.25
# For a GPU-hour, in dollars, euros or pounds. A smaller unit only makes the prices larger. To buy: a year of it.
_LEAST_RENT = {"a100": 0.35} | dict.fromkeys(("h100", "h200", "b200", "b300"), 0.8)


def refuse(table: Table, priced: Priced, unstated: Priced) -> None:
    """unstated: the rows whose price does not say, in its heading or cell, whether it is for a GPU or a node."""
    for row, offer in priced:
        _refuse_unread_terms(row, offer)
    _refuse_unclear_count(table, unstated)
    bought = [row for row, offer in priced if offer.ownership]
    _refuse_blank(bought, "utilisation", "Write 100% if it is never idle")
    _refuse_blank(bought, "electricity_per_kwh", "Write 0 if it is free")
    _refuse_blank_count(priced)
    _refuse_too_cheap(priced, unstated)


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


def _refuse_unclear_count(table: Table, unstated: Priced) -> None:
    """Refuses a price if other text makes its GPU count doubtful."""
    if scaled := next(filter(titles.says_scaled, table.prose), None):
        raise BadInput(f"{table.path} says {one_line(scaled, 60)!r}. Write the prices in full, and delete that line.")
    hints = [text for text in table.prose if _says_each_gpu(text) or _MACHINE.search(text)]
    for row, offer in unstated:
        extras = list(filter(row.text, table.extra_columns))
        texts = [*hints, row.sheet or "", *(row.text(name) or "" for name in extras)]
        if offer.server_gpus is None:
            signs = [text for text in texts if _MACHINE.search(text)]
            signs += [offer.device] if names.is_server(offer.device) else []
            signs += [row.headings[name] for name in extras if _MACHINE_COLUMN.fullmatch(name)]
            advice = "Give the number of GPUs that it covers in a column named gpus"
        else:
            signs = list(filter(_says_each_gpu, texts)) if offer.gpus > 1 else []
            advice = "Put `per GPU` or `per node` in its heading, or after each price"
        if signs:
            raise BadInput(
                f"{row.place}: the price may be for one GPU or several, since the list says "
                f"{one_line(signs[0], 60)!r}. {advice}."
            )


def _says_each_gpu(text: str) -> bool:
    return titles.says_per_gpu(text) or bool(_EACH_GPU.search(text))


def _refuse_too_cheap(priced: Priced, unstated: Priced) -> None:
    def kind(offer: Offer) -> object:
        return names.chip(offer.device), offer.terms

    alike = grouping.grouped((offer for _, offer in priced), kind)
    usual = {kind(offers[0]): median_high(offer.per_gpu for offer in offers) for offers in alike}
    for row, offer in unstated:
        typical = usual[kind(offer)]
        least = max((_LEAST_RENT.get(word, 0) for word in names.chip(offer.device)), default=0)
        is_outlier = offer.per_gpu < _LEAST_SHARE * typical and offer.per_gpu * offer.gpus < _LITTLE_MORE * typical
        if offer.gpus > 1 and (is_outlier or offer.per_gpu < least * (HOURS_A_YEAR if offer.ownership else 1)):
            why = f"the usual price for one here is {typical:,.6g}"
            why = why if is_outlier else f"{offer.per_gpu:,.6g} for one is far below that card's market price"
            raise BadInput(
                f"{row.place}: {offer.price:,.10g} may be for one GPU or all {offer.gpus}, since {why}. "
                "Put `per GPU` or `per node` in its cell or heading."
            )


def _is_per_gpu(row: Row) -> bool:
    return any(row.text(column) for column in PRICE_COLUMNS if "_gpu" in column)


def _refuse_blank(rows: list[Row], column: str, advice: str) -> None:
    """A default would favour the row that says least."""
    filled = next((row for row in rows if row.text(column)), None)
    if filled and (blank := next((row for row in rows if not row.text(column)), None)):
        raise BadInput(f"{blank.place} has no {filled.headings[column]}, though line {filled.line} has. {advice}.")


def _refuse_blank_count(priced: Priced) -> None:
    """A count in the card's name, or a price for each GPU, needs no cell."""
    rows = [
        row
        for row, _ in priced
        if row.text("gpus") or not (_is_per_gpu(row) or names.counted_card(row.text("device") or "")[0])
    ]
    _refuse_blank(rows, "gpus", "Write how many GPUs its price covers")


def currency(table: Table, priced: Priced) -> str:
    """The one that the prices, their headings and the notes agree on. Empty if none gives one."""
    columns = [name for name in table.extra_columns if not _NOT_A_NOTE.search(name)]
    notes = {row.text(name) or "" for row, _ in priced for name in columns}
    signs = [sign for text in (*notes, *table.prose) for sign in _currencies_in(text)]
    for row, offer in priced:
        used = [name for name in (*PRICE_COLUMNS, "electricity_per_kwh") if row.text(name)]
        used = [name for name in used if row.headings[name] not in offer.unused]
        signs += [row.text("currency"), *(numerals.currency(row.text(name) or "") for name in used)]
        signs += [numerals.currency_in(row.headings[name]) for name in used]
    if len(found := currencies.distinct(signs)) > 1:
        raise BadInput(
            f"{table.path} mixes {' and '.join(found)} in its prices or notes. Convert the prices to one currency."
        )
    return max(found, default="")


def _currencies_in(note: str) -> list[str | None]:
    """Such as "in euros" or "GBP, ex VAT". A sum of money does not count, since it may be a conversion."""
    text = note[:2000].lower()
    found = [_CURRENCY_WORDS.get(word) or numerals.currency_in(word) for word in re.findall(r"\bin ([^\s.,;)]+)", text)]
    return found if re.search(r"\d", text) else [*found, numerals.currency_in(text)]
