"""data=synthetic: one batch of random images, on the device; or with data.copy, from the host at each step."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import torch

from scalemark.protocol.spec import LABEL_SETS
from scalemark.worker.pytorch.device import Batch, Device
from scalemark.worker.workload import Job


def batches(job: Job, device: Device) -> Iterator[Batch]:
    spec = job.spec
    shape = (spec.batch, spec.image_size, spec.image_size, 3)  # of a loader's batch, which is uint8
    if spec.data.copy:
        tensors = [torch.randint(256, shape, dtype=torch.uint8), *torch.randint(spec.classes, (LABEL_SETS, spec.batch))]
        pixels, *targets = tensors if spec.on_cpu else [tensor.pin_memory() for tensor in tensors]
        on_host = itertools.cycle([(pixels.permute(0, 3, 1, 2), labels) for labels in targets])
        return device.from_host(on_host, spec.tuning.overlap_copies)
    if spec.phase == "train" and spec.tuning.compile != "none":  # so that one compiled graph serves every data source
        images = torch.randint(256, shape, dtype=torch.uint8, device=device.torch).permute(0, 3, 1, 2)
    else:
        images = torch.randn(spec.batch, 3, spec.image_size, spec.image_size, device=device.torch)
        if spec.tuning.channels_last:
            images = images.contiguous(memory_format=torch.channels_last)
    label_sets = torch.randint(spec.classes, (LABEL_SETS, spec.batch), device=device.torch)
    return itertools.cycle([(images, labels) for labels in label_sets])
