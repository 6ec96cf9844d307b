"""Reads the runs that MLflow holds."""

import json
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scalemark import terminal
from scalemark.protocol import hooks
from scalemark.protocol.result import Result
from scalemark.store import address, tracking
from scalemark.store.record_format import from_json, to_json
from scalemark.store.records import Store
from scalemark.store.sync import Tracker

_OUTAGE = re.compile(r"\b(5\d\d|429) (Server Error|Client Error|error responses)|error code 5\d\d|Connection|timed out")
_PARALLEL_DOWNLOADS = 4


def load(store: Store) -> list[Result]:
    """Every run that is not a probe."""
    return [result for result in load_all(store) if result.is_run]


def load_probes(store: Store) -> list[Result]:
    return [result for result in load_all(store) if not result.is_run]


def load_all(store: Store) -> list[Result]:
    """MLflow decides which runs exist, so deleting a run there removes it from reports. Its params are only
    strings, so the values come from each run's record: the store's copy, or else the run's artifact."""
    with tracking.open_for_reading(store) as tracker:
        with tracking.translated_errors(tracker.client.tracking_uri):
            mlflow_runs = {record: run for record, (_, run) in tracker.active_runs().items()}
        local_ids = set(store.ids())
        if deleted := (tracker.sent_revisions().keys() & local_ids) - mlflow_runs.keys():
            terminal.say(f"Leaving out {terminal.count(len(deleted), 'run')} deleted in MLflow.")
        results = store.load(local_ids & {*mlflow_runs, *tracker.rejected})
        elsewhere = {record: run for record, run in mlflow_runs.items() if record not in local_ids}
        results += _download_all(tracker, elsewhere, has_others=bool(results))
    return sorted(map(without_hook, results), key=lambda result: (result.started or "", result.id))


def without_hook(result: Result) -> Result:
    """As MLflow's copy has it, so that the two pool, and no page can show the text."""
    return from_json(hooks.hidden(to_json(result))) if hooks.is_in(result) else result


def _download_all(tracker: Tracker, runs: dict[str, str], *, has_others: bool) -> list[Result]:
    """Leaves out a run whose record is odd or missing, but stops if the artifact store is down, or most are missing."""
    if len(runs) > 100:
        terminal.warn(f"Fetching the records of {len(runs):,} runs that are not in this store.")
    results, failures = [], {}
    pool = ThreadPoolExecutor(_PARALLEL_DOWNLOADS)
    try:
        for record, download in {record: pool.submit(_download, tracker, run) for record, run in runs.items()}.items():
            try:
                results.append(from_json(json.loads(download.result())))
            except Exception as error:  # whatever the artifact store's own library raises
                if download.exception() is None:
                    terminal.warn(f"Leaving out MLflow's run of {record}: {error}.")
                elif _OUTAGE.search(str(error)):
                    raise _unreadable(tracker, error) from None
                else:
                    failures[record] = error
    finally:
        pool.shutdown(cancel_futures=True)
    if failures:
        first = next(iter(failures.values()))
        if not tracker.folder and len(failures) > max(len(results), has_others):
            raise _unreadable(tracker, first)
        names = terminal.some(list(failures))
        terminal.warn(f"Leaving out {names}: MLflow cannot give the result.json ({tracking.short_cause(first)}).")
    return results


def _download(tracker: Tracker, run: str) -> bytes:
    """By the artifact's URI, because a download by run id reports every error as a missing file."""
    from mlflow.artifacts import download_artifacts

    client = tracker.client
    uri = f"{client.get_run(run).info.artifact_uri}/result.json"
    with tempfile.TemporaryDirectory(prefix="scalemark-") as folder:
        return Path(download_artifacts(uri, dst_path=folder, tracking_uri=client.tracking_uri)).read_bytes()


def _unreadable(tracker: Tracker, error: Exception) -> tracking.TrackingError:
    return tracking.TrackingError(
        f"MLflow at {address.shown(tracker.client.tracking_uri)} lists runs, but cannot give their artifacts: "
        f"{tracking.short_cause(error)}. Try again once that is fixed, or unset MLFLOW_TRACKING_URI to read only "
        "the store."
    )
