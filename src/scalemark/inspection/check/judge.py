"""The verdict of a check: its runs against their fleet or a baseline, and its probes against minimum bandwidths."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from scalemark import names
from scalemark.analysis import differences, identity, labels
from scalemark.analysis.targets import Target
from scalemark.errors import BadInput
from scalemark.inspection.check import bandwidth, cards, fleet, training
from scalemark.inspection.check.terms import BaselinePoint, Terms, match
from scalemark.inspection.judgement import CPU_RANKS, WORST_FIRST, Judgement
from scalemark.inspection.reference import Comparison, Outcome, decide
from scalemark.protocol.result import Result
from scalemark.terminal import count, some


@dataclass
class Acceptance(Judgement):
    runs: list[Result] = field(default_factory=list)

    @property
    def outcomes(self) -> list[Outcome]:
        return [check for check in self.checks if isinstance(check, Outcome)]


def judge(records: Sequence[Result], terms: Terms) -> Acceptance:
    baseline, sweep = terms.baseline, records[0].sweep
    runs = _without_repeated([run for run in records if is_judged(run)]) if baseline.needs_training else []
    if {run.id for run in runs} & {run.id for point in baseline.points for run in point.runs}:
        raise BadInput(f"The sweep {sweep} is the baseline itself. Name the sweep to be accepted, or another baseline.")
    if baseline.needs_training and not runs:
        raise BadInput(f"The sweep {sweep} has no training run to judge. Name the sweep to be accepted.")
    judgement = Acceptance(runs=runs)
    if runs:
        judgement.checks += [*outcomes(runs, terms), *cards.unlike_their_peers(runs)]
        _require_every_device(judgement, baseline.points)
        _describe_runs(judgement, baseline.points)
    if baseline.bandwidths:
        bandwidth.judge(baseline.bandwidths, records, terms.tolerance, judgement)
    judgement.against = {**baseline.described(), "tolerance": terms.tolerance, "efficiency": terms.efficiency}
    what = f"The baseline is {baseline.name}, and the tolerance is {terms.tolerance:g}%."
    judgement.scope[:0] = [_tally(judgement), what]
    return judgement


def is_judged(record: Result) -> bool:
    return record.is_comparable and bool(record.spec.get("gpus"))


def outcomes(runs: Sequence[Result], terms: Terms) -> list[Outcome]:
    if points := terms.baseline.points:
        return decide([*_against(points, runs), *_unmeasured(points, runs)], terms.tolerance)
    return decide(_fleets(runs, terms.efficiency, terms.tolerance), terms.tolerance)


def _without_repeated(runs: list[Result]) -> list[Result]:
    """Leaves out a run that a stop cut short, if the resumed check ran it again."""
    latest = {(run.point, run.repeat): run for run in runs}
    return [
        run
        for run in runs
        if run.kind != "check" or latest[run.point, run.repeat] is run or not training.may_be_cut_short(run)
    ]


def _tally(judgement: Acceptance) -> str:
    verdicts = Counter(check.verdict for check in judgement.checks)
    text = ", ".join(f"{verdicts[verdict]:,} {verdict}" for verdict in WORST_FIRST if verdicts[verdict])
    outliers = sum(outcome.outlier for outcome in judgement.outcomes)
    return f"Of {count(verdicts.total(), 'check')}: {text}." + (f" {count(outliers, 'outlier')}." if outliers else "")


def _fleets(runs: Sequence[Result], efficiency: float, tolerance: float) -> list[Comparison]:
    """Devices are peers only if they ran the same work. Their cards may differ: a wrong card fails."""
    families = defaultdict(list)
    for run in runs:
        families[identity.peer_key(run)].append(run)
    compared = [fleet.comparisons(family, efficiency, tolerance) for family in families.values()]
    planned_as_fleet = runs[0].attempt and runs[0].attempt["options"].get("baseline") == "fleet"
    if not all(compared) and not planned_as_fleet:  # such a check was stopped before a second device ran
        raise BadInput(
            "Some of these runs have no peer: a fleet needs the same work on several devices. Give a --baseline."
        )
    alone = [family for family, found in zip(families.values(), compared, strict=True) if not found]
    return [each for family in compared for each in family] + [training.of_runs(f, [], "its peers") for f in alone]


def _by_launch(runs: Sequence[Result]) -> list[list[Result]]:
    groups = defaultdict(list)
    for run in runs:
        groups[identity.launch_key(run)].append(run)
    return list(groups.values())


def _against(points: list[BaselinePoint], runs: Sequence[Result]) -> list[Comparison]:
    comparisons, any_card_matches = [], len(_for_other_cards(points, runs)) < len(points)
    for repeats in _by_launch(runs):
        run = next((run for run in repeats if run.valid), None)
        card = run.system.get("device") if run else None
        if run is None:
            comparison = training.of_runs(repeats, [], "the baseline")
        elif any_card_matches and not any(point.is_for(card) for point in points):
            fault = f"It is {card}, which the baseline does not list. If it belongs here, leave it out with devices."
            comparison = dataclasses.replace(training.of_runs(repeats, [], "the baseline"), fault=fault)
        else:
            point = match(points, run)
            comparison = training.of_runs(repeats, point.rates, point.noun, exact=point.exact)
        comparisons.append(dataclasses.replace(comparison, name=f"{comparison.name}: {repeats[0].workload}"))
    return comparisons


def _require_every_device(judgement: Acceptance, points: list[BaselinePoint]) -> None:
    """Each point binds every GPU that any of the runs used, or for CPU ranks every node."""
    launches = [
        (run, {card if card.uuid else Target("node", card.hosts) for card in cards.of_run(run)})
        for repeats in (_by_launch(judgement.runs) if points else [])
        if (run := next((run for run in repeats if run.valid), None))
    ]
    broken = [run for run in judgement.runs if not run.valid and run.status != "interrupted"]
    for point in points:
        bound = {card for run, used in launches if point.is_for(run.system.get("device")) for card in used}
        tested = {card for run, used in launches if not point.mismatches(run) for card in used}
        if tested and bound - tested and all(map(point.mismatches, broken)):  # otherwise it has a verdict already
            untested = some(sorted(card.name for card in bound - tested))
            judgement.add_missing(
                "training", f"{point.name} did not run on {untested}. A check without --sweep runs it on each."
            )


def _for_other_cards(points: list[BaselinePoint], runs: Sequence[Result]) -> list[BaselinePoint]:
    devices = {run.system.get("device") for run in runs}
    return [point for point in points if not any(map(point.is_for, devices))]


def _unmeasured(points: list[BaselinePoint], runs: Sequence[Result]) -> list[Comparison]:
    """The baseline's points with no run. One for another card is left out, unless its name may be a misspelling."""
    others, comparisons = _for_other_cards(points, runs), []
    for point in points:
        if point not in others and all(map(point.mismatches, runs)):
            comparisons.append(training.of_unmeasured(point, "It has no result."))
        elif point in others and not names.is_known_card(point.card or ""):
            reason = f"{point.card} is neither this machine's card nor one that we know. Correct or delete the row."
            comparisons.append(training.of_unmeasured(point, reason))
    return comparisons


def _describe_runs(judgement: Acceptance, points: list[BaselinePoint]) -> None:
    runs = judgement.runs
    run = next((run for run in runs if run.valid), runs[0])
    work = labels.summarise({**identity.conditions(run), "batch": run.spec.get("batch")})
    judgement.scope.append(f"The runs are the sweep {run.sweep}{'' if points else ': ' + work}.")
    if run.spec.get("gpu") == "cpu":
        judgement.scope.append(CPU_RANKS)
    judgement.not_checked += [f"{point.name}: no card here matches." for point in _for_other_cards(points, runs)]
    if points and run.valid:
        theirs = match(points, run).runs[0]
        if unlike := differences.confounders(theirs, run, ["ranks", "device"]):
            listed = labels.and_list(list(map(str, unlike)))
            judgement.notes.append(f"The baseline and this machine also differ in {listed}.")
