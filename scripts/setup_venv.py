"""`make setup`: makes .venv, with a build of torch that suits this machine's cards and driver.

It runs before anything is installed, in the Python that scripts/python.sh finds.
"""

from __future__ import annotations

import os
import platform
import shlex
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PIP = [str(VENV / "bin/python"), "-m", "pip"]
ADVICE = "That step failed. docs/hardware.md shows how to choose another Python, torch or DALI."
TORCH_INDEX = "https://download.pytorch.org/whl/"
DALI = {"cuda12": ["dali"], "cuda13": ["dali-cuda13"], "none": []}
EXTRAS = ("hf", "fp8", "timm", "onnx", "onnx-gpu", "tensorflow", "tensorflow-gpu")


def choose_build(driver: int | None, capabilities: list[float]) -> tuple[str | None, str]:
    """The name of a PyTorch index, or None for the default build, and why."""
    if driver is None or not capabilities:
        return None, "no NVIDIA driver was detected"
    blackwell = max(capabilities) >= 10
    needed = 570 if blackwell else 525
    if driver < needed:
        raise SystemExit(f"Driver {driver} is too old for torch 2.11 on these cards. Upgrade it to {needed} or newer.")
    if min(capabilities) < 7.5 and not blackwell:
        return "cu126", "only CUDA 12.6 builds have kernels for Volta and older cards"
    if driver < 580:
        return "cu128" if blackwell else "cu126", f"driver {driver} is older than the 580 that CUDA 13 needs"
    return None, f"driver {driver} and the cards suit CUDA 13"


def suiting_torch(torch: str, extras: list[str]) -> list[str]:
    """ONNX Runtime uses torch's CUDA libraries, and moved to CUDA 13 in 1.27. torch: its version, or empty."""
    if "onnx-gpu" not in extras:
        return []
    return ["onnxruntime-gpu<1.27" if "+cu12" in torch else "onnxruntime-gpu>=1.27"]


def find_cards() -> tuple[int | None, list[float]]:
    def query(field: str) -> list[str]:
        try:
            line = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
            return subprocess.run(line, capture_output=True, text=True, check=True, timeout=60).stdout.split()
        except (OSError, subprocess.SubprocessError):
            return []

    drivers = [int(word.split(".")[0]) for word in query("driver_version") if word.split(".")[0].isdigit()]
    capabilities = [float(word) for word in query("compute_cap") if word.replace(".", "", 1).isdigit()]
    # A driver from before 510 has no compute_cap; any value then leads to the advice to upgrade it.
    return (drivers[0], capabilities or [8.0]) if drivers else (None, [])


def installed(package: str) -> str:
    code = f"import importlib.metadata as m; print(m.version({package!r}))"
    return subprocess.run([str(VENV / "bin/python"), "-c", code], capture_output=True, text=True).stdout.strip()


def run(*line: str) -> bool:
    print("+", " ".join(map(shlex.quote, line)), flush=True)
    return subprocess.run(line, cwd=ROOT).returncode == 0


def pip_install(*arguments: str, pins: list[str], advice: str = ADVICE) -> None:
    """Try the tested versions first. They may not exist for this Python, CPU or index, or may conflict with torch."""
    line = [*PIP, "install", "--progress-bar", "off", *arguments]
    if pins:
        with tempfile.NamedTemporaryFile("w", prefix="constraints-", suffix=".txt") as file:
            print(*pins, sep="\n", file=file, flush=True)
            if run(*line, "--constraint", file.name):
                return
        print("The tested versions in constraints.txt did not install here. Trying the newest instead.", flush=True)
    if not run(*line):
        raise SystemExit(advice)


def tested_versions() -> list[str]:
    chosen = os.environ.get("CONSTRAINTS") or "tested"
    if chosen not in ("tested", "none"):
        raise SystemExit(f"CONSTRAINTS={chosen} is not known. Use none for the newest versions, or leave it out.")
    lines = (ROOT / "constraints.txt").read_text().splitlines() if chosen == "tested" else []
    return [line for line in lines if not line.startswith("#")]


def install(*requirements: str) -> None:
    """Keeps the installed torch, whatever its version."""
    pins = [pin for pin in tested_versions() if not pin.startswith(("torch==", "torchvision=="))]
    pip_install(*requirements, pins=pins)


def add(extras: list[str]) -> None:
    """Installs what these extras need, and leaves scalemark's own install alone."""
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
    if installed("onnxruntime-gpu"):  # the CPU build would overwrite it
        needs["onnx"] = needs["onnx-gpu"]
    install(*(requirement for extra in extras for requirement in needs[extra]))


def no_torch_advice(index: str | None, processor: str) -> str:
    if index in (None, "default") or processor == "x86_64":
        return ADVICE
    return (
        f"The {index} index has no torch and torchvision for {processor}, where CUDA 12 builds are scarce. "
        "Upgrade the driver to 580 or newer for the default build. Or install that anyway, with "
        "`make setup TORCH_INDEX=default`, and run the ranks in a container that suits the driver (docs/clusters.md)."
    )


def main() -> None:
    if sys.argv[1:2] == ["--add"]:
        return add(sys.argv[2:])
    extras = os.environ.get("EXTRAS", "").replace(",", " ").split()
    for unknown in set(extras) - set(EXTRAS):
        raise SystemExit(f"EXTRAS={unknown} is not known. Use any of {', '.join(EXTRAS)}.")
    dali = os.environ.get("DALI")
    if dali and dali not in DALI:
        raise SystemExit(f"DALI={dali} is not known. Use one of {', '.join(DALI)}.")
    index, packages = os.environ.get("TORCH_INDEX"), shlex.split(os.environ.get("TORCH", ""))
    if not index:
        index, reason = choose_build(*find_cards())
        print(f"torch: the {index or 'default'} build, as {reason}. TORCH_INDEX and TORCH override this.")
    dali = dali or ("none" if "rocm" in f"{index} {packages}" else "cuda12")

    pins = tested_versions()

    if not (VENV / "bin/pip").exists() and not run(sys.executable, "-m", "venv", str(VENV)):
        raise SystemExit("This Python cannot make a virtual environment. Install its venv module (python3-venv).")
    source = (
        []
        if index in (None, "default")
        else ["--index-url", str(index if "/" in str(index) else f"{TORCH_INDEX}{index}")]
    )
    # pip would keep a torch of the right version from the wrong index.
    stamp, wanted = VENV / ".torch", " ".join(source)
    if installed("torch") and (stamp.read_text() if stamp.exists() else "") != wanted:
        run(*PIP, "uninstall", "-qy", "torch", "torchvision", "torchcodec")
    if packages or not (installed("torch") and installed("torchvision")):
        torch_pins = [pin for pin in pins if pin.startswith(("torch==", "torchvision==")) and not packages]
        requirements = packages or ["torch>=2.11", "torchvision>=0.26"]
        pip_install(*source, *requirements, pins=torch_pins, advice=no_torch_advice(index, platform.machine()))
    stamp.write_text(wanted)

    other = {"cuda12": "nvidia-dali-cuda130", "cuda13": "nvidia-dali-cuda120"}.get(dali)
    if other and installed(other):
        run(*PIP, "uninstall", "-qy", other)
    codec = [] if source or packages else ["torchcodec"]  # PyPI's is built for the default torch's CUDA
    install("-e", f".[{','.join(['dev', *DALI[dali], *codec, *extras])}]", *suiting_torch(installed("torch"), extras))
    (VENV / ".ready").touch()
    print("Ready. `make bench` runs a short sweep; `source .venv/bin/activate` gives you `scalemark`.")


if __name__ == "__main__":
    main()
