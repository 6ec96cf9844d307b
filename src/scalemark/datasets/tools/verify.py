"""`scalemark data verify`: decodes every image, and reports what a dataset holds and what cannot be read."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from scalemark import terminal
from scalemark.datasets.find import Location, class_names, entries, is_generated, is_image, missing_shards, visible
from scalemark.datasets.shards import GZIP_MAGIC
from scalemark.datasets.tools import images, pool, records
from scalemark.datasets.tools.plan import size_text
from scalemark.datasets.tools.source import Folders, Picture, folders, splits
from scalemark.errors import BadInput
from scalemark.protocol import tfrecord
from scalemark.protocol.listing import FORMATS

_QUANTILES = {"min": 0, "5%": 0.05, "median": 0.5, "95%": 0.95, "max": 1}


@dataclass
class Tally:
    sizes: list[int] = field(default_factory=list)
    sides: list[int] = field(default_factory=list)
    classes: Counter[str] = field(default_factory=Counter)
    kinds: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)

    def decode(self, data: bytes, name: str, label: str) -> None:
        try:
            with images.opened(data, name) as image:
                image.load()
        except images.Unreadable as error:
            self.problems.append(f"{name}: {error.cause}")
            return
        if image.format not in FORMATS:
            self.problems.append(f"{name}: it is a {image.format} file, which DALI cannot decode")
            return
        self.sizes.append(len(data))
        self.sides.append(min(image.size))
        self.classes[label] += 1
        self.kinds[f"{'grey' if image.mode == 'L' else image.mode} {image.format}"] += 1

    def add(self, other: Self) -> None:
        self.sizes += other.sizes
        self.sides += other.sides
        self.classes.update(other.classes)
        self.kinds.update(other.kinds)
        self.problems += other.problems


def verify(source: Path, workers: int | None) -> int:
    locations = splits(source)
    tallies = {}
    for split, location in locations.items():
        tallies[split] = _tally(location, workers)
        terminal.say(_summary(split, location, tallies[split]))
        if gaps := missing_shards(location.shards):
            terminal.say(f"{split} lacks {terminal.count(gaps, 'shard')}, going by their names. Copy the rest.")
    both_in_folders = len(tallies) == 2 and not locations["val"].shards
    if both_in_folders and (diff := tallies["train"].classes.keys() ^ tallies["val"].classes.keys()):
        terminal.say(f"train and val have different class folders, such as {min(diff)}, so their labels may not agree.")
    problems = [problem for tally in tallies.values() for problem in tally.problems]
    for problem in problems:
        terminal.say(f"Unreadable: {problem}")
    terminal.say(f"{len(problems):,} unreadable. Replace or remove them." if problems else "Every image is readable.")
    return 1 if problems else 0


def _tally(location: Location, workers: int | None) -> Tally:
    total = Tally()
    if location.shards:
        calls = [partial(_shard, shard) for shard in location.shards]
        weights = [shard.stat().st_size for shard in location.shards]
    else:
        contents = _list_despite_errors(location, total.problems)
        total.classes.update(dict.fromkeys(contents.classes, 0))
        parts = pool.chunks(contents.pictures, 128)
        calls = [partial(_pictures, part) for part in parts]
        weights = [sum(picture.size for picture in part) for part in parts]
    for tally in pool.run(f"Reading {location.folder}", calls, weights, workers):
        total.add(tally)
    return total


def _list_despite_errors(location: Location, problems: list[str]) -> Folders:
    """Used in place of folders(), which stops at the first broken link or unreadable folder. This reports them all."""
    try:
        return folders(location)
    except BadInput:
        pictures, seen = [], set()
        classes = class_names(location.folder)
        problems += [f"{path}: the link is broken" for path in entries(location.folder) if not path.exists()]
        for top in (location.folder / name for name in classes):
            walked = os.walk(top, onerror=lambda e: problems.append(f"{e.filename}: {e.strerror}"), followlinks=True)
            for folder, inner, names in walked:
                seen.add(os.path.realpath(folder))
                inner[:] = sorted(n for n in inner if visible(n) and os.path.realpath(f"{folder}/{n}") not in seen)
                names = sorted(name for name in names if visible(name) and is_image(name))
                pictures += [Picture(f"{folder}/{name}", 0, f"{top.name}/{name}") for name in names]
        if not pictures and not problems:
            raise
        return Folders(classes, pictures)


def _pictures(pictures: Sequence[Picture]) -> Tally:
    tally = Tally()
    for picture in pictures:
        try:
            tally.decode(Path(picture.path).read_bytes(), picture.path, picture.class_name)
        except OSError as error:
            tally.problems.append(f"{picture.path}: {error.strerror}")
    return tally


def _shard(shard: Path) -> Tally:
    tally = Tally()
    try:
        with shard.open("rb") as file:
            number, end = 0, os.fstat(file.fileno()).st_size
            while (offset := file.tell()) < end:
                number += 1
                name = f"{shard}, record {number:,} at byte {offset:,}"
                header = file.read(tfrecord.HEADER)
                rest = int.from_bytes(header[:8], "little") + tfrecord.FOOTER
                if len(header) == tfrecord.HEADER and not records.header_intact(header):
                    gzipped = offset == 0 and header.startswith(GZIP_MAGIC)
                    cause = "the shard is compressed" if gzipped else "its length's checksum is wrong"
                    tally.problems.append(f"{name}: {cause}, so no later record can be found")
                    break
                if file.tell() + rest > end:
                    tally.problems.append(f"{name}: the shard is truncated")
                    break
                _record(header + file.read(rest), name, tally)
        if not end:
            tally.problems.append(f"{shard}: it is empty")
    except OSError as error:
        tally.problems.append(f"{shard}: {error.strerror}")
    return tally


def _record(record: bytes, name: str, tally: Tally) -> None:
    try:
        if not records.data_intact(record):
            raise ValueError("its checksum is wrong")
        data, label = tfrecord.parse(memoryview(record))
    except ValueError as error:
        tally.problems.append(f"{name}: {error}")
    else:
        tally.decode(bytes(data), name, str(label))


def _summary(split: str, location: Location, tally: Tally) -> str:
    if not tally.sizes:
        return f"{split}: no readable images\n"
    noun = "generated image" if is_generated(location.folder) else "image"
    form = terminal.count(len(location.shards), "shard") if location.shards else "folders"
    if location.shards:
        form += f", labels {min(map(int, tally.classes))} to {max(map(int, tally.classes))}"
    rows = [
        ["file size, kB", *(f"{size / 1e3:,.1f}" for size in _quantiles(tally.sizes))],
        ["shorter side, pixels", *(f"{side:,}" for side in _quantiles(tally.sides))],
        ["images per class", *(f"{count:,}" for count in _quantiles(list(tally.classes.values())))],
    ]
    total_bytes = sum(tally.sizes)
    classes = f"{len(tally.classes):,} {'class' if len(tally.classes) == 1 else 'classes'}"
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in tally.kinds.most_common())
    return (
        f"{split}: {terminal.count(len(tally.sizes), noun)} in {classes} ({form}), {size_text(total_bytes)}, "
        f"mean {size_text(total_bytes / len(tally.sizes))}\n{kinds}\n{terminal.table(['', *_QUANTILES], rows)}\n"
    )


def _quantiles(values: list[int]) -> list[int]:
    ordered = sorted(values)
    return [ordered[round(share * (len(ordered) - 1))] for share in _QUANTILES.values()]
