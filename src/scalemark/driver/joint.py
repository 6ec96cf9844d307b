"""Several runs in one launch (see protocol/joint.py). Each ends with a Watch of its own, as if it had run alone."""

import contextlib
import dataclasses
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from scalemark.driver import interrupts, run
from scalemark.driver.launch import command, failures, watch
from scalemark.driver.launch.watch import Failure, Watch
from scalemark.driver.plan.points import Planned
from scalemark.driver.run import Ended
from scalemark.files import digest, read_json_or_none, write_json
from scalemark.protocol.joint import JOINT, TURNS, JointInput, Turn
from scalemark.protocol.microbenchmarks import MicrobenchmarkRequest
from scalemark.protocol.mirror import LAUNCHER_LOG
from scalemark.protocol.ranks import RankExit
from scalemark.store.records import Store


@dataclass(frozen=True, eq=False)
class Part:
    point: Planned
    request: MicrobenchmarkRequest | None = None  # or else it trains

    @property
    def hosts(self) -> tuple[str, ...]:
        return self.point.machine.allocation.hosts[: self.point.spec.nodes]

    @property
    def devices(self) -> Sequence[int]:
        """The GPUs that it uses on each node."""
        spec = self.point.spec
        return (spec.devices or range(spec.per_node))[: spec.per_node]

    @property
    def seconds(self) -> float:
        return self.request["seconds"] if self.request else self.point.settings.timeout

    @property
    def kind(self) -> str | None:
        """Parts of one kind can share a launch, since their processes start alike. None needs a launch of its own."""
        spec = self.point.spec
        if self.point.skip or spec.backend != "pytorch" or spec.data.hook:
            return None
        return digest([command.rank_variables(spec), spec.on_cpu])


Keep = Callable[[Part, Ended], None]  # the part's folder lasts only until it returns


def start(windows: list[list[Part]], store: Store, keep: Keep, show: run.Show) -> Failure | None:
    """Keeps the parts that finished, even after a signal, and those that failed. The rest were cut short.

    Returns the launch's failure if no part caused it, as when a node is dead. Then the parts that span the whole
    launch fail with it, as they would have alone."""
    with store.workspace() as folder:
        joint = _Joint(windows, folder)
        launched, watched = time.time(), Watch(joint.launch, folder)
        try:
            watched = watch.start(
                joint.launch, folder, lambda stage, _, s: show(f"{stage} ({s:.0f} s)"), open_ended=True
            )
        except interrupts.Interrupted:
            with interrupts.deferred():
                for part, ran in joint.runs(watched, launched):
                    if _finished(ran.watch):
                        keep(part, ran)
            raise
        with interrupts.deferred():
            runs = dict(joint.runs(watched, launched))
            unfinished = {part for part, ran in runs.items() if not _finished(ran.watch)}
            failed = {part for part in unfinished if _has_own_fault(runs[part].watch)}
            failure = failures.explain(watched) if unfinished and not failed else None
            if failure:
                failed = {part for part in unfinished if len(part.hosts) == joint.launch.nodes}
            for part, ran in runs.items():
                if part in failed:
                    ran.watch.fault = failure or (watched.fault if part.hosts[1:] else None)
                    for log in {LAUNCHER_LOG, *([failure.log] if failure and failure.log else [])}:
                        with contextlib.suppress(FileNotFoundError):
                            shutil.copyfile(folder / log, ran.watch.folder / log)
                    keep(part, dataclasses.replace(ran, ended=time.time()))
                elif part not in unfinished:
                    keep(part, ran)
    return failure


class _Joint:
    """Writes the launch's files, and reads them back."""

    def __init__(self, windows: list[list[Part]], folder: Path) -> None:
        self._windows = windows
        parts = [part for window in windows for part in window]
        self._folders = {part: folder / f"part-{number}" for number, part in enumerate(parts)}
        self._launches: dict[Part, command.Launch] = {}
        for part, own in self._folders.items():
            (own / "scratch").mkdir(parents=True)
            self._launches[part] = run.prepare(part.point, own, part.request)
        self._slots = {device: n for n, device in enumerate(sorted({d for part in parts for d in part.devices}))}
        widest = max(parts, key=lambda part: len(part.hosts))  # it has the launcher's order
        hosts = list(dict.fromkeys(host for part in [widest, *parts] for host in part.hosts))
        first = self._launches[next(part for part in [widest, *parts] if part.hosts[0] == hosts[0])]
        # A part's own limit ends it first. One that waits for its neighbours gets that time again.
        timeout = 3 * max(first.settings.timeout, *(part.seconds for part in parts))
        self.launch = dataclasses.replace(
            first,
            settings=first.settings.changed({"timeout": timeout}),
            allocation=dataclasses.replace(first.allocation, hosts=tuple(hosts)),
            ranks=len(self._slots) * len(hosts),
            nodes=len(hosts),
            mounts={path: writable for each in self._launches.values() for path, writable in each.mounts.items()},
            carried={place: file for each in self._launches.values() for place, file in each.carried.items()},
        )
        self._neighbours: dict[Part, list[str]] = {}
        turns = self._turns()
        for number, host in enumerate(hosts):
            write_json(folder / TURNS.format(number), turns[host], durable=False)
        inputs = JointInput(hosts=hosts, per_node=len(self._slots), windows=len(windows), timeout=timeout)
        write_json(folder / JOINT, inputs, durable=False)

    def _turns(self) -> dict[str, list[Turn]]:
        turns = defaultdict[str, list[Turn]](list)
        for number, window in enumerate(self._windows):
            by_host = defaultdict[str, list[Part]](list)
            for part in window:
                for host in part.hosts:
                    by_host[host].append(part)
            for part in window:
                others = [self._folders[other].name for other in by_host[part.hosts[0]] if other is not part]
                self._neighbours[part] = others
                for rank, (host, device) in enumerate(_places(part)):
                    turns[host].append(
                        Turn(
                            window=number,
                            slot=self._slots[device],
                            folder=self._folders[part].name,
                            rank=rank,
                            local_rank=rank % len(part.devices),
                            nodes=len(part.hosts),
                            seconds=part.seconds,
                            neighbours=others,
                        )
                    )
        return turns

    def runs(self, watched: Watch, launched: float) -> Iterator[tuple[Part, Ended]]:
        first_ranks = {host: rank for rank, host in reversed(list(enumerate(watched.hosts)))}
        up = watched.all_up_at or launched  # the ranks count from here
        opened = launched
        for window in self._windows:
            closed = opened
            for part in window:
                own = self._watch_of(part, watched, [first_ranks[host] + self._slots[d] for host, d in _places(part)])
                ends = [up + end["elapsed"] for end in own.exits.values() if "elapsed" in end]
                ended = min(time.time(), max([opened, *ends]))
                closed = max(closed, ended)
                yield part, Ended(own, opened, ended, len(self._neighbours[part]))
            opened = closed

    def _watch_of(self, part: Part, watched: Watch, ranks: list[int]) -> Watch:
        """ranks gives the launch's rank for each of the part's."""
        folder = self._folders[part]
        own = Watch(self._launches[part], folder, status=watched.status)
        own.agents = [watched.agents[rank] for rank in ranks]
        for rank, whole in enumerate(ranks):
            own.workers[rank].update(read_json_or_none(folder / f"scratch/progress-{rank}.json"), 0)
            of_agent, end = watched.exits.get(whole), read_json_or_none(folder / f"rank-{rank}.exit.json")
            if of_agent and not end:  # it was stopped with the launch
                end = {"rank": rank, "stopped": True, "status": 0 if _has_output(folder, rank) else None}
            if end:
                own.exits[rank] = cast(RankExit, {**(of_agent or {}), **end})
                if not part.hosts[1:]:  # it needs no other node
                    own.exits[rank].pop("lost", None)
                write_json(folder / f"rank-{rank}.exit.json", own.exits[rank], durable=False)
        own.timed_out = any(end.get("timed_out") for end in own.exits.values())
        own.hung = own.timed_out and part.request is not None
        return own


def _places(part: Part) -> list[tuple[str, int]]:
    """Each rank's host and device."""
    return [(host, device) for host in part.hosts for device in part.devices]


def _finished(own: Watch) -> bool:
    return all(_has_output(own.folder, rank) for rank in range(own.launch.ranks))


def _has_output(folder: Path, rank: int) -> bool:
    return (folder / f"rank-{rank}.json").exists()


def _has_own_fault(own: Watch) -> bool:
    return own.timed_out or any(end["status"] and not end["stopped"] for end in own.exits.values())
