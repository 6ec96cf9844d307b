"""A model's cost, from the probe and from its profile in conf/models.yaml."""

import functools
from typing import NotRequired, TypedDict

import yaml

from scalemark import terminal
from scalemark.config.schema import Settings
from scalemark.config.tree import CONF
from scalemark.driver.plan import hugging_face, language, own_model, sizing
from scalemark.driver.plan.hardware import Placement
from scalemark.driver.plan.probe import Machine, Model
from scalemark.errors import BadInput
from scalemark.protocol.llama import HUGGING_FACE, SHAPES
from scalemark.protocol.machine import ModelCost

_DEFAULTS = ModelCost(parameters=0, activations=1, flops=None, forward_flops=None, weights={}, software={}, id=None)


class ModelProfile(TypedDict):
    image_size: int
    parameters: int
    activations: float
    gmacs: float
    batch: NotRequired[int]


@functools.cache
def profiles() -> dict[str, ModelProfile]:
    return dict(yaml.safe_load((CONF / "models.yaml").read_bytes()))


def key(settings: Settings) -> Model:
    if settings.model.startswith(HUGGING_FACE):
        if "language" not in settings.backend.features:
            raise BadInput(f"backend={settings.backend.name} has no language models. Use backend=pytorch.")
        return f"{HUGGING_FACE}{hugging_face.config(settings.model)}", None
    return own_model.call(settings), None if settings.image_size == "auto" else settings.image_size


def at_seq_len(settings: Settings, model: ModelCost) -> ModelCost:
    """A language model's cost for the sequences that the settings ask for."""
    sizes = model["language"]
    seq_len = sizes["seq_len"] if settings.seq_len == "auto" else settings.seq_len
    if seq_len > (sizes["longest"] or seq_len):
        raise BadInput(f"model={settings.model} has only {sizes['longest']} positions. Use that as seq_len, or less.")
    flops = language.flops(sizes, seq_len)
    return model | ModelCost(image_size=0, seq_len=seq_len, flops=flops, forward_flops=flops // 3)


def _language_model(settings: Settings, machine: Machine) -> ModelCost:
    if settings.model in SHAPES:
        return language.of_llama(settings.model)
    counted = machine.models.get("{}@{}".format(*key(settings)), {})
    if "language" not in counted:
        problem = counted.get("problem") or "It needs torch and transformers on this machine, to count its size."
        raise BadInput(f"model={settings.model}: {problem}")
    return counted


def warn_of_default_sizes(points: list[Settings], machines: list[Machine]) -> None:
    """A config with missing or misspelt sizes still builds a model, but perhaps not the one that was meant."""
    pairs = [(each, machine) for each, machine in zip(points, machines, strict=True) if each.is_language_model]
    for model, counted in {each.model: _language_model(each, machine) for each, machine in pairs}.items():
        if defaults := ", ".join(f"{name}={size}" for name, size in counted.get("default_sizes", {}).items()):
            unknown = terminal.some(counted["unknown_keys"])
            terminal.warn(
                f"model={model} takes transformers' defaults for {defaults}, which makes it {counted['name']}. "
                + (f"Its architecture does not know {unknown}. " if unknown else "")
                + "If you meant other sizes, set them in its config.json."
            )


def cost(settings: Settings, machine: Machine) -> ModelCost:
    """The profile supplies whatever the probe did not measure."""
    name, (call, size) = settings.model, key(settings)
    assumed = ModelCost(name=name, image_size=size or 224, unused=False, plain_stem=False)
    if settings.is_language_model:
        return _DEFAULTS | assumed | at_seq_len(settings, _language_model(settings, machine))
    backend_has_model = not settings.backend.models or name in settings.backend.models
    probed = machine.models.get(f"{call}@{size}", {}) if backend_has_model else {}
    if "problem" in probed:
        raise BadInput(probed["problem"])
    return _DEFAULTS | assumed | _from_profile(name, size) | probed


def _from_profile(name: str, size: int | None) -> ModelCost:
    if not (profile := profiles().get(name)):
        return {}
    size = size or profile["image_size"]
    activations = 1e6 * profile["activations"] * (size / profile["image_size"]) ** 2
    return ModelCost(image_size=size, parameters=profile["parameters"], activations=activations)


def default_batch(placement: Placement, cost: ModelCost, precision: str, card_memory: float | None) -> int:
    """The card's batch, halved until training should fit the smallest card."""
    batch = placement.profile.batch
    if card_memory:
        if profile := profiles().get(cost["name"]):
            batch *= profile.get("batch", 1)
        if not cost["id"]:  # a profile describes the model without arguments
            cost = cost | _from_profile(cost["name"], cost["image_size"])
        most_that_fits = sizing.gpu_batch(card_memory, cost, precision)
        while batch > max(2, most_that_fits):
            batch //= 2
    return batch
