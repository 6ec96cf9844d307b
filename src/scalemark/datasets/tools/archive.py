"""Lists a tar file, or a tar file inside another, where it lies. Nothing here extracts by a member's own path."""

from __future__ import annotations

import os
import tarfile
from pathlib import Path
from typing import NamedTuple

from scalemark.datasets.find import EXTENSIONS, visible
from scalemark.errors import BadInput

_MOST_PADDING = 2**22


class Member(NamedTuple):
    """A run of bytes in a file."""

    file: str
    start: int
    size: int
    name: str  # with no folder


def whole(path: Path) -> Member:
    return Member(str(path), 0, path.stat().st_size, path.name)


def members(tar: Member) -> list[Member]:
    """Its images and tar files. Reads only their headers."""
    title = f"{tar.name} in {tar.file}" if tar.start else tar.file
    found, end = [], tar.start + tar.size
    with Path(tar.file).open("rb") as file:
        file.seek(tar.start)
        try:
            with tarfile.open(fileobj=file, mode="r:") as archive:
                for entry in archive:
                    if entry.offset_data + entry.size > end:
                        raise tarfile.ReadError
                    if name := _name(entry, title):
                        found.append(Member(tar.file, entry.offset_data, entry.size, name))
                last = archive.offset
            # tarfile takes a missing or garbled header for the end, which a whole archive marks with zeros.
            marked = os.pread(file.fileno(), tarfile.BLOCKSIZE, last) == bytes(tarfile.BLOCKSIZE)
            if not marked or not tarfile.BLOCKSIZE <= end - last <= _MOST_PADDING:
                raise tarfile.ReadError
        except (tarfile.TarError, ValueError):
            if os.pread(file.fileno(), 2, tar.start) == b"\x1f\x8b":
                raise BadInput(f"{title} is compressed. Run gunzip on it first.") from None
            raise BadInput(
                f"{title} is cut short, damaged or not a tar file. Fetch it again, then repeat this command."
            ) from None
    return found


def _name(entry: tarfile.TarInfo, title: str) -> str | None:
    parts = [part for part in entry.name.split("/") if part not in ("", ".")]
    if entry.name.startswith("/") or ".." in parts:
        raise BadInput(f"{title} has a member that points outside it, {entry.name}. Use an archive that you trust.")
    if entry.isdir() or not all(map(visible, parts)) or not entry.name.lower().endswith((*EXTENSIONS, ".tar")):
        return None
    if not entry.isreg() or entry.issparse():
        raise BadInput(f"{title} has a member that is not a plain file, {entry.name}. Use an archive of plain files.")
    return parts[-1]
