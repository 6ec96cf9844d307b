"""`python -m scalemark.worker run FOLDER`, or `probe FOLDER`. It talks to the driver only through files in FOLDER."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import sys
import time
import traceback
from pathlib import Path
from typing import NoReturn, cast

from scalemark.errors import ScalemarkError
from scalemark.files import read_json, write_json
from scalemark.protocol.joint import JOINT
from scalemark.protocol.listing import Shard
from scalemark.protocol.machine import ProbeRequest, RankInfo
from scalemark.protocol.ranks import JOINING, RankError, RankInput, RankOutput
from scalemark.protocol.spec import Spec
from scalemark.protocol.telemetry import READINGS
from scalemark.system import host, inventory
from scalemark.system.lifetime import die_with_agent
from scalemark.system.variables import show_only
from scalemark.worker import binding, joint, preflight, soak, storage
from scalemark.worker.loop import Progress, measure
from scalemark.worker.telemetry import Telemetry, bus_reading, recorded
from scalemark.worker.workload import Job, Profiled, Workload, backend_module

_PROFILED_STEPS = 3
SHUTDOWN_SECONDS = 60


def main() -> NoReturn:
    die_with_agent()
    if "SCALEMARK_CPUS" in os.environ:
        os.sched_setaffinity(0, host.cpu_list(os.environ["SCALEMARK_CPUS"]))
    command, folder = sys.argv[1], Path(sys.argv[2])
    if command == "preflight":
        if problem := preflight.problem(folder):
            sys.stderr.write(f"{problem}\n")
        _exit(1 if problem else 0)
    if command == "generate":
        from scalemark.worker import files

        files.answer(folder, int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
        _exit(0)
    if command == "probe":
        request: ProbeRequest = read_json(folder / "request.json")
        sys.path += request["model_folders"]
        write_json(folder / "probe.json", backend_module(request["backend"], "probe").probe(request))
        _exit(0)

    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)  # so that a hung rank logs its stack
    _run_and_report(folder, int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"]))


def _run_and_report(folder: Path, rank: int, local_rank: int, part: joint.Forked | None = None) -> NoReturn:
    try:
        if (folder / JOINT).exists():
            _exit(joint.serve(folder, rank, _run_and_report))
        run(folder, rank, local_rank, part)
    except BaseException as error:
        kind = None if isinstance(error, ScalemarkError) else type(error).__name__
        report = RankError(rank=rank, time=time.time(), type=kind, message=str(error))
        with contextlib.suppress(OSError):  # the disk may be what failed
            write_json(folder / f"rank-{rank}.error.json", report, durable=False)
            traceback.print_exc()
        _exit(1)


def run(folder: Path, rank: int, local_rank: int, part: joint.Forked | None = None) -> NoReturn:
    """Ends the process itself: returning would run the loader's and the process group's destructors, which can hang."""
    inputs: RankInput = read_json(folder / "spec.json")
    spec = Spec.from_flat(inputs["spec"])
    microbenchmark = inputs["microbenchmark"]
    progress = Progress()
    progress.publish(folder, rank, interval=max(1, spec.gpus / 32))
    with contextlib.suppress(OSError):  # the OOM killer should choose a rank, not the driver
        Path("/proc/self/oom_score_adj").write_text("1000")

    sys.path += inputs["model_folders"]
    environment = inventory.environment(os.environ)  # before _job changes CUDA_VISIBLE_DEVICES
    job = _job(inputs, spec, rank, local_rank, folder, part)
    backend = backend_module(spec.backend, "workload")
    if microbenchmark:
        microbenchmarks = backend_module(spec.backend, "microbenchmarks")
        microbenchmarks.prepare(microbenchmark)
    progress.stage = JOINING
    workload: Workload = backend_module(spec.backend, "replay").Replayed(job) if inputs["soak"] else backend.build(job)

    gpu = workload.gpu()
    info = RankInfo(rank=rank, host=host.name(), pid=os.getpid(), gpu=gpu, software=workload.software())
    info["granted_cpus"] = host.cpu_ranges(host.allowed_cpus())  # after the framework has loaded, before we bind
    job.claim_gpu(gpu["uuid"] if gpu else None)
    if local_rank == 0:
        info["node"] = inventory.node(inputs["checkpoints"] or inputs["images"], with_gpus=not spec.on_cpu)
        info["environment"] = environment
        info["bus"] = bus_reading() if gpu else None
    if spec.on_cpu and spec.devices:  # after the inventory, which counts the node's cores
        binding.bind_cpu_devices([spec.devices[local_rank]], spec.threads)
    elif spec.tuning.bind:
        cpus_needed = spec.threads + (spec.data.workers or 0) + (0 if spec.on_cpu else 1)  # NCCL keeps a thread busy
        info["memory_node"] = binding.bind(gpu["pci"] if gpu else None, cpus_needed, workload.gather, rank)
    info["cpus"] = host.cpu_ranges(host.allowed_cpus())
    # Written before the first step, so that a run that fails there still records where it ran.
    write_json(folder / f"rank-{rank}.system.json", info, durable=False)

    readings = folder / READINGS.format(rank)
    if microbenchmark:
        progress.stage = microbenchmark["name"]
        used = [gpu] if gpu else []
        if gpu and microbenchmark["name"] == "p2p":  # one process, with all of the node's GPUs
            used = list(map(backend_module(spec.backend, "device").describe_gpu, spec.devices or ()))
        cards = [Telemetry(each["uuid"]) for each in used]
        with recorded(readings, cards), contextlib.ExitStack() as window:
            for card in cards:
                window.enter_context(card)
            measured = microbenchmarks.measure(microbenchmark, workload, progress)
        write_json(folder / f"rank-{rank}.json", {"about": info, **measured})
    elif inputs["soak"]:
        soak.run(inputs["soak"], job, cast(soak.Replaying, workload), progress, folder)
    else:
        telemetry = Telemetry(gpu["uuid"] if gpu else None)
        with recorded(readings, [telemetry] if gpu else []):
            output = _benchmark(job, workload, progress, telemetry, part.neighbours if part else None)
        if inputs["checkpoints"]:
            checkpoint = backend_module(spec.backend, "checkpoint")
            with storage.naming_a_full_disk(target := Path(inputs["checkpoints"])):
                output["checkpoint"] = checkpoint.measure(workload, target, progress)
        write_json(folder / f"rank-{rank}.json", output)
        if spec.profile:  # after the timings are on disk
            progress.stage, progress.step = "profiling", 0
            _profile(job, cast(Profiled, workload), folder)
    workload.barrier()  # no rank exits before all have written their output
    faulthandler.dump_traceback_later(SHUTDOWN_SECONDS, exit=True)  # works even if the hung call holds the GIL
    workload.close()
    _exit(0)


def _job(inputs: RankInput, spec: Spec, rank: int, local_rank: int, folder: Path, part: joint.Forked | None) -> Job:
    listing = inputs["listing"]
    shard = (
        Shard.of(Path(listing), rank, spec.gpus, spec.seed, spec.data.first_label, spec.classes) if listing else None
    )
    return Job(
        spec,
        rank,
        local_rank,
        shard.first(inputs["most_images"]) if shard and inputs["most_images"] else shard,
        inputs["timeout"],
        weights=Path(inputs["weights"]) if inputs["weights"] else None,
        cache=Path(inputs["cache"]) if inputs["cache"] else None,
        memory_limit=inputs["memory_limit"],
        trial=inputs["trial"],
        decoder_reserve=inputs["decoder_reserve"],
        unused_parameters=inputs["unused_parameters"],
        architecture=inputs["architecture"],
        scratch=folder / "scratch",
        connect=part.connect if part else None,
        only_own_gpu=_hide_other_gpus(spec),
    )


def _hide_other_gpus(spec: Spec) -> bool:
    """Compiled kernels are cached by device index. A node's only rank therefore makes its GPU number 0, so that
    `check` and `diagnose` compile once and not once for each GPU."""
    if spec.on_cpu or spec.tuning.compile == "none" or spec.devices is None or len(spec.devices) > 1:
        return False
    return spec.devices[0] != 0 and show_only(spec.devices[0], os.environ)


def _benchmark(
    job: Job, workload: Workload, progress: Progress, telemetry: Telemetry, neighbours: joint.Neighbours | None
) -> RankOutput:
    spec, shard = job.spec, job.shard
    progress.stage = "preparing the model"
    workload.prepare()
    progress.stage = "starting the loader"
    still_cached, read_seconds = _prepare_page_cache(job, workload, progress)
    workload.start_loader()
    meter = storage.Meter(shard is not None and storage.reads_are_counted(shard))
    ready = time.time()
    gate = neighbours or contextlib.nullcontext()
    timings = measure(workload, spec.warmup, spec.steps, progress, [gate, telemetry, meter], spec.accumulate)
    output: RankOutput = {"ready": ready, **timings, **workload.outcome(), "telemetry": telemetry.report()}
    if shard is not None:
        warmup_images, timed_images = spec.warmup * spec.step_images, spec.steps * spec.step_images
        output["storage"] = {
            "delivered": shard.bytes_in(warmup_images, timed_images),
            "pages": shard.bytes_in(warmup_images, timed_images, pages=True),
            "fetched": meter.fetched,
            "working_set": shard.bytes_in(0, min(len(shard), warmup_images + timed_images)),
            "cycled": warmup_images + timed_images > len(shard),
            "still_cached": still_cached,
            "read_seconds": read_seconds,
            "memory": host.total_memory(),
        }
    if neighbours:
        neighbours.keep_loaded(workload)
    return output


def _profile(job: Job, workload: Profiled, folder: Path) -> None:
    """Rank 0 records. The others run the same steps, for the all-reduce."""

    def step() -> None:
        for _ in range(job.spec.accumulate):
            workload.step(workload.next_batch())

    if job.rank == 0:
        workload.profile(step, _PROFILED_STEPS, folder)
    else:
        for _ in range(_PROFILED_STEPS + 1):
            step()


def _prepare_page_cache(job: Job, workload: Workload, progress: Progress) -> tuple[float | None, float | None]:
    """Applies data.cache, and returns StorageReads' still_cached and read_seconds."""
    spec, still_cached, read_seconds = job.spec, None, None
    if job.shard is not None and spec.data.cache != "as-is":
        progress.stage = "warming the page cache" if spec.data.cache == "warm" else "evicting the page cache"
        batches = (spec.warmup + spec.steps) * spec.accumulate + spec.queue_capacity + 1  # including prefetch
        samples = job.shard.first(batches * spec.batch)
        if spec.data.cache == "warm":
            storage.preload(samples)
            read_seconds = storage.read_seconds(samples)
        else:
            storage.evict(samples)
            workload.barrier()  # ranks can share a file
            still_cached = storage.still_cached(samples)
        workload.barrier()
    return still_cached, read_seconds


def _exit(status: int) -> NoReturn:
    """Skip the interpreter's shutdown, in which a broken process group or a busy loader can hang."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status)
