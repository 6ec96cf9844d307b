"""A user's classifier: its classes, its arguments, and what keeps such runs apart."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from scalemark.analysis import differences, identity, labels
from scalemark.config.compose import compose
from scalemark.driver.plan import classes
from scalemark.errors import BadInput, ScalemarkError
from scalemark.protocol import model_args
from scalemark.worker.pytorch import zoo
from support.made import H100, machine, pictures, result

OWN = "model=nets.mine:make"


def make(num_classes, width=4):
    return torch.nn.Linear(width, num_classes)


def folders(count, kind="real"):
    return {"kind": kind, "classes": count}


@pytest.mark.parametrize(
    ("settings", "dataset", "expected"),
    [
        (OWN, folders(3), 3),
        (f"{OWN} num_classes=7", folders(3), 7),
        (f"{OWN} phase=eval weights=w.pth", folders(3), 3),
        (OWN, folders(1), "auto"),
        (OWN, folders(16, "generated"), "auto"),
        (OWN, {"kind": "real", "format": "tfrecord", "classes": 5}, 5),
        ("model=squeezenet1_1", folders(3), 3),
        ("model=squeezenet1_1 phase=eval weights=DEFAULT", folders(3), "auto"),
        ("model=resnet50", folders(100), "auto"),
        ("model=resnet50", folders(21_841), 21_841),
        ("model=resnet50 backend=tensorflow", folders(21_841), "auto"),
    ],
)
def test_the_dataset_decides_the_classes(settings, dataset, expected):
    (point,) = classes.resolved(compose(["data=imagenet", *settings.split()]).points, [dataset])
    assert point.settings.num_classes == expected


def test_a_sweeps_synthetic_point_has_the_classes_of_its_real_images(planned, tmp_path):
    root = pictures(tmp_path / "flowers", ["red", "green", "blue"])
    points = planned(machine(H100), "model=squeezenet1_1", "data=synthetic,imagenet", f"data.root={root}")
    assert [point.spec.num_classes for point in points] == [3, 3]


def test_a_backend_with_fixed_networks_skips_changed_ones(planned):
    usual, changed = planned(machine(H100), "backend=tensorflow", "num_classes=1000,10")
    assert (usual.skip, usual.spec.num_classes) == (None, None) and "num_classes=10" in changed.skip


def test_arguments_are_typed_swept_and_recorded_in_one_order():
    typed = [OWN, "model_args.norm=group", "+model_args.depth=2,4", "model_args.sizes=[1,2]", "model_args.act=None"]
    first, second = (point.settings.model_args for point in compose(typed, multirun=True).points)
    assert first == "act=None, depth=2, norm='group', sizes=[1, 2]" and "depth=4" in second
    assert compose([OWN, f"model_args={first}"]).first.model_args == first


@pytest.mark.parametrize(
    "typed",
    ["model_args=4", "model_args=a=print(1)", "model_args.a-b=1", "model_args.num_classes=3", "model.depth=4"],
)
def test_bad_arguments_are_refused(typed):
    with pytest.raises(BadInput, match="model_args"):
        compose([OWN, typed])


_VALUES = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text("a(),='\"\\\n", max_size=8)


@given(st.dictionaries(st.sampled_from(["a", "b", "c"]), _VALUES | st.lists(_VALUES, max_size=2)))
def test_a_call_reads_back_as_it_was_written(arguments):
    assert model_args.split_call(model_args.as_call("nets:make", arguments)) == ("nets:make", arguments)


def test_a_model_is_built_with_its_classes_and_arguments():
    assert zoo.build(f"{__name__}:make", 32, {"num_classes": 3, "width": 5}).weight.shape == (3, 5)
    network = zoo.build("squeezenet1_1", 32, {"num_classes": 3, "dropout": 0.25})
    assert (network.classifier[0].p, network.classifier[1].out_channels) == (0.25, 3)


@pytest.mark.parametrize("name", ["squeezenet1_1", f"{__name__}:make"])
def test_an_argument_that_the_model_lacks_is_named(name):
    with pytest.raises(ScalemarkError, match=r"widht.*model_args"):
        zoo.build(name, 32, {"widht": 5})


@pytest.mark.parametrize(("key", "value", "label"), [("num_classes", 10, "10 classes"), ("model_args", "a=1", "a=1")])
def test_a_changed_model_is_not_the_usual_one(key, value, label):
    usual, changed, earlier = result(), result(settings={key: value}), result()
    del earlier.spec[key]
    assert identity.point_key(earlier) == identity.point_key(usual) != identity.point_key(changed)
    assert differences.between(earlier, usual).verdict == "comparable"
    assert [item.key for item in differences.from_baseline(earlier, changed)] == [key]
    assert label in labels.summarise(labels.settings(changed)) and label in changed.name


def test_a_baseline_with_1000_classes_keeps_them_on_a_smaller_dataset():
    assert identity.overrides(result(dataset=folders(10)))["num_classes"] == "1000"
    assert identity.overrides(result(dataset=folders(10), settings={"num_classes": 10}))["num_classes"] == "10"
