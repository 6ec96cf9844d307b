"""Validates stored JSON with pydantic, against the types in protocol/, so that the code that reads it can rely on them.

The schemas are looser than those types, since imports and other releases fill in other keys: a key may be absent or
null, an unknown key may hold anything, and a Literal may be any text.
"""

import dataclasses
import functools
import types
import typing
from collections.abc import Iterable
from typing import Annotated, Any, Literal, NotRequired, get_args, get_origin

import typing_extensions
from pydantic import Field, TypeAdapter, ValidationError

from scalemark.protocol.diagnosis import ProbeResult
from scalemark.protocol.fabric import Timing
from scalemark.protocol.findings import Finding
from scalemark.protocol.result import Attempt, Kind, ProbeRecord, Result, Status, System
from scalemark.protocol.verdicts import CheckJson, VerdictRecord

_Number = Annotated[float, Field(gt=-1e100, lt=1e100, allow_inf_nan=False)]  # so that sums and squares stay finite
_Integer = Annotated[int, Field(gt=-(10**100), lt=10**100)]
_Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}$")]  # it names a folder

# An import may give any other setting any value.
_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(["model", "phase", "backend", "tool", "precision", "data", "gpu"], str),
    **dict.fromkeys(["gpus", "nodes", "batch", "global_batch", "image_size", "accumulate"], _Integer),
}
_MEASURED_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(["launcher", "runtime", "tuning", "parallel", "checkpoint.dir", "preset", "weights"], str),
    **dict.fromkeys(["data.root", "data.cache", "data.decode"], str),
    **dict.fromkeys(["warmup", "steps", "threads", "seed", "seq_len", "data.workers", "data.prefetch"], _Integer),
    "devices": list[_Integer],
}
_REQUIRED: dict[object, Iterable[str]] = {
    Result: ["id", "experiment", "sweep", "status", "kind"],
    Attempt: ["id", "command", "options"],
    Finding: ["code", "severity", "message"],
    ProbeRecord: ["name"],
    Timing: Timing.__annotations__,
    VerdictRecord: ["command", "verdict"],
    CheckJson: ["test", "verdict", "message"],
}
# The keys whose schema is not derived from their type.
_EXACT: dict[object, dict[str, Any]] = {
    Result: {"id": _Name, "sweep": _Name, "status": Status, "kind": Kind, "repeat": _Integer, "unknown": Any},
    System: {"software": dict[str, str | _Number | None]},  # cuDNN's version is a number
    ProbeRecord: {"round": _Integer, "wrong": _Integer},
    ProbeResult: {"ranks": list[dict[str, Any]]},
    CheckJson: {"device": _Integer},
}


def check_record(record: dict[str, Any]) -> None:
    """Raises ValueError, naming the first key whose value is wrong."""
    _check(_record_adapter(measured=record.get("source") in (None, "measured")), record)


def check_verdict(verdict: object) -> None:
    _check(_verdict_adapter(), verdict)


def _check(adapter: TypeAdapter[Any], value: Any) -> None:
    try:
        adapter.validate_python(value, strict=True)
    except ValidationError as errors:
        error = errors.errors(include_input=False)[0]
        place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error["loc"])
        problem = "missing" if error["type"] == "missing" else f"malformed ({error['msg']})"
        raise ValueError(f"its {place[1:] or 'content'} is {problem}") from None


@functools.cache
def _record_adapter(*, measured: bool) -> TypeAdapter[Any]:
    settings = _SETTINGS | _MEASURED_SETTINGS if measured else _SETTINGS
    return TypeAdapter(_object(_keys(Result) | {"spec": _object(settings)}, _REQUIRED[Result]))


@functools.cache
def _verdict_adapter() -> TypeAdapter[Any]:
    return TypeAdapter(_schema(VerdictRecord))


def _schema(hint: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if typing.is_typeddict(hint) or dataclasses.is_dataclass(hint):
        return _object(_keys(hint), _REQUIRED.get(hint, ()))
    if origin is dict and get_origin(arguments[0]) is Literal:
        return _object(dict.fromkeys(get_args(arguments[0]), _schema(arguments[1])))
    if origin is dict:
        return types.GenericAlias(dict, (str, _schema(arguments[1]) | None))
    if origin is list:
        return types.GenericAlias(list, _schema(arguments[0]))
    if origin in (typing.Union, types.UnionType):
        return typing.Union[tuple(map(_schema, arguments))]  # noqa: UP007
    if origin is Literal:
        return str
    return _Number if hint in (int, float) else hint


def _keys(owner: Any) -> dict[str, Any]:
    # protocol/ imports these two names only under TYPE_CHECKING, so get_type_hints must be given them.
    hints = typing.get_type_hints(owner, localns={"NotRequired": NotRequired, "Status": Status})
    return {key: _schema(hint) for key, hint in hints.items()} | _EXACT.get(owner, {})


def _object(keys: dict[str, Any], required: Iterable[str] = ()) -> Any:
    """Before Python 3.12, pydantic takes only typing_extensions' TypedDict."""
    make: Any = typing_extensions.TypedDict
    return make("Object", {key: each if key in required else NotRequired[each | None] for key, each in keys.items()})
