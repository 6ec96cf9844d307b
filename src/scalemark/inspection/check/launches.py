"""Runs a check's parts in as few launches as it can: a joint one for the whole fleet, and more only after a fault."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Hashable

from scalemark import terminal
from scalemark.driver import joint
from scalemark.driver.joint import Part
from scalemark.driver.launch import together
from scalemark.driver.plan.duration import launch_seconds
from scalemark.driver.plan.points import Planned
from scalemark.driver.run import Ended, Show
from scalemark.inspection import collectives
from scalemark.inspection.check.stages import Stages, can_crowd
from scalemark.inspection.points import Base
from scalemark.protocol.result import Result, now, timestamp
from scalemark.store.records import Store

Window = list[Part]
Record = Callable[[Part, Ended | None], Result]  # stores a part's record. Given None, it launches the part first.

_IMPORTS = 0.5  # of a launch's start-up. Only a launch's first window pays it.


class Alone(Part):
    """One GPU's run, while the rest of its node is idle."""


class Launches:
    def __init__(self, points: list[Planned], store: Store, at_once: int | None) -> None:
        self.stages, self._store = Stages.of(points, store, at_once), store
        self._by_node = False  # once a launch of several nodes has failed as a whole

    def crowds(self, parts: list[Part]) -> list[list[Part]]:
        """A node's GPUs that train on the same work are one crowd. Any other part is a crowd of one."""
        crowds = defaultdict[Hashable, list[Part]](list)
        for part in parts:
            joins = not isinstance(part, Alone) and part.kind and not part.request and can_crowd(part.point)
            key = (part.hosts, dataclasses.replace(part.point.spec, devices=None)) if joins else part
            if any(other.devices == part.devices for other in crowds.get(key, [])):  # two rows of one workload
                key = part
            crowds[key].append(part)
        return list(crowds.values())

    def windows(self, parts: list[Part]) -> list[Window]:
        return [window for launch in self.in_turn(parts) for window in launch]

    def in_turn(self, parts: list[Part]) -> list[list[Window]]:
        """The launches that follow one another if nothing fails. Parts that cannot be joint have one window in each."""
        by_kind = defaultdict(list)
        for part in parts:
            by_kind[part.kind].append(part)
        launches = []
        for kind, own in by_kind.items():
            windows = self._split(self.crowds(own), joint=bool(kind))
            flat = [[part for each in window for part in each] for window in windows]
            launches += [flat] if kind else [[window] for window in flat]
        return launches

    def seconds_saved(self, parts: list[Part]) -> float:
        """The time that joint launches save, against a launch for each window."""
        later = (window for launch in self.in_turn(parts) for window in launch[1:])
        return sum(_IMPORTS * launch_seconds(window[0].point.spec.on_cpu) for window in later)

    def start_seconds(self, parts: list[Part]) -> float:
        """The start-up time of all their windows. Microbenchmarks take little more."""
        apart = sum(launch_seconds(window[0].point.spec.on_cpu) for window in self.windows(parts))
        return apart - self.seconds_saved(parts)

    def run(self, parts: list[Part], title: str, record: Record) -> dict[Part, Result]:
        """Every part gets one record. One that another's failure cut short runs again."""
        records: dict[Part, Result] = {}

        def keep(part: Part, ran: Ended | None) -> None:
            records[part] = record(part, ran)

        def left(own: list[Part]) -> list[Part]:
            return [part for part in own if part not in records]

        def finish(own: list[Part], show: Show = lambda _: None) -> None:
            """These parts have the same hosts, so each launch finishes or fails at least one of them."""
            while own := left(own):
                joint.start(self.windows(own), self._store, keep, show)

        for launch in self.in_turn(parts):
            own = [part for window in launch for part in window]
            nodes = terminal.count(len({host for part in own for host in part.hosts}), "node")
            what = f"{terminal.count(len(own), 'run')} on {nodes}" if own[1:] else own[0].point.label
            # The workspace stops a finishing launch from removing folders that the others share.
            with terminal.live(f"{title} {what}") as show, self._store.workspace():
                if not own[0].kind:
                    together.at_once([functools.partial(keep, part, None) for part in own])
                    continue
                failure = None if self._by_node else joint.start(launch, self._store, keep, show)
                self._by_node |= failure is not None
                if left(own):
                    show("node by node, after a failure")
                by_node = defaultdict(list)
                for part in left(own):
                    by_node[part if part.hosts[1:] else part.hosts].append(part)
                for stage in self._split(list(by_node.values()), joint=False):
                    together.at_once([functools.partial(finish, each) for each in stage])
            if failure and any(part.hosts != own[0].hosts for part in own):
                terminal.say(f"    That launch failed as a whole, so nodes are now launched apart. {failure.cause}.")
        return {part: records[part] for part in parts}

    def _split(self, groups: list[list[Part]], *, joint: bool) -> list[list[list[Part]]]:
        """Each group has its place in the stages by its first part."""
        by_point = {id(group[0].point): group for group in groups}
        stages = self.stages.split([group[0].point for group in groups], joint=joint)
        return [[by_point[id(point)] for point in stage] for stage in stages]


def microbenchmark(base: Base, part: Part, ran: Ended | None) -> tuple[collectives.Launched, str]:
    """Its outcome, and when it started."""
    assert part.request
    if ran:
        return collectives.outcome(part.point, part.request, ran.watch), timestamp(ran.began)
    started = now()
    return collectives.launch(base, part.point, part.request), started
