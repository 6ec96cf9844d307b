"""Settings that may recover the loss that a diagnosis found, each with a command that applies it."""

import contextlib
import shlex
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from scalemark.analysis.identity import describes_workload
from scalemark.config.keys import as_typed
from scalemark.datasets.tools import images
from scalemark.datasets.tools.resize import shrunk
from scalemark.driver.plan.points import Planned
from scalemark.files import cache_folder
from scalemark.inspection.diagnose.judge import Conclusion
from scalemark.inspection.points import Base
from scalemark.protocol.diagnosis import Rung
from scalemark.protocol.listing import Shard
from scalemark.protocol.spec import Flat

_SAMPLE = 512  # images to resize
_MAX_WORKERS = 64


@dataclass(frozen=True)
class Remedy:
    name: str
    against: Rung
    command: str
    changes: Callable[[], AbstractContextManager[Flat]]  # settings, which are valid inside the context


@dataclass(frozen=True)
class Command:
    """The user's own run."""

    overrides: list[str]
    config_dir: Path | None

    def with_(self, changes: Flat) -> str:
        kept = [word for word in self.overrides if word.partition("=")[0] not in changes]
        added = [f"{key}={as_typed(value)}" for key, value in changes.items()]
        return self._line("run", [*kept, *added])

    def fabric(self) -> str:
        """Tests the network of the same nodes."""
        kept = [word for word in self.overrides if not describes_workload(word)]
        return self._line("fabric", kept)

    def _line(self, name: str, overrides: list[str]) -> str:
        options = ["--config-dir", str(self.config_dir)] if self.config_dir else []
        return shlex.join(["scalemark", name, *options, *overrides])


def candidates(verdict: Conclusion, base: Base, rungs: dict[Rung, Planned], command: Command) -> Iterator[Remedy]:
    spec, machine = base.point.spec, base.point.machine

    def setting(name: str, against: Rung, changes: Flat) -> Remedy:
        return Remedy(name, against, command.with_(changes), lambda: contextlib.nullcontext(changes))

    workers, cores = spec.data.workers or 0, min(machine.usable_cores // spec.per_node, _MAX_WORKERS)
    if verdict == "decode":
        if spec.data.name != "dali" and machine.software["dali"]:
            yield setting("DALI", "warm", {"data": "dali", **({} if workers else {"data.workers": 1})})
        side = round(spec.image_size * 8 / 7)  # 256 for 224
        # The sample is resized here, which takes the dataset's files.
        if base.point.location and machine.allocation.shared and (base.point.dataset or {})["mean_bytes"] > side**2:
            root = str(spec.data.root)
            small = f"{root}-{side}"
            resize = shlex.join(["scalemark", "data", "resize", root, small, "--size", str(side)])
            line = f"{resize} && {command.with_({'data.root': small})}"
            yield Remedy(f"images resized to {side} pixels", "warm", line, lambda: _resized(base.point, side))
        if workers < cores:
            yield setting(f"{cores} workers", "warm", {"data.workers": cores})
    if verdict == "storage" and spec.data.name == "imagenet" and workers < _MAX_WORKERS:
        more = min(_MAX_WORKERS, max(4, 2 * workers))  # they wait on I/O, so they may outnumber the cores
        yield setting(f"{more} workers", "cold" if "cold" in rungs else "warm", {"data.workers": more})
    if verdict == "interconnect" and "exchange" in rungs and spec.parallel == "fsdp" and spec.nodes > 1:
        yield setting("sharding within each node", "exchange", {"parallel": "hsdp"})
    if verdict == "interconnect" and "exchange" in rungs and spec.tuning.compress == "none" and not spec.sharded:
        yield setting("fp16 gradients (changes the numerics)", "exchange", {"tuning.compress": "fp16"})
    if verdict == "host-copy" and not spec.tuning.overlap_copies:
        yield setting("overlapped copies", "copy", {"tuning.overlap_copies": True})


@contextlib.contextmanager
def _resized(point: Planned, side: int) -> Iterator[Flat]:
    """Writes a resized sample of the dataset to the cache folder, which every node can see."""
    dataset = point.images()
    assert dataset is not None
    shard = Shard.of(dataset.listing, 0, 1, point.spec.seed)
    with tempfile.TemporaryDirectory(prefix="resized-", dir=cache_folder()) as name:

        def copy(index: int) -> None:
            with contextlib.suppress(OSError, ValueError, images.Unreadable):
                data, label = shard.read(index)
                (folder := Path(name) / f"{label:04}").mkdir(exist_ok=True)
                (folder / f"{index}.JPEG").write_bytes(shrunk(data, shard.name(index), side))

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(copy, range(min(len(shard), max(_SAMPLE, point.spec.gpus)))))
        yield {"data.root": name, "data.split": "auto"}
