"""Lists a dataset of class folders."""

from __future__ import annotations

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scalemark.errors import BadInput
from scalemark.worker.listing import Sample

_EXTENSIONS = (".jpeg", ".jpg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm")
_SPLITS = {"train", "val", "validation", "test"}


@dataclass(frozen=True)
class Dataset:
    folder: Path
    samples: list[Sample]
    identity: dict[str, Any]  # a record's "dataset"


def split_folder(root: Path, split: str) -> Path:
    """The folder that holds the class folders: ROOT/SPLIT, or ROOT itself."""
    try:
        if not root.is_dir():
            problem = "is not a folder" if root.exists() else "does not exist"
            raise BadInput(
                f"data.root {root} {problem}. Point data.root (or $IMAGENET_DIR) at a folder of class folders, "
                "or use data.root=null for generated images."
            )
        if (root / split).is_dir():
            return root / split
        others = sorted(name for name in _SPLITS if (root / name).is_dir())
    except OSError as error:
        raise BadInput(f"Cannot read data.root {root}: {error.strerror}. Check its permissions.") from None
    if others:
        raise BadInput(f"{root} has no {split!r} folder. Use data.split={others[0]}.")
    if split not in ("train", root.name):
        raise BadInput(f"{root} is not the {split!r} split. Point data.root at the folder above it.")
    # Subfolders count as part of a class, so a root that is too high would pass for a dataset of one or two.
    for depth in ("*", "Data/CLS-LOC", "ILSVRC/Data/CLS-LOC"):
        if nested := next(root.glob(f"{depth}/train"), None):
            raise BadInput(f"{root} is above the dataset. Use data.root={nested.parent}.")
    return root


def scan(folder: Path) -> Dataset:
    """Labels follow the sorted class folders, as in torchvision."""
    try:
        with os.scandir(folder) as entries:
            classes = sorted(entry.path for entry in entries if _visible(entry.name) and entry.is_dir())
        with ThreadPoolExecutor(16) as pool:  # on a network file system the time is all latency
            listed = list(pool.map(_images, classes))
    except OSError as error:
        raise BadInput(f"Cannot read {error.filename}: {error.strerror}. Mend or remove it.") from None
    samples = [(path, label) for label, images in enumerate(listed) for path, _ in images]
    if not samples:
        raise BadInput(f"{folder} holds no images in class folders. Expected {folder}/CLASS/NAME.JPEG.")

    fingerprint, total, prefix = hashlib.sha256(), 0, len(str(folder))
    for images in listed:
        for path, size in images:
            fingerprint.update(b"%s %d\0" % (os.fsencode(path[prefix:]), size))
            total += size
    identity = {
        "kind": "real",
        "id": fingerprint.hexdigest()[:16],
        "format": "folders",
        "count": len(samples),
        "classes": len(classes),
        "bytes": total,
        "mean_bytes": round(total / len(samples)),
    }
    return Dataset(folder, samples, identity)


def _images(folder: str) -> list[tuple[str, int]]:
    """With those in subfolders, as in torchvision. Links to folders are not followed here: they can loop."""
    found = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if _visible(entry.name) and entry.is_dir(follow_symlinks=False):
                found += _images(entry.path)
            elif _visible(entry.name) and entry.name.lower().endswith(_EXTENSIONS):
                found.append((entry.path, entry.stat().st_size))
    return sorted(found)


def _visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "lost+found", "@eaDir")
