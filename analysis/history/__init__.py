"""Each point over time: series.py sorts runs into series, trend.py finds their changes, and text.py words them."""

from scalemark.analysis.history.judging import History, current, judge, repeats, verdict

__all__ = ["History", "current", "judge", "repeats", "verdict"]
