"""What the ports that NCCL used say of their own health. No other port counts, unless it is down and like them."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from scalemark.inspection.fabric import capacity
from scalemark.inspection.fabric.blame import TEST, suspect
from scalemark.inspection.judgement import FAIL, PASS, Judgement
from scalemark.protocol import counters
from scalemark.protocol.fabric import Measurement, NodeLinks, RdmaPort
from scalemark.system import links as sysfs
from scalemark.terminal import count, some


def inventory(measurements: Sequence[Measurement]) -> dict[str, NodeLinks]:
    """Each host's latest links, with all the transports and ports that it used and all the errors that it gained."""
    nodes: dict[str, NodeLinks] = {}
    first_ports: dict[str, list[RdmaPort]] = {}
    for run in measurements:
        for host, links in run.links.items():
            known, ports = nodes.get(host, {}), links.get("ports", [])
            # A launch that hangs records no rise, but the next one reads the counters again.
            since_first = sysfs.new_errors(first_ports.setdefault(host, ports), ports)
            errors = {port: dict(rises) for port, rises in known.get("new_errors", {}).items()}
            for port, rises in [*links.get("new_errors", {}).items(), *since_first.items()]:
                for name, rise in rises.items():
                    errors.setdefault(port, {})[name] = max(rise, errors.get(port, {}).get(name, 0))
            # NCCL names a network even when one node has no use for it.
            networked = links if len(run.hosts) > 1 else NodeLinks()
            transports = sorted({*known.get("transports", []), *networked.get("transports", [])})
            used = sorted({*known.get("used", []), *(networked.get("used") or [])})
            nodes[host] = {**known, **links, "new_errors": errors, "transports": transports, "used": used}
    return nodes


def judge(
    judgement: Judgement, nodes: Mapping[str, NodeLinks], link_errors: float, named: capacity.Links | None, gpus: int
) -> None:
    """A node that is already a suspect gains the evidence. gpus is the most that a run used of one node."""
    used = {host: ports for host, node in nodes.items() if (ports := capacity.ports_in_use(node))}
    best: dict[str | None, float] = {}  # by card
    for host, ports in used.items():
        best[nodes[host].get("card")] = max(_gbit_up(ports), best.get(nodes[host].get("card"), 0))
    names = Counter(port["name"] for ports in used.values() for port in ports)
    usual_names = {name for name, hosts in names.items() if 2 * hosts > len(used)}
    suspects = {check.target.host: index for index, check in enumerate(judgement.checks) if check.target.host}
    within_limits, lost = [], {}
    for host, node in nodes.items():
        like_others = [port for port in node.get("ports", []) if port["name"] in usual_names]
        # If its launches hung, NCCL's choice was never recorded.
        ports = used.get(host) or (like_others if host in suspects and not node.get("transports") else [])
        short = list(_shortfall(node, ports, best.get(node.get("card"), 0), named, gpus))
        if not (short or (named and named.nics)) and (down := capacity.lost_ports(node, gpus)):
            lost[host] = [port["name"] for port in down]
        doubts, faults = [*short, *_stuck(ports)], []
        for port in ports:
            rises = node.get("new_errors", {}).get(port["name"], {})
            if counters.excessive(rises, math.inf, link_errors):
                faults.append(f"On {port['name']}, during the test: {counters.described(rises)}.")
            elif rises:
                within_limits.append(f"{host} {port['name']} ({counters.described(rises)})")
        if host in suspects:
            check = judgement.checks[suspects[host]]
            message, verdict = " ".join([check.message, *faults, *doubts]), FAIL if faults else check.verdict
            judgement.checks[suspects[host]] = replace(check, message=message, verdict=verdict)
        elif faults or doubts:
            fails = bool(faults)
            blamed = suspect(
                (host,), faults + doubts, 1, confirmed=fails, fails=fails, remedy="cable" if fails else None
            )
            judgement.checks.append(blamed)
    if lost:
        host = next(iter(lost))
        reason = f"Ports like those in use are down, such as {some(lost[host])} on {host}."
        advice = "Check their cables, or if that is by design, give the NICs in use in --links."
        judgement.add_missing(TEST, f"{reason} {advice}", tuple(lost))
    if within_limits:
        judgement.notes.append(f"Errors within the limits: {some(within_limits)}.")
    _blame_sockets(judgement, nodes)


def _blame_sockets(judgement: Judgement, nodes: Mapping[str, NodeLinks]) -> None:
    """Fails each node that used TCP beside faster ports. If every node did, the fleet fails and no node is blamed."""
    advice = (
        "Check NCCL_IB_DISABLE, NCCL_IB_HCA, and that the ranks can see /dev/infiniband. "
        "EFA and Slingshot need NCCL's Libfabric plugin."
    )
    hosts = capacity.on_sockets(nodes)
    if hosts and len(hosts) == sum(bool(node.get("transports")) for node in nodes.values()):
        judgement.add_fault(TEST, f"NCCL used TCP sockets on {some(hosts)}, although RDMA ports are active. {advice}")
        return
    said = "NCCL used TCP sockets on it, although RDMA ports are active."
    for host in hosts:
        own = [check for check in judgement.checks if check.target.host == host and check.verdict != PASS]
        evidence, share = [said, advice, *(check.message for check in own)], own[0].share if own else 1
        judgement.checks[:] = [check for check in judgement.checks if check not in own]
        judgement.checks.append(suspect((host,), evidence, share or 0, confirmed=True, fails=True, remedy="host"))


def _gbit_up(ports: list[RdmaPort]) -> float:
    return sysfs.total_gbit([port for port in ports if port["state"] == "ACTIVE"])


def _shortfall(
    node: NodeLinks, ports: list[RdmaPort], best: float, named: capacity.Links | None, gpus: int
) -> Iterator[str]:
    """Against --links, or else the best node with like cards."""
    due, basis, own = best, "a like node has", node.get("ports", [])
    down = [port["name"] for port in own if port["state"] != "ACTIVE"]
    if named and named.nics and all(port["rate_gbit"] for port in ports):
        whole = named.nics * named.nic_gbit
        # NCCL need not use every port, so a node that has them all is held only to its peers.
        if down or sysfs.total_gbit(sysfs.active(own)) < whole or _gbit_up(ports) >= whole:
            due, basis = capacity.nics_for(named, gpus) * named.nic_gbit, "--links gives"
    if ports and _gbit_up(ports) < due:
        rates = Counter(port["rate_gbit"] or 0 for port in ports if port["state"] == "ACTIVE")
        up = ", ".join(f"{count(number, 'port')} at {rate:g} Gb/s" for rate, number in rates.items())
        yield f"It has {up or 'no active port'} in use, where {basis} {due:g} Gb/s in all."
        yield f"Not active: {some(down)}." if down else "If that is by design, give its own NICs in --links."


def _stuck(ports: list[RdmaPort]) -> Iterator[str]:
    for port in ports:
        if full := counters.saturated(port["errors"]):
            yield f"On {port['name']}, {some(full)} can count no higher. Have the counters reset, and test again."
