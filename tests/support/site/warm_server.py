"""A fork server for warm_python.py: `warm_server.py KIND LISTENING_DESCRIPTOR`."""

import atexit
import contextlib
import ctypes
import gc
import importlib
import io
import json
import os
import resource
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path

import warm_python

_IMPORTS = {
    # With compile_fx imported here, all ranks share one folder of precompiled headers.
    "torch": "torch._inductor.compile_fx torchvision torch.distributed.run torch.utils.flop_counter",
    "driver": """
        hydra jinja2 pandas psutil pydantic.main scipy.special
        matplotlib.backends.backend_agg matplotlib.backends.backend_svg
        mlflow mlflow.store.tracking.sqlalchemy_workspace_store alembic.config alembic.script sqlalchemy.dialects.sqlite
        scalemark.cli scalemark.config.compose scalemark.driver.sweep scalemark.analysis.report.command
    """,
}
_QUIET_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_DISABLE_AGENT_HINT": "true"}
_NAMESPACES = ("net", "uts", "ipc", "mnt")
_MALLOC_OPTIONS = {"MALLOC_TRIM_THRESHOLD_": -1, "MALLOC_MMAP_MAX_": -4}  # mallopt's numbers
_LIBC = ctypes.CDLL(None, use_errno=True)
_PIDFD_OPEN = 434  # the system call. conda's Python has no os.pidfd_open.


def accept(kind, listener):
    """Returns only in a fork, with the description of the process that it is to become."""
    ours, imported = warm_python.import_context(kind), False
    while 0 not in select.select([0, listener], [], [])[0]:
        with listener.accept()[0] as client:
            message, streams, *_ = socket.recv_fds(client, 2**20, 3)
            theirs, process = json.loads(message or b"[null, null]")
            if theirs == ours:
                if not imported:  # only now, since most test files start no process
                    _import(kind)
                    imported = True
                if not os.fork():
                    listener.close()
                    if not _enter_namespaces_of(process["pid"]):
                        os._exit(0)  # with no answer, the client runs its own code
                    # The agent kills a rank's whole group. What a driver leaves behind must stay to be seen.
                    _fork_and_watch(client, streams, os.kill if kind == "driver" else os.killpg)
                    return process
            for stream in streams:
                os.close(stream)
    os._exit(0)


def _import(kind):
    os.environ.update(_QUIET_MLFLOW)
    gc.disable()
    for name in _IMPORTS[kind].split():
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # nothing waits for the forks


def _enter_namespaces_of(pid):
    """Puts this process on the client's node of the test cluster. Returns whether it could."""
    try:
        theirs = [Path(f"/proc/{pid}/ns", kind) for kind in _NAMESPACES]
        others = [os.open(path, os.O_RDONLY) for path in theirs if not path.samefile(f"/proc/self/ns/{path.name}")]
    except OSError:
        return False
    entered = all(_LIBC.setns(namespace, 0) == 0 for namespace in others)
    for namespace in others:
        os.close(namespace)
    return entered


def _fork_and_watch(client, streams, kill):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not (pid := os.fork()):
        os.setsid()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        return
    with contextlib.suppress(OSError):
        client.send(b"%d" % pid)
    select.select([client, _LIBC.syscall(_PIDFD_OPEN, pid, 0)], [], [])  # for either to end
    with contextlib.suppress(OSError):
        kill(pid, signal.SIGKILL)
    with contextlib.suppress(OSError):
        client.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def become(process):
    """Takes on what a new process would have inherited, or read as it started."""
    os.environ.clear()
    os.environ.update(process["variables"])
    os.chdir(process["folder"])
    os.sched_setaffinity(0, process["cpus"])
    os.umask(process["umask"])
    for limit, values in process["limits"]:
        with contextlib.suppress(ValueError):  # above the server's hard limit
            resource.setrlimit(limit, values)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    for number in process["ignored"]:
        signal.signal(number, signal.SIG_IGN)
    for number, (name, options) in enumerate(zip(("stdin", "stdout", "stderr"), process["streams"], strict=True)):
        buffering = 0 if number and options["write_through"] else -1
        stream = io.TextIOWrapper(os.fdopen(number, "wb" if number else "rb", buffering, closefd=False), **options)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    sys.warm_parent = process["parent"]  # for sabotage.py, which kills the agent
    tempfile.tempdir = None
    time.tzset()
    for name, option in _MALLOC_OPTIONS.items():
        if name in os.environ:
            _LIBC.mallopt(option, min(int(os.environ[name]), 2**31 - 1))
    sys.modules["numpy"].random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
        if threads := os.environ.get("OMP_NUM_THREADS"):
            torch.set_num_threads(int(threads))


def run(line, path):
    """Ends as Python does, but without freeing the server's objects, which takes longer than most commands."""
    try:
        if line[0] == "-m":
            sys.argv, sys.path[:] = line[1:], [str(Path.cwd()), *path]
            runpy.run_module(line[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv, sys.path[:] = line, [str(Path(line[0]).parent), *path]
            runpy.run_path(line[0], run_name="__main__")
        status = 0
    except SystemExit as end:
        if not isinstance(status := end.code or 0, int):
            raise
    sys.stdout.flush()
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    request = accept(sys.argv[1], socket.socket(fileno=int(sys.argv[2])))
    become(request)
    run(request["line"], request["path"])
