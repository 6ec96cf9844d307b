"""Judged series as sentences, tables and JSON, for `scalemark history` and the report."""

import itertools
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from scalemark.analysis import faults, grouping, labels, scaling, tables
from scalemark.analysis.formats import DASH, share
from scalemark.analysis.history import judging
from scalemark.analysis.history.judging import History
from scalemark.analysis.history.series import Entry
from scalemark.analysis.history.trend import HOLD, MIN_SWEEPS, Change
from scalemark.errors import one_line
from scalemark.protocol.result import Result
from scalemark.terminal import count, rate, some, table

_MAX_SERIES, _MAX_DETAILED, _MAX_ENTRIES = 40, 4, 16  # in the terminal
_NAMES = {"power_limit_w": "power limit (W)", "runtime.image": "image", "software.image": "image id"}
_LISTED_FIRST = ("host", "driver", "torch", "kernel", "image", "power limit (W)")


def names(histories: Sequence[History]) -> tuple[str, list[str]]:
    """A caption for all the series, and a label for each."""
    caption, settings = labels.distinguish([_settings(each) for each in histories])
    places = [_place(each) for each in histories]
    if len(set(places)) == 1:
        return labels.joined([caption, places[0]]), [label or "this point" for label in settings]
    return caption, [labels.joined(pair) for pair in zip(settings, places, strict=True)]


def headline(histories: Sequence[History]) -> str:
    verdict = judging.verdict(histories)
    active = [each for each in histories if each.active]
    if not histories:
        return "Unknown: no run has both a date and a figure. Run a sweep, or import a table with a date column."
    if not any(each.in_newest_sweep for each in histories) and verdict == "unknown":
        return "Unknown: the newest sweep has no figure. `scalemark report --sweep latest` says why."
    if all(each.too_short and not each.unproved for each in active):
        return f"Unknown: a point needs {MIN_SWEEPS} sweeps on one machine. Run the same sweep again."
    if len(histories) == 1:
        return f"{verdict.capitalize()}: {_reason(histories[0])}."
    states = Counter(map(_state, active))
    parts = [f"{number:,} {state}" for state, number in states.items()]
    return f"{verdict.capitalize()}: of {len(active):,} series that count, {labels.and_list(parts)}."


def explanation(each: History) -> str:
    """Why the series has its verdict, with the warnings of the runs that this rests on."""
    sentences = []
    if each.failed:
        failed = each.entries[-1].runs[-1]
        where = f" on {some(hosts)}" if (hosts := grouping.hosts(failed)) and hosts != grouping.hosts(each.run) else ""
        sentences.append(f"The newest sweep has no figure{where} ({_problem(failed)}).")
    elif each.measured[-1].disturbed:
        sentences.append(f"The newest sweep was disturbed ({_disturbance(each.measured[-1])}), so it cannot pass.")
    if each.undated:
        files = some(list(dict.fromkeys(str(run.origin) for run in each.undated)))
        reason = f"No date could be read for {count(len(each.undated), 'row')} of {files}, which may be the newest."
        sentences.append(f"{reason} Write dates as 2026-01-31 and import again, or delete those runs.")
    verdict, changes = each.trend.verdicts[-1], each.trend.changes
    if each.too_short:
        sentences.append(f"It has {each.sweeps} of the {MIN_SWEEPS} sweeps that a verdict needs.")
    elif verdict in ("regressed", "improved"):
        sentences.append(f"{_against_baseline(each)}.")
        # A change that is already the baseline is not the cause.
        reported = itertools.takewhile(lambda change: not change.recovery, reversed(changes))
        recent = [change for change in reported if set(each.trend.verdicts[change.last + HOLD :]) <= {verdict}]
        sentences += [_change_sentence(each, change) for change in reversed(recent[:3] or changes[-1:])]
    elif each.measured[-1].disturbed:
        sentences.append("Remove the cause, and run it again.")
    elif verdict == "unknown":
        sentences.append(f"{_against_baseline(each)}, but the series is too noisy to tell. Run it with more repeats.")
    elif changes and not each.undated:
        sentences.append(f"Steady since its last change. {_change_sentence(each, changes[-1])}")
    if each.active and not each.still_measured:
        sentences.append(f"It was last run on {_day(each.entries[-1])}. Run it again, or leave it out with --since.")
    if codes := scaling.warning_codes(run for entry in each.measured[-HOLD:] for run in entry.runs):
        sentences.append(f"Warnings: {', '.join(sorted(codes))}.")
    return " ".join(sentences)


def _problem(run: Result) -> str:
    return one_line(tables.problem(run), 160).rstrip(".")


def _disturbance(entry: Entry) -> str:
    failures = entry.failures
    lost = failures and f"{len(failures)} of {len(entry.runs)} runs gave no figure, {_problem(failures[-1])}"
    stray = entry.stray and f"one run gave only {share(entry.stray)} of the median"
    return "; ".join(filter(None, [faults.in_words(entry.runs), lost or None, stray or None]))


def summary_table(histories: Sequence[History], named: Sequence[str]) -> tuple[list[str], list[list[str]]]:
    """The header and rows. Where the series differ in unit, each figure has its own."""
    units = set(map(_unit, histories))
    heading = "speed" if len(units) > 1 else _unit(histories[0])
    rows = [_summary_row(each, label, with_unit=len(units) > 1) for each, label in zip(histories, named, strict=True)]
    return ["series", "verdict", heading, "change", "scatter", "sweeps", "newest"], rows


def entry_header(each: History) -> list[str]:
    return ["date", "runs", _unit(each), "verdict", "what changed"]


def _unit(each: History) -> str:
    return each.run.unit.rate.replace("images", "img")


def _summary_row(each: History, label: str, *, with_unit: bool) -> list[str]:
    newest = each.entries[-1]
    change = DASH if each.change is None or each.failed else _signed(each.change)
    scatter = share(each.trend.scatter) if each.trend.scatter else DASH
    state = _state(each) if each.active else f"no longer measured ({_state(each)})"
    figure = f"{_figure(newest)} {_unit(each)}" if with_unit and newest.rates else _figure(newest)
    return [label, state, figure, change, scatter, str(len(each.entries)), _day(newest)]


def entry_rows(each: History) -> list[list[str]]:
    """Each sweep, with the verdict as of that day."""
    verdicts = dict(zip(each.measured, each.trend.verdicts, strict=True))
    previous = {later: earlier for earlier, later in itertools.pairwise(each.measured)}
    rows = []
    for entry in each.entries:
        changed = _changed([previous[entry], entry]) if entry in previous else {}
        good, runs = len(entry.rates), len(entry.runs)
        verdict = verdicts.get(entry) or tables.problem(entry.runs[-1]).partition(":")[0]
        verdict = "disturbed" if verdict == "unknown" and entry.disturbed else verdict
        used = str(runs) if good == runs else f"{good} of {runs}"
        rows.append([_day(entry), used, _figure(entry), DASH if verdict == "unknown" else verdict, _phrases(changed)])
    return rows


def as_lines(histories: Sequence[History]) -> list[str]:
    if not histories:
        return [headline(histories)]
    shown = histories[:_MAX_SERIES]
    caption, named = names(shown)
    lines = [caption, ""] if caption else []
    detailed = list(zip(shown, named, strict=True))
    if len(detailed) > _MAX_DETAILED:
        notable = [(each, label) for each, label in detailed if each.active and each.verdict != "steady"]
        detailed = (notable or detailed)[:_MAX_DETAILED]
    for each, label in detailed:
        rows = entry_rows(each)
        lines += [f"{label}:"] if len(shown) > 1 else []
        if len(rows) > _MAX_ENTRIES:
            lines.append(f"({count(len(rows) - _MAX_ENTRIES, 'earlier sweep')} not shown: --json has them.)")
        lines += [table(entry_header(each), rows[-_MAX_ENTRIES:]), *filter(None, [explanation(each)]), ""]
    if len(shown) > 1:
        lines += [table(*summary_table(shown, named)), ""]
    if len(histories) > _MAX_DETAILED:
        more = f"{len(histories) - len(shown):,} more series are not listed. " if len(histories) > len(shown) else ""
        lines += [f"{more}A filter, such as gpus=8, shows the sweeps of other series. --json has them all.", ""]
    lines += [_age(histories), headline(histories)]
    if slower := [each for each in histories if each.active and each.verdict == "regressed"]:
        latest = max(each.measured[each.trend.changes[-1].last].time for each in slower)
        lines.append(f"If this is expected, --since {latest:%Y-%m-%d} starts the history again at the new level.")
    return lines


def _newest(histories: Sequence[History]) -> Entry:
    return max((each.entries[-1] for each in histories), key=lambda entry: entry.time)


def _age(histories: Sequence[History]) -> str:
    """A sweep that cannot reach its first node stores nothing, so only this shows that the schedule has stopped."""
    newest = _newest(histories)
    days = (datetime.now(UTC) - newest.time).days
    ago = f"{count(days, 'day')} ago" if days > 0 else "within the last day"
    return f"The newest stored sweep ran on {_day(newest)}, {ago}."


def as_json(histories: Sequence[History]) -> dict[str, Any]:
    newest = _newest(histories).time.isoformat() if histories else None
    return {"verdict": judging.verdict(histories), "newest": newest, "series": list(map(_series_json, histories))}


def _series_json(each: History) -> dict[str, Any]:
    return {
        "name": labels.joined([labels.summarise(_settings(each)), _place(each)]),
        "settings": _settings(each),
        "hosts": list(grouping.hosts(each.run)),
        "verdict": each.verdict,
        "active": each.active,
        "explanation": explanation(each),
        "baseline_ips": each.trend.baseline,
        "change": each.change,
        "scatter": each.trend.scatter,
        "points": [
            {
                "date": entry.time.isoformat(),
                "sweep": entry.sweep,
                **figures(entry),
                "runs": [run.id for run in entry.runs],
            }
            for entry in each.entries
        ],
        "changes": [
            {
                "kind": _kind(change),
                "date": each.measured[change.first].time.isoformat(),
                "until": each.measured[change.last].time.isoformat(),
                "size": each.size(change),
                "changed": _causes(each, change),
            }
            for change in each.trend.changes
        ],
    }


def figures(entry: Entry) -> dict[str, float | None]:
    """For JSON and CSV."""
    return entry.runs[0].unit.figures(entry.ips if entry.rates else None)


def _settings(each: History) -> dict[str, Any]:
    return labels.settings(each.run)


def _place(each: History) -> str:
    if each.rotates:
        return "on various hosts" if grouping.hosts(each.run) else "from various files"
    devices = each.run.spec.get("devices")
    return labels.joined([one_line(labels.place(each.run), 60), f"devices {devices}" if devices else ""], " ")


def _state(each: History) -> str:
    if each.verdict != "unknown":
        return each.verdict
    if each.unproved:
        return "failed" if each.failed else "partly undated" if each.undated else "disturbed"
    return "too new to judge" if each.too_short else "too noisy to judge"


def _reason(each: History) -> str:
    if each.verdict == "steady":
        return f"no significant change; the noise between sweeps is {share(each.trend.scatter or 0)}"
    if each.verdict == "unknown" and each.undated:
        return "a row with no date may be the newest"
    if each.verdict == "unknown":
        newest = "the newest sweep has no figure" if each.failed else "the newest sweep was disturbed"
        return newest if each.unproved else "the series is too noisy to judge"
    return _against_baseline(each)


def _against_baseline(each: History) -> str:
    change, baseline = each.change or 0, each.run.unit.from_samples(each.trend.baseline or 0)
    direction = "below" if change < 0 else "above"
    speed = f"{rate(each.measured[-1].speed)} {_unit(each)}"
    return f"{speed} is {share(abs(change))} {direction} its earlier {rate(baseline)}"


def _kind(change: Change) -> str:
    return "recovery" if change.recovery else "step" if change.first == change.last else "slide"


def _change_sentence(each: History, change: Change) -> str:
    first, last = _day(each.measured[change.first]), _day(each.measured[change.last])
    when = f"on {first}" if first == last else f"from about {first} to {last}"
    changed = _phrases(_causes(each, change))
    if changed and first != last:  # something that changed late in a slide did not start it
        pairs = itertools.pairwise(each.span(change))
        dated = [f"{_phrases(keys)} on {_day(new)}" for old, new in pairs if (keys := _changed([old, new]))]
        changed = "; ".join(dated) if len(dated) <= 3 else changed
    cause = f"What changed: {changed}." if changed else "No recorded hardware or software changed then."
    return f"A {_kind(change)} of {_signed(each.size(change))} {when}. {cause}"


def _causes(each: History, change: Change) -> dict[str, list[str | None]]:
    return _changed(each.span(change))


def _changed(entries: Sequence[Entry]) -> dict[str, list[str | None]]:
    """The first and last values of whatever differs between the first and last entries."""
    old, new = entries[0].setup, entries[-1].setup
    keys = {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
    implied = {"cards": "host", "software.image": "runtime.image"}
    changed = {
        _NAMES.get(key, labels.short(key)): [old.get(key), new.get(key)] for key in keys if implied.get(key) not in keys
    }
    order = {name: index for index, name in enumerate(_LISTED_FIRST)}
    return {name: changed[name] for name in sorted(changed, key=lambda name: (order.get(name, len(order)), name))}


def _phrases(changed: dict[str, list[str | None]]) -> str:
    phrases = [f"{name} {_value(old)} to {_value(new)}" for name, (old, new) in changed.items()]
    return some(phrases) if len(phrases) > 6 else ", ".join(phrases)


def _value(text: str | None) -> str:
    """Paths and images usually differ at their ends."""
    line = one_line(text or "none", 1000)
    return line if len(line) <= 40 else "..." + line[-37:]


def _day(entry: Entry) -> str:
    return f"{entry.time:%Y-%m-%d}"


def _figure(entry: Entry) -> str:
    return rate(entry.speed) if entry.rates else DASH


def _signed(fraction: float) -> str:
    return f"{fraction:+.1%}"
