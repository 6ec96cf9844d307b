import gc
import importlib
import io
import itertools
import multiprocessing
import os
import random
import runpy
import sys

import PIL
import pytest
import scipy.stats
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

from scalemark.datasets.tools.resize import shrunk
from scalemark.errors import ScalemarkError
from scalemark.protocol import tfrecord
from scalemark.protocol.spec import Data, Tuning
from scalemark.worker.pytorch import decode, nvjpeg
from scalemark.worker.pytorch.device import open_device
from scalemark.worker.workload import Job
from support import tfrecords
from support.made import pictures, shard_of, spec

GPU = {"gpu": None, "devices": (0,)}
LOADERS = [
    pytest.param(("imagenet", "cpu", {}), id="imagenet"),
    pytest.param(("imagenet", "gpu", {}), id="imagenet-batched"),  # nvJPEG's code path, with torchvision's CPU decoder
    pytest.param(("dali", "cpu", {}), id="dali"),
    *(
        pytest.param((name, where, GPU), id=f"gpu-{name}-{where}", marks=pytest.mark.gpu)
        for name in ("imagenet", "dali")
        for where in ("cpu", "gpu")
    ),
]


@pytest.fixture(params=LOADERS)
def load(request, monkeypatch):
    monkeypatch.setattr(torch.utils.data._utils, "MP_STATUS_CHECK_INTERVAL", 0.1)  # a loader waits so long as it ends
    name, decoder, where = request.param
    if name == "dali":
        pytest.importorskip("nvidia.dali")

    def batches(root, count, rank=0, gpus=1, **settings):
        data, tuning = Data(name, workers=1, prefetch=2, decode=decoder), Tuning("eager", overlap_copies=True)
        settings = {"data": data, "tuning": tuning, "gpus": gpus, "image_size": 32, **where, **settings}
        job = Job(spec(**settings), rank, 0, shard_of(root, rank, gpus), 60)
        source = importlib.import_module(f"scalemark.worker.pytorch.data_{name}")
        return [(x.cpu(), y.cpu()) for x, y in itertools.islice(source.batches(job, open_device(job)), count)]

    yield batches
    gc.collect()  # ends a loader that raised, while the wait is still short


@pytest.mark.parametrize("first_label", [None, 0, 1], ids=["folders", "shards-from-0", "shards-from-1"])
def test_shards_do_not_overlap_and_cycle_in_one_order_and_full_batches(tmp_path, load, first_label):
    root = pictures(tmp_path / "images", [(20 * n, 255 - 20 * n, 0) for n in range(11)])
    root = root if first_label is None else tfrecords.pack(root, tmp_path / "shards", first_label)
    seen = []
    for rank in range(3):
        batches, shard = load(root, 3, rank, 3), shard_of(root, rank, 3)
        for images, labels in batches:
            assert (images.shape, images.dtype, labels.dtype) == ((4, 3, 32, 32), torch.uint8, torch.int64)
            assert images[:, 0].float().mean((1, 2)).tolist() == pytest.approx((20 * labels).tolist(), abs=4)
        order = torch.cat([labels for _, labels in batches]).tolist()
        assert order == [shard.read(index)[1] for index in range(12)]
        seen += order[: len(shard)]
    assert sorted(seen) == list(range(11))


def test_crops_and_flips_are_random(tmp_path, load):
    (tmp_path / "images/a").mkdir(parents=True)
    Image.linear_gradient("L").rotate(90).convert("RGB").save(tmp_path / "images/a/ramp.jpg")
    rises = [int(x[0, 0, -1]) - int(x[0, 0, 0]) for images, _ in load(tmp_path / "images", 16) for x in images]
    assert 12 < sum(rise < 0 for rise in rises) < 52
    assert len({abs(rise) for rise in rises}) > 10


def test_evaluation_gives_torchvisions_pixels(samples, load):
    root = samples / "imagenet-128"
    theirs = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), transforms.PILToTensor()])
    shard = shard_of(root)
    for index, image in enumerate(torch.cat([x for x, _ in load(root, 2, phase="eval", image_size=224)])):
        expected = theirs(Image.open(shard.name(index)).convert("RGB"))
        # In blocks, since DALI's crop may sit half a pixel off. Another crop or scale would be tens out.
        assert torch.nn.functional.avg_pool2d(image.float() - expected.float(), 8).abs().mean() < 3


def test_imagenets_odd_files_load(tmp_path, load):
    (tmp_path / "images/été 1").mkdir(parents=True)
    white = Image.new("RGB", (64, 48), "white")
    white.convert("L").save(tmp_path / "images/été 1/grey.JPEG")
    white.convert("CMYK").save(tmp_path / "images/été 1/cmyk.jpg")
    white.save(tmp_path / "images/été 1/progressive.Jpg", progressive=True)
    white.convert("RGBA").save(tmp_path / "images/été 1/really a png.JPEG", "PNG")
    white.save(tmp_path / "images/été 1" / os.fsdecode(b"caf\xe9 2.jpg"))
    assert all(images.min() > 240 for images, _ in load(tmp_path / "images", 2))


def test_a_torchvision_that_takes_no_list_decodes_one_file_at_a_time(monkeypatch):
    newer = torchvision.io.decode_jpeg
    monkeypatch.setattr(torchvision, "__version__", "0.16.0+cu121")
    monkeypatch.setattr(torchvision.io, "decode_jpeg", lambda file, **options: newer(file.contiguous(), **options))
    files = [torch.frombuffer(bytearray(noisy_jpeg(seed)), dtype=torch.uint8) for seed in range(2)]
    assert [image.shape for image in nvjpeg._with_torchvision(files, torch.device("cpu"))] == [(3, 90, 71)] * 2


def test_no_decoder_rotates_an_image_by_its_exif_tag(tmp_path, load):
    (tmp_path / "images/one").mkdir(parents=True)
    white_above, exif = Image.new("RGB", (64, 64)), Image.Exif()
    white_above.paste("white", (0, 0, 64, 32))
    exif[0x0112] = 3  # upside down
    white_above.save(tmp_path / "images/one/1.JPEG", exif=exif)
    ((images, _),) = load(tmp_path / "images", 1, phase="eval")
    assert images[:, :, :8].min() > 240 and images[:, :, -8:].max() < 15


@pytest.mark.parametrize("packed", [False, True])
def test_a_corrupt_image_is_named(tmp_path, load, packed):
    root = pictures(tmp_path / "images", ["red"], each=3)
    (root / "c000/1.JPEG").write_bytes(b"")
    root = tfrecords.pack(root, tmp_path / "shards") if packed else root
    with pytest.raises(ScalemarkError, match="train-00001-of-00002 at byte 0" if packed else r"c000/1\.JPEG"):
        load(root, 2)


@pytest.mark.parametrize("load", [("imagenet", "cpu", {})], indirect=True)
def test_a_batch_that_a_worker_cannot_hand_over_is_an_error_and_not_a_hang(tmp_path, load, monkeypatch):
    (deep := tmp_path / ("x" * 120)).mkdir()  # a TMPDIR too long for a socket's name
    monkeypatch.setitem(multiprocessing.current_process()._config, "tempdir", str(deep))
    monkeypatch.setattr("scalemark.worker.pytorch.data_imagenet._shorten_socket_paths", lambda: None)
    with pytest.raises(RuntimeError, match="exited unexpectedly"):
        load(pictures(tmp_path / "images", ["red"], each=3), 1)


def test_crop_boxes_follow_torchvisions_distribution():
    random.seed(0)
    torch.manual_seed(0)
    for width, height in [(500, 375), (900, 60)]:
        ours = [decode.random_box(width, height) for _ in range(2000)]
        blank = torch.empty(3, height, width)
        theirs = [transforms.RandomResizedCrop.get_params(blank, decode.AREA, decode.ASPECT) for _ in range(2000)]
        columns = zip(*((top, left, bottom - top, right - left) for left, top, right, bottom in ours), strict=True)
        for a, b in zip(columns, zip(*theirs, strict=True), strict=True):
            assert scipy.stats.ks_2samp(a, b).pvalue > 0.001


@given(st.integers(0, 999), st.sampled_from([0, 1, 2]), st.booleans(), st.sampled_from([0, 3]))
def test_decoding_only_down_to_the_crop_changes_no_pixel(seed, subsampling, progressive, restarts):
    noise = Image.frombytes("RGB", (70, 90), random.Random(seed).randbytes(70 * 90 * 3))
    file = io.BytesIO()
    noise.save(file, "JPEG", subsampling=subsampling, progressive=progressive, restart_marker_blocks=restarts)
    random.seed(seed)
    expected = transforms.PILToTensor()(Image.open(file).crop(decode.random_box(70, 90)))
    random.seed(seed)
    assert torch.equal(decode.pixels(file.getvalue(), crop=True), expected)


def noisy_jpeg(seed, mode="RGB", **options):
    noise, file = Image.frombytes("RGB", (71, 90), random.Random(seed).randbytes(71 * 90 * 3)), io.BytesIO()
    noise.convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


def pillows_pixels(encoded):
    return transforms.PILToTensor()(Image.open(io.BytesIO(encoded)).convert("RGB"))


@given(st.integers(0, 999), st.sampled_from(["RGB", "L"]), st.sampled_from([0, 1, 2]), st.booleans())
def test_simplejpeg_decodes_ordinary_files_to_pillows_pixels(seed, mode, subsampling, progressive):
    encoded = noisy_jpeg(seed, mode, subsampling=subsampling, progressive=progressive)
    expected = pillows_pixels(encoded)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(Image, "open")
        assert torch.equal(decode.pixels(encoded, crop=False), expected)


def test_without_simplejpeg_pillow_decodes_and_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    without = runpy.run_path(decode.__file__)
    assert torch.equal(without["pixels"](noisy_jpeg(0), crop=False), pillows_pixels(noisy_jpeg(0)))
    assert without["library"]() == f"pillow {PIL.__version__}"


@pytest.mark.parametrize("load", [("imagenet", "cpu", {})], indirect=True)
@pytest.mark.parametrize("phase", ["train", "eval"])
@pytest.mark.parametrize(
    "damage",
    [lambda jpeg: jpeg[:700], lambda jpeg: jpeg.replace(b"\xff\xdb", b"\xff\xfe")],
    ids=["truncated", "without-its-tables"],
)
def test_a_jpeg_whose_header_reads_and_whose_pixels_do_not_is_named(tmp_path, load, phase, damage):
    root = pictures(tmp_path / "images", ["red"], each=3)
    (root / "c000/1.JPEG").write_bytes(damage(noisy_jpeg(0)))
    with pytest.raises(ScalemarkError, match=r"c000/1\.JPEG"):
        load(root, 1, phase=phase)


@given(st.integers(0, 3000), st.integers(1, 200), st.integers(0, 255))
def test_a_damaged_jpeg_that_pillow_refuses_is_refused(start, length, value):
    damaged = bytearray(noisy_jpeg(0))
    damaged[start : start + length] = bytes([value]) * length
    try:
        pillows_pixels(damaged)
    except decode.UNREADABLE:
        with pytest.raises(decode.UNREADABLE):
            decode.pixels(bytes(damaged), crop=False)


@given(st.binary(max_size=300), st.integers(0, 30_000), st.booleans())
def test_a_record_gives_back_its_image_and_label(image, label, packed):
    found, number = tfrecord.parse(memoryview(tfrecords.record(image, label, packed)))
    assert (bytes(found), number) == (image, label)


@given(st.lists(st.tuples(st.integers(0, 89), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_record_is_read_or_refused_cleanly(damage):
    record = bytearray(tfrecords.record(b"pixels" * 3, 7))
    for position, value in damage:
        record[position] = value
    try:
        image, label = tfrecord.parse(memoryview(bytes(record)))
    except ValueError as error:
        assert "record" in str(error)
    else:
        assert len(image) < len(record) and label >= 0


@given(st.integers(0, 40), st.integers(0, 40))
def test_bytes_are_counted_round_the_cycle(tmp_path_factory, start, count):
    root = tmp_path_factory.getbasetemp() / "cycle"
    shard = shard_of(root if root.exists() else pictures(root, ["red", "teal"], each=3))
    assert shard.bytes_in(start, count) == sum(len(shard.read(index)[0]) for index in range(start, start + count))


@pytest.mark.parametrize("extension", ["png", "tif", "ppm"])
def test_16_bit_grey_keeps_its_high_byte(tmp_path, load, extension):
    (tmp_path / "a").mkdir()
    path = tmp_path / f"a/grey.{extension}"
    Image.new("I;16", (40, 40), 100 * 256 + 100).save(path)
    [(images, _)] = load(tmp_path, 1)
    assert images.unique().tolist() == [100]
    assert Image.open(io.BytesIO(shrunk(path.read_bytes(), "grey", 20))).getpixel((0, 0)) == (100, 100, 100)
