"""How fast your machines train, and how that scales."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pandas import DataFrame

__version__ = "0.3.0"


def load(store: str | os.PathLike[str] = "mlruns") -> DataFrame:
    """The store's runs, a row each: the table that `scalemark report` writes as runs.csv."""
    # By name, because ranks import this file too, and have neither the analysis nor pandas.
    frame: DataFrame = importlib.import_module("scalemark.analysis.frame").runs(store)
    return frame
