"""A Measurement as a record, and back. A record with `probe` is no training run, and Store.load() leaves it out."""

import dataclasses
from typing import Any, Literal, cast

from scalemark.files import digest
from scalemark.protocol.fabric import Collective, Measurement, Outcome
from scalemark.protocol.findings import Code
from scalemark.protocol.result import ProbeRecord, Result, Status, System, now
from scalemark.store.records import new_id

_STATUS: dict[Outcome, Status] = {"ok": "ok", "incomplete": "interrupted", "hung": "timeout", "failed": "failed"}


def record(
    measurement: Measurement, experiment: str, sweep: str, source: Literal["measured", "imported"], **fields: Any
) -> Result:
    """For Store.add(). fields are any others of Result. An imported measurement's id comes from its content, so that
    a log is the same record wherever it is read from."""
    m, imported = measurement, source == "imported"
    probe = ProbeRecord(
        name=m.collective,
        sizes=m.sizes,
        outcome=m.outcome,
        stage=m.stage,
        round=m.round,
        stated_average=m.stated_average,
        wrong=m.wrong,
        silent=list(m.silent),
        links=m.links,
    )
    # Left out when empty, so that a log keeps the id that earlier releases gave it.
    if m.failed_on:
        probe["failed_on"] = list(m.failed_on)
    if m.doubt:
        probe["doubt"] = m.doubt
    corrupt = Code.CORRUPT_TRANSFER.finding(f"Values that arrived wrong: {m.wrong:,}.")
    result = Result(
        id=f"nccl-{digest([probe, m.hosts, m.gpus, m.device])}" if imported else new_id(),
        experiment=experiment,
        sweep=sweep,
        status=_STATUS[m.outcome],
        reason=m.reason,
        kind="probe",
        started=None if imported else now(),
        source=source,
        origin=m.origin if imported else None,
        method="nccl-tests" if imported else "probe",
        spec={"gpus": m.gpus or None, "nodes": len(m.hosts) or None},
        system=System(device=m.device, hosts=list(m.hosts)),
        findings=[corrupt] if m.wrong else [],
        probe=probe,
    )
    return dataclasses.replace(result, **fields)


def former_ids(measurement: Measurement) -> list[str]:
    """The ids that 0.2.0 may have given this log. It noted no doubt or failed host, and read no row of some layouts."""
    plain = dataclasses.replace(measurement, doubt=None, failed_on=())
    readings = [plain]
    if plain.stated_average is not None:  # with no rows, only this tells two logs of the same nodes apart
        readings += [dataclasses.replace(plain, sizes=[], collective=name) for name in (plain.collective, "unknown")]
    return [record(each, "", "", "imported").id for each in readings]


def measurement_of(result: Result) -> Measurement | None:
    """None for a training run, and for a probe that is not a collective."""
    probe = result.probe
    if probe is None or "sizes" not in probe:
        return None
    return Measurement(
        origin=result.origin or result.id,
        collective=cast(Collective, probe["name"]),
        hosts=tuple(result.system.get("hosts") or ()),
        gpus=result.spec.get("gpus") or 0,
        sizes=probe["sizes"] or [],
        outcome=probe.get("outcome") or "ok",
        reason=result.reason,
        stage=probe.get("stage") or "log",
        round=probe.get("round") or 0,
        device=result.system.get("device"),
        stated_average=probe.get("stated_average"),
        wrong=probe.get("wrong") or 0,
        silent=tuple(probe.get("silent") or ()),
        links=probe.get("links") or {},
        failed_on=tuple(probe.get("failed_on") or ()),
        doubt=probe.get("doubt"),
    )


def figures(result: Result) -> dict[str, float]:
    """A probe's headline figures. Of several devices or pairs, the slowest."""
    if measurement := measurement_of(result):
        both = {"avg_busbw": measurement.avg_busbw, "peak_busbw": measurement.peak_busbw}
        return {name: value for name, value in both.items() if value is not None}
    if result.probe and result.kind == "soak":
        return {name: value for name, value in (result.probe.get("figures") or {}).items() if value is not None}
    values: dict[str, list[float]] = {}
    for rank in (result.probe or {}).get("ranks") or []:
        for part in filter(None, [cast(dict[str, Any], rank), *(rank.get("pairs") or [])]):
            for name in ("tflops", "memory_gb_s", "to_device_gb_s", "to_host_gb_s", "gb_s"):
                if (value := cast(dict[str, Any], part).get(name)) is not None:
                    values.setdefault(name, []).append(value)
    return {name: min(each) for name, each in values.items()}
