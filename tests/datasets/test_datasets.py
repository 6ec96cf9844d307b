import io
import statistics

import pytest
from PIL import Image

from scalemark.datasets import find, generate
from scalemark.errors import BadInput
from support.made import pictures


def test_the_root_may_be_the_dataset_or_its_split(tmp_path):
    train = pictures(tmp_path / "train", ["red"])
    assert find.split_folder(tmp_path, "train") == find.split_folder(train, "train") == train
    for root in (tmp_path, train):
        with pytest.raises(BadInput, match="'val'"):
            find.split_folder(root, "val")


def test_strays_are_ignored_and_a_changed_dataset_is_another(tmp_path):
    before = find.scan(pictures(tmp_path, ["red", "blue"], each=2))
    for name in (".DS_Store", "c000/._0.JPEG", "c001/Thumbs.db", "c001/notes.txt"):
        (tmp_path / name).write_text("x")
    assert find.scan(tmp_path) == before
    assert [label for _, label in before.samples] == [0, 0, 1, 1]
    (tmp_path / "c001/1.JPEG").unlink()
    assert find.scan(tmp_path).identity["id"] != before.identity["id"]


def test_a_folder_with_no_images_is_bad_input(tmp_path):
    with pytest.raises(BadInput, match="no images"):
        find.scan(tmp_path)


def test_the_stand_in_is_deterministic_and_mended_when_damaged():
    first = generate.stand_in(5)
    damaged, kept = sorted(first.folder.glob("*/*.JPEG"))[:2]
    original, written = damaged.read_bytes(), kept.stat().st_mtime_ns
    assert generate.stand_in(5) == first and kept.stat().st_mtime_ns == written
    damaged.write_bytes(b"")
    assert generate.stand_in(5) == first and damaged.read_bytes() == original
    assert first.identity["kind"] == "generated"


def test_the_stand_in_is_sized_like_imagenet():
    files = [generate.picture(index) for index in range(128)]
    sizes = sorted(map(len, files))
    assert statistics.mean(sizes) == pytest.approx(110_000, rel=0.15)
    assert sizes[12] < 60_000 and sizes[-12] > 160_000
    assert statistics.mode(Image.open(io.BytesIO(file)).size for file in files) == (500, 375)


def test_a_class_may_have_subfolders_but_a_root_above_the_dataset_is_refused(tmp_path):
    pictures(tmp_path / "imagenet/train/n01", ["red", "blue"])
    assert [label for _, label in find.scan(tmp_path / "imagenet/train").samples] == [0, 0]
    with pytest.raises(BadInput, match="above the dataset"):
        find.split_folder(tmp_path, "train")
