"""What a node's NICs and NVLinks should carry."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from scalemark.config import cards
from scalemark.errors import BadInput
from scalemark.inspection.probe import floors
from scalemark.protocol.diagnosis import ProbedCard
from scalemark.protocol.fabric import Measurement, NodeLinks, RdmaPort
from scalemark.system import links as sysfs

# In public logs, healthy NICs deliver 80% to 98% of their rate, and NVLinks 75% to 82%.
_NIC_YIELD, _NVLINK_YIELD = 0.9, 0.78
HEALTHY = 0.8  # of what the links should carry
_PCIE_SHARE = 1 / 16  # of the NICs' rate. A ring through PCIe that carries less proves nothing about them.
_GEN4_GB_S = 25  # what 16 lanes of PCIe deliver. Each generation doubles it.
_TCP_GBIT = 25  # sockets seldom fill a faster link
_INFINIBAND_GBIT = {"qdr": 32, "fdr": 56, "edr": 100, "hdr100": 100, "hdr": 200, "ndr200": 200, "ndr": 400, "xdr": 800}
_NVLINK_GB_S = {"nvlink1": 80, "nvlink2": 150, "nvlink3": 300, "nvlink4": 450, "nvlink5": 900}  # a GPU, one way
_NICS = re.compile(r"(?:([1-9]\d{0,2})[x\u00d7*])?(?:(\d{1,4}(?:\.\d+)?)(?:[Gg](?:b(?:it|ps|e)?|bE|BE)?)(?:/s)?|(\w+))")
_NVLINK_RATE = re.compile(r"nvlink[=:]([1-9]\d{1,3}(?:\.\d+)?)(?:GB/s)?", re.I)


@dataclass(frozen=True)
class Links:
    """Of one node."""

    nics: int = 0
    nic_gbit: float = 0
    nvlink_gb_s: float | None = None
    named: bool = False  # by the user, who knows which are in use
    rdma: bool = True
    nvlink_certain: bool = False  # it should join all the GPUs at this rate
    no_nvlink: bool = False  # the node's inventory shows none that joins its GPUs
    pcie_generation: int | None = None  # between a GPU and its NIC
    pcie_gb_s: float | None = None  # the least that a ring through PCIe should carry
    of_lesser_nodes: bool = False  # the user named these, so a node with more or faster NICs is held to its own


@dataclass(frozen=True)
class Expectation:
    gb_s: float
    links: str  # in words
    certain: bool  # nothing but a fault explains a much lower figure
    unhindered_gb_s: float  # were NVLink and PCIe no limit
    nics_gb_s: float = math.inf  # what fills the NICs, as far as their slots allow. Nothing within one node does.
    nics: int = 0  # how many of a node's NICs carry it


def parse(text: str) -> Links:
    """Links as a user names them: 8x400G, 200Gb/s, 4xHDR, nvlink4, nvlink=200GB/s, or 8xNDR,nvlink4."""
    nics, gbit, nvlink = 0, 0.0, None
    for word in re.split("[,+]", text.replace(" ", "")):
        match = _NICS.fullmatch(word)
        speed = match and (float(match[2]) if match[2] else _INFINIBAND_GBIT.get(match[3].lower()))
        rate = _NVLINK_RATE.fullmatch(word)
        if (rate or word.lower() in _NVLINK_GB_S) and not nvlink:
            nvlink = float(rate[1]) if rate else _NVLINK_GB_S[word.lower()]
        elif match and speed and not nics:
            nics, gbit = int(match[1] or 1), speed
        else:
            raise BadInput(
                f"--links {text} is not understood. Give one node's NICs in gigabits (8x400G, 200Gb/s, 4xHDR, NDR), "
                "its NVLink (nvlink1 to nvlink5, or one way as in nvlink=200GB/s), or both (8xNDR,nvlink4)."
            )
    return Links(nics, gbit, nvlink, named=True)


def of_node(node: NodeLinks, run: Measurement, named: Links | None = None) -> Links:
    """A node's links in this run. What the user names comes first, then the card's design, then the inventory."""
    if named and named.nics:
        nics, own = named, _in_use(node, named)
        if named.of_lesser_nodes and math.prod(own) > named.nics * named.nic_gbit:
            nics = replace(named, nics=own[0], nic_gbit=own[1])
    elif ports := ports_in_use(node):
        nics = Links(len(ports), sysfs.total_gbit(ports) / len(ports))
    else:
        nics = Links(1, min(node.get("ethernet_gbit") or 0, _TCP_GBIT), rdma=False)
    nics = replace(nics, pcie_generation=_pcie_generation(node, run.device))
    found, design = node.get("nvlink_gb_s"), cards.nvlink(run.device)
    per_node = run.gpus / max(1, len(run.hosts))
    if named and named.nvlink_gb_s:
        # An H800 has H100's generation with fewer links, and most bridges join only two cards.
        gb_s = min(named.nvlink_gb_s, design.gb_s) if design else named.nvlink_gb_s
        return replace(nics, nvlink_gb_s=gb_s, nvlink_certain=not (design and design.optional and per_node > 2))
    if not found:
        nics = replace(nics, no_nvlink="nvlink_gb_s" in node, pcie_gb_s=_pcie_gb_s(node, run))
    whole = per_node >= cards.BOARD_GPUS
    if design and design.joins_all:
        certain = whole or design.spans_nodes
        gb_s = min(design.gb_s, found) if found and not certain else design.gb_s
        return replace(nics, nvlink_gb_s=gb_s, nvlink_certain=certain)
    return replace(nics, nvlink_gb_s=design.gb_s if design and design.layout == "direct" and whole else found)


def in_fleet(named: Links | None, nodes: Mapping[str, NodeLinks]) -> Links | None:
    """In a fleet of unequal nodes, --links may describe the lesser ones."""
    if not named:
        return None
    builds = {_in_use(node, named) for node in nodes.values() if ports_in_use(node)}
    lesser = len(builds) > 1 and named.nics == min(builds, key=lambda build: (math.prod(build), build))[0]
    return replace(named, of_lesser_nodes=lesser)


def _in_use(node: NodeLinks, named: Links) -> tuple[int, float]:
    """How many NICs, and their rate."""
    ports = ports_in_use(node)
    return len(ports), _built_gbit(ports) or named.nic_gbit


def _built_gbit(ports: list[RdmaPort]) -> float:
    """A port that is slower than the others of its node is a fault, and no design."""
    return max((port["rate_gbit"] or 0 for port in ports), default=0)


def _pcie_gb_s(node: NodeLinks, run: Measurement) -> float | None:
    card = ProbedCard(
        name=node.get("card") or run.device or "",
        own={"healthy": node.get("healthy", {})},
        max_pcie_generation=node.get("pcie_generation"),
        pcie_width=node.get("pcie_width"),
        max_pcie_width=node.get("max_pcie_width"),
    )
    gpus = run.gpus // max(1, len(run.hosts))
    floor = floors.collective(card, [[None] * (gpus - 1)] * gpus, size=2**30)
    return floor.healthy if floor else None


def _pcie_generation(node: NodeLinks, device: str | None) -> int | None:
    """A slot that is one generation behind its card is a common design. An older one excuses no more than that."""
    card = cards.variant(device) or cards.Variant("")
    design, slot = card.pcie_generation, node.get("pcie_generation")
    if card.c2c or not design:
        return None
    return design - 1 if slot and slot < design else design


def _slot_gb_s(generation: int | None) -> float:
    return _GEN4_GB_S * 2.0 ** (generation - 4) if generation else math.inf


def least_card(names: Iterable[str | None]) -> str | None:
    """The one with the slowest links, which sets the speed of a run that has them all."""

    def links(name: str) -> tuple[float, int, str]:
        card = cards.variant(name) or cards.Variant(name)
        joined = card.nvlink.gb_s if card.nvlink and not card.nvlink.optional else 0
        return joined, card.pcie_generation or 0, name

    return min(filter(None, set(names)), key=links, default=None)


def by_least_card(run: Measurement) -> Measurement:
    return replace(run, device=least_card(node.get("card") for node in run.links.values()) or run.device)


def nics_for(links: Links, gpus: int) -> int:
    """How many of a node's NICs that many of its GPUs use, at least. A node with 16 or 32 has several for each."""
    return min(links.nics, gpus * max(1, links.nics // cards.BOARD_GPUS))


def _nics_and_slots(node: NodeLinks, run: Measurement) -> tuple[float, float]:
    """The GB/s of the NICs that the node has for this run's GPUs, even if they are down or idle, and of its slots."""
    used, gpus = ports_in_use(node), run.gpus // len(run.hosts)
    nics = nics_for(Links(len(sysfs.like(node.get("ports", []), used))), gpus)
    gbit = _built_gbit(used) or 1  # where no rate can be read, their number still tells nodes apart
    return nics * gbit / 8 * _NIC_YIELD, gpus * _slot_gb_s(_pcie_generation(node, node.get("card") or run.device))


def fitted_gb_s(node: NodeLinks, run: Measurement) -> float:
    """What the node is built to send to others. 0 if that is not known."""
    return min(_nics_and_slots(node, run)) if len(run.hosts) > 1 else 0


def least_fitted(run: Measurement) -> float:
    """Like its least card, that sets a run's speed."""
    return min(filter(None, (fitted_gb_s(node, run) for node in run.links.values())), default=0)


def slots_limit_nics(node: NodeLinks, run: Measurement) -> bool:
    nics, slots = _nics_and_slots(node, run)
    return slots < nics


def ran_on_cpu(run: Measurement) -> bool:
    gloo = any("gloo" in node.get("transports", []) for node in run.links.values())
    return gloo or (run.device or "").startswith("CPU")


def through_pcie(run: Measurement) -> bool:
    """Whether a node's GPUs had only PCIe between them, and are of a kind that needs no more."""

    def has_only_pcie(node: NodeLinks) -> bool:
        return "nvlink_gb_s" in node and not node["nvlink_gb_s"] and cards.plugs_in(node.get("card") or run.device)

    return run.gpus > len(run.hosts) and any(map(has_only_pcie, run.links.values())) and not ran_on_cpu(run)


def clears_pcie_floor(run: Measurement, gb_s: float) -> bool:
    least = min(filter(None, (_pcie_gb_s(node, run) for node in run.links.values())), default=0)
    return gb_s >= HEALTHY * least


def may_bypass_nics(run: Measurement) -> bool:
    """Whether NVLink may have carried it between nodes, as in a GB200 rack. We turn that off, but a log need not."""
    if len(run.hosts) < 2 or run.outcome != "ok":
        return False
    if not any("used" in node for node in run.links.values()):  # a log, or a record from before NCCL's log was read
        return bool((design := cards.nvlink(run.device)) and design.spans_nodes)
    return any("P2P/MNNVL" in node.get("transports", []) for node in run.links.values())


def ports_in_use(node: NodeLinks) -> list[RdmaPort]:
    rdma = any(map(_is_rdma, node.get("transports", [])))
    return sysfs.in_use(node.get("ports", []), node.get("used") or ()) if rdma else []


def lost_ports(node: NodeLinks, gpus: int) -> list[RdmaPort]:
    """Down ports that look like those in use. Beyond one for each GPU, they are taken to be for storage."""
    alike = sysfs.like(node.get("ports", []), ports_in_use(node))
    down = [port for port in alike if port["state"] != "ACTIVE"]
    return down if len(alike) - len(down) < gpus else []


def idle_ports(node: NodeLinks, gpus: int) -> list[RdmaPort]:
    """Unused ports that look more like the training network than those in use do."""
    used = ports_in_use(node)
    idle = sysfs.in_use([port for port in node.get("ports", []) if port not in used])
    if not used or sysfs.total_gbit(idle) <= sysfs.total_gbit(used):
        return []
    return idle if len(used) < gpus or sysfs.total_gbit(idle[:1]) > sysfs.total_gbit(used) else []


def expect(run: Measurement, links: Links, *, every_nic: bool = False) -> Expectation | None:
    """The bus bandwidth that large messages should reach, if these links determine it.

    every_nic: its GPUs use all of a node's NICs, even if they are fewer."""
    nodes, ring = len(run.hosts), run.collective not in ("alltoall", "sendrecv")
    if not nodes or run.gpus < 2 or run.collective in ("unknown", "gather", "scatter", "hypercube", "alltoallv"):
        return None
    nvlink = links.nvlink_gb_s and links.nvlink_gb_s * _NVLINK_YIELD
    if nodes == 1:
        if not nvlink and links.no_nvlink and links.pcie_gb_s and ring:
            return Expectation(links.pcie_gb_s, "PCIe", False, links.pcie_gb_s)
        if not nvlink or not (ring or links.nvlink_certain):  # with no switch, a pair has only some of the links
            return None
        return Expectation(nvlink, f"NVLink at {links.nvlink_gb_s:g} GB/s", links.nvlink_certain, nvlink)
    if not links.nic_gbit or (run.collective == "sendrecv" and nodes > 2):  # NCCL gives it fewer channels there
        return None
    per_node = max(1, run.gpus // nodes)
    nics = links.nics if every_nic else nics_for(links, per_node)
    gb_s = nics * links.nic_gbit / 8 * _NIC_YIELD
    slots = min(1, per_node * _slot_gb_s(links.pcie_generation) / gb_s)
    if run.collective == "alltoall":  # a node's GPUs share its NICs, and some of their data stays in the node
        gb_s *= (run.gpus - 1) / (run.gpus - per_node) / per_node
    elif not ring:
        gb_s /= min(nics, per_node)
    certain, most = links.named or (links.rdma and nics == per_node), gb_s
    if per_node > 1 and (nvlink or links.no_nvlink or not links.named):
        most = nvlink or max(links.pcie_gb_s or gb_s, _PCIE_SHARE * gb_s)
        certain &= links.nvlink_certain or bool(nvlink and not links.no_nvlink)
    words = f"{nics} x {links.nic_gbit:g} Gb/s" + (f", behind PCIe Gen{links.pcie_generation}" if slots < 1 else "")
    return Expectation(min(gb_s * slots, most), words, certain, gb_s, gb_s * slots, nics)


def saturates(run: Measurement, expected: Expectation) -> bool:
    """Whether its largest size takes long enough for latency not to set the figure."""
    return run.largest_bytes >= expected.gb_s * 1e9 * (500e-6 + 10e-6 * run.gpus)


def on_sockets(nodes: Mapping[str, NodeLinks]) -> list[str]:
    """Hosts whose ranks used TCP although an InfiniBand, RoCE, EFA or Slingshot port was up."""
    return [
        host
        for host, node in nodes.items()
        if any(map(sysfs.is_for_rdma, sysfs.active(node.get("ports", []))))
        and any("socket" in name.lower() for name in node.get("transports", []))
        and not any(map(_is_rdma, node.get("transports", [])))
    ]


def _is_rdma(transport: str) -> bool:
    return bool(re.search(r"\bIB|RDMA|RoCE|OFI|Libfabric|UCX", transport, re.I))
