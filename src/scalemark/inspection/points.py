"""One planned point, and its variations: on a single device, on some of its nodes, or with other settings."""

import dataclasses
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from scalemark.analysis.targets import smi_index
from scalemark.config.compose import Request, chosen_keys, compose
from scalemark.config.schema import Settings
from scalemark.driver import largest_batch, summary
from scalemark.driver.plan import own_images
from scalemark.driver.plan import points as plan
from scalemark.driver.plan.points import Planned
from scalemark.driver.runner import Runner
from scalemark.errors import BadInput
from scalemark.protocol.result import Attempt, Kind
from scalemark.protocol.spec import Flat
from scalemark.store.records import new_id

_KINDS: dict[str, Kind] = {
    "diagnose": "diagnosis",
    "check": "check",
    "fabric": "fabric",
    "soak": "soak",
    "probe": "probe",
    "accept": "probe",  # its own records are the nodes' health
}
_NO_MODEL: Flat = {"data": "synthetic", "phase": "input", "tuning.compile": "none", "parallel": "ddp"}


def new_runner(request: Request, command: str, remembered: Flat) -> Runner:
    """remembered: what judging needs beside the records' figures. Each record keeps it."""
    return Runner(request, Attempt(id=new_id(), command=command, options=remembered), _KINDS[command])


def with_defaults(overrides: list[str], defaults: Flat, config_dir: Path | None = None) -> list[str]:
    """Adds the defaults for keys that neither the overrides nor the files in config_dir set."""
    chosen = chosen_keys(overrides, config_dir)
    return [*(f"{key}={value}" for key, value in defaults.items() if key not in chosen), *overrides]


@dataclass(frozen=True)
class Base:
    """The user's own run, from which an inspection derives its points."""

    request: Request
    runner: Runner
    point: Planned
    _settings: dict[str, Settings] = field(default_factory=dict, init=False)  # by their changes, which nodes share

    @classmethod
    def of(
        cls,
        command: str,
        overrides: list[str],
        config_dir: Path | None,
        remembered: Flat | None = None,
        *,
        any_backend: bool = False,
        any_node: bool = False,
    ) -> Self:
        """any_node: it tests a network, so it assumes several nodes where it cannot count them."""
        request = compose(overrides, multirun=True, config_dir=config_dir)
        if len(request.points) > 1 or request.first.gpus == "fit":
            raise BadInput(
                f"`scalemark {command}` takes one run's settings, and these are a sweep. Give each key one value."
            )
        if request.first.phase != "train" or request.first.resume:
            raise BadInput(f"`scalemark {command}` always times new training runs. Leave out phase and resume.")
        if request.first.backend.name == "external" or (request.first.backend.name != "pytorch" and not any_backend):
            raise BadInput(f"`scalemark {command}` examines the machine through PyTorch. Leave out backend.")
        runner = new_runner(request, command, remembered or {})
        points = plan.plan(request, default_nodes=2 if any_node else 1)
        if points[0].skip:
            raise BadInput(f"This run would be skipped: {points[0].skip}")
        summary.opening(points)
        (point,) = largest_batch.settle(points, runner.store, lambda _: None, dry_run=request.first.dry_run)
        return cls(request, runner, point)

    @property
    def hosts(self) -> tuple[str, ...]:
        return self.point.machine.allocation.hosts[: self.point.spec.nodes]

    def variant(self, label: str, changes: Flat, hosts: str | tuple[str, ...] = ()) -> Planned:
        """Settings left at auto keep the values that they have in the full run, so that only the changes differ.

        On the given hosts, each has as many ranks as in the full run. They are put in the launcher's order."""
        point, spec, machine = self.point, self.point.spec, self.point.machine
        fixed = {key: getattr(spec, key) for key in ("gpus", "nodes", "batch", "precision", "threads")}
        if hosts:
            chosen = {hosts} if isinstance(hosts, str) else set(hosts)
            hosts = tuple(host for host in machine.allocation.hosts if host in chosen)
            fixed |= {"gpus": spec.per_node * len(hosts), "nodes": len(hosts)}
            cards = [card.copy() for card in machine.gpus]
            if hosts[0] != self.hosts[0]:  # only the first host was probed
                for card in cards:
                    card["uuid"] = None
                _, colon, port = point.settings.launcher.address.partition(":")
                fixed["launcher.address"] = f"auto{colon}{port}"  # the user's address is the first host's
            subset = dataclasses.replace(machine.allocation, hosts=hosts)
            machine = dataclasses.replace(machine, gpus=cards, allocation=subset)
        changes = {**fixed, "global_batch": None, **changes}
        if (key := repr(changes)) not in self._settings:
            self._settings[key] = point.settings.changed(changes)
        settings = self._settings[key]
        location, profiles = own_images.locate(settings), self.request.profiles
        planned = plan.resolve(label, settings, int(settings.gpus), location, machine, profiles, spec.per_node)
        reserve = point.decoder_reserve if planned.spec.data.name == "dali" else 0
        return dataclasses.replace(planned, memory_limit=point.memory_limit, decoder_reserve=reserve)

    def without_model(self, label: str, changes: Flat | None = None, hosts: str | tuple[str, ...] = ()) -> Planned:
        """A variant for a microbenchmark. As a training run it would be skipped, since it has nothing to time."""
        return dataclasses.replace(self.variant(label, _NO_MODEL | (changes or {}), hosts), skip=None)

    def remember(self, options: Flat) -> None:
        """Adds to what each record keeps for judging."""
        assert self.runner.attempt is not None
        self.runner.attempt["options"].update(options)

    def alone(self, changes: Flat) -> list[Planned]:
        """Each device by itself, in the order of the ranks."""
        spec = self.point.spec
        return [
            self.variant(f"{device_name(self.point, i)} on {host} alone", {**changes, "gpus": 1, "devices": [i]}, host)
            for host in self.hosts
            for i in spec.devices or range(spec.per_node)
        ]


def device_name(point: Planned, visible_index: int) -> str:
    """With the index that nvidia-smi shows on the node that was probed."""
    machine = point.machine
    if point.spec.on_cpu:
        return f"CPU device {visible_index}"
    uuid = machine.gpus[visible_index]["uuid"] if machine.gpus[visible_index:] else None
    return f"GPU {smi_index(uuid, machine.indices, visible_index, os.environ if machine.allocation.local else None)}"
