"""data=dali: one pipeline, which decodes on the GPU or, with data.decode=cpu or no GPU, on the CPU."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterator
from typing import Any, cast

import torch
from nvidia.dali import Pipeline, backend, fn, tfrecord, types
from nvidia.dali.plugin.pytorch import feed_ndarray

from scalemark.protocol.listing import Shard
from scalemark.protocol.spec import AREA, ASPECT
from scalemark.worker.pytorch import decode
from scalemark.worker.pytorch.device import Batch, Device
from scalemark.worker.workload import Job


def batches(job: Job, device: Device) -> Iterator[Batch]:
    spec, shard = job.spec, job.shard
    assert shard is not None
    pipeline = _pipeline(job, shard, device.torch.index)

    def copied() -> Iterator[Batch]:
        """The reader wraps around, so every batch is full and the pipeline never ends."""
        pipeline.schedule_run()
        for delivered in itertools.count(0, spec.batch):
            try:
                outputs = pipeline.share_outputs()
            except RuntimeError:
                decode.raise_if_unreadable(shard, delivered, (spec.queue_capacity + 1) * spec.batch)
                raise
            images = _copy(outputs[0], torch.uint8, device).permute(0, 3, 1, 2)
            labels = _copy(outputs[1], torch.int64, device).view(-1)
            device.synchronize_stream()  # the copies must finish before DALI reuses its buffers
            del outputs
            pipeline.release_outputs()
            pipeline.schedule_run()
            yield images, (labels - shard.first_label) % shard.classes if shard.packed else labels

    return device.on_loader_stream(copied())


def _copy(output: Any, dtype: torch.dtype, device: Device) -> torch.Tensor:
    """Copies, where DALI's own iterator uses DLPack. To free a DLPack tensor, DALI synchronises the whole device from
    a background thread, and that breaks any CUDA graph capture that is under way."""
    source = output.as_tensor()
    target = torch.empty(source.shape(), dtype=dtype, device=device.torch)
    feed_ndarray(source, target, None if device.torch.index is None else torch.cuda.current_stream())
    return target


def _pipeline(job: Job, shard: Shard, gpu: int | None) -> Any:
    spec, size = job.spec, job.spec.image_size
    pipeline = Pipeline(
        batch_size=spec.batch,
        num_threads=spec.data.workers,
        device_id=gpu,
        seed=spec.seed + job.rank,
        prefetch_queue_depth=spec.data.prefetch,
    )
    # Leave the decoder's memory padding off: NVIDIA's usual 211 MB is per thread, and would fill a 16 GB card.
    decoder = {"device": "mixed" if spec.data.decode == "gpu" else "cpu", "output_type": types.RGB}
    # EXIF orientation is ignored, as by torchvision. DALI 2.0's decoder always ignores it, and has no such argument.
    if "adjust_orientation" in cast(Any, backend).GetSchema("decoders__Image").GetArgumentNames():
        decoder["adjust_orientation"] = False
    resize = {"interp_type": types.INTERP_LINEAR, "antialias": True}
    with pipeline:
        encoded, labels = _reader(job, shard)
        if spec.phase == "eval":
            images = fn.decoders.image(encoded, **decoder)
            images = fn.resize(images, resize_shorter=round(size / decode.CENTRE_SHARE), **resize)
            images = fn.crop(images, crop=[size, size])
        else:
            # Only the crop is decoded, and a negative width makes the resize flip it too.
            box: dict[str, Any] = {"random_area": list(AREA), "random_aspect_ratio": list(ASPECT)}
            images = fn.decoders.image_random_crop(encoded, **box, **decoder)
            width = fn.random.uniform(values=[float(size), -float(size)])
            images = fn.resize(images, resize_x=width, resize_y=float(size), **resize)
        outputs = [images, fn.cast(labels, dtype=types.INT64)]
        pipeline.set_outputs(*(outputs if gpu is None else [output.gpu() for output in outputs]))
    pipeline.build()
    return pipeline


def _reader(job: Job, shard: Shard) -> tuple[Any, Any]:
    """Reads in the shard's order, and without mmap, which is slow on network file systems."""
    if not shard.packed:
        # Unlike files=, a list file accepts names that are not UTF-8. The driver removes our temporary folder.
        with tempfile.NamedTemporaryFile(delete=False) as file_list:
            pairs = zip(shard.names[shard.samples["file"]].tolist(), (shard.samples["label"] % shard.classes).tolist())
            file_list.writelines(b"./%s %d\n" % pair for pair in pairs)
        encoded, labels = fn.readers.file(file_root=shard.root, file_list=file_list.name, dont_use_mmap=True)
        return encoded, labels
    features: Any = fn.readers.tfrecord(
        path=[shard.path(file) for file in range(len(shard.names))],
        index_path=shard.indexes,
        features={
            "image/encoded": tfrecord.FixedLenFeature([], tfrecord.string, ""),
            "image/class/label": tfrecord.FixedLenFeature([1], tfrecord.int64, -1),
        },
        shard_id=job.rank,
        num_shards=job.spec.gpus,
        stick_to_shard=True,
        dont_use_mmap=True,
    )
    return features["image/encoded"], features["image/class/label"]
