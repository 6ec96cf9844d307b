"""An acceptance in words, for the terminal, --json and the document."""

import re
from collections import Counter
from pathlib import Path

from scalemark import terminal
from scalemark.inspection import output
from scalemark.inspection.accept import grid
from scalemark.inspection.accept.actions import Action, actions, identities, to_exclude, to_replace
from scalemark.inspection.accept.judgement import TESTS, AcceptJudgement
from scalemark.inspection.judgement import FAIL, INCONCLUSIVE, PASS
from scalemark.inspection.order import Line
from scalemark.terminal import count, first_sentences

_MAX_VALUES = 3  # of one item of the order
_TYPED = re.compile(r"\s--\w|\w=\S|`")
_COLLECTIVE = re.compile(r"\b(all_reduce|all_gather|reduce_scatter|alltoall|sendrecv)\b")


def text(judgement: AcceptJudgement, out: Path | None) -> str:
    shown = grid.summary(judgement)
    rows = [[row.label, *(cell.upper() if cell == FAIL else cell for cell in row.cells)] for row in shown.rows]
    todo = first_sentences([_line(action, judgement) for action in actions(judgement)])
    remarks = first_sentences(notes(judgement))
    remarks += first_sentences([f"Not checked: {what}" for what in dict.fromkeys(judgement.not_checked)])
    ordered = [[line.label, line.ordered, delivered(line)] for line in judgement.order if line.ordered]
    paragraphs = [
        "\n".join(judgement.scope),
        terminal.table(["Node", *TESTS], rows)
        + (f"\nAnd {count(shown.left_out, 'more node')}." * (shown.left_out > 0)),
        terminal.table(["", "Ordered", "Delivered"], ordered) if ordered else "",
        "\n".join(f"- {sentence}" for sentence in remarks),
        "\n".join(["What to do:", *(f"- {line}" for line in todo)]) if todo else "",
        output.exclude_advice(to_exclude(judgement)),
        f"{node_summary(judgement)}\n{output.verdict_line(judgement, out)}",
    ]
    return "\n" + "\n\n".join(filter(None, paragraphs))


def json_keys(judgement: AcceptJudgement) -> dict[str, object]:
    return {
        "replace": to_replace(judgement),
        "exclude": to_exclude(judgement),
        "actions": [
            {
                "action": action.instruction,
                "step": action.step.name.lower(),
                "verdict": action.verdict,
                "hosts": action.hosts,
                "uuids": [target.uuid for target in action.targets if target.uuid],
                "evidence": action.evidence,
            }
            for action in actions(judgement)
        ],
        "grid": judgement.grid,
    }


def node_summary(judgement: AcceptJudgement) -> str:
    """How the nodes did. A verdict on the whole cluster is not counted against any node."""
    nodes = len(judgement.grid)
    if judgement.verdict == PASS:
        return f"{'The node' if nodes == 1 else f'All {nodes:,} nodes'} passed every test that ran."
    worst = Counter(
        next((cell for cell in (FAIL, INCONCLUSIVE) if cell in row.cells), None) for row in grid.every_node(judgement)
    )
    parts = [f"{worst[FAIL]:,} failed"] * (worst[FAIL] > 0)
    parts += [f"{worst[INCONCLUSIVE]:,} could not be proved healthy"] * (worst[INCONCLUSIVE] > 0)
    if not worst[judgement.verdict]:
        whole = "The cluster as a whole failed." if judgement.verdict == FAIL else "Some evidence is missing."
        return f"{whole} No single node failed."
    if nodes == 1:
        return "The node failed." if worst[FAIL] else "The node could not be proved healthy."
    return f"Of {count(nodes, 'node')}, {' and '.join(parts)}."


def notes(judgement: AcceptJudgement) -> list[str]:
    return list(dict.fromkeys(judgement.notes))


def delivered(line: Line) -> str:
    if len(line.delivered) <= 1:
        return next(iter(line.delivered), "unknown")
    noun = "GPU" if line.item in ("card", "memory_gb") else "node"
    values = [f"{value} ({count(number, noun)})" for value, number in line.delivered.items()]
    return ", ".join(values[:_MAX_VALUES]) + (" and others" if len(values) > _MAX_VALUES else "")


def identity(action: Action, judgement: AcceptJudgement) -> str:
    """The first GPU's serial number and UUID. The inventory lists the others."""
    first, *others = identities(action, judgement) or [""]
    return first + (f" and {len(others):,} more" if others else "")


def plain(text: str) -> str:
    """For the person who signs: without the advice on what to type, or NCCL's names for its operations."""
    first, *rest = re.split(r"(?<=\.) (?=[A-Z])", _COLLECTIVE.sub("the network test", text))
    return " ".join([first, *(sentence for sentence in rest if not _TYPED.search(sentence))])


def _line(action: Action, judgement: AcceptJudgement) -> str:
    named = identity(action, judgement)
    return f"{action.instruction}{f' ({named})' if named else ''}. {action.evidence}"
