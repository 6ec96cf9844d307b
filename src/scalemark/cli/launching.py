"""The commands that run a sweep: `run` and `dlbs`."""

import argparse

from scalemark import terminal
from scalemark.cli.parsing import Parser, overrides_of, settings_parser
from scalemark.errors import BadInput
from scalemark.files import typed_path


def _run(options: argparse.Namespace) -> int:
    from scalemark.cli import describing
    from scalemark.config.compose import compose

    if options.help:
        terminal.say(f"{_run_parser().format_help()}\n{describing.keys_help(options.config_dir)}")
        return 0
    if (options.package or options.resolve) and not (options.cfg or options.info):
        raise BadInput("--package and --resolve apply to printing the settings. Add --cfg job.")
    request = compose(overrides_of(options), multirun=options.multirun, config_dir=options.config_dir)
    if options.info:
        terminal.say(describing.info(request, options.config_dir, options.info, options.package))
    elif options.cfg:
        terminal.say(describing.settings(request, options.package))
    else:
        from scalemark.driver.sweep import sweep

        return sweep(request)
    return 0


def _dlbs(options: argparse.Namespace) -> int:
    from scalemark.dlbs.command import run

    path, words = options.config, options.words
    if not path and words and ("=" not in words[0] or words[0].endswith(".json")):
        path = typed_path(words.pop(0))
    if not (path or options.parameters or options.variables):
        raise BadInput("Name a DLBS experiment file. See `scalemark dlbs --help`.")
    names = ("parameters", "variables", "extensions", "config_dir", "dry_run", "as_json")
    return run(path, words, **{name: getattr(options, name) for name in names})


def _run_parser() -> argparse.ArgumentParser:
    parser = settings_parser("run", "Run the benchmark. Example: scalemark run -m gpus=1,2,4,8 data=dali", None, False)
    parser.set_defaults(command=_run)
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over values such as gpus=1,2,4")
    parser.add_argument("-h", "--help", action="store_true", help="show this, with the options in --config-dir too")
    parser.add_argument("--cfg", "-c", choices=["job"], help="print each point's settings and stop")
    parser.add_argument("--package", "-p", metavar="GROUP", help="with --cfg: only this group or key")
    parser.add_argument("--resolve", action="store_true", help="with --cfg: resolve interpolations (always on)")
    parts = ["all", "searchpath", "defaults", "defaults-tree", "config"]
    parser.add_argument("--info", "-i", nargs="?", const="all", choices=parts, help="print what is loaded and stop")
    return parser


def _dlbs_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="scalemark dlbs",
        usage="%(prog)s CONFIG.json [options] [KEY=VALUE ...]",
        description="Run a DLBS experiment file as a sweep. docs/migrating.md says what each parameter becomes.",
        epilog='example:\n  scalemark dlbs config.json -Vexp.gpus=\'["0", "0,1"]\' runtime=host --dry-run',
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("words", nargs="*", metavar="KEY=VALUE", help="keys of `scalemark run`, for every experiment")
    parser.add_argument("--config", type=typed_path, metavar="FILE", help="the same as CONFIG.json")
    for flag, name, shape in [
        ("-P", "parameter", "KEY=JSON"),
        ("-V", "variable", "KEY=JSON"),
        ("-E", "extension", "JSON"),
    ]:
        parser.add_argument(flag, dest=f"{name}s", action="append", default=[], metavar=shape, help=f"one more {name}")
    parser.add_argument("--config-dir", "-cd", type=typed_path, metavar="DIR", help="a folder of your own options")
    parser.add_argument("--dry-run", action="store_true", help="print the plan only")
    parser.add_argument(
        "--json", dest="as_json", action="store_true", help="with --dry-run: each experiment's overrides"
    )
    parser.set_defaults(command=_dlbs)
    return parser


COMMANDS = {
    "run": (_run_parser, "one run, or with -m a sweep"),
    "dlbs": (_dlbs_parser, "a DLBS experiment file as a sweep"),
}
