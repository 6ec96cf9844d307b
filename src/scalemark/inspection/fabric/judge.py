"""The verdict on a network, from our own rounds or from nccl-tests logs."""

import itertools
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from scalemark.analysis.targets import FLEET, Target
from scalemark.config.group_schema import Thresholds
from scalemark.inspection.fabric import capacity, pairing, ports, shares
from scalemark.inspection.fabric.against_links import gpus_per_node, judge_rates, unfilled_nics, weak_crossings
from scalemark.inspection.fabric.blame import TEST, Blame
from scalemark.inspection.fabric.capacity import Links, through_pcie
from scalemark.inspection.fabric.coverage import (
    absent_logs,
    lesser_builds,
    outpaced,
    says_nothing,
    uncompared,
    uncrossed,
    unequal_nodes,
    unknown_shapes,
    unsteady_logs,
)
from scalemark.inspection.fabric.crossings import Crossings
from scalemark.inspection.fabric.judgement import (
    SHARED,
    NetworkJudgement,
    add_fault_of,
    has_suspect,
    is_disturbed,
)
from scalemark.inspection.fabric.shares import Hosts, Rated, place
from scalemark.inspection.judgement import FAIL, PASS, Check
from scalemark.protocol.fabric import Measurement
from scalemark.terminal import count, some

_CROWDED = shares.LIMIT / 2  # of the fleet's figure: the least to which a 2:1 fabric slows a busy pair
_SECOND_SPEED = 0.7  # of the speed within a set of nodes: the least that passes between sets
_TOGETHER = 1 / 3  # of a pair's all-reduce, which NVLink can lift to twice that of many nodes


def judge(
    measurements: Sequence[Measurement],
    hosts: Sequence[str] = (),
    links: Links | None = None,
    missing: Sequence[str] = (),
    link_errors: float | None = None,
) -> NetworkJudgement:
    """hosts: those that should have been tested. links: as the user names them, in place of the inventory's.
    missing: any reasons why these are not all the measurements."""
    refused = pairing.refused(measurements)
    left_out = set(map(id, [*refused, *filter(says_nothing, measurements)]))
    crossings = Crossings(measurements)
    rated = crossings.beside(shares.rate([run for run in pairing.granted(measurements) if id(run) not in left_out]))
    blame = Blame(rated)
    hosts = list(dict.fromkeys([*hosts, *sorted({host for run in measurements for host in place(run)})]))
    judgement = NetworkJudgement(
        [*sorted(blame.suspects, key=lambda each: each.target.hosts)],
        scope=[f"Judged {count(len(measurements), 'run')}" + (f" on {count(len(hosts), 'node')}." if hosts else ".")],
        against={"baseline": "its own fleet", "limit": shares.LIMIT, "links": links and asdict(links)},
        hosts=hosts,
        measurements=measurements,
        shares=dict(crossings.shares),
    )
    for reason in missing:
        judgement.add_missing(TEST, reason)
    unknown_shapes(judgement)
    if refused:
        reason = f"No launch started in round {refused[-1].round}, so the test was stopped. Check the launcher."
        judgement.add_missing(TEST, f"{reason} {refused[-1].reason or ''}".rstrip())
    ran = set(map(place, pairing.granted(measurements)))
    if never := [run for run in measurements if place(run) not in ran and run.stage in ("node", "all")]:
        untested = tuple(sorted({host for run in never for host in run.hosts}))
        judgement.add_missing(TEST, f"A launch was never started. {never[0].reason or ''}".rstrip(), untested)
    if blame.no_pair_works:
        example = min((pair.worst for pair in blame.pairs), key=is_disturbed)
        advice = " Check what the nodes share: the switch, the firewall, launcher.interface and NCCL's variables."
        add_fault_of(judgement, example, f"Every pair failed. For example, {example}.", advice)
    for group in blame.groups.values():
        if len(group.hosts) <= 2 and (group.faults or any(run.share is not None for run in group.runs)):
            judgement.shares[group.hosts] = group.share
    nodes = ports.inventory(measurements)
    _spare_racks(judgement)
    _spare_shared(judgement, rated)
    ports.judge(
        judgement,
        nodes,
        Thresholds().link_errors if link_errors is None else link_errors,
        links,
        gpus_per_node(judgement),
    )
    _unexplained(judgement, blame, rated, crossings)
    _slow_in_crossing(judgement, blame, rated, crossings)
    _larger_groups(judgement, blame, rated)
    launches = [run for run in rated if run.measurement.stage != "cross"]
    unblamed = [run for run in launches if not has_suspect(run, blame) or (run.reference and not run.slow)]
    named = capacity.in_fleet(links, nodes)
    checked = judge_rates(judgement, unblamed, nodes, named, crossings.crowded)
    uncompared(judgement, blame, launches, checked, nodes, named)
    unfilled_nics(judgement, checked, crossings, nodes, named)
    outpaced(judgement, blame, launches, crossings)
    lesser_builds(judgement)
    unequal_nodes(judgement, measurements)
    if not judgement.live:
        absent_logs(judgement, blame)
        unsteady_logs(judgement, blame)
    elif not refused and not blame.no_pair_works:
        uncrossed(judgement, blame, crossings)
        weak_crossings(judgement, crossings, nodes, links)
    judgement.checks = list({(each.target, each.message): each for each in judgement.checks}.values())
    judgement.checks += _cleared(judgement)
    return judgement


def _cleared(judgement: NetworkJudgement) -> list[Check]:
    """The nodes that nothing is held against. A fault or a doubt with no culprit clears none."""
    if any(check.target == FLEET for check in judgement.checks):
        return []
    doubted = {
        host for each in judgement.suspects if each.target.host or not each.located for host in each.target.hosts
    }
    doubted.update(host for each in judgement.missing for host in each.target.hosts)
    targets = [Target("node", (host,)) for host in judgement.hosts if host not in doubted]
    return [
        Check(TEST, each, PASS, "Its links were timed, and no fault was found.")
        for each in (targets if judgement.hosts else [FLEET])
    ]


def _spare_shared(judgement: NetworkJudgement, rated: Sequence[Rated]) -> None:
    """A suspect with disturbed runs stays one only if it was also bad in two undisturbed rounds."""
    bad = [run for run in rated if len(run.measurement.hosts) <= 2 and (run.slow or run.wrong or not run.finished)]
    for each in judgement.suspects if any(map(is_disturbed, bad)) else ():
        own = [run for run in bad if set(each.target.hosts) <= set(run.measurement.hosts)]
        undisturbed = {run.measurement.round for run in own if not is_disturbed(run)}
        if len(undisturbed) < 2 and any(map(is_disturbed, own)) and not any(run.wrong for run in own):
            judgement.checks.remove(each)
            judgement.add_missing(TEST, f"{each.message} {SHARED}", each.target.hosts)


def _spare_racks(judgement: NetworkJudgement) -> None:
    """If NVLink joins some nodes, then a sound node in another rack looks slow."""
    slow = [each for each in judgement.suspects if 0 < (each.share or 0) < shares.LIMIT]
    if (slow or judgement.live) and any(map(capacity.may_bypass_nics, judgement.measurements)):
        judgement.checks = [check for check in judgement.checks if check not in slow]
        reason = "NVLink may join some of these nodes, so their speeds cannot be compared. Set NCCL_MNNVL_ENABLE=0."
        judgement.add_missing(TEST, reason)


def _unexplained(judgement: NetworkJudgement, blame: Blame, rated: Sequence[Rated], crossings: Crossings) -> None:
    """Bad runs that are nobody's fault so far."""
    crowded = crossings.crowded
    for group in dict.fromkeys(blame.unsettled):
        noise = ", which is within this fleet's noise" if group.worst.slow else ""
        judgement.add_missing(TEST, f"In {shares.source(group.worst.measurement)}, {group.worst}{noise}.", group.hosts)
    recovered = []
    for run in rated:
        hosts = place(run.measurement)
        bad = hosts in blame.groups and blame.groups[hosts].faults
        if not 0 < len(hosts) <= 2 or has_suspect(run, blame) or bad:
            continue
        if run.slow and run.measurement.stage == "cross" and any(map(through_pcie, judgement.measurements)):
            reason = "PCIe limits a retest on all GPUs, so add devices=[0] to confirm it."
            judgement.add_missing(TEST, f"In {shares.source(run.measurement)}, {run}. {reason}", hosts)
        elif run.slow and run.measurement.stage != "log" and not (len(hosts) == 1 and run.clearly_slow):
            recovered.append(run)
        elif run.slow or run.measurement.outcome in ("hung", "failed"):
            judgement.add_missing(TEST, f"In {shares.source(run.measurement)}, {run}, but not in another run.", hosts)
    cleared = {place(run.measurement) for run in rated if run.measurement.stage == "retest" and not run.slow}
    if len(cleared) > 2 * sum(each.verdict == FAIL for each in judgement.suspects):
        # Most retests cleared their nodes, so those that were never retested are likely healthy too.
        for each in judgement.suspects:
            if each.verdict != FAIL and 0 < (each.share or 0) < shares.LIMIT:
                judgement.checks.remove(each)
                judgement.add_missing(
                    TEST, "It was slow while others ran, and no retest settled it.", each.target.hosts
                )
    _recovered(judgement, recovered, crossings)
    sentence = f"With all nodes busy, pairs fell to {crowded:.0%} of the speed that they have with fewer."
    if crowded < _CROWDED:
        advice = "Check the uplinks. If the fabric is built so, test each switch's nodes by themselves."
        judgement.add_missing(TEST, f"{sentence} That is worse than 2:1. {advice}")
    elif crowded < shares.LIMIT:
        judgement.notes.append(f"{sentence} A fabric that is oversubscribed up to 2:1 does that by design.")
    if blame.between:
        share = statistics.median(pair.share for pair in blame.between)
        sentence = (
            f"The nodes form {len(blame.islands)} sets, as under separate switches, with {share:.0%} of the speed "
            f"between sets: {'; '.join(some(island) for island in blame.islands[:4])}."
        )
        if share >= _SECOND_SPEED:
            judgement.notes.append(sentence)
        else:
            judgement.add_missing(TEST, f"{sentence} Unless that is by design, check the uplinks.")
        lone = {host for pair in blame.between for host in pair.hosts} - blame.proven - blame.blamed_nodes
        reason = "It has the lower speed with every partner: it is slow, or the only node under its switch."
        for host in sorted(lone):
            judgement.add_missing(TEST, reason, (host,))


def _recovered(judgement: NetworkJudgement, runs: Sequence[Rated], crossings: Crossings) -> None:
    """A healthy retest clears only a fall that crowding or noise can explain."""
    worst = {place(run.measurement): run for run in sorted(runs, key=lambda run: -(run.share or 0))}
    times = Counter(host for hosts, run in worst.items() if run.clearly_slow for host in hosts)
    never_crowded = bool(crossings.shares) and crossings.crowded >= shares.LIMIT
    doubts: dict[Hosts, Rated] = {}
    cleared = []
    for hosts, run in sorted(worst.items(), key=lambda item: item[1].share or 0):
        most = max(times[host] for host in hosts)
        if run.clearly_slow and ((run.share or 0) < min(_CROWDED, crossings.crowded) or (never_crowded and most > 1)):
            doubts.setdefault(tuple(host for host in hosts if times[host] == most), run)
        else:
            cleared.append(" with ".join(hosts))
    for hosts, run in doubts.items():
        reason = f"In round {run.measurement.round}, on {' and '.join(run.measurement.hosts)}, {run}."
        advice = "A retest was healthy, but crowding does not explain that. Look for a flapping link or lost uplinks."
        judgement.add_missing(TEST, f"{reason} {SHARED if is_disturbed(run) else advice}", hosts)
    if cleared:
        judgement.notes.append(
            f"Slow at first but healthy when retested, so not blamed: {some(cleared)}. "
            "Groups that run at the same time can slow each other, as through an oversubscribed switch."
        )


def _slow_in_crossing(judgement: NetworkJudgement, blame: Blame, rated: Sequence[Rated], crossings: Crossings) -> None:
    """A crossing times a slow pair again by itself, so shared uplinks do not explain a node that stays slow there."""
    slow = {
        place(run.measurement)
        for run in rated
        if run.measurement.stage == "cross" and run.clearly_slow and not has_suspect(run, blame)
    }
    cleared = Counter(host for pair in slow if not blame.groups[pair].faults for host in pair)
    partners = Counter(itertools.chain.from_iterable(crossings.shares)) if cleared else cleared
    for host, times in sorted(cleared.items()):
        if 2 * times > partners[host]:
            reason = f"In the launch of all nodes it was slow with {times} of {count(partners[host], 'partner')}"
            judgement.add_missing(TEST, f"{reason}, though not when retested. Test again without it.", (host,))


def _larger_groups(judgement: NetworkJudgement, blame: Blame, rated: Sequence[Rated]) -> None:
    """Runs on more than two nodes, or on unnamed ones, can show a fault but not locate it."""
    pairs = [run for run in rated if len(run.measurement.hosts) == 2 and run.measurement.collective == "all_reduce"]
    pairs = [run for run in pairs if run.measurement.stage != "retest"]
    links = [set(each.target.hosts) for each in blame.suspects if each.target.kind == "link"]
    broken = {run.measurement.round for run in rated if run.measurement.stage == "all" and not run.finished}
    for run in rated:
        each, hosts = run.measurement, place(run.measurement)
        explained = has_suspect(run, blame) or any(link <= set(hosts) for link in links)
        if 0 < len(hosts) <= 2 or (explained and not run.wrong):
            continue
        where = f"On {count(len(hosts), 'node')} together" if each.stage == "all" else f"In {shares.source(each)}"
        sentence = f"{where}, {run}."
        crashed = each.outcome in ("hung", "failed") and (each.stage == "log" or len(broken) > 1)
        build = shares.build(each)
        alike = (p for p in pairs if not run.by_pcie and shares.build(p.measurement) == build)
        usual = max((p.reference.gb_s for p in alike if p.reference), default=0) if each.stage == "all" else 0
        large = each.largest_bytes > each.gpus * 2**20
        if run.wrong or crashed or (run.clearly_slow and each.stage == "log"):
            add_fault_of(judgement, run, sentence)
        elif run.slow or not run.finished:
            judgement.add_missing(TEST, sentence, hosts)
        elif each.stage == "all" and each.collective == "all_reduce" and large and (run.gb_s or 0) < _TOGETHER * usual:
            reason = f"Together, all_reduce gave {run.gb_s:.3g} GB/s, against {usual:.3g} for a pair."
            judgement.add_missing(TEST, f"{reason} Check the switches' uplinks.", hosts)
