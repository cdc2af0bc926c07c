"""Copies of the user's functions and constants that later assignments do not change.

A function is copied with the variables that it reads, so it also runs in a process that never ran
the user's script.
"""

import copy
import dis
import io
import marshal
import pickle
import sys
from contextlib import suppress
from functools import lru_cache, partial
from importlib.util import MAGIC_NUMBER
from types import CellType, CodeType, FunctionType, LazyImportType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, Self
lazy import pkgutil

import numpy as np
import pandas as pd

from ..frame import to_pandas
lazy from .function_source import compile_function, find_import_name, find_source

_SCALAR_TYPES = frozenset({type(None), bool, int, float, str})
_LIBRARY_NAMES = sys.stdlib_module_names | {__name__.partition(".")[0]}


class FunctionState(NamedTuple):
    """Everything that a function reads besides its code and its arguments."""

    variables: dict[str, Any]  # globals and closure variables
    defaults: tuple[Any, ...] | None
    keyword_defaults: dict[str, Any] | None
    attributes: dict[str, Any]


def is_user_module(name: str) -> bool:
    """Whether a module is neither installed nor part of Python or of this package."""
    if name == "__main__":
        return True
    path = getattr(sys.modules.get(name), "__file__", None) or ""
    is_installed = "site-packages" in path or "dist-packages" in path
    return not is_installed and name.partition(".")[0] not in _LIBRARY_NAMES


def is_user_function(value: Any) -> bool:
    """Whether `value` is a Python function that is not part of an installed package."""
    if not isinstance(value, FunctionType):
        return False
    return is_user_module(value.__globals__.get("__name__", "__main__"))


@lru_cache(maxsize=1024)
def _list_global_names(code: CodeType) -> tuple[str, ...]:
    names = []
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.append(instruction.argval)
        elif isinstance(instruction.argval, CodeType):
            names += _list_global_names(instruction.argval)
    return tuple(dict.fromkeys(names))


def get_function_state(function: FunctionType) -> FunctionState:
    """Return the current values of the variables that `function` reads, and its defaults."""
    code = function.__code__
    scope = function.__globals__
    variables = {name: scope[name] for name in _list_global_names(code) if name in scope}
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # The variable is not assigned yet.
            variables[name] = cell.cell_contents
    return FunctionState(variables, function.__defaults__, function.__kwdefaults__, vars(function))


def create_function(code: CodeType) -> FunctionType:
    """Return a function with private globals and closure, for `set_function_state` to fill."""
    return FunctionType(code, {}, closure=tuple(CellType() for _ in code.co_freevars))


def set_function_state(function: FunctionType, state: FunctionState) -> None:
    """Complete a function from `create_function`. The state may refer to the function itself."""
    function.__globals__.update(state.variables)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        if name in state.variables:
            cell.cell_contents = state.variables[name]
    function.__defaults__ = state.defaults
    function.__kwdefaults__ = state.keyword_defaults
    vars(function).update(state.attributes)


def copy_value(value: Any, memo: dict[int, tuple[Any, Any]] | None = None) -> Any:
    """Return a copy of a table, a container, or a function or an object that the user defined.

    Other values are returned as they are. `memo` maps ids to (original, copy), as cycles require.
    """
    if type(value) in _SCALAR_TYPES or isinstance(value, type | ModuleType):
        return value
    memo = {} if memo is None else memo
    if id(value) in memo:
        return memo[id(value)][1]
    copy_part = partial(copy_value, memo=memo)
    if isinstance(value, LazyImportType):
        return copy_part(value.resolve())
    value = to_pandas(value)
    if isinstance(value, pd.Series | pd.DataFrame | np.ndarray | set):
        return value.copy()
    if type(value) is tuple:
        return tuple(map(copy_part, value))
    if type(value) is partial:
        return partial(copy_part(value.func), *copy_part(value.args), **copy_part(value.keywords))
    if is_user_function(value):
        function = create_function(value.__code__)
        memo[id(value)] = value, function
        set_function_state(function, FunctionState(*map(copy_part, get_function_state(value))))
        return function
    is_user_object = hasattr(value, "__dict__") and is_user_module(type(value).__module__)
    if not is_user_object and not isinstance(value, list | dict | SimpleNamespace | np.vectorize):
        return value
    try:
        duplicate = copy.copy(value)
    except TypeError, RecursionError:
        return value
    memo[id(value)] = value, duplicate
    if not isinstance(duplicate, list):
        entries = duplicate if isinstance(duplicate, dict) else vars(duplicate)
        for name, entry in list(entries.items()):
            entries[name] = copy_part(entry)
    elif not set(map(type, duplicate)) <= _SCALAR_TYPES:
        duplicate[:] = map(copy_part, duplicate)
    return duplicate


def create_instance(cls: Any, attributes: dict[str, Any]) -> Any:
    """Return an instance with these attributes, without calling its constructor."""
    instance = cls.__new__(cls)
    vars(instance).update(attributes)
    return instance


def _unpickle_function(source: str | None, bytecode: bytes) -> FunctionType:
    if source is not None:
        return create_function(compile_function(source))
    if not bytecode.startswith(MAGIC_NUMBER):
        raise pickle.UnpicklingError(
            "The pickle holds a function without source, compiled by another version of Python. "
            "Open it with that version."
        )
    return create_function(marshal.loads(bytecode.removeprefix(MAGIC_NUMBER)))


class _Pickler(pickle.Pickler):
    """Also pickles modules, the user's functions, and patsy's contrasts and transforms."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return pkgutil.resolve_name, (value.__name__,)
        if type(value).__module__.startswith("patsy."):
            return create_instance, (type(value), vars(value))
        if not isinstance(value, FunctionType) or value is pkgutil.resolve_name:
            return NotImplemented
        if not is_user_function(value) and (name := find_import_name(value)):
            return pkgutil.resolve_name, (name,)
        source = find_source(value.__code__)
        bytecode = b"" if source else MAGIC_NUMBER + marshal.dumps(value.__code__)
        state = get_function_state(value)
        return _unpickle_function, (source, bytecode), state, None, None, set_function_state


def _pickle_value(value: Any) -> bytes:
    stream = io.BytesIO()
    _Pickler(stream).dump(value)
    return stream.getvalue()


def _unpickle_snapshot(cls: type[Snapshot], entries: dict[Any, bytes]) -> Snapshot:
    return cls({name: pickle.loads(entry) for name, entry in entries.items()})


class Snapshot(dict[Any, Any]):
    """A dict of private copies that pickles even if they are modules, lambdas or patsy objects."""

    #: The pickling errors for which an entry is left out.
    ignored_errors: tuple[type[Exception], ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        entries = {}
        for name, value in self.items():
            with suppress(*self.ignored_errors):
                entries[name] = _pickle_value(value)
        return _unpickle_snapshot, (type(self), entries)

    def __deepcopy__(self, memo: Any) -> Self:
        return type(self)(self)


class FrozenFunction:
    """A callable that keeps the variables it reads as they are now, and that pickles."""

    def __init__(self, function: Any) -> None:
        is_frozen = isinstance(function, FrozenFunction)
        self._snapshot = Snapshot(function=function.function if is_frozen else copy_value(function))

    @property
    def function(self) -> Any:
        """The private copy of the callable."""
        return self._snapshot["function"]

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)

    def __repr__(self) -> str:
        return repr(self.function)
