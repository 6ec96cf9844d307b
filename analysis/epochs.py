"""The dataset that a run's training times refer to: the user's own if the run read it, and otherwise ImageNet."""

from dataclasses import dataclass

from scalemark.protocol import dataset_name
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
    name, split = dataset_name.of(run.spec) or "your dataset", run.spec.get("data.split")
    return name if split in (None, "train") else f"{name}/{split}"
