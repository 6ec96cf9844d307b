"""A sweep from start to end: plan, run each point, and summarise."""

from collections import Counter

from scalemark import terminal
from scalemark.config.compose import Request
from scalemark.driver import largest_batch, summary
from scalemark.driver.launch import demand
from scalemark.driver.plan import duration
from scalemark.driver.plan.points import plan
from scalemark.driver.resume import EarlierRuns
from scalemark.driver.run import check_host_list
from scalemark.driver.runner import Runner
from scalemark.protocol.result import Result


def sweep(request: Request) -> int:
    """Runs the sweep, and returns the exit status."""
    demand.declare([point.settings for point in request.points])
    runner = Runner(request)
    points = plan(request)
    earlier = EarlierRuns(runner.follower.kept_results() if request.first.resume else [], request.first.sweep)
    if not request.first.dry_run:
        check_host_list(points, runner.store)
    summary.opening(points)
    points = largest_batch.settle(
        points, runner.store, lambda point: earlier.largest_batch(runner.blank(point)), dry_run=request.first.dry_run
    )
    # Repeats run in rounds over the sweep, so that a machine which warms up or drifts favours no point.
    rounds = range(max(point.settings.repeats for point in points))
    runs = [(point, n) for n in rounds for point in points if n < (1 if point.skip else point.settings.repeats)]
    done = [None if point.seeks_batch else earlier.take(runner.blank(point, n), point.skip) for point, n in runs]
    # A resumed command keeps its sweep id, and so its parent run in MLflow.
    runner.sweep = max((run.sweep for run in done if run and run.overrides == request.name), default=runner.sweep)

    to_do = [point for (point, _), result in zip(runs, done, strict=True) if result is None]
    if request.first.dry_run:
        if request.first.resume and points[0].machine.assumed:
            terminal.say(summary.RESUMES_LATER)
        left = Counter(map(id, to_do))
        launches = [(point, left[id(point)]) for point in points]
        summary.plan(launches, duration.of_points(launches, runner.store.load()).with_trials(points))
        return 0
    for point in to_do:
        if not point.skip:
            point.images()  # generates the images, if needed, before anything is timed

    results: list[tuple[str, Result]] = []
    with runner.running("repeat the command with resume=true for the rest"):
        try:
            for number, ((point, repeat), result) in enumerate(zip(runs, done, strict=True), 1):
                repeated = point.settings.repeats > 1 and not point.skip
                label = f"{point.label} repeat {repeat + 1}" if repeated else point.label
                title = f"[{number}/{len(runs)}] {label}"
                if result:
                    terminal.say(title)
                    summary.outcome(result, runner.store, resumed=True)
                results.append((label, result or runner.run(point, repeat, title)))
        finally:
            summary.closing(results)
    runner.publish()
    terminal.say(f"\nSweep: {runner.sweep}")
    summary.next_steps(runner.store)
    broken = any(result.status in ("failed", "timeout") for _, result in results)
    return 0 if any(result.valid for _, result in results) and not broken else 1
