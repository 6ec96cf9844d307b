"""`make gpu-check`: the GPU tests and a short sweep, in under 9 minutes on one GPU, into one JSON file.

It runs from a bare checkout, in any Python that has the dependencies; --wheels supplies missing ones.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
BUDGET = 520  # seconds
NEEDED = (
    "torch",
    "torchvision",
    "hydra",
    "mlflow",
    "sqlalchemy",
    "alembic",
    "seaborn",
    "psutil",
    "pynvml",
    "pytest",
    "hypothesis",
)


class Checks:
    def __init__(self, work: Path, paths: list[Path]) -> None:
        self.work = work
        self.steps: dict[str, dict[str, Any]] = {}
        self._deadline = time.monotonic() + BUDGET
        self._environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
        self._environment["PYTHONPATH"] = os.pathsep.join(
            filter(None, [*map(str, paths), os.environ.get("PYTHONPATH")])
        )

    def run(self, name: str, limit: float, *arguments: str) -> str:
        print(f"== {name}", flush=True)
        began, log = time.monotonic(), self.work / f"{name}.log"
        with log.open("w") as output:
            line = [sys.executable, *arguments]
            process = subprocess.Popen(line, cwd=ROOT, env=self._environment, stdout=output, stderr=subprocess.STDOUT)
            try:
                process.wait(max(1, min(limit, self._deadline - began)))
            except subprocess.TimeoutExpired:
                process.terminate()
                process.wait()
        text = log.read_text(errors="replace")
        print(text[-3000:], flush=True)
        self.steps[name] = {
            "status": process.returncode,
            "seconds": round(time.monotonic() - began),
            "output": text[-20_000:],
        }
        return text


def outcomes(junit: Path) -> dict[str, str]:
    cases = ElementTree.parse(junit).iter("testcase") if junit.exists() else []
    found = {}
    for case in cases:
        marks = [child for child in case if child.tag in ("failure", "error", "skipped")]
        found[case.attrib["name"]] = f"{marks[0].tag}: {marks[0].get('message')}" if marks else "passed"
    return found


def check(checks: Checks, options: argparse.Namespace) -> dict[str, Any]:
    store = checks.work / "store"
    info = checks.run("info", 90, "-m", "scalemark", "info", "--json")
    machine = json.loads(info[info.index("{") :]) if checks.steps["info"]["status"] == 0 else {}
    if not options.rehearse and not machine.get("gpus"):
        return {
            "passed": False,
            "reason": "NVML shows no GPU here. --rehearse tries this script on the CPU.",
            "machine": machine,
        }

    sweep = ["-m", "scalemark", "run", "-m", f"store={store}", "timeout=120"]
    sweep += ["gpu=cpu", "image_size=32", "steps=2"] if options.rehearse else ["warmup=20", "data.prefetch=1"]
    loaders = "imagenet,dali" if machine.get("software", {}).get("dali") else "imagenet"
    images = f"data.root={options.images.absolute()}" if options.images else "data.generated_images=256"
    checks.run("synthetic", 110, *sweep, "precision=" + ("fp32" if options.rehearse else "fp16,bf16"))
    checks.run("loaders", 130, *sweep, f"data={loaders}", images)
    checks.run(
        "report",
        40,
        "-m",
        "scalemark",
        "report",
        "--store",
        str(store),
        "--out",
        str(checks.work / "reports"),
    )
    junit = checks.work / "tests.xml"
    checks.run(
        "tests",
        BUDGET,
        "-m",
        "pytest",
        "-q",
        "tests/gpu",
        "tests/worker",
        "-m",
        "gpu",
        "-p",
        "no:cacheprovider",
        f"--junitxml={junit}",
    )

    tests = outcomes(junit)
    runs = [json.loads(path.read_bytes()) for path in sorted(store.glob("records/*/result.json"))]
    passed = (
        all(step["status"] == 0 for step in checks.steps.values())
        and all(run["status"] in ("ok", "skipped") for run in runs)
        and (options.rehearse or "passed" in tests.values())
    )
    return {"passed": passed, "rehearsal": options.rehearse, "machine": machine, "tests": tests, "runs": runs}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"), help="default: gpu-check.json")
    parser.add_argument("--images", type=Path, help="class folders of photographs; default: generated images")
    parser.add_argument("--wheels", type=Path, help="a folder of wheels, unpacked for this run only")
    parser.add_argument(
        "--rehearse", action="store_true", help="try the script on CPU ranks; it proves nothing of a GPU"
    )
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="scalemark-") as name:
        work = Path(name)
        for wheel in options.wheels.glob("*.whl") if options.wheels else []:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(work / "wheels")
        sys.path.insert(0, str(work / "wheels"))
        if missing := [module for module in NEEDED if importlib.util.find_spec(module) is None]:
            raise SystemExit(
                f"This Python lacks {', '.join(missing)}. Run `make setup`, or give their wheels with --wheels."
            )
        checks = Checks(work, [ROOT / "src", *([work / "wheels"] if options.wheels else [])])
        result = {**check(checks, options), "steps": checks.steps}
    options.out.write_text(json.dumps(result, indent=2) + "\n")
    verdict = "passed" if result["passed"] else "FAILED"
    print(
        f"gpu-check{' rehearsal' * options.rehearse} {verdict}; details in {options.out}.",
        result.get("reason", ""),
    )
    return 0 if result["passed"] else 1


if __name__ == "__main__":
    raise SystemExit(main())
