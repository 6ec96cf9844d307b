"""Lists a dataset once, caches the listing, and detects when the dataset changes."""

from __future__ import annotations

import hashlib
import math
import os
import shutil
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict

from scalemark.datasets import find, shards
from scalemark.datasets.find import Location
from scalemark.errors import BadInput, ScalemarkError
from scalemark.files import cache_folder, digest, is_about, locked, read_json_or_none, write_json
from scalemark.protocol.listing import write_listing
from scalemark.protocol.result import DatasetInfo

# Adding, removing or renaming a file changes its folder's mtime, and every folder is checked. Rewriting a file in
# place does not, so up to this many files are checked too, evenly spaced.
_WATCHED_FILES = 5000
_CACHE_VERSION = 3
_MAX_LINK_TARGETS = 16

Stamps = dict[str, list[int]]  # [mtime, size] at the time of listing, by path


class _Current(TypedDict):
    """current.json, which points at the latest listing."""

    listing: str
    identity: DatasetInfo
    watched: Stamps


@dataclass(frozen=True)
class Dataset:
    folder: Path
    listing: Path
    identity: DatasetInfo

    def paths(self) -> list[Path]:
        """The folders that a rank reads. Classes and shards are often symlinks into other folders."""
        indexes = (read_json_or_none(self.listing / "about.json") or {}).get("indexes", [])
        targets = {path.resolve().parent for path in self.folder.iterdir() if path.is_symlink() and path.exists()}
        if len(targets) > _MAX_LINK_TARGETS:
            targets = {Path(os.path.commonpath(list(targets)))} - {Path("/")}
        return [self.folder, self.listing, *{Path(index).parent for index in indexes}, *targets]


def open_dataset(location: Location, copy: int | None = None) -> Dataset:
    """copy tells apart datasets that have one path on several machines."""
    key = digest([_CACHE_VERSION, str(location.folder), list(map(str, location.shards)), *([copy] if copy else [])])
    cache = cache_folder() / "listings" / key
    try:
        if dataset := _cached(cache, location):
            return dataset
        cache.mkdir(parents=True, exist_ok=True)
        with locked(cache / ".lock"):
            return _cached(cache, location) or _list(cache, location)
    except OSError as error:
        in_cache = is_about(error, cache_folder())
        advice = "Set SCALEMARK_CACHE to another folder." if in_cache else "Fix or delete it."
        problem = f"{error.strerror} at {error.filename or cache}"
        raise ScalemarkError(f"Cannot list {location.folder}: {problem}. {advice}") from None


def _cached(cache: Path, location: Location) -> Dataset | None:
    current: _Current | None = read_json_or_none(cache / "current.json")
    if current and (cache / current["listing"] / "about.json").exists() and _unchanged(current["watched"]):
        return Dataset(location.folder, cache / current["listing"], current["identity"])
    return None


def _list(cache: Path, location: Location) -> Dataset:
    listing = Path(tempfile.mkdtemp(prefix="list-", dir=cache))
    listing.chmod(0o755)
    try:
        identity, watched = (_list_shards if location.shards else _list_folders)(listing, location)
        if find.is_generated(location.folder):
            identity["kind"] = "generated"
        # The previous listing is kept, since a running sweep may still read it.
        previous = (read_json_or_none(cache / "current.json") or {}).get("listing")
        write_json(cache / "current.json", _Current(listing=listing.name, identity=identity, watched=watched))
    except BaseException:
        shutil.rmtree(listing, ignore_errors=True)
        raise
    for old in cache.glob("list-*"):
        if old.name not in (listing.name, previous):
            shutil.rmtree(old, ignore_errors=True)
    return Dataset(location.folder, listing, identity)


def _list_folders(listing: Path, location: Location) -> tuple[DatasetInfo, Stamps]:
    tree = find.walk(location.folder)
    images = [(path, size, label) for label, in_class in enumerate(tree.classes) for path, size in in_class]
    names = [os.fsencode(path.removeprefix(tree.prefix)) for path, _, _ in images]
    samples = [(file, label, 0, size) for file, (_, size, label) in enumerate(images)]
    write_listing(listing, {"root": str(location.folder), "format": "folders"}, names, samples)
    stride = math.ceil(len(images) / _WATCHED_FILES)
    watched = {path: [_stamp(path)[0], size] for path, size, _ in images[::stride]}
    watched |= {folder: [mtime, 0] for folder, mtime in tree.folders.items()}
    identity = _identity("folders", names, [size for _, size, _ in images], len(samples))
    return identity | {"classes": len(tree.classes)}, watched


def _list_shards(listing: Path, location: Location) -> tuple[DatasetInfo, Stamps]:
    watched = {str(shard): _stamp(shard) for shard in location.shards}
    files = [shard for shard in location.shards if shard.stat().st_size]
    if not files:
        raise BadInput(f"The TFRecord shards in {location.folder} are empty. Copy or pack them again.")
    with ThreadPoolExecutor(find.IO_THREADS) as pool:
        indexes, records = zip(*pool.map(shards.find_or_write_index, files))
    labels = shards.label_range(list(zip(files, records)))
    names = [os.fsencode(shard.name) for shard in files]
    samples = [(file, -1, offset, size) for file, in_shard in enumerate(records) for offset, size in in_shard]
    about = {"root": str(location.folder), "format": "tfrecord", "indexes": list(map(str, indexes))}
    write_listing(listing, about | {"first_label": labels.start}, names, samples)
    watched |= {str(index): _stamp(index) for index in indexes}
    identity = _identity("tfrecord", names, [sum(size for _, size in in_shard) for in_shard in records], len(samples))
    identity |= {"shards": len(files), "missing_shards": find.missing_shards(files), "first_label": labels.start}
    return identity | {"classes": len(labels)}, watched


def _identity(form: Literal["folders", "tfrecord"], names: list[bytes], sizes: list[int], count: int) -> DatasetInfo:
    fingerprint = hashlib.sha256()
    for name, size in zip(names, sizes):
        fingerprint.update(b"%s %d\0" % (name, size))
    short_id = fingerprint.hexdigest()[:16]
    total = sum(sizes)
    return DatasetInfo(kind="real", id=short_id, format=form, count=count, bytes=total, mean_bytes=round(total / count))


def _unchanged(watched: Stamps) -> bool:
    paths = list(watched)

    def slice_unchanged(start: int) -> bool:
        try:
            return all(watched[path] == _stamp(path) for path in paths[start :: find.IO_THREADS])
        except OSError:
            return False

    with ThreadPoolExecutor(find.IO_THREADS) as pool:
        return all(pool.map(slice_unchanged, range(find.IO_THREADS)))


def _stamp(path: str | Path) -> list[int]:
    status = Path(path).stat()
    return [status.st_mtime_ns, 0 if stat.S_ISDIR(status.st_mode) else status.st_size]
