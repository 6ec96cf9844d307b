"""Asks every node a quick question in one launch, which a dead or faulty node does not stop."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from scalemark.driver.launch import failures, together, watch
from scalemark.driver.launch.command import Launch
from scalemark.files import write_json

_LEAST_SECONDS = 10  # a node looks for the store for 5


def ask(launch: Launch, hosts: Sequence[str], folder: Path, files: Mapping[str, object] = {}) -> list[watch.Watch]:
    """One agent on each host does launch.action. Each launch has a folder in `folder`, with these JSON files.

    One dead node can stop a launcher from starting the rest, so silent hosts are asked again, each alone."""
    first = _ask(launch, tuple(hosts), folder / "all", files)
    if not launch.allocation.shared:  # each has its own connection
        return [first]
    answered = _answered(first)
    again = [host for host in hosts if host not in answered and len(hosts) > 1]
    jobs = [functools.partial(_ask, launch, (host,), folder / str(n), files) for n, host in enumerate(again)]
    return [first, *together.at_once(jobs)]


def limit(launch: Launch) -> float:
    """The seconds that a node has to answer."""
    launcher = launch.settings.launcher
    return max(_LEAST_SECONDS, min(launcher.patience, launcher.join_timeout))


def finished(watched: watch.Watch) -> list[int]:
    """The ranks that ended by themselves."""
    return [rank for rank, end in watched.exits.items() if not end["stopped"] or end["status"] == 0 or "problem" in end]


def _answered(watched: watch.Watch) -> set[str]:
    without_agent = [host for hosts in failures.before_the_agent(watched).values() for host in hosts]
    return {*without_agent, *watched.hosts_of(finished(watched))}


def _ask(launch: Launch, hosts: tuple[str, ...], folder: Path, files: Mapping[str, object]) -> watch.Watch:
    seconds = limit(launch)
    launch = dataclasses.replace(
        launch,
        settings=launch.settings.changed({"timeout": seconds, "launcher.join_timeout": seconds}),
        allocation=dataclasses.replace(launch.allocation, hosts=hosts),
        ranks=len(hosts),
        nodes=len(hosts),
    )
    folder.mkdir()
    for name, content in files.items():
        write_json(folder / name, content)
    return watch.start(launch, folder)
