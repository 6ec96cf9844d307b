"""data.hook: the user's own command, run before each run on real data, to flush a storage array for instance.

It runs on the driver's host or, where that shares no files with the nodes, on each node of the run."""

import dataclasses
import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from scalemark.config import node_paths
from scalemark.config.schema import Settings
from scalemark.driver.launch import failures, node_files, watch
from scalemark.driver.launch.command import Launch
from scalemark.driver.launch.processes import supervise
from scalemark.driver.launch.watch import Failure
from scalemark.errors import BadInput, one_line
from scalemark.protocol import hooks
from scalemark.system.host import read
from scalemark.terminal import some

_AT_HOME = 'cd && exec "$@" </dev/null'


def check(settings: Settings, text: str) -> None:
    """Refuses a bad command before the first run."""
    if node_paths.shared(settings):
        arguments(text)
        return
    program = _words(text)[0]
    found = node_files.program(settings, node_paths.normal(settings, program) if "/" in program else program)
    if lacking := [host for host, answer in found.items() if not answer["runs"]]:
        raise BadInput(
            f"data.hook runs on the nodes, and {program} is not a program that can be run on {some(lacking)}. "
            "Copy it there, and chmod +x it."
        )


def before(launch: Launch, dataset: Path, folder: Path) -> Failure | None:
    """Runs data.hook before the launch. Returns None if it succeeded."""
    settings, text = launch.settings, launch.settings.data.hook
    assert text
    if launch.allocation.shared:
        fault = run(text, dataset, folder, settings.timeout)
        return Failure(fault, log=hooks.LOG) if fault else None
    program, *rest = _words(text)
    program = str(node_paths.in_launch(settings, program)) if "/" in program else program
    line = ["env", f"SCALEMARK_DATASET={dataset}", "sh", "-c", _AT_HOME, "sh", program, *rest]
    each_node = Launch("hook", settings, launch.allocation, launch.nodes, launch.nodes, gpus=False, tool=line)
    with tempfile.TemporaryDirectory(dir=folder) as name:
        watched = watch.start(each_node, Path(name))
        logs = {rank: read(Path(name, f"rank-{rank}.log")) for rank in range(launch.nodes)}
        (folder / hooks.LOG).write_text("".join(f"On {launch.hosts[n]}:\n{log or ''}\n" for n, log in logs.items()))
        ends = [end for _, end in sorted(watched.exits.items()) if end["status"] != 0]
        if len(watched.exits) == launch.nodes and not ends:
            return None
        for end in ends:
            if end["status"] is not None and (watched.timed_out or not end["stopped"]):
                fault = _fault(text, None if end["stopped"] else end["status"], logs[end["rank"]], settings.timeout)
                return Failure(f"On {launch.hosts[end['rank']]}, {fault}", log=hooks.LOG)
        return dataclasses.replace(failures.explain(watched), log=hooks.LOG)


def arguments(text: str) -> list[str]:
    """For this machine."""
    program, *rest = _words(text)
    path = shutil.which(os.path.expanduser(program))  # noqa: PTH111
    if path is None:
        raise BadInput(f"data.hook: {program} is not a program that can be run. Check its path, and chmod +x it.")
    return [path, *rest]


def _words(text: str) -> list[str]:
    """Split as a shell would, but no shell runs it."""
    try:
        program, *rest = shlex.split(text)
    except ValueError as error:
        raise BadInput(f"data.hook cannot be read ({error}). Write it as a command with its arguments.") from None
    if hooks.ALIAS.fullmatch(program):
        raise BadInput(f"data.hook={program} is an alias, shown in place of a hook's text. Give the command itself.")
    if re.match(r"\w+=", program):
        raise BadInput("data.hook starts with NAME=VALUE, but no shell reads it. Export the variable instead.")
    return [program, *rest]


def run(text: str, dataset: Path, folder: Path, timeout: float) -> str | None:
    """Runs the hook on this machine, and returns why it failed, or None."""
    log = folder / hooks.LOG
    status = supervise(arguments(text), {**os.environ, "SCALEMARK_DATASET": str(dataset)}, log, timeout, cwd=Path.cwd())
    return None if status == 0 else _fault(text, status, read(log), timeout)


def _fault(text: str, status: int | None, output: str | None, timeout: float) -> str:
    last_line = one_line(_without_arguments((output or "no output").splitlines()[-1], text), 200)
    ending = f"took over {timeout:g} s" if status is None else f"exited with status {status}"
    return f"data.hook {ending} ({last_line})"


def _without_arguments(line: str, text: str) -> str:
    """Masks the hook's arguments in a line of its output, since they may be secrets. Words under 6 characters stay."""
    for word in sorted(re.findall(r"""[^\s=:@&'"]{6,}""", " ".join(_words(text)[1:])), key=len, reverse=True):
        line = line.replace(word, "***")
    return line
