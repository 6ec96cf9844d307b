"""The registry of findings: what a reader of a figure should know about it. docs/findings.md is generated from it."""

from __future__ import annotations

from enum import Enum, unique
from typing import TYPE_CHECKING, Any, Literal, TypedDict

if TYPE_CHECKING:
    from typing import NotRequired

Severity = Literal["note", "warning", "invalid"]  # invalid keeps a run out of all statistics


class Finding(TypedDict):
    code: str  # a record from a later release may have one that is not in Code
    severity: Severity
    message: str  # ends with the advice
    advice: NotRequired[str]
    evidence: NotRequired[Any]


@unique
class Code(Enum):
    """Each member is its usual severity, a plain wording that reads as a clause, and its advice if it has any."""

    # The plan
    CPU_RANKS = "note", "the ranks were CPU processes, so the figures say nothing about any GPU"
    OVERSUBSCRIBED = "warning", "there were more threads than cores", "Lower gpus or threads."
    EMULATED_PRECISION = "warning", "the CPU emulates this precision", "Use precision=fp32."
    MIXED_DEVICES = "warning", "the cards in one run differed", "Choose one kind with devices=[...]."
    BINDING_REMOVED = "note", "OpenMP's thread binding was unset", "List a variable in runtime.variables to keep it."
    PARAMETER_SERVERS = "note", "gradients went through parameter servers, which scale worse than NCCL"
    SHORT_WINDOW = "warning", "the timed window was short", "Raise steps."
    FEW_BATCHES = "warning", "too few batches were timed for a p99", "Raise steps."
    SHORT_WARMUP = "warning", "the warm-up was short", "Use warmup=3 or more."
    UNFUSED_OPTIMIZER = "note", "fused SGD was off", "Use torch 2.4 or later."
    NO_EXCHANGE = "note", "gradients were not all-reduced, so this is not real multi-GPU training"
    COMPRESSED_GRADIENTS = "note", "gradients were rounded for all-reduce, which changes the arithmetic"
    ACCUMULATING = "note", "DDP's static graph and CUDA graphs were off, since neither is safe with accumulate"
    SETTINGS_IGNORED = "note", "settings that do not apply to this kind of model were ignored"
    LARGEST_BATCH = "note", "the batch was chosen by batch=max"
    BATCH_NOT_MAX = "warning", "a larger batch may fit"

    # Data and storage
    GENERATED_DATA = "note", "the images were generated, not ImageNet", "Give data.root to read your own."
    LABELS_FOLDED = "note", "labels were taken modulo the model's number of classes"
    LABELS_UNCHECKED = "warning", "the class folders may not match the model's classes"
    MISSING_SHARDS = "warning", "some of the dataset's shards were missing", "Run `scalemark data verify`."
    NOT_EVICTED = "warning", "images stayed in the page cache", "Check for tmpfs, or another process using them."
    STORAGE_UNKNOWN = "note", "the file system does not report its reads", "Flush its cache with data.hook."
    CACHED = "warning", "the page cache served the images, not storage", "To test storage, use data.cache=cold."
    DATA_WAIT = "warning", "the devices waited for data", "`scalemark diagnose` tells decoding from storage."
    RESTORE_NOT_COLD = "warning", "the checkpoint may have been restored from a cache", "Trust only the save's rate."
    CHECKPOINT_DIFFERS = "invalid", "a checkpoint came back changed", "Do not use this storage until it is checked."

    # The run
    NON_FINITE_LOSS = "invalid", "the loss was NaN or infinite", "Lower lr, or change precision."
    NON_FINITE_OUTPUT = "invalid", "the model's output was NaN or infinite", "Try precision=fp32."
    SKIPPED_STEPS = "warning", "many fp16 steps overflowed", "Raise warmup, or lower precision.loss_scale."
    RECOMPILED = "invalid", "the model was compiled in the timed window", "Raise warmup; see TORCH_LOGS=recompiles."
    GRAPH_BREAKS = "note", "parts of the model were not compiled", "TORCH_LOGS=graph_breaks shows which."
    GRAPHS_SKIPPED = "warning", "part of the model ran without CUDA graphs", "See rank-0.log."
    HOST_CLOCK = "note", "the framework cannot time single steps or data waits, only the whole window"
    UNSETTLED = "warning", "the speed had not settled", "Raise warmup."
    DRIFTING = "warning", "the speed fell during the run", "Check heat and other load, and raise warmup."
    STRAGGLER = "warning", "one rank held the others back", "`scalemark diagnose` times each device alone."
    UNCLEAN_EXIT = "warning", "a rank finished its steps but did not exit cleanly", "See the rank logs."
    NO_PROFILE = "warning", "the profiler failed after the timed window", "See rank-0.log."

    # The machine
    THROTTLED = "warning", "a GPU was throttled", "Check its cooling and power supply."
    POWER_LIMIT = "warning", "a GPU's power limit was lowered", "An administrator can restore it."
    PCIE_NARROW = "warning", "a PCIe link was narrow", "Reseat the card, or check its slot."
    PCIE_SLOW = "warning", "a PCIe link ran at a lower generation", "Reseat the card, or check its slot."
    CLOCKS_LOWERED = "warning", "a GPU's clock was locked low", "An administrator can reset it."
    NVLINKS_DOWN = "warning", "some of a GPU's NVLinks were down", "See `nvidia-smi nvlink --status`."
    GPU_SHARED = "warning", "another process used a GPU", "End it, or choose other GPUs with devices=[...]."
    ECC_ERRORS = "warning", "a GPU's memory had errors", "Send `nvidia-smi -q -d ECC,ROW_REMAPPER` to the vendor."
    GPU_LOST = "warning", "a GPU fell off the bus", "Look for Xid 79 in dmesg."
    GPU_FAULT = "warning", "the driver reported a fault in a GPU", "Look for Xid in dmesg."
    SOFTWARE_XID = "warning", "a GPU raised an Xid that software can cause", "Run it again."
    LINK_ERRORS = "warning", "a GPU's PCIe link or NVLinks had errors", "Reseat the card, and run `scalemark soak`."
    FEW_CORES = "warning", "the GPUs had few cores", "Ask the scheduler or the container for more."
    CORES_LOST = "warning", "ranks had fewer cores than planned", "Check the launcher's or container's CPU binding."
    SMALL_SHM = "warning", "shared memory was small", "Enlarge it (Docker: --ipc=host or --shm-size)."
    NODES_DIFFER = "warning", "the nodes differed"

    # Microbenchmarks
    PROBE_FAILED = "warning", "a microbenchmark failed", "Fix that first."
    CORRUPT_TRANSFER = "warning", "a transfer corrupted its data", "Check ACS and the IOMMU, and tell the vendor."
    BELOW_PROFILE = "warning", "a GPU was far below its data sheet", "Check its clocks, cooling and power limit."
    NCCL_SOCKETS = "warning", "NCCL used TCP sockets", "Check NCCL_IB_DISABLE, libibverbs and /dev/infiniband."
    SLOW_LINK = "warning", "a GPU-to-GPU link was slow", "See `nvidia-smi nvlink --status`, and the PCIe widths."

    # Soaks
    DETERMINISTIC = "note", "a soak uses deterministic kernels, so its speed is not the benchmark's"
    WRONG_ARITHMETIC = "warning", "a device computed a wrong result", "Take it out of service, and tell the vendor."
    SLOW_UNDER_LOAD = "warning", "a device was slow under sustained load", "Check its cooling and power supply."
    ERRORS_UNDER_LOAD = "warning", "a device or port had errors under sustained load", "Tell the vendor."

    # Other tools' benchmarks, run or imported
    TOOLS_OWN = "note", "another tool measured the figure, with its own model and timing"
    TOOL_DIFFERS = "warning", "the tool did not run the requested settings"
    GPU_IDLE = "invalid", "a GPU was never busy", "Check that the tool is a GPU build and uses every GPU."
    ONE_RANK = "warning", "the figure may cover only one of several GPUs"
    ONE_WORKER = "note", "the log describes only one of several workers"
    RANKS_DISAGREE = "warning", "the ranks reported different totals"
    RATE_DISAGREES = "warning", "the throughput does not match the logged steps", "Check gpus and batch."
    BATCH_DISAGREES = "warning", "the global batch is not batch times gpus", "Check the file and --set."
    BATCH_UNCLEAR = "note", "the log does not give the batch per GPU", "Import it with --set batch=N."
    GPUS_IMPLIED = "note", "the file gives no GPU count, but its figures suggest one", "Confirm it with --set gpus=N."
    GPUS_COUNTED = "note", "the GPU count was inferred from the devices in the log"
    FP32_OR_TF32 = "note", "the precision may be fp32 or TF32", "If it was TF32, import with --set precision=tf32."
    NO_THROUGHPUT = "note", "the file gives no total throughput", "Give gpus and batch with --set, if unknown."
    NO_UPDATE = "note", "the tool did not update the weights"
    NO_LOSS = "note", "the net has no loss, so the figure is for its forward pass"
    TOTAL_OF_STEPS = "note", "the rate was computed from the logged steps"
    MEAN_OF_ROWS = "note", "the rate is a mean of the log's rows"
    UNEVEN_ROWS = "warning", "the log's rates varied widely, so their mean overstates throughput"
    SLOW_FIRST_STEP = "note", "the log's mean step time includes a slow first step"
    STOPS_EARLY = "warning", "the log stops well before the last planned step", "Check that the run finished."
    SET_IGNORED = "note", "a --set value was ignored, because the file states another"
    SUPERSEDED = "invalid", "the same run was also imported from its log"
    DATE_UNREAD = "note", "the imported table has dates, and none could be read in this row"
    REMARK = "note", "the imported table had a remark on this row"
    CONDITIONS = "note", "the publisher stated conditions for this figure"
    PUBLISHED_AS_RESNET50 = "warning", "its source calls this ResNet-50"

    def __init__(self, severity: Severity, wording: str, advice: str = "") -> None:
        self.severity, self.wording, self.advice = severity, wording, advice

    @property
    def code(self) -> str:
        """The name in records, such as short-window."""
        return self.name.lower().replace("_", "-")

    @property
    def sentence(self) -> str:
        return self.wording[0].upper() + self.wording[1:]

    def finding(
        self, message: str = "", *, advice: str | None = None, severity: Severity | None = None, evidence: Any = None
    ) -> Finding:
        """The message defaults to the wording. Give advice or severity only where this case differs from the usual."""
        advice_text = self.advice if advice is None else advice
        message = message or f"{self.sentence}."
        finding = Finding(
            code=self.code, severity=severity or self.severity, message=f"{message} {advice_text}".rstrip()
        )
        if advice_text:
            finding["advice"] = advice_text
        if evidence:
            finding["evidence"] = evidence
        return finding


def wording(code: str) -> str:
    known = Code.__members__.get(code.upper().replace("-", "_"))
    return known.wording if known else code
