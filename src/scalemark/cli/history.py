"""`scalemark history`."""

import argparse
import json

from scalemark import terminal
from scalemark.cli.parsing import Parser, chosen_store, store_option

_STATUS = {"steady": 0, "improved": 0, "regressed": 1, "unknown": 3}
_EPILOG = (
    "Exits 0 if steady or improved, 1 if any series that is still measured has regressed, and 3 if that is not known. "
    "Bad input, and trouble with the store or MLflow, is 2."
)


def _history(options: argparse.Namespace) -> int:
    from scalemark.analysis import grouping, history, selection
    from scalemark.analysis.history import text
    from scalemark.analysis.load import load_all

    filters = selection.parse(options.filters)
    records = load_all(chosen_store(options))
    runs = grouping.unify_device_names([record for record in records if record.is_run])
    results = selection.select(runs, selection.with_whole_ids(filters, records))
    recent = selection.since(results, options.since)
    if results and not recent:
        terminal.warn(f"No run has a date on or after {options.since}.")
    histories = history.judge(results, recent)
    if options.json:
        terminal.say(json.dumps(text.as_json(histories), indent=2))
    else:
        terminal.say("\n".join(text.as_lines(histories)))
    return _STATUS[history.verdict(histories)]


def add_to(commands: "argparse._SubParsersAction[Parser]") -> None:
    parser = commands.add_parser(
        "history", parents=[store_option()], help="each point over time: has it got slower?", epilog=_EPILOG
    )
    parser.add_argument("filters", nargs="*", metavar="KEY=VALUE", help="only these runs, such as gpus=8 or host=node1")
    parser.add_argument("--since", metavar="DATE", help="only runs from this date on, such as 2026-01-31")
    parser.add_argument("--json", action="store_true", help="print one object, with verdict and series")
    parser.set_defaults(command=_history)
