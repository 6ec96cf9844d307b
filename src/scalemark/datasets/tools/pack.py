"""`scalemark data pack`: class folders into ImageNet-format TFRecord shards, with DALI's indexes."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Sequence
from pathlib import Path

from scalemark.datasets.shards import index_text
from scalemark.datasets.tools import images, records
from scalemark.datasets.tools.destination import build
from scalemark.datasets.tools.plan import Job, Output, read
from scalemark.datasets.tools.source import Picture, folders, plan_from, shard_name, splits
from scalemark.errors import BadInput

_USUAL_SHARDS = {"train": 1024, "val": 128}
_FEWEST_A_SHARD = 256  # unless the user chose the number
_RECORD_OVERHEAD = 350
_SEED = b"scalemark-1"


def pack(source: Path, dest: Path, shards: int | None, workers: int | None) -> None:
    found = splits(source)
    plan = plan_from("pack", source, found, shards=shards)
    listed = {split: folders(location) for split, location in found.items()}
    leading = "train" if "train" in listed else "val"
    labels = {name: label for label, name in enumerate(listed[leading].classes, 1)}
    for split, held in listed.items():
        if strays := sorted({_class(picture) for picture in held.pictures} - set(labels)):
            raise BadInput(f"val has the class {strays[0]}, which train lacks. Add it to train, or remove it from val.")
        count = len(held.pictures)
        if shards is None:
            total = min(_USUAL_SHARDS[split], math.ceil(count / _FEWEST_A_SHARD))
        elif split != leading:
            total = min(math.ceil(shards / 8), count)
        elif (total := shards) > count:
            raise BadInput(f"{count:,} images cannot fill {shards:,} shards. Use --shards {count} or fewer.")
        shuffled = sorted(held.pictures, key=_place)
        for number in range(total):
            part = [(picture, labels[_class(picture)]) for picture in shuffled[number::total]]
            size = sum(picture.size + _RECORD_OVERHEAD for picture, _ in part)
            plan.jobs.append(Job(_shard, (shard_name(split, number, total), part), size, 2))
    build(plan, dest, workers)


def _class(picture: Picture) -> str:
    return picture.name.partition("/")[0]


def _place(picture: Picture) -> bytes:
    """A seeded shuffle that no version of Python or NumPy changes."""
    return hashlib.blake2b(os.fsencode(picture.name), digest_size=8, salt=_SEED).digest()


def _shard(output: Output, name: str, part: Sequence[tuple[Picture, int]]) -> None:
    index = []
    with output.open(name) as file:
        for picture, label in part:
            record = records.frame(_example(picture, label))
            index.append((file.tell(), len(record)))
            file.write(record)
    output.write(f"index/{name}.idx", index_text(index))


def _example(picture: Picture, label: int) -> bytes:
    data = read(picture.path)
    with images.opened(data, picture.path) as image:
        width, height = image.size
        if images.plain_jpeg(image):
            images.check(image)
        else:
            data = images.jpeg(images.rgb(image))
    return records.example(
        {
            "image/height": height,
            "image/width": width,
            "image/colorspace": b"RGB",  # what to decode to: TensorFlow's converter says so of grey files too
            "image/channels": 3,
            "image/class/label": label,
            "image/class/synset": os.fsencode(_class(picture)),
            "image/format": b"JPEG",
            "image/filename": os.fsencode(picture.name.rpartition("/")[2]),
            "image/encoded": data,
        }
    )
