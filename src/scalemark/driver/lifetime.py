"""What a command holds until it ends, however it ends. One process may run several, through `scalemark.cli.main`."""

import contextlib
import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")

command = contextlib.ExitStack()


def cache(function: Callable[P, T]) -> Callable[P, T]:
    """Like functools.cache, for what may change between two commands: a user's file, or the nodes."""

    @functools.cache
    def cached(*args: P.args, **keywords: P.kwargs) -> T:
        command.callback(cached.cache_clear)
        return function(*args, **keywords)

    return cast(Callable[P, T], cached)
