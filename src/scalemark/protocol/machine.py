"""What is known about a node and its GPUs. A value that cannot be read is None."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Optional, TypedDict

from scalemark.protocol.telemetry import BusReading, CardReading, HostReading

if TYPE_CHECKING:
    from typing import NotRequired

SNAPSHOT = "rank-{}.snapshot.json"
Versions = dict[str, Optional[str]]  # by package or library


class CardInventory(TypedDict):
    """A GPU as NVML reports it."""

    index: int  # as nvidia-smi shows it
    name: str | None
    uuid: str | None
    serial: NotRequired[str | None]  # as printed on the board
    pci: str | None
    cores: str | None  # the CPUs nearest to it
    numa: int | None
    memory: int | None
    power_limit_w: float | None
    default_power_limit_w: float | None
    max_sm_clock_mhz: int | None
    max_memory_clock_mhz: int | None
    memory_bus_width: NotRequired[int | None]  # in bits
    pcie_generation: int | None
    max_pcie_generation: int | None
    pcie_width: int | None
    max_pcie_width: int | None
    vbios: str | None
    mig: bool


class GpuInventory(TypedDict, total=False):
    driver: str | None
    gpus: list[CardInventory]
    topology: list[list[str | None]]  # as in `nvidia-smi topo -m`


class NodeInventory(GpuInventory):
    """It has no GPU keys in a run on CPU ranks."""

    host: str
    cpu: str
    logical_cpus: int | None
    usable_cores: int
    physical_cores: int
    numa: dict[str, str | None] | None  # each NUMA node's CPUs
    governor: str | None
    memory: int | None
    shared_memory: int | None
    product: str | None
    board: str | None
    bios: str | None
    kernel: str
    mitigations: dict[str, str | None] | None
    dataset_file_system: str | None
    infiniband: list[str]  # the active ports
    compute_ports: dict[str, bool]  # those of the kind that carries training, and whether each is up


class Snapshot(TypedDict):
    """A node's health at one moment."""

    node: NodeInventory
    cards: list[CardReading]
    buses: list[BusReading]  # one, if NVML lists any card
    host: HostReading


class Capacity(TypedDict):
    """host.json: what planning needs to know about a node, as seen from outside any container."""

    host: str
    cpu: str
    cpu_flags: list[str]
    usable_cores: int
    physical_cores: int
    memory: int | None  # available now
    cards: int  # present, whether or not a framework can use them
    amd: bool  # they are AMD's Instinct cards, as there is none of NVIDIA's
    driver: str | None
    indices: dict[str, int]  # by UUID, as nvidia-smi shows them
    mig: bool


class Gpu(TypedDict):
    """A GPU as the framework sees it."""

    name: str
    uuid: str | None
    pci: str | None
    memory: int
    capability: list[int]  # major, minor
    gfx: NotRequired[str]  # only AMD's cards: the architecture, such as gfx942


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
    node: NotRequired[NodeInventory]  # this and the next two come from local rank 0 only
    environment: NotRequired[dict[str, str]]
    bus: NotRequired[BusReading | None]


Arithmetic = Literal["fp32", "autocast", "half"]  # the last two have 16-bit products, of fp32 and 16-bit weights


class LanguageCost(TypedDict):
    """A language model's sizes, from which its FLOPs and memory follow at any sequence length."""

    seq_len: int  # the default
    longest: int | None  # the size of its table of positions, if it has one
    layers: int
    width: int
    vocabulary: int
    block_weights: int  # in the largest layer
    outer_weights: int  # outside the layers and any separate head: mostly the embedding
    matrix_flops: int  # of a training step, for one token, without attention. Only active experts count.
    attention_flops: float  # the same for attention, for each position that a token attends to
    windows: list[int | None]  # the most positions that a layer attends to. None is all.
    saved: dict[Arithmetic, float]  # bytes that all layers keep of one token for the backward pass
    saved_per_position: dict[Arithmetic, float]  # more for each position, if attention's scores are kept


class Architecture(TypedDict):
    """What a rank needs to build a transformers model."""

    config: str  # JSON
    logit_scale: float  # the loss takes cap * tanh(scale * logits / cap)
    logit_cap: float | None


class ModelCost(TypedDict, total=False):
    """A model at one image size, or only `problem`. Backends other than PyTorch leave keys out."""

    problem: str  # why it cannot run
    name: str  # resolved
    image_size: int
    parameters: int
    flops: int | None  # of a training step, for one image
    forward_flops: int | None
    activations: float  # fp32 bytes saved for the backward pass, for one image
    weights: dict[str, str]  # URLs by name, the default first
    software: Versions
    unused: bool  # some parameters get no gradient
    plain_stem: bool  # its first convolution can be padded to four channels
    id: str | None  # a digest of a custom model's layers, or of a config.json
    seq_len: int  # a language model's, at which `flops` is for one sequence
    language: LanguageCost
    architecture: Architecture
    no_fp8: bool  # none of its products can run in fp8
    default_sizes: dict[str, int]  # sizes missing from its config.json, with transformers' defaults
    unknown_keys: list[str]  # the config's integer keys that its architecture does not know


class ProbeRequest(TypedDict):
    """request.json"""

    backend: str
    gpus: bool
    models: list[tuple[str, int | None]]  # name and image size; None for the model's own. hf: is followed by a config.
    model_folders: list[str]


class ProbeAnswer(TypedDict):
    """probe.json"""

    gpus: list[Gpu]
    gpu_problem: str | None
    software: Versions
    models: dict[str, ModelCost]  # by name@size
    missing: NotRequired[list[str]]  # packages that the backend needs
    architectures: NotRequired[list[str]]  # this and the next two describe torch's build
    built_for_cuda: NotRequired[str | None]
    built_for_rocm: NotRequired[str | None]
    expandable_segments: NotRequired[bool | None]  # None if the environment leaves it to the run's tuning
