"""The dataset that a run's training times refer to: the user's own if the run read it, and otherwise ImageNet."""

from collections import defaultdict
from collections.abc import Sequence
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


def of_training(runs: Sequence[Result]) -> dict[str, Epoch]:
    """By the id of each run that trained on images. Synthetic data stands for its sweep's dataset, if that has one."""
    training = [run for run in runs if run.spec.get("phase") == "train" and of(run)]
    in_sweep = defaultdict[str | None, set[Epoch]](set)
    for run in training:
        in_sweep[run.sweep].update(filter(None, [own(run)]))

    def epoch(run: Result) -> Epoch:
        shared = in_sweep[run.sweep] if run.spec.get("data") == "synthetic" else set()
        return own(run) or (next(iter(shared)) if len(shared) == 1 else IMAGENET)

    return {run.id: epoch(run) for run in training}


def _name(run: Result) -> str:
    name, split = dataset_name.of(run.spec) or "your dataset", run.spec.get("data.split")
    return name if split in (None, "train") else f"{name}/{split}"
