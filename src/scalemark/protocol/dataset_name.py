"""What to call a user's dataset in labels."""

from __future__ import annotations

import re
from pathlib import PurePosixPath

from scalemark.protocol.spec import Flat


def of(spec: Flat) -> str | None:
    """The last folder of data.root, or its parent if that is a split's own folder."""
    root = PurePosixPath(str(spec.get("data.root") or ""))
    return (root.parent if root.name in ("train", "val", spec.get("data.split")) else root).name or None


def with_loader(spec: Flat) -> str | None:
    """For real images, since the loader's name alone reads as ImageNet. None if the folder is unknown or ImageNet's."""
    name = of(spec)
    return f"{name} ({spec.get('data')} loader)" if name and not re.search("(?i)imagenet|ilsvrc", name) else None
