"""`scalemark plan`, and the flags that describe a job, which the report takes too."""

import argparse
import contextlib
import json
import re
import shlex
import sys
from typing import TYPE_CHECKING

from scalemark import terminal
from scalemark.cli.parsing import Parser, chosen_store, number, store_option
from scalemark.config import times
from scalemark.errors import BadInput, one_line
from scalemark.files import typed_path
from scalemark.protocol.units import IMAGES, TOKENS

if TYPE_CHECKING:
    from scalemark.analysis.plan.job import Job

PURPOSE = "how many GPUs a job needs, how long it takes and what it costs"
_EXAMPLES = """\
examples:
  scalemark plan model=resnet50 --images 1,281,167 --epochs 90 --deadline 12h
  scalemark plan model=llama_8b --tokens 300B --deadline 30d --budget 50k --prices prices.csv

It plans from the store's runs, so measure your model first. docs/plan-a-job.md says more."""


def main(words: list[str]) -> int:
    options = _parser().parse_intermixed_args(words)
    if any(term.lower() == "dry_run=true" for term in options.filters):
        command = shlex.join(["scalemark", "run", *options.filters])
        raise BadInput(f"A plan is made from measured runs. To see whether a model fits a card, use `{command}`.")
    if not (job := job_of(options)):
        raise BadInput("Say how much work the job is: --images N with --epochs N, or --tokens N.")

    from scalemark.analysis import grouping, selection
    from scalemark.analysis.compare.price_list import read_prices
    from scalemark.analysis.load import load_all
    from scalemark.analysis.plan import text
    from scalemark.analysis.plan.options import plan

    filters = selection.parse(options.filters)
    with contextlib.redirect_stdout(sys.stderr):  # loading a store prints progress
        prices = read_prices(options.prices) if options.prices else None
        records = load_all(chosen_store(options))
    runs = grouping.unify_device_names([record for record in records if record.is_run])
    made = plan(selection.select(runs, selection.with_whole_ids(filters, records)), job, prices)
    terminal.say(json.dumps(text.as_json(made), indent=2) if options.json else text.as_text(made))
    return 0


def _parser() -> Parser:
    parser = Parser(
        prog="scalemark plan",
        description=f"{PURPOSE[0].upper()}{PURPOSE[1:]}.",
        epilog=_EXAMPLES,
        parents=[store_option(), job_options()],
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("filters", nargs="*", metavar="KEY=VALUE", help="only these runs, such as model=resnet50")
    parser.add_argument("--prices", type=typed_path, metavar="FILE", help="a table of hourly or purchase prices")
    parser.add_argument("--json", action="store_true", help="print one object, with options and recommended")
    return parser


def job_options() -> Parser:
    """A parent parser."""
    parser = Parser(add_help=False)
    group = parser.add_argument_group("the job to plan")
    group.add_argument("--images", type=_size, metavar="N", help="in one epoch, such as 1,281,167 or 14M")
    group.add_argument(
        "--epochs", type=number(0.001, 1e6), metavar="N", help="default: 1. Alone, of the dataset that was read."
    )
    group.add_argument("--tokens", type=_size, metavar="N", help="for a language model, such as 300B or 1.4T")
    group.add_argument("--deadline", type=_hours, metavar="TIME", help="how long it may take, such as 36h or 2d")
    group.add_argument("--budget", type=_money, metavar="AMOUNT", help="what it may cost, in the currency of --prices")
    return parser


def job_of(options: argparse.Namespace) -> "Job | None":
    """None if no flag describes a job."""
    if options.images and options.tokens:
        raise BadInput("Give --images or --tokens, and not both.")
    size = options.images or options.tokens or 0
    if not size and not options.epochs:
        if given := [f"--{flag}" for flag in ("deadline", "budget") if getattr(options, flag)]:
            raise BadInput(f"{given[0]} needs the size of the job. Add --images N or --tokens N.")
        return None

    from scalemark.analysis.plan.job import Job

    budget, currency = options.budget or (None, None)
    return Job(TOKENS if options.tokens else IMAGES, size, options.epochs or 1, options.deadline, budget, currency)


def _size(text: str) -> float:
    """1.281 is refused: it may mean 1,281, and there is no such thing as part of an image."""
    from scalemark.importers import numerals

    value = None if numerals.currency(text) else numerals.amount(text)
    if not value or abs(value - round(value)) > 1e-12 * value:
        raise argparse.ArgumentTypeError(
            f"{one_line(text, 40)} is not a whole number from 1 to 1e18. Write 1,281,167, 300B or 1.4T"
        )
    return round(value)


def _money(text: str) -> tuple[float, str | None]:
    """The amount, and any currency that was typed with it."""
    from scalemark.importers import numerals

    _refuse_two_readings(text)
    currency = numerals.currency(text.strip().upper())
    if not (value := numerals.amount(text.upper().replace(currency or "", "", 1))):
        raise argparse.ArgumentTypeError(f"{one_line(text, 40)} is not an amount above 0. Write 500, 12,000 or 50k")
    return value, currency


def _refuse_two_readings(text: str) -> None:
    from scalemark.importers import numerals

    if typed := numerals.point_or_thousands(text):
        whole = typed.replace(".", "")
        raise argparse.ArgumentTypeError(f"{typed} could be {whole} or {float(typed):g}. Write {whole}, or {typed}0")


def _hours(text: str) -> float:
    _refuse_two_readings(text)
    if re.fullmatch(r"[\d.,]+ ?M", text.strip()):
        raise argparse.ArgumentTypeError(f"{one_line(text, 40)} could be minutes or months. Write 90min, or 60d")
    if not (seconds := times.seconds(text)):
        raise argparse.ArgumentTypeError(f"{one_line(text, 40)} is not a length of time. Write 90m, 36h, 2d or 3w")
    return seconds / 3600
