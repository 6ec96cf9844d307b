"""Where and when a run ran, and what else is said of it. identity.py decides which runs are the same."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from datetime import UTC, datetime
from typing import TypeVar

from scalemark import names
from scalemark.protocol import timed_code
from scalemark.protocol.result import Result
from scalemark.protocol.spec import Flat

Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """In the order in which each key first appears."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def unify_device_names(results: list[Result]) -> list[Result]:
    """Gives imported "h100" and "NVIDIA H100" one name: the one that a measured run has, or else the longest."""
    stored = [result for result in results if result.source != "published"]
    candidates = [(result.source == "measured", name) for result in stored if (name := result.system.get("device"))]
    candidates.sort(key=lambda pair: (pair[0], len(pair[1])))
    spellings = {names.card_words(name): name for _, name in candidates}  # the last one wins

    def renamed(result: Result) -> Result:
        words = names.card_words(result.system.get("device") or "")
        if result.source != "imported" or not words:
            return result
        return dataclasses.replace(result, system={**result.system, "device": spellings[words]})

    return list(map(renamed, results))


def user_labels(result: Result) -> Flat:
    """What can be searched for, but never parts a pool: the user's note and tags, and scalemark's own versions."""
    software = result.system.get("software") or {}
    labels = {f"software.{name}": software.get(name) for name in ("scalemark", timed_code.NAME)} | {"note": result.note}
    labels |= {f"tags.{name}": value for name, value in (result.tags or {}).items()}
    return {key: value for key, value in labels.items() if value}


def started(run: Result) -> datetime | None:
    return (time := run.started_at) and in_utc(time)


def in_utc(time: datetime) -> datetime:
    """A time with no zone is taken to be UTC."""
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def hosts(result: Result) -> tuple[str, ...]:
    return tuple(sorted(result.system.get("hosts") or []))


def devices(result: Result) -> tuple[str, ...]:
    return tuple(sorted(map(str, result.system.get("uuids") or result.spec.get("devices") or [])))


def share_no_card(a: Result, b: Result) -> bool:
    """Whether they ran on different machines, even if those have one name, as two vendors' `ubuntu` do."""
    first, second = (
        {gpu["uuid"] for node in run.system.get("nodes") or [] for gpu in node.get("gpus") or [] if gpu.get("uuid")}
        for run in (a, b)
    )
    return bool(first and second) and first.isdisjoint(second)


def runtime(result: Result) -> tuple[str | None, str | None]:
    """The container image and the Python that the user chose."""
    return result.spec.get("runtime.image"), result.spec.get("runtime.python")


def cores(result: Result) -> int | None:
    """The usable cores of the run's smallest node."""
    counts = [node["usable_cores"] for node in result.system.get("nodes") or [] if node.get("usable_cores")]
    return min(counts, default=None)


def power_limits(result: Result) -> tuple[float, ...]:
    used = result.system.get("uuids") or []
    cards = [gpu for node in result.system.get("nodes") or [] for gpu in node.get("gpus") or []]
    return tuple(limit for gpu in cards if gpu.get("uuid") in used and (limit := gpu.get("power_limit_w")))
