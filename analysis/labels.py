"""Short names for groups of runs: what they all share is said once, and what differs is always said."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

Conditions = dict[str, Any]

_LEADING = ("device", "model", "precision", "data", "batch", "global_batch")
_NEXT = (
    "source",
    "phase",
    "backend",
    "tuning",
    "image_size",
    "threads",
    "data.workers",
    "data.root",
    "method",
)


def distinguish(groups: Sequence[Conditions]) -> tuple[str, list[str]]:
    """A caption for all the groups, and a label for each."""
    words = [{key: _word(key, group) for key in _LEADING} for group in groups]
    varying = [key for key in _LEADING if len({word[key] for word in words}) > 1]
    caption = [words[0][key] for key in _LEADING if key not in varying] if words else []
    labels = [[word[key] for key in varying] for word in words]

    # Then any other key, but only where it tells apart groups that would otherwise look the same.
    others = sorted({key for group in groups for key in group} - {*_LEADING, *_NEXT, "dataset"})
    for key in (*_NEXT, *others):
        values: dict[tuple[str, ...], set[str]] = {}
        for label, group in zip(labels, groups, strict=True):
            values.setdefault(tuple(label), set()).add(str(group.get(key)))
        for label, group in zip(labels, groups, strict=True):
            if len(values[tuple(label)]) > 1:
                label.append(f"{key.removeprefix('software.').removeprefix('env.')}={group.get(key, 'unset')}")
    return _joined(caption), [_joined(label) for label in labels]


def _word(key: str, group: Conditions) -> str:
    value = group.get(key)
    if key == "device":
        return str(value or "unknown device")
    if value is None:
        return ""
    if key == "data" and group.get("dataset"):
        return f"{value} ({group['dataset']} images)"
    return f"{key.replace('_', ' ')} {value}" if "batch" in key else str(value)


def _joined(words: list[str]) -> str:
    return ", ".join(filter(None, words))
