"""Runs planned points into a store under one sweep: for sweeps, diagnoses and checks alike."""

import contextlib
import dataclasses
import getpass
from collections.abc import Iterator

from scalemark import terminal
from scalemark.analysis import annotate
from scalemark.config.compose import Request
from scalemark.config.schema import KEYS
from scalemark.driver import interrupts, summary
from scalemark.driver.plan.points import Planned
from scalemark.driver.results import findings
from scalemark.driver.run import Ended, execute
from scalemark.errors import ScalemarkError
from scalemark.files import typed_path
from scalemark.protocol import hooks
from scalemark.protocol.diagnosis import Role
from scalemark.protocol.result import Attempt, Kind, Result, System, now, timestamp
from scalemark.store import tracking
from scalemark.store.records import Store, new_id

_SUMMARISED_LIVE = 32  # runs. A summary reads the whole sweep, so a longer one gets its next at the end.


class Runner:
    def __init__(self, request: Request, attempt: Attempt | None = None, kind: Kind = "benchmark") -> None:
        """attempt and kind are for an inspection's records."""
        self.attempt, self._kind = attempt, kind
        self.store = Store(typed_path(request.first.store))
        self.store.check_writable()
        self.follower = tracking.Follower(self.store, online=request.first.tracking == "online")
        self.sweep: str = request.first.sweep or new_id()
        self._experiment = request.first.experiment
        self._overrides = [attempt["command"], *request.name] if attempt else request.name
        self._launched = 0

    def join(self, parent: "Runner") -> None:
        """From now on its records belong to the parent's sweep and attempt. They keep their own kind and options."""
        assert self.attempt and parent.attempt
        self.attempt["id"], self.attempt["command"] = parent.attempt["id"], parent.attempt["command"]
        self.sweep, self.follower, self._overrides = parent.sweep, parent.follower, parent._overrides

    def blank(self, point: Planned, repeat: int = 0, *, with_images: bool = False) -> Result:
        """The record as it stands before the run, and stays if the driver is killed. with_images opens the dataset."""
        images = point.images() if with_images and not point.skip else None
        return Result(
            id=new_id(),
            experiment=self._experiment,
            sweep=self.sweep,
            status="interrupted",
            reason="The driver was killed during this run. Use resume=true to continue.",
            kind="checkpoint" if point.settings.phase == "checkpoint" else self._kind,
            attempt=self.attempt,
            repeat=repeat,
            started=now(),
            overrides=self._overrides,
            point=point.label,
            requested={key: value for key, value in point.settings.flat().items() if KEYS[key].recorded},
            spec=point.known_spec,
            dataset=images.identity if images else point.dataset,
            system=point.system,
            findings=[] if point.skip else list(findings.of_plan(point)),
            user=_login(),
            note=point.settings.note,
            tags=point.settings.tags,
        )

    def run(self, point: Planned, repeat: int, title: str, role: Role | None = None) -> Result:
        blank = dataclasses.replace(self.blank(point, repeat, with_images=True), role=hooks.hidden(role))
        with terminal.live(title) as show:
            result = execute(point, blank, self.store, show)
        summary.outcome(result, self.store, resumed=False)
        self.track([point])
        return result

    def record(self, point: Planned, repeat: int, ran: Ended | None, system: System) -> Result:
        """Like run, with this added to its system. Threads can share it, since it neither prints nor tracks."""
        blank = self.blank(point, repeat, with_images=True)
        blank = dataclasses.replace(blank, system=blank.system | system)
        if ran:
            blank = dataclasses.replace(blank, started=timestamp(ran.began))
        return execute(point, blank, self.store, lambda _: None, ran)

    def track(self, points: list[Planned]) -> None:
        if launched := sum(not point.skip for point in points):
            self.follower.follow()
            self._launched += launched
            if self.follower.up_to_date and self._launched <= _SUMMARISED_LIVE:
                annotate.running_sweep(self.store, self._experiment, self.sweep)
        interrupts.check()

    @contextlib.contextmanager
    def running(self, resume_hint: str) -> Iterator[None]:
        try:
            self.store.recover()
            yield
            self.store.recover()  # again: a dead run on another host may have passed DEAD_AFTER meanwhile
        except OSError as error:
            raise ScalemarkError(
                f"Cannot write to {self.store.path}: {error.strerror}. Finished runs are safe. "
                f"Free some space, then {resume_hint}."
            ) from None
        except interrupts.Interrupted:
            terminal.warn(f"Interrupted. Finished runs are stored: {resume_hint}.")
            raise

    def publish(self) -> None:
        """Brings MLflow up to date with the sweep, at its end. An error there is only a warning."""
        _publish(self.follower, self.store, self._experiment, self.sweep)


def publish_verdict(store: Store, experiment: str, sweep: str) -> None:
    """Shows MLflow a new verdict on a stored sweep, if the store has an MLflow. An error there is only a warning."""
    if store.writable and tracking.exists(store):
        _publish(tracking.Follower(store, online=True), store, experiment, sweep)


def _publish(follower: tracking.Follower, store: Store, experiment: str, sweep: str) -> None:
    follower.finish()
    if follower.up_to_date:
        annotate.finished_sweep(store, experiment, sweep)


def _login() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None
