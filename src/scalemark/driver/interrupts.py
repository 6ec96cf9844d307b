"""Ctrl-C, SIGTERM and a lost terminal, as one exception that can be deferred while a record is written.

A signal interrupts only the main thread. Any other thread gets the exception when it next calls check()."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator


class _ThreadState(threading.local):
    raised = False
    deferrals = 0


_received: int | None = None
_deadline = math.inf
_thread = _ThreadState()


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.status = 128 + number


class OutOfTime(Interrupted):
    def __init__(self) -> None:
        super().__init__(signal.SIGALRM)


def install() -> None:
    signal.signal(signal.SIGINT, _handle)
    signal.signal(signal.SIGTERM, _handle)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, _handle)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    _thread.deferrals += 1
    try:
        yield
    finally:
        _thread.deferrals -= 1
    if not _thread.raised:
        check()


@contextlib.contextmanager
def until(deadline: float) -> Iterator[None]:
    """After this time.monotonic(), check() raises OutOfTime, which ends a launch as a signal does."""
    global _deadline
    _deadline = deadline
    try:
        yield
    finally:
        _deadline, _thread.raised = math.inf, False


def _handle(number: int, _: object) -> None:
    global _received
    _received, _thread.raised = number, False
    check()


def check() -> None:
    """Raise if a signal has arrived. Callers use it after a library that may have swallowed the exception."""
    if _received is not None and not _thread.deferrals:
        _thread.raised = True
        raise Interrupted(_received)
    if time.monotonic() > _deadline and not _thread.deferrals:
        _thread.raised = True
        raise OutOfTime
