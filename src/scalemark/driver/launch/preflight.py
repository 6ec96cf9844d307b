"""Finds what is wrong with the set-up on every node at once, before a missing file can pass for a hardware fault."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from scalemark.driver import lifetime
from scalemark.driver.launch import answers, failures, survey, watch
from scalemark.driver.launch.command import Launch
from scalemark.errors import BadInput, one_line
from scalemark.protocol.ranks import RankExit
from scalemark.protocol.spec import Flat
from scalemark.store.records import Store
from scalemark.system.host import read
from scalemark.terminal import count

Problems = dict[str, list[str]]  # by host. A host that did not answer is left out.

_PACKAGES = {"pytorch": ["torch", "torchvision"], "tensorrt": ["onnxruntime"], "external": []}  # else its own name


@lifetime.cache
def _latest() -> dict[str, RankExit | None]:
    """Each host's answer."""
    return {}


def require(launch: Launch, store: Store) -> None:
    """Raises unless every node of the allocation that answers has what this launch needs.

    A scheduler's or MPI's node that does not answer may be dead, which is for the inspection to find."""
    if launch.allocation.local:
        return
    backend, found, gpus = launch.settings.backend.name, Problems(), launch.gpus
    # With no GPUs, since a container that cannot open one may have found a hardware fault.
    launch = dataclasses.replace(launch, action="preflight", gpus=False)
    paths: dict[str, set[str]] = answers.to(launch)  # that each host has been asked for
    hosts = [host for host in launch.allocation.hosts if host not in paths or launch.mounts.keys() - paths[host]]
    if not hosts:
        return
    files = {
        "packages.json": _PACKAGES.get(backend, [backend]),
        "import_seconds.json": 0 if paths.keys() >= set(hosts) else survey.limit(launch) / 3,
        "needs_gpu.json": gpus and backend == "pytorch" and not launch.allocation.shared,  # each has its own torch
    }
    with store.workspace() as folder:
        for watched in _ask(launch, hosts, folder, files):
            found |= {host: problems for host, problems in problems_in(watched).items() if host in hosts}
        for host, problems in (twice := _named_twice(launch)).items():
            found[host] = [*found.get(host, []), *problems]
        reached = [host for host in watched.hosts_of(sorted(watched.exits)) if host not in twice]
        if not launch.allocation.shared and len(reached) > 1:
            (folder / "reach").mkdir()
            (watched,) = survey.ask(dataclasses.replace(launch, action="reach", gpus=gpus), reached, folder / "reach")
            for host, problems in problems_in(watched).items():
                found[host] = [*found.get(host, []), *problems]
    if any(found.values()):
        raise BadInput(report(found, len(launch.allocation.hosts)))
    paths |= {host: {*paths.get(host, ()), *launch.mounts} for host in hosts}


def require_distinct(launch: Launch, store: Store) -> None:
    """Raises if two of the allocation's hosts are one machine. It is for commands that need no whole preflight."""
    hosts = launch.allocation.hosts
    if _latest().keys() >= set(hosts):
        return
    bare: Flat = {"runtime.command": ["{python}"], "runtime.remove": [], "runtime.image": None, "runtime.python": None}
    launch = dataclasses.replace(launch, settings=launch.settings.changed(bare))  # the agent answers, so no container
    with store.workspace() as folder:
        _ask(launch, hosts, folder, {"packages.json": [], "import_seconds.json": 0, "needs_gpu.json": False})
    if found := _named_twice(launch):
        raise BadInput(report(found, len(hosts)))


def _ask(launch: Launch, hosts: Sequence[str], folder: Path, files: Mapping[str, object]) -> list[watch.Watch]:
    launches = survey.ask(launch, hosts, folder, files)
    _latest().update(dict.fromkeys(hosts))
    for watched in launches:
        names = watched.hosts
        if len(set(names)) < len(names):  # two agents gave one hostname
            names = watched.launch.slots
        _latest().update({names[rank]: end for rank, end in watched.exits.items()})
    return launches


def _named_twice(launch: Launch) -> Problems:
    """Ranks that are told to meet over loopback are on one machine on purpose, but may still not share a GPU."""
    launcher, first, found = launch.settings.launcher, dict[str, str](), Problems()
    on_purpose = launcher.interface == "lo" or launcher.address.startswith("127.")
    for host in launch.allocation.hosts:
        if end := _latest().get(host):
            for mark in filter(None, [*end.get("uuids", []), None if on_purpose else end.get("identity")]):
                if first.setdefault(mark, host) != host:
                    found[host] = [f"It is the same machine as {first[mark]}. List each node once."]
    return found


def boot_ids(hosts: Sequence[str]) -> dict[str, str | None]:
    """Each host's kernel boot id, or None if it missed its last preflight. Equal ids mean one physical machine."""
    return {host: end.get("boot_id") if (end := _latest().get(host)) else None for host in hosts}


def problems_in(watched: watch.Watch) -> Problems:
    found: Problems = defaultdict(list)
    for problem, names in failures.before_the_agent(watched).items():
        for host in names:
            found[host].append(problem)
    by_rank = watched.hosts
    for rank in survey.finished(watched):
        end, problems = watched.exits[rank], found[by_rank[rank]]
        if "problem" in end:
            problems += [line.rstrip(".") + "." for line in end["problem"].splitlines()]
        elif (end["status"] or 0) > 0:
            problems.append(_runtime_fault(watched.launch, read(watched.folder / f"rank-{rank}.log")))
    return dict(found)


def _runtime_fault(launch: Launch, log: str | None) -> str:
    settings = launch.settings
    place = f"the image {settings.runtime.image}" if settings.runtime.image else settings.runtime.python
    output = one_line((log or "no output").splitlines()[-1].removeprefix("scalemark: "), 200).rstrip(".")
    advice = "Install the same software on every node"
    if not settings.runtime.image:
        advice += f", or name another Python with {'runtime' if place else 'launcher'}.python"
    return f"Ranks cannot start in {place or launch.python} ({output}). {advice}."


def report(found: Problems, nodes: int) -> str:
    by_problem = defaultdict(list)
    for host, problems in sorted(found.items()):
        for problem in problems:
            by_problem[problem].append(host)
    faulty = sum(map(bool, found.values()))
    lines = [f"The set-up is incomplete on {faulty:,} of {count(nodes, 'node')}, so nothing was measured."]
    return "\n".join(lines + [f"  {','.join(hosts)}: {problem}" for problem, hosts in by_problem.items()])
