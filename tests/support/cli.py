"""The product, run as a user runs it."""

import contextlib
import csv
import glob
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

SCALEMARK = [sys.executable, "-m", "scalemark"]
TINY = {"gpu": "cpu", "model": "squeezenet1_1", "image_size": 32, "warmup": 3, "steps": 3, "tracking": "offline"}
COLD_DRIVER = {"WARM_DRIVER": ""}
_EACH = 'for n in $(seq 0 $(($0 - 1))); do RANK=$n LOCAL_RANK=$n "$@" & done; wait'
_FORKED = f"launcher.command=[sh,-c,'{_EACH}','{{gpus}}']"


def scalemark(*arguments, cwd=None, env=None, prefix=()):
    """Runs a command to its end. The driver is a warm fork, unless env has COLD_DRIVER."""
    line = [*prefix, *SCALEMARK, *map(str, arguments)]
    options = {"cwd": cwd, "env": {"WARM_DRIVER": "yes", **os.environ, **(env or {})}, "text": True}
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
        try:
            output = process.communicate(timeout=500)
        except subprocess.TimeoutExpired:
            pytest.fail(f"No end in 500 s.\n{_stop(process)}", pytrace=False)
        finally:
            process.kill()
    done = subprocess.CompletedProcess(line, process.returncode, *output)
    done.text = done.stdout + done.stderr
    assert "Traceback" not in done.text, done.text
    return done


def _stop(process):
    """What was still running, and all that was printed. SIGTERM makes each rank log its stack."""
    family, lines = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)], []
    for member in reversed(family):
        with contextlib.suppress(psutil.Error):
            lines.append(f"{member.pid} {member.status()}: {' '.join(member.cmdline())[:200]}")
            if member.cmdline()[:3] == SCALEMARK:  # the driver, which passes it on
                member.terminate()
    try:
        return "\n".join([*lines, *process.communicate(timeout=90)])
    except subprocess.TimeoutExpired as timeout_error:
        return "\n".join(
            [*lines, *((text or b"").decode(errors="replace") for text in (timeout_error.stdout, timeout_error.stderr))]
        )


def tiny(store, *overrides):
    """The arguments of a small sweep."""
    keys = {override.partition("=")[0] for override in overrides}
    if "launcher" not in keys:  # a shell starts sooner than launcher=local's Python
        overrides = (_FORKED if "gpus" in keys else "launcher.command=[env,'RANK=0','LOCAL_RANK=0']", *overrides)
    return ["run", "-m", f"store={store}", *(f"{k}={v}" for k, v in TINY.items() if k not in keys), *overrides]


@contextlib.contextmanager
def started(*arguments, prefix=(), **options):
    """A running driver to watch or signal. It is a new Python."""
    line = [*prefix, *SCALEMARK, *map(str, arguments)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def records(store):
    loaded = [json.loads(path.read_bytes()) for path in Path(store).glob("records/*/result.json")]
    return sorted(loaded, key=lambda record: record["started"] or "")


def soak_periods(store, rank):
    """In the journal of a soak that is running. Path.glob would raise if an earlier run's folder went meanwhile."""
    journals = glob.glob(f"{store}/running/*/rank-{rank}.soak.json")  # noqa: PTH207
    return sum(len(json.loads(Path(path).read_bytes())["periods"]) for path in journals)


def codes(record):
    return [finding["code"] for finding in record["findings"]]


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def processes_of(folder):
    """Live processes whose command line names this folder."""
    return [p for p in psutil.process_iter(["cmdline"]) if any(str(folder) in word for word in p.info["cmdline"] or [])]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was not met in {seconds} s"
        time.sleep(0.1)
    return value


def free_port():
    with socket.socket() as trial:
        trial.bind(("127.0.0.1", 0))
        return trial.getsockname()[1]
