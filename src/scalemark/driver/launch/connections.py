"""Holds a connection to every node for a whole command, on one thread, and decides when a node is lost."""

import contextlib
import importlib
import math
import random
import resource
import selectors
import socket
import threading
import time
from collections.abc import Hashable, Iterator, Sequence

from scalemark.config.schema import Settings
from scalemark.driver import interrupts, lifetime
from scalemark.driver.launch import zipapp
from scalemark.driver.launch.access import Access, Refusal
from scalemark.driver.launch.link import Connection, Link, Timing
from scalemark.protocol.frames import Message

# By launcher.allocation: the module beside this one, and its Access.
LAUNCHERS = {"stream": ("access", "Access"), "ssh": ("ssh", "Ssh"), "kubernetes": ("kubernetes", "Kubernetes")}
_FIRST_PATIENCE = 15  # seconds, for a node that has never answered
_SLOW_LOGIN_SECONDS = 5  # after which it no longer holds up the others
_QUIT_SECONDS = 10
_TEND_SECONDS = 0.1
_STARTS_AT_A_TIME = 16  # between two reads of the other nodes
_LEAST_PACE, _UPDATES_PER_SECOND = 0.25, 400  # of ranks' files, over all launches
_SPARE_FILES = 512

_open: dict[Hashable, "Connections"] = {}
_opening = threading.Lock()


def to(settings: Settings, listed: Sequence[str]) -> "Connections":
    """The connections open at the first call, and close when the command ends. They may include more hosts."""
    module, name = LAUNCHERS[settings.launcher.allocation]
    launcher: type[Access] = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    access = launcher(settings, listed)
    key = (name, access.key)
    with _opening:
        for other_key, other in _open.items():
            alike = other_key == (name, launcher(settings, other.access.listed).key)
            if alike and listed and {*listed} <= {*other.links, *other.access.listed}:
                return other
        if key not in _open:
            try:
                hosts = access.open()
                with interrupts.deferred():
                    _open[key] = Connections(access, hosts)
                    lifetime.command.callback(_close, key)
            finally:
                if key not in _open:
                    with interrupts.deferred():
                        access.close()
        return _open[key]


def of(access: Access | None) -> "Connections":
    return next(each for each in list(_open.values()) if each.access is access)


def _close(key: Hashable) -> None:
    with interrupts.deferred():
        _open.pop(key).close()


class Connections:
    def __init__(self, access: Access, hosts: Sequence[str]) -> None:
        self.access, self.timing = access, Timing(access.settings.launcher.patience)
        zipapp.build()
        _allow_files(2 * len(hosts) + _SPARE_FILES)
        self.links = {host: Link(host, access, self.timing, time.monotonic()) for host in hosts}
        self.error: Exception | None = None  # that ended the thread
        self._lock, self._selector = threading.Lock(), selectors.DefaultSelector()
        self._bell, self._ear = socket.socketpair()
        self._bell.setblocking(False)
        self._selector.register(self._ear, selectors.EVENT_READ)
        self._quit_by: float | None = None
        self._pace = _LEAST_PACE
        self._thread = threading.Thread(target=self._serve, daemon=True)  # the commands die with it
        self._thread.start()

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Another thread may change the links inside this block."""
        with self._lock:
            yield
            with contextlib.suppress(OSError):
                self._bell.send(b".")

    def is_heard(self, link: Link) -> bool:
        return link.state == "up" and time.monotonic() - link.heard < 2 * self.timing.beat + 0.5

    def close(self) -> None:
        """A keeper that cannot be told ends when its lease does."""
        try:
            with self.changing():
                self._quit_by = time.monotonic() + _QUIT_SECONDS
            self._thread.join()
        finally:
            self.access.close()

    def _serve(self) -> None:
        tended = time.monotonic()
        try:
            while not self._has_quit():
                events = self._selector.select(_TEND_SECONDS)
                with self._lock:
                    now, rung = time.monotonic(), any(key.data is None for key, _ in events)
                    if now - tended > self.timing.silence:  # we were suspended, which says nothing about the nodes
                        for link in self.links.values():
                            link.heard = link.down_since = now
                    for key, _ in events:
                        self._handle(key, now)
                    if rung or now - tended >= _TEND_SECONDS:
                        self._tend(now)
                        tended = now
        except Exception as error:
            self.error = error
        finally:
            for link in self.links.values():
                if link.connection:
                    link.connection.end(wait=False)
            for each in (self._selector, self._bell, self._ear):
                each.close()

    def _has_quit(self) -> bool:
        if self._quit_by is None:
            return False
        keepers = (link for link in self.links.values() if link.state == "starting" or self.is_heard(link))
        return time.monotonic() > self._quit_by or not any(keepers)

    def _handle(self, key: selectors.SelectorKey, now: float) -> None:
        if key.data is None:
            self._ear.recv(2**16)
            return
        link: Link = key.data
        if link.connection and key.fileobj is link.connection.errors:
            if not link.connection.read_errors():
                self._selector.unregister(key.fileobj)
        elif link.connection and key.fileobj is link.connection.socket:
            try:
                link.read(now)
            except Exception as error:  # a malformed message too, which must not end the other connections
                self._drop(link, now, str(error))
            else:
                self._write(link, now)

    def _write(self, link: Link, now: float) -> None:
        assert link.connection
        link.write(now)
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if link.stream.has_output else 0)
        self._selector.modify(link.connection.socket, events, link)

    def _tend(self, now: float) -> None:
        links, timing = self.links.values(), self.timing
        ranks = sum(len(part.ranks) for link in links for part in link.parts.values())
        self._pace = min(max(_LEAST_PACE, ranks / _UPDATES_PER_SECOND), timing.silence / 2)
        logins = sum(link.state == "logging in" and now - link.since < _SLOW_LOGIN_SECONDS for link in links)
        logins += sum(link.state == "starting" for link in links)  # a laptop's uplink cannot carry every zipapp at once
        due = [link for link in links if link.state == "down" and now >= link.retry_at and self._quit_by is None]
        due.sort(key=lambda link: (not link.parts, link.failures))
        for link in due[: max(0, min(_STARTS_AT_A_TIME, self.access.at_once - logins))]:
            self._connect(link, now)
        for link in links:
            if not link.connection:
                continue
            limit = timing.silence if link.state == "up" else timing.login
            if now - link.heard > limit:
                self._drop(link, now, f"no answer for {limit:g} s", hung=True)
                continue
            if link.state == "up" and self._quit_by:
                link.jobs.clear()
                link.stream.send_once(Message(kind="quit"))
            elif link.state == "up" and now - link.beaten >= timing.beat:
                link.beaten = now
                link.stream.send_once(Message(kind="beat", pace=self._pace))
            if link.jobs or link.stream.has_output:
                self._write(link, now)

    def _connect(self, link: Link, now: float) -> None:
        if not (link.failures or link.keeper):
            link.down_since = now  # it may have waited for its turn
        try:
            connection = link.connect(now)
        except OSError as error:
            program = error.filename or "the launcher"
            self._failed(link, Refusal(f"This machine cannot run {program}: {error.strerror}.", "set-up"))
            return
        for source in (connection.socket, connection.errors):
            self._selector.register(source, selectors.EVENT_READ, link)

    def _drop(self, link: Link, now: float, why: str, *, hung: bool = False) -> None:
        connection, worked = link.connection, link.state == "up" and now - link.since > min(1, self.timing.beat)
        assert connection
        for source in (connection.socket, connection.errors):
            with contextlib.suppress(KeyError):
                self._selector.unregister(source)
        for part in link.parts.values():
            if link.state == "up":
                part.note(f"{why}, so connecting again")
        link.connection, link.state = None, "ending"
        if worked or self._quit_by:
            connection.end(wait=False)
            link.state, link.failures, link.down_since, link.retry_at = "down", 0, now, now
        else:
            threading.Thread(target=self._diagnose, args=(link, connection, hung), daemon=True).start()

    def _diagnose(self, link: Link, connection: Connection, hung: bool) -> None:
        try:
            refusal = link.diagnose(connection, connection.end(wait=not hung))
        except Exception as error:
            refusal = Refusal(f"The connection failed, and so did finding out why ({error}).", "ours")
        with self.changing():
            self._failed(link, refusal)

    def _failed(self, link: Link, refusal: Refusal) -> None:
        now = time.monotonic()
        verdict = self._verdict(link, refusal, now)
        for part in list(link.parts.values()):
            part.note(refusal.reason)
            if verdict:
                part.lose(verdict)
        link.state, link.failures = "down", link.failures + 1
        # A refused login is repeated only for a launch, since servers ban those who keep trying.
        idle = math.inf if refusal.side == "set-up" else self.timing.patience / 2
        delay = idle if verdict else min(0.1 * 2 ** min(link.failures, 10), self.timing.patience / 8)
        link.retry_at = now + delay * random.uniform(0.5, 1)

    def _verdict(self, link: Link, refusal: Refusal, now: float) -> Refusal | None:
        """None while it is worth trying again. A node is blamed only if it once answered, and another still does."""
        if refusal.side == "set-up" and not link.keeper:
            return refusal
        patience = self.timing.patience if link.keeper else min(self.timing.patience, _FIRST_PATIENCE)
        waited, links = now - link.down_since, self.links.values()
        if waited < patience:
            return None
        witnesses = [now - each.since for each in links if self.is_heard(each)]
        if refusal.side == "node" and witnesses and not link.keeper:  # a wrong port looks just like a dead node
            return Refusal(
                f"{refusal.reason} It never answered, so check its address and port, or leave it out.", "set-up"
            )
        if refusal.side != "node" or max(witnesses, default=0) >= patience / 2:
            return refusal
        untried = any(each.connection and not (each.failures or each.keeper) for each in links)
        if (witnesses or untried) and waited < 2 * patience + self.timing.login:
            return None
        return Refusal(f"{refusal.reason} No other node answers, so check this machine's network too.", "ours")


def _allow_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
