"""Resolves num_classes=auto from the dataset's classes."""

import dataclasses
from collections.abc import Sequence

from scalemark.config.compose import Point
from scalemark.config.schema import Settings
from scalemark.driver.plan import models
from scalemark.protocol.result import DatasetInfo
from scalemark.protocol.spec import CLASSES


def resolved(points: Sequence[Point], datasets: Sequence[DatasetInfo | None]) -> list[Point]:
    """The count goes into the settings, so that the runs that an inspection derives from a point keep its model.

    A synthetic point takes the count of the sweep's real images, so that the two differ only in their data."""
    own = [_classes(dataset) for dataset in datasets]
    by_root = {point.settings.data.root: count for point, count in zip(points, own, strict=True) if count}
    changed = []
    for point, count in zip(points, own, strict=True):
        settings = point.settings
        count = by_root.get(settings.data.root) if settings.data.name == "synthetic" else count
        if count and _follows_dataset(settings, count):
            settings = settings.changed({"num_classes": count})
        changed.append(dataclasses.replace(point, settings=settings))
    return changed


def _classes(dataset: DatasetInfo | None) -> int | None:
    """With a single class the loss and every gradient would be zero, so that does not count."""
    count = dataset.get("classes", 0) if dataset and dataset["kind"] == "real" else 0
    return count if count > 1 else None


def _follows_dataset(settings: Settings, count: int) -> bool:
    if settings.num_classes != "auto" or settings.is_language_model or "model_args" not in settings.backend.features:
        return False
    if settings.phase == "eval":  # the weights decide, and those of a library's model are usually ImageNet's
        return ":" in settings.model and count != CLASSES
    # A standard model stays comparable with published figures. Its 1,000 outputs are under 1% of its arithmetic.
    return count > CLASSES if settings.model in models.profiles() else count != CLASSES
