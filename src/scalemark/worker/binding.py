"""Binds each rank to its own cores, nearest its GPU, and always within the affinity mask that it was granted."""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scalemark.system import host

Core = tuple[int, ...]  # the logical CPUs of one physical core

_SET_MEMPOLICY = {"x86_64": 238, "aarch64": 237, "ppc64le": 261}  # glibc has no wrapper
_PREFERRED = 1  # not MPOL_BIND, under which a full node kills the rank


@dataclass(frozen=True)
class RankCpus:
    host: str
    granted: tuple[Core, ...]
    near: frozenset[int]  # the CPUs local to its GPU; empty if unknown


def bind(pci: str | None, cpus_needed: int, gather: Callable[[Any], list[Any]], rank: int) -> int | None:
    """Pins this rank. Returns the NUMA node set as preferred for memory, or None. cpus_needed is in logical CPUs."""
    own, node = discover(pci)
    gathered = gather([own.host, own.granted, sorted(own.near)])  # as lists, for JSON
    ranks = [RankCpus(name, tuple(map(tuple, cores)), frozenset(near)) for name, cores, near in gathered]
    cpus = assign(ranks, rank, cpus_needed)
    _set_affinity(cpus)
    return node if node is not None and not own.near.isdisjoint(cpus) and _prefer_memory(node) else None


def bind_cpu_devices(devices: Sequence[int], cores: int) -> None:
    """CPU device N is the Nth group of `cores` physical cores."""
    granted = discover(None)[0].granted
    _set_affinity([cpu for device in devices for core in granted[device * cores :][:cores] for cpu in core])


def discover(pci: str | None, root: Path = host.ROOT) -> tuple[RankCpus, int | None]:
    """This rank's CPUs, and its GPU's NUMA node."""
    system, allowed = root / "sys/devices/system", set(host.allowed_cpus())
    numa = {
        cpu: int(path.parent.name[4:])
        for path in system.glob("node/node*/cpulist")
        for cpu in host.cpu_list(host.read(path))
    }
    cores = set()
    for cpu in allowed:
        siblings = host.cpu_list(host.read(system / f"cpu/cpu{cpu}/topology/thread_siblings_list"))
        cores.add(tuple(sorted(allowed.intersection([cpu, *siblings]))))
    granted = tuple(sorted(cores, key=lambda core: (numa.get(core[0], 0), core)))
    near, node = host.pci_locality(pci, root)
    return RankCpus(host.name(), granted, frozenset(host.cpu_list(near))), node


def assign(ranks: Sequence[RankCpus], rank: int, cpus_needed: int) -> list[int]:
    """Ranks that were granted the same cores divide them. Each takes an equal part of those local to its GPU.
    If that is fewer than it needs, it gets more from the cores that are left over."""
    own = ranks[rank]
    sharers = [n for n, other in enumerate(ranks) if (other.host, other.granted) == (own.host, own.granted)]
    pools: dict[tuple[Core, ...], list[int]] = {}  # the cores near a GPU -> the ranks that want them
    for number in sharers:
        near = tuple(core for core in own.granted if core[0] in ranks[number].near)
        pools.setdefault(near or own.granted, []).append(number)
    pooled_cores = [core for pool in pools for core in pool]
    if len(set(pooled_cores)) < len(pooled_cores) or any(len(pool) < len(members) for pool, members in pools.items()):
        pools = {own.granted: sharers}  # not every rank can have local cores
    if len(own.granted) < len(sharers):
        return sorted(cpu for core in own.granted for cpu in core)

    shares: dict[int, list[Core]] = {}
    for pool, members in pools.items():
        per_rank = len(pool) // len(members)
        for place, number in enumerate(members):
            shares[number] = list(pool[place * per_rank : (place + 1) * per_rank])
    used = {core for cores in shares.values() for core in cores}
    for core in own.granted:
        neediest = min(sharers, key=lambda number: len(shares[number]))
        if core not in used and sum(map(len, shares[neediest])) < cpus_needed:
            shares[neediest].append(core)
    return sorted(cpu for core in shares[rank] for cpu in core)


def _set_affinity(cpus: list[int]) -> None:
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cpus)


def _prefer_memory(node: int) -> bool:
    """Applies to this thread and whatever it starts. Returns False if refused, as under Docker's default profile."""
    call = _SET_MEMPOLICY.get(platform.machine())
    words = node // 64 + 1
    mask = (ctypes.c_ulong * words)()
    mask[-1] = 1 << node % 64
    return call is not None and not ctypes.CDLL(None).syscall(call, _PREFERRED, mask, ctypes.c_ulong(64 * words + 1))
