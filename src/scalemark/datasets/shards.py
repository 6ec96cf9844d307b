"""TFRecord shards: record offsets, DALI's index files, and the range of their labels."""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Sequence
from pathlib import Path

from scalemark.errors import BadInput
from scalemark.files import cache_folder, digest, write_atomic
from scalemark.protocol import tfrecord

Records = list[tuple[int, int]]  # each record's offset and size, header and footer included

GZIP_MAGIC = b"\x1f\x8b"
_INDEX_FOLDERS = ("index", ".", "idx", "idx_files", "../idx_files", "../index")
_INDEX_LINE = re.compile(rb"^(\d{1,18})[ \t]+(\d{1,18})\s*?$", re.MULTILINE)
_LABELS_TO_READ = 20_000  # the chance that this many shuffled records miss a given label of 1,000 is e^-20


def index_text(records: Records) -> bytes:
    """As DALI's tfrecord2idx writes it."""
    return "".join(f"{offset} {size}\n" for offset, size in records).encode()


def frames(shard: Path) -> Records:
    """Finds the records by reading only their headers."""
    records, offset = [], 0
    end = shard.stat().st_size
    with shard.open("rb", buffering=0) as file:
        while offset < end:
            header = os.pread(file.fileno(), 8, offset)
            size = tfrecord.HEADER + int.from_bytes(header, "little") + tfrecord.FOOTER
            if offset + size > end:
                if offset == 0 and header.startswith(GZIP_MAGIC):
                    raise BadInput(f"{shard} is compressed: unpack it.")
                problem = f"is truncated or is not a TFRecord file (record at byte {offset:,})"
                raise BadInput(f"{shard} {problem}: replace or remove it.")
            records.append((offset, size))
            offset += size
    return records


def find_or_write_index(shard: Path) -> tuple[Path, Records]:
    """An index file that matches the shard. A missing one is written beside it or, failing that, in the cache."""
    status = shard.stat()
    beside = shard.parent / "index" / f"{shard.name}.idx"
    cached = cache_folder() / "indexes" / f"{digest([str(shard), status.st_size, status.st_mtime_ns])}.idx"
    for path in [*(shard.parent / folder / f"{shard.name}.idx" for folder in _INDEX_FOLDERS), cached]:
        if records := _read_matching_index(path, shard):
            return path, records
    records = frames(shard)
    # Never overwrite the user's index, and respect a read-only folder even when running as root.
    may_write_beside = not beside.exists() and shard.parent.stat().st_mode & 0o222
    for path in [beside, cached] if may_write_beside else [cached]:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(path, index_text(records), durable=False)
            return path, records
        except OSError as error:
            problem = error.strerror
    advice = "Set SCALEMARK_CACHE to another folder."
    raise BadInput(f"Cannot write an index for {shard} to {cached.parent}: {problem}. {advice}")


def label_range(shards: Sequence[tuple[Path, Records]]) -> range:
    """The range of the labels. It starts at 1 unless a label is 0, since TensorFlow's converter reserves 0.

    It samples the first records, and each shard's last in case the records are sorted by class."""
    labels: list[int] = []
    left = _LABELS_TO_READ
    for shard, records in shards:
        with shard.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            for offset, size in [*records[:left], records[-1]]:
                try:
                    labels.append(tfrecord.parse(memoryview(mapped[offset : offset + size]))[1])
                except ValueError as error:
                    raise BadInput(
                        f"{shard} is not an ImageNet-format shard: at byte {offset:,}, {error}. Replace or remove it."
                    ) from None
        left = max(0, left - len(records))
    return range(min(*labels, 1), max(labels) + 1)


def _read_matching_index(index: Path, shard: Path) -> Records:
    """Empty if the index is missing or does not describe this shard."""
    try:
        records = [(int(offset), int(size)) for offset, size in _INDEX_LINE.findall(index.read_bytes())]
        starts = [0, *(offset + size for offset, size in records)]
        if not records or starts != [*(offset for offset, _ in records), shard.stat().st_size]:
            return []
        with shard.open("rb", buffering=0) as file:
            offset, size = records[-1]
            length = int.from_bytes(os.pread(file.fileno(), 8, offset), "little")
        return records if length == size - tfrecord.HEADER - tfrecord.FOOTER else []
    except OSError:
        return []
