"""Runs against what their links should carry, which finds a fault that every node shares."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from scalemark.inspection.fabric import capacity, routes, shares
from scalemark.inspection.fabric.blame import TEST
from scalemark.inspection.fabric.capacity import HEALTHY, Expectation, Links, ran_on_cpu, through_pcie
from scalemark.inspection.fabric.crossings import Crossings
from scalemark.inspection.fabric.judgement import (
    SHARED,
    NetworkJudgement,
    add_fault_of,
    is_disturbed,
)
from scalemark.inspection.fabric.shares import Hosts, Rated, place, source
from scalemark.protocol.fabric import NodeLinks
from scalemark.terminal import count, some

# Shares of what the links should carry. Links at half their rate give about 0.53.
_FAULTY = 0.6
_OVERSUBSCRIBED = 0.45  # for many nodes together: a 2:1 fabric carries half
_NEARLY = 0.9  # of the NICs' rate: a run that is held to this much tests them
_CROSSING = 0.55  # a slower crossing would not show a link at 40%
_CRAWL = 1 / 8  # of one GPU's share. NCCL gives point-to-point traffic few channels, so a third can be sound.
_IF_PCIE = "If its PCIe is that slow by design, give its allreduce in gpu.healthy."
_Timed = tuple[Rated, float, Expectation]  # with its GB/s
_Kind = tuple[int, str, int, str, bool, float]  # nodes, collective, GPUs and build. The best NICs sort first.


def judge_rates(
    judgement: NetworkJudgement,
    rated: Sequence[Rated],
    nodes: dict[str, NodeLinks],
    named: Links | None,
    crowded: float,
) -> dict[Rated, Expectation]:
    """Judges the best run of each kind, to find a fault that every node shares. Returns the runs covered."""
    kinds: dict[_Kind, list[_Timed]] = defaultdict(list)
    cut_short: dict[_Kind, list[_Timed]] = defaultdict(list)
    unrated: list[_Timed] = []  # with no rate of their own, and so beside a ring's
    for run in rated:
        each = run.measurement
        if run.gb_s is None or each.doubt:
            continue
        if expected := routes.expected(each, nodes, named):
            card, pcie, fitted = shares.build(each)
            kind: _Kind = len(each.hosts), each.collective, each.gpus, card, pcie, -fitted
            timed = run, shares.figure(each, each.largest_bytes), expected
            (kinds if run.finished else cut_short)[kind].append(timed)
        elif ring := routes.of_a_ring(each, nodes, named):
            unrated.append((run, shares.figure(each, each.largest_bytes), ring))
    checked: dict[Rated, Expectation] = {}
    lagging: list[_Timed] = []
    pairs_are_healthy = False
    filled = set()  # the kinds in which nodes with better NICs were healthy, so that neither PCIe nor TCP is the limit
    for kind, runs in sorted(kinds.items()):
        size = kind[0]
        best, gb_s, expected = max(_worst_logs(runs), key=_share)
        each, share = best.measurement, gb_s / expected.gb_s
        nics_named = bool(named and named.nics and size > 1)
        healthy = HEALTHY if nics_named or not ran_on_cpu(each) else _FAULTY
        which = "The best run" if gb_s / expected.gb_s >= max(map(_share, runs)) else source(each)
        which = which if len(runs) > 1 else "It"
        sentence = (
            f"On {count(size, 'node')}, {each.collective} should reach about {expected.gb_s:.3g} GB/s over "
            f"{expected.links}. {which} gave {gb_s:.3g} GB/s."
        )
        common = shares.in_all([run.measurement for run, *_ in runs])
        hint = routes.one_nic_hint(gb_s, expected) if nics_named else ""
        if gb_s > routes.most_gb_s(each, expected) and named and (named.nics if expected.nics else named.nvlink_gb_s):
            advice = "count every NIC, as in 8x400G" if expected.nics else "check the NVLink in --links"
            judgement.add_missing(TEST, f"{sentence} That is more than they carry: {advice}.")
        elif share >= healthy:
            judgement.notes.append(sentence)
            judgement.healthy_rates.append(sentence)
            pairs_are_healthy |= size == 2
            filled.add(kind[:-1])
            for run, own, due in runs if size == 1 else ():
                if run.by_pcie and own < healthy * due.gb_s:  # no peer would show it
                    reason = f"By itself, {each.collective} gave {own:.3g} of {due.gb_s:.3g} GB/s over {due.links}."
                    advice = SHARED if is_disturbed(run) else _IF_PCIE
                    judgement.add_missing(TEST, f"{reason} {advice}", run.measurement.hosts)
            least = healthy * shares.LIMIT * crowded
            for run, own, due in [*runs, *cut_short[kind]]:
                is_log = run.measurement.stage == "log"
                if own < (healthy if is_log and not run.reference else least) * due.gb_s:
                    if is_log and not run.slow and _shows_bandwidth(run, own, due):  # no peer shows it
                        lagging.append((run, own, due))
                elif run.finished and (is_log or run.reference or run.measurement.hosts == each.hosts):
                    checked[run] = due
        elif not capacity.saturates(each, expected):
            judgement.notes.append(f"{sentence} Its sizes are too small to fill the links: test up to 8 GB.")
        elif ran_on_cpu(each) and not nics_named:
            judgement.notes.append(f"{sentence} Without NCCL, the processor may be the limit.")
        elif size > 2 and share >= _OVERSUBSCRIBED and pairs_are_healthy:
            design = "Pairs are healthy, so the fabric may be oversubscribed, up to 2:1."
            judgement.notes.append(f"{sentence} {'A suspect may slow it.' if judgement.suspects else design}")
        elif size > 2 and (share >= _OVERSUBSCRIBED or pairs_are_healthy):
            judgement.add_missing(TEST, f"{sentence} Unless the fabric is oversubscribed by design, check the uplinks.")
        elif share < _FAULTY and kind[:-1] in filled and (expected.certain or not through_pcie(each)):
            lesser = [host for host, node in each.links.items() if capacity.fitted_gb_s(node, each) == -kind[-1]]
            add_fault_of(
                judgement, best, f"{sentence} That is too low, on nodes with lesser NICs such as {some(lesser)}."
            )
        elif share < _FAULTY and expected.certain:
            where = f", and each run includes {some(common)}" if common else " on every node"
            if len(runs) == 1:
                where = f" on {some(common)}" if common else ""
            add_fault_of(judgement, best, f"{sentence} That is too low{where}.{hint}")
        else:
            advice = f"That is low, unless PCIe or TCP is the limit.{hint}"
            if size > 1 and not expected.nics:
                advice = "That is low, unless the nodes are in several racks."
            advice += f" {_IF_PCIE}" if through_pcie(each) and size == 1 else ""
            judgement.add_missing(TEST, f"{sentence} {SHARED if is_disturbed(best) else advice}", common)
    _slow_logs(judgement, lagging)
    _crawling(judgement, unrated)
    if not (kinds or cut_short or unrated) and any(run.gb_s is not None for run in rated):
        judgement.notes.append(
            "The links' rates are not known for these runs, so a fault that all share would not show."
        )
    if not (named and named.nics):
        _idle_ports(judgement, nodes)
    return checked


def _share(timed: _Timed) -> float:
    return timed[1] / timed[2].gb_s


def _shows_bandwidth(run: Rated, gb_s: float, due: Expectation) -> bool:
    """Latency does not explain a size that fills the links, nor a smaller one that took four times as long."""
    each = run.measurement
    slower = replace(due, gb_s=4 * gb_s)
    return capacity.saturates(each, due) or (
        each.largest_bytes >= shares.LARGE_BYTES and capacity.saturates(each, slower)
    )


def _slow_logs(judgement: NetworkJudgement, lagging: Sequence[_Timed]) -> None:
    """Logs that are slow for their links, where the best of their kind is healthy and no peer ran their sizes."""
    if lagging:
        run, gb_s, due = min(lagging, key=_share)
        each, hosts = run.measurement, {host for run, *_ in lagging for host in place(run.measurement)}
        reason = f"In {source(each)}, {each.collective} gave {gb_s:.3g} of {due.gb_s:.3g} GB/s over {due.links}."
        reason += f" In all, {len(lagging):,} runs are low." if len(lagging) > 1 else ""
        advice = "Test again with the same sizes as the healthy logs."
        if not run.finished:
            advice = "It stopped early: repeat it."
        judgement.add_missing(TEST, f"{reason} {advice}", tuple(sorted(hosts)))


def _crawling(judgement: NetworkJudgement, unrated: Sequence[_Timed]) -> None:
    """No rate is expected of a test such as gather. But even one GPU's share of the links carries far more."""
    for run, gb_s, ring in unrated:
        each = run.measurement
        one_gpu = ring.gb_s * len(each.hosts) / each.gpus
        is_log = each.stage == "log" and each.collective != "unknown"
        if is_log and ring.certain and not run.slow and gb_s < _CRAWL * one_gpu and _shows_bandwidth(run, gb_s, ring):
            reason = f"In {source(each)}, {each.collective} gave only {gb_s:.3g} GB/s over {ring.links}."
            judgement.add_missing(TEST, f"{reason} Check the ports' error counters, and repeat the run.", place(each))


def _worst_logs(runs: Sequence[_Timed]) -> list[_Timed]:
    """Of several logs of the same nodes that have no peers, only the worst that is large enough to fill the links."""
    worst: dict[Hosts | str, _Timed] = {}
    for timed in sorted(runs, key=_share):
        run = timed[0].measurement
        if run.stage == "log" and not timed[0].reference and capacity.saturates(run, timed[2]):
            worst.setdefault(place(run) or run.origin, timed)
    rest = (timed for timed in runs if (place(timed[0].measurement) or timed[0].measurement.origin) not in worst)
    return [*worst.values(), *rest]


def unfilled_nics(
    judgement: NetworkJudgement,
    checked: Mapping[Rated, Expectation],
    crossings: Crossings,
    nodes: dict[str, NodeLinks],
    named: Links | None,
) -> None:
    """A run that is as fast as PCIe or NVLink allows may still leave the NICs half idle. A crossing uses neither."""
    filled: set[str] = set()
    for run, own in checked.items():
        if own.gb_s >= _NEARLY * own.nics_gb_s or (run.gb_s or 0) >= HEALTHY * own.nics_gb_s:
            filled.update(run.measurement.hosts)
    for each, fleet in crossings.fleet_rates:
        due = routes.of_a_ring(each, nodes, named)
        if due and fleet.gb_s >= HEALTHY * due.nics_gb_s:
            filled.update(each.hosts)
    networked = [
        run.measurement for run, own in checked.items() if own.nics and not filled.issuperset(run.measurement.hosts)
    ]
    _unused_nics(judgement, checked, named)
    if not (named and named.nics):
        if any(map(through_pcie, networked)):
            judgement.not_checked.append(
                "the NICs' full rate, since PCIe limits these nodes. To time one, add devices=[0]."
            )
    elif networked:
        reason = "No run filled the NICs that --links names. They are slow, or the links between GPUs are the limit."
        hosts = {host for run in networked for host in run.hosts} - filled
        advice = "Include alltoall, or time one NIC with one GPU a node, as with devices=[0]."
        judgement.add_missing(TEST, f"{reason} {advice}", tuple(sorted(hosts)))


def _unused_nics(judgement: NetworkJudgement, checked: Mapping[Rated, Expectation], named: Links | None) -> None:
    """NICs that no run had to use: it stayed in one node or on NVLink, or had too few GPUs for them all."""
    runs, nics = judgement.measurements, named.nics if named else 0
    from_logs = all(run.stage == "log" for run in runs)
    if runs and all(len(run.hosts) == 1 and not run.doubt for run in runs):
        mpi = " Unless it is built with MPI=1, nccl-tests runs on each host alone." if from_logs else ""
        if nics:
            reason = "--links names NICs, and no run used them. Test two or more nodes, or leave the NICs out."
            judgement.add_missing(TEST, reason + mpi, tuple(judgement.hosts))
        elif from_logs:
            judgement.not_checked.append(
                f"the network, since each run had one node.{mpi if len(judgement.hosts) > 1 else ''}"
            )
    used: dict[str, int] = {}  # by host, the most NICs in a healthy run with others
    for run, due in checked.items() if from_logs else ():
        for host in run.measurement.hosts if len(run.measurement.hosts) > 1 else ():
            used[host] = max(used.get(host, 0), due.nics)
    if joined := sorted(host for host in used if not used[host]):
        reason = "since NVLink joins these nodes. To time the NICs, set NCCL_MNNVL_ENABLE=0."
        if named and not named.nvlink_gb_s:
            judgement.add_missing(TEST, f"--links names only NICs, and no run used them, {reason}", tuple(joined))
        else:
            judgement.not_checked.append(f"the NICs, {reason}")
    elif used and named and named.nvlink_gb_s and any(map(capacity.may_bypass_nics, runs)):
        judgement.not_checked.append("NVLink between nodes, since these figures fit the NICs.")
    if partly := sorted(host for host in used if 0 < used[host] < nics):
        reason = f"The figures account for only {used[partly[0]]} of the {nics} NICs that --links names."
        advice = "Test with all of a node's GPUs. If these were all, the other NICs are idle: check NCCL_IB_HCA."
        judgement.add_missing(TEST, f"{reason} {advice}", tuple(partly))


def gpus_per_node(judgement: NetworkJudgement) -> int:
    return max((run.gpus // len(run.hosts) for run in judgement.measurements if run.hosts), default=0)


def _idle_ports(judgement: NetworkJudgement, nodes: dict[str, NodeLinks]) -> None:
    gpus = gpus_per_node(judgement)
    if idle := {host: each for host, node in nodes.items() if (each := capacity.idle_ports(node, gpus))}:
        names = some([port["name"] for port in next(iter(idle.values()))])
        reason = f"NCCL left out {names}, which carry more than the ports that it used."
        judgement.add_missing(TEST, f"{reason} Check NCCL_IB_HCA, or if that is by design, give --links.", tuple(idle))


def weak_crossings(
    judgement: NetworkJudgement, crossings: Crossings, nodes: dict[str, NodeLinks], named: Links | None
) -> None:
    """NCCL gives a pair within a large launch few channels, which may not fill its links."""
    launched = {place(run) for run in judgement.measurements}
    if judgement.faults or launched.issuperset(crossings.shares):
        return
    for run, fleet in crossings.fleet_rates:
        expected = routes.of_a_ring(run, nodes, named)
        if expected and not ran_on_cpu(run) and fleet.gb_s < _CROSSING * expected.gb_s:
            reason = f"In one launch, pairs exchanged {fleet.gb_s:.3g} of {expected.gb_s:.3g} GB/s"
            judgement.add_missing(TEST, f"{reason}, which is too little to show a slow link. Give --every-pair.")
            return
