"""Times and labels speak of the dataset that a run read."""

import pytest

from scalemark.analysis import epochs, labels
from scalemark.analysis.epochs import IMAGENET, Epoch
from support.made import result


def on_images(root, count=120, kind="real", split="train"):
    settings = {"data": "imagenet", "data.root": root, "data.split": split}
    return result(settings=settings, dataset={"kind": kind, "count": count})


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (on_images("/data/flowers"), Epoch("flowers", 120)),
        (on_images("/data/flowers/train"), Epoch("flowers", 120)),
        (on_images("/data/flowers", split="val"), Epoch("flowers/val", 120)),
        (on_images("/scratch/copy", 1_281_167), IMAGENET),
        (on_images(None, kind="generated"), IMAGENET),
        (result(), IMAGENET),
        (result(settings={"seq_len": 128}), None),
    ],
)
def test_an_epoch_is_of_the_real_images_that_were_read_or_else_of_imagenet(run, expected):
    assert epochs.of(run) == expected


@pytest.mark.parametrize(("root", "named"), [("/data/flowers", True), ("/flowers/ImageNet", False)])
def test_labels_name_a_dataset_that_is_not_imagenet(root, named):
    run = on_images(root)
    assert ("flowers" in run.name, "flowers" in labels.summarise(labels.settings(run))) == (named, named)
