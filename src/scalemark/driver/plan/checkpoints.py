"""Checks the free space for phase=checkpoint, and makes its temporary folder in checkpoint.dir."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from scalemark.errors import BadInput, ScalemarkError
from scalemark.protocol.machine import ModelCost
from scalemark.protocol.spec import Spec
from scalemark.store.borrowed import borrow

_SPARE = 1.05  # for buffers, and the files' own headers


def obstacle(spec: Spec, cost: ModelCost, host_memory: int | None = None) -> str | None:
    """Why the checkpoint would not fit, or None. Raises BadInput if the folder is not writable."""
    assert spec.checkpoint_dir
    folder = Path(spec.checkpoint_dir)
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise BadInput(f"checkpoint.dir={folder} is not a folder that you can write to. Make it, or choose another.")
    copies = 3 if spec.is_language_model else 2  # the weights, and AdamW's two moments or SGD's one
    size, free = _SPARE * 4 * copies * cost["parameters"], shutil.disk_usage(folder).free
    if size > free:
        return (
            f"a checkpoint of {spec.model} takes about {size / 1e9:,.3g} GB, and {folder} has {free / 1e9:,.3g} GB "
            "free. Free some space, or use a smaller model."
        )
    if host_memory and (staged := size * spec.per_node / spec.shards) > host_memory:
        return (
            f"an asynchronous save copies each rank's state to the host: about {staged / 1e9:,.0f} GB a node, where "
            f"{host_memory / 1e9:,.0f} GB is free. Use parallel=fsdp, more nodes or a smaller model."
        )
    return None


@contextlib.contextmanager
def temporary_folder(spec: Spec, cost: ModelCost, run_folder: Path) -> Iterator[Path | None]:
    """Yields a folder for phase=checkpoint, and otherwise None.

    If the driver is killed, the agents remove it. If they are too, the next command does."""
    if spec.checkpoint_dir is None:
        yield None
        return
    if reason := obstacle(spec, cost):  # again, since a sweep is planned long before its last run
        raise ScalemarkError(reason[0].upper() + reason[1:])
    prefix = "scalemark-checkpoint-"
    with tempfile.TemporaryDirectory(prefix=prefix, dir=spec.checkpoint_dir, ignore_cleanup_errors=True) as name:
        borrow(run_folder, Path(name))
        yield Path(name)
