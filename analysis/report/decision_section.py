"""The report's first screen: which card, in a few sentences, one table and one chart."""

import shlex
from collections.abc import Sequence

from scalemark.analysis import contrasts, differences, faults, labels, scaling, tables
from scalemark.analysis.compare import accounting
from scalemark.analysis.compare.decision import Decision
from scalemark.analysis.compare.ranking import Card, Ranking
from scalemark.analysis.formats import DASH, money, small
from scalemark.analysis.report import charts, price_table, recommendation, remarks
from scalemark.analysis.report.document import Block, Chart, Section, Study, Table, truncated
from scalemark.analysis.report.recommendation import name, size, the
from scalemark.analysis.statistics import Estimate
from scalemark.names import is_more_specific, names_card, without_brand
from scalemark.terminal import count, rate, some

COLUMNS = ["device", "workload", "gpus", "total_ips", "cost_per_million", "rank"]


def decision(study: Study) -> Section:
    section = Section("Decision")
    if not study.decision:
        section.blocks += _unranked(study)
        return section
    chosen, currency = study.decision.chosen, study.prices.currency if study.prices else ""
    shown = [ranking for ranking in (chosen, study.decision.in_other_unit) if ranking]
    left_out = accounting.in_words(price_table.left_out(study))
    answer = recommendation.paragraphs(study.decision, currency, is_partial=bool(left_out))
    section.findings = [*_unranked(study), *answer, *price_table.to_check(study, shown), *left_out]
    section.blocks = [*_chart(study.decision, shown, currency), *(_table(ranking, currency) for ranking in shown)]
    section.blocks.append(_footnote(study, shown))
    section.appendix = [*_confounders(chosen), *_other_workloads(study, study.decision)]
    section.csv["decision"] = [
        _row(ranking, card, currency) | {"chosen": ranking is chosen}
        for ranking in (chosen, *study.decision.others)
        for card in ranking.cards
    ]
    return section


def _unranked(study: Study) -> list[str]:
    """It comes first, since the missing card may be the best."""
    if not (devices := _disturbed_cards(study)):
        return []
    why = faults.in_words(run for run in study.disturbed if run.system.get("device") in devices)
    return [f"Not ranked: {some(sorted(map(without_brand, devices)))}, since {why}. Measure again before you decide."]


def _disturbed_cards(study: Study) -> set[str]:
    ranked = {card.device for card in study.decision.chosen.cards} if study.decision else set()
    return {device for run in study.disturbed if (device := run.system.get("device"))} - ranked


def _absent_cards(study: Study, ranking: Ranking) -> list[str]:
    """The cards that are not in the ranking. An imported "H100" is not listed beside an "H100 PCIe"."""
    fuller = {
        short: [device for device in study.devices if is_more_specific(device, short) and names_card(short, device)]
        for short in study.devices
    }
    present = {card.device for card in ranking.cards}
    present |= {full[0] for short, full in fuller.items() if short in present and len(full) == 1}
    return sorted(device for device in study.devices - _disturbed_cards(study) - present if not fuller[device])


def _table(ranking: Ranking, currency: str) -> Table:
    unit, in_currency = ranking.unit, f" ({currency})" if currency else ""
    styles = small, money(card.hourly for card in ranking.cards), recommendation.cost_style(ranking)
    header = [
        "Rank",
        "Quote" if ranking.has_quotes else "Card",
        unit.heading,
        "Scaling efficiency",
        f"Wh per {unit.cost_basis}",
    ]
    header += [f"Quoted{in_currency}", f"Price per GPU-hour{in_currency}", f"Cost per {unit.cost_basis}{in_currency}"]
    rows = []
    for card in ranking.cards:
        efficiency = recommendation.efficiency(card)
        watt_hours = card.watt_hours and unit.per_cost_basis(card.watt_hours)
        values = watt_hours, card.hourly, card.cost
        figures = [style(value) if value else DASH for style, value in zip(styles, values, strict=True)]
        figures.insert(1, price_table.as_quoted(card.offer) if card.offer else DASH)
        ties = card in ranking.leaders and not ranking.is_too_noisy
        rank = str(1 if ties else card.rank) if card.rank and len(ranking.ranked) > 1 else DASH
        speed = remarks.with_range(card.speed, card.speeds)
        rows.append([rank, name(card), speed, f"{efficiency:.0f}%" if efficiency else DASH, *figures])
    return Table(f"{'As quoted' if ranking.as_quoted else size(ranking)}: {ranking.workload}", header, rows)


def _footnote(study: Study, rankings: Sequence[Ranking]) -> str:
    """What the reader must know before trusting the tables. A note that holds for only one of them says which."""
    notes = [_notes(study, ranking) for ranking in rankings]
    shared = [note for note in notes[0] if all(note in others for others in notes)]
    own = [
        f"On {ranking.unit.noun}: {' '.join(rest)}"
        for ranking, each in zip(rankings, notes, strict=True)
        if (rest := [note for note in each if note not in shared])
    ]
    points = [point for ranking in rankings for point in ranking.points]
    unstated = remarks.unstated(points, advice=False)
    return (" ".join([*shared, *own, *unstated]) + remarks.caveat(points, with_bases=True)).strip()


def _notes(study: Study, ranking: Ranking) -> list[str]:
    point, cards = ranking.points[0], ranking.cards
    notes = []
    if point.on_cpu:
        notes.append("These are CPU processes, and say nothing about any GPU.")
    if not point.measured:
        notes.append(f"These are {point.first.source} figures, which scalemark did not measure.")
    if any(len(card.rates) > 1 for card in cards):
        notes.append("Speeds are medians, with their range.")
    if single := [name(card) for card in cards if len(card.rates) == 1]:
        who = "Each figure is" if len(single) == len(cards) else f"For {some(single)}, the figure is"
        notes.append(f"{who} a single result, so a small gap may be noise.")
    batches = sorted({point.batch for point in ranking.points if point.batch})
    if len(batches) > 1 and len(cards) > 1:
        smallest = next(card for card in cards if any(point.batch == batches[0] for point in card.points))
        notes.append(f"Batches differ, from {batches[0]:,} ({name(smallest)}) to {batches[-1]:,}.")
    notes += _changes(study, ranking) if study.outdated else []
    devices = {card.device for card in cards}
    if left_out := [run for run in study.disturbed if run.system.get("device") in devices]:
        notes.append(f"Left out: {count(len(left_out), 'run')} in which {faults.in_words(left_out)}.")
    if study.prices and (unpriced := [name(card) for card in cards if not card.hourly]):
        lack = "No quote fits the runs of" if study.prices.has_quotes else "No usable price for"
        notes.append(f"{lack} {some(unpriced)}{'' if ranking.by_cost else ', so the rank is by speed'}.")
    if study.prices:
        notes += price_table.notes(study.prices, ranking)
    if absent := len(_absent_cards(study, ranking)):
        notes.append(f"The appendix has {count(absent, 'more card')}, with no result for this workload and size.")
    return notes


def _changes(study: Study, ranking: Ranking) -> list[str]:
    """A sentence for each card whose earlier runs were left out, because its speed has changed since."""
    used = {run.id for point in study.points for run in point.runs}
    earlier = scaling.measurements(scaling.curves(run for run in study.results if run.id not in used))
    work = contrasts.workload(ranking.points[0])
    alike = [point for point in earlier if point.gpus in ranking.sizes and contrasts.workload(point) == work]
    before = {(contrasts.device(p), p.gpus): p.speed.value for p in sorted(alike, key=lambda p: p.speed.value)}
    return [
        f"The speed of {the(card)} has changed: earlier runs gave {rate(before[card.device, card.gpus])}. See History."
        for card in ranking.cards
        if (card.device, card.gpus) in before
    ]


def _chart(decision: Decision, rankings: Sequence[Ranking], currency: str) -> list[Block]:
    """A panel for each ranking, with the cards in one order so that a change of winner shows."""
    order = {card.key: place for place, card in enumerate(decision.chosen.cards)}
    panels = []
    for ranking in rankings:
        cards = sorted(ranking.ranked[: charts.MAX_BARS], key=lambda card: order.get(card.key, len(order)))
        by_cost = ranking.by_cost and len(cards) > 1
        bars = [_bar(name(card), card, ranking, by_cost=by_cost) for card in cards + ranking.ranked[len(cards) :]]
        if len(rankings) == len(cards) == 1:
            at_sizes = [(each, card) for each in decision.sizes if (card := each.card(cards[0]))]
            bars = [_bar(size(each), card, each, by_cost=False) for each, card in at_sizes]
        title = f"{ranking.unit.noun.capitalize()} a second"
        if by_cost:
            title = f"Cost per {ranking.unit.cost_basis}" + (f" ({currency})" if currency else "")
        panels.append((f"{title}: {'lower' if by_cost else 'higher'} is better", bars))
    if all(len(bars) < 2 for _, bars in panels):
        return []
    return [Chart("decision", ". ".join(title for title, _ in panels), charts.bars("", panels, narrow=True))]


def _bar(label: str, card: Card, ranking: Ranking, *, by_cost: bool) -> charts.Bar:
    value, low, high = card.speed, min(card.speeds), max(card.speeds)
    text, best = rate(value), ranking.ranked[0]
    if by_cost and card.cost and best.cost:
        value, low, high = (card.cost * card.speed / speed for speed in (value, high, low))
        text = recommendation.cost_style(ranking)(value)
        if ranking.is_ahead(best, card) and value >= 1.01 * best.cost:
            text += f" (+{recommendation.excess(value, best.cost)})"
    return charts.Bar(label, Estimate(value, low, high) if low < high else Estimate(value), text)


def _confounders(ranking: Ranking) -> list[str]:
    first, *others = (point.first for point in ranking.points)
    varied = ("device", "gpus", "global_batch", "ranks") if ranking.as_quoted else ("device",)
    keys = (each.key for run in others for each in differences.confounders(first, run, varied))
    differing = labels.and_list(list(dict.fromkeys(map(labels.short, keys))))
    return [f"Apart from the card, the decision's results differ in {differing}."] if differing else []


def _other_workloads(study: Study, decision: Decision) -> list[Block]:
    blocks: list[Block] = []
    if absent := _absent_cards(study, decision.chosen):
        blocks.append(f"Not in the decision, having no result for its workload and size: {'; '.join(absent)}.")
    rankings = [r for r in (*decision.sizes, *decision.others) if len(r.ranked) > 1 and r is not decision.chosen]
    rows = [
        [
            r.workload,
            ", ".join(map(str, r.sizes)),
            "cost" if r.by_cost else "speed",
            some([name(card) for card in r.ranked]),
        ]
        for r in rankings
    ]
    table = Table("Other rankings", ["Workload", "GPUs", "Ranked by", "Best first"], rows)
    if not rankings:
        return blocks
    gpus = [] if rankings[0].as_quoted else ["--gpus", str(rankings[0].gpus)]
    options = shlex.join(["--workload", rankings[0].workload, *gpus])
    advice = f"To put another ranking on the first page, give `{options}`."
    return [*blocks, advice, *truncated([table], "decision.csv")]


def _row(ranking: Ranking, card: Card, currency: str) -> tables.Row:
    return {
        "device": card.device,
        "workload": ranking.workload,
        "gpus": card.gpus,
        "total_ips": card.total_ips,
        "cost_per_million": card.cost_per_million,
        "rank": card.rank,
        "ranked_by": "cost" if ranking.by_cost else "speed",
        "n": len(card.rates),
        "min_ips": min(card.rates),
        "max_ips": max(card.rates),
        "efficiency": card.efficiency,
        "wh_per_million": card.watt_hours,
        "price_per_hour": card.hourly,
        "currency": currency,
        "quote": card.offer and card.offer.quote,
        "terms": card.offer and card.offer.terms,
        "batches": " ".join(map(str, sorted({point.batch for point in card.points if point.batch}))),
        "source": card.points[0].first.source,
        "warnings": " ".join(dict.fromkeys(code for point in card.points for code in point.warnings)),
        card.unit.metric: card.speed,
        card.unit.cost_column: card.cost,
    }
