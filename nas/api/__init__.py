"""The Python entry points. They check their options first, and only then import PyTorch."""

from collections.abc import Callable
from difflib import get_close_matches
from functools import wraps
from inspect import signature
from typing import ParamSpec, TypeVar

from search_spaces.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")


def entry_point(function: Callable[P, T]) -> Callable[P, T]:
    """Makes an unknown keyword an `InputError` with a hint, as an unknown flag is."""

    @wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> T:
        known = [name for name in signature(function).parameters if name != "self"]
        if unknown := [name for name in keywords if name not in known]:
            close = get_close_matches(unknown[0], known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"it takes: {', '.join(known)}"
            raise InputError(f"{function.__name__} has no option {unknown[0]!r}; {hint}")
        return function(*arguments, **keywords)

    return checked
