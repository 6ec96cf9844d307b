"""One launch of one point, from an empty folder to a stored record."""

import contextlib
import dataclasses
import errno
import shutil
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from scalemark.config import node_paths
from scalemark.config.schema import Settings
from scalemark.datasets.catalogue import Dataset
from scalemark.driver import interrupts
from scalemark.driver.launch import command, failures, hook, preflight, presets, watch
from scalemark.driver.launch.watch import Failure
from scalemark.driver.plan import checkpoints, own_model
from scalemark.driver.plan.points import Planned
from scalemark.driver.results import collect, external
from scalemark.errors import ScalemarkError, one_line
from scalemark.files import cache_folder, digest, write_json
from scalemark.protocol.microbenchmarks import MicrobenchmarkRequest
from scalemark.protocol.order import CARRIED
from scalemark.protocol.ranks import TIMING, WARM_UP, RankInput
from scalemark.protocol.result import Result, now, timestamp
from scalemark.protocol.soak import SoakRequest
from scalemark.protocol.spec import Spec
from scalemark.store.records import Store

Show = Callable[[str], None]

_COMPILED = "TORCHINDUCTOR_CACHE_DIR"


@dataclasses.dataclass(frozen=True)
class Ended:
    """A run that a joint launch has made."""

    watch: watch.Watch  # as if it had been launched alone
    began: float  # Unix time. The launch's start-up counts in its first window.
    ended: float
    neighbours: int = 0  # the other runs on its node at the same time


def execute(point: Planned, blank: Result, store: Store, show: Show, ran: Ended | None = None) -> Result:
    """Runs the point unless it ran already, and stores its record, starting from blank.

    An interruption is stored, and raised again."""
    with store.begin(blank) as folder:
        write_json(folder / "config.json", point.settings.flat(), indent=2)
        outcome: Result | Failure = blank
        try:
            if point.skip:
                outcome = dataclasses.replace(blank, status="skipped", reason=point.skip)
            elif isinstance(outcome := launch(point, blank, folder, show, ran), Failure):
                if outcome.status == "interrupted" and not blank.attempt:  # only a verdict must tell the two apart
                    outcome = dataclasses.replace(outcome, status="failed")
                blank = dataclasses.replace(blank, findings=[*blank.findings, *collect.card_findings(point, folder)])
            else:
                outcome = _with_system(outcome, point, folder)
        except interrupts.Interrupted as signal:
            outcome = Failure(f"Stopped by {signal}", "Use resume=true to continue.", status="interrupted")
            raise
        except ScalemarkError as error:
            outcome = Failure(str(error).rstrip("."))
        except OSError as error:
            outcome = Failure(f"{error.strerror}: {error.filename or folder}")
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
        except Exception as error:
            cause = f"scalemark could not process this run ({type(error).__name__}: {one_line(error, 200)})"
            outcome = Failure(cause, "Please report it.", log="driver.log")
            (folder / "driver.log").write_text(traceback.format_exc())
        finally:
            with interrupts.deferred():
                if isinstance(outcome, Failure):
                    outcome = outcome.stored_in(blank)
                    with contextlib.suppress(Exception):  # malformed rank files may be why it failed
                        outcome = _with_system(outcome, point, folder)
                result = dataclasses.replace(outcome, ended=timestamp(ran.ended) if ran else now())
                store.finish(result)
    return result


def _with_system(result: Result, point: Planned, folder: Path) -> Result:
    return dataclasses.replace(
        result, system=result.system | collect.system(point, folder, result.system.get("software", {}))
    )


def launch(point: Planned, blank: Result, folder: Path, show: Show, ran: Ended | None = None) -> Result | Failure:
    spec, images = point.spec, point.images()
    if images and spec.data.hook and (failure := hook.before(_launch_of(point, images), images.folder, folder)):
        return failure
    if ran:
        launched, watched = ran.began, ran.watch
        for path in watched.folder.iterdir():
            path.rename(folder / path.name)
        watched.folder = folder
    else:
        launched = time.time()
        with checkpoints.temporary_folder(point.settings, spec, point.cost, folder) as checkpoint_folder:
            watched = start(point, folder, show, checkpoints=checkpoint_folder)
    if spec.preset:
        return external.result(point, blank, watched)
    if result := collect.result(point, blank, folder, launched):
        return result
    if shutil.disk_usage(folder).free < 2**16:
        raise OSError(errno.ENOSPC, "No space left on device")
    failure = failures.explain(watched, out_of_memory(point))
    if failure.status != "failed" or watched.launch.allocation.local:
        return failure
    return dataclasses.replace(failure, silent=failures.silent_hosts(watched, failure))


def start(
    point: Planned,
    folder: Path,
    show: Show,
    microbenchmark: MicrobenchmarkRequest | None = None,
    soak: SoakRequest | None = None,
    checkpoints: Path | None = None,
) -> watch.Watch:
    def progress(stage: str, step: int, elapsed: float) -> None:
        total = {WARM_UP: point.spec.warmup, TIMING: point.spec.steps}.get(stage)
        show(stage + (f", step {step + 1} of {total}" if total else "") + f" ({elapsed:.0f} s)")

    launch = prepare(point, folder, microbenchmark, soak, checkpoints)
    timeout_once_up = microbenchmark["seconds"] if microbenchmark else None
    return watch.start(launch, folder, progress, timeout_once_up, open_ended=bool(soak))


def prepare(
    point: Planned,
    folder: Path,
    microbenchmark: MicrobenchmarkRequest | None = None,
    soak: SoakRequest | None = None,
    checkpoints: Path | None = None,
) -> command.Launch:
    """Writes the ranks' input."""
    spec, images = point.spec, point.images()
    rank_input = RankInput(
        spec=spec.flat(),
        listing=str(images.listing) if images else None,
        images=str(images.folder) if images else None,
        checkpoints=str(checkpoints) if checkpoints else None,
        most_images=point.most_images,
        weights=str(weights) if (weights := _weights(point)) else None,
        model_folders=own_model.sources(point.settings, spec.model).folders,
        cache=_engine_cache(spec, point.settings),
        timeout=point.settings.timeout,
        memory_limit=point.memory_limit,
        trial=point.trial,
        decoder_reserve=point.decoder_reserve,
        unused_parameters=point.cost["unused"],
        architecture=point.cost.get("architecture"),
        microbenchmark=microbenchmark,
        soak=soak,
    )
    write_json(folder / "spec.json", rank_input, indent=2)
    launch = _launch_of(point, images)
    if checkpoints:
        launch = dataclasses.replace(launch, checkpoints=checkpoints, mounts=launch.mounts | {str(checkpoints): True})
    return launch


def check_set_up(points: Sequence[Planned], hosts: Sequence[str], store: Store) -> None:
    """Raises BadInput, with every host's problem, if any of these hosts lacks what the points need.

    The points share their launcher and runtime. It takes one quick launch, and none on this machine alone."""
    points = [point for point in points if not point.skip]
    if not points or points[0].machine.allocation.local:
        return
    launches = [_launch_of(point, point.images()) for point in points]
    mounts = {path: writable for each in launches for path, writable in each.mounts.items()}
    carried = {place: file for each in launches for place, file in each.carried.items()}
    nodes = dataclasses.replace(launches[0].allocation, hosts=tuple(hosts))
    preflight.require(dataclasses.replace(launches[0], allocation=nodes, mounts=mounts, carried=carried), store)


def check_host_list(points: Sequence[Planned], store: Store) -> None:
    """Raises BadInput if the user's list for mpirun has one machine twice. Over a stream, the probe has checked."""
    for point in points:
        nodes = point.machine.allocation
        if nodes.kind == "hosts" and point.spec.nodes > 1 and not point.skip:
            used = dataclasses.replace(nodes, hosts=nodes.hosts[: point.spec.nodes])
            preflight.require_distinct(command.Launch("preflight", point.settings, used, gpus=False), store)


def _launch_of(point: Planned, images: Dataset | None) -> command.Launch:
    spec, settings, allocation = point.spec, point.settings, point.machine.allocation
    variables = command.rank_variables(spec)
    if spec.image and point.machine.built_for_rocm and not spec.on_cpu:
        variables |= command.miopen_caches(shared=allocation.shared)
    if _COMPILED in variables and not allocation.shared:
        variables[_COMPILED] = str(node_paths.cache(settings) / "compiled")
    own, weights = own_model.sources(settings, spec.model), _weights(point)
    mounts = {str(path): False for path in [*(images.paths() if images else []), weights, *own.folders] if path}
    carried = own.carried | ({weights: point.weights} if weights and point.weights and not allocation.shared else {})
    if cache := variables.get(_COMPILED) or _engine_cache(spec, settings):
        if allocation.shared:
            _make_cache(Path(cache))
        if spec.image or not allocation.shared:  # the agents make it on the nodes
            mounts[cache] = True
    ranks, tool = spec.gpus, None
    if spec.preset:
        given = spec.data.root and str(node_paths.in_launch(settings, spec.data.root))
        root = str(images.folder) if images and point.location and point.location.shards else given
        tool = presets.command(settings, spec, root)
        variables |= presets.variables(settings, spec, root)
        mounts |= dict.fromkeys(filter(None, [given, *presets.mounts(settings)]), False)
        carried |= presets.carried(settings)
        ranks = 1 if settings.preset.processes == "one" else ranks
    return command.Launch(
        "run", settings, allocation, ranks, spec.nodes, not spec.on_cpu, variables, mounts, tool, carried=carried
    )


def _make_cache(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        variable = "SCALEMARK_CACHE" if folder.is_relative_to(cache_folder()) else _COMPILED
        raise ScalemarkError(f"Cannot make {folder}: {error.strerror}. Set {variable} to another folder.") from None


def _weights(point: Planned) -> Path | None:
    """Where the ranks find the weights."""
    if point.weights is None or point.machine.allocation.shared:
        return point.weights
    return CARRIED / "weights" / digest(str(point.weights)) / point.weights.name


def _engine_cache(spec: Spec, settings: Settings) -> str | None:
    return str(node_paths.cache(settings) / "engines") if spec.backend == "tensorrt" else None


def out_of_memory(point: Planned) -> Failure:
    batch = point.spec.batch
    if batch == 1 and point.spec.is_language_model:
        advice = "Try activation_checkpointing=true, parallel=fsdp on more GPUs, or a smaller seq_len."
    elif batch == 1:
        advice = "Try a smaller model or image_size."
    elif point.settings.batch == "max" or "batch=max" not in point.settings.backend.features:
        advice = "Try a smaller batch."
    else:
        advice = "Try batch=max to find the largest that fits."
    return Failure(f"Out of memory at batch={batch} on {point.placement.device}", advice, status="oom")
