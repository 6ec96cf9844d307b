"""The training runs of one device, node or point, as a Comparison."""

from collections.abc import Sequence

from scalemark.analysis import faults, grouping, labels, tables
from scalemark.analysis.scaling import warning_codes
from scalemark.analysis.targets import FLEET, Target
from scalemark.inspection.check.terms import BaselinePoint
from scalemark.inspection.reference import Comparison
from scalemark.protocol.findings import Code, wording
from scalemark.protocol.result import Result
from scalemark.terminal import some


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
    failures = [f"A run gave no figure ({tables.problem(run).rstrip('.')})." for run in broken(runs)[:1]]
    figures = [run.speed for run in faults.sound(runs)]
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
        fault=next(iter([*failures, *_messages(runs, *faults.FAULTS)]), None),
        doubt=None if figures else next(iter(_messages(runs, Code.GPU_SHARED)), None),
        if_passing=f"With warnings: {warnings}." if warnings else "",
        if_slow="".join(_messages(runs, Code.STRAGGLER)[-1:]),
    )


def broken(runs: Sequence[Result]) -> list[Result]:
    """The runs that gave no figure, unless they were interrupted."""
    return [run for run in runs if not run.valid and run.status != "interrupted"]


def _cards_per_node(run: Result) -> int:
    return max((len(node.get("gpus") or []) for node in run.system.get("nodes") or []), default=0)


def of_unmeasured(point: BaselinePoint, reason: str) -> Comparison:
    speeds, unit = [run.speed for run in point.runs], point.runs[0].unit
    return Comparison("training", FLEET, point.name, unit.rate, [], speeds, point.noun, point.exact, no_figure=reason)


def cut_short(runs: Sequence[Result]) -> list[Result]:
    """Of a stopped check's runs, those that the stop may have ended."""
    last_start = max(run.started or "" for run in runs)
    last = (run for run in runs if run.status == "interrupted" or (run.ended or "") >= last_start)
    return list(filter(may_be_cut_short, last))


def may_be_cut_short(run: Result) -> bool:
    """A scheduler may kill the ranks just before the driver, which then records their run as failed."""
    return run.status == "interrupted" or (run.status == "failed" and not faults.found([run], *faults.FAULTS))


def _messages(runs: Sequence[Result], *codes: Code) -> list[str]:
    return [finding["message"] for finding in faults.found(runs, *codes)]
