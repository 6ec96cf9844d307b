"""Reads a file as text, within size limits, and strips launcher prefixes and terminal codes from log lines."""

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
HEAD = 8 * MB  # the format is detected from this much of a file

INVISIBLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\0+")  # ANSI colours, and the NULs that a crash leaves on NFS
# Colours, control characters other than white space, and the marks that reverse the direction of text.
_CONTROL = re.compile(rf"{INVISIBLE.pattern}|[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
_RANK_TAG = re.compile(r"\[\d+(?:,\d+)?\] ?<std(?:out|err)>:")  # from mpirun, which can put one in mid-line
_PREFIX = re.compile(r"(?:\d{4}-\d\d-\d\dT[\d:.]+Z )?(?: *\d+: |\[[a-z]*\d+\]: ?)?")  # docker, then srun or torchrun
_CUT_NUMBER = re.compile(r"(?<![\w.])\d+\Z")
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


class Unrecognised(BadInput):
    """The file holds no results, as opposed to malformed ones. In a folder, it is skipped without an error."""


def head(path: Path, size: int = HEAD) -> str:
    with _opened(path) as file:
        start = file.read(size)
    if start.count("\0", 0, 512) > 2:
        raise Unrecognised(f"{path} is not text. Unpack an archive; save a table as xlsx or CSV, and text as UTF-8.")
    return start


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
            parts = _by_rank(INVISIBLE.sub("", line).replace("\xa0", " ").lstrip("\ufeff"))
            for part in parts:
                if part or len(parts) == 1:  # keep a blank line, but not the empty text beside a tag
                    yield _PREFIX.sub("", part, count=1)


def _by_rank(line: str) -> list[str]:
    """mpirun tags each block that it reads, even in mid-word, so the line's own tag only continues it."""
    parts = _RANK_TAG.split(line)
    if len(parts) > 2 and len(set(_RANK_TAG.findall(line))) == 1:
        return [parts[0], "".join(parts[1:])]
    return parts


def without_controls(text: str) -> str:
    return _CONTROL.sub("", text)


def check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise BadInput(f"{path} is over the limit of {limit // MB} MB. Split it, or keep only the part with results.")


@contextlib.contextmanager
def readable(path: Path) -> Iterator[None]:
    """Turns errors from reading this file into BadInput."""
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
    import chardet  # here, because most commands need this module only for without_controls

    with path.open("rb") as raw:
        data = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        detected = chardet.detect(data.read(MB), max_bytes=MB, include_encodings=_ENCODINGS)["encoding"]
        data.seek(0)
        with io.TextIOWrapper(data, "utf-8" if detected in (None, "ascii") else detected, errors="replace") as file:
            yield file
