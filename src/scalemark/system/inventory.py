"""A node's hardware and software. A value that cannot be read is None."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from scalemark.protocol.machine import Capacity, GpuInventory, NodeInventory
from scalemark.system import amd, bus, host, links, nvml
from scalemark.system.host import read

_CPUINFO = Path("/proc/cpuinfo")
# Names, not prefixes: records are shared, and any other variable may hold a secret.
_SPEED_VARIABLES = re.compile(
    r"""NCCL_(ALGO|PROTO|BUFFSIZE|NTHREADS|CROSS_NIC|DEBUG|COLLNET_ENABLE|NVLS_ENABLE|CUMEM_ENABLE|MNNVL_ENABLE
        |(MIN|MAX)_(NCHANNELS|CTAS)|P2P_(DISABLE|LEVEL)|SHM_DISABLE|PXN_DISABLE|NET|NET_PLUGIN
        |NET_GDR_(LEVEL|READ)|SOCKET_(IFNAME|NTHREADS)|NSOCKS_PERTHREAD|TOPO_FILE|IGNORE_CPU_AFFINITY
        |IB_(DISABLE|HCA|GID_INDEX|TC|SL|TIMEOUT|QPS_PER_CONNECTION|PCI_RELAXED_ORDERING|ADAPTIVE_ROUTING))
    |CUDA_(VISIBLE_DEVICES|DEVICE_ORDER|LAUNCH_BLOCKING|MODULE_LOADING|DEVICE_MAX_CONNECTIONS|CACHE_DISABLE
        |AUTO_BOOST|MPS_ACTIVE_THREAD_PERCENTAGE)
    |CUBLAS_WORKSPACE_CONFIG|CUDNN_CONV_WSCAP_DBG|TORCH_CUDNN_V8_API_DISABLED|TORCH_DISTRIBUTED_DEBUG
    |TORCH_NCCL_(BLOCKING_WAIT|HIGH_PRIORITY)|PYTORCH_(CUDA_)?ALLOC_CONF|PYTORCH_NO_CUDA_MEMORY_CACHING
    |(HIP|ROCR)_VISIBLE_DEVICES|HIP_(FORCE_DEV_KERNARG|LAUNCH_BLOCKING)|GPU_MAX_HW_QUEUES|RCCL_MSCCL(PP)?_ENABLE
    |HSA_(OVERRIDE_GFX_VERSION|ENABLE_SDMA|XNACK|NO_SCRATCH_RECLAIM|FORCE_FINE_GRAIN_PCIE)|MIOPEN_FIND_(MODE|ENFORCE)
    |PYTORCH_(MIOPEN_SUGGEST_NHWC(_BATCHNORM)?|HIP_ALLOC_CONF|TUNABLEOP_(ENABLED|TUNING))
    |TORCH_BLAS_PREFER_HIPBLASLT|ROCBLAS_USE_HIPBLASLT
    |XLA_FLAGS|TF_(XLA_FLAGS|ENABLE_ONEDNN_OPTS|GPU_THREAD_MODE|GPU_ALLOCATOR|CUDNN_USE_AUTOTUNE|DETERMINISTIC_OPS)
    |OMP_(NUM_THREADS|PROC_BIND|PLACES|WAIT_POLICY)|(ONEDNN|DNNL)_MAX_CPU_ISA|ATEN_CPU_CAPABILITY
    |MALLOC_(MMAP_MAX|TRIM_THRESHOLD)_""",
    re.VERBOSE,
)


def environment(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in sorted(variables.items()) if _SPEED_VARIABLES.fullmatch(name)}


def installed(*distributions: str) -> str | None:
    """The version of the first of these that is installed."""
    for name in distributions:
        try:
            return importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return None


def major_minor(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2])


def cpu_model() -> str:
    return host.field(_CPUINFO, "model name") or platform.processor() or platform.machine()


def node(dataset: str | None = None, *, with_gpus: bool = True) -> NodeInventory:
    system, dmi = Path("/sys/devices/system"), Path("/sys/class/dmi/id")
    governors = {read(system / f"cpu/cpu{n}/cpufreq/scaling_governor") for n in host.allowed_cpus()}
    numa = {path.name: read(path / "cpulist") for path in sorted(system.glob("node/node[0-9]*"))}
    mitigations = {path.name: read(path) for path in sorted(system.glob("cpu/vulnerabilities/*"))}
    gpus: GpuInventory = nvml.inventory() if with_gpus else {}
    return {
        "host": host.name(),
        "cpu": cpu_model(),
        "logical_cpus": os.cpu_count(),
        "usable_cores": host.usable_cores(),
        "physical_cores": host.physical_cores(),
        "numa": numa or None,
        "governor": _joined(*sorted(filter(None, governors))),
        "memory": host.total_memory(),
        "shared_memory": shutil.disk_usage("/dev/shm").total if Path("/dev/shm").is_dir() else None,
        "product": _joined(read(dmi / "sys_vendor"), read(dmi / "product_name")),
        "board": _joined(read(dmi / "board_vendor"), read(dmi / "board_name")),
        "bios": read(dmi / "bios_version"),
        "kernel": f"{platform.system()} {platform.release()}",
        "mitigations": mitigations or None,
        "dataset_file_system": host.file_system(Path(dataset)) if dataset else None,
        "infiniband": rdma_ports(),
        "compute_ports": links.compute_ports(links.rdma_ports()),
        **gpus,
    }


def capacity(*, with_gpus: bool) -> Capacity:
    cards: GpuInventory = nvml.inventory() if with_gpus else {"driver": None, "gpus": []}
    flags = host.field(_CPUINFO, "flags") or host.field(_CPUINFO, "Features") or ""  # x86, Arm
    nvidia = max(len(cards["gpus"]), cards_on_bus()) if with_gpus else 0
    instincts = amd.cards_on_bus() if with_gpus and not nvidia else 0
    return {
        "host": host.name(),
        "cpu": cpu_model(),
        "cpu_flags": sorted(set(flags.split())),
        "usable_cores": host.usable_cores(),
        "physical_cores": host.physical_cores(),
        "memory": host.available_memory(),
        "cards": nvidia or instincts,
        "amd": bool(instincts),
        "driver": cards["driver"],
        "indices": {card["uuid"]: card["index"] for card in cards["gpus"] if card["uuid"]},
        "mig": any(card["mig"] for card in cards["gpus"]),
    }


def rdma_ports(root: Path = host.ROOT) -> list[str]:
    states = sorted(root.glob("sys/class/infiniband/*/ports/*/state"))
    return [f"{path.parts[-4]}:{path.parts[-2]}" for path in states if (read(path) or "").endswith(" ACTIVE")]


def cards_on_bus(root: Path = host.ROOT) -> int:
    return len(bus.cards(root))


def _joined(*words: str | None) -> str | None:
    return " ".join(filter(None, words)) or None
