"""A node's health at this moment. It needs no framework and no root, and disturbs no running job."""

from __future__ import annotations

import contextlib
import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from scalemark.protocol.machine import Snapshot
from scalemark.protocol.telemetry import DRIVER_PATIENCE, HostReading
from scalemark.system import amd, bus, card_survey, host, host_settings, inventory, kernel_log, links

_SURVEY = "import sys; request, *sys.path = sys.argv[1:]; from scalemark.system.card_survey import main; main(request)"
_START_SECONDS = 30  # for Python itself, from a cold network file system
_MOST_SECONDS = 45  # for a driver that answers slowly. Slurm kills a health check after 60.
_FELL_OFF_THE_BUS = "79"  # an Xid


def take(
    variables: Mapping[str, str],
    *,
    with_gpus: bool = True,
    with_topology: bool = True,
    root: Path = host.ROOT,
    patience: float = DRIVER_PATIENCE,
) -> Snapshot:
    """It covers the cards that these variables show."""
    node = inventory.node(with_gpus=False)
    name, ports = node["host"], links.rdma_ports(root)
    node["infiniband"] = inventory.rdma_ports(root)
    if not with_gpus:
        return Snapshot(node=node, cards=[], buses=[], host=HostReading(host=name, ports=ports))
    past = kernel_log.xids(root)
    lost = [address for address, xids in (past or {}).items() if _FELL_OFF_THE_BUS in xids]
    request = card_survey.Request(root=str(root), with_topology=with_topology, logged_as_lost=lost)
    found = _survey(request, variables, patience)
    shows_none = not found["bus"] and found["driver"] in ("ok", "error", "slow")
    if shows_none and (lost or any(map(bus.has_fallen_off, bus.cards(root)))):
        found["driver"] = "lost"
    node.update(found["inventory"])  # type: ignore[typeddict-item]
    addresses = {card["index"]: card["pci"] for card in node["gpus"]}
    for card in found["cards"]:
        card["host"] = name
        card["past_xids"] = None if past is None else dict(past.get(addresses[card["index"]] or "", {}))
    is_ready = found["fabric_is_ready"]
    reading = HostReading(
        host=name,
        ports=ports,
        driver=found["driver"],
        nvidia_cards=len(bus.cards(root)),
        amd_cards=amd.cards_on_bus(root),
        uptime=host_settings.uptime(root),
        reads_kernel_log=past is not None,
        redirecting_bridges=host_settings.redirecting_bridges(root),
        memlock=host_settings.memlock(variables, root),
        has_gpudirect=host_settings.has_gpudirect(root),
        fabric_is_ready=host_settings.fabric_manager_runs(root) if is_ready is None else is_ready,
    )
    buses = [found["bus"]] if found["bus"] else []
    return Snapshot(node=node, cards=found["cards"], buses=[{**each, "host": name} for each in buses], host=reading)


def _survey(request: card_survey.Request, variables: Mapping[str, str], patience: float) -> card_survey.Survey:
    """A process that hangs in the driver may outlive SIGKILL, so it holds none of our files and is not waited for."""
    line, quiet = [sys.executable, "-c", _SURVEY, json.dumps(request), *sys.path], subprocess.DEVNULL
    process = subprocess.Popen(line, env=variables, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet)
    assert process.stdout is not None
    output, deadline = b"", time.monotonic() + _MOST_SECONDS
    try:
        while select.select([process.stdout], [], [], patience if output else _START_SECONDS)[0]:
            if not (more := os.read(process.stdout.fileno(), 2**16)):
                found: card_survey.Survey = json.loads(output)
                return found
            output += more
            if time.monotonic() > deadline:
                return card_survey.blank("slow")
    except ValueError:  # it crashed
        return card_survey.blank("error")
    finally:
        process.kill()
        process.stdout.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(timeout=0.1)
    # Without the persistence daemon, NVML starts by waking every card, which takes seconds for each.
    root = Path(request["root"])
    may_be_waking = len(bus.cards(root)) > 1 and not (root / "run/nvidia-persistenced/socket").exists()
    is_slow = not output or (output == card_survey.PROGRESS and may_be_waking)
    return card_survey.blank("slow" if is_slow else "hung")
