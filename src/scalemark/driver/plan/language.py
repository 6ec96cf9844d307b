"""Planning for a language model: its cost, its memory, a batch that fits, and what to change when none does."""

import dataclasses
from collections.abc import Iterator

from scalemark.config.keys import as_typed
from scalemark.protocol.llama import SHAPES
from scalemark.protocol.machine import ModelCost
from scalemark.protocol.spec import Flat, Spec

GB = 1e9
_MAX_TOKENS = 16_384  # in a default batch. Larger batches do not raise GPU utilisation.
_SAFE_SHARE = 0.85  # of the memory, for a batch that we choose or advise. The rest is for fragmentation, and our error.
_SHORTEST_ADVISED, _GPU_FACTORS = 256, (2, 4, 8, 16, 32, 64, 128)


def cost(name: str, seq_len: int) -> ModelCost:
    shape = SHAPES[name]
    flops = seq_len * shape.flops_per_token(seq_len)
    return ModelCost(image_size=0, parameters=shape.parameters, flops=flops, forward_flops=flops // 3)


def memory(spec: Spec) -> tuple[float, float]:
    """Estimates a rank's memory in bytes, as (fixed, per sequence)."""
    assert spec.seq_len
    value_bytes = 2 if spec.precision in ("fp16", "bf16") else 4
    state, activations = _state_bytes(spec, value_bytes), spec.seq_len * _bytes_per_token(spec, value_bytes)
    if spec.on_cpu:  # the framework takes 0.7 GB, and a heap that is never trimmed grows past the live tensors
        return 0.7 * GB + state, 1.5 * activations
    return 2 * GB + state, activations  # the CUDA context and NCCL take 2 GB


def _state_bytes(spec: Spec, value_bytes: int) -> float:
    shape = SHAPES[spec.model]
    # An fp32 weight, its gradient and two moments are 16 bytes. Unfused AdamW adds a temporary of 4.
    per_parameter = 16 if spec.tuning.fused_optimizer else 20
    if spec.sharded:
        unsharded_parameters = shape.embedding_weights + 2 * shape.block_weights  # at any one time
        per_unsharded = 2 * value_bytes + 4  # the weight, its gradient, and that in fp32
        return per_parameter * shape.parameters / spec.shards + per_unsharded * unsharded_parameters
    per_parameter += 2 if value_bytes == 2 else 0  # autocast's copy
    per_parameter += 0 if spec.tuning.bucket_views else 4
    return per_parameter * shape.parameters + 4 * shape.embedding_weights  # the last is a temporary gradient


def _bytes_per_token(spec: Spec, value_bytes: int) -> float:
    shape = SHAPES[spec.model]
    # Saved for the backward pass: the norms' inputs and outputs, attention's inputs and outputs, and SwiGLU's four.
    one_layer = value_bytes * (8 * shape.width + 3 * shape.kv_width + 4 * shape.hidden)
    all_layers = shape.layers * one_layer
    if spec.activation_checkpointing:  # each layer's input, and the one that is being recomputed
        all_layers = shape.layers * value_bytes * shape.width + one_layer
    # The eager loss holds three fp32 copies of the logits. The compiled one holds only the logits and their gradient.
    per_logit = 12 if spec.tuning.compile == "none" else 2 * value_bytes
    return all_layers + per_logit * shape.vocabulary


def _need(spec: Spec) -> float:
    fixed, per_sequence = memory(spec)
    return fixed + spec.batch * per_sequence


def default_batch(spec: Spec, capacity: float | None) -> int:
    """The largest power of two that fits both the reference setup and this one. On CPU, at most spec.batch."""
    assert spec.seq_len
    batch = spec.batch if spec.on_cpu else 2 ** (max(1, _MAX_TOKENS // spec.seq_len).bit_length() - 1)
    for setup in (_reference_setup(spec), spec):
        while batch > 1 and capacity and _need(dataclasses.replace(setup, batch=batch)) > _SAFE_SHARE * capacity:
            batch //= 2
    return batch


def _reference_setup(spec: Spec) -> Spec:
    """A fixed setup for sizing the default batch, so that gpus, parallel and tuning do not change that batch."""
    gpus = SHAPES[spec.model].reference_gpus
    tuning = dataclasses.replace(spec.tuning, compile="none", fused_optimizer=True, bucket_views=True)
    spec = dataclasses.replace(spec, tuning=tuning, activation_checkpointing=False)
    return dataclasses.replace(spec, gpus=gpus, nodes=1, parallel="fsdp" if gpus > 1 else "ddp")


def too_large(spec: Spec, capacity: float) -> str | None:
    """If a rank needs more than `capacity` bytes, says so and suggests settings that fit. Otherwise None."""
    if (need := _need(spec)) <= capacity:
        return None
    mildest: dict[tuple[str, ...], Flat] = {}  # by the keys that it changes
    for changes in _remedies(spec):
        if _need(dataclasses.replace(spec, **changes)) <= _SAFE_SHARE * capacity:
            mildest.setdefault(tuple(changes), changes)
    fewest = min(map(len, mildest), default=0)
    options = [_as_typed(changes) for changes in mildest.values() if len(changes) == fewest][:3]
    advice = f"It should fit with {', or '.join(options)}." if options else "Use a smaller model, such as llama_tiny."
    room = "a rank, but its share of the free memory is" if spec.on_cpu else "per GPU, but the card has"
    return (
        f"{spec.model} at batch={spec.batch} seq_len={spec.seq_len} parallel={spec.parallel} needs about "
        f"{need / GB:,.0f} GB {room} {capacity / GB:,.0f} GB. {advice}"
    )


def _remedies(spec: Spec) -> Iterator[Flat]:
    """Settings to change. Of those that change the same keys, the mildest comes first."""
    assert spec.seq_len
    shardings: list[Flat] = [{}, {"parallel": "fsdp"}]
    shardings += [{"parallel": "fsdp", "gpus": spec.gpus * factor} for factor in _GPU_FACTORS if not spec.on_cpu]
    savings: list[Flat] = [{}, {"activation_checkpointing": True}]
    savings += [{"batch": batch} for batch in _halvings(spec.batch, least=1)]
    savings += [{"batch": 1, "activation_checkpointing": True}]
    savings += [{"batch": 1, "seq_len": length} for length in _halvings(spec.seq_len, least=_SHORTEST_ADVISED)]
    for sharding in shardings:
        for saving in savings:
            yield {key: value for key, value in (sharding | saving).items() if value != getattr(spec, key)}


def _halvings(number: int, *, least: int) -> Iterator[int]:
    while (number := number // 2) >= least:
        yield number


def _as_typed(changes: Flat) -> str:
    return " ".join(f"{key}={as_typed(value)}" for key, value in changes.items())
