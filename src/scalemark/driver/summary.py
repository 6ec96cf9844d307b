"""What a sweep prints: its plan, each run's outcome, and the closing table."""

import shlex
import statistics
from collections import Counter
from pathlib import Path

from scalemark.analysis import checkpoints, labels, scaling, tables, tuning
from scalemark.analysis.compare import expectation
from scalemark.driver.plan import obstacles, sizing
from scalemark.driver.plan.duration import Duration, clock
from scalemark.driver.plan.points import Planned
from scalemark.protocol.findings import Code
from scalemark.protocol.result import Result
from scalemark.store.records import Store
from scalemark.terminal import count, rate, say, some, table

RESUMES_LATER = "This is the whole plan: resume=true can match stored runs only in the allocation."
_MAX_JUDGED = 6
_MAX_PROBLEMS = 4  # of runs at the same time


def opening(points: list[Planned]) -> None:
    if any(point.spec.on_cpu and point.settings.gpu.name == "auto" for point in points):
        say("No NVIDIA GPU found: ranks are CPU processes with small defaults. The figures say nothing about any GPU.")
    for machine in {point.machine.allocation: point.machine for point in points}.values():
        hosts = machine.allocation.hosts
        if machine.assumed:
            size = f"{count(len(hosts), 'node')} of {count(machine.cards, 'rank')}"
            say(f"There is no allocation or GPU to probe. This plan is for {size}.")
            for assumption in machine.assumptions or []:
                say(f"- It assumes that {assumption}.")
        elif not machine.allocation.local:
            say(f"{count(len(hosts), 'node')}: {some(hosts)}.")
    if any(point.dataset and not point.location and not point.skip for point in points):
        say("No data.root given: reading generated images in place of ImageNet.")


def plan(points: list[tuple[Planned, int]], duration: Duration) -> None:
    """Each point comes with the number of runs to launch."""
    rows = []
    for point, runs in points:
        spec, known = point.spec, point.known_spec
        generated = " (generated images)" if point.dataset and point.dataset["kind"] == "generated" else ""
        values = [
            f"{spec.gpus} on {spec.nodes} nodes" if spec.nodes > 1 else spec.gpus,
            known["model"],
            spec.precision,
            "max" if point.seeks_batch else known["batch"],
            spec.data.name + generated,
            known["warmup"],
            known["steps"],
        ]
        action = f"skipped: {point.skip}" if point.skip else count(runs, "run") if runs else "already measured"
        cells = ["-" if value is None else str(value) for value in values]
        unknown = f"{spec.gpu or 'GPU'} (assumed)" if point.machine.assumed else "-"
        rows.append([point.label, point.placement.device or unknown, *cells, action])
    say(table(["point", "device", "gpus", "model", "precision", "batch", "data", "warmup", "steps", "plan"], rows))
    for point, _ in points:
        card_memory = obstacles.card_memory(point.placement, point.machine)
        wanted = point.machine.assumed and not (point.skip or point.seeks_batch)
        if wanted and (fit := sizing.fit(point.spec, point.cost, card_memory)):
            say(f"{point.label} {fit}")
    estimate(duration)
    launches = sum(runs for point, runs in points if not point.skip)
    say(f"Dry run: {count(launches, 'run')} to launch. Nothing was started or stored.")


def estimate(duration: Duration) -> None:
    say(f"Estimated time: {clock(duration.seconds)}.")
    for assumption in duration.assumptions:
        say(f"- {assumption}")


def outcomes(results: list[Result], store: Store) -> None:
    """Runs that ran at the same time, in a few lines however many there are."""
    if timed := sorted((run for run in results if run.status == "ok"), key=lambda run: run.ips):
        median = statistics.median(run.speed for run in timed)
        say(
            f"    {count(len(timed), 'run')}: median {rate(median)} {timed[0].unit.rate} on "
            f"{timed[0].system['device']}; the slowest is {timed[0].point}, at {rate(timed[0].speed)}"
        )
    warned = Counter(label for run in timed for label in {f"{f['severity']} {f['code']}" for f in run.warnings})
    for label, runs in sorted(warned.items()):
        say(f"    {label}: {count(runs, 'run')}")
    broken = [run for run in results if run.status != "ok"]
    for run in broken[:_MAX_PROBLEMS]:
        say(f"  {run.point}")
        outcome(run, store, resumed=False)
    if rest := broken[_MAX_PROBLEMS:]:
        say(f"  {len(rest):,} more gave no figure: {some([run.point or run.id for run in rest])}")


def outcome(result: Result, store: Store, *, resumed: bool) -> None:
    if result.status != "ok":
        logs = "" if result.status == "skipped" else f"\n    Logs: {store.folder(result.id)}"
        say(f"    {result.status}: {result.reason}{logs}")
        for finding in result.findings:
            if "evidence" in finding:
                say(f"    {finding['code']}: {finding['message']}")
        return
    figures = {str(name): value for name, value in result.metrics.items() if value is not None}
    if result.spec.get("preset"):
        detail = f"{result.spec['preset']}'s own figure, by the method {result.method}"
    else:
        detail = f"step {rate(figures['step_ms'])} ms"
        if "data_ms" in figures:
            detail += f", of which {rate(figures['data_ms'])} ms waiting for data"
    earlier = " (measured earlier)" if resumed else ""
    speed = f"{rate(result.speed)} {result.unit.rate}"
    say(f"    {speed} on {result.system['device']}, {result.data_label}; {detail}{earlier}")
    if "tokens_per_s_per_gpu" in figures:
        each = [f"{rate(figures['tokens_per_s_per_gpu'])} tokens/s", f"{figures['model_tflops']:.3g} TFLOP/s"]
        each += [f"a model FLOP/s utilisation of {figures['mfu']:.1f}%"] if "mfu" in figures else []
        each += [f"{figures['peak_memory_gb']:.3g} GB of memory"] if "peak_memory_gb" in figures else []
        say(f"    each rank: {', '.join(each)}")
    if "save_gb_s" in figures:
        say(
            "    a checkpoint of {checkpoint_gb:.3g} GB: saved in {save_s:.3g} s ({save_gb_s:.3g} GB/s), restored in "
            "{restore_s:.3g} s ({restore_gb_s:.3g} GB/s)\n    an asynchronous save stalls training for "
            "{async_stall_s:.3g} s, and is on disk after {async_save_s:.3g} s".format(**figures)
        )
    if all(f"latency_p{p}_ms" in figures for p in (50, 95, 99)):
        tails = ", ".join(f"p{p} {rate(figures[f'latency_p{p}_ms'])} ms" for p in (50, 95, 99))
        say(f"    latency of a batch: {tails}")
    if figures.get("build_s"):
        say(f"    exporting, building and checking the engine took {figures['build_s']:,.0f} s, before the window")
    if figures.get("compile_s") and result.spec["tuning.compile"] != "none":
        say(f"    compiling took {figures['compile_s']:,.0f} s, before the window")
    if result.spec.get("profile") and (store.folder(result.id) / "kernels.csv").exists():
        say(f"    profile: kernels.csv and trace.json.gz in {store.folder(result.id)}")
    if {"top1", "top5", "evaluated"} <= figures.keys():
        say(f"    top-1 {figures['top1']:.2f}%, top-5 {figures['top5']:.2f}%, over {figures['evaluated']:,} images")
    if "delivered_mb_s" in figures:
        share = f"{figures['storage_share']:.0f}%" if "storage_share" in figures else "an unknown share"
        ram = f" against {figures['ram_gb']:,.0f} GB of RAM" if "ram_gb" in figures else ""
        say(
            f"    {rate(figures['delivered_mb_s'])} MB/s delivered, {share} of it from storage; "
            f"working set {figures['working_set_gb']:.3g} GB{ram}"
        )
    for finding in result.findings:
        if finding["code"] == Code.SETTINGS_IGNORED.code:
            say(f"    {finding['message']}")
    for finding in result.warnings:
        say(f"    {finding['severity']} {finding['code']}: {finding['message']}")


def closing(results: list[tuple[str, Result]]) -> None:
    curves = scaling.curves([result for _, result in results])
    if curves:
        say("\n" + tables.scaling_text(curves))
    if text := checkpoints.as_text(result for _, result in results):
        say("\n" + text)
    if gains := tuning.gains(scaling.measurements(curves)):
        say("\n" + tuning.as_text(gains))
    by_unit = expectation.by_unit(scaling.measurements(curves))
    for answers in by_unit:
        _against_published(answers, _MAX_JUDGED // len(by_unit))
    unusable = [(label, result) for label, result in results if not result.valid]
    if unusable:
        say()
    for label, result in unusable:
        say(f"{label} {tables.problem(result)}")


def _against_published(answers: list[tuple[scaling.Point, expectation.Answer]], limit: int) -> None:
    say(f"\nAgainst published figures, in {answers[0][0].unit.rate}:")
    shown = answers[:limit]
    _, point_names = labels.of_points([point for point, _ in shown])
    for name, (point, answer) in zip(point_names, shown, strict=True):
        say(f"  {labels.joined([name, rate(point.speed.value)], ': ')}. {answer.sentence}")
        if caveats := answer.all_caveats:
            say(f"    {expectation.take_care(caveats)}")
    point, answer = answers[0]
    rest = f"The report has {count(len(answers) - len(shown), 'more point')}." if len(answers) > len(shown) else ""
    say(labels.joined([answer.advice, f"`scalemark expect {point.first.id}` shows every recipe.", rest], " "))


def next_steps(store: Store) -> None:
    option = "" if store.path == Path("mlruns").absolute() else f" --store {shlex.quote(str(store.path))}"
    say(f"\nNext: `scalemark report{option}` for tables and figures, `scalemark ui{option}` for MLflow.")
