"""argparse, with its errors as ours."""

import argparse
from collections.abc import Callable
from typing import NoReturn

from scalemark.errors import BadInput
from scalemark.files import typed_path
from scalemark.store.records import Store

DEFAULT_STORE = "mlruns"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}. See `{self.prog} --help`.")


def number(low: float, high: float, kind: type = float) -> Callable[[str], float]:
    def read(text: str) -> float:
        try:
            value: float = kind(text.strip().removesuffix("%"))
        except ValueError:
            value = low - 1
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"{text} is not a number from {low:g} to {high:g}")
        return value

    return read


def settings_parser(name: str, description: str, epilog: str | None = None, add_help: bool = True) -> Parser:
    """For a command that takes KEY=VALUE settings."""
    formatter = argparse.RawDescriptionHelpFormatter
    parser = Parser(f"scalemark {name}", None, description, epilog, formatter_class=formatter, add_help=add_help)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--config-dir", "-cd", type=typed_path, metavar="DIR", help="a folder of your own options")
    parser.add_argument("--config-name", "-cn", metavar="NAME", help="start from DIR/NAME.yaml")
    return parser


def overrides_of(options: argparse.Namespace) -> list[str]:
    """--config-name becomes an override, so that it reaches job scripts and the sweep's name."""
    return [*([f"hydra.job.config_name={options.config_name}"] if options.config_name else []), *options.overrides]


def store_option() -> Parser:
    """A parent parser with --store."""
    parser = Parser(add_help=False)
    parser.add_argument("--store", type=typed_path, metavar="DIR", help=f"default: {DEFAULT_STORE}")
    return parser


def chosen_store(options: argparse.Namespace) -> Store:
    """The store that --store names must exist. The default one need not."""
    store = Store(options.store or typed_path(DEFAULT_STORE))
    if options.store and not store.exists:
        raise BadInput(f"There is no store at {store.path}. Give the folder that a sweep had as store=.")
    return store
