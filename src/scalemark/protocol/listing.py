"""A dataset's samples. They are listed once, into a cache; each rank maps the list and takes its share."""

from __future__ import annotations

import itertools
import mmap
import os
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scalemark.errors import ScalemarkError
from scalemark.files import read_json, write_json
from scalemark.protocol import tfrecord
from scalemark.protocol.spec import CLASSES

if TYPE_CHECKING:
    from numpy.typing import NDArray

# The formats that both loaders decode, as Pillow names them.
FORMATS = ("JPEG", "MPO", "PNG", "BMP", "TIFF", "WEBP", "PPM", "JPEG2000")

# An image file is one sample, at offset 0. A TFRecord shard holds many, whose labels are inside them.
_SAMPLE = [("file", "<i4"), ("label", "<i4"), ("offset", "<i8"), ("size", "<i8")]


def write_listing(
    folder: Path, metadata: Mapping[str, object], names: Sequence[bytes], samples: Sequence[tuple[int, int, int, int]]
) -> None:
    """metadata has `root`, `format`, and for TFRecords `indexes` and `first_label`. names are relative to root."""
    width = max(map(len, names))
    _write_array(folder / "names.npy", f"|S{width}", len(names), (name.ljust(width, b"\0") for name in names))
    _write_array(folder / "samples.npy", _SAMPLE, len(samples), itertools.starmap(struct.Struct("<iiqq").pack, samples))
    write_json(folder / "about.json", metadata)


def _write_array(path: Path, dtype: object, length: int, items: Iterable[bytes]) -> None:
    """In NumPy's format 1.0. A node lists a dataset outside its container, where it may have no NumPy."""
    header = repr({"descr": dtype, "fortran_order": False, "shape": (length,)}).encode().ljust(245) + b"\n"
    path.write_bytes(b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + b"".join(items))


@dataclass(frozen=True)
class Shard:
    """One rank's samples, in reading order. Indices wrap around.

    They are NumPy arrays, because forked workers that read Python objects each end up with a copy.
    """

    root: str
    packed: bool  # the samples are in TFRecords; indexes and first_label apply only then
    indexes: list[str]  # DALI's index files
    first_label: int
    names: NDArray[Any]
    samples: NDArray[Any]
    classes: int = CLASSES  # the model's. Labels are taken modulo this.

    @classmethod
    def of(
        cls, listing: Path, rank: int, ranks: int, seed: int, first_label: int | None = None, classes: int = CLASSES
    ) -> Shard:
        """This rank's shard. The ranks' shards are disjoint and cover the dataset."""
        import numpy

        metadata = read_json(listing / "about.json")
        samples = numpy.load(listing / "samples.npy", mmap_mode="r")
        if packed := metadata["format"] == "tfrecord":
            # A contiguous range, for sequential reads, split where DALI's reader splits them.
            share = samples[len(samples) * rank // ranks : len(samples) * (rank + 1) // ranks]
        else:
            share = samples[numpy.random.RandomState(seed).permutation(len(samples))[rank::ranks]]
        if first_label is None:
            first_label = metadata.get("first_label", 0)
        names = numpy.load(listing / "names.npy", mmap_mode="r")
        return cls(metadata["root"], packed, metadata.get("indexes", []), first_label, names, share, classes)

    def __len__(self) -> int:
        return len(self.samples)

    def path(self, file: int) -> str:
        return f"{self.root}/{os.fsdecode(self.names[file])}"

    def name(self, index: int) -> str:
        sample = self.samples[index % len(self)]
        return self.path(sample["file"]) + (f" at byte {sample['offset']}" if self.packed else "")

    def read(self, index: int) -> tuple[bytes, int]:
        """An encoded image and its label. Raises OSError or ValueError."""
        file, label, offset, size = self.samples[index % len(self)].item()
        with open(self.path(file), "rb", buffering=0) as source:  # noqa: PTH123 (a Path costs more than the read)
            if not self.packed:
                return source.readall(), label % self.classes
            image, label = tfrecord.parse(memoryview(os.pread(source.fileno(), size, offset)))
        return bytes(image), (label - self.first_label) % self.classes

    def unreadable(self, index: int, cause: object) -> ScalemarkError:
        advice = "`scalemark data verify` lists all unreadable images"
        return ScalemarkError(f"Cannot read the image {self.name(index)}: {cause}. {advice}")

    def first(self, count: int) -> Shard:
        return replace(self, samples=self.samples[:count])

    def bytes_in(self, start: int, count: int, *, pages: bool = False) -> int:
        """The size of count samples from start. With pages, each image file is rounded up to whole pages."""
        sizes = self.samples["size"]
        if pages and not self.packed:
            sizes = -(-sizes // mmap.PAGESIZE) * mmap.PAGESIZE

        def bytes_before(position: int) -> int:
            passes, rest = divmod(position, len(self))
            return passes * int(sizes.sum()) + int(sizes[:rest].sum())

        return bytes_before(start + count) - bytes_before(start)
