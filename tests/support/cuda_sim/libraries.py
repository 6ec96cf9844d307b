"""NVIDIA's libraries, and the parts of torch that call them: each does the same work on the CPU."""

import functools
import os
import types
from pathlib import Path

import torch

from support.cuda_sim import tensors
from support.cuda_sim.node import log
from support.cuda_sim.runtime import index_of, memory, state

DALI_POOL = 100 * 10**6  # bytes


def around(owner, name):
    """Replaces owner.name with the decorated function, whose first argument is the original."""

    def replace(function):
        original = getattr(owner, name)
        setattr(owner, name, functools.wraps(original)(lambda *a, **k: function(original, *a, **k)))

    return replace


def nccl():
    @around(torch.distributed, "init_process_group")
    def _(original, backend, **options):
        log(f"join {backend}")
        if channels := os.environ.get("NCCL_NCHANNELS_PER_NET_PEER"):
            log(f"{channels} channels for each peer")
        if os.environ.get("NCCL_DEBUG") == "INFO":
            line = "node:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM\n"
            Path(os.environ["NCCL_DEBUG_FILE"]).write_text(line)
        original("gloo", **options)

    @around(torch.distributed, "barrier")
    def _(original, device_ids=None):
        assert device_ids in (None, [state.device]), "a barrier on another rank's GPU"
        log("barrier")
        original()

    @around(torch.nn.parallel.DistributedDataParallel, "__init__")
    def _(original, self, module, device_ids, **options):
        expected = {index_of(device) for device in device_ids} if device_ids else {tensors.HOST}
        assert {tensors.place_of(parameter) for parameter in module.parameters()} == expected
        original(self, module, **options)


def fsdp():
    """Its own streams need a real GPU, so it takes its path for the CPU, with tensors that are marked as on a GPU."""

    @around(torch.distributed.device_mesh.DeviceMesh, "from_group")
    def _(original, groups, device_type, *arguments, **options):
        assert device_type == "cuda"
        return original(groups, "cpu", *arguments, **options)


def allocator():
    @around(torch._C, "_accelerator_setAllocatorSettings")
    def _(original, settings):
        original(settings)  # it refuses a setting that it does not know
        log(f"allocate with {settings}")


def mixed_precision():
    @around(torch.autocast, "__init__")
    def _(original, self, device_type, *arguments, **options):
        original(self, "cpu", *arguments, **options)

    @around(torch.amp.GradScaler, "__init__")
    def _(original, self, device, **options):
        original(self, "cpu", **options)


def triton():
    """Nothing is compiled here. test_compilers.py has Inductor generate its CUDA code."""

    @around(torch, "compile")
    def _(original, function, *, mode, dynamic):
        log(f"compile {mode} for GPU {state.device}")
        torch._dynamo.utils.counters["stats"]["unique_graphs"] += 1
        return function


def cupti():
    @around(torch.profiler.profile, "__init__")
    def _(original, self, activities, **options):
        assert torch.profiler.ProfilerActivity.CUDA in activities
        original(self, activities=[torch.profiler.ProfilerActivity.CPU], **options)

    @around(torch.profiler.profile, "events")
    def _(original, self):
        events = original(self)
        for event in events:
            if not event.cpu_children:
                event.device_type = types.SimpleNamespace(name="CUDA")
        return events


def data_loader():
    @around(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__")
    def _(original, self):
        return [tensors.mark(tensor, tensors.HOST) for tensor in original(self)]


def nvjpeg(module):
    @around(module, "decode_jpeg")
    def _(original, files, *, mode, device):
        assert {tensors.place_of(file) for file in files} == {tensors.HOST}
        log(f"nvjpeg on {state.stream.name}")
        with torch._C.DisableTorchFunction():
            return [tensors.mark(image.clone(), index_of(device)) for image in original(files, mode=mode)]


def dali(plugin):
    """test_compilers.py has DALI check the graph that it would run on a GPU."""
    from nvidia.dali import Pipeline, data_node, fn

    data_node.DataNode.gpu = lambda self: self

    @around(Pipeline, "__init__")
    def _(original, self, *, device_id, **options):
        assert device_id in (None, state.device), "a pipeline on another rank's GPU"
        memory.foreign = DALI_POOL
        original(self, device_id=None, **options)

    for name in ("image", "image_random_crop"):

        @around(fn.decoders, name)
        def _(original, encoded, *, device, **options):
            log(f"dali {device} decoder")
            return original(encoded, device="cpu", **options)

    @around(plugin, "feed_ndarray")
    def _(original, source, target, stream):
        log(f"dali copy on {stream and stream.name}")
        original(source, target)

    @around(torch, "from_dlpack")
    def _(original, tensor):
        log("dlpack")
        return original(tensor)

    @around(Pipeline, "release_outputs")
    def _(original, self):
        log("dali release")
        original(self)


def install():
    import torchvision

    for each in (nccl, fsdp, allocator, mixed_precision, triton, cupti, data_loader):
        each()
    nvjpeg(torchvision.io)
