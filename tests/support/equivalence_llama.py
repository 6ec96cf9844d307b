"""Run under torchrun: trains llama_tiny in float64 with each `parallel`, and as one process on the joint batch.

Rank 0 prints, for each, the largest relative difference in losses and weights, its bytes of state, and
the bytes that FSDP gathered and reduced in a step.
"""

import json
import os
import sys

import torch
import torch.distributed as dist

from scalemark.protocol.llama import SHAPES
from scalemark.protocol.spec import Tuning
from scalemark.worker.pytorch import language, workload
from scalemark.worker.pytorch.llama import Llama
from scalemark.worker.workload import Job
from support import traffic
from support.made import spec

RANK, RANKS, DEVICE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), sys.argv[1]
STEPS, BATCH, TOKENS, LR = 3, 2, 8, 0.1  # the rate is ramping up
SHAPE = SHAPES["llama_tiny"]
CASES = {
    "ddp": {"parallel": "ddp"},
    "fsdp": {"parallel": "fsdp"},
    "ddp, recomputing": {"parallel": "ddp", "activation_checkpointing": True, "accumulate": 2},
    "fsdp, recomputing": {"parallel": "fsdp", "activation_checkpointing": True, "accumulate": 2},
    "fsdp, selective, weights": {
        "parallel": "fsdp",
        "activation_checkpointing": "selective",
        "accumulate": 2,
        "fsdp_keeps": "weights",
    },
    "fsdp, keeping all": {"parallel": "fsdp", "accumulate": 2, "fsdp_keeps": "weights and gradients"},
    "hsdp, a node a rank": {"parallel": "hsdp", "nodes": RANKS, "accumulate": 2, "fsdp_keeps": "weights"},
}


def whole(module):
    return [
        (each.full_tensor() if hasattr(each, "full_tensor") else each).detach().cpu().clone()
        for each in module.parameters()
    ]


def one_process(initial, tokens):
    model = Llama(SHAPE, torch.float64)
    model.load_state_dict(dict(zip(model.state_dict(), initial, strict=True)))
    optimizer, losses = torch.optim.AdamW(model.parameters(), LR, (0.9, 0.95), weight_decay=0.1), []
    for step, joint in enumerate(tokens.flatten(1, 2), 1):
        optimizer.param_groups[0]["lr"] = LR * step / 200
        optimizer.zero_grad()
        logits = model.head(model(joint[:, :-1])[0])
        losses.append(torch.nn.functional.cross_entropy(logits.flatten(0, 1), joint[:, 1:].flatten()))
        losses[-1].backward()
        optimizer.step()
    return [torch.stack(losses).detach(), *whole(model)]


def ours(tokens, accumulate=1, **settings):
    place = {"gpu": "cpu"} if DEVICE == "cpu" else {"gpu": None, "devices": tuple(range(RANKS))}
    sizes = {"gpus": RANKS, "batch": BATCH // accumulate, "accumulate": accumulate, "steps": STEPS, "seq_len": TOKENS}
    tuning = Tuning("eager", fused_optimizer=True)
    run = spec(model="llama_tiny", lr=LR, tuning=tuning, **sizes, **place, **settings)
    training = workload.build(Job(run, RANK, RANK, None, 300))
    initial = whole(training.model)
    sent = traffic.count(training.model)
    for batch in (part for step in tokens[:, RANK].to(training.device.torch) for part in step.chunk(accumulate)):
        training.step((batch[:, :-1], batch[:, 1:]))
    outcome = training.outcome()
    losses = torch.tensor(training.gather(outcome["losses"])).mean(0)
    return (
        initial,
        [losses, *whole(training.model)],
        [outcome["state_bytes"], sent.gathered / STEPS, sent.reduced / STEPS],
    )


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    language.dtype_of = lambda _: torch.float64
    dist.init_process_group("gloo" if DEVICE == "cpu" else "nccl")
    dist.init_process_group = lambda *_, **__: None
    seeded = torch.Generator().manual_seed(0)
    tokens = torch.randint(SHAPE.vocabulary, (STEPS, RANKS, BATCH, TOKENS + 1), generator=seeded)
    answers, expected = {}, None
    for name, case in CASES.items():
        initial, found, sizes = ours(tokens, **case)
        expected = expected or one_process(initial, tokens)  # from DDP's initial weights, which all must share
        differences = [float((a - b).abs().max() / b.abs().max()) for a, b in zip(found, expected, strict=True)]
        answers[name] = [max(differences), *sizes]
    if RANK == 0:
        print(json.dumps(answers), flush=True)
    dist.barrier()
    os._exit(0)
