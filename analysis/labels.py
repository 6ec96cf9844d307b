"""Short names for groups of runs: what they all share is said once, and what differs is always said."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

Conditions = dict[str, Any]

# Always said: in the caption if all share it, otherwise in each label.
_LEADING = ("device", "model", "precision", "data", "batch", "global_batch")
# The same, but left out of the caption when it has its usual value.
_USUAL = {
    "image_size": 224,
    "tuning": "eager",
    "phase": "train",
    "backend": "pytorch",
    "source": "measured",
    "method": "window",
}
_NEXT = ("threads", "data.workers", "data.root")


def distinguish(groups: Sequence[Conditions]) -> tuple[str, list[str]]:
    """A caption for all the groups, and a label for each."""
    keys = [*_LEADING, *(key for key, usual in _USUAL.items() if any(g.get(key, usual) != usual for g in groups))]
    words = [{key: _word(key, group) for key in keys} for group in groups]
    varying = [key for key in keys if len({word[key] for word in words}) > 1]
    caption = [words[0][key] for key in keys if key not in varying] if words else []
    labels = [[word[key] for key in varying] for word in words]

    # Then any other key, but only where it tells apart groups that would otherwise look the same.
    others = sorted({key for group in groups for key in group} - {*keys, *_NEXT, "dataset"})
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
    if key == "image_size":
        return f"{value} px"
    return f"{key.replace('_', ' ')} {value}" if key in ("batch", "global_batch", "method") else str(value)


def _joined(words: list[str]) -> str:
    return ", ".join(filter(None, words))
