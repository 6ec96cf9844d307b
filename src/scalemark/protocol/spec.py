"""What one run does: every setting resolved, as the ranks read it from spec.json."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from scalemark.protocol.model_args import Arguments, combined
from scalemark.protocol.units import Unit

Flat = dict[str, Any]  # settings under the dotted keys that users type, as records hold them
Phase = Literal["train", "infer", "eval", "input", "checkpoint"]
Parallel = Literal["ddp", "fsdp", "hsdp"]
Precision = Literal["fp32", "tf32", "fp16", "bf16", "fp8"]
Kept = Literal["weights", "weights and gradients"]

TRAINING_PHASES = ("train", "checkpoint")
MOMENTUM = 0.9
WEIGHT_DECAY = 1e-4
CLASSES = 1000  # ImageNet's, and a classifier's unless num_classes says otherwise
MIN_STEPS = 5  # a shorter window is not trusted
# For synthetic data. With fixed labels the model memorises the batch and its gradients vanish, which draws less
# power on a GPU and gives slow denormals on a CPU.
LABEL_SETS = 256
AREA, ASPECT = (0.08, 1.0), (3 / 4, 4 / 3)  # of a training crop
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
DDP_BUCKET_MB = 25  # PyTorch's own
FOR_TENSOR_CORES = ("channels_last", "pad_channels")  # techniques whose `auto` follows the card and precision
FOR_DDP = ("bucket_views", "static_graph", "local_buffers", "bucket_mb", "compress", "cuda_graphs")  # off under FSDP
SET_BY_PARALLEL = (*FOR_DDP, "keep_gathered")  # the last is off under DDP
_DOTTED = {  # the fields of Spec whose keys have other names
    "loss_scale": "precision.loss_scale",
    "image": "runtime.image",
    "python": "runtime.python",
    "checkpoint_dir": "checkpoint.dir",
    "model_id": "model.id",
    "fsdp_keeps": "parallel.keeps",
    **{f"preset_{name}": f"preset.{name}" for name in ("program", "file", "args")},
}


@dataclass(frozen=True)
class Data:
    """All but name and copy are None for synthetic data."""

    name: str
    root: str | None = None  # also None for generated images
    split: str | None = None
    workers: int | None = None  # decoding processes or threads, for each rank
    prefetch: int | None = None  # batches queued by each PyTorch worker, or by DALI's pipeline
    cache: str | None = None
    decode: str | None = None  # cpu or gpu
    first_label: int | None = None  # for TFRecords
    hook: str | None = None
    copy: bool = False  # synthetic batches come from the host


@dataclass(frozen=True)
class Tuning:
    """config/group_schema.py explains each field here, and config/schema.py those of Spec."""

    name: str
    channels_last: bool = False
    autotune: bool = False
    fused_optimizer: bool = False
    bucket_views: bool = False
    static_graph: bool = False
    overlap_copies: bool = False
    keep_heap: bool = False
    huge_pages: bool = False
    local_buffers: bool = False
    bind: bool = False
    pad_channels: bool = False
    keep_gathered: bool = False
    expandable_segments: bool = False
    compile: str = "none"
    cuda_graphs: bool = False
    bucket_mb: int = DDP_BUCKET_MB
    compress: str = "none"


@dataclass(frozen=True)
class Spec:
    """A field that is None does not apply. A new field needs a default, which older records take when they are read."""

    model: str
    image_size: int  # 0 for a language model, and None in its record
    phase: Phase
    lr: float
    backend: str
    launcher: str
    runtime: str
    gpu: str | None  # "cpu", a profile's name, or None for a card that has no profile
    gpus: int
    nodes: int
    devices: tuple[int, ...] | None  # for each local rank, an index into the visible GPUs, or CPU devices
    threads: int
    batch: int
    precision: Precision
    loss_scale: float | str | None  # a number or "dynamic" for fp16, otherwise None
    data: Data
    tuning: Tuning
    warmup: int
    steps: int
    seed: int
    weights: str | None = None  # for phase=eval
    accumulate: int = 1  # batches for each update
    exchange: bool = True  # False leaves out the all-reduce, to show what it costs
    profile: bool = False
    image: str | None = None  # of a container
    python: str | None = None  # where it is not the driver's
    model_id: str | None = None  # a digest of a custom model's layers
    num_classes: int | None = None  # None for the usual CLASSES, so that such runs keep their identity
    model_args: str | None = None  # see model_args.py
    seq_len: int | None = None  # only a language model has this and the next
    activation_checkpointing: bool | Literal["selective"] | None = None
    parallel: Parallel = "ddp"
    fsdp_keeps: Kept | None = None  # what tuning.keep_gathered has room to keep unsharded through a step
    checkpoint_dir: str | None = None
    preset: str | None = None  # the preset fields are for backend=external
    preset_program: str | None = None
    preset_file: str | None = None  # its name and a digest
    preset_args: str | None = None

    @property
    def per_node(self) -> int:
        return self.gpus // self.nodes

    @property
    def on_cpu(self) -> bool:
        return self.gpu == "cpu"

    @property
    def is_language_model(self) -> bool:
        return self.seq_len is not None

    @property
    def classes(self) -> int:
        return self.num_classes or CLASSES

    @property
    def model_arguments(self) -> Arguments:
        """What sets a classifier apart from the usual one of its name."""
        return combined(self.model_args, self.num_classes)

    @property
    def unit(self) -> Unit:
        return Unit.of(self.seq_len)

    @property
    def value_bytes(self) -> int:
        """The size of an activation, or of a gathered weight. With fp8 they are in bf16."""
        return 4 if self.precision in ("fp32", "tf32") else 2

    @property
    def trains(self) -> bool:
        return self.phase in TRAINING_PHASES

    @property
    def sharded(self) -> bool:
        return self.parallel in ("fsdp", "hsdp")

    @property
    def shards(self) -> int:
        """The ranks that share one copy of the weights."""
        return {"fsdp": self.gpus, "hsdp": self.per_node}.get(self.parallel, 1)

    @property
    def step_images(self) -> int:
        """Images or sequences per rank per step."""
        return self.batch * self.accumulate

    @property
    def global_batch(self) -> int:
        return self.step_images * self.gpus

    @property
    def queue_capacity(self) -> int:
        """Batches that a rank's loader can have ready when the window opens."""
        if self.data.workers is None or self.data.prefetch is None:
            return 0
        if self.data.name == "dali":
            return self.data.prefetch
        on_device = 1 if self.tuning.overlap_copies and not self.on_cpu else 0
        if self.backend == "tensorflow":
            return self.data.prefetch + -(-self.data.workers // self.batch) + 1 + on_device
        return self.data.workers * self.data.prefetch + on_device

    def flat(self) -> Flat:
        """The spec as records hold it, under the dotted keys that users type."""
        values = {**vars(self), "data": vars(self.data), "tuning": vars(self.tuning)}  # asdict is ten times slower
        for name, key in _DOTTED.items():
            values[key] = values.pop(name)
        values["image_size"] = self.image_size or None
        values["devices"] = None if self.devices is None else list(self.devices)
        return {**flatten(values), "global_batch": self.global_batch}

    @classmethod
    def from_flat(cls, flat: Flat) -> Spec:
        def group(name: str) -> dict[str, Any]:
            options = {key.partition(".")[2]: value for key, value in flat.items() if key.startswith(f"{name}.")}
            return {"name": flat[name], **options}

        values = {field.name: flat[field.name] for field in dataclasses.fields(cls) if field.name in flat}
        nested: dict[str, Any] = {
            "image_size": flat["image_size"] or 0,
            "data": Data(**group("data")),
            "tuning": Tuning(**group("tuning")),
            **{name: flat.get(key) for name, key in _DOTTED.items()},
            "devices": None if flat["devices"] is None else tuple(flat["devices"]),
        }
        return cls(**{**values, **nested})


def flatten(config: dict[str, Any]) -> Flat:
    """{"data": {"name": "dali", "workers": 4}} becomes {"data": "dali", "data.workers": 4}."""
    flat = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat.update({key if inner == "name" else f"{key}.{inner}": item for inner, item in value.items()})
        else:
            flat[key] = value
    return flat


def _defaults(fields_of: type) -> dict[str, Any]:
    fields = dataclasses.fields(fields_of)
    return {_DOTTED.get(f.name, f.name): f.default for f in fields if f.default not in (dataclasses.MISSING, None)}


DEFAULTS = flatten({**_defaults(Spec), "data": _defaults(Data), "tuning": _defaults(Tuning)})  # by dotted key
