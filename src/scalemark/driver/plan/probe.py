"""Asks the worker what it has, in the target runtime on the first node.

For this machine's Pythons the answer is cached until the machine changes."""

import contextlib
import dataclasses
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from scalemark import terminal
from scalemark.config.schema import Settings
from scalemark.driver.launch import allocation, answers, failures, preflight, watch, zipapp
from scalemark.driver.launch.allocation import Allocation
from scalemark.driver.launch.command import Launch
from scalemark.driver.plan import own_model
from scalemark.errors import BadInput, ScalemarkError
from scalemark.files import cache_folder, digest, read_json_or_none, typed_path, write_json
from scalemark.protocol.llama import HUGGING_FACE, SHAPES
from scalemark.protocol.machine import Capacity, Gpu, ModelCost, ProbeAnswer, ProbeRequest, Versions
from scalemark.protocol.spec import Flat
from scalemark.store.records import Store
from scalemark.system import inventory
from scalemark.system.variables import VISIBLE_DEVICES

Model = tuple[str, int | None]  # name and image size

_AFFECT_DEVICES = ("CUDA_DEVICE_ORDER", "HSA_OVERRIDE_GFX_VERSION", "LD_LIBRARY_PATH")
_AFFECT_ALLOCATOR = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_MOST_PROBED = 3  # nodes. If so many fail, the settings are a likelier cause than the nodes.
_TIMEOUT = 600  # torch can take minutes to import from a cold network file system


@dataclass(frozen=True)
class Machine:
    """The first node that answers. The others are assumed to match, and nodes-differ reports when they do not."""

    host: str
    cpu: str
    usable_cores: int
    physical_cores: int
    memory: int | None  # available now
    cards: int  # NVIDIA cards that are there, whether or not the framework can use them
    driver: str | None
    gpus: list[Gpu]  # those that the framework sees
    gpu_problem: str | None
    software: Versions
    models: dict[str, ModelCost]  # by name@size
    missing: list[str] = field(default_factory=list)  # what the backend needs installed
    architectures: list[str] = field(default_factory=list)  # that torch has kernels for
    built_for_cuda: str | None = None  # torch's CUDA version
    built_for_rocm: str | None = None
    expandable_segments: bool | None = None  # None if the ranks' environment leaves it to the tuning
    amd: bool = False  # `cards` counts AMD Instinct cards, as there are no NVIDIA ones
    cpu_flags: list[str] = field(default_factory=list)
    indices: dict[str, int] = field(default_factory=dict)  # nvidia-smi's, by UUID
    mig: bool = False
    allocation: Allocation = field(default_factory=allocation.this_machine)
    assumptions: list[str] | None = None  # for a cluster that was not probed: see assumed.py

    @property
    def assumed(self) -> bool:
        return self.assumptions is not None


def probe(settings: Settings, models: list[Model], *, gpus: bool) -> Machine:
    models = [model for model in models if model[0] not in SHAPES]  # our Llamas' cost follows from their shapes
    changes: Flat = {"timeout": _TIMEOUT}
    if settings.backend.name == "external":  # none of our code runs in its runtime
        changes |= {"runtime.command": ["{python}"], "runtime.remove": []}
        changes |= {"runtime.image": None, "runtime.python": None}
    settings = settings.changed(changes)
    own = own_model.sources(settings, *(name for name, _ in models))
    mounts = dict.fromkeys(own.folders, False)
    launch = Launch("probe", settings, allocation.find(settings), gpus=gpus, mounts=mounts, carried=own.carried)
    if not launch.allocation.shared:  # such nodes were set up one by one, so the first says little about the rest
        preflight.require(launch, Store(typed_path(settings.store)))
    if not launch.allocation.local or settings.runtime.image or mounts:  # a custom model may have been edited
        return _asked_once(launch, models)

    host = inventory.capacity(with_gpus=gpus)
    path = cache_folder() / "probes" / f"{_fingerprint(settings, gpus, host)}.json"
    cached: ProbeAnswer | None = read_json_or_none(path)
    cached_models = cached["models"] if cached else {}
    missing = [(name, size) for name, size in models if f"{name}@{size}" not in cached_models]
    if cached and not missing:
        return Machine(**host, **cached)
    answer = _ask(launch, missing)[1]
    answer["models"] = cached_models | {f"{name}@{size}": ModelCost() for name, size in missing} | answer["models"]
    # The fingerprint would not show a GPU fault that was fixed, a change of MIG, or any change to AMD's cards.
    if not (host["cards"] and answer["gpu_problem"]) and not host["mig"] and not answer.get("built_for_rocm"):
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_json(path, answer)
    return Machine(**host, **answer)


def _asked_once(launch: Launch, models: list[Model]) -> Machine:
    machines: dict[str, Machine] = answers.to(launch)
    (first,) = launch.hosts
    known = machines[first].models if first in machines else {}
    missing = [(name, size) for name, size in models if f"{name}@{size}" not in known]
    if missing or first not in machines:
        machine = _first_to_answer(launch, missing)
        blank = {f"{name}@{size}": ModelCost() for name, size in missing}
        machines[first] = dataclasses.replace(machine, models=known | blank | machine.models)
    return dataclasses.replace(machines[first], allocation=launch.allocation)


def _first_to_answer(launch: Launch, models: list[Model]) -> Machine:
    """A dead first node must not keep the others from being tested."""
    nodes, errors = launch.allocation, list[ScalemarkError]()
    for number, name in enumerate(nodes.hosts[:_MOST_PROBED]):
        if errors:
            terminal.warn(f"Probing {name}, since {nodes.hosts[number - 1]} failed: {errors[-1]}")
        order = dataclasses.replace(nodes, hosts=nodes.hosts[number:] + nodes.hosts[:number])
        try:
            host, answer = _ask(dataclasses.replace(launch, allocation=order), models)
        except BadInput:
            raise
        except ScalemarkError as error:
            errors.append(error)
            continue
        for card in answer["gpus"] if number else []:  # they would be taken for the first node's
            card["uuid"] = None
        return Machine(**host, **answer, allocation=nodes)
    raise errors[0]


def _fingerprint(settings: Settings, gpus: bool, host: Capacity) -> str:
    python = settings.runtime.python or sys.executable
    program = Path(shutil.which(python) or python).absolute()
    # Installing or removing a package touches its folder on the path.
    folders = [Path(entry) for entry in sys.path if entry.endswith("-packages")]
    folders += [Path(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    folders += program.parent.parent.glob("lib/python*/site-packages")
    mtimes = {str(path): path.stat().st_mtime_ns for path in [*folders, *zipapp.sources()] if path.exists()}
    variables = [os.environ.get(name) for name in (*VISIBLE_DEVICES, *_AFFECT_DEVICES, *_AFFECT_ALLOCATOR)]
    machine = [host["host"], host["driver"], host["indices"]]
    return digest([machine, settings.backend.name, str(program), settings.runtime.command, gpus, mtimes, variables])


def _ask(launch: Launch, models: list[Model]) -> tuple[Capacity, ProbeAnswer]:
    settings, folders = launch.settings, list(launch.mounts)
    if configs := sum(name.startswith(HUGGING_FACE) for name, _ in models):
        terminal.warn(f"Counting the FLOPs and memory of {terminal.count(configs, 'model')}. It takes some seconds.")
    with _folder(launch) as temporary:
        folder = Path(temporary)
        request = ProbeRequest(backend=settings.backend.name, gpus=launch.gpus, models=models, model_folders=folders)
        write_json(folder / "request.json", request)
        watched = watch.start(launch, folder)
        host, answer = (read_json_or_none(folder / name) for name in ("host.json", "probe.json"))
        if answer:
            answer["software"]["image"] = watched.exits[0].get("image") if watched.exits else None
            return host, answer
        if launch.gpus and settings.runtime.image and host and host["cards"] == 0:
            # A container engine refuses its GPU options on a node that has no GPU.
            return _ask(dataclasses.replace(launch, gpus=False), models)
        failure = failures.explain(watched)
        if len(launch.allocation.hosts) > 1 and (watched.exits or failures.before_the_agent(watched)):
            preflight.require(launch, Store(typed_path(settings.store)))  # the node is up, and others may lack the same
        raise ScalemarkError(_explain(launch, failure))


def _explain(launch: Launch, failure: watch.Failure) -> str:
    settings = launch.settings
    cause = (launch.allocation.local and failure.output) or failure.cause
    if not failure.crashed:
        return f"{cause[0].upper()}{cause[1:]}. {failure.advice}".rstrip()
    image, python = settings.runtime.image, settings.runtime.python
    elsewhere = image or python or not launch.allocation.shared
    if "too old" in cause:
        advice = "Use a later one"
    elif "torch" in cause.lower():
        advice = "It needs torch and torchvision from the same release" + ("" if elsewhere else ": run `make setup`")
    else:
        advice = f"Run `{settings.backend.install}`" + (" there" if elsewhere else "")
    place = f"the image {image}" if image else python or (sys.executable if launch.allocation.shared else launch.python)
    return f"{settings.backend.name} does not start in {place} ({cause}). {advice}."


def _folder(launch: Launch) -> contextlib.AbstractContextManager[Path | str]:
    """A temporary folder. For a probe of another node it is in the store, since that node cannot see our /tmp."""
    if launch.allocation.local:
        return tempfile.TemporaryDirectory(prefix="scalemark-")
    return Store(typed_path(launch.settings.store)).workspace()
