"""`model_args.NAME=VALUE`: gathers a classifier's keyword arguments into the one key `model_args`."""

from scalemark.errors import BadInput, one_line
from scalemark.protocol import model_args
from scalemark.protocol.spec import Flat

PREFIX = "model_args."
MAX_LENGTH = 2000
_OWN_KEYS = ("num_classes", "image_size")  # the loaders need these too


def take(flat: Flat) -> Flat:
    """Removes the arguments from flat, and returns them as the value of `model_args`."""
    whole = flat.pop("model_args")
    named = {key.removeprefix(PREFIX): flat.pop(key) for key in list(flat) if key.startswith(PREFIX)}
    # Hydra's grammar has only null, and reads Python's None as a word.
    arguments = _parsed(whole) | {name: None if value == "None" else value for name, value in named.items()}
    for name in arguments.keys() & _OWN_KEYS:
        raise BadInput(f"{name} is a key of its own. Write {name}=N, without {PREFIX}")
    return {"model_args": model_args.as_text(_parsed(model_args.as_text(arguments))) or None}


def _parsed(value: object) -> model_args.Arguments:
    text = "" if value is None else str(value)
    if len(text) > MAX_LENGTH:
        raise BadInput(f"model_args has more than {MAX_LENGTH:,} characters. Set them in your model's function.")
    try:
        return model_args.parse(text)
    except ValueError:
        raise BadInput(
            f"Cannot read the model's arguments, {one_line(text, 80)}. Write {PREFIX}NAME=VALUE for each, "
            "with a Python name and a number, word or list."
        ) from None
