"""Runs a command so that nothing it starts outlives it, or us."""

from __future__ import annotations

import contextlib
import signal
import subprocess
import time
import uuid
from collections.abc import Callable
from pathlib import Path

import psutil

from scalemark.driver import interrupts
from scalemark.worker.lifetime import die_with_parent

_MARK = "SCALEMARK_LAUNCH"
_GRACE = 3


def supervise(
    command: list[str],
    environment: dict[str, str],
    log: Path,
    timeout: float,
    tick: Callable[[float], None] = lambda elapsed: None,
    cwd: Path | None = None,
) -> int | None:
    """The exit status, or None after the timeout. Runs in cwd or the log's folder, and calls tick each second."""
    mark = uuid.uuid4().hex
    process = None
    try:
        with interrupts.deferred(), log.open("ab") as output:
            process = subprocess.Popen(
                command,
                env={**environment, _MARK: mark},
                cwd=cwd or log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C comes to us alone
                # SIGTERM, so that a launcher can still end its ranks when we are killed.
                preexec_fn=lambda: die_with_parent(signal.SIGTERM),
            )
        started, ticks = time.monotonic(), 0
        while process.poll() is None:
            elapsed = time.monotonic() - started
            if elapsed > timeout:
                return None
            if elapsed >= ticks:
                ticks += 1
                tick(elapsed)
            time.sleep(0.2)
        return process.returncode
    finally:
        if process is not None:
            with interrupts.deferred():
                _end_all(mark, process)


def _end_all(mark: str, launcher: subprocess.Popen[bytes]) -> None:
    # SIGCONT, so that a stopped rank can act on SIGTERM and log where it stood.
    for signals, patience in [((signal.SIGTERM, signal.SIGCONT), _GRACE), ((signal.SIGKILL,), 30)]:
        survivors = _marked(mark)
        for number in signals:
            launcher.send_signal(number)
            for process in survivors:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)
        # A dying rank holds its GPU's memory until it is gone, and the next run needs it.
        deadline = time.monotonic() + patience
        while (launcher.poll() is None or any(map(_alive, survivors))) and time.monotonic() < deadline:
            time.sleep(0.05)


def _marked(mark: str) -> list[psutil.Process]:
    """By environment, which finds orphans too: torchrun gives each rank a session of its own."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get(_MARK) == mark:
                found.append(process)
    return found


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
