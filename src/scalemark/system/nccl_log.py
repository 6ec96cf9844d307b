"""NCCL's own log: the only record of which transports and ports it chose, and of why a link failed."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import tempfile
import threading
import time
from pathlib import Path

from scalemark.system import host

_PATH = Path(tempfile.gettempdir()) / "nccl.log"  # each rank has a temporary folder of its own
_WARNING = "NCCL WARN"
_POLL_SECONDS = 0.1


def enable() -> None:
    """Call before NCCL starts. Its warnings are copied to standard error as they come, since torch then aborts."""
    _PATH.unlink(missing_ok=True)  # an earlier run of a joint launch may have left one
    os.environ |= {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,ENV,NET", "NCCL_DEBUG_FILE": str(_PATH)}
    threading.Thread(target=_echo_warnings, daemon=True).start()


def _echo_warnings() -> None:
    done = 0
    while True:
        time.sleep(_POLL_SECONDS)
        with contextlib.suppress(OSError), _PATH.open("rb") as file:
            file.seek(done)
            lines, newline, _ = file.read().rpartition(b"\n")
            done += len(lines + newline)
            for warning in warnings(lines.decode(errors="replace")):
                print(_WARNING, warning, file=sys.stderr, flush=True)


def read() -> str:
    return host.read(_PATH) or ""


def warnings(log: str) -> list[str]:
    return [text.strip() for text in re.findall(f"{_WARNING} (.+)", log)]


def socket_interfaces(log: str) -> list[str]:
    """From a line such as `NET/Socket : Using [0]eth0:10.0.0.1<0> [1]eth1:10.0.1.1<0>`."""
    line = re.search(r"NET/Socket : Using(.*)", log)
    return re.findall(r"\[\d+\]([^:\s]+):", line[1]) if line else []


def transports(log: str) -> list[str]:
    """From lines such as `Channel 00/0 : 0[0] -> 1[1] [send] via NET/IB/0/GDRDMA`."""
    used = set()
    over_tcp = re.search(r"NET/OFI Selected provider is (tcp|sockets)", log, re.I)  # Libfabric found no EFA or CXI
    for kind, rest in re.findall(r" via (P2P|SHM|NET|COLLNET|direct shared memory)\b(.*)", log):
        if "NET" in kind:
            network = re.sub(r"/\d.*", "", rest.strip()) + ("/GDRDMA" if "GDRDMA" in rest else "")
            used.add("NET/Socket" if over_tcp else kind + network)
        else:
            used.add("SHM" if kind != "P2P" else "P2P/MNNVL" if "MNNVL" in rest else "P2P")
    return sorted(used)


def ports(log: str) -> list[str]:
    """The RDMA ports that carried this rank's data. Empty if the log does not name them all, as with Libfabric.

    `NET/IB : Using [0]mlx5_0:1/IB ...` also lists storage ports, so only those that a channel runs through count."""
    devices: dict[str, list[str]] = {}
    for line in re.findall(r"NET/\w+ : Using(.*?)(?:OOB|$)", log, re.M):
        for index, entry in re.findall(r"\[(\d+)\](=\{.*?\}|\S+)", line):  # braces hold merged ports
            devices[index] = re.findall(r"([\w.-]+:\d+)/", entry) or devices.get(index, [])
    listed = [port for each in devices.values() for port in each]
    for index, names in re.findall(r"Made virtual device \[(\d+)\] name=(\S+)", log):
        if not devices.get(index):
            devices[index] = [port for port in listed if port.partition(":")[0] in names.split("+")]
    used = [devices.get(index, []) for index in set(re.findall(r" via NET/[^/\n]+/(\d+)", log))]
    # NCCL adds _dma to the name of a port that reaches the GPU by Data Direct, as a ConnectX-8 can.
    return sorted({port.replace("_dma:", ":") for each in used for port in each}) if all(used) else []
