"""What a plan assumes and leaves out."""

from scalemark.analysis import grouping, labels
from scalemark.analysis.compare import accounting, costs
from scalemark.analysis.plan import runs
from scalemark.analysis.plan.options import Option, Plan
from scalemark.names import without_brand
from scalemark.terminal import count, some


def caveats(plan: Plan) -> list[str]:
    options, used = plan.options, plan.basis.runs
    unpriced = grouping.grouped((option for option in options if not option.cost), lambda option: option.device)
    priced = {option.device for option in options if option.cost}
    missing = [without_brand(own[0].device) for own in unpriced if own[0].device not in priced]
    partly = (option for own in unpriced for option in own if option.device in priced)
    gaps = [
        f"No price for {some([f'{o.gpus} x {without_brand(o.device)}' for o in own])}: {_why_unpriced(plan, own[0])}."
        for own in grouping.grouped(partly, lambda option: _why_unpriced(plan, option))
    ]
    unused = accounting.unused_columns(plan.prices, [o.offer for o in options if o.offer]) if plan.prices else []
    shared = accounting.whose_speeds([(each.offer, each.speed.runs) for each in plan.useful if each.offer])
    idle = count(len(options) - len(plan.useful), "slower option")
    notes = [
        (True, "Times are for training alone. Add start-up, validation, checkpoints and restarts."),
        (plan.on_cpu, "These are CPU processes, and say nothing about any GPU."),
        (any(map(runs.is_synthetic, used)), "Speeds on synthetic data assume that your data loading keeps up."),
        (
            len({option.speed.global_batch for option in plan.useful}) > 1,
            f"The global batches differ, and a larger one may need more {plan.job.unit.noun} to converge.",
        ),
        (
            any(option.hours.low is None for option in options),
            "A figure with no range rests on one run. Measure with `repeats=3` before you cut it fine.",
        ),
        (
            not all(option.speed.measured for option in options),
            "A projection cannot foresee a limit that the measured counts did not reach, such as a slower link.",
        ),
        (not plan.prices, "Add `--prices FILE` to compare by cost."),
        (plan.prices and missing, f"No usable price for {some(missing)}, which may be cheaper."),
        (plan.useful != options, f"Not shown: {idle} that would leave paid GPUs idle."),
    ]
    return [
        *(note for applies, note in notes if applies),
        *gaps,
        *shared,
        *unused,
        *labels.unstated(used),
        *plan.basis.left_out,
    ]


def ran_on_other_machines(plan: Plan, option: Option) -> bool:
    """Whether a gap between this count and another of its card, on one node, may be a gap between machines."""
    alike = [each for each in plan.useful if (each.device, each.offer) == (option.device, option.offer)]
    speeds = [each.speed for each in alike if each.speed.measured and each.speed.nodes == 1]
    return len({frozenset(map(grouping.hosts, speed.runs)) for speed in speeds}) > 1


def _why_unpriced(plan: Plan, option: Option) -> str:
    """Why this GPU count has no price, though other counts of its card have."""
    offers = costs.offers(option.speed.point, plan.prices, {each.device for each in plan.options})
    if not offers:
        return "its quotes name hosts other than those that ran it"
    if not any(offer.per_gpu_hour(costs.watts(option.speed.point)) for offer in offers):
        return "that run did not measure its power, so add a watts column"
    return "no quoted server holds so many"
