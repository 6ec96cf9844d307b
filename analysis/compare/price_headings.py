"""The headings by which a price list's columns are recognised."""

import re

from scalemark.importers.headings import phrases

_IN_CURRENCY = ("", "usd", "eur", "gbp")
_PRICE = (*phrases(("price", "cost"), _IN_CURRENCY), "usd", "eur", "gbp")
_RATE = (*_PRICE, "rate", "on demand", "on demand price", "")  # all that is left of "$/hr" is "hr"
_PERIODS = {  # their nouns and adjectives
    "hour": (("hour", "hr", "h"), ("hourly",)),
    "day": (("day",), ("daily",)),
    "month": (("month", "mo"), ("monthly",)),
    "year": (("year", "yr"), ("yearly", "annual")),
}
_GPU = phrases(("per", ""), ("gpu", "card", "accelerator"))
_NODE = phrases(("per", ""), ("node", "instance", "server", "machine", "vm"))
_SERVER_WIDE = ("per server", "per node", "per system")
_PURCHASE = ("purchase price", "purchase cost", "purchase", "capex", "list price", "quoted price")
_ELECTRICITY = ("electricity", "electricity price", "electricity cost", "electricity rate")


def _to_rent(of: tuple[str, ...], period: str) -> tuple[str, ...]:
    nouns, adjectives = _PERIODS[period]
    per, price = phrases(("per", ""), nouns), ("price", "cost", "rate", "rent")
    stems = [*phrases(_RATE, of, per), *phrases(_RATE, per, of), *phrases(of, ("price", "cost"), per)]
    stems += [*phrases(adjectives, (*price, ""), of), *phrases(price, of, adjectives)]
    return phrases(tuple(stems), _IN_CURRENCY)


def _to_buy(of: tuple[str, ...]) -> tuple[str, ...]:
    price = (*_PURCHASE, "price", "cost")
    return phrases((*phrases(price, of), *phrases(of, price)), _IN_CURRENCY)


# The columns that may hold a row's price, in order of preference. A bare "price" could be either kind,
# so it counts as a rent if its cell has a unit such as /hr, and as a purchase if the table has a lifetime column.
RENT_COLUMNS = {
    f"price_per_{name}{period}": _to_rent(of, period)
    for period in _PERIODS
    for name, of in (("gpu_", _GPU), ("node_", _NODE), ("", ("",)))
}
_PURCHASE_COLUMNS = {
    "purchase_price_per_gpu": _to_buy(_GPU),
    "purchase_price_per_node": _to_buy(_NODE),
    "purchase_price": (*phrases(_PURCHASE, _IN_CURRENCY), *_PRICE),
    "unit_price": phrases(("unit price",), _IN_CURRENCY),
}
PRICE_COLUMNS = (*RENT_COLUMNS, *_PURCHASE_COLUMNS)
OWNERSHIP_COLUMNS = {
    "lifetime_years": ("lifetime", "years", "life years", "service life", "depreciation years"),
    "lifetime_months": ("months",),
    "utilisation": phrases(("utilisation", "utilization"), ("", "percent", "pct", "rate")),
    "electricity_per_kwh": (
        *phrases((*_ELECTRICITY, "price", "cost"), _IN_CURRENCY, ("per kwh", "kwh")),
        *_ELECTRICITY,
    ),
    "watts": ("watts per gpu", "power w", "power watts", "tdp", "tdp w", "tdp watts", "power"),
    "watts_per_server": (
        *phrases(("watts", "power", "power w"), _SERVER_WIDE),
        *phrases(("server", "system", "node"), ("watts", "power", "power w", "power watts")),
    ),
}
# Text about a row. These are matched among the other columns, so that "Quote no, 117" may stand above the table.
NAME_COLUMNS = (
    re.compile(r"table\.(vendor|supplier|provider|(re)?seller|cloud|cloud_provider)(_name)?"),
    re.compile(r"table\.(quote|quotation|offer)(_(name|id|no|number|ref|reference))?"),
)
HOST_COLUMN = re.compile(r"table\.host(_?name)?")
COLUMNS = {
    "device": (
        *("device", "gpu", "card", "gpu name", "gpu model", "gpu type"),
        *("accelerator", "accelerator name", "accelerator type", "name"),
    ),
    **RENT_COLUMNS,
    **_PURCHASE_COLUMNS,
    **OWNERSHIP_COLUMNS,
    "currency": ("currency",),
    "gpus": (
        *phrases(("gpus", "cards", "accelerators"), ("", *_NODE)),
        *phrases(("gpu", "card", "accelerator"), ("count", "num", "qty", "quantity")),
        *phrases(("num", "n", "number of", "no of"), ("gpus", "gpu", "cards", "accelerators")),
    ),
}
