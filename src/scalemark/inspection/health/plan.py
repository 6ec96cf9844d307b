"""A fleet's health: one quick launch with no framework, and a record for each node."""

import dataclasses

from scalemark import terminal
from scalemark.driver import interrupts
from scalemark.driver.launch import failures, survey
from scalemark.driver.launch.command import Launch
from scalemark.driver.launch.watch import Watch
from scalemark.driver.plan.duration import Duration
from scalemark.files import read_json_or_none
from scalemark.inspection.health import records
from scalemark.inspection.health.hosts import PROBE
from scalemark.inspection.plans import Plan, PlanRow
from scalemark.inspection.points import Base
from scalemark.protocol.machine import SNAPSHOT, Snapshot
from scalemark.protocol.result import ProbeRecord, Result, now

_SECONDS = 5


class HealthPlan(Plan):
    def __init__(self, base: Base) -> None:
        self._base, self._hosts = base, tuple(base.hosts)
        self.request, self.runner = base.request, base.runner

    def rows(self) -> list[PlanRow]:
        return [PlanRow("health", self._base.point, "read each node", 1, len(self._hosts))]

    def duration(self) -> Duration:
        return Duration(_SECONDS, [f"reading the nodes' health takes {_SECONDS} s"])

    def run(self) -> None:
        point, store, started = self._base.point, self.runner.store, now()
        terminal.say(f"Health of {terminal.count(len(self._hosts), 'node')}")
        launch = Launch("health", point.settings, point.machine.allocation, gpus=not point.spec.on_cpu)
        with store.workspace() as folder:
            watches = survey.ask(launch, self._hosts, folder)
            interrupts.check()
            found = {host: snapshot for watch in watches for host, snapshot in _snapshots(watch).items()}
            latest = {host: watch for watch in watches for host in watch.launch.hosts}
            for host in self._hosts:
                blank = self._blank(host, started)
                if host in found:
                    store.add(records.record(blank, host, self._chosen_cards(found[host])))
                else:
                    store.add(_unread(blank, latest[host], others_answered=bool(found)))

    def _blank(self, host: str, started: str) -> Result:
        blank = self.runner.blank(self._base.point)
        spec = {key: blank.spec[key] for key in ("gpu", "launcher", "runtime")} | {"nodes": 1}
        blank = dataclasses.replace(blank, kind="probe", spec=spec, dataset=None, findings=[], system={"hosts": [host]})
        return dataclasses.replace(blank, point=f"health of {host}", started=started, ended=blank.started)

    def _chosen_cards(self, snapshot: Snapshot) -> Snapshot:
        """Drops the cards that the user's gpus or devices left out."""
        spec, attempt = self._base.point.spec, self.runner.attempt
        if not (attempt and attempt["options"].get("given", {}).get("chose_cards")):
            return snapshot
        chosen = spec.devices or range(spec.per_node)
        return {**snapshot, "cards": [card for place, card in enumerate(snapshot["cards"]) if place in chosen]}


def _snapshots(watch: Watch) -> dict[str, Snapshot]:
    read = {host: read_json_or_none(watch.folder / SNAPSHOT.format(rank)) for rank, host in enumerate(watch.hosts)}
    return {host: snapshot for host, snapshot in read.items() if snapshot}


def _unread(blank: Result, watch: Watch, *, others_answered: bool) -> Result:
    """If no node answers, the launcher is a likelier cause than they are."""
    failure = failures.explain(watch)
    silent = list(failures.silent_hosts(watch, failure)) if others_answered else []
    reason = f"{failure.cause}. {failure.advice}".rstrip()
    return dataclasses.replace(
        blank, status=failure.status, reason=reason, probe=ProbeRecord(name=PROBE, silent=silent)
    )
