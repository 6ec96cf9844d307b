"""Checks the free space for phase=checkpoint, and makes its temporary folder in checkpoint.dir."""

import contextlib
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from scalemark.config import node_paths
from scalemark.config.schema import Settings
from scalemark.driver.launch import node_files
from scalemark.driver.plan.probe import Machine
from scalemark.errors import BadInput, ScalemarkError
from scalemark.files import free_bytes
from scalemark.protocol.machine import ModelCost
from scalemark.protocol.node_files import UNWRITABLE
from scalemark.protocol.spec import Spec
from scalemark.store.borrowed import borrow
from scalemark.terminal import some

_SPARE = 1.05  # for buffers, and the files' own headers


def obstacle(settings: Settings, spec: Spec, cost: ModelCost, machine: Machine) -> str | None:
    """Why the checkpoint would not fit, or None. Raises BadInput if the folder is not writable."""
    assert spec.checkpoint_dir
    if node_files.out_of_reach(settings):
        return None
    if node_paths.shared(settings):
        return _lack_of_room(spec, cost, _free_here(spec.checkpoint_dir), machine.memory)
    hosts = machine.allocation.hosts[: spec.nodes]
    free, apart = node_files.checkpoint_room(settings, spec.checkpoint_dir, hosts)
    if apart:
        return (
            f"{spec.checkpoint_dir} on {hosts[0]} is not the same folder on {some(apart)}, and ranks restore each "
            "other's files. Give a checkpoint.dir that the nodes share, or use one node."
        )
    return _lack_of_room(spec, cost, free, machine.memory)


def _free_here(folder: str) -> int:
    if (free := free_bytes(Path(folder))) is None:
        raise BadInput(UNWRITABLE.format(folder))
    return free


def _lack_of_room(spec: Spec, cost: ModelCost, free: int, host_memory: int | None = None) -> str | None:
    copies = 3 if spec.is_language_model else 2  # the weights, and AdamW's two moments or SGD's one
    size, folder = _SPARE * 4 * copies * cost["parameters"], spec.checkpoint_dir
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
def temporary_folder(settings: Settings, spec: Spec, cost: ModelCost, run_folder: Path) -> Iterator[Path | None]:
    """Yields a folder for phase=checkpoint, and otherwise None.

    If the driver is killed, the agents remove it. If they are too, the next command does."""
    if spec.checkpoint_dir is None:
        yield None
        return
    prefix = "scalemark-checkpoint-"
    if not node_paths.shared(settings):  # the agents make it too
        yield node_paths.in_launch(settings, spec.checkpoint_dir) / f"{prefix}{uuid.uuid4().hex}"
        return
    # Again, since a sweep is planned long before its last run.
    if reason := _lack_of_room(spec, cost, _free_here(spec.checkpoint_dir)):
        raise ScalemarkError(reason[0].upper() + reason[1:])
    with tempfile.TemporaryDirectory(prefix=prefix, dir=spec.checkpoint_dir, ignore_cleanup_errors=True) as name:
        borrow(run_folder, Path(name))
        yield Path(name)
