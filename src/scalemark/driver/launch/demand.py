"""Tells a launcher that reserves its own nodes about the whole command, before anything is planned or probed."""

from collections.abc import Sequence

from scalemark import terminal
from scalemark.config.schema import Settings
from scalemark.config.validation import in_a_pod
from scalemark.driver.launch import allocation
from scalemark.driver.launch.kubernetes import Kubernetes
from scalemark.driver.launch.kubernetes_job import JOB_KEYS
from scalemark.errors import BadInput


def declare(points: Sequence[Settings]) -> None:
    """A dry run prints the Job instead."""
    points = [each.changed(in_a_pod(each)) for each in points if each.launcher.allocation == "kubernetes"]
    if not points:
        return
    first, *others = (point.flat() for point in points)
    for key in JOB_KEYS:
        if any(other[key] != first[key] for other in others):
            raise BadInput(f"One Kubernetes Job serves the whole command, so {key} takes one value. Run each in turn.")
    if not points[0].dry_run:
        Kubernetes.points = points
        return
    by_name = points[0].changed({"launcher.allocation": "hosts"})
    listed = allocation.find(by_name).hosts if by_name.launcher.hosts else ()
    terminal.say(Kubernetes(points[0], listed).preview(points))
