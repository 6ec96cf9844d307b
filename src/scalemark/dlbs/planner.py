"""Expands a config to its active experiments, in the order that DLBS would run them."""

import functools
import itertools
import math
import re
import warnings
from collections import ChainMap
from typing import Any

from scalemark.config.overrides import MAX_POINTS
from scalemark.dlbs import defaults, limits
from scalemark.dlbs.config import Config, Extension
from scalemark.dlbs.experiment import Experiment
from scalemark.errors import BadInput, one_line
from scalemark.importers.run import Foreign

_ORDER = "sys.plan_builder.var_order"
_CAPTURE_REFERENCE = re.compile(r"\$\{__condition\.([^${}]+)\}")


class Planner:
    def __init__(self, config: Config) -> None:
        self.used_keys = {_ORDER}  # the keys that have had an effect so far
        self.unset_keys: set[str] = set()  # the keys of conditions that matched only because nothing sets them
        self._config = config
        self._shared = defaults.PARAMETERS | config.parameters
        self._types = config.types | defaults.TYPES

    def active(self) -> list[Experiment]:
        plan = self._grid()
        for extension in [*itertools.starmap(Extension, defaults.EXTENSIONS), *self._config.extensions]:
            # Mark the condition's keys as used, except framework options such as tensorflow.*. DLBS also passes those
            # to the framework and scalemark does not, so they must still be reported as ignored.
            self.used_keys |= {key for key in extension.condition if key.partition(".")[0] not in defaults.FRAMEWORKS}
            extended: list[Foreign] = []
            for parameters in plan:
                extended += self._extended(parameters, extension)
                _check_size(len(extended))
            plan = extended
        active = [each for each in map(self._experiment, plan) if each["exp.status"] not in ("disabled", "inactive")]
        if len(active) > MAX_POINTS:
            raise BadInput(f"The plan has {len(active):,} active experiments, over {MAX_POINTS:,}. Narrow it with -V.")
        return active

    def _grid(self) -> list[Foreign]:
        variables = self._config.variables
        outermost = self._shared.get(_ORDER, [])
        if not isinstance(outermost, list) or not all(isinstance(key, str) for key in outermost):
            raise BadInput(f'{_ORDER} is not a list of names. Write it as ["exp.model", "exp.gpus"].')
        keys = [key for key in dict.fromkeys([*outermost, *variables]) if key in variables]
        _check_size(math.prod(map(len, variables.values())))
        return [dict(zip(keys, values, strict=True)) for values in itertools.product(*map(variables.__getitem__, keys))]

    def _experiment(self, parameters: Foreign) -> Experiment:
        return Experiment(ChainMap(parameters, self._shared), self._types, self.used_keys)

    def _extended(self, parameters: Foreign, extension: Extension) -> list[Foreign]:
        """Applies the extension: returns one experiment per case, or the original if the condition does not match."""
        captures: Foreign = {}  # KEY_0 is the key's value, and KEY_1 onwards are the pattern's groups
        for key, expected in extension.condition.items():
            if key in parameters or key in self._shared:  # a missing key matches
                value = parameters[key] if key in parameters else self._shared[key]
                needs_type = self._types.get(key) in ("bool", "int") and isinstance(expected, int)
                if isinstance(value, str) and ("${" in value or "$(" in value or needs_type):
                    value = self._experiment(parameters)[key]
                if (groups := _match(expected, value)) is None:
                    return [parameters]
                captures |= {f"{key}_{index}": group for index, group in enumerate((value, *groups))}
        self.unset_keys |= {key for key in extension.condition if key not in parameters and key not in self._shared}
        cases = [extension.parameters | case for case in extension.cases or [{}]]
        return [parameters | {key: _fill_captures(value, captures) for key, value in case.items()} for case in cases]


def _match(expected: Any, value: Any) -> tuple[str | None, ...] | None:
    """The pattern's groups, or None where the value does not match."""
    if isinstance(expected, str) and expected:
        return _groups(expected, str(value))
    return () if value in (expected if isinstance(expected, list) else [expected]) else None


@functools.lru_cache(65_536)
def _groups(pattern: str, text: str) -> tuple[str | None, ...] | None:
    try:
        with limits.pattern_timeout(pattern), warnings.catch_warnings(action="ignore"):
            match = re.match(pattern, text)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise BadInput(
            f"The condition {one_line(pattern, 80)!r} is not a regular expression ({one_line(error, 80)}). "
            "Put it in a list to match it exactly."
        ) from None
    return match.groups() if match else None


def _fill_captures(value: Any, captures: Foreign) -> Any:
    if isinstance(value, list):
        return [_fill_captures(item, captures) if isinstance(item, str) else item for item in value]
    if not isinstance(value, str) or len(value) > limits.TEXT:  # Experiment refuses a long one if it is ever read
        return value
    return _CAPTURE_REFERENCE.sub(lambda match: str(captures.get(match[1], match[0]))[: limits.TEXT + 1], value)


def _check_size(planned: int) -> None:
    if planned > limits.PLANNED:
        size = f"more than {limits.PLANNED:,} experiments, with the disabled ones"
        raise BadInput(f"The plan has {size}. Narrow it with -V.")
