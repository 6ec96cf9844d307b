"""Generates deterministic JPEGs that cost about as much to read and decode as ImageNet's photographs.

benchmarks/generated_images.py compares the two.
"""

from __future__ import annotations

import dataclasses
import io
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from scalemark import terminal
from scalemark.datasets.catalogue import Dataset, open_dataset
from scalemark.datasets.find import Location
from scalemark.errors import BadInput, ScalemarkError
from scalemark.files import cache_folder, locked, read_json_or_none, write_json
from scalemark.protocol.result import DatasetInfo
from scalemark.system.host import usable_cores

RECIPE = 1  # increment it when the images change: it is part of the dataset's identity
MEAN_BYTES = 110_000  # the mean file size, of generated images and of ImageNet's
_CLASSES = 100
_SHAPES = {  # (width, height): share of the images
    (500, 375): 0.38,
    (500, 333): 0.28,
    (375, 500): 0.09,
    (333, 500): 0.07,
    (500, 500): 0.04,
    (400, 300): 0.05,
    (320, 240): 0.03,
    (160, 120): 0.02,
    (640, 480): 0.03,
    (1024, 768): 0.01,
}


def identity(count: int) -> DatasetInfo:
    """The part of the dataset's identity that is known before the images exist."""
    return {"kind": "generated", "id": f"generated-{RECIPE}-{count}", "format": "folders", "count": count}


def cached_dataset(count: int) -> Dataset:
    """The cached dataset, which is generated first if it is missing or was modified."""
    folder = cache_folder() / identity(count)["id"]
    try:
        dataset = _cached(folder)
        if dataset is None:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with locked(folder.with_suffix(".lock")):
                dataset = _cached(folder) or _generate(folder, count)
    except OSError as error:
        raise ScalemarkError(
            f"Cannot write generated images to {folder}: {error.strerror}. "
            "Set SCALEMARK_CACHE to another folder, or give data.root."
        ) from None
    return dataclasses.replace(dataset, identity=dataset.identity | identity(count))


def picture_name(index: int) -> str:
    return f"class{index % _CLASSES:03d}/generated{index:07d}.JPEG"


def picture(index: int) -> bytes:
    """Noise with a photograph's spectrum (amplitude falling with frequency), at ImageNet's JPEG settings."""
    import numpy as np
    from PIL import Image

    random = np.random.RandomState([RECIPE, index])  # the one generator whose stream NumPy has frozen
    width, height = list(_SHAPES)[random.choice(len(_SHAPES), p=list(_SHAPES.values()))]
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    frequency[0, 0] = np.inf

    def plane(slope: float, contrast: float) -> Any:
        phases = np.exp(2j * np.pi * random.random_sample(frequency.shape))
        noise = np.fft.irfft2(phases / frequency**slope, s=(height, width))
        return 128 + noise * (contrast / noise.std())

    slope = random.uniform(1.0, 1.75)
    planes = np.dstack([plane(slope, 48), plane(slope + 0.15, 12), plane(slope + 0.15, 12)])
    image = Image.frombytes("YCbCr", (width, height), planes.clip(0, 255).astype(np.uint8).tobytes())
    # Most of ImageNet came from Flickr, at quality 96 with no chroma subsampling.
    quality, subsampling = (96, 0) if random.random_sample() < 0.8 else (85, 2)
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=quality, subsampling=subsampling, optimize=True)
    return encoded.getvalue()


def _cached(folder: Path) -> Dataset | None:
    expected = read_json_or_none(folder.with_suffix(".json"))
    try:
        dataset = open_dataset(Location(folder)) if expected else None
    except BadInput:
        return None
    return dataset if dataset and dataset.identity == expected else None


def _generate(folder: Path, count: int) -> Dataset:
    shutil.rmtree(folder, ignore_errors=True)
    if shutil.disk_usage(folder.parent).free < 1.2 * count * MEAN_BYTES:
        raise OSError(0, f"they need {count * MEAN_BYTES / 1e6:,.0f} MB, which is more than the disk has free")

    def write(index: int) -> None:
        path = folder / picture_name(index)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture(index))

    pool = ThreadPoolExecutor(min(usable_cores(), 16))
    try:
        with terminal.live(f"Generating {count:,} ImageNet-like images, once, in {folder}") as show:
            for done, _ in enumerate(pool.map(write, range(count)), 1):
                if done % 32 == 0:
                    show(f"{done:,} of {count:,}")
    finally:
        pool.shutdown(cancel_futures=True)
    dataset = open_dataset(Location(folder))
    write_json(folder.with_suffix(".json"), dataset.identity)
    return dataset
