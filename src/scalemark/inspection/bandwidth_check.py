"""`scalemark check`'s probes: it runs or finds those that a minimums file asks for."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from scalemark import names, terminal
from scalemark.analysis import selection
from scalemark.analysis.formats import small
from scalemark.analysis.load import load_probes
from scalemark.analysis.verdicts.acceptance import INCONCLUSIVE, Outcome
from scalemark.config.compose import Request, compose
from scalemark.driver import summary
from scalemark.driver.plan.duration import START_SECONDS, Duration, clock
from scalemark.driver.plan.points import Planned, plan
from scalemark.driver.runner import Runner
from scalemark.errors import BadInput
from scalemark.inspection import collectives
from scalemark.inspection.bandwidth_minimums import Minimum, judge
from scalemark.inspection.points import Base, new_runner, with_defaults
from scalemark.protocol.fabric import Measurement
from scalemark.protocol.result import Result, now
from scalemark.protocol.spec import Flat
from scalemark.store.records import Store

_MIN_LAUNCHES = 3


@dataclasses.dataclass(frozen=True)
class Judged:
    outcomes: list[Outcome]
    sweep: str
    context: list[str]  # sentences for the page


class Probes:
    """One point for each row. runner is that of the check's training runs, if it has any."""

    def __init__(
        self, minimums: Sequence[Minimum], overrides: list[str], config_dir: Path | None, runner: Runner | None
    ) -> None:
        requests = [_request(minimum, overrides, config_dir) for minimum in minimums]
        self.request = dataclasses.replace(requests[0], overrides=overrides, points=[r.points[0] for r in requests])
        self.runner = runner or new_runner(self.request, "check")
        planned = [plan(request)[0] for request in requests]
        if runner is None:
            summary.opening(planned)
        self._minimums = minimums
        self._devices = {point.placement.device for point in planned}
        self._points = {
            m: point for m, point in zip(minimums, planned, strict=True) if m.is_for(point.placement.device)
        }

    def estimate(self) -> Duration:
        launches = _MIN_LAUNCHES * sum(not point.skip for point in self._points.values())
        note = f"{launches} launches of {START_SECONDS} s for bus bandwidth; retesting what is inconclusive adds more"
        return Duration(launches * START_SECONDS, [note])

    def print_plan(self) -> None:
        rows = [[m.name, f"{small(m.busbw)} GB/s", point.skip or ""] for m, point in self._points.items()]
        terminal.say(f"\n{terminal.table(['probe', 'minimum', ''], rows)}")
        terminal.say(f"These probes take about {clock(self.estimate().seconds)}.")

    def run(self, tolerance: float, most: int) -> Judged:
        """After the minimum number of launches, a row runs again only while it is inconclusive."""
        outcomes = []
        with self.runner.running("repeat the command"):
            for minimum, point in self._points.items():
                records: list[Result] = []
                for number in range(most):
                    records.append(self._launch(minimum, point, number))
                    (outcome,) = judge([minimum], records, tolerance)
                    unsettled = number + 1 < _MIN_LAUNCHES or outcome.verdict == INCONCLUSIVE
                    if not (outcome.ratio and unsettled):
                        break
                outcomes.append(outcome)
        other_cards = [minimum for minimum in self._minimums if minimum not in self._points]
        return _judged(outcomes, other_cards, self._devices, self.runner.sweep)

    def _launch(self, minimum: Minimum, point: Planned, number: int) -> Result:
        base, name, started = Base(self.request, self.runner, point), minimum.collective, now()
        terminal.say(f"[round {number + 1}] {minimum.name}")
        if point.skip:
            return collectives.record(
                base, point, Measurement("", name, (), minimum.gpus, [], "failed", point.skip), started
            )
        seconds, sizes = point.settings.thresholds.probe_seconds, 1 if minimum.size else 3
        no_model = base.variant(minimum.name, collectives.NO_MODEL)
        (measured,) = collectives.measure(
            base, no_model, [name], minimum.size, seconds, "all", number, largest_sizes=sizes
        )
        figure = minimum.figure(measured)
        terminal.say(f"    {small(figure)} GB/s" if figure else f"    {measured.reason}")
        record = dataclasses.replace(collectives.record(base, point, measured, started), repeat=number)
        self.runner.store.add(record)
        return record


def stored(minimums: Sequence[Minimum], store: Store, sweep: str, tolerance: float, runs: Sequence[Result]) -> Judged:
    """runs: the training runs that were judged, which settle what `latest` means."""
    probes = load_probes(store)
    if runs:
        records = [probe for probe in probes if probe.sweep in {run.sweep for run in runs}]
    elif probes:
        records = selection.select(probes, {"sweep": [sweep]})
    else:
        raise BadInput(f"{store.path} has no probes to judge. Leave out --sweep to run them.")
    devices = {result.system.get("device") for result in [*records, *runs]}
    ours = [minimum for minimum in minimums if any(map(minimum.is_for, devices))]
    other_cards = [minimum for minimum in minimums if minimum not in ours]
    return _judged(judge(ours, records, tolerance), other_cards, devices, [*records, *runs][0].sweep)


def _judged(outcomes: list[Outcome], other_cards: list[Minimum], devices: set[str | None], sweep: str) -> Judged:
    """Skips the rows for other cards. Such a row is inconclusive if its card is unknown, or no row was judged."""
    skipped = [m for m in other_cards if outcomes and (names.is_known_card(m.card or "") or _on_cpu(m))]
    for minimum in (m for m in other_cards if m not in skipped):
        reason = f"{minimum.card} is not this machine's card. Correct or delete the row."
        outcomes = [*outcomes, dataclasses.replace(judge([minimum], [], 0)[0], reason=reason)]
    context = [f"Bus bandwidth is as nccl-tests defines it, from the probes of the sweep {sweep}."]
    if any((device or "").startswith("CPU") for device in devices):
        context.append("The probes' ranks are CPU processes over gloo: this says nothing about any GPU, or NCCL.")
    if skipped:
        context.append(f"Not checked, since no card here matches: {'; '.join(minimum.name for minimum in skipped)}.")
    return Judged(outcomes, sweep, context)


def _on_cpu(minimum: Minimum) -> bool:
    return (minimum.card or "").lower() == "cpu"


def _request(minimum: Minimum, overrides: list[str], config_dir: Path | None) -> Request:
    """The row decides the ranks. The training runs' other settings, which may be a sweep, do not affect a probe."""
    own = {
        "data": "synthetic",
        "phase": "train",
        "backend": "pytorch",
        "gpus": minimum.gpus,
        "batch": 1,
        "resume": "false",
    }
    own |= {"nodes": minimum.nodes} if minimum.nodes else {}
    kept = [word for word in overrides if not _is_replaced(word.partition("=")[0].lstrip("+"), own)]
    words = with_defaults(kept, own | ({"gpu": "cpu"} if _on_cpu(minimum) else {}))
    return compose(words, multirun=True, config_dir=config_dir)


def _is_replaced(key: str, own: Flat) -> bool:
    return key in own or key.startswith(("data.", "backend.", "tuning", "global_batch"))
