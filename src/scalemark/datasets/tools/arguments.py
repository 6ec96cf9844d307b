"""The command line of `scalemark data`. A command's module is imported only when it runs."""

from __future__ import annotations

import argparse
import importlib
from collections.abc import Callable

from scalemark.files import typed_path


def add_to(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, purpose: str, *paths: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        for path in paths:
            added.add_argument(path, type=typed_path, metavar=path.upper())
        added.add_argument("--workers", type=_within(1024), metavar="N", help="default: one for each core")
        return added

    def finish(added: argparse.ArgumentParser, name: str, *keys: str) -> None:
        added.set_defaults(command=_lazily(name, [*keys, "workers"]))

    prepare = command("prepare", "unpack ImageNet's tar files, or Kaggle's tree, into class folders", "source", "dest")
    prepare.add_argument(
        "--labels", type=typed_path, metavar="PATH", help="val's devkit, CSV or XML annotations; default: from SOURCE"
    )
    prepare.add_argument("--split", choices=["train", "val"], help="only this one; default: all that SOURCE has")
    finish(prepare, "prepare", "source", "dest", "labels", "split")

    resize = command("resize", "shrink each image's shorter side", "source", "dest")
    resize.add_argument("--size", type=_within(65_500), default=480, metavar="PIXELS", help="default: 480")
    finish(resize, "resize", "source", "dest", "size")

    pack = command("pack", "pack class folders into TFRecord shards, with DALI's indexes", "source", "dest")
    pack.add_argument(
        "--shards",
        type=_within(99_999),
        metavar="N",
        help="for train, and val gets an eighth as many; default: 1024 for ImageNet, fewer for a smaller set",
    )
    finish(pack, "pack", "source", "dest", "shards")

    replicate = command("replicate", "make real copies of a dataset, to outgrow every cache", "source", "dest")
    replicate.add_argument("--copies", type=_within(99_999), required=True, metavar="N")
    finish(replicate, "replicate", "source", "dest", "copies")

    generate = command("generate", "write generated images that stand in for ImageNet", "dest")
    generate.add_argument(
        "--images", type=_within(10**9), default=10_000, metavar="N", help="about 110 kB each; default: 10000"
    )
    finish(generate, "generate", "dest", "images")

    finish(command("verify", "count a dataset, and name every unreadable file", "source"), "verify", "source")


def _lazily(name: str, keys: list[str]) -> Callable[[argparse.Namespace], int]:
    def run(options: argparse.Namespace) -> int:
        function = getattr(importlib.import_module(f"{__package__}.{name}"), name)
        return function(**{key: getattr(options, key) for key in keys}) or 0

    return run


def _within(most: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        value = int(text.replace(",", ""))
        if not 1 <= value <= most:
            raise argparse.ArgumentTypeError(f"{text} is not from 1 to {most:,}")
        return value

    return number
