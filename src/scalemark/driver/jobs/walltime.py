"""A job's wall time: as the user typed it, or the estimate with a margin."""

import math
from collections.abc import Sequence

from scalemark.config import times
from scalemark.config.schema import Settings
from scalemark.driver.plan import duration
from scalemark.driver.plan.duration import BATCH_TRIALS, Duration, Launches, clock
from scalemark.errors import BadInput, one_line
from scalemark.protocol.result import Result

MARGIN, SPARE_SECONDS = 1.5, 300


def of_sweep(points: Sequence[tuple[Settings, int]], earlier: Sequence[Result]) -> Duration:
    """Each point is (settings, ranks)."""
    launches = [Launches(s, gpus, s.repeats + (BATCH_TRIALS if s.batch == "max" else 0)) for s, gpus in points]
    return duration.of_launches(launches, earlier)


def with_margin(work: Duration) -> Duration:
    scaled = f"1% more, {MARGIN:g} times the start" if work.exact else f"{MARGIN:g} times as much"
    margin = f"{scaled}, and {SPARE_SECONDS // 60} minutes"
    note = f"that comes to {clock(work.seconds)}; the job asks for {margin}"
    seconds = 1.01 * work.exact + MARGIN * (work.seconds - work.exact) + SPARE_SECONDS
    return Duration(60 * math.ceil(seconds / 60), [*work.assumptions, note])


def parse(text: str) -> int:
    """1:30 is an hour and a half. A bare number is minutes, as in Slurm."""
    text = text.strip().lower()
    seconds = round(times.seconds(f"{text}m" if text.isdigit() else text) or 0)
    if seconds < 60:
        raise BadInput(
            f"--time {one_line(text, 40)} is not a time of a minute or more. Write 1:30, 1:30:00, 90m or 2h."
        )
    return seconds
