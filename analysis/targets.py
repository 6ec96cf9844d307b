"""What a check or a warning is about. Every command names a device in the same way."""

from dataclasses import dataclass
from typing import Literal, Self

from scalemark.protocol.machine import NodeInventory
from scalemark.protocol.ranks import RankInfo
from scalemark.protocol.result import Result
from scalemark.terminal import some

_DEVICE_NOUNS = {"gpu": "GPU", "cpu": "CPU device"}


@dataclass(frozen=True)
class Target:
    kind: Literal["gpu", "cpu", "node", "link", "fleet"]
    hosts: tuple[str, ...] = ()  # a fleet's are empty if the whole of it is meant
    device: int | None = None  # for a GPU, the index that nvidia-smi shows
    uuid: str | None = None
    cores: str | None = None  # of a CPU device

    @classmethod
    def of_hosts(cls, hosts: tuple[str, ...]) -> Self:
        return cls("node" if len(hosts) == 1 else "fleet", hosts)

    @classmethod
    def of_rank(cls, info: RankInfo, node: NodeInventory | None, visible_index: int) -> Self:
        """From a rank's own report. Only local rank 0 describes its node."""
        if gpu := info["gpu"]:
            return cls("gpu", (info["host"],), _smi_index(gpu["uuid"], node, visible_index), gpu["uuid"])
        return cls("cpu", (info["host"],), visible_index, cores=info.get("cpus"))

    @classmethod
    def of_run(cls, run: Result, rank: int = 0) -> Self:
        """The device of one of a run's ranks, even if the run failed."""
        metrics, system = run.ranks[rank] if run.ranks else {}, run.system
        host = metrics.get("host") or (system.get("hosts") or ["an unknown host"])[0]
        devices = run.spec.get("devices") or range(run.spec["gpus"] // (run.spec.get("nodes") or 1))
        index = devices[rank % len(devices)]
        if run.spec.get("gpu") == "cpu":
            return cls("cpu", (host,), index, cores=metrics.get("cpus"))
        visible = ((system.get("environment") or {}).get("CUDA_VISIBLE_DEVICES") or "").split(",")
        if visible[index:] and visible[index].strip().isdecimal():
            index = int(visible[index])
        uuid = metrics.get("uuid") or next(iter((system.get("uuids") or [])[rank:]), None)
        node = next((node for node in system.get("nodes") or [] if node.get("host") == host), None)
        return cls("gpu", (host,), _smi_index(uuid, node, index), uuid)

    @property
    def host(self) -> str | None:
        return self.hosts[0] if len(self.hosts) == 1 else None

    @property
    def name(self) -> str:
        if self.kind in _DEVICE_NOUNS:
            return f"{_DEVICE_NOUNS[self.kind]} {self.device} on {self.host}"
        if self.kind == "fleet":
            return f"nodes {some(self.hosts)}" if self.hosts else "the fleet"
        return f"{self.kind} {' to '.join(self.hosts)}"

    @property
    def full_name(self) -> str:
        detail = self.uuid or (self.cores and f"cores {self.cores}")
        return f"{self.name} ({detail})" if detail else self.name


FLEET = Target("fleet")


def _smi_index(uuid: str | None, node: NodeInventory | None, otherwise: int) -> int:
    """The inventory lists the cards in nvidia-smi's order, whatever CUDA_VISIBLE_DEVICES says. It has no MIG slices."""
    uuids = [card.get("uuid") for card in (node.get("gpus") if node else None) or []]
    return uuids.index(uuid) if uuid and uuid in uuids else otherwise
