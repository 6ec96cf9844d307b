"""The types that keys take. Each can say in words what it expects, for error messages and the reference."""

import re
import types
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import AfterValidator, BeforeValidator, GetCoreSchemaHandler


@dataclass(frozen=True)
class Check:
    """For use in Annotated: a test beyond the type, and the words that follow "Use" when a value is refused."""

    expected: str
    test: Callable[[Any], object] = lambda value: True
    brief: str | None = None  # fewer words, for the reference

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return AfterValidator(self._validate).__get_pydantic_core_schema__(source, handler)

    def _validate(self, value: Any) -> Any:
        try:
            if self.test(value):
                return value
        except (TypeError, KeyError, re.error):
            pass
        raise ValueError(self.expected)


def expected(annotation: Any, *, brief: bool = False) -> str:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        check = [part for part in parts if isinstance(part, Check)][-1]
        return (brief and check.brief) or check.expected
    if origin in (Union, types.UnionType):
        if brief:  # the default shows whether null is taken
            return ", ".join(expected(part, brief=True) for part in parts if part is not types.NoneType)
        return ", or ".join(map(expected, parts))
    if origin is list:
        return f"a list from {', '.join(get_args(parts[0]))}"
    if origin is Literal:
        return (", " if brief else " or ").join(parts)
    return {bool: "boolean" if brief else "true or false", types.NoneType: "null"}[annotation]


def between(low: int, high: int) -> Check:
    return Check(f"a whole number from {low} to {high:,}", lambda value: low <= value <= high, f"{low} to {high:,}")


def positive(high: float) -> Check:
    limit = f"{high:,.0f}" if high < 1e9 else f"{high:.3g}"
    return Check(f"a number above 0 and at most {limit}", lambda value: 0 < value <= high, f"(0, {limit}]")


def one_of(words: Collection[str]) -> Check:
    return Check(" or ".join(words), lambda value: value in words)


def matching(pattern: str, expected: str, brief: str | None = None) -> Check:
    return Check(expected, re.compile(pattern).fullmatch, brief)


def each_matching(pattern: str, expected: str, brief: str | None = None) -> Check:
    return Check(expected, lambda values: all(re.fullmatch(pattern, value) for value in values), brief)


def text(expected: str, limit: int = 4096, brief: str | None = None) -> Check:
    return Check(expected, lambda value: value.strip() and len(value) <= limit and value.isprintable(), brief)


def path(expected: str) -> Check:
    return Check(expected, lambda value: 0 < len(value) <= 4096 and "\0" not in value)


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


Auto = Literal["auto"]
Number = int | float  # not float alone, which would record timeout=1800 as 1800.0
Count = Annotated[int, between(1, 100_000)]
Percent = Annotated[Number, positive(100)]
Amount = Annotated[Number, positive(1e6)]
Seconds = Annotated[Number, positive(86_400)]
Name = Annotated[str, text("a name of at most 250 characters", 250, "name")]
FilePath = Annotated[str, path("a path")]
CommandLine = Annotated[str, text("a command")]
Word = Annotated[str, BeforeValidator(_number_as_text), text("a word or a number")]
Words = Annotated[list[Word], Check("a list, such as [one,two]", brief="list")]
Arguments = Annotated[list[CommandLine], Check("a list of arguments", bool, "list")]
Names = Annotated[list[str], each_matching(r"[\w.=-]+", "a list of names", "list")]
Variables = Annotated[list[str], each_matching(r"[\w*]+", "a list of variables' names", "variables")]
SomeVariables = Annotated[Variables, Check("a list of variables' names", bool, "variables")]
Devices = Annotated[
    list[Annotated[int, between(0, 65_535)]],
    Check("a list of different GPU indices, such as [4,5,6,7]", lambda value: 0 < len(value) == len(set(value))),
]
Address = Annotated[
    str,
    matching(
        r"([\w.-]{1,253}|(?=:))(:[1-9]\d{0,3}|:[1-5]\d{4}|:6[0-4]\d{3})?",
        "auto, or a name or IPv4 address, with :PORT if you like",
    ),
]
# For a scheduler's directives, which no two schedulers quote alike.
Directive = Annotated[
    str,
    matching(r"\w[\w.:@+=,/-]{0,999}", "letters, digits and . : @ + = , / -, and quotes around a number", "directive"),
]
