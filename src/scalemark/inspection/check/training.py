"""The training runs of one device, node or point, as a Comparison."""

from collections.abc import Sequence
from dataclasses import replace

from scalemark.analysis import faults, grouping, labels, tables
from scalemark.analysis.scaling import warning_codes
from scalemark.analysis.targets import FLEET, Target
from scalemark.inspection.check.failures import is_set_up_trouble, other_process
from scalemark.inspection.check.terms import BaselinePoint
from scalemark.inspection.reference import Comparison, Outcome
from scalemark.protocol.findings import Code, wording
from scalemark.protocol.result import Result
from scalemark.terminal import count, some


def of_runs(runs: list[Result], reference: Sequence[float], against: str, *, exact: bool = False) -> Comparison:
    """reference: values of total_ips."""
    best_known = max(runs, key=lambda run: (bool(run.ranks), bool(run.system.get("nodes"))))
    hosts, unit = grouping.hosts(best_known), best_known.unit
    if (gpus := best_known.spec["gpus"]) == 1:
        target = Target.of_run(best_known)
        name = target.full_name
    else:
        target, name = Target.of_hosts(hosts), f"{labels.ranks(gpus, best_known.spec.get('gpu'))} on {some(hosts)}"
        if best_known.spec.get("devices") and gpus < _cards_per_node(best_known) * len(hosts):
            own = range(gpus // max(1, len(hosts)))
            name += f" (GPUs {', '.join(str(Target.of_run(best_known, rank).device) for rank in own)})"
    failures = [run for run in broken(runs) if not (is_set_up_trouble(run) or other_process(run))]
    doubts = [_no_figure(run) for run in broken(runs) if is_set_up_trouble(run)]
    # A check does not run a point again once it has given no figure, as when its GPU has gone.
    lacking = [f"{_no_figure(run)} {why}" for run in runs if (why := other_process(run))]
    lacking += [_no_figure(run) for run in runs if run.status == "interrupted" and run.attempt]
    covered = {card: None for run in runs if run.valid and gpus > 1 for card in devices(run) if card.kind == "gpu"}
    figures = [run.speed for run in faults.sound(runs)]
    doubts += [] if figures else lacking
    if not figures and (disturbance := faults.in_words(runs)):
        doubts.append(f"Its runs prove nothing, since {disturbance}.")
    doubts += [] if figures else [_no_figure(run) for run in runs if run.status == "interrupted"]
    warnings = "; ".join(map(wording, sorted(warning_codes(runs))))
    return Comparison(
        "training",
        target,
        name,
        unit.rate,
        figures,
        list(map(unit.from_samples, reference)),
        against,
        exact,
        runs=runs,
        covers=tuple(covered),
        fault=next(map(_no_figure, failures), None),
        doubt=next(iter(doubts), None),
        unfinished=next(iter(lacking), None),
        if_passing=f"With warnings: {warnings}." if warnings else "",
        if_slow="".join(_messages(runs, Code.STRAGGLER)[-1:]),
    )


def without_absent_cards(comparisons: Sequence[Comparison], runs: Sequence[Result]) -> list[Comparison]:
    """When a card leaves the bus the others close up, so the index whose runs fail is not that card's."""
    shown: dict[str | None, int] = {}
    for node in (node for run in runs for node in run.system.get("nodes") or []):
        shown[node.get("host")] = max(len(node.get("gpus") or []), shown.get(node.get("host"), 0))

    def placed(each: Comparison) -> Comparison:
        target, cards = each.target, shown.get(each.target.host)
        if target.kind != "gpu" or not (each.fault or each.doubt) or not cards or any(run.valid for run in each.runs):
            return each
        if target.uuid or (each.runs[0].spec.get("devices") or [0])[0] < cards:
            return each
        node = Target("node", target.hosts)
        doubt = (
            f"It shows only {count(cards, 'GPU')}, so a run on one more could not start. `lspci` shows which slot is "
            "empty. If it is built with fewer, check it apart."
        )
        return replace(each, target=node, name=f"a missing GPU on {node.host}", fault=None, doubt=doubt)

    return list(map(placed, comparisons))


def on_silent_node(outcome: Outcome) -> Outcome:
    """A run that failed because its node stopped answering is no evidence against the device that it was on."""
    failed, target = broken(outcome.comparison.runs), outcome.target
    if target.kind in ("gpu", "cpu") and failed and all(run.system.get("silent") for run in failed):
        return replace(outcome, target=Target("node", target.hosts))
    return outcome


def power_limits(runs: Sequence[Result]) -> set[tuple[float, float | None]]:
    """In watts, each with the card's default."""
    cards = (card for run in runs if (health := run.system.get("health")) for card in health["cards"])
    return {(limit, card.get("default_power_limit_w")) for card in cards if (limit := card.get("power_limit_w"))}


def unlike(runs: Sequence[Result], peers: Sequence[Result]) -> str:
    """What sets it apart from its peers and can cost speed, as a sentence."""

    def facts(own: Sequence[Result]) -> dict[str, set[str]]:
        nodes = (node for run in own[:1] for node in run.system.get("nodes") or [])
        return {
            "power limit": {f"{limit:g} W" for limit, _ in power_limits(own[:1])},
            "driver": {driver for node in nodes if (driver := node.get("driver"))},
        }

    ours, theirs = facts(runs), facts(peers)
    found = [
        f"{name} ({'/'.join(sorted(ours[name]))} against {'/'.join(sorted(theirs[name]))})"
        for name in ours
        if ours[name] and theirs[name] and ours[name] != theirs[name]
    ]
    return f"It differs from them in {labels.and_list(found)}." if found else ""


def devices(run: Result) -> list[Target]:
    """Those that reported."""
    return [Target.of_run(run, rank) for rank in range(len(run.ranks))]


def broken(runs: Sequence[Result]) -> list[Result]:
    """The runs that gave no figure, unless they were interrupted."""
    return [run for run in runs if not run.valid and run.status != "interrupted"]


def _no_figure(run: Result) -> str:
    return f"A run gave no figure ({tables.problem(run).rstrip('.')})."


def _cards_per_node(run: Result) -> int:
    return max((len(node.get("gpus") or []) for node in run.system.get("nodes") or []), default=0)


def of_unmeasured(point: BaselinePoint, reason: str) -> Comparison:
    speeds, unit = [run.speed for run in point.runs], point.runs[0].unit
    return Comparison("training", FLEET, point.name, unit.rate, [], speeds, point.noun, point.exact, no_figure=reason)


def _messages(runs: Sequence[Result], *codes: Code) -> list[str]:
    return [finding["message"] for finding in faults.found(runs, *codes)]
