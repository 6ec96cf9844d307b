"""Which links carried a run. A log does not say, so a figure that the usual ones cannot give points to others."""

from collections.abc import Mapping
from dataclasses import replace

from scalemark.config import cards
from scalemark.inspection.fabric import capacity, shares
from scalemark.inspection.fabric.capacity import HEALTHY, Expectation, Links
from scalemark.protocol.fabric import Measurement, NodeLinks

_FULL_RATE = 1.12  # of what NICs should carry: their line rate
_IBSTAT_LANES = 4


def expected(run: Measurement, nodes: Mapping[str, NodeLinks], named: Links | None) -> Expectation | None:
    """What the run should reach over the links of its slowest node."""
    ends = {capacity.of_node(nodes.get(host, {}), run, named) for host in run.hosts}
    each = [_over(run, links) for links in ends]
    return min(filter(None, each), key=lambda due: due.gb_s) if each and all(each) else None


def of_a_ring(run: Measurement, nodes: Mapping[str, NodeLinks], named: Links | None) -> Expectation | None:
    """What its links carry, whatever its collective. None only if their rate is unknown."""
    return expected(replace(run, collective="all_gather"), nodes, named)


def most_gb_s(run: Measurement, due: Expectation) -> float:
    """With trees or in-switch reduction, all-reduce sends each byte over a NIC once and counts it twice."""
    return due.unhindered_gb_s * (2.4 if run.collective == "all_reduce" else 1.5)


def _over(run: Measurement, links: Links) -> Expectation | None:
    usual = capacity.expect(run, links)
    if len(run.hosts) < 2 or not run.sizes:
        return usual

    def carried_it(other: Expectation) -> bool:
        gb_s = shares.figure(run, run.largest_bytes)
        return gb_s >= HEALTHY * other.unhindered_gb_s or bool(usual and gb_s > most_gb_s(run, usual))

    if run.stage == "log" and capacity.may_bypass_nics(run):
        rack = capacity.expect(replace(run, hosts=run.hosts[:1]), links)
        if rack and carried_it(rack):
            return replace(rack, links=f"{rack.links}, which joins them", certain=False)
    if usual and links.named and usual.nics < links.nics:
        every = capacity.expect(run, links, every_nic=True)
        if every and carried_it(every):
            return replace(every, certain=False)
    if usual and run.stage == "log" and run.gpus > len(run.hosts) and _may_lack_nvlink(run, links):
        return replace(usual, certain=False)
    return usual


def _may_lack_nvlink(run: Measurement, links: Links) -> bool:
    """PCIe between such cards can hold a healthy node far below its NICs."""
    return not links.nvlink_certain and bool(cards.variant(run.device)) and cards.plugs_in(run.device)


def one_nic_hint(gb_s: float, due: Expectation) -> str:
    """A sentence to append if several NICs gave what one would, or else nothing."""
    if due.nics < 2 or not HEALTHY <= gb_s * due.nics / due.unhindered_gb_s <= _FULL_RATE:
        return ""
    lanes = " 4X in ibstat is the lanes of one port, not four NICs." if due.nics == _IBSTAT_LANES else ""
    return f" The figure fits one NIC: check how many a node has, and NCCL_IB_HCA.{lanes}"
