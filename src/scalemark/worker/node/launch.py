"""One launch on an ssh or Kubernetes node: starts its agents, and sends their files to the driver as they change."""

from __future__ import annotations

import contextlib
import errno
import json
import math
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from scalemark.files import cache_folder
from scalemark.protocol import mirror
from scalemark.protocol.frames import Frame, Message
from scalemark.protocol.order import CARRIED, NODE_CACHE, NODE_HOME, OUTPUT, RENDEZVOUS, STOP, ZIPAPP, AgentInput

_STOP_SECONDS = 25  # then the agents are killed. A container is slow to remove.
_REWRITE_BYTES_PER_SECOND = 50_000  # a soak rewrites its journal every second, however long it has grown
_LEAST_ROOM_BYTES = 2**16
_RENDEZVOUS = f"scratch/{RENDEZVOUS}"


class _Sent(NamedTuple):
    version: tuple[int, ...] = ()
    size: int = 0
    time: float = -math.inf


class Launch:
    def __init__(self, number: int, home: Path, share: mirror.Share) -> None:
        self.folder = home / str(number)
        self._number, self._home, self._share = number, home, share
        self._agents: dict[int, subprocess.Popen[bytes]] = {}
        self._asked: set[int] = set()  # to stop
        self._stopped: float | None = None
        self._problem: str | None = None
        self._sent: dict[str, _Sent] = {}
        self._scanned = self._had_room = time.monotonic()
        self._outgoing: Iterator[Frame] = iter(())
        self._announces = False  # the other nodes are waiting for its rendezvous

    def obey(self, frame: Frame, unstored: Mapping[str, str]) -> None:
        """unstored: the carried files that did not arrive, and why."""
        kind, problem = frame.message["kind"], None
        if kind == "start":
            problem = next((unstored[name] for name in self._share.carried if name in unstored), None)
        try:
            if kind == "file":
                mirror.store(frame, self.folder / frame.message["name"])
            elif kind == "start" and not (problem or self._problem):
                self._start()
        except OSError as error:
            problem = f"Cannot start a launch in {self._home}: {error.strerror}"
        self._problem = self._problem or problem
        if kind == "stop" or self._problem:
            self.stop()

    def _start(self) -> None:
        self._fill_in_paths()
        for folder in self._share.writes_for:
            (self.folder / folder / "scratch").mkdir(parents=True, exist_ok=True)
        zipapp = shutil.copyfile(self._home / ZIPAPP, self.folder / "scratch" / ZIPAPP)  # containers mount this folder
        inputs = AgentInput.read(self.folder)
        names = inputs.launcher["rank"][0], inputs.launcher["local_rank"][0]
        # Even a killed agent then leaves nothing. Rootless Podman keeps state that its containers share in TMPDIR.
        temporary = {} if inputs.runtime["image"] else {"TMPDIR": str(self._home)}
        self._announces = 0 in self._share.ranks
        with (self.folder / mirror.LAUNCHER_LOG).open("ab") as log:
            for local_rank, rank in enumerate(self._share.ranks):
                self._agents[rank] = subprocess.Popen(
                    [sys.executable, str(zipapp), "node", str(self.folder)],
                    env={**os.environ, **temporary, names[0]: str(rank), names[1]: str(local_rank)},
                    cwd=self.folder,
                    stdout=log,
                    stderr=log,
                )

    def _fill_in_paths(self) -> None:
        paths = {NODE_HOME: Path.home(), NODE_CACHE: cache_folder(), CARRIED: self._home / CARRIED.name}
        for file in self.folder.rglob("*.json"):
            text = file.read_bytes()
            for placeholder, path in paths.items():
                text = text.replace(bytes(placeholder), json.dumps(str(path))[1:-1].encode())
            file.write_bytes(text)

    def stop(self) -> None:
        if self._stopped is None:
            self._stopped = time.monotonic()
            with contextlib.suppress(OSError):
                (self.folder / "scratch" / STOP).touch()

    def poll(self) -> int | None:
        """Once it has ended, 1 if an agent broke, and otherwise 0, whatever the ranks did."""
        statuses = [agent.poll() for agent in self._agents.values()]
        if any(statuses):
            self.stop()
        if time.monotonic() - self._had_room > 1:
            self._check_room()
        if self._stopped is not None:
            late = time.monotonic() - self._stopped > _STOP_SECONDS
            for rank, agent in self._agents.items():
                if late:
                    agent.kill()
                # Before its first heartbeat a signal would kill it, and its node would seem to be dead.
                elif rank not in self._asked and (self.folder / f"scratch/alive-{rank}.json").exists():
                    self._asked.add(rank)
                    agent.terminate()
            if late or not statuses:
                return 1
        return int(any(statuses)) if statuses and None not in statuses else None

    def _check_room(self) -> None:
        """With no room, ranks lose their heartbeats, results and errors, and a healthy node would seem to be faulty."""
        self._had_room = time.monotonic()
        try:
            with tempfile.TemporaryFile(dir=self._home) as file:
                file.write(bytes(_LEAST_ROOM_BYTES))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                self._problem = f"Its temporary folder, {self._home.parent}, is full ({error.strerror})"
                self.stop()

    def next_frame(self, pace: float) -> Frame | None:
        if frame := next(self._outgoing, None):
            return frame
        if (status := self.poll()) is not None:
            self._outgoing = self._closing(status)
        elif self._agents and (time.monotonic() - self._scanned >= pace or self._has_rendezvous()):
            self._scanned, self._outgoing = time.monotonic(), self._changes(final=False)
        return next(self._outgoing, None)

    def _has_rendezvous(self) -> bool:
        return self._announces and _RENDEZVOUS not in self._sent and (self.folder / _RENDEZVOUS).exists()

    def _closing(self, status: int) -> Iterator[Frame]:
        self._check_room()
        yield from self._changes(final=True)
        yield Frame(Message(kind="closed", launch=self._number, status=status, problem=self._problem))

    def _changes(self, *, final: bool) -> Iterator[Frame]:
        """An exit goes after all that its rank wrote, so it is found before the rest are listed."""
        exits = [name for name in self._names() if name.endswith(".exit.json")]
        urgent = final or any(name not in self._sent for name in exits)
        for name in [*(name for name in self._names() if not name.endswith(".exit.json")), *exits]:
            with contextlib.suppress(OSError):
                yield from self._change(name, urgent)

    def _names(self) -> list[str]:
        names = []
        for folder in self._share.writes_for:
            for inner in (folder, f"{folder}scratch/", f"{folder}scratch/{OUTPUT}/"):
                with contextlib.suppress(OSError):
                    names += [inner + name for name in os.listdir(f"{self.folder}/{inner}")]  # noqa: PTH208
        return list(filter(self._share.allows, names))

    def _change(self, name: str, urgent: bool) -> Iterator[Frame]:
        path, before, now = self.folder / name, self._sent.get(name, _Sent()), time.monotonic()
        about, grows = path.lstat(), mirror.is_log(name)
        version = (about.st_ino, about.st_mtime_ns, about.st_size)
        if version == before.version or not stat.S_ISREG(about.st_mode) or before.size > mirror.MAX_FILE_BYTES:
            return
        if not (grows or urgent) and now - before.time < min(60, before.size / _REWRITE_BYTES_PER_SECOND):
            return
        for piece in mirror.pieces(self._number, name, path, before.size if grows else 0):
            size = piece.message["offset"] + len(piece.data)
            self._sent[name] = _Sent(version, size, now)
            yield piece
            if size > mirror.MAX_FILE_BYTES:  # the driver has refused it
                return
