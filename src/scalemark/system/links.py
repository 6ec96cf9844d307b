"""A node's network ports, as sysfs shows them to any user."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from scalemark.protocol.fabric import RdmaPort
from scalemark.system.host import ROOT, read

_MANAGEMENT_GBIT = 25
# protocol/counters.py has their limits.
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
    "hw_counters/rx_drops",  # this and the rest are EFA's
    "hw_counters/retrans_timeout_events",
    "hw_counters/unresponsive_remote_events",
    "hw_counters/impaired_remote_conn_events",
]
_UNTRAINED_GBIT = (None, 2.5, 10, 40)  # what a port with no link may show, whatever its real rate


def rdma_ports(root: Path = ROOT) -> list[RdmaPort]:
    """All of them, storage and management ports too. `in_use` picks among them."""
    verbs, slingshot = root.glob("sys/class/infiniband/*/ports/*"), root.glob("sys/class/cxi/cxi*")
    return [*map(_port, sorted(verbs)), *map(_slingshot_port, sorted(slingshot))]


def in_use(ports: list[RdmaPort], named: Collection[str] = ()) -> list[RdmaPort]:
    """The ports that carry training: those that NCCL's log names, or else the largest set of like, active ones."""
    if named:
        return [port for port in ports if port["name"] in named]
    alike = defaultdict(list)
    for port in active(ports):
        alike[port["rate_gbit"] or 0, port.get("link_layer")].append(port)
    return max(alike.values(), key=total_gbit, default=[])


def active(ports: list[RdmaPort]) -> list[RdmaPort]:
    """Virtual functions are left out, since they repeat their port."""
    return [port for port in ports if port["state"] == "ACTIVE" and not port.get("virtual")]


def is_for_rdma(port: RdmaPort) -> bool:
    """False for a slow Ethernet port, which may be only for management."""
    return port.get("link_layer") != "Ethernet" or (port["rate_gbit"] or 0) > _MANAGEMENT_GBIT


def compute_ports(ports: list[RdmaPort]) -> dict[str, bool]:
    """Whether each port that is like those in use is up."""
    return {port["name"]: port["state"] == "ACTIVE" for port in like(ports, in_use(ports))}


def like(ports: list[RdmaPort], used: list[RdmaPort]) -> list[RdmaPort]:
    """The ports, up or down, that cannot be told from those in use."""
    layers, rates = {port.get("link_layer") for port in used}, {port["rate_gbit"] for port in used}
    return [
        port
        for port in ports
        if port in used or (port.get("link_layer") in layers and not port.get("virtual"))
        if port["rate_gbit"] in rates or (port["state"] != "ACTIVE" and port["rate_gbit"] in _UNTRAINED_GBIT)
    ]


def total_gbit(ports: list[RdmaPort]) -> float:
    return sum(port["rate_gbit"] or 0 for port in ports)


def _port(folder: Path) -> RdmaPort:
    rate = re.match(r"(\d+(?:\.\d+)?) Gb/sec", read(folder / "rate") or "")  # such as 400 Gb/sec (4X NDR)
    counters = {Path(name).name: read(folder / name) or "" for name in _ERRORS}
    return {
        "name": f"{folder.parts[-3]}:{folder.name}",
        "state": (read(folder / "state") or "UNKNOWN").rpartition(" ")[2],  # such as 4: ACTIVE
        "rate_gbit": (float(rate[1]) or None) if rate else None,
        "link_layer": read(folder / "link_layer"),
        "errors": {name: int(value) for name, value in counters.items() if value.isdigit()},
        "virtual": (folder.parents[1] / "device/physfn").exists(),
    }


def _slingshot_port(folder: Path) -> RdmaPort:
    """Slingshot has no verbs port, but each NIC has an Ethernet interface, such as hsn0."""
    interface = next(folder.glob("device/net/*"), folder)
    return {
        "name": folder.name,
        "state": "DOWN" if read(interface / "operstate") == "down" else "ACTIVE",
        "rate_gbit": _gbit(interface),
        "link_layer": "Slingshot",
        "errors": {},
        "virtual": (folder / "device/physfn").exists(),
    }


def _gbit(interface: Path) -> float | None:
    speed = read(interface / "speed") or ""  # Mb/s, or -1
    return int(speed) / 1000 if speed.isdigit() else None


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
        speed = _gbit(folder)
        if speed is None or not ((folder / "device").exists() or (folder / "bonding").exists()):
            return None
        speeds.append(speed)
    return sum(speeds) or None
