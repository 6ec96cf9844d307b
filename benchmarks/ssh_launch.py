"""A launch over ssh against one under Slurm, in interleaved pairs, on network namespaces with one CPU rank each.

It needs root and what scripts/cluster_tools.sh installs. Every process is a new Python. A sweep's time includes
logging in, or asking Slurm for its nodes, and the probe. Other words go to `scalemark run`, such as steps=40.
"""

import argparse
import compileall
import importlib
import os
import statistics
import sys
import time
from dataclasses import dataclass, field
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

    def overhead(self) -> float:
        """Seconds of a sweep that are outside its timed windows, for each launch."""
        began = time.perf_counter()
        records = product.records(*self.settings, prefix=self.prefix)
        took = time.perf_counter() - began
        self.speeds.append(statistics.fmean(map(product.speed, records)))
        return (took - sum(float(record["metrics"]["seconds"]) for record in records)) / len(records)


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
    print("Images/s over Slurm's:", ratio(list(zip(over_ssh.speeds, under_slurm.speeds, strict=True))))


if __name__ == "__main__":
    main()
