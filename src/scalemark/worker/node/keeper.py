"""Serves one command on a node that shares no files with the driver, from a private temporary folder.

It outlives a dropped connection. It ends its ranks and deletes the folder when the driver quits or falls silent."""

from __future__ import annotations

import contextlib
import json
import os
import select
import shutil
import signal
import socket
import time
from pathlib import Path
from typing import NamedTuple

from scalemark.protocol import mirror
from scalemark.protocol.frames import Frame, Message, Stream
from scalemark.protocol.order import BOOT_ID, CARRIED, HOST_NAME, LEASE, KeeperOptions
from scalemark.system import host
from scalemark.worker.node.bootstrap import SOCKET
from scalemark.worker.node.launch import Launch

_POLL_SECONDS = 0.05  # while there is a launch
_REMOVE_SECONDS = 5


class _Connection(NamedTuple):
    bootstrap: socket.socket  # its process lives until this closes
    source: int
    sink: int


def start(folder: str, options: str) -> None:
    """Returns at once. The keeper has a session of its own, and a parent that cleans up if it is killed."""
    os.chdir(folder)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(SOCKET)
        listener.listen()
        if os.fork():
            return
        try:
            os.setsid()
            with open(os.devnull, "r+b") as nothing:  # noqa: PTH123
                for descriptor in (0, 1, 2):
                    os.dup2(nothing.fileno(), descriptor)
            if os.fork():
                listener.close()
                os.wait()
            else:
                Keeper(Path(folder), listener, json.loads(options)).serve()
        finally:
            _remove(Path(folder))
            os._exit(0)


def _remove(folder: Path) -> None:
    """The agents of a keeper that was killed go on writing until their ranks have ended."""
    deadline = time.monotonic() + _REMOVE_SECONDS
    shutil.rmtree(folder, ignore_errors=True)
    while folder.exists() and time.monotonic() < deadline:
        time.sleep(0.2)
        shutil.rmtree(folder, ignore_errors=True)


class Keeper:
    def __init__(self, folder: Path, listener: socket.socket, options: KeeperOptions) -> None:
        self._folder, self._listener, self._options = folder, listener, options
        self._stream = Stream(bytes.fromhex(options["marker"]))
        self._connection: _Connection | None = None
        self._launches: dict[int, Launch] = {}
        self._heard = self._beaten = time.monotonic()
        self._pace, self._quitting = 0.0, False
        self._unstored: dict[str, str] = {}  # carried files, and what went wrong
        os.environ[HOST_NAME] = options["host"]

    def serve(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "_quitting", True))
        try:
            while not self._quitting and time.monotonic() - self._heard < self._options["lease"]:
                self._tend()
                self._exchange()
        finally:
            self._listener.close()
            for launch in self._launches.values():
                launch.stop()
            while [launch for launch in self._launches.values() if launch.poll() is None]:
                time.sleep(_POLL_SECONDS)

    def _tend(self) -> None:
        for number, launch in list(self._launches.items()):
            launch.poll()
            while self._stream.has_room and (frame := launch.next_frame(self._pace)):
                self._stream.send(frame.message, frame.data)
                if frame.message["kind"] == "closed":
                    shutil.rmtree(self._launches.pop(number).folder, ignore_errors=True)
                    break
        if self._connection and time.monotonic() - self._beaten >= self._options["beat"]:
            self._beaten = time.monotonic()
            self._stream.send_once(Message(kind="beat"))

    def _exchange(self) -> None:
        connection = self._connection
        sources: list[socket.socket | int] = [self._listener, *(connection[:2] if connection else [])]
        sinks = [connection.sink] if connection and self._stream.has_output else []
        seconds = _POLL_SECONDS if self._launches else min(1, self._options["beat"] / 2)
        readable, writable, _ = select.select(sources, sinks, [], seconds)
        try:
            if self._listener in readable:
                self._accept()
            elif connection and connection.source in readable:
                for frame in self._stream.read(connection.source):
                    self._heard = time.monotonic()
                    self._obey(frame)
            elif connection and connection.bootstrap in readable:
                self._disconnect()
            if connection and connection is self._connection and writable:
                self._stream.write(connection.sink)
        except (OSError, ValueError):
            self._disconnect()

    def _accept(self) -> None:
        self._disconnect()
        bootstrap, _ = self._listener.accept()
        _, (source, sink), *_ = socket.recv_fds(bootstrap, 1, 2)
        for descriptor in (source, sink):
            os.set_blocking(descriptor, False)
        self._connection, self._heard = _Connection(bootstrap, source, sink), time.monotonic()
        self._stream.send_once(Message(kind="hello", folder=str(self._folder), boot_id=host.read(BOOT_ID)))
        self._stream.resume()

    def _disconnect(self) -> None:
        if self._connection:
            os.close(self._connection.source)
            os.close(self._connection.sink)
            self._connection.bootstrap.close()
        self._connection = None
        self._stream.reconnect()

    def _obey(self, frame: Frame) -> None:
        message = frame.message
        kind, number = message["kind"], message.get("launch")
        if kind == "beat":
            self._pace = message.get("pace", self._pace)
            if lease := os.environ.get(LEASE):
                with contextlib.suppress(OSError):
                    Path(lease).touch()
        elif kind == "quit":
            self._quitting = True
        elif number == 0:
            self._store_carried(frame)
        elif kind == "open" and number:
            self._launches[number] = Launch(number, self._folder, mirror.Share(**json.loads(frame.data)))
        elif number in self._launches:
            self._launches[number].obey(frame, self._unstored)

    def _store_carried(self, piece: Frame) -> None:
        name = piece.message["name"]
        if not piece.message["offset"]:
            self._unstored.pop(name, None)
        try:
            if name not in self._unstored:
                mirror.store(piece, self._folder / CARRIED.name / name)
        except OSError as error:
            self._unstored[name] = f"Cannot store {Path(name).name}: {error.strerror}"
