"""The time of a whole `scalemark check`, in this tree against an earlier checkout, in interleaved pairs.

`node` is the simulated node of 8 GPUs. `cluster` is Slurm on five network namespaces with one CPU rank each, and needs
root and what scripts/cluster_tools.sh installs. A step sleeps, so that its length is fixed as a GPU's is. Every process
is a new Python, and MLflow is on. Other words go to `check`, such as --max-repeats=2.
"""

import argparse
import compileall
import contextlib
import functools
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import product
from pairs import interleave, ratio

TREE = Path(__file__).parents[1]
MODEL = """
import time
from torch import nn

def model(num_classes):
    network = nn.Sequential(nn.Conv2d(3, 4, 3, 4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, num_classes))
    network.register_forward_pre_hook(lambda *_: time.sleep({seconds}))
    return network
"""
SETTINGS = ["model=fixed_step:model", "image_size=32", "batch=4", "precision=fp32", "threads=1", "warmup=3", "steps=10"]


@dataclass(frozen=True)
class Place:
    prefix: list[str]
    settings: list[str]
    variables: Callable[[Path], dict[str, str]]  # for a checkout


@contextlib.contextmanager
def node(_: int) -> Iterator[Place]:
    simulated = importlib.import_module("support.cuda_sim.node")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "calls").mkdir()
        (folder / "card.json").write_text(json.dumps(simulated.H100))
        simulated.build_driver(folder, simulated.H100)

        def variables(tree: Path) -> dict[str, str]:
            path = os.pathsep.join(str(tree / each) for each in ("tests/support/site", "tests", "src"))
            return {"CUDA_SIM": name, "LD_LIBRARY_PATH": name, "PYTHONPATH": path}

        yield Place([], [], variables)


@contextlib.contextmanager
def cluster(nodes: int) -> Iterator[Place]:
    network, slurm = (importlib.import_module(f"support.cluster.{name}") for name in ("network", "slurm"))
    with network.Cluster([f"n{n + 1}" for n in range(nodes)]) as hosts, slurm.Slurm(hosts) as scheduler:
        job = hosts.env | scheduler.allocate()
        settings = ["launcher=slurm", "gpu=cpu", "launcher.per_node=1"]
        yield Place(hosts.head, settings, lambda tree: job | {"PYTHONPATH": str(tree / "src")})


def seconds(place: Place, tree: Path, step: float, words: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fixed_step.py").write_text(MODEL.format(seconds=step))
        chosen = {word.partition("=")[0]: word for word in (*SETTINGS, *place.settings, *words)}  # the last holds
        line = [*place.prefix, *product.SCALEMARK, "check", "--json", *chosen.values()]
        began = time.perf_counter()
        done = subprocess.run(line, cwd=folder, env=os.environ | place.variables(tree), capture_output=True, text=True)
        took = time.perf_counter() - began
        records = [json.loads(path.read_bytes()) for path in Path(folder).glob("mlruns/records/*/result.json")]
    if not done.stdout or any(record["status"] != "ok" for record in records):  # a run that fails is quick
        raise SystemExit(done.stderr)
    print(f"    {tree}: {json.loads(done.stdout)['verdict']}, {len(records)} records, {took:.0f} s", flush=True)
    return took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=Path, help="a checkout, such as one from `git worktree add`")
    parser.add_argument("--on", choices=["node", "cluster"], default="node")
    parser.add_argument("--pairs", type=int, default=2)
    parser.add_argument("--nodes", type=int, default=5)
    parser.add_argument("--step", type=float, default=0.2, help="seconds")
    options, words = parser.parse_known_args()
    if not (options.earlier / "src/scalemark").is_dir():  # or the installed scalemark would be timed in its place
        parser.error(f"{options.earlier} is not a checkout of scalemark")
    sys.path.insert(0, str(TREE / "tests"))
    with {"node": node, "cluster": cluster}[options.on](options.nodes) as place:
        trees = (TREE, options.earlier.resolve())
        for tree in trees:  # as an installed copy is
            compileall.compile_dir(tree / "src", quiet=1)
        ours, theirs = (functools.partial(seconds, place, tree, options.step, words) for tree in trees)
        print("seconds, this tree against the earlier one")
        results = interleave(ours, theirs, options.pairs)
    print("Times faster:", ratio([(earlier, own) for own, earlier in results]))


if __name__ == "__main__":
    main()
