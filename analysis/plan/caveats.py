"""What a plan assumes and leaves out."""

from scalemark.analysis import faults, grouping, labels, tables
from scalemark.analysis.compare import accounting, costs
from scalemark.analysis.plan import data, runs
from scalemark.analysis.plan.options import Option, Plan
from scalemark.errors import one_line
from scalemark.names import without_brand
from scalemark.protocol.result import Result
from scalemark.terminal import count, first_sentences, rate, some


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
        (
            any(runs.is_synthetic(option.speed.point.first) for option in options),
            "Speeds on synthetic data assume that your data loading keeps up.",
        ),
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


def missing_counts(plan: Plan) -> list[str]:
    """Why the plan stops where it does. These belong beside the answer, since a missing count may be the best."""
    setbacks = {
        run.id: run
        for own in grouping.grouped(plan.options, lambda option: (option.device, option.offer))
        for host in [own[0].offer.host if own[0].offer else None]
        if own[0].offer or not any(each.offer for each in plan.options if each.device == own[0].device)
        for run in runs.setbacks_beyond(plan.basis, [run for option in own for run in option.speed.runs], host)
    }
    sentences = []
    for alike in grouping.grouped(setbacks.values(), _hardware):
        last = alike[-1]
        why = faults.in_words([last]) if last.valid else one_line(tables.problem(last), 120).rstrip(".")
        sentences.append(f"{_hardware(last)} was tried, and is not projected ({why}). Fix that, and measure it again.")
    for each in plan.basis.stand_ins.starved:
        run, most = each.point.first, max(run.spec["gpus"] for run in each.stand_ins)
        kinds = sorted({data.of(run, plan.job.size) for run in each.stand_ins})
        untried = f" Measure `gpus={most}` on your data too." if most > each.point.gpus else ""
        sentences.append(
            f"{_hardware(run)} slowed to {rate(each.point.speed.value)} {run.unit.rate} on "
            f"{data.of(run, plan.job.size).words}, so its runs on {labels.and_list([kind.words for kind in kinds])} "
            f"are left out.{untried} `scalemark diagnose` finds the slow stage."
        )
    return list(first_sentences(sentences))


def untried_data(plan: Plan, option: Option) -> list[str]:
    """One sentence if other runs read data that is more like the job's."""
    own = min(data.of(run, plan.job.size) for run in option.speed.runs)
    best = max(data.of(run, plan.job.size) for run in plan.basis.runs)
    advice = f"confirm it on your data at `gpus={option.gpus}`"
    return [f"Its speed is on {own.words}, and was not tried on {best.words}: {advice}."] if own < best else []


def _hardware(run: Result) -> str:
    hosts = f" on {some(list(grouping.hosts(run)))}" if grouping.hosts(run) else ""
    return f"{run.spec['gpus']:,} x {without_brand(run.system.get('device') or 'GPU')}{hosts}"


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
