"""A judgement as terminal text, JSON, a page to send to the vendor, and JUnit XML."""

import itertools
import re
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from scalemark.inspection.judgement import FAIL, INCONCLUSIVE, PASS, Judgement, Suspect
from scalemark.inspection.out_folder import JUNIT, PAGE
from scalemark.terminal import first_sentences

if TYPE_CHECKING:
    from scalemark.analysis.report.document import Section

_MAX_IN_SUMMARY = 10  # exceptions. A page with more also has a table of them.
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def as_text(judgement: Judgement, tables: Sequence[str], next_steps: Sequence[str], out: Path | None) -> str:
    alike = itertools.groupby(judgement.headlines, lambda check: (check.verdict, isinstance(check, Suspect)))
    sentences = [
        sentence for _, checks in alike for sentence in first_sentences([check.sentence() for check in checks])
    ]
    sentences += first_sentences(judgement.notes)
    sentences += first_sentences([f"Not checked: {what}" for what in judgement.not_checked])
    paragraphs = [
        "\n".join(judgement.scope),
        *tables,
        "\n".join(f"- {sentence}" for sentence in sentences),
        "\n".join(next_steps),
        verdict_line(judgement, out),
    ]
    return "\n" + "\n\n".join(filter(None, paragraphs))


def verdict_line(judgement: Judgement, out: Path | None) -> str:
    return f"Verdict: {judgement.conclusion}." + (f" See {PAGE} and {JUNIT} in {out}." if out else "")


def exclude_flag(hosts: Sequence[str]) -> str:
    """For sbatch and srun. Empty if there are no hosts."""
    return f"--exclude={shlex.quote(','.join(hosts))}" if hosts else ""


def exclude_advice(hosts: Sequence[str]) -> str:
    return f"To keep jobs off the suspects:\n  {exclude_flag(hosts)}" if hosts else ""


def as_json(judgement: Judgement, sweep: str | None) -> dict[str, object]:
    return {
        "verdict": judgement.conclusion,
        "sweep": sweep,
        "checks": [check.to_json() for check in judgement.checks],
        "not_checked": judgement.not_checked,
        "notes": judgement.notes,
    }


def page(title: str, judgement: Judgement, next_steps: Sequence[str], sections: Callable[[], list["Section"]]) -> str:
    from scalemark.analysis.report import html  # here, since matplotlib is slow to import
    from scalemark.analysis.report.document import Document, Section, Table, byline

    exceptions = judgement.exceptions
    summary = first_sentences([check.sentence() for check in judgement.headlines], _MAX_IN_SUMMARY)
    summary += [*next_steps, *judgement.scope, *first_sentences(judgement.notes)]
    rows = [[check.name, check.verdict, check.message] for check in exceptions]
    table = Table("The worst first", ["Check", "Verdict", "Evidence"], rows, folded=len(rows) > 10 * _MAX_IN_SUMMARY)
    first = [
        Section("Exceptions", [table] if len(rows) > _MAX_IN_SUMMARY else []),
        Section("Not checked", [what[:1].upper() + what[1:] for what in judgement.not_checked]),
    ]
    body, svgs = drawn(lambda: [*first, *sections()])
    return html.render(Document(f"{title}: {judgement.conclusion}", byline(), summary, body), svgs)


def drawn(sections: Callable[[], list["Section"]]) -> tuple[list["Section"], dict[str, bytes]]:
    """The sections that are not empty, and their charts as SVG."""
    import matplotlib

    from scalemark.analysis.report import charts
    from scalemark.analysis.report.document import Chart

    svgs: dict[str, bytes] = {}
    with matplotlib.rc_context(charts.STYLE):
        body = [section for section in sections() if section.blocks]
        for chart in (block for section in body for block in section.blocks if isinstance(block, Chart)):
            svgs |= charts.page_images(chart.name, chart.figure, charts.as_svg(chart.figure))
    return body, svgs


def junit(command: str, judgement: Judgement) -> bytes:
    """Inconclusive is an error and not a skip, which most CI servers would show as green."""
    tally, seen = Counter(check.verdict for check in judgement.checks), Counter[str]()
    totals = {"tests": str(tally.total()), "failures": str(tally[FAIL]), "errors": str(tally[INCONCLUSIVE])}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", {"name": f"scalemark {command}", **totals, "skipped": "0"})
    for check in judgement.checks:
        name, sentence = _NOT_XML.sub("?", check.name), _NOT_XML.sub("?", check.sentence())
        seen[name] += 1
        name += f" ({seen[name]})" if seen[name] > 1 else ""  # GitLab shows only one case of each name
        case = ElementTree.SubElement(suite, "testcase", classname=f"scalemark.{command}", name=name)
        case.set("time", f"{check.seconds:.1f}")
        if check.verdict != PASS:  # GitLab shows the element's text, and Jenkins its message
            tag = "failure" if check.verdict == FAIL else "error"
            ElementTree.SubElement(case, tag, type=check.verdict, message=sentence).text = sentence
        ElementTree.SubElement(case, "system-out").text = sentence
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))
