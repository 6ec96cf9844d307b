"""Brings one MLflow database or server up to date from a store's records, any number of times."""

from __future__ import annotations

import contextlib
import functools
import itertools
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from scalemark import terminal
from scalemark.files import digest, read_json_or_none
from scalemark.result import Result
from scalemark.store import database, entities
from scalemark.store.entities import RUN_TAG, SWEEP_TAG
from scalemark.store.records import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_ACTIVE, _ALL = 1, 3  # MLflow's ViewType


@dataclass(frozen=True)
class Tracker:
    client: MlflowClient
    store: Store
    artifacts: str | None  # where new experiments keep artifacts; None lets a server choose
    remember: bool = True  # False for a temporary database

    def sync(self, *, everything: bool = False) -> tuple[int, str]:
        """The number of runs added, and why any were not. With everything, purged runs come back too."""
        sent = self.sent()  # first, as it also finds out whether MLflow is there
        pending = self.store.load(run for run in self.store.ids() if everything or run not in sent)
        added, refused = 0, Counter[str]()
        pending.sort(key=lambda result: (result.experiment, result.sweep))
        for (name, _), group in itertools.groupby(pending, lambda result: (result.experiment, result.sweep)):
            results = list(group)
            experiment = self._experiment(name)
            if experiment is None:
                refused[name] += len(results)
            else:
                added += self._send_sweep(experiment, results)
        return added, " ".join(
            f"{terminal.count(number, 'run')} left out: the experiment {name!r} is deleted in MLflow. "
            "Restore it there and run `scalemark sync`, or use another experiment=."
            for name, number in refused.items()
        )

    def sent(self) -> set[str]:
        return set(self._ledger.read_text().split()) if self._ledger.exists() else set()

    def runs(self) -> Iterator[Run]:
        """Every scalemark run that has not been deleted."""
        experiments, token = [], None
        while True:
            page = self.client.search_experiments(page_token=token)
            experiments += [experiment.experiment_id for experiment in page]
            if not (token := page.token):
                break
        return self._search(experiments, f"tags.`{RUN_TAG}` != ''", _ACTIVE)

    def _send_sweep(self, experiment: str, results: list[Result]) -> int:
        first = results[0]
        found = self._search([experiment], f"tags.`{SWEEP_TAG}` = '{first.sweep}'", _ALL)
        known = {run.data.tags.get(RUN_TAG): run for run in found}  # the parent is under None
        if None not in known:
            tags = {SWEEP_TAG: first.sweep, "mlflow.source.name": "scalemark"}
            known[None] = self.client.create_run(
                experiment, _millis(first.started_at), tags, entities.sweep_name(first)
            )
        parent, added = known[None].info, 0
        for result in results:
            run = known.get(result.id)
            # A run is ended last, so one that still runs is a sync that was cut short.
            if run is None or (run.info.status == "RUNNING" and run.info.lifecycle_stage == "active"):
                self._send(result, run, experiment, parent.run_id)
                added += 1
        if parent.lifecycle_stage == "active":
            self.client.set_terminated(
                parent.run_id, "FINISHED", _millis(results[-1].ended_at or results[-1].started_at)
            )
        if self.remember:
            with contextlib.suppress(OSError):  # without it, the next sync only looks again
                self._ledger.parent.mkdir(exist_ok=True)
                with self._ledger.open("a") as file:
                    file.write("".join(f"\n{result.id}" for result in results))
        return added

    def _send(self, result: Result, run: Run | None, experiment: str, parent: str) -> None:
        from mlflow.entities import Metric, Param

        folder, started = self.store.folder(result.id), _millis(result.started_at)
        if run is None:
            tags = {**entities.tags(result), "mlflow.parentRunId": parent}
            run = self.client.create_run(experiment, started, tags, result.name[:200])
        points = entities.metrics(result, read_json_or_none(folder / "series.json") or {})
        self.client.log_batch(
            run.info.run_id,
            metrics=[Metric(name, value, run.info.start_time, step) for name, value, step in points],
            params=[Param(key, value) for key, value in entities.params(result).items()],
            synchronous=True,
        )
        self.client.log_artifacts(run.info.run_id, str(folder))
        status = entities.STATUS.get(result.status, "FAILED")
        self.client.set_terminated(run.info.run_id, status, _millis(result.ended_at or result.started_at))

    def _experiment(self, name: str) -> str | None:
        from mlflow.exceptions import MlflowException

        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            tags = {"mlflow.experimentKind": "custom_model_development"}  # the UI then opens on its runs
            if self.artifacts:
                tags.update([database.ARTIFACTS_TAG])
            try:
                return self.client.create_experiment(name, self.artifacts, tags)
            except MlflowException:
                experiment = self.client.get_experiment_by_name(name)  # another machine was quicker
                if experiment is None:
                    raise
        return str(experiment.experiment_id) if experiment.lifecycle_stage == "active" else None

    def _search(self, experiments: list[str], condition: str, view: int) -> Iterator[Run]:
        token = None
        while experiments:
            page = self.client.search_runs(experiments, condition, view, page_token=token)
            yield from page
            if not (token := page.token):
                return

    @functools.cached_property
    def _ledger(self) -> Path:
        """The records that this database has had, so that one purged from it is not sent again.

        A database is known by when its default experiment was made: a copy is the same one, a new one is not.
        """
        from mlflow.exceptions import MlflowException

        try:
            born = self.client.get_experiment("0").creation_time
        except MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "PERMISSION_DENIED"):
                raise
            born = None
        return self.store.path / "synced" / f"{digest(born or self.client.tracking_uri)}.txt"


def _millis(moment: datetime | None) -> int:
    return round(1000 * (moment.timestamp() if moment else time.time()))
