"""A language model in this process, and what torch counts of it."""

import types

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from scalemark.worker.pytorch.language import Language
from scalemark.worker.pytorch.precision import Precision
from scalemark.worker.workload import Job
from support.made import spec

CPU = torch.device("cpu")


def task(**settings):
    run = spec(**{"model": "llama_tiny", "seq_len": 16, "precision": "fp32", "gpu": "cpu", **settings})
    return Language(Job(run, 0, 0, None, 60), types.SimpleNamespace(torch=CPU, gpu=lambda: None))


def flops(model, tokens, *, attention=True):
    """Of one sequence's forward and backward passes, on the meta device. Attention is unfused there, as bmm."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(*torch.zeros(2, 1, tokens, dtype=torch.int64, device="meta")).backward()
    return counter.get_total_flops() - (0 if attention else counter.get_flop_counts()["Global"][torch.ops.aten.bmm])


def fake_weights(model):
    """Called under FakeTensorMode."""
    for module in model.modules():
        for name, weight in module.named_parameters(recurse=False):
            setattr(module, name, torch.nn.Parameter(torch.empty(weight.shape)))


def peak_bytes(task, batch, model=None):
    """Of two steps on fake tensors. DDP keeps the gradients' memory between steps, and so does this."""
    from torch.distributed._tools.mem_tracker import MemTracker

    model, tracker, precision = model or task.with_loss(), MemTracker(), Precision(task.job.spec, CPU)
    with FakeTensorMode():
        fake_weights(model)
        optimizer, tokens = task.optimizer(model), torch.zeros(batch, task.job.spec.seq_len, dtype=torch.int64)
        tracker.track_external(model, optimizer)
        with tracker:
            for _ in range(2):
                with precision.autocast():
                    loss = model(tokens, tokens)
                loss.backward()
                optimizer.step()
                tracker.reset_mod_stats()
    return tracker.get_tracker_snapshot("peak")[CPU]["Total"]


def losses(task, steps, batch=None):
    """Of training in this process, on the one batch if it is given."""
    model, precision, batches, found = task.with_loss(), Precision(task.job.spec, CPU), task.batches(), []
    torch.manual_seed(0)
    task.materialise(model)
    optimizer = task.optimizer(model)
    for _ in range(steps):
        optimizer.zero_grad()
        with precision.autocast():
            loss = model(*(batch or next(batches)))
        precision.backward(loss)
        precision.update(optimizer)
        found.append(loss.item())
    return found
