"""Sorts runs into series: one point on one machine over time, across changes of software."""

import functools
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from statistics import median, median_high

from scalemark.analysis import faults, grouping, identity
from scalemark.analysis.grouping import grouped
from scalemark.analysis.history.trend import LARGE_CHANGE, MIN_CHANGE
from scalemark.protocol.findings import Code
from scalemark.protocol.result import Result
from scalemark.protocol.spec import Flat
from scalemark.terminal import count

_RELEASE = "software.scalemark"  # named beside a change, but never a reason for another series
ONE_SITTING = timedelta(hours=20)  # a sweep's id can be reused, and an imported table is one sweep with many dates
_MIN_REGULAR = 3  # sweeps that make a machine or a setup a regular one
_STRAY, _STRAY_ON_CPU = 0.85, 0.5  # of a sweep's median run. A run under that is no noise.
MIN_ROTATING = 5  # occasional machines that are taken for a scheduler's choice, rather than for a comparison


@dataclass(eq=False)
class Entry:
    """One sweep's runs of a point, with one setup."""

    time: datetime
    sweep: str
    place: Hashable
    setup: Flat  # what may change within a series, by the name that is shown
    runs: list[Result] = field(default_factory=list)

    @functools.cached_property
    def rates(self) -> list[float]:
        return [run.ips for run in faults.sound(self.runs) or self.runs if run.valid]

    @property
    def failures(self) -> list[Result]:
        return [run for run in self.runs if not run.valid and run.status not in ("interrupted", "skipped")]

    @functools.cached_property
    def stray(self) -> float | None:
        """The slowest run as a share of the median one, if it is far slower. The median alone would hide it."""
        slowest = min(self.rates) / median_high(self.rates) if self.rates else 1
        return slowest if slowest < (_STRAY_ON_CPU if self.runs[0].spec.get("gpu") == "cpu" else _STRAY) else None

    @property
    def disturbed(self) -> bool:
        """Whether it has a figure, and any run failed, strayed, or was throttled, shared or faulty."""
        return bool(self.rates) and (bool(self.failures or self.stray) or any(map(faults.is_disturbed, self.runs)))

    @property
    def has_sound_run(self) -> bool:
        return bool(faults.sound(self.runs))

    @property
    def ips(self) -> float:
        return median(self.rates)

    @property
    def speed(self) -> float:
        """ips in the workload's unit."""
        return self.runs[0].unit.from_samples(self.ips)


Series = list[Entry]  # oldest first; the first entry has a figure


def spans_days(runs: Iterable[Result]) -> bool:
    return len({time.date() for run in runs if (time := grouping.started(run))}) > 1


def split(results: Iterable[Result]) -> list[Series]:
    """Leaves out undated runs, diagnoses, checkpoint tests, and points that have never had a figure."""
    own = [run for run in results if run.is_comparable and run.source != "published"]
    dated = [(time, run) for run in own if (time := grouping.started(run))]
    dated.sort(key=lambda pair: pair[0])
    points: dict[str, list[Entry]] = defaultdict(list)
    newest: dict[Hashable, Entry] = {}
    for time, run in dated:
        if run.valid:
            conditions = identity.conditions(run)
            point, setup = identity.series_key(run, conditions), _setup(run, conditions)
            key = (point, run.sweep, _place(run), json.dumps(setup, sort_keys=True))
            if key not in newest or time - newest[key].time >= ONE_SITTING:
                newest[key] = Entry(time, run.sweep, _place(run), setup)
                points[point].append(newest[key])
            newest[key].runs.append(run)
    machines = [machine for entries in points.values() for machine in _by_machine(entries)]
    found = [series for machine in machines for series in _by_setup(machine)]
    _add_failures(found, [(time, run) for time, run in dated if not run.valid])
    _add_lost_gpus(found)
    _add_falls_to_cpu(found)
    _add_slower_cards(found)
    return found


def undated(results: Sequence[Result]) -> list[Result]:
    """Rows of a table whose dates could not be read, unless the same figure has since been imported with a date.

    A skipped row, such as one that is yet to be filled in, has no result to hide."""
    ran = (run for run in results if run.status != "skipped")
    unread = [run for run in ran if any(each["code"] == Code.DATE_UNREAD.code for each in run.findings)]
    dated = {_figure(run) for run in results if grouping.started(run)} if unread else set()
    return [run for run in unread if _figure(run) not in dated]


def _figure(run: Result) -> Hashable:
    return _settings(run), grouping.hosts(run), run.metrics.get("total_ips")


def undated_in(found: Sequence[Series], runs: Sequence[Result]) -> list[list[Result]]:
    """For each series, the undated runs that may be its newest.

    A run whose settings match no series counts against every series of its file."""
    points = [_settings(series[0].runs[0]) for series in found] if runs else []
    files = [{entry.runs[0].origin for entry in series} for series in found] if runs else []
    own: list[list[Result]] = [[] for _ in found]
    for alike in grouped(runs, lambda run: (_settings(run), run.origin)):
        point = _settings(alike[0])
        same_point = [index for index, each in enumerate(points) if each == point]
        for index in same_point or [index for index, each in enumerate(files) if alike[0].origin in each]:
            own[index] += alike
    return own


def _place(run: Result) -> Hashable:
    return grouping.hosts(run) or run.origin, tuple(run.spec.get("devices") or ())


def _setup(run: Result, conditions: Flat) -> Flat:
    nodes = run.system.get("nodes") or []
    used = run.system.get("uuids") or []
    cards = [card for node in nodes for card in node.get("gpus") or [] if card.get("uuid") in used]
    setup = {
        key: value for key, value in conditions.items() if identity.drifts(key) and key not in ("origin", "import")
    }
    setup |= {key: _listed(node.get(key) for node in nodes) for key in ("kernel", "bios", "governor")}
    setup |= {key: _listed(card.get(key) for card in cards) for key in ("power_limit_w", "vbios")}
    setup |= {"host": _listed(grouping.hosts(run)), "cards": _listed(uuid[:12] for uuid in used)}
    setup |= {"file": None if setup["host"] else run.origin, "cores": grouping.cores(run)}
    setup |= {"devices": run.spec.get("devices"), "batch": run.spec.get("batch")}
    setup[_RELEASE] = (run.system.get("software") or {}).get("scalemark")
    return {key: str(value) for key, value in setup.items() if value}


def _listed(values: Iterable[object]) -> str:
    return " + ".join(sorted({f"{value:g}" if isinstance(value, float) else str(value) for value in values if value}))


def _by_machine(entries: list[Entry]) -> list[Series]:
    """While one of a scheduler's nodes is slow, they all stay in one series: against its own past it is steady."""
    lanes = grouped(entries, lambda entry: entry.place)
    if len(pool := _in_turn(lanes)) >= MIN_ROTATING:
        least = (1 - LARGE_CHANGE) * median(lane[-1].ips for lane in pool)
        if any(lane[-1].ips < least for lane in pool):
            lanes = _merged(lanes, pool)
    return _joined(lanes)


def _in_turn(lanes: list[Series]) -> list[Series]:
    """Those that never share a day with another."""
    days = Counter(day for lane in lanes for day in {entry.time.date() for entry in lane})
    return [lane for lane in lanes if all(days[entry.time.date()] == 1 for entry in lane)]


def _merged(lanes: list[Series], some: list[Series]) -> list[Series]:
    chosen = set(map(id, some))
    one = sorted(itertools.chain(*some), key=lambda entry: entry.time)
    return [*(lane for lane in lanes if id(lane) not in chosen), one]


def _by_setup(entries: list[Entry]) -> list[Series]:
    """Setups that are measured side by side, or in turn, are separate series. An upgrade or a rollback is not."""
    keys = {key for entry in entries for key in entry.setup} - {_RELEASE} if len(entries) > 1 else set()
    # The keys that the user sets come first, since versions follow from them.
    for key in sorted(keys, key=lambda key: (not key.startswith(("runtime", "env.")), key)):
        if _runs_in_parallel(entries, key):
            lanes = _joined(grouped(entries, lambda entry: entry.setup.get(key)))  # noqa: B023 (called at once)
            if len(lanes) > 1:
                return [series for lane in lanes for series in _by_setup(lane)]
    return [entries]


def _runs_in_parallel(entries: list[Entry], key: str) -> bool:
    """Whether one machine has two values of the key in a sweep, or goes back and forth between values."""
    if len({entry.setup.get(key) for entry in entries}) == 1:
        return False
    for lane in grouped(entries, lambda entry: entry.place):
        switches = [(a, b) for a, b in itertools.pairwise(lane) if a.setup.get(key) != b.setup.get(key)]
        if any(a.sweep == b.sweep and b.time - a.time < ONE_SITTING for a, b in switches):
            return True
        returns = len(switches) + 1 - len({entry.setup.get(key) for entry in lane})
        if returns >= 2 and len(switches) > len(lane) / 3:
            return True
    return False


def _joined(lanes: list[Series]) -> list[Series]:
    """Joins the machines or setups that stand in for each other. Those in use at the same time stay apart."""
    occasional = [lane for lane in _in_turn(lanes) if len(lane) <= _MIN_REGULAR]
    if len(occasional) >= MIN_ROTATING:
        lanes = _merged(lanes, occasional)
    lanes.sort(key=lambda lane: lane[0].time)
    starts = Counter(lane[0].time.date() for lane in lanes)
    joined: list[Series] = []
    for lane in lanes:
        day = lane[0].time.date()
        ended = [old for old in joined if _took_over(lane, old)] if starts[day] == 1 else []
        regular = [old for old in ended if len(old) >= _MIN_REGULAR]
        if len(regular) == 1:  # with more, it is not known which one this replaced
            regular[0].extend(lane)
        else:
            joined.append(lane)
    return joined


def _took_over(new: Series, old: Series) -> bool:
    """Two that share a day were a comparison, unless only the second went on."""
    return old[-1].time <= new[0].time and old[-1].time.date() < new[-1].time.date()


def _add_failures(found: list[Series], failures: list[tuple[datetime, Result]]) -> None:
    """A failed run records less about its machine, so it is matched by its settings, and by its host if possible."""
    by_settings = defaultdict(list)
    for series in found if failures else []:
        by_settings[_settings(series[-1].runs[0])].append(series)
    for time, run in failures:
        earlier = [series for series in by_settings[_settings(run)] if series[0].time <= time]
        same_place = [series for series in earlier if any(entry.place == _place(run) for entry in series)]
        if not earlier:
            continue
        series = max(same_place or earlier, key=lambda series: (_same_runtime(series[-1], run), series[-1].time))
        sitting = (entry for entry in series if entry.sweep == run.sweep and abs(time - entry.time) < ONE_SITTING)
        entry = next(sitting, None)
        if entry and (same_place or not entry.rates or not grouping.hosts(run)):
            entry.runs.append(run)
        else:
            last = max(time, entry.time) if entry else time  # so that another host's figure does not hide it
            series.append(Entry(last, run.sweep, _place(run), _setup(run, identity.conditions(run)), [run]))
            series.sort(key=lambda entry: entry.time)


def _add_lost_gpus(found: list[Series]) -> None:
    """Where a sweep takes every GPU that it finds, a lost one leaves no failed run. The sweep is only smaller."""
    alike = defaultdict(list)
    for series in found:
        run = series[-1].runs[0]
        if _takes_every_gpu(run):
            settings = [identity.speed_settings(run.spec), run.requested.get("global_batch")]
            alike[grouping.hosts(run), json.dumps(settings, sort_keys=True)].append(series)
    for group in alike.values():
        newest = max((series[-1] for series in group), key=lambda entry: entry.time)
        gpus = max(_reach(series[-1].runs[0]) for series in group if series[-1].sweep == newest.sweep)
        reason = f"this machine's newest sweep reached only {count(gpus, 'GPU')}."
        for series in group:
            if _reach(series[-1].runs[0]) > gpus:
                _add_absence(series, newest, reason)


def _takes_every_gpu(run: Result) -> bool:
    if run.attempt:
        given = run.attempt["options"].get("given")
        return bool(given and given["gpus"] and not given.get("chose_cards"))
    return run.requested.get("gpus") in ("fit", "all") and not run.requested.get("devices")


def _reach(run: Result) -> int:
    """How many GPUs its machine must have. A check runs on each of them alone."""
    devices = run.spec.get("devices")
    return int((max(devices) + 1) * (run.spec.get("nodes") or 1) if devices else run.spec["gpus"])


def _add_slower_cards(found: list[Series]) -> None:
    """Another kind of card is another series, which would be steady at its own lower speed."""
    measured = [(series, [entry for entry in series if entry.rates]) for series in found]
    own = [(series, figures) for series, figures in measured if figures[-1].runs[0].source == "measured"]
    for group in grouped(own, lambda pair: (pair[1][-1].place, _as_requested(pair[1][-1].runs[0]))):
        new = max((figures for _, figures in group), key=lambda figures: figures[-1].time)
        card, least = new[-1].runs[0].system.get("device"), median(entry.ips for entry in new) / (1 - MIN_CHANGE)
        for series, figures in group:
            is_replaced = series[-1].time < new[-1].time and figures[-1].runs[0].system.get("device") != card
            if is_replaced and median(entry.ips for entry in figures) > least:
                _add_absence(series, new[-1], f"it now runs slower, on {card}. To accept that, use --since.")


def _as_requested(run: Result) -> str:
    """Its work, before the card's profile filled in what was left at auto."""
    work = identity.speed_settings(run.spec) | {"batch": run.spec.get("batch")}
    typed = {key: run.requested.get(key, value) for key, value in work.items() if key != "gpu"}
    return json.dumps([typed, run.spec.get("gpus"), run.spec.get("gpu") == "cpu"], sort_keys=True)


def _add_falls_to_cpu(found: list[Series]) -> None:
    """With gpu=auto, a machine that has lost every GPU runs CPU ranks, which are another series."""
    newest = {grouping.hosts(s[-1].runs[0]): s[-1] for s in sorted(found, key=lambda series: series[-1].time)}
    for series in found:
        run = series[-1].runs[0]
        latest = newest[grouping.hosts(run)]
        fell = latest.runs[0].spec.get("gpu") == "cpu" and latest.runs[0].requested.get("gpu") == "auto"
        if fell and run.source == "measured" and run.spec.get("gpu") != "cpu":
            _add_absence(series, latest, "this machine's newest sweep found no GPU.")


def _add_absence(series: Series, sweep: Entry, reason: str) -> None:
    last = series[-1]
    absent = replace(sweep.runs[0], status="skipped", reason=reason, spec=last.runs[0].spec, metrics={})
    series.append(Entry(sweep.time, sweep.sweep, last.place, last.setup, [absent]))


def _settings(run: Result) -> str:
    imported_card = run.source == "imported" and run.system.get("device")
    return identity.series_key(run, identity.speed_settings(run.spec) | {"source": run.source, "device": imported_card})


def _same_runtime(entry: Entry, run: Result) -> bool:
    return grouping.runtime(entry.runs[0]) == grouping.runtime(run)
