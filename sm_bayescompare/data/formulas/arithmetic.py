"""Arithmetic in formulas, in which integers cannot overflow and booleans count as 0 and 1."""

import operator
from typing import Any

import numpy as np
import pandas as pd

# Just below 2^63, to allow for the rounding of the floating-point estimate.
MAX_INTEGER_RESULT = 9.2e18
_OPERATORS = frozendict(
    Add=operator.add,
    Sub=operator.sub,
    Mult=operator.mul,
    Div=operator.truediv,
    Pow=operator.pow,
    BitXor=operator.xor,
    USub=operator.neg,
)


class BitwiseXorError(ValueError):
    """`^` was applied to numbers."""


def _get_dtype_kind(value: Any) -> str:
    """Return the NumPy kind of an array, a column, a frame of one kind or a Python number."""
    if isinstance(value, pd.DataFrame):
        kinds = {dtype.kind for dtype in value.dtypes}
        return kinds.pop() if len(kinds) == 1 else "O"
    if hasattr(value, "dtype"):
        return str(value.dtype.kind)
    return {bool: "b", int: "i", float: "f"}.get(type(value), "O")


def _to_float(value: Any) -> Any:
    return value.astype(float) if hasattr(value, "astype") else float(value)


def _widen_integers(value: Any) -> Any:
    if _get_dtype_kind(value) not in "iub" or not hasattr(value, "astype"):
        return value
    dtype = getattr(value, "dtype", None)
    if dtype is not None and dtype.itemsize == 8:
        return value
    return value.astype(np.int64 if isinstance(dtype, np.dtype) else "Int64")


def apply_operator(name: str, *operands: Any, allows_integer_xor: bool = False) -> Any:
    """Apply the operator of an `ast` class name. Integers that would overflow become floats."""
    function: Any = _OPERATORS[name]
    kinds = {_get_dtype_kind(operand) for operand in operands}
    if name == "BitXor" and kinds != {"b"} and not allows_integer_xor:
        raise BitwiseXorError(
            "^ is a bitwise xor in Python. Write a power with **, as in I(x ** 2)."
        )
    is_scalar = all(isinstance(operand, int | float) for operand in operands)
    # A product of booleans is their conjunction, and stays a factor.
    if is_scalar or name == "BitXor" or (name == "Mult" and kinds == {"b"}):
        return function(*operands)
    operands = tuple(map(_widen_integers, operands))
    if not kinds <= set("iub"):
        return function(*operands)
    estimate = function(*map(_to_float, operands))
    has_negative_power = name == "Pow" and np.any(_to_float(operands[1]) < 0)
    if name == "Div" or has_negative_power or "u" in kinds:
        return estimate
    if np.any(np.abs(np.asarray(estimate)) >= MAX_INTEGER_RESULT):
        return estimate
    return function(*operands)
