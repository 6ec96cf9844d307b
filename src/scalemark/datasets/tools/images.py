"""Decoding and encoding with Pillow, with one error for every way in which a file can be bad."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Iterator

from PIL import Image, UnidentifiedImageError

from scalemark.errors import BadInput, one_line

_QUALITY = 95


class Unreadable(BadInput):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name, cause)
        self.name, self.cause = name, cause

    def __str__(self) -> str:
        return (
            f"Cannot decode {self.name}: {self.cause}. Replace or remove it, then repeat this command. "
            "`scalemark data verify` names every such file."
        )


@contextlib.contextmanager
def opened(data: bytes, name: str) -> Iterator[Image.Image]:
    """Pillow decodes late, so the work on the image belongs inside."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data)) as image:  # of bad EXIF, mostly
            yield image
    except UnidentifiedImageError:
        raise Unreadable(name, "it is not an image" if data else "it is empty") from None
    except Exception as error:  # each of Pillow's decoders has errors of its own
        raise Unreadable(name, one_line(error).rstrip(".") or type(error).__name__) from None


def plain_jpeg(image: Image.Image) -> bool:
    """Whether every framework's JPEG decoder takes it."""
    return image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L")


def check(image: Image.Image) -> None:
    """Reads a JPEG to its end for a fraction of the cost, leaving the image an eighth of its size."""
    image.draft(None, (1, 1))
    image.load()


def rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # converting alone would clip it to white
        image = image.convert("I").point(lambda value: value / 256)
    return image.convert("RGB")


def jpeg(image: Image.Image) -> bytes:
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=_QUALITY)
    return encoded.getvalue()
