import dataclasses
import json
import subprocess
import sys
import types
from pathlib import Path

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from scalemark.driver.plan.language import memory
from scalemark.protocol.llama import SHAPES
from scalemark.protocol.spec import Tuning
from scalemark.worker.pytorch.language import Language, WithLoss
from scalemark.worker.pytorch.llama import Llama, RMSNorm
from scalemark.worker.workload import Job
from support.made import spec


@pytest.mark.parametrize(("name", "published"), [("llama_1b", 1_235_814_400), ("llama_8b", 8_030_261_248)])
def test_the_parameters_are_metas_and_the_flops_are_those_that_torch_counts(name, published):
    shape, tokens = SHAPES[name], 64
    with torch.device("meta"), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model = Llama(shape, torch.float32)
        WithLoss(model, 1)(*torch.zeros(2, 1, tokens, dtype=torch.int64)).backward()
    assert sum(weight.numel() for weight in model.parameters()) == shape.parameters == published
    assert counter.get_total_flops() == tokens * shape.flops_per_token(tokens)


@pytest.mark.integration
@pytest.mark.parametrize(("batch", "recompute"), [(4, False), (8, True)])
def test_the_memory_estimate_is_close_to_what_torch_tracks(batch, recompute):
    from torch.distributed._tools.mem_tracker import MemTracker

    with FakeTensorMode():
        model, tracker = WithLoss(Llama(SHAPES["llama_1b"], torch.bfloat16, recompute=recompute), 1), MemTracker()
        optimizer, tokens = torch.optim.AdamW(model.parameters()), torch.zeros(batch, 2048, dtype=torch.int64)
        tracker.track_external(model, optimizer)
        with tracker:
            for _ in range(2):  # DDP keeps the gradients' memory between steps, and so does this
                with torch.autocast("cpu", torch.bfloat16):
                    loss = model(tokens, tokens)
                loss.backward()
                optimizer.step()
                tracker.reset_mod_stats()
    (peak,) = tracker.get_tracker_snapshot("peak").values()
    run = spec(model="llama_1b", seq_len=2048, gpu="h100", precision="bf16", activation_checkpointing=recompute)
    fixed, each = memory(dataclasses.replace(run, tuning=Tuning("eager", fused_optimizer=True, bucket_views=True)))
    assert fixed - 2e9 + batch * each == pytest.approx(peak["Total"], rel=0.1)


def test_norms_stay_in_the_runs_precision_under_cuda_autocast():
    with FakeTensorMode(), torch.device("cuda"):
        norm, x = RMSNorm(8).requires_grad_(False), torch.zeros(2, 8, dtype=torch.bfloat16)
        torch.set_autocast_enabled("cuda", True)  # torch.autocast would turn itself off, with no GPU
        try:
            assert norm(x).dtype == torch.bfloat16
        finally:
            torch.set_autocast_enabled("cuda", False)


def test_no_batch_comes_twice_and_each_target_is_the_next_token():
    job = Job(spec(model="llama_tiny", seq_len=16, batch=1), 0, 0, None, 60)
    batches = Language(job, types.SimpleNamespace(torch=torch.device("cpu"), gpu=lambda: None)).batches()
    drawn = [next(batches) for _ in range(2000)]
    assert len({tuple(tokens[0].tolist()) for tokens, _ in drawn}) == 2000
    assert all(torch.equal(tokens[:, 1:], targets[:, :-1]) for tokens, targets in drawn)


@pytest.mark.integration
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_ddp_and_fsdp_train_as_one_process_does_and_fsdp_holds_half_the_state(device):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
    ]
    line = [sys.executable, *torchrun, "-m", "support.equivalence_llama", device]
    done = subprocess.run(line, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    answers = json.loads(done.stdout.splitlines()[-1])
    assert len(answers) == 5 and all(difference < 1e-8 for difference, _ in answers.values()), answers
    assert answers["ddp"][1] == pytest.approx(4 * 8 * SHAPES["llama_tiny"].parameters, rel=0.001)
    assert answers["fsdp"][1] == pytest.approx(answers["ddp"][1] / 2, rel=0.001)
