"""What a run shows about the machine's health. The limits are the thresholds.* keys."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scalemark.analysis import faults
from scalemark.analysis.targets import Target
from scalemark.config.group_schema import Thresholds
from scalemark.driver.results.metrics import has_step_times, slowest_rank, waits
from scalemark.protocol.findings import Code, Finding, Severity
from scalemark.protocol.machine import RankInfo
from scalemark.protocol.ranks import RankOutput
from scalemark.protocol.spec import Spec
from scalemark.protocol.telemetry import BusReading, CardReading, Health, HealthLimits
from scalemark.terminal import count

_STEPS_FOR_TREND, _STEPS_FOR_STRAGGLER = 15, 10


@dataclass(frozen=True)
class Run:
    spec: Spec
    infos: Sequence[RankInfo]
    limits: Thresholds

    def name(self, rank: int) -> str:
        return self.target(rank).full_name

    def target(self, rank: int, uuid: str | None = None, position: int = 0) -> Target:
        """The rank's device. For a rank with several, give the card's UUID and its position among them."""
        info, spec = self.infos[rank], self.spec
        local_rank = info.get("rank", rank) % spec.per_node + position
        leader = next((each for each in self.infos if "node" in each and each["host"] == info["host"]), info)
        if uuid and (gpu := info["gpu"]):
            info = {**info, "gpu": {**gpu, "uuid": uuid}}
        return Target.of_rank(info, leader, spec.devices[local_rank] if spec.devices else local_rank)


def findings(run: Run, ranks: Sequence[RankOutput]) -> Iterator[Finding]:
    """All but those of the cards' readings."""
    for check in (_trend, _straggler, _arithmetic, _data_wait):
        yield from check(run, ranks)
    yield from _host_resources(run)


def of_cards(run: Run, cards: Sequence[CardReading | None]) -> list[Finding]:
    return faults.findings(of_ranks(run, [[card] if card else [] for card in cards]))


def of_ranks(run: Run, by_rank: Sequence[Sequence[CardReading]]) -> Health:
    """Adds what a rank does not know: its cards' places, and which processes are ours."""
    our_pids = {(info["host"], info.get("pid")) for info in run.infos}
    cards = []
    for rank, (info, own) in enumerate(zip(run.infos, by_rank, strict=True)):
        if not (gpu := info["gpu"]):
            continue
        for position, read in enumerate(own or [CardReading()]):
            card = read.copy()
            target = run.target(rank, card.get("uuid") if own[1:] else None, position)
            card.update({"host": info["host"], "index": target.device or 0, "uuid": target.uuid})
            card["name"] = gpu.get("name") if target.uuid == gpu["uuid"] else card.get("name")
            if (pids := card.get("processes")) is not None:
                foreign = [pid for pid in pids if (info["host"], pid) not in our_pids]
                # In a container, NVML lists our own rank under another pid, so if every pid is foreign, one is ours.
                # That does not apply to an external tool, which is not running when NVML is read.
                card["other_processes"] = len(foreign) - bool(pids and foreign == pids and not run.spec.preset)
            cards.append(card)
    buses: list[BusReading] = [{**bus, "host": info["host"]} for info in run.infos if (bus := info.get("bus"))]
    return Health(limits=limits_of(run.limits), cards=cards, buses=buses)


def limits_of(thresholds: Thresholds) -> HealthLimits:
    return HealthLimits(
        throttled=thresholds.throttled, corrected_errors=thresholds.corrected_errors, link_errors=thresholds.link_errors
    )


def _trend(run: Run, ranks: Sequence[RankOutput]) -> Iterator[Finding]:
    """Compares the window's first and last thirds. The gap must exceed four standard errors too, so that one stall
    is not taken for a trend."""
    steps = slowest_rank(ranks)["step_seconds"]
    if len(steps) < _STEPS_FOR_TREND or not has_step_times(ranks[0]):
        return
    size = len(steps) // 3
    first, middle, last = steps[:size], steps[size:-size], steps[-size:]
    gap = abs(statistics.fmean(first) - statistics.fmean(last))
    error = math.sqrt(statistics.variance(first) / size + statistics.variance(last) / size)
    if gap > max(4 * error, run.limits.drift / 100 * statistics.fmean(last)):
        thirds = [1000 * statistics.fmean(part) for part in (first, middle, last)]
        code, trend = (Code.UNSETTLED, "was still speeding up") if thirds[0] > thirds[2] else (Code.DRIFTING, "slowed")
        times = "{:,.1f}, {:,.1f} and {:,.1f} ms".format(*thirds)
        message = f"The run {trend}: a step took {times} in the window's thirds."
        yield code.finding(message, evidence={"step_ms": thirds})


def _straggler(run: Run, ranks: Sequence[RankOutput]) -> Iterator[Finding]:
    """All-reduce makes every rank's step as long as the slowest one's, so compare the forward passes."""
    if run.spec.sharded and run.spec.exchange:  # FSDP's forward pass waits for the other ranks too
        return
    times = [value for rank in ranks if (value := rank.get("forward_ms"))]
    if len(times) < max(2, len(ranks)) or len(ranks[0]["step_seconds"]) < _STEPS_FOR_STRAGGLER:
        return
    slowest = times.index(max(times))
    usual = statistics.median(times[:slowest] + times[slowest + 1 :])
    if times[slowest] > usual * (1 + run.limits.straggler / 100):
        yield Code.STRAGGLER.finding(
            f"All wait for {run.name(slowest)}: its forward pass takes {times[slowest]:,.1f} ms against {usual:,.1f}.",
            evidence={"rank": slowest, "forward_ms": times[slowest], "others_ms": usual},
        )


def _arithmetic(run: Run, ranks: Sequence[RankOutput]) -> Iterator[Finding]:
    if diverged := [number for number, rank in enumerate(ranks) if None in rank["losses"]]:
        message = f"The loss was not finite on {run.name(diverged[0])}, and NaNs change a device's speed."
        yield Code.NON_FINITE_LOSS.finding(message, evidence={"ranks": diverged})
    if skipped := max(rank["skipped_steps"] or 0 for rank in ranks):
        steps = len(ranks[0]["losses"])
        many = 100 * skipped > run.limits.skipped_steps * steps
        severity: Severity = "invalid" if skipped == steps else "warning" if many else "note"
        message = f"fp16 gradients overflowed in {skipped} of {count(steps, 'step')}, which made no update."
        yield Code.SKIPPED_STEPS.finding(message, severity=severity, evidence={"skipped": skipped, "steps": steps})


def _data_wait(run: Run, ranks: Sequence[RankOutput]) -> Iterator[Finding]:
    percent = 100 * sum(waits(ranks)) / slowest_rank(ranks)["seconds"]
    loader_feeds_model = run.spec.phase != "input" and run.spec.data.workers is not None
    if loader_feeds_model and has_step_times(ranks[0]) and percent > run.limits.data_wait:
        message = f"Devices waited for data for {percent:.0f}% of the window."
        yield Code.DATA_WAIT.finding(message, evidence={"percent": percent})


def _host_resources(run: Run) -> Iterator[Finding]:
    spec = run.spec
    nodes = [info["node"] for info in run.infos if "node" in info]
    if not nodes:
        return
    fewest = min(nodes, key=lambda node: node["usable_cores"])
    cores = fewest["usable_cores"] / spec.per_node
    cores_needed = run.limits.cores_per_gpu * (2 if spec.data.decode == "cpu" else 1)
    if not spec.on_cpu and cores < cores_needed:
        message = f"{fewest['host']} gives each GPU {cores:g} cores, and this run needs {cores_needed:g}."
        yield Code.FEW_CORES.finding(message, evidence={"cores": cores, "wanted": cores_needed})
    shm_needed = 1e9 * run.limits.shared_memory_gb if not spec.on_cpu and spec.per_node > 1 else 0.0
    if spec.data.name == "imagenet":
        shm_needed += spec.per_node * spec.queue_capacity * spec.batch * 3 * spec.image_size**2
    size, host = min((node["shared_memory"] or math.inf, node["host"]) for node in nodes)
    if size < shm_needed:
        message = f"/dev/shm on {host} has {size / 1e6:,.0f} MB, and this run may need {shm_needed / 1e6:,.0f}."
        yield Code.SMALL_SHM.finding(message, evidence={"bytes": size, "wanted": shm_needed})
