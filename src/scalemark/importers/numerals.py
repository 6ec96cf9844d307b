"""Parses numbers, with any locale's separators and currency signs."""

import math
import re

_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩]|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|INR)"
_CURRENCY_AFFIX = re.compile(rf"^{_CURRENCY}\s*|\s*{_CURRENCY}$")
_SPREAD = re.compile(r" ?\(?(?:±|\+/?-|\+/\u2212) ?[\d.,]+(?:[eE][-+]?\d+)? ?%?\)?$")  # after a mean
_SCALES = {"k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6, "t": 1e12, "trillion": 1e12}
_SCALES |= dict.fromkeys(["b", "bn", "g", "billion"], 1e9)
_LARGEST = 1e18
_OTHER_SEPARATORS = r"\s'\u2019"


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    """Captures the sign, the whole part, the decimals and the exponent."""
    western = rf"[1-9]\d{{0,2}}(?:[{thousands}{_OTHER_SEPARATORS}]\d{{3}})+"  # 1,234,567
    indian = rf"[1-9]\d?(?:[{thousands}]\d\d)+[{thousands}]\d{{3}}"  # 12,34,567
    return re.compile(rf"([-+]?)(\d+|{western}|{indian})?(?:[{decimal}](\d*))?([eE][-+]?\d+)?", re.ASCII)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def readings(text: str) -> dict[str, float]:
    """The value for each possible decimal mark: "1,234" has two values, and "fast" has none."""
    values = {}
    bare = _CURRENCY_AFFIX.sub("", " ".join(text.replace("\u2212", "-").split())) if len(text) < 60 else ""
    for mark, pattern in _PATTERNS.items():
        if (match := pattern.fullmatch(bare)) and (match[2] or match[3]):
            sign, whole, decimals, exponent = match.groups("")
            if exponent and whole and not whole.isdigit():  # 4.015E+02 has no thousands separator
                continue
            value = float(f"{sign}{re.sub('[^0-9]', '', whole)}.{decimals}{exponent}")
            if math.isfinite(value):
                values[mark] = value
    return values


def amount(text: str) -> float | None:
    """A typed number above 0, such as 160k or 1.4T. A comma separates thousands, and a point the decimals."""
    match = re.fullmatch(rf"(.*?) ?({'|'.join(_SCALES)})?", text.strip().lower().replace("_", ""))
    value = match and readings(match[1]).get(".")
    scaled = value * _SCALES.get(match[2], 1) if match and value else 0
    return scaled if 0 < scaled <= _LARGEST else None


def point_or_thousands(text: str) -> str | None:
    """A number in the text such as 1.200, which in much of the world is twelve hundred."""
    match = re.search(r"(?<![\d.,])[1-9]\d{0,2}\.\d{3}(?![\d.,])", text)
    return match[0] if match else None


def without_spread(text: str) -> str:
    """The mean in "401.5 ± 2.1"."""
    return _SPREAD.sub("", text) if len(text) < 60 else text


def currency(text: str) -> str | None:
    """The sign or code before or after a price."""
    return match[0].strip() if (match := _CURRENCY_AFFIX.search(text)) else None


def currency_in(heading: str) -> str | None:
    """The sign or code in a heading such as "Price (USD/hr)" or "price_eur"."""
    match = re.search(rf"(?<![A-Z]){_CURRENCY}(?![A-Z])", heading.upper())
    return match[0] if match else None


def positive(value: object) -> float | None:
    """A rate or a time from a program's output. None for 0, NaN, an implausible size or a non-number."""
    if isinstance(value, bool) or not isinstance(value, (str, int, float)):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if 1e-9 < number < 1e12 else None


def count(value: object) -> int | None:
    number = positive(value)
    return int(number) if number and number.is_integer() else None
