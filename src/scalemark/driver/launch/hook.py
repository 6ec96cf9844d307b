"""data.hook: the user's own command, run before each run on real data, to flush a storage array for instance."""

import os
import re
import shlex
import shutil
from pathlib import Path

from scalemark.driver.launch.processes import supervise
from scalemark.errors import BadInput, one_line
from scalemark.protocol import hooks
from scalemark.system.host import read


def arguments(text: str) -> list[str]:
    """Split as a shell would, but no shell runs it."""
    try:
        program, *rest = shlex.split(text)
    except ValueError as error:
        raise BadInput(f"data.hook cannot be read ({error}). Write it as a command with its arguments.") from None
    if hooks.ALIAS.fullmatch(program):
        raise BadInput(f"data.hook={program} is an alias, shown in place of a hook's text. Give the command itself.")
    if re.match(r"\w+=", program):
        raise BadInput("data.hook starts with NAME=VALUE, but no shell reads it. Export the variable instead.")
    path = shutil.which(os.path.expanduser(program))  # noqa: PTH111
    if path is None:
        raise BadInput(f"data.hook: {program} is not a program that can be run. Check its path, and chmod +x it.")
    return [path, *rest]


def run(text: str, dataset: Path, folder: Path, timeout: float) -> str | None:
    """Runs the hook, and returns why it failed, or None."""
    log = folder / hooks.LOG
    status = supervise(arguments(text), {**os.environ, "SCALEMARK_DATASET": str(dataset)}, log, timeout, cwd=Path.cwd())
    if status == 0:
        return None
    last_line = one_line(_without_arguments((read(log) or "no output").splitlines()[-1], text), 200)
    ending = f"took over {timeout:g} s" if status is None else f"exited with status {status}"
    return f"data.hook {ending} ({last_line})"


def _without_arguments(line: str, text: str) -> str:
    """Masks the hook's arguments in a line of its output, since they may be secrets. Words under 6 characters stay."""
    for word in sorted(re.findall(r"""[^\s=:@&'"]{6,}""", " ".join(arguments(text)[1:])), key=len, reverse=True):
        line = line.replace(word, "***")
    return line
