"""The revision of the code that runs inside the timed window. Runs pool across releases unless it changed for them.

tests/driver/test_timed_code.py fails when that code is edited, so that its author decides whether to add a revision.
"""

from __future__ import annotations

from collections.abc import Callable

from scalemark.protocol.spec import Flat

NAME = "timed_code"  # in a record's system.software


def _loads_or_compiles_with_pytorch(spec: Flat) -> bool:
    changed = spec.get("data") != "synthetic" or spec.get("tuning.compile") not in (None, "none")
    return changed and spec.get("backend") in ("pytorch", "horovod", "onnxruntime", "tensorrt")


# Each revision after the first, and the runs whose speed it may have changed.
_CHANGES: dict[int, Callable[[Flat], bool]] = {
    2: _loads_or_compiles_with_pytorch,  # 0.2.0: other decoders, a stream for the loader, and a larger compiled graph
    3: lambda spec: spec.get("seq_len") is not None,  # 0.3.0: a chunked loss, and a learning rate that ramps up
}
REVISION = str(max(_CHANGES))


def newest_alike(revision: str, spec: Flat) -> str:
    """The newest revision that times this run as the given one did. An unknown revision is like no other."""
    if not revision.isdecimal():
        return revision
    number = int(revision)
    while number + 1 in _CHANGES and not _CHANGES[number + 1](spec):
        number += 1
    return str(number)
