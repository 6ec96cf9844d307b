"""From runs on single nodes and on pairs to the nodes and links that explain the bad ones."""

import heapq
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from scalemark.analysis.fault_table import Remedy
from scalemark.analysis.targets import Target
from scalemark.inspection.fabric.shares import LIMIT, Hosts, Rated, place
from scalemark.inspection.judgement import FAIL, INCONCLUSIVE, Suspect
from scalemark.protocol.verdicts import Verdict
from scalemark.terminal import count, some

TEST = "network"
_RETESTS = 2  # of a link or of a node alone, which have no other partners to corroborate them


def suspect(
    hosts: Hosts,
    evidence: Sequence[str],
    share: float,
    *,
    confirmed: bool,
    fails: bool,
    located: bool = True,
    remedy: Remedy | None = None,
    in_short: str = "",
) -> Suspect:
    """A node, or the link between two. share is of the fleet's bandwidth. in_short stands for all the evidence, and is
    by default its first sentence."""
    target = Target("node" if len(hosts) == 1 else "link", hosts)
    verdict: Verdict = FAIL if fails else INCONCLUSIVE
    message, short = " ".join(evidence), in_short or evidence[0]
    return Suspect(
        TEST, target, verdict, message, share, confirmed=confirmed, located=located, remedy=remedy, evidence=short
    )


@dataclass(frozen=True, eq=False)
class Group:
    """Everything that ran on one node alone, or on one set of nodes."""

    hosts: Hosts
    runs: list[Rated]

    @cached_property
    def faults(self) -> list[Rated]:
        """The bad runs that no other run has cleared. Nothing clears wrong values."""
        by_work = defaultdict(list)
        for run in self.runs:
            if run not in self.crossings:
                by_work[run.measurement.collective, run.measurement.gpus].append(run)
        faults = [run for run in self.runs if run.wrong]
        faults += [run for run in self.crossings if run.slow and not self._cleared_later(run)]
        for runs in by_work.values():
            deciding = [run for run in runs if run.measurement.stage == "retest"] or runs
            # Nobody chose one log as the retest of another.
            if self.from_logs or not any(run.finished and not run.slow for run in deciding):
                faults += [run for run in runs if run.slow and not run.wrong]
        return faults + [run for run in self.runs if not (run.finished or run in faults or self._finished_later(run))]

    @cached_property
    def crossings(self) -> list[Rated]:
        return [run for run in self.runs if run.measurement.stage == "cross"]

    def _cleared_later(self, crossing: Rated) -> bool:
        later = [run for run in self.runs if run.measurement.round > crossing.measurement.round]
        retests = [run for run in later if run.measurement.stage == "retest"]
        return bool(retests) and all(run.finished and run.reference and not run.slow for run in retests)

    def _finished_later(self, broken: Rated) -> bool:
        run = broken.measurement
        done = [each.measurement for each in self.runs if each.finished]
        if run.stage == "log":
            return any((each.collective, each.gpus) == (run.collective, run.gpus) for each in done)
        return any(each.round > run.round for each in done)

    @property
    def share(self) -> float:
        """The median of its faults' shares, or else its lowest share."""
        if self.faults:
            return statistics.median(0 if run.wrong else run.share or 0 for run in self.faults)
        return min((run.share for run in self.runs if run.share is not None and not run.slow), default=1)

    @property
    def retests(self) -> int:
        return len({run.measurement.round for run in self.runs if run.measurement.stage == "retest"})

    @property
    def from_logs(self) -> bool:
        return all(run.measurement.stage == "log" for run in self.runs)

    @property
    def wrong(self) -> bool:
        return any(run.wrong for run in self.faults)

    @property
    def clearly_bad(self) -> bool:
        """Whether noise, or a log that was cut short, cannot explain its faults."""
        if any(run.wrong or run.measurement.outcome in ("hung", "failed") for run in self.faults):
            return True
        slow = defaultdict(list)
        for run in self.faults:
            slow[run.measurement.collective].append(run.clearly_slow)
        return any(map(all, slow.values()))

    @property
    def worst(self) -> Rated:
        return min(self.faults, key=lambda run: (not run.wrong, run.share if run.slow else 0))

    def other(self, host: str) -> str:
        return self.hosts[1] if host == self.hosts[0] else self.hosts[0]


class Blame:
    """The suspects, what a retest could settle, and what is left unexplained."""

    def __init__(self, rated: Sequence[Rated]) -> None:
        self.suspects: list[Suspect] = []
        self.need_partner: list[str] = []  # to retest with a healthy node
        self.need_repeat: list[Hosts] = []  # to retest as they are
        self.unsettled: list[Group] = []  # bad, but within the noise, or with a log that stops early
        self.silent = _silent(rated)
        runs = defaultdict(list)
        for run in rated:
            # A run that lost one known host says nothing about the others.
            if place(run.measurement) and not _silent_hosts(run):
                runs[place(run.measurement)].append(run)
        self.groups = {hosts: Group(hosts, each) for hosts, each in runs.items()}
        self.pairs = [group for hosts, group in self.groups.items() if len(hosts) == 2]
        self._good: dict[str, list[Group]] = defaultdict(list)
        self._bad: dict[str, list[Group]] = defaultdict(list)
        self.islands, self.between = _islands(self.pairs)
        self.need_alone: Hosts | None = None  # a pair to retest before anything else, with nothing else running
        if self.between and not any(pair.from_logs or pair.retests for pair in self.between):
            self.need_alone = min(pair.hosts for pair in self.between)  # they may only have slowed each other
            self.islands, self.between = [], set()
        for pair in self.pairs:
            if pair not in self.between:
                for host in pair.hosts:
                    (self._bad if pair.faults else self._good)[host].append(pair)
        for host, bad in self._bad.items():
            # A crossing that did not show a node's fault says nothing in its favour.
            if any(pair.crossings and set(pair.crossings).isdisjoint(pair.faults) for pair in bad):
                self._good[host] = [pair for pair in self._good[host] if len(pair.crossings) < len(pair.runs)]
        self.proven = {host for host, good in self._good.items() if good}  # healthy with at least one partner
        self.blamed_nodes: set[str] = set()
        self.no_pair_works = len(self.pairs) > 2 and not self.proven and all(p.clearly_bad for p in self.pairs)
        self._blame_silent()
        self._blame_alone()  # first, since a node that is slow by itself explains its pairs
        self._blame_pairs()
        if not self.no_pair_works:
            self._blame_links()

    def _blame_silent(self) -> None:
        for host, rounds in self.silent.items():
            dead = rounds > 1
            evidence = f"It did not start, or stopped answering, in {count(rounds, 'round')}."
            self._add(suspect((host,), [evidence], 0, confirmed=dead, fails=dead, remedy="reboot" if dead else None))
            if not dead:
                self.need_repeat.append((host,))

    def _blame_pairs(self) -> None:
        """The node with the largest share of bad pairs first. Its pairs then no longer count against its partners."""
        queue = [(self._priority(host), host) for host in list(self._bad) if host not in self.blamed_nodes]
        heapq.heapify(queue)
        blamed = []
        while queue:
            priority, host = heapq.heappop(queue)
            if priority != self._priority(host):
                heapq.heappush(queue, (self._priority(host), host))
            elif self._explains(host):
                self.blamed_nodes.add(host)
                blamed.append(host)
        for host in blamed:
            self._blame_node(host)

    def _unexplained_pairs(self, host: str) -> list[Group]:
        return [pair for pair in self._bad[host] if pair.other(host) not in self.blamed_nodes]

    def _priority(self, host: str) -> tuple[float, int, int]:
        bad = self._unexplained_pairs(host)
        with_sound = sum(pair.other(host) in self.proven for pair in bad)
        return -len(bad) / max(1, len(bad) + len(self._good[host])), -with_sound, -len(bad)

    def _explains(self, host: str) -> bool:
        bad, good = self._unexplained_pairs(host), self._good[host]
        if len(bad) < 2 or not self.proven:
            return not good and any(pair.other(host) in self.proven and pair.clearly_bad for pair in bad)
        turned_bad = not self._sound_since(host, bad) and any(pair.retests for pair in bad)
        return len(bad) > len(good) or turned_bad

    def _sound_since(self, host: str, bad: Iterable[Group]) -> bool:
        """Whether it has run well since those pairs went bad. A node can fail halfway through the test."""
        first = min(0 if pair.from_logs else run.measurement.round for pair in bad for run in pair.faults)
        return any(run.measurement.round >= first for pair in self._good[host] for run in pair.runs)

    def _blame_node(self, host: str) -> None:
        bad = sorted(self._bad[host], key=lambda pair: pair.share)
        with_sound = [pair for pair in self._unexplained_pairs(host) if pair.other(host) in self.proven]
        retested = [pair for pair in with_sound if pair.retests]
        clear = 2 * sum(pair.clearly_bad for pair in bad) > len(bad)
        # With fewer than three partners to go by, one retest could be chance.
        enough = sum(pair.retests for pair in retested) >= (1 if len(bad) > 2 else _RETESTS)
        confirmed = enough and clear and len(bad) > 1 and any(pair.clearly_bad for pair in retested)
        if not confirmed and sum(pair.retests for pair in retested) <= _RETESTS:
            self.need_partner.append(host)
        typical = bad[len(bad) // 2]
        partners = count(len(bad) + len(self._good[host]), "partner")
        names = some([pair.other(host) for pair in bad])
        evidence = [f"It was slow or failed with {len(bad)} of {partners}: {names}."]
        if not retested or typical is not retested[0]:
            evidence.append(f"With {typical.other(host)}, {typical.worst}.")
        if retested:
            evidence.append(f"Retested with {retested[0].other(host)}, which is healthy, {retested[0].worst}.")
        fails = confirmed or (clear and typical.from_logs) or any(pair.wrong for pair in bad)
        if clear or not any(run.slow for pair in bad for run in pair.faults):
            short = f"It was slow or failed with {len(bad)} of {partners}: with {typical.other(host)}, {typical.worst}."
            blamed = suspect((host,), evidence, typical.share, confirmed=confirmed, fails=fails, in_short=short)
            self.suspects.append(replace(blamed, remedy="cable" if fails else None))
        else:
            self.unsettled += bad

    def _blame_alone(self) -> None:
        for hosts, group in self.groups.items():
            if len(hosts) == 1 and group.faults and hosts[0] not in self.blamed_nodes:
                self._blame_group(group, f"By itself, {group.worst}.", located=True)

    def _blame_links(self) -> None:
        for pair in self.pairs:
            if not pair.faults or pair in self.between or self.blamed_nodes & set(pair.hosts):
                continue
            unproven = [host for host in pair.hosts if not self._sound_since(host, [pair])]
            if unproven and self.proven:
                self.need_partner += unproven
            ends = "Either node could be the cause." if unproven else "Both nodes are healthy with other partners."
            self._blame_group(pair, f"Between them, {pair.worst}. {ends}", located=not unproven)

    def _blame_group(self, group: Group, evidence: str, located: bool) -> None:
        repeated = group.retests >= _RETESTS
        if not repeated and (located or not self.proven):
            self.need_repeat.append(group.hosts)
        if not group.clearly_bad:
            self.unsettled.append(group)
            return
        retests = [f"It was no better in {count(group.retests, 'retest')}."] if group.retests else []
        fails = repeated or group.from_logs or group.wrong
        sentences, confirmed = [evidence, *retests], repeated and located
        self._add(suspect(group.hosts, sentences, group.share, confirmed=confirmed, fails=fails, located=located))

    def _add(self, blamed: Suspect) -> None:
        self.suspects.append(blamed)
        if blamed.target.host:
            self.blamed_nodes.add(blamed.target.host)


def _silent_hosts(run: Rated) -> Hosts:
    """If several hosts were all silent, the launch failed as a whole, and that singles out none."""
    silent, hosts = run.measurement.silent, run.measurement.hosts
    return silent if len(hosts) == 1 or len(silent) < len(hosts) else ()


def _silent(rated: Sequence[Rated]) -> dict[str, int]:
    """For each host that has not answered since, the number of rounds in which it was silent."""
    answered: dict[str, int] = {}
    rounds = defaultdict(set)
    for run in rated:
        for host in _silent_hosts(run):
            rounds[host].add(run.measurement.round)
        for host in run.measurement.hosts if run.finished else ():
            answered[host] = max(answered.get(host, -1), run.measurement.round)
    since = {host: sum(number >= answered.get(host, -1) for number in each) for host, each in rounds.items()}
    return {host: number for host, number in since.items() if number}


def connected(pairs: Iterable[Group]) -> list[Hosts]:
    """The sets of nodes that these pairs join."""
    joined: dict[str, set[str]] = {}
    for pair in pairs:
        small, large = sorted((joined.setdefault(host, {host}) for host in pair.hosts), key=len)
        if small is not large:
            large |= small
            joined.update(dict.fromkeys(small, large))
    return sorted(tuple(sorted(hosts)) for hosts in {id(each): each for each in joined.values()}.values())


def _islands(pairs: Sequence[Group]) -> tuple[list[Hosts], set[Group]]:
    """Sets of nodes that are fast within and share one lower speed between, as under several switches.

    Also returns the pairs at that lower speed."""
    islands = connected(pair for pair in pairs if not pair.faults)
    number = {host: index for index, hosts in enumerate(islands) for host in hosts}
    across = [
        pair
        for pair in pairs
        if number.get(pair.hosts[0], -1) != number.get(pair.hosts[1], -2)
        and all(run.finished and not run.wrong for run in pair.faults)
    ]
    joining = [pair for pair in across if all(host in number for host in pair.hosts)]
    if len(joining) < 4:
        return [], set()
    usual = statistics.median(pair.share for pair in joining)
    # A node may be the only one under its switch. Where it can be retested, that decides.
    candidates = across if joining[0].from_logs else joining
    return islands, {pair for pair in candidates if pair.share >= LIMIT * usual}
