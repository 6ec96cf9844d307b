import errno
import io
import os
import shutil
import statistics
from pathlib import Path

import pytest
from PIL import Image

from scalemark.datasets import catalogue, find, generate
from scalemark.errors import BadInput, ScalemarkError
from support import tfrecords
from support.made import pictures, shard_of


def opened(root, split="train"):
    return catalogue.open_dataset(find.locate(root, split))


def test_the_root_may_be_the_dataset_its_split_or_kaggles_tree(tmp_path):
    train = pictures(tmp_path / "ILSVRC/Data/CLS-LOC/train", ["red"])
    pictures(tmp_path / "ILSVRC/Annotations/CLS-LOC/train", ["blue"])
    for root in (train, *train.parents[:4]):
        assert find.locate(root, "train").folder == train
        with pytest.raises(BadInput, match="no 'val' split"):
            find.locate(root, "val")


def test_linked_and_nested_folders_are_read_and_a_loop_is_not(tmp_path):
    elsewhere = pictures(tmp_path / "elsewhere", ["red", "blue"])
    (tmp_path / "root").mkdir()
    (tmp_path / "root/a").symlink_to(elsewhere)
    (tmp_path / "root/b").symlink_to(elsewhere / "c001")
    (elsewhere / "c000/up").symlink_to(elsewhere)
    assert sorted(shard_of(tmp_path / "root").samples["label"]) == [0, 0, 1]


def test_a_dataset_is_listed_once_and_a_change_is_noticed(tmp_path, monkeypatch):
    first = opened(pictures(tmp_path, ["red", "blue"], each=2))
    with monkeypatch.context() as patch:
        patch.setattr(find, "walk", None)
        assert opened(tmp_path) == first
    for name in (".DS_Store", "c000/._0.JPEG", "c001/Thumbs.db", "c001/notes.txt"):
        (tmp_path / name).write_text("x")
    assert opened(tmp_path).identity == first.identity
    identities = {first.identity["id"]}
    for change in (lambda path: path.write_bytes(b"rewritten in place"), lambda path: path.unlink()):
        change(tmp_path / "c001/1.JPEG")
        identities.add(opened(tmp_path).identity["id"])
    assert len(identities) == 3


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("notes.txt", "no images"),
        ("a.JPEG", "no class folders"),
        ("ILSVRC2012_img_train.tar", "data prepare"),
        ("imagenet/train/n01/a.JPEG", "above the dataset"),
        (find.INCOMPLETE, "not finished"),
        ("train-00000-of-00001", "truncated or is not a TFRecord"),
    ],
)
def test_what_is_not_a_dataset_is_refused_with_advice(tmp_path, name, words):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("some text of no use")
    with pytest.raises(BadInput, match=words):
        opened(tmp_path)


def test_shards_get_an_index_beside_them_and_a_stale_one_is_not_trusted(tmp_path):
    root = tfrecords.pack(pictures(tmp_path / "images", ["red", "blue", "green"]), tmp_path / "shards")
    tfrecords.pack(tmp_path / "images", root, shards=1, split="validation")
    identity = opened(root).identity
    assert (identity["format"], identity["count"], identity["shards"], identity["first_label"]) == ("tfrecord", 3, 2, 1)
    index = root / "index/train-00001-of-00002.idx"
    assert index.read_text() == f"0 {(root / index.stem).stat().st_size}\n"
    index.write_text("0 5\n")
    assert opened(root).identity == identity and index.read_text() == "0 5\n"
    assert opened(root, "val").identity["shards"] == 1


@pytest.mark.parametrize("first_label", [0, 1])
def test_the_classes_of_shards_are_counted_even_if_they_are_in_order(tmp_path, monkeypatch, first_label):
    monkeypatch.setattr("scalemark.datasets.shards._LABELS_TO_READ", 2)
    images = pictures(tmp_path / "images", ["red", "blue", "green"], each=3)
    identity = opened(tfrecords.pack(images, tmp_path / "shards", first_label)).identity
    assert (identity["first_label"], identity["classes"]) == (first_label, 3)


def test_a_dataset_that_cannot_be_written_is_indexed_in_the_cache(tmp_path):
    root = tfrecords.pack(pictures(tmp_path / "images", ["red", "blue"]), tmp_path / "shards")
    root.chmod(0o555)
    assert not any(path.startswith(str(root)) for path in shard_of(root).indexes)


def test_a_broken_link_to_a_class_is_refused(tmp_path):
    (pictures(tmp_path, ["red"]) / "a").symlink_to(tmp_path / "unmounted")
    with pytest.raises(BadInput, match="/a: No such file"):
        opened(tmp_path)


def test_a_file_that_arrives_during_the_listing_is_found_next_time(tmp_path, monkeypatch):
    def walk_then_arrive(folder, walk=find.walk):
        tree = walk(folder)
        shutil.copy(folder / "c000/0.JPEG", folder / "c000/late.JPEG")
        return tree

    os.utime(pictures(tmp_path, ["red"]) / "c000", (0, 0))
    with monkeypatch.context() as patch:
        patch.setattr(find, "walk", walk_then_arrive)
        assert opened(tmp_path).identity["count"] == 1
    assert opened(tmp_path).identity["count"] == 2


def test_tensorflows_own_shards_are_read(tmp_path, samples):
    shard = shard_of(shutil.copytree(samples / "samples/images", tmp_path / "images"))
    assert len(shard) == 64
    assert {Image.open(io.BytesIO(shard.read(index)[0])).format for index in range(64)} == {"JPEG"}


def test_generated_images_are_deterministic_and_regenerated_when_damaged():
    first = generate.cached_dataset(5)
    damaged, kept = sorted(first.folder.rglob("*.JPEG"))[:2]
    original, written = damaged.read_bytes(), kept.stat().st_mtime_ns
    assert generate.cached_dataset(5) == first and kept.stat().st_mtime_ns == written
    damaged.write_bytes(b"")
    assert generate.cached_dataset(5).identity == first.identity and damaged.read_bytes() == original
    assert first.identity["kind"] == "generated"


@pytest.mark.integration
def test_generated_images_are_sized_like_imagenet():
    files = [generate.picture(index) for index in range(128)]
    sizes = sorted(map(len, files))
    assert statistics.mean(sizes) == pytest.approx(110_000, rel=0.15)
    assert sizes[12] < 60_000 and sizes[-12] > 160_000
    assert statistics.mode(Image.open(io.BytesIO(file)).size for file in files) == (500, 375)


def with_files(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@pytest.mark.parametrize(
    ("names", "split"),
    [
        (
            "ILSVRC2012_img_train/n0/a.JPEG ILSVRC2012_img_train/n1/a.JPEG ILSVRC2012_img_val/v.JPEG",
            "ILSVRC2012_img_train",
        ),
        ("seg_test/a/1.jpg seg_test/b/1.jpg seg_train/a/1.jpg seg_train/b/1.jpg", "seg_train"),
        ("TrainSet/1.jpg TestSet/1.jpg", "TrainSet"),
        ("lernen/a/1.jpg lernen/b/1.jpg lernen/c/1.jpg pruefen/1.jpg", "lernen"),
        ("fit/a/1.jpg fit/b/1.jpg hold/a/1.jpg hold/b/1.jpg", "fit"),
        ("records/a-00000-of-00002 records/a-00001-of-00002", "records"),
    ],
)
def test_splits_with_other_names_are_not_read_as_classes(tmp_path, names, split):
    root = with_files(tmp_path / "root", names)
    with pytest.raises(BadInput, match=f"above the dataset.* data.root={root / split}"):
        find.locate(root, "train")
    assert find.locate(root / split, "train").folder == root / split


@pytest.mark.parametrize(
    "names",
    [
        "bullet_train/1.jpg bus/1.jpg",
        "n0/images/1.jpg n0/boxes.txt n1/images/1.jpg",
        "train/cats/tabby/1.jpg train/cats/manx/1.jpg train/dogs/1.jpg",
        " ".join(f"{name}/1.jpg" for name in ["bullet_train", "test_tube", *"abcdefgh"]),
    ],
)
def test_classes_that_resemble_splits_are_read(tmp_path, names):
    assert opened(with_files(tmp_path / "root", names)).identity["count"] == names.count(".jpg")


def test_a_root_named_for_training_may_still_hold_splits(tmp_path):
    with pytest.raises(BadInput, match="above the dataset"):
        find.locate(with_files(tmp_path / "training-data", "img_train/a/1.jpg img_val/1.jpg"), "train")


def test_a_cache_whose_parent_cannot_be_made_is_blamed_on_the_cache(tmp_path, monkeypatch):
    def read_only(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system", str(tmp_path / "home/.cache"))

    root = pictures(tmp_path / "images", ["red"])
    monkeypatch.setenv("SCALEMARK_CACHE", str(tmp_path / "home/.cache/scalemark"))
    monkeypatch.setattr(Path, "mkdir", read_only)
    with pytest.raises(ScalemarkError, match="Set SCALEMARK_CACHE to another folder"):
        opened(root)
