from scalemark.analysis.history.text import as_json, as_lines

__all__ = ["as_json", "as_lines"]
