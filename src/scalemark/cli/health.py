"""The flags of `scalemark health`."""

from scalemark.cli.parsing import Parser, number
from scalemark.files import typed_path

PURPOSE = "check this node's GPUs, links and settings in a second"
_DESCRIPTION = (
    "Checks this node against the table of faults, and prints one line. It is safe beside a running job, and needs "
    "no store and no root. It exits 0 for pass, 1 for fail and 3 for inconclusive."
)


def main(words: list[str]) -> int:
    parser = Parser("scalemark health", description=_DESCRIPTION)
    parser.add_argument("--baseline", type=typed_path, metavar="FILE", help="a contract: the cards and NICs to expect")
    parser.add_argument(
        "--active",
        nargs="?",
        const=30,
        type=number(5, 3600),
        metavar="SECONDS",
        help="also probe the idle cards, within this time (30)",
    )
    parser.add_argument("--prometheus", type=typed_path, metavar="FILE", help="also write a file for node-exporter")
    parser.add_argument("--json", action="store_true", help="print one object, with every check")
    flags = parser.parse_args(words)
    from scalemark.inspection.health import command

    return command.main(command.Options(flags.baseline, flags.active, flags.prometheus, flags.json))
