"""NVIDIA's GPUs on the PCI bus, which show there even with no driver, and which of them this job was given."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from scalemark.protocol.telemetry import BusReading
from scalemark.system import host
from scalemark.system.host import read

_NVIDIA, _DISPLAY_OR_3D = "0x10de", "0x03"  # a vendor and a class
_FOR_GUESTS = ("vfio-pci", "pci-stub", "pciback")  # drivers that keep a card for a virtual machine


def cards(root: Path = host.ROOT) -> list[Path]:
    """Their folders in sysfs, without virtual functions and cards that are kept for virtual machines."""
    return [
        device
        for device in sorted(root.glob("sys/bus/pci/devices/*"))
        if read(device / "vendor") == _NVIDIA
        and (read(device / "class") or "").startswith(_DISPLAY_OR_3D)
        and not (device / "physfn").exists()
        and _driver(device) not in _FOR_GUESTS
    ]


def has_fallen_off(device: Path) -> bool:
    """Its configuration space, whose start any user can read, then gives all ones."""
    try:
        with (device / "config").open("rb", buffering=0) as config:
            return config.read(2) == b"\xff\xff"
    except OSError:
        return False


def reading(
    working: Sequence[str],
    lost: int,
    usable: int | None,
    variables: Mapping[str, str],
    root: Path = host.ROOT,
    logged_as_lost: Collection[str] = (),
) -> BusReading:
    """working: the PCI addresses of the cards that answer NVML. lost: how many it calls lost, though it often gives
    only an unknown error. usable: how many CUDA shows, if that is known."""
    devices = cards(root)
    models = {read(device / "device") for device in devices if device.name in working}
    devices = [device for device in devices if read(device / "device") in models]  # not one that only drives a screen
    absent = [device for device in devices if device.name not in working]
    listed = variables.get("CUDA_VISIBLE_DEVICES")
    all_asked_for = variables.get("NVIDIA_VISIBLE_DEVICES") == "all"
    if any(_is_withheld(device, root, all_asked_for) for device in absent):
        absent = []  # the job has a part of the node, and a broken card may be outside that part
    fallen = {device.name for device in absent if has_fallen_off(device)} | {*logged_as_lost} - {*working}
    lost = max(lost, len(fallen))
    given = len(working) + max(lost, len(absent))
    if listed is not None:
        given = min(given, len([word for word in listed.split(",") if word.strip()]))
    return {
        "on_bus": len(devices),
        "given": given,
        "usable": min(len(working), given, usable or given),
        "lost": lost,
        "missing": [device.name for device in absent],
    }


def _is_withheld(device: Path, root: Path, all_asked_for: bool) -> bool:
    """Whether an administrator, a cgroup or a container keeps the card from us. A broken card's device file is open
    to us as any other's is, and fails only when it is used."""
    if _driver(device) != "nvidia":
        return False
    information = root / "proc/driver/nvidia/gpus" / device.name / "information"
    file = root / f"dev/nvidia{host.field(information, 'Device Minor')}"
    if host.field(information, "GPU Excluded") == "Yes":
        return True
    return not os.access(file, os.R_OK) if file.exists() else not all_asked_for


def _driver(device: Path) -> str | None:
    link = device / "driver"
    return link.resolve().name if link.exists() else None
