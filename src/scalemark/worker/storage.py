"""Evicts a rank's samples from the page cache or preloads them, and counts the bytes that came from storage."""

from __future__ import annotations

import contextlib
import errno
import multiprocessing
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scalemark.errors import ScalemarkError
from scalemark.protocol.listing import Shard
from scalemark.system import host

# File systems whose reads the kernel counts for each process, and those in memory. Others (GPFS, Lustre,
# ZFS, FUSE, overlay) keep caches of their own, or do not count, so what they fetched is unknown.
_COUNTED = ("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "squashfs", "erofs", "vfat", "exfat", "nfs", "nfs4")
_MEMORY = ("tmpfs", "ramfs")
_CHECKED_SAMPLES = 128
_THREADS = 16
_TRIAL_BYTES = 2**22


def reads_are_counted(shard: Shard) -> bool:
    """Checks the files' real locations, since class folders are often symlinks."""
    files = shard.samples["file"][:: max(1, len(shard) // 8)]
    return all(counts_reads(Path(shard.path(file))) for file in files)


def counts_reads(path: Path) -> bool:
    return host.file_system(path) in (*_COUNTED, *_MEMORY) and _fetched("thread-self") is not None


def evict(shard: Shard) -> None:
    """Drops the shard's files from the page cache. That needs only read permission."""
    files = sorted(set(shard.samples["file"].tolist()))
    if hasattr(os, "posix_fadvise"):
        _in_threads(lambda file: _drop(shard.path(file)), files)


def evict_files(files: Sequence[Path]) -> None:
    if hasattr(os, "posix_fadvise"):
        _in_threads(lambda index: _drop(str(files[index])), range(len(files)))


def still_cached(shard: Shard) -> float | None:
    """The fraction of the shard that is in the page cache, estimated by reading one byte of some samples.

    mincore would be neater, but for a file that we cannot write it reports every page as resident.
    """
    if not reads_are_counted(shard):
        return None
    indices = random.Random(0).sample(range(len(shard)), min(len(shard), _CHECKED_SAMPLES))
    hits = 0
    for index in indices:
        file, _, offset, size = shard.samples[index].item()
        with contextlib.suppress(OSError), Path(shard.path(file)).open("rb", buffering=0) as source:
            os.posix_fadvise(source.fileno(), 0, 0, os.POSIX_FADV_RANDOM)  # no read-ahead
            before = _fetched("thread-self")
            hits += len(os.pread(source.fileno(), 1, offset + size // 2)) == 1 and _fetched("thread-self") == before
            os.posix_fadvise(source.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return hits / len(indices)


def preload(shard: Shard) -> None:
    _in_threads(lambda index: _read(shard, index), range(len(shard)))


def read_seconds(shard: Shard) -> float:
    """Seconds to read one sample, without decoding. It is microseconds unless the file system has no page cache."""
    indices = range(0, len(shard), max(1, len(shard) // 32))
    began = time.perf_counter()
    for index in indices:
        _read(shard, index)
    return (time.perf_counter() - began) / len(indices)


class Meter:
    """Bytes that this process and its loader's processes fetched from storage while the window was open."""

    def __init__(self, counted: bool) -> None:
        self._counted = counted
        self._before: dict[str, int | None] = {}
        self.fetched: int | None = None

    def __enter__(self) -> None:
        if self._counted:
            children = [str(child.pid) for child in multiprocessing.active_children()]
            self._before = {pid: _fetched(pid) for pid in ["self", *children]}

    def __exit__(self, *_: object) -> None:
        pairs = [(before, _fetched(pid)) for pid, before in self._before.items()]
        increases = [after - before for before, after in pairs if before is not None and after is not None]
        self.fetched = sum(increases) if pairs and len(increases) == len(pairs) else None


def _in_threads(function: Callable[[int], None], items: Sequence[int]) -> None:
    """Gives each thread one slice of the items: a million futures, one per file, would be slow."""
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(lambda start: list(map(function, items[start::_THREADS])), range(_THREADS)))


def _read(shard: Shard, index: int) -> None:
    with contextlib.suppress(OSError, ValueError):  # the loader will report it
        shard.read(index)


def _drop(path: str) -> None:
    with contextlib.suppress(OSError):  # the loader will report it
        file = os.open(path, os.O_RDONLY)
        try:
            with contextlib.suppress(OSError):
                os.fdatasync(file)  # dirty pages cannot be dropped
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
        finally:
            os.close(file)


def _fetched(process: str) -> int | None:
    value = host.field(Path("/proc", process, "io"), "read_bytes")
    return None if value is None else int(value)


@contextlib.contextmanager
def naming_a_full_disk(folder: Path) -> Iterator[None]:
    """torch reports a failed write without its cause, so this tries a write of its own."""
    try:
        yield
    except BaseException:  # as torch's CheckpointException is
        try:
            with tempfile.TemporaryFile(dir=folder) as file:
                file.write(os.urandom(_TRIAL_BYTES))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise ScalemarkError(f"{folder.parent} is full ({error.strerror}). Free some space there.") from None
        raise
