"""The nodes that a sweep may use: this machine, a scheduler's allocation, or the user's host list."""

import contextlib
import dataclasses
import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from scalemark.config.schema import Settings
from scalemark.driver import lifetime
from scalemark.driver.launch import connections, hosts, slurm
from scalemark.driver.launch.access import Access
from scalemark.errors import BadInput, ScalemarkError
from scalemark.files import typed_path
from scalemark.terminal import some


@dataclass(frozen=True)
class Allocation:
    kind: Literal["local", "slurm", "pbs", "hosts", "stream"]
    hosts: tuple[str, ...]
    slots: int | None = None  # ranks per node, if the user gave it
    tasks: int | None = None  # tasks per node, used only for CPU ranks: a GPU job often has 1 task for 8 GPUs
    gres: str | None = None  # what srun must ask for to get all of a node's granted GPUs
    access: Access | None = None  # for kind "stream"

    @property
    def shared(self) -> bool:
        """Whether the nodes see the driver's files and software."""
        return self.kind != "stream"

    @property
    def local(self) -> bool:
        return self.kind == "local"


def this_machine() -> Allocation:
    return Allocation("local", (socket.gethostname(),))


def find(settings: Settings) -> Allocation:
    kind = settings.launcher.allocation
    user_hosts = _user_hosts(settings.launcher.hosts, ssh=kind == "ssh")
    if kind == "local":
        return this_machine()
    slots = None if settings.launcher.per_node == "auto" else settings.launcher.per_node
    if user_hosts and not slots:
        slots = user_hosts.slots or (user_hosts.repeats if user_hosts.repeats > 1 else None)
    if kind in connections.LAUNCHERS:
        listed = user_hosts.names if user_hosts else ()
        opened = connections.to(settings, listed)
        wanted = tuple(dict.fromkeys(name.rpartition("@")[2] for name in listed))
        if unknown := [name for name in wanted if name not in opened.links]:
            has = some(list(opened.links))
            raise BadInput(f"launcher.hosts names {unknown[0]}, but this command holds {has}. Run it separately.")
        return Allocation("stream", wanted or tuple(opened.links), slots, access=opened.access)
    detect_scheduler = kind == "hosts" and not user_hosts
    if kind == "slurm" or (detect_scheduler and "SLURM_JOB_ID" in os.environ):
        allocation = _slurm(os.environ.get("SLURM_JOB_ID"))
    elif kind == "pbs" or (detect_scheduler and "PBS_NODEFILE" in os.environ):
        allocation = _pbs(os.environ.get("PBS_NODEFILE"))
    else:
        allocation = Allocation("hosts", user_hosts.names if user_hosts else (socket.gethostname(),))
        with contextlib.suppress(ScalemarkError):  # inside a Slurm job, mpirun reaches listed hosts through srun too
            allocation = dataclasses.replace(allocation, gres=_slurm(os.environ.get("SLURM_JOB_ID")).gres)
    names = allocation.hosts
    if user_hosts and allocation.kind != "hosts":
        if unknown := [name for name in user_hosts.names if not any(hosts.same(name, node) for node in names)]:
            raise BadInput(f"launcher.hosts names {unknown[0]}, which this job lacks. It has {some(names)}.")
        names = tuple(node for node in names if any(hosts.same(name, node) for name in user_hosts.names))
    if kind != "slurm":  # this host goes first, since Open MPI gives it rank 0 wherever it is in the list
        names = tuple(sorted(names, key=lambda name: not hosts.same(name, socket.gethostname())))
    return dataclasses.replace(allocation, hosts=names, slots=slots)


def _user_hosts(value: str | list[str] | None, *, ssh: bool) -> hosts.HostList | None:
    if value is None:
        return None
    if isinstance(value, str) and ("/" in value or typed_path(value).is_file()):
        return hosts.read(typed_path(value), "launcher.hosts", ssh=ssh)
    return hosts.parse(value if isinstance(value, str) else ",".join(value), "launcher.hosts", ssh=ssh)


@lifetime.cache
def _slurm(job: str | None) -> Allocation:
    if not job or not os.environ.get("SLURM_JOB_NODELIST"):
        raise ScalemarkError(
            "launcher=slurm runs inside an allocation, and there is none. "
            "Start one with salloc, or give the same settings to `scalemark submit`."
        )
    names = slurm.ask("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
    tasks = os.environ.get("SLURM_NTASKS_PER_NODE", "")
    gres = granted_gpus(slurm.ask("scontrol", "--details", "show", "job", job))  # salloc's variables do not always say
    return Allocation("slurm", tuple(names), tasks=int(tasks) if tasks.isdigit() else None, gres=gres)


def granted_gpus(details: str) -> str | None:
    """The --gres value that every node can satisfy, from `scontrol --details show job`. It omits the GPU type,
    because Slurm refuses a step that names a type which the job did not ask for."""
    lines = re.findall(r"^\s*Nodes=.*\bCPU_IDs=.*$", details, re.MULTILINE)
    grants = [re.findall(r"[=,]gpu(?::[^:(,\s]+|:\(null\))?:(\d+)", line) for line in lines]
    least = min((sum(map(int, grant)) for grant in grants), default=0)
    return f"gpu:{least}" if least else None


def _pbs(nodefile: str | None) -> Allocation:
    if not nodefile:
        raise ScalemarkError(
            "launcher=pbs runs inside a job, and PBS_NODEFILE is not set. "
            "Start one with `qsub -I`, or give the same settings to `scalemark submit`."
        )
    nodes = hosts.read(Path(nodefile), "PBS_NODEFILE")
    return Allocation("pbs", nodes.names, tasks=nodes.repeats)
