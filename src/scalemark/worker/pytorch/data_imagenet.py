"""data=imagenet: PyTorch's DataLoader, with a random resized crop and flip, giving uint8 batches."""

from __future__ import annotations

import random
import signal
from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image, UnidentifiedImageError
from torch.utils.data import DataLoader, Dataset, Sampler
from torchvision import transforms

from scalemark.errors import ScalemarkError
from scalemark.worker.lifetime import die_with_parent
from scalemark.worker.listing import Sample, read_shard
from scalemark.worker.pytorch.device import Batch, Cpu
from scalemark.worker.workload import Job


def open_rgb(path: str) -> Image.Image:
    try:
        with Image.open(path) as image:
            image.load()
            return image if image.mode == "RGB" else image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = "it is not an image" if isinstance(error, UnidentifiedImageError) else error
        raise ScalemarkError(f"Cannot read the image {path}: {cause}. Replace or remove it.") from None


class Crops(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, samples: list[Sample], size: int) -> None:
        # Arrays, because reading a list of strings dirties its pages in every forked worker.
        self._paths = np.array([path.encode(errors="surrogateescape") for path, _ in samples])
        self._labels = np.array([label for _, label in samples])
        self._augment = transforms.Compose([transforms.RandomResizedCrop(size), transforms.RandomHorizontalFlip()])

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        crop = self._augment(open_rgb(self._paths[index].decode(errors="surrogateescape")))
        return torch.from_numpy(np.array(crop)), int(self._labels[index])


class Endless(Sampler[int]):
    """Pass after shuffled pass, so that workers never restart and every batch is full."""

    def __init__(self, count: int, seed: int) -> None:
        self._order = list(range(count))
        self._random = random.Random(seed)

    def __iter__(self) -> Iterator[int]:
        while True:
            self._random.shuffle(self._order)
            yield from self._order


def batches(job: Job, device: Cpu) -> Iterator[Batch]:
    spec = job.spec
    assert job.listing is not None and spec.data.workers is not None
    samples = read_shard(job.listing, job.rank, spec.gpus, spec.seed)
    loader = DataLoader(
        Crops(samples, spec.image_size),
        batch_size=spec.batch,
        sampler=Endless(len(samples), spec.seed + job.rank),
        num_workers=spec.data.workers,
        prefetch_factor=spec.data.prefetch if spec.data.workers else None,
        pin_memory=not spec.on_cpu,
        worker_init_fn=_start_worker,
    )
    channels_last = ((images.permute(0, 3, 1, 2), labels) for images, labels in loader)
    return device.deliver(channels_last, spec.tuning.overlap_copies)


def _start_worker(_: int) -> None:
    die_with_parent(signal.SIGKILL)
