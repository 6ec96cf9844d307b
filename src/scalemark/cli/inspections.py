"""The flags and help of diagnose, probe, check, fabric, soak and accept. inspection_command.py has the shared ones."""

import argparse
import dataclasses
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, get_args

from scalemark.cli.inspection_command import Command, refuse_flags
from scalemark.cli.parsing import number
from scalemark.errors import BadInput, one_line, suggest
from scalemark.files import typed_path
from scalemark.inspection.collective_names import folded, parse_bytes
from scalemark.protocol.fabric import Collective

if TYPE_CHECKING:
    from scalemark.inspection.fabric.capacity import Links
    from scalemark.inspection.skeleton import Inspection, Options

_EXITS = "It exits 0 for pass, 1 for fail and 3 for inconclusive."
_NAMED: list[Collective] = [name for name in get_args(Collective) if name != "unknown"]
_TIMED = _NAMED[:6]
_MAX_TITLE = 200
_MINUTES = number(0.01, 60 * 24 * 90)
_KEY = re.compile(r"[+~]*[\w.@]+=")


def _given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _size(least: str) -> Callable[[str], int]:
    def read(text: str) -> int:
        if (size := parse_bytes(text) or 0) < (parse_bytes(least) or 0):
            advice = "Write it like 512M or 8G"
            raise argparse.ArgumentTypeError(f"{one_line(text, 40)} is not a size from {least} to 1024G. {advice}")
        return size

    return read


def _diagnose_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--minutes", type=number(0, 10_000), metavar="N", help="after two rounds, start no more than fits; default: 9"
    )
    parser.add_argument("--no-remedies", action="store_true", default=None, help="stop at the verdict")


def _diagnose(arguments: argparse.Namespace, options: "Options") -> "Inspection[Any]":
    from scalemark.inspection.diagnose.command import DiagnoseCommand

    return DiagnoseCommand(options, **_given(arguments, "minutes", "no_remedies"))


def _probe_flags(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [PROBE ...] [KEY=VALUE ...]"
    parser.add_argument(
        "--max-bytes",
        type=_size("4B"),
        metavar="SIZE",
        help="a collective's largest size; default: 16G, or 16M on CPUs",
    )


def _probe(arguments: argparse.Namespace, options: "Options") -> "Inspection[Any]":
    from scalemark.inspection.probe.command import ProbeCommand

    names = tuple(word for word in options.overrides if "=" not in word)
    if names and options.sweep:
        raise BadInput(f"--sweep judges all the stored probes, so {one_line(names[0], 40)} would do nothing.")
    settings = [word for word in options.overrides if "=" in word]
    return ProbeCommand(dataclasses.replace(options, overrides=settings), names, arguments.max_bytes)


def _check_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--baseline",
        help="`fleet`, a sweep's id or `latest`, a store, or a file of minimums; "
        "default: fleet, or with --sweep the one that the check ran with",
    )
    parser.add_argument("--tolerance", type=number(0, 99), metavar="PERCENT", help="default: 5, or 0 for minimums")
    parser.add_argument("--max-repeats", type=number(2, 1000, int), metavar="N", help="default: 10")
    parser.add_argument("--at-once", type=number(1, 256, int), metavar="N", help="the most nodes to test at one time")


def _check(arguments: argparse.Namespace, options: "Options") -> "Inspection[Any]":
    from scalemark.inspection.check.command import CheckCommand

    if arguments.baseline is not None and not arguments.baseline.strip():
        raise BadInput("--baseline is empty. Give a file of minimum figures, a store, a sweep's id or `fleet`.")
    return CheckCommand(options, **_given(arguments, "baseline", "tolerance", "max_repeats", "at_once"))


def _fabric_flags(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [KEY=VALUE ...]\n       %(prog)s [options] PATH ..."
    pairs = parser.add_mutually_exclusive_group()
    pairs.add_argument(
        "--every-pair",
        action="store_true",
        default=None,
        help="launch each pair of N nodes by itself, in about N rounds",
    )
    pairs.add_argument(
        "--rounds",
        type=number(1, 10_000, int),
        metavar="N",
        help="rounds of pair tests; default: 1 or 2, and more if one is bad. One launch then times every pair",
    )
    parser.add_argument(
        "--collective",
        action="append",
        metavar="NAME",
        help=f"any of {', '.join(_TIMED)}, or all; default: all_reduce, "
        "and alltoall between nodes of several GPUs. With logs: assumed where a log names none",
    )
    parser.add_argument(  # smaller sizes time latency, not bandwidth
        "--max-bytes", type=_size("1M"), metavar="SIZE", help="such as 512M or 8G; default: 16G, or what fits in memory"
    )
    _links_flag(parser)


def _links_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--links", metavar="LINKS", help="each node's NICs and NVLink, such as 8x400G,nvlink4; default: detected"
    )


def _fabric(arguments: argparse.Namespace, options: "Options") -> "Inspection[Any]":
    from scalemark.inspection.fabric.command import FabricCommand
    from scalemark.inspection.fabric.plan import Schedule

    if paths := _paths(arguments):
        raise BadInput(f"{one_line(paths[0], 80)} is not KEY=VALUE. To judge logs, run `scalemark fabric PATH` here.")
    collectives = _collectives(arguments.collective, _TIMED)
    schedule = Schedule(collectives, **_given(arguments, "every_pair", "rounds", "max_bytes"))
    return FabricCommand(options, schedule, _links(arguments))


def _judge_logs(arguments: argparse.Namespace) -> int | None:
    if not (paths := _paths(arguments)):
        return None

    from scalemark.inspection.fabric.command import FabricCommand
    from scalemark.inspection.skeleton import Options

    if settings := [word for word in arguments.overrides if word not in paths]:
        raise BadInput(
            f"{one_line(paths[0], 80)} is taken as a log, and {settings[0]} as a setting. Give only one kind."
        )
    unused = ["--every-pair", "--rounds", "--max-bytes", "--sweep", "--store", "--config-dir", "--config-name"]
    refuse_flags(arguments, "Logs are judged as they are, and not stored", unused)
    named = _collectives(arguments.collective, _NAMED)
    if len(named) > 1:
        raise BadInput("With logs, --collective says what the unnamed ones timed. Give it one name.")
    command = FabricCommand(Options([], out=arguments.out, as_json=arguments.json), links=_links(arguments))
    return command.judge_logs(list(map(typed_path, paths)), next(iter(named), None))


def _links(arguments: argparse.Namespace) -> "Links | None":
    from scalemark.inspection.fabric import capacity

    return None if arguments.links is None else capacity.parse(arguments.links)


def _paths(arguments: argparse.Namespace) -> list[str]:
    return [word for word in arguments.overrides if not _KEY.match(word) or os.path.lexists(word)]


def _collectives(typed: list[str] | None, known: list[Collective]) -> list[Collective]:
    by_letters = {folded(name): [name] for name in known} | {"all": _TIMED}
    chosen: list[Collective] = []
    for word in (word for text in typed or [] for word in text.split(",")):
        if (letters := folded(word)) not in by_letters:
            advice = suggest(word, known, f"Use one of {', '.join(known)}.")
            raise BadInput(f"--collective {one_line(word, 40)!r} is not known here. {advice}")
        chosen += by_letters[letters]
    return list(dict.fromkeys(chosen))


def _soak_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minutes", type=_MINUTES, metavar="N", help="default: 30; a day is 1440")


def _soak(arguments: argparse.Namespace, options: "Options") -> "Inspection[Any]":
    from scalemark.inspection.soak.command import SoakCommand

    return SoakCommand(options, **_given(arguments, "minutes"))


def _accept_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minutes", type=_MINUTES, metavar="N", help="in all, with the soak; default: 30")
    parser.add_argument(
        "--baseline", type=typed_path, metavar="FILE", help="the contract: what was ordered, and minimum figures"
    )
    parser.add_argument("--title", metavar="TEXT", help="for the document, such as the order's number")
    parser.add_argument("--after", metavar="ID", help="after a repair: the sweep of the earlier visit, or `latest`")
    _links_flag(parser)


def _accept(arguments: argparse.Namespace, options: "Options") -> "Inspection[Any]":
    from scalemark.inspection.accept.command import AcceptCommand

    if arguments.after is not None and not arguments.after.strip():
        raise BadInput("--after is empty. Give a sweep's id, or `latest`.")
    if len(arguments.title or "") > _MAX_TITLE:
        raise BadInput(f"--title is over {_MAX_TITLE} characters. Shorten it.")
    given = _given(arguments, "minutes", "baseline", "after")
    return AcceptCommand(options, heading=arguments.title, links=_links(arguments), **given)


_ALL = [
    Command(
        "accept",
        "every test of a new cluster, and one document to sign",
        f"Test health, the probes, training, the network and a soak within a budget of time.\n{_EXITS}",
        [
            "scalemark accept launcher=slurm --baseline contract.csv",
            "scalemark accept launcher=slurm --after latest    # after a repair",
            "scalemark submit accept --minutes 120 nodes=64 launcher=slurm site.gpus_per_node=8",
        ],
        _accept_flags,
        _accept,
        ["--minutes", "--after"],
        resumes=True,
    ),
    Command(
        "diagnose",
        "why a run is slow",
        "Why a run is slow. It takes the keys of `scalemark run`, by default with all GPUs and data=imagenet.",
        ["scalemark diagnose gpus=8 data.root=/data/imagenet"],
        _diagnose_flags,
        _diagnose,
        ["--minutes", "--no-remedies"],
        writes_by_default=False,
    ),
    Command(
        "probe",
        "all-reduce, GPU-to-GPU, host-to-device, arithmetic and memory rates",
        "Measure the hardware with no model. The default is rates, copy, p2p and allreduce. Name any of those,\n"
        f"or of allgather, reducescatter, alltoall, broadcast and sendrecv.\n{_EXITS}",
        ["scalemark probe allreduce alltoall --max-bytes 8G gpus=16 launcher=slurm"],
        _probe_flags,
        _probe,
        ["--max-bytes"],
        writes_by_default=False,
    ),
    Command(
        "check",
        "accept or reject a machine",
        f"Accept or reject a machine. {_EXITS}",
        ["scalemark check launcher=slurm", "scalemark check --baseline minimums.csv"],
        _check_flags,
        _check,
        ["--max-repeats", "--at-once"],
        resumes=True,
    ),
    Command(
        "fabric",
        "test the network, and name the bad node or link",
        f"Test the network by pairs of nodes, and name the bad node or link. Or judge nccl-tests logs.\n{_EXITS}",
        [
            "scalemark fabric launcher=slurm",
            "scalemark fabric launcher=mpi launcher.hosts=hostfile --every-pair",
            "scalemark fabric nccl-logs/ --links 8x400G",
        ],
        _fabric_flags,
        _fabric,
        ["--every-pair", "--rounds", "--max-bytes", "--collective"],
        judge_files=_judge_logs,
    ),
    Command(
        "soak",
        "hours of training, with a vote that catches wrong arithmetic",
        "Keep every device under a training load, and name any that computes a wrong result, slows down or logs "
        f"errors.\n{_EXITS}",
        [
            "scalemark soak",
            "scalemark submit soak --minutes 4320 nodes=64 launcher=slurm site.gpus_per_node=8",
            "scalemark soak --sweep latest    # also while it runs, or after it was killed",
        ],
        _soak_flags,
        _soak,
        ["--minutes"],
    ),
]
COMMANDS = {command.name: command for command in _ALL}
