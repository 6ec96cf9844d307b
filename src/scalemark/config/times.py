"""Lengths of time, as people type them."""

import re

_SECONDS = {"w": 7 * 86_400, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d{1,6}(?:\.\d+)?) ?(w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?) ?"


def seconds(text: str) -> float | None:
    """Reads 36h, 1d12h or 2 weeks, and Slurm's 1-12:00:00, where 1:30 is an hour and a half. None for anything else."""
    text = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", text.strip().lower())
    if match := re.fullmatch(r"(?:(\d{1,3})-)?(\d{1,4}):([0-5]?\d)(?::([0-5]?\d))?", text):
        return sum(int(part or 0) * _SECONDS[unit] for part, unit in zip(match.groups(), "dhms", strict=True))
    if re.fullmatch(f"(?:{_PART}){{1,4}}", text):
        return sum(float(number) * _SECONDS[unit[0]] for number, unit in re.findall(_PART, text))
    return None
