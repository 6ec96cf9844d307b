"""A node's snapshot as a record, which the health judge reads as it does any run's."""

import dataclasses
from collections.abc import Iterator

from scalemark.analysis import faults
from scalemark.config.cards import plugs_in
from scalemark.inspection.health.hosts import PROBE
from scalemark.protocol.machine import Snapshot
from scalemark.protocol.result import ProbeRecord, Result, System
from scalemark.protocol.telemetry import CardReading, Health, HealthLimits
from scalemark.system import links

# A throttle counts only if every sample shows it, since a moment cannot tell how often it comes. No counter is read.
_LIMITS = HealthLimits(throttled=100, corrected_errors=1, link_errors=1)


def record(blank: Result, host: str, snapshot: Snapshot) -> Result:
    """host is the launcher's name for the node."""
    cards = list(_cards(snapshot, host))
    health = Health(limits=_LIMITS, cards=cards, buses=[{**bus, "host": host} for bus in snapshot["buses"]])
    health["hosts"] = [{**snapshot["host"], "host": host}]
    system = System(hosts=[host], nodes=[{**snapshot["node"], "host": host}])
    system["nodes"][0]["compute_ports"] = links.compute_ports(snapshot["host"]["ports"])
    system["device"] = cards[0].get("name") if cards else None
    probe = ProbeRecord(name=PROBE, own_name=snapshot["node"]["host"])
    read = dataclasses.replace(blank, status="ok", reason=None, kind="probe", probe=probe, system=system)
    return faults.with_health(read, health)


def _cards(snapshot: Snapshot, host: str) -> Iterator[CardReading]:
    for card in (each.copy() for each in snapshot["cards"]):
        card["host"] = host
        # A plug-in card may narrow an idle link, and then lowers its generation too. A board's link keeps its width.
        if not card.get("pcie_width") and (card.get("pcie_generation") or not plugs_in(card.get("name"))):
            card["pcie_width"] = card.get("idle_pcie_width")
        yield card
