"""Turns weights= into a file that the ranks can read, before the sweep starts."""

from __future__ import annotations

import functools
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from scalemark import terminal
from scalemark.errors import BadInput, one_line
from scalemark.files import typed_path


@dataclass(frozen=True)
class Weights:
    name: str  # the record's spec.weights
    file: Path | None  # None for torchvision's own, which the ranks fetch into its cache, and in a dry run


@functools.cache
def find(text: str, model: str, own: tuple[str, ...], *, fetch: bool) -> Weights:
    """own: the names of the model's weights in torchvision, its default first."""
    if text.startswith("hf:"):
        return Weights(text, _from_hub(text.removeprefix("hf:")) if fetch else None)
    path = typed_path(text)
    if path.is_file():
        with path.open("rb") as file:  # by content, so that a file trained further is other weights
            return Weights(f"{path.name}@{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}", path)
    kind, _, name = text.upper().rpartition(".")
    if own and name in (*own, "DEFAULT") and kind in ("", f"{model.upper()}_WEIGHTS"):
        return Weights(own[0] if name == "DEFAULT" else name, None)
    raise BadInput(
        f"weights={one_line(text, 200)} is not a file. For {model}, use a file, hf:OWNER/NAME or one of: "
        f"{', '.join(own)}."
    )


def _from_hub(repository: str) -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise BadInput("hf: weights need two more packages. Run `pip install huggingface-hub safetensors`.") from None
    terminal.say(f"Getting {repository} from huggingface.co, or from its cache.")
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # its HTTP library's errors come through as they are
        raise BadInput(
            f"Cannot get model.safetensors from hf:{repository} ({one_line(error, 150)}). "
            "Check the name, or download the file elsewhere and give its path."
        ) from None
