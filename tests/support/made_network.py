"""A simulated network, tested round by round as `scalemark fabric` would."""

import math
import random
from collections.abc import Collection
from dataclasses import dataclass, field

from scalemark.inspection.fabric import pairing
from scalemark.inspection.fabric.judge import NetworkJudgement, judge
from scalemark.protocol.fabric import Measurement, NodeLinks, Timing


def timings(gb_s: float, size: int = 2**33) -> list[Timing]:
    return [Timing(bytes=size, microseconds=size / gb_s / 1e3, bus_gb_s=gb_s, correct=True)]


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
    crowded: Collection[str] = ()  # at half speed whenever another pair runs
    rack: int = 0  # nodes in each, if any
    across_racks: float = 1
    noise: float = 0.02
    inventory: dict[str, NodeLinks] = field(default_factory=dict)
    seed: int = 0
    measurements: list[Measurement] = field(default_factory=list)

    @property
    def hosts(self) -> list[str]:
        return [f"n{index}" for index in range(self.size)]

    @property
    def rounds(self) -> int:
        return self.measurements[-1].round

    def test(self, every_pair: bool = False) -> NetworkJudgement:
        rng, hosts = random.Random(self.seed), self.hosts
        while step := pairing.next_round(hosts, self.measurements, every_pair):
            used = [host for group in step.groups for host in group]
            assert len(used) == len(set(used))
            self.measurements += [self._run(group, step, rng) for group in step.groups]
        return judge(self.measurements, hosts, every_pair)

    def _run(self, group: tuple[str, ...], step: pairing.Round, rng: random.Random) -> Measurement:
        speed = 4.0
        if len(group) > 1:
            links = [speed for link, speed in self.links.items() if set(link) <= set(group)]
            speed = min([self.nodes.get(host, 1) for host in group] + links)
            if self.rack and len({int(host[1:]) // self.rack for host in group}) > 1:
                speed *= self.across_racks
            if len(step.groups) > 1 and any(host in self.crowded for host in group):
                speed /= 2
        silent = tuple(host for host in group if host in self.dead and step.number >= self.dies_in_round)
        if step.number >= (self.launcher_stops_in_round or math.inf):
            silent = group
        hung = bool(silent) or not speed
        return Measurement(
            f"round {step.number}",
            "all_reduce",
            group,
            8 * len(group),
            [] if hung else timings(100 * speed * rng.lognormvariate(0, self.noise)),
            "hung" if hung else "ok",
            stage=step.stage,
            round=step.number,
            silent=group if silent and not self.names_the_dead else silent,
            links={host: self.inventory[host] for host in group if host in self.inventory},
        )


def log(hosts, gb_s, program="all_reduce_perf", per_node=8, wrong=0, sizes=(2**31, 2**32, 2**33), finished=True):
    """An all-reduce, as nccl-tests 2.17 prints it."""
    ranks = [host for host in hosts for _ in range(per_node)]
    lines = [f"# Collective test starting: {program}"] if program else []
    lines += ["# nThread 1 nGpus 1 minBytes 8 maxBytes 8589934592 step: 2(factor) warmup iters: 5", "# Using devices"]
    for rank, host in enumerate(ranks):
        lines.append(f"#  Rank {rank:2} Group  0 Pid  12345 on {host} device  {rank % per_node} [0x1b] NVIDIA H100")
    lines.append("#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong")
    algbw = gb_s * len(ranks) / (2 * len(ranks) - 2)
    for size in sizes:
        half = f"  {size / algbw / 1e3:7.1f}  {algbw:6.2f}  {gb_s:6.2f}  {wrong:6g}"
        lines.append(f"{size:12}  {size // 4:12}     float     sum      -1{half}{half}")
    if finished:
        lines += ["# Out of bounds values : 0 OK", f"# Avg bus bandwidth    : {gb_s:g} "]
    return "\n".join(lines) + "\n"
