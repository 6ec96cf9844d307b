"""What can be counted of a language model's training without a GPU: memory, FLOPs, bytes sent, and losses."""

import argparse
import dataclasses
import importlib
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from scalemark.driver.plan import language as planning
from scalemark.protocol.llama import SHAPES
from scalemark.protocol.spec import Tuning
from scalemark.worker.pytorch import language, workload

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
support, traffic = map(importlib.import_module, ["support.language", "support.traffic"])
FUSED = Tuning("eager", fused_optimizer=True)


def memory() -> None:
    """llama_1b in bf16, by torch's tracker. Activations are what 4 more sequences add to the peak."""
    settings = {"model": "llama_1b", "seq_len": 2048, "gpu": "h100", "tuning": FUSED}

    def peak(batch: int, mode: object, chunked: bool) -> float:
        task = support.task(**settings, precision="bf16", activation_checkpointing=mode)
        model = task.with_loss()
        model.loss.chunk = model.loss.chunk if chunked else None
        return float(support.peak_bytes(task, batch, model))

    needed = 2048 * SHAPES["llama_1b"].flops_per_token(2048)
    for mode, chunked in [(False, False), (False, True), ("selective", True), (True, True)]:
        eight, twelve = peak(8, mode, chunked), peak(12, mode, chunked)
        models = [support.task(**settings, activation_checkpointing=each).with_loss() for each in (False, mode)]
        plain, found = (support.flops(model, 2048, attention=mode != "selective") for model in models)
        print(
            f"{'chunked' if chunked else 'plain'} loss, activation_checkpointing={mode}: "
            f"{(twelve - eight) / 4e9:.2f} GB a sequence, a peak of {eight / 1e9:.1f} GB at batch=8, "
            f"and {(found - plain) / needed:.0%} more FLOPs"
        )


def sharded() -> None:
    """Rank 0 of 8 under FSDP in bf16, by torch's tracker, beside the plan's estimate less its 2 GB for CUDA."""
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.distributed._tools.fsdp2_mem_tracker import FSDPMemTracker
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", rank=0, world_size=8, store=FakeStore())
    mesh, policy = init_device_mesh("cpu", (8,)), MixedPrecisionPolicy(torch.bfloat16, torch.float32)
    settings = {"seq_len": 2048, "gpu": "h100", "gpus": 8, "parallel": "fsdp", "precision": "bf16", "batch": 2}
    for name, keeps in [("llama_1b", None), ("llama_8b", None), ("llama_8b", "weights")]:
        task = support.task(**settings, model=name, fsdp_keeps=keeps, tuning=FUSED)
        model = task.with_loss()
        with FakeTensorMode():
            support.fake_weights(model)
            parts = [*task.parts_to_shard(model), model]
            for part in parts:
                reshard = not keeps and part not in parts[-2:]
                fully_shard(part, mesh=mesh, mp_policy=policy, reshard_after_forward=reshard)
            optimizer, tokens = task.optimizer(model), torch.zeros(2, 2048, dtype=torch.int64)
            for weight in model.parameters():
                weight.grad = torch.zeros_like(weight)
            optimizer.step()  # untracked, since DTensor works out its shapes on tensors of the unsharded size
            optimizer.zero_grad()
            with FSDPMemTracker(model, optimizer) as tracker:
                with torch.autocast("cpu", torch.bfloat16):
                    loss = model(tokens, tokens)
                loss.backward()
        peak = tracker.get_tracker_snapshot("peak")[support.CPU]["Total"]
        estimate = planning.need(task.job.spec, planning.of_llama(name)) - 2e9
        print(f"{name}, keeping {keeps or 'nothing'}: a peak of {peak / 1e9:.1f} GB, estimated at {estimate / 1e9:.1f}")


def sent() -> None:
    """Rank 0 of 8 in bf16, with a process group that sends nothing."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", rank=0, world_size=8, store=FakeStore())
    dist.init_process_group = lambda *_, **__: None
    for accumulate, keeps in [(1, None), (1, "weights"), (4, None), (4, "weights"), (4, "weights and gradients")]:
        settings = {"accumulate": accumulate, "fsdp_keeps": keeps, "batch": 1, "seq_len": 2}
        training = workload.build(support.task(parallel="fsdp", gpus=8, precision="bf16", **settings).job)
        total = traffic.count(training.model)  # type: ignore[attr-defined]
        training.start_loader()
        for _ in range(accumulate):
            training.step(training.next_batch())
        each = (total.gathered + total.reduced) * 7 / 8 / SHAPES["llama_tiny"].parameters
        print(
            f"accumulate={accumulate}, keeping {keeps or 'nothing'}: a rank sends {each:.1f} bytes a parameter a step"
        )


def fp8() -> None:
    """llama_tiny learns one batch by heart, since on new random tokens no loss would fall."""
    batch = tuple(torch.randint(4096, (2, 2, 32), generator=torch.Generator().manual_seed(0)))
    for precision in ("bf16", "fp8"):
        losses = support.losses(support.task(precision=precision, lr=0.0003, batch=2, seq_len=32), 61, batch)
        print(f"{precision}: loss at every tenth step", *(f"{loss:.3f}" for loss in losses[::10]))


def collapse() -> None:
    """One layer of llama_1b. The mean cosine between tokens' hidden states is 1 when they have collapsed."""
    SHAPES["llama_tiny"] = dataclasses.replace(SHAPES["llama_1b"], layers=1, vocabulary=2048)
    for lr, ramp in [(0.001, 1), (0.0003, language.RAMP_STEPS)]:
        language.RAMP_STEPS = ramp
        cosines: list[float] = []

        def note(_: object, __: object, output: tuple[torch.Tensor, None], cosines: list[float] = cosines) -> None:
            directions = torch.nn.functional.normalize(output[0].detach(), dim=-1)
            cosines.append(float(directions.mean((0, 1)).square().sum()))

        task = support.task(lr=lr, batch=2, seq_len=64, tuning=FUSED)
        task.with_loss().network.register_forward_hook(note)
        support.losses(task, 61)
        print(f"lr={lr}, reached at step {ramp}: at every tenth step", *(f"{each:.2f}" for each in cosines[::10]))


if __name__ == "__main__":
    counts = {count.__name__: count for count in (memory, sharded, sent, fp8, collapse)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", choices=counts)
    counts[parser.parse_args().count]()
