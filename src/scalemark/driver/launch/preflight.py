"""Finds what is wrong with the set-up on every node at once, before a missing file can pass for a hardware fault."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from scalemark.driver.launch import answers, failures, survey, watch
from scalemark.driver.launch.command import Launch
from scalemark.errors import BadInput, one_line
from scalemark.store.records import Store
from scalemark.system.host import read
from scalemark.terminal import count

Problems = dict[str, list[str]]  # by host. A host that did not answer is left out.

_PACKAGES = {"pytorch": ["torch", "torchvision"], "tensorrt": ["onnxruntime"], "external": []}  # else its own name
_boot_ids: dict[str, str | None] = {}


def require(launch: Launch, store: Store) -> None:
    """Raises unless every node of the allocation that answers has what this launch needs.

    A node that does not answer may be dead, which is for the inspection to find."""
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
    _boot_ids.update(dict.fromkeys(hosts))
    with store.workspace() as folder:
        for watched in survey.ask(launch, hosts, folder, files):
            found |= {host: problems for host, problems in problems_in(watched).items() if host in hosts}
            by_rank = watched.hosts
            _boot_ids.update({by_rank[rank]: end.get("boot_id") for rank, end in watched.exits.items()})
        if not launch.allocation.shared and len(reached := watched.hosts_of(sorted(watched.exits))) > 1:
            (folder / "reach").mkdir()
            (watched,) = survey.ask(dataclasses.replace(launch, action="reach", gpus=gpus), reached, folder / "reach")
            for host, problems in problems_in(watched).items():
                found[host] = [*found.get(host, []), *problems]
    if any(found.values()):
        raise BadInput(report(found, len(launch.allocation.hosts)))
    paths |= {host: {*paths.get(host, ()), *launch.mounts} for host in hosts}


def boot_ids(hosts: Sequence[str]) -> dict[str, str | None]:
    """From the latest preflight of each host; None if it did not answer. Hosts with the same id share a machine."""
    return {host: _boot_ids.get(host) for host in hosts}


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
    return f"Ranks cannot start in {place or launch.python} ({output}). Install the same software on every node."


def report(found: Problems, nodes: int) -> str:
    by_problem = defaultdict(list)
    for host, problems in sorted(found.items()):
        for problem in problems:
            by_problem[problem].append(host)
    faulty = sum(map(bool, found.values()))
    lines = [f"The set-up is incomplete on {faulty:,} of {count(nodes, 'node')}, so nothing was measured."]
    return "\n".join(lines + [f"  {','.join(hosts)}: {problem}" for problem, hosts in by_problem.items()])
