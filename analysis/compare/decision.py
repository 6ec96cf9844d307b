"""Ranks cards at one server size, or quotes each at its own: by cost if there are prices, and otherwise by speed."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from scalemark import names
from scalemark.analysis import contrasts, grouping, labels, selection
from scalemark.analysis.compare import costs
from scalemark.analysis.compare.prices import Prices
from scalemark.analysis.compare.ranking import Card, Ranking
from scalemark.analysis.scaling import Point
from scalemark.errors import BadInput, one_line

_LARGEST_SERVER = 16  # GPUs, for results that do not say how many nodes they used


@dataclass(frozen=True)
class Reversal:
    ranking: Ranking
    ahead: Card  # in that ranking
    behind: Card


@dataclass(frozen=True)
class Decision:
    chosen: Ranking
    others: list[Ranking]  # each other workload, at one size
    sizes: list[Ranking]  # the chosen workload at every GPU count

    @property
    def in_other_unit(self) -> Ranking | None:
        """With both image and language models, the first ranking of the kind that was not chosen."""
        source = self.chosen.points[0].first.source
        others = [r for r in self.others if r.unit.noun != self.chosen.unit.noun]
        return next((r for r in others if r.points[0].first.source in (source, "measured")), None)

    @property
    def reversal(self) -> Reversal | None:
        """The highest-ranked pair of cards whose order clearly flips on a workload or size that is not shown."""
        shown = (self.chosen, self.in_other_unit)
        rivals = [r for r in (*self.others, *self.sizes) if r.by_cost == self.chosen.by_cost and _is_training(r)]
        rivals = sorted((r for r in rivals if r not in shown), key=lambda ranking: ranking.gpus != self.chosen.gpus)
        places = [(ranking, {card.key: card for card in ranking.ranked}) for ranking in rivals]
        for first, second in itertools.combinations(self.chosen.ranked, 2):
            for ranking, cards in places if first.rank != second.rank else []:
                ahead, behind = cards.get(second.key), cards.get(first.key)
                if ahead and behind and ranking.is_ahead(ahead, behind):
                    return Reversal(ranking, ahead, behind)
        return None


def decide(
    points: Sequence[Point], prices: Prices | None = None, *, workload: str | None = None, gpus: int | None = None
) -> Decision | None:
    """None if there is nothing to rank. Raises BadInput if no result has the workload or GPU count."""
    rankings = _rankings(points, prices, as_quoted=gpus is None)
    candidates = _matching(rankings, workload) if workload else rankings
    if gpus and gpus not in (counts := sorted({ranking.gpus for ranking in candidates})):
        present = f"Choose from {', '.join(map(str, counts))}." if counts else "There are no results to rank."
        raise BadInput(f"No card ran {'that workload ' if workload else ''}with --gpus {gpus}. {present}")
    if not candidates:
        return None
    chosen = max((ranking for ranking in candidates if gpus in (None, ranking.gpus)), key=_preference)

    def like_chosen(ranking: Ranking) -> tuple[object, ...]:
        return gpus == ranking.gpus, len(ranking.cards), ranking.gpus == chosen.gpus, _preference(ranking)

    by_workload = {ranking.workload: ranking for ranking in sorted(rankings, key=like_chosen)}  # the last one wins
    del by_workload[chosen.workload]
    sizes = sorted((r for r in rankings if r.workload == chosen.workload), key=lambda ranking: ranking.gpus)
    return Decision(chosen, sorted(by_workload.values(), key=_preference, reverse=True), sizes)


def _preference(ranking: Ranking) -> tuple[object, ...]:
    """The user's own comparison of GPUs comes first, then the most cards, then the largest single server."""
    point = ranking.points[0]
    nodes = {point.first.spec.get("nodes") or (1 if point.gpus <= _LARGEST_SERVER else 2) for point in ranking.points}
    cards = len({card.device for card in ranking.cards})
    return (
        point.first.source != "published",
        not point.on_cpu,
        ranking.as_quoted,
        point.measured and len(ranking.cards) > 1,
        len(ranking.cards) if ranking.as_quoted else cards,
        not any(point.short for point in ranking.points),
        point.measured,
        _is_training(ranking),
        point.conditions.get("model") == "resnet50",
        point.unit.priority,
        point.conditions.get("model") != "llama_tiny",
        ranking.gpus if nodes == {1} else -ranking.gpus,
        min(card.speed for card in ranking.cards),
    )


def _is_training(ranking: Ranking) -> bool:
    return ranking.points[0].conditions.get("phase") != "infer"


def _rankings(points: Sequence[Point], prices: Prices | None, *, as_quoted: bool) -> list[Ranking]:
    """One for each workload and GPU count. as_quoted: a workload's sizes become one ranking if there are quotes."""
    usable = [point for point in points if point.conditions.get("phase") in ("train", "infer", None)]
    by_workload = defaultdict(list)
    for family in contrasts.workloads(usable, any_batch=True):
        by_workload[json.dumps([contrasts.workload(family[0]), family[0].on_cpu], sort_keys=True)].append(family)
    first_points = [families[0][0] for families in by_workload.values()]
    rankings = []
    for name, families in zip(_workload_names(first_points), by_workload.values(), strict=True):
        at_any_size = [point for family in families for point in family]
        devices = set(map(contrasts.device, at_any_size))
        sizes = [_rank(name, _cards(family, prices, devices), at_any_size) for family in families]
        rankings += _as_quoted(sizes) if as_quoted else sizes
    return rankings


def _workload_names(points: Sequence[Point]) -> list[str]:
    """Each workload's main settings, and others only where two would have the same name."""
    namesakes = defaultdict(list)
    workloads = labels.with_typed_models(list(map(contrasts.workload, points)), [point.first for point in points])
    for point, settings in zip(points, workloads, strict=True):
        main, _ = labels.distinguish([settings], with_device=False)
        name = labels.joined([main, settings.get("table.recipe", ""), "CPU" if point.on_cpu else ""])
        namesakes[name or "unknown workload"].append(point)
    named = {}
    for name, group in namesakes.items():
        _, details = labels.distinguish(list(map(contrasts.workload, group)), with_device=False)
        for number, (point, detail) in enumerate(zip(group, details, strict=True), 1):
            named[point] = labels.joined([name, detail if details.count(detail) == 1 else f"variant {number}"])
    return [named[point] for point in points]


def _cards(family: list[Point], prices: Prices | None, devices: set[str]) -> list[Card]:
    """One for each card, or for each of its quotes."""
    cards = []
    for points in contrasts.by_card(family):
        by_offer = costs.by_offer(points, prices, devices)
        if not prices or not by_offer:
            cards.append(Card(_at_their_best(points), None))
            continue
        for offer, priced in by_offer.items():
            best = _at_their_best(priced)
            hourly = [price for point in best if (price := offer.per_gpu_hour(costs.watts(point)))]
            card = Card(best, median(hourly) if hourly else None)
            cards.append(
                replace(card, offer=offer, label=prices.label(offer, card.device)) if prices.has_quotes else card
            )
    return cards


def _rank(workload: str, cards: list[Card], at_any_size: Sequence[Point], *, as_quoted: bool = False) -> Ranking:
    # Servers of different sizes are never ranked by speed.
    by_cost = as_quoted or sum(card.hourly is not None for card in cards) >= min(2, len(cards))
    scores = {card: card.cost if by_cost else -card.total_ips for card in cards}
    known = sorted(score for score in scores.values() if score)
    cards = [replace(card, rank=known.index(score) + 1 if score else None) for card, score in scores.items()]
    cards.sort(key=lambda card: (card.rank is None, card.rank, -card.total_ips))
    return Ranking(workload, cards[0].gpus, cards, by_cost, at_any_size, as_quoted)


def _as_quoted(sizes: list[Ranking]) -> list[Ranking]:
    """One ranking with each server at its own GPU count. If no server was measured at its count, one for each count."""
    cards = [card for ranking in sizes for card in ranking.cards]
    servers = [card for card in cards if card.offer and card.offer.server_gpus]
    if not servers:
        return sizes
    quoted = [card for card in servers if card.offer and card.offer.server_gpus == card.gpus]
    usual = max(sizes, key=_preference)
    if not any(card.hourly for card in quoted):
        return [_without_servers(ranking) for ranking in sizes]
    others = [
        replace(card, label=card.label or f"{card.gpus} x {names.without_brand(card.device)}")
        for card in usual.cards
        if card not in servers
    ]
    return [replace(_rank(usual.workload, quoted + others, usual.at_any_size, as_quoted=True), gpus=usual.gpus)]


def _without_servers(ranking: Ranking) -> Ranking:
    kept = [card for card in ranking.cards if not (card.offer and card.offer.server_gpus)]
    dropped = [point for point in ranking.points if all(contrasts.device(point) != card.device for card in kept)]
    return _rank(ranking.workload, kept + _cards(dropped, None, set()), ranking.at_any_size)


def _at_their_best(points: list[Point]) -> list[Point]:
    """Each machine's fastest point, whatever batch, workers or software gave it. One node is preferred to several.

    Rows that name no machine may come from several, so all stay but those with a much smaller batch."""
    machines = defaultdict(list)
    points = [point for point in points if not point.short] or points
    for point in [point for point in points if (point.first.spec.get("nodes") or 1) == 1] or points:
        machines[grouping.hosts(point.first), grouping.devices(point.first)].append(point)
    kept = []
    for (hosts, _), own in machines.items():
        best = max(own, key=contrasts.speed)
        kept += [best] if hosts else [point for point in own if not point.batch or 2 * point.batch > best.batch]
    return kept


def _matching(rankings: Sequence[Ranking], typed: str) -> list[Ranking]:
    """typed: a workload's whole name, or words of it, or KEY=VALUE settings."""

    def words(text: str) -> set[str]:
        return {names.model(word) for word in re.split(r"[\s,()=]+", text) if word}

    def matches(ranking: Ranking, term: str) -> bool:
        if words(term) <= words(ranking.workload):
            return True
        try:
            return "=" in term and bool(selection.select([ranking.points[0].first], selection.parse([term])))
        except BadInput:
            return False

    terms = typed.replace(",", " ").split()
    matching = [ranking for ranking in rankings if words(typed) == words(ranking.workload)]
    matching = matching or [ranking for ranking in rankings if all(matches(ranking, term) for term in terms)]
    if not matching:
        present = list(dict.fromkeys(ranking.workload for ranking in sorted(rankings, key=_preference, reverse=True)))
        advice = "Give some words of one of these:" if present else "There are no results to rank."
        raise BadInput("\n  ".join([f"No workload matches {one_line(typed, 80)!r}. {advice}", *present[:20]]))
    return matching
