"""The JSON files that pass between the driver and the ranks. Sizes are in bytes, and an unknown value is None."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict

from scalemark.protocol.machine import Architecture
from scalemark.protocol.microbenchmarks import MicrobenchmarkRequest
from scalemark.protocol.soak import SoakRequest
from scalemark.protocol.spec import Flat
from scalemark.protocol.telemetry import Telemetry

if TYPE_CHECKING:
    from typing import NotRequired

# The stages of RankProgress that the driver acts on. Any other stage is only displayed.
STARTING, JOINING, WARM_UP, TIMING = "starting", "joining", "warm-up", "timing"


class RankInput(TypedDict):
    """spec.json, the same for every rank."""

    spec: Flat
    listing: str | None  # the folder with the dataset's cached sample list
    images: str | None  # the dataset's folder
    checkpoints: str | None  # the folder that this run may write them in
    most_images: int | None  # read no more than this many of the rank's shard
    weights: str | None
    model_folders: list[str]  # added to sys.path, for a custom model
    cache: str | None  # for TensorRT engines
    timeout: float
    memory_limit: int | None  # under batch=max
    trial: bool  # a batch=max trial, which must fit with headroom
    decoder_reserve: int  # GPU memory that torch must leave free, under batch=max
    unused_parameters: bool  # some of the model's parameters get no gradient
    architecture: Architecture | None  # of a model that transformers builds
    microbenchmark: MicrobenchmarkRequest | None  # run this in place of the timing loop
    soak: SoakRequest | None  # or this


class HostSample(TypedDict):
    """An item of rank-N.host.json, which local rank 0's agent writes. The figures are for the whole node."""

    time: float  # Unix time
    cpu_percent: float | None  # of all CPUs, since the previous sample
    memory_used: int | None  # without the page cache
    memory: int | None


class StorageReads(TypedDict):
    delivered: int  # encoded images in the timed steps
    pages: int  # the same, rounded up to whole pages
    fetched: int | None  # from storage and not the page cache
    working_set: int
    cycled: bool  # the loader wrapped around its shard
    still_cached: float | None  # data.cache=cold: the fraction left in memory after eviction
    read_seconds: float | None  # data.cache=warm: the time to read one sample
    memory: int | None  # the node's RAM


class Accuracy(TypedDict):
    """Counts of images."""

    top1: int
    top5: int
    not_finite: int
    images: int


class CheckpointTimings(TypedDict):
    bytes: int  # of the whole checkpoint, on disk
    save_seconds: float
    restore_seconds: float
    fetched: int | None  # by this rank's restore, from storage and not the page cache
    differing: int  # tensors that came back changed
    blocked_seconds: float  # by the call that starts an asynchronous save
    stall_seconds: float  # that, and the time lost in slower steps while it wrote
    async_seconds: float  # from that call until all was on disk


class CompilerStats(TypedDict, total=False):
    in_window: bool  # it compiled during the timed steps. TensorFlow reports only this.
    cache_hits: int
    cache_misses: int
    graph_breaks: int
    graphs_skipped: int  # CUDA graphs


class Outcome(TypedDict):
    """What happened in the window, apart from its timings."""

    losses: list[float | None]  # one for each training step; None if not finite
    skipped_steps: int | None  # by the fp16 loss scaler
    peak_memory: int | None
    peak_reserved: int | None
    state_bytes: NotRequired[int]  # this rank's weights, gradients and optimizer state
    checkpoint: NotRequired[CheckpointTimings]
    forward_ms: NotRequired[float | None]  # the median
    host_clock: NotRequired[bool]  # step times measure kernel launches, not device work
    compiler: NotRequired[CompilerStats]
    not_finite: NotRequired[bool]  # the last inference batch's logits
    accuracy: NotRequired[Accuracy]
    storage: NotRequired[StorageReads]  # for real data
    build_seconds: NotRequired[float]  # this and the next are for ONNX Runtime and TensorRT
    engine_error: NotRequired[float]


class Timings(TypedDict):
    first_seconds: float | None  # the first warm-up batch, which includes compilation
    warmup_seconds: float
    seconds: float  # the window: wall time between two barriers
    step_seconds: list[float]  # each timed step on the device's timeline, including its wait for data
    wait_seconds: list[float]  # how long the device waited for data in each step


class RankOutput(Timings, Outcome):
    """rank-N.json. For an external tool it has only telemetry."""

    ready: float  # Unix time at which warm-up began
    telemetry: Telemetry | None


class RankProgress(TypedDict):
    """scratch/progress-N.json, rewritten periodically."""

    time: float
    stage: str
    step: int


class Heartbeat(TypedDict):
    """scratch/alive-N.json, which the rank's agent rewrites periodically."""

    host: str
    alias: NotRequired[str | None]  # Slurm's name for the node, which need not be its hostname
    beat: int


class RankError(TypedDict):
    """rank-N.error.json: the exception that ended the rank."""

    rank: int
    time: float
    type: str | None  # None for a ScalemarkError, whose message is complete
    message: str


class Endpoint(TypedDict):
    host: str
    address: str


class RankExit(TypedDict):
    """rank-N.exit.json, from the rank's agent."""

    rank: int
    host: str
    alias: NotRequired[str | None]
    time: float
    status: int | None  # negative for a signal; None if the rank never started
    stopped: bool  # the agent was asked to stop it
    boot_id: NotRequired[str | None]  # the same in every container and namespace of a machine
    identity: NotRequired[str]  # in a preflight. It differs between containers or namespaces of one machine.
    uuids: NotRequired[list[str]]  # in a preflight, of the node's GPUs
    oom_kill: NotRequired[bool]  # the kernel's OOM killer ran on this node in the meantime
    image: NotRequired[str | None]  # the container image's digest, from local rank 0
    problem: NotRequired[str]  # why the rank could not start, with a line for each reason
    elapsed: NotRequired[float]  # in a joint launch, seconds from the imports to the end of this part
    timed_out: NotRequired[bool]  # in a joint launch
    lost: NotRequired[Endpoint]  # rank 0's node, if it became unreachable
