"""All that differs between a CUDA device and a CPU: clock, synchronisation, copies and memory."""

from __future__ import annotations

import contextlib
import os
import platform
import resource
from collections.abc import Iterator
from typing import Any, Protocol, cast

import torch
import torch.distributed as dist
import torchvision

from scalemark.protocol.machine import Gpu, Versions
from scalemark.system import host, nvml
from scalemark.system.inventory import installed
from scalemark.worker import cuda
from scalemark.worker.loop import HostTimeline
from scalemark.worker.pytorch import rocm
from scalemark.worker.workload import Job, Timeline

Batch = tuple[torch.Tensor, torch.Tensor]  # inputs and targets

_HEADROOM = 0.02  # of a GPU's memory, in a batch=max trial: a long run fragments more than a short one


class Device(Protocol):
    torch: torch.device
    collectives: str  # the torch.distributed backend

    def gpu(self) -> Gpu | None: ...

    def barrier(self) -> None:
        """Wait until every rank's device is idle."""

    def synchronize(self) -> None:
        """Wait for all of this device's streams."""

    def synchronize_stream(self) -> None:
        """Wait for the current stream only."""

    def timeline(self, marks: int) -> Timeline: ...

    def from_host(self, batches: Iterator[Batch], overlap: bool) -> Iterator[Batch]:
        """Copy each batch to the device; with overlap, on the loader's stream."""

    def on_loader_stream(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Run the iterator on a side stream, and make the compute stream wait for each batch."""

    def free_memory(self, job: Job) -> int:
        """Bytes that this rank can allocate now."""

    def limit_memory(self, job: Job) -> None:
        """Make allocations beyond job.memory_limit fail."""

    def reserve_for_decoder(self, job: Job) -> None:
        """Cap torch's allocator, so that job.decoder_reserve bytes of the GPU memory that is now free stay free."""

    def ran_short_of_memory(self) -> bool:
        """Whether an allocation has failed, even one that a library recovered from."""

    def reset_peak_memory(self) -> None: ...

    def peak_memory(self) -> tuple[int | None, int | None]:
        """Bytes allocated, and bytes reserved."""


class Cpu:
    """A CPU's work is synchronous, and it has no streams."""

    collectives = "gloo"

    def __init__(self) -> None:
        self.torch = torch.device("cpu")

    def gpu(self) -> None: ...

    def barrier(self) -> None:
        dist.barrier()

    def synchronize(self) -> None: ...

    def synchronize_stream(self) -> None: ...

    def timeline(self, marks: int) -> Timeline:
        return HostTimeline()

    def from_host(self, batches: Iterator[Batch], overlap: bool) -> Iterator[Batch]:
        return batches

    def on_loader_stream(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        return batches

    def free_memory(self, job: Job) -> int:
        share = (host.available_memory() or 2**30) // job.spec.per_node
        return min(share, job.memory_limit or share)

    def limit_memory(self, job: Job) -> None:
        """With an rlimit, an allocation fails as it would on a GPU, and the OOM killer never runs."""
        if job.memory_limit:
            _, hard = resource.getrlimit(resource.RLIMIT_DATA)
            limit = job.memory_limit if hard == resource.RLIM_INFINITY else min(job.memory_limit, hard)
            resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))

    def reserve_for_decoder(self, job: Job) -> None: ...

    def ran_short_of_memory(self) -> bool:
        return False

    def reset_peak_memory(self) -> None:
        """Does nothing: on CPU, the peak is the process's peak RSS since it started."""

    def peak_memory(self) -> tuple[int | None, int | None]:
        return host.peak_rss(), None


class Cuda:
    collectives = "nccl"

    def __init__(self, index: int) -> None:
        self.torch = torch.device("cuda", index)
        torch.cuda.set_device(index)
        # torch 2.14 sends outer products, such as a rotary embedding's, to Triton, which needs gcc and Python.h.
        with contextlib.suppress(AttributeError):  # an older torch has no such kernels
            cast(Any, torch.backends).python_native.triton.disable()

    def gpu(self) -> Gpu:
        return describe_gpu(self.torch.index)

    def barrier(self) -> None:
        torch.cuda.synchronize()
        dist.barrier(device_ids=[self.torch.index])
        torch.cuda.synchronize()

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def synchronize_stream(self) -> None:
        torch.cuda.current_stream().synchronize()

    def timeline(self, marks: int) -> Timeline:
        return CudaTimeline(marks)

    def from_host(self, batches: Iterator[Batch], overlap: bool) -> Iterator[Batch]:
        copied = (
            (inputs.to(self.torch, non_blocking=True), targets.to(self.torch, non_blocking=True))
            for inputs, targets in batches
        )
        return self.on_loader_stream(copied) if overlap else copied

    def on_loader_stream(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        # The host runs ahead of the GPU, so work on a second stream overlaps the previous step's kernels.
        loader, compute = torch.cuda.Stream(), torch.cuda.current_stream()
        while True:
            with torch.cuda.stream(loader):
                batch = next(batches, None)
            if batch is None:
                return
            compute.wait_stream(loader)
            for tensor in batch:
                tensor.record_stream(compute)  # its memory is not reused until the step has read it
            yield batch

    def free_memory(self, job: Job) -> int:
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info(self.torch)
        return min(free, job.memory_limit or total)

    def limit_memory(self, job: Job) -> None:
        total = torch.cuda.get_device_properties(self.torch).total_memory
        if job.memory_limit and job.memory_limit < total:
            torch.cuda.set_per_process_memory_fraction(job.memory_limit / total, self.torch)
            total = job.memory_limit
        if job.trial:
            self._headroom = torch.empty(int(_HEADROOM * total), dtype=torch.uint8, device=self.torch)

    def reserve_for_decoder(self, job: Job) -> None:
        free, total = torch.cuda.mem_get_info(self.torch)
        limit = min(torch.cuda.memory_reserved(self.torch) + free - job.decoder_reserve, job.memory_limit or total)
        torch.cuda.set_per_process_memory_fraction(max(0, limit) / total, self.torch)

    def ran_short_of_memory(self) -> bool:
        return bool(torch.cuda.memory_stats(self.torch).get("num_ooms"))

    def reset_peak_memory(self) -> None:
        torch.cuda.reset_peak_memory_stats()  # autotuning tries workspaces that training never uses

    def peak_memory(self) -> tuple[int | None, int | None]:
        return torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()


class CudaTimeline:
    """Events on the compute stream. Time that the host spends waiting while the GPU has queued work does not count."""

    def __init__(self, marks: int) -> None:
        self._stream = torch.cuda.current_stream()
        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(marks)]
        for event in self._events:
            event.record(self._stream)  # CUDA creates an event at its first use: pay for that now
        self._next = iter(self._events)

    def mark(self) -> None:
        next(self._next).record(self._stream)

    def intervals(self) -> list[float]:
        return [a.elapsed_time(b) / 1000 for a, b in zip(self._events, self._events[1:])]


def open_device(job: Job) -> Device:
    if rocm.version():
        rocm.configure(job.spec)
    if job.spec.tuning.expandable_segments and required_segments() is None:
        _expand_segments()
    return Cpu() if job.spec.on_cpu else Cuda(job.device_index(torch.cuda.device_count()))


def _allocator_settings() -> str:
    return (os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF") or "").replace(" ", "")


def required_segments() -> bool | None:
    """Whether segments are expandable whatever the tuning says. None if the tuning decides."""
    own = dict(setting.partition(":")[::2] for setting in _allocator_settings().split(","))
    if own.get("backend") == "cudaMallocAsync":
        return False  # that allocator has no segments
    if "expandable_segments" in own:
        return own["expandable_segments"] == "True"
    return False if "microsoft" in platform.release().lower() else None  # under WSL2, the first allocation can fail


def _expand_segments() -> None:
    """torch may have read its variables already, and this call replaces their settings."""
    settings = filter(None, ["expandable_segments:True", _allocator_settings()])
    torch._C._accelerator_setAllocatorSettings(",".join(settings))


def describe_gpu(index: int) -> Gpu:
    card = torch.cuda.get_device_properties(index)
    # Older torch has neither the UUID nor the PCI address.
    pci: list[Any] = [getattr(card, f"pci_{part}_id", None) for part in ("domain", "bus", "device")]
    address = None if None in pci else host.PCI_ADDRESS.format(*pci)
    gpu = Gpu(name=card.name, uuid=None, pci=address, memory=card.total_memory, capability=[card.major, card.minor])
    if rocm.version():
        gfx = rocm.architecture(index)  # HIP gives no name for a card that is newer than its list of names
        return {**gpu, "name": card.name or f"AMD {gfx}", "uuid": rocm.uuid(index), "gfx": gfx}
    uuid = cuda.nvml_uuid(card.name, getattr(card, "uuid", None) or cuda.uuid(index))
    return {**gpu, "uuid": uuid, "pci": address or nvml.pci_address(uuid)}


def software(on_gpu: bool) -> Versions:
    return {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "torchvision": torchvision.__version__,
        "cuda": torch.version.cuda if on_gpu else None,
        "cudnn": torch.backends.cudnn.version() if on_gpu else None,
        "nccl": ".".join(map(str, torch.cuda.nccl.version())) if on_gpu and dist.is_nccl_available() else None,
        "dali": installed("nvidia-dali-cuda120", "nvidia-dali-cuda130", "nvidia-dali-cuda110"),
        "pillow": installed("pillow-simd", "pillow"),
        "torchao": installed("torchao"),
        **(rocm.software() if on_gpu and rocm.version() else {}),
    }
