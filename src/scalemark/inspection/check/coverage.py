"""What a baseline asks for beside its speeds, and the check does not show. It prevents a pass."""

import math
from collections import Counter
from collections.abc import Sequence

from scalemark.analysis import grouping
from scalemark.analysis.targets import Target
from scalemark.config import cards
from scalemark.inspection import order
from scalemark.inspection.check import training
from scalemark.inspection.check.terms import Baseline, BaselinePoint
from scalemark.inspection.judgement import Judgement
from scalemark.inspection.order import Order
from scalemark.protocol.result import Result
from scalemark.terminal import some


def of_points(
    points: Sequence[BaselinePoint], launches: Sequence[Result], broken: Sequence[Result], judgement: Judgement
) -> None:
    """Each point binds every GPU that any run used, or for CPU ranks every node.

    launches: a valid run of each setting in each place."""
    used = [
        (run, {card if card.uuid else Target("node", card.hosts) for card in training.devices(run)}) for run in launches
    ]
    for point in points:
        bound = {card for run, own in used if point.is_for(run.system.get("device")) for card in own}
        tested = {card for run, own in used if not point.mismatches(run) for card in own}
        if tested and bound - tested and all(map(point.mismatches, broken)):  # otherwise it has a verdict already
            untested = some(sorted(card.name for card in bound - tested))
            judgement.add_missing(
                "training", f"{point.name} did not run on {untested}. A check without --sweep runs it on each."
            )


def gpus_by_host(runs: Sequence[Result]) -> dict[str, int]:
    """How many different GPUs gave a figure."""
    cards = {card for run in runs if run.valid and run.source == "measured" for card in training.devices(run)}
    return dict(Counter(host for card in cards if card.uuid for host in card.hosts))


def of_hosts(accepted: dict[str, int], runs: Sequence[Result], judgement: Judgement) -> None:
    """A host must still have as many GPUs as it was accepted with, unless the user left some out."""
    now, attempt = gpus_by_host(runs), runs[0].attempt
    given = attempt["options"].get("given") if attempt else None
    if given and given["gpus"] < given["all_gpus"]:
        return
    explained = {host for run in training.broken(runs) for host in grouping.hosts(run)}
    for host in sorted(accepted.keys() & now.keys() - explained):
        if now[host] < accepted[host]:
            message = f"The baseline tested {accepted[host]} of its GPUs, and this sweep only {now[host]}."
            judgement.add_missing("training", f"{message} Run nvidia-smi there, and then check them all.", (host,))
    if accepted.keys() & now.keys() and (absent := sorted(accepted.keys() - now.keys() - explained)):
        judgement.not_checked.append(f"{some(absent)}, which the baseline tested.")


def of_rows_without_nodes(baseline: Baseline, records: Sequence[Result], judgement: Judgement) -> None:
    """Such a row is for whole boards. Otherwise nodes that each lack some GPUs could meet it together."""
    on_gpus = [run for run in records if run.status == "ok" and _is_on_a_board(run)]
    rows = [
        ("training", point.name, [run for run in on_gpus if run.valid and not point.mismatches(run)])
        for point in baseline.points
        if point.exact and not point.nodes
    ]
    rows += [
        ("bandwidth", row.name, list(filter(row.is_tested_by, on_gpus))) for row in baseline.bandwidths if not row.nodes
    ]
    for test, name, runs in rows:
        spans = min((run.spec.get("nodes") or 1 for run in runs), default=0)
        if runs and spans > math.ceil(runs[0].spec["gpus"] / cards.BOARD_GPUS):
            judgement.add_missing(
                test,
                f"{name} ran on {spans} nodes, and a row with no `nodes` is for nodes of {cards.BOARD_GPUS} GPUs. "
                f"Run nvidia-smi on them. If they are built with fewer, add a `nodes` column with {spans} in that row.",
            )


def of_order(ordered: Order, records: Sequence[Result], judgement: Judgement) -> None:
    """From the inventories in the records. A check may be of a part of the fleet, so too few nodes is no failure."""
    if not ordered:
        return
    inventories = {node["host"]: node for record in records for node in record.system.get("nodes") or []}
    needs_cards = ordered.is_for_gpus
    read = [node for node in inventories.values() if "infiniband" in node and (node.get("gpus") or not needs_cards)]
    judgement.checks += order.checks(ordered, read)
    tested = len(
        {host for check in judgement.checks if check.target.host for host in check.target.hosts} | {*inventories}
    )
    if len(read) < max(1, tested):
        message = "Not every node listed its GPUs and NICs, so the order is unproved."
        judgement.add_missing(order.TEST, f"{message} Run `scalemark accept`, or leave it out of the file.")
    elif tested < (ordered.nodes or 0):
        message = f"The order is for {ordered.nodes:,} nodes, and this check had {tested:,}."
        judgement.add_missing(order.TEST, f"{message} Check them all, or leave `nodes` out of the order.")


def _is_on_a_board(run: Result) -> bool:
    design = cards.nvlink(run.system.get("device"))
    return bool(design and design.board_gpus)
