"""One `health` check for each GPU and each node, from the readings in any records. A card's worst reading counts."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scalemark import names
from scalemark.analysis import fault_table, faults
from scalemark.analysis.expected_readings import READINGS, Reading
from scalemark.analysis.fault_table import REMEDIES, Fault, Peers, Remedy
from scalemark.analysis.targets import Target
from scalemark.config.cards import plugs_in
from scalemark.inspection.health import findings, hosts, nodes
from scalemark.inspection.judgement import FAIL, INCONCLUSIVE, PASS, WORST_FIRST, Check, Judgement, Suspect
from scalemark.protocol.result import Result
from scalemark.protocol.telemetry import CardReading, Health
from scalemark.protocol.verdicts import Verdict
from scalemark.terminal import count

TEST = nodes.TEST


@dataclass(eq=False)
class _Card:
    target: Target
    readings: list[CardReading] = field(default_factory=list)
    signs: dict[Fault, str] = field(default_factory=dict)  # with the evidence for each

    @property
    def model(self) -> str | None:
        return next((name for reading in self.readings if (name := reading.get("name"))), None)

    def lacks(self, kind: Reading) -> bool:
        return all(kind.value(each) is None for each in self.readings)

    def level(self, peers: Peers) -> float | None:
        return min((level for each in self.readings if (level := peers.level(each)) is not None), default=None)


class _Objection(NamedTuple):
    verdict: Verdict
    evidence: str
    fault: Fault | None  # None where the card is not blamed
    advice: str
    remedy: Remedy | None = None


def judge(records: Sequence[Result], judgement: Judgement) -> None:
    """Adds nothing that the judgement has already."""
    on_gpus = [record for record in records if record.spec.get("gpu") != "cpu"]
    any_read = any(record.system.get("health") for record in on_gpus)
    healths = [each.system.get("health") or findings.readings(each, beside_real_ones=any_read) for each in on_gpus]
    healths = _under_known_names(healths, judgement)
    cards = _cards(healths)
    for record in on_gpus:
        for target, fault, evidence in () if record.system.get("health") else findings.signs(record):
            cards.setdefault(_key(target), _Card(target, [CardReading()])).signs[fault] = evidence
    of_nodes = nodes.checks(on_gpus, healths)
    short = [check for check in of_nodes if check.verdict != PASS]
    checks, not_checked = _of_cards(list(cards.values()), short, has_nvml=any(map(_nvml_answered, on_gpus)))
    judgement.notes += [note for note in _shared_settings(cards.values(), checks) if note not in judgement.notes]
    of_hosts, unread = hosts.judge(records)
    checks += [*of_nodes, *of_hosts]
    not_checked += unread
    known = {(check.target, check.message) for check in judgement.checks if check.test == TEST}
    judgement.checks += [check for check in checks if (check.target, check.message) not in known]
    judgement.not_checked += [line for line in not_checked if line not in judgement.not_checked]


def _nvml_answered(record: Result) -> bool:
    """At planning, or in the run."""
    health, given = record.system.get("health"), nodes.given(record)
    return bool(health and ((given and given.get("has_nvml")) or health["buses"]))


def _under_known_names(healths: list[Health], judgement: Judgement) -> list[Health]:
    """A launcher may know a node by another name than its own. Its cards show which name the other checks use."""
    targets = {target for check in judgement.checks for target in (check.target, *check.covers)}
    named = {host for target in targets for host in target.hosts}
    homes = {target.uuid: target.hosts[0] for target in targets if target.uuid}
    strangers = (card for health in healths for card in health["cards"] if card["host"] not in named)
    renamed = {card["host"]: homes[uuid] for card in strangers if (uuid := card.get("uuid")) in homes}
    if not renamed:
        return healths
    healths = copy.deepcopy(healths)
    for each in (each for health in healths for each in (*health["cards"], *health["buses"])):
        each["host"] = renamed.get(each["host"], each["host"])
    return healths


def _key(target: Target) -> object:
    return target.hosts, target.uuid or target.device


def _cards(healths: Iterable[Health]) -> dict[object, _Card]:
    cards: dict[object, _Card] = {}
    for health in healths:
        for reading in health["cards"]:
            target = faults.target_of(reading)
            card = cards.setdefault(_key(target), _Card(target))
            card.readings.append(reading)
            for fault, evidence in fault_table.signs(reading, health["limits"]):
                if fault not in card.signs or (fault.peers and fault.peers.level(reading) == card.level(fault.peers)):
                    card.signs[fault] = evidence
    return cards


def _shared_settings(cards: Iterable[_Card], checks: list[Check]) -> list[str]:
    """They pass, but they lower every figure."""
    passed = [card for card, check in zip(cards, checks, strict=True) if check.verdict == PASS]
    found = Counter(
        (card.model, text)
        for card in passed
        for row, text in card.signs.items()
        if row.remedy in ("settings", "reseat")
    )
    return [f"On {n:,} x {model or 'GPU'}, {text} may lower the speed." for (model, text), n in found.items()]


def _beside_a_lost_gpu(cards: list[_Card], short: list[Target]) -> set[_Card]:
    """With no switch between them, a card's links lead to its neighbours. So they go down with one that fell off the
    bus, is missing, or has no link up."""
    gone = {node.hosts for node in short}
    gone |= {card.target.hosts for card in cards if any(fault.name == "lost" for fault in card.signs)}
    cut_off = {
        card
        for card in cards
        if any(fault.name in ("nvlinks-down", "no-nvlink") for fault in card.signs)
        and any(reading.get("nvlinks_up") == 0 for reading in card.readings)
    }
    cut = {card.target.hosts for card in cut_off}
    return {card for card in cards if card.target.hosts in gone or (card.target.hosts in cut and card not in cut_off)}


def _of_cards(cards: list[_Card], short: list[Check], *, has_nvml: bool) -> tuple[list[Check], list[str]]:
    """short: the checks of nodes that lack a GPU."""
    objections: dict[_Card, list[_Objection]] = defaultdict(list)
    beside_a_lost_gpu = _beside_a_lost_gpu(cards, [check.target for check in short])
    lost = {card for card in cards if any(fault.name == "lost" for fault in card.signs)}
    to_reboot = {card.target.hosts for card in lost} | {check.target.hosts for check in short if check.verdict == FAIL}
    not_checked = []
    by_model = defaultdict(list)
    for card in cards:
        by_model[card.model].append(card)
    for alike in by_model.values():
        for fault in fault_table.TABLE:
            for card, verdict, evidence in _with_fault(fault, alike):
                if fault.spreads and card in beside_a_lost_gpu:
                    advice = "A GPU that is gone or has no link up can cause that, so test it again after the repair."
                    objections[card].append(_Objection(INCONCLUSIVE, evidence, None, advice))
                elif fault.name == "needs-reboot" and card.target.hosts in to_reboot and card not in lost:
                    advice = "It asks that of a whole node that lost a GPU, so test this one again after the reboot."
                    objections[card].append(_Objection(INCONCLUSIVE, evidence, None, advice))
                else:
                    blamed = fault if fault.blames else None
                    objections[card].append(_Objection(verdict, evidence, blamed, REMEDIES[fault.remedy], fault.remedy))
        lacking, unread = _unread(alike)
        for card, labels in lacking.items():
            evidence = f"NVML gives these for like cards, but not for this one: {', '.join(labels)}"
            objections[card].append(_Objection(INCONCLUSIVE, evidence, None, "Check nvidia-smi, and its driver."))
        if len(unread) == len(READINGS) and has_nvml and not names.is_slice(alike[0].model or ""):
            advice = "Check nvidia-smi there, and that the ranks' Python has nvidia-ml-py."
            for card in alike:
                objections[card].append(_Objection(INCONCLUSIVE, "NVML gave no reading of it", None, advice))
        if unread:
            what = "GPU health" if len(unread) == len(READINGS) else ", ".join(unread)
            which = "any" if all(card.lacks(READINGS[label]) for card in alike for label in unread) else "every"
            not_checked.append(f"{what}, since there is no such reading of {which} {alike[0].model or 'GPU'}.")
    return [_check(card, objections[card]) for card in cards], not_checked


def _with_fault(fault: Fault, alike: list[_Card]) -> Iterator[tuple[_Card, Verdict, str]]:
    marked = [card for card in alike if fault in card.signs]
    if not (peers := fault.peers) or not marked:
        yield from ((card, fault.verdict, card.signs[fault]) for card in marked)
        return
    levels = {card: level for card in alike if (level := card.level(peers)) is not None}
    at_level, in_slot = Counter(levels.values()), defaultdict(list)
    for card, level in levels.items():
        in_slot[card.target.device].append(level)
    for card in marked:
        own, slot, evidence = levels.get(card, 0), in_slot[card.target.device], card.signs[fault]
        others = Counter(slot) if any(map(peers.only_its_slot, card.readings)) else at_level
        better = sum(cards for level, cards in others.items() if own < level * (1 - peers.margin))
        behind = f"{evidence}, while {count(better, 'like card')} {'has' if better == 1 else 'have'} more"
        on_every_node = peers.by_slot and len(slot) > 1 and len(set(slot)) == 1
        if not better or (on_every_node and plugs_in(card.model)):
            if any(map(peers.is_no_design, card.readings)):
                yield card, INCONCLUSIVE, evidence
        elif 2 * better > others.total() and not on_every_node and not any(map(peers.may_differ, card.readings)):
            yield card, fault.verdict, behind
        else:
            yield card, INCONCLUSIVE, f"{behind}, which may be by design"


def _unread(alike: list[_Card]) -> tuple[dict[_Card, list[str]], list[str]]:
    """The readings that each card lacks while its peers have them, and those that its peers lack too."""
    lacking, unread = defaultdict(list), []
    for label, kind in READINGS.items():
        without = [card for card in alike if card.lacks(kind)]
        with_it = {card.target.hosts for card in {*alike} - {*without}}  # where some card has it
        alone = {card for card in without if not with_it or (kind.by_node and card.target.hosts not in with_it)}
        if alone:
            unread.append(label)
        for card in without:
            if card not in alone and any(map(kind.is_due, card.readings)):
                lacking[card].append(label)
    if len(unread) < len(READINGS):  # a card with no NVLink has none to check
        expected = {label for label in unread if any(READINGS[label].is_due(card.readings[0]) for card in alike)}
        unread = [label for label in unread if label in expected]
    return lacking, unread


def _check(card: _Card, objections: list[_Objection]) -> Check:
    if not objections:
        is_unread = all(map(card.lacks, READINGS.values()))
        return Check(TEST, card.target, PASS, "Its health cannot be read." if is_unread else "No fault was found.")
    verdict = min((each.verdict for each in objections), key=WORST_FIRST.index)
    worst = [each for each in objections if each.verdict == verdict]
    evidence = "; ".join(each.evidence for each in worst)
    evidence = evidence[0].upper() + evidence[1:]
    if not (found := [each.fault for each in worst if each.fault]):
        message = f"{evidence}. {worst[0].advice}"
        return Check(TEST, card.target, verdict, message, evidence=f"{evidence}.", remedy=worst[0].remedy)
    remedy = min((fault.remedy for fault in found), key=list(REMEDIES).index)
    details = {"faults": [fault.name for fault in found], "remedy": remedy}
    message = f"{evidence}. {REMEDIES[remedy]}"
    return Suspect(TEST, card.target, verdict, message, details=details, remedy=remedy, evidence=f"{evidence}.")
