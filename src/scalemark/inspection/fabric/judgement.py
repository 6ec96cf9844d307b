"""What the network's judge returns, and what its parts share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from scalemark.inspection.fabric.blame import TEST, Blame
from scalemark.inspection.fabric.shares import Hosts, Rated
from scalemark.inspection.judgement import Judgement
from scalemark.protocol.fabric import Measurement

SHARED = "Another process used a GPU, so that proves nothing. End it, and test again."


@dataclass
class NetworkJudgement(Judgement):
    hosts: list[str] = field(default_factory=list)
    measurements: Sequence[Measurement] = ()
    shares: dict[Hosts, float] = field(default_factory=dict)  # of the fleet's figure, for each node and pair compared
    healthy_rates: list[str] = field(default_factory=list)  # the notes that report a healthy rate

    @property
    def live(self) -> bool:
        """Whether scalemark launched any of the runs. Otherwise all come from logs."""
        return any(run.stage != "log" for run in self.measurements)

    @property
    def exclude(self) -> list[str]:
        """The suspect nodes, and one end of each suspect link: both, if either could be the cause."""
        nodes = {each.target.host for each in self.suspects if each.target.host}
        links = [each for each in self.suspects if each.target.kind == "link"]
        ends = [host for link in links for host in link.target.hosts]
        for link in links:
            if not link.located:
                nodes.update(link.target.hosts)
            elif nodes.isdisjoint(link.target.hosts):
                nodes.add(max(reversed(link.target.hosts), key=ends.count))
        return sorted(nodes)


def has_suspect(run: Rated, blame: Blame) -> bool:
    return not blame.blamed_nodes.isdisjoint(run.measurement.hosts)


def is_disturbed(run: Rated) -> bool:
    """Another process can slow a run, or take its memory. It cannot change its values."""
    return bool(run.measurement.shared) and not run.wrong


def add_fault_of(judgement: NetworkJudgement, run: Rated, sentence: str, advice: str = "") -> None:
    if is_disturbed(run):
        judgement.add_missing(TEST, f"{sentence} {SHARED}")
    else:
        judgement.add_fault(TEST, sentence + advice)
