import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from scalemark.driver.plan.language import memory, of_llama
from scalemark.protocol.llama import SHAPES
from scalemark.protocol.spec import Tuning
from scalemark.worker.pytorch.llama import RMSNorm
from support import language


@pytest.mark.parametrize(("name", "published"), [("llama_1b", 1_235_814_400), ("llama_8b", 8_030_261_248)])
def test_the_parameters_are_metas_and_the_flops_are_those_that_torch_counts(name, published):
    shape, tokens = SHAPES[name], 64
    model = language.task(model=name, seq_len=tokens).with_loss()
    assert sum(weight.numel() for weight in model.parameters()) == shape.parameters == published
    assert language.flops(model, tokens) == tokens * shape.flops_per_token(tokens)


@pytest.mark.integration
@pytest.mark.parametrize(("batch", "recompute"), [(8, False), (8, "selective"), (8, True)])
def test_the_memory_estimate_is_close_to_what_torch_tracks(batch, recompute):
    tuning = Tuning("eager", fused_optimizer=True, bucket_views=True)
    task = language.task(
        model="llama_1b", seq_len=2048, gpu="h100", precision="bf16", tuning=tuning, activation_checkpointing=recompute
    )
    fixed, each = memory(task.job.spec, of_llama("llama_1b"))
    assert fixed - 2e9 + batch * each == pytest.approx(language.peak_bytes(task, batch), rel=0.1)


def test_selective_recomputation_repeats_no_matrix_product_and_full_repeats_the_layers():
    shape, tokens = SHAPES["llama_tiny"], 16
    plain, selective, full = (
        language.flops(language.task(activation_checkpointing=mode).with_loss(), tokens, attention=False)
        for mode in (False, "selective", True)
    )
    assert selective == plain
    # Nothing needs the output of a layer's last product, so recomputing stops before it.
    assert full - plain == 2 * tokens * shape.layers * (shape.block_weights - shape.width * shape.hidden)


def test_the_learning_rate_ramps_up_and_starts_again_with_new_weights():
    task, weight = language.task(lr=0.2), torch.nn.Linear(1, 1)
    optimizer, rates = task.optimizer(weight), []
    for step in range(301):
        if step == 300:
            task.materialise(task.with_loss())
        optimizer.step()
        rates.append(optimizer.param_groups[0]["lr"])
    assert [rates[step] for step in (0, 99, 199, 299, 300)] == pytest.approx([0.001, 0.1, 0.2, 0.2, 0.001])


def test_norms_stay_in_the_runs_precision_under_cuda_autocast():
    with FakeTensorMode(), torch.device("cuda"):
        norm, x = RMSNorm(8).requires_grad_(False), torch.zeros(2, 8, dtype=torch.bfloat16)
        torch.set_autocast_enabled("cuda", True)  # torch.autocast would turn itself off, with no GPU
        try:
            assert norm(x).dtype == torch.bfloat16
        finally:
            torch.set_autocast_enabled("cuda", False)


def test_no_batch_comes_twice_and_each_target_is_the_next_token():
    batches = language.task(batch=1).batches()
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
    assert len(answers) == 7 and all(difference < 1e-8 for difference, *_ in answers.values()), answers
    assert answers["ddp"][1] == pytest.approx(4 * 8 * SHAPES["llama_tiny"].parameters, rel=0.001)
    assert answers["fsdp"][1] == pytest.approx(answers["ddp"][1] / 2, rel=0.001)
    weights = 8 * SHAPES["llama_tiny"].parameters
    assert answers["fsdp, keeping all"][2:] == [weights, weights]
    assert answers["fsdp, selective, weights"][2:] == [weights, 2 * weights]
    assert answers["fsdp, recomputing"][2] > 3 * weights


@pytest.mark.integration
@pytest.mark.parametrize("mode", [True, "selective"])
def test_recomputing_layers_compile_to_one_graph_and_give_the_same_loss(mode):
    def loss(compiled):
        task = language.task(batch=1, activation_checkpointing=mode)
        task.materialise(model := task.with_loss())
        for layer in model.network.layers() if compiled else []:
            layer.forward = torch.compile(layer.forward, backend="aot_eager", fullgraph=True)
        (found := model(*torch.arange(32).view(2, 1, 16))).backward()
        return found

    torch.compiler.reset()
    with torch._dynamo.config.patch(recompile_limit=1):
        torch.testing.assert_close(loss(True), loss(False))
