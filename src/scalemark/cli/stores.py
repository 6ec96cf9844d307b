"""The commands that show a store."""

import argparse
import json

from scalemark import terminal
from scalemark.cli.parsing import Parser, chosen_store, store_option


def _list(options: argparse.Namespace) -> int:
    from scalemark.analysis import grouping, listing, selection
    from scalemark.analysis.load import load_all
    from scalemark.protocol import hooks
    from scalemark.store import verdicts

    store, filters = chosen_store(options), selection.parse(hooks.hidden(options.filters, "overrides"))
    selection.since([], options.since)  # refuse a bad date before the store is opened
    records = load_all(store)
    runs = {run.id: run for run in grouping.unify_device_names([record for record in records if record.is_run])}
    results = [runs.get(record.id, record) for record in records]  # devices have the names that the report gives
    chosen = selection.since(selection.select(results, filters), options.since)
    standing = verdicts.standing(store, results)
    sweeps = [] if filters or options.since else listing.unreadable(store, results, standing)
    sweeps += listing.sweeps(chosen, standing)
    if options.json:
        terminal.say(json.dumps({"sweeps": sweeps}, indent=2))
    elif sweeps:
        terminal.say(listing.as_text(sweeps))
    elif results:
        terminal.say(f"No sweep has a run since {options.since}.")
    else:
        terminal.say(f"{store.path} has no runs yet. `make bench` measures some, and `scalemark import` reads others'.")
    return 0


def _ui(options: argparse.Namespace) -> int:
    from scalemark.analysis import annotate
    from scalemark.store.ui import serve

    serve(chosen_store(options), options.port, lambda tracker, most: annotate.all_sweeps(tracker, max_reports=most))
    return 0


def _sync(options: argparse.Namespace) -> int:
    from scalemark.analysis import annotate
    from scalemark.store.tracking import Refused, connect, sync

    store = chosen_store(options)
    try:
        added, status = sync(store, everything=options.all) if store.exists else 0, 0
    except Refused as error:  # the other runs still get their summaries
        terminal.warn(str(error))
        added, status = error.added, error.status
    terminal.say(f"{terminal.count(added, 'run')} added to MLflow, from {terminal.count(len(store.ids()), 'record')}.")
    if store.exists:
        annotate.all_sweeps(connect(store))
    return status


def add_to(commands: "argparse._SubParsersAction[Parser]") -> None:
    listed = commands.add_parser(
        "list", parents=[store_option()], help="the store's sweeps and inspections, with verdicts"
    )
    listed.add_argument("filters", nargs="*", metavar="KEY=VALUE", help="only these runs, such as device=h100")
    listed.add_argument("--since", metavar="DATE", help="only runs from this day on, such as 2026-01-31")
    listed.add_argument("--json", action="store_true", help="print one object")
    listed.set_defaults(command=_list)

    ui = commands.add_parser("ui", parents=[store_option()], help="the MLflow UI, on loopback")
    ui.add_argument("--port", type=int, help="default: the first free one from 5000")
    ui.set_defaults(command=_ui)

    sync = commands.add_parser("sync", parents=[store_option()], help="send records to MLflow")
    sync.add_argument("--all", action="store_true", help="also runs that MLflow has purged or lost")
    sync.set_defaults(command=_sync)
