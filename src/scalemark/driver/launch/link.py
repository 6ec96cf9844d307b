"""The connection to one node's keeper, which is made again whenever it drops or falls silent."""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from scalemark.driver.launch import zipapp
from scalemark.driver.launch.access import Access, Refusal
from scalemark.protocol.frames import MARKER_BYTES, Frame, Message, Stream, encode
from scalemark.protocol.order import KeeperOptions
from scalemark.system.lifetime import die_with_parent

# Any login shell can quote this. The first entry of sys.path is the login's folder, with the user's own modules.
_READ_BOOTSTRAP = "import sys; del sys.path[0]; exec(sys.stdin.readline())"
_SAID_BYTES = 4000
_EXIT_SECONDS = 2  # for a command to exit after it has closed its output


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    patience: float  # how long to keep trying a node

    @property
    def beat(self) -> float:
        return min(5, max(0.1, self.patience / 12))

    @property
    def silence(self) -> float:
        """How long a connection may be silent before it is made again."""
        return max(2, self.patience / 4)

    @property
    def login(self) -> float:
        return max(10, self.patience)

    @property
    def lease(self) -> float:
        """How long a keeper waits for the driver."""
        return max(5, 2 * self.patience)


class NodeLaunch(Protocol):
    """A node's part of a launch."""

    opened: bool  # the keeper has been told of it
    ranks: list[int]

    def receive(self, frame: Frame) -> None: ...
    def note(self, text: str) -> None: ...
    def lose(self, refusal: Refusal) -> None: ...


class Connection:
    """A running command of the launcher. It holds two of our open files."""

    def __init__(self, line: list[str]) -> None:
        self.socket, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_error:
            on_error.callback(self.socket.close)
            self._process = subprocess.Popen(
                line,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.PIPE,
                start_new_session=True,  # it has no terminal to prompt on, and Ctrl-C comes to us alone
                preexec_fn=lambda: die_with_parent(signal.SIGKILL),
            )
            on_error.pop_all()
        assert self._process.stderr
        self.errors, self.said = self._process.stderr, b""
        self.socket.setblocking(False)
        os.set_blocking(self.errors.fileno(), False)

    def read_errors(self) -> bool:
        """False once standard error has closed."""
        with contextlib.suppress(BlockingIOError):
            data = os.read(self.errors.fileno(), 2**16)
            self.said = (self.said + data)[-_SAID_BYTES:]
            return bool(data)
        return True

    def end(self, *, wait: bool) -> int | None:
        """Its exit status, or None if we had to kill it."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS if wait else 0)
        if (status := self._process.returncode) is None:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self.read_errors()
        self.socket.close()
        self.errors.close()
        return status


class Link:
    def __init__(self, host: str, access: Access, timing: Timing, now: float) -> None:
        self.host, self._access, self._timing = host, access, timing
        self._marker = secrets.token_bytes(MARKER_BYTES)
        self.stream = Stream(self._marker)
        self.connection: Connection | None = None
        self.state: Literal["down", "logging in", "starting", "up", "ending"] = "down"
        self.since = self.heard = self.down_since = self.retry_at = self.beaten = now  # since: the last state change
        self.failures = 0  # in a row
        self.keeper: str | None = None  # its folder
        self._boot_id: str | None = None
        self.parts: dict[int, NodeLaunch] = {}  # by launch
        self.jobs = deque[Iterator[Frame]]()  # what is still to send, which is read only as the node takes it
        self.carried: dict[Path, object] = {}  # the version of each file that this keeper has

    def connect(self, now: float) -> Connection:
        python = self._access.settings.launcher.python or "python3"
        self.connection = Connection(self._access.command(self.host, [python, "-c", _READ_BOOTSTRAP]))
        self.state, self.since, self.heard = "logging in", now, now
        timing, request = self._timing, encode(self._marker, Frame(Message(kind="empty")))
        options = KeeperOptions(host=self.host, marker=self._marker.hex(), beat=timing.beat, lease=timing.lease)
        arguments = (
            self.keeper or "",
            request,
            len(zipapp.build()),
            json.dumps(options),
            self._access.temporary_advice,
        )
        program = f"{zipapp.bootstrap()}\nmain{arguments!a}"
        self.stream.reconnect()
        self.stream.send_raw(f"exec({program!a})\n".encode())
        return self.connection

    def read(self, now: float) -> None:
        assert self.connection
        for frame in self.stream.read(self.connection.socket.fileno()):
            self.heard, kind = now, frame.message["kind"]
            if kind == "empty" and self.state == "logging in":
                self.state = "starting"
                self.stream.send_raw(zipapp.build())
            elif kind == "hello":
                self._greet(frame.message, now)
            elif kind != "beat" and (part := self.parts.get(frame.message["launch"])):
                part.receive(frame)

    def _greet(self, hello: Message, now: float) -> None:
        if hello["folder"] != self.keeper:
            if hello["boot_id"] == self._boot_id:
                refusal = Refusal("Its ranks ended while the connection was down. Run it again.", "ours")
            else:
                refusal = Refusal("It restarted. See its kernel log.")
            for part in list(self.parts.values()):
                if part.opened:
                    part.lose(refusal)
            self.stream.restart()
            self.carried.clear()
        for part in self.parts.values():
            if part.opened:
                part.note("connected again")
        self.keeper, self._boot_id = str(hello["folder"]), hello["boot_id"]
        self.state, self.since, self.beaten = "up", now, now - self._timing.beat
        self.stream.resume()

    def write(self, now: float) -> None:
        assert self.connection
        while self.jobs and self.stream.has_room:
            if frame := next(self.jobs[0], None):
                self.stream.send(frame.message, frame.data)
            else:
                self.jobs.popleft()
        # If the command has exited, what it wrote is still to be read.
        with contextlib.suppress(ConnectionError):
            if self.stream.write(self.connection.socket.fileno()) and self.state == "starting":
                self.heard = now

    def diagnose(self, connection: Connection, status: int | None) -> Refusal:
        said = b"\n".join([self.stream.decoder.other_output, connection.said]).decode(errors="replace")
        said = "".join(each if each.isprintable() or each == "\n" else " " for each in said).strip()
        if status and (ours := [line for line in said.splitlines() if line.startswith("scalemark: ")]):
            return Refusal(ours[-1].removeprefix("scalemark: ").strip(), "set-up")
        return self._access.diagnose(self.host, status, said)
