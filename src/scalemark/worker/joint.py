"""A rank of a joint launch. It imports torch, and forks a child for each of its turns.

So each run has its own CUDA context, allocator and process group, as it would in a launch of its own."""

from __future__ import annotations

import contextlib
import datetime
import functools
import gc
import importlib
import os
import resource
import select
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from scalemark.files import read_json, read_json_or_none, write_json
from scalemark.protocol.joint import JOINT, TURNS, JointInput, Turn
from scalemark.protocol.ranks import JOINING, STARTING, Heartbeat, RankExit, RankProgress
from scalemark.system import host
from scalemark.system.lifetime import die_with_parent
from scalemark.worker.workload import Workload, backend_module

_READY, _DONE = "scratch/ready", "scratch/done"  # in a part's folder: its window may open, and has closed
_PORT = "scratch/port.json"
_POLL_SECONDS = 0.02
_GRACE_SECONDS = 1  # for a hung child to log its stack
_FORK_SAFE = "PYTORCH_NVML_BASED_CUDA_CHECK"  # torch.cuda.is_available() then leaves CUDA uninitialised


@dataclass(frozen=True)
class Neighbours:
    """Makes a node's independent runs overlap, with no exchange between them. It is entered before the window."""

    own: Path
    others: list[Path]

    def __enter__(self) -> None:
        (self.own / _READY).touch()
        while self._lacks(_READY):
            time.sleep(_POLL_SECONDS)

    def __exit__(self, *_: object) -> None: ...

    def keep_loaded(self, workload: Workload) -> None:
        """Untimed steps, so that the slowest GPU too is timed beside busy ones."""
        (self.own / _DONE).touch()
        while self._lacks(_DONE):
            workload.step(workload.next_batch())
            workload.barrier()

    @property
    def are_awaited(self) -> bool:
        return any((self.own / mark).exists() and self._lacks(mark) for mark in (_READY, _DONE))

    def _lacks(self, mark: str) -> bool:
        return not all((other / mark).exists() for other in self.others)


@dataclass(frozen=True)
class Forked:
    """What a child has beside an ordinary run's folder."""

    connect: Callable[[], Any]  # gives the torch.distributed store of its process group
    neighbours: Neighbours | None


def serve(folder: Path, rank: int, run: Callable[[Path, int, int, Forked], NoReturn]) -> int:
    """Returns the exit status. A child that fails ends the launch, since its partners may be waiting for it."""
    inputs: JointInput = read_json(folder / JOINT)

    def report(stage: str, step: int) -> None:
        state = RankProgress(time=time.time(), stage=stage, step=step)
        write_json(folder / f"scratch/progress-{rank}.json", state, durable=False)

    report(STARTING, 0)
    preload()
    report(JOINING, 0)
    began, meeting = time.monotonic(), _Meeting(inputs, rank)
    slot = rank % inputs["per_node"]
    node = meeting.node(_own_name(folder, rank, inputs["hosts"]), slot)
    turns: dict[int, Turn] = {t["window"]: t for t in read_json(folder / TURNS.format(node)) if t["slot"] == slot}
    for window in range(inputs["windows"]):
        report(f"window {window + 1} of {inputs['windows']}", window + 1)
        if turn := turns.get(window):
            own, others = folder / turn["folder"], [folder / name for name in turn["neighbours"]]
            part = Forked(functools.partial(meeting.store_of, turn, own), Neighbours(own, others) if others else None)
            end = _take(turn, own, part, run)
            end["elapsed"] = time.monotonic() - began
            write_json(own / f"rank-{turn['rank']}.exit.json", end, durable=False)
            if end["status"] and not (own / f"rank-{turn['rank']}.json").exists():
                return 1
        meeting.barrier(str(window), wait=window + 1 < inputs["windows"] or rank == 0)  # rank 0 hosts the store
    return 0


def preload() -> None:
    """The slow imports. They must not initialise CUDA, which a forked child could then not use."""
    was_set = _FORK_SAFE in os.environ
    os.environ.setdefault(_FORK_SAFE, "1")
    backend_module("pytorch", "workload")
    gc.disable()
    for name in ("torchvision", "torch._dynamo"):  # every optimizer imports the second
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    if not was_set:
        del os.environ[_FORK_SAFE]


def _own_name(folder: Path, rank: int, hosts: list[str]) -> str | None:
    """As the launcher knows this node."""
    alive: Heartbeat | None = read_json_or_none(folder / f"scratch/alive-{rank}.json")
    if alive is None:
        return None
    names = [alive.get("alias"), alive["host"], alive["host"].partition(".")[0]]
    return next((name for name in names if name in hosts), None)


def _take(turn: Turn, folder: Path, part: Forked, run: Callable[[Path, int, int, Forked], NoReturn]) -> RankExit:
    rank = turn["rank"]
    ended, held = os.pipe()  # closed when the child exits
    if not (child := os.fork()):
        try:
            die_with_parent(signal.SIGKILL)
            os.setpgid(0, 0)
            os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(turn["local_rank"])}
            os.chdir(folder)
            with (folder / f"rank-{rank}.log").open("ab") as log:
                for stream in (1, 2):
                    os.dup2(log.fileno(), stream)
            run(folder, rank, turn["local_rank"], part)
        finally:
            os._exit(1)
    os.close(held)
    end = RankExit(rank=rank, host=host.name(), time=0, status=None, stopped=False)
    deadline = time.monotonic() + turn["seconds"]
    while not (waited := os.waitpid(child, os.WNOHANG))[0]:
        if select.select([ended], [], [], 0.5)[0]:
            time.sleep(_POLL_SECONDS)  # it is exiting
        if part.neighbours and part.neighbours.are_awaited:
            deadline = time.monotonic() + turn["seconds"]
        if time.monotonic() > deadline:
            os.kill(child, signal.SIGTERM)
            time.sleep(_GRACE_SECONDS)
            end |= {"status": -signal.SIGTERM, "stopped": True, "timed_out": True}
            break
    else:
        end["status"] = os.waitstatus_to_exitcode(waited[1])
    with contextlib.suppress(OSError):  # a loader's workers would keep the GPU's memory
        os.killpg(child, signal.SIGKILL)
    os.close(ended)
    end["time"] = time.time()
    return end


class _Meeting:
    """The launch's ranks meet at one TCP store."""

    def __init__(self, inputs: JointInput, rank: int) -> None:
        self._inputs, self._rank, self._size = inputs, rank, inputs["per_node"] * len(inputs["hosts"])
        self._dist: Any = importlib.import_module("torch.distributed")
        if rank == 0:  # every rank and every child connects
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        self._store = self._connect(*self._address, hosts_it=rank == 0)

    def _connect(self, address: str, port: int, *, hosts_it: bool = False) -> Any:
        timeout = datetime.timedelta(seconds=self._inputs["timeout"] + 60)  # the driver's ends first
        return self._dist.TCPStore(address, port, is_master=hosts_it, timeout=timeout, wait_for_workers=False)

    def store_of(self, turn: Turn, folder: Path) -> Any:
        """A part on one node has its own, so that no other node's fault can fail it."""
        if turn["nodes"] > 1:
            return self._dist.PrefixStore(turn["folder"], self._connect(*self._address))
        if turn["rank"] == 0:
            store = self._connect("127.0.0.1", 0, hosts_it=True)
            write_json(folder / _PORT, store.port, durable=False)
            return store
        while not (folder / _PORT).exists():
            time.sleep(_POLL_SECONDS)
        return self._connect("127.0.0.1", read_json(folder / _PORT))

    def barrier(self, name: str, wait: bool = True) -> None:
        if self._store.add(f"arrived/{name}", 1) == self._size:
            self._store.set(f"open/{name}", "")
        if wait:
            self._store.wait([f"open/{name}"])

    def node(self, name: str | None, slot: int) -> int:
        """Slurm may number ranks by switch. Where names do not tell the nodes apart, the ranks' order has to do."""
        if name is None or self._store.add(f"claim/{name}/{slot}", 1) > 1:
            self._store.add("unnamed", 1)
        self.barrier("names")
        if name is None or self._store.add("unnamed", 0):
            return self._rank // self._inputs["per_node"]
        return self._inputs["hosts"].index(name)
