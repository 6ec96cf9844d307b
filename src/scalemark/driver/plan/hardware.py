"""Which devices a point gets on this machine, or why it gets none."""

import dataclasses
import math
import os
import re
from dataclasses import dataclass, field

from scalemark.config.profile import Profile
from scalemark.config.schema import Settings
from scalemark.driver.plan import rocm
from scalemark.driver.plan.probe import Machine
from scalemark.errors import ScalemarkError
from scalemark.protocol.machine import Gpu
from scalemark.protocol.spec import Precision
from scalemark.system.variables import device_lists
from scalemark.terminal import count

_OLDEST_DRIVER = {"12": 525, "13": 580}  # by CUDA major version


@dataclass(frozen=True)
class Placement:
    profile: Profile
    name: str | None  # the record's spec.gpu
    device: str | None  # the record's system.device
    precisions: list[Precision]
    devices: tuple[int, ...] | None = None
    cards: list[Gpu] = field(default_factory=list)
    skip: str | None = None
    nodes: int = 1


def on_cpu(settings: Settings, machine: Machine) -> bool:
    return settings.gpu.name == "cpu" or (settings.gpu.name == "auto" and not machine.gpus and not machine.cards)


def capacity(settings: Settings, machine: Machine) -> int:
    """The most ranks that fit on one node."""
    allocation = machine.allocation
    if on_cpu(settings, machine):
        return allocation.slots or allocation.tasks or machine.physical_cores
    gpus = len(settings.devices or (range(machine.cards) if machine.assumed else _gpus(machine)))
    return max(1, min(gpus, allocation.slots or gpus))


def node_count(settings: Settings, gpus: int, machine: Machine) -> int:
    """The nodes that the ranks need. CPU ranks oversubscribe the available nodes."""
    if settings.nodes != "auto":
        return settings.nodes
    needed = math.ceil(gpus / capacity(settings, machine))
    capped = machine.allocation.local or on_cpu(settings, machine)
    return min(needed, len(machine.allocation.hosts)) if capped else needed


def fitting_counts(settings: Settings, machine: Machine) -> list[int]:
    """gpus=fit: the powers of two up to the number of GPUs, and that number. gpus=all: the largest of them."""
    allocation = machine.allocation
    per_node = capacity(settings, machine)
    if on_cpu(settings, machine) and not (allocation.slots or allocation.tasks):
        per_node = min(2, machine.usable_cores)
    if settings.nodes == "auto":  # fill one node, then add whole nodes
        nodes = len(allocation.hosts)
        counts = _powers_of_two(per_node) | {per_node * n for n in {*_powers_of_two(nodes), nodes}}
    else:
        counts = {settings.nodes * n for n in {*_powers_of_two(per_node), per_node}}
    fitting = [n for n in sorted(counts) if (settings.global_batch or 0) % (n * settings.accumulate) == 0]
    return fitting if settings.gpus == "fit" else fitting[-1:]


def _powers_of_two(limit: int) -> set[int]:
    return {2**power for power in range(limit.bit_length())}


def place(settings: Settings, gpus: int, machine: Machine, profiles: list[Profile]) -> Placement:
    nodes = node_count(settings, gpus, machine)
    placement = _on_each_node(settings, math.ceil(gpus / nodes), machine, profiles)
    launcher, allocation, skip = settings.launcher.name, machine.allocation, None
    if nodes > 1 and allocation.local:
        skip = f"launcher={launcher} runs on one machine, and nodes={nodes}. Use launcher=slurm, pbs or mpi."
    elif nodes > len(allocation.hosts):
        ranks = count(capacity(settings, machine), "rank")
        skip = f"it needs {nodes} nodes, and this sweep has {len(allocation.hosts)} of {ranks} each."
    elif gpus % nodes:
        skip = f"{gpus} ranks do not divide among {nodes} nodes. Use a multiple of {nodes}, or give nodes."
    return dataclasses.replace(placement, nodes=nodes, skip=placement.skip or skip)


def _gpus(machine: Machine) -> list[Gpu]:
    """If a launcher shows each task only its own GPU, launcher.per_node says how many a node has."""
    return machine.gpus * (machine.allocation.slots or 1) if len(machine.gpus) == 1 < machine.cards else machine.gpus


def _on_each_node(settings: Settings, gpus: int, machine: Machine, profiles: list[Profile]) -> Placement:
    requested, visible = settings.gpu, _gpus(machine)
    place = "this machine" if machine.allocation.local else machine.host
    if on_cpu(settings, machine):
        cpu_profile = next(profile for profile in profiles if profile.name == "cpu")
        profile = requested if requested.name == "cpu" else _with_changes(requested, cpu_profile, profiles)
        groups = tuple(settings.devices[:gpus]) if settings.devices else None  # of cores
        too_few = f"devices lists only {count(len(groups), 'device')}." if groups and len(groups) < gpus else None
        device = None if machine.assumed else f"CPU ({machine.cpu})"
        return Placement(profile, "cpu", device, profile.precisions, groups, skip=too_few)
    if machine.assumed:
        return _assumed(settings, gpus, machine)
    if not visible:
        if machine.cards:
            raise ScalemarkError(_why_unusable(machine, settings.runtime.image))
        return Placement(
            requested, requested.name, None, requested.precisions or ["fp16"], skip=f"{place} has no NVIDIA GPU."
        )

    candidates = settings.devices or list(range(len(visible)))
    devices = tuple(candidates[:gpus])
    cards = [visible[index] for index in devices if index < len(visible)] or visible[:1]
    names = sorted({card["name"] for card in cards})
    matching = next((p for p in profiles if all(map(p.matches, names))), None)
    profile = _with_changes(requested, matching, profiles) if requested.name == "auto" and matching else requested
    oldest = min(card["capability"] for card in cards)
    supported = rocm.precisions(cards) if rocm.is_amd(cards) else precisions_of(oldest)
    precisions = [precision for precision in profile.precisions or supported if precision in supported] or supported

    shows_gpus = f"{place} shows {count(len(visible), 'GPU')}{_visible_devices(machine)}."
    skip = None
    if requested.match is not None and not all(map(requested.matches, names)):
        skip = f"gpu={requested.name} does not match the detected {' and '.join(names)}. Use gpu=auto."
    elif gpus > len(visible):
        skip = shows_gpus
    elif max(candidates) >= len(visible):
        skip = f"devices names GPU {max(candidates)}, but {shows_gpus} They count from 0."
    elif gpus > len(candidates):
        skip = f"devices lists only {count(len(candidates), 'GPU')}."
    else:
        for card in cards:
            _require_kernels(card, machine)
    name = None if profile.name == "auto" else profile.name
    return Placement(profile, name, " + ".join(names), precisions, None if skip else devices, cards, skip)


def _assumed(settings: Settings, gpus: int, machine: Machine) -> Placement:
    """Only the number of cards is known."""
    profile, candidates = settings.gpu, settings.devices or list(range(machine.cards))
    skip = None
    if max(gpus - 1, *candidates) >= machine.cards:
        skip = f"a node has {count(machine.cards, 'GPU')}."
    elif gpus > len(candidates):
        skip = f"devices lists only {count(len(candidates), 'GPU')}."
    name, precisions = None if profile.name == "auto" else profile.name, profile.precisions or precisions_of([9, 0])
    return Placement(profile, name, None, precisions, None if skip else tuple(candidates[:gpus]), skip=skip)


def precisions_of(capability: list[int]) -> list[Precision]:
    """The default comes first. Tensor cores came with 7.0, TF32 and bf16 with 8.0, and fp8 with 8.9."""
    if capability >= [8, 9]:
        return ["fp16", "bf16", "tf32", "fp32", "fp8"]
    if capability[0] >= 8:
        return ["fp16", "bf16", "tf32", "fp32"]
    return ["fp16", "fp32"] if capability[0] == 7 else ["fp32", "fp16"]


def has_kernels(capability: list[int], architectures: list[str]) -> bool:
    """Machine code runs on later cards of its own major version; PTX on any later card."""
    card = tuple(capability)
    for architecture in architectures:
        if not (match := re.fullmatch(r"(sm|compute)_(\d+)(\d)([a-z]?)", architecture)):
            continue
        kind, major, minor, suffix = match.groups()
        built = (int(major), int(minor))
        is_portable_ptx = kind == "compute" and not suffix
        runs_on_later = suffix != "a" and (built[0] == card[0] or is_portable_ptx)  # sm_90a runs only on 9.0
        if built == card or (built < card and runs_on_later):
            return True
    return False


def _with_changes(requested: Profile, detected: Profile, profiles: list[Profile]) -> Profile:
    """The profile that gpu=auto found, with the gpu.* keys that the user changed."""
    defaults = next(profile for profile in profiles if profile.name == "auto").dump()
    return detected.model_copy(update={key: value for key, value in requested.dump().items() if value != defaults[key]})


def _require_kernels(card: Gpu, machine: Machine) -> None:
    if "gfx" in card:
        rocm.require_kernels(card, machine)
    elif machine.architectures and not has_kernels(card["capability"], machine.architectures):
        raise ScalemarkError(
            f"torch {machine.software['torch']} has no kernels for {card['name']} (compute capability "
            f"{'.'.join(map(str, card['capability']))}; it has {', '.join(machine.architectures)}). "
            f"{_reinstall(machine).capitalize()} to get a build that has them, "
            "or hide the card with CUDA_VISIBLE_DEVICES."
        )


def _why_unusable(machine: Machine, image: str | None) -> str:
    place = "This machine" if machine.allocation.local else machine.host
    if machine.amd:
        advice = rocm.how_to_use_cards(machine, image, _visible_devices(machine))
        framework = "torch" if "torch" in machine.software else "this backend"
        return (
            f"{place} has {count(machine.cards, 'AMD GPU')} that {framework} cannot use "
            f"({machine.gpu_problem or 'it sees none'}). {advice}. For CPU ranks, use gpu=cpu."
        )
    if image and machine.driver:
        return (
            f"{place} has {count(machine.cards, 'NVIDIA GPU')}, and a container of {image} sees none "
            f"({machine.gpu_problem or 'it finds none'}). Check NVIDIA's container toolkit, runtime.gpu_args, and "
            f"that the image has a CUDA build that driver {machine.driver} can run. For CPU ranks, use gpu=cpu."
        )
    framework = "torch" if "torch" in machine.software else "CUDA"
    built = machine.built_for_cuda
    if framework == "torch" and built is None:
        advice = f"This torch is a {'ROCm' if machine.built_for_rocm else 'CPU'} build: {_reinstall(machine)}"
    elif machine.driver is None:
        advice = "No NVIDIA driver is loaded: install or load it, or give this job or container the GPUs"
    elif built and int(machine.driver.split(".")[0]) < _OLDEST_DRIVER.get(built.split(".")[0], 0):
        advice = (
            f"Driver {machine.driver} is too old for CUDA {built}: "
            f"upgrade it, or {_reinstall(machine)} for an older build of torch"
        )
    elif "not compatible" in (machine.gpu_problem or ""):
        advice = (
            f"{_reinstall(machine).capitalize()} for a build that suits them, "
            "or hide old cards with CUDA_VISIBLE_DEVICES"
        )
    elif _visible_devices(machine):
        advice = f"Check the devices named{_visible_devices(machine)}"
    else:
        advice = "Check nvidia-smi. NVSwitch needs its fabric manager, and MIG needs CUDA_VISIBLE_DEVICES=MIG-UUID"
    return (
        f"{place} has {count(machine.cards, 'NVIDIA GPU')} that {framework} cannot use "
        f"({machine.gpu_problem or 'it sees none'}). {advice}. For CPU ranks, use gpu=cpu."
    )


def _reinstall(machine: Machine) -> str:
    return "run `make setup` on this machine" if machine.allocation.shared else "install torch again on the nodes"


def _visible_devices(machine: Machine) -> str:
    lists = device_lists(os.environ, rocm=bool(machine.built_for_rocm)) if machine.allocation.local else {}
    return f" ({' '.join(f'{name}={value}' for name, value in lists.items())})" if lists else ""
