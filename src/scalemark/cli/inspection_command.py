"""The flags that every inspection shares, and the path from its command line to inspection/skeleton.py."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from scalemark.cli.parsing import Parser, overrides_of, settings_parser
from scalemark.errors import BadInput
from scalemark.files import typed_path

if TYPE_CHECKING:
    from scalemark.inspection.skeleton import Inspection, Options


@dataclass(frozen=True)
class Command:
    name: str
    purpose: str
    description: str
    examples: Sequence[str]
    add_flags: Callable[[argparse.ArgumentParser], None]
    build: Callable[[argparse.Namespace, "Options"], "Inspection[Any]"]
    only_for_running: Sequence[str]  # the flags that --sweep refuses
    writes_by_default: bool = True  # a page and XML, to a folder of its name
    resumes: bool = False  # with sweep=NAME resume=true
    judge_files: Callable[[argparse.Namespace], int | None] | None = None  # the exit status, or None if given no files

    def parser(self) -> Parser:
        parser = settings_parser(self.name, self.description, "\n  ".join(["examples:", *self.examples]))
        self.add_flags(parser)
        parser.add_argument("--sweep", metavar="ID", help="judge this stored sweep, or `latest`, and run nothing")
        parser.add_argument("--json", action="store_true", help="print one object, with all else on stderr")
        parser.add_argument("--store", type=typed_path, metavar="DIR", help="the same as store=DIR")
        self._add_out(parser)
        return parser

    def inspection(self, arguments: argparse.Namespace) -> "Inspection[Any]":
        from scalemark.config.grammar import quoted
        from scalemark.inspection.skeleton import Options

        if arguments.sweep is not None:
            refuse_flags(arguments, "--sweep judges stored runs", self.only_for_running)
            if not arguments.sweep.strip():
                raise BadInput("--sweep is empty. Give a sweep's id, or `latest`.")
        overrides = [*overrides_of(arguments), *([f"store={quoted(str(arguments.store))}"] if arguments.store else [])]
        options = Options(overrides, arguments.config_dir, arguments.sweep, arguments.out, arguments.json)
        return self.build(arguments, options)

    def main(self, words: list[str]) -> int:
        try:
            arguments = self.parser().parse_intermixed_args(words)
            if self.judge_files and (status := self.judge_files(arguments)) is not None:
                return status

            from scalemark.inspection.skeleton import inspect

            return inspect(self.inspection(arguments))
        except BadInput:
            self.clear_out(words)
            raise

    def _add_out(self, parser: argparse.ArgumentParser) -> None:
        default = self.name if self.writes_by_default else None
        purpose = f"for index.html and junit.xml; default: {default or 'none are written'}"
        parser.add_argument("--out", type=typed_path, default=default, metavar="DIR", help=purpose)

    def clear_out(self, words: list[str]) -> None:
        """A refused command must not leave an earlier pass for CI to find, even if its flags cannot be parsed."""
        from scalemark.inspection import out_folder

        self._add_out(parser := Parser(f"scalemark {self.name}", add_help=False))
        if "dry_run=true" not in words:
            out_folder.clear(parser.parse_known_args(words)[0].out)


def refuse_flags(arguments: argparse.Namespace, why: str, flags: Sequence[str]) -> None:
    for flag in flags:
        if getattr(arguments, flag[2:].replace("-", "_")) is not None:
            raise BadInput(f"{why}, so {flag} would do nothing. Leave it out.")
