"""A dataset's files and labels. The driver writes the list once; each rank reads its share."""

from __future__ import annotations

import os
import random
from pathlib import Path

from scalemark.files import write_atomic
from scalemark.spec import CLASSES

Sample = tuple[str, int]


def write_listing(path: Path, samples: list[Sample]) -> None:
    # NUL is the one byte that a file name cannot hold.
    entries = (b"%d %s" % (label, os.fsencode(name)) for name, label in samples)
    write_atomic(path, b"\0".join(entries), durable=False)


def read_shard(path: Path, rank: int, ranks: int, seed: int) -> list[Sample]:
    """Shards are disjoint, cover the dataset, and each mixes the classes."""
    entries = path.read_bytes().split(b"\0")
    random.Random(seed).shuffle(entries)
    pairs = (entry.partition(b" ") for entry in entries[rank::ranks])
    return [(os.fsdecode(name), int(label) % CLASSES) for label, _, name in pairs]
