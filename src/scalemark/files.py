"""Files that other processes read while we write them."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def write_atomic(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Readers see the old file or the whole new one, even after a crash or a full disk."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any, *, indent: int | None = None, durable: bool = True) -> None:
    text = json.dumps(value, indent=indent, allow_nan=False) + "\n"
    write_atomic(path, text.encode(), durable=durable)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def read_json_or_none(path: Path) -> Any:
    try:
        return read_json(path)
    except (OSError, ValueError):
        return None


@contextlib.contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """An exclusive lock that the kernel drops if we die. With wait=False, raises BlockingIOError if it is taken.

    Yields False if the file system has no locks, such as Lustre without its flock option."""
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            yield False
        else:
            yield True


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def typed_path(text: str) -> Path:
    """A path as people type it: not every shell expands the ~ in key=~/x."""
    return Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111


def interpreter(python: str) -> str:
    """An environment's folder stands for its Python."""
    return f"{python}/bin/python" if "/" in python and os.path.isdir(python) else python  # noqa: PTH112


def is_about(error: OSError, folder: Path) -> bool:
    """Whether the error concerns the folder, something in it, or a parent that had to be made for it."""
    path = Path(os.fsdecode(error.filename or folder))
    return path.is_relative_to(folder) or folder.is_relative_to(path)


def free_bytes(folder: Path) -> int | None:
    """None unless it is a folder that we can write to."""
    writable = os.access(folder, os.W_OK | os.X_OK) and folder.is_dir()
    return shutil.disk_usage(folder).free if writable else None


def cache_folder() -> Path:
    chosen = os.environ.get("SCALEMARK_CACHE")
    base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "scalemark"
    return typed_path(chosen or str(base))
