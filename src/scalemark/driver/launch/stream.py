"""Runs a launch on nodes that cannot see its folder. Each has a copy, and what its ranks write comes back."""

import contextlib
import dataclasses
import io
import itertools
import json
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from scalemark.driver import interrupts
from scalemark.driver.launch import connections, together
from scalemark.driver.launch.access import Refusal
from scalemark.driver.launch.command import Launch
from scalemark.driver.launch.link import Link
from scalemark.errors import one_line
from scalemark.files import read_json_or_none
from scalemark.protocol import mirror
from scalemark.protocol.frames import Frame, Message
from scalemark.protocol.joint import TURNS, Turn
from scalemark.protocol.order import CARRIED, ORDER, RENDEZVOUS, SURVEYS

_STOP_SECONDS = 30
_MOST_GPUS = 4096  # on a node
_numbers = itertools.count(1)


@dataclasses.dataclass(frozen=True)
class Ending:
    status: int | None  # not 0 if an agent broke; None if a node sent no closing record
    lost: dict[str, Refusal]  # by host


def run(launch: Launch, folder: Path, tick: Callable[[float], bool]) -> Ending:
    """As processes.supervise. The time that tick gets stands still while a node is out of contact."""
    mirrored = _Mirror(launch, folder)
    nodes, ticked = mirrored.nodes, -math.inf

    def goes_on() -> bool:
        nonlocal ticked
        if launch.action not in SURVEYS and any(node.lost or node.status for node in nodes):
            return False
        if time.monotonic() < ticked + together.poll_seconds():
            return True
        ticked = time.monotonic()
        return tick(mirrored.elapsed)

    try:
        mirrored.start()
        mirrored.wait(goes_on)
        mirrored.stop()
        deadline = mirrored.elapsed + _STOP_SECONDS
        mirrored.wait(lambda: mirrored.elapsed < deadline)
    finally:
        with interrupts.deferred():
            mirrored.abandon()
    statuses = [node.status for node in nodes]
    lost = {node.link.host: node.lost for node in nodes if node.lost}
    return Ending(None if None in statuses else int(any(statuses)), lost)


class _Mirror:
    def __init__(self, launch: Launch, folder: Path) -> None:
        self.launch, self.folder, self.number = launch, folder, next(_numbers)
        self.connections = connections.of(launch.allocation.access)
        order = folder / "scratch" / ORDER
        self.order = order.read_bytes()
        order.unlink()  # it may hold secrets, which a killed driver would leave in the store
        self.inputs = [path for path in sorted(folder.iterdir()) + sorted(folder.glob("*/*")) if path.is_file()]
        self.nodes = [_Node(self, self.connections.links[host], n) for n, host in enumerate(launch.hosts)]
        self.elapsed = 0.0
        self.error: OSError | None = None  # with our own files
        self.changed = threading.Event()
        self.writers: dict[str, _Node] = {}  # the first to send each file

    def start(self) -> None:
        with self.connections.changing():
            for node in self.nodes:
                node.link.parts[self.number] = node
                node.link.retry_at = 0
                node.queue(node.beginning())

    def wait(self, goes_on: Callable[[], bool]) -> None:
        before = time.monotonic()
        while (running := [node for node in self.nodes if not node.ended]) and goes_on():
            self.changed.wait(0.1)
            self.changed.clear()
            interrupts.check()
            if error := self.error or self.connections.error:
                raise error
            now = time.monotonic()
            if all(node.is_current() for node in running):
                self.elapsed += min(now - before, 1)  # any more, and we were suspended
            before = now

    def stop(self) -> None:
        """After the start, so that each node that answers reports its ranks' exits."""
        with self.connections.changing():
            for node in self.nodes:
                node.queue(iter([node.frame("stop")]))

    def abandon(self) -> None:
        """Waits only for the nodes that we can hear. Nothing writes in the folder afterwards."""
        with self.connections.changing():
            for node in self.nodes:
                node.abandon()
        deadline = time.monotonic() + _STOP_SECONDS
        while time.monotonic() < deadline and not self.connections.error:
            if not any(not node.ended and self.connections.is_heard(node.link) for node in self.nodes):
                break
            time.sleep(0.05)
        with self.connections.changing():
            for node in self.nodes:
                node.link.parts.pop(self.number, None)
        for partial in self.folder.rglob(".*.partial"):
            partial.unlink(missing_ok=True)


class _Node:
    """One node's part. It runs on the connections' thread, except where _Mirror calls it."""

    def __init__(self, whole: _Mirror, link: Link, place: int) -> None:
        self._whole, self.link, self._place = whole, link, place
        self._share = _share(whole.launch, whole.folder, place)
        self.ranks = self._share.ranks
        self.opened = self.ended = self.arriving = False
        self._started = self._abandoned = False
        self.status: int | None = None
        self.lost: Refusal | None = None
        self._refused: set[int] = set()  # hashes, since a name can be of any length
        self._sizes: dict[str, int] = {}
        self._bytes = 0

    def is_current(self) -> bool:
        """Whether our copy of its files is up to date."""
        return self._started and not self.arriving and self._whole.connections.is_heard(self.link)

    def frame(self, kind: Literal["open", "start", "stop"], data: bytes = b"") -> Frame:
        return Frame(Message(kind=kind, launch=self._whole.number), data)

    def queue(self, frames: Iterator[Frame]) -> None:
        def while_wanted() -> Iterator[Frame]:
            try:
                while not self._abandoned and (frame := next(frames, None)):
                    yield frame
            except OSError as error:
                self._whole.error = error

        if not self.ended:
            self.link.jobs.append(while_wanted())

    def beginning(self) -> Iterator[Frame]:
        whole, self.opened = self._whole, True
        yield self.frame("open", json.dumps(dataclasses.asdict(self._share)).encode())
        for place, source in whole.launch.carried.items():
            about = source.stat()
            if self.link.carried.get(place) != (version := (source, about.st_size, about.st_mtime_ns)):
                yield from mirror.pieces(0, str(place.relative_to(CARRIED)), source)
                self.link.carried[place] = version
        yield from mirror.pieces(whole.number, f"scratch/{ORDER}", io.BytesIO(whole.order))
        for path in whole.inputs:
            if self._needs(name := str(path.relative_to(whole.folder))):
                yield from mirror.pieces(whole.number, name, path)
        self._started = True
        yield self.frame("start")

    def _needs(self, name: str) -> bool:
        """Not logs, nor the files of a joint launch that are for other nodes."""
        folder = name[: name.find("/") + 1]
        if name.startswith(TURNS.partition("{")[0]):
            return name == TURNS.format(self._place)
        return folder in self._share.writes_for and not mirror.is_log(name)

    def abandon(self) -> None:
        """The keeper hears of it whenever it is next connected."""
        if self.opened and not (self.ended or self._abandoned):
            self.link.stream.send(self.frame("stop").message)
        self._abandoned, self.ended = True, self.ended or not self.opened

    def lose(self, refusal: Refusal) -> None:
        self.abandon()
        if not all((self._whole.folder / f"rank-{rank}.exit.json").exists() for rank in self.ranks):
            self.lost = refusal
        self._end()

    def _end(self) -> None:
        self.ended = self._abandoned = True
        self.link.parts.pop(self._whole.number, None)
        self._whole.changed.set()

    def note(self, text: str) -> None:
        with contextlib.suppress(OSError), (self._whole.folder / mirror.LAUNCHER_LOG).open("a") as log:
            log.write(f"{self.link.host}: {text}\n")

    def receive(self, frame: Frame) -> None:
        message = frame.message
        if message["kind"] == "closed":
            self.status = int(message["status"])
            if message["problem"]:
                self.link.carried.clear()
                advice = self._whole.connections.access.temporary_advice
                self.lost = Refusal(f"{one_line(message['problem'])}. {advice}", "set-up")
            self._end()
        elif message["kind"] == "file":
            try:
                self._store(frame)
            except OSError as error:
                self._whole.error = error

    def _store(self, piece: Frame) -> None:
        whole, name = self._whole, str(piece.message["name"])
        self.arriving = False
        if not self._admits(name, piece):
            return
        path = whole.folder / name
        if mirror.is_log(name):
            with path.open("ab") as log:
                log.write(piece.data)
            return
        self.arriving = not piece.message["last"]
        if (first := whole.writers.setdefault(name, self)) is self:
            mirror.store(piece, path, self._place)
        elif path.name.startswith("owner-"):  # see Job.claim_gpu
            self.lose(Refusal(f"It has a GPU that {first.link.host} has too. List each node once.", "set-up"))
        if name == f"scratch/{RENDEZVOUS}" and not self.arriving:
            for other in whole.nodes[1:]:
                other.queue(mirror.pieces(whole.number, name, path))

    def _admits(self, name: str, piece: Frame) -> bool:
        full = len(self._sizes) + len(self._refused) >= mirror.MAX_NODE_FILES
        if hash(name) in self._refused or (full and name not in self._sizes):
            return False
        before = self._sizes.get(name, 0)
        size = len(piece.data) + (before if piece.message["offset"] or mirror.is_log(name) else 0)
        if not self._share.allows(name):
            reason = "it is not a file of this node's ranks"
        elif size > mirror.MAX_FILE_BYTES or self._bytes + size - before > mirror.MAX_NODE_BYTES:
            reason = "it is too large"
        else:
            self._sizes[name], self._bytes = size, self._bytes + size - before
            return True
        self._refused.add(hash(name))
        self.note(f"refused {name[:100]!a}, since {reason}")
        return False


def _share(launch: Launch, folder: Path, place: int) -> mirror.Share:
    ranks = list(range(*(-(-n * launch.ranks // launch.nodes) for n in (place, place + 1))))  # as Launch.slots
    writes_for = defaultdict[str, list[int]](list, {"": ranks})
    turns: list[Turn] = read_json_or_none(folder / TURNS.format(place)) or []
    for turn in turns:
        writes_for[f"{turn['folder']}/"].append(turn["rank"])
    if launch.tool and launch.ranks == 1:  # one process may drive all of the node's GPUs, and reports for each
        writes_for[""] = list(range(_MOST_GPUS))
    output = launch.settings.preset.reads if launch.tool else None
    return mirror.Share(ranks, dict(writes_for), output, [str(path.relative_to(CARRIED)) for path in launch.carried])
