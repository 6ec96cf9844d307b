"""batch=max: short trials in fresh processes, before the sweep's first run. They are not stored."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable

from scalemark import terminal
from scalemark.analysis.identity import speed_settings
from scalemark.driver import interrupts, search
from scalemark.driver.launch import failures
from scalemark.driver.launch.watch import Failure
from scalemark.driver.plan import sizing
from scalemark.driver.plan.points import Planned, with_batch
from scalemark.driver.run import launch
from scalemark.files import digest
from scalemark.protocol.findings import Code, Finding
from scalemark.protocol.result import Result
from scalemark.store.records import Store

# The share of free memory that CPU ranks may use together. A run fragments its heap more than a trial does.
_CPU_TRIAL, _CPU_RUN = 0.5, 0.75


class _TrialFailed(Exception):
    """A trial failed for a reason other than memory."""


def settle(
    points: list[Planned], store: Store, earlier: Callable[[Planned], int | None], *, dry_run: bool
) -> list[Planned]:
    """earlier gives the batch that a resumed sweep had found."""
    families = defaultdict(list)
    for index, point in enumerate(points):
        if point.seeks_batch:
            # Points on one scaling curve share a batch. data.workers=auto changes along it.
            shared = speed_settings(point.spec.flat()) | {"data.workers": point.settings.data.workers}
            families[digest([shared, point.settings.memory_gb, point.placement.device])].append(index)
    settled = list(points)
    for indices in families.values():
        family = [points[index] for index in indices]
        # The point with the least room. Under FSDP, a GPU holds more of the weights the fewer shards there are.
        largest = max(family, key=lambda p: (0 if p.spec.on_cpu else -p.spec.shards, p.spec.per_node, p.spec.gpus))
        if batch := earlier(largest):
            finding = Code.LARGEST_BATCH.finding(f"batch=max is {batch}, as this sweep found before it was resumed.")
        elif dry_run:
            continue
        else:
            batch, finding = _search(largest, store)
        limit, reserve = _limit(largest, trial=False), sizing.decoder_reserve(largest.spec, trial=False)
        for index in indices:
            settled[index] = dataclasses.replace(
                with_batch(points[index], batch), memory_limit=limit, decoder_reserve=reserve, batch_search=finding
            )
    return settled


def _search(point: Planned, store: Store) -> tuple[int, Finding]:
    limit, reserve = _limit(point, trial=True), sizing.decoder_reserve(point.spec, trial=True)
    room = limit or min(card["memory"] for card in point.placement.cards) - reserve
    guess = sizing.fitting_batch(point.spec, point.cost, room)
    tried: dict[int, bool] = {}
    estimates = [guess]  # of the batch that fills the memory

    def attempt(batch: int) -> float | None:
        # DDP rebuilds its buckets in the third step, and CUDA graphs are captured by then.
        spec = dataclasses.replace(
            point.spec, batch=batch, warmup=2 if point.spec.on_cpu else 3, steps=1, profile=False
        )
        spec = dataclasses.replace(spec, accumulate=min(spec.accumulate, 2), checkpoint_dir=None)
        trial = dataclasses.replace(point, spec=spec, memory_limit=limit, trial=True, decoder_reserve=reserve)
        with store.workspace() as folder, terminal.live(f"batch=max for {point.label}: trying {batch}") as show:
            outcome = launch(trial, Result(id="", experiment="", sweep="", status="failed"), folder, show)
        interrupts.check()
        tried[batch] = isinstance(outcome, Result)
        if isinstance(outcome, Failure):
            # At a CPU rank's memory limit, native code that does not check malloc dies of SIGSEGV.
            near_limit = point.spec.on_cpu and batch >= estimates[-1] / 2
            if failures.may_be_memory(outcome) or (outcome.crashed and near_limit):
                return None
            raise _TrialFailed(f"the trial of {batch} failed ({outcome.cause})")
        used = sizing.GB * (outcome.metrics["peak_reserved_gb"] or outcome.metrics["peak_memory_gb"] or 0)
        estimates.append(batch * min(8, 0.97 * room / used) if used else batch)
        return estimates[-1]

    try:
        batch = search.largest(guess, attempt)
    except _TrialFailed as error:
        # The run itself then gives a figure with a warning, or a failed record with its logs.
        batch = max((size for size, fits in tried.items() if fits), default=0)
        batch = batch or min([point.spec.batch, *(max(1, size // 2) for size in tried)])
        return batch, Code.BATCH_NOT_MAX.finding(f"batch={batch} may not be the largest: {error}.")
    larger = min((size for size, fits in tried.items() if not fits), default=None)
    within = f" in {limit / sizing.GB:,.1f} GB a rank" if limit else ""
    too_large = f", and {larger} does not" if batch and larger else ""
    trials = f"{terminal.count(len(tried), 'trial')} at gpus={point.spec.gpus}"
    message = f"batch=max: {batch or 'nothing'} fits{within}{too_large} ({trials})."
    terminal.say(f"    {message}")
    return batch or 1, Code.LARGEST_BATCH.finding(message)


def _limit(point: Planned, *, trial: bool) -> int | None:
    """Bytes for each rank."""
    user_limit = None if point.settings.memory_gb == "auto" else point.settings.memory_gb * sizing.GB
    if not point.spec.on_cpu:
        if user_limit and trial and point.spec.data.name != "dali":  # nvJPEG's images count against the limit too
            user_limit -= min(sizing.decoder_reserve(point.spec, trial=True), user_limit / 4)
        return int(user_limit) if user_limit else None
    share = _CPU_TRIAL * (point.machine.memory or 8 * sizing.GB) / point.spec.per_node
    return int(min(share, user_limit or share) * (1 if trial else _CPU_RUN / _CPU_TRIAL))
