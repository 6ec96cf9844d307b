"""The report's first screen: which card, in a few sentences, one table and one chart."""

from scalemark.analysis import contrasts, differences, faults, labels, scaling, tables
from scalemark.analysis.compare.decision import Card, Decision, Ranking, differ
from scalemark.analysis.formats import DASH, small
from scalemark.analysis.report import charts, remarks
from scalemark.analysis.report.document import Block, Chart, Section, Study, Table, truncated
from scalemark.analysis.statistics import Estimate
from scalemark.names import without_brand
from scalemark.terminal import count, rate, some

COLUMNS = ["device", "workload", "gpus", "total_ips", "cost_per_million", "rank"]


def decision(study: Study) -> Section:
    section = Section("Decision")
    if not study.decision:
        section.blocks += _unranked(study)
        return section
    chosen, currency = study.decision.chosen, study.prices.currency if study.prices else ""
    section.findings = [*_unranked(study), *_sentences(study.decision, currency)]
    section.blocks = [*_chart(study.decision, currency), _table(chosen, currency), _footnote(study, chosen)]
    if other := study.decision.in_other_unit:
        opening = f"For {other.points[0].conditions.get('model')}: "
        sentence = _one_card(other, currency)[0] if len(other.cards) == 1 else _winner(other, currency)
        section.findings.append(opening + sentence[0].lower() + sentence[1:])
        if (footnote := _footnote(study, other)) == section.blocks[-1]:
            section.blocks.pop()  # it serves both tables
        section.blocks += [_table(other, currency), footnote]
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


def _sentences(decision: Decision, currency: str) -> list[str]:
    chosen = decision.chosen
    if len(chosen.cards) == 1:
        return _one_card(chosen, currency)
    best, sentences = chosen.ranked[0], [_winner(chosen, currency)]
    fastest = max(chosen.cards, key=lambda card: card.total_ips)
    if chosen.by_cost and fastest is not best and differ(fastest, best, in_cost=False):
        sentence = f"The {_name(fastest)} is the fastest, at {fastest.total_ips / best.total_ips:.2f} times "
        sentence += f"the speed of the {_name(best)}"
        if fastest.cost and best.cost:
            sentence += f", and costs {_excess(fastest.cost, best.cost)} more for the same work"
        sentences.append(sentence + ".")
    if reversal := decision.reversal:
        other = reversal.ranking
        size = _size(other) if other.gpus != chosen.gpus else ""
        changes = [phrase for phrase in other.workload.split(", ") if phrase not in chosen.workload.split(", ")]
        work = f"another workload ({labels.joined(changes) or other.workload})" if other not in decision.sizes else ""
        ahead, behind = map(without_brand, (reversal.ahead, reversal.behind))
        sentences.append(f"With {labels.joined([work, size], ' on ')}, the {ahead} ranks above the {behind}.")
    return sentences


def _winner(ranking: Ranking, currency: str) -> str:
    best, second = ranking.ranked[:2]
    opening, names = f"With {_size(ranking)}, the ", f"{_name(best)} and the {_name(second)}"
    is_tie = best.rank == second.rank or not differ(best, second, in_cost=ranking.by_cost)
    if ranking.by_cost and best.cost and second.cost:
        cost = f"{_money(best.cost, currency)} per {best.unit.cost_basis}"
        if is_tie:
            return f"{opening}{names} cost least: {cost} against {_money(second.cost, currency)}, too close to call."
        more = _excess(second.cost, best.cost)
        return f"{opening}{_name(best)} costs least, at {cost}. The next best, the {_name(second)}, costs {more} more."
    speed = f"{rate(best.speed)} {best.unit.noun} a second"
    if is_tie:
        return f"{opening}{names} are the fastest: {speed} against {rate(second.speed)}, too close to call."
    more = _excess(best.total_ips, second.total_ips)
    return f"{opening}{_name(best)} is the fastest, at {speed}: {more} more than the next best, the {_name(second)}."


def _one_card(ranking: Ranking, currency: str) -> list[str]:
    (card,) = ranking.cards
    cost = f", at {_money(card.cost, currency)} per {card.unit.cost_basis}" if card.cost else ""
    speed = f"{rate(card.speed)} {card.unit.noun} a second"
    sentences = [f"With {_size(ranking)}, the {_name(card)} processes {speed}{cost}."]
    if efficiency := _efficiency(card):
        one = labels.ranks(1, card.points[0].conditions.get("gpu"))
        speedup = efficiency / 100 * ranking.gpus
        sentences.append(f"That is {speedup:.2f} times the speed of {one}, a scaling efficiency of {efficiency:.0f}%.")
    return sentences


def _efficiency(card: Card) -> float | None:
    return None if all(point.efficiency.wide for point in card.points) else card.efficiency


def _table(ranking: Ranking, currency: str) -> Table:
    unit, money = ranking.unit, f" ({currency})" if currency else ""
    header = ["Rank", "Card", unit.heading, "Scaling efficiency", f"Wh per {unit.cost_basis}"]
    header += [f"Price per GPU-hour{money}", f"Cost per {unit.cost_basis}{money}"]
    rows = []
    for card in ranking.cards:
        efficiency = _efficiency(card)
        watt_hours = card.watt_hours and unit.per_cost_basis(card.watt_hours)
        figures = [small(value) if value else DASH for value in (watt_hours, card.hourly, card.cost)]
        rank = str(card.rank) if card.rank and len(ranking.cards) > 1 else DASH
        speed = remarks.with_range(card.speed, card.speeds)
        rows.append([rank, _name(card), speed, f"{efficiency:.0f}%" if efficiency else DASH, *figures])
    return Table(f"{_size(ranking)}: {ranking.workload}", header, rows)


def _footnote(study: Study, ranking: Ranking) -> str:
    """What the reader must know before trusting the table."""
    point, cards = ranking.points[0], ranking.cards
    notes = []
    if point.on_cpu:
        notes.append("These are CPU processes, and say nothing about any GPU.")
    if not point.measured:
        notes.append(f"These are {point.first.source} figures, which scalemark did not measure.")
    if any(len(card.rates) > 1 for card in cards):
        notes.append("Speeds are medians, with their range.")
    if single := [_name(card) for card in cards if len(card.rates) == 1]:
        who = "Each figure is" if len(single) == len(cards) else f"For {some(single)}, the figure is"
        notes.append(f"{who} a single result, so a small gap may be noise.")
    batches = sorted({point.batch for point in ranking.points if point.batch})
    if len(batches) > 1 and len(cards) > 1:
        smallest = next(card for card in cards if any(point.batch == batches[0] for point in card.points))
        notes.append(f"Batches differ, from {batches[0]:,} ({_name(smallest)}) to {batches[-1]:,}.")
    notes += _changes(study, ranking) if study.outdated else []
    devices = {card.device for card in cards}
    if left_out := [run for run in study.disturbed if run.system.get("device") in devices]:
        notes.append(f"Left out: {count(len(left_out), 'run')} in which {faults.in_words(left_out)}.")
    if study.prices and (unpriced := [_name(card) for card in cards if not card.hourly]):
        notes.append(f"No usable price for {some(unpriced)}{'' if ranking.by_cost else ', so the rank is by speed'}.")
    if absent := len(study.devices - _disturbed_cards(study) - devices):
        notes.append(f"The appendix has {count(absent, 'more card')}, with no result for this workload and size.")
    return " ".join(notes) + remarks.caveat(ranking.points, with_bases=True)


def _changes(study: Study, ranking: Ranking) -> list[str]:
    """A sentence for each card whose earlier runs were left out, because its speed has changed since."""
    used = {run.id for point in study.points for run in point.runs}
    earlier = scaling.measurements(scaling.curves(run for run in study.results if run.id not in used))
    work = contrasts.workload(ranking.points[0])
    alike = [point for point in earlier if point.gpus == ranking.gpus and contrasts.workload(point) == work]
    before = {contrasts.device(points[0]): max(p.speed.value for p in points) for points in contrasts.by_card(alike)}
    return [
        f"The speed of the {_name(card)} has changed: earlier runs gave {rate(before[card.device])}. See History."
        for card in ranking.cards
        if card.device in before
    ]


def _chart(decision: Decision, currency: str) -> list[Block]:
    chosen = decision.chosen
    if len(chosen.cards) > 1:
        cards = [(_name(card), card) for card in chosen.ranked]
    else:
        device = chosen.cards[0].device
        cards = [(_size(size), card) for size in decision.sizes for card in size.cards if card.device == device]
    if len(cards) < 2:
        return []
    by_cost = chosen.by_cost and len(chosen.cards) > 1
    bars = []
    for label, card in cards:
        value, low, high = card.speed, min(card.speeds), max(card.speeds)
        if by_cost and card.cost:
            value, low, high = (card.cost * card.speed / speed for speed in (value, high, low))
        length = Estimate(value, low, high) if low < high else Estimate(value)
        bars.append(charts.Bar(label, length, small(value) if by_cost else rate(value)))
    title = f"{chosen.unit.noun.capitalize()} a second"
    if by_cost:
        title = f"Cost per {chosen.unit.cost_basis}" + (f" ({currency})" if currency else "")
    axis = "lower is better" if by_cost else "higher is better"
    return [Chart("decision", title, charts.bars(axis, [(title, bars)], narrow=True), narrow=True)]


def _confounders(ranking: Ranking) -> list[str]:
    first, *others = (point.first for point in ranking.points)
    keys = (each.key for run in others for each in differences.confounders(first, run, ("device",)))
    differing = labels.and_list(list(dict.fromkeys(map(labels.short, keys))))
    return [f"Apart from the card, the decision's results differ in {differing}."] if differing else []


def _other_workloads(study: Study, decision: Decision) -> list[Block]:
    blocks: list[Block] = []
    if absent := sorted(study.devices - _disturbed_cards(study) - {card.device for card in decision.chosen.cards}):
        blocks.append(f"Not in the decision, having no result for its workload and size: {'; '.join(absent)}.")
    rankings = [r for r in (*decision.sizes, *decision.others) if len(r.ranked) > 1 and r is not decision.chosen]
    rows = [
        [r.workload, str(r.gpus), "cost" if r.by_cost else "speed", some([_name(card) for card in r.ranked])]
        for r in rankings
    ]
    caption = "Other rankings. --workload and --gpus put one on the first page."
    table = Table(caption, ["Workload", "GPUs", "Ranked by", "Best first"], rows)
    return blocks + (truncated([table], "decision.csv") if rows else [])


def _row(ranking: Ranking, card: Card, currency: str) -> tables.Row:
    return {
        "device": card.device,
        "workload": ranking.workload,
        "gpus": ranking.gpus,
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
        "batches": " ".join(map(str, sorted({point.batch for point in card.points if point.batch}))),
        "source": card.points[0].first.source,
        "warnings": " ".join(dict.fromkeys(code for point in card.points for code in point.warnings)),
        card.unit.metric: card.speed,
        card.unit.cost_column: card.cost,
    }


def _name(card: Card) -> str:
    return without_brand(card.device)


def _size(ranking: Ranking) -> str:
    return labels.ranks(ranking.gpus, ranking.points[0].conditions.get("gpu"))


def _money(amount: float, currency: str) -> str:
    return f"${small(amount)}" if currency == "$" else labels.joined([small(amount), currency], " ")


def _excess(larger: float, smaller: float) -> str:
    percent = 100 * (larger / smaller - 1)
    return f"{percent:,.0f}%" if percent >= 1 else "under 1%"
