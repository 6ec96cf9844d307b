"""Starts a launch and watches it through the ranks' files, so that a fault ends it in a bounded time."""

import contextlib
import dataclasses
import math
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from scalemark.driver.launch import hosts, slurm, stream, together, zipapp
from scalemark.driver.launch.access import Refusal
from scalemark.driver.launch.command import Launch
from scalemark.driver.launch.processes import supervise
from scalemark.errors import ScalemarkError
from scalemark.files import read_json_or_none
from scalemark.protocol.mirror import LAUNCHER_LOG
from scalemark.protocol.order import STOP, SURVEYS, ZIPAPP, names_in
from scalemark.protocol.ranks import JOINING, STARTING, Heartbeat, RankExit, RankProgress
from scalemark.protocol.result import Result, Status, System
from scalemark.terminal import some

Show = Callable[[str, int, float], None]  # rank 0's stage and step, and the seconds since the launch
Report = TypeVar("Report", Heartbeat, RankProgress, int)


@dataclass(frozen=True)
class Failure:
    cause: str  # a sentence without its full stop
    advice: str = ""
    status: Status = "failed"  # "interrupted" blames no hardware: a signal, the set-up or the scheduler stopped it
    log: str | None = None  # the file with the details
    output: str | None = None  # the error in the rank's own words
    crashed: bool = False  # the rank exited without reporting an exception
    silent: tuple[str, ...] = ()  # as in System

    @classmethod
    def of_scheduler(cls, cause: str) -> "Failure":
        """No node was asked to do anything, so this is missing evidence and not a fault."""
        return cls(cause, "No node is at fault: run it again when Slurm is less busy.", status="interrupted")

    def stored_in(self, blank: Result) -> Result:
        reason = " ".join(filter(None, [f"{self.cause}.", self.advice, self.log and f"See {self.log}."]))
        system = blank.system | System(silent=list(self.silent)) if self.silent else blank.system
        return dataclasses.replace(blank, status=self.status, reason=reason, system=system)


@dataclass
class Reports(Generic[Report]):
    """One rank's latest report, and when it changed. That time is the driver's, since nodes' clocks may differ."""

    latest: Report | None = None
    changed: float = 0.0

    def update(self, report: Report | None, now: float) -> None:
        if report is not None and report != self.latest:
            self.latest, self.changed = report, now


@dataclass
class Watch:
    launch: Launch
    folder: Path
    exits: dict[int, RankExit] = field(default_factory=dict)
    elapsed: float = 0.0
    fault: Failure | None = None  # a rank or node that stopped reporting
    status: int | None = None  # the launcher's; None if we ended it
    timed_out: bool = False
    hung: bool = False  # it ran past timeout_once_up
    all_up: float | None = None  # when the last rank left STARTING
    all_up_at: float | None = None  # the same in Unix time, since `elapsed` stands still while a stream is behind
    began: float = 0.0  # the first agent's report or, until then, the latest start of any other launch
    lost: dict[str, Refusal] = field(default_factory=dict)  # by host: why a stream did not reach it
    _first_joined: float | None = None
    _last_poll: float = -1e9

    def __post_init__(self) -> None:
        self.agents = [Reports[Heartbeat]() for _ in range(self.launch.ranks)]
        self.workers = [Reports[RankProgress]() for _ in range(self.launch.ranks)]
        self._starts, self._started = together.starts(), False

    @property
    def unreported(self) -> list[int]:
        """The ranks whose agents never said a word."""
        return [rank for rank, agent in enumerate(self.agents) if not agent.latest and rank not in self.exits]

    @property
    def hosts(self) -> list[str]:
        """By rank, under the launcher's names. Slurm may number ranks by switch, so each agent says where it is."""
        slots, names = self.launch.slots, self.launch.hosts
        if not self.launch.allocation.shared:  # we placed the ranks
            return slots
        reports = {rank: self.exits.get(rank) or agent.latest for rank, agent in enumerate(self.agents)}
        own = {rank: (report.get("alias"), report["host"]) for rank, report in reports.items() if report}
        known = {each: hosts.known_as(names, *each) for each in set(own.values())}
        # Where hostnames do not tell the nodes apart, as in a list of addresses, the launcher's order has to do.
        if len(set(known.values()) - {None}) < len(known):
            return slots
        return hosts.by_rank(slots, {rank: known[each] or slots[rank] for rank, each in own.items()})

    def hosts_of(self, ranks: Iterable[int]) -> list[str]:
        by_rank = self.hosts
        return list(dict.fromkeys(by_rank[rank] for rank in ranks))

    def name(self, rank: int, noun: str = "Rank") -> str:
        if self.launch.allocation.local:
            return f"{noun} {rank}"
        if report := self.exits.get(rank) or self.agents[rank].latest:
            return f"{noun} {rank} on {report['host']}"
        absent = self.hosts_of(self.unreported)
        return f"{noun} {rank} on {'one of ' * (len(absent) > 1)}{some(absent)}"

    @property
    def stages(self) -> list[str]:
        return [worker.latest["stage"] if worker.latest else STARTING for worker in self.workers]

    def poll(self, now: float) -> bool:
        """Whether the launch should go on."""
        self.elapsed = now
        self.read_exits()
        if now - self._last_poll >= self.launch.ranks / 32:
            self._last_poll = now
            self._read_reports()
            self._note_start(now)
            if self.all_up is None and STARTING not in self.stages:
                self.all_up, self.all_up_at = now, time.time()
            self.fault = None if self.launch.allocation.local else self._unresponsive_rank()
        finished = len(self.exits) == self.launch.ranks
        failed = self.launch.action not in SURVEYS and any(end["status"] != 0 for end in self.exits.values())
        return not (self.fault or finished or failed)

    def _read_reports(self) -> None:
        scratch = self.folder / "scratch"
        present = names_in(scratch)
        for rank in range(self.launch.ranks):
            if f"alive-{rank}.json" in present:
                self.agents[rank].update(read_json_or_none(scratch / f"alive-{rank}.json"), self.elapsed)
            if f"progress-{rank}.json" in present:
                self.workers[rank].update(read_json_or_none(scratch / f"progress-{rank}.json"), self.elapsed)

    def read_last(self) -> None:
        """A launch can end between two polls, before any has seen its ranks start."""
        self.read_exits()
        if self.status is not None and self.unreported:
            self._read_reports()

    def _note_start(self, now: float) -> None:
        if self._started:
            return
        if len(self.unreported) < self.launch.ranks:
            self._started = True
            together.note_start()
        if self._starts != together.starts():
            self._starts, self.began = together.starts(), now

    def still_queued(self, seconds: float) -> Failure | None:
        """For a launch that has run out of time, and whose launcher is still running."""
        if self._started or self.launch.settings.launcher.allocation != "slurm":
            return None
        if slurm.granted_step(self.launch.hosts):
            return None
        return Failure.of_scheduler(f"Slurm did not grant a step on {some(self.launch.hosts)} in {seconds:g} s")

    def read_exits(self) -> None:
        present = names_in(self.folder)
        for rank in range(self.launch.ranks):
            name = f"rank-{rank}.exit.json"
            if rank not in self.exits and name in present and (end := read_json_or_none(self.folder / name)):
                self.exits[rank] = end

    def _unresponsive_rank(self) -> Failure | None:
        launcher = self.launch.settings.launcher
        patience, join_timeout = launcher.patience, launcher.join_timeout
        advice = "Check that node, or raise launcher.join_timeout."
        if self.elapsed - self.began > join_timeout and (ranks := self.unreported):
            cause = f"Ranks did not start on {some(self.hosts_of(ranks))} in {join_timeout:g} s"
            return self.still_queued(join_timeout) or Failure(cause, advice)
        for rank, agent in enumerate(self.agents):
            silent = self.elapsed - agent.changed > patience + self.launch.ranks / 16
            if agent.latest and silent and rank not in self.exits:
                cause = f"{agent.latest['host']} sent no heartbeat for {patience:g} s"
                store = " and can reach the store" * self.launch.allocation.shared
                return Failure(cause, f"Check that the node is up{store}.")
        stages = self.stages
        if self._first_joined is None and set(stages) != {STARTING}:
            self._first_joined = self.elapsed
        if self._first_joined is not None and self.elapsed - self._first_joined > join_timeout:
            if STARTING in stages:
                cause = f"{self.name(stages.index('starting'))} did not join the others in {join_timeout:g} s"
                return Failure(cause, advice)
            if JOINING in stages:
                cause = f"{self.name(stages.index('joining'))} could not connect to the others in {join_timeout:g} s"
                return Failure(cause, "Check launcher.interface and launcher.address, and see its log.")
        return None


def start(
    launch: Launch,
    folder: Path,
    show: Show = lambda *_: None,
    timeout_once_up: float | None = None,
    *,
    open_ended: bool = False,
) -> Watch:
    """Returns when all of the launch's processes have ended. timeout_once_up counts from when all ranks are up.

    If open_ended, the `timeout` setting counts from rank 0's latest step, and not from the launch."""
    scratch = folder / "scratch"
    scratch.mkdir(exist_ok=True)
    launch.order().write(folder)
    watch, steps = Watch(launch, folder), Reports[int]()

    def tick(elapsed: float) -> bool:
        keep_going = watch.poll(elapsed)
        first = watch.workers[0].latest
        show(first["stage"] if first else STARTING, first["step"] if first else 0, elapsed)
        if timeout_once_up is not None and watch.all_up is not None:
            watch.hung = elapsed - watch.all_up > timeout_once_up
        if open_ended and first:
            steps.update(first["step"], elapsed)
        since = max(steps.changed, 0 if launch.allocation.local else watch.began)
        watch.timed_out = keep_going and (elapsed - since > launch.settings.timeout or watch.hung)
        if watch.timed_out:
            watch.fault = watch.still_queued(launch.settings.timeout)
        return keep_going and not watch.timed_out

    if launch.allocation.shared:
        watch.status = _through_files(watch, tick)
    else:
        ending = stream.run(launch, folder, tick)
        watch.status, watch.lost = ending.status, ending.lost
        if watch.lost:
            cause, refusal = f"Lost contact with {some(list(watch.lost))}", next(iter(watch.lost.values()))
            watch.fault = Failure(cause, refusal.reason, "failed" if refusal.side == "node" else "interrupted")
    watch.read_last()
    return watch


def _through_files(watch: Watch, tick: Callable[[float], bool]) -> int | None:
    launch, folder, scratch = watch.launch, watch.folder, watch.folder / "scratch"
    (scratch / ZIPAPP).write_bytes(zipapp.build())
    (scratch / "hosts").write_text("".join(f"{host}\n" for host in launch.slots))

    def ranks_stopped() -> bool:
        """Whether every live agent has reported its exit. The launcher itself can hang when a link is down."""
        watch.read_exits()
        live = {rank for rank, agent in enumerate(watch.agents) if agent.latest and watch.elapsed - agent.changed < 30}
        return live <= watch.exits.keys()

    def ask_to_stop() -> Callable[[], bool]:
        with contextlib.suppress(OSError):
            (scratch / STOP).touch()
        return ranks_stopped

    with tempfile.TemporaryDirectory(prefix="scalemark-", ignore_cleanup_errors=True) as temporary:
        line = launch.line(folder, Path(temporary))
        environment = launch.environment()
        if not (program := shutil.which(line[0])):
            launcher = launch.settings.launcher.name
            raise ScalemarkError(f"launcher={launcher} needs {line[0]}. Load its module, or install it.")
        if Path(program).with_name("orted").exists():  # Open MPI 4 takes its prefix on other nodes from this path
            line[0] = str(Path(program).absolute())
        local = launch.allocation.local
        if local and not launch.settings.runtime.image:
            environment["TMPDIR"] = temporary
        log = folder / LAUNCHER_LOG
        if launch.allocation.kind == "slurm":
            slurm.wait_for_turn()
        cwd = Path("/") if launch.action in SURVEYS else None  # MPICH gives up on a node that lacks it
        return supervise(line, environment, log, math.inf, tick, cwd=cwd, ask_to_stop=ask_to_stop, marked=local)
