"""What a diagnosis's runs measure directly. Noise between launches does not affect these, so they can rule out a
rung whose interval is too wide.

Each function returns the evidence, or None. limit is the largest acceptable loss.
"""

import statistics
from collections.abc import Sequence

from scalemark.analysis.formats import share
from scalemark.inspection.reference import best_group
from scalemark.protocol.diagnosis import ProbeResult
from scalemark.protocol.result import Result


def no_data_wait(runs: Sequence[Result], limit: float) -> str | None:
    waits = [(run.metrics.get("data_ms"), run.metrics.get("step_ms")) for run in runs]
    shares = [wait / step for wait, step in waits if wait is not None and step]
    if len(shares) < len(runs) or max(shares) > limit / 5:
        return None
    return f"the devices waited for data for at most {share(max(shares))} of a step"


def devices_agree(together: Sequence[Result], limit: float) -> str | None:
    """together: runs in which all devices work at once, and none waits for another."""
    speeds = [[rank.get("own_ips") for rank in run.ranks] for run in together]
    if not speeds or not all(ranks and all(ranks) for ranks in speeds):
        return None
    means = [statistics.fmean(speed or 0 for speed in device) for device in zip(*speeds, strict=True)]
    gap = 1 - min(means) / best_group(means, limit, lucky=0).typical
    return f"side by side, the slowest device was within {share(gap)} of a typical one" if gap <= limit / 2 else None


def nothing_shared(together: Sequence[Result], alone: Sequence[Result], limit: float) -> str | None:
    if not (agreement := devices_agree(together, limit)):
        return None
    if together[0].spec["gpu"] == "cpu":
        cores = [(rank.get("host"), rank.get("cpus")) for rank in together[0].ranks]
        separate = all(cpus for _, cpus in cores) and len(set(cores)) == len(cores)
        return f"each rank had its own cores, and {agreement}" if separate else None
    clocks = [[rank.get("sm_clock_mhz") for run in runs for rank in run.ranks] for runs in (together, alone)]
    busy = all((rank.get("utilisation") or 0) >= 100 * (1 - limit) for run in together for rank in run.ranks)
    if not busy or not all(side and all(side) for side in clocks):
        return None
    together_mhz, alone_mhz = (statistics.fmean(clock or 0 for clock in side) for side in clocks)
    if together_mhz < alone_mhz * (1 - limit / 2):
        return None
    return f"the GPUs stayed busy at {together_mhz:,.0f} MHz, against {alone_mhz:,.0f} alone, and {agreement}"


def quick_allreduce(runs: Sequence[Result], probes: Sequence[ProbeResult], limit: float) -> str | None:
    step_ms = min(run.metrics.get("step_ms") or 0 for run in runs)
    for probe in probes:
        for timing in probe["ranks"][0]["sizes"] if probe["probe"] == "allreduce" and probe["ranks"] else []:
            milliseconds = timing["microseconds"] / 1000
            if timing["bytes"] == probe["gradient_bytes"] and milliseconds <= limit / 2 * step_ms:
                return f"an all-reduce of the gradients takes {share(milliseconds / step_ms)} of a step"
    return None
