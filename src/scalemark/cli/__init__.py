"""The `scalemark` command. Each subcommand imports what it needs, so that --help and mistakes are quick."""

import sys
import traceback
from collections.abc import Sequence

from scalemark import __version__, terminal
from scalemark.cli import health, inspections, launching, plan, reading, submit
from scalemark.cli.parsing import Parser
from scalemark.driver import interrupts, lifetime
from scalemark.errors import ScalemarkError


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    interrupts.install()
    # Where status 1 means that the machine failed, trouble of our own must not look like that.
    trouble = 2 if arguments[:1] and arguments[0] in (*inspections.COMMANDS, "health", "history") else 1
    try:
        with lifetime.command:
            return _dispatch(arguments)
    except ScalemarkError as error:
        terminal.warn(f"scalemark: {error}")
        return max(trouble, error.status)
    except interrupts.Interrupted as signal:
        return signal.status
    except OSError as error:
        place = f" at {error.filename}" if error.filename else ""
        terminal.warn(
            f"scalemark: {error.strerror or error}{place}. Check the path, its permissions and its free space."
        )
        return trouble
    except Exception:
        terminal.warn(f"{traceback.format_exc()}scalemark: this is a fault in scalemark. Please report it.")
        return trouble


def _dispatch(arguments: list[str]) -> int:
    """argparse cannot mix flags and KEY=VALUE words in a subcommand, so those commands have their own parsers."""
    name, *words = arguments or [""]
    if name == "health":
        return health.main(words)
    if name == "submit":
        return submit.main(words)
    if name == "plan":
        return plan.main(_with_store_flag(words))
    if name in inspections.COMMANDS:
        return inspections.COMMANDS[name].main(words)
    if name in launching.COMMANDS:
        options = launching.COMMANDS[name][0]().parse_intermixed_args(words)
    else:
        options = _parser().parse_args([*arguments[:1], *_with_store_flag(words)])
    status: int = options.command(options)
    return status


def _with_store_flag(words: list[str]) -> list[str]:
    """A command that reads a store takes store=DIR, as the one that wrote it did."""
    stores = {n for n, word in enumerate(words) if word.startswith("store=") and words[n - 1 : n] != ["--set"]}
    return [*(f"--{words[n]}" for n in sorted(stores)), *(word for n, word in enumerate(words) if n not in stores)]


def train() -> int:
    return main(["run", *sys.argv[1:]])


def _parser() -> Parser:
    parser = Parser(prog="scalemark", description="How fast your machines train, and how that scales.")
    parser.add_argument("--version", action="version", version=f"scalemark {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (_, purpose) in launching.COMMANDS.items():
        commands.add_parser(name, help=purpose)
    for name, command in inspections.COMMANDS.items():
        commands.add_parser(name, help=command.purpose)
    commands.add_parser("health", help=health.PURPOSE)
    commands.add_parser("submit", help=submit.PURPOSE)
    commands.add_parser("plan", help=plan.PURPOSE)
    reading.add_to(commands)
    return parser
