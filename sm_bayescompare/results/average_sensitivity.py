"""How an average's inclusion probabilities depend on the priors on coefficients and on models."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd

from ..comparison import prior_grids
from ..exceptions import UndefinedResultError
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..report import numbers, plots
from ..report.summary import Summary
from ..report.tables import CellFormatter, Table
from .base import AnalysisResult, record_call

type Setting = tuple[str, str]  # the labels of a prior on coefficients and of a model prior

SETTING_NAMES = ("prior", "model_prior")
SETTINGS_PER_TABLE = 10
# With more rows, the summary and the plot show those whose probability moves most.
MAX_DISPLAYED_ROWS = 40
# A crossing of 0.5 by less than this many Monte Carlo errors may be due to sampling.
MIN_CROSSING_ERRORS = 2.0
# A smaller numerical error of a log Bayes factor does not show in three decimals.
MIN_NOTED_ERROR = 1e-3


def _make_distinct(own_label: str, items: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Append a number to each label that an earlier one has."""
    labels = [own_label, *(label for label, _ in items)]
    return [
        (f"{label} ({labels[:index].count(label) + 1})" if label in labels[:index] else label, item)
        for index, (label, item) in enumerate(items, 1)
    ]


def _is_same_prior(prior: Any, other: Any) -> bool:
    # Equality of dataclasses with array fields is ambiguous, so those count as different.
    try:
        return type(prior) is type(other) and bool(prior == other)
    except ValueError:
        return False


class AverageSensitivity(AnalysisResult):
    """A model average under other priors, as returned by `ModelAverage.sensitivity`.

    A *setting* is a pair of a prior on the coefficients and a model prior. The frames have one
    column for each, labelled by ``prior`` and ``model_prior``. The first is the average's own.

    Attributes
    ----------
    inclusion, inclusion_mcse : DataFrame
        The inclusion probability of each term, and its Monte Carlo error; 0 unless sampled.
    probabilities : DataFrame
        The posterior probability of each listed model. It has no rows for a `SubsetAverage`.
    crosses_half : Series
        Whether each term's inclusion probability is below 0.5 in some settings but not in all.
    skipped : dict
        The reason for each prior that could not be used, by label.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> average = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + ACIDCONC", data).model_average()
    >>> bool(average.sensitivity().crosses_half["AIRFLOW"])
    False
    """

    def __init__(self, average: Any, priors: Any, model_priors: Any, crossed: bool) -> None:
        if not isinstance(crossed, bool | np.bool_):
            raise ValueError(f"crossed must be True or False, not {crossed!r}.")
        self.skipped: dict[str, str] = {}
        self._is_optional = average._optional_mask
        self._unconverged: list[int] = []
        self._numerical_error = 0.0
        terms = average.inclusion.index
        is_listed = hasattr(type(average), "probabilities")
        settings, inclusions, errors, probabilities = [], [], [], []
        for setting, variant in self._iter_averages(average, priors, model_priors, crossed):
            settings.append(setting)
            # A mapping as the model prior can leave a term out of every model.
            inclusions.append(variant.inclusion.reindex(terms, fill_value=0.0))
            errors.append(variant.inclusion_mcse.reindex(terms, fill_value=0.0))
            probabilities.append(variant.probabilities if is_listed else pd.Series(dtype=float))
            self._numerical_error = max(self._numerical_error, variant._numerical_error)
            if not getattr(variant, "converged", True):
                self._unconverged.append(len(settings))
        columns = pd.MultiIndex.from_tuples(settings, names=SETTING_NAMES)
        self.inclusion, self.inclusion_mcse, self.probabilities = (
            pd.concat(series, axis=1).set_axis(columns, axis=1)
            for series in (inclusions, errors, probabilities)
        )

    def _iter_averages(
        self, average: Any, priors: Any, model_priors: Any, crossed: bool
    ) -> Iterator[tuple[Setting, Any]]:
        """Yield each setting with its average, and add those that are refused to `skipped`."""
        models, own_model_prior = average._specifications, average._model_prior
        own_label = prior_grids.format_prior(models[0].prior)
        own_model_label = prior_grids.format_prior(own_model_prior)
        builders = _make_distinct(own_label, self._list_priors(models, priors))
        labelled = prior_grids.list_model_priors(model_priors, int(self._is_optional.sum()))
        labelled = [item for item in labelled if not _is_same_prior(item[1], own_model_prior)]
        labelled = _make_distinct(own_model_label, labelled)

        def vary_model_prior(label: str, base: Any) -> Iterator[tuple[Setting, Any]]:
            for model_label, model_prior in labelled:
                try:
                    yield (label, model_label), base._replace_priors(None, model_prior)
                except UndefinedResultError as error:
                    self.skipped[f"{label} with {model_label}"] = str(error)

        yield (own_label, own_model_label), average
        yield from vary_model_prior(own_label, average)
        for label, build_priors in builders:
            try:
                new_priors = build_priors()
                if all(_is_same_prior(new, model.prior) for new, model in zip(new_priors, models)):
                    continue
                new_models = prior_grids.replace_priors(models, new_priors)
                variant = average._replace_priors(new_models, own_model_prior)
            except UndefinedResultError as error:
                self.skipped[label] = str(error)
                continue
            yield (label, own_model_label), variant
            if crossed:
                yield from vary_model_prior(label, variant)

    def _list_priors(self, models: Sequence[Specification], priors: Any) -> list[tuple[str, Any]]:
        if priors is not None:
            return prior_grids.list_stated_priors(models, priors)
        try:
            return prior_grids.list_default_priors(models)
        except UndefinedResultError as error:
            self.skipped["the default priors"] = f"{error} Or list some in priors=."
            return []

    def _find_crossings(self, error_count: float) -> Array:
        """Return the mask of the terms that cross 0.5 by `error_count` Monte Carlo errors each way."""
        inclusion, margins = self.inclusion.to_numpy(), error_count * self.inclusion_mcse.to_numpy()
        # Rounding must not turn an exact 0.5, as of two equivalent models, into a crossing.
        lower, upper = np.round([inclusion - margins, inclusion + margins], 12)
        return (upper < 0.5).any(axis=1) & (lower >= 0.5).any(axis=1)

    @property
    def crosses_half(self) -> pd.Series:
        """Whether each term's inclusion probability is below 0.5 in some settings but not in all."""
        return pd.Series(self._find_crossings(0.0), self.inclusion.index, name="crosses_half")

    def summary_frame(self) -> pd.DataFrame:
        frame = _summarise_rows(self.inclusion)
        return frame.assign(
            max_mcse=self.inclusion_mcse.max(axis=1), crosses_half=self.crosses_half
        )

    def _build_term_table(self, terms: pd.Index) -> Table:
        is_clear = self._find_crossings(MIN_CROSSING_ERRORS)
        flags = np.select([is_clear, self.crosses_half], ["yes", "within MC error"], "")
        frame = self.summary_frame().assign(flag=flags).loc[terms]
        headers = {"as fitted": "fitted", "min": "min", "max": "max"}
        if frame["max_mcse"].any():
            headers["max MC error"] = "max_mcse"
        columns: dict[str, tuple[str, CellFormatter]] = {
            header: (name, numbers.format_probability) for header, name in headers.items()
        }
        columns["crosses 0.5"] = ("flag", str)
        return Table.from_frame(frame, columns, "Inclusion probabilities")

    def _build_notes(self) -> list[str]:
        notes = ["Setting 1 is the average as fitted."]
        if crossing := self.inclusion.index[self.crosses_half].tolist():
            notes.append(
                f"Whether the median model has {', '.join(crossing)} depends on the prior."
            )
        if self._unconverged:
            notes.append(
                "NOT CONVERGED: the sampler ended with a Monte Carlo error above tol under the "
                f"settings {self._unconverged}. Raise max_steps= in model_average()."
            )
        if self._numerical_error > MIN_NOTED_ERROR:
            notes.append(
                f"The numerical error of a log Bayes factor is about {self._numerical_error:.1e} or "
                "less, and that of a probability about a quarter of it."
            )
        if max(self._is_optional.sum(), len(self.probabilities)) > MAX_DISPLAYED_ROWS:
            notes.append(
                f"The tables show the {MAX_DISPLAYED_ROWS} rows that move most. The attributes "
                "inclusion and probabilities have every row."
            )
        return notes + [f"Skipped {label}: {reason}" for label, reason in self.skipped.items()]

    def summary(self) -> Summary:
        settings = self.inclusion.columns.to_frame(index=False)
        settings.index += 1
        columns = {"prior": ("prior", str), "model prior": ("model_prior", str)}
        tables = [Table.from_frame(settings, columns, "Settings")]
        inclusion = _select_displayed_rows(self.inclusion[self._is_optional])
        if len(inclusion):
            tables.insert(0, self._build_term_table(inclusion.index))
            tables += _build_setting_tables(inclusion, "Inclusion by setting")
        if len(self.probabilities):
            probabilities = _select_displayed_rows(self.probabilities)
            tables += _build_setting_tables(probabilities, "Model probabilities by setting")
        return Summary("Sensitivity of the average to its priors", tables, self._build_notes())

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        frame, title = self.inclusion[self._is_optional], "Inclusion probabilities"
        if frame.empty and len(self.probabilities):
            frame, title = self.probabilities, "Model probabilities"
        frame = _select_displayed_rows(frame)
        frame = frame.iloc[np.argsort(-frame.to_numpy()[:, 0], kind="stable")]
        title = f"{title} under {frame.shape[1]} settings of the priors"
        ax = plots.plot_intervals(ax, _summarise_rows(frame), title, "Probability (dot: as fitted)")
        rows = np.repeat(np.arange(len(frame)), frame.shape[1])
        ax.plot(frame.to_numpy().ravel(), rows, "|", color=plots.DARK_COLOR, markersize=8)
        ax.axvline(0.5, color="0.4", linestyle=":")
        ax.set_xlim(-0.02, 1.02)
        return ax


def _summarise_rows(frame: pd.DataFrame) -> pd.DataFrame:
    columns = {"fitted": frame.iloc[:, 0], "min": frame.min(axis=1), "max": frame.max(axis=1)}
    return pd.DataFrame(columns)


def _select_displayed_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with the widest ranges, in their original order."""
    order = np.argsort(-np.ptp(frame.to_numpy(), axis=1), kind="stable")
    return frame.iloc[np.sort(order[:MAX_DISPLAYED_ROWS])]


def _build_setting_tables(frame: pd.DataFrame, title: str) -> list[Table]:
    """Tabulate `frame` with its settings' numbers as headers, a few columns at a time."""
    headers = [str(number) for number in range(1, frame.shape[1] + 1)]
    numbered = frame.set_axis(headers, axis=1)
    return [
        Table.from_frame(numbered, {header: (header, "{:.3f}".format) for header in batch}, title)
        for batch in batched(headers, SETTINGS_PER_TABLE, strict=False)
    ]


class SensitivityMixin(ABC):
    """The `sensitivity` method of a model average."""

    _model_prior: Any
    _numerical_error = 0.0  # of a log Bayes factor, where `inclusion_mcse` omits it

    @property
    @abstractmethod
    def _specifications(self) -> Sequence[Specification]:
        """The listed models, or the full model of an average over subsets."""

    @property
    @abstractmethod
    def _optional_mask(self) -> Array:
        """The mask of the terms that only some models have."""

    @abstractmethod
    def _replace_priors(self, models: Sequence[Specification] | None, model_prior: Any) -> Any:
        """Compute the average with `model_prior`, and with `models` for `_specifications` if given."""

    @record_call
    def sensitivity(
        self, priors: Any = None, model_priors: Any = None, *, crossed: bool = False
    ) -> AverageSensitivity:
        """Compute the inclusion probabilities under other priors on coefficients and on models.

        The average's own setting always comes first. Over subsets each further setting is a new
        search. Listed models are fitted again only for a new prior on the coefficients.

        Parameters
        ----------
        priors : list of priors, or dict by label, optional
            Priors on the coefficients, each as `prior=` would take it. By default these are the
            scales 0.5 and 2, and for a g-prior or `Reference` also g = n, hyper-g, hyper-g/n and
            the robust prior, all flat in the same parameters as the average's own.
        model_priors : list of model priors, or dict by label, optional
            Each as `model_prior=` would take it. With p optional terms, the default is `Uniform()`,
            `BetaBinomial(1, 1)`, `BetaBinomial(1, p)` and `Dilution()`. Pass an empty list for
            either argument to leave that prior as it is.
        crossed : bool, default False
            Whether to combine every prior with every model prior. By default one changes at a time.

        Returns
        -------
        AverageSensitivity
            The inclusion probabilities under each setting, and the terms for which they cross 0.5.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> average = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + ACIDCONC", data).model_average()
        >>> average.sensitivity([smb.HyperG()], [smb.Uniform()]).inclusion.shape
        (2, 3)
        """
        return AverageSensitivity(self, priors, model_priors, crossed)
