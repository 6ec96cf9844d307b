"""Gives MLflow each sweep's speedups, summary, verdicts and report, from the store. An error here is only a warning."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from scalemark import terminal
from scalemark.analysis import grouping, scaling, sweep_summary
from scalemark.analysis.load import without_hook
from scalemark.errors import one_line
from scalemark.files import digest
from scalemark.protocol.result import Result
from scalemark.protocol.verdicts import VerdictRecord
from scalemark.store import entities, sweeps, tracking, verdicts, view
from scalemark.store.records import Store
from scalemark.store.sweeps import REPORT_TAG, SUMMARY_TAG, LoggedSweep
from scalemark.store.sync import Tracker

_MAX_REPORTED_RUNS = 500  # a larger report takes over ten seconds


def running_sweep(store: Store, experiment: str, sweep: str) -> None:
    """Updates the summary between runs. Ignores errors, because finished_sweep retries."""
    with contextlib.suppress(Exception):
        tracker = tracking.connect(store)
        if experiment_id := _open_experiment(tracker, experiment):
            _summarise(sweeps.find(tracker, experiment_id, sweep), revisions=None)


def finished_sweep(store: Store, experiment: str, sweep: str) -> None:
    with _warning(f"the summary of sweep {sweep}"):
        tracker = tracking.connect(store)
        if experiment_id := _open_experiment(tracker, experiment):
            logged, revisions = sweeps.find(tracker, experiment_id, sweep), store.revisions()
            results = _runs(_summarise(logged, revisions))
            if _deserves_report(results):
                _attach_report(logged, results, _stamp(results, revisions))


def all_sweeps(tracker: Tracker, *, max_reports: int | None = None) -> None:
    """The sweeps that have changed since they were summarised. Reports take seconds each, so the newest go first."""
    with _warning("the sweeps' summaries"):
        revisions, by_sweep = tracker.store.revisions(), _by_sweep(tracker)
        experiments = {name: _open_experiment(tracker, name) for name in {name for name, _ in by_sweep}}
        done = {stamp for each in experiments.values() if each for stamp in sweeps.stamps(tracker, each)}
        present = [(each, sweep, held) for (name, sweep), held in by_sweep.items() if (each := experiments[name])]
        for experiment, sweep, records in present:
            if (SUMMARY_TAG, _stamp(records, revisions, verdicts.of_sweep(tracker.store, sweep, records))) not in done:
                logged = sweeps.find(tracker, experiment, sweep)  # outside the guard: a lost server ends the loop
                with _warning(f"the summary of sweep {sweep}"):
                    _summarise(logged, revisions)
        newest_first = ((experiment, sweep, _runs(records)) for experiment, sweep, records in reversed(present))
        reportable = (each for each in newest_first if _deserves_report(each[2]))
        for experiment, sweep, results in itertools.islice(reportable, max_reports):
            if (REPORT_TAG, _stamp(results, revisions)) not in done:
                logged = sweeps.find(tracker, experiment, sweep)
                with _warning(f"the report of sweep {sweep}"):
                    if results := _runs(_records(logged)):
                        _attach_report(logged, results, _stamp(results, revisions), announce=True)


def _summarise(logged: LoggedSweep, revisions: dict[str, int] | None) -> list[Result]:
    """Returns the sweep's records. revisions is None while more are to come."""
    records = _records(logged)
    given = verdicts.of_sweep(logged.tracker.store, logged.name, records)
    if revisions is not None:
        logged.set_verdicts(given)
    if records:
        runs = _runs(records)
        curves = scaling.curves(runs)
        logged.set_run_figures(sweep_summary.run_figures(curves))
        tags = entities.sweep_tags(records, sweep_summary.closing_table(runs, curves), given)
        logged.set_parent(tags, sweep_summary.headline(runs, curves) if runs else {})
        if revisions is not None:
            logged.close(entities.texts(sweep_summary.settings(runs or records)), _stamp(records, revisions, given))
    return records


def _attach_report(logged: LoggedSweep, results: list[Result], stamp: str, *, announce: bool = False) -> None:
    if not logged.parent or logged.parent.data.tags.get(REPORT_TAG) == stamp:
        return
    if announce:
        terminal.warn(f"Drawing the report of sweep {results[0].sweep}, for MLflow.")
    from scalemark.analysis.report.command import files_of  # here, because matplotlib is slow to import

    files = files_of(results)
    figures = [name for name in files if name.startswith("figures/") and "-scaling-" in name and name.endswith(".png")]
    attached = {name.removeprefix("figures/"): files[name] for name in [*figures, "scaling.csv", "runs.csv"]}
    logged.attach(attached | {"report.html": files["index.html"]}, stamp)


def _deserves_report(results: list[Result]) -> bool:
    """One point has nothing to draw."""
    with contextlib.suppress(Exception):  # its summary has failed too, with a warning
        return len(results) <= _MAX_REPORTED_RUNS and len(scaling.measurements(scaling.curves(results))) > 1
    return False


def _runs(records: list[Result]) -> list[Result]:
    return [record for record in records if record.is_run]


def _records(logged: LoggedSweep) -> list[Result]:
    """The sweep's records, or none if another store has some of them."""
    store = logged.tracker.store
    if not all(store.folder(run).is_dir() for run in logged.runs):
        return []
    return grouping.unify_device_names(list(map(without_hook, store.load(logged.runs))))


def _by_sweep(tracker: Tracker) -> dict[tuple[str, str], list[Result]]:
    """By experiment and sweep, oldest first. A server is not asked for its deletions, which is slow."""
    ids = set(tracker.store.ids())
    by_sweep = defaultdict(list)
    for result in tracker.store.load(ids & tracker.active_runs().keys() if tracker.folder else ids):
        by_sweep[result.experiment, result.sweep].append(result)
    return dict(sorted(by_sweep.items(), key=lambda item: (item[1][-1].started or "", item[0][1])))


def _open_experiment(tracker: Tracker, name: str) -> str | None:
    """Its id, with the landing view saved. None if it is missing or deleted."""
    experiment = tracker.client.get_experiment_by_name(name)
    if experiment is None or experiment.lifecycle_stage != "active":
        return None
    view.save(tracker.client, experiment.experiment_id)
    return str(experiment.experiment_id)


def _stamp(records: list[Result], revisions: dict[str, int], given: Sequence[VerdictRecord] = ()) -> str:
    versions = sorted((record.id, revisions.get(record.id, 0)) for record in records)
    return digest([*versions, *sorted((verdict.id, verdict.verdict) for verdict in given)])


@contextlib.contextmanager
def _warning(subject: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # from MLflow's own libraries, or from a record that makes no sense
        cause = one_line(tracking.short_cause(error), 200) or type(error).__name__
        terminal.warn(f"Could not send MLflow {subject}: {cause}. The runs are safe; `scalemark sync` tries again.")
