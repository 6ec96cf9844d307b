"""The verdict of a check: its runs against their fleet or a baseline, and its probes against minimum bandwidths."""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from scalemark import names
from scalemark.analysis import differences, faults, identity, labels
from scalemark.analysis.grouping import grouped
from scalemark.errors import BadInput
from scalemark.inspection.check import bandwidth, coverage, failures, fleet, levels, neighbours, rates, training
from scalemark.inspection.check.rates import Probed
from scalemark.inspection.check.terms import BaselinePoint, Terms, match
from scalemark.inspection.judgement import CPU_RANKS, WORST_FIRST, Judgement
from scalemark.inspection.reference import Comparison, Outcome, decide, held_to_peers
from scalemark.protocol.findings import Code
from scalemark.protocol.result import Result
from scalemark.terminal import count

LONE_GPU = "lone_gpu"  # in an attempt's options: it has no peers and no baseline, so it was only probed
ONLY_PROBES = "only_probes"  # in an attempt's options: accept plans and judges its training separately
NO_TRAINING_ROW = "training, since the baseline has no row for it."
_OF_PEERS = 0.85  # with a baseline, the least share of its fastest peer. Healthy cards differ by a few percent.


@dataclass
class CheckJudgement(Judgement):
    runs: list[Result] = field(default_factory=list)
    probed: Probed = field(default_factory=Probed)

    @property
    def outcomes(self) -> list[Outcome]:
        return [check for check in self.checks if isinstance(check, Outcome)]


def judge(records: Sequence[Result], terms: Terms) -> CheckJudgement:
    baseline, sweep = terms.baseline, records[0].sweep
    runs = _without_repeated([run for run in records if is_judged(run)]) if baseline.needs_training else []
    if {run.id for run in runs} & {run.id for point in baseline.points for run in point.runs}:
        raise BadInput(f"The sweep {sweep} is the baseline itself. Name the sweep to be accepted, or another baseline.")
    if baseline.needs_training and not runs and not any(map(rates.is_own, records)):
        raise BadInput(f"The sweep {sweep} has no training run to judge. Name the sweep to be accepted.")
    judgement = dataclasses.replace(of_probes(records, terms), runs=runs)
    if runs:
        retested = neighbours.with_retests(outcomes(runs, terms), runs, terms)
        found = [each.beside for each in retested]
        held = _held_to_peers(found, terms.tolerance) if baseline.points else found
        by_comparison = {id(each.comparison): each for each in held}
        final = (each.outcome(by_comparison[id(each.beside.comparison)]) for each in retested)
        judgement.checks += map(training.on_silent_node, final)
        if baseline.points:
            launches = list(filter(None, map(_first_valid, grouped(runs, identity.launch_key))))
            coverage.of_points(baseline.points, launches, training.broken(runs), judgement)
            coverage.of_hosts(baseline.gpus_by_host, runs, judgement)
            levels.require(baseline, runs, judgement)
        _describe_runs(judgement, baseline.points)
    elif not baseline.needs_training:
        judgement.not_checked.append(NO_TRAINING_ROW)
    if baseline.bandwidths:
        others = [record for record in records if not (rates.is_own(record) and "sizes" in (record.probe or {}))]
        bandwidth.judge(baseline.bandwidths, others, terms.tolerance, judgement, judgement.probed.cards)
    coverage.of_rows_without_nodes(baseline, records, judgement)
    coverage.of_order(baseline.order, records, judgement)
    judgement.against = {**baseline.described(), "tolerance": terms.tolerance, "efficiency": terms.efficiency}
    what = f"The baseline is {baseline.name}, and the tolerance is {terms.tolerance:g}%."
    judgement.scope.insert(0, what)
    return judgement


def of_probes(records: Sequence[Result], terms: Terms) -> CheckJudgement:
    probed = rates.of(records, terms)
    judgement = CheckJudgement(list(probed.checks), probed=probed)
    judgement.not_checked += terms.baseline.left_out
    rates.add_what_is_left(probed, records, terms.baseline, judgement)
    return judgement


def is_judged(record: Result) -> bool:
    return record.is_comparable and bool(record.spec.get("gpus"))


def outcomes(runs: Sequence[Result], terms: Terms) -> list[Outcome]:
    """Before any retest alone has cleared or confirmed a suspect."""
    if points := terms.baseline.points:
        runs = [run for run in runs if not fleet.is_alone(run)]
        comparisons = [*_against(points, runs), *_unmeasured(points, runs)]
    else:
        comparisons = _fleets(runs, terms.efficiency, terms.tolerance)
    return decide(training.without_absent_cards(comparisons, runs), terms.tolerance)


def _held_to_peers(found: list[Outcome], tolerance: float) -> list[Outcome]:
    """CPU ranks share their machine, so they are left out."""

    def kind(outcome: Outcome) -> Hashable:
        run = _first_valid(outcome.comparison.runs)
        if not run or run.spec.get("gpu") == "cpu":
            return id(outcome)
        cached = bool(faults.found(outcome.comparison.runs, Code.CACHED))
        return identity.peer_key(run), run.spec["gpus"], run.spec.get("nodes"), run.system.get("device"), cached

    least = min(_OF_PEERS, 1 - tolerance / 100)
    return [each for alike in grouped(found, kind) for each in held_to_peers(alike, least)]


def _without_repeated(runs: list[Result]) -> list[Result]:
    """Leaves out a run that a stop cut short, if the resumed check ran it again."""
    latest = {(run.point, run.repeat): run for run in runs}
    return [
        run
        for run in runs
        if run.kind != "check" or latest[run.point, run.repeat] is run or not failures.may_be_cut_short(run)
    ]


def tally(judgement: CheckJudgement) -> str:
    verdicts = Counter(check.verdict for check in judgement.checks)
    text = ", ".join(f"{verdicts[verdict]:,} {verdict}" for verdict in WORST_FIRST if verdicts[verdict])
    outliers = sum(outcome.outlier for outcome in judgement.outcomes)
    return f"Of {count(verdicts.total(), 'check')}: {text}." + (f" {count(outliers, 'outlier')}." if outliers else "")


def families(runs: Sequence[Result]) -> list[list[Result]]:
    """Devices are peers only if they ran the same work. Their cards may differ: a wrong card fails."""
    return grouped(runs, identity.peer_key)


def _fleets(runs: Sequence[Result], efficiency: float, tolerance: float) -> list[Comparison]:
    groups = families(runs)
    compared = [fleet.comparisons(family, efficiency, tolerance) for family in groups]
    planned_as_fleet = runs[0].attempt and runs[0].attempt["options"].get("baseline") == "fleet"
    if not all(compared) and not planned_as_fleet:  # such a check was stopped before a second device ran
        raise BadInput(
            "Some of these runs have no peer: a fleet needs the same work on several devices. Give a --baseline."
        )
    alone = [family for family, found in zip(groups, compared, strict=True) if not found]
    return [each for family in compared for each in family] + [training.of_runs(f, [], "its peers") for f in alone]


def _first_valid(runs: Sequence[Result]) -> Result | None:
    return next((run for run in runs if run.valid), None)


def _against(points: list[BaselinePoint], runs: Sequence[Result]) -> list[Comparison]:
    """Refuses the baseline if it is comparable with no run."""
    comparisons, refusals, matched = [], [], False
    has_our_card = len(_for_other_cards(points, runs)) < len(points)
    for repeats in grouped(runs, identity.launch_key):
        run, point, fault, doubt = _first_valid(repeats), None, None, None
        card = run.system.get("device") if run else None
        if run and has_our_card and not any(each.is_for(card) for each in points):
            fault = f"It is {card}, which the baseline does not list. If it belongs here, leave it out with devices."
        elif run:
            try:
                point, matched = match(points, run), True
            except BadInput as refusal:
                refusals.append(refusal)
                doubt = str(refusal)
        if point:
            own = training.of_runs(repeats, point.rates, point.noun, exact=point.exact)
            own = dataclasses.replace(own, of_idle_node=not point.runs[0].system.get("neighbours"))
        else:
            own = training.of_runs(repeats, [], "the baseline")
        name = f"{own.name}: {repeats[0].workload}"
        comparisons.append(dataclasses.replace(own, name=name, fault=fault or own.fault, doubt=doubt or own.doubt))
    if refusals and not matched:
        raise refusals[0]
    return comparisons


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


def _describe_runs(judgement: CheckJudgement, points: list[BaselinePoint]) -> None:
    runs = judgement.runs
    run = _first_valid(runs) or runs[0]
    work = labels.summarise({**identity.conditions(run), "batch": run.spec.get("batch")})
    judgement.scope.append(f"The runs are the sweep {run.sweep}{'' if points else ': ' + work}.")
    if run.spec.get("gpu") == "cpu":
        judgement.scope.append(CPU_RANKS)
    judgement.not_checked += [f"{point.name}: no card here matches." for point in _for_other_cards(points, runs)]
    pairs = ((point.runs[0], run) for run in runs if run.valid for point in points if not point.mismatches(run))
    if (pair := next(pairs, None)) and (unlike := differences.confounders(*pair, ["ranks", "device"])):
        listed = labels.and_list(list(map(str, unlike)))
        judgement.notes.append(f"The baseline and this machine also differ in {listed}.")
