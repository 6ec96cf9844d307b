"""Serves the MLflow UI for a store, on the loopback interface."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from scalemark import terminal
from scalemark.errors import BadInput, ScalemarkError, one_line
from scalemark.store import database, tracking, view
from scalemark.store.records import Store
from scalemark.store.sync import Tracker
from scalemark.system.lifetime import die_with_parent

_HOST = "127.0.0.1"
_FIRST_PORT = 5000


def serve(store: Store, port: int | None, prepare: Callable[[Tracker], None]) -> None:
    """Runs until interrupted. prepare is called once MLflow has every record, before the server starts."""
    port = _free_port(port)
    if tracking.remote_uri():
        terminal.say(f"Showing {store.path}. The server in MLFLOW_TRACKING_URI has a UI of its own.")
    with (
        tracking.for_ui(store) as tracker,
        tempfile.TemporaryDirectory(prefix="scalemark-") as folder,
    ):
        prepare(tracker)
        experiments = [ids.experiment for ids in tracker.active_runs().values()]
        page = view.page(tracker.client, experiments[-1]) if experiments else "/"
        environment = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
        environment |= {**database.NO_TELEMETRY, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        argv = [sys.executable, "-m", "mlflow", "server", "--host", _HOST, "--port", str(port), "--workers", "1"]
        argv += ["--backend-store-uri", tracker.client.tracking_uri, "--no-serve-artifacts"]
        argv += ["--default-artifact-root", str(tracker.artifacts)]
        log = Path(folder) / "log"
        with log.open("wb") as output:
            server = subprocess.Popen(
                argv,
                env=environment,
                cwd=folder,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=lambda: die_with_parent(signal.SIGTERM),
            )
        try:
            while server.poll() is None and not _listening(port):
                time.sleep(0.2)
            if server.poll() is None:
                terminal.say(f"MLflow UI: http://{_HOST}:{port}{page}  (Ctrl-C stops it)")
                terminal.say(f"From another machine: ssh -L {port}:{_HOST}:{port} {socket.gethostname()}")
            server.wait()
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGTERM)
                server.wait()
        last = (log.read_text(errors="replace").strip().splitlines() or ["no message"])[-1]
        raise ScalemarkError(f"The MLflow server stopped: {one_line(last)}. The UI needs the full mlflow package.")


def _free_port(requested: int | None) -> int:
    if requested is not None and not 0 < requested < 65536:
        raise BadInput(f"--port {requested} is not a port. Use one from 1024 to 65535.")
    for port in [requested] if requested else range(_FIRST_PORT, _FIRST_PORT + 100):
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((_HOST, port))
                return port
            except OSError:
                continue
    raise BadInput(f"Port {requested or _FIRST_PORT} is taken or not allowed. Choose another with --port.")


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0
