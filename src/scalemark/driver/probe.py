"""Asks the worker, in the target runtime, what it has. The answer is cached until the machine changes."""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scalemark.driver import command
from scalemark.driver.processes import supervise
from scalemark.errors import ScalemarkError, one_line
from scalemark.files import cache_folder, digest, read_json, read_json_or_none, write_json
from scalemark.worker import host, inventory, nvml

_TIMEOUT = 600  # torch can take minutes to import from a cold network file system


@dataclass(frozen=True)
class Machine:
    host: str
    cpu: str
    usable_cores: int
    physical_cores: int
    memory: int | None  # available now
    cards: int  # NVIDIA cards that are there, whether or not the framework can use them
    driver: str | None
    gpus: list[dict[str, Any]]  # those that the framework sees
    gpu_problem: str | None
    architectures: list[str]
    built_for_cuda: str | None
    software: dict[str, Any]
    model_names: list[str]
    models: dict[str, dict[str, Any]]

    def model(self, name: str, size: int | None) -> dict[str, Any]:
        return self.models[f"{name}@{size}"]


def probe(backend: str, runtime: list[str], models: list[tuple[str, int | None]], *, gpus: bool) -> Machine:
    cards = nvml.inventory() if gpus else {"driver": None, "gpus": []}
    present = max(len(cards["gpus"]), inventory.cards_on_bus()) if gpus else 0
    path = cache_folder() / "probes" / f"{_fingerprint(backend, runtime, gpus, cards)}.json"
    known = read_json_or_none(path)
    missing = [
        (name, size)
        for name, size in models
        if not known or (name in known["model_names"] and f"{name}@{size}" not in known["models"])
    ]
    if missing or not known:
        answer = _ask(runtime, {"backend": backend, "gpus": gpus, "models": missing})
        known = {**answer, "models": {**(known["models"] if known else {}), **answer["models"]}}
        # A fault may be mended, and MIG slices cut anew, with no change that the fingerprint would show.
        if not (present and known["gpu_problem"]) and not any(card["mig"] for card in cards["gpus"]):
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                write_json(path, known)
    return Machine(
        host=socket.gethostname(),
        cpu=inventory.cpu_model(),
        usable_cores=host.usable_cores(),
        physical_cores=host.physical_cores(),
        memory=host.available_memory(),
        cards=present,
        driver=cards["driver"],
        **known,
    )


def _fingerprint(backend: str, runtime: list[str], gpus: bool, cards: dict[str, Any]) -> str:
    program = Path(shutil.which(command.fill(runtime)[0]) or sys.executable)
    # Installing or removing a package touches its folder on the path.
    folders = [Path(entry) for entry in sys.path if entry.endswith("-packages")]
    folders += [Path(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    folders += program.parents[1].glob("lib/python*/site-packages")
    sources = (Path(__file__).parents[1] / "worker" / backend).glob("*.py")
    changed = {str(path): path.stat().st_mtime_ns for path in [*folders, *sources] if path.exists()}
    variables = [os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "LD_LIBRARY_PATH")]
    uuids = [card["uuid"] for card in cards["gpus"]]
    return digest([socket.gethostname(), str(program), runtime, gpus, changed, variables, cards["driver"], uuids])


def _ask(runtime: list[str], request: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="scalemark-") as name:
        folder = Path(name)
        write_json(folder / "request.json", request, durable=False)
        line = command.worker(runtime, "probe", folder)
        try:
            status = supervise(line, command.base_environment(), folder / "log", _TIMEOUT)
        except OSError as error:
            raise ScalemarkError(f"Cannot start {line[0]}: {error.strerror}. Check runtime.command.") from None
        if status != 0 or not (folder / "probe.json").exists():
            lines = (host.read(folder / "log") or f"exit status {status}").splitlines()
            cause = f"no answer in {_TIMEOUT} s" if status is None else one_line(lines[-1], 200)
            raise ScalemarkError(
                f"{request['backend']} does not start in {line[0]} ({cause}). "
                "Run `make setup`, or install torch and torchvision from the same release."
            )
        answer: dict[str, Any] = read_json(folder / "probe.json")
        return answer
