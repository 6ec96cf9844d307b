"""What is particular to a soak's errors: its journals as readings, its RDMA ports, and counters that fell silent."""

import dataclasses
from collections.abc import Sequence

from scalemark.analysis.formats import duration
from scalemark.analysis.targets import Target
from scalemark.inspection.health import judge as health
from scalemark.inspection.judgement import FAIL, PASS, Judgement, Suspect
from scalemark.inspection.soak.devices import Device, names, unproved
from scalemark.inspection.soak.speed import throttle_shares
from scalemark.protocol import counters
from scalemark.protocol.result import Result
from scalemark.protocol.soak import SoakLimits
from scalemark.protocol.telemetry import CardReading, Health, HealthLimits
from scalemark.terminal import count, some

_MAX_UNREAD_SECONDS = 120


def judge(devices: Sequence[Device], limits: SoakLimits, judgement: Judgement, record: Result) -> None:
    gpus = [device for device in devices if device.model]
    if gpus:
        health.judge([_with_journals(record, gpus, limits)], judgement)
    accused = {check.target for check in judgement.checks if check.test == health.TEST and check.verdict != PASS}
    within_limits = [f"{gpu.target.name} ({listed(gpu)})" for gpu in gpus if gpu.target not in accused and listed(gpu)]
    for device in devices:
        ports = {port: errors for port, errors in device.journal.port_errors.items() if errors.total}
        text = "; ".join(f"{port} {counters.described(errors.total)}" for port, errors in ports.items())
        worst_hours = [errors.worst_hour for errors in ports.values()]
        if any(counters.excessive(each, limits["corrected_errors"], limits["link_errors"]) for each in worst_hours):
            node = Target("node", (device.host,))
            message = f"On its RDMA ports, during the soak: {text}."
            judgement.checks.append(Suspect("errors", node, FAIL, message, remedy="cable"))
        elif stuck := device.journal.saturated:
            message = f"These counters are at their maximum, and hide new errors: {some(stuck)}. Have them reset."
            judgement.add_missing("errors", message, (device.host,))
        elif ports:
            within_limits.append(f"{device.host} ({text})")
    if within_limits:
        judgement.notes.append(f"Errors within the limits: {some(within_limits)}.")
    if blind := [d for d in devices if d.journal.seconds - d.journal.counters_read > _MAX_UNREAD_SECONDS]:
        since = duration(min(device.journal.counters_read for device in blind))
        message = f"The error counters of {names(blind)} could not be read after {since}. Check nvidia-smi."
        judgement.checks.append(unproved("errors", blind, message))
    judgement.not_checked += _unchecked(devices) if devices else []


def listed(device: Device) -> str:
    journal = device.journal
    parts = [
        "it fell off the bus" if journal.fell_off_bus else "",
        *(f"Xid {xid} {count(times, 'time')}" for xid, times in (journal.xids or {}).items()),
        counters.described(journal.errors.total),
    ]
    return ", ".join(filter(None, parts))


def _with_journals(record: Result, gpus: Sequence[Device], limits: SoakLimits) -> Result:
    """A record gets its readings when the soak ends. Before that, or if the driver was killed, the journals tell."""
    own = HealthLimits(
        throttled=limits["throttled"], corrected_errors=limits["corrected_errors"], link_errors=limits["link_errors"]
    )
    stored = record.system.get("health") or Health(limits=own, cards=[], buses=[])
    merged = Health(limits=own, cards=[*stored["cards"], *map(_reading, gpus)], buses=stored["buses"])
    return dataclasses.replace(record, system=record.system | {"health": merged})


def _reading(device: Device) -> CardReading:
    journal, target = device.journal, device.target
    return CardReading(
        host=device.host,
        index=target.device or 0,
        uuid=target.uuid,
        name=device.model,
        seconds=journal.seconds,
        lost=journal.fell_off_bus,
        throttle_shares=throttle_shares(journal) if any(period.sm_clock_mhz for period in journal.periods) else None,
        uncorrected_ecc=journal.at_start.get("uncorrected_ecc", journal.errors.total.get("uncorrected_ecc")),
        failed_remap=bool(journal.at_start.get("failed_remaps")),
        new_errors=journal.errors.total | journal.errors.worst_hour,
        xids=journal.xids,
    )


def _unchecked(devices: Sequence[Device]) -> list[str]:
    lines = []
    if not all(device.model for device in devices):
        lines.append(
            "temperature, power, clocks, GPU error counters and Xid events, since the ranks are CPU processes."
        )
    hosts = dict.fromkeys(device.host for device in devices)
    with_ports = {device.host for device in devices if device.journal.port_errors}
    if without := [host for host in hosts if host not in with_ports]:
        lines.append(
            f"RDMA errors, since no port's counters can be read on {some(without) if with_ports else 'any node'}."
        )
    return lines
