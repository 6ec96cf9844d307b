"""Our language-model training against a plain `transformers` loop, in interleaved pairs of a few steps.

Arguments are scalemark's, such as model=llama_1b or seq_len=512. Both loops run in this process, on one device, with
the same shapes, precision, threads and allocator settings. It needs the hf extra.
"""

import argparse
import dataclasses
import importlib
import sys
import time
from collections.abc import Callable
from pathlib import Path

import in_process
from pairs import interleave, ratio

from scalemark.protocol.llama import SHAPES
from scalemark.protocol.spec import Spec

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))


def their_step(spec: Spec, *, fused: bool) -> Callable[[], None]:
    """With scaled_dot_product_attention, and without DDP, which ours pays for even on one rank."""
    import torch

    device, shape = torch.device("cpu" if spec.on_cpu else "cuda"), SHAPES[spec.model]
    model = importlib.import_module("support.hugging_face").llama(shape).to(device).train()
    lr = spec.lr / 10  # about ours, which is still ramping up
    optimizer = torch.optim.AdamW(model.parameters(), lr, (0.9, 0.95), weight_decay=0.1, fused=fused or None)
    half = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(spec.precision)

    def step() -> None:
        tokens = torch.randint(shape.vocabulary, (spec.batch, spec.seq_len or 0), device=device)
        with torch.autocast(device.type, half, enabled=half is not None):
            loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--pairs", type=int, default=60)
    parser.add_argument("--fused", action="store_true", help="give their loop fused AdamW, as their Trainer has")
    parser.add_argument("--full-vocabulary", action="store_true", help="give llama_tiny the vocabulary of Llama 3")
    arguments = parser.parse_args()
    if arguments.full_vocabulary:
        SHAPES["llama_tiny"] = dataclasses.replace(SHAPES["llama_tiny"], vocabulary=SHAPES["llama_8b"].vocabulary)
    job = in_process.job(in_process.point(["model=llama_tiny", "steps=3", *arguments.overrides]))

    from scalemark.worker.pytorch.workload import Training

    spec, training = job.spec, Training(job)
    training.start_loader()

    def tokens_per_s(step: Callable[[], None]) -> float:
        began = time.perf_counter()
        for _ in range(spec.steps):
            step()
        training.device.synchronize()
        return spec.steps * spec.batch * (spec.seq_len or 0) / (time.perf_counter() - began)

    theirs = their_step(spec, fused=arguments.fused)
    loops = (lambda: tokens_per_s(lambda: training.step(training.next_batch())), lambda: tokens_per_s(theirs))
    interleave(*loops, pairs=2)  # warm-up
    print(f"Tokens a second, ours over transformers': {ratio(interleave(*loops, pairs=arguments.pairs))}")
