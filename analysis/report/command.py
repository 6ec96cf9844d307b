"""`scalemark report`: gathers the runs, builds the document and writes its files."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import matplotlib

from scalemark.analysis import contrasts, faults, grouping, history, labels, scaling, selection, tables
from scalemark.analysis.compare import published
from scalemark.analysis.compare.decision import decide
from scalemark.analysis.compare.price_list import read_prices
from scalemark.analysis.compare.prices import Prices
from scalemark.analysis.load import load_all
from scalemark.analysis.plan.job import Job
from scalemark.analysis.plan.options import plan
from scalemark.analysis.report import (
    appendix,
    batch_section,
    charts,
    checkpoint_section,
    contrast_sections,
    cost_section,
    decision_section,
    dlbs_results,
    hardware_section,
    history_section,
    html,
    inference_section,
    input_sections,
    language_section,
    markdown,
    model_section,
    odd_runs,
    plan_section,
    probe_section,
    scaling_section,
    source_section,
    tuning_section,
)
from scalemark.analysis.report.document import Chart, Document, Section, Study, byline
from scalemark.errors import BadInput, ScalemarkError
from scalemark.files import read_json_or_none, write_atomic, write_json
from scalemark.protocol import hooks
from scalemark.protocol.result import Result
from scalemark.store.records import Store
from scalemark.terminal import count, rate, say

SectionBuilder = Callable[[Study], Section]

SECTIONS: list[SectionBuilder] = [
    history_section.history,
    hardware_section.hardware,
    partial(scaling_section.scaling, mode="weak"),
    partial(scaling_section.scaling, mode="strong"),
    model_section.model,
    language_section.language_models,
    contrast_sections.parallel,
    contrast_sections.frameworks,
    inference_section.inference,
    contrast_sections.software,
    contrast_sections.precision,
    tuning_section.techniques,
    batch_section.batch,
    contrast_sections.data,
    input_sections.storage,
    checkpoint_section.checkpoint,
    input_sections.accuracy,
    cost_section.energy_cost_time,
    source_section.other_sources,
]
APPENDIX: list[SectionBuilder] = [appendix.machines, appendix.flagged, appendix.method]
TITLE = "Training benchmark"
_MAX_FINDINGS = 6
_MAX_PRINTED = 40


def report(
    store: Store,
    out: Path,
    terms: Sequence[str] = (),
    *,
    baseline: str | None = None,
    prices: Path | None = None,
    with_published: bool = False,
    dlbs: Path | None = None,
    title: str = TITLE,
    workload: str | None = None,
    gpus: int | None = None,
    job: Job | None = None,
    first_sections: Sequence[SectionBuilder] = (),
) -> None:
    """first_sections are the inspections' own, which this package may not import."""
    terms = hooks.hidden(list(terms), "overrides")
    filters = selection.parse(terms)
    price_list = read_prices(prices) if prices else None
    nearest = next(folder for folder in (out, *out.parents) if folder.exists())
    if not nearest.is_dir():
        raise BadInput(f"{nearest} is not a folder. Choose another with --out.")
    stored = load_all(store)
    results, probes = _selected(stored, filters, with_published=with_published)

    subtitle = f"{byline()}. Only runs with {' '.join(terms)}" if terms else byline()

    if job:
        first_sections = [partial(_plan, job=job, on_ranked_workload=bool(workload)), *first_sections]

    def analyse(runs: list[Result]) -> tuple[Study, Document, dict[str, bytes]]:
        study = _study(runs, price_list, workload, gpus)
        study = replace(study, baseline=baseline and selection.card(baseline, runs))
        return study, *_build(study, title, subtitle, probes, first_sections)

    try:
        study, document, files = analyse(results)
    except ScalemarkError:
        raise
    except Exception:  # a record can have the right types and still make no sense
        usable = odd_runs.without(
            results, lambda runs: _build(_study(runs, price_list), title, subtitle, (), first_sections)
        )
        study, document, files = analyse(usable)
    if dlbs:
        dlbs_results.write(study.results, dlbs)
    _write(out, files)

    curves = study.curves
    printed = [curve for curve in scaling.without_redundant(curves) if curve.conditions["source"] != "published"]
    if 0 < sum(len(curve.points) for curve in printed) <= _MAX_PRINTED:
        say(tables.scaling_text(printed) + "\n")
    if document.lead:
        say("\n".join([*document.lead.findings, *(text for text in document.lead.blocks if isinstance(text, str)), ""]))
    for sentence in document.findings:
        say(f"- {sentence}")
    say(f"\nOpen {out / 'index.html'}. Markdown, CSV files and figures are beside it.")


def _plan(study: Study, job: Job, *, on_ranked_workload: bool) -> Section:
    runs = study.results
    if on_ranked_workload and study.decision:
        work = contrasts.workload(study.decision.chosen.points[0])
        runs = [run for point in study.points if contrasts.workload(point) == work for run in point.runs]
        runs += [run for run in study.results if not run.valid]  # a count that failed is not projected
    return plan_section.plan_of_job(plan(runs, job, study.prices))


def _selected(
    stored: list[Result], filters: selection.Filters, *, with_published: bool
) -> tuple[list[Result], list[Result]]:
    """The training runs and the probes that match. sweep=latest is the latest training sweep, if there is one."""
    filters = selection.with_whole_ids(filters, stored)
    results, probes = ([run for run in stored if run.is_run == wanted] for wanted in (True, False))
    try:
        own = dict(filters)
        if with_published:  # the experiment and sweep filters apply only to the user's runs
            store_filters = {key: own.pop(key) for key in filters if key in ("experiment", "sweep")}
            results = [*selection.select(results, store_filters), *published.figures()]
        results = selection.select(grouping.unify_device_names(results), own)
    except BadInput:
        if probes := _matching(probes, filters):
            return [], probes
        raise
    if "latest" in filters.get("sweep", []):
        sweeps = {*filters["sweep"], *(run.sweep for run in results)} - {"latest"}
        filters = {**filters, "sweep": sorted(sweeps)}
    return results, _matching(probes, filters)


def _matching(probes: list[Result], filters: selection.Filters) -> list[Result]:
    try:
        return selection.select(probes, filters)
    except BadInput:
        return []


def files_of(results: list[Result]) -> dict[str, bytes]:
    """The report of just these runs, by file name."""
    return _build(_study(results), TITLE, byline())[1]


def _study(
    runs: list[Result], prices: Prices | None = None, workload: str | None = None, gpus: int | None = None
) -> Study:
    current = history.current(runs)
    curves = scaling.curves(current)
    points = scaling.measurements(curves)
    study = Study(runs, curves, points, prices=prices, outdated=len(runs) - len(current))
    if disturbed := [run for run in runs if run.valid and faults.is_disturbed(run)]:
        points = scaling.measurements(scaling.curves(history.current(faults.sound(runs))))
    return replace(study, decision=decide(points, prices, workload=workload, gpus=gpus), disturbed=disturbed)


def _build(
    study: Study, title: str, subtitle: str, probes: Sequence[Result] = (), first: Sequence[SectionBuilder] = ()
) -> tuple[Document, dict[str, bytes]]:
    with matplotlib.rc_context(charts.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "constrained_layout not applied")
        lead = decision_section.decision(study)
        body, closing = ([build(study) for build in builders] for builders in ([*first, *SECTIONS], APPENDIX))
        body += [probe_section.probes(probes), probe_section.soaks(probes)]
        sections = [lead, *body, *closing]
        drawn = {}
        svgs: dict[str, bytes] = {}
        for chart in (block for section in sections for block in section.blocks if isinstance(block, Chart)):
            drawn[chart.name] = charts.files(chart.figure)
            svgs |= charts.page_images(chart.name, chart.figure, drawn[chart.name]["svg"])
    caveats = Section("Caveats", [block for section in sections for block in section.appendix])
    findings = [*(_opening(study) if study.results or not probes else []), *_summary([*body, *closing])]
    body, closing = ([section for section in part if section.blocks] for part in (body, [caveats, *closing]))
    document = Document(title, subtitle, findings, body, lead if lead.blocks else None, closing)

    files = {f"figures/{name}.{kind}": data for name, kinds in drawn.items() for kind, data in kinds.items()}
    files["decision.csv"] = tables.as_csv([], decision_section.COLUMNS)
    files |= {f"{name}.csv": tables.as_csv(rows) for section in sections for name, rows in section.csv.items()}
    files["runs.csv"] = tables.as_csv(list(map(tables.run_row, study.results)), tables.RUN_COLUMNS)
    files["scaling.csv"] = tables.as_csv(tables.scaling_rows(study.curves), tables.SCALING_COLUMNS)
    files["report.md"] = markdown.render(document).encode(errors="backslashreplace")
    page = html.render(document, svgs)
    return document, files | {"index.html": page.encode(errors="backslashreplace")}


def _summary(sections: Sequence[Section]) -> list[str]:
    # Asides fill the summary while it has room. The rest open their own section.
    room = _MAX_FINDINGS - sum(len(section.findings) for section in sections)
    for section in sections:
        promoted = section.asides[: max(0, room)]
        room -= len(promoted)
        section.findings += promoted
        section.blocks[:0] = section.asides[len(promoted) :]
    return [sentence for section in sections for sentence in section.findings]


def _opening(study: Study) -> list[str]:
    if not study.results:
        return [
            "There are no runs yet. `make bench` measures some, `scalemark import` reads other tools' "
            "results, and `scalemark report --published` shows published figures."
        ]
    nouns = {"measured": "measured run", "imported": "imported result", "published": "published figure"}
    by_source = Counter(result.source for result in study.results)
    sources = [count(number, nouns.get(source, "run")) for source, number in by_source.items()]
    on_devices = f", on {count(len(study.devices), 'kind')} of device" if study.devices else ""
    overview = f"This report covers {labels.and_list(sources)}{on_devices}."
    measured = [point for point in study.points if point.measured]
    if any(point.on_cpu for point in measured):
        overview += " Figures marked CPU come from CPU processes, and say nothing about any GPU."
    if any(point.conditions.get("dataset") == "generated" for point in measured):
        overview += " Generated images stand in for ImageNet where marked."
    if measured and all(len(point.runs) == 1 for point in measured):
        overview += " No measurement was repeated, so none has an interval: small differences may be noise."
    if study.outdated:
        overview += f" The figures leave out {count(study.outdated, 'run')} from before a change in speed: see History."
    if len(study.points) != 1:
        return [overview]
    caption, _ = labels.of_points(study.points)
    (point,) = study.points
    return [overview, f"The one result is {rate(point.speed.value)} {point.unit.rate}: {caption}."]


def _write(out: Path, files: dict[str, bytes]) -> None:
    """Also deletes the files that the last report wrote and this one does not, so that no stale chart remains."""
    (out / "figures").mkdir(parents=True, exist_ok=True)
    manifest = out / ".written.json"
    earlier = set(read_json_or_none(manifest) or [])
    write_json(manifest, sorted(earlier | files.keys()), durable=False)
    for name, data in files.items():
        write_atomic(out / name, data, durable=False)
    for path in [*out.glob("*.csv"), *out.glob("figures/*")]:
        if str(path.relative_to(out)) in earlier - files.keys():
            path.unlink()
    write_json(manifest, sorted(files), durable=False)
