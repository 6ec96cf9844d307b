"""The readings that a card should give. A fault cannot be ruled out if its reading is missing."""

from collections.abc import Callable
from typing import NamedTuple

from scalemark.analysis.fault_table import needs_nvlinks, uses_pcie
from scalemark.protocol.telemetry import CardReading


class Reading(NamedTuple):
    value: Callable[[CardReading], object]  # None if the card did not give it
    is_expected: Callable[[CardReading], bool] = lambda _: True
    by_node: bool = False  # only newer drivers give it, so a like card on another node says nothing
    needs_a_run: bool = False  # a snapshot of an idle card does not have it

    def is_due(self, card: CardReading) -> bool:
        return self.is_expected(card) and not (self.needs_a_run and card.get("at_a_glance"))


def _counter(name: str) -> Callable[[CardReading], object]:
    return lambda card: (card.get("new_errors") or {}).get(name)


READINGS = {
    "throttling": Reading(lambda card: card.get("throttle_shares")),
    "the power limit": Reading(lambda card: card.get("power_limit_w")),
    "PCIe width under load": Reading(lambda card: card.get("pcie_width"), uses_pcie, needs_a_run=True),
    "PCIe generation under load": Reading(lambda card: card.get("pcie_generation"), uses_pcie, needs_a_run=True),
    "PCIe replays": Reading(_counter("pcie_replays"), uses_pcie, needs_a_run=True),
    "NVLink states": Reading(lambda card: card.get("nvlinks_up"), needs_nvlinks),
    "NVLink errors": Reading(
        _counter("nvlink_recoveries"), lambda card: bool(card.get("nvlinks_up")), needs_a_run=True
    ),
    "ECC errors": Reading(lambda card: card.get("uncorrected_ecc")),
    "row remaps and retired pages": Reading(lambda card: card.get("pending_repair")),
    "the driver's recovery action": Reading(lambda card: card.get("recovery_action"), by_node=True),
    "Xid events": Reading(lambda card: card.get("xids")),
    "other processes": Reading(lambda card: card.get("other_processes"), needs_a_run=True),
}
