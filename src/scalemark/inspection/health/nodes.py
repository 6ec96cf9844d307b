"""A node's usable cards, against those on its bus and those of like nodes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from scalemark.analysis.fault_table import REMEDIES
from scalemark.analysis.targets import Target, card_indices
from scalemark.config import cards
from scalemark.inspection.judgement import FAIL, INCONCLUSIVE, PASS, Check, Suspect
from scalemark.protocol.result import Result
from scalemark.protocol.telemetry import BusReading, Health
from scalemark.protocol.verdicts import Given
from scalemark.terminal import count, some

TEST = "health"


@dataclass
class _Node:
    model: str | None = None
    seen: set[object] = field(default_factory=set)  # its cards that ran, or that an inventory lists
    buses: list[BusReading] = field(default_factory=list)
    lost: int = 0  # cards that a snapshot names as lost, each in a check of its own

    @property
    def on_bus(self) -> int:
        return min((cards for bus in self.buses if (cards := bus.get("on_bus"))), default=0)

    @property
    def lacks_only_its_lost_cards(self) -> bool:
        return bool(self.lost) and all(bus["usable"] + self.lost >= bus["given"] for bus in self.buses)

    @property
    def cards(self) -> int:
        return self.on_bus or max([len(self.seen), *(bus.get("usable") or 0 for bus in self.buses)])


def checks(records: Sequence[Result], healths: Sequence[Health]) -> list[Check]:
    nodes: dict[str, _Node] = defaultdict(_Node)
    for record, health in zip(records, healths, strict=True):
        for card in health["cards"]:
            node = nodes[card["host"]]
            node.model = node.model or card.get("name")
            node.lost += bool(card.get("lost") and card.get("at_a_glance"))
            node.seen.add(card.get("uuid") or card.get("index"))
        for bus in health["buses"]:
            nodes[bus["host"]].buses.append(bus)
        for inventory in record.system.get("nodes") or []:
            if inventory.get("host") in nodes:
                nodes[inventory["host"]].seen |= card_indices(inventory).keys()
    most: dict[str | None, int] = defaultdict(int)
    for node in nodes.values():
        most[node.model] = max(most[node.model], node.cards)
    chosen = any(map(_chooses_cards, records))
    unnamed = {host: node for host, node in nodes.items() if not node.lacks_only_its_lost_cards}
    return [_check(Target("node", (host,)), node, most[node.model], chosen=chosen) for host, node in unnamed.items()]


def _chooses_cards(record: Result) -> bool:
    """Whether the user chose which cards to use, or how many. An inspection's plan sets a run's devices itself."""
    if not record.attempt:
        return bool(record.spec.get("devices"))
    return bool((job := given(record)) and job.get("chose_cards"))


def given(record: Result) -> Given | None:
    return record.attempt["options"].get("given") if record.attempt else None


def _check(target: Target, node: _Node, most: int, *, chosen: bool) -> Check:
    short = [bus for bus in node.buses if (bus.get("usable") or 0) < (bus.get("given") or 0)]
    if short and not chosen:
        bus = min(short, key=lambda bus: (not bus.get("lost"), bus.get("usable") or 0))
        message = f"Only {bus.get('usable') or 0} of its {count(bus['given'], 'GPU')} can be used."
        if missing := bus.get("missing"):
            message += f" The driver does not show the one at {some(missing)}."
        if not bus.get("lost"):
            return Check(TEST, target, INCONCLUSIVE, f"{message} See nvidia-smi and dmesg there.", evidence=message)
        message += f" {count(bus['lost'], 'GPU')} fell off the bus."
        advised, details = f"{message} {REMEDIES['reboot']}", {"faults": ["lost"], "remedy": "reboot"}
        return Suspect(TEST, target, FAIL, advised, details=details, remedy="reboot", evidence=message)
    if node.cards < most and not (chosen and node.on_bus):
        message = f"It shows {count(node.cards, 'GPU')}, and another node {most}."
        return Check(TEST, target, INCONCLUSIVE, f"{message} Run nvidia-smi there.", evidence=message)
    design = cards.nvlink(node.model)
    if design and design.board_gpus and node.on_bus == design.board_gpus - 1 and not chosen:  # no board holds seven
        message = f"Its bus shows {node.on_bus} GPUs, and such a board holds {design.board_gpus}."
        return Check(TEST, target, INCONCLUSIVE, f"{message} Run lspci there.", evidence=message)
    return Check(TEST, target, PASS, "No GPU is missing.")
