"""A node's faults other than its cards': NVIDIA's driver, the host's settings and the RDMA ports."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scalemark.analysis.fault_table import REMEDIES, Remedy
from scalemark.analysis.targets import Target
from scalemark.config.cards import is_desktop
from scalemark.inspection.health.nodes import TEST
from scalemark.inspection.judgement import FAIL, INCONCLUSIVE, PASS, Check, Suspect
from scalemark.protocol import counters
from scalemark.protocol.result import Result
from scalemark.protocol.telemetry import DRIVER_PATIENCE, CardReading, DriverState, HostReading
from scalemark.protocol.verdicts import Verdict
from scalemark.system import links
from scalemark.terminal import count, some

PROBE = "health"  # the name of a snapshot's record
_LEAST_MEMLOCK = 2**30


class _Problem(NamedTuple):
    name: str
    verdict: Verdict
    remedy: Remedy
    evidence: str
    advice: str = ""  # in place of the remedy's own


_SLOW = "NVIDIA's driver took too long to answer."
_DRIVER: dict[DriverState, _Problem] = {
    "hung": _Problem("driver-hung", FAIL, "reboot", f"NVIDIA's driver gave no answer in {DRIVER_PATIENCE} s."),
    "lost": _Problem("lost", FAIL, "reboot", "A GPU fell off the bus, and NVIDIA's driver shows none."),
    "slow": _Problem("driver-slow", INCONCLUSIVE, "host", _SLOW, "Start nvidia-persistenced, and check again."),
    "mismatch": _Problem("driver-mismatch", FAIL, "reboot", "NVIDIA's library and kernel module differ in version."),
    "not-loaded": _Problem("driver-not-loaded", FAIL, "driver", "It has a GPU, and NVIDIA's driver is not loaded."),
    "no-library": _Problem("no-nvml", INCONCLUSIVE, "driver", "It has a GPU, and NVIDIA's library was not found."),
    "error": _Problem("nvml-error", INCONCLUSIVE, "driver", "NVIDIA's library failed.", "See nvidia-smi and dmesg."),
    "ok": _Problem("no-gpu-shown", INCONCLUSIVE, "driver", "NVIDIA's driver shows no GPU.", "See nvidia-smi there."),
}


def is_snapshot(record: Result) -> bool:
    return record.probe is not None and record.probe.get("name") == PROBE


def judge(records: Sequence[Result]) -> tuple[list[Check], list[str]]:
    """The checks of the snapshots among these records, and what they could not read."""
    checks, not_checked = list[Check](), list[str]()
    for record in filter(is_snapshot, records):
        target = Target("node", tuple(record.system["hosts"]))
        if not (health := record.system.get("health")):
            checks.append(_unread(record, target))
            continue
        (host,), cards = health["hosts"], health["cards"]
        problems = [*_driver(host, cards), *_settings(host, cards)]
        ordered = record.attempt["options"].get("nics_ordered") if record.attempt else None
        # An order of one NIC for each GPU proves nothing if half of the ports that meet it are of another kind.
        ports = host["ports"]
        if not ordered or 2 * len(links.in_use(ports)) <= ordered == len(cards) <= len(links.active(ports)):
            problems += _missing_ports(host, len(cards))
        checks += [_check(target, problem) for problem in problems]
        if not problems and not cards:
            kind = "AMD's GPUs cannot be read" if host.get("amd_cards") else "no GPU was found"
            checks.append(Check(TEST, target, PASS, f"It answers, and {kind}." if "driver" in host else "It answers."))
        not_checked += _not_checked(host, cards)
    return checks, list(dict.fromkeys(not_checked))


def _unread(record: Result, target: Target) -> Check:
    if record.probe and record.probe.get("silent"):
        return _check(target, _Problem("silent", FAIL, "reboot", "It did not answer, even when it was asked alone."))
    return Check(TEST, target, INCONCLUSIVE, f"Its health was not read. {record.reason}")


def _check(target: Target, problem: _Problem) -> Check:
    name, verdict, remedy, evidence, advice = problem
    message, details = f"{evidence} {advice or REMEDIES[remedy]}", {"faults": [name], "remedy": remedy}
    return Suspect(TEST, target, verdict, message, details=details, remedy=remedy, evidence=evidence)


def _driver(host: HostReading, cards: list[CardReading]) -> Iterator[_Problem]:
    """A node with no GPU often has NVIDIA's library all the same."""
    state = host.get("driver")
    if state and not cards and (host.get("nvidia_cards") or state not in ("not-loaded", "no-library")):
        yield _DRIVER[state]


def _uses_rdma(host: HostReading, cards: list[CardReading]) -> bool:
    return bool(cards) and any(map(links.is_for_rdma, links.in_use(host["ports"])))


def _needs_gpudirect(host: HostReading, cards: list[CardReading]) -> bool:
    """EFA and Slingshot have their own ways to a GPU's memory, and a desktop card has none."""
    layers = {port["link_layer"] for port in links.in_use(host["ports"])}
    return _uses_rdma(host, cards) and layers <= {"InfiniBand", "Ethernet"} and not is_desktop(cards[0].get("name"))


def _settings(host: HostReading, cards: list[CardReading]) -> Iterator[_Problem]:
    """Only the fabric manager is sure to stop training. The rest may be by design, or differ inside a job."""
    if cards and host.get("fabric_is_ready") is False:
        evidence = "The fabric manager has not set up the NVSwitches, so CUDA cannot start."
        yield _Problem("fabric-manager", FAIL, "host", evidence, "Start nvidia-fabricmanager, or see its log.")
    if cards and (bridges := host.get("redirecting_bridges")):
        evidence = f"PCIe ACS sends the GPUs' direct traffic through the CPU, at {some(bridges)}."
        yield _Problem("acs", INCONCLUSIVE, "host", evidence, "Turn ACS off in the BIOS, or with setpci.")
    if _uses_rdma(host, cards) and (limit := host.get("memlock")) is not None and limit < _LEAST_MEMLOCK:
        evidence = f"A process may lock only {limit // 1024:,} KiB, which is too little for RDMA."
        yield _Problem("memlock", INCONCLUSIVE, "host", evidence, "Set memlock (ulimit -l) to unlimited.")
    if _needs_gpudirect(host, cards) and host.get("has_gpudirect") is False:
        evidence = "GPUDirect RDMA is off, so traffic between nodes goes through the host's memory."
        yield _Problem("gpudirect", INCONCLUSIVE, "host", evidence, "Load nvidia-peermem.")
    for port in links.in_use(host["ports"]) if _uses_rdma(host, cards) else []:
        if full := counters.saturated(port["errors"]):
            evidence = f"On {port['name']}, {some(full)} can count no higher."
            yield _Problem("port-errors", INCONCLUSIVE, "cable", evidence, "Check its cable, and reset its counters.")


def _missing_ports(host: HostReading, gpus: int) -> Iterator[_Problem]:
    """Ports beyond one for each GPU are taken to be for storage. Only an order can show that a port should be up."""
    ports = [port for port in host["ports"] if not port.get("virtual")]
    used = links.in_use(ports)
    advice = "Check the cable. If that is by design, give the number that should be up as nics_per_node."
    if len(used) >= gpus:
        return
    down = links.like(ports, used) if used else [port for port in ports if port["link_layer"] == "InfiniBand"]
    if names := [port["name"] for port in down if port["state"] != "ACTIVE"]:
        evidence = f"It has {count(len(used), 'RDMA port')} up for {count(gpus, 'GPU')}, and {some(names)} down."
        yield _Problem("port-down", INCONCLUSIVE, "cable", evidence, advice)
    elif 2 * len(used) > gpus:
        layer, rate = used[0]["link_layer"], used[0]["rate_gbit"]
        if slow := [port for port in links.active(ports) if port["link_layer"] == layer and port not in used]:
            rates = some([f"{port['name']} at {port['rate_gbit'] or 0:g}" for port in slow])
            evidence = f"It has {count(len(used), 'RDMA port')} at {rate or 0:g} Gb/s for {gpus} GPUs, and {rates}."
            yield _Problem("port-slow", INCONCLUSIVE, "cable", evidence, advice)


def _not_checked(host: HostReading, cards: list[CardReading]) -> Iterator[str]:
    if not cards:
        if host.get("amd_cards"):
            yield "GPU health, since only NVIDIA's cards can be read."
        return
    if not host.get("reads_kernel_log"):
        yield "past Xid errors, since this user cannot read the kernel's log."
    if host.get("redirecting_bridges") is None:
        yield "PCIe ACS, which only root can read."
    if _needs_gpudirect(host, cards) and host.get("has_gpudirect") is None:
        yield "GPUDirect RDMA, since /proc/driver/nvidia is not shown."
    if host.get("fabric_is_ready") is None:
        yield "the fabric manager, since other users' processes are hidden."
