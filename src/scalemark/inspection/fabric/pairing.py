"""Which nodes `scalemark fabric` tests together next."""

import itertools
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from scalemark.inspection.fabric import shares
from scalemark.inspection.fabric.blame import Blame, Hosts
from scalemark.protocol.fabric import Measurement, Stage

MAX_RETEST_ROUNDS = 16
_DEFAULT_ROUNDS = 3
_SMALL_CLUSTER = 6  # nodes. Every pair of them takes five rounds.
_NODES_PER_RETEST = 16  # a larger fleet runs several retests at once, too few to congest it
_NODES_PER_FEW = 64  # one suspect in this many nodes is few


@dataclass(frozen=True)
class Round:
    stage: Stage
    groups: list[Hosts]  # disjoint, to run at the same time. A retest may be of one node.
    number: int  # from 1. Each Measurement of this round must carry it, and the stage.


def pair_rounds(nodes: int, every_pair: bool = False, rounds: int | None = None) -> int:
    """How many rounds of pairs run. An odd number of nodes needs one more, since a node sits out each round."""
    complete = 0 if nodes < 2 else nodes - 1 + nodes % 2
    if every_pair or (rounds is None and nodes <= _SMALL_CLUSTER):
        return complete
    return min(complete, rounds or _DEFAULT_ROUNDS)


def pairs(hosts: Sequence[str], index: int) -> list[Hosts]:
    """One round of a round-robin tournament, by the circle method."""
    circle = len(hosts) - 1 + len(hosts) % 2
    seats = [((index + step) % circle, (index - step) % circle) for step in range(1, circle // 2 + 1)]
    if circle < len(hosts):
        seats.append((index, circle))
    return [(hosts[one], hosts[other]) for one, other in seats]


def next_round(
    hosts: Sequence[str], measurements: Sequence[Measurement], every_pair: bool = False, rounds: int | None = None
) -> Round | None:
    """Each node alone, then pairs, then retests, then all healthy nodes. None when the test is over.

    Every group of every earlier round must have a Measurement, even if it hung or never started."""
    number = 1 + max((run.round for run in measurements), default=0)
    if not measurements:
        return Round("node", [(host,) for host in hosts], number)
    if refused(measurements):
        return None
    done = Counter(stage for stage, _ in {(run.stage, run.round) for run in measurements})
    absent = Counter(host for host, _ in {(h, r.round) for r in measurements if r.stage == "node" for h in r.silent})
    if absent and done == {"node": 1}:
        return Round("node", [(host,) for host in hosts if host in absent], number)

    present = [host for host in hosts if absent[host] < 2]
    rated = shares.rate(measurements)
    blame = Blame(rated)
    dead = {host for host, silences in blame.silent.items() if silences > 1}
    # Shuffled, or the nodes of one rack might never meet.
    seats = random.Random(0).sample(present, len(present))
    order = {host: index for index, host in enumerate(hosts)}
    tested = {frozenset(run.hosts) for run in measurements if run.stage == "pair"}
    for index in range(pair_rounds(len(present), every_pair, rounds)):
        groups = [tuple(sorted(pair, key=order.__getitem__)) for pair in pairs(seats, index) if dead.isdisjoint(pair)]
        if groups and not any(frozenset(pair) in tested for pair in groups):
            return Round("pair", groups, number)

    # Many slow pairs may be those that cross between switches. Neighbours show whether they are.
    if 4 * sum(bool(pair.faults) for pair in blame.pairs) > len(blame.pairs):
        for start in (0, 1):
            neighbours = list(itertools.pairwise(present))[start::2]
            groups = [pair for pair in neighbours if dead.isdisjoint(pair) and frozenset(pair) not in tested]
            if groups and not done["retest"]:
                return Round("pair", groups, number)

    if done["retest"] < MAX_RETEST_ROUNDS and (groups := _retests(present, blame, _room(present, blame, rated))):
        return Round("retest", groups, number)

    avoided = blame.blamed_nodes | {suspect.target.hosts[-1] for suspect in blame.suspects}
    healthy = tuple(host for host in present if host not in avoided)
    broke = any(run.outcome != "ok" for run in measurements if run.stage == "all")
    if len(healthy) > 2 and not blame.no_pair_works and done["all"] < (2 if broke else 1):
        return Round("all", [healthy], number)
    return None


def refused(measurements: Sequence[Measurement]) -> list[Measurement]:
    """The launches lost to a launcher that has stopped working: in the last round, no node of several groups started.

    That is no evidence against any node. Retests do not count, since they are expected to fail."""
    number = max((run.round for run in measurements), default=0)
    last = [run for run in measurements if run.round == number]
    several = len({run.hosts for run in last}) > 1 and (number == 1 or last[0].stage == "pair")
    if not several or any(len(run.silent) < len(run.hosts) or run.stage == "log" for run in last):
        return []
    # The launcher may have stopped partway through the round before.
    return [run for run in measurements if run.round >= number - 1 and len(run.silent) == len(run.hosts)]


def _room(hosts: Sequence[str], blame: Blame, rated: Sequence[shares.Rated]) -> int:
    """How many retests may share a round. Many suspects may be congestion: then one, until one is slow alone."""
    retests = [run for run in rated if run.measurement.stage == "retest"]
    few = len(blame.need_partner) + len(blame.need_repeat) <= len(hosts) // _NODES_PER_FEW
    real = bool(retests) and 2 * sum(run.slow or not run.finished for run in retests) >= len(retests)
    return max(1, len(hosts) // _NODES_PER_RETEST) if few or real else 1


def _retests(hosts: Sequence[str], blame: Blame, room: int) -> list[Hosts]:
    if blame.need_alone:
        return [blame.need_alone]
    healthy = [host for host in hosts if host in blame.proven and host not in blame.blamed_nodes]
    # A node whose partners were all bad has shown nothing yet.
    untried = [host for host in hosts if host not in blame.proven and host not in blame.blamed_nodes]
    groups: list[Hosts] = []
    busy: set[str] = set()

    order = {host: index for index, host in enumerate(hosts)}

    def cost(host: str, partner: str) -> tuple[int, int]:
        """A new partner is best: the nearest, which likely shares its switch.

        Otherwise, retest a suspect node in a pair that was bad, and a bad link's node in a pair that was good."""
        pair = blame.groups.get((min(host, partner), max(host, partner)))
        if pair is None:
            return 0, abs(order[host] - order[partner])
        preferred = bool(pair.faults) if host in blame.blamed_nodes else not pair.faults
        return (1 if preferred else 2), pair.retests

    for host in dict.fromkeys([*blame.need_partner, *untried]):
        if host in busy or len(groups) == room:
            continue
        if free := [partner for partner in healthy if partner != host and partner not in busy]:
            groups.append((host, min(free, key=lambda partner: cost(host, partner))))
            busy.update(groups[-1])
    for group in blame.need_repeat:
        if busy.isdisjoint(group) and len(groups) < room:
            groups.append(group)
            busy.update(group)
    return groups
