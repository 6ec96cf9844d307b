"""Times and labels speak of the dataset that a run read."""

import pytest

from scalemark.analysis import epochs, labels, scaling
from scalemark.analysis.epochs import IMAGENET, Epoch
from scalemark.analysis.report.cost_section import energy_cost_time
from scalemark.analysis.report.document import Study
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


def test_the_report_times_each_result_on_its_own_dataset_and_leads_with_the_users():
    runs = [on_images("/data/flowers", count=40), result(ips=200), result(ips=1000, host="b", sweep="another")]
    curves = scaling.curves(runs)
    section = energy_cost_time(Study(runs, curves, scaling.measurements(curves)))
    assert [(row["epoch_images"], row["epoch_s"]) for row in section.csv["costs"]] == [
        (1_281_167, 1281.167),
        (40, 0.2),
        (40, 0.4),
    ]
    assert "flowers takes 0.4" in section.blocks[1]
