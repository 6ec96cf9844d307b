"""The worker's or a tool's command line on this node: in this Python, in another, or in a container."""

from __future__ import annotations

import contextlib
import getpass
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path

from scalemark.errors import ScalemarkError, one_line
from scalemark.files import digest, interpreter
from scalemark.protocol.order import HOST_NAME, OUTPUT, ZIPAPP, AgentInput, write_private
from scalemark.system import amd, host, nvml
from scalemark.system.variables import is_for_ranks
from scalemark.templates import fill

# MPI variables to pass into a container, except paths to the host's MPI installation.
_MPI_VARIABLES = re.compile(r"(?!\w*_(PREFIX|HOME|ROOT|(LIB|DATA)?DIR)$)(OMPI|OPAL|PMIX?|HYDRA|MPI)_\w*")
# Shell that runs a tool, and kills its process group when stdin closes, which happens when the agent dies.
_EXEC_TOOL = '{ (read -r _ <&9; kill -KILL 0) >/dev/null 2>&1 & } 9<&0\nexec "$@" </dev/null\n'
_HASHED_BYTES = 2**20
# Variables whose value is a path that must be mounted in the container.
_READ_PATHS = ("NCCL_TOPO_FILE", "NCCL_GRAPH_FILE", "NCCL_CONF_FILE", "NCCL_TUNER_CONFIG_FILE", "TRITON_OVERRIDE_DIR")
_WRITTEN_FOLDERS = ["TRITON_CACHE_DIR", "TRITON_HOME", "TRITON_DUMP_DIR", "CUDA_CACHE_PATH", "CUDA_MPS_PIPE_DIRECTORY"]
_WRITTEN_FOLDERS += ["TORCH_HOME", "TORCH_EXTENSIONS_DIR", "PYTORCH_KERNEL_CACHE_PATH"]
_WRITTEN_FOLDERS += ["MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR"]


class Runtime:
    def __init__(self, inputs: AgentInput, folder: Path) -> None:
        self._inputs, self._folder, self._settings = inputs, folder, inputs.runtime
        self.in_container = self._settings["image"] is not None
        python = self._settings["python"]
        self._python = (python or "python3") if self.in_container else interpreter(python or sys.executable)
        self._values = {"image": self._settings["image"], "container": f"scalemark-{uuid.uuid4().hex[:12]}"}

    def worker(self, variables: Mapping[str, str], temporary: Path) -> list[str]:
        settings, scratch = self._settings, self._folder / "scratch"
        task = [self._inputs.action, str(self._folder)]
        if settings["python"] is None and not self.in_container:
            return [*fill(settings["command"], python=self._python), "-m", "scalemark.worker", *task]
        # Pass variables in a file: that works with any container engine, and can unset those that the image sets.
        file = scratch / f"variables-{variables['RANK']}.json"
        write_private(file, json.dumps(self._inner_variables(variables, temporary)))
        return [*self._prefix(self._python, variables, temporary), str(scratch / ZIPAPP), "enter", str(file), *task]

    def tool(self, variables: Mapping[str, str], temporary: Path) -> list[str]:
        """The runtime needs only a shell, which sets up the environment and never parses the tool's arguments."""
        scratch = self._folder / "scratch"
        inner = self._inner_variables(variables, temporary)
        (scratch / OUTPUT).mkdir(exist_ok=True)
        lines = [f"unset {n}" if value is None else f"export {n}={shlex.quote(value)}" for n, value in inner.items()]
        if "/" in (self._settings["python"] or "") and not (self.in_container or self._inputs.shared):
            lines.append(f'export PATH={shlex.quote(str(Path(self._python).parent))}:"$PATH"')
        if "SCALEMARK_CPUS" in inner:
            lines.append('taskset -pc "$SCALEMARK_CPUS" $$ >/dev/null')
        file = scratch / f"start-{variables['RANK']}.sh"
        write_private(file, "\n".join([*lines, f"cd {shlex.quote(str(scratch / OUTPUT))} || exit", _EXEC_TOOL]))
        values = {"python": self._python, "output": scratch / OUTPUT, "local_rank": variables["LOCAL_RANK"]}
        return [*self._prefix("sh", variables, temporary), str(file), *fill(self._inputs.tool or [], **values)]

    def _inner_variables(self, variables: Mapping[str, str], temporary: Path) -> dict[str, str | None]:
        removed: dict[str, str | None] = {name: None for name, value in self._inputs.variables.items() if value is None}
        return {**removed, **(self._container_variables(variables, temporary) if self.in_container else {})}

    def _prefix(self, program: str, variables: Mapping[str, str], temporary: Path) -> list[str]:
        inputs, settings = self._inputs, self._settings
        mounts = named_paths(variables) if self.in_container else {}
        mounts |= {**inputs.mounts, str(self._folder): True, str(temporary): True}
        rdma = settings["rdma_args"] if Path("/dev/infiniband").exists() else []
        return fill(
            settings["command"],
            python=program,
            user=f"{os.getuid()}:{os.getgid()}",
            groups=[f"--group-add={group}" for group in os.getgroups()],
            mounts=[_mount_option(path, writable) for path, writable in sorted(mounts.items())],
            devices=[*self._gpu_args(), *rdma] if inputs.gpus else [],
            args=settings["args"],
            **self._values,
        )

    def _gpu_args(self) -> list[str]:
        if not amd.drives_the_gpus():
            return self._settings["gpu_args"]
        own = amd.render_nodes() if self._settings["daemon"] else []  # other containers have the node's /dev
        return [*self._settings["amd_args"], *(f"--device={path}" for path in own)]

    def image_digest(self) -> str | None:
        """Identifies the image by its content, whatever its name."""
        image = self._settings["image"]
        if image is None:
            return None
        if not self._settings["identify"]:
            return _file_digest(Path(image))
        line = fill(self._settings["identify"], **self._values)
        done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise ScalemarkError(
                f"{line[0]} cannot find the image {image} ({one_line(done.stderr, 200)}). Pull it on every node first"
            )
        return done.stdout.strip().removeprefix("sha256:")[:16]

    def remove_container(self) -> None:
        """Removes the container, which can keep running after its engine's client process dies."""
        if self._settings["remove"]:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                line = fill(self._settings["remove"], **self._values)
                subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, timeout=30)

    def _container_variables(self, variables: Mapping[str, str], temporary: Path) -> dict[str, str]:
        inner = {name: value for name, value in variables.items() if is_for_ranks(name)}
        if self._inputs.mpi:
            inner["PMIX_MCA_gds"] = "hash"  # PMIx's other data stores need mpirun's folder, which is not mounted
            inner |= {name: value for name, value in variables.items() if _MPI_VARIABLES.fullmatch(name)}
        inner |= {name: variables[name] for name in [HOST_NAME, *self._settings["variables"]] if name in variables}
        inner |= {"HOME": str(temporary), "TMPDIR": str(temporary), "PYTHONNOUSERSITE": "1", "SCALEMARK_LIFELINE": "1"}
        with contextlib.suppress(KeyError, OSError):  # torch needs a user name, and the image has none for our uid
            inner["USER"] = getpass.getuser()
        if self._settings["daemon"]:  # its containers run outside the job's cgroup
            inner["SCALEMARK_CPUS"] = host.cpu_ranges(host.allowed_cpus())
            if self._inputs.gpus and (nvidia := nvml.inventory())["driver"]:  # a job that was given no GPU gets none
                cards = [card["uuid"] for card in nvidia["gpus"]]
                inner["CUDA_VISIBLE_DEVICES"] = by_uuid(variables.get("CUDA_VISIBLE_DEVICES"), cards)
        return inner


def named_paths(variables: Mapping[str, str]) -> dict[str, bool]:
    """The mounts that these variables need on this node, and whether each is written to."""
    mounts = {}
    for name in [*_READ_PATHS, *_WRITTEN_FOLDERS]:
        path = Path(variables.get(name, ""))
        written = name in _WRITTEN_FOLDERS
        if path.is_absolute():
            with contextlib.suppress(OSError):  # the library will report what it cannot open
                if written:
                    path.mkdir(parents=True, exist_ok=True)
                if path.exists():
                    mounts[str(path)] = written
    return mounts


def by_uuid(visible: str | None, cards: list[str | None]) -> str:
    """CUDA_VISIBLE_DEVICES as UUIDs. A job numbers its own GPUs from 0, but a daemon's container sees all GPUs."""
    words = map(str, range(len(cards))) if visible is None else visible.split(",")
    return ",".join((cards[int(w)] or "lost") if w.isdigit() and int(w) < len(cards) else w for w in words)


def _mount_option(path: str, writable: bool) -> str:
    """Docker, Podman and Apptainer all read this as CSV, so a path may hold commas and colons."""
    fields = ['"{}={}"'.format(key, path.replace('"', '""')) for key in ("source", "destination")]
    return "--mount=" + ",".join(["type=bind", *fields]) + ("" if writable else ",ro")


def _file_digest(image: Path) -> str:
    """A SIF's first megabyte has its id, build time and table of contents. Hashing all of it would take a minute."""
    if not image.exists():
        raise ScalemarkError(f"The image {image} is not on this node. Put it where every node can read it")
    if image.is_dir():
        return f"folder-{digest([str(image), image.stat().st_mtime_ns])}"
    with image.open("rb") as file:
        start = file.read(_HASHED_BYTES)
        file.seek(max(0, image.stat().st_size - _HASHED_BYTES))
        return hashlib.sha256(start + file.read()).hexdigest()[:16]
