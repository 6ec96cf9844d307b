"""Reads a sweep's runs in MLflow, and adds what is known only once they are together."""

import dataclasses
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from scalemark.files import digest
from scalemark.protocol import hooks
from scalemark.protocol.verdicts import VerdictRecord, worst
from scalemark.store import database, internals, search, sending
from scalemark.store.entities import RUN_TAG, SWEEP_TAG, VERDICT_TAG
from scalemark.store.internals import Amendment, LoggedRun
from scalemark.store.sync import Tracker

if TYPE_CHECKING:
    from mlflow.entities import Run

# On a parent: the stamp of what its summary, and its report, were made from.
SUMMARY_TAG, REPORT_TAG = "scalemark.summary", "scalemark.report"
RUN_METRICS = ("speedup", "efficiency", "base_gpus")
PARENT_METRICS: tuple[str, ...] = ("runs", "valid_runs", "best_ips", "best_tokens_per_s")
PARENT_METRICS += ("max_gpus", "max_gpus_speedup", "max_gpus_efficiency")
_WRITTEN_TAG = "scalemark.written"  # a digest of each tag as we wrote it, to tell the user's edits from our own text

Figures = dict[str, float]


@dataclass(frozen=True)
class LoggedSweep:
    tracker: Tracker
    experiment: str
    name: str
    parent: "Run | None"  # None if the user deleted it
    runs: dict[str, LoggedRun]  # by record id, without deleted runs

    def set_run_figures(self, figures: dict[str, Figures]) -> None:
        """figures has the RUN_METRICS by record id."""
        self._amend([_with_figures(run, figures.get(record, {}), RUN_METRICS) for record, run in self.runs.items()])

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
        self._tag(ours | {_WRITTEN_TAG: json.dumps(written)})
        self._amend([_with_figures(parent, figures, PARENT_METRICS)])
        end = max(run.end for run in self.runs.values()) + 1  # view.py sorts by it
        if parent.end != end:
            self.tracker.client.set_terminated(parent.id, self.parent.info.status, end)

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

    def _tag(self, tags: dict[str, str]) -> None:
        from mlflow.entities import RunTag

        if self.parent:
            entities = [RunTag(key, value) for key, value in tags.items()]
            self.tracker.client.log_batch(self.parent.info.run_id, tags=entities, synchronous=True)

    def _upload(self, files: dict[str, bytes], under: str | None = None) -> None:
        if self.parent:
            with tempfile.TemporaryDirectory(prefix="scalemark-") as folder:
                for name, content in files.items():
                    (Path(folder) / name).write_bytes(content)
                self.tracker.client.log_artifacts(self.parent.info.run_id, folder, under)

    def _amend(self, amendments: list[Amendment]) -> None:
        amendments = [each for each in amendments if each.metrics or each.dropped]
        if self.tracker.folder and self.tracker.can_insert(self.experiment):
            internals.amend_runs(self.tracker.folder / database.FILE, amendments)
        else:
            for amendment in amendments:
                sending.amend(self.tracker.client, amendment)


def find(tracker: Tracker, experiment: str, sweep: str) -> LoggedSweep:
    """experiment is MLflow's id."""
    if tracker.folder:
        path = tracker.folder / database.FILE
        runs = internals.tagged_runs(path, experiment, (SWEEP_TAG, sweep), [RUN_TAG], RUN_METRICS)
    else:
        runs = search.tagged_runs(tracker.client, experiment, f"tags.`{SWEEP_TAG}` = '{sweep}'")
    parents = [run.id for run in runs if RUN_TAG not in run.tags]
    parent = tracker.client.get_run(parents[0]) if parents else None
    by_record = {run.tags[RUN_TAG]: run for run in runs if RUN_TAG in run.tags}
    return LoggedSweep(tracker, experiment, sweep, parent, by_record)


def stamps(tracker: Tracker, experiment: str) -> set[tuple[str, str]]:
    """The SUMMARY_TAG and REPORT_TAG of every parent that has them, as (tag, stamp)."""
    tags = (SUMMARY_TAG, REPORT_TAG)
    if tracker.folder:
        path = tracker.folder / database.FILE
        return {(tag, stamp) for tag in tags for stamp in internals.active_runs(path, tag)}
    parents = search.tagged_runs(tracker.client, experiment, f"tags.`{SUMMARY_TAG}` != ''")
    return {(tag, parent.tags[tag]) for parent in parents for tag in tags if tag in parent.tags}


def _with_figures(run: LoggedRun, figures: Figures, names: tuple[str, ...]) -> Amendment:
    changed = [(name, value, 0) for name, value in figures.items() if run.metrics.get(name) != value]
    dropped = [name for name in names if name in run.metrics and name not in figures]
    return Amendment(run.id, run.start, changed, dropped)


def _written(tags: dict[str, str]) -> dict[str, str]:
    try:
        return dict(json.loads(tags.get(_WRITTEN_TAG, "{}")))
    except (ValueError, TypeError):
        return {}
