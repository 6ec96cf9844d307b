"""The Xid errors that NVIDIA's driver has written to the kernel's log."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from pathlib import Path

from scalemark.system import host

_XID = re.compile(rb"NVRM: Xid \((?:PCI:)?([0-9a-f]+):([0-9a-f]+):([0-9a-f]+)[^)]*\): (\d{1,4})\b", re.IGNORECASE)
_DRIVER_LOADED = b"NVRM: loading NVIDIA UNIX"
_MAX_RECORDS = 200_000  # a failing card can log faster than we read


def xids(root: Path = host.ROOT) -> dict[str, Counter[str]] | None:
    """By PCI address, how often each came since the driver loaded. None if the log is closed to us."""
    try:
        log = _read(root / "dev/kmsg")
    except OSError:
        return None
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for *address, xid in _XID.findall(log.rpartition(_DRIVER_LOADED)[2]):
        found[host.PCI_ADDRESS.format(*(int(part, 16) for part in address))][xid.decode()] += 1
    return dict(found)


def _read(path: Path) -> bytes:
    """Each read gives one record, and takes nothing from other readers."""
    records = []
    with path.open("rb", buffering=0) as log:
        os.set_blocking(log.fileno(), False)
        for _ in range(_MAX_RECORDS):
            try:
                record = log.read(8192)
            except BrokenPipeError:  # the kernel overwrote the next record
                continue
            if not record:
                break
            records.append(record)
    if not records:  # as where a container has /dev/null in its place
        raise OSError(f"{path} is empty")
    return b"".join(records)
