"""Reads a price list: hourly rates, or purchase prices with their running costs."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from scalemark import names
from scalemark.errors import BadInput
from scalemark.importers import numerals
from scalemark.importers.sheets import Row, Table, read_table

HOURS_A_YEAR = 8760
_PER_HOUR = ("per hour", "per gpu hour", "hour", "gpu hour", "hr", "h")
_PRICE = ("price", "cost", "usd", "eur", "gbp", "price usd", "price eur")
# Never a bare "price", which could be what the card costs to buy.
_HOURLY_PRICE = [f"{price} {per}" for price in _PRICE for per in _PER_HOUR]
_IN_CURRENCY = ("", "usd", "eur", "gbp")
_PURCHASE = ("purchase price", "purchase cost", "purchase", "capex", "list price", "unit price")
_ELECTRICITY = ("electricity", "electricity price", "electricity cost", "electricity rate", "price", "cost")
_PER_KWH = [f"{name} {unit} {per}" for name in _ELECTRICITY for unit in _IN_CURRENCY for per in ("per kwh", "kwh")]
# A column like these that was ignored would change the cost unnoticed.
_RUNNING_COST = re.compile(r"utili|usage|duty|electric|kwh|energy|watt|tdp|power|(^|[._])pue($|_)")
_CURRENCIES = {"€": "EUR", "£": "GBP"}
_COLUMNS = {
    "device": ("device", "gpu", "card", "gpu name", "gpu model", "gpu type", "accelerator", "name"),
    "price_per_hour": (*_HOURLY_PRICE, "hourly price", "hourly cost", "hourly rate"),
    "purchase_price": (*(f"{name} {unit}" for name in _PURCHASE for unit in _IN_CURRENCY), *_PRICE),
    "lifetime_years": ("lifetime", "years", "life years", "service life", "depreciation years"),
    "lifetime_months": ("months",),
    "utilisation": tuple(f"utili{z}ation {end}" for z in "sz" for end in ("", "percent", "pct", "rate")),
    "electricity_per_kwh": (*_PER_KWH, *_ELECTRICITY[:4]),
    "watts": ("power w", "power watts", "tdp", "tdp w", "tdp watts", "power"),
    "currency": ("currency",),
    "gpus": ("gpus", "gpu count", "num gpus", "number of gpus", "n gpus", "cards"),
}
_MONEY = ("price_per_hour", "purchase_price", "electricity_per_kwh")
# Each optional column's range, and how to write it.
_LIMITS = {
    "lifetime_years": (0.1, 20, "years, such as 4"),
    "lifetime_months": (1, 240, "months, such as 48"),
    "electricity_per_kwh": (0, 1000, "the price of a kWh, such as 0.20"),
    "watts": (10, 10_000, "the watts of one GPU, such as 700"),
}


@dataclass(frozen=True)
class Purchase:
    price: float
    years: float
    utilisation: float = 1  # the share of its life in which it trains
    per_kwh: float = 0
    watts: float | None = None  # None: use the measured power

    def hourly(self, watts: float) -> float:
        """What an hour of training costs."""
        return self.price / (self.years * HOURS_A_YEAR * self.utilisation) + watts / 1000 * self.per_kwh


@dataclass(frozen=True)
class Prices:
    """For one GPU, by the name that the user typed."""

    hourly: dict[str, float]
    currency: str
    purchases: dict[str, Purchase] = field(default_factory=dict)

    def entry(self, device: str) -> str | None:
        """The most specific name in the list that matches this device."""
        listed = self.hourly | self.purchases
        best = names.most_specific(listed, device)
        if len({listed[name] for name in best}) > 1:
            raise BadInput(f"The prices for {' and '.join(best)} both match {device}. Add a row with that exact name.")
        return best[0] if best else None

    def per_hour(self, device: str, measured_watts: float | None) -> float | None:
        """None if the device is not listed, or if it pays for electricity and its power is unknown."""
        name = self.entry(device) or ""
        if not (purchase := self.purchases.get(name)):
            return self.hourly.get(name)
        watts = purchase.watts or measured_watts
        return purchase.hourly(watts or 0) if watts or not purchase.per_kwh else None


def read_prices(path: Path) -> Prices:
    listed: dict[str, float | Purchase] = {}
    currencies = set()
    table = read_table(path, _COLUMNS, ["device"])
    for row in table.rows:
        device, price = row.text("device"), row.number("price_per_hour")
        where = f"{path}, line {row.line}"
        offer = price if price is not None else _purchase(row)
        if offer is None:
            continue
        if device is None or (offer.price if isinstance(offer, Purchase) else offer) <= 0:
            raise BadInput(f"{where}: give a device and a price above 0 for one GPU.")
        if device.isdecimal() and len(device) < 3:
            raise row.error("device", "is a count, not a card. Name that column gpus, and the cards' column device")
        if row.number("gpus") not in (None, 1):
            advice = "Give the price of one, and set gpus to 1."
            raise BadInput(f"{where}: the price may be for {row.text('gpus')} GPUs. {advice}")
        if listed.setdefault(device, offer) != offer:
            raise BadInput(f"{where}: {device} has a second price. Keep one.")
        used = _MONEY[1:] if isinstance(offer, Purchase) else _MONEY[:1]
        signs = [row.text("currency"), *(numerals.currency(row.text(column) or "") for column in used)]
        currencies |= {_CURRENCIES.get(sign, sign.upper().rstrip(".")) for sign in signs if sign}
    if any(code.endswith("D") for code in currencies):
        currencies.discard("$")  # it agrees with USD, CAD and the like
    if not listed:
        raise BadInput(
            f"{path} has no prices. It needs the columns device and price_per_hour, "
            "or device, purchase_price and lifetime_years."
        )
    if len(currencies) > 1:
        raise BadInput(f"{path} mixes {' and '.join(sorted(currencies))}. Convert the prices to one currency.")
    hourly = {name: offer for name, offer in listed.items() if not isinstance(offer, Purchase)}
    purchases = {name: offer for name, offer in listed.items() if isinstance(offer, Purchase)}
    prices = Prices(hourly, max(currencies, default=""), purchases)
    _check_running_costs(prices, table)
    return prices


def _check_running_costs(prices: Prices, table: Table) -> None:
    if prices.purchases and (unread := next(filter(_RUNNING_COST.search, table.extra_columns), None)):
        raise BadInput(
            f"{table.path}: the column {table.headings[unread]!r} would be left out of the cost. "
            "Name it utilisation, electricity_per_kwh or watts, or delete it."
        )
    dearest = max((purchase.per_kwh for purchase in prices.purchases.values()), default=0)
    if dearest > 2 and prices.currency in ("$", "USD", "EUR", "GBP"):
        raise BadInput(f"{table.path}: {dearest:g} a kWh looks like cents. Write it as {dearest / 100:g}.")


def _purchase(row: Row) -> Purchase | None:
    if row.text("purchase_price") is None or not {"lifetime_years", "lifetime_months"} & row.table.headings.keys():
        return None
    years = _bounded(row, "lifetime_years") or (_bounded(row, "lifetime_months") or 0) / 12
    if not years:
        raise row.error("purchase_price", "has no lifetime. Fill in that cell")
    price = _large_number(row, "purchase_price")
    if 0 < price < 50:
        raise row.error("purchase_price", "is too low to buy a card. Put an hourly rate under price_per_hour")
    return Purchase(price, years, _utilisation(row), _bounded(row, "electricity_per_kwh") or 0, _bounded(row, "watts"))


def _large_number(row: Row, column: str) -> float:
    """Reads 30,000 and 30.000 as thirty thousand."""
    cell = row.cells[column]
    readings = numerals.readings(cell) if isinstance(cell, str) else {}
    return max(readings.values()) if readings else row.number(column) or 0


def _bounded(row: Row, column: str) -> float | None:
    if row.text(column) is None:
        return None
    low, high, advice = _LIMITS[column]
    value = _large_number(row, column) if column == "watts" else row.number(column) or 0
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
