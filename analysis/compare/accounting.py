"""Names the rows, columns and cells of a price list that play no part in a report or a plan, and says why."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from scalemark import names
from scalemark.analysis import contrasts, faults, grouping, labels, scaling
from scalemark.analysis.compare import costs
from scalemark.analysis.compare.prices import Offer, Prices, variants
from scalemark.analysis.formats import money
from scalemark.analysis.scaling import Point
from scalemark.errors import one_line
from scalemark.protocol.result import Result
from scalemark.terminal import count, rate, some

_MAX_REASONS = 5
_LONGEST_NOTE, _LONGEST_NOTES = 300, 1500  # characters
_REDUCTION = re.compile(r"discount|rebate|credit|refund|waive|cheaper|\b(off|less|free|spot|vat|tax)\b|%", re.I)
_MONEY = re.compile(r"[*†$€£¥]|\b(fees?|plus|extra|min|usd|eur|gbp)\b|charge|minimum|commit|[ie][nx]cl|bill", re.I)


@dataclass(frozen=True)
class Comparison:
    """A ranking or a plan."""

    points: Sequence[Point]  # all of its workload's, at any GPU count
    costed: Collection[Offer | None]  # the rows that it found a cost for
    gpus: int | None = None  # the count at which a quote with no gpus is ranked. None for a plan, which tries each.


@dataclass(frozen=True)
class LeftOut:
    name: str
    why: str


def left_out(prices: Prices, comparisons: Sequence[Comparison]) -> list[LeftOut]:
    """Each row that has no cost in one of the comparisons. A plain list may cover cards that were not measured."""
    devices = {contrasts.device(point) for each in comparisons for point in each.points}
    rows = [
        LeftOut(f"{row.quote} ({row.device})" if row.quote else row.device, row.why)
        for row in prices.skipped
        if row.quote or prices.has_quotes or variants(names.counted_card(row.device)[1], devices)
    ]
    for offer in prices.offers if prices.has_quotes else []:
        if lacking := [each for each in comparisons if offer not in each.costed]:
            scope = f", on {lacking[0].points[0].unit.noun}" if len(lacking) < len(comparisons) else ""
            rows.append(LeftOut(prices.label(offer) + scope, _why(prices, offer, lacking[0])))
    return rows


def in_words(rows: Sequence[LeftOut]) -> list[str]:
    """One paragraph, or none. It belongs beside the answer, since a row that is left out may be the cheapest."""
    sentences = [f"{count(len(rows), 'quote')} could not be compared, and may be cheaper."]
    sentences += [f"{row.name}: {row.why}." for row in rows[:_MAX_REASONS]]
    if rest := rows[_MAX_REASONS:]:
        sentences.append(f"Also {some([row.name for row in rest])}.")
    return [" ".join(sentences)] if rows else []


def to_check(prices: Prices, offer: Offer, used: Sequence[Result], disturbed: Sequence[Result]) -> list[str]:
    """One paragraph, or none, for beside the row that wins: how its price was read, and what may change its cost.

    used: the runs that give its speed. disturbed: the runs that were left out as disturbed."""
    sentences = []
    if offer.notes:
        cells = "; ".join(f'{one_line(name, 60)}: "{one_line(text, _LONGEST_NOTE)}"' for name, text in offer.notes)
        sentences.append(f"Its row also says {one_line(cells, _LONGEST_NOTES)}.")
        sentences.append("The cost includes no fee or minimum order from that text.")
    hosts, devices = {host for run in used for host in grouping.hosts(run)}, {run.system.get("device") for run in used}
    alike = [run for run in disturbed if run.system.get("device") in devices]
    slow = sorted({host for run in alike for host in grouping.hosts(run)} - hosts)
    if offer.quote and not offer.host and hosts and slow:
        why = faults.in_words(run for run in alike if set(grouping.hosts(run)) - hosts)
        sentences.append(
            f"Its speed is from {some(sorted(hosts))}, and not from {some(slow)}, where {why}. "
            "If that is this vendor's machine, it may cost more: add a host column, and measure again."
        )
    if offer.quote and (gap := costs.machine_spread(scaling.measurements(scaling.curves(used))) - 1):
        sentences.append(
            f"Its speed is the median of machines that are {gap:.0%} apart, so a quote within that gap may be cheaper. "
            "If one of them is this vendor's, name it in a host column."
        )
    if not sentences and not offer.division:
        return []
    amount = labels.joined([money([offer.per_gpu])(offer.per_gpu), prices.currency], " ")
    price = f"its price was taken as {amount} {'to buy' if offer.ownership else 'an hour for'} one GPU"
    divided = f" ({offer.division})" if offer.division else ""
    return [" ".join([f"Check {listed_as(prices, offer)}: {price}{divided}.", *sentences])]


def other_terms(prices: Prices, winners: Collection[Offer]) -> list[str]:
    """One paragraph, or none: text outside the winners' rows that may change the order."""
    vendors = [re.compile(rf"\b{re.escape(offer.quote.split()[0].strip(','))}\b") for offer in winners if offer.quote]
    lines = [line for line in prices.prose if any(sign.search(line) for sign in (_MONEY, _REDUCTION, *vendors))]
    terms = [f'"{one_line(line, _LONGEST_NOTE)}"' for line in lines]
    terms += [
        f'"{one_line(name, 60)}: {one_line(text, _LONGEST_NOTE)}" of {listed_as(prices, offer)}'
        for offer in prices.offers
        for name, text in offer.notes
        if offer not in winners and _REDUCTION.search(text)
    ]
    more = f"; and {len(terms) - _MAX_REASONS:,} more" if len(terms) > _MAX_REASONS else ""
    said = f"The price list also says {'; '.join(terms[:_MAX_REASONS])}{more}."
    return [f"{said} No cost includes that, so it may change the order."] if terms and winners else []


def unused_columns(prices: Prices, rows: Sequence[Offer]) -> list[str]:
    """One sentence, or none."""
    offers, unused = list(dict.fromkeys(rows)), []
    for heading in sorted({heading for offer in offers for heading in offer.unused}):
        listed = sorted(listed_as(prices, offer) for offer in offers if heading in offer.unused)
        unused.append(one_line(heading, 60) + (f" (for {some(listed)})" if len(listed) < len(offers) else ""))
    return [f"Columns of the price list that were not used: {', '.join(unused)}."] if unused else []


def whose_speeds(quotes: Sequence[tuple[Offer, Sequence[Result]]]) -> list[str]:
    """Says where the speed of a named quote with no host comes from, since the machine may not be its vendor's."""
    unhosted = [(offer, runs) for offer, runs in quotes if offer.quote and not offer.host]
    sources = []
    for alike in grouping.grouped(unhosted, lambda quote: quote[1][0].system.get("device")):
        runs = [run for _, own in alike for run in own]
        if hosts := sorted({host for run in runs for host in grouping.hosts(run)}):
            sources.append(f"{names.without_brand(runs[0].system.get('device') or '')} from {some(hosts)}")
    sentence = f"A quote with no host takes its card's speed, whoever ran it: {'; '.join(sorted(sources))}."
    return [f"{sentence} A host column gives each quote its own machine's."] if sources else []


def listed_as(prices: Prices, offer: Offer) -> str:
    return prices.label(offer) if prices.has_quotes else offer.device


def _why(prices: Prices, offer: Offer, comparison: Comparison) -> str:
    devices = set(map(contrasts.device, comparison.points))
    possible = variants(offer.device, devices)
    own = [point for point in comparison.points if offer in costs.offers(point, prices, devices)]
    if not possible:
        similar = sorted(device for device in devices if names.chip(device) < names.chip(offer.device))
        if similar and not names.is_known_card(offer.device):
            return f"its card's name was not understood. If it means the whole {_either(similar)}, write only that"
        if vaguer := sorted(device for device in devices if names.names_card(device, offer.device)):
            return f"the runs name their card only as the {_either(vaguer)}. If that is this variant, write only that"
        return "its card has no usable run of this workload"
    if len(possible) > 1 and not offer.host:
        return f"its card may be the {_either(possible)}, so name the variant"
    if not any(map(offer.fits, possible)):
        said = labels.and_list(sorted(word.upper().replace("PCIE", "PCIe") for word in offer.variant))
        return f"its row says {said}, but the {_either(possible)} was measured, so name the variant"
    if not own and offer.host:
        return f"the host {one_line(offer.host, 60)} has no usable run of this workload on that card"
    if not own:
        return "another row names its card more exactly"
    if not any(offer.per_gpu_hour(costs.watts(point)) for point in own):
        return "it pays for electricity, and no run measured its power, so add a watts column"
    if offer.quote and (pair := costs.unequal_machines(own)):
        return _which_machine(*pair)
    counts = sorted({point.gpus for point in own if offer.per_gpu_hour(costs.watts(point))})
    wanted = offer.server_gpus if offer.server_gpus not in (None, *counts) else comparison.gpus or offer.server_gpus
    return f"it has no usable run with gpus={wanted}, only with {labels.and_list(list(map(str, counts)))}"


def _which_machine(fast: Point, slow: Point) -> str:
    places, name = [" + ".join(grouping.hosts(point.first)) for point in (fast, slow)], "name"
    if places[0] == places[1]:
        places, name = [f"{places[0]} (sweep {point.first.sweep})" for point in (fast, slow)], "sweep id"
    speeds = f"{rate(fast.speed.value)} {fast.unit.rate} on {places[0]}, but {rate(slow.speed.value)} on {places[1]}"
    return f"with gpus={fast.gpus} its card gave {speeds}, so put its own machine's {name} in a host column"


def _either(devices: Sequence[str]) -> str:
    return " or the ".join(map(names.without_brand, devices))
