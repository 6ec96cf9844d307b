"""The dataset that a command reads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from scalemark import terminal
from scalemark.datasets import find
from scalemark.datasets.tools.plan import Plan
from scalemark.errors import BadInput

SHARD_PREFIX = {"train": "train", "val": "validation"}


class Picture(NamedTuple):
    path: str
    size: int
    name: str  # CLASS/NAME


@dataclass(frozen=True)
class Folders:
    classes: list[str]
    pictures: list[Picture]


def splits(source: Path) -> dict[str, find.Location]:
    if source.is_file() and source.suffix == ".tar":
        raise BadInput(f"{source} is a tar file. Unpack it first, with `scalemark data prepare`.")
    if not source.is_dir():
        state = "is not a folder" if source.exists() else "does not exist"
        raise BadInput(f"{source} {state}. Give a folder that holds class folders or TFRecord shards.")
    try:
        return find.splits(source)
    except BadInput as error:
        raise BadInput(str(error).replace("data.root=", "")) from None


def folders(location: find.Location) -> Folders:
    if location.shards:
        raise BadInput(f"{location.folder} holds TFRecord shards. Give the class folders that they were packed from.")
    terminal.say(f"Listing {location.folder}")
    found, start = find.walk(location.folder), len(str(location.folder).rstrip("/")) + 1
    return Folders(
        sorted(path.name for path in location.folder.iterdir() if find.visible(path.name) and path.is_dir()),
        [Picture(path, size, path[start:]) for images in found.classes for path, size in images],
    )


def plan_from(command: str, source: Path, found: dict[str, find.Location], **options: Any) -> Plan:
    tops = [location.folder for location in found.values()]
    return Plan(command, source, options, reads=tops, generated=generated(tops))


def generated(tops: Sequence[Path]) -> bool:
    return any(map(find.is_generated, tops))


def shard_name(split: str, number: int, total: int) -> str:
    return f"{SHARD_PREFIX[split]}-{number:05d}-of-{total:05d}"
