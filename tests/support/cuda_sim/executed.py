"""Which statements of the PyTorch backend the simulated runs executed.

`python -m support.cuda_sim.executed FOLDER` fails unless not_executed.yaml lists exactly the others, with reasons.
"""

import os
import sys
from pathlib import Path

import coverage
import yaml

BACKEND = Path(__file__).parents[3] / "src/scalemark/worker/pytorch"
# The rest of the backend builds models and decodes on the CPU, and does the same on any device.
WITH_CUDA_CODE = ["classification", "compiler", "data_*", "device", "microbenchmarks", "nvjpeg", "phases", "precision"]
WITH_CUDA_CODE += [
    "checksum",
    "collectives",
    "network",
    "probe",
    "profiling",
    "rates",
    "replay",
    "stress",
    "workload",
    "language",
    "llama",
    "loss",
    "recompute",
    "sharded",
    "checkpoint",
]
FILES = sorted(path.resolve() for pattern in WITH_CUDA_CODE for path in BACKEND.glob(f"{pattern}.py"))


def _coverage(folder, **options):
    measured = coverage.Coverage(Path(folder, ".coverage"), include=list(map(str, FILES)), config_file=False, **options)
    measured.set_option("run:disable_warnings", ["no-data-collected"])
    return measured


def measure(folder):
    """In a worker, which ends with os._exit."""
    measured, leave = _coverage(folder, data_suffix=True), os._exit
    os._exit = lambda status: (measured.save(), leave(status))
    measured.start()


def not_executed(folder):
    """As "file: the first line of the statement". Of a block that never ran, only its first statement is given."""
    measured = _coverage(folder)
    measured.combine(keep=True)
    for path in FILES:
        _, statements, _, missing, _ = measured.analysis2(str(path))
        lines = path.read_text().splitlines()
        for before, number in zip([0, *statements], statements, strict=False):
            if number in missing and before not in missing:
                yield f"{path.name}: {lines[number - 1].strip()}"


def main(folder):
    reasons = yaml.safe_load(Path(__file__).with_name("not_executed.yaml").read_bytes())
    listed, missed = {line for lines in reasons.values() for line in lines}, set(not_executed(folder))
    for line in sorted(missed - listed):
        print(f"Not executed on the simulated node, and not in not_executed.yaml: {line}")
    for line in sorted(listed - missed):
        print(f"In not_executed.yaml, but executed or gone: {line}")
    if missed == listed:
        print(f"The simulated node executed all of the PyTorch backend's device code but {len(listed)} listed blocks.")
    return missed != listed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
