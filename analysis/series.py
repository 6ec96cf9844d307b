from scalemark.analysis.grouping import in_utc, started

__all__ = ["in_utc", "started"]
