"""Tests simulated fleets with the rounds of `scalemark fabric`, and times its judgement of many nccl-tests logs."""

import argparse
import importlib
import itertools
import json
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
made = importlib.import_module("support.made_network")


def fleets(number: int, nodes: int) -> None:
    """With 2% noise, and one node in a hundred at 70%."""
    right = most_rounds = 0
    for seed in range(number):
        slow = {f"n{index}" for index in random.Random(seed).sample(range(nodes), max(1, nodes // 100))}
        network = made.Network(nodes, dict.fromkeys(slow, 0.7), noise=0.02, seed=seed)
        suspects = network.test().suspects
        right += {suspect.target.host for suspect in suspects} == slow and all(s.confirmed for s in suspects)
        most_rounds = max(most_rounds, network.rounds)
    print(f"{right} of {number} fleets of {nodes:,} nodes judged exactly right, in at most {most_rounds} rounds")


def logs(number: int) -> None:
    """Each of two 8-GPU nodes, with 31 sizes. Node n7 is slow."""
    rng, sizes = random.Random(0), [2**power for power in range(3, 34)]
    hosts = [f"n{index}" for index in range(int((2 * number) ** 0.5) + 2)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name, "logs")
        folder.mkdir()
        for pair in itertools.islice(itertools.combinations(hosts, 2), number):
            gb_s = (330 if "n7" in pair else 470) * rng.gauss(1, 0.02)
            (folder / f"{'_'.join(pair)}.log").write_text(made.log(pair, gb_s, sizes=sizes))
        line = [sys.executable, "-m", "scalemark", "fabric", str(folder), "--json", "--out", f"{name}/out"]
        answer = json.loads(subprocess.run(line, stdout=subprocess.PIPE, check=False).stdout)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cost = f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB"
    print(f"{len(answer['measurements']):,} logs: {cost}; {answer['verdict']}, exclude {answer['exclude']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fleets", type=int, default=100)
    parser.add_argument("--nodes", type=int, default=1024)
    parser.add_argument("--logs", type=int, default=10_000)
    arguments = parser.parse_args()
    logs(arguments.logs)
    fleets(arguments.fleets, arguments.nodes)
