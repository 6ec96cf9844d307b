"""The host's settings that can ruin training on healthy cards, as any user can read them."""

from __future__ import annotations

import os
import re
import resource
from collections.abc import Mapping
from pathlib import Path

from scalemark.system import bus, host
from scalemark.system.host import read

_EXTENDED_CAPABILITIES, _ACS, _ACS_CONTROL, _REDIRECTS = 0x100, 0x0D, 6, 0x0C  # as in Linux's pci_regs.h
_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.\d")
_CAP_IPC_LOCK = 1 << 14
_NVSWITCH = "0x0680"  # its PCI class
_PEER_MEMORY = ("module/nvidia_peermem", "kernel/mm/memory_peers/nv_mem", "kernel/mm/memory_peers/nv_mem_nc")  # NCCL's
_DMA_BUF_KERNEL = (5, 12)


def redirecting_bridges(root: Path = host.ROOT) -> list[str] | None:
    """The ports of PCIe switches where ACS sends traffic between a GPU and its neighbour through the CPU.

    None if they cannot be read: Linux shows that part of a device's configuration only to root."""
    in_a_guest = "hypervisor" in (host.field(root / "proc/cpuinfo", "flags") or "").split()
    if in_a_guest or "config_acs" in (read(root / "proc/cmdline") or ""):  # ACS is then needed, or was chosen
        return []
    gpus = [card.resolve() for card in bus.cards(root)]
    ends = {*gpus, *(nic.resolve() for nic in root.glob("sys/class/infiniband/*/device"))}
    ports = set()
    for gpu in gpus:
        # From the GPU up, without the root port, whose traffic goes through the CPU anyway.
        bridges = [path for path in gpu.parents if _PCI_ADDRESS.fullmatch(path.name)][:-1]
        for end in ends - {gpu}:
            if switch := next((bridge for bridge in bridges if bridge in end.parents), None):
                ports |= {path for path in (*gpu.parents, *end.parents) if switch in path.parents}
    states = {port.name: _redirects(port) for port in ports}
    return None if None in states.values() else sorted(name for name, is_on in states.items() if is_on)


def _redirects(bridge: Path) -> bool | None:
    """It reads only the capabilities' headers, since every four bytes are a request to a switch that may be in use."""
    offset, seen = _EXTENDED_CAPABILITIES, {0}
    try:
        with (bridge / "config").open("rb", buffering=0) as config:
            while offset not in seen:
                seen.add(offset)
                if not (start := os.pread(config.fileno(), 4, offset)):
                    return None
                header = int.from_bytes(start, "little")
                if header & 0xFFFF == _ACS:
                    control = os.pread(config.fileno(), 2, offset + _ACS_CONTROL)
                    return bool(int.from_bytes(control, "little") & _REDIRECTS)
                offset = header >> 20 & 0xFFC
    except OSError:
        return None
    return False


def memlock(variables: Mapping[str, str], root: Path = host.ROOT) -> int | None:
    """The bytes that a job may lock, or None if there is no limit."""
    limit, most = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    if "SLURMD_NODENAME" in variables and "SLURM_PROCID" not in variables:
        limit = most  # slurmd runs its hooks as root, who is exempt, but its hard limit binds every job
    elif int(host.field(root / "proc/self/status", "CapEff") or "0", 16) & _CAP_IPC_LOCK:
        return None
    return None if limit == resource.RLIM_INFINITY else limit


def uptime(root: Path = host.ROOT) -> float | None:
    seconds = read(root / "proc/uptime")
    return float(seconds.split()[0]) if seconds else None


def has_gpudirect(root: Path = host.ROOT) -> bool | None:
    """Whether a NIC can reach a GPU's memory, through a module or through DMA-BUF. None if the driver is not shown."""
    if any((root / "sys" / module / "version").exists() for module in _PEER_MEMORY):
        return True
    if (driver := read(root / "proc/driver/nvidia/version")) is None:
        return None
    kernel = tuple(map(int, re.findall(r"\d+", read(root / "proc/sys/kernel/osrelease") or "")[:2]))
    return "Open Kernel Module" in driver and kernel >= _DMA_BUF_KERNEL


def fabric_manager_runs(root: Path = host.ROOT) -> bool | None:
    """True also where no NVSwitch needs it. None if other users' processes are hidden, as in a container."""
    driven = root.glob("sys/bus/pci/drivers/nvidia-nvswitch/*:*")
    if not any((read(device / "class") or "").startswith(_NVSWITCH) for device in driven):
        return True
    if any(read(name) == "nv-fabricmanage" for name in root.glob("proc/[0-9]*/comm")):  # Linux keeps 15 letters
        return True
    return False if read(root / "proc/2/comm") == "kthreadd" else None
