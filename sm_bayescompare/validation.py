"""Validation of scalar arguments. Each error names the parameter and its value."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


def validate_number(name: str, value: Any, above: float = 0.0, below: float = math.inf) -> float:
    """Return `value` as a float, or raise ValueError unless above < value < below."""
    if isinstance(value, bool) or not isinstance(value, Real) or not above < float(value) < below:
        limits = f"above {above:g}" if below == math.inf else f"between {above:g} and {below:g}"
        raise ValueError(f"{name} must be a finite number {limits}, not {value!r}.")
    return float(value)


def validate_probability(name: str, value: Any) -> float:
    """Return `value` as a float, or raise ValueError unless 0 < value < 1."""
    return validate_number(name, value, 0.0, 1.0)


def validate_integer(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` as an int, or raise ValueError unless it is an integer >= `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def validate_choice(name: str, value: Any, options: Collection[Any]) -> None:
    """Raise ValueError unless `value` matches one of `options` in both type and value."""
    if not any(type(value) is type(option) and value == option for option in options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
