"""Runs a command, and kills the local processes that it started when it ends or the driver does."""

import contextlib
import math
import os
import signal
import subprocess
import time
import uuid
from collections.abc import Callable
from pathlib import Path

import psutil

from scalemark.driver import interrupts
from scalemark.driver.launch import together
from scalemark.system.lifetime import MARK, die_with_parent

_GRACE_SECONDS = 3
_STOP_SECONDS = 30  # for ranks that were asked to stop; a container is slow to remove


def supervise(
    command: list[str],
    environment: dict[str, str],
    log: Path,
    timeout: float,
    tick: Callable[[float], bool] = lambda elapsed: True,
    *,
    cwd: Path | None = None,
    ask_to_stop: Callable[[], Callable[[], bool]] | None = None,
    marked: bool = True,
) -> int | None:
    """The exit status, or None if we had to end it. Runs in cwd or the log's folder.

    tick(elapsed) is called about each second, and returns False to stop. ask_to_stop() is called before any signal is
    sent, and returns a function that tells whether the processes have stopped."""
    mark = uuid.uuid4().hex if marked else None
    process = None
    try:
        with interrupts.deferred(), log.open("ab") as output:
            process = subprocess.Popen(
                command,
                env={**environment, MARK: mark} if mark else environment,
                cwd=cwd or log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C comes to us alone
                # SIGTERM, so that a launcher can still end its ranks when we are killed.
                # Safe among threads, since it takes no lock.
                preexec_fn=lambda: die_with_parent(signal.SIGTERM),
            )
        started, ticked = time.monotonic(), -math.inf
        while process.poll() is None and (elapsed := time.monotonic() - started) <= timeout:
            interrupts.check()  # a signal raises by itself only on the main thread
            if elapsed >= ticked + together.poll_seconds():
                ticked = elapsed
                if not tick(elapsed):
                    break
            time.sleep(0.1)
        status = process.poll()
    finally:
        if process is not None:
            with interrupts.deferred():
                if ask_to_stop:
                    stopped, launcher = ask_to_stop(), process
                    _wait(lambda: launcher.poll() is not None or stopped(), _STOP_SECONDS)
                    _wait(lambda: launcher.poll() is not None, _GRACE_SECONDS)
                _end_all(mark, process)
    return status


def _end_all(mark: str | None, launcher: subprocess.Popen[bytes]) -> None:
    # SIGCONT, so that a stopped rank can act on SIGTERM and log its stack.
    for signals, seconds in [((signal.SIGTERM, signal.SIGCONT), _GRACE_SECONDS), ((signal.SIGKILL,), 30)]:
        survivors = _marked(mark) if mark else []
        for number in signals:
            with contextlib.suppress(OSError):
                os.killpg(launcher.pid, number)
            for process in survivors:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)
        # A dying rank holds its GPU's memory until it is gone, and the next run needs it.
        _wait(lambda: launcher.poll() is not None and not any(map(_alive, survivors)), seconds)  # noqa: B023


def _wait(done: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not done() and time.monotonic() < deadline:
        time.sleep(0.05)


def _marked(mark: str) -> list[psutil.Process]:
    """The processes with this mark in their environment. Unlike a process group, it covers ranks and orphans."""
    marked = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get(MARK) == mark:
                marked.append(process)
    return marked


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
