"""The nodes and pairs that a test of the network has not proved."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from pathlib import PurePath

from scalemark.analysis.targets import FLEET
from scalemark.inspection.fabric import capacity, pairing, routes, shares
from scalemark.inspection.fabric.blame import TEST, Blame, connected
from scalemark.inspection.fabric.capacity import Links, ran_on_cpu, through_pcie
from scalemark.inspection.fabric.crossings import Crossings
from scalemark.inspection.fabric.judgement import NetworkJudgement, has_suspect, is_disturbed
from scalemark.inspection.fabric.shares import FleetRate, Rated, place
from scalemark.protocol.fabric import Doubt, Measurement, NodeLinks
from scalemark.terminal import count, some

_UNKNOWN_SHAPES: dict[Doubt | None, str] = {
    None: "Rank lines are missing or do not fit the figures, so the nodes and GPUs are unknown. Give the whole log.",
    "unjoined": "rank 0 appears twice, so the ranks never joined. Build nccl-tests with MPI=1.",
    "shared_name": "a device appears twice, so the number of nodes is unknown. Give each machine a name of its own.",
}


def uncompared(
    judgement: NetworkJudgement,
    blame: Blame,
    rated: Sequence[Rated],
    checked: Container[Rated],
    nodes: Mapping[str, NodeLinks],
    named: Links | None,
) -> None:
    """A pass needs each host to have been set against its links, over the network if any run used it.

    For CPU ranks, peers are enough."""
    live = judgement.live
    networked = len(judgement.hosts) > 1 if live else any(len(run.measurement.hosts) > 1 for run in rated)
    on_cpu = any(ran_on_cpu(run.measurement) for run in rated)
    compared = [run for run in rated if run in checked or (on_cpu and run.share is not None)]
    covered = {
        host
        for run in compared
        if len(run.measurement.hosts) > 1 or not networked
        for host in run.measurement.hosts
        if not has_suspect(run, blame) or not run.slow
        if run in checked or (run.reference and host not in run.reference.in_all)
    }
    covered |= {host for check in judgement.checks for host in check.target.hosts}
    uncovered = tuple(host for host in judgement.hosts if host not in covered)
    explained = any(map(is_disturbed, rated)) or not all(map(shares.has_shape, judgement.measurements))
    no_evidence = not (compared or judgement.suspects or explained)
    if all(check.target != FLEET for check in judgement.checks) and (uncovered or no_evidence):
        reason = "No result was shown to reach the rate of its links, and peers may all be slow."
        runs = [run.measurement for run in rated if len(run.measurement.hosts) > 1 or not networked]
        own = [run for run in runs if not uncovered or set(run.hosts).intersection(uncovered)]
        advice = _how_to_compare(own, nodes, named)
        paired = {host for run in rated if len(run.measurement.hosts) > 1 for host in run.measurement.hosts}
        if networked and uncovered and paired.isdisjoint(uncovered):
            reason, advice = "No run with another node timed the network.", "Add a run on two or more nodes."
        elif on_cpu:
            reason, advice = "No result could be compared with a peer or with its links.", "Test three or more nodes."
        judgement.add_missing(TEST, f"{reason} {advice}", uncovered)
    alone = [run.measurement for run in rated if run.gb_s and run.share is None and run not in checked]
    if compared and not live and alone:
        origins = list(dict.fromkeys(PurePath(run.origin).name for run in alone))
        judgement.notes.append(f"No other nodes ran the same test, so these have no peers: {some(origins)}.")
    if unknown := [run.measurement.origin for run in rated if run.measurement.collective == "unknown" and run.gb_s]:
        judgement.add_missing(TEST, f"The collective is not named in {some(unknown)}. Give --collective.")


def _how_to_compare(runs: Sequence[Measurement], nodes: Mapping[str, NodeLinks], named: Links | None) -> str:
    if any(routes.expected(run, nodes, named) for run in runs):
        return "Let a test run to its end, with sizes up to 8 GB."
    if known := [run.collective for run in runs if routes.of_a_ring(run, nodes, named)]:
        return f"The links set no rate for {'this test' if known[0] == 'unknown' else known[0]}: add all_reduce."
    if not named:
        return "Give --links, and test sizes up to 8 GB."
    if all(run.gpus < 2 for run in runs):
        return "Test two or more GPUs."
    return f"Name the {'NICs' if any(len(run.hosts) > 1 for run in runs) else 'NVLink'} in --links too."


def says_nothing(run: Measurement) -> bool:
    """A log of unknown shape can show only a crash or wrong values."""
    return not (shares.has_shape(run) or run.wrong or run.outcome in ("hung", "failed"))


def unknown_shapes(judgement: NetworkJudgement) -> None:
    origins: dict[tuple[Doubt | None, tuple[str, ...]], dict[str, None]] = defaultdict(dict)
    for run in filter(says_nothing, judgement.measurements):
        if run.reason and not (run.doubt or run.sizes or run.device):
            judgement.add_missing(TEST, f"A launch in {run.origin} gave no result ({run.reason}). Repeat it.")
        else:
            origins[run.doubt, tuple(sorted(run.hosts))][run.origin] = None
    for (doubt, hosts), logs in origins.items():
        judgement.add_missing(TEST, f"In {some(list(logs))}, {_UNKNOWN_SHAPES[doubt]}", hosts)


def unsteady_logs(judgement: NetworkJudgement, blame: Blame) -> None:
    for run in judgement.measurements:
        if run.warning and run.outcome == "ok" and blame.blamed_nodes.isdisjoint(run.hosts):
            reason = f"In {shares.source(run)}, {run.warning}."
            judgement.add_missing(TEST, f"{reason} Check the ports' error counters, and repeat the run.", place(run))


def outpaced(judgement: NetworkJudgement, blame: Blame, launches: Sequence[Rated], crossings: Crossings) -> None:
    """The reference leaves out the fastest twentieth, so a large majority can be slow and still set it.

    If every node has a fast partner, the cause is the path, as under many small switches."""
    peers: dict[FleetRate, list[Rated]] = defaultdict(list)
    for run in [*crossings.fastest, *launches]:
        if run.finished and run.reference and not run.by_pcie and run.measurement.stage != "retest":
            peers[run.reference].append(run)

    def is_fast(run: Rated, margin: float) -> bool:
        each, share = run.measurement, run.share or 0
        if each.stage != "cross" and len(each.hosts) > 1:  # it may have had a shorter or an emptier path than most
            return share * crossings.crowded > margin ** (-2 if crossings.shares else -1)
        return share > 1 / margin

    for fleet, runs in peers.items():
        fast = [run for run in runs if is_fast(run, fleet.noise_limit)]
        ahead = {host for run in fast for host in place(run.measurement)}
        rest = {host for run in runs for host in place(run.measurement)} - ahead - blame.blamed_nodes
        if fast and (rest or not ahead):
            where = " and ".join(place(fast[0].measurement)) or fast[0].measurement.origin
            reason = f"These nodes may all be slow, since others are much faster: on {where}, {fast[0]}."
            judgement.add_missing(TEST, f"{reason} If they differ by design, test them apart.", tuple(sorted(rest)))
            return


def lesser_builds(judgement: NetworkJudgement) -> None:
    """A node that has less than another with the same cards is no peer of it. That may be a design or a fault."""
    sends: dict[str | None, dict[str, float]] = defaultdict(dict)  # by card and host
    bridged, unbridged, older = set(), {}, set()
    for run in judgement.measurements:
        for host, node in run.links.items():
            card = node.get("card")
            if len(run.hosts) > 1 and (gb_s := capacity.fitted_gb_s(node, run)):
                sends[card][host] = gb_s
                older |= {host} if capacity.slots_limit_nics(node, run) else set()
            elif node.get("nvlink_gb_s"):
                bridged.add(card)
            elif len(run.hosts) == 1 and through_pcie(run) and "allreduce" not in node.get("healthy", {}):
                unbridged[host] = card
    if hosts := sorted(host for host, card in unbridged.items() if card in bridged):
        reason = "No NVLink joins their GPUs, as it does on a node with the same cards."
        advice = "Check the bridges. If they have none, give their allreduce in gpu.healthy, or test them apart."
        judgement.add_missing(TEST, f"{reason} {advice}", tuple(hosts))
    most = {card: max(own.values()) for card, own in sends.items()}
    behind = [host for card, own in sends.items() for host, gb_s in own.items() if gb_s < most[card]]
    if hosts := sorted(older.intersection(behind)):
        reason = "Their PCIe generation limits their NICs, and a node with the same cards has a later one."
        advice = "Check the firmware's settings. If they are older servers, test them apart."
        judgement.add_missing(TEST, f"{reason} {advice}", tuple(hosts))


def unequal_nodes(judgement: NetworkJudgement, measurements: Sequence[Measurement]) -> None:
    if uneven := [run for run in measurements if place(run) and run.gpus % len(run.hosts)]:
        run = uneven[0]
        reason = f"{run.origin} has {run.gpus} GPUs on {count(len(run.hosts), 'node')}. A node may have lost a GPU."
        judgement.add_missing(TEST, reason, shares.in_all(uneven))


def uncrossed(judgement: NetworkJudgement, blame: Blame, crossings: Crossings) -> None:
    hosts = set(judgement.hosts) - blame.blamed_nodes - pairing.absent(judgement.measurements, times=2)
    if not (pairs := pairing.uncrossed(hosts, blame, crossings)):
        if len(hosts) > 2:
            judgement.scope.append(f"Timed all {math.comb(len(hosts), 2):,} pairs of {len(hosts):,} nodes.")
        return
    # An end of a broken link sits out the crossing. That leaves the doubt with it, and not with its partners.
    ends = {host for each in blame.suspects for host in each.target.hosts}
    doubted = {host for pair in pairs for host in ends.intersection(pair) or pair}
    reason = f"{len(pairs):,} of {math.comb(len(hosts), 2):,} pairs were not timed, such as {' with '.join(pairs[0])}."
    advice = (
        "Test again after the repair." if doubted <= ends else "Raise thresholds.probe_seconds, or give --every-pair."
    )
    judgement.add_missing(TEST, f"{reason} {advice}", tuple(sorted(doubted)))


def absent_logs(judgement: NetworkJudgement, blame: Blame) -> None:
    clusters = connected(blame.pairs)
    partners = Counter(host for pair in blame.pairs if blame.blamed_nodes.isdisjoint(pair.hosts) for host in pair.hosts)
    for cluster in clusters:
        hosts = sorted(set(cluster) - blame.blamed_nodes)
        # Logs of most pairs were meant to cover them all.
        if sum(partners[host] for host in hosts) // 2 > 2 * math.comb(len(hosts), 2) / 3:
            for pair in itertools.filterfalse(blame.groups.__contains__, itertools.combinations(hosts, 2)):
                judgement.add_missing(TEST, "This pair was not tested.", pair)
    nodes = sum(host not in blame.blamed_nodes for cluster in clusters for host in cluster)
    tested, possible = partners.total() // 2, nodes * (nodes - 1) // 2
    if 0 < tested < possible:
        judgement.notes.append(
            f"{tested:,} of {possible:,} pairs were tested. That finds a bad node, but not a bad link in another pair."
        )
