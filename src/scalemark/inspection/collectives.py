"""One launch that times collectives on some nodes, as Measurements. It prints nothing, and threads can share it."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

from scalemark.analysis import faults
from scalemark.driver import interrupts
from scalemark.driver import run as runs
from scalemark.driver.launch import failures
from scalemark.driver.launch.watch import Failure, Watch
from scalemark.driver.plan.points import Planned
from scalemark.driver.results import collect
from scalemark.errors import one_line
from scalemark.files import read_json_or_none
from scalemark.inspection.points import Base
from scalemark.protocol.crossing import EXCHANGING, Crossed, NetworkOutput, Pair
from scalemark.protocol.fabric import Collective, Measurement, NodeLinks, Outcome, Stage
from scalemark.protocol.machine import RankInfo
from scalemark.protocol.microbenchmarks import PARTIAL, MicrobenchmarkOutput, MicrobenchmarkRequest
from scalemark.protocol.result import Result
from scalemark.protocol.telemetry import Health
from scalemark.store.measurements import record as record_of
from scalemark.system import nccl_log
from scalemark.system.host import read

_MOST_WARNINGS = 2  # of NCCL's, quoted in a failure's reason
_LIMITS = {
    "memory": "Larger sizes did not fit in memory.",
    "time": "Larger sizes would have taken too long at this speed.",
}


@dataclass(frozen=True)
class Launched:
    outputs: list[MicrobenchmarkOutput]  # by rank. After a failure, what each rank had finished.
    hosts: list[str]  # by rank, as the launcher names them
    failure: Failure | None = None
    hung: bool = False
    reason: str | None = None
    silent: tuple[str, ...] = ()
    stuck: tuple[Pair, ...] = ()  # in a crossing
    health: Health | None = None  # the cards' readings


def request(
    collectives: Sequence[Collective], max_bytes: int | None, seconds: float, largest_sizes: int | None = None
) -> MicrobenchmarkRequest:
    return MicrobenchmarkRequest(
        name="allreduce",
        gradient_bytes=0,
        seconds=seconds,
        collectives=list(collectives),
        max_bytes=max_bytes,
        largest_sizes=largest_sizes,
    )


def measurements(
    launched: Launched, point: Planned, collectives: Sequence[Collective], stage: Stage, round: int
) -> list[Measurement]:
    """One for each collective. A hang or a dead node is an outcome. The first also has the launch's crossing."""
    each = [dataclasses.replace(measurement(launched, point, name), stage=stage, round=round) for name in collectives]
    crossed = cast(NetworkOutput, launched.outputs[0]).get("crossed")
    add_crossing(each[0].links, each[0].hosts, crossed, launched.stuck)
    return each


def add_crossing(
    links: dict[str, NodeLinks], hosts: Sequence[str], crossed: Crossed | None, stuck: Sequence[Pair]
) -> None:
    """hosts are in the order of their ranks."""
    if crossed:
        links[hosts[0]]["crowded_gb_s"] = crossed["crowded_gb_s"]
    for one, other, gb_s in crossed["rates"] if crossed else [(*pair, 0.0) for pair in stuck]:
        links.setdefault(hosts[one], {}).setdefault("crossed", {})[hosts[other]] = gb_s


def launch(
    base: Base, point: Planned, request: MicrobenchmarkRequest, show: Callable[[str], None] = lambda _: None
) -> Launched:
    """Runs any microbenchmark."""
    with base.runner.store.workspace() as folder:
        launched = outcome(point, request, runs.start(point, folder, show, microbenchmark=request))
    interrupts.check()
    return launched


def outcome(point: Planned, request: MicrobenchmarkRequest, watch: Watch) -> Launched:
    """From the files of a launch that has ended."""
    ranks, folder = range(point.spec.gpus), watch.folder
    outputs = [read_json_or_none(folder / f"rank-{rank}.json") for rank in ranks]
    failure = failures.explain(watch) if None in outputs else None
    if failure:
        outputs = [read_json_or_none(folder / "scratch" / PARTIAL.format(rank)) or {} for rank in ranks]
    warnings = _nccl_warnings(watch) if failure else []
    hosts = watch.hosts
    health = collect.health(point, folder, hosts)
    if failure is None:
        return Launched(outputs, hosts, health=health)
    hung = failure.status == "timeout" and watch.hung
    if hung:
        reason = f"It gave no answer in {request['seconds']:g} s, at: {watch.stages[0]}."
    else:
        advice = "" if failure.status == "timeout" else failure.advice  # a probe has its own time limit
        reason = f"{failure.cause}. {advice}".rstrip()
    silent = tuple(failures.silent_hosts(watch, failure))
    stuck = () if silent else _stuck(watch, point.spec.per_node)
    return Launched(outputs, hosts, failure, hung, " ".join([reason, *warnings]), silent, stuck, health)


def _nccl_warnings(watch: Watch) -> list[str]:
    """Those that name a peer come first, since they locate the fault."""
    found: dict[str, str] = {}
    for rank, host in enumerate(watch.hosts):
        for text in nccl_log.warnings(read(watch.folder / f"rank-{rank}.log") or ""):
            found.setdefault(one_line(text, 300), host)
    first = sorted(found, key=lambda text: "peer" not in text)[:_MOST_WARNINGS]
    return [f'NCCL on {found[text]}: "WARN {text}".' for text in first]


def _stuck(watch: Watch, per_node: int) -> tuple[Pair, ...]:
    """The nodes that were last seen exchanging with each other."""
    latest = enumerate(worker.latest for worker in watch.workers)
    seen = {(rank // per_node, each["step"]) for rank, each in latest if each and each["stage"] == EXCHANGING}
    return tuple(sorted((one, other) for one, other in seen if one < other and (other, one) in seen))


def measurement(launched: Launched, point: Planned, name: Collective) -> Measurement:
    """A collective that every rank finished stands, even if a later one failed."""
    links: dict[str, NodeLinks] = {}
    for host, output in zip(launched.hosts, launched.outputs, strict=True):
        if "links" in output:
            links[host] = output["links"] | _cards(output.get("about"), point)
    for host, output in zip(launched.hosts, launched.outputs, strict=True):
        if host in links:  # NCCL logs only a rank's own connections, and not every rank has one to another node
            links[host]["transports"] = sorted({*links[host].get("transports", []), *output.get("transports", [])})
            ports = cast(NetworkOutput, output).get("ports", [])
            links[host]["used"] = sorted({*links[host].get("used", []), *ports})
    hosts = tuple(dict.fromkeys(launched.hosts))
    blank = Measurement("", name, hosts, point.spec.gpus, [], stage="all", device=point.placement.device, links=links)
    ranks = [output["collectives"][name] for output in launched.outputs if name in output.get("collectives", {})]
    if len(ranks) < point.spec.gpus:
        never_granted = launched.failure is not None and launched.failure.status == "interrupted"
        outcome: Outcome = "incomplete" if never_granted else "hung" if launched.hung else "failed"
        return dataclasses.replace(blank, outcome=outcome, reason=launched.reason, silent=launched.silent)
    sizes = ranks[0]["sizes"]
    for size, *others in zip(*(rank["sizes"] for rank in ranks), strict=True):
        size["correct"] &= all(other["correct"] for other in others)
    reason = _LIMITS.get(ranks[0]["limited_by"] or "")
    return dataclasses.replace(blank, sizes=sizes, wrong=sum(rank["wrong"] for rank in ranks), reason=reason)


def _cards(about: RankInfo | None, point: Planned) -> NodeLinks:
    if not about or not (gpu := about["gpu"]):
        return {}
    cards = about["node"]["gpus"] if "node" in about else []
    links = NodeLinks(card=gpu["name"])
    if generation := max((card.get("max_pcie_generation") or 0 for card in cards), default=0):
        links["pcie_generation"] = generation
    if own := next((card for card in cards if card["uuid"] == gpu["uuid"]), None):
        links["pcie_width"], links["max_pcie_width"] = own.get("pcie_width"), own.get("max_pcie_width")
    if healthy := point.placement.profile.own_figures(gpu["name"]).get("healthy"):
        links["healthy"] = healthy
    return links


def record(base: Base, point: Planned, measured: Measurement, started: str, health: Health | None = None) -> Result:
    """Its record in the base's sweep, with the user's note and tags and the software's versions."""
    blank = base.runner.blank(point)
    result = record_of(measured, blank.experiment, blank.sweep, "measured")
    result = faults.with_health(result, health)
    return dataclasses.replace(
        result,
        **{key: getattr(blank, key) for key in ("overrides", "attempt", "user", "note", "tags")},
        kind="fabric" if blank.kind == "fabric" else "probe",
        started=started,
        ended=blank.started,
        spec=result.spec | {key: blank.spec[key] for key in ("gpu", "launcher", "runtime")},
        system={**result.system, "software": point.system["software"], "environment": point.system["environment"]},
    )
