"""From an encoded image to a uint8 crop: ImageNet's usual augmentation for training, the centre for evaluation."""

from __future__ import annotations

import contextlib
import io
import math
import random
import struct
from collections.abc import Iterator

import PIL
import torch
from PIL import Image, UnidentifiedImageError

from scalemark.errors import ScalemarkError
from scalemark.protocol.listing import FORMATS, Shard
from scalemark.protocol.pictures import eight_bit
from scalemark.protocol.spec import AREA, ASPECT

try:
    import simplejpeg
except (ImportError, ValueError):  # a container may lack it; ValueError means that it was built for another NumPy
    simplejpeg = None

Box = tuple[int, int, int, int]  # left, top, right, bottom

CENTRE_SHARE = 0.875  # of the shorter side: 224 of 256
UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
_BASELINE, _PROGRESSIVE, _SCAN, _EXIF, _COMMENT = 0xC0, 0xC2, 0xDA, 0xE1, 0xFE  # JPEG markers
_END = b"\xff\xd9"


def random_box(width: int, height: int) -> Box:
    """The distribution of torchvision's RandomResizedCrop."""
    for _ in range(10):
        area = width * height * random.uniform(*AREA)
        aspect = math.exp(random.uniform(*map(math.log, ASPECT)))
        w, h = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < w <= width and 0 < h <= height:
            left, top = random.randint(0, width - w), random.randint(0, height - h)
            return left, top, left + w, top + h
    w, h = min(width, round(height * ASPECT[1])), min(height, round(width / ASPECT[0]))
    left, top = (width - w) // 2, (height - h) // 2
    return left, top, left + w, top + h


def pixels(encoded: bytes, *, crop: bool) -> torch.Tensor:
    """Decodes to CHW, channels-last in memory. With crop, returns a random box and decodes no row below it."""
    box, frame = None, _frame(encoded)
    # Only a baseline JPEG is in row order. Given a smaller height in its header, libjpeg stops there.
    if crop and frame is not None and encoded[frame + 1] == _BASELINE:
        height, width = struct.unpack_from(">HH", encoded, frame + 5)
        if height and width:
            box = random_box(width, height)
            rows = min(height, box[3] + 2)  # the margin keeps the rows that chroma upsampling looks at
            encoded = b"".join([encoded[: frame + 5], struct.pack(">H", rows), memoryview(encoded)[frame + 7 :]])
    if simplejpeg and is_plain_jpeg(encoded) and encoded.endswith(_END):
        # On failure, fall back to Pillow. simplejpeg raises KeyError for unusual chroma subsampling.
        with contextlib.suppress(ValueError, KeyError):
            return _with_simplejpeg(encoded, box, crop=crop)
    return _with_pillow(encoded, box, crop=crop)


def library() -> str:
    """What decodes ordinary JPEGs, with its version."""
    return f"simplejpeg {simplejpeg.__version__}" if simplejpeg else f"pillow {PIL.__version__}"


def _with_simplejpeg(encoded: bytes, box: Box | None, *, crop: bool) -> torch.Tensor:
    """Only for a file that ends properly. Like Pillow it ignores libjpeg's warnings, but it would also fill in a
    truncated file silently."""
    height, width, *_ = simplejpeg.decode_jpeg_header(encoded, strict=False)
    if height * width > (Image.MAX_IMAGE_PIXELS or math.inf):
        raise ValueError("too large")
    image = simplejpeg.decode_jpeg(encoded, strict=False)
    if crop:
        left, top, right, bottom = box or random_box(width, height)
        image = image[top:bottom, left:right].copy()
    return torch.from_numpy(image).permute(2, 0, 1)


def _with_pillow(encoded: bytes, box: Box | None, *, crop: bool) -> torch.Tensor:
    file = Image.open(io.BytesIO(encoded))
    file.decodermaxblock = len(encoded)  # decode in one block: libjpeg-turbo slows near a block's end
    image: Image.Image = eight_bit(file)
    image = image.crop(box or random_box(*file.size)) if crop else image
    image = image if image.mode == "RGB" else image.convert("RGB")
    flat = torch.frombuffer(image.tobytes(), dtype=torch.uint8)
    return flat.view(image.height, image.width, 3).permute(2, 0, 1)


def resized(image: torch.Tensor, size: int, *, training: bool) -> torch.Tensor:
    """For training, resizes a crop and flips it at random. Otherwise resizes a whole image and crops its centre."""
    if training:
        scaled = _resize(image, size, size)
        return scaled.flip(2) if random.random() < 0.5 else scaled
    shorter = round(size / CENTRE_SHARE)
    height, width = (int(shorter * side / min(image.shape[1:])) for side in image.shape[1:])
    top, left = round((height - size) / 2), round((width - size) / 2)
    return _resize(image, height, width)[:, top : top + size, left : left + size]


def unreadable(shard: Shard, index: int, error: Exception) -> ScalemarkError:
    cause = "it is not an image" if isinstance(error, UnidentifiedImageError) else error
    return shard.unreadable(index, cause)


def raise_if_unreadable(shard: Shard, start: int, count: int) -> None:
    """For a decoder that does not say which image it failed on: raises for the first bad one, if there is one."""
    for index in range(start, start + min(count, len(shard))):
        try:
            image = Image.open(io.BytesIO(shard.read(index)[0]))
            image.load()
            if image.format not in FORMATS:
                raise ValueError(f"it is a {image.format} file")
        except UNREADABLE as error:
            raise unreadable(shard, index, error) from None


def _resize(image: torch.Tensor, height: int, width: int) -> torch.Tensor:
    # On a CPU torch resizes uint8 directly, several times faster than Pillow. On a GPU it has no such kernel.
    source = image if image.device.type == "cpu" else image.float()
    batch = source.permute(1, 2, 0)[None].permute(0, 3, 1, 2)  # strides that torch recognises as channels-last
    scaled: torch.Tensor = torch.nn.functional.interpolate(batch, (height, width), mode="bilinear", antialias=True)[0]
    return scaled if source is image else scaled.round().to(torch.uint8)


def is_plain_jpeg(encoded: bytes | memoryview) -> bool:
    """Whether it is a JPEG with one or three channels."""
    frame = _frame(encoded)
    return frame is not None and encoded[frame + 9] in (1, 3)


def without_exif(jpeg: bytes) -> bytearray:
    """Turns the EXIF segment into a comment. TorchCodec would rotate the image by it, unlike our other decoders."""
    changed = bytearray(jpeg)
    for position in _segments(jpeg):
        if jpeg[position + 1] == _EXIF:
            changed[position + 1] = _COMMENT
    return changed


def _frame(jpeg: bytes | memoryview) -> int | None:
    """Where a JPEG's frame header starts."""
    return next((position for position in _segments(jpeg) if jpeg[position + 1] in (_BASELINE, _PROGRESSIVE)), None)


def _segments(jpeg: bytes | memoryview) -> Iterator[int]:
    """The offset of each header segment. Stepping by segment length skips the markers inside a thumbnail."""
    position = 2 if jpeg[:2] == b"\xff\xd8" else len(jpeg)
    while position + 10 <= len(jpeg) and jpeg[position] == 0xFF and jpeg[position + 1] not in (_SCAN, 0xFF):
        yield position
        position += 2 + int.from_bytes(jpeg[position + 2 : position + 4], "big")
