"""What the report says of the price list: which row priced what, and which rows and columns played no part."""

from collections.abc import Sequence

from scalemark.analysis import contrasts, labels
from scalemark.analysis.compare import costs
from scalemark.analysis.compare.prices import Offer, Prices, variants
from scalemark.analysis.compare.ranking import Ranking
from scalemark.analysis.formats import money
from scalemark.analysis.report.document import Block, Study, Table
from scalemark.analysis.scaling import Point
from scalemark.errors import one_line
from scalemark.names import without_brand
from scalemark.terminal import count, some

_MAX_REASONS = 5


def appendix(study: Study) -> list[Block]:
    if not (prices := study.prices):
        return []
    entries = [(device, offer) for device in sorted(study.devices) for offer in prices.offers_for(device)]
    rows = [[device, _listed_as(prices, offer), _price(prices, offer)] for device, offer in entries]
    caption = f"Prices for one GPU{f', in {prices.currency}' if prices.currency else ''}"
    blocks: list[Block] = [Table(caption, ["Card", "Listed as", "Price"], rows)] if rows else []
    if prices.has_quotes and rows:
        blocks.append("Each measurement's cost is at the lowest of its card's prices for a GPU.")
    on_first_page = notes(prices, study.decision.chosen) if study.decision else []
    blocks += [note for note in _on_rows(prices, [offer for _, offer in entries]) if note not in on_first_page]
    if missing := "; ".join(sorted(study.devices - {device for device, _ in entries})):
        blocks.append(f"The price list has no row for: {missing}.")
    return blocks


def notes(prices: Prices, ranking: Ranking) -> list[str]:
    """For the ranking's footnote."""
    if not prices.has_quotes:
        devices = sorted(card.device for card in ranking.cards)
        return _on_rows(prices, [offer for device in devices for offer in prices.offers_for(device)])
    quoted = [(card, card.offer) for card in ranking.cards if card.offer]
    sentences = []
    if any(offer.server_gpus not in (None, card.gpus) for card, offer in quoted):
        sentences.append(f"Every quote is ranked on {count(ranking.gpus, 'GPU')}, at its price for one.")
    elif ranking.as_quoted and any(not offer.server_gpus for _, offer in quoted):
        sentences.append(f"A quote with no GPU count is ranked on {count(ranking.gpus, 'GPU')}.")
    if bought := [offer.ownership for _, offer in quoted if offer.ownership]:
        shares = [owned.utilisation for owned in bought]
        busy = " to ".join(dict.fromkeys(f"{share:.0%}" for share in (min(shares), max(shares))))
        electricity = "includes" if any(owned.per_kwh for owned in bought) else "leaves out"
        sentences.append(f"A bought server's cost {electricity} electricity, and assumes that it is {busy} busy.")
    if pooled := {without_brand(card.device) for card, _ in quoted if _has_several_hosts(card.points)}:
        sentences.append(
            f"Quotes for {some(sorted(pooled))} share the median speed of its machines. "
            "A host column gives each quote its own machine's."
        )
    return [*sentences, *_on_rows(prices, [offer for _, offer in quoted])]


def unranked_quotes(prices: Prices, rankings: Sequence[Ranking]) -> list[str]:
    """A quote that is missing from a ranking may be the best, so the first page says why."""
    ranked = {ranking: {card.offer for card in ranking.ranked} for ranking in rankings}
    missing = [
        offer for offer in prices.offers if prices.is_server(offer) and any(offer not in r for r in ranked.values())
    ]
    sentences = [f"{count(len(missing), 'quote')} could not be ranked."]
    for offer in missing[:_MAX_REASONS]:
        lacking = [ranking for ranking in rankings if offer not in ranked[ranking]]
        scope = f", on {lacking[0].unit.noun}" if len(lacking) < len(rankings) else ""
        sentences.append(f"{prices.label(offer)}{scope}: {_why_unranked(prices, offer, lacking[0])}.")
    if rest := missing[_MAX_REASONS:]:
        sentences.append(f"Also {some(list(map(prices.label, rest)))}.")
    return [" ".join(sentences)] if missing else []


def as_quoted(offer: Offer) -> str:
    """The row's own figure."""
    each = " a GPU" if offer.gpus != offer.server_gpus else ""
    if owned := offer.ownership:
        return f"{offer.price:,.0f}{each} over {owned.years:.3g} years"
    return f"{money([offer.price])(offer.price)}{each} an hour"


def _why_unranked(prices: Prices, offer: Offer, ranking: Ranking) -> str:
    devices = set(map(contrasts.device, ranking.at_any_size))
    possible = variants(offer.device, devices)
    own = [point for point in ranking.at_any_size if offer in costs.offers(point, prices, devices)]
    if not possible:
        return "its card has no usable run of this workload"
    if len(possible) > 1 and not offer.host:
        return f"its card may be the {' or the '.join(map(without_brand, possible))}, so name the variant"
    if not own and offer.host:
        return f"the host {one_line(offer.host, 60)} has no usable run of this workload on that card"
    if not own:
        return "another row names its card more exactly"
    at_its_size = [point for point in own if point.gpus == offer.server_gpus]
    if at_its_size and not any(offer.per_gpu_hour(costs.watts(point)) for point in at_its_size):
        return "it pays for electricity, and no run measured its power, so add a watts column"
    counts = labels.and_list([str(gpus) for gpus in sorted({point.gpus for point in own})])
    return f"it has no usable run with gpus={ranking.gpus if at_its_size else offer.server_gpus}, only with {counts}"


def _has_several_hosts(points: Sequence[Point]) -> bool:
    return len({tuple(point.first.system.get("hosts") or ()) for point in points}) > 1


def _listed_as(prices: Prices, offer: Offer) -> str:
    return prices.label(offer) if prices.has_quotes else offer.device


def _price(prices: Prices, offer: Offer) -> str:
    quoted = f" ({offer.price:,.10g} for {offer.gpus})" if offer.gpus > 1 else ""
    if not (owned := offer.ownership):
        return f"{money(each.per_gpu for each in prices.offers if not each.ownership)(offer.per_gpu)} an hour{quoted}"
    text = f"{offer.per_gpu:,.0f}{quoted} over {owned.years:g} years, busy {100 * owned.utilisation:g}% of the time, "
    if not owned.per_kwh:
        return text + "without electricity"
    power = f"{owned.watts:g} W" if owned.watts else "its measured power (if there is none, add a watts column)"
    per_kwh = money(each.ownership.per_kwh for each in prices.offers if each.ownership)(owned.per_kwh)
    return text + f"plus {per_kwh} a kWh at {power}"


def _on_rows(prices: Prices, rows: Sequence[Offer]) -> list[str]:
    """What was divided by a count of GPUs, and which cells were not used. A quote's name already gives its count."""
    offers = list(dict.fromkeys(rows))
    sentences = []
    if divided := [offer for offer in offers if offer.gpus > 1 and not prices.has_quotes]:
        sums = [
            f"{each.device}, {each.price:,.10g} / {each.gpus} = {money([each.per_gpu])(each.per_gpu)}"
            for each in divided
        ]
        sentences.append(f"Prices were divided by their GPU counts: {'; '.join(sums)}.")
    unused = []
    for heading in sorted({heading for offer in offers for heading in offer.unused}):
        listed = sorted(_listed_as(prices, offer) for offer in offers if heading in offer.unused)
        unused.append(one_line(heading, 60) + (f" (for {some(listed)})" if len(listed) < len(offers) else ""))
    if unused:
        sentences.append(f"Columns of the price list that were not used: {', '.join(unused)}.")
    return sentences
