"""The pages after the first: warnings, every objection, each part's figures, and the inventories."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from scalemark.analysis import faults, grouping
from scalemark.analysis.formats import DASH, duration
from scalemark.analysis.report.document import Block, Chart, Section, Table
from scalemark.inspection.accept.actions import actions
from scalemark.inspection.accept.judgement import AcceptJudgement, PartJudgement, Visit
from scalemark.inspection.accept.output import notes, plain
from scalemark.inspection.check import page as check_page
from scalemark.inspection.check.judge import CheckJudgement
from scalemark.inspection.fabric import page as fabric_page
from scalemark.inspection.fabric.judgement import NetworkJudgement
from scalemark.inspection.judgement import CPU_RANKS, FAIL, PASS, Check
from scalemark.inspection.order import sold_gb
from scalemark.inspection.reference import Outcome
from scalemark.inspection.soak import page as soak_page
from scalemark.inspection.soak.judge import SoakJudgement
from scalemark.protocol.findings import wording
from scalemark.protocol.machine import CardInventory, NodeInventory
from scalemark.protocol.result import Result
from scalemark.terminal import count, some

_OF_HARDWARE = {code.code for code in (*faults.DISTURBANCES, *faults.MAY_BE_BY_DESIGN)}


def sections(judgement: AcceptJudgement) -> list[Section]:
    method = [block for part in judgement.parts for block in _method(part)]
    scope = [each for each in judgement.scope if each != CPU_RANKS]  # the first page says that
    return [
        Section("Warnings and notes", [*remarks(judgement)]),
        _findings(judgement),
        _visits(judgement),
        *(_of_part(part, number, judgement) for number, part in enumerate(judgement.parts)),
        _inventory(judgement),
        Section("Method", [*dict.fromkeys([*scope, *method])]),
    ]


def period(visit: Visit) -> str:
    if not visit.started:
        return "at an unknown time"
    start = datetime.fromisoformat(visit.started)
    took = f" for {duration((datetime.fromisoformat(visit.ended) - start).total_seconds())}" if visit.ended else ""
    return f"from {start:%Y-%m-%d %H:%M} UTC{took}"


def remarks(judgement: AcceptJudgement) -> list[str]:
    return [*_run_warnings(judgement), *notes(judgement)]


def _run_warnings(judgement: AcceptJudgement) -> list[str]:
    """Each once, however many runs had it. What a failure or a fault of the hardware explains is left out."""
    by_code: dict[str, list[Result]] = defaultdict(list)
    for own in (part.judgement for part in judgement.parts if isinstance(part.judgement, CheckJudgement)):
        failed = {run.id for each in own.outcomes if each.verdict == FAIL for run in each.comparison.runs}
        for run in (run for run in own.runs if run.id not in failed):
            for code in {each["code"] for each in run.warnings if run.valid} - _OF_HARDWARE:
                by_code[code].append(run)
    return [
        f"In {count(len(runs), 'run')} on {some(sorted({host for run in runs for host in grouping.hosts(run)}))}, "
        f"{wording(code)} ({code})."
        for code, runs in sorted(by_code.items())
    ]


def _findings(judgement: AcceptJudgement) -> Section:
    """All that the checks say beyond the actions' own sentences."""
    said = {
        id(check) for each in actions(judgement) for check in each.checks[:1] if plain(each.evidence) == check.message
    }
    rest = [check for check in judgement.exceptions if id(check) not in said]
    rest = [check for check in rest if check.verdict != PASS or (isinstance(check, Outcome) and check.outlier)]
    return Section("Findings in full", _listed("", rest))


def _listed(caption: str, checks: Sequence[Check]) -> list[Block]:
    rows = []
    for alike in grouping.grouped(checks, lambda check: (check.test, check.verdict, check.message)):
        places = ", ".join(dict.fromkeys(check.target.full_name for check in alike))
        rows.append([places, alike[0].test, alike[0].verdict, alike[0].message])
    return [Table(caption, ["Where", "Test", "Verdict", "Evidence"], rows)] if rows else []


def _visits(judgement: AcceptJudgement) -> Section:
    rows = [
        [str(number), period(visit), visit.sweep, ", ".join(visit.hosts), visit.verdict or judgement.verdict]
        for number, visit in enumerate(judgement.visits, 1)
    ]
    header = ["Visit", "When", "Sweep", "Nodes tested", "Verdict"]
    section = Section("Visits", [Table("", header, rows)] if len(rows) > 1 else [])
    for visit in range(len(rows) - 1):
        checks = (check for part in judgement.parts if part.visit == visit for check in part.judgement.checks)
        section.blocks += _listed(f"What visit {visit + 1} found", [each for each in checks if each.verdict != PASS])
    return section


def _figures(part: PartJudgement) -> list[Section]:
    """A part's measurements. Its machines, warnings and method are merged with those of the others."""
    match own := part.judgement:
        case CheckJudgement():
            return check_page.figures(own)
        case NetworkJudgement():
            return [Section("Rates", [*own.healthy_rates]), *fabric_page.figures(own)]
        case SoakJudgement():
            return soak_page.figures(own)
    return []


def _method(part: PartJudgement) -> list[str]:
    match own := part.judgement:
        case CheckJudgement() if own.outcomes:
            return [f"Training: {check_page.METHOD}"]
        case NetworkJudgement():
            return [f"Network: {fabric_page.METHOD}"]
        case SoakJudgement():
            return [f"Soak: {' '.join(soak_page.method(own))}"]
    return []


def _of_part(part: PartJudgement, number: int, judgement: AcceptJudgement) -> Section:
    """Charts are numbered, since two parts may use the same name."""
    blocks: list[Block] = [
        replace(block, name=f"{block.name}-{number}") if isinstance(block, Chart) else block
        for section in _figures(part)
        for block in section.blocks
    ]
    title = f"{part.name}, visit {part.visit + 1}" if len(judgement.visits) > 1 else part.name
    scope = [each for each in part.judgement.scope if each != CPU_RANKS and each not in judgement.scope]
    return Section(title, [" ".join(scope), *blocks] if blocks and scope else blocks)


def _inventory(judgement: AcceptJudgement) -> Section:
    """Nodes that are built alike share a row. Every GPU has its own."""
    place = {host: number for number, host in enumerate(judgement.grid)}
    inventories = sorted(judgement.inventories.items(), key=lambda item: place.get(item[0], len(place)))
    alike = grouping.grouped(inventories, lambda item: tuple(_described(item[1])))
    nodes = [[", ".join(host for host, _ in same), *_described(same[0][1])] for same in alike]
    cards = [[host, *_card(card)] for host, node in inventories for card in node.get("gpus") or []]
    tables = [
        Table("Nodes", ["Nodes", "Product", "CPU", "Memory", "Kernel", "Driver", "Active RDMA ports"], nodes),
        Table("GPUs", ["Node", "GPU", "Model", "Memory", "Serial", "UUID", "VBIOS"], cards),
    ]
    return Section("Inventory", [table for table in tables if table.rows])


def _described(node: NodeInventory) -> list[str]:
    facts = [node.get("product") or node.get("board"), node.get("cpu"), _gib(node.get("memory")), node.get("kernel")]
    return [fact or DASH for fact in (*facts, node.get("driver"), ", ".join(node.get("infiniband") or []))]


def _card(card: CardInventory) -> list[str]:
    memory = f"{sold_gb(card['memory']):g} GB" if card["memory"] else None
    facts = [card["name"], memory, card.get("serial"), card["uuid"], card.get("vbios")]
    return [str(card["index"]), *(fact or DASH for fact in facts)]


def _gib(size: int | None) -> str:
    return f"{size / 2**30:,.0f} GiB" if size else DASH
