"""A result's figures: recording them for a file, and answering from them once it is loaded."""

import copy
import dataclasses
import inspect
import sys
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from ..exceptions import UndefinedResultError
from ..report.summary import Summary
from ..report.tables import Table
from ..storage.codec import defer, encode_state, is_plain
from ..storage.files import FilePath, State, write_state
from ..storage.plain import Builders, Entry
from ..storage.recipes import RecipeDescriber, is_package_class

# Public members that are new questions although they need no argument, besides recorded methods.
_NOT_FIGURES = frozenset(
    {"plot", "sample", "frequentist", "best_model", "median_model", "encompassing"}
    | {"jointness", "get_outliers", "fit", "endog", "exog"}
)
# Private names that Python, notebooks and pandas look up on any object.
_PROTOCOL_PREFIXES = ("__", "_repr_", "_ipython_", "_typ")


def get_package() -> Any:
    """Return the top-level package. Files use only its names, which later releases keep."""
    return sys.modules[__name__.partition(".")[0]]


def save_result(result: Any, path: FilePath) -> None:
    """Write the figures of a result, and the recipe that computes it again."""
    entry = _describe_result(result, RecipeDescriber())
    write_state(encode_state(entry, get_package().__version__), path)


def _describe_result(result: Any, describer: RecipeDescriber) -> Entry:
    live = result._saved.live if isinstance(result, _LoadedResult) else result
    classes = [cls for cls in type(live).__mro__ if is_package_class(cls)]
    # The members of the user's own subclass may hold their data, or have side effects.
    names = dir(live if type(live) is classes[0] else classes[0])
    figures = {
        name: _describe_figure(result, name, getattr(classes[0], name, None), describer)
        for name in names
        if not name.startswith("_") and name not in _NOT_FIGURES
    }
    return Entry(
        "result",
        classes=[cls.__name__ for cls in classes],
        figures={name: figure for name, figure in figures.items() if figure is not None},
        recipe=defer(describer.describe(live)),
    )


def _describe_figure(
    result: Any, name: str, member: Any, describer: RecipeDescriber
) -> Entry | None:
    """Return the entry of an attribute, or of a method at its defaults, if it is a figure."""
    defaults = None
    if callable(member):
        parameters = list(inspect.signature(member).parameters.values())[1:]
        defaults = {parameter.name: parameter.default for parameter in parameters}
        if inspect.ismethod(member) or hasattr(member, "is_recorded") or not is_plain(defaults):
            return None
    try:
        value = getattr(result, name) if defaults is None else getattr(result, name)()
    except np.linalg.LinAlgError:
        raise
    except ValueError as error:
        value = Entry(
            "error", message=str(error), is_undefined=isinstance(error, UndefinedResultError)
        )
    if isinstance(value, Summary):
        tables, shown = (
            [_describe_table(table) for table in part]
            for part in (value._tables, value._displayed_tables)
        )
        value = Entry("summary", title=value.title, tables=tables, shown=shown, notes=value.notes)
    elif name == "model":
        value = _describe_result(value, describer)
    elif isinstance(value, str) and hasattr(value, "__dict__"):
        value = Entry(
            "annotated", name=type(value).__name__, text=str(value), attributes=vars(value)
        )
    elif not is_plain(value):
        return None
    return Entry("figure", value=value, defaults=defaults)


def _describe_table(table: Table) -> Entry:
    headers = table.headers and list(table.headers)
    return Entry("table", headers=headers, rows=list(map(list, table.rows)), title=table.title)


def _build_summary(
    title: str, tables: list[Table], shown: list[Table], notes: list[str]
) -> Summary:
    summary = Summary(title, tables)
    summary._displayed_tables = shown
    summary.notes = notes
    return summary


@dataclasses.dataclass(frozen=True)
class Figure:
    """A saved value or error. `defaults` are the arguments of a method, or None for an attribute."""

    value: Any
    defaults: dict[str, Any] | None

    def get_value(self) -> Any:
        """Return a copy of the value, or raise the error."""
        if isinstance(self.value, ValueError):
            raise copy.copy(self.value)
        return self.value if isinstance(self.value, _LoadedResult) else copy.deepcopy(self.value)


@dataclasses.dataclass
class SavedResult:
    """What a file holds of one result."""

    figures: dict[str, Figure]
    rebuild: Callable[[], Any]
    state: State | None = None  # of the file, if saving again can copy it
    note: str = ""  # added to a summary that is computed

    @cached_property
    def live(self) -> Any:
        """The result, computed again from the recipe."""
        return self.rebuild()

    def call_method(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        """Return the saved figure if the arguments are the saved defaults, or else compute it."""
        figure = self.figures.get(name)
        if figure and figure.defaults is not None and len(arguments) <= len(figure.defaults):
            defaults = figure.defaults
            passed = [*zip(defaults, arguments), *options.items()]
            if all(key in defaults and _is_same(value, defaults[key]) for key, value in passed):
                return figure.get_value()
        value = getattr(self.live, name)(*arguments, **options)
        if isinstance(value, Summary) and self.note:
            value.notes.append(f"[{len(value.notes) + 1}] {self.note}")
        return value


def _is_same(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default


class _LoadedResult:
    """Precedes the real class among a loaded result's bases, and intercepts its attributes."""

    _saved: SavedResult

    def __getattribute__(self, name: str) -> Any:
        if name.startswith(_PROTOCOL_PREFIXES) or name in ("_saved", "save") or name in vars(self):
            return super().__getattribute__(name)
        saved = self._saved
        figure = saved.figures.get(name)
        if figure and figure.defaults is None:
            return figure.get_value()
        if figure or name == "summary":
            return partial(saved.call_method, name)
        if not name.startswith("_") and not hasattr(type(self), name) and saved.figures:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(saved.live, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._saved.figures})

    def __repr__(self) -> str:
        return (
            self.summary().as_text() if hasattr(type(self), "summary") else repr(self._saved.live)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return create_loaded_result, (type(self).__bases__[1], self._saved), vars(self)

    def save(self, path: FilePath) -> None:
        if self._saved.state is None:
            save_result(self, path)
        else:
            write_state(self._saved.state, path)


@cache
def _create_loaded_class(cls: type) -> type:
    loaded: Any = type(cls)(
        cls.__name__, (_LoadedResult, cls), {"__module__": cls.__module__, "__doc__": cls.__doc__}
    )
    loaded.__abstractmethods__ = frozenset()
    return loaded


def create_loaded_result(cls: type, saved: SavedResult) -> Any:
    """Return an instance of `cls` that answers from `saved`, and computes only what is new."""
    result: Any = object.__new__(_create_loaded_class(cls))
    result._saved = saved
    return result


BUILDERS: Builders = frozendict(
    figure=lambda value, defaults: Figure(value, defaults),
    error=lambda message, is_undefined: (UndefinedResultError if is_undefined else ValueError)(
        message
    ),
    summary=_build_summary,
    table=lambda headers, rows, title: Table(headers, list(map(tuple, rows)), title),
)
