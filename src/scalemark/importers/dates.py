"""Reads a table's date column, so that its rows form a history."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

_PREFIX, _SUFFIX = r"table\.((run|test|benchmark|start)_)?", r"(_(at|on|of|time|utc))?"
_HEADING = re.compile(rf"{_PREFIX}(date|datetime|timestamp|started|when|day){_SUFFIX}")
_VAGUE_HEADING = re.compile(rf"{_PREFIX}(measured|week|time){_SUFFIX}")  # a number under these is not a date
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:size]: number for number, name in enumerate(_MONTHS.split(), 1) for size in (3, 4, None)}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?,? ", re.IGNORECASE)
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<month>[a-z]{3,9})", r"(?P<year>\d{4}|\d\d)"
_GAP, _CLOCK = r"[-/., ]{1,2}", r"(?:(?:T|,? |, at | at )(?P<clock>.*))?"
_FORMS = [
    re.compile(form + _CLOCK, re.IGNORECASE)
    for form in (
        rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?|[a-z]{{3,9}})[-/.]{_DAY}",
        r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year>\d{4}|(?<=/)\d\d)",  # 12.4.10 is a version
        f"{_DAY}{_GAP}{_MONTH}{_GAP}{_YEAR}",
        f"{_MONTH}{_GAP}{_DAY}{_GAP}{_YEAR}",
        rf"{_MONTH} {_DAY} \d\d:\d\d:\d\d (?:\w{{2,5}} )?(?P<year>\d{{4}})",  # as `date` prints it
    )
]
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_UNIX_EPOCH = datetime.fromtimestamp(0, UTC)


def is_heading(name: str) -> bool:
    return _HEADING.fullmatch(name) is not None


def looks_like_one(cell: str) -> bool:
    return any(_moment(cell, day_first) for day_first in (True, False))


def column(rows: Sequence[dict[str, str]]) -> str | None:
    """Which of the extra columns says when each row was measured."""
    names = dict.fromkeys(name for cells in rows for name in cells)
    vague = filter(_VAGUE_HEADING.fullmatch, names)
    written = (name for name in vague if any(looks_like_one(row.get(name, "")) for row in rows))
    return next(filter(is_heading, names), None) or next(written, None)


def of_rows(rows: Sequence[dict[str, str]]) -> list[str | None]:
    """When each row was measured, from its extra cells. None where that is not clear."""
    name = column(rows)
    cells = [row.get(name, "") if name else "" for row in rows]
    day_first = _is_day_first(cells)
    moments = (_moment(cell, day_first) or _counted(cell) for cell in cells)
    # A year outside these is a spreadsheet's placeholder.
    return [f"{each:%Y-%m-%dT%H:%M:%SZ}" if each and 1990 < each.year < 2200 else None for each in moments]


def _is_day_first(cells: Sequence[str]) -> bool | None:
    """None unless some number over 12 settles it: 01/02/2026 could be in January or February."""
    parts = [parts for parts in map(_parts, cells) if "first" in parts]
    day_first, month_first = (any(int(each[place]) > 12 for each in parts) for place in ("first", "second"))
    return None if day_first == month_first else day_first


def _parts(cell: str) -> dict[str, str]:
    cell = _WEEKDAY.sub("", cell)
    return next((match.groupdict("") for form in _FORMS if (match := form.fullmatch(cell))), {})


def _moment(cell: str, day_first: bool | None) -> datetime | None:
    parts = _parts(cell)
    if "first" in parts and day_first is not None:
        parts["day"], parts["month"] = (parts["first"], parts["second"])[:: 1 if day_first else -1]
    if "day" not in parts:
        return None
    month, clock = _MONTH_NUMBERS.get(parts["month"].lower(), parts["month"]), parts["clock"]
    if spoken := re.fullmatch(r"(\d\d?)(:[\d:]+) ?(?:([ap])m)?", clock.lower()):
        hour = int(spoken[1]) % 12 + 12 * (spoken[3] == "p") if spoken[3] else int(spoken[1])
        clock = f"{hour:02}{spoken[2]}"
    for time in (f" {clock}", ""):  # an unusual time of day does not lose the date
        try:
            moment = datetime.fromisoformat(f"{('20' + parts['year'])[-4:]}-{month:0>2}-{parts['day']:0>2}{time}")
            return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
        except (ValueError, OverflowError):
            continue
    return None


def _counted(cell: str) -> datetime | None:
    """A date that is one number: a spreadsheet's days, 20260131, or Unix seconds or milliseconds."""
    if re.fullmatch(r"[3-6]\d{4}(\.\d+)?", cell):
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(cell) * 86_400))
    if re.fullmatch(r"20\d{6}", cell):
        return _moment(f"{cell[:4]}-{cell[4:6]}-{cell[6:]}", None)
    if re.fullmatch(r"1\d{9}(\d{3}|\.\d+)?", cell):
        return _UNIX_EPOCH + timedelta(seconds=int(cell[:10]))
    return None
