"""Checking a public call's arguments against its annotations."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from numbers import Integral, Real
from types import UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from adbic_runtime.errors import AdbicError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_ACCEPTED: dict[Any, Any] = {int: Integral, float: Real, bool: (bool, np.bool_), Any: object}


def checks_types(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Raise AdbicError for an argument that is unknown, missing, or of a wrong type."""

    @wraps(function)
    def checked(*args: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        signature, hints = inspect.signature(function), get_type_hints(function)
        try:
            given = signature.bind(*args, **keywords).arguments
        except TypeError as error:
            raise AdbicError(f"{function.__qualname__}: {error}") from error
        for name in given.keys() & hints.keys():
            several = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
            for value in given[name] if several else [given[name]]:
                if not _fits(value, hints[name]):
                    raise AdbicError(f"{name} cannot be the {type(value).__name__} {value!r:.60}")
        return function(*args, **keywords)

    return checked


def _fits(value: object, hint: Any) -> bool:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        return any(_fits(value, each) for each in parts)
    if isinstance(value, bool | str) and kind in (int, float, Iterable, Sequence):
        return False
    if isinstance(kind, type) and not isinstance(value, _ACCEPTED.get(kind, kind)):
        return False
    if isinstance(value, dict) and len(parts) == 2:
        return all(_fits(key, parts[0]) and _fits(each, parts[1]) for key, each in value.items())
    is_list = isinstance(value, list | tuple) and len(parts) == 1
    return not is_list or all(_fits(each, parts[0]) for each in value)  # type: ignore[attr-defined]
