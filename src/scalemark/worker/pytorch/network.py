"""The network's microbenchmark: a crossing and collectives, beside the state of each node's links."""

from __future__ import annotations

import math
import os
import time
from typing import cast

import torch
import torch.distributed as dist

from scalemark.files import write_json
from scalemark.protocol import crossing
from scalemark.protocol.crossing import FabricRequest, NetworkOutput, Pair
from scalemark.protocol.microbenchmarks import PARTIAL, MicrobenchmarkRequest
from scalemark.system import host, links, nccl_log, nvml
from scalemark.worker.loop import Progress
from scalemark.worker.pytorch import collectives
from scalemark.worker.pytorch.phases import TorchWorkload

_BYTES, _BYTES_ON_CPU = 2**28, 2**22  # that a rank sends in one call of a crossing
_SECONDS = 0.05  # the least that a healthy pair is timed for
_MOST_CALLS = 1000
# For each peer of a crossing. In a large launch NCCL gives a peer one, which carries 14 to 18 GB/s on any link.
_CHANNELS = 8


def prepare(request: MicrobenchmarkRequest) -> None:
    """Call before NCCL starts."""
    nccl_log.enable()
    if "crossing_seconds" in request:  # a fabric test. The trays of a GB200 rack would use no NIC.
        os.environ["NCCL_MNNVL_ENABLE"] = "0"
    if request.get("crossing_seconds") and set(request["collectives"]).isdisjoint(crossing.POINT_TO_POINT):
        os.environ.setdefault("NCCL_NCHANNELS_PER_NET_PEER", str(_CHANNELS))


def measure(rank: TorchWorkload, request: MicrobenchmarkRequest, progress: Progress) -> NetworkOutput:
    job, gpu = rank.job, rank.gpu()
    output: NetworkOutput = {"collectives": {}}
    if job.local_rank == 0:
        output["links"] = {"ports": links.rdma_ports()}

    def save() -> None:
        log = nccl_log.read()
        output["transports"] = ["gloo"] if job.spec.on_cpu else nccl_log.transports(log)
        output["ports"] = nccl_log.ports(log)
        if node := output.get("links"):
            node["new_errors"] = links.new_errors(node["ports"], links.rdma_ports())
            gloo = os.environ.get("GLOO_SOCKET_IFNAME", "").split(",")
            used = gloo if job.spec.on_cpu else nccl_log.socket_interfaces(log)
            node["ethernet_gbit"] = links.ethernet_gbit(used) if job.spec.nodes > 1 else None
        if job.scratch:
            write_json(job.scratch / PARTIAL.format(job.rank), output, durable=False)

    save()  # save the port states now, since the first collective hangs on a dead link
    gpus = rank.gather((host.name(), gpu["uuid"] if gpu else None))
    if "links" in output:
        output["links"]["nvlink_gb_s"] = nvml.nvlink_gb_s([uuid for node, uuid in gpus if node == host.name()])
    if request.get("crossing_seconds"):  # first, since only a crossing shows which link hangs
        crossed = crossing.cross(job.spec.nodes, _Exchange(rank, cast(FabricRequest, request), progress))
        if job.rank == 0:
            output["crossed"] = crossed
        save()
    for name in request["collectives"]:
        output["collectives"][name] = collectives.sweep(rank, name, request, progress)
        save()
    return output


class _Exchange:
    """Each rank swaps a buffer with the rank in its own place on the other node, so every NIC is busy both ways.

    It branches only on values that all ranks share."""

    def __init__(self, rank: TorchWorkload, request: FabricRequest, progress: Progress) -> None:
        size = _BYTES_ON_CPU if rank.job.spec.on_cpu else _BYTES
        size = min(size, request["max_bytes"] or size, min(rank.gather(rank.device.free_memory(rank.job))) // 4)
        self._sent, self._received = (torch.zeros(max(1, size // 4), device=rank.device.torch) for _ in range(2))
        self._rank, self._progress, self._calls = rank, progress, 0
        self._deadline, self._late = time.monotonic() + request["crossing_seconds"], False

    def __call__(self, pairs: list[Pair]) -> list[float] | None:
        if self._late:
            return None
        self._seconds(pairs, 1)  # the first call connects
        if not self._calls:
            self._calls = min(_MOST_CALLS, math.ceil(_SECONDS / min(self._seconds(pairs, 1))))
        sent = 4 * self._sent.numel() * self._calls * self._rank.job.spec.per_node
        return [sent / seconds / 1e9 for seconds in self._seconds(pairs, self._calls)]

    def _swap(self, peer: int) -> None:
        """gloo sometimes sends the two ways in turn, which halves the rate. So CPU ranks always do."""
        if not self._rank.job.spec.on_cpu:
            collectives.swap(self._sent, peer, self._received, peer)
            return
        for sends in (self._rank.job.rank < peer, self._rank.job.rank > peer):
            (dist.send if sends else dist.recv)(self._sent if sends else self._received, peer)

    def _seconds(self, pairs: list[Pair], calls: int) -> list[float]:
        """How long each pair's slowest rank took."""
        rank, job, progress = self._rank, self._rank.job, self._progress
        node, place = divmod(job.rank, job.spec.per_node)
        shared = [0.0] * len(pairs)
        for index, pair in enumerate(pairs):
            if node in pair:
                other = sum(pair) - node
                peer = other * job.spec.per_node + place
                progress.step, progress.stage = other, crossing.EXCHANGING
                began = time.perf_counter()
                for _ in range(calls):
                    self._swap(peer)
                rank.device.synchronize()
                shared[index] = (time.perf_counter() - began) / (2 if job.spec.on_cpu else 1)
        progress.stage, progress.step = "waiting for other pairs", 0
        slowest = torch.tensor([*shared, float(time.monotonic() > self._deadline)], device=rank.device.torch)
        dist.all_reduce(slowest, dist.ReduceOp.MAX)
        *seconds, late = slowest.tolist()
        self._late = bool(late)
        return seconds
