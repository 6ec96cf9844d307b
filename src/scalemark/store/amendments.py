"""Changes runs that MLflow already has: their figures, names and files."""

import math
import re
import shutil
from typing import TYPE_CHECKING

from scalemark.protocol.result import Result
from scalemark.store import database, entities, inserts, internals, sending, system_metrics
from scalemark.store.inserts import Amendment
from scalemark.store.internals import LoggedRun
from scalemark.store.sync import Tracker

if TYPE_CHECKING:
    from mlflow import MlflowClient


def of_figures(run: LoggedRun, figures: dict[str, float], names: tuple[str, ...]) -> Amendment:
    """Any of these names that is not among the figures is dropped."""
    shown = {name: entities.rounded(name, value) for name, value in figures.items()}
    changed = [(name, value, 0) for name, value in shown.items() if run.metrics.get(name) != value]
    dropped = [name for name in names if name not in shown and not math.isnan(run.metrics.get(name, math.nan))]
    return Amendment(run.id, run.start, changed, dropped)


def upgrade(tracker: Tracker, experiment: str, runs: list[tuple[LoggedRun, Result]]) -> None:
    """Gives runs that an earlier release sent what they would be sent now.

    One that is half sent is left, since a sync would take it for complete once it had ended."""
    amendments = []
    for run, result in runs:
        if run.running:
            continue
        folder = tracker.store.folder(result.id)
        memory = {name: line for name, line in system_metrics.series(result, folder, {}).items() if "memory" in name}
        metrics = entities.figures(result) + entities.first_chart(result) + entities.points(memory)
        dropped = [name for name in entities.withheld(result) if tracker.folder or name in run.metrics]
        tags, ending = entities.LAYOUT, (entities.status(result), run.end)
        amendments.append(Amendment(run.id, run.start, metrics, dropped, tags, ending))
        if tracker.folder == tracker.store.path:  # a temporary database only links to the store's files
            internals.remove_empty_logs(tracker.store.path / "artifacts", run.id)
    apply(tracker, experiment, amendments)


def apply(tracker: Tracker, experiment: str, amendments: list[Amendment]) -> None:
    amendments = [each for each in amendments if each.metrics or each.dropped or each.tags or each.ending]
    if amendments and tracker.folder and tracker.can_insert(experiment):
        inserts.amend_runs(tracker.folder / database.FILE, amendments)
    else:
        for amendment in amendments:
            send(tracker.client, amendment)


def send(client: "MlflowClient", amendment: Amendment) -> None:
    """The API cannot remove a metric, and shows the latest value of each. So one that is dropped becomes NaN."""
    from mlflow.entities import Metric, RunTag

    now = sending.millis(None)
    metrics = [
        Metric(name, value, amendment.start + step if name.startswith(inserts.SYSTEM) else now, step)
        for name, value, step in [*amendment.metrics, *((name, math.nan, 0) for name in amendment.dropped)]
    ]
    if amendment.ending:
        client.set_terminated(amendment.run, *amendment.ending)
    tags = [RunTag(key, value) for key, value in amendment.tags.items()]
    client.log_batch(amendment.run, metrics, tags=tags, synchronous=True)


def remove_artifacts(tracker: Tracker, run: str, names: re.Pattern[str]) -> None:
    unlink_artifacts(tracker, run)
    repository = internals.artifact_repository(tracker.client, run)
    for file in repository.list_artifacts():
        if names.fullmatch(file.path):
            repository.delete_artifacts(file.path)


def unlink_artifacts(tracker: Tracker, run: str) -> None:
    """A temporary database links to the store's artifacts. This gives it a copy of one run's, which it may change."""
    if tracker.folder and tracker.folder != tracker.store.path:
        link = tracker.folder / "artifacts" / run
        if link.is_symlink():
            source = link.resolve()
            link.unlink()
            for path in source.rglob("*"):
                if path.is_file():
                    (copy := link / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, copy)
