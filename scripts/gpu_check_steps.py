"""Runs the commands of `make gpu-check`, and finds out why one failed."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypedDict
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]


class Step(TypedDict):
    command: str
    status: int
    timed_out: bool
    seconds: int
    output: str
    cause: str  # of a failure; empty if a run or a test in the details has it


class Steps:
    """Runs Python commands before a deadline, and keeps what they printed."""

    def __init__(self, work: Path, paths: list[Path], seconds: float) -> None:
        self.work, self.done = work, dict[str, Step]()
        self._deadline = time.monotonic() + seconds
        path = os.pathsep.join(filter(None, [*map(str, paths), os.environ.get("PYTHONPATH")]))
        self._environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
        self._environment["PYTHONPATH"] = path

    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def run(self, commands: dict[str, list[str]]) -> None:
        """Run these named steps in parallel."""
        print(f"== {', '.join(commands)}", flush=True)
        with contextlib.ExitStack() as running:
            for name, arguments in commands.items():
                running.enter_context(self._started(name, arguments))

    def stdout(self, name: str) -> str:
        return (self.work / f"{name}.out").read_text(errors="replace")

    @contextlib.contextmanager
    def _started(self, name: str, arguments: list[str]) -> Iterator[None]:
        began, errors, timed_out = time.monotonic(), self.work / f"{name}.err", False
        earlier = len(self._broken_runs())
        with (self.work / f"{name}.out").open("w") as out, errors.open("w") as err:
            process = subprocess.Popen(
                [sys.executable, *arguments], cwd=ROOT, env=self._environment, stdout=out, stderr=err, process_group=0
            )
        try:
            yield
            process.wait(max(1, self.seconds_left()))
        except subprocess.TimeoutExpired:
            timed_out = True
        finally:
            _stop(process)
            out_text, error_text = self.stdout(name), errors.read_text(errors="replace")
            itemised = len(self._broken_runs()) > earlier or any(failed_tests(read_junit(self.work, name)))
            self.done[name] = Step(
                command=shlex.join(["python", *arguments]),
                status=process.returncode,
                timed_out=timed_out,
                seconds=round(time.monotonic() - began),
                output=out_text[-20_000:] + error_text[-10_000:],
                cause=cause_of(out_text, error_text, itemised=itemised) if process.returncode else "",
            )

    def _broken_runs(self) -> list[Path]:
        return [folder for folder, run in read_runs(self.work).items() if is_broken(run)]


def cause_of(out: str, errors: str, *, itemised: bool) -> str:
    """A step's last line is often only advice on what to do next. itemised: its failed runs or tests are listed."""
    with contextlib.suppress(ValueError, TypeError, KeyError):
        if failed := [each["message"] for each in json.loads(out)["checks"] if each["verdict"] == "fail"]:
            return " ".join(dict.fromkeys(failed))
    if stated := re.findall(r"^(?:scalemark: .*|[\w.]*(?:Error|Exception)\b.*)", errors, re.MULTILINE):
        return str(stated[-1])
    return "" if itemised else (errors.strip() or out.strip() or "it printed nothing").rpartition("\n")[2]


def _stop(process: subprocess.Popen[bytes]) -> None:
    # On SIGINT, pytest writes its results so far, and scalemark makes a hung rank log its stack.
    for number in (signal.SIGINT, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(20)


def read_runs(work: Path) -> dict[Path, dict[str, Any]]:
    return {path.parent: json.loads(path.read_bytes()) for path in sorted(work.glob("store/records/*/result.json"))}


def is_broken(run: dict[str, Any]) -> bool:
    return run["status"] not in ("ok", "skipped")


def read_junit(work: Path, step: str = "*") -> dict[str, str]:
    outcomes = {}
    for junit in sorted(work.glob(f"{step}.xml")):
        for case in ElementTree.parse(junit).iter("testcase"):
            marks = [child for child in case if child.tag in ("failure", "error", "skipped")]
            outcomes[case.attrib["name"]] = f"{marks[0].tag}: {marks[0].get('message')}" if marks else "passed"
    return outcomes


def failed_tests(tests: dict[str, str]) -> Iterator[str]:
    return (f"{name}: {text.splitlines()[0]}" for name, text in tests.items() if text.startswith(("fail", "error")))
