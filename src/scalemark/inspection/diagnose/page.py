"""A diagnosis's ladder and remedies, for its own page and for the report."""

from collections import defaultdict

from scalemark.analysis import labels, tables
from scalemark.analysis.report import appendix, charts, remarks
from scalemark.analysis.report.document import Block, Chart, Section, Study, Table
from scalemark.inspection.diagnose.judge import RUNGS, Diagnosis, Step, judge
from scalemark.protocol.result import Result
from scalemark.protocol.units import Unit
from scalemark.terminal import rate

_MAX_DRAWN = 4


def sections(diagnosis: Diagnosis) -> list[Section]:
    study = Study(diagnosis.runs)
    return [Section("The ladder", _ladder(diagnosis, "ladder")), appendix.flagged(study), appendix.machines(study)]


def diagnoses(study: Study) -> Section:
    """The report's section, with the newest first."""
    section = Section("Diagnosis")
    sweeps = defaultdict(list)
    for run in study.results:
        if run.kind == "diagnosis" and "threshold" in (run.role or {}):
            sweeps[run.sweep, run.attempt and run.attempt["id"]].append(run)
    for number, ((sweep, _), runs) in enumerate(reversed(sweeps.items())):
        diagnosis, caption = judge(runs), _caption(runs)
        section.csv.setdefault("ladder", []).extend(
            {"sweep": sweep, "verdict": diagnosis.conclusion, "rung": step.name, "n": step.runs}
            | tables.columns("total_ips", step.total_ips)
            | tables.columns("loss", step.loss)
            for step in diagnosis.steps
        )
        if number >= _MAX_DRAWN:
            continue
        sentence = f"The diagnosis of {(runs[0].started or '')[:16].replace('T', ' ')} UTC is {diagnosis.conclusion}."
        if number == 0:
            section.findings.append(f"{sentence} {diagnosis.evidence[0]} {remarks.scope(caption)}")
        section.blocks.append(
            " ".join([sentence, *diagnosis.evidence, diagnosis.communication_sentence() or ""]).strip()
        )
        section.blocks += _ladder(diagnosis, f"ladder-{number + 1}")
    if len(sweeps) > _MAX_DRAWN:
        section.blocks.append("Earlier diagnoses are in ladder.csv. --sweep ID draws one.")
    return section


def _ladder(diagnosis: Diagnosis, name: str) -> list[Block]:
    blocks: list[Block] = [Table(*table) for table in diagnosis.tables()]
    if bars := [_bar(step, diagnosis.unit) for step in diagnosis.steps]:
        caption = _caption(diagnosis.runs)
        figure = charts.bars(diagnosis.unit.rate, [(f"{diagnosis.conclusion}: {caption}", bars)])
        blocks.insert(0, Chart(name, f"The ladder of {caption}", figure))
    return blocks


def _caption(runs: list[Result]) -> str:
    """Describes the workload of the highest rung that ran."""
    rungs = [None, *RUNGS]
    last = max(runs, key=lambda run: rungs.index((run.role or {}).get("rung")))
    return labels.summarise({**labels.settings(last), "exchange": True, "data.copy": False})


def _bar(step: Step, unit: Unit) -> charts.Bar:
    speed, change = step.total_ips.map(unit.from_samples), f"  ({-100 * step.loss.value:+.0f}%)" if step.loss else ""
    return charts.Bar(step.name, speed, rate(speed.value) + change)
