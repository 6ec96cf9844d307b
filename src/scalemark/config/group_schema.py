"""The keys of the groups that say how a run computes and is judged. schema.py gathers them into Settings."""

from pathlib import Path
from typing import Annotated, Literal

from scalemark.config.keys import (
    REQUIRED,
    Group,
    hardware,
    launch,
    other,
    speed,
    unrecorded,
    work,
)
from scalemark.config.values import (
    Amount,
    Auto,
    CommandLine,
    Name,
    Names,
    Number,
    Percent,
    between,
    each_matching,
    one_of,
    path,
    positive,
)
from scalemark.protocol import spec
from scalemark.protocol.spec import Phase

_WORKER = Path(__file__).parents[1] / "worker"
_BACKENDS = sorted(file.parent.name for file in _WORKER.glob("*/probe.py"))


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
