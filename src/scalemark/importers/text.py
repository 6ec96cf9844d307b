"""A file as text: its encoding, its limits, and log lines without what launchers and terminals add."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from scalemark.errors import BadInput, one_line

MB = 2**20
LOG_LIMIT = 256 * MB
LINE_LIMIT = 1 * MB
WHOLE_LIMIT = 32 * MB  # tables and JSON, which are not streamed
HEAD = 8 * MB  # a log must show its format within this

_UNSEEN = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\0+")  # colours, and the holes that a crash leaves on NFS
_RANK_TAG = re.compile(r"\[\d+(?:,\d+)?\] ?<std(?:out|err)>:")  # mpirun's, which can land in mid-line
_LABEL = re.compile(r"(?:\d{4}-\d\d-\d\dT[\d:.]+Z )?(?: *\d+: |\[[a-z]*\d+\]: ?)?")  # docker, then srun or torchrun
_CUT_NUMBER = re.compile(r"(?<![\w.])\d+\Z")


class Unrecognised(BadInput):
    """The file holds no results at all, as opposed to results that we cannot read."""


def head(path: Path, size: int = HEAD) -> str:
    with _opened(path) as file:
        return file.read(size)


def whole(path: Path) -> str:
    check_size(path, path.stat().st_size, WHOLE_LIMIT)
    text = head(path, WHOLE_LIMIT + 1)
    check_size(path, len(text), WHOLE_LIMIT)
    return text


def lines(path: Path) -> Iterator[str]:
    check_size(path, path.stat().st_size, LOG_LIMIT)
    size = 0
    with _opened(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(LINE_LIMIT + 1), ""), 1):
            if len(line) > LINE_LIMIT:
                raise BadInput(f"{path}, line {number}: over the limit of {LINE_LIMIT // MB} MB a line. Remove it.")
            size += len(line)
            check_size(path, size, LOG_LIMIT)
            # A file that stops in mid-line may have lost digits: 8092.69 must not be read as 80.
            line = line[:-1] if line.endswith("\n") else _CUT_NUMBER.sub("", line)
            parts = _RANK_TAG.split(_UNSEEN.sub("", line).replace("\xa0", " ").lstrip("\ufeff"))
            for part in filter(None, parts) if parts[1:] else parts:
                yield _LABEL.sub("", part, count=1)


def check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise BadInput(f"{path} is over the limit of {limit // MB} MB. Split it, or keep only the part with results.")


@contextlib.contextmanager
def readable(path: Path) -> Iterator[None]:
    """Turns the faults of reading this file into messages."""
    try:
        if path.is_dir():
            raise BadInput(f"{path} is a folder. Name a file in it.")
        if not path.exists():
            raise BadInput(f"{path} does not exist. Check the path.")
        if not path.is_file():
            raise Unrecognised(f"{path} is not a regular file. Save its content to one.")
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise BadInput(f"{path} is a damaged or incomplete gzip file. Copy it again.") from None
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {one_line(error.strerror or error)}.") from None


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[io.TextIOWrapper]:
    with path.open("rb") as raw:
        data = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        encoding = _encoding(path, data.read(MB))
        data.seek(0)
        with io.TextIOWrapper(data, encoding, errors="replace") as file:
            yield file


def _encoding(path: Path, start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if re.match(rb"(?:[\t-~]\0){4}", start):
        return "utf-16-le"
    if re.match(rb"(?:\0[\t-~]){4}", start):
        return "utf-16-be"
    if start.count(0, 0, 512) > 2:
        raise Unrecognised(f"{path} is not text. Unpack an archive first; save a spreadsheet as xlsx or CSV.")
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        if not start.startswith(codecs.BOM_UTF8):
            return "cp1252"
    return "utf-8-sig"
