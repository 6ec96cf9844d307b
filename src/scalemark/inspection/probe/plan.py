"""Which probes `scalemark probe` and a diagnosis run."""

from collections.abc import Sequence

from scalemark import terminal
from scalemark.driver.plan.duration import Duration, launch_seconds
from scalemark.errors import BadInput, suggest
from scalemark.inspection.collective_names import BY_PROBE, folded
from scalemark.inspection.plans import Plan, PlanRow
from scalemark.inspection.points import Base, with_defaults
from scalemark.inspection.probe import launch
from scalemark.inspection.probe.judge import CAUSES
from scalemark.inspection.probe.launch import skip_reason
from scalemark.inspection.skeleton import Options
from scalemark.protocol.diagnosis import ProbeResult
from scalemark.protocol.microbenchmarks import Microbenchmark

DEFAULT_NAMES: list[Microbenchmark] = ["rates", "copy", "p2p", "allreduce"]  # also those of a diagnosis
_DIAGNOSIS_BYTES = 2**28  # on GPUs. Training sends nothing larger.


class ProbePlan(Plan):
    def __init__(self, options: Options, typed: Sequence[str], max_bytes: int | None) -> None:
        names = list(dict.fromkeys(list(map(_name, typed)) or DEFAULT_NAMES))
        if max_bytes and BY_PROBE.keys().isdisjoint(names):
            raise BadInput("--max-bytes applies to collectives. Name one, such as allreduce, or leave it out.")
        overrides = with_defaults(options.overrides, {"gpus": "all"}, options.config_dir)
        base = Base.of("probe", overrides, options.config_dir)
        spec = base.point.spec
        skipped = {name: reason for name in names if (reason := skip_reason(name, spec))}
        # Only the links inside a node have a floor, so by default each node is probed by itself.
        self._by_node = not typed and spec.nodes > 1 and not spec.on_cpu
        if self._by_node and "p2p" in skipped:
            skipped["allreduce"] = skipped["p2p"]
        if len(skipped) == len(names):
            raise BadInput(f"The probe {names[0]} cannot run: {skipped[names[0]]} Name another, or change gpus.")
        gradients = launch.gradient_bytes(base)
        base.remember({"probes": names, "skipped": skipped, "gradient_bytes": gradients, "by_node": self._by_node})
        self._names = [name for name in names if name not in skipped]
        self._base, self._max_bytes, self.request, self.runner = base, max_bytes, base.request, base.runner

    def rows(self) -> list[PlanRow]:
        at_once = len(self._base.hosts) if self._by_node else 1
        return [PlanRow(f"probe {name}", self._base.point, name, 1, at_once) for name in self._names]

    def duration(self) -> Duration:
        each = launch_seconds(self._base.point.spec.on_cpu)
        return Duration(len(self._names) * each, [f"each probe takes {each} s"])

    def run(self) -> None:
        for name in self._names:
            if self._by_node:
                terminal.say(f"Probe {name}, on each of {len(self._base.hosts):,} nodes")
                records = launch.on_each(self._base, name, self._base.hosts, self._max_bytes)
            else:
                with terminal.live(f"Probe {name}") as show:
                    records = [launch.measure(self._base, name, self._max_bytes, show=show)[0]]
            for record in records:
                self.runner.store.add(record)


def _name(word: str) -> Microbenchmark:
    name = folded(word)
    if name not in CAUSES:
        raise BadInput(f"{word} is not a probe. {suggest(name, CAUSES, 'Use ' + ', '.join(CAUSES) + '.')}")
    return name


def run(base: Base, name: Microbenchmark) -> ProbeResult:
    """For a diagnosis, which keeps its probes in its first run's record."""
    with terminal.live(f"Probe {name}") as show:
        return launch.measure(base, name, None if base.point.spec.on_cpu else _DIAGNOSIS_BYTES, show=show)[1]
