"""How a key is declared: in a Group, with work(), speed() or another function that gives its role."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from scalemark.config import values

REQUIRED = ...  # as a default: the option's YAML file must give the value
# How the command line is read: in Hydra's grammar; as typed, for a path; as typed but split at commas under -m;
# or as typed unless it starts with "[".
Syntax = Literal["hydra", "text", "texts", "text_or_list"]


class KeyRole(StrEnum):
    """What a key says about a run. analysis/identity.py derives pooling, series, baselines and resume from it."""

    WORK = "work"  # what is computed. Figures of different work are not comparable.
    TECHNIQUE = "technique"  # how it is computed. Like the work, it must agree between machines that are compared.
    HARDWARE = "hardware"
    LAUNCH = "launch"  # how this site starts and feeds its ranks
    SOFTWARE = "software"  # unlike the four above, it may change within a history series
    WINDOW = "window"  # how long the work is timed. A baseline repeats it, but it does not part pools.
    NONE = "none"


class Group(BaseModel):
    # A trailing underscore avoids a name that Python or pydantic has taken: copy_ is the key "copy".
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", alias_generator=lambda name: name.rstrip("_"))

    def dump(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True)


@dataclass(frozen=True)
class Key:
    name: str  # dotted, as it is typed
    annotation: Any
    required: bool
    default: Any
    help: str
    role: KeyRole
    scales: bool = False  # it changes along a scaling curve
    label: str | None = None  # how labels show it, with {} for its value. For a boolean, when it is not the default.
    only_for: Literal["images", "tokens"] | None = None  # the other kind of model ignores it
    local: bool = False  # never taken from a baseline
    recorded: bool = True  # in a record's `requested`
    per_sweep: bool = False  # it cannot be swept
    syntax: Syntax = "hydra"

    @property
    def portable(self) -> bool:
        """Whether another site's value may be used here. A key that is read as typed is a path or a command."""
        return self.syntax == "hydra" and not self.local

    @property
    def expected(self) -> str:
        return values.expected(self.annotation)

    def accepts(self, value: object) -> bool:
        try:
            self._adapter.validate_python(value, strict=True)
        except ValidationError:
            return False
        return True

    @functools.cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.annotation)


def _declare(role: KeyRole, default: Any, help: str, **options: Any) -> Any:
    """options are Key's optional fields."""
    return Field(default, json_schema_extra={"role": role, "help": help, **options})


work = functools.partial(_declare, KeyRole.WORK)
speed = functools.partial(_declare, KeyRole.TECHNIQUE)
hardware = functools.partial(_declare, KeyRole.HARDWARE)
launch = functools.partial(_declare, KeyRole.LAUNCH)
software = functools.partial(_declare, KeyRole.SOFTWARE)
window = functools.partial(_declare, KeyRole.WINDOW)
other = functools.partial(_declare, KeyRole.NONE)
unrecorded = functools.partial(other, recorded=False)
per_sweep = functools.partial(unrecorded, per_sweep=True)


def as_typed(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def keys_of(group: type[Group], prefix: str = "") -> Iterator[Key]:
    """A nested group's `name` is typed as the group itself: data=dali."""
    for name, field in group.model_fields.items():
        if isinstance(field.json_schema_extra, dict):
            dotted = prefix if name == "name" else f"{prefix}.{field.alias}".lstrip(".")
            declared: dict[str, Any] = field.json_schema_extra
            yield Key(dotted, field.rebuild_annotation(), field.is_required(), field.default, **declared)
        else:
            inner: Any = field.annotation
            assert hasattr(inner, "model_fields"), f"Declare the key {name} with work(), speed() or other()."
            yield from keys_of(inner, name)
