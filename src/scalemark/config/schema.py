"""Every key, once: its type, bounds, default and help, and its role (keys.py).

Validation, --help, pooling and docs/keys.md come from here. The options under conf/ change only the defaults.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import ValidationError

from scalemark.config import labels
from scalemark.config.keys import (
    REQUIRED,
    Group,
    hardware,
    keys_of,
    launch,
    other,
    per_sweep,
    speed,
    unrecorded,
    window,
    work,
)
from scalemark.config.launch_schema import Launcher, Preset, Runtime, Site
from scalemark.config.profile import Profile
from scalemark.config.values import (
    Amount,
    Auto,
    Check,
    CommandLine,
    Devices,
    Name,
    Names,
    Number,
    Percent,
    between,
    each_matching,
    matching,
    one_of,
    path,
    positive,
)
from scalemark.errors import BadInput, one_line, suggest
from scalemark.protocol import spec
from scalemark.protocol.llama import is_language_model
from scalemark.protocol.spec import Flat, Phase, flatten

MAX_STEPS = MAX_BATCH = 1_000_000
PRECISIONS = get_args(spec.Precision)
_WORKER = Path(__file__).parents[1] / "worker"
_BACKENDS = sorted(file.parent.name for file in _WORKER.glob("*/probe.py"))
_OTHER_TOOLS_KEYS = {
    "batch_size": "batch",
    "num_gpus": "gpus",
    "classes": "num_classes",
    "workers": "data.workers",
    "sequence_length": "seq_len",
    "gradient_checkpointing": "activation_checkpointing",
    "loss_scale": "precision.loss_scale",
}


def _loaders(backend: str) -> list[str]:
    return sorted({file.stem.removeprefix("data_") for file in _WORKER.glob(f"{backend}/data_*.py")}, reverse=True)


class Precision(Group):
    name: Literal[Auto, spec.Precision] = work(
        REQUIRED,
        "`fp32` has TF32 off, and `fp8` is for language models. "
        "`auto` is fp16 on a card with tensor cores, otherwise fp32.",
    )
    loss_scale: Annotated[Number, positive(2.0**100)] | Literal["dynamic"] = speed(
        "dynamic", "For fp16. With either kind, a step that overflows is skipped and counted."
    )


class Data(Group):
    name: Annotated[str, one_of(_loaders("*"))] = work(
        REQUIRED,
        "`synthetic` stays on the device, `imagenet` is PyTorch's DataLoader, and `dali` is NVIDIA's",
        only_for="images",
    )
    root: Annotated[str, path("a folder")] | None = hardware(
        "${oc.env:IMAGENET_DIR,null}", "The dataset. `null` means generated images.", syntax="texts"
    )
    split: Name = speed("auto", "`auto` is `val` for `phase=eval`, otherwise `train`", syntax="texts")
    workers: Annotated[int, between(0, 1024)] | Auto = launch(
        "auto",
        "Decoding processes or threads per rank. `auto` is the rank's share of the cores less `threads`, "
        "from 1 to 32 (at most 8 when the GPU decodes, and 2 beside a model on CPU).",
    )
    prefetch: Annotated[int, between(1, 64)] = speed(2, "Batches queued by each PyTorch worker, or by DALI's pipeline")
    cache: Literal["as-is", "cold", "warm"] = speed(
        "as-is", "`cold` evicts the dataset from the page cache before each run; `warm` reads it in"
    )
    decode: Literal["auto", "cpu", "gpu"] = speed("auto", "`auto` is `gpu` for DALI on a GPU, otherwise `cpu`")
    first_label: Annotated[int, between(0, 1)] | Auto = speed("auto", "Where the labels in TFRecords start")
    hook: CommandLine | None = launch(None, "Run before each run on real data, to flush a cache", syntax="text")
    copy_: bool = speed(False, "Copy each synthetic batch from pinned host memory", label="copied from the host")
    generated_images: Annotated[int, between(1, 2_000_000)] = other(
        1024, "The size of the generated dataset. Each size counts as a different dataset."
    )


class Tuning(Group):
    name: Name = speed(
        REQUIRED,
        "`stock` is the framework's defaults, `eager` adds what needs no compiler, and `compiled` compiles too",
        label="{}",
    )
    channels_last: bool | Auto = speed(False, "NHWC layout. `auto` is on unless the GPU would not use tensor cores.")
    autotune: bool = speed(False, "cuDNN times its algorithms during warm-up. GPU only.")
    fused_optimizer: bool = speed(False, "One kernel for the optimizer's update. Needs torch 2.4.")
    bucket_views: bool = speed(False, "Gradients live in DDP's all-reduce buffers, which saves a copy")
    static_graph: bool = speed(False, "DDP assumes the same graph at every step")
    overlap_copies: bool = speed(False, "`data=imagenet` copies batches to the GPU on a separate stream")
    keep_heap: bool = speed(False, "glibc keeps freed memory, to avoid page faults at every step. CPU only.")
    huge_pages: bool = speed(False, "The heap uses transparent huge pages (glibc 2.35). CPU only.")
    local_buffers: bool = speed(False, "Batch norm's running statistics are not broadcast at every step")
    bind: bool = speed(False, "Each rank is bound to the cores and memory nearest its GPU")
    pad_channels: bool | Auto = speed(
        False, "A fourth input channel of zeros, for tensor cores. `auto` follows `channels_last`'s rule."
    )
    keep_gathered: bool = speed(
        False, "Where memory allows, FSDP gathers a language model's weights and reduces its gradients once a step"
    )
    expandable_segments: bool = speed(False, "For a language model, CUDA's allocator grows segments, to fragment less")
    compile: Literal["none", "default", "max-autotune"] = speed("none", "The mode for `torch.compile`")
    cuda_graphs: bool = speed(False, "Replay the compiled forward and backward passes as CUDA graphs. GPU only.")
    bucket_mb: Annotated[int, between(1, 100_000)] = speed(spec.DDP_BUCKET_MB, "DDP's bucket size")
    compress: Literal["none", "fp16", "bf16"] = speed("none", "Round gradients for all-reduce, which changes results")


TECHNIQUES = [name for name in Tuning.model_fields if name != "name"]
Techniques = Annotated[list[str], each_matching("|".join(TECHNIQUES), f"a list from {', '.join(TECHNIQUES)}", "list")]


class Backend(Group):
    name: Annotated[str, one_of(_BACKENDS)] = speed(
        REQUIRED, "The framework. The other keys say what it supports.", label="{}"
    )
    install: CommandLine | None = unrecorded(None, "Suggested when the framework is missing")
    gpu_install: CommandLine | None = unrecorded(None, "The same, on a GPU")
    models: Names = unrecorded([], "If empty, any model")
    phases: list[Phase] = unrecorded([], "The values of `phase`")
    data: Names = unrecorded(_loaders("pytorch"), "The values of `data`")
    cpu_precisions: list[spec.Precision] = unrecorded([], "The values of `precision` on CPU")
    gpu_precisions: list[spec.Precision] = unrecorded([], "The values of `precision` on a GPU")
    techniques: Techniques = unrecorded(TECHNIQUES, "The `tuning.*` keys that it applies, without the prefix")
    always: Techniques = unrecorded([], "The `tuning.*` keys that it cannot turn off")
    features: Names = unrecorded([], "Optional settings, such as `accumulate` and `batch=max`")


class Thresholds(Group):
    loss: Percent = unrecorded(
        10,
        "`diagnose` reports a stage that loses this %. Healthy nodes lose 5 to all-reduce, and up to 10 to loading.",
    )
    efficiency: Percent = unrecorded(
        80, "`check` requires this % scaling efficiency. ResNet-50 keeps over 90 on NVLink, less on PCIe."
    )
    throttled: Percent = unrecorded(5, "% of samples throttled (two at least). Less costs no measurable speed.")
    corrected_errors: Amount = unrecorded(10, "Corrected ECC errors in a run, or an hour of soak. A few cost nothing.")
    link_errors: Amount = unrecorded(
        500, "The same, for each PCIe, NVLink or RDMA counter. Healthy links retry at times."
    )
    fade: Percent = unrecorded(10, "`soak` fails a GPU that slows this many % more than its peers. Doubled on CPU.")
    drift: Amount = unrecorded(5, "% change from the window's first third to its last. Warming up costs 1 or 2.")
    straggler: Amount = unrecorded(20, "% by which one rank's forward pass is slower. Equal cards differ by up to 10.")
    skipped_steps: Percent = unrecorded(5, "% of fp16 steps. A dynamic loss scale skips 1 in 2,000, and more at first.")
    data_wait: Percent = unrecorded(10, "% of the window spent waiting for data")
    cores_per_gpu: Amount = unrecorded(
        2, "One core launches kernels and one serves NCCL. Doubled when the CPU decodes."
    )
    shared_memory_gb: Amount = unrecorded(1, "For NCCL, on top of the loader's queue. Docker's default is 0.06.")
    link_share: Percent = unrecorded(60, "% of other GPU pairs with the same link. A link at half width gives 50.")
    probe_seconds: Amount = unrecorded(120, "The time after which a microbenchmark counts as hung")


class Checkpoint(Group):
    dir: Annotated[str, path("a folder")] | None = hardware(
        None,
        "For `phase=checkpoint`: a folder on the storage to test, which every node shares",
        syntax="texts",
        label="to {}",
    )


class Settings(Group):
    """One point of a sweep, as the user asked for it: "auto" is not yet resolved."""

    model: Name = work(
        "resnet50",
        "Any of torchvision's, `timm/NAME`, your own `package.module:function`, or a language model: "
        "`llama_tiny`, `llama_1b`, `llama_8b`, `llama_70b`, `hf:FOLDER` or `hf:OWNER/NAME`",
    )
    num_classes: Annotated[int, between(2, 10**7)] | Auto = work(
        "auto",
        "A classifier's outputs. `auto` is the number of class folders in `data.root`, or else 1,000. "
        "The [standard models](configuration.md#classes) have at least 1,000.",
        label="{} classes",
        only_for="images",
    )
    model_args: Annotated[str, Check("`model_args.NAME=VALUE` for each")] | None = work(
        None,
        "Keyword arguments for a classifier, such as `model_args.depth=4`",
        syntax="text",
        label="{}",
        only_for="images",
    )
    seq_len: Annotated[int, between(2, 2**20)] | Auto = work(
        "auto",
        "Tokens in a language model's sequence. `auto` is 2,048, or a model's lower limit: 128 for `llama_tiny`.",
        label="seq_len {}",
        only_for="tokens",
    )
    activation_checkpointing: bool | Literal["selective"] = speed(
        False,
        "A language model recomputes each layer, to save memory. `selective` recomputes no matrix product.",
        label="activation checkpointing",
        only_for="tokens",
    )
    parallel: spec.Parallel = speed(
        "ddp",
        "`fsdp` shards the weights over all ranks. `hsdp` shards them within a node, and replicates across nodes.",
        label="{}",
    )
    image_size: Annotated[int, between(8, 8192)] | Auto = work(
        "auto", "Pixels per side. `auto` is the model's own.", label="{} px", only_for="images"
    )
    phase: Phase = work(
        "train",
        "`infer` times inference, `input` the loader alone, `checkpoint` a save and restore; `eval` scores `weights`",
        label="{}",
    )
    weights: Annotated[str, path("a file or a name")] | None = speed(
        None,
        "For `phase=eval`: a file, a torchvision name such as `IMAGENET1K_V2`, or `hf:OWNER/NAME`",
        syntax="texts",
        label="weights {}",
    )
    lr: Annotated[Number, positive(1e12)] | Auto = other(
        "auto", "`auto` is 0.001 for SGD, and 0.0003 for a language model's AdamW, which reaches it in 200 steps"
    )

    gpus: Annotated[int, between(1, 65_536)] | Literal["fit", "all"] = hardware(
        1,
        "Ranks on all nodes. `all` is every GPU; `fit` sweeps 1, 2, 4 and so on, and ends with all.",
        scales=True,
    )
    nodes: Annotated[int, between(1, 65_536)] | Auto = hardware(
        "auto", "`auto` is as many as `gpus` needs", scales=True
    )
    devices: Devices | None = hardware(
        None,
        "Which visible GPUs to use; a run takes the first `gpus`. On CPU, device N is the Nth `threads` cores.",
        scales=True,
    )
    threads: Annotated[int, between(1, 4096)] | Auto = launch(
        "auto", "Per rank. `auto` is 1 on a GPU; on CPU, the physical cores over the sweep's largest `gpus`."
    )
    batch: Annotated[int, between(1, MAX_BATCH)] | Literal["auto", "max"] = work(
        "auto",
        "Images or sequences per rank. `auto` is `gpu.batch`, or for a language model 16,384 tokens, lowered to fit. "
        "`max` finds the largest.",
        scales=True,
        label="batch {}",
    )
    global_batch: Annotated[int, between(1, 10**9)] | None = work(
        None, "In place of `batch`, for strong scaling", scales=True, label="global batch {}", local=True
    )
    accumulate: Annotated[int, between(1, 4096)] = work(1, "Batches per optimizer update", label="accumulate {}")
    exchange: bool = work(
        True, "`false` skips the all-reduce, to show its cost. That is not real training.", label="no gradient exchange"
    )
    memory_gb: Amount | Auto = other("auto", "For `batch=max`: the most memory that a rank may use")

    warmup: Annotated[int, between(0, MAX_STEPS)] | Auto = window(
        "auto", "Untimed steps: 50 on a GPU (10 for a language model), 3 on CPU"
    )
    steps: Annotated[int, between(1, MAX_STEPS)] | Auto = window(
        "auto",
        "Timed steps. `auto` is 200 (50 for a language model, 10 for training on CPU), "
        "500 for inference (100 on CPU), or the whole dataset for `eval`; "
        "and always at least 20 times the loader's queue.",
    )
    repeats: Annotated[int, between(1, 1000)] = window(
        1, "Launches of each point, in rounds. Intervals need 2 or more."
    )
    timeout: Annotated[Number, positive(30 * 86_400)] = other(
        1800, "Seconds for one run, with start-up, or for one replay of a soak"
    )
    seed: Annotated[int, between(0, 2**31 - 1)] = other(0, "For the weights, synthetic data and the order of images")
    profile: bool = other(False, "Record a trace and a table of kernels, after the timed window")

    store: Annotated[str, path("a folder")] = per_sweep("mlruns", "Holds the records and MLflow's data", syntax="text")
    experiment: Name = per_sweep("scalemark", "The MLflow experiment", recorded=True, syntax="text")
    sweep: Annotated[str, matching(r"(?a)\w[\w.-]{0,99}", "a name of letters, digits, dots and dashes")] | None = (
        per_sweep(None, "Your own id. `resume` then reuses its runs, from any machine.", syntax="text")
    )
    note: Annotated[str, Check(f"text of 1 to {labels.MAX_LENGTH:,} characters", labels.is_text)] | None = per_sweep(
        None, "Your own description of the sweep and its runs in MLflow", syntax="text"
    )
    tags: Annotated[dict[str, str], Check("`+tags.NAME=VALUE` for each")] = per_sweep(
        {}, "Your own MLflow tags, such as `+tags.rack=b4`. Like `note`, they never affect pooling or `resume`."
    )
    tracking: Literal["online", "offline"] = per_sweep("online", "`offline` writes records only", recorded=True)
    resume: bool = per_sweep(False, "Skip runs measured on this machine with the same settings, data and software")
    dry_run: bool = per_sweep(False, "Print only the plan and a time estimate. It needs no allocation.")

    gpu: Profile
    precision: Precision
    data: Data
    tuning: Tuning
    checkpoint: Checkpoint
    backend: Backend
    preset: Preset
    launcher: Launcher
    runtime: Runtime
    site: Site
    thresholds: Thresholds

    @property
    def is_language_model(self) -> bool:
        return is_language_model(self.model)

    def flat(self) -> Flat:
        return flatten({**self.dump(), "tags": None}) | {"tags": self.tags}  # tags is one key, not a group

    def nodes_needed(self, per_node: int) -> int | None:
        """For nodes of so many GPUs. None if it takes as many nodes as there are."""
        if isinstance(self.nodes, int):
            return self.nodes
        if isinstance(self.gpus, int):
            return -(-self.gpus // min(per_node, len(self.devices or range(per_node))))
        return None

    def changed(self, changes: Flat) -> Self:
        return self.from_flat(self.flat() | changes)

    @classmethod
    def from_flat(cls, flat: Flat) -> Self:
        """Checks each value by itself. validation.py has the rules that involve several."""
        for name in flat.keys() - KEYS.keys():
            raise unknown_key(name)
        try:
            return cls.model_validate(nested({name: value for name, value in flat.items() if value != "???"}))
        except ValidationError as error:
            group, *inner = map(str, error.errors()[0]["loc"])
            name = f"{group}.{inner[0]}" if group in _GROUPS and inner[0] != "name" else group
            raise _refusal(name, flat) from None


KEYS = {key.name: key for key in keys_of(Settings)}
_GROUPS = {name.partition(".")[0] for name in KEYS if "." in name}


def nested(flat: Flat) -> dict[str, Any]:
    """The reverse of flatten."""
    tree: dict[str, Any] = {group: {} for group in _GROUPS}
    for name, value in flat.items():
        group, _, inner = name.partition(".")
        (tree[group] if group in _GROUPS else tree)[inner or ("name" if group in _GROUPS else name)] = value
    return tree


def defaults() -> Flat:
    return {name: key.default for name, key in KEYS.items() if not key.required}


def unknown_key(name: str) -> BadInput:
    advice = suggest(_OTHER_TOOLS_KEYS.get(name, name), [*KEYS, "study"], "--help lists the keys.")
    if name.startswith("model."):
        advice = "To pass your model an argument, write model_args.NAME=VALUE."
    return BadInput(f"{one_line(name, 80)} is not a key. {advice}")


def _refusal(name: str, flat: Flat) -> BadInput:
    value = flat.get(name, "???")
    if value == "???":
        return BadInput(f"{name if '.' in name else f'{name}.name'} has no value. Set it in the option's YAML file.")
    shown = "null" if value is None else one_line(value, 80)
    if isinstance(value, str) and value.isdigit():
        shown = f'"{shown}" (in quotes)'
    source = f"In the profile {flat['gpu']}, " if name.startswith("gpu.") else ""
    return BadInput(f"{source}{name}={shown} is not valid. Use {KEYS[name].expected}.")
