"""Finds train and val among what a download of ImageNet leaves: tar files, folders, or Kaggle's tree."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path

from scalemark.datasets import find
from scalemark.datasets.tools import archive
from scalemark.errors import BadInput

_KAGGLE = ("ILSVRC/Data/CLS-LOC", "Data/CLS-LOC", "CLS-LOC")
_WORDS = {"train": {"train", "training"}, "val": {"val", "validation", "valid"}}
_OTHER = {"test", "devkit", "bbox", "annotations", "t3"}  # t3 is a second train tar, of dogs alone


@dataclass
class Downloads:
    places: dict[str, Path] = field(default_factory=dict)  # each split's tar file or folder
    near: list[Path] = field(default_factory=list)  # where val's labels may be


def survey(source: Path) -> Downloads:
    if not source.exists():
        raise BadInput(f"{source} does not exist. Give the folder that holds ImageNet's tar files or Kaggle's tree.")
    if source.is_file():
        if source.suffix == ".zip":
            raise BadInput(f"{source} is a zip file. Unzip it, and give the folder.")
        held = archive.members(archive.whole(source))
        flat_val = _split(source) == "val" or any("_val_" in member.name for member in held)
        return Downloads({"val" if flat_val else "train": source}, [source.parent])
    top = next((source / inner for inner in _KAGGLE if (source / inner).is_dir()), source)
    if any((folder / find.INCOMPLETE).exists() for folder in (top, top.parent)):
        raise BadInput(f"{top} is not finished. Repeat the `scalemark data` command that was making it.")
    found, held_here = Downloads(near=[source]), entries(top)
    # A tar comes before a folder of the same split, which may be half unpacked.
    for path in sorted(held_here, key=lambda path: (path.is_dir(), len(path.name))):
        if (split := _split(path)) and (is_tar(path) or (path.is_dir() and _holds_pictures(path))):
            found.places.setdefault(split, path)
    if any(re.fullmatch(r"n\d{8}(\.tar)?", path.name) for path in held_here):
        found.places.setdefault("val" if _split(top) == "val" else "train", top)
    if any(is_image(path) and "_val_" in path.name for path in held_here):
        found.places.setdefault("val", top)
    if not found.places and any(is_tar(path) and not _words(path) & _OTHER for path in held_here):
        found.places["train"] = top
    if not found.places and any(map(is_image, held_here)):
        found.places["val"] = top
    if not found.places:
        raise BadInput(
            f"{source} holds no ILSVRC2012_img_train.tar, ILSVRC2012_img_val.tar, tar files of classes, train or val "
            "folder, or Kaggle ILSVRC tree. Give the folder that does."
        )
    if found.places.get("val") == top:
        found.near.append(top.parent)
    found.near += [folder.parent for folder in (top, *top.parents[:3]) if folder.name in ("Data", "ILSVRC")]
    return found


def entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if find.visible(path.name))


def class_tars(folder: Path) -> list[Path]:
    tars = [path for path in entries(folder) if is_tar(path) and not _split(path) and not _words(path) & _OTHER]
    return [path for path in tars if re.fullmatch(r"n\d{8}", path.stem)] or tars


def is_tar(path: Path) -> bool:
    return path.suffix.lower() == ".tar" and not path.is_dir()


def is_image(path: Path) -> bool:
    return path.name.lower().endswith(find.EXTENSIONS)


def _holds_pictures(folder: Path) -> bool:
    return any(is_image(path) or is_tar(path) or path.is_dir() for path in entries(folder))


def _words(path: Path) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", path.name.lower()))


def _split(path: Path) -> str | None:
    words = _words(path)
    return None if words & _OTHER else next((split for split, names in _WORDS.items() if words & names), None)
