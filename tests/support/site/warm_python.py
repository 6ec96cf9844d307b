"""The client of the fork servers in warm_server.py, which have imported the libraries that take seconds to import.

A new driver, rank or torchrun hands its command line, variables, limits and standard streams to a server, which runs
the same code in a fork. The process that was started passes on signals, and ends as the fork does. It runs the code
itself if it differs from the server in a way that could matter to the imports. Forks share a hash seed.
Tests of which processes exist use the `cold` fixture.

| Variable        | Holds                                                            |
|-----------------|------------------------------------------------------------------|
| WARM_PYTHON     | The folder of the servers' sockets                               |
| WARM_PYTHON_FOR | The Python that they serve. Without it, everything starts cold.  |
| WARM_DRIVER     | Any text, if drivers are served too                              |
"""

import contextlib
import importlib.util
import json
import os
import re
import resource
import signal
import socket
import sys
from pathlib import Path

_PROGRAMS = {
    "torch": r"-m (scalemark\.worker|torch\.distributed\.run|support\.\w+) "
    r"|\S*/(sabotage|misrouting|broken_link)\.py ",
    "driver": r"-m scalemark ",
}
_READ_BY_PYTHON = r"LD_\w+|PYTHON(?!PATH|UNBUFFERED|IOENCODING)\w+"
_READ_AT_IMPORT = {
    "torch": rf"{_READ_BY_PYTHON}|CUDA_SIM|CC|CXX|(G?OMP|MKL)_(?!NUM_THREADS)\w+|(ATEN|PYTORCH|TRITON)_\w+"
    r"|TORCH(?!ELASTIC|_NCCL|INDUCTOR_CACHE_DIR|_HOME)\w+",
    "driver": rf"{_READ_BY_PYTHON}|HOME|(XDG_|MPL|MATPLOTLIB)\w+",
}
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]


def import_context(kind):
    """What must match the server's, for its imports to serve."""
    variables = {name: value for name, value in os.environ.items() if re.fullmatch(_READ_AT_IMPORT[kind], name)}
    folders = variables.pop("LD_LIBRARY_PATH", "").split(":")
    libraries = [folder for folder in folders if folder and not folder.startswith("/usr/lib")]  # mpirun adds those
    rights = re.findall(r"^(?:Uid|Gid|CapEff):.*", Path("/proc/self/status").read_text(), re.MULTILINE)
    users = Path("/proc/self/ns/user").stat().st_ino
    source = importlib.util.find_spec("scalemark") if kind == "driver" else None
    return [variables, libraries, rights, users, source and source.origin, sys.getfilesystemencoding()]


def hand_over(programs=_PROGRAMS):
    """Returns if this process must run its own code."""
    kind = next((kind for kind, pattern in programs.items() if re.match(pattern, " ".join(_line()))), None)
    if not kind or (kind == "driver" and not os.environ.get("WARM_DRIVER")):
        return
    if not (sys.stdin and sys.stdout and sys.stderr):
        return
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        if server.connect_ex(f"{os.environ['WARM_PYTHON']}/{kind}"):
            return
        socket.send_fds(server, [json.dumps([import_context(kind), _this_process()]).encode()], [0, 1, 2])
        if not (pid := int(server.recv(16) or 0)):
            return
        for number in _SIGNALS:
            signal.signal(number, lambda number, _: os.kill(pid, number))
        status = int(server.recv(16) or -signal.SIGKILL)
    if status < 0:
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def _line():
    """Python's arguments, without the -u that torchrun adds: the streams' options say the same."""
    return sys.orig_argv[2:] if sys.orig_argv[1:2] == ["-u"] else sys.orig_argv[1:]


def _this_process():
    os.umask(umask := os.umask(0))
    options = ("encoding", "errors", "line_buffering", "write_through")
    return {
        "pid": os.getpid(),
        "parent": os.getppid(),
        "line": _line(),
        "variables": dict(os.environ),
        "path": sys.path,
        "folder": str(Path.cwd()),
        "cpus": list(os.sched_getaffinity(0)),
        "umask": umask,
        "limits": [(limit, resource.getrlimit(limit)) for limit in _LIMITS],
        "ignored": [number for number in _SIGNALS if signal.getsignal(number) is signal.SIG_IGN],
        "streams": [{name: getattr(each, name) for name in options} for each in (sys.stdin, sys.stdout, sys.stderr)],
    }


@contextlib.contextmanager
def serving(variables=()):
    """Starts servers that have these variables, and gives the variables that lead to them."""
    import subprocess
    import tempfile

    with contextlib.ExitStack() as stack:
        # A folder, since an abstract socket cannot be reached from a node of the test cluster.
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="warm-"))
        path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
        variables = {"PYTHONPATH": path, **dict(variables), "WARM_PYTHON": folder, "WARM_PYTHON_FOR": sys.executable}
        for kind in _PROGRAMS:
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
                listener.bind(f"{folder}/{kind}")
                listener.listen(64)
                line = [sys.executable, Path(__file__).with_name("warm_server.py"), kind, str(listener.fileno())]
                options = {"env": os.environ | variables, "stdin": subprocess.PIPE, "pass_fds": [listener.fileno()]}
                stack.enter_context(subprocess.Popen(line, **options))  # it ends when its input does
        yield variables
