"""What a check can say of the network between its nodes."""

from collections.abc import Sequence

from scalemark.analysis import grouping
from scalemark.config.group_schema import Thresholds
from scalemark.inspection.fabric import ports
from scalemark.inspection.judgement import Judgement
from scalemark.protocol.result import Result
from scalemark.store.measurements import measurement_of


def judge(records: Sequence[Result], judgement: Judgement) -> None:
    """Only a collective between nodes reads their ports, and only `fabric` tries every link."""
    if len({host for record in records for host in grouping.hosts(record)}) < 2:
        return
    across = [record for record in records if len(grouping.hosts(record)) > 1]
    if measured := list(filter(None, map(measurement_of, across))):
        limits = (health["limits"]["link_errors"] for record in across if (health := record.system.get("health")))
        own = Judgement()  # ports.judge would add its evidence to any other check of the host
        # The row's rate decides whether a node has enough ports, so no node is another's like.
        nodes = {host: node | {"card": host} for host, node in ports.inventory(measured).items()}
        ports.judge(own, nodes, next(limits, Thresholds().link_errors), None, 0)
        judgement.checks += own.checks
        judgement.notes += own.notes
        unchecked = "each link between two nodes"
    elif across:
        unchecked = "the network's links, ports and transport, and that its data arrives unchanged"
    else:
        unchecked = "the network between the nodes"
    judgement.not_checked.append(f"{unchecked}, which `scalemark fabric` tests.")
