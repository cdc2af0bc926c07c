"""The schema of functions and constants. What cannot be saved is supplied by name on loading."""

import hashlib
import json
import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from math import inf
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy import stats

from ..data.formulas.function_source import compile_function, find_import_name, find_source
from ..data.formulas.snapshot import (
    FrozenFunction,
    FunctionState,
    create_function,
    create_instance,
    get_function_state,
    is_user_function,
    is_user_module,
    set_function_state,
)
from .codec import defer, encode_state, is_plain
from .plain import Builders, Entry, UnsavableError


class MissingVariableError(ValueError):
    """A loaded result needs a variable that its file does not hold."""


def describe_variable(
    name: str, value: Any, max_length: float = inf, callers: tuple[Any, ...] = ()
) -> Entry:
    """Return the entry of a variable, without its value if that is data or cannot be saved.

    Data are tables, and containers longer than `max_length`. `callers` are the functions whose
    variables are being described.
    """
    try:
        return Entry(
            "variable", name=name, value=defer(_describe_value(value, max_length, callers))
        )
    except UnsavableError:
        return Entry("variable", name=name, value=None)


def compute_digest(value: Any) -> str | None:
    """Return a hash that shows whether a variable is as it was saved; None if that is unknown."""
    state = encode_state(value if is_plain(value) else describe_variable("", value), "")
    if any(entry["is"] == "variable" and entry["value"] is None for entry in state["objects"]):
        return None
    digest = hashlib.sha256(json.dumps([state["root"], state["objects"]]).encode())
    for array in state["arrays"]:
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]


def _describe_value(value: Any, max_length: float, callers: tuple[Any, ...]) -> Any:
    describe = partial(_describe_value, max_length=max_length, callers=callers)
    is_container = isinstance(value, list | tuple | set | frozenset | Mapping)
    is_array = isinstance(value, np.ndarray | pd.api.extensions.ExtensionArray) and value.ndim
    is_long = (is_container or is_array) and len(value) > max_length
    if is_long or isinstance(value, pd.DataFrame | pd.Series | pd.Index):
        raise UnsavableError
    if isinstance(value, Mapping):
        return {describe(key): describe(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(describe, value))
    if is_plain(value) and not hasattr(value, "_fields"):
        return value
    if isinstance(value, FrozenFunction):
        return describe(value.function)
    if isinstance(value, partial):
        arguments, options = describe(value.args), describe(value.keywords)
        return Entry("partial", function=describe(value.func), arguments=arguments, options=options)
    if is_user_function(value):
        return _describe_function(value, max_length, callers)
    if isinstance(value, ModuleType):
        return Entry("import", name=value.__name__)
    if type(value).__module__.startswith("patsy."):
        return Entry("instance", of=describe(type(value)), attributes=describe(vars(value)))
    if (name := find_import_name(value)) and not is_user_module(name.partition(":")[0]):
        return Entry("import", name=name)
    family = getattr(getattr(value, "dist", None), "name", "")
    if family and type(getattr(stats, family, None)) is type(value.dist):
        return Entry("distribution", name=family, args=value.args, kwds=value.kwds)
    raise UnsavableError


def _describe_function(
    function: FunctionType, max_length: float, callers: tuple[Any, ...]
) -> Entry:
    source = find_source(function.__code__)
    if source is None or function in callers:
        raise UnsavableError
    state = get_function_state(function)
    callers = (*callers, function)
    return Entry(
        "function",
        source=source,
        own_names=[name for name, value in state.variables.items() if value is function],
        variables={
            name: describe_variable(name, value, max_length, callers)
            for name, value in state.variables.items()
            if value is not function
        },
        defaults=_describe_value(state.defaults, max_length, callers),
        keywords=_describe_value(state.keyword_defaults, max_length, callers),
    )


def describe_user_object(value: Any, describe: Callable[[Any, str], Any] | None = None) -> Entry:
    """Return the entry of an instance of the user's class. `describe` converts an attribute."""
    class_name = type(value).__name__
    attributes = {}
    for name, attribute in getattr(value, "__dict__", {}).items():
        described = describe(attribute, f"{class_name}.{name}") if describe else attribute
        if described is attribute:
            described = describe_variable(f"{class_name}.{name}", attribute)
        attributes[name] = described
    has_slots = bool(getattr(value, "__slots__", ()))
    return Entry(
        "user_object", class_name=class_name, attributes=None if has_slots else defer(attributes)
    )


def build_function(
    source: str, own_names: list[str], variables: dict[str, Any], defaults: Any, keywords: Any
) -> FunctionType:
    """Return a function from its source. `own_names` are those by which it calls itself."""
    function = create_function(compile_function(source))
    variables = variables | dict.fromkeys(own_names, function)
    set_function_state(function, FunctionState(variables, defaults, keywords, {}))
    return function


def _import_object(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise MissingVariableError(
            f"This was saved with {name}, which cannot be imported here. Install or define it, "
            "then load again."
        ) from error


def _build_variable(supplied: Mapping[str, Any], name: str, value: Callable[[], Any] | None) -> Any:
    """Return the saved value if it is complete, and otherwise the supplied one."""
    try:
        if value is None:
            raise MissingVariableError(
                f"The result needs the variable {name!r}, which is not in the file. Load it with "
                f"smb.load(path, variables={{{name!r}: ...}})."
            )
        return value()
    except MissingVariableError:
        if name not in supplied:
            raise
        return supplied[name]


def _build_user_object(
    supplied: Mapping[str, Any], class_name: str, attributes: Callable[[], Any] | None
) -> Any:
    """Return an instance of the supplied class, or of the supplied instance's, as it was saved."""
    example = _build_variable(supplied, class_name, None)
    is_class = isinstance(example, type)
    try:
        if attributes is None:
            raise MissingVariableError(
                f"The attributes of {class_name} are not in the file. In variables=, give "
                f"{class_name!r} the instance that was used, not the class."
            )
        return create_instance(example if is_class else type(example), attributes())
    except MissingVariableError:
        if is_class:
            raise
        return example


def create_builders(supplied: Mapping[str, Any]) -> Builders:
    """Return the builders of this module's tags, given the `variables` argument of `load`."""
    return {
        "variable": partial(_build_variable, supplied),
        "user_object": partial(_build_user_object, supplied),
        "function": build_function,
        "partial": lambda function, arguments, options: partial(function, *arguments, **options),
        "import": _import_object,
        "instance": lambda of, attributes: create_instance(of, attributes),
        "distribution": lambda name, args, kwds: getattr(stats, name)(*args, **kwds),
    }
