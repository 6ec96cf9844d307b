"""A node's answers about its own files: see protocol/node_files.py. Only generated images need more than Python."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from scalemark.datasets import catalogue, find, generate
from scalemark.errors import BadInput, ScalemarkError
from scalemark.files import cache_folder, digest, free_bytes, read_json, typed_path, write_json
from scalemark.protocol.node_files import ANSWER, QUESTION, UNWRITABLE, Answer, Images, Question
from scalemark.protocol.order import NODE_CACHE, NODE_HOME


def answer(folder: Path, rank: int, ranks: int) -> None:
    try:
        found = _answer(read_json(folder / QUESTION), rank, ranks)
    except ScalemarkError as error:
        found = Answer(problem=str(error))
    write_json(folder / ANSWER.format(rank), found, durable=False)


def _answer(question: Question, rank: int, ranks: int) -> Answer:
    if "root" in question:
        location = find.for_run(typed_path(question["root"]), question["split"], for_eval=question["for_eval"])
        # Nodes with one home share a cache, where their own copies of a dataset must not evict each other's listing.
        dataset = catalogue.open_dataset(location, copy=location.folder.stat().st_ino)
        return Answer(images=_images(dataset, location.shards, in_home=question["root"].startswith("~")))
    if "generated" in question:
        os.environ["SCALEMARK_CACHE"] = question["cache"]
        try:
            return Answer(images=_images(generate.cached_dataset(question["generated"]), (), in_home=False))
        except ImportError as error:
            raise BadInput(f"Generated images need NumPy and Pillow ({error}). Give data.root.") from None
    if "checkpoints" in question:
        target = typed_path(question["checkpoints"])
        if (free := free_bytes(target)) is None:
            raise BadInput(UNWRITABLE.format(target))
        return Answer(
            free=free, met=ranks == 1 or _meet(target / question["meeting"], rank, ranks, question["seconds"])
        )
    program = os.path.expanduser(question["program"])  # noqa: PTH111
    path = Path.home() / program
    return Answer(exists=os.path.exists(path), runs=bool(shutil.which(program)), is_folder=os.path.isdir(path))  # noqa: PTH110, PTH112


def _images(dataset: catalogue.Dataset, shards: tuple[Path, ...], *, in_home: bool) -> Images:
    """Every rank gets the same input, so the listing gets a link whose name is the same on every node."""
    own = {cache_folder(): NODE_CACHE, **({Path.home(): NODE_HOME} if in_home else {})}

    def anywhere(path: Path) -> str:
        return str(next((name / path.relative_to(top) for top, name in own.items() if path.is_relative_to(top)), path))

    listings = dataset.listing.parents[1]
    link = listings / f"for-{digest([anywhere(dataset.folder), dataset.identity['id']])}"
    partial = link.with_name(f".{uuid.uuid4().hex}")
    partial.symlink_to(dataset.listing.relative_to(listings))
    partial.replace(link)
    return Images(
        folder=anywhere(dataset.folder),
        shards=list(map(anywhere, shards)),
        listing=anywhere(link),
        paths=[anywhere(listings if path == dataset.listing else path) for path in dataset.paths()],
        identity=dataset.identity,
    )


def _meet(place: Path, rank: int, ranks: int, seconds: float) -> bool:
    """Rank 0 makes the folder, and each other rank that sees it leaves a mark there."""

    def within_the_time(happened: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + seconds
        while not (done := happened()) and time.monotonic() < deadline:
            time.sleep(0.05)
        return done

    def marked() -> bool:
        with contextlib.suppress(FileNotFoundError):
            next(place.parent.iterdir(), None)  # so that NFS looks again
            (place / str(rank)).touch()
            return True
        return False

    if rank:
        return within_the_time(marked)
    place.mkdir()
    try:
        within_the_time(lambda: len(list(place.iterdir())) == ranks - 1)
    finally:
        shutil.rmtree(place, ignore_errors=True)
    return True
