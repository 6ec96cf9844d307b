"""One collective timed on some hosts, by our probes or by nccl-tests."""

from __future__ import annotations

from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, Literal, TypedDict

if TYPE_CHECKING:
    from typing import NotRequired

# As nccl-tests names them. We time the first six; the rest come only from logs.
Collective = Literal[
    "all_reduce", "all_gather", "reduce_scatter", "alltoall", "broadcast", "sendrecv",
    "reduce", "gather", "scatter", "hypercube", "alltoallv", "unknown",
]  # fmt: skip
# node: one node by itself. pair: while other pairs ran. retest: with few or no others. all: every node.
# cross: one pair of a crossing, which is stored in the links of an `all`.
Stage = Literal["node", "pair", "retest", "all", "cross", "log"]
# incomplete: a log that stops early, or a launch that the scheduler never granted.
Outcome = Literal["ok", "incomplete", "hung", "failed"]
# Why a log's Rank lines do not give the run's shape. unjoined: rank 0 appears twice, as in a build without MPI.
# shared_name: one device of one host appears twice, as when two machines have one name.
Doubt = Literal["unjoined", "shared_name"]


class Timing(TypedDict):
    bytes: int
    microseconds: float
    bus_gb_s: float
    correct: bool


class RdmaPort(TypedDict):
    name: str  # such as mlx5_0:1
    state: str  # such as ACTIVE
    rate_gbit: float | None
    link_layer: str | None
    errors: dict[str, int]  # each error counter that could be read
    virtual: NotRequired[bool]  # a virtual function of another port


class NodeLinks(TypedDict, total=False):
    """What one node's inventory says of its links."""

    ports: list[RdmaPort]  # as read before the test
    new_errors: dict[str, dict[str, int]]  # by port, the counters that rose during the test
    ethernet_gbit: float | None  # the interface that the ranks used, if not RDMA
    nvlink_gb_s: float | None  # one way, of the GPU with the most
    card: str  # its GPUs' name, since a run may join unlike nodes
    pcie_generation: int  # the latest that its GPUs and their slots allow
    pcie_width: int | None  # this and the next are its first GPU's
    max_pcie_width: int | None
    healthy: dict[str, float]  # what gpu.healthy says of its GPUs
    transports: list[str]
    used: list[str]  # the ports that NCCL's log shows in use, if it names them
    crossed: dict[str, float]  # by host, GB/s each way in a crossing, or 0 if it hung. A pair is under one of its ends.
    crowded_gb_s: float | None  # as in Crossed, under the first host


@dataclass(frozen=True)
class Measurement:
    origin: str  # the log's path, or the record's id
    collective: Collective
    hosts: tuple[str, ...]  # empty if a log does not name them
    gpus: int  # ranks in all; 0 if unknown
    sizes: list[Timing]
    outcome: Outcome = "ok"
    reason: str | None = None
    stage: Stage = "log"
    round: int = 0  # in a log, the cycle (-N)
    device: str | None = None
    stated_average: float | None = None  # a log's own closing figure
    wrong: int = 0  # values that arrived wrong
    silent: tuple[str, ...] = ()  # hosts whose ranks never started, or stopped answering
    shared: tuple[str, ...] = ()  # hosts on which another process used one of its GPUs
    links: dict[str, NodeLinks] = field(default_factory=dict)  # by host
    failed_on: tuple[str, ...] = ()  # hosts that printed a failure in a log; often the peers of the one at fault
    doubt: Doubt | None = None
    warning: str | None = None  # trouble that a log shows and its figures hide; not stored

    @property
    def largest_bytes(self) -> int:
        return max((size["bytes"] for size in self.sizes), default=0)

    @property
    def avg_busbw(self) -> float | None:
        if self.stated_average is not None or not self.sizes:
            return self.stated_average
        return fmean(size["bus_gb_s"] for size in self.sizes)

    @property
    def peak_busbw(self) -> float | None:
        return max((size["bus_gb_s"] for size in self.sizes), default=None)


def bus_factor(collective: Collective, ranks: int) -> float:
    """Bus bandwidth over size / time, as nccl-tests defines it. The size is that of the larger of input and output."""
    if collective == "all_reduce":
        return 2 * (ranks - 1) / ranks
    if collective in ("all_gather", "reduce_scatter", "alltoall", "alltoallv", "gather", "scatter"):
        return (ranks - 1) / ranks
    return 1
