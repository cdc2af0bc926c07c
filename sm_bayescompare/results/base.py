"""What every returned object has: a table, a frame, a plot, and a way to be saved."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import wraps
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from ..data.formulas.formula import Formula, get_caller_scope
from ..data.formulas.snapshot import copy_value
from ..inference.classical_fit import ClassicalTest
from ..priors.model_priors import wrap_functions
from ..report import numbers
from ..report.plots import Axes
from ..report.summary import Summary
lazy from ..averaging.search_result import SearchResult
lazy from ..storage.plain import Entry
lazy from ..storage.recipes import RecipeDescriber, is_package_class
lazy from .saving import save_result


@dataclass(frozen=True)
class Call:
    """The public call that made a result. A loaded result repeats it to answer a new question."""

    name: str
    is_method: bool
    arguments: tuple[Any, ...]  # a method's first is its object
    options: dict[str, Any]


class Storable:
    """A model, which a file holds as part of a result."""

    def _describe_recipe(self: Any, describer: RecipeDescriber) -> Entry:
        """Return the entry from which `models.loading` builds this object again."""
        cls = next(filter(is_package_class, type(self).__mro__))
        fields = {
            "specification": self._specification,
            "covariance": getattr(self, "_covariance", None),
        }
        return Entry("model", kind=cls.__name__, **describer.describe(fields))


class AnalysisResult(ABC):
    """The base class of every result: it prints as its table, plots, and can be saved.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> isinstance(smb.power_study([0.1, 0.4], [30], reps=100), smb.AnalysisResult)
    True
    """

    _call: Call | None = None

    @abstractmethod
    def summary(self) -> Summary:
        """Return the tables and notes, for printing or export.

        Returns
        -------
        Summary
            It prints as text, and has `as_html`, `as_latex` and `as_csv`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> study = smb.power_study([0.1, 0.4], [30], reps=100)
        >>> text = study.summary().as_text()
        """

    @abstractmethod
    def summary_frame(self) -> pd.DataFrame:
        """Return the figures of the main table, at full precision.

        Returns
        -------
        DataFrame
            The table's figures, with a row for each of its rows.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> frame = smb.power_study([0.1, 0.4], [30], reps=100).summary_frame()
        """

    @abstractmethod
    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the result. This needs matplotlib.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on. By default new ones are created.

        Returns
        -------
        matplotlib Axes
            The axes that hold the plot.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> ax = smb.power_study([0.1, 0.4], [30], reps=100).plot()  # doctest: +SKIP
        """

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def save(self, path: str | PathLike[str]) -> None:
        """Write the result to a file that `load` opens, in this or any later release.

        The file holds the figures, and the evaluated columns of the rows used. It holds nothing
        else of the data, except the column behind an invertible response such as `np.log(y)`.

        Parameters
        ----------
        path : str or path
            The file. An existing one is replaced only once the new one is complete.

        Examples
        --------
        >>> import tempfile
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", stackloss.load_pandas().data).fit()
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     res.save(f"{directory}/fit.smb")
        """
        save_result(self, path)

    def _describe_recipe(self: Any, describer: RecipeDescriber) -> Entry:
        """Return the entry from which `models.loading` computes this result again."""
        call = self._call
        if call is None:
            fields = {"model": self.model, "specification": self._specification}
            return Entry("results", **describer.describe(fields))
        specification = (
            getattr(call.arguments[0], "_specification", None) if call.is_method else None
        )
        design = specification and specification.design
        arguments = describer.describe(list(call.arguments))
        options = describer.describe(
            {name: value for name, value in call.options.items() if name != "data"}, design
        )
        if "data" in call.options:
            column_names = [value for value in options.values() if isinstance(value, str)]
            options["data"] = data = describer.describe_new_data(call.options["data"], column_names)
            weights = options.get("weights")
            if isinstance(weights, pd.Series) and isinstance(data, pd.DataFrame):
                options["weights"] = weights[weights.index.isin(data.index)]
        # A search can take long, so it is saved and not repeated.
        searches = (value for value in vars(self).values() if isinstance(value, SearchResult))
        return Entry(
            "call",
            name=call.name,
            is_method=call.is_method,
            arguments=arguments,
            options=options,
            search_result=describer.describe(next(searches, None)),
        )


def is_formula(text: str) -> bool:
    """Whether a `~` stands outside all brackets, where it cannot be part of a name."""
    while text != (text := re.sub(r"\([^()]*\)|\[[^][]*\]", "", text)):
        pass
    return "~" in text


def _capture_formulas(value: Any, scope: Mapping[str, Any]) -> Any:
    if isinstance(value, str) and "~" in value and is_formula(value):
        return Formula.capture(value, scope)
    if isinstance(value, dict):
        return {key: _capture_formulas(item, scope) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_capture_formulas(item, scope) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _copy_argument(value: Any) -> Any:
    return copy.deepcopy(value) if isinstance(value, np.random.Generator) else copy_value(value)


def record_call[**P, R: AnalysisResult](function: Callable[P, R]) -> Callable[P, R]:
    """Give formula arguments the caller's variables, and record the call on its result."""
    is_method = "." in function.__qualname__
    # inspect.signature would evaluate the annotations, and so resolve their lazy imports.
    names = function.__code__.co_varnames[: function.__code__.co_argcount]

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> R:
        if len(arguments) > len(names) or not options.keys().isdisjoint(names[: len(arguments)]):
            return function(*arguments, **options)  # Python raises the TypeError.
        options = dict(zip(names, arguments)) | options
        owner = (options.pop(names[0]),) if is_method else ()
        for name in options.keys() & {"other", "others"}:
            options[name] = _capture_formulas(options[name], get_caller_scope(1))
        for name in options.keys() & {"model_prior", "model_priors"}:
            options[name] = wrap_functions(options[name])  # so that a lambda pickles
        # The copies are made first, because the call advances a generator.
        copies = {
            name: _copy_argument(value)
            for name, value in options.items()
            if not name.startswith("_") and not isinstance(value, Executor)
        }
        result = function(*owner, **options)
        result._call = Call(function.__name__, is_method, owner, copies)
        return result

    vars(call)["is_recorded"] = True
    return call


class ClassicalTestMixin(ABC):
    """The matching classical test, which a result shows beside its own figure."""

    @property
    @abstractmethod
    def _classical(self) -> ClassicalTest: ...

    @property
    def statistic(self) -> float:
        """The statistic of the classical test that the summary names."""
        return self._classical.statistic

    @property
    def pvalue(self) -> float:
        """The p-value of the classical test that the summary names."""
        return self._classical.pvalue

    def _format_classical_test(self) -> dict[str, str]:
        test = self._classical
        if pd.isna(test.pvalue):
            return {"Classical test": test.name}
        return {
            "Classical test": test.name,
            "Statistic": numbers.format_number(test.statistic),
            "p-value": numbers.format_probability(test.pvalue),
        }
