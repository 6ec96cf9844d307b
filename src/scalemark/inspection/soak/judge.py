"""A soak's verdict, from its devices' journals: the vote, the heavy loads, error counters and sustained speed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from scalemark.analysis.formats import duration
from scalemark.inspection.judgement import CPU_RANKS, PASS, Check, Judgement
from scalemark.inspection.soak import errors, load, speed, vote
from scalemark.inspection.soak.devices import Device, unproved
from scalemark.protocol.microbenchmarks import OwnFigures
from scalemark.protocol.result import Result
from scalemark.protocol.soak import SoakLimits
from scalemark.terminal import count, rate, some


@dataclass(frozen=True)
class Soak:
    record: Result
    devices: Sequence[Device]
    traces: vote.Traces
    seconds: float  # the length asked for
    limits: SoakLimits
    silent: Sequence[str] = ()  # the nodes and ranks that have no journal
    stopped: str | None = None  # why it ended early, if that is known
    across_devices: bool = True  # whether healthy devices must give the same bits in training
    own_figures: Mapping[str, OwnFigures] = field(default_factory=dict)  # from the user's profile, by the card's name

    @property
    def elapsed(self) -> float:
        return max((device.journal.seconds for device in self.devices), default=0)

    @property
    def finished(self) -> bool:
        return not self.silent and all(device.journal.finished for device in self.devices)

    def total_speeds(self) -> tuple[float | None, float | None]:
        """Cold and settled, summed over the devices. None unless every device has one."""
        journals = [device.journal for device in self.devices]
        colds, settled = ([of(journal) for journal in journals] for of in (speed.cold, speed.settled))
        return _total(colds, self.silent), _total(settled, self.silent)


@dataclass(kw_only=True)
class SoakJudgement(Judgement):
    soak: Soak


def judge(soak: Soak, *, so_far: bool = False) -> SoakJudgement:
    """so_far is for the line of progress, where it is no news that the soak has not finished."""
    judgement = SoakJudgement(scope=_scope(soak), against={"baseline": "its own fleet", **soak.limits}, soak=soak)
    if not so_far and not (soak.devices and all(device.journal.finished for device in soak.devices)):
        ran = f"The soak has run for only {duration(soak.elapsed)} of {duration(soak.seconds)}."
        judgement.add_missing("soak", f"{ran} {soak.stopped or ''}".rstrip())
    if soak.silent and soak.devices and not so_far:
        judgement.add_missing("soak", f"There is no readable journal from {some(soak.silent)}.")
    vote.vote(soak.devices, soak.traces, judgement, across_devices=soak.across_devices)
    load.judge_data(soak.devices, judgement)
    errors.judge(soak.devices, soak.limits, judgement, soak.record)
    _judge_speed(soak, judgement)
    if not so_far:
        load.judge_weight(soak.devices, judgement)
    judgement.checks += [
        Check("soak", device.target, PASS, "No fault was found.", seconds=device.journal.seconds)
        for device in _proved(soak.devices, judgement)
    ]
    return judgement


def _judge_speed(soak: Soak, judgement: Judgement) -> None:
    health = soak.record.system.get("health")
    shared = {card.get("uuid") for card in health["cards"] if card.get("other_processes")} if health else set()
    against_peers = speed.judge(soak.devices, soak.limits, judgement, soak.record.unit.rate)
    rest = [device for device in soak.devices if device not in against_peers]
    slow = against_peers | load.judge_floors(rest, soak.own_figures, judgement)
    for device in filter(slow.__contains__, soak.devices):
        evidence, blameless = slow[device], device.target.uuid in shared
        judgement.checks.append(unproved("slow", [device], evidence) if blameless else device.accused("slow", evidence))


def _proved(devices: Sequence[Device], judgement: Judgement) -> list[Device]:
    """Those that took part in the vote, and against which nothing stands."""
    objections = [check for check in judgement.checks if check.verdict != PASS]
    targets = {target for check in objections for target in check.covers or [check.target]}
    if any(not target.hosts for target in targets):  # the whole fleet
        return []
    hosts = {
        host
        for check in judgement.missing
        if not check.covers and check.target.device is None
        for host in check.target.hosts
    }
    return [each for each in devices if each.journal.results and each.target not in targets and each.host not in hosts]


def _scope(soak: Soak) -> list[str]:
    devices = soak.devices
    if not (replays := sum(device.journal.replays for device in devices)):
        return []
    models = " and ".join(sorted({device.model or "CPU rank" for device in devices}))
    nodes = count(len({device.host for device in devices}), "node")
    digests = {result.digest for device in devices for result in device.journal.results}
    products = {result.digest for device in devices for result in device.journal.products.results}
    agreement = ", which all agree bit for bit" if len(digests) == 1 >= len(products) and replays > 1 else ""
    sentences = [
        f"{len(devices):,} x {models} on {nodes} trained for {duration(soak.elapsed)}: "
        f"{count(replays, 'replay')}{agreement}."
    ]
    cold, settled = soak.total_speeds()
    if cold and settled:
        unit = soak.record.unit.rate
        sentences.append(
            f"In all, {rate(cold)} {unit} cold and {rate(settled)} settled ({settled / cold - 1:+.1%}). "
            "A soak uses deterministic kernels and times each device by itself, so this is not the benchmark's figure."
        )
    if loaded := load.sentence(devices):
        sentences.append(loaded)
    if not devices[0].model:
        sentences.append(CPU_RANKS)
    return sentences


def _total(speeds: list[float | None], silent: Sequence[str]) -> float | None:
    return sum(filter(None, speeds)) if speeds and all(speeds) and not silent else None
