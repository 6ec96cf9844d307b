"""Writes one record as an MLflow run."""

import math
import time
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from scalemark import terminal
from scalemark.files import read_json
from scalemark.protocol.result import Result
from scalemark.store import artifacts, entities, inserts, system_metrics
from scalemark.store.inserts import Dataset, NewRun
from scalemark.store.search import PARENT_TAG

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

REVISION_TAG = "scalemark.revision"


def describe(result: Result, folder: Path, parent: str, revision: int, *, deleted: bool) -> NewRun:
    series = _series(folder / "series.json")
    system = entities.points(system_metrics.series(result, folder, series))
    return NewRun(
        name=result.name.encode(errors="backslashreplace").decode()[:200],
        start=millis(result.started_at),
        end=millis(result.ended_at or result.started_at),
        status=entities.status(result),
        deleted=deleted,
        tags={**entities.tags(result), PARENT_TAG: parent, REVISION_TAG: str(revision)},
        params=entities.params(result),
        metrics=entities.metrics(result, series) + entities.first_chart(result) + system,
        files=artifacts.shareable(result, folder),
        dataset=entities.dataset(result),
    )


def send(client: "MlflowClient", experiment: str, new: NewRun, unfinished: "Run | None" = None) -> None:
    """The run is terminated last, so RUNNING means that a sync was interrupted."""
    from mlflow.entities import Metric, Param

    info = (unfinished or client.create_run(experiment, new.start, new.tags, new.name)).info
    client.log_batch(
        info.run_id,
        metrics=[
            Metric(name, value, inserts.timestamp(info.start_time, name, step), step)
            for name, value, step in new.metrics
        ],
        params=[Param(key, value) for key, value in new.params.items()],
        synchronous=True,
    )
    if new.dataset:
        _log_dataset(client, info.run_id, new.dataset)
    # Readers need only result.json, so it goes before any file that the server may refuse.
    for path in sorted(new.files.iterdir(), key=lambda path: (path.name != "result.json", path.name)):
        client.log_artifact(info.run_id, str(path))
    client.set_terminated(info.run_id, new.status, new.end)
    if new.deleted:
        client.delete_run(info.run_id)


def revision_of(run: "Run") -> int:
    return int(run.data.tags.get(REVISION_TAG, 0))


def millis(moment: datetime | None) -> int:
    return round(1000 * (moment.timestamp() if moment else time.time()))


def _log_dataset(client: "MlflowClient", run: str, dataset: Dataset) -> None:
    from mlflow.entities import Dataset as Entity
    from mlflow.entities import DatasetInput, InputTag

    entity = Entity(dataset.name, dataset.digest, dataset.source_type, dataset.source, profile=dataset.profile)
    client.log_inputs(run, [DatasetInput(entity, [InputTag(inserts.CONTEXT_TAG, dataset.context)])])


def _series(path: Path) -> entities.Series:
    try:
        series: entities.Series = read_json(path)
        points = [point for line in series.values() for point in line]
        if all(abs(step) < 2**63 and (value is None or not math.isnan(value + 0.0)) for step, value in points):
            return series
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError, AttributeError, OverflowError):
        pass
    terminal.warn(f"{path} is unreadable or malformed, so MLflow has this run without its series.")
    return {}
