"""The JSON files that pass between the driver and the ranks. Sizes are in bytes, and an unknown value is None."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypedDict

from scalemark.protocol.fabric import Collective, NodeLinks, Timing
from scalemark.protocol.machine import Gpu, NodeInventory, Versions
from scalemark.protocol.soak import SoakRequest
from scalemark.protocol.spec import Flat

if TYPE_CHECKING:
    from typing import NotRequired

Microbenchmark = Literal[
    "rates", "copy", "p2p", "allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "sendrecv",
]  # fmt: skip
PARTIAL = "partial-{}.json"  # in scratch/: a rank's MicrobenchmarkOutput so far, for when a later collective hangs
# The stages of RankProgress that the driver acts on. Any other stage is only displayed.
STARTING, JOINING, WARM_UP, TIMING = "starting", "joining", "warm-up", "timing"
FAULTY_THROTTLES = ("hardware-slowdown", "software-thermal", "hardware-thermal", "power-brake")  # not a power cap


class MicrobenchmarkRequest(TypedDict):
    name: Microbenchmark  # allreduce for any of the collectives
    gradient_bytes: int  # an extra all-reduce size, or 0
    seconds: float  # the driver's time limit, counted from when all ranks are up
    collectives: list[Collective]
    max_bytes: int | None  # by default 16 GB, and 16 MB on CPUs. Memory and the time limit can lower it.
    largest_sizes: int | None  # report only this many sizes, each half of the next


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
    microbenchmark: MicrobenchmarkRequest | None  # run this in place of the timing loop
    soak: SoakRequest | None  # or this


class RankInfo(TypedDict):
    """rank-N.system.json: where the rank runs. Written before the first step."""

    rank: int
    host: str
    gpu: Gpu | None
    software: Versions
    cpus: NotRequired[str]  # after binding, as in 0-3,8
    granted_cpus: NotRequired[str]  # before binding. An external tool's ranks have neither this nor pid.
    pid: NotRequired[int]
    memory_node: NotRequired[int | None]  # with tuning.bind
    node: NotRequired[NodeInventory]  # this and the next come from local rank 0 only
    environment: NotRequired[dict[str, str]]


class Sample(TypedDict):
    seconds: float  # since the window opened
    utilisation: float | None
    power_w: float | None
    temperature_c: float | None
    sm_clock_mhz: float | None
    memory_clock_mhz: float | None
    throttle: int | None  # NVML's bit mask of reasons


class HostSample(TypedDict):
    """An item of rank-N.host.json, which local rank 0's agent writes. The figures are for the whole node."""

    time: float  # Unix time
    cpu_percent: float | None  # of all CPUs, since the previous sample
    memory_used: int | None  # without the page cache
    memory: int | None


class CardHealth(TypedDict):
    """A rank that crashes also writes this to rank-N.health.json."""

    throttle_shares: dict[str, float]  # percent of samples, by reason
    power_limit_w: float | None
    full_power_limit_w: float | None
    pcie_width: int | None
    full_pcie_width: int | None
    processes: list[int] | None
    corrected_errors: int | None  # during the window
    uncorrected_errors: int | None  # since the NVIDIA driver loaded
    failed_remap: bool  # ever
    new_errors: dict[str, int]  # the rise in each counter of protocol.counters that can be read
    lost: bool


class Telemetry(TypedDict):
    samples: list[Sample]
    power_w: float | None
    throttle_reasons: list[str] | None
    health: CardHealth | None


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


class CollectiveOutput(TypedDict):
    sizes: list[Timing]  # every rank has the same times
    wrong: int  # values that reached this rank wrong
    limited_by: Literal["memory", "time"] | None  # why it stopped short of the largest size


PeerCopy = TypedDict(
    "PeerCopy",
    {
        "from": int,
        "to": int,
        "gb_s": float,
        "microseconds": float,
        "peer_access": bool,
        "correct": bool,
        "link": "NotRequired[str | None]",  # added by the driver, as in `nvidia-smi topo -m`
    },
)


class MicrobenchmarkOutput(TypedDict, total=False):
    """rank-N.json, for a microbenchmark. It has `about` and the keys of that microbenchmark."""

    about: RankInfo
    tflops: float  # rates
    memory_gb_s: float
    to_device_gb_s: float  # copy
    to_host_gb_s: float
    pairs: list[PeerCopy]  # p2p
    uuids: list[str | None]
    collectives: dict[Collective, CollectiveOutput]  # allreduce
    transports: list[str]
    links: NodeLinks  # from local rank 0


class RankProgress(TypedDict):
    """scratch/progress-N.json, rewritten periodically."""

    time: float
    stage: str
    step: int


class Heartbeat(TypedDict):
    """scratch/alive-N.json, which the rank's agent rewrites periodically."""

    host: str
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
    time: float
    status: int | None  # negative for a signal; None if the rank never started
    stopped: bool  # the agent was asked to stop it
    oom_kill: NotRequired[bool]  # the kernel's OOM killer ran on this node in the meantime
    image: NotRequired[str | None]  # the container image's digest, from local rank 0
    problem: NotRequired[str]  # why the rank could not start
    lost: NotRequired[Endpoint]  # rank 0's node, if it became unreachable
