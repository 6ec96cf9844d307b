"""data=dali: one pipeline, which decodes on the GPU when there is one and on the CPU otherwise."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from nvidia.dali import Pipeline, fn, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator

from scalemark.worker.listing import Sample, read_shard
from scalemark.worker.pytorch.data_imagenet import open_rgb
from scalemark.worker.pytorch.device import Batch, Cpu
from scalemark.worker.workload import Job


def batches(job: Job, device: Cpu) -> Iterator[Batch]:
    spec = job.spec
    assert job.listing is not None
    samples = read_shard(job.listing, job.rank, spec.gpus, spec.seed)
    # Given no size, the iterator never ends an epoch: the reader wraps around, and every batch is full.
    iterator = DALIGenericIterator(
        _pipeline(job, samples, device.index), ["images", "labels"], prepare_first_batch=False
    )

    def deliver() -> Iterator[Batch]:
        delivered = 0
        try:
            for (out,) in iterator:
                yield out["images"].permute(0, 3, 1, 2), out["labels"].view(-1)
                delivered += spec.batch
        except RuntimeError:
            # DALI does not say which file it failed on. It reads in order, so look among those it had reached.
            for index in range(delivered, delivered + (spec.queue_capacity + 1) * spec.batch):
                open_rgb(samples[index % len(samples)][0])
            raise

    return deliver()


def _pipeline(job: Job, samples: list[Sample], gpu: int | None) -> Any:
    spec = job.spec
    paths, classes = zip(*samples)
    pipeline = Pipeline(
        batch_size=spec.batch,
        num_threads=spec.data.workers,
        device_id=gpu,
        seed=spec.seed + job.rank,
        prefetch_queue_depth=spec.data.prefetch,
    )
    with pipeline:
        encoded, labels = fn.readers.file(files=list(paths), labels=list(classes))  # the shard is already shuffled
        images = fn.decoders.image_random_crop(
            encoded,
            output_type=types.RGB,
            random_area=[0.08, 1.0],
            random_aspect_ratio=[3 / 4, 4 / 3],
            # No memory padding: it is taken for each thread, and NVIDIA's usual 211 MB would fill a 16 GB card.
            device="cpu" if gpu is None else "mixed",
        )
        images = fn.resize(images, size=[spec.image_size] * 2, interp_type=types.INTERP_LINEAR, antialias=True)
        images = fn.flip(images, horizontal=fn.random.coin_flip())
        labels = fn.cast(labels, dtype=types.INT64)
        pipeline.set_outputs(images, labels if gpu is None else labels.gpu())
    pipeline.build()
    return pipeline
