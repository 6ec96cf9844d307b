"""A sweep's overhead per run, beyond importing torch and building the model."""

import argparse
import os
import subprocess
import sys
import time
from datetime import datetime

import product
from pairs import interleave, interval

RUN = ["gpus=1", "batch=2", "image_size=32", "warmup=0", "steps=1"]
# Importing torch and building the model. It skips Python's shutdown, as a rank does.
FLOOR = "import os, torch, torchvision; torchvision.models.resnet50(); os._exit(0)"
RUNS = 3


def seconds(*line: str) -> float:
    began = time.perf_counter()
    subprocess.run(line, check=True, capture_output=True, env={**os.environ, "MLFLOW_DISABLE_TELEMETRY": "true"})
    return time.perf_counter() - began


def each_run() -> float:
    """From one run's start to the next one's, MLflow included, minus its step. The first also sets MLflow up."""
    _, *runs, last = product.records(*RUN, "tracking=online", f"repeats={RUNS + 2}")
    span = datetime.fromisoformat(last["started"]) - datetime.fromisoformat(runs[0]["started"])
    return float(span.total_seconds() - sum(run["metrics"]["seconds"] for run in runs)) / RUNS


def floor() -> float:
    return sum(seconds(sys.executable, "-c", FLOOR) for _ in range(RUNS)) / RUNS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=4)
    pairs = parser.parse_args().pairs
    print("seconds per run, ours against the floor")
    print("Beyond the floor:", interval([ours - least for ours, least in interleave(each_run, floor, pairs)]))


if __name__ == "__main__":
    main()
