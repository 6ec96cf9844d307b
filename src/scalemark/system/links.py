"""A node's network ports, as sysfs shows them to any user."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from scalemark.protocol.fabric import RdmaPort
from scalemark.system.host import ROOT, read

# Faults only. Congestion and traffic counters, such as port_xmit_wait, also rise on a sound link.
_ERRORS = [
    "counters/symbol_error",
    "counters/link_error_recovery",
    "counters/link_downed",
    "counters/port_rcv_errors",
    "counters/port_rcv_remote_physical_errors",
    "counters/port_xmit_discards",
    "counters/local_link_integrity_errors",
    "counters/excessive_buffer_overrun_errors",
    "hw_counters/local_ack_timeout_err",
    "hw_counters/packet_seq_err",
    "hw_counters/rx_icrc_encapsulated",
]


def rdma_ports(root: Path = ROOT) -> list[RdmaPort]:
    return [_port(folder) for folder in sorted(root.glob("sys/class/infiniband/*/ports/*"))]


def _port(folder: Path) -> RdmaPort:
    rate = re.match(r"(\d+(?:\.\d+)?) Gb/sec", read(folder / "rate") or "")  # such as 400 Gb/sec (4X NDR)
    counters = {Path(name).name: read(folder / name) or "" for name in _ERRORS}
    return {
        "name": f"{folder.parts[-3]}:{folder.name}",
        "state": (read(folder / "state") or "UNKNOWN").rpartition(" ")[2],  # such as 4: ACTIVE
        "rate_gbit": (float(rate[1]) or None) if rate else None,
        "link_layer": read(folder / "link_layer"),
        "errors": {name: int(value) for name, value in counters.items() if value.isdigit()},
    }


def new_errors(before: list[RdmaPort], after: list[RdmaPort]) -> dict[str, dict[str, int]]:
    """By port, how far each counter rose."""
    earlier = {(port["name"], name): count for port in before for name, count in port["errors"].items()}
    rises: dict[str, dict[str, int]] = {}
    for port in after:
        for name, count in port["errors"].items():
            if (rise := count - earlier.get((port["name"], name), count)) > 0:
                rises.setdefault(port["name"], {})[name] = rise
    return rises


def ethernet_gbit(interfaces: Iterable[str], root: Path = ROOT) -> float | None:
    """The interfaces' total Gb/s. None if any is virtual, since a veth or bridge always reports 10 Gb/s."""
    speeds = []
    for name in interfaces:
        folder = root / "sys/class/net" / name
        speed = read(folder / "speed") or ""  # Mb/s, or -1
        if not speed.isdigit() or not ((folder / "device").exists() or (folder / "bonding").exists()):
            return None
        speeds.append(int(speed) / 1000)
    return sum(speeds) or None
