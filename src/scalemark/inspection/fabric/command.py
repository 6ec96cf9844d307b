"""`scalemark fabric`'s flags, and what it prints."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from scalemark.inspection import out_folder, output, proof, skeleton
from scalemark.inspection.fabric import logs, pairing
from scalemark.inspection.fabric.blame import TEST
from scalemark.inspection.fabric.capacity import Links
from scalemark.inspection.fabric.judge import judge
from scalemark.inspection.fabric.judgement import NetworkJudgement
from scalemark.inspection.fabric.plan import FabricPlan, Schedule, in_order
from scalemark.inspection.judgement import CPU_RANKS
from scalemark.inspection.stored import Stored
from scalemark.protocol.fabric import Collective, Measurement
from scalemark.protocol.result import Result
from scalemark.terminal import count, some

if TYPE_CHECKING:
    from scalemark.analysis.report.document import Section

_OF_A_RUN = (
    "origin",
    "collective",
    "hosts",
    "gpus",
    "avg_busbw",
    "peak_busbw",
    "stage",
    "round",
    "outcome",
    "wrong",
    "failed_on",
)


@dataclass(frozen=True)
class FabricCommand(skeleton.Inspection[NetworkJudgement]):
    command, title, noun = "fabric", "Fabric", "fabric test"
    after_a_stop = "repeat the command for a full test"
    judged_when_stopped = True

    schedule: Schedule = dataclasses.field(default_factory=Schedule)
    links: Links | None = None

    def plan(self) -> FabricPlan:
        return FabricPlan(self.options, self.schedule, {"links": self.links and dataclasses.asdict(self.links)})

    def can_judge(self, record: Result) -> bool:
        return record.kind == "fabric"

    def proves(self, stored: Stored) -> proof.Tests:
        return proof.Tests(of_nodes=(TEST,))

    def judge(self, stored: Stored) -> NetworkJudgement:
        records = list(filter(self.can_judge, stored.records))
        runs, planned = in_order(records), records[0].requested
        hosts, nodes = sorted({host for run in runs for host in run.hosts}), planned["fabric.nodes"]
        links = self.links or (Links(**stored.options["links"]) if stored.options.get("links") else None)
        unfinished = f"The test of {count(nodes, 'node')} was not finished. Run it again."
        missing = [] if _is_finished(records, runs, hosts) else [unfinished]
        judgement = judge(runs, hosts, links, missing, planned.get("fabric.link_errors"))
        if records[0].spec.get("gpu") == "cpu":
            judgement.scope.append(CPU_RANKS)
        if nodes == 1:
            judgement.not_checked.append("the network, since only one node was tested.")
        return judgement

    def judge_logs(self, paths: Sequence[Path], collective: Collective | None) -> int:
        """Returns the exit status. Neither the logs nor their verdict are stored."""
        out_folder.prepare(self.options.out)
        read = logs.read(paths, collective)
        judgement = judge(read.measurements, links=self.links, missing=read.unreadable)
        if read.unrelated:
            judgement.notes.append(
                f"Skipped {count(len(read.unrelated), 'file')} with no test: {some(read.unrelated)}."
            )
        return skeleton.show(self, judgement, None)

    def next_steps(self, judgement: NetworkJudgement) -> list[str]:
        return [output.exclude_advice(judgement.exclude)] if judgement.exclude else []

    def json_keys(self, judgement: NetworkJudgement) -> dict[str, object]:
        return {
            "suspects": [
                {"kind": each.target.kind, "hosts": each.target.hosts, "confirmed": each.confirmed, "share": each.share}
                | {"evidence": [each.message]}
                for each in judgement.suspects
            ],
            "exclude": judgement.exclude,
            "faults": [fault.message for fault in judgement.faults],
            "missing": [{"hosts": each.target.hosts, "reason": each.message} for each in judgement.missing],
            "measurements": [{key: getattr(run, key) for key in _OF_A_RUN} for run in judgement.measurements],
        }

    def sections(self, judgement: NetworkJudgement) -> list["Section"]:
        from scalemark.inspection.fabric import page

        return page.sections(judgement)


def _is_finished(records: list[Result], runs: list[Measurement], hosts: list[str]) -> bool:
    planned, stored = records[0].requested, Counter(run.round for run in runs)
    in_round = {
        record.probe["round"]: record.requested["fabric.records_in_round"] for record in records if record.probe
    }
    whole = stored == in_round and len(stored) == max(stored)
    return whole and not pairing.next_round(hosts, runs, planned["fabric.every_pair"], planned["fabric.rounds"])
