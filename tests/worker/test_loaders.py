import importlib
import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from scalemark.datasets.find import scan
from scalemark.spec import Data, Tuning
from scalemark.worker.listing import read_shard, write_listing
from scalemark.worker.pytorch.device import open_device
from scalemark.worker.workload import Job
from support.made import pictures, spec

DEVICES = [pytest.param({}, id="cpu"), pytest.param({"gpu": None, "devices": (0,)}, id="gpu", marks=pytest.mark.gpu)]


@pytest.fixture(params=DEVICES)
def where(request):
    return request.param


@pytest.fixture(params=["imagenet", "dali"])
def load(request, where, tmp_path):
    if request.param == "dali":
        pytest.importorskip("nvidia.dali")

    def batches(root, count, rank=0, gpus=1):
        write_listing(tmp_path / "listing", scan(root).samples)
        data, tuning = Data(request.param, workers=1, prefetch=2), Tuning("eager", overlap_copies=True)
        job = Job(spec(data=data, tuning=tuning, gpus=gpus, image_size=32, **where), rank, 0, tmp_path / "listing", 60)
        source = importlib.import_module(f"scalemark.worker.pytorch.data_{request.param}")
        return [(x.cpu(), y.cpu()) for x, y in itertools.islice(source.batches(job, open_device(job)), count)]

    return batches


def test_shards_do_not_overlap_and_cycle_in_full_batches(tmp_path, load):
    root = pictures(tmp_path / "images", [(20 * n, 255 - 20 * n, 0) for n in range(11)])
    seen = []
    for rank in range(3):
        batches = load(root, 6, rank, 3)
        for images, labels in batches:
            assert (images.shape, images.dtype, labels.dtype) == ((4, 3, 32, 32), torch.uint8, torch.int64)
            assert images[:, 0].float().mean((1, 2)).tolist() == pytest.approx((20 * labels).tolist(), abs=4)
        seen.append({label for _, labels in batches for label in labels.tolist()})
    assert sorted(label for shard in seen for label in shard) == list(range(11))


def test_crops_and_flips_are_random(tmp_path, load):
    (tmp_path / "images/a").mkdir(parents=True)
    Image.linear_gradient("L").rotate(90).convert("RGB").save(tmp_path / "images/a/ramp.jpg")
    rises = [int(x[0, 0, -1]) - int(x[0, 0, 0]) for images, _ in load(tmp_path / "images", 16) for x in images]
    assert min(rises) < 0 < max(rises)
    assert len({abs(rise) for rise in rises}) > 10


def test_imagenets_odd_files_load(tmp_path, load):
    (tmp_path / "images/été 1").mkdir(parents=True)
    white = Image.new("RGB", (64, 48), "white")
    white.convert("L").save(tmp_path / "images/été 1/grey.JPEG")
    white.convert("CMYK").save(tmp_path / "images/été 1/cmyk.jpg")
    white.save(tmp_path / "images/été 1/progressive.Jpg", progressive=True)
    white.convert("RGBA").save(tmp_path / "images/été 1/really a png.JPEG", "PNG")
    assert all(images.min() > 240 for images, _ in load(tmp_path / "images", 2))


@given(
    st.lists(st.text(st.characters(exclude_characters="\0", codec="utf-8"), min_size=1), min_size=1), st.integers(1, 9)
)
def test_any_listing_splits_into_shards_that_cover_it_once(tmp_path_factory, names, ranks):
    path = tmp_path_factory.getbasetemp() / "listing"
    samples = [(name, label) for label, name in enumerate(names)]
    write_listing(path, samples)
    assert sorted(sample for rank in range(ranks) for sample in read_shard(path, rank, ranks, 3)) == sorted(samples)
