"""Estimates the batch that fits in memory, and chooses the default warm-up and number of steps."""

from scalemark.driver.plan import language
from scalemark.protocol.machine import ModelCost
from scalemark.protocol.spec import Spec

GB = 1e9
DECODER_RESERVE = 2 * 10**9  # bytes: a GPU decoder's buffers grow when a larger JPEG than any before arrives
TAIL_BATCHES = 100  # the fewest that have a 99th percentile
CPU_STEPS = 10  # of training, where a step takes about a second
WINDOW_OVER_QUEUE = 20  # a queue that filled during warm-up then inflates throughput by 5% at most


def least_steps(spec: Spec) -> int:
    return -(-WINDOW_OVER_QUEUE * spec.queue_capacity // spec.accumulate)


def default_warmup(*, on_cpu: bool, is_language_model: bool) -> int:
    return 3 if on_cpu else 10 if is_language_model else 50


def default_steps(spec: Spec) -> int:
    """Enough steps for a steady figure, and never so few as to raise short-window."""
    if spec.phase == "infer":
        steady = TAIL_BATCHES * (1 if spec.on_cpu else 5)
    elif spec.on_cpu and spec.trains:
        steady = CPU_STEPS
    else:
        steady = 50 if spec.is_language_model else 200
    return max(steady, least_steps(spec))


def decoder_reserve(spec: Spec, *, trial: bool) -> int:
    """The GPU memory that torch may not take under batch=max. Trials always leave it free. The real run does so
    only with DALI, which allocates outside torch; nvJPEG's output uses torch's allocator."""
    return DECODER_RESERVE if spec.data.decode == "gpu" and (trial or spec.data.name == "dali") else 0


def _gpu_memory(cost: ModelCost, precision: str) -> tuple[float, float]:
    """A classifier's bytes in training, as (fixed, per image). It always reserves 2.5 GB for the CUDA context, NCCL and
    DALI, so that every loader gets the same batch."""
    per_image = 1.15 * cost["activations"] * (0.5 if precision in ("fp16", "bf16") else 1)
    return 2.5 * GB + 20 * cost["parameters"], per_image


def gpu_batch(memory: float, cost: ModelCost, precision: str) -> float:
    """The training batch that should fit in this many bytes."""
    fixed, per_image = _gpu_memory(cost, precision)
    return (memory - fixed) / per_image


def fit(spec: Spec, cost: ModelCost, card_memory: float | None) -> str | None:
    """Says how much of a GPU's memory training should take, if that is known."""
    if spec.on_cpu or not (card_memory and spec.trains and cost["parameters"]):
        return None
    fixed, each = language.memory(spec, cost) if spec.is_language_model else _gpu_memory(cost, spec.precision)
    need = fixed + spec.batch * each
    amount = f"about {need / GB:,.0f} of each card's {card_memory / GB:,.0f} GB"
    if need <= (room := language.SAFE_SHARE * card_memory):
        return f"should fit, in {amount}."
    if spec.is_language_model:
        advice = language.advice(spec, cost, card_memory)
    else:
        largest = int((room - fixed) / each)
        advice = f"It should fit with batch={largest}." if largest > 0 else "Use a smaller model."
    return f"{'may' if need <= card_memory else 'should'} not fit: it needs {amount}. {advice}"


def fitting_batch(spec: Spec, cost: ModelCost, memory: float) -> float:
    """The batch that should fill this many bytes."""
    if not spec.on_cpu and not spec.is_language_model:
        return gpu_batch(memory, cost, spec.precision)
    fixed, per_sample = language.memory(spec, cost) if spec.is_language_model else cpu_memory(spec, cost)
    return (memory - fixed) / per_sample


def cpu_memory(spec: Spec, cost: ModelCost) -> tuple[float, float]:
    """Estimates a CPU rank's memory in bytes, as (fixed, per image).

    About 0.7 GB is the framework, and a heap that is never trimmed grows past the live tensors."""
    share = {"train": 1, "checkpoint": 1, "infer": 0.2, "eval": 0.2, "input": 0}[spec.phase]
    per_image = 3 * spec.image_size**2 * (8 + spec.queue_capacity) + share * 1.5 * cost["activations"]
    return 0.7 * GB + share * 20 * cost["parameters"], per_image
