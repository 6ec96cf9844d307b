"""The dataset that a run's training times refer to: the user's own if the run read it, and otherwise ImageNet."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from scalemark.protocol.result import Result


@dataclass(frozen=True)
class Epoch:
    dataset: str  # a name to show
    images: int

    def seconds(self, images_per_s: float) -> float:
        return self.images / images_per_s


IMAGENET = Epoch("ImageNet", 1_281_167)


def own(run: Result) -> Epoch | None:
    """None unless the run counted real images: synthetic data, generated images and imported figures have none."""
    dataset = run.dataset or {}
    if dataset.get("kind") != "real" or not (images := dataset.get("count")):
        return None
    return IMAGENET if images == IMAGENET.images else Epoch(_name(run), images)


def of(run: Result) -> Epoch | None:
    """None for a language model."""
    return None if run.spec.get("seq_len") else own(run) or IMAGENET


def _name(run: Result) -> str:
    """The root's last folder, and the split unless it is train. The root may be the split's own folder."""
    root, split = PurePosixPath(str(run.spec.get("data.root") or "")), run.spec.get("data.split") or "train"
    if root.name in ("train", "val", split):
        root, split = root.parent, root.name
    name = root.name or "your dataset"
    return name if split == "train" else f"{name}/{split}"
