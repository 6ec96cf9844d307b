"""A simulated network, tested round by round as `scalemark fabric` would."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from scalemark.inspection import collectives
from scalemark.inspection.fabric import pairing
from scalemark.inspection.fabric.capacity import Links
from scalemark.inspection.fabric.judge import judge
from scalemark.inspection.fabric.judgement import NetworkJudgement
from scalemark.protocol import crossing
from scalemark.protocol.fabric import Measurement, NodeLinks, RdmaPort, Timing


def timings(gb_s: float, size: int = 2**33) -> list[Timing]:
    return [Timing(bytes=size, microseconds=size / gb_s / 1e3, bus_gb_s=gb_s, correct=True)]


def node(ports=8, gbit=100, transport="NET/IB/GDRDMA", unused=(), **more) -> NodeLinks:
    """With eight ports for training, of which some may be down, and any others that NCCL leaves alone."""
    own = [port(f"mlx5_{n}:1", gbit, "ACTIVE" if n < ports else "DOWN") for n in range(8)]
    used = [each["name"] for each in own[:ports]]
    return {"ports": [*own, *unused], "nvlink_gb_s": 450, "transports": [transport], "used": used, **more}


def port(name, gbit, state="ACTIVE", link_layer="InfiniBand", **more) -> RdmaPort:
    return {"name": name, "state": state, "rate_gbit": gbit, "link_layer": link_layer, "errors": {}, **more}


@dataclass
class Network:
    """Nodes n0, n1 and so on. A speed is a share of a sound pair's 100 GB/s, and 0 hangs."""

    size: int
    nodes: dict[str, float] = field(default_factory=dict)
    links: dict[tuple[str, str], float] = field(default_factory=dict)
    dead: Collection[str] = ()
    dies_in_round: int = 0
    names_the_dead: bool = True  # or else a launch with a dead node is silent as a whole
    launcher_stops_in_round: int | None = None
    ungranted: Collection[str] = ()  # the scheduler starts no pair that has one of these
    crowded: Collection[str] = ()  # at half speed whenever another pair runs
    rack: int = 0  # nodes in each, if any
    across_racks: float = 1  # even for one pair alone
    oversubscribed: float = 1  # 2 for a 2:1 fabric, whose uplinks carry half of what a rack's nodes can send
    nvlink: dict[str, float] = field(default_factory=dict)  # a node's share of 400 GB/s by itself
    noise: float = 0.02
    usual: NodeLinks = field(default_factory=node)
    inventory: dict[str, NodeLinks] = field(default_factory=dict)  # of the nodes that differ from the usual
    device: str | None = None
    crossing_speed: float = 1  # the most that NCCL gives a pair within a large launch
    crossing_steps: float = math.inf  # before its time is up
    seed: int = 0
    measurements: list[Measurement] = field(default_factory=list)

    @property
    def hosts(self) -> list[str]:
        return [f"n{index}" for index in range(self.size)]

    @property
    def rounds(self) -> int:
        return self.measurements[-1].round

    def test(self, every_pair: bool = False, links: Links | None = None) -> NetworkJudgement:
        self._rng, hosts = random.Random(self.seed), self.hosts
        self._racks = {host: index // (self.rack or self.size) for index, host in enumerate(hosts)}
        while step := pairing.next_round(hosts, self.measurements, every_pair):
            used = [host for group in step.groups for host in group]
            assert len(used) == len(set(used))
            speeds = self._speeds(step.groups)
            self.measurements += [self._run(group, step, speeds[index]) for index, group in enumerate(step.groups)]
        return judge(self.measurements, hosts, links)

    def _speeds(self, groups: Sequence[tuple[str, ...]]) -> list[float]:
        """Of groups that run at the same time."""
        spanning = [group for group in groups if len({self._racks[host] for host in group}) > 1]
        senders = Counter(self._racks[host] for group in spanning for host in group)
        speeds = []
        for group in groups:
            racks = {self._racks[host] for host in group}
            speed = min(self.nodes.get(host, 1) for host in group)
            if len(racks) > 1:
                uplinks = self.rack / self.oversubscribed / max(senders[rack] for rack in racks)
                speed = min(speed, self.across_racks, uplinks)
            for link, own in self.links.items():
                if set(link) <= set(group):  # in an all-to-all, it carries only one of each end's many messages
                    speed = min(speed, own and (len(group) - 1) / (len(group) - 2 + 1 / own))
            if len(groups) > 1 and any(host in self.crowded for host in group):
                speed /= 2
            speeds.append(speed if len(group) > 1 else 4 * self.nvlink.get(group[0], 1))
        return speeds

    def _gb_s(self, speed: float) -> float:
        return 100 * speed * self._rng.lognormvariate(0, self.noise)

    def _run(self, group: tuple[str, ...], step: pairing.Round, speed: float) -> Measurement:
        silent = tuple(host for host in group if host in self.dead and step.number >= self.dies_in_round)
        if step.number >= (self.launcher_stops_in_round or math.inf):
            silent = group
        if step.stage == "pair" and any(host in self.ungranted for host in group):
            return Measurement("", "all_reduce", group, 16, [], "incomplete", stage=step.stage, round=step.number)
        hung = bool(silent) or not speed
        links = {host: self.inventory.get(host, self.usual).copy() for host in group}
        if step.cross and not silent:
            self._cross(group, links)
        return Measurement(
            f"round {step.number}",
            "all_reduce",
            group,
            8 * len(group),
            [] if hung else timings(self._gb_s(speed)),
            "hung" if hung else "ok",
            stage=step.stage,
            round=step.number,
            device=self.device,
            silent=group if silent and not self.names_the_dead else silent,
            links=links,
        )

    def _cross(self, group: tuple[str, ...], links: dict[str, NodeLinks]) -> None:
        steps, stuck = itertools.count(), []

        def exchange(pairs):
            if stuck or next(steps) >= self.crossing_steps:
                return None
            speeds = self._speeds([(group[one], group[other]) for one, other in pairs])
            stuck.extend(pair for pair, speed in zip(pairs, speeds, strict=True) if not speed)
            return [self._gb_s(min(speed, self.crossing_speed)) for speed in speeds]

        crossed = crossing.cross(len(group), exchange)
        collectives.add_crossing(links, group, None if stuck else crossed, stuck)


def log(
    hosts, gb_s, program="all_reduce_perf", per_node=8, wrong=0, sizes=(2**31, 2**32, 2**33), finished=True, card="H100"
):
    """An all-reduce, as nccl-tests 2.17 prints it."""
    ranks = [host for host in hosts for _ in range(per_node)]
    lines = [f"# Collective test starting: {program}"] if program else []
    lines += ["# nThread 1 nGpus 1 minBytes 8 maxBytes 8589934592 step: 2(factor) warmup iters: 5", "# Using devices"]
    for rank, host in enumerate(ranks):
        lines.append(f"#  Rank {rank:2} Group  0 Pid  12345 on {host} device  {rank % per_node} [0x1b] NVIDIA {card}")
    lines.append("#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong")
    algbw = gb_s * len(ranks) / (2 * len(ranks) - 2)
    for size in sizes:
        half = f"  {size / algbw / 1e3:7.1f}  {algbw:6.2f}  {gb_s:6.2f}  {wrong:6g}"
        lines.append(f"{size:12}  {size // 4:12}     float     sum      -1{half}{half}")
    if finished:
        lines += ["# Out of bounds values : 0 OK", f"# Avg bus bandwidth    : {gb_s:g} "]
    return "\n".join(lines) + "\n"
