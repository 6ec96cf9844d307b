"""Turns weights= into a file that the ranks can read, before the sweep starts."""

import hashlib
import http.client
import os
import re
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from scalemark import terminal
from scalemark.driver import lifetime
from scalemark.driver.plan.hugging_face import from_hub
from scalemark.errors import BadInput, one_line
from scalemark.files import typed_path, write_atomic


@dataclass(frozen=True)
class Weights:
    name: str  # the record's spec.weights
    file: Path | None  # None in a dry run


@lifetime.cache
def find(text: str, model: str, urls: tuple[tuple[str, str], ...], *, fetch: bool) -> Weights:
    """urls has (name, URL) for each of torchvision's weights for the model, with the default first."""
    available = dict(urls)
    if text.startswith("hf:"):
        return Weights(text, from_hub(text.removeprefix("hf:"), "model.safetensors") if fetch else None)
    path = typed_path(text)
    if path.is_file():
        with path.open("rb") as file:  # by content, so that an updated checkpoint counts as different
            return Weights(f"{path.name}@{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}", path)
    kind, _, name = text.upper().rpartition(".")
    if available and name in (*available, "DEFAULT") and kind in ("", f"{model.upper()}_WEIGHTS"):
        name = next(iter(available)) if name == "DEFAULT" else name
        return Weights(name, _from_torchvision(available[name]) if fetch else None)
    raise BadInput(
        f"weights={one_line(text, 200)} is not a file. For {model}, use a file, hf:OWNER/NAME or one of: "
        f"{', '.join(available)}."
    )


def _from_torchvision(url: str) -> Path:
    """Downloads to torch's cache on the driver's host, since compute nodes and containers may have no network."""
    home = os.environ.get("TORCH_HOME") or f"{os.environ.get('XDG_CACHE_HOME') or '~/.cache'}/torch"
    path = typed_path(home) / "hub/checkpoints" / url.rpartition("/")[2]
    if not path.exists():
        terminal.say(f"Getting {url}.")
        try:
            with urllib.request.urlopen(url, timeout=60) as response:
                data = response.read()
            checksum = re.search(r"-([0-9a-f]{8,})\.", path.name)  # the start of its SHA-256
            if checksum and not hashlib.sha256(data).hexdigest().startswith(checksum[1]):
                raise OSError("its checksum is wrong")
        except (OSError, http.client.HTTPException) as error:
            raise BadInput(
                f"Cannot get {url} ({one_line(error, 150)}). Download it elsewhere, and give its path."
            ) from None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(path, data)
        except OSError as error:
            raise BadInput(f"Cannot write {path}: {error.strerror}. Set TORCH_HOME to another folder.") from None
    return path
