"""A plan in words, as a table and as JSON: for the terminal and the report alike."""

from collections.abc import Callable, Sequence
from typing import Any

from scalemark import terminal
from scalemark.analysis import grouping, identity, labels, scaling, tables
from scalemark.analysis.compare import accounting
from scalemark.analysis.formats import DASH, duration, money, small
from scalemark.analysis.plan.caveats import caveats, missing_counts, ran_on_other_machines, untried_data
from scalemark.analysis.plan.options import Option, Plan, cheapest
from scalemark.analysis.plan.speeds import ends
from scalemark.analysis.statistics import Estimate
from scalemark.names import without_brand
from scalemark.protocol import hooks
from scalemark.protocol.findings import wording
from scalemark.protocol.spec import Flat
from scalemark.terminal import count, rate

_WORTH_NAMING = 0.9  # a faster option is named if it takes less than this share of the time
_SCALES = {"trillion": 1e12, "billion": 1e9}


def as_text(plan: Plan) -> str:
    caption, header, rows = table(plan)
    notes = "\n".join(f"- {note}" for note in caveats(plan))
    return "\n\n".join([question(plan), f"{caption}\n{terminal.table(header, rows)}", notes, "\n".join(answer(plan))])


def as_json(plan: Plan) -> dict[str, Any]:
    job = plan.job
    limits = {"deadline_hours": job.deadline_hours, "budget": job.budget}
    return {
        "job": {**plan.basis.model, job.unit.noun: job.size, "epochs": job.epochs, **limits},
        "currency": plan.currency or None,
        "options": list(map(record, plan.options)),
        "recommended": plan.recommended and record(plan.recommended),
        "nearest": plan.nearest and record(plan.nearest),
        "left_out": [{"quote": row.name, "why": row.why} for row in plan.left_out],
        "answer": answer(plan),
        "notes": caveats(plan),
    }


def record(option: Option) -> tables.Row:
    speed, offer = option.speed, option.offer
    return {
        "device": option.device,
        "gpus": option.gpus,
        "nodes": speed.nodes,
        "measured": speed.measured,
        **tables.columns("hours", option.hours),
        **tables.columns("cost", option.cost),
        "outlay": option.outlay or None,
        "meets": option.meets,
        "gpu_hours": option.gpu_hours.value,
        "quote": offer and offer.quote,
        "terms": offer and offer.terms,
        "paid_gpus": option.paid_gpus,
        "price_per_hour": option.hourly,
        **speed.point.unit.figures(speed.rate.value / speed.point.unit.per_sample),
        "global_batch": speed.global_batch,
        **{key: speed.point.conditions.get(key) for key in ("precision", "data", "tuning", "parallel", "source")},
        "run": speed.point.first.id,
        "warnings": " ".join(_warnings(option)),
    }


def question(plan: Plan) -> str:
    job = plan.job
    size = next((f"{job.size / n:,.6g} {word}" for word, n in _SCALES.items() if job.size >= n), f"{job.size:,.0f}")
    parts = [
        f"{f'{job.epochs:,g} epochs of ' if job.epochs != 1 else ''}{size} {job.unit.noun}",
        f"within {hours_text(job.deadline_hours)}" if job.deadline_hours else "",
        f"for at most {_amount(plan, job.budget)}" if job.budget else "",
    ]
    return f"The job: {labels.joined(parts)}."


def answer(plan: Plan) -> list[str]:
    """The recommendation and what to check in its quote, then the alternatives worth knowing, then what is left out."""
    best, limits = plan.recommended, labels.and_list(plan.job.limits)
    sentences = _recommendation(plan, best, limits) if best else _none_will_do(plan, limits)
    if plan.prices and (first := best or plan.nearest) and first.offer:
        disturbed = [run for run in plan.basis.setbacks if run.valid]
        own = accounting.to_check(plan.prices, first.offer, first.speed.runs, disturbed)
        sentences[1:1] = [*own, *accounting.other_terms(plan.prices, [first.offer])]
    if (owned := plan.owned_already) and owned.is_share and owned.in_budget != "yes":
        sentences.append(f"If you would make a {_outlay(plan, owned)} anyway: {_described(plan, owned)}.")
    return [*sentences, *missing_counts(plan), *accounting.in_words(plan.left_out)]


def _recommendation(plan: Plan, best: Option, limits: str) -> list[str]:
    measure = "the cheapest" if best.cost else f"the fewest {plan.device_hours}"
    scope = f" within the {limits}" if limits else ""
    but = f", leaving out {count(len(plan.left_out), 'quote')} that could not be compared" if plan.left_out else ""
    sentences = [f"Recommended: {_described(plan, best)}. That is {measure}{scope}{but}.{_doubts(plan, best)}"]
    named = {best}

    def mention(lead: str, option: Option | None) -> None:
        if option and option not in named:
            named.add(option)
            sentences.append(f"{lead}: {_described(plan, option)}.")

    if not best.speed.measured:
        mention(f"The best measured{scope}", cheapest(each for each in plan.suitable if each.speed.measured))
    if best.is_share:
        rented = (each for each in plan.suitable if each.cost and not each.is_share)
        mention(f"The cheapest to rent for this job alone{scope}", cheapest(rented))
    risky = cheapest([best, *(each for each in plan.options if each.meets == "maybe")])
    mention(f"If you can risk missing the {limits}", risky)
    least = min(each.hours.value for each in plan.suitable)
    if least < _WORTH_NAMING * best.hours.value:
        mention(f"The fastest{scope}", cheapest(each for each in plan.suitable if each.hours.value == least))
    return sentences


def _none_will_do(plan: Plan, limits: str) -> list[str]:
    job, nearest = plan.job, plan.nearest
    if not nearest:
        return []
    if nearest.meets == "maybe":
        lead, gap = f"No option is sure to meet the {limits}", "The estimate does, but part of its range does not."
    else:
        figures = [("deadline", nearest.hours, job.deadline_hours), ("budget", nearest.spent, job.budget)]
        excesses = [f"{_over(x, limit)} the {name}" for name, x, limit in figures if x and limit and x.value > limit]
        lead, gap = f"No option meets the {limits}", f"That is {labels.and_list(excesses)}."
    sentences = [f"{lead}. The nearest: {_described(plan, nearest)}. {gap}{_doubts(plan, nearest)}"]
    if job.deadline_hours:
        timely = cheapest(option for option in plan.options if option.in_time == "yes")
        if timely and timely is not nearest:
            sentences.append(f"The cheapest within the deadline: {_described(plan, timely)}.")
        if all(option.in_time == "no" for option in plan.options):
            needed = f"{rate(job.work / job.deadline_hours / 3600)} {job.unit.rate}"
            sentences.append(f"The deadline needs {needed}. A plan reaches further if you measure on more GPUs.")
    return sentences


def _over(figure: Estimate, limit: float) -> str:
    ratio = figure.value / limit
    return f"{small(ratio)} times" if ratio >= 2 else f"{small(100 * (ratio - 1))}% over"


def _doubts(plan: Plan, option: Option) -> str:
    """Sentences to append: its settings where the options differ in them, and what to check before spending."""
    setting = _settings(plan.options)[1][plan.options.index(option)]
    sentences = [f"Its settings: {setting}."] if setting else []
    if not option.speed.measured:
        sentences.append(f"That count was not measured: confirm it with a short run at `gpus={option.gpus}`.")
    sentences += untried_data(plan, option)
    if not option.speed.point.measured:
        sentences.append(f"It rests on {option.speed.point.first.source} figures, which scalemark did not measure.")
    if option.offer and option.is_share:
        owned = option.offer.ownership
        term = f"{owned.years:.3g} years" if owned else hours_text(option.offer.billed_hours(option.hours.value))
        busy = f"{owned.utilisation if owned else 1:.0%} busy for {term}"
        sentences.append(f"The cost is the job's share of a {_outlay(plan, option)}, if you keep it {busy}.")
    if ran_on_other_machines(plan, option):
        sentences.append("Its card's counts ran on different machines, so compare them on one, with `host=NAME`.")
    if warnings := _warnings(option):
        sentences.append(f"Take care: {'; '.join(map(wording, warnings))}.")
    return "".join(f" {sentence}" for sentence in sentences)


def _outlay(plan: Plan, option: Option) -> str:
    return (
        f"{'purchase' if option.offer and option.offer.ownership else 'commitment'} of {_amount(plan, option.outlay)}"
    )


def _described(plan: Plan, option: Option) -> str:
    hardware = f"{option.gpus:,} x {without_brand(option.device)}"
    if plan.on_cpu:
        hardware = f"{count(option.gpus, 'rank')} on {option.device}"
    details = [
        f"on {option.speed.nodes:,} nodes" if _is_spread(option) else "",
        "" if option.speed.measured else "projected",
        _terms(option) if plan.prices and plan.prices.has_quotes else "",
        f"paying for {option.paid_gpus:,}" if option.idle_gpus else "",
    ]
    time = hours_text(option.hours.value) + _range(option.hours, hours_text)
    cost = f"{small(option.gpu_hours.value)} {plan.device_hours}"
    if option.cost:
        cost = _amount(plan, option.cost.value) + _range(option.cost, money([option.cost.value]))
    if option.offer and (charged := option.offer.charged_hours(option.hours.value)) > option.hours.value:
        cost += f", which pays for {hours_text(charged)}"
    return f"{labels.joined([hardware, *details])}, at {time} and {cost}"


def _is_spread(option: Option) -> bool:
    """Whether it rests on a run that spanned nodes. An imported figure may not say."""
    return option.speed.nodes > 1 and bool(option.speed.point.first.spec.get("nodes"))


def _terms(option: Option) -> str:
    """Such as "2 servers of 8 rented from Acme"."""
    if not (offer := option.offer):
        return ""
    servers = offer.server_gpus and (option.paid_gpus or 0) // offer.server_gpus
    size = f"{count(servers, 'server')} of {offer.server_gpus}" if servers else ""
    return labels.joined([size, offer.billing, f"from {offer.quote}" if offer.quote else ""], " ")


def _range(figure: Estimate, style: Callable[[float], str]) -> str:
    """Empty if both ends would read the same."""
    if figure.wide:
        return " (noisy)"
    low, high = map(style, ends(figure))
    return "" if low == high else f" ({low} to {high})"


def _amount(plan: Plan, amount: float) -> str:
    figure = money([amount])(amount)
    return f"{plan.currency}{figure}" if plan.currency.endswith("$") else f"{figure} {plan.currency}".rstrip()


def hours_text(hours: float) -> str:
    return duration(3600 * hours)


def seller(plan: Plan, option: Option) -> str:
    """The card, or the quote where the price list has them."""
    if plan.prices and plan.prices.has_quotes and option.offer:
        return plan.prices.label(option.offer, option.device)
    return without_brand(option.device)


def table(plan: Plan) -> tuple[str, list[str], list[list[str]]]:
    """Its caption, header and rows."""
    options, job = plan.best_first, plan.job
    caption, settings = _settings(options)
    cost_style = money(option.cost.value for option in options if option.cost)
    all_priced = all(option.cost for option in options)

    def cells(option: Option, setting: str) -> dict[str, str]:
        speed, cost = option.speed, option.cost
        return {
            "": "*" if option is plan.recommended else "",
            "Quote" if plan.prices and plan.prices.has_quotes else "Device": seller(plan, option),
            "Ranks" if plan.on_cpu else "GPUs": f"{option.gpus:,}",
            "Nodes": f"{speed.nodes:,}" if _is_spread(option) else "",
            "Paid for": f"{option.paid_gpus:,}" if option.idle_gpus else "",
            "Speed is": speed.point.first.source if speed.measured else "projected",
            job.unit.heading: rate(speed.rate.value),
            "Hours": small(option.hours.value) + _range(option.hours, small),
            cost_heading(plan): cost_style(cost.value) + _range(cost, cost_style) if cost else DASH,
            "Share of": money([option.outlay])(option.outlay) if option.is_share else "",
            plan.device_hours: "" if all_priced else small(option.gpu_hours.value),
            "Within limits": _verdict(option) if job.limits else "",
            "Global batch": f"{speed.global_batch:,}" if speed.global_batch else "",
            "Remarks": labels.joined([setting, *_warnings(option)], "; "),
        }

    rows = list(map(cells, options, settings))
    header = [heading for heading in rows[0] if any(row[heading] not in ("", DASH) for row in rows)]
    return caption, header, [[row[heading] for heading in header] for row in rows]


def cost_heading(plan: Plan) -> str:
    return f"Cost ({plan.currency})" if plan.currency else "Cost"


def _verdict(option: Option) -> str:
    if option.meets != "no":
        return "no price" if option.meets == "unknown" else option.meets
    return labels.joined(["late" * (option.in_time == "no"), "over budget" * (option.in_budget == "no")])


def _settings(options: Sequence[Option]) -> tuple[str, list[str]]:
    """A caption of the settings that all share, and each option's own. The batch has a column to itself."""

    def shown(option: Option) -> Flat:
        conditions = option.speed.point.conditions
        kept = (key for key in conditions if identity.is_work(key) or key == hooks.KEY)
        return {key: conditions[key] for key in kept if key not in ("batch", "global_batch")}

    groups = grouping.grouped(options, lambda option: repr(sorted(shown(option).items())))
    caption, names = labels.distinguish([shown(group[0]) for group in groups], with_device=False)
    own = {option: name for group, name in zip(groups, names, strict=True) for option in group}
    return caption, [own[option] for option in options]


def _warnings(option: Option) -> list[str]:
    return sorted(scaling.warning_codes(option.speed.runs))
