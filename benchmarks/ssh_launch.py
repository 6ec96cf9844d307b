"""A launch over ssh against one under Slurm, in interleaved pairs, on network namespaces with one CPU rank each.

It needs root and what scripts/cluster_tools.sh installs. Every process is a new Python. Before its launches, a
sweep probes one node, and over ssh also logs in and runs the preflight. Other words go to `scalemark run`.
"""

import argparse
import compileall
import importlib
import os
import statistics
import sys
import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import product
from pairs import interleave, ratio

TREE = Path(__file__).parents[1]
SETTINGS = ["gpu=cpu", "model=resnet18", "image_size=64", "batch=8", "threads=1", "warmup=3", "steps=15"]


@dataclass
class Launcher:
    prefix: list[str]
    settings: list[str]
    speeds: list[float] = field(default_factory=list)  # of each sweep, in images/s
    sweeps: list[float] = field(default_factory=list)  # seconds of each that are outside its timed windows

    def overhead(self) -> float:
        """Runs a sweep, and returns the mean seconds of a launch that are outside its timed window."""
        began = time.perf_counter()
        records = product.records(*self.settings, prefix=self.prefix)
        timed = sum(float(record["metrics"]["seconds"]) for record in records)
        self.sweeps.append(time.perf_counter() - began - timed)
        self.speeds.append(statistics.fmean(map(product.speed, records)))
        spans = (datetime.fromisoformat(each["ended"]) - datetime.fromisoformat(each["started"]) for each in records)
        return (sum(span.total_seconds() for span in spans) - timed) / len(records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--nodes", type=int, default=2)
    parser.add_argument("--launches", type=int, default=3, help="in each sweep")
    options, words = parser.parse_known_args()
    sys.path.insert(0, str(TREE / "tests"))
    network, slurm = (importlib.import_module(f"support.cluster.{name}") for name in ("network", "slurm"))
    compileall.compile_dir(TREE / "src", quiet=1)  # as an installed copy is
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # the test Slurm gives every node this one core
    nodes = [f"n{n + 1}" for n in range(options.nodes)]
    common = [*SETTINGS, f"gpus={len(nodes)}", "launcher.per_node=1", f"repeats={options.launches}", *words]
    with network.Cluster(nodes) as cluster, slurm.Slurm(cluster) as scheduler:
        head = [*cluster.head, "env", *(f"{name}={value}" for name, value in cluster.env.items())]
        job = [f"{name}={value}" for name, value in scheduler.allocate().items()]
        where = ["launcher=ssh", f"launcher.hosts={','.join(nodes)}", f"launcher.python={sys.executable}"]
        over_ssh, under_slurm = Launcher(head, [*where, *common]), Launcher([*head, *job], ["launcher=slurm", *common])
        print("seconds for a launch, outside its timed window: ssh against Slurm")
        overheads = interleave(over_ssh.overhead, under_slurm.overhead, options.pairs)
    print("A launch's cost over Slurm's:", ratio(overheads))
    print("A whole sweep's cost over Slurm's:", ratio(list(zip(over_ssh.sweeps, under_slurm.sweeps, strict=True))))
    print("Its seconds:", *(f"{statistics.fmean(each.sweeps):.1f}" for each in (over_ssh, under_slurm)))
    print("Images/s over Slurm's:", ratio(list(zip(over_ssh.speeds, under_slurm.speeds, strict=True))))


if __name__ == "__main__":
    main()
