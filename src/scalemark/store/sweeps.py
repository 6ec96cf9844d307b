"""Reads a sweep's runs in MLflow, and adds what is known only once they are together."""

import dataclasses
import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from scalemark.files import digest
from scalemark.protocol import hooks
from scalemark.protocol.result import Result
from scalemark.protocol.verdicts import VerdictRecord, worst
from scalemark.store import amendments, database, entities, internals, search
from scalemark.store.entities import (
    LAYOUT,
    LAYOUT_TAG,
    ORDER_TAG,
    REPORT_TAG,
    RUN_TAG,
    SUMMARY_TAG,
    SWEEP_TAG,
    VERDICT_TAG,
)
from scalemark.store.inserts import NAME_TAG
from scalemark.store.internals import LoggedRun
from scalemark.store.sending import REVISION_TAG
from scalemark.store.sync import Tracker

if TYPE_CHECKING:
    from mlflow.entities import Run

WITHDRAWN = "withdrawn"  # in REPORT_TAG: the report no longer held, and was removed
REPORT_FILES = re.compile(r"report\.html|runs\.csv|scaling\.csv|.*-scaling-.*\.png")
RUN_METRICS = ("speedup", "efficiency", "base_gpus")
PARENT_METRICS: tuple[str, ...] = ("runs", "valid_runs", "best_ips", "best_tokens_per_s")
PARENT_METRICS += ("max_gpus", "max_gpus_speedup", "max_gpus_efficiency")
_WRITTEN_TAG = "scalemark.written"  # a digest of each tag as we wrote it, to tell the user's edits from our own text
_NAMED_TAG = "scalemark.name"  # the name that we gave a run, for the same purpose
_RUN_TAGS = (RUN_TAG, NAME_TAG, _NAMED_TAG, ORDER_TAG, LAYOUT_TAG)

Figures = dict[str, float]


@dataclass(frozen=True)
class LoggedSweep:
    tracker: Tracker
    experiment: str
    name: str
    parent: "Run | None"  # None if the user deleted it
    runs: dict[str, LoggedRun]  # by record id, without deleted runs

    def set_runs(self, records: list[Result], names: dict[str, str], figures: dict[str, Figures]) -> None:
        """names, in the order to list them in, and the RUN_METRICS are by record id. A user's own name is kept."""
        pairs = [(self.runs[record.id], record) for record in records]
        earlier = [(run, record) for run, record in pairs if not LAYOUT.items() <= run.tags.items()]
        amendments.upgrade(self.tracker, self.experiment, earlier)
        order, inherited = dict(zip(names, self._order()[1:], strict=False)), self._names_of_replaced_runs()
        changes = []
        for run, record in pairs:
            tags = {ORDER_TAG: order[record.id], _NAMED_TAG: entities.run_name(names[record.id])}
            if run.tags.get(NAME_TAG) in ([run.tags[_NAMED_TAG]] if _NAMED_TAG in run.tags else _first_names(record)):
                tags[NAME_TAG] = inherited.get(record.id, tags[_NAMED_TAG])
            change = amendments.of_figures(run, figures.get(record.id, {}), RUN_METRICS)
            changes.append(change._replace(tags=dict(tags.items() - run.tags.items())))
        amendments.apply(self.tracker, self.experiment, changes)

    def set_verdicts(self, verdicts: list[VerdictRecord]) -> None:
        """A failure that the parent shows is kept, since another store may have given it."""
        if self.parent and (standing := worst(verdicts)):
            documents = {f"{each.id}.json": hooks.hidden(dataclasses.asdict(each)) for each in verdicts}
            self._upload({name: json.dumps(each, indent=2).encode() for name, each in documents.items()}, "verdicts")
            if self.parent.data.tags.get(VERDICT_TAG) != "fail":
                self._tag({VERDICT_TAG: standing.verdict})

    def set_parent(self, tags: dict[str, str], figures: Figures) -> None:
        """A tag that the user has changed or removed in MLflow is left as it is."""
        if not self.parent:
            return
        parent = search.logged(self.parent)
        written, current = _written(parent.tags), {key: digest(value) for key, value in parent.tags.items()}
        ours = {key: value for key, value in tags.items() if written.get(key) == current.get(key)}
        written |= {key: digest(value) for key, value in ours.items()}
        for key in [key for key in written.keys() - tags.keys() if written[key] == current.get(key)]:
            self.tracker.client.delete_tag(parent.id, key)
            del written[key]
        end = max((run.end + 1 for run in self.runs.values()), default=parent.end)
        change = amendments.of_figures(parent, figures, PARENT_METRICS)._replace(
            tags=ours | {_WRITTEN_TAG: json.dumps(written), ORDER_TAG: self._order()[0]},
            ending=(self.parent.info.status, end) if parent.end != end else None,
        )
        amendments.apply(self.tracker, self.experiment, [change])

    def close(self, params: dict[str, str], stamp: str) -> None:
        """MLflow cannot change a param, so those that the parent has are kept."""
        from mlflow.entities import Param

        if self.parent:
            new = [Param(key, value) for key, value in params.items() if key not in self.parent.data.params]
            self.tracker.client.log_batch(self.parent.info.run_id, params=new, synchronous=True)
            self._tag({SUMMARY_TAG: stamp})

    def attach(self, files: dict[str, bytes], stamp: str) -> None:
        self._upload(files)
        self._tag({REPORT_TAG: stamp})

    def withdraw_report(self, stamp: str) -> None:
        """Removes a report that was drawn from other records than this stamp's."""
        if self.parent and not self.parent.data.tags.get(REPORT_TAG, stamp).startswith((stamp, WITHDRAWN)):
            amendments.remove_artifacts(self.tracker, self.parent.info.run_id, REPORT_FILES)
            self._tag({REPORT_TAG: WITHDRAWN})

    def _order(self) -> list[str]:
        """The ORDER_TAG of the parent, then of each run."""
        start = self.parent.info.start_time if self.parent else min(run.start for run in self.runs.values())
        return [f"{start:014} {self.name} {9_999_999 - place}" for place in range(len(self.runs) + 1)]

    def _names_of_replaced_runs(self) -> dict[str, str]:
        """A corrected record gets a new run. These are the names that the user gave the last ones, by record id."""
        new = {record for record, run in self.runs.items() if _NAMED_TAG not in run.tags}
        if not (new and self.tracker.folder):
            return {}
        path, tags = self.tracker.folder / database.FILE, [*_RUN_TAGS, REVISION_TAG]
        deleted = internals.tagged_runs(path, self.experiment, (SWEEP_TAG, self.name), tags, [], "deleted")
        deleted.sort(key=lambda run: int(run.tags.get(REVISION_TAG, 0)))
        last = {run.tags[RUN_TAG]: run.tags for run in deleted if run.tags.get(RUN_TAG) in new}
        return {
            run: each[NAME_TAG] for run, each in last.items() if each.get(_NAMED_TAG, each[NAME_TAG]) != each[NAME_TAG]
        }

    def _tag(self, tags: dict[str, str]) -> None:
        from mlflow.entities import RunTag

        if self.parent:
            entities = [RunTag(key, value) for key, value in tags.items()]
            self.tracker.client.log_batch(self.parent.info.run_id, tags=entities, synchronous=True)

    def _upload(self, files: dict[str, bytes], under: str | None = None) -> None:
        if self.parent:
            amendments.unlink_artifacts(self.tracker, self.parent.info.run_id)
            with tempfile.TemporaryDirectory(prefix="scalemark-") as folder:
                for name, content in files.items():
                    (Path(folder) / name).write_bytes(content)
                self.tracker.client.log_artifacts(self.parent.info.run_id, folder, under)


def find(tracker: Tracker, experiment: str, sweep: str) -> LoggedSweep:
    """experiment is MLflow's id."""
    if tracker.folder:
        path = tracker.folder / database.FILE
        runs = internals.tagged_runs(path, experiment, (SWEEP_TAG, sweep), _RUN_TAGS, RUN_METRICS)
    else:
        runs = search.tagged_runs(tracker.client, experiment, f"tags.`{SWEEP_TAG}` = '{sweep}'")
    parents = [run.id for run in runs if RUN_TAG not in run.tags]
    parent = tracker.client.get_run(parents[0]) if parents else None
    by_record = {run.tags[RUN_TAG]: run for run in runs if RUN_TAG in run.tags}
    return LoggedSweep(tracker, experiment, sweep, parent, by_record)


def stamps(tracker: Tracker, experiment: str) -> dict[str, dict[str, str]]:
    """The SUMMARY_TAG and REPORT_TAG of each parent that has been summarised, by sweep."""
    if tracker.folder:
        tags = (SWEEP_TAG, SUMMARY_TAG, REPORT_TAG)
        parents = internals.tagged_runs(tracker.folder / database.FILE, experiment, (SUMMARY_TAG, None), tags, [])
    else:
        parents = search.tagged_runs(tracker.client, experiment, f"tags.`{SUMMARY_TAG}` != ''")
    return {parent.tags[SWEEP_TAG]: parent.tags for parent in parents if SWEEP_TAG in parent.tags}


def _written(tags: dict[str, str]) -> dict[str, str]:
    try:
        return dict(json.loads(tags.get(_WRITTEN_TAG, "{}")))
    except (ValueError, TypeError):
        return {}


def _first_names(record: Result) -> list[str]:
    """The default names of this record's MLflow run: today's, and that of formats 1 and 2, without the dataset."""
    unnamed = dataclasses.replace(record, spec={**record.spec, "data.root": None})
    return [entities.run_name(each.name) for each in (record, unnamed)]
