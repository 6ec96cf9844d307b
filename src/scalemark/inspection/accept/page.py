"""The document: a first page for the person who signs, and then the evidence."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scalemark.analysis.report import html
from scalemark.analysis.report.document import Document, byline
from scalemark.inspection import output
from scalemark.inspection.accept import evidence
from scalemark.inspection.accept.actions import actions, to_exclude
from scalemark.inspection.accept.grid import Grid, Row, every_node, summary
from scalemark.inspection.accept.judgement import TESTS, AcceptJudgement, Visit
from scalemark.inspection.accept.output import delivered, identity, node_summary, plain
from scalemark.inspection.judgement import CPU_RANKS
from scalemark.protocol.verdicts import Verdict
from scalemark.terminal import count

# The first page on the smaller of A4 and Letter, in lines and ems of its text. acceptance.css sets the sizes.
_PAGE_LINES, _PAGE_EM = 61, 60
_FIXED_LINES = 22  # the verdict, the headings and the place to sign
_ROW = 1.3  # lines, for a row of a table
_LEAST_NOT_CHECKED = 4  # lines kept for "Not checked", however many actions there are
_MAX_VISITS = 2  # The evidence lists them all.


class Item(NamedTuple):
    verdict: Verdict
    instruction: str
    identity: str
    evidence: str


class OrderRow(NamedTuple):
    label: str
    ordered: str | None
    delivered: str
    verdict: Verdict | None


@dataclass(frozen=True)
class Sheet:
    """What acceptance.html shows before the evidence. What the first page has no room for follows it."""

    verdict: str
    is_later_visit: bool
    summary: str
    facts: list[str]
    actions: list[Item]
    more_actions: list[Item]
    grid: Grid
    order: list[OrderRow]
    not_checked: list[str]
    more_not_checked: list[str]
    exclude: str
    every_node: list[Row]  # empty if the first page names them all


def page(judgement: AcceptJudgement) -> str:
    sections, svgs = output.drawn(lambda: evidence.sections(judgement))
    title = judgement.title or "Acceptance test"
    document = Document(title, byline(), [], sections)
    return html.render(document, svgs, "acceptance.html", sheet=_sheet(judgement, title), tests=TESTS)


def _sheet(judgement: AcceptJudgement, title: str) -> Sheet:
    items = [
        Item(each.verdict, each.instruction, identity(each, judgement), plain(each.evidence))
        for each in actions(judgement)
    ]
    unchecked = [plain(what[:1].upper() + what[1:]) for what in dict.fromkeys(judgement.not_checked)]
    order = [OrderRow(line.label, line.ordered, delivered(line), line.verdict) for line in judgement.order]
    shown, facts = summary(judgement), _facts(judgement)

    room = _PAGE_LINES - _FIXED_LINES - 1.6 * _lines(title, _PAGE_EM / 1.8) - sum(map(_lines, facts))
    room -= _ROW * len(shown.rows)
    room -= sum(_ROW - 1 + max(_lines(row.delivered, 26), _lines(row.ordered or "", 12)) for row in order)
    of_unchecked = [_lines(what, _PAGE_EM - 2) for what in unchecked]
    of_items = [
        0.3 + _lines(f"{item.instruction} {item.identity}", _PAGE_EM - 3) + _lines(item.evidence, _PAGE_EM - 3)
        for item in items
    ]
    first = _fitting(of_items, room - min(sum(of_unchecked), _LEAST_NOT_CHECKED))
    listed = _fitting(of_unchecked, room - sum(of_items[:first]))

    is_whole = not shown.left_out and all(row.hosts == [row.label] for row in shown.rows)
    return Sheet(
        verdict=judgement.verdict,
        is_later_visit=len(judgement.visits) > 1,
        summary=node_summary(judgement),
        facts=facts,
        actions=items[:first],
        more_actions=items[first:],
        grid=shown,
        order=order,
        not_checked=unchecked[:listed],
        more_not_checked=unchecked[listed:],
        exclude=output.exclude_flag(to_exclude(judgement)),
        every_node=[] if is_whole else every_node(judgement),
    )


def _facts(judgement: AcceptJudgement) -> list[str]:
    visits = list(enumerate(judgement.visits, 1))
    facts = [_visit(f"Visit {number}" if len(visits) > 1 else "Tested", visit) for number, visit in visits]
    terms = f"The contract is {judgement.contract}." if judgement.contract else "No contract was given."
    terms += " Warnings and notes follow this page." if evidence.remarks(judgement) else ""
    on_cpus = any(CPU_RANKS in each.scope for each in (judgement, *(part.judgement for part in judgement.parts)))
    return [*facts[-_MAX_VISITS:], terms, *[CPU_RANKS] * on_cpus]


def _visit(name: str, visit: Visit) -> str:
    outcome = f" Verdict: {visit.verdict}." if visit.verdict else ""
    return f"{name}: {count(len(visit.hosts), 'node')}, {evidence.period(visit)}, sweep {visit.sweep}.{outcome}"


def _lines(text: str, width_em: float = _PAGE_EM) -> int:
    return max(1, math.ceil(html.width_em(text) / width_em))


def _fitting(heights: Sequence[float], room: float) -> int:
    """How many of the first ones fit. If some do not, one line says so."""
    if sum(heights) <= room:
        return len(heights)
    return sum(total <= room - 1 for total in itertools.accumulate(heights))
