"""Reads GPUs through NVML. It never changes a setting, and a value that a card does not report is None."""

from __future__ import annotations

import ctypes
import functools
import time
from collections.abc import Callable
from typing import Any

from scalemark.protocol.machine import CardInventory, GpuInventory
from scalemark.protocol.telemetry import DriverState
from scalemark.system import host

_PCIE_PATHS = {0: "PIX", 10: "PIX", 20: "PXB", 30: "PHB", 40: "NODE", 50: "SYS"}  # as nvidia-smi topo -m
_MAX_NVLINKS = 36
_GPU, _NVSWITCH = 0, 2  # what is at a link's far end
_NO_ADDRESS = "ffffffff:ff:ff.0"
_LINK_STATE, _ASLEEP = 165, 2  # a field id, and its value for a link that is saving power
_UNSIGNED_INT = 1  # a field's type
_LINK_SPEED, _COMMON_LINK_SPEED = 164, 90  # field ids for MB/s: per link (newer drivers), and common to all links
_START_ERRORS: dict[int, DriverState] = {9: "not-loaded", 12: "no-library", 15: "lost", 18: "mismatch"}  # nvmlReturn_t
_FABRIC_COMPLETED = 3  # an nvmlGpuFabricState_t
_FABRIC_SECONDS = 5  # for a card that has just woken to join
SM_CLOCK, MEMORY_CLOCK = 1, 2

on_answer: list[Callable[[], object]] = []  # called after each query, to tell a slow driver from a hung one


@functools.cache
def _started() -> tuple[Any, DriverState]:
    try:
        import pynvml
    except ImportError:
        return None, "no-library"
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return None, _START_ERRORS.get(error.value, "error")
    return pynvml, "ok"


def _library() -> Any:
    return _started()[0]


def driver_state() -> DriverState:
    return _started()[1]


def query(function: str, *arguments: Any) -> Any:
    library = _library()
    call = getattr(library, "nvml" + function, None)
    if call is None:
        return None
    try:
        value = call(*arguments)
    except library.NVMLError:
        return None
    finally:
        for listener in on_answer:
            listener()
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def succeeds(function: str, *arguments: Any) -> bool:
    """Calls an NVML function that has no return value, and returns whether it succeeded."""
    library = _library()
    try:
        getattr(library, "nvml" + function)(*arguments)
    except library.NVMLError:
        return False
    return True


def first_field(handle: Any, ids: list[int], link: int = 0) -> int | None:
    """The first of these fields that the card has."""
    fields = query("DeviceGetFieldValues", handle, [(each, link) for each in ids]) or []
    field = next((field for field in fields if not field.nvmlReturn), None)
    if field is None:
        return None
    return int(field.value.uiVal if field.valueType == _UNSIGNED_INT else field.value.ullVal)


def is_lost(handle: Any) -> bool:
    """Whether the GPU has fallen off the bus."""
    return handle is not None and _fails_with("GPU_IS_LOST", "DeviceGetPciInfo", handle)


def is_withheld(index: int) -> bool:
    """Whether a cgroup or an administrator keeps the GPU from us. NVML may count it all the same."""
    return _fails_with("NO_PERMISSION", "DeviceGetHandleByIndex", index)


def _fails_with(code: str, function: str, argument: Any) -> bool:
    library = _library()
    try:
        getattr(library, "nvml" + function)(argument)
    except library.NVMLError as error:
        return bool(error.value == getattr(library, "NVML_ERROR_" + code))
    return False


def watts(function: str, handle: Any) -> float | None:
    milliwatts = query(function, handle)
    return None if milliwatts is None else float(milliwatts) / 1000


def whole_gpu(uuid: str | None) -> Any:
    """A card's handle, found by UUID since NVML's indices ignore CUDA_VISIBLE_DEVICES. None for a MIG slice, which
    shares its card's power and utilisation with other slices."""
    handle = query("DeviceGetHandleByUUID", uuid) if uuid else None
    if handle is None or query("DeviceIsMigDeviceHandle", handle) or _mig_enabled(handle):
        return None
    return handle


def pci_address(uuid: str | None) -> str | None:
    handle = whole_gpu(uuid)
    return None if handle is None else _bus_id(query("DeviceGetPciInfo", handle))


def handles() -> list[Any]:
    """In nvidia-smi's order, with None for a card that does not answer."""
    return [query("DeviceGetHandleByIndex", index) for index in range(query("DeviceGetCount") or 0)]


def fabric_is_ready(gpus: list[Any]) -> bool | None:
    """Whether the fabric manager has joined the cards to their NVSwitches. None with no switch, and before Hopper."""
    deadline = time.monotonic() + _FABRIC_SECONDS
    while True:
        states = [(gpu, state) for gpu in gpus if (state := _has_joined(gpu)) is not None]
        # Outside persistence mode, starting NVML may have woken the card, which then joins anew.
        waking = any(not state and query("DeviceGetPersistenceMode", gpu) == 0 for gpu, state in states)
        if not waking or time.monotonic() > deadline:
            return all(state for _, state in states) if states else None
        time.sleep(0.1)


class _FabricInfo(ctypes.Structure):
    """nvmlGpuFabricInfo_t. In nvidia-ml-py 13.590 and earlier its UUID is too long, so the state always reads 0."""

    _fields_ = (
        ("cluster_uuid", ctypes.c_ubyte * 16),
        ("status", ctypes.c_uint),
        ("clique", ctypes.c_uint),
        ("state", ctypes.c_ubyte),
    )


def _has_joined(handle: Any) -> bool | None:
    info = _FabricInfo()
    query("DeviceGetGpuFabricInfo", handle, ctypes.byref(info))
    return info.state == _FABRIC_COMPLETED and not info.status if info.state else None


def census() -> tuple[list[str], int]:
    """The PCI addresses of the cards that answer, and how many have fallen off the bus."""
    gpus = handles()
    working = [pci for gpu in gpus if gpu is not None and (pci := _bus_id(query("DeviceGetPciInfo", gpu)))]
    lost = [_fails_with("GPU_IS_LOST", "DeviceGetHandleByIndex", n) or is_lost(gpu) for n, gpu in enumerate(gpus)]
    return working, sum(lost)


def any_mig() -> bool:
    return any(_mig_enabled(handle) for handle in handles() if handle is not None)


def inventory(*, with_topology: bool = True) -> GpuInventory:
    """The topology takes hundreds of calls."""
    by_index = handles()
    answering = [handle for handle in by_index if handle is not None]
    gpus = [_describe(index, handle) for index, handle in enumerate(by_index) if handle is not None]
    found: GpuInventory = {"driver": query("SystemGetDriverVersion"), "gpus": gpus}
    if not with_topology:
        return found
    links = [_nvlinks(handle) for handle in answering]

    def path(a: int, b: int) -> str | None:
        if a == b:
            return "X"
        direct = links[a].count(gpus[b]["pci"]) if gpus[b]["pci"] else 0
        count = direct or min(links[a].count("switch"), links[b].count("switch"))
        if count:
            return f"NV{count}"
        return _PCIE_PATHS.get(query("DeviceGetTopologyCommonAncestor", answering[a], answering[b]))

    found["topology"] = [[path(a, b) for b in range(len(gpus))] for a in range(len(gpus))]
    return found


def nvlink_gb_s(uuids: list[str | None]) -> float | None:
    """The one-way rate of the NVLinks among these GPUs, for the GPU with the most. None unless NVLinks join them
    all: between bridged pairs, PCIe sets the speed."""
    by_pci = {pci_address(uuid): whole_gpu(uuid) for uuid in uuids}
    if len(by_pci) < 2 or None in by_pci:
        return None
    links = {pci: [end for end in _nvlinks(gpu) if end == "switch" or end in by_pci] for pci, gpu in by_pci.items()}
    joined = {next(iter(links))}
    for _ in range(len(links) + 1):
        joined |= {end for pci, ends in links.items() if joined & {pci, *ends} for end in (pci, *ends)}
    rates = [len(links[pci]) * _link_gb_s(gpu) for pci, gpu in by_pci.items()]
    has_switch = any("switch" in ends for ends in links.values())
    return (max(rates) or None) if has_switch or joined >= links.keys() else None


def _link_gb_s(handle: Any) -> float:
    fields = query("DeviceGetFieldValues", handle, [_COMMON_LINK_SPEED, _LINK_SPEED]) or []
    return next((field.value.uiVal / 1000 for field in fields if not field.nvmlReturn and field.value.uiVal), 0.0)


def _describe(index: int, handle: Any) -> CardInventory:
    pci = _bus_id(query("DeviceGetPciInfo", handle))
    cores, numa = host.pci_locality(pci)
    return {
        "index": index,
        "name": query("DeviceGetName", handle),
        "uuid": query("DeviceGetUUID", handle),
        "serial": query("DeviceGetSerial", handle),
        "pci": pci,
        "cores": cores,
        "numa": numa,
        "memory": getattr(query("DeviceGetMemoryInfo", handle), "total", None),
        "power_limit_w": watts("DeviceGetEnforcedPowerLimit", handle),
        "default_power_limit_w": watts("DeviceGetPowerManagementDefaultLimit", handle),
        "max_sm_clock_mhz": query("DeviceGetMaxClockInfo", handle, SM_CLOCK),
        "max_memory_clock_mhz": query("DeviceGetMaxClockInfo", handle, MEMORY_CLOCK),
        "memory_bus_width": query("DeviceGetMemoryBusWidth", handle),
        "pcie_generation": query("DeviceGetCurrPcieLinkGeneration", handle),
        "max_pcie_generation": query("DeviceGetMaxPcieLinkGeneration", handle),
        "pcie_width": query("DeviceGetCurrPcieLinkWidth", handle),
        "max_pcie_width": query("DeviceGetMaxPcieLinkWidth", handle),
        "vbios": query("DeviceGetVbiosVersion", handle),
        "mig": _mig_enabled(handle),
    }


def _mig_enabled(handle: Any) -> bool:
    mode = query("DeviceGetMigMode", handle)
    return bool(mode and mode[0])


def _nvlinks(handle: Any) -> list[str | None]:
    """The far end of each live link: "switch", or a PCI address."""
    return [_far_end(handle, link) for link, is_up in nvlink_states(handle).items() if is_up]


def _far_end(handle: Any, link: int) -> str | None:
    """A switch that a virtual machine cannot see has no address. NCCL takes such an end for a switch too."""
    kind = query("DeviceGetNvLinkRemoteDeviceType", handle, link)
    if kind == _NVSWITCH:
        return "switch"
    pci = _bus_id(query("DeviceGetNvLinkRemotePciInfo", handle, link))
    return "switch" if pci == _NO_ADDRESS and kind != _GPU else pci


def nvlink_states(handle: Any) -> dict[int, bool]:
    """Whether each of the card's links is up. One that sleeps wakes when it is used."""
    states = {link: query("DeviceGetNvLinkState", handle, link) for link in range(_MAX_NVLINKS)}
    known = {link: bool(state) for link, state in states.items() if state is not None}
    return {link: is_up or first_field(handle, [_LINK_STATE], link) == _ASLEEP for link, is_up in known.items()}


def _bus_id(pci: Any) -> str | None:
    return None if pci is None else host.PCI_ADDRESS.format(pci.domain, pci.bus, pci.device)
