"""Reads the config.json of model=hf:FOLDER or hf:OWNER/NAME. The ranks are sent its text, and fetch nothing."""

import json
import os
import re
from pathlib import Path
from typing import Any

from scalemark import terminal
from scalemark.driver import lifetime
from scalemark.errors import BadInput, one_line
from scalemark.files import typed_path
from scalemark.protocol.llama import HUGGING_FACE

_MAX_BYTES = 2**22
# These say how a checkpoint was saved or is to be loaded. Some could name code to download.
_NOT_THE_MODEL = re.compile(
    r"_(?!_float__).*|transformers_version|(torch_)?dtype|use_cache|architectures|quantization_config|auto_map"
    r"|custom_pipelines|configuration_files|(attn|experts)_implementation|output_(attentions|hidden_states)"
)


@lifetime.cache
def config(model: str) -> str:
    """As JSON that is the same for every copy of a model. It is read once, so a sweep ignores later edits."""
    file = _file(model)
    try:
        with file.open("rb") as stream:
            data = stream.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise BadInput(f"{file} is over {_MAX_BYTES >> 20} MiB, so it is no config.json. Give the model's folder.")
        values = json.loads(data, object_hook=_model_only)
    except OSError as error:
        raise BadInput(f"Cannot read {file}: {error.strerror}. Give the folder that has config.json.") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{file} is not valid JSON ({one_line(error, 150)}). Correct it.") from None
    if not isinstance(values, dict) or not isinstance(values.get("model_type"), str):
        raise BadInput(f"{file} has no model_type. Give the config.json of a transformers model.")
    return json.dumps(values, sort_keys=True)


def _model_only(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if not _NOT_THE_MODEL.fullmatch(key)}


def _file(model: str) -> Path:
    name = model.removeprefix(HUGGING_FACE)
    path = typed_path(name)
    if name and os.path.exists(path):  # noqa: PTH110
        return path if path.is_file() else path / "config.json"
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise BadInput(
            f"model={one_line(model, 200)} names no folder. Use a folder that has config.json, or hf:OWNER/NAME."
        )
    return from_hub(name, "config.json")


def from_hub(repository: str, file: str) -> Path:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise BadInput(
            f"hf:{repository} needs scalemark's `hf` extra. Run `pip install 'transformers>=5.15'`, which brings it."
        ) from None
    terminal.say(f"Getting {file} of {repository} from huggingface.co, or from its cache.")
    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:  # its HTTP library's errors come through as they are
        raise BadInput(
            f"Cannot get {file} from hf:{repository} ({one_line(error, 150)}). Check the name, run `hf auth login` "
            "if the model is gated, or download the file elsewhere and give its path."
        ) from None
