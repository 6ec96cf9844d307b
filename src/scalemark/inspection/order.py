"""What was ordered, against what the nodes say that they hold. More than was ordered is no fault."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from scalemark import names
from scalemark.analysis.targets import FLEET, Target
from scalemark.inspection.judgement import FAIL, INCONCLUSIVE, PASS, WORST_FIRST, Check, Suspect
from scalemark.protocol.machine import NodeInventory
from scalemark.protocol.verdicts import Verdict
from scalemark.terminal import count

TEST = "health"
ORDER = "order"  # the subtest of these checks
Item = Literal["nodes", "card", "memory_gb", "gpus", "nics"]
LABELS: dict[Item, str] = {
    "nodes": "Nodes",
    "card": "GPU",
    "memory_gb": "Memory of a GPU",
    "gpus": "GPUs in a node",
    "nics": "NICs in a node",
}
_USABLE = 0.97  # of a card's nominal memory, since ECC and the driver keep some
_SOLD_GB = (8, 12, 16, 20, 24, 32, 40, 48, 64, 80, 94, 96, 128, 141, 144, 180, 186, 192, 256, 288)


@dataclass(frozen=True)
class Order:
    """None where the contract says nothing."""

    nodes: int | None = None
    card: str | None = None
    memory_gb: float | None = None  # of each card
    gpus: int | None = None  # in each node
    nics: int | None = None  # active RDMA ports in each node

    def __bool__(self) -> bool:
        return self != Order()

    @property
    def is_for_gpus(self) -> bool:
        return bool(self.card or self.memory_gb or self.gpus)


@dataclass(frozen=True)
class Line:
    """One item of the order, for a table."""

    item: Item
    ordered: str | None
    delivered: dict[str, int]  # each value that was found, with how many cards or nodes have it; the commonest first
    verdict: Verdict | None  # None if it was not ordered, or no node answered

    @property
    def label(self) -> str:
        return LABELS[self.item]


@dataclass(frozen=True)
class _Found:
    item: Item
    target: Target
    value: str
    verdict: Verdict | None


def checks(order: Order, inventories: Sequence[NodeInventory], nodes: int | None = None) -> list[Check]:
    """A check for each card or node that falls short, and a pass for each item that all of them meet.

    nodes: how many were given to the test, whether or not they answered. None leaves their number unchecked."""
    found = [each for each in _found(order, inventories, nodes) if each.verdict]
    short = [_shortfall(order, each) for each in found if each.verdict != PASS]
    met = {each.item for each in found} - {each.item for each in found if each.verdict != PASS}
    passed = [f"{LABELS[item]}: as ordered ({_ordered(order, item)})." for item in LABELS if item in met]
    return [*short, *(Check(TEST, FLEET, PASS, message, subtest=ORDER) for message in passed)]


def lines(order: Order, inventories: Sequence[NodeInventory], nodes: int | None = None) -> list[Line]:
    """A line for each item that was ordered or found."""
    found, table = list(_found(order, inventories, nodes)), []
    for item in LABELS:
        own = [each for each in found if each.item == item]
        verdict = min((each.verdict for each in own if each.verdict), key=WORST_FIRST.index, default=None)
        delivered = dict(Counter(each.value for each in own).most_common())
        table.append(Line(item, _ordered(order, item), delivered, verdict))
    return [line for line in table if line.ordered or line.delivered]


def sold_gb(size: int, ordered: float | None = None) -> float:
    """A card's memory as its vendor counts it: in GiB, with what ECC and the driver keep. Some have two sizes."""
    fitting = [sold for sold in _SOLD_GB if round(size / 2**30) <= sold <= size / 1e9 / _USABLE]
    return ordered if ordered and ordered in fitting else min(fitting, default=round(size / 2**30))


def _found(order: Order, inventories: Sequence[NodeInventory], nodes: int | None) -> Iterator[_Found]:
    if nodes is not None:
        yield _Found("nodes", FLEET, f"{nodes:,}", _at_least(nodes, order.nodes))
    for inventory in inventories:
        node, cards = Target("node", (inventory["host"],)), inventory.get("gpus") or []
        yield _Found("gpus", node, str(len(cards)), _at_least(len(cards), order.gpus))
        nics = _nics(inventory, order.nics)
        yield _Found("nics", node, str(nics), _at_least(nics, order.nics))
        if not cards and not order.gpus and (order.card or order.memory_gb):
            yield _Found("card" if order.card else "memory_gb", node, "none", FAIL)
        for card in cards:
            target, name, memory = Target("gpu", node.hosts, card["index"], card["uuid"]), card["name"], card["memory"]
            yield _Found("card", target, name or "unknown", _is_card(name, order.card))
            verdict = _at_least(memory / 1e9 / _USABLE if memory else None, order.memory_gb)
            yield _Found(
                "memory_gb", target, f"{sold_gb(memory, order.memory_gb):g} GB" if memory else "unknown", verdict
            )


def _nics(inventory: NodeInventory, ordered: int | None) -> int:
    """Storage and management ports count, unless the order is plainly for the compute ports alone."""
    ports, gpus = inventory.get("compute_ports") or {}, len(inventory.get("gpus") or [])
    up = sum(ports.values())
    if ordered and ordered <= gpus and (ordered == len(ports) or ordered == gpus < 2 * up):
        return up
    return len(inventory["infiniband"])


def _at_least(found: float | None, ordered: float | None) -> Verdict | None:
    if ordered is None:
        return None
    return INCONCLUSIVE if found is None else PASS if found >= ordered else FAIL


def _is_card(name: str | None, ordered: str | None) -> Verdict | None:
    """A name that we do not know may be a misspelling. The driver's name may also say less than the order's."""
    if ordered is None:
        return None
    if name and names.names_card(ordered, name):
        return PASS
    return FAIL if name and names.is_known_card(ordered) and not names.names_card(name, ordered) else INCONCLUSIVE


def _ordered(order: Order, item: Item) -> str | None:
    if (value := getattr(order, item)) is None:
        return None
    return f"{value:g} GB" if item == "memory_gb" else str(value)


def _shortfall(order: Order, found: _Found) -> Check:
    ordered, value = _ordered(order, found.item), found.value
    message = {
        "nodes": f"The order is for {count(order.nodes or 0, 'node')}, and this test had {value}.",
        "card": f"The order is for {ordered}, and it reports {value}.",
        "memory_gb": f"The order is for {ordered} of GPU memory, and it reports {value}.",
        "gpus": f"The order is for {count(order.gpus or 0, 'GPU')} in a node, and it shows {value}.",
        "nics": f"The order is for {count(order.nics or 0, 'NIC')} in a node, and it has {value} with a working link.",
    }[found.item]
    if found.verdict == INCONCLUSIVE:
        advice = "See nvidia-smi there, and write the card in the contract as it does."
        return Check(TEST, found.target, INCONCLUSIVE, f"{message} {advice}", subtest=ORDER)
    if found.target == FLEET:
        return Check(TEST, FLEET, FAIL, message, subtest=ORDER)
    return Suspect(TEST, found.target, FAIL, message, details={"ordered": found.item}, subtest=ORDER)
