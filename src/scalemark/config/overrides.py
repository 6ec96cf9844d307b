"""Reads KEY=VALUE arguments as people type them, and expands the ones that sweep."""

import os
import re
from dataclasses import dataclass

from hydra.errors import HydraException

from scalemark.config import grammar, labels, model_args
from scalemark.config.grammar import quoted
from scalemark.config.schema import KEYS, unknown_key
from scalemark.errors import BadInput, masked, one_line, suggest
from scalemark.files import typed_path
from scalemark.protocol.llama import HUGGING_FACE

MAX_POINTS = 2000
_LIST_ITEM = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^,\[\]'"]+""")


@dataclass(frozen=True)
class Axis:
    key: str
    values: list[str]  # in Hydra's grammar

    def overrides(self) -> list[str]:
        return [f"{self.key}={value}" for value in self.values]


def parse(argument: str, options: dict[str, list[str]], *, multirun: bool) -> Axis:
    """options: the names of each config group's files."""
    prefixed, equals, text = argument.strip().partition("=")
    key = prefixed.lstrip("+~")
    if not equals and not prefixed.startswith("~"):
        raise BadInput(f"{argument!r} is not KEY=VALUE. Write, for example, gpus=1,2 with no spaces.")
    if key.startswith(("hydra.", "hydra/")):
        raise BadInput(f"{key} cannot be set: runs go one at a time into the store. Use store=DIR to move it.")
    if key not in KEYS and key not in options and not labels.is_label(key) and not key.startswith(model_args.PREFIX):
        raise unknown_key(key)
    if prefixed.startswith("~"):
        raise BadInput(f"{key} cannot be removed. Leave it out to get its default.")
    if text in ("", "???"):
        raise BadInput(f"{key}= has no value. Give one, or leave the key out.")

    if labels.is_label(key) and key != "tags":
        return Axis(key, [text if text == "null" or labels.is_quoted(text) else quoted(text)])
    syntax = KEYS[key].syntax if key in KEYS else "hydra"
    if key == "model" and HUGGING_FACE in text.lower() and not re.match(r"\w+\(", text):  # it may hold a path
        syntax = "texts"
    if syntax != "hydra" and text[0] not in "'\"" and text != "null" and (syntax, text[0]) != ("text_or_list", "["):
        sweeps = multirun and syntax == "texts" and not os.path.lexists(typed_path(text))
        return Axis(key, [part if part == "null" else quoted(part) for part in (text.split(",") if sweeps else [text])])
    if syntax == "text_or_list":
        text = _LIST_ITEM.sub(lambda item: _readable(item[0]), text)
    values = _swept(key, text, options.get(key, []), multirun)
    return Axis(key, [_option(key, value, options[key]) for value in values] if key in options else values)


def _readable(item: str) -> str:
    """Hydra takes --context=lab in a list only if it is quoted or escaped."""
    return quoted(item.strip()) if item[0] not in "'\"" and re.search(r"(?<!\\)=", item) else item


def _swept(key: str, text: str, options: list[str], multirun: bool) -> list[str]:
    argument = f"{key}={text}"
    if re.search(r"shuffle\(.*range", text):  # Hydra would build the whole range before we could count it
        raise BadInput(f"{argument}: a range cannot be shuffled. List its values.")
    try:
        values = grammar.sweep_values(argument, options, MAX_POINTS + 1)
    except (HydraException, RecursionError) as error:
        # Hydra quotes a fragment, which could be a token without its flag.
        detail = f" ({one_line(str(error).split('See https')[0], 100)})" if masked(argument) == argument else ""
        raise BadInput(
            f"Cannot read {one_line(argument, 80)}{detail}. "
            "Write a sweep as gpus=1,2,4 and a list as devices=[0,1]. In a list, quote an item that has punctuation."
        ) from None
    if values is None:
        return [text]
    if key == "devices" and not all(value.startswith(("[", "null")) for value in values):
        raise BadInput(f"{argument} is not a list. Write it with brackets, such as [4,5,6,7].")
    if not multirun:
        raise BadInput(f"{argument} is a sweep. Add -m to run each value.")
    if not values:
        raise BadInput(f"{argument} gives no values. Give at least one.")
    return values


def _option(group: str, typed: str, options: list[str]) -> str:
    name = typed if typed in options else typed.strip("'\"").lower()
    if name not in options and (group, name) != ("study", "null"):
        advice = f"{suggest(name, options)} The options: {', '.join(options)}."
        raise BadInput(f"{group}={name} is not known. {advice.strip()}")
    return name if name[0].isalpha() else quoted(name)  # Hydra would read gpu=4090 as a number
