"""Which of a check's runs may share a stage, that is, run at the same time without disturbing each other."""

import itertools
import socket
from collections import defaultdict
from dataclasses import dataclass
from typing import Self

from scalemark.driver.launch import hosts, preflight, together
from scalemark.driver.plan.points import Planned
from scalemark.driver.run import check_set_up
from scalemark.inspection.points import device_name
from scalemark.protocol.order import BOOT_ID
from scalemark.store.records import Store
from scalemark.system.host import read
from scalemark.terminal import some

_QUIET_LAUNCHES = 32  # watching more than this many takes enough of the driver's CPU to slow a rank beside it


@dataclass(frozen=True)
class Stages:
    machines: dict[str, str]  # by host. Runs on any other host get a stage each.
    most: int | None = 1  # nodes in a stage
    driver: str | None = None  # the machine that this process is on
    note: str | None = None  # why there are more stages than a fleet needs

    @classmethod
    def of(cls, points: list[Planned], store: Store, most: int | None) -> Self:
        by_host = {_host(point): point for point in points if point.spec.nodes == 1 and not point.skip}
        if len(by_host) < 2 or most == 1:
            return cls({})
        if any(point.dataset for point in points):
            note = "Nodes run one at a time, since they read the same storage. Use data=synthetic to run them at once."
            return cls({}, note=note)
        if points[0].machine.assumed:  # a batch job's driver is on its first node
            return cls({host: host for host in by_host}, most, next(iter(by_host)))
        if not any(preflight.boot_ids(list(by_host)).values()):
            used = {host: None for point in points for host in point.machine.allocation.hosts[: point.spec.nodes]}
            check_set_up(points, list(used), store)
        return cls.from_boot_ids(preflight.boot_ids(list(by_host)), most)

    @classmethod
    def from_boot_ids(cls, ids: dict[str, str | None], most: int | None) -> Self:
        answers = [boot for boot in ids.values() if boot]
        # Where the others are separate machines, a silent node is probably a dead one. Waiting for it alone is slow.
        separate = len(set(answers)) == len(answers) > 1
        machines = {host: boot or host for host, boot in ids.items() if boot or separate}
        here = (machine for host, machine in machines.items() if hosts.same(host, socket.gethostname()))
        driver = next(here, None) or (read(BOOT_ID))
        note = None
        if shared := [host for host, boot in ids.items() if boot and answers.count(boot) > 1]:
            note = f"{some(shared)} share a machine with another node, so they take turns."
        elif not separate:
            note = "Nodes run one at a time, since too few answered to show that they are separate machines."
        return cls(machines, most, driver, note)

    def split(self, points: list[Planned], *, joint: bool = False) -> list[list[Planned]]:
        """Every point once, the smallest first. A stage has at most one run on any machine.

        joint: the stages are windows of one launch, so the driver has no more to start or watch in a large one."""
        if not self.machines:
            return [[point] for point in points]
        queues: dict[int, dict[str | None, list[Planned]]] = defaultdict(lambda: defaultdict(list))
        for point in points:
            machine = self.machines.get(_host(point)) if point.spec.nodes == 1 else None
            queues[point.spec.gpus][machine].append(point)
        stages, most = [], self.most or (len(points) if joint else together.MOST_AT_ONCE)
        for _, by_machine in sorted(queues.items()):
            alone = by_machine.pop(None, [])
            if self.driver and not joint and min(len(by_machine), most) > _QUIET_LAUNCHES:
                alone += by_machine.pop(self.driver, [])
            for row in itertools.zip_longest(*by_machine.values()):
                stage = list(filter(None, row))
                stages += [stage[start : start + most] for start in range(0, len(stage), most)]
            stages += [[point] for point in alone]
        return stages


def can_crowd(point: Planned) -> bool:
    """Whether it may run beside its node's other devices. CPU ranks would share caches, and loaders the storage."""
    spec = point.spec
    return spec.gpus == 1 and not spec.on_cpu and not point.dataset and spec.backend == "pytorch"


def title(stage: list[Planned]) -> str:
    """Such as `each GPU, on 256 nodes at once`."""
    if len(stage) == 1:
        return stage[0].label
    spec, devices = stage[0].spec, {point.spec.devices for point in stage}
    if spec.gpus > 1:
        whole = spec.on_cpu or spec.gpus >= stage[0].machine.cards
        return f"{'' if whole else f'{spec.gpus} GPUs of '}each node alone, {len(stage):,} at once"
    if (nodes := len(set(map(_host, stage)))) < len(stage):
        return f"each GPU, on {nodes:,} nodes at once" if nodes > 1 else f"each GPU of {_host(stage[0])} at once"
    probed = next((point for point in stage if any(gpu["uuid"] for gpu in point.machine.gpus)), stage[0])
    device = device_name(probed, spec.devices[0]) if spec.devices and len(devices) == 1 else "one device"
    return f"{device} alone, on {len(stage):,} nodes at once"


def _host(point: Planned) -> str:
    return point.machine.allocation.hosts[0]
