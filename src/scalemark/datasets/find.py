"""Finds the split that a root means, as class folders or as TFRecord shards."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from scalemark.errors import BadInput

# In a folder while a `scalemark data` command is still making it.
INCOMPLETE = ".scalemark-incomplete"
GENERATED = ".scalemark-generated"  # in a dataset of our own pictures, or one made from it
EXTENSIONS = (".jpeg", ".jpg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm")

_SPLITS = {"train": ("train", "training"), "val": ("val", "validation", "valid"), "test": ("test",)}
_KAGGLE = ("", "CLS-LOC", "Data/CLS-LOC", "ILSVRC/Data/CLS-LOC")
_SHARD = re.compile(r"(.*-\d+-of-\d+(\.tfrecords?)?|.*\.tfrecords?|.*\.tfrec)", re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    folder: Path
    shards: tuple[Path, ...] = ()  # none for class folders


@dataclass(frozen=True)
class Tree:
    classes: list[list[tuple[str, int]]]  # for each class in label order, its images' paths and sizes
    folders: dict[str, int]  # each one's time stamp, from before it was read


def locate(root: Path, split: str) -> Location:
    """Quick: it reads a few folders and no file."""
    try:
        if not root.is_dir():
            raise BadInput(
                f"data.root {root} {'is not a folder' if root.exists() else 'does not exist'}. Point data.root (or "
                "$IMAGENET_DIR) at class folders or TFRecord shards, or use data.root=null for generated images."
            )
        top = next((root / inner for inner in reversed(_KAGGLE) if (root / inner).is_dir()), root)
        location = _within(top, split)
        for folder in (location.folder, location.folder.parent):
            if (folder / INCOMPLETE).exists():
                raise BadInput(f"{folder} is not finished. Repeat the `scalemark data` command that was making it.")
        return location
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from None


def splits(root: Path) -> dict[str, Location]:
    """Those of train and val that a root has. A root with no named splits is train."""
    found, problems = {}, []
    for split in ("train", "val"):
        try:
            found[split] = locate(root, split)
        except BadInput as error:
            problems.append(error)
    if not found:
        raise problems[0]
    if len(set(found.values())) < len(found):  # the root is one split's own folder
        del found["train" if root.name.lower() in _SPLITS["val"] else "val"]
    return found


def walk(folder: Path) -> Tree:
    """Labels follow the sorted class folders, as in torchvision, and subfolders belong to their class."""
    try:
        stamps = {str(folder): folder.stat().st_mtime_ns}
        with os.scandir(folder) as entries:
            listed = [entry for entry in entries if visible(entry.name)]
        for entry in listed:
            if entry.is_symlink():
                entry.stat()  # a broken link to a class would otherwise shift every later label
        classes = sorted(entry.path for entry in listed if entry.is_dir())
        with ThreadPoolExecutor(16) as pool:  # on a network file system the time is all latency
            found = list(pool.map(_class, classes))
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}. Mend or remove it.") from None
    if not any(images for images, _ in found):
        if any(entry.name.lower().endswith(EXTENSIONS) for entry in listed):
            raise BadInput(
                f"{folder} holds images with no class folders. `scalemark data prepare` sorts ImageNet's val."
            )
        if any(entry.name.endswith(".tar") for entry in listed):
            raise BadInput(f"{folder} holds tar files. Unpack them with `scalemark data prepare {folder} DEST`.")
        raise BadInput(f"{folder} holds no images in class folders, and no TFRecord shards. Expected CLASS/NAME.JPEG.")
    return Tree(
        [images for images, _ in found], stamps | {name: stamp for _, own in found for name, stamp in own.items()}
    )


def missing_shards(shards: Sequence[Path]) -> int:
    """By their names, which say how many there should be."""
    sets = Counter(found.groups() for shard in shards if (found := re.match(r"(.*)-\d+-of-(\d+)", shard.name)))
    return sum(max(0, int(total) - present) for (_, total), present in sets.items())


def is_generated(folder: Path) -> bool:
    """For a dataset's folder, or one of its splits."""
    return any((holder / GENERATED).exists() for holder in (folder, folder.parent))


def class_names(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.iterdir() if visible(path.name) and path.is_dir())


def visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "lost+found", "@eaDir")


def _within(top: Path, split: str) -> Location:
    spellings = next((names for names in _SPLITS.values() if split.lower() in names), (split.lower(),))
    every = {name for names in _SPLITS.values() for name in names}
    folders = {
        path.name.lower(): path for path in top.iterdir() if path.name.lower() in {*every, *spellings} and path.is_dir()
    }
    for name in spellings:
        if name in folders:
            return Location(folders[name], _shards(folders[name]))
    shards = _shards(top)
    named = {shard: set(re.findall(r"[a-z]+", shard.name.lower())) for shard in shards}
    if own := tuple(shard for shard in shards if named[shard] & set(spellings)):
        return Location(top, own)
    others = sorted({*folders, *(word for words in named.values() for word in words & every)})
    if others:
        raise BadInput(f"{top} has no {split!r} split. Use data.split={others[0]}.")
    if split != "train" and top.name.lower() not in spellings:
        raise BadInput(f"{top} has no {split!r} split. Use data.split=train to read all of it.")
    # A root that is too high would pass for a dataset of one or two classes.
    if not shards and (nested := next(top.glob("*/train"), None)):
        raise BadInput(f"{top} is above the dataset. Use data.root={nested.parent}.")
    return Location(top, shards)


def _shards(folder: Path) -> tuple[Path, ...]:
    named = (path for path in folder.iterdir() if visible(path.name) and _SHARD.fullmatch(path.name))
    return tuple(sorted(path for path in named if not path.is_dir()))


def _class(top: str) -> tuple[list[tuple[str, int]], dict[str, int]]:
    images, folders, seen = [], [top], {os.path.realpath(top)}
    stamps = {}
    for folder in folders:
        stamps[folder] = Path(folder).stat().st_mtime_ns
        with os.scandir(folder) as entries:
            for entry in entries:
                if not visible(entry.name):
                    continue
                if entry.is_dir():
                    real = os.path.realpath(entry.path)
                    if not any(f"{known}/".startswith(f"{real}/") for known in seen):  # a link back up would loop
                        seen.add(real)
                        folders.append(entry.path)
                elif entry.name.lower().endswith(EXTENSIONS):
                    images.append((entry.path, entry.stat().st_size))
    return sorted(images), stamps
