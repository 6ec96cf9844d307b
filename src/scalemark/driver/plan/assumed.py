"""The cluster that a plan assumes on a login node or a laptop, where there is no GPU or allocation to probe."""

import contextlib
import contextvars
import os
from collections.abc import Iterator

from scalemark.config.compose import compose
from scalemark.config.profile import Profile
from scalemark.config.schema import Settings
from scalemark.driver.launch import allocation, node_files
from scalemark.driver.launch.allocation import Allocation
from scalemark.driver.plan import models
from scalemark.driver.plan.probe import Machine, probe
from scalemark.driver.plan.sizing import GB
from scalemark.errors import BadInput, ScalemarkError
from scalemark.protocol.llama import HUGGING_FACE
from scalemark.protocol.machine import ModelCost, Versions
from scalemark.protocol.model_args import split_call
from scalemark.terminal import count

_GPUS_PER_NODE, _CORES_PER_GPU = 8, 8
_for_job = contextvars.ContextVar("for_job", default=False)


@contextlib.contextmanager
def for_job() -> Iterator[None]:
    """Inside this block, plan for the job to be submitted, and ignore this machine and any current allocation."""
    token = _for_job.set(True)
    try:
        yield
    finally:
        _for_job.reset(token)


def applies(settings: Settings) -> bool:
    in_job = {"slurm": "SLURM_JOB_NODELIST" in os.environ, "pbs": "PBS_NODEFILE" in os.environ, "kubernetes": False}
    return _for_job.get() or (settings.dry_run and not in_job.get(settings.launcher.allocation, True))


def lacks_its_card(settings: Settings, found: Machine) -> bool:
    """Whether it is a dry run for a named card, on a machine that has no GPU."""
    named = settings.dry_run and settings.gpu.name not in ("auto", "cpu")
    return named and found.allocation.local and not found.gpus and not found.cards


def card_memory(profile: Profile) -> float | None:
    """In bytes. A job is never refused on this guess, since it finds its own cards."""
    return profile.memory_gb * GB if profile.memory_gb and not _for_job.get() else None


def machine(points: list[Settings], default_nodes: int, laptop: Machine | None = None) -> Machine:
    """The smallest cluster that fits every point. They share a launcher, runtime and backend.

    laptop is this machine, if it has been probed and the ranks will run elsewhere."""
    first, notes = points[0], []
    listed = None
    if first.launcher.hosts and not _for_job.get():  # a job is sized by gpus and nodes alone
        listed = allocation.find(first.changed({"launcher.allocation": "hosts"}))
    per_node = first.launcher.per_node if isinstance(first.launcher.per_node, int) else None
    per_pod = first.launcher.gpu_count if isinstance(first.launcher.gpu_count, int) else None
    per_node = per_node or (listed and listed.slots) or per_pod or first.site.gpus_per_node
    if not per_node:
        stated = [p.gpus // p.nodes for p in points if isinstance(p.gpus, int) and isinstance(p.nodes, int)]
        per_node = max(stated) if len(stated) == len(points) else max([_GPUS_PER_NODE, *stated])
        notes.append(f"a node has {count(per_node, 'GPU')}; site.gpus_per_node=N changes that")
    if first.launcher.allocation == "local" and _for_job.get():
        hosts: tuple[str, ...] = ("node1",)
    elif listed:
        hosts = listed.hosts
    else:
        nodes = max(point.nodes_needed(per_node) or default_nodes for point in points)
        hosts = tuple(f"node{number}" for number in range(1, nodes + 1))
        if not all(point.nodes_needed(per_node) for point in points):
            if _for_job.get() and default_nodes > 1:
                raise BadInput("The job's nodes cannot be counted. Add nodes=N: how many to test.")
            notes.append(f"the job has {count(nodes, 'node')}; nodes=N changes that")
    sized = [point.gpu for point in points if card_memory(point.gpu)]
    if sized:
        sizes = ", and ".join(dict.fromkeys(f"each {gpu.name} has {gpu.memory_gb:g} GB" for gpu in sized))
        notes.append(f"{sizes}; gpu.memory_gb=N changes that")
    if any(point.gpu.name != "cpu" and point.gpu not in sized for point in points):
        card = "tensor cores and " if first.gpu.name == "auto" else ""
        notes.append(f"the GPUs have {card}memory for the batch shown; the job resolves auto settings on its own cards")
    threads = max(point.threads if isinstance(point.threads, int) else 1 for point in points)
    cores = per_node * max(threads, first.site.cpus_per_gpu or _CORES_PER_GPU)
    if not first.site.cpus_per_gpu and any(point.data.name != "synthetic" for point in points):
        notes.append(f"a node has {cores} cores for its loaders; site.cpus_per_gpu=N changes that")
    if node_files.out_of_reach(first) and any(point.data.root and point.data.name != "synthetic" for point in points):
        notes.append("data.root on the nodes is as large as ImageNet")
    if laptop:
        software, costs = laptop.software | {"torchao": laptop.software.get("torchao") or "assumed"}, laptop.models
    else:
        software, costs = _from_login_node(points)
    if first.runtime.name != "host" or not (costs or "torch" in software):
        notes.append("the nodes have the framework and the model, which was not checked")
    return Machine(
        host=hosts[0],
        cpu="assumed",
        usable_cores=cores,
        physical_cores=cores,
        memory=None,
        cards=per_node,
        driver=None,
        gpus=[],
        gpu_problem=None,
        software=software,
        models=costs,
        built_for_cuda="assumed",
        allocation=Allocation("hosts", hosts, slots=per_node),
        assumptions=notes,
    )


def _from_login_node(points: list[Settings]) -> tuple[Versions, dict[str, ModelCost]]:
    """The software and the models' costs, as far as the driver's own Python can tell."""
    first, keys = points[0], list(dict.fromkeys(map(models.key, points)))
    software: Versions = {"dali": "assumed", "torchao": "assumed"}
    with contextlib.suppress(ScalemarkError):  # a login node may be unable to start the framework
        if first.runtime.name == "host":
            here = probe(first.changed({"launcher.allocation": "local"}), keys, gpus=False)
            return here.software, here.models
        if standard := [key for key in keys if _same_in_any_runtime(key[0])]:
            return software, probe(compose([]).first, standard, gpus=False).models
    return software, {}


def _same_in_any_runtime(call: str) -> bool:
    return call.startswith(HUGGING_FACE) or split_call(call)[0] in models.profiles()
