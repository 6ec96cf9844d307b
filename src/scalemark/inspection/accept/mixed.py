"""Cards of another model than the rest. Health names them, since a later test would see only their figures."""

from collections import Counter
from collections.abc import Iterable, Sequence

from scalemark.analysis.targets import FLEET
from scalemark.inspection import order
from scalemark.inspection.judgement import FAIL, INCONCLUSIVE, Check, Suspect
from scalemark.protocol.machine import NodeInventory
from scalemark.terminal import some

MIXED = "mixed cards"  # the subtest of these checks


def checks(inventories: Iterable[NodeInventory], health: Sequence[Check]) -> list[Check]:
    """Compares the cards that health checked, except those that already fall short of the order."""
    names = {card["uuid"]: card["name"] for node in inventories for card in node.get("gpus") or [] if card["uuid"]}
    short = {check.target.uuid for check in health if check.subtest == order.ORDER and check.verdict == FAIL}
    targets = (check.target for check in health if check.subtest != order.ORDER and check.target.uuid not in short)
    models = {target: name for target in targets if target.uuid and (name := names.get(target.uuid))}
    counts = Counter(models.values()).most_common()
    if len(counts) < 2:
        return []
    if counts[0][1] == counts[1][1]:
        kinds = []
        for model, cards in counts:
            hosts = dict.fromkeys(target.hosts[0] for target, name in models.items() if name == model)
            kinds.append(f"{cards:,} x {model} in {some(list(hosts))}")
        said = f"No model of GPU is the majority: {'; '.join(kinds)}."
        message = f"{said} Test each separately, with devices or a list of hosts."
        return [Check(order.TEST, FLEET, INCONCLUSIVE, message, subtest=MIXED, evidence=said)]
    usual, found = counts[0][0], list[Check]()
    for target, name in models.items():
        if name != usual:
            said = f"It is {name}, but most are {usual}."
            message = f"{said} If that is by design, test each model separately, with devices or a list of hosts."
            found.append(Suspect(order.TEST, target, FAIL, message, subtest=MIXED, evidence=said))
    return found
