"""The heavy loads: what they read back wrong, whether they were heavy enough, and the rate against the card's floor."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from scalemark.analysis.grouping import grouped
from scalemark.inspection.judgement import FAIL, Judgement, Suspect
from scalemark.inspection.probe import floors
from scalemark.inspection.soak import speed
from scalemark.inspection.soak.devices import Device, names, unproved
from scalemark.protocol.diagnosis import ProbedCard
from scalemark.protocol.microbenchmarks import OwnFigures
from scalemark.protocol.soak import Journal
from scalemark.terminal import count, rate

_SUSTAINED = 0.85  # of the table's rate, which is mostly a burst's. A hot card gives 8 to 20% less.
# The least that proves anything. A whole round has products for 40% of its time, and fills about 90% of the memory.
_MIN_TIME_SHARE, _MIN_MEMORY_SHARE, _MIN_POWER_SHARE = 0.15, 0.5, 1 / 3


def matrix_tflops(journal: Journal) -> float | None:
    """Settled, or over the whole of a short soak."""
    return speed.settled(journal, speed.PRODUCTS) or speed.PRODUCTS.over(journal.periods)


def power_share(journal: Journal) -> float | None:
    watts, limit = journal.product_power_w, journal.power_limit_w
    return watts / limit if watts and limit else None


def memory_share(device: Device) -> float | None:
    return device.journal.memory_tested / device.memory if device.memory else None


def sentence(devices: Sequence[Device]) -> str | None:
    """How hard the GPUs were loaded."""
    gpus = [device for device in devices if device.model]
    if not (tflops := _span((matrix_tflops(gpu.journal) for gpu in gpus), rate)):
        return None
    power = _span((power_share(gpu.journal) for gpu in gpus), "{:.0%}".format)
    memory = _span(map(memory_share, gpus), "{:.0%}".format)
    return (
        f"Each GPU sustained {tflops} TFLOP/s in matrix products{f', at {power} of its power limit' if power else ''}. "
        f"Patterns covered {memory} of its memory."
    )


def judge_data(devices: Sequence[Device], judgement: Judgement) -> None:
    """These loads have known answers, so they need no peers."""
    misread = [device for device in devices if device.journal.wrong_memory or device.journal.wrong_copies]
    if len(misread) == len(devices) > 1:
        message = "Every device read data back wrong, so check the hosts' memory and the driver before any card."
        judgement.add_fault("corruption", message)
        misread = []
    for device in misread:
        if wrong := device.journal.wrong_memory:
            evidence = f"It read {count(wrong, 'word')} of its memory back wrong."
            judgement.checks.append(replace(device.accused("corruption", evidence), remedy="replace"))
        elif wrong := device.journal.wrong_copies:
            evidence = (
                f"Copies to the host and back changed {count(wrong, 'word')}. "
                "The card, its slot or the host's memory is the cause."
            )
            judgement.checks.append(device.accused("corruption", evidence))
    if receivers := [device for device in devices if device.journal.wrong_sums]:
        wrong = max(device.journal.wrong_sums for device in receivers)
        delivered = f"All-reduce delivered up to {count(wrong, 'wrong word')} to"
        if len(receivers) == 1 and len(devices) > 2:
            evidence = f"{delivered} it alone. The card or a link to it is the cause: run scalemark fabric."
            judgement.checks.append(Suspect("corruption", receivers[0].target, FAIL, evidence, confirmed=False))
        else:
            advice = "Any link on the way may be the cause: run scalemark fabric."
            judgement.add_fault("corruption", f"{delivered} {names(receivers)}. {advice}")
    if devices and not any(period.allreduce_seconds for device in devices for period in device.journal.periods):
        judgement.not_checked.append("the links, since no all-reduce ran.")


def judge_weight(devices: Sequence[Device], judgement: Judgement) -> None:
    """A light load shows no fault that needs heat or power, or that lies in unused memory."""
    gpus = [device for device in devices if device.model and device.journal.periods]
    for alike in grouped(gpus, _too_light):
        if why := _too_light(alike[0]):
            judgement.checks.append(unproved("load", alike, f"The load on {names(alike)} was too light: {why}"))


def _too_light(gpu: Device) -> str | None:
    journal, room = gpu.journal, "End other jobs on the GPU, or use a smaller model or batch."
    if not journal.products.replays:
        return f"only training ran, as in an earlier release or with no memory to spare. {room} Then soak again."
    if sum(period.product_seconds for period in journal.periods) < _MIN_TIME_SHARE * journal.periods[-1].end:
        return f"matrix products ran for under {_MIN_TIME_SHARE:.0%} of the time. Give more --minutes, or fewer steps."
    if max(journal.memory_tested, journal.peak_memory or 0) < _MIN_MEMORY_SHARE * (gpu.memory or 0):
        return f"it used under {_MIN_MEMORY_SHARE:.0%} of the memory. End other jobs on the GPU, and soak again."
    if (power_share(journal) or 1) < _MIN_POWER_SHARE:
        return f"it drew under {_MIN_POWER_SHARE:.0%} of the power limit. See nvidia-smi -q -d CLOCK,POWER."
    return None


def judge_floors(devices: Sequence[Device], own: Mapping[str, OwnFigures], judgement: Judgement) -> dict[Device, str]:
    """Peers cannot show that all are slow. Returns the evidence against the GPUs that are far below the floor."""
    slow: dict[Device, str] = {}
    rates = {each: tflops for each in devices if each.model and (tflops := matrix_tflops(each.journal))}
    for alike in grouped(rates, lambda gpu: (gpu.model, gpu.journal.product_precision, gpu.journal.power_limit_w)):
        model, journal = str(alike[0].model), alike[0].journal
        precision = str(journal.product_precision)
        card = ProbedCard(name=model, own=own.get(model, {}), power_limit_w=journal.power_limit_w)
        if not (floor := floors.matrix(card, precision)):
            message = (
                f"No healthy {precision} rate is known for {model}, so {names(alike)} may be slow. "
                "Give one as gpu.healthy in a profile, and soak again."
            )
            judgement.checks.append(unproved("slow", alike, message))
            continue
        healthy = _SUSTAINED * floor.healthy
        against = f"TFLOP/s in {precision} products, against about {rate(healthy)} from {floor.basis}."
        slow |= {
            gpu: f"It sustained {rate(rates[gpu])} {against}" for gpu in alike if rates[gpu] < floor.fails * healthy
        }
        passes = max(floor.passes * healthy, floors.FAILS * floor.healthy)  # heat and a power cap do not add up
        if low := [gpu for gpu in alike if gpu not in slow and rates[gpu] < passes]:
            message = (
                f"{names(low)} sustained {_span(map(rates.get, low), rate)} {against} A pass needs {rate(passes)}."
            )
            judgement.checks.append(unproved("slow", low, f"{message} Check power limits, clocks and cooling."))
    return slow


def _span(values: Iterable[float | None], style: Callable[[float], str]) -> str | None:
    known = sorted(value for value in values if value is not None)
    return " to ".join(dict.fromkeys([style(known[0]), style(known[-1])])) if known else None
