"""The sections of a fabric test's page."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from scalemark.analysis.formats import DASH, small
from scalemark.analysis.report.document import Chart, Section, Table
from scalemark.errors import one_line
from scalemark.inspection.fabric import capacity, shares
from scalemark.inspection.fabric.judgement import NetworkJudgement
from scalemark.inspection.fabric.ports import inventory
from scalemark.protocol.fabric import Measurement
from scalemark.terminal import count, some

_MAX_NODES = 40  # in the heat map, each with a name that can be read
_MAX_FIGURES = 16  # nodes, for a figure to fit in each cell
_MAX_ROWS = 500
METHOD = (
    "A run's figure is its bus bandwidth at the largest sizes, as nccl-tests defines it. Faults only ever slow a link, "
    "so the reference is the median of the fastest group of similar results, among runs with the same collective, "
    f"size, card, and node, GPU and NIC counts. Below {shares.LIMIT:.0%} of that is slow. A node is suspected when it "
    "is slow with most of its partners, and a link when its nodes are healthy with others. A node is confirmed by a "
    "retest with a healthy partner, and a link by two retests. Until then, each is a suspicion. In a live test, one "
    "launch also times an exchange between every two nodes, and repeats the slow ones with fewer pairs at once."
)


def sections(judgement: NetworkJudgement) -> list[Section]:
    return [*figures(judgement), Section("Method", [METHOD])]


def figures(judgement: NetworkJudgement) -> list[Section]:
    pairs = Section("Node by node")
    if any(len(hosts) == 2 for hosts in judgement.shares):
        shown = _shown(judgement)
        figure = _heat_map(judgement, shown)
        text = (
            "Each cell is a pair's share of the fleet's bandwidth: the median of its bad runs, or else its slowest "
            "healthy run. The diagonal is each node alone."
        )
        if len(shown) < len(judgement.hosts):
            text += f" Of {len(judgement.hosts):,} nodes, these are the suspects and their partners, or the slowest."
        pairs.blocks += [f"{text} Blank: not compared.", Chart("fabric", "Bus bandwidth by pair of nodes", figure)]
    return [pairs, _runs(judgement.measurements), _ports(judgement.measurements)]


def _section(title: str, header: list[str], rows: list[list[str]], caption: str) -> Section:
    if not rows:
        return Section(title)
    rest = [f"{count(len(rows) - _MAX_ROWS, 'more row')} left out."] if len(rows) > _MAX_ROWS else []
    return Section(title, [Table(caption, header, rows[:_MAX_ROWS]), *rest])


def _runs(measurements: Sequence[Measurement]) -> Section:
    rated = sorted(shares.rate(measurements), key=lambda run: (run.finished and not run.wrong, run.share or 1))
    rows = [
        [
            some(run.measurement.hosts),
            run.measurement.collective,
            str(run.measurement.gpus or DASH),
            small(run.measurement.largest_bytes / 2**20),
            DASH if run.gb_s is None else small(run.gb_s),
            DASH if run.share is None else f"{run.share:.0%}",
            "wrong values" if run.wrong else "slow" if run.slow and run.finished else run.measurement.outcome,
            DASH if run.measurement.stage == "log" else f"{run.measurement.round}: {run.measurement.stage}",
            Path(run.measurement.origin).name,
        ]
        for run in rated
    ]
    header = ["Nodes", "Collective", "GPUs", "Largest MiB", "Bus GB/s", "Of the fleet", "Outcome", "Round", "From"]
    return _section("Runs", header, rows, "Every run, the worst first")


def _ports(measurements: Sequence[Measurement]) -> Section:
    rows = []
    for host, node in inventory(measurements).items():
        used = capacity.ports_in_use(node)
        for port in node.get("ports", []):
            both = port["errors"], node.get("new_errors", {}).get(port["name"], {})
            errors = [", ".join(f"{name} {n:,}" for name, n in each.items() if n) for each in both]
            rate = f"{port['rate_gbit']:g}" if port["rate_gbit"] else DASH
            rows.append([host, port["name"], port["state"], "yes" if port in used else "no", rate, *errors])
    rows.sort(key=lambda row: (not row[-1], row[2] == "ACTIVE"))
    header = ["Node", "Port", "State", "In use", "Gb/s", "Error counters", "Errors during the test"]
    return _section("RDMA ports", header, rows, "Every port: those with new errors first, then those that are down")


def _shown(judgement: NetworkJudgement) -> list[str]:
    """Every node or, in a large fleet, the worst nodes, then their partners."""
    if len(judgement.hosts) <= _MAX_NODES:
        return judgement.hosts
    partners: dict[str, list[str]] = defaultdict(list)
    for hosts, _ in sorted(judgement.shares.items(), key=lambda item: item[1]):
        for host in hosts if len(hosts) == 2 else ():
            partners[host] += hosts
    worst = list(dict.fromkeys(host for suspect in judgement.suspects for host in suspect.target.hosts))[
        : _MAX_NODES // 2
    ]
    # Every suspect's first partner, then every suspect's second, and so on.
    turns = [partners[host][2 * turn : 2 * turn + 2] for turn in range(_MAX_NODES) for host in worst]
    nearby = [host for pair in [*turns, *partners.values()] for host in pair]
    return list(dict.fromkeys([*worst, *nearby]))[:_MAX_NODES]


def _heat_map(judgement: NetworkJudgement, hosts: list[str]) -> Figure:
    index = {host: number for number, host in enumerate(hosts)}
    cells = np.full((len(hosts), len(hosts)), np.nan)
    for group, share in judgement.shares.items():
        if all(host in index for host in group):
            cells[index[group[0]], index[group[-1]]] = cells[index[group[-1]], index[group[0]]] = 100 * share
    figure = Figure(figsize=(10.4, min(9.4, 3 + 0.35 * len(hosts))), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(cells, cmap="viridis", vmin=50, vmax=100, interpolation="none")
    figure.colorbar(image, label="percent of the fleet's bus bandwidth", extend="both", shrink=0.7)
    names = [ascii(one_line(host, 30))[1:-1] for host in hosts]
    axes.set_xticks(range(len(hosts)), names, rotation=90)
    axes.set_yticks(range(len(hosts)), names)
    axes.set_xticks(np.arange(len(hosts)) + 0.5, minor=True)
    axes.set_yticks(np.arange(len(hosts)) + 0.5, minor=True)
    axes.grid(False)
    axes.grid(True, which="minor")
    suspects = {host for suspect in judgement.suspects for host in suspect.target.hosts}
    for host, *ticks in zip(hosts, axes.get_xticklabels(), axes.get_yticklabels(), strict=True):
        for tick in ticks if host in suspects else ():
            tick.set(color="#d55e00", fontweight="bold")
    for (row, column), value in np.ndenumerate(cells):
        if len(hosts) <= _MAX_FIGURES and not np.isnan(value):
            axes.text(column, row, f"{value:.0f}", ha="center", va="center", color="white" if value < 80 else "black")
    return figure
