"""Checks a command on the login node, sizes its job, and prints the script or hands it to the scheduler."""

import contextlib
import io
import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from scalemark import terminal
from scalemark.config import node_paths
from scalemark.config.compose import Request, compose, partial_settings, without_key
from scalemark.config.schema import Settings
from scalemark.driver.jobs import script, variables, walltime
from scalemark.driver.plan import assumed, models, weights
from scalemark.driver.plan.duration import Duration, clock
from scalemark.driver.plan.own_images import locate
from scalemark.driver.plan.probe import probe
from scalemark.errors import BadInput, ScalemarkError, one_line
from scalemark.files import typed_path, write_atomic
from scalemark.store import database
from scalemark.store.records import Store, new_id

Preview = tuple[Request, Duration]  # a command's largest points, and how long it takes

_PROGRAMS = {"slurm": "sbatch", "pbs": "qsub"}


@dataclass(frozen=True)
class Command:
    """A command other than `run`."""

    name: str
    arguments: list[str]  # as typed
    overrides: list[str]  # the settings among them
    config_dir: Path | None
    preview: Callable[[list[str]], Preview]  # with these overrides
    resumes: bool


def submit(overrides: list[str], config_dir: Path | None, *, time: str | None, only_print: bool) -> None:
    """Submits a sweep."""
    request = compose(overrides, multirun=True, config_dir=config_dir)
    scheduler = _scheduler([point.settings for point in request.points])
    if launcher := _default_launcher(overrides, request.first, scheduler):
        request = compose([*overrides, *launcher], multirun=True, config_dir=config_dir)
    only_print = only_print or request.first.dry_run
    store = Store(typed_path(request.first.store))
    store.check_writable()
    for point in request.points:  # report mistakes now, not after the wait in the queue
        locate(point.settings)
        if point.settings.phase == "eval" and point.settings.weights:
            _get_weights(point.settings, point.settings.weights, fetch=not only_print)
    earlier = store.load()
    work = walltime.of_sweep([(settings, gpus) for settings, gpus, _ in _fitting_shapes(request)[0]], earlier)
    job = _job(request, scheduler, work, time, resumes=True)

    resumable = earlier if request.first.resume else []
    same_sweeps = [run.sweep for run in resumable if run.overrides[: len(request.name)] == request.name]
    words = [*request.name, *_job_keys(request, job), *request.labels]
    words += [f"sweep={request.first.sweep or max(same_sweeps, default=new_id())}", "resume=true"]
    options = ["--config-dir", str(config_dir)] if config_dir else []
    _hand_over(replace(job, command=[*job.command, "run", "-m", *options, *words]), store, only_print=only_print)


def submit_command(command: Command, *, time: str | None, only_print: bool) -> None:
    typed = partial_settings([word for word in command.overrides if "=" in word], command.config_dir)
    scheduler = _scheduler([typed])
    launcher = _default_launcher(command.overrides, typed, scheduler)
    with assumed.for_job(), contextlib.redirect_stdout(io.StringIO()) as printed:
        request, work = command.preview([*without_key(command.overrides, "dry_run"), *launcher, "dry_run=true"])
    job = _job(request, scheduler, work, time, resumes=command.resumes)
    terminal.warn(printed.getvalue().rstrip())

    words = [*without_key(command.arguments, "dry_run"), *launcher, *_job_keys(request, job)]
    if command.resumes and not typed.resume:  # under a new name, so that it resumes only its own runs
        words = [*without_key(words, "resume"), *([] if typed.sweep else [f"sweep={new_id()}"]), "resume=true"]
    job = _surviving(replace(job, command=[*job.command, command.name, *words]))
    _hand_over(job, Store(typed_path(request.first.store)), only_print=only_print or typed.dry_run)


def _surviving(job: script.Job) -> script.Job:
    """PBS Pro and OpenPBS can outlive a node from version 19. Any other qsub may refuse a job that asks for it."""
    if job.scheduler == "slurm" or (job.nodes > 1 and _pbs_version() >= 19):
        return replace(job, survives=True)
    if job.nodes == 1 or any("tolerate_node_failures" in line for line in [*job.site.resources, *job.site.directives]):
        return job
    note = "A dead node may end this job before it is reported. If it is for PBS Pro or OpenPBS 19 or later, add "
    return replace(job, notes=[*job.notes, f"{note}`{script.SURVIVE['pbs']}` to site.directives."])


def _pbs_version() -> int:
    """The major version, such as 20 or 2022. It is 0 for Torque, for Slurm's qsub, and where there is none."""
    try:
        done = subprocess.run(["qsub", "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return 0
    match = re.search(rb"pbs_version = \D*(\d+)", done.stdout + done.stderr)
    return int(match[1]) if match else 0


def _hand_over(job: script.Job, store: Store, *, only_print: bool) -> None:
    content = script.text(job).encode(errors="surrogateescape")
    for note in job.notes:
        terminal.warn(note)
    if names := variables.left_behind(os.environ, job.named_variables):
        terminal.warn(
            f"Left out of the job script, since they may hold secrets: {', '.join(names)}. "
            "To pass one on by name, add runtime.variables=[NAME]."
        )
    if only_print:
        sys.stdout.buffer.write(content)
        return

    path = store.path / "jobs" / f"{new_id()}.sh"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomic(path, content)
    program, own = _PROGRAMS[job.scheduler], variables.outside_the_job(os.environ)
    try:
        done = subprocess.run([program, str(path)], env=own, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except OSError:
        raise ScalemarkError(f"There is no {program} here. Run this on a login node; the script is {path}.") from None
    if done.returncode:
        cause = one_line(done.stderr or done.stdout, 300).rstrip(".")
        raise ScalemarkError(f"{program} refused the job ({cause}). Check the site.* keys; the script is {path}.")
    terminal.say(f"{done.stdout.strip()}\nIts log will be in this folder. Its script is {path}.")


def _get_weights(settings: Settings, name: str, *, fetch: bool) -> None:
    """Check or download the weights on the login node, since the job may have no network."""
    login_node = probe(compose([]).first, [models.key(settings)], gpus=False)
    urls = models.cost(settings, login_node)["weights"]
    weights.find(name, settings.model, tuple(urls.items()), fetch=fetch)


def _scheduler(points: Sequence[Settings]) -> str:
    if unscheduled := next((point for point in points if not node_paths.shared(point)), None):
        raise BadInput(
            f"launcher={unscheduled.launcher.name} reaches its nodes from this machine, so it needs no batch job. "
            "Run the command without `submit`, in tmux or under nohup if it is long."
        )
    if points[0].site.scheduler != "auto":
        return points[0].site.scheduler
    kinds = {point.launcher.allocation for point in points} & _PROGRAMS.keys()
    if len(kinds) != 1:
        raise BadInput("Choose a scheduler: add launcher=slurm, launcher=pbs, or site.scheduler=slurm or pbs.")
    return str(kinds.pop())


def _default_launcher(overrides: list[str], settings: Settings, scheduler: str) -> list[str]:
    chosen = any(word.startswith("launcher=") for word in overrides) or settings.launcher.name != "local"
    return [] if chosen else [f"launcher={scheduler}"]


def _job(request: Request, scheduler: str, work: Duration, time: str | None, *, resumes: bool) -> script.Job:
    """Sizes the job. The caller appends scalemark's arguments to its command."""
    site = request.first.site
    shapes, misfits = _fitting_shapes(request)
    nodes = max(n for _, _, n in shapes)
    per_node = max(max(gpus // n, max(settings.devices or [0]) + 1) for settings, gpus, n in shapes)
    notes = [f"The job asks for {terminal.count(nodes, 'node')} of {terminal.count(per_node, 'rank')}."]
    notes += [f"{why} It will be skipped." for why in misfits]
    if time:
        seconds = walltime.parse(time)
    else:
        guess = walltime.with_margin(work)
        seconds = round(min(guess.seconds, 3600 * (site.max_hours or 10_000)))
        cut = " (cut to site.max_hours)" if seconds < guess.seconds else ""
        notes += [f"Wall time {clock(seconds)}{cut}, which --time overrides. It assumes:"]
        notes += [f"- {assumption}" for assumption in guess.assumptions]
    if resumes and site.restarts:
        notes.append(f"If time runs out, the job queues itself again, at most {terminal.count(site.restarts, 'time')}.")
    if unsafe := database.unsafe_file_system(typed_path(request.first.store)):
        notes.append(f"The store is on {unsafe}, where SQLite is unsafe, so the job writes records only.")
        notes.append("`scalemark report` and `ui` read those. For a server: MLFLOW_TRACKING_URI=... scalemark sync")
    # qsub refuses a job that names a variable which is not set.
    named = sorted({n for point in request.points for n in point.settings.runtime.variables if n in os.environ})
    return script.Job(
        scheduler=scheduler,
        site=site,
        name=request.first.experiment,
        nodes=nodes,
        per_node=per_node,
        on_cpu=all(point.settings.gpu.name == "cpu" for point in request.points),
        seconds=seconds,
        notes=notes,
        folder=Path.cwd(),
        variables=variables.carried(os.environ),
        named_variables=named,
        command=[sys.executable, "-m", "scalemark"],
        resumes=resumes,
    )


def _job_keys(request: Request, job: script.Job) -> list[str]:
    """The overrides that the job adds to the user's."""
    unsafe = database.unsafe_file_system(typed_path(request.first.store))
    added = {"launcher.per_node": job.per_node, **({"tracking": "offline"} if unsafe else {})}
    typed_keys = {word.partition("=")[0] for word in request.name}
    return [f"{key}={value}" for key, value in added.items() if key not in typed_keys]


def _fitting_shapes(request: Request) -> tuple[list[tuple[Settings, int, int]], list[str]]:
    """The (settings, ranks, nodes) of each run that fits the site's nodes, and why any others do not."""
    per_node = request.first.site.gpus_per_node
    shapes = [(point.settings, *shape) for point in request.points for shape in _shapes(point.settings, per_node)]
    misfits = sorted({why for _, gpus, nodes in shapes if (why := _misfit(gpus, nodes, per_node))})
    if not (fitting := [shape for shape in shapes if not _misfit(*shape[1:], per_node)]):
        raise BadInput(f"{misfits[0]} Change gpus or nodes.")
    return fitting, misfits


def _misfit(gpus: int, nodes: int, per_node: int | None) -> str | None:
    if gpus % nodes:
        return f"gpus={gpus} does not divide among the {nodes} nodes that it needs."
    if per_node and gpus > nodes * per_node:
        return f"gpus={gpus} does not fit {terminal.count(nodes, 'node')} of {per_node}."
    return None


def _shapes(settings: Settings, per_node: int | None) -> list[tuple[int, int]]:
    """The (ranks, nodes) of each run of a point. gpus=fit has several."""
    gpus, nodes = settings.gpus, settings.nodes
    per_node = per_node if settings.launcher.per_node == "auto" else settings.launcher.per_node
    if settings.launcher.allocation == "local" or gpus == 1:
        nodes = 1
    if not per_node and (nodes == "auto" or isinstance(gpus, str)):
        raise BadInput(f"The nodes for gpus={gpus} cannot be counted. Add site.gpus_per_node=N, or a site profile.")
    if isinstance(gpus, str):
        nodes = 1 if nodes == "auto" else nodes
        counts = {2**power for power in range((per_node or 1).bit_length()) if gpus == "fit"} | {per_node or 1}
        return [(nodes * each, nodes) for each in sorted(counts)]
    return [(gpus, -(-gpus // (per_node or 1)) if nodes == "auto" else nodes)]
