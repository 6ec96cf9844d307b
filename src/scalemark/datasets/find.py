"""Finds a split under a dataset's root, as class folders or as TFRecord shards."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from scalemark.datasets import above
from scalemark.errors import BadInput

INCOMPLETE = ".scalemark-incomplete"  # marks a folder that a `scalemark data` command is still writing
GENERATED = ".scalemark-generated"  # marks generated images, and datasets derived from them
EXTENSIONS = (".jpeg", ".jpg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm")
IO_THREADS = 16  # on a network file system, listing is bound by latency
SPLITS = {"train": ("train", "training"), "val": ("val", "validation", "valid"), "test": ("test",)}

_KAGGLE = ("ILSVRC/Data/CLS-LOC", "Data/CLS-LOC", "CLS-LOC")
_SHARD = re.compile(r"(.*-\d+-of-\d+(\.tfrecords?)?|.*\.tfrecords?|.*\.tfrec)", re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    folder: Path
    shards: tuple[Path, ...] = ()  # empty for class folders


@dataclass(frozen=True)
class Tree:
    prefix: str  # of every path: the folder, with a trailing slash
    classes: list[list[tuple[str, int]]]  # for each class in label order, its images' paths and sizes
    folders: dict[str, int]  # each folder's mtime, taken before it was read


def locate(root: Path, split: str, *, key: str = "data.root=") -> Location:
    """Finds the split without reading any file. `key` prefixes the path that an error message suggests."""
    try:
        if not root.is_dir():
            raise BadInput(
                f"data.root {root} {'is not a folder' if root.exists() else 'does not exist'}. Point data.root (or "
                "$IMAGENET_DIR) at class folders or TFRecord shards, or use data.root=null for generated images."
            )
        location = _find_split(image_root(root), split, key)
        check_complete(location.folder)
        return location
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from None


def for_run(root: Path, split: str, *, for_eval: bool) -> Location:
    location = locate(root, split)
    train = location.folder.parent / "train"
    if for_eval and not location.shards and train.is_dir():
        val_classes, train_classes = (set(class_names(folder)) for folder in (location.folder, train))
        if val_classes and train_classes and (unshared := val_classes ^ train_classes):
            raise BadInput(
                f"{location.folder} and {train} have different class folders, such as {min(unshared)}, "
                "so their labels disagree. Give both the same folders, even empty ones."
            )
    return location


def image_root(root: Path) -> Path:
    """The folder that holds the splits: root itself, or the one in Kaggle's tree below it."""
    return next((root / inner for inner in _KAGGLE if (root / inner).is_dir()), root)


def check_complete(folder: Path) -> None:
    """folder is a dataset or one of its splits."""
    for holder in (folder, folder.parent):
        if (holder / INCOMPLETE).exists():
            raise BadInput(f"{holder} is not finished. Repeat the `scalemark data` command that was writing it.")


def splits(root: Path) -> dict[str, Location]:
    """Whichever of train and val the root has. A root with no named splits counts as train."""
    locations, problems = {}, []
    for split in ("train", "val"):
        try:
            locations[split] = locate(root, split, key="")
        except BadInput as error:
            problems.append(error)
    if not locations:
        raise problems[0]
    if len(set(locations.values())) < len(locations):  # the root is itself one split's folder
        del locations["train" if root.name.lower() in SPLITS["val"] else "val"]
    return locations


def walk(folder: Path) -> Tree:
    """Labels follow the sorted class folders, as in torchvision, and subfolders belong to their class."""
    try:
        mtimes = {str(folder): folder.stat().st_mtime_ns}
        with os.scandir(folder) as scan:
            children = [entry for entry in scan if visible(entry.name)]
        for entry in children:
            if entry.is_symlink():
                entry.stat()  # a broken link to a class would otherwise shift every later label
        classes = sorted(entry.path for entry in children if entry.is_dir())
        with ThreadPoolExecutor(IO_THREADS) as pool:
            scans = list(pool.map(_scan_class, classes))
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}. Fix or delete it.") from None
    if not any(images for images, _ in scans):
        if any(is_image(entry.name) for entry in children):
            advice = "`scalemark data prepare` sorts ImageNet's val."
            raise BadInput(f"{folder} holds images with no class folders. {advice}")
        if any(entry.name.endswith(".tar") for entry in children):
            raise BadInput(f"{folder} holds tar files. Unpack them with `scalemark data prepare {folder} DEST`.")
        raise BadInput(f"{folder} holds no images in class folders, and no TFRecord shards. Expected CLASS/NAME.JPEG.")
    mtimes |= {name: mtime for _, in_class in scans for name, mtime in in_class.items()}
    return Tree(str(folder).rstrip("/") + "/", [images for images, _ in scans], mtimes)


def missing_shards(shards: Sequence[Path]) -> int:
    """How many are missing, going by the totals in names such as train-00000-of-01024."""
    sets = Counter(match.groups() for shard in shards if (match := re.match(r"(.*)-\d+-of-(\d+)", shard.name)))
    return sum(max(0, int(total) - present) for (_, total), present in sets.items())


def is_generated(folder: Path) -> bool:
    """folder is a dataset or one of its splits."""
    return any((holder / GENERATED).exists() for holder in (folder, folder.parent))


def entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if visible(path.name))


def class_names(folder: Path) -> list[str]:
    return [path.name for path in entries(folder) if path.is_dir()]


def is_image(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "lost+found", "@eaDir")


def _find_split(top: Path, split: str, key: str) -> Location:
    spellings = next((names for names in SPLITS.values() if split.lower() in names), (split.lower(),))
    split_names = {name for names in SPLITS.values() for name in names}
    candidates = {*split_names, *spellings}
    folders = {path.name.lower(): path for path in top.iterdir() if path.name.lower() in candidates and path.is_dir()}
    for name in spellings:
        if name in folders:
            return Location(folders[name], _shards(folders[name]))
    shards = _shards(top)
    words_in = {shard: set(re.findall(r"[a-z]+", shard.name.lower())) for shard in shards}
    if matching := tuple(shard for shard in shards if words_in[shard] & set(spellings)):
        return Location(top, matching)
    others = sorted({*folders, *(word for words in words_in.values() for word in words & split_names)})
    if others:
        raise BadInput(f"{top} has no {split!r} split. Use data.split={others[0]}.")
    if split != "train" and top.name.lower() not in spellings:
        raise BadInput(f"{top} has no {split!r} split. Use data.split=train to read all of it.")
    # Otherwise a dataset's parent folder would be read as a dataset of one or two classes.
    if not shards and (nested := next(top.glob("*/train"), None)):
        raise BadInput(f"{top} is above the dataset. Use {key}{nested.parent}.")
    if not shards and top.name.lower() not in candidates:
        children = [path for path in entries(top) if path.is_dir()]
        if inner := above.likely_split(children, _classes_in):
            raise BadInput(
                f"{top} is above the dataset: {inner.name} looks like a split, not a class. Use {key}{inner}. "
                "If it is a class, move the classes into a folder named train."
            )
    return Location(top, shards)


def _classes_in(folder: Path) -> int:
    """Counts the subfolders, shards and tar files.

    Returns 0 at the first image: the folder is then a class itself, and may be too large to scan quickly."""
    count = 0
    with os.scandir(folder) as scan:
        for entry in filter(lambda entry: visible(entry.name), scan):
            if entry.is_dir() or _SHARD.fullmatch(entry.name) or entry.name.endswith(".tar"):
                count += 1
            elif is_image(entry.name):
                return 0
    return count


def _shards(folder: Path) -> tuple[Path, ...]:
    return tuple(path for path in entries(folder) if _SHARD.fullmatch(path.name) and not path.is_dir())


def _scan_class(top: str) -> tuple[list[tuple[str, int]], dict[str, int]]:
    """Returns the class's images as (path, size), and the mtime of each of its folders."""
    images, mtimes = [], {}
    folders = [top]  # grows as subfolders are found
    seen = {os.path.realpath(top)}
    for folder in folders:
        mtimes[folder] = Path(folder).stat().st_mtime_ns
        with os.scandir(folder) as scan:
            for entry in scan:
                if not visible(entry.name):
                    continue
                if entry.is_dir():
                    real = os.path.realpath(entry.path)
                    if not any(f"{known}/".startswith(f"{real}/") for known in seen):  # a link to a parent would loop
                        seen.add(real)
                        folders.append(entry.path)
                elif is_image(entry.name):
                    images.append((entry.path, entry.stat().st_size))
    return sorted(images), mtimes
