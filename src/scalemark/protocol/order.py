"""The driver's instructions to the agents (order.json), and the names of the other files that they share."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict

from scalemark.files import read_json

# In a run's scratch folder, which is not kept.
ORDER, ZIPAPP, STOP, RENDEZVOUS = "order.json", "scalemark.pyz", "stop", "rendezvous.json"
OUTPUT = "output"  # an external tool's working directory
# Folders of a node that shares no files with the driver. In the driver's JSON files, the node puts its own paths.
NODE_HOME, NODE_CACHE, CARRIED = (Path("/scalemark-node", name) for name in ("home", "cache", "carried"))
# Variables on such a node.
HOST_NAME = "SCALEMARK_HOST"  # the launcher's name for it
IMAGE_ID = "SCALEMARK_IMAGE_ID"  # of the image that the launcher has entered
LEASE = "SCALEMARK_LEASE"  # a file to touch whenever the driver is heard
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# Variables that tune a framework or its network. Containers get only these, and other nodes get them from the driver.
TUNING_VARIABLES = re.compile(
    r"(NCCL|GLOO|UCX|FI|OFI|RDMAV|TORCH|PYTORCH|TRITON|DALI|CUBLAS|CUDNN|OMP|MKL|KMP|ONEDNN|DNNL|ATEN|MALLOC)_\w*"
    r"|(TF|XLA|ORT|MXNET|HOROVOD)_\w*|NVIDIA_TF32_OVERRIDE"
    r"|TORCH(INDUCTOR|DYNAMO|ELASTIC)_\w*|GLIBC_TUNABLES|PYTHONUNBUFFERED|MASTER_(ADDR|PORT)|(LOCAL_)?RANK|WORLD_SIZE"
    r"|CUDA_(?!HOME|PATH|ROOT|VERSION)\w*"
    r"|(MIOPEN|RCCL|HIPBLASLT|ROCBLAS|TENSILE)_\w*|HSA_(?!PATH)\w*|GPU_MAX_HW_QUEUES"
    r"|(HIP|ROCR)_VISIBLE_DEVICES|HIP_(FORCE_DEV_KERNARG|LAUNCH_BLOCKING)"
)
Action = Literal["run", "probe", "preflight", "reach", "health", "files", "generate", "hook"]  # the zipapp's command
# Each node answers for itself, whatever becomes of the others.
SURVEYS: tuple[Action, ...] = ("preflight", "reach", "health", "files", "generate")


class LauncherOptions(TypedDict):
    """The launcher.* settings that the agent reads."""

    allocation: str
    rank: list[str]  # the variables that may hold the rank
    local_rank: list[str]
    address: str
    interface: str
    patience: float


class RuntimeOptions(TypedDict):
    """The runtime.* settings that the agent reads."""

    image: str | None
    python: str | None
    command: list[str]
    args: list[str]
    gpu_args: list[str]
    amd_args: list[str]
    rdma_args: list[str]
    identify: list[str]
    remove: list[str]
    variables: list[str]
    daemon: bool


class KeeperOptions(TypedDict):
    host: str  # as the launcher knows it
    marker: str  # of the frames, in hex
    beat: float  # seconds between its heartbeats
    lease: float  # seconds for which it waits for the driver


@dataclass(frozen=True)
class AgentInput:
    action: Action
    ranks: int
    hosts: list[str]  # as the launcher knows them
    launcher: LauncherOptions
    runtime: RuntimeOptions
    variables: dict[str, str | None]  # for every rank; None removes one
    own_gpus: dict[str, dict[str, str]]  # by host: variables that list GPUs, where they are valid on that host only
    mounts: dict[str, bool]  # paths that a container needs, and whether each is writable
    gpus: bool
    tool: list[str] | None  # an external tool's command, to run in place of the worker
    mpi: bool  # the rank joins the launcher's MPI
    checkpoints: str | None = None  # a folder of this run's own, to remove when the rank has ended
    shared: bool = True  # the node sees the driver's files

    @property
    def interval(self) -> float:
        """Seconds between heartbeats, chosen so that a shared file system gets at most about 60 writes a second."""
        return max(0.5, self.ranks / 32)

    def write(self, folder: Path) -> None:
        write_private(folder / "scratch" / ORDER, json.dumps(dataclasses.asdict(self)))

    @classmethod
    def read(cls, folder: Path) -> AgentInput:
        return cls(**read_json(folder / "scratch" / ORDER))


def write_private(path: Path, text: str) -> None:
    """Readable only by its owner, since variables may hold secrets."""
    with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)


def names_in(folder: Path) -> set[str]:
    """Listing a folder clears an NFS client's negative lookup cache, which can hide a new file for a minute."""
    with contextlib.suppress(FileNotFoundError):
        return {path.name for path in folder.iterdir()}
    return set()
