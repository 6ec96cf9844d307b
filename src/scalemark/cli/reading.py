"""The commands that work on stores, datasets and the inventory."""

import argparse
import dataclasses
import json

from scalemark import terminal
from scalemark.cli import expect, history, plan, stores
from scalemark.cli.parsing import DEFAULT_STORE, Parser, chosen_store, number, store_option
from scalemark.datasets.tools import arguments as data_commands
from scalemark.files import typed_path
from scalemark.store.records import Store

_COMPARE_HELP = """A and B may each be:
  a run's id, or a part of it    20260131-090000-1a2b3c4d
  settings that pick one result  device=h100,gpus=8,precision=fp16
  a published figure             published-mlperf-h100-sxm-8
  a log or other result file     old/train.log
  a figure that you type         images_per_second=10509,device=P100,gpus=4,batch=512,data=synthetic
"""


def _report(options: argparse.Namespace) -> int:
    from scalemark.analysis.report.command import report
    from scalemark.inspection.diagnose.page import diagnoses

    named = [f"{key}={value}" for key in ("experiment", "sweep") if (value := getattr(options, key))]
    report(
        chosen_store(options),
        options.out,
        [*named, *options.filters],
        baseline=options.baseline,
        prices=options.prices,
        with_published=options.published,
        dlbs=options.dlbs,
        title=options.title,
        workload=options.workload,
        gpus=options.gpus,
        job=plan.job_of(options),
        first_sections=[diagnoses],
    )
    return 0


def _compare(options: argparse.Namespace) -> int:
    from scalemark.analysis.compare.command import compare

    compare(chosen_store(options), options.a, options.b)
    return 0


def _import(options: argparse.Namespace) -> int:
    from scalemark.analysis import annotate
    from scalemark.importers.command import import_paths

    store = Store(options.store or typed_path(DEFAULT_STORE))
    return import_paths(
        options.paths,
        store,
        options.set,
        keep=options.keep_column,
        ignore=options.ignore_column,
        after_sync=annotate.changed_sweeps,
    )


def _info(options: argparse.Namespace) -> int:
    from scalemark.inspection import info, topology

    if options.file:
        parsed = info.pasted(None if options.file == "-" else typed_path(options.file))
        terminal.say(json.dumps(dataclasses.asdict(parsed), indent=2) if options.json else topology.draw(parsed))
    else:
        terminal.say(json.dumps(info.machine(), indent=2) if options.json else info.as_text(info.machine()))
    return 0


def add_to(commands: "argparse._SubParsersAction[Parser]") -> None:
    stored = store_option()

    report = commands.add_parser(
        "report", parents=[stored, plan.job_options()], help="which card to choose, with findings, figures and tables"
    )
    report.add_argument("--out", type=typed_path, default="reports", metavar="DIR", help="default: reports")
    report.add_argument("filters", nargs="*", metavar="KEY=VALUE", help="only these runs, such as precision=fp16,bf16")
    report.add_argument("--experiment", metavar="NAME", help="only this experiment")
    report.add_argument("--sweep", metavar="ID", help="only this sweep, or `latest`")
    report.add_argument("--baseline", metavar="CARD", help="the card that others are compared with, such as a100")
    report.add_argument("--prices", type=typed_path, metavar="FILE", help="a table of hourly or purchase prices")
    report.add_argument("--title", default="Training benchmark", metavar="TEXT", help="the study's name")
    report.add_argument("--workload", metavar="WORDS", help="rank the cards on this workload, such as tf32,dali")
    report.add_argument("--gpus", type=number(1, 1e6, int), metavar="N", help="rank the cards at this server size")
    report.add_argument("--published", action="store_true", help="draw the published figures too")
    report.add_argument("--dlbs", type=typed_path, metavar="FILE", help="also write the runs as DLBS's results JSON")
    report.set_defaults(command=_report)

    compare = commands.add_parser(
        "compare",
        parents=[stored],
        help="two results side by side",
        epilog=_COMPARE_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    compare.add_argument("a", metavar="A")
    compare.add_argument("b", metavar="B")
    compare.set_defaults(command=_compare)

    importer = commands.add_parser("import", parents=[stored], help="other tools' results, tables and other stores")
    importer.add_argument("paths", nargs="+", type=typed_path, metavar="PATH", help="files or folders")
    importer.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="what the files do not say, such as device=H100"
    )
    for flag, effect in (("--keep-column", "is a setting"), ("--ignore-column", "is not a setting")):
        importer.add_argument(
            flag, action="append", default=[], metavar="NAME", help=f"this column of a table {effect}"
        )
    importer.set_defaults(command=_import)

    expect.add_to(commands)
    history.add_to(commands)
    stores.add_to(commands)

    data_commands.add_to(
        commands.add_parser("data", help="prepare, generate, resize, pack, replicate or verify a dataset")
    )

    info = commands.add_parser("info", help="this machine's inventory and topology")
    info.add_argument("file", nargs="?", metavar="FILE", help="draw this output of `nvidia-smi topo -m`; - is stdin")
    info.add_argument("--json", action="store_true")
    info.set_defaults(command=_info)
