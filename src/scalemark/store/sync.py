"""Syncs a store's records to one MLflow database or server. Syncing is idempotent."""

import contextlib
import functools
import itertools
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from scalemark import terminal
from scalemark.protocol.result import Result
from scalemark.store import address, database, deletions, entities, failures, inserts, internals, search, sending
from scalemark.store.entities import RUN_TAG, SUMMARY_TAG, SWEEP_TAG
from scalemark.store.failures import Explanation, Fault
from scalemark.store.inserts import NewRun
from scalemark.store.internals import RunIds
from scalemark.store.ledger import Ledger, Revisions
from scalemark.store.records import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment

_BATCH = 500  # runs in one transaction
_MAX_TIMEOUTS = 3  # in one sync, since each takes seconds. The next sync starts with the records that it did not try.
_ALIVE_S = 3  # the time in which a server must answer after an error, or count as down


class _Outage(Exception):
    """Has the text of an error that would stop any record."""


@dataclass(frozen=True)
class Tracker:
    client: "MlflowClient"
    store: Store
    artifacts: str | None  # where new experiments keep artifacts; None lets a server choose
    folder: Path | None = None  # of the SQLite database; None with MLFLOW_TRACKING_URI
    rejected: dict[str, Explanation] = field(default_factory=dict)  # why MLflow would not take a record, by id
    timeouts: list[Exception] = field(default_factory=list)

    def sync(self, *, everything: bool = False, skip: Collection[str] = ()) -> tuple[int, str]:
        """Return the number of runs added, and why any were not. everything=True also restores purged runs."""
        sent = self.sent_revisions()  # first, because it also checks that MLflow is reachable
        revisions = self.store.revisions()
        behind = [run for run, number in revisions.items() if everything or run not in sent or sent[run] < number]
        pending = self.store.load(run for run in behind if run not in skip)
        resent = {result.id for result in pending} & sent.keys()
        active = self.active_runs() if resent else {}
        if not everything and (deleted := resent - active.keys()):  # keep deleted runs deleted
            self._note_sent({run: revisions[run] for run in deleted})
            pending = [result for result in pending if result.id not in deleted]
        to_delete = self._deleted_elsewhere() - sent.keys() if pending else set()
        added = 0
        problems = []
        failed = {} if self.folder else self._ledger.failures.read()
        pending.sort(key=lambda result: (failed.get(result.id, 0), result.experiment, result.sweep))
        for name, group in itertools.groupby(pending, lambda result: result.experiment):
            results, experiment = list(group), None
            if self._postponed(results):
                continue
            with self._rejecting(results):
                if (experiment := self._experiment_id(name)) is None:
                    problems.append(
                        f"{terminal.count(len(results), 'run')} left out: the experiment {name!r} is deleted in "
                        "MLflow. Restore it there and run `scalemark sync`, or use another experiment=."
                    )
            if experiment is not None:
                for _, members in itertools.groupby(results, lambda result: result.sweep):
                    if not self._postponed(sweep := list(members)):
                        with self._rejecting(sweep):
                            added += self._send_sweep(experiment, sweep, revisions, to_delete, active)
        return added, " ".join(terminal.first_sentences([*problems, *self._rejections()], 5))

    def find_experiment(self, name: str) -> "Experiment | None":
        """The experiment of the records that have this name."""
        return self.client.get_experiment_by_name(self._experiment_name(name))

    def sent_revisions(self) -> Revisions:
        """The revision that this MLflow has of each record. A deleted one may count as newer than any."""
        if not self.folder:
            return self._ledger.read()
        path = self.folder / database.FILE
        contents = internals.contents(path, RUN_TAG)
        deleted = {*contents.runs.values(), *contents.purged} - contents.active
        return dict.fromkeys(deleted, sys.maxsize) | internals.lowest_numbers(path, RUN_TAG, sending.REVISION_TAG)

    def active_runs(self) -> dict[str, RunIds]:
        """The runs that are not deleted, by record id, oldest first."""
        if self.folder:
            return internals.active_runs(self.folder / database.FILE, RUN_TAG)
        return search.all_runs(self.client)[0]

    def _send_sweep(
        self,
        experiment: str,
        results: list[Result],
        revisions: Revisions,
        to_delete: set[str],
        active: dict[str, RunIds],
    ) -> int:
        first, last = results[0], results[-1]
        parent, existing = search.in_sweep(self.client, experiment, first.sweep, [result.id for result in results])
        if parent is None:
            tags = {SWEEP_TAG: first.sweep, "mlflow.source.name": "scalemark"}
            tags |= entities.texts({inserts.USER_TAG: first.user and first.user[:200]})
            start = sending.millis(first.started_at)
            parent = self.client.create_run(experiment, start, tags, entities.sweep_name(first))
        elif SUMMARY_TAG in parent.data.tags and parent.info.lifecycle_stage == "active":
            # The stamp is of records, so it would not show that one of them has a new run, with no speedup or name.
            self.client.set_tag(parent.info.run_id, SUMMARY_TAG, "stale", synchronous=True)
        added = 0
        direct = self.folder if self.can_insert(experiment) else None
        for start in range(0, len(results), _BATCH):
            batch, new_runs, replaced = results[start : start + _BATCH], [], []
            for result in batch:
                runs, revision = sorted(existing[result.id], key=sending.revision_of), revisions[result.id]
                if (runs and runs[-1].info.lifecycle_stage != "active") or self._postponed([result]):
                    continue
                current = runs.pop() if runs and sending.revision_of(runs[-1]) >= revision else None
                with self._rejecting([result]):
                    if current is None or current.info.status == "RUNNING":
                        folder, deleted = self.store.folder(result.id), result.id in to_delete
                        new = sending.describe(result, folder, parent.info.run_id, revision, deleted=deleted)
                        if direct and current is None:
                            new_runs.append(_readable(new))
                        else:
                            sending.send(self.client, experiment, new, current)
                        added += 1
                    replaced += [run.info.run_id for run in runs if run.info.lifecycle_stage == "active"]
                    if result.id in active and not existing[result.id]:  # a correction moved it from another sweep
                        replaced.append(active[result.id][1])
            if direct:
                inserts.insert_runs(direct / database.FILE, direct / "artifacts", experiment, new_runs)
            for run_id in replaced:  # after sending, or a crash would look like a deletion by the user
                self.client.delete_run(run_id)
            self._note_sent({result.id: revisions[result.id] for result in batch if result.id not in self.rejected})
        if parent.info.lifecycle_stage == "active":
            self.client.set_terminated(parent.info.run_id, "FINISHED", sending.millis(last.ended_at or last.started_at))
        return added

    def can_insert(self, experiment: str) -> bool:
        if not self.folder:
            return False
        return inserts.can_insert(self.folder / database.FILE, self.folder / "artifacts", experiment)

    def _note_sent(self, revisions: Revisions) -> None:
        if not self.folder:
            self._ledger.add(revisions)

    def _deleted_elsewhere(self) -> set[str]:
        """These records are sent and then deleted, so that the user can restore them."""
        return self.store.arrived_deleted() if self.folder == self.store.path else deletions.in_store(self.store)

    @contextlib.contextmanager
    def _rejecting(self, results: list[Result]) -> Iterator[None]:
        """Catches an error caused by these records and adds them to self.rejected, so that the rest are sent."""
        from mlflow.exceptions import MlflowException

        try:
            yield
        except Exception as error:  # MLflow propagates whatever its database, HTTP and storage libraries raise
            in_records = f"after fixing that in {self.store.path / 'records'}"
            folder = str(self.store.folder(results[0].id))
            is_invalid = isinstance(error, MlflowException) and error.error_code == "INVALID_PARAMETER_VALUE"
            if isinstance(error, PermissionError) and str(error.filename).startswith(folder):
                why = Explanation(f"{error.filename} cannot be read", in_records)
            elif is_invalid and self.folder:
                why = Explanation(failures.short_cause(error), in_records)
            elif self.folder or isinstance(error, _Outage):
                raise
            else:
                self._go_on_after(error, results)
                why = failures.of_record(error)
            self.rejected.update({result.id: why for result in results})

    def _go_on_after(self, error: Exception, results: list[Result]) -> None:
        """Raises unless the server still works, so that these records may be the cause."""
        if failures.fault_of(error) in (Fault.HOST, Fault.CREDENTIALS, Fault.RATE):
            raise _Outage(error)
        failed = self._ledger.failures.read()
        self._ledger.failures.add({result.id: failed.get(result.id, 0) + 1 for result in results})
        try:
            with database.timeout(_ALIVE_S):
                self.client.search_experiments(max_results=1)
        except Exception as outage:
            raise _Outage(outage) from None
        if failures.timed_out(error):
            self.timeouts.append(error)

    def _postponed(self, results: list[Result]) -> bool:
        if postpone := len(self.timeouts) >= _MAX_TIMEOUTS:
            why = Explanation(f"not tried, after {_MAX_TIMEOUTS} others timed out", "to send them first")
            self.rejected.update({result.id: why for result in results})
        return postpone

    def _rejections(self) -> list[str]:
        by_reason = defaultdict(list)
        for run, why in self.rejected.items():
            by_reason[why].append(run)
        return [
            f"MLflow did not take {terminal.some(runs)}: {why.cause}. Run `scalemark sync` {why.when}."
            for why, runs in by_reason.items()
        ]

    def _experiment_name(self, name: str) -> str:
        return name if self.folder else address.experiment_path(name)

    def _experiment_id(self, name: str) -> str | None:
        """Creates the experiment if needed. None if it was deleted in MLflow."""
        from mlflow.exceptions import MlflowException

        experiment = self.find_experiment(name)
        if experiment is None:
            vars(self).pop("_ledger", None)  # this may become the workspace's oldest
            tags = {"mlflow.experimentKind": "custom_model_development"}  # the UI then opens on its runs
            if self.artifacts:
                tags.update([database.ARTIFACTS_TAG])
            try:
                return self.client.create_experiment(self._experiment_name(name), self.artifacts, tags)
            except MlflowException:
                experiment = self.find_experiment(name)  # another machine created it first
                if experiment is None:
                    raise
        return str(experiment.experiment_id) if experiment.lifecycle_stage == "active" else None

    @functools.cached_property
    def _ledger(self) -> Ledger:
        """The creation time of an experiment identifies an MLflow: a copy keeps it, a rebuild does not.

        That is the default experiment or, since a workspace has none, its oldest. Failing that, the address serves.
        """
        from mlflow.entities import ViewType
        from mlflow.exceptions import MlflowException

        uri = address.typed()
        if workspace := address.workspace():
            oldest = self.client.search_experiments(ViewType.ALL, 1, order_by=["creation_time ASC"])
            return Ledger(self.store, ([workspace, oldest[0].creation_time if oldest else address.shown(uri)],))
        try:
            created = self.client.get_experiment(database.DEFAULT_EXPERIMENT).creation_time
        except MlflowException as error:
            absent = error.error_code in ("RESOURCE_DOES_NOT_EXIST", "PERMISSION_DENIED", "INVALID_PARAMETER_VALUE")
            if not absent or failures.fault_of(error) is Fault.HOST:
                raise
            created = None
        return Ledger(self.store, (created,) if created else (address.shown(uri), uri))


def _readable(new: NewRun) -> NewRun:
    """Opens each file before the batch insert, so that a PermissionError rejects only this record."""
    for path in filter(Path.is_file, new.files.iterdir()):
        path.open("rb").close()
    return new
