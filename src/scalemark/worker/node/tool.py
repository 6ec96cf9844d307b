"""backend=external has no worker, so the agent picks the tool's GPUs, binds its cores and writes its rank files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from scalemark.errors import ScalemarkError
from scalemark.files import read_json, write_json
from scalemark.protocol.machine import Gpu, RankInfo
from scalemark.protocol.ranks import RankInput
from scalemark.protocol.spec import Spec
from scalemark.system import host, inventory
from scalemark.worker import binding, cuda
from scalemark.worker.loop import Progress
from scalemark.worker.telemetry import Telemetry
from scalemark.worker.workload import Job


class Tool:
    def __init__(self, folder: Path, rank: int, local_rank: int, variables: dict[str, str]) -> None:
        """Sets CUDA_VISIBLE_DEVICES in variables, so that the tool counts the run's GPUs from 0."""
        inputs: RankInput = read_json(folder / "spec.json")
        self._folder, self._rank = folder, rank
        self._spec = spec = Spec.from_flat(inputs["spec"])
        one_process = int(variables["WORLD_SIZE"]) < spec.gpus  # a single process drives all the GPUs
        self._local_ranks = (
            {n: n for n in range(spec.gpus)} if one_process else {rank: local_rank}
        )  # rank -> local rank
        self._gpus: list[Gpu] = []  # by local rank
        if not spec.on_cpu:
            if "CUDA_VISIBLE_DEVICES" in variables:
                os.environ["CUDA_VISIBLE_DEVICES"] = variables["CUDA_VISIBLE_DEVICES"]
            visible, problem = cuda.visible()
            if not visible:
                raise ScalemarkError(f"This node shows no GPU ({problem or 'all are hidden'}). Check its nvidia-smi")
            self._gpus = [visible[Job(spec, rank, n, None, 0).device_index(len(visible))] for n in range(spec.per_node)]
            for number, n in self._local_ranks.items():
                Job(spec, number, n, None, 0, scratch=folder / "scratch").claim_gpu(self._gpus[n]["uuid"])
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(dict.fromkeys(str(gpu["uuid"]) for gpu in self._gpus))
        self._write_info(inputs["images"], inventory.environment(variables))

    @contextlib.contextmanager
    def monitored(self, interval: float) -> Iterator[None]:
        """Samples telemetry for the tool's whole run, since we cannot know its timed window."""
        gpus = self._gpus
        meters = {rank: Telemetry(gpus[n]["uuid"] if gpus else None) for rank, n in self._local_ranks.items()}
        Progress(f"running {self._spec.preset}").publish(self._folder, self._rank, interval)
        with contextlib.ExitStack() as stack:
            for meter in meters.values():
                stack.enter_context(meter)
            yield
        for rank, meter in meters.items():
            write_json(self._folder / f"rank-{rank}.json", {"telemetry": meter.report()})

    def _write_info(self, dataset: str | None, environment: dict[str, str]) -> None:
        spec = self._spec
        node = inventory.node(dataset, with_gpus=not spec.on_cpu)
        if spec.on_cpu and spec.devices:
            binding.bind_cpu_devices([spec.devices[n] for n in self._local_ranks.values()], spec.threads)
        cpus = host.cpu_ranges(host.allowed_cpus())
        for rank, n in self._local_ranks.items():
            gpu = self._gpus[n] if self._gpus else None
            info = RankInfo(rank=rank, host=host.name(), gpu=gpu, software={}, cpus=cpus)
            if n == 0:
                info["node"], info["environment"] = node, environment
            write_json(self._folder / f"rank-{rank}.system.json", info, durable=False)
