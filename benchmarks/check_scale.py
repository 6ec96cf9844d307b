"""Times the analysis of `scalemark check`, with its page, on simulated fleets of 8-GPU nodes."""

import argparse
import contextlib
import io
import random
import tempfile
import time
from pathlib import Path

from scalemark.inspection import skeleton
from scalemark.inspection.check.command import CheckCommand
from scalemark.inspection.check.judge import judge
from scalemark.inspection.check.terms import Baseline, Terms
from scalemark.protocol.result import Result


def fleet(nodes: int) -> list[Result]:
    """Three runs of each GPU, each node and the whole. One GPU in a hundred is 10% slow."""
    rng, runs = random.Random(0), list[Result]()

    def add(hosts: list[str], gpus: int, devices: list[int] | None, speed: float) -> None:
        spec = {"model": "resnet50", "batch": 256, "gpus": gpus, "nodes": len(hosts), "devices": devices}
        for _ in range(3):
            run = Result(f"run-{len(runs)}", "benchmark", "sweep", "ok", spec=spec)
            run.system.update({"device": "NVIDIA H100", "hosts": hosts})
            run.metrics["total_ips"] = gpus * speed * rng.gauss(1, 0.002)
            runs.append(run)

    hosts = [f"node{number}" for number in range(nodes)]
    for host in hosts:
        for index in range(8):
            add([host], 1, [index], 4500 if rng.random() < 0.01 else 5000)
        add([host], 8, None, 4800)
    add(hosts, 8 * nodes, None, 4600)
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpus", nargs="*", type=int, default=[208, 2048, 8192])
    for gpus in [16, *parser.parse_args().gpus]:  # the first pays for the imports
        runs, began = fleet(gpus // 8), time.perf_counter()
        judgement = judge(runs, Terms(Baseline("its own fleet", "fleet", [], []), 5, 80))
        judged = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as printed:
            skeleton.show(CheckCommand(skeleton.Options([], out=Path(folder))), judgement, None)
        lines, page = len(printed.getvalue().splitlines()), time.perf_counter() - judged
        print(f"{gpus:,} GPUs: {judged - began:.2f} s to judge, {page:.2f} s for the page, {lines} lines printed")


if __name__ == "__main__":
    main()
