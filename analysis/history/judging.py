"""Has it got slower? Judges each series of runs against its own past, as pure functions."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from statistics import fmean, median_low

from scalemark.analysis import grouping
from scalemark.analysis.history import series, trend
from scalemark.analysis.history.series import Entry
from scalemark.analysis.history.trend import Change, Trend, Verdict
from scalemark.analysis.statistics import Noise
from scalemark.protocol.result import Result

_ALWAYS_ACTIVE = timedelta(hours=12)
_MEDIAN_TO_ERROR = 1.4  # at three repeats, a median is 1.16 times as noisy as a mean, and the typical error 1.2 too low
_DUE = 0.75  # of a series' usual interval


@dataclass(frozen=True, eq=False)
class History:
    """One series, judged."""

    entries: list[Entry]
    measured: list[Entry]  # the entries that have a figure, which the trend's positions refer to
    trend: Trend
    in_newest_sweep: bool
    still_measured: bool
    undated: Sequence[Result] = ()  # imported rows with no readable date, which may be its newest

    @property
    def active(self) -> bool:
        """Whether it counts towards the overall verdict. Neither time nor other machines' runs clear a failure."""
        is_in_doubt = bool(self.undated) or (self.unproved and not self.too_short)
        return self.still_measured or self.verdict == "regressed" or is_in_doubt

    @property
    def run(self) -> Result:
        """Its newest run with a figure."""
        return self.measured[-1].runs[0]

    @property
    def failed(self) -> bool:
        return self.entries[-1] is not self.measured[-1]

    @property
    def unproved(self) -> bool:
        """Whether its newest sweep has no figure that could pass."""
        return self.failed or self.measured[-1].disturbed or bool(self.undated)

    @property
    def rotates(self) -> bool:
        """Whether it moves between many machines, as it does under a scheduler."""
        return len({entry.place for entry in self.measured}) >= series.MIN_ROTATING

    @property
    def too_short(self) -> bool:
        return self.sweeps < trend.MIN_SWEEPS

    @property
    def sweeps(self) -> int:
        """Those that its verdict rests on: the newest, and the undisturbed ones before it."""
        return 1 + sum(not entry.disturbed for entry in self.measured[:-1])

    @property
    def verdict(self) -> Verdict:
        last = self.trend.verdicts[-1]
        return "unknown" if (self.failed or self.undated) and last != "regressed" else last

    @property
    def change(self) -> float | None:
        """The newest figure against the baseline, as a fraction."""
        return self.measured[-1].ips / self.trend.baseline - 1 if self.trend.baseline else None

    def size(self, change: Change) -> float:
        """The level after a change against the level before it, as a fraction."""
        end = next((later.first for later in self.trend.changes if later.first > change.last), None)
        first, *later = self.measured[change.last : end]
        return fmean([first.ips, *(entry.ips for entry in later if not entry.disturbed)]) / change.before - 1

    def span(self, change: Change) -> list[Entry]:
        """From the last undisturbed entry before a change to its end."""
        start = max(index for index in range(change.first) if not self.measured[index].disturbed)
        return self.measured[start : change.last + 1]

    def levels(self) -> list[list[Entry]]:
        """Split at each change and each sweep of a slide, around sweeps with no sound run, and before a last sweep
        that differs but has no verdict."""
        starts = {0, *(index for change in self.trend.changes for index in range(change.first, change.last + 1))}
        pairs = enumerate(itertools.pairwise(self.measured), start=1)
        starts |= {index for index, (earlier, later) in pairs if earlier.has_sound_run != later.has_sound_run}
        if self.trend.verdicts[-1] == "unknown" and abs(self.change or 0) > trend.MIN_CHANGE:
            starts.add(len(self.measured) - 1)
        return [self.measured[start:end] for start, end in itertools.pairwise([*sorted(starts), len(self.measured)])]


def judge(results: Sequence[Result], recent: Sequence[Result] | None = None) -> list[History]:
    """Every series: the active ones first, and the worst first among those. recent: those to judge, if not all."""
    histories = _each_series(results if recent is None else recent)
    undated = series.undated_in([each.entries for each in histories], series.undated(results))
    histories = [replace(each, undated=runs) for each, runs in zip(histories, undated, strict=True)]
    return sorted([*histories, *(left for each in histories for left in _left_regressed(each))], key=_urgency)


def _each_series(results: Sequence[Result]) -> list[History]:
    by_sweep = defaultdict(list)
    for entries in series.split(results):
        by_sweep[entries[-1].sweep].append(entries)
    if not by_sweep:
        return []
    dated = [(time, run.sweep) for run in results if run.kind != "diagnosis" and (time := grouping.started(run))]
    now, newest_sweep = max(dated)
    histories = []
    for group in by_sweep.values():
        figures = [[entry for entry in entries if entry.rates] for entries in group]
        trends = trend.judge_together([_figures(each) for each in figures])
        for entries, measured, judged in zip(group, figures, trends, strict=True):
            last = entries[-1]
            # An imported table is one sweep with many dates, and a sweep's name can be reused.
            reused = last.runs[0].source != "measured" or (len(entries) > 1 and entries[-2].sweep == last.sweep)
            newest = last.sweep == newest_sweep and (not reused or now - last.time < _ALWAYS_ACTIVE)
            histories.append(History(entries, measured, judged, newest, newest or not _is_overdue(entries, now)))
    return histories


def _figures(measured: list[Entry]) -> trend.Figures:
    disturbed = {index for index, entry in enumerate(measured) if entry.disturbed}
    noise = _launch_error([entry for entry in measured if not entry.disturbed])
    return trend.Figures([entry.ips for entry in measured], noise, disturbed)


def _left_regressed(history: History) -> Iterator[History]:
    """Another machine's speed repairs nothing. So where one machine was slow, and the series recovered on another,
    this gives the series up to then. A scheduler's machines differ a little, so among them the loss must be large."""
    measured, verdicts = history.measured, history.trend.verdicts
    last_seen = {entry.place: index for index, entry in enumerate(measured)}
    for verdict, stretch in itertools.groupby(range(len(measured)), verdicts.__getitem__):
        *earlier, last = stretch
        if verdict != "regressed" or last == len(measured) - 1 or last_seen[measured[last].place] != last:
            continue
        past = measured[: last + 1]
        then = History(past, past, trend.judge(*_figures(past)), in_newest_sweep=False, still_measured=False)
        one_machine = all(measured[index].place == measured[last].place for index in earlier)
        is_large = -(then.change or 0) > (trend.LARGE_CHANGE if history.rotates else 0)
        if then.verdict == "regressed" and one_machine and is_large:
            yield then


def verdict(histories: Sequence[History]) -> Verdict:
    """A new point does not hold back the others, but the newest sweep must have one that can be judged."""
    active = [each for each in histories if each.active]
    verdicts = {each.verdict for each in active if each.unproved or not each.too_short}
    if "regressed" in verdicts:
        return "regressed"
    if "unknown" in verdicts or all(each.too_short for each in active if each.in_newest_sweep):
        return "unknown"
    return "improved" if "improved" in verdicts else "steady"


def current(results: Sequence[Result]) -> list[Result]:
    """Drops the runs from days before their machine's last change of speed.

    Runs on another machine, or in another image or Python, stay: they are alternatives that a report compares."""
    outdated = set()
    for history in _each_series(results) if series.spans_days(results) else []:
        *earlier, today = history.levels()
        replaced = {_choice(entry, history) for entry in today}
        for level in reversed(earlier):
            setups = [_choice(entry, history) for entry in level]
            for entry, setup in zip(level, setups, strict=True):
                is_namesake = not history.rotates and grouping.share_no_card(entry.runs[0], history.run)
                if setup in replaced and entry.time.date() < today[0].time.date() and not is_namesake:
                    outdated |= {run.id for run in entry.runs}
            replaced.update(setups)
    return [run for run in results if run.id not in outdated]


def repeats(run: Result, pool: Sequence[Result]) -> list[Result]:
    """The run, then its repeats among runs that may be pooled: those of its day, or else those at its level."""
    time = grouping.started(run)
    same = [each for each in pool if not time or _is_same_day(grouping.started(each), time)]
    if len(same) < 2:
        levels = (level for history in _each_series(pool) for level in history.levels())
        runs = ([each for entry in level for each in entry.runs] for level in levels)
        same = next((level for level in runs if run in level), [])
    return [run, *(each for each in same if each.id != run.id)]


def _choice(entry: Entry, history: History) -> Hashable:
    """The machine and runtime, as far as the user chose them."""
    return None if history.rotates else entry.place, grouping.runtime(entry.runs[0])


def _is_same_day(a: datetime | None, b: datetime) -> bool:
    return a is not None and abs(a - b) < series.ONE_SITTING


def _launch_error(entries: list[Entry]) -> float:
    """The relative standard error of one entry's figure, from its repeats. 0 if there are none.

    It is the typical sweep's, so that one bad launch does not hide every later change."""
    errors = [math.sqrt(Noise([entry.rates]).variance / len(entry.rates)) for entry in entries if len(entry.rates) > 1]
    return _MEDIAN_TO_ERROR * median_low(errors) if errors else 0


def _is_overdue(entries: list[Entry], now: datetime) -> bool:
    intervals = sorted(later.time - earlier.time for earlier, later in itertools.pairwise(entries[-6:]))
    usual = intervals[(len(intervals) - 1) // 2] if intervals else timedelta()
    return now - entries[-1].time > max(_ALWAYS_ACTIVE, _DUE * usual)


def _urgency(history: History) -> tuple[bool, bool, int, float]:
    order = ["regressed", "unknown", "improved", "steady"].index(history.verdict)
    return not history.active, history.too_short and not history.unproved, order, history.change or 0
