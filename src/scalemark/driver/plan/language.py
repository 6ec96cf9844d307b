"""Planning for a language model: its cost, its memory, a batch that fits, and what to change when none does."""

import dataclasses
import statistics
from collections.abc import Iterator

from scalemark.config.keys import as_typed
from scalemark.protocol.llama import SHAPES
from scalemark.protocol.machine import Arithmetic, LanguageCost, ModelCost
from scalemark.protocol.spec import Flat, Spec

GB = 1e9
_MAX_TOKENS = 16_384  # in a default batch. Larger batches do not raise GPU utilisation.
SAFE_SHARE = 0.85  # of the memory: the most that a default or a suggestion may use, since the estimate may be low
_REFERENCE_SHARD = 1.25e9  # parameters: the default batch is sized for enough GPUs that none holds more
_SELECTIVE_SHARE = 0.55  # of a layer's saved activations: its input, and the outputs of its products
_LOSS_CHUNKS = 1.1 * GB  # the eager loss works on two fp32 chunks of the logits
_SHORTEST_ADVISED, _GPU_FACTORS = 256, [2**power for power in range(1, 11)]


def of_llama(name: str) -> ModelCost:
    shape = SHAPES[name]
    # Saved for the backward pass: the norms' inputs and outputs, attention's inputs and outputs, and SwiGLU's four.
    values = shape.layers * (8 * shape.width + 3 * shape.kv_width + 4 * shape.hidden)
    sizes = LanguageCost(
        seq_len=shape.seq_len,
        longest=None,
        layers=shape.layers,
        width=shape.width,
        vocabulary=shape.vocabulary,
        block_weights=shape.block_weights,
        outer_weights=shape.embedding_weights,
        matrix_flops=shape.flops_per_token(0),
        attention_flops=shape.flops_per_token(1) - shape.flops_per_token(0),
        windows=[None],
        saved={"fp32": 4 * values, "autocast": 2 * values, "half": 2 * values},
        saved_per_position={"fp32": 0, "autocast": 0, "half": 0},
    )
    return ModelCost(name=name, parameters=shape.parameters, language=sizes)


def flops(sizes: LanguageCost, seq_len: int) -> int:
    """Of a training step, for one sequence."""
    attended = statistics.fmean(min(seq_len, window or seq_len) for window in sizes["windows"])
    return seq_len * round(sizes["matrix_flops"] + sizes["attention_flops"] * attended)


def memory(spec: Spec, cost: ModelCost) -> tuple[float, float]:
    """Estimates a rank's memory in bytes, as (fixed, per sequence)."""
    assert spec.seq_len
    state, activations = _state_bytes(spec, cost), spec.seq_len * _bytes_per_token(spec, cost["language"])
    if spec.on_cpu:  # the framework takes 0.7 GB, and a heap that is never trimmed grows past the live tensors
        return 0.7 * GB + state, 1.5 * activations
    loss = _LOSS_CHUNKS if spec.tuning.compile == "none" else 0
    return 2 * GB + loss + state, activations  # the CUDA context and NCCL take 2 GB


def _state_bytes(spec: Spec, cost: ModelCost) -> float:
    sizes = cost["language"]
    # An fp32 weight, its gradient and two moments are 16 bytes. Unfused AdamW adds a temporary of 4.
    per_parameter = 16 if spec.tuning.fused_optimizer else 20
    if spec.sharded:
        unsharded_parameters = sizes["outer_weights"] + 2 * sizes["block_weights"]  # at any one time
        per_unsharded = 2 * spec.value_bytes + 4  # the weight, its gradient, and that in fp32
        kept = {None: 0, "weights": spec.value_bytes, "weights and gradients": spec.value_bytes + 4}[spec.fsdp_keeps]
        return (per_parameter / spec.shards + kept) * cost["parameters"] + per_unsharded * unsharded_parameters
    per_parameter += 2 if spec.value_bytes == 2 else 0  # autocast's copy
    per_parameter += 0 if spec.tuning.bucket_views else 4
    return per_parameter * cost["parameters"] + 4 * sizes["vocabulary"] * sizes["width"]  # a temporary gradient


def _bytes_per_token(spec: Spec, sizes: LanguageCost) -> float:
    assert spec.seq_len
    kind: Arithmetic = "fp32" if spec.value_bytes == 4 else "half" if spec.sharded else "autocast"
    saved = sizes["saved"][kind] + spec.seq_len * sizes["saved_per_position"][kind]
    recomputed = saved / sizes["layers"]  # one layer at a time
    if spec.activation_checkpointing == "selective":
        saved = _SELECTIVE_SHARE * saved + recomputed
    elif spec.activation_checkpointing:  # each layer's input
        saved = sizes["layers"] * spec.value_bytes * sizes["width"] + recomputed
    # The eager loss overwrites the logits with their gradient. The compiled one holds both.
    copies = 1 if spec.tuning.compile == "none" else 2
    return saved + copies * spec.value_bytes * sizes["vocabulary"]


def need(spec: Spec, cost: ModelCost) -> float:
    fixed, per_sequence = memory(spec, cost)
    return fixed + spec.batch * per_sequence


def default_batch(spec: Spec, cost: ModelCost, capacity: float | None) -> int:
    """The largest power of two that fits both the reference setup and this one. On CPU, at most spec.batch."""
    assert spec.seq_len
    batch = spec.batch if spec.on_cpu else 2 ** (max(1, _MAX_TOKENS // spec.seq_len).bit_length() - 1)
    for setup in (_reference_setup(spec, cost), spec):
        while batch > 1 and capacity and need(dataclasses.replace(setup, batch=batch), cost) > SAFE_SHARE * capacity:
            batch //= 2
    return batch


def _reference_setup(spec: Spec, cost: ModelCost) -> Spec:
    """A fixed setup for sizing the default batch, so that gpus, parallel and tuning do not change that batch."""
    gpus = 2 ** int(cost["parameters"] // _REFERENCE_SHARD).bit_length()
    tuning = dataclasses.replace(spec.tuning, compile="default", fused_optimizer=True, bucket_views=True)
    spec = dataclasses.replace(spec, tuning=tuning, activation_checkpointing=False)
    return dataclasses.replace(spec, gpus=gpus, nodes=1, parallel="fsdp" if gpus > 1 else "ddp")


def too_large(spec: Spec, cost: ModelCost, capacity: float) -> str | None:
    """If a rank needs more than `capacity` bytes, says so and suggests settings that fit. Otherwise None."""
    if (needed := need(spec, cost)) <= capacity:
        return None
    room = "a rank, but its share of the free memory is" if spec.on_cpu else "per GPU, but the card has"
    return (
        f"{spec.model} at batch={spec.batch} seq_len={spec.seq_len} parallel={spec.parallel} needs about "
        f"{needed / GB:,.0f} GB {room} {capacity / GB:,.0f} GB. {advice(spec, cost, capacity)}"
    )


def advice(spec: Spec, cost: ModelCost, capacity: float) -> str:
    fitting = list(_remedies(spec, cost, SAFE_SHARE * capacity))
    same_work = [changes for changes in fitting if "seq_len" not in changes] or fitting
    not_recomputing = [changes for changes in same_work if "activation_checkpointing" not in changes]
    options = dict.fromkeys(map(_as_typed, same_work[:1] + not_recomputing[:1]))
    if options:
        return f"It should fit with {', or '.join(options)}."
    if spec.on_cpu:
        return "Use a smaller model, such as llama_tiny."
    return "More cards would not help, since each must hold whole layers. Use a smaller model, or larger cards."


def _remedies(spec: Spec, cost: ModelCost, room: float) -> Iterator[Flat]:
    """Changes that fit in `room` bytes, the cheapest first: by GPUs, then by recomputation, and then by batch."""
    assert spec.seq_len
    counts = [spec.gpus] if spec.on_cpu else [spec.gpus * factor for factor in (1, *_GPU_FACTORS)]
    recomputation = [False, "selective", True]
    candidates: Iterator[Flat] = (
        {"gpus": gpus, "activation_checkpointing": recompute, "batch": spec.batch, "seq_len": seq_len}
        for seq_len in _halvings(spec.seq_len, least=_SHORTEST_ADVISED)
        for gpus in counts
        for recompute in recomputation[recomputation.index(spec.activation_checkpointing or False) :]
    )
    for candidate in candidates:
        options: list[Flat] = []
        for parallel in [spec.parallel, "fsdp"] if candidate["gpus"] == spec.gpus else ["fsdp"]:
            option = {"parallel": parallel, **candidate}
            fixed, per_sequence = memory(dataclasses.replace(spec, **option), cost)
            options.append(option | {"batch": min(spec.batch, int((room - fixed) / per_sequence))})
        if (best := max(options, key=lambda option: option["batch"]))["batch"] > 0:
            yield {key: value for key, value in best.items() if value != getattr(spec, key)}


def _halvings(number: int, *, least: int) -> Iterator[int]:
    yield number
    while (number := number // 2) >= least:
        yield number


def _as_typed(changes: Flat) -> str:
    return " ".join(f"{key}={as_typed(value)}" for key, value in changes.items())
