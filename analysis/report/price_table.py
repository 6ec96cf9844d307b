"""What the report says of the price list: which row priced what, and which rows and columns played no part."""

from collections.abc import Sequence

from scalemark.analysis.compare import accounting
from scalemark.analysis.compare.prices import HOURS, Offer, Prices
from scalemark.analysis.compare.ranking import Ranking
from scalemark.analysis.formats import duration, money
from scalemark.analysis.report.document import Block, Study, Table
from scalemark.terminal import count

_MAX_CHECKED = 3


def appendix(study: Study) -> list[Block]:
    if not (prices := study.prices):
        return []
    entries = [(device, offer) for device in sorted(study.devices) for offer in prices.offers_for(device)]
    rows = [[device, accounting.listed_as(prices, offer), _price(prices, offer)] for device, offer in entries]
    caption = f"Prices for one GPU{f', in {prices.currency}' if prices.currency else ''}"
    blocks: list[Block] = [Table(caption, ["Card", "Listed as", "Price"], rows)] if rows else []
    if prices.has_quotes and rows:
        blocks.append("Each measurement's cost is at the lowest of its card's prices for a GPU.")
    on_first_page = notes(prices, study.decision.chosen) if study.decision else []
    blocks += [note for note in _on_rows(prices, [offer for _, offer in entries]) if note not in on_first_page]
    if missing := "; ".join(sorted(study.devices - {device for device, _ in entries})):
        blocks.append(f"The price list has no row for: {missing}.")
    if absent := [[row.name, row.why] for row in left_out(study)]:
        blocks.append(Table("Quotes that could not be compared", ["Quote", "Why"], absent))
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
    sentences += accounting.whose_speeds([(offer, [r for p in card.points for r in p.runs]) for card, offer in quoted])
    return [*sentences, *_on_rows(prices, [offer for _, offer in quoted])]


def to_check(study: Study, rankings: Sequence[Ranking]) -> list[str]:
    """A paragraph for each of the first few quotes that the answer chooses."""
    if not (prices := study.prices):
        return []
    chosen = {card.offer: card for each in rankings for card in each.choices[:_MAX_CHECKED] if card.offer}
    own = [
        paragraph
        for offer, card in chosen.items()
        for paragraph in accounting.to_check(prices, offer, [r for p in card.points for r in p.runs], study.disturbed)
    ]
    return [*own, *accounting.other_terms(prices, chosen)]


def left_out(study: Study) -> list[accounting.LeftOut]:
    """The rows that are missing from a ranking of the first page."""
    if not study.prices or not study.decision:
        return []
    comparisons = [
        accounting.Comparison(each.at_any_size, {card.offer for card in each.ranked if card.hourly}, each.gpus)
        for each in (study.decision.chosen, study.decision.in_other_unit)
        if each
    ]
    return accounting.left_out(study.prices, comparisons)


def as_quoted(offer: Offer) -> str:
    """The row's own figure."""
    each = " a GPU" if offer.gpus != offer.server_gpus else ""
    if owned := offer.ownership:
        return f"{offer.price:,.0f}{each} over {owned.years:.3g} years"
    has_term = offer.committed_hours > HOURS[offer.period]
    term = f" for {duration(3600 * offer.committed_hours)}" if has_term else ""
    per = "an hour" if offer.period == "hour" else f"a {offer.period}"
    return f"{money([offer.price])(offer.price)}{each} {per}{term}"


def _price(prices: Prices, offer: Offer) -> str:
    quoted = f" ({offer.division})" if offer.division else ""
    if not (owned := offer.ownership):
        return f"{money(each.per_gpu for each in prices.offers if not each.ownership)(offer.per_gpu)} an hour{quoted}"
    text = f"{offer.per_gpu:,.0f}{quoted} over {owned.years:g} years, busy {100 * owned.utilisation:g}% of the time, "
    if not owned.per_kwh:
        return text + "without electricity"
    power = f"{owned.watts:g} W" if owned.watts else "its measured power (if there is none, add a watts column)"
    per_kwh = money(each.ownership.per_kwh for each in prices.offers if each.ownership)(owned.per_kwh)
    return text + f"plus {per_kwh} a kWh at {power}"


def _on_rows(prices: Prices, rows: Sequence[Offer]) -> list[str]:
    """How prices were brought to one GPU, and which cells were not used. A quote's name already gives its count."""
    offers = list(dict.fromkeys(rows))
    sentences = []
    if divided := [offer for offer in offers if offer.division and not prices.has_quotes]:
        sums = [f"{each.device}, {each.division} = {money([each.per_gpu])(each.per_gpu)}" for each in divided]
        sentences.append(f"Prices were taken for one GPU: {'; '.join(sums)}.")
    return [*sentences, *accounting.unused_columns(prices, offers)]
