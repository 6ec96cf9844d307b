"""`make gpu-check`: runs scalemark's GPU code on this machine's GPUs, and says what it did not test.

It writes one JSON file, to attach to a bug report. It runs from a bare checkout, in any Python that has the
dependencies; --wheels supplies missing ones.
"""

import argparse
import importlib.util
import json
import math
import os
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpu_check_steps import ROOT, Step, Steps, failed_tests, is_broken, read_junit, read_runs

# The most valuable first, each with the seconds that must be left for it to start.
PARTS = {
    "figures": 0,
    "health": 60,
    "tests": 240,
    "probes": 150,
    "soak": 120,
    "llm": 240,
    "sweep": 100,
    "backends": 150,
    "speed": 400,
    "accept": 1230,
}
TIMED_TESTS = "idles_the_gpu or nvml_sees"  # they need the GPU to themselves
NEEDED = ["torch", "torchvision", "hydra", "omegaconf", "antlr4", "yaml", "rich", "psutil", "pynvml", "mlflow"]
NEEDED += ["sqlalchemy", "alembic", "pandas", "scipy", "matplotlib", "pydantic", "pytest", "hypothesis"]
COLLECTIVES = ["allgather", "reducescatter", "alltoall", "broadcast", "sendrecv"]  # beside the default probes
BAD_FINDINGS = ("graphs-skipped", "no-profile")
REHEARSAL = ["gpu=cpu", "model=resnet18", "image_size=32", "steps=2"]  # torch 2.11 cannot compile SqueezeNet for a CPU
NO_TESTS = 5  # pytest's exit status when none is selected
INSPECTIONS = ("health", "active-health", "probes", "collectives", "soak", "accept")  # steps that give a verdict
INCONCLUSIVE = 3  # their exit status when nothing is proved


def with_defaults(overrides: list[str], *defaults: str) -> list[str]:
    return list({word.partition("=")[0]: word for word in [*defaults, *overrides]}.values())


def has_several_gpus(machine: dict[str, Any]) -> bool:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return len(machine["gpus"]) > 1 and (visible is None or "," in visible)


def run_part(part: str, steps: Steps, options: argparse.Namespace, machine: dict[str, Any]) -> None:
    work, store = steps.work, steps.work / "store"
    settings = with_defaults(options.overrides, *(REHEARSAL if options.rehearse else ["warmup=20"]))

    def scalemark(command: list[str], *extra: str) -> list[str]:
        return ["-m", "scalemark", *command, *with_defaults([*settings, f"store={store}"], "timeout=300", *extra)]

    def pytest(**selections: list[str]) -> None:
        line = ["-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider"]
        named = {f"{name}-tests": selection for name, selection in selections.items()}
        steps.run({name: [*line, f"--junitxml={work}/{name}.xml", *selection] for name, selection in named.items()})

    if part == "figures":
        steps.run({"eager": scalemark(["run"], "tuning=eager", "tracking=offline")})
        steps.run({"compile": scalemark(["run"], "tuning=compiled", "tracking=offline", "profile=true")})
    elif part == "health":
        steps.run({"health": ["-m", "scalemark", "health", "--json"]})
        steps.run({"active-health": ["-m", "scalemark", "health", "--json", "--active"]})
    elif part == "accept":  # in a store of its own, so that its many runs are not listed as figures
        accept = ["-m", "scalemark", "accept", f"--minutes={4 if options.rehearse else 20}", f"--out={work}/accept"]
        own = with_defaults(options.overrides, *(REHEARSAL if options.rehearse else []))
        steps.run({"accept": [*accept, "--json", *own, f"store={work}/accepted", "tracking=offline"]})
    elif part == "tests":
        pytest(timing=["tests/gpu", "-k", TIMED_TESTS])
        untimed = ["tests/gpu/test_cuda.py", "tests/gpu/test_collectives.py", "-k", f"not ({TIMED_TESTS})"]
        pytest(run=untimed, loader=["tests/gpu/test_loaders.py"], worker=["tests/worker", "tests/system"])
    elif part == "probes":
        steps.run({"probes": scalemark(["probe", "--json"])})
        if options.rehearse or has_several_gpus(machine):
            largest = f"--max-bytes={'1M' if options.rehearse else '1G'}"
            gpus = "gpus=2" if options.rehearse else "gpus=all"
            steps.run({"collectives": scalemark(["probe", "--json", largest, *COLLECTIVES], gpus)})
    elif part == "soak":  # it fails unless every replay agrees, on every GPU
        soak = ["soak", "--json", f"--minutes={0.05 if options.rehearse else 1}", f"--out={work}/soak"]
        steps.run({"soak": scalemark(soak, "tracking=offline")})
    elif part == "llm":  # without the overrides, which are for an image model
        llama = ["-m", "scalemark", "run", "-m", f"store={store}", "tracking=offline", "timeout=300", "warmup=5"]
        llama += ["gpu=cpu", "model=llama_tiny", "gpus=2"] if options.rehearse else ["model=llama_1b", "gpus=all"]
        steps.run({"llm": [*llama, "steps=20", "parallel=ddp,fsdp"]})
        steps.run({"llm-compiled": [*llama, "steps=20", "tuning=compiled", "precision=bf16,fp8"]})
        steps.run(
            {"llm-checkpoint": [*llama, "steps=5", "parallel=fsdp", "phase=checkpoint", f"checkpoint.dir={work}"]}
        )
    elif part == "sweep":
        dali = machine["software"]["dali"]
        loaders = "data=synthetic,imagenet,dali" if dali else "data=synthetic,imagenet"
        images = f"data.root={options.images.absolute()}" if options.images else "data.generated_images=256"
        steps.run({"loaders": scalemark(["run", "-m"], loaders, "data.prefetch=1", images)})
        steps.run({"report": ["-m", "scalemark", "report", "--store", str(store), "--out", str(work / "reports")]})
    elif part == "backends":  # backends that are not installed are skipped
        pytest(backend=["tests/backends"])
    else:
        rounds = ["--levels=eager,compiled", f"--rounds={2 if options.rehearse else 4}", f"--json={work}/speed.json"]
        steps.run({"speed": ["benchmarks/tuning.py", *with_defaults(settings, "steps=100"), *rounds]})


def harmless_status(name: str) -> int:
    return INCONCLUSIVE if name in INSPECTIONS else NO_TESTS if name.endswith("-tests") else 0


def failures(steps: dict[str, Step], runs: list[dict[str, Any]], tests: dict[str, str]) -> Iterator[str]:
    for name, step in steps.items():
        if step["timed_out"]:
            yield f"{name} had not ended when the time ran out, after {step['seconds']} s. Raise --minutes."
        elif step["status"] not in (0, harmless_status(name)):
            yield f"{name} ended with status {step['status']}: {step['cause'] or 'see the runs and tests below.'}"
    for run in runs:
        if is_broken(run):
            yield f"{label(run)}: {run['status']}: {run['reason']}"
        yield from (f"{label(run)}: {each['message']}" for each in run["findings"] if each["code"] in BAD_FINDINGS)
    yield from failed_tests(tests)


def gaps(
    machine: dict[str, Any], steps: dict[str, Step], runs: list[dict[str, Any]], tests: dict[str, str]
) -> Iterator[str]:
    for name in INSPECTIONS:
        if name in steps and steps[name]["status"] == INCONCLUSIVE:
            yield f"{name}: it ran, but its verdict is inconclusive. Its output in the details says why."
    if not machine["software"]["dali"]:
        yield "DALI: it is not installed."
    if not has_several_gpus(machine):
        yield "Several GPUs, and NCCL between them: at most one is visible."
    yield from (f"{label(run)}: {run['reason']}" for run in runs if run["status"] == "skipped")
    yield from (f"{name}: {text.removeprefix('skipped: ')}" for name, text in tests.items() if text.startswith("skip"))


def check(steps: Steps, options: argparse.Namespace) -> dict[str, Any]:
    steps.run({"info": ["-m", "scalemark", "info", "--json"]})
    if steps.done["info"]["status"]:
        return {"passed": False, "reason": " ".join(failures(steps.done, [], {})), "machine": {}}
    machine = json.loads(steps.stdout("info"))
    if not options.rehearse and (machine["gpu_problem"] or not machine["gpus"]):
        no_gpu = "NVML shows no GPU here. --rehearse tries this script on the CPU."
        unusable = machine["gpu_problem"] and f"torch cannot use the GPUs: {machine['gpu_problem']}"
        return {"passed": False, "reason": unusable or no_gpu, "machine": machine}

    failed, untested, ran = list[str](), list[str](), list[str]()
    try:
        for part, needs in PARTS.items():
            if options.only and part not in options.only:
                untested.append(f"The {part} part: --only left it out.")
            elif ran and steps.seconds_left() < needs:
                untested.append(f"The {part} part: too little time was left. Run it with --only {part}.")
            else:
                ran.append(part)
                run_part(part, steps, options, machine)
    except KeyboardInterrupt:
        failed.append(f"It was interrupted in the {ran[-1]} part.")

    work, tests = steps.work, read_junit(steps.work)
    by_folder = read_runs(work)
    runs = list(by_folder.values())
    failed += failures(steps.done, runs, tests)
    if not options.rehearse and "tests" in ran and "passed" not in tests.values():
        failed.append("No GPU test passed.")
    if "figures" in ran and not any(run["metrics"].get("total_ips") for run in runs):
        failed.append("No run gave a figure.")
    logs = [log for folder, run in by_folder.items() if is_broken(run) for log in sorted(folder.glob("*.log"))]
    return {
        "passed": not failed,
        "reason": "\n".join(failed),
        "untested": [*untested, *gaps(machine, steps.done, runs, tests)],
        "figures": [figure(run) for run in runs if run["status"] == "ok" and has_figure(run)],
        "rehearsal": options.rehearse,
        "machine": machine,
        "tests": tests,
        "runs": runs,
        "logs": {f"{log.parent.name}/{log.name}": log.read_text(errors="replace")[-10_000:] for log in logs},
        "speed": json.loads((work / "speed.json").read_bytes()) if (work / "speed.json").exists() else None,
        "kernels": [
            line for path in work.glob("store/records/*/kernels.csv") for line in path.read_text().splitlines()
        ],
    }


def label(run: dict[str, Any]) -> str:
    if "probe" in run:
        return f"probe {run['probe']['name']}"
    keys = ("model", "parallel", "tuning", "data", "precision", "batch")
    return " ".join(f"{key}={run['spec'][key]}" for key in keys if key in run["spec"])


def has_figure(run: dict[str, Any]) -> bool:
    """Of the probes, only collectives are summed up in one."""
    return "probe" not in run or bool(run["probe"].get("sizes"))


def figure(run: dict[str, Any]) -> str:
    if "probe" in run:
        peak = max(size["bus_gb_s"] for size in run["probe"]["sizes"])
        return f"{peak:,.2f} GB/s of bus bandwidth on {run['spec']['gpus']} x {run['system']['device']}: {label(run)}"
    metrics = run["metrics"]
    if metrics.get("save_gb_s"):
        return f"{metrics['save_gb_s']:.3g} GB/s saved, {metrics['restore_gb_s']:.3g} restored: {label(run)}"
    if metrics.get("tokens_per_s"):
        mfu = f", MFU {metrics['mfu']:.1f}%" if metrics["mfu"] else ""
        return f"{metrics['tokens_per_s']:,.0f} tokens/s{mfu} on {run['system']['device']}: {label(run)}"
    return f"{metrics['total_ips']:,.1f} img/s on {run['system']['device']}: {label(run)}"


def summary(result: dict[str, Any], out: Path, *, rehearsal: bool) -> Iterator[str]:
    if machine := result["machine"]:
        cards = ", ".join(dict.fromkeys(str(gpu["name"]) for gpu in machine["gpus"])) or "none"
        yield f"GPUs: {len(machine['gpus'])} ({cards}), driver {machine['driver']}. CPU: {machine['cpu']}."
        yield "Software: " + ", ".join(f"{name} {version}" for name, version in machine["software"].items() if version)
    untested, tests = result.get("untested", []), list(result.get("tests", {}).values())
    if tests:
        yield f"Tests: {tests.count('passed')} of {len(tests)} passed."
    failed = result["reason"].splitlines()
    for title, lines in [("Figures", result.get("figures")), ("Failed", failed), ("Not tested", untested)]:
        if lines:
            yield "\n- ".join([f"{title}:", *lines])
    verdict = "passed, but did not test all" if untested else "passed"
    name = "gpu-check rehearsal" if rehearsal else "gpu-check"
    yield f"{name} {verdict if result['passed'] else 'FAILED'}; details in {out}."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for the runs and probes, such as batch=128")
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"), help="default: gpu-check.json")
    parser.add_argument("--images", type=Path, help="class folders of photographs; default: generated images")
    parser.add_argument("--wheels", type=Path, help="a folder of wheels, unpacked for this run only")
    parser.add_argument("--rehearse", action="store_true", help="try the script on CPU ranks; it tests no GPU")
    parser.add_argument("--only", choices=PARTS, action="append", help="run only these parts")
    parser.add_argument("--minutes", type=float, default=8.5, help="the time limit; default: 8.5, and 50 fits all")
    options = parser.parse_intermixed_args()
    if not 0 < options.minutes < math.inf:
        parser.error("--minutes must be above 0")
    if options.out.is_dir() or not os.access(options.out.absolute().parent, os.W_OK):
        parser.error(f"cannot write --out {options.out}. Name a file in a folder that you can write to")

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
        paths = [ROOT / "src", work / "wheels"] if options.wheels else [ROOT / "src"]
        steps = Steps(work, paths, 60 * options.minutes)
        result = {**check(steps, options), "steps": steps.done}
    options.out.write_text(json.dumps(result, indent=2) + "\n")
    print("", *summary(result, options.out, rehearsal=options.rehearse), sep="\n")
    return 0 if result["passed"] else 1


if __name__ == "__main__":
    raise SystemExit(main())
