"""Errors that reach the user as one line, and the exit status of each."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

NO_MEMORY = re.compile(
    r"out of memory|OutOfMemory|MemoryError|can(no|')t allocate|bad_alloc|cudaErrorMemoryAllocation"
    r"|OOM when allocating|Failed to allocate memory"  # TensorFlow and ONNX Runtime
    r"|ALLOC(ATION)?_FAILED|ALLOCATOR_FAILURE"  # cuBLAS, cuDNN and nvJPEG
    r"|Failed to (decode|initialize|create) [^:]*(batch|jpeg|buffer)[^:]*: 5\b"  # nvJPEG's, by its number
    r"|NVML_SUCCESS == r.*CUDACachingAllocator",  # how older torch runs out on MIG
    re.I,
)
_CREDENTIAL = re.compile(r"""(--[\w-]*(?:token|password|secret)\\?[=,\s'"]+)[^\s,'"\]]+""", re.I)


class ScalemarkError(Exception):
    """The message gives the cause and what to do about it."""

    status = 1

    def __str__(self) -> str:
        return masked(super().__str__())


class BadInput(ScalemarkError):
    status = 2


def masked(text: str) -> str:
    """Without the values of flags such as --token, since errors quote what was typed."""
    return _CREDENTIAL.sub(r"\1***", text)


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f"Did you mean {close[0]}?" if close else otherwise


def one_line(text: object, limit: int = 400) -> str:
    line = " ".join(str(text).split())
    return line if len(line) <= limit else line[: limit - 3] + "..."
