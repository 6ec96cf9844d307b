"""Ties a process to its parent, so that nothing outlives a driver that was killed."""

from __future__ import annotations

import ctypes
import sys

_PR_SET_PDEATHSIG = 1
# Looked up now: die_with_parent also runs between fork and exec, where loading a library is unsafe.
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def die_with_parent(signal: int) -> None:
    if _prctl is not None:
        _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal))
