"""What a check runs: probes of its GPUs, training points in rounds, and any collectives that its baseline needs."""

import dataclasses
import time
from collections.abc import Callable

from scalemark import names
from scalemark.config.compose import Point, Request, compose, without_key
from scalemark.driver import summary
from scalemark.driver.launch import allocation
from scalemark.driver.plan import assumed
from scalemark.driver.plan.duration import Duration
from scalemark.driver.plan.points import Planned
from scalemark.driver.runner import Runner
from scalemark.errors import BadInput
from scalemark.files import digest
from scalemark.inspection.check import neighbours, stages, tiles
from scalemark.inspection.check.bandwidth_plan import Probes
from scalemark.inspection.check.judge import LONE_GPU, ONLY_PROBES, outcomes
from scalemark.inspection.check.rates_plan import CardProbes
from scalemark.inspection.check.rounds import Rounds
from scalemark.inspection.check.terms import FLEET_SIZE, Baseline, BaselinePoint, Terms, match
from scalemark.inspection.judgement import INCONCLUSIVE
from scalemark.inspection.plans import Plan, PlanRow
from scalemark.inspection.points import Base, new_runner, with_defaults
from scalemark.inspection.skeleton import Options
from scalemark.protocol.result import Result
from scalemark.protocol.spec import Flat
from scalemark.terminal import some


class CheckPlan(Plan):
    def __init__(
        self,
        options: Options,
        terms: Terms,
        remembered: Flat,
        *,
        most: int,
        at_once: int | None,
        probes: bool = True,
        training: bool = True,
    ) -> None:
        """remembered: for the attempt's records. most: the most rounds. training includes any minimum bandwidths."""
        self._terms, self._most = terms, most
        self._rounds: Rounds | None = None
        self._collectives: Probes | None = None
        self._cards: CardProbes | None = None
        baseline, resume = terms.baseline, options.settings().resume
        runner, whole, points = None, None, list[Planned]()
        if not training:
            self._cards = CardProbes(
                _all_gpus(options, baseline, None, remembered | {ONLY_PROBES: True}), at_once, resume=False
            )
        elif baseline.needs_training:
            # Base.of refuses resume, since other commands cannot resume.
            overrides = without_key(options.overrides, "resume")
            anew = dataclasses.replace(options, overrides=[*overrides, "resume=false"]) if resume else options
            if baseline.points:
                size = None if baseline.exact else _chosen_size(anew)
                if size and (smaller := baseline.within(*size)).points != baseline.points:
                    baseline, remembered = smaller, remembered | {FLEET_SIZE: list(size)}
                    self._terms = dataclasses.replace(terms, baseline=baseline)
                request, runner, points = baseline_points(anew, baseline.points, remembered)
            else:
                request, runner, points = fleet_points(anew, remembered)
                whole = Base(request, runner, points[-1])
            if whole and len(points) == 1:
                whole.remember({LONE_GPU: True})
            else:
                self._rounds = Rounds(
                    request, runner, points, most=most, at_once=at_once, resume=resume, scales=baseline.is_fleet
                )
        if training and baseline.bandwidths:
            self._collectives = Probes(baseline.bandwidths, options, remembered, runner, at_once)
            runner, points = self._collectives.runner, points or [row.point for row in self._collectives.rows()]
        on_gpus = any(not point.spec.on_cpu and point.spec.backend == "pytorch" for point in points)
        is_all = not (self._rounds or self._collectives)
        if training and (probes or is_all) and (baseline.rates or on_gpus):
            self._cards = CardProbes(whole or _all_gpus(options, baseline, runner, remembered), at_once, resume=resume)
        self._parts = [part for part in (self._cards, self._rounds, self._collectives) if part]
        main = self._rounds or self._collectives or self._parts[0]
        largest = [point for part in dict.fromkeys([main, *self._parts]) for point in part.request.points]
        self.runner, self.request = main.runner, dataclasses.replace(main.request, points=largest)
        self.kept = list(self._rounds.kept.values()) if self._rounds else []

    def rows(self) -> list[PlanRow]:
        return [row for part in self._parts for row in part.rows()]

    def duration(self) -> Duration:
        parts = [part.duration() for part in self._parts]
        return Duration(sum(part.seconds for part in parts), [note for part in parts for note in part.assumptions])

    def run(self) -> None:
        if self._cards:
            self._cards.run(self._terms, self._has_time)
            self.kept = [*self.kept, *self._cards.kept]
        if rounds := self._rounds:
            suspects = neighbours.suspects(outcomes(until_decided(rounds, self._terms, self._has_time), self._terms))
            if suspects and self._has_time(rounds.least * rounds.retest_seconds(suspects)):
                for number in range(rounds.least):
                    rounds.retest(suspects, number)
        if self._collectives:
            self._collectives.run(self._terms.tolerance, self._most, self._has_time)

    def _has_time(self, seconds: float) -> bool:
        return self.deadline is None or time.monotonic() + seconds <= self.deadline


def _chosen_size(options: Options) -> tuple[int, int | None] | None:
    """The nodes, and each one's GPUs if `devices` names them. None for a job that the baseline's points will size."""
    settings, typed = tiles.probe_request(options, "all", None).first, options.settings().nodes
    if not isinstance(typed, int) and assumed.applies(settings):
        return None
    nodes = typed if isinstance(typed, int) else len(allocation.find(settings).hosts)
    return nodes, len(settings.devices) if settings.devices else None


def _all_gpus(options: Options, baseline: Baseline, runner: Runner | None, remembered: Flat) -> Base:
    nodes = options.settings().nodes
    request = tiles.probe_request(options, "all", nodes if isinstance(nodes, int) else None)
    request, (point, *_) = tiles.plan_in_fleet(request, nodes)
    if point.placement.skip or point.spec.on_cpu:
        reason = point.placement.skip or "these ranks are CPU processes. Run it on the GPUs, or delete the rates."
        raise BadInput(f"The matrix, memory and host-copy probes cannot run: {reason}")
    if runner is None:
        mixed = names.is_mixed(point.placement.device or "")
        if baseline.rates and not mixed and not any(tiles.may_be(row.card, point, request) for row in baseline.rates):
            raise BadInput(f"No row of the baseline is for {tiles.card_of(point)}. Correct its device column.")
        request = dataclasses.replace(request, overrides=options.overrides)
        summary.opening([point])
    return Base(request, runner or new_runner(request, "check", remembered), point)


def until_decided(rounds: Rounds, terms: Terms, has_time: Callable[[float], bool] = lambda _: True) -> list[Result]:
    """After the minimum number of rounds, only inconclusive targets and their peers run again."""
    results, todo = list[Result](), rounds.points
    for number in range(rounds.most):
        began = time.monotonic()
        results += rounds.run(todo, number)
        undecided = [each.comparison for each in outcomes(results, terms) if each.verdict == INCONCLUSIVE]
        unsettled = [each for each in undecided if each.reference and not (each.doubt or each.unfinished)]
        wanted = {run.point for each in unsettled for run in [*each.runs, *each.peers]}
        broken = {run.point for run in results if not run.valid}
        todo = [p for p in rounds.points if p.label not in broken and (number + 1 < rounds.least or p.label in wanted)]
        if not todo or (number + 1 >= rounds.least and not has_time(time.monotonic() - began)):
            break
    return results


def fleet_points(options: Options, remembered: Flat) -> tuple[Request, Runner, list[Planned]]:
    overrides = with_defaults(options.overrides, {"gpus": "all"}, options.config_dir)
    base = Base.of("check", overrides, options.config_dir, remembered, any_backend=True)
    spec = base.point.spec
    if spec.gpus < 2 and not spec.on_cpu and spec.backend == "pytorch":  # it has only its probes' floors
        return base.request, base.runner, [base.point]
    if spec.gpus < 2:
        raise BadInput(
            "One device has no fleet to compare with. Give --baseline a file of minimum figures, or a sweep."
        )
    # Each device keeps the loader workers that it has in the full run.
    same = {} if spec.data.workers is None else {"data.workers": spec.data.workers}
    nodes = [base.variant(f"{host} alone", same, host) for host in base.hosts if 1 < spec.per_node < spec.gpus]
    alone = base.alone(same)
    if alone[0].skip:
        raise BadInput(f"`scalemark check` runs each device alone, which would be skipped: {alone[0].skip}")
    if stages.can_crowd(alone[0]) and spec.per_node > 1:
        alone = [dataclasses.replace(point, label=point.label.removesuffix(" alone")) for point in alone]
    return base.request, base.runner, [*alone, *nodes, base.variant("all together", same)]


def baseline_points(
    options: Options, baseline: list[BaselinePoint], remembered: Flat
) -> tuple[Request, Runner, list[Planned]]:
    """The baseline's points, with the command line's overrides applied, on every part of the fleet."""
    words = [tiles.without_nodes(with_defaults(options.overrides, row.settings()), row.nodes) for row in baseline]
    requests = [compose(own, multirun=True, config_dir=options.config_dir) for own in words]
    wanted: dict[str, tuple[Point, list[BaselinePoint]]] = {}
    for request, row in zip(requests, baseline, strict=True):
        for composed in request.points:
            wanted.setdefault(digest(composed.settings.flat()), (composed, []))[1].append(row)
    if any(point.settings.batch == "max" or isinstance(point.settings.gpus, str) for point, _ in wanted.values()):
        raise BadInput("With a baseline, batch and gpus must match its numbers. Leave them out.")
    if any(point.settings.phase != "train" for point, _ in wanted.values()):
        raise BadInput("`scalemark check` times training. Leave out phase.")
    request = dataclasses.replace(
        requests[0], overrides=options.overrides, points=[point for point, _ in wanted.values()]
    )
    runner, nodes = new_runner(request, "check", remembered), options.settings().nodes
    request, planned = tiles.plan_in_fleet(request, nodes)
    summary.opening(planned)
    rows = [own for _, own in wanted.values()]
    points = [dataclasses.replace(p, label=f"{n}: {runner.blank(p).name}") for n, p in enumerate(planned, 1)]
    here = [point for point, own in zip(points, rows, strict=True) if _is_listed(point, own, request)]
    if not here and points[0].machine.assumed:
        cards = some(sorted({row.card or "" for row in baseline}))
        raise BadInput(f"The baseline is for {cards}, and not for {tiles.card_of(points[0])}. Change one of them.")
    here = here or points
    if all(point.skip for point in here):
        raise BadInput(f"Every point of the baseline would be skipped: {here[0].skip}")
    for point in here:
        if not point.skip and (point.machine.models or not point.machine.assumed):  # tuning depends on the model
            match(baseline, runner.blank(point, with_images=True))
    # A file may list several cards, and each runs its own rows. A card that has none runs the first card's, and fails.
    chosen = [
        tile
        for point, own in zip(points, rows, strict=True)
        for tile in tiles.of(Base(request, runner, point), nodes)
        if _is_listed(tile, own, request) or (point in here and _has_unlisted_card(tile, baseline))
    ]
    return request, runner, chosen


def _is_listed(point: Planned, rows: list[BaselinePoint], request: Request) -> bool:
    return any(tiles.may_be(row.card, point, request) for row in rows)


def _has_unlisted_card(point: Planned, rows: list[BaselinePoint]) -> bool:
    cards: list[str | None] = [card["name"] for card in point.placement.cards]
    return not all(any(row.is_for(card) for row in rows) for card in cards or [point.placement.device])
