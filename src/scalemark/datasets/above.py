"""Detects a root whose subfolders are splits, whatever their names, so that they are not read as classes."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path

_MAX_SPLITS = 8  # more folders than this are classes, unless one is named for training
_SPLIT_WORDS = {
    "train": re.compile(r"(?<![a-z])train(ing)?(set|data|images)?(?![a-z])"),
    "held out": re.compile(r"(?<![a-z])(val|valid|validation|eval|test|testing)(set|data|images)?(?![a-z])"),
}


def _split_in_name(folder: Path) -> str | None:
    return next((split for split, word in _SPLIT_WORDS.items() if word.search(folder.name.lower())), None)


def likely_split(folders: Sequence[Path], classes_in: Callable[[Path], int]) -> Path | None:
    """The one of these sibling folders to train on, if they are splits. None if they are classes.

    classes_in gives the number of subfolders and shards in a folder that has no images of its own, and otherwise 0.
    """
    named = {folder: _split_in_name(folder) for folder in folders}
    training = [folder for folder in folders if named[folder] == "train"]
    # A class may keep its images in one subfolder, as in Tiny ImageNet, and may be named bullet_train.
    if nested := next((folder for folder in training if classes_in(folder) > 1), None):
        return nested
    if len(folders) > _MAX_SPLITS:
        return None
    if training and "held out" in named.values():
        return training[0]
    if not folders or _split_in_name(folders[0].parent):
        return None
    counts = [classes_in(folder) for folder in folders]
    are_splits = min(counts) > 1 or max(counts) > 2  # one class may well have two subfolders
    return folders[counts.index(max(counts))] if are_splits else None
