"""Currencies, as price lists and budgets name them."""

from collections.abc import Iterable

_CODES = {"€": "EUR", "£": "GBP"}


def distinct(signs: Iterable[str | None]) -> list[str]:
    """The different currencies that these signs and codes name."""
    codes = {_CODES.get(sign, sign.upper().rstrip(".")) for sign in signs if sign}
    if any(code.endswith("D") for code in codes):
        codes.discard("$")  # it agrees with USD, CAD and the like
    return sorted(codes)
