"""What `scalemark accept` concludes, which its document shows."""

from dataclasses import dataclass, field
from typing import Final, Literal, get_args

from scalemark.inspection.judgement import Judgement
from scalemark.inspection.order import Line
from scalemark.protocol.machine import NodeInventory

Test = Literal["health", "probes", "training", "network", "soak"]
TESTS: tuple[Test, ...] = get_args(Test)
Cell = Literal["pass", "fail", "inconclusive", "not tested"]
NOT_TESTED: Final = "not tested"


@dataclass(frozen=True)
class Visit:
    """One use of the command. After a repair there is another."""

    sweep: str
    started: str | None  # in UTC, as records have it
    ended: str | None
    hosts: list[str]  # as the launcher names them
    verdict: str | None = None  # None for the visit that is being judged


@dataclass(frozen=True)
class PartJudgement:
    """One inspection's own judgement, whose checks keep their own names for their tests."""

    name: str  # such as "Network" or "Training: resnet50"
    visit: int  # its index in Accepted.visits
    judgement: Judgement


@dataclass
class AcceptJudgement(Judgement):
    """Each check's `test` is one of TESTS, and its `subtest` is the part's own name for it."""

    title: str | None = None  # the user's own text
    contract: str | None = None  # the file's name
    grid: dict[str, dict[Test, Cell]] = field(default_factory=dict)  # by host, in the job's order
    order: list[Line] = field(default_factory=list)
    inventories: dict[str, NodeInventory] = field(default_factory=dict)  # by host. A dead node has none.
    incomplete: list[str] = field(default_factory=list)  # the nodes that were left out because they lack GPUs
    visits: list[Visit] = field(default_factory=list)  # the oldest first
    parts: list[PartJudgement] = field(default_factory=list)
