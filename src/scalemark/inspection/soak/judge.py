"""A soak's verdict, from its devices' journals: the vote, error counters and sustained speed."""

from collections.abc import Sequence
from dataclasses import dataclass

from scalemark.analysis.formats import duration
from scalemark.inspection.judgement import CPU_RANKS, PASS, Check, Judgement
from scalemark.inspection.soak import errors, speed, vote
from scalemark.inspection.soak.devices import Device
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
    silent: Sequence[str] = ()  # the ranks that have no journal
    stopped: str | None = None  # why it ended early, if that is known
    across_devices: bool = True  # whether healthy devices must give the same bits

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
    if not soak.finished and not so_far:
        ran = f"The soak has run for only {duration(soak.elapsed)} of {duration(soak.seconds)}."
        judgement.add_missing("soak", f"{ran} {soak.stopped or ''}".rstrip())
    if soak.silent and soak.devices and not so_far:
        judgement.add_missing("soak", f"There is no readable journal from {some(soak.silent)}.")
    vote.vote(soak.devices, soak.traces, judgement, across_devices=soak.across_devices)
    errors.judge(soak.devices, soak.limits, judgement)
    speed.judge(soak.devices, soak.limits, judgement, soak.record.unit.rate)
    if not judgement.faults and not judgement.missing:
        accused = {suspect.target for suspect in judgement.suspects}
        judgement.checks += [
            Check("soak", device.target, PASS, "No fault was found.", seconds=device.journal.seconds)
            for device in soak.devices
            if device.target not in accused
        ]
    return judgement


def _scope(soak: Soak) -> list[str]:
    devices = soak.devices
    if not (replays := sum(device.journal.replays for device in devices)):
        return []
    models = " and ".join(sorted({device.model or "CPU rank" for device in devices}))
    nodes = count(len({device.host for device in devices}), "node")
    digests = {result.digest for device in devices for result in device.journal.results}
    agreement = ", which all agree bit for bit" if len(digests) == 1 and replays > 1 else ""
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
    if not devices[0].model:
        sentences.append(CPU_RANKS)
    return sentences


def _total(speeds: list[float | None], silent: Sequence[str]) -> float | None:
    return sum(filter(None, speeds)) if speeds and all(speeds) and not silent else None
