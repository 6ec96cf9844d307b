"""Which of a check's runs may share a stage, that is, run at the same time without disturbing each other."""

import functools
import itertools
import socket
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from scalemark.driver.launch import hosts, together, watch
from scalemark.driver.launch.command import Launch
from scalemark.driver.plan.points import Planned
from scalemark.inspection.points import device_name
from scalemark.store.records import Store
from scalemark.terminal import some

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")  # the same in every container and namespace of a machine
_QUIET_LAUNCHES = 32  # watching more than this many takes enough of the driver's CPU to slow a rank beside it


@dataclass(frozen=True)
class Stages:
    machines: dict[str, str]  # by host. Runs on any other host get a stage each.
    most: int = 1  # runs in a stage
    driver: str | None = None  # the machine that this process is on
    note: str | None = None  # why there are more stages than a fleet needs

    @classmethod
    def of(cls, points: list[Planned], store: Store, most: int) -> Self:
        by_host = {_host(point): point for point in points if point.spec.nodes == 1 and not point.skip}
        if len(by_host) < 2 or most == 1:
            return cls({})
        if any(point.dataset for point in points):
            note = "Nodes run one at a time, since they read the same storage. Use data=synthetic to run them at once."
            return cls({}, note=note)
        if points[0].machine.assumed:  # a batch job's driver is on its first node
            return cls({host: host for host in by_host}, most, next(iter(by_host)))
        with store.workspace() as folder:
            jobs = [functools.partial(_boot_id, point, folder / str(n)) for n, point in enumerate(by_host.values())]
            ids = dict(zip(by_host, together.at_once(jobs), strict=True))
        return cls.from_boot_ids(ids, most)

    @classmethod
    def from_boot_ids(cls, ids: dict[str, str | None], most: int) -> Self:
        answers = [boot for boot in ids.values() if boot]
        # Where the others are separate machines, a silent node is probably a dead one. Waiting for it alone is slow.
        separate = len(set(answers)) == len(answers) > 1
        machines = {host: boot or host for host, boot in ids.items() if boot or separate}
        here = (machine for host, machine in machines.items() if hosts.same(host, socket.gethostname()))
        driver = next(here, None) or (_BOOT_ID.read_text().strip() if _BOOT_ID.exists() else None)
        note = None
        if shared := [host for host, boot in ids.items() if boot and answers.count(boot) > 1]:
            note = f"{some(shared)} share a machine with another node, so they take turns."
        elif not separate:
            note = "Nodes run one at a time, since too few answered to show that they are separate machines."
        return cls(machines, most, driver, note)

    def split(self, points: list[Planned]) -> list[list[Planned]]:
        """Every point once, the smallest first. A stage has at most one run on any machine."""
        if not self.machines:
            return [[point] for point in points]
        queues: dict[int, dict[str | None, list[Planned]]] = defaultdict(lambda: defaultdict(list))
        for point in points:
            machine = self.machines.get(_host(point)) if point.spec.nodes == 1 else None
            queues[point.spec.gpus][machine].append(point)
        stages = []
        for _, by_machine in sorted(queues.items()):
            alone = by_machine.pop(None, [])
            if self.driver and min(len(by_machine), self.most) > _QUIET_LAUNCHES:
                alone += by_machine.pop(self.driver, [])
            for row in itertools.zip_longest(*by_machine.values()):
                stage = list(filter(None, row))
                stages += [stage[start : start + self.most] for start in range(0, len(stage), self.most)]
            stages += [[point] for point in alone]
        return stages


def title(stage: list[Planned]) -> str:
    """Such as `GPU 3 alone, on 256 nodes at once`."""
    if len(stage) == 1:
        return stage[0].label
    spec, devices = stage[0].spec, {point.spec.devices for point in stage}
    if spec.gpus > 1:
        whole = spec.on_cpu or spec.gpus >= stage[0].machine.cards
        return f"{'' if whole else f'{spec.gpus} GPUs of '}each node alone, {len(stage):,} at once"
    probed = next((point for point in stage if any(gpu["uuid"] for gpu in point.machine.gpus)), stage[0])
    device = device_name(probed, spec.devices[0]) if spec.devices and len(devices) == 1 else "one device"
    return f"{device} alone, on {len(stage):,} nodes at once"


def _host(point: Planned) -> str:
    return point.machine.allocation.hosts[0]


def _boot_id(point: Planned, folder: Path) -> str | None:
    """Asks the point's node, outside any container. None if it does not answer."""
    ask = ["sh", "-c", f"cat {_BOOT_ID} >boot_id"]  # in place of Python, so that no framework is imported
    runtime = {"runtime.command": ask, "runtime.remove": [], "runtime.image": None, "runtime.python": None}
    settings = point.settings.changed({**runtime, "timeout": point.settings.launcher.join_timeout})
    folder.mkdir()
    watch.start(Launch("probe", settings, point.machine.allocation, gpus=False), folder)
    try:
        return (folder / "boot_id").read_text().strip() or None
    except OSError:
        return None
