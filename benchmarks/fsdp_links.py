"""FSDP with and without tuning.keep_gathered, in interleaved pairs, on two nodes of the test cluster with a slow link.

Arguments are scalemark's, such as accumulate=1. It needs root and scripts/cluster_tools.sh.
"""

import argparse
import importlib
import sys
from pathlib import Path

import product
from pairs import interleave, ratio

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
SETTINGS = ["launcher=mpi", "launcher.hosts=n1:1,n2:1", "gpus=2", "threads=1", "gpu=cpu"]
SETTINGS += ["model=llama_tiny", "parallel=fsdp", "batch=2", "accumulate=2", "warmup=1", "steps=5"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--pairs", type=int, default=4)
    parser.add_argument("--rate", default="1gbit", help="of the link, as tc takes it")
    arguments = parser.parse_args()
    with importlib.import_module("support.cluster.network").Cluster() as cluster, cluster.shape("n2", arguments.rate):

        def speed(keep: str) -> float:
            overrides = [*SETTINGS, *arguments.overrides, f"tuning.keep_gathered={keep}"]
            return product.speed(*product.records(*overrides, prefix=cluster.head, env=cluster.env))

        results = interleave(lambda: speed("true"), lambda: speed("false"), arguments.pairs)
    print(f"Sequences a second, keeping over not keeping: {ratio(results)}")
