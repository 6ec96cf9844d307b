"""The files of a launch's folder that a node sends to the driver, and how a file travels in either direction."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from scalemark.protocol.frames import Frame, Message
from scalemark.protocol.order import OUTPUT, RENDEZVOUS

LAUNCHER_LOG = "launcher.log"
MAX_FILE_BYTES, MAX_NODE_BYTES, MAX_NODE_FILES = 2**30, 2**32, 100_000  # the last two from one node, in one launch
_PIECE_BYTES = 2**16
_OF_A_RANK = re.compile(
    r"rank-(0|[1-9]\d{0,5})(?:\.[a-z_]{1,20}){1,3}|scratch/[a-z]{1,20}-(0|[1-9]\d{0,5})\.json", re.A
)
_OF_ANY_NODE = re.compile(r"trace-[0-9a-f]{1,64}\.json|scratch/owner-[\w-]{1,100}", re.A)
_OF_RANK_0 = ("host.json", "probe.json", "kernels.csv", "trace.json.gz", f"scratch/{RENDEZVOUS}")
_PRIVATE = "scratch/variables-"  # may hold secrets


@dataclass(frozen=True)
class Share:
    """What one node does in a launch."""

    ranks: list[int]  # of its agents
    writes_for: dict[str, list[int]]  # ranks, by folder: "" for the launch's own, or a part's with its slash
    output: str | None = None  # the file of an external tool that the driver reads
    carried: Sequence[str] = ()  # the files under CARRIED that it needs

    def allows(self, name: str) -> bool:
        folder = name[: name.find("/") + 1]
        folder = folder if folder in self.writes_for else ""
        ranks, rest = self.writes_for[folder], name[len(folder) :]
        if match := _OF_A_RANK.fullmatch(rest):
            return int(match[1] or match[2]) in ranks and not rest.startswith(_PRIVATE)
        if rest in _OF_RANK_0 or (self.output and rest == f"scratch/{OUTPUT}/{self.output}"):
            return 0 in ranks
        return name == LAUNCHER_LOG or bool(_OF_ANY_NODE.fullmatch(rest))


def is_log(name: str) -> bool:
    """A log only grows, so only its new end travels. Any other file is replaced whole."""
    return name.endswith(".log") and f"/{OUTPUT}/" not in name


def pieces(launch: int, name: str, source: Path | BinaryIO, offset: int = 0) -> Iterator[Frame]:
    with source.open("rb") if isinstance(source, Path) else source as file:
        file.seek(offset)
        last = False
        while not last:
            data = file.read(_PIECE_BYTES)
            last = len(data) < _PIECE_BYTES
            yield Frame(Message(kind="file", launch=launch, name=name, offset=offset, last=last), data)
            offset += len(data)


def store(piece: Frame, path: Path, sender: int = 0) -> None:
    """The file appears when it is whole. After an error, it must be sent again from its start."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{sender}.partial")
    try:
        with partial.open("ab" if piece.message["offset"] else "wb") as file:
            file.write(piece.data)
        if piece.message["last"]:
            partial.replace(path)
    except OSError:
        partial.unlink(missing_ok=True)
        raise
