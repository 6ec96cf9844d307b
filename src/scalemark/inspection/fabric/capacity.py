"""What a node's NICs and NVLinks should carry, and what its ports say of their own health."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from scalemark.errors import BadInput
from scalemark.protocol.fabric import Measurement, NodeLinks
from scalemark.terminal import count, some

# In public logs, healthy NICs deliver 80% to 98% of their rate, and NVLinks 75% to 82%.
_NIC_YIELD, _NVLINK_YIELD = 0.9, 0.78
_PCIE_GB_S = 10  # the least that a ring through PCIe should carry
_GPUS_PER_NODE = 8  # a node with 16 or 32 NICs has several for each GPU
_TCP_GBIT = 25  # sockets seldom fill a faster link
_INFINIBAND_GBIT = {"qdr": 32, "fdr": 56, "edr": 100, "hdr100": 100, "hdr": 200, "ndr200": 200, "ndr": 400, "xdr": 800}
_NVLINK_GB_S = {"nvlink1": 80, "nvlink2": 150, "nvlink3": 300, "nvlink4": 450, "nvlink5": 900}  # a GPU, one way
_NICS = re.compile(r"(?:([1-9]\d{0,2})[x\u00d7*])?(?:(\d{1,4}(?:\.\d+)?)(?:[Gg](?:b(?:it|ps|e)?|bE|BE)?)(?:/s)?|(\w+))")
_CONGESTION = re.compile("discard|packet_seq|ack_timeout")  # counters that also rise on a healthy, busy port


@dataclass(frozen=True)
class Links:
    """Of one node."""

    nics: int = 0
    nic_gbit: float = 0
    nvlink_gb_s: float | None = None
    named: bool = False  # by the user, who knows which are in use
    rdma: bool = True


@dataclass(frozen=True)
class Expectation:
    gb_s: float
    links: str  # in words
    certain: bool  # nothing but a fault explains a much lower figure


def parse(text: str) -> Links:
    """Links as a user names them: 8x400G, 200Gb/s, 4xHDR, nvlink4, or 8xNDR,nvlink4."""
    nics, gbit, nvlink = 0, 0.0, None
    for word in re.split("[,+]", text.replace(" ", "")):
        match = _NICS.fullmatch(word)
        speed = match and (float(match[2]) if match[2] else _INFINIBAND_GBIT.get(match[3].lower()))
        if word.lower() in _NVLINK_GB_S and not nvlink:
            nvlink = _NVLINK_GB_S[word.lower()]
        elif match and speed and not nics:
            nics, gbit = int(match[1] or 1), speed
        else:
            raise BadInput(
                f"--links {text} is not understood. Give one node's NICs in gigabits (8x400G, 200Gb/s, 4xHDR, NDR), "
                "its NVLink (nvlink1 to nvlink5), or both (8xNDR,nvlink4)."
            )
    return Links(nics, gbit, nvlink, named=True)


def of_node(node: NodeLinks) -> Links:
    nvlink = node.get("nvlink_gb_s")
    if (rates := _active(node)) and any(map(_is_rdma, node.get("transports", []))):
        usual = max(sorted(rates), key=lambda rate: rate * rates.count(rate))  # not the management ports'
        return Links(rates.count(usual), usual, nvlink)
    return Links(1, min(node.get("ethernet_gbit") or 0, _TCP_GBIT), nvlink, rdma=False)


def expect(run: Measurement, links: Links) -> Expectation | None:
    """The bus bandwidth that large messages should reach, if these links determine it."""
    nodes, ring = len(run.hosts), run.collective not in ("alltoall", "sendrecv")
    if not nodes or run.gpus < 2 or run.collective in ("unknown", "gather", "scatter", "hypercube"):
        return None
    nvlink = links.nvlink_gb_s and links.nvlink_gb_s * _NVLINK_YIELD
    if nodes == 1:
        # The inventory does not say whether NVLink joins all the GPUs, or only pairs of them.
        return Expectation(nvlink, f"NVLink at {links.nvlink_gb_s:g} GB/s", links.named) if nvlink else None
    if not links.nic_gbit or (run.collective == "sendrecv" and nodes > 2):  # NCCL gives it fewer channels there
        return None
    per_node = max(1, run.gpus // nodes)
    nics = min(links.nics, per_node * max(1, links.nics // _GPUS_PER_NODE))
    gb_s = nics * links.nic_gbit / 8 * _NIC_YIELD
    if run.collective == "alltoall":  # a node's GPUs share its NICs, and some of their data stays in the node
        gb_s *= (run.gpus - 1) / (run.gpus - per_node) / per_node
    elif not ring:
        gb_s /= min(nics, per_node)
    if per_node > 1 and (nvlink or not links.named):
        gb_s = min(gb_s, nvlink or _PCIE_GB_S)
    certain = links.named or (links.rdma and nics == per_node)
    return Expectation(gb_s, f"{nics} x {links.nic_gbit:g} Gb/s", certain)


def saturates(run: Measurement, expected: Expectation) -> bool:
    """Whether its largest size takes long enough for latency not to set the figure."""
    return run.largest_bytes >= expected.gb_s * 1e9 * (500e-6 + 10e-6 * run.gpus)


def on_sockets(nodes: Mapping[str, NodeLinks]) -> list[str]:
    """Hosts whose ranks used TCP although an RDMA port was up."""
    return [
        host
        for host, node in nodes.items()
        if _active(node)
        and any("socket" in name.lower() for name in node.get("transports", []))
        and not any(map(_is_rdma, node.get("transports", [])))
    ]


def port_faults(nodes: Mapping[str, NodeLinks]) -> dict[str, list[str]]:
    """By host, how its ports fall short of most nodes', and which of their error counters rose."""
    faults = defaultdict(list)
    totals = {host: sum(_active(node)) for host, node in nodes.items() if "ports" in node}
    usual = max(statistics.multimode(totals.values()), default=0)
    for host, node in nodes.items():
        if totals.get(host, usual) < usual:
            ports = Counter(f"at {p['rate_gbit'] or 0:g} Gb/s" for p in node["ports"] if p["state"] == "ACTIVE")
            up = ", ".join(f"{count(number, 'port')} {rate}" for rate, number in ports.items()) or "no active port"
            down = [port["name"] for port in node["ports"] if port["state"] != "ACTIVE"]
            sentence = f"It has {up}, where most nodes have {usual:g} Gb/s in all."
            faults[host].append(sentence + (f" Not active: {some(down)}." if down else ""))
        faults[host] += _errors(node)
    return {host: each for host, each in faults.items() if each}


def _errors(node: NodeLinks) -> Iterator[str]:
    for port, counters in node.get("new_errors", {}).items():
        if risen := [f"{name} by {n:,}" for name, n in counters.items() if n > 0 and not _CONGESTION.search(name)]:
            yield f"On {port}, error counters rose during the test: {', '.join(risen)}."


def _active(node: NodeLinks) -> list[float]:
    return [port["rate_gbit"] or 0 for port in node.get("ports", []) if port["state"] == "ACTIVE"]


def _is_rdma(transport: str) -> bool:
    return bool(re.search(r"\bIB|RDMA|RoCE|OFI|Libfabric|UCX", transport, re.I))
