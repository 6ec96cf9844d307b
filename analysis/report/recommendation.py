"""The sentences that open the report: which card to choose, and why."""

from collections.abc import Callable, Sequence

from scalemark.analysis import labels
from scalemark.analysis.compare.decision import Decision
from scalemark.analysis.compare.ranking import Card, Ranking, is_faster
from scalemark.analysis.formats import money
from scalemark.names import without_brand
from scalemark.terminal import rate


def paragraphs(decision: Decision, currency: str, *, is_partial: bool = False) -> list[str]:
    """The first is the headline. With image and language models, it covers both. is_partial: a quote is left out."""
    chosen, other = decision.chosen, decision.in_other_unit
    if not other:
        quoted = "Of the quotes that could be compared" if is_partial else "As quoted"
        text = [
            _answer(chosen, currency, quoted if chosen.as_quoted else f"With {size(chosen)}"),
            _fastest(chosen),
            _scaling(chosen),
        ]
    else:
        text = [_answer(each, currency, _for_model(each)) for each in (chosen, other)]
        are_contests = all(len(each.ranked) > 1 and not each.is_too_noisy for each in (chosen, other))
        text = [_on_both(chosen, other), *text] if are_contests else [" ".join(text)]
        text[0] = " ".join(filter(None, [text[0], *dict.fromkeys(map(_unpriced, (chosen, other)))]))
    if is_partial and (other or not chosen.as_quoted):
        text[0] += " That leaves out the quotes that could not be compared."
    return list(filter(None, [*text, _reversal(decision)]))


def name(card: Card) -> str:
    return card.label or without_brand(card.device)


def the(card: Card, article: str = "the") -> str:
    """A vendor's name takes no article."""
    return name(card) if card.offer and card.offer.quote else f"{article} {name(card)}"


def size(ranking: Ranking) -> str:
    return labels.ranks(ranking.gpus, ranking.points[0].conditions.get("gpu"))


def cost_style(ranking: Ranking) -> Callable[[float], str]:
    """The sentences, the chart and the table all write a ranking's costs alike."""
    return money(card.cost for card in ranking.cards)


def efficiency(card: Card) -> float | None:
    return None if all(point.efficiency.wide for point in card.points) else card.efficiency


def excess(larger: float, smaller: float) -> str:
    percent = 100 * (larger / smaller - 1)
    return f"{percent:,.0f}%" if percent >= 1 else "under 1%"


def _for_model(ranking: Ranking) -> str:
    model = ranking.points[0].conditions.get("model") or ranking.unit.noun
    return f"For {model}" if ranking.as_quoted else f"For {model} on {size(ranking)}"


def _answer(ranking: Ranking, currency: str, opening: str) -> str:
    best, unit = ranking.ranked[0], ranking.unit
    speed = f"{rate(best.speed)} {unit.noun} a second"
    if len(ranking.ranked) == 1:
        cost = f", at {_costs(ranking, [best], currency)}" if best.cost else ""
        return f"{opening}, {the(best)} processes {speed}{cost}."
    if len(ranking.leaders) > 1:
        return _tie(ranking, currency, opening)
    second = ranking.ranked[1]
    if ranking.by_cost and best.cost and second.cost:
        first = f"{opening}, {the(best)} costs least, at {_costs(ranking, [best], currency)}."
        return f"{first} The next best, {the(second)}, costs {excess(second.cost, best.cost)} more."
    more = f"{excess(best.total_ips, second.total_ips)} more than the next best, {the(second)}"
    return f"{opening}, {the(best)} is the fastest, at {speed}: {more}."


def _tie(ranking: Ranking, currency: str, opening: str) -> str:
    leaders, choices = ranking.leaders, ranking.choices
    speeds = f"{labels.and_list([rate(card.speed) for card in leaders])} {ranking.unit.noun} a second"
    if ranking.is_too_noisy:
        figures = _costs(ranking, leaders, currency) if ranking.by_cost else speeds
        return f"{opening}, the runs vary so much that {_the(leaders)} are too close to call: {figures}. Repeat them."
    if not ranking.by_cost:
        return f"{opening}, {_the(leaders)} are the fastest, and too close to call: {speeds}. Choose by price."
    costs = _costs(ranking, leaders, currency)
    if not (slower := [card for card in leaders if card not in choices]):
        tie = f"{opening}, {_the(leaders)} cost least, at {costs}, and are too close to call in both cost and speed."
        return f"{tie} Choose by memory, power or delivery."
    fastest = max(choices, key=lambda card: card.total_ips)
    gains = [
        f"{fastest.total_ips / card.total_ips:.2f} times as fast as {the(card)}"
        for card in slower
        if is_faster(fastest, card)
    ]
    who = "it" if len(choices) == 1 else the(fastest)
    why = f": for about the same cost, {who} is {labels.and_list(gains)}" if gains else ""
    return f"{opening}, choose {_the(choices, 'or')}{why}. In cost, {_the(leaders)} tie for first, at {costs}."


def _on_both(first: Ranking, second: Ranking) -> str:
    nouns = first.unit.noun, second.unit.noun
    if common := [card for card in first.choices if second.card(card) in second.choices]:
        return f"Choose {_the(common, 'or')} for both {nouns[0]} and {nouns[1]}."
    winners = f"{_the(first.choices, 'or')} for {nouns[0]}, and {_the(second.choices, 'or')} for {nouns[1]}"
    crossed = [(card, there) for here, there in ((first, second), (second, first)) for card in here.choices]
    losses = [_loss(card, there) for card, there in crossed]
    all_ran = all(there.card(card) in there.ranked for card, there in crossed)
    return " ".join([f"The winners differ: {winners}." if all_ran else "No card can be chosen for both yet.", *losses])


def _loss(winner: Card, ranking: Ranking) -> str:
    """What it costs to use one kind of model's winner for the other kind."""
    card, noun = ranking.card(winner), ranking.unit.noun
    if not card or not card.rank:
        return f"On {noun}, {the(winner)} has no {'price' if card else 'result'}."
    ahead = next((other for other in [*ranking.choices, *ranking.ranked] if ranking.is_ahead(other, card)), None)
    if ahead and ranking.by_cost and card.cost and ahead.cost:
        return f"On {noun}, {the(card)} costs {excess(card.cost, ahead.cost)} more than {the(ahead)}."
    if ahead:
        return f"On {noun}, {the(ahead)} is {excess(ahead.speed, card.speed)} faster than {the(card)}."
    return f"On {noun}, {the(card)} costs about the same, but is slower."


def _unpriced(ranking: Ranking) -> str:
    fastest = max(ranking.cards, key=lambda card: card.total_ips)
    return "" if fastest.rank else f"{the(fastest, 'The')} is the fastest, but has no price and is not ranked."


def _fastest(ranking: Ranking) -> str:
    choice, fastest = ranking.choices[0], max(ranking.cards, key=lambda card: card.total_ips)
    if not ranking.by_cost or fastest in ranking.leaders or not is_faster(fastest, choice):
        return ""
    times = f"{fastest.total_ips / choice.total_ips:.2f} times the speed of {the(choice)}"
    is_alone = all(is_faster(fastest, card) for card in ranking.cards if card is not fastest)
    sentence = f"{the(fastest, 'The')} is {'the fastest' if is_alone else 'among the fastest'}, at {times}"
    if fastest.cost and choice.cost and ranking.is_ahead(choice, fastest):
        sentence += f", and costs {excess(fastest.cost, choice.cost)} more for the same work"
    return sentence + "."


def _scaling(ranking: Ranking) -> str:
    if len(ranking.cards) > 1 or not (percent := efficiency(ranking.cards[0])):
        return ""
    one = labels.ranks(1, ranking.points[0].conditions.get("gpu"))
    speedup = percent / 100 * ranking.cards[0].gpus
    return f"That is {speedup:.2f} times the speed of {one}, a scaling efficiency of {percent:.0f}%."


def _reversal(decision: Decision) -> str:
    if not (reversal := decision.reversal):
        return ""
    chosen, other = decision.chosen, reversal.ranking
    gpus = size(other) if other.gpus != chosen.gpus and not other.as_quoted else ""
    changes = [phrase for phrase in other.workload.split(", ") if phrase not in chosen.workload.split(", ")]
    work = f"another workload ({labels.joined(changes) or other.workload})" if other not in decision.sizes else ""
    return f"With {labels.joined([work, gpus], ' on ')}, {the(reversal.ahead)} ranks above {the(reversal.behind)}."


def _the(cards: Sequence[Card], conjunction: str = "and") -> str:
    *others, last = map(the, cards)
    return labels.joined([", ".join(others), last], f" {conjunction} ")


def _costs(ranking: Ranking, cards: Sequence[Card], currency: str) -> str:
    style, (prefix, suffix) = cost_style(ranking), ("$", "") if currency == "$" else ("", currency)
    amounts = labels.and_list([prefix + style(card.cost) for card in cards if card.cost])
    return labels.joined([amounts, suffix, f"per {ranking.unit.cost_basis}"], " ")
