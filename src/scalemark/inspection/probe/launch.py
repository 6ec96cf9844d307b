"""Launches a microbenchmark with a timeout, and makes its record."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import cast

from scalemark.analysis import faults
from scalemark.analysis.targets import Target, card_indices, smi_index
from scalemark.driver.launch.together import at_once
from scalemark.driver.plan.points import Planned
from scalemark.inspection import collectives
from scalemark.inspection.collective_names import BY_PROBE
from scalemark.inspection.points import Base
from scalemark.inspection.probe.judge import symptoms
from scalemark.protocol.diagnosis import ProbedCard, ProbeRank, ProbeResult
from scalemark.protocol.machine import NodeInventory, RankInfo
from scalemark.protocol.microbenchmarks import Microbenchmark, MicrobenchmarkOutput, MicrobenchmarkRequest
from scalemark.protocol.result import ProbeRecord, Result, now
from scalemark.protocol.spec import Flat, Spec
from scalemark.system.host import cpu_list

_NODE_BYTES = 2**32  # an all-reduce of this size fills any node's links


def skip_reason(name: Microbenchmark, spec: Spec) -> str | None:
    if spec.on_cpu and name in ("copy", "p2p"):
        return "it needs a GPU."
    if name in BY_PROBE and spec.gpus < 2:
        return "it needs two ranks."
    if name == "p2p" and spec.per_node < 2:
        return "it needs two GPUs in a node."
    return None


def gradient_bytes(base: Base) -> int:
    """FSDP never all-reduces all gradients at once, and they may not fit."""
    return 0 if base.point.spec.sharded else 4 * base.point.cost["parameters"]


def node_probes(spec: Spec) -> list[Microbenchmark]:
    """The launches, one after another, that cover a node's GPUs and the links among them."""
    return ["node"] if skip_reason("p2p", spec) else ["node", "p2p"]


def on_each(base: Base, name: Microbenchmark, hosts: Sequence[str], max_bytes: int | None = None) -> list[Result]:
    """A launch on each node, all at once. So the network plays no part, and a dead node spoils only its own record."""
    jobs = [functools.partial(measure, base, name, max_bytes, on=each) for each in hosts]
    return [record for record, _ in at_once(jobs)]


@dataclasses.dataclass(frozen=True)
class Probe:
    name: Microbenchmark
    whole: Planned  # with a rank for each GPU
    point: Planned  # as it is launched
    request: MicrobenchmarkRequest


def measure(
    base: Base,
    name: Microbenchmark,
    max_bytes: int | None = None,
    *,
    on: str | None = None,
    show: Callable[[str], None] = lambda _: None,
) -> tuple[Result, ProbeResult]:
    """Nothing is stored, and threads can share it."""
    probe, started = planned(base, name, max_bytes, on=on), now()
    return results(base, probe, collectives.launch(base, probe.point, probe.request, show), started)


def planned(base: Base, name: Microbenchmark, max_bytes: int | None = None, *, on: str | None = None) -> Probe:
    """On all of the base's GPUs, or on one host's."""
    changes: Flat = {"precision": "bf16"} if base.point.spec.precision == "fp8" else {}  # no probe times fp8
    if name in ("copy", "node") and not base.point.spec.on_cpu:
        changes["tuning.bind"] = True  # a copy from another socket's memory can be three times slower
    if name in ("node", "p2p") and "fp16" in base.point.placement.precisions and not base.point.spec.on_cpu:
        changes["precision"] = "fp16"  # so that neither their figures nor their launch depend on the training run
    point = whole = base.without_model(f"{name} on {on}" if on else name, changes, on or ())
    if name == "p2p":  # one process on each node, with all of its GPUs
        point = dataclasses.replace(point, spec=dataclasses.replace(point.spec, gpus=point.spec.nodes))
    collective = "all_reduce" if name == "node" and not point.spec.on_cpu else BY_PROBE.get(name)
    gradients = 0 if name == "node" else gradient_bytes(base)
    request = MicrobenchmarkRequest(
        name="allreduce" if name in BY_PROBE else name,
        gradient_bytes=0 if max_bytes and max_bytes < gradients else gradients,
        seconds=base.point.settings.thresholds.probe_seconds,
        collectives=[collective] if collective else [],
        max_bytes=_NODE_BYTES if name == "node" else max_bytes,
        largest_sizes=1 if name == "node" else None,
    )
    return Probe(name, whole, point, request)


def results(base: Base, probe: Probe, launched: collectives.Launched, started: str) -> tuple[Result, ProbeResult]:
    name, whole, point = probe.name, probe.whole, probe.point
    collective = next(iter(probe.request["collectives"]), None)
    measured = collectives.measurement(launched, whole, collective or "unknown")

    result: ProbeResult = {"probe": name, "status": "ok", "reason": launched.reason, "ranks": [], "findings": []}
    if launched.failure is None:
        result["ranks"] = _ranks(launched.outputs, point)
    else:
        result["status"] = "hung" if launched.hung else launched.failure.status
    if name == "allreduce":
        result["gradient_bytes"] = gradient_bytes(base)
    if collective:
        for number, rank in enumerate(result["ranks"]):  # all ranks report the same times
            rank["sizes"] = [] if number else measured.sizes
    if name in BY_PROBE:
        result["links"], result["reason"] = measured.links, launched.reason or measured.reason
    result["findings"] = list(symptoms(result))

    record, status = collectives.record(base, whole, measured, started), result["status"]
    figures: ProbeRecord = record.probe if record.probe and name in BY_PROBE else {"name": name}
    record = dataclasses.replace(
        record,
        status="timeout" if status == "hung" else status,
        reason=result["reason"],
        findings=list(result["findings"]),
        probe={**figures, "ranks": result["ranks"]},
    )
    return _with_machine(record, launched), result


def _with_machine(record: Result, launched: collectives.Launched) -> Result:
    """Adds the nodes' inventories and the cards' health. As in a training run, a node goes by its own name."""
    nodes = {
        host: output["about"]["node"]
        for host, output in zip(launched.hosts, launched.outputs, strict=True)
        if "node" in output.get("about", {})
    }
    if launched.health:
        for reading in (*launched.health["cards"], *launched.health["buses"]):
            reading["host"] = nodes[reading["host"]]["host"] if reading["host"] in nodes else reading["host"]
    record = dataclasses.replace(record, system=record.system | {"nodes": list(nodes.values())}) if nodes else record
    return faults.with_health(record, launched.health)


def _ranks(outputs: list[MicrobenchmarkOutput], point: Planned) -> list[ProbeRank]:
    abouts = [output["about"] for output in outputs]
    leaders = {about["host"]: about for about in abouts if "node" in about}
    uuids: dict[str, list[str | None]] = {}
    for about in abouts:
        uuids.setdefault(about["host"], []).append(about["gpu"]["uuid"] if about["gpu"] else None)
    return [
        _rank(output, point, leaders.get(about["host"], about), uuids[about["host"]])
        for output, about in zip(outputs, abouts, strict=True)
    ]


def _rank(output: MicrobenchmarkOutput, point: Planned, leader: RankInfo, uuids: list[str | None]) -> ProbeRank:
    """Adds what a judge needs to know about the device and its links. uuids are those of its node's ranks."""
    about, spec, node = output["about"], point.spec, leader.get("node")
    devices, own = spec.devices or range(spec.per_node), about["rank"] % spec.per_node
    target = Target.of_rank(about, leader, devices[own])
    place = {"host": about["host"], "device": target.full_name, "index": target.device, "uuid": target.uuid}
    figures = {key: value for key, value in output.items() if key not in ("about", "links", "collectives")}
    rank = cast(ProbeRank, {**place, **figures})
    rank["infiniband"] = about["node"]["infiniband"] if "node" in about else None
    if "tflops" in rank:
        rank["precision"] = spec.precision
    if not (gpu := about["gpu"]):
        return rank

    inventory = node.get("gpus") if node else None
    seen = next((card for card in inventory or [] if card["uuid"] == gpu["uuid"]), None)
    read = {key: value for key, value in (seen or {}).items() if key in ProbedCard.__annotations__}
    profile = point.placement.profile
    rank["card"] = cast(ProbedCard, {**read, "name": gpu["name"], "own": profile.own_figures(gpu["name"])})
    if "tflops" in rank:
        variant = profile.variant(gpu["name"])
        rank["peak_tflops"] = variant.peak_tflops.get(spec.precision)
        rank["peak_memory_gb_s"] = variant.peak_memory_gb_s
    if "to_device_gb_s" in rank and node and len(node["numa"] or {}) > 1:
        near = set(cpu_list(seen["cores"] if seen and seen["numa"] is not None else None))
        rank["far_from_memory"] = about.get("memory_node") is None and not near >= {*cpu_list(about.get("cpus"))}
    if "collectives" in output:
        rank["paths"] = [_path(node, gpu["uuid"], other) for number, other in enumerate(uuids) if number != own]
    for pair in rank.get("pairs", []):
        rank["link_share"] = point.settings.thresholds.link_share
        pair["link"] = _path(node, rank["uuids"][pair["from"]], rank["uuids"][pair["to"]])
        pair["from"], pair["to"] = (
            smi_index(rank["uuids"][end], card_indices(node), devices[end], about.get("environment"))
            for end in (pair["from"], pair["to"])
        )
    return rank


def _path(node: NodeInventory | None, a: str | None, b: str | None) -> str | None:
    """As `nvidia-smi topo -m` writes it."""
    listed = [card["uuid"] for card in node.get("gpus") or []] if node else []
    return node["topology"][listed.index(a)][listed.index(b)] if node and a and b and {a, b} <= {*listed} else None
