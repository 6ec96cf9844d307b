"""Finds and lists the images under data.root, on this machine or on the nodes."""

from pathlib import Path

from scalemark.config import node_paths
from scalemark.config.schema import Settings
from scalemark.datasets import catalogue, find
from scalemark.driver import lifetime
from scalemark.driver.launch import node_files


def locate(settings: Settings) -> find.Location | None:
    if settings.data.name == "synthetic" or settings.data.root is None or settings.is_language_model:
        return None
    root = node_paths.normal(settings, settings.data.root)
    if not node_paths.shared(settings):
        return node_files.locate(settings, root, split(settings))
    return find.for_run(Path(root), split(settings), for_eval=settings.phase == "eval")


def split(settings: Settings) -> str:
    if settings.data.split != "auto":
        return settings.data.split
    return "val" if settings.phase == "eval" else "train"


def listed(location: find.Location) -> catalogue.Dataset:
    return location.dataset if isinstance(location, node_files.NodeLocation) else _listed(location)


_listed = lifetime.cache(catalogue.open_dataset)
