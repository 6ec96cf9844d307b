"""`scalemark submit [COMMAND] ...`: its own flags, and the commands that it can run."""

import argparse
from typing import TYPE_CHECKING

from scalemark.cli import inspections
from scalemark.cli.parsing import Parser, overrides_of, settings_parser
from scalemark.errors import BadInput, one_line, suggest

if TYPE_CHECKING:
    from scalemark.driver.jobs.submit import Preview

PURPOSE = "run, accept, check, diagnose, fabric or soak as a Slurm or PBS job"


_COMMANDS = {name: inspections.COMMANDS[name] for name in ("accept", "check", "diagnose", "fabric", "soak")}


def main(arguments: list[str]) -> int:
    flags = _with_own_flags(Parser("scalemark submit", add_help=False, allow_abbrev=False))
    own, words = flags.parse_known_args(arguments)
    if words and words[0] in _COMMANDS:
        if not own.print and not {"-h", "--help"} & set(words):
            _COMMANDS[words[0]].clear_out(words[1:])
        _submit_command(words[0], words[1:], time=own.time, only_print=own.print)
        return 0
    options = _sweep_parser().parse_intermixed_args(arguments)
    if options.overrides[:1] == ["run"]:
        del options.overrides[0]
    if word := next((word for word in options.overrides if word.isalpha()), None):
        names = ["run", *_COMMANDS]
        choices = f"Use one of {', '.join(names)}."
        advice = "Put it first." if word in names else suggest(word, names, choices)
        raise BadInput(f"`scalemark submit` cannot run {one_line(word, 40)} here. {advice}")

    from scalemark.driver.jobs.submit import submit

    submit(overrides_of(options), options.config_dir, time=options.time, only_print=options.print)
    return 0


def _submit_command(name: str, words: list[str], *, time: str | None, only_print: bool) -> None:
    parser = _COMMANDS[name].parser()
    parser.prog = f"scalemark submit {name}"
    if {"-h", "--help"} & set(words):
        _with_own_flags(parser)
    options = parser.parse_intermixed_args(words)

    from scalemark.driver.jobs.submit import Command, submit_command
    from scalemark.inspection.skeleton import estimate

    def preview(overrides: list[str]) -> "Preview":
        changed = argparse.Namespace(**{**vars(options), "overrides": overrides, "config_name": None})
        return estimate(_COMMANDS[name].inspection(changed))

    command = Command(name, words, overrides_of(options), options.config_dir, preview, _COMMANDS[name].resumes)
    submit_command(command, time=time, only_print=only_print)


def _sweep_parser() -> argparse.ArgumentParser:
    parser = settings_parser(
        "submit",
        f"Run a command as a batch job: run (the default), {', '.join(_COMMANDS)}. Name it first, then give its\n"
        "own keys and flags. docs/clusters.md explains the keys of site.",
        "examples:\n  scalemark submit gpus=8,16,32 launcher=slurm site.gpus_per_node=8 site.account=abc\n"
        "  scalemark submit check nodes=64 launcher=slurm site.gpus_per_node=8 --tolerance 3",
    )
    parser.add_argument("-m", "--multirun", action="store_true", help="as for run; a submitted sweep does not need it")
    return _with_own_flags(parser)


def _with_own_flags(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser.add_argument("--print", "--dry-run", action="store_true", help="print the script, and submit nothing")
    parser.add_argument(
        "--time", metavar="H:MM[:SS]", help="the wall time, such as 1:30, 90m or 2h; default: estimated"
    )
    return parser
