"""Who computed a wrong result. Where the workload or the software could explain a difference, nobody is accused."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from scalemark.inspection.judgement import Judgement
from scalemark.inspection.soak.devices import Device, matching_groups, names, unproved
from scalemark.protocol.soak import Journal, ReplayResult, Trace
from scalemark.terminal import count

Traces = Callable[[str], Trace | None]  # by digest

_MAX_VARYING_SHARE = 0.05  # if more of a large group's devices vary, blame the workload
_MAX_WRONG_SHARE = 0.05  # if more of a lone device's replays differ, the workload may be the cause
_ENOUGH_REPLAYS = 1000  # identical ones, to trust a kernel that torch does not promise to be deterministic
_TRAINING_ADVICE = "Your own model must use only seeded generators, and keep its state in parameters and buffers."
_PRODUCTS_ADVICE = "Soak again with another version of torch, or beside cards that you trust."


def vote(devices: Sequence[Device], traces: Traces, judgement: Judgement, *, across_devices: bool) -> None:
    """across_devices is False where healthy devices may choose different kernels."""
    groups = matching_groups(device for device in devices if device.journal.results)
    if len(groups) > 1:
        judgement.notes.append(f"The devices form {len(groups)} groups by card and software, which vote separately.")
    for group in groups:
        _vote(group, traces, judgement, _TRAINING_ADVICE, across_devices=across_devices)
        if multiplied := [_as_products(device) for device in group if device.journal.products.results]:
            _vote(multiplied, traces, judgement, _PRODUCTS_ADVICE, across_devices=True)
        _judge_losses(group, judgement)
        if across_devices and len(group) <= 2:
            judgement.notes.append(
                f"A majority takes three matching devices, so for {names(group)} the vote relies on each device's own "
                "replays."
            )
    if groups and not across_devices:
        judgement.notes.append(
            "With torch.compile or batch=max, healthy devices may choose different kernels. So the vote on training "
            "relies on each device's own replays, and would miss one that is always wrong in the same way."
        )


def _vote(group: list[Device], traces: Traces, judgement: Judgement, advice: str, *, across_devices: bool) -> None:
    majority = _majority(group) if across_devices else None
    if reason := _why_not_deterministic(group, traces):
        message = f"No device is accused of varying, since the workload is probably not deterministic: {reason}"
        judgement.checks.append(unproved("corruption", group, f"{message} {advice}"))
    elif across_devices and majority is None:
        _note_split(group, traces, judgement)
    judged = [device for device in group if not (reason and _varies(device))]
    _judge(judged, majority, _devices_by_digest(group), traces, judgement)


def _as_products(device: Device) -> Device:
    """Products have a vote of their own, which no model, compiler or shortage of memory can spoil."""
    products = device.journal.products
    return replace(device, journal=Journal(products.replays, products.results, seconds=device.journal.seconds))


def _judge_losses(group: list[Device], judgement: Judgement) -> None:
    """Other kernels give other bits, but do not turn a finite loss into NaN."""
    diverged = [device for device in group if not _usual(device).losses_finite]
    if 2 * len(diverged) >= len(group):
        message = (
            f"The loss is not finite on {names(diverged)}. The workload is the likelier cause, but NaNs hide wrong "
            "arithmetic. Lower lr, or change precision."
        )
        judgement.checks.append(unproved("corruption", diverged, message))
    elif diverged:
        accused = {suspect.target for suspect in judgement.suspects}
        evidence = f"Its loss is not finite, and that of {count(len(group) - len(diverged), 'matching device')} is."
        judgement.checks += [each.accused("corruption", evidence) for each in diverged if each.target not in accused]


def _varies(device: Device) -> bool:
    return len(device.journal.results) > 1


def _usual(device: Device) -> ReplayResult:
    """Its most frequent result, or the earliest of those."""
    return max(device.journal.results, key=lambda result: result.replays)


def _devices_by_digest(group: list[Device]) -> Counter[str]:
    return Counter(result.digest for device in group for result in device.journal.results)


def _why_not_deterministic(group: list[Device], traces: Traces) -> str | None:
    if not (varying := [device for device in group if _varies(device)]):
        return None
    steady_replays = [device.journal.replays for device in group if not _varies(device)]
    operation = next(filter(None, (device.journal.nondeterministic for device in group)), None)
    if operation and sum(steady_replays) < _ENOUGH_REPLAYS:
        return f"{operation}."
    journal = varying[0].journal
    where = _where(journal.results[0].digest, journal.results[1].digest, traces)
    if len(group) == 1:
        differing = journal.replays - journal.results[0].replays
        if journal.results[0].replays > 1 and differing <= max(1, _MAX_WRONG_SHARE * journal.replays):
            return None
        return (
            f"on {names(group)}, {differing:,} of {count(journal.replays, 'replay')} differ from the first{where}. "
            "With no matching device to compare, the card itself may also be the cause."
        )
    max_faulty = min(len(group) / 2, max(2, _MAX_VARYING_SHARE * len(group)))
    has_repeatable_device = max(steady_replays, default=0) > 1
    if has_repeatable_device and len(varying) <= max_faulty:
        return None
    return f"replays differ on {len(varying):,} of {len(group):,} matching devices ({names(varying)}){where}."


def _majority(group: list[Device]) -> str | None:
    """The digest that more than half of several devices have given, and one of them every time."""
    devices = _devices_by_digest(group)
    steady = {_usual(device).digest for device in group if not _varies(device)}
    return next((digest for digest in steady if devices[digest] > max(1, len(group) / 2)), None)


def _judge(
    group: list[Device], majority: str | None, devices_by_digest: Counter[str], traces: Traces, judgement: Judgement
) -> None:
    share_a_wrong_digest, may_have_changed_kernels = [], []
    for device in group:
        results, expected = device.journal.results, majority or _usual(device).digest
        if not (wrong := [result for result in results if result.digest != expected]):
            continue
        own = [result for result in wrong if devices_by_digest[result.digest] == 1]
        if device.journal.short_of_memory or (not majority and results[0].digest != expected):
            may_have_changed_kernels.append(device)
        elif own:
            _accuse(device, own[0], expected, devices_by_digest[expected] if majority else 0, traces, judgement)
        else:
            share_a_wrong_digest.append(device)
    if share_a_wrong_digest:
        message = (
            f"{names(share_a_wrong_digest)} agree with each other but not with the rest. Hardware faults rarely give "
            "identical results, so look for a difference in their software, or for a workload with two outcomes."
        )
        judgement.checks.append(unproved("corruption", share_a_wrong_digest, message))
    if may_have_changed_kernels:
        message = (
            f"Results differ on {names(may_have_changed_kernels)}, but a change of kernels could explain it, as when "
            "memory runs short. Soak again with tuning=eager and a smaller batch."
        )
        judgement.checks.append(unproved("corruption", may_have_changed_kernels, message))


def _accuse(
    device: Device, first: ReplayResult, expected: str, agreeing_devices: int, traces: Traces, judgement: Judgement
) -> None:
    journal = device.journal
    matching_replays = sum(result.replays for result in journal.results if result.digest == expected)
    peers = agreeing_devices - 1 if matching_replays else agreeing_devices
    against = [count(peers, "matching device")] if peers > 0 else []
    against += [f"{matching_replays:,} of its own replays"] if matching_replays else []
    retest = "No retest has run."
    if later := journal.replays - first.first_replay:
        again = min(later, journal.replays - matching_replays - 1)
        retest = f"It was wrong again in {again:,} of {count(later, 'retest')}."
    time = f"{datetime.fromtimestamp(first.first_time, UTC):%Y-%m-%dT%H:%M:%SZ}"
    where = _where(first.digest, expected, traces)
    text = f"At {time}, its replay {first.first_replay:,} differed from {' and '.join(against)}{where}. {retest}"
    step, tensor = _first_difference(traces(first.digest), traces(expected))
    difference = {"time": time, "replay": first.first_replay, "step": step, "tensor": tensor}
    wrong = f"{journal.replays - matching_replays:,} of {count(journal.replays, 'repeat')}"
    short = f"It computed a wrong result in {wrong} of the same work."
    accused = device.accused("corruption", text, first_difference=difference)
    judgement.checks.append(replace(accused, evidence=short, remedy="replace"))


def _note_split(group: list[Device], traces: Traces, judgement: Judgement) -> None:
    """Devices that repeat themselves, but not each other."""
    steady = [device for device in group if not _varies(device)]
    digests = list(dict.fromkeys(_usual(device).digest for device in steady))
    if len(digests) > 1:
        message = (
            f"{names(steady)} each repeat their own result, but differ from each other"
            f"{_where(digests[0], digests[1], traces)}. No majority says which is right. Soak them with more matching "
            "devices, and check that the model does not depend on its rank."
        )
        judgement.checks.append(unproved("corruption", steady, message))


def _where(digest: str, other: str, traces: Traces) -> str:
    step, tensor = _first_difference(traces(digest), traces(other))
    return f", first at step {step} in the {tensor}" if tensor else ""


def _first_difference(a: Trace | None, b: Trace | None) -> tuple[int | None, str | None]:
    if a and b:
        for step, (ours, theirs) in enumerate(zip(a.steps, b.steps, strict=False), 1):
            for tensor, x, y in zip(a.tensors, ours, theirs, strict=False):
                if x != y:
                    return step, tensor
    return None, None
