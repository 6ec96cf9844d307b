"""The cores and memory that this process can use, within its affinity mask and cgroups."""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Iterable, Iterator
from pathlib import Path

from scalemark.protocol.order import HOST_NAME

ROOT = Path("/")
PCI_ADDRESS = "{:04x}:{:02x}:{:02x}.0"  # domain, bus and device, as sysfs names them


def name() -> str:
    """The launcher's name for this node, if it gave one. A pod has its own hostname, and rented nodes may share one."""
    return os.environ.get(HOST_NAME) or socket.gethostname()


def read(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return None


def field(path: Path, name: str) -> str | None:
    """A value in a file of `name: value` or `name value` lines."""
    match = re.search(rf"^{re.escape(name)}(?:[ \t]*:[ \t]*|[ \t]+)(.*)$", read(path) or "", re.MULTILINE)
    return match[1] if match else None


def kilobytes(path: Path, name: str) -> int | None:
    """A line of /proc/meminfo or the like, in bytes."""
    value = field(path, name)
    return int(value.split()[0]) * 1024 if value else None


def allowed_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def cpu_list(text: str | None) -> list[int]:
    """Parses the kernel's notation, such as 0-3,8."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", text or "")
    return [cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)]


def cpu_ranges(cpus: Iterable[int]) -> str:
    spans: list[list[int]] = []
    for cpu in sorted(cpus):
        if spans and spans[-1][-1] == cpu - 1:
            spans[-1][1:] = [cpu]
        else:
            spans.append([cpu])
    return ",".join("-".join(map(str, span)) for span in spans)


def pci_locality(pci: str | None, root: Path = ROOT) -> tuple[str | None, int | None]:
    """The CPUs and the NUMA node nearest a PCI device."""
    device = root / "sys/bus/pci/devices" / (pci or "none")
    node = read(device / "numa_node") or ""  # -1 where the firmware does not say
    return read(device / "local_cpulist"), int(node) if node.isdigit() else None


def usable_cores(root: Path = ROOT) -> int:
    """The logical CPUs that the affinity mask and cgroup quotas allow."""
    limits = [len(allowed_cpus())]
    for group in _control_groups("cpu", root):
        v1 = f"{read(group / 'cpu.cfs_quota_us')} {read(group / 'cpu.cfs_period_us')}"
        quota, _, period = (read(group / "cpu.max") or v1).partition(" ")
        if quota.isdigit() and period.isdigit():
            limits.append(max(1, int(quota) // int(period)))
    return min(limits)


def physical_cores(root: Path = ROOT) -> int:
    """Usable cores, counting the hardware threads of one core once."""
    cpus = root / "sys/devices/system/cpu"
    cores = {read(cpus / f"cpu{n}/topology/thread_siblings_list") or n for n in allowed_cpus()}
    return min(len(cores), usable_cores(root))


def available_memory(root: Path = ROOT) -> int | None:
    limits = [kilobytes(root / "proc/meminfo", "MemAvailable")]
    for group in _control_groups("memory", root):
        limit = read(group / "memory.max") or read(group / "memory.limit_in_bytes") or ""
        # The page cache does not count as used, since the kernel can reclaim it.
        used = field(group / "memory.stat", "anon") or field(group / "memory.stat", "total_rss") or "0"
        if limit.isdigit():
            limits.append(max(0, int(limit) - int(used)))
    return min((limit for limit in limits if limit is not None), default=None)


def total_memory() -> int | None:
    return kilobytes(ROOT / "proc/meminfo", "MemTotal")


def cpu_ticks(root: Path = ROOT) -> tuple[int, int]:
    """Busy and total clock ticks since boot, summed over all CPUs. Both are 0 if unknown."""
    ticks = [int(word) for word in (field(root / "proc/stat", "cpu") or "").split()[:8]]  # guest time is in user time
    return sum(ticks) - sum(ticks[3:5]), sum(ticks)  # less idle and iowait


def peak_rss() -> int | None:
    return kilobytes(ROOT / "proc/self/status", "VmHWM")


def oom_kills() -> int:
    return int(field(ROOT / "proc/vmstat", "oom_kill") or 0)


def file_system(path: Path, root: Path = ROOT) -> str | None:
    """The type of the file system that holds this path, or would hold it."""
    target = path.resolve()
    depth, kind = -1, None
    for line in (read(root / "proc/self/mounts") or "").splitlines():
        _, escaped, mount_type, *_ = line.split(" ")
        point = Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), escaped))
        if target.is_relative_to(point) and len(point.parts) >= depth:  # a later mount hides an earlier one
            depth, kind = len(point.parts), mount_type
    return kind


def _control_groups(controller: str, root: Path) -> Iterator[Path]:
    """Our group and its ancestors, in cgroup v1 or v2: a limit on any of them applies to us."""
    for line in (read(root / "proc/self/cgroup") or "").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own_group = Path(name.lstrip("/"))
            for group in (own_group, *own_group.parents):
                yield root / "sys/fs/cgroup" / (controller if controllers else "") / group
