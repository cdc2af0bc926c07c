"""The base class of model averages, over listed models or over subsets of terms."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from .. import validation
from ..averaging.inclusion import (
    Inclusion,
    TopModels,
    compute_conditional_moments,
    compute_conditional_tails,
    compute_log_jointness,
    compute_positive_probabilities,
)
from ..comparison.average_posterior import AveragePosterior, PooledCoefficients
from ..data.names import resolve_name
from ..inference.posterior import NodePosterior
from ..numerics.arrays import Array
from ..report import numbers, plots
from ..report.summary import Summary
from ..report.tables import CellFormatter, Table
from .average_sensitivity import SensitivityMixin
from .base import record_call
from .contrast import Contrast
from .effects_mixin import EffectsMixin
from .marginal_plots import plot_marginals
from .notes import build_untestable_notes
from .probability import Probability, compute_joint_probability

PLOT_KINDS = ("inclusion", "models", "probabilities", "size", "coefficients", "density")
# The numbers of top models that fit legibly in each display.
SUMMARY_MODEL_COUNT = 5
BAR_MODEL_COUNT = 20
MAP_MODEL_COUNT = 100
# With more optional terms than the first number, displays show the most probable, up to the second.
MAX_DISPLAYED_TERMS = 100
ABRIDGED_TERM_COUNT = 40
MODEL_COLUMNS = frozendict(
    {
        "probability": ("probability", numbers.format_probability),
        "BF against best": ("log_bf", numbers.format_from_log),
    }
)


class ModelAverage(SensitivityMixin, EffectsMixin):
    """A posterior that includes the uncertainty about the model.

    A coefficient has a point mass at 0 in each model that omits it. `model_average` returns one of
    the subclasses, `SubsetAverage` or `PooledAverage`.

    Attributes
    ----------
    inclusion : Series
        The posterior probability that each term is in the model.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data)
    >>> average = model.model_average()
    >>> average.inclusion.idxmin()
    'ACIDCONC'
    """

    _term_columns: dict[str, list[int]]  # the coefficient indices of every term, optional or not
    _has_coefficients = True  # False if the models' coefficients are on different scales

    @property
    @abstractmethod
    def _inclusion(self) -> Inclusion: ...

    @property
    @abstractmethod
    def _prior_inclusion(self) -> tuple[Array, Array]:
        """The prior log odds of each term, and the prior probability of each model size."""

    @property
    @abstractmethod
    def _pair_probabilities(self) -> Array:
        """The posterior probability that both terms are included, as (terms, terms)."""

    @abstractmethod
    def best_model(self) -> Any:
        """Fit the model with the highest posterior probability.

        Returns
        -------
        RegressionResult
            The fit of that model alone.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data)
        >>> average = model.model_average()
        >>> list(average.best_model().params.index)
        ['Intercept', 'AIRFLOW', 'WATERTEMP']
        """

    @abstractmethod
    def median_model(self) -> Any:
        """Fit the model of the terms whose inclusion probability is at least 0.5.

        Returns
        -------
        RegressionResult
            The fit of that model alone.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data)
        >>> average = model.model_average()
        >>> list(average.median_model().params.index)
        ['Intercept', 'AIRFLOW', 'WATERTEMP']
        """

    @abstractmethod
    def _find_top_models(self, count: int) -> TopModels: ...

    @abstractmethod
    def _build_facts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Build the left and right halves of the table at the top of the summary."""

    @abstractmethod
    def _build_notes(self) -> list[str]: ...

    @abstractmethod
    def _compute_full_model_pvalues(self) -> Array:
        """Compute each term's p-value in the model with all terms; NaN if there is no such model."""

    @property
    @abstractmethod
    def _joint_posterior(self) -> AveragePosterior: ...

    def _collect_coefficients(self) -> PooledCoefficients:
        mean, covariance = self._moments
        names, terms = self._names, self._term_columns
        return PooledCoefficients(
            names, terms, self._posterior, mean, covariance, self._untestable_causes
        )

    @property
    def _error_names(self) -> Sequence[str]:
        return self._joint_posterior.error_names

    def _draw_samples(self, size: int, generator: np.random.Generator) -> Array:
        draws = self._joint_posterior.draw_samples(size, generator)
        if not self._reference_model.likelihood.has_density:
            draws[:, len(self._names)] = np.nan
        return draws

    def _get_response_values(self) -> Array:
        return self._reference_model.design.columns[:, -1]

    def _build_contrast_notes(self) -> list[str]:
        return ["A parameter is 0 in the models that lack it.", *self._build_notes()]

    @record_call
    def contrast(self, combination: Any) -> Contrast:
        """Compute the averaged posterior of linear or nonlinear expressions of the parameters.

        A coefficient is 0 in the models that omit it, and so is an error parameter such as `ar.L1`.

        Parameters
        ----------
        combination : str or array
            One or more expressions, such as "a + b" or "a / (1 - lag(y))". They may use ``+ - * / **``,
            exp, log, sqrt and abs. An array has a row for each linear combination and a column
            for each coefficient.

        Returns
        -------
        Contrast
            The posterior median and interval of each expression, and its moments if they exist.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data)
        >>> average = model.model_average()
        >>> print(average.contrast("AIRFLOW + WATERTEMP").median.round(1))
        1.9
        """
        label = "averaged over models"
        return Contrast(self._joint_posterior, combination, label, self._build_contrast_notes)

    def prob(self, hypothesis: str) -> Probability:
        """Compute the averaged posterior probability that all of some relations hold.

        A coefficient has a point mass at 0, so "a = 0" has a probability, and "a >= 0" exceeds
        "a > 0" by it. Unlike in a single fit, an equality is part of the event and no condition.

        Parameters
        ----------
        hypothesis : str
            Equalities and inequalities, linear or not, such as "a = 0, b > 0" or "a * b > 1".

        Returns
        -------
        Probability
            A float that also has its natural `log` and its numerical `error`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data)
        >>> average = model.model_average()
        >>> round(average.prob("ACIDCONC = 0") + float(average.inclusion["ACIDCONC"]), 6)
        1.0
        """
        return compute_joint_probability(self._joint_posterior, hypothesis)

    def _build_extra_tables(self) -> list[Table]:
        return []

    def _select_prediction_nodes(self, using: str) -> Sequence[NodePosterior]:
        validation.validate_choice("using", using, ("average", "best", "median"))
        if using == "average":
            return self._posterior.refined_parts
        model = self.best_model() if using == "best" else self.median_model()
        return model._select_prediction_nodes("average")

    def _to_term_series(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values, self._inclusion.terms, name=name, dtype=float, copy=True)

    @property
    def inclusion(self) -> pd.Series:
        """The posterior probability that each term is in the model."""
        return self._to_term_series(_to_probability(self._inclusion.log_odds), "inclusion")

    @property
    def prior_inclusion(self) -> pd.Series:
        """The prior probability of each term, allowing for `keep`, `heredity` and `max_size`."""
        return self._to_term_series(_to_probability(self._prior_inclusion[0]), "prior_inclusion")

    @property
    def log_inclusion_bf(self) -> pd.Series:
        """The log Bayes factor for including each term; NaN for a term that every model has."""
        prior_log_odds = self._prior_inclusion[0]
        prior_log_odds = np.where(np.isfinite(prior_log_odds), prior_log_odds, np.nan)
        return self._to_term_series(self._inclusion.log_odds - prior_log_odds, "log_inclusion_bf")

    @property
    def inclusion_mcse(self) -> pd.Series:
        """The Monte Carlo standard error of `inclusion`; 0 unless the models were sampled."""
        return self._to_term_series(self._inclusion.mcse, "inclusion_mcse")

    @property
    def model_size(self) -> pd.DataFrame:
        """The prior and posterior probability of each number of optional terms."""
        columns = {"prior": self._prior_inclusion[1], "posterior": self._inclusion.sizes}
        return pd.DataFrame(columns).rename_axis("size")

    def jointness(self) -> pd.DataFrame:
        """Measure how strongly each pair of terms tends to be included together.

        Returns
        -------
        DataFrame
            The log of P(both) / P(exactly one) (Ley and Steel 2007), with NaN on the diagonal.
            Large values mark complements, and negative values substitutes.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data)
        >>> average = model.model_average()
        >>> bool(average.jointness().loc["AIRFLOW", "WATERTEMP"] > 0)
        True
        """
        terms = self._inclusion.terms
        return pd.DataFrame(compute_log_jointness(self._pair_probabilities), terms, terms)

    def top_models(self, n: int = 10) -> pd.DataFrame:
        """List the most probable models, in descending order of probability.

        Parameters
        ----------
        n : int, default 10
            The maximum number of models.

        Returns
        -------
        DataFrame
            For each model, its ``probability``, its log Bayes factor ``log_bf`` against the best
            model, and a boolean column for each term.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data)
        >>> average = model.model_average()
        >>> list(average.top_models(3).columns)
        ['probability', 'log_bf', 'AIRFLOW', 'WATERTEMP', 'ACIDCONC']
        """
        top = self._find_top_models(validation.validate_integer("n", n))
        included = pd.DataFrame(top.included, top.labels, self._inclusion.terms)
        return pd.concat([_to_model_frame(top), included], axis=1)

    @cached_property
    def _coefficient_inclusion(self) -> Array:
        return self._get_marginals().compute_nonzero_probabilities()

    @cached_property
    def _conditional_moments(self) -> list[Array]:
        mean, sd = compute_conditional_moments(*self._moments, self._coefficient_inclusion)
        return [mean, self._mask_untestable(sd)]

    @cached_property
    def _positive_probabilities(self) -> Array:
        marginals, inclusion = self._get_marginals(), self._coefficient_inclusion
        return self._mask_untestable(compute_positive_probabilities(marginals, inclusion))

    def conditional_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Summarise each coefficient, conditional on its being in the model.

        Parameters
        ----------
        alpha : float, default 0.05
            The probability outside each equal-tailed interval.

        Returns
        -------
        DataFrame
            The ``mean``, the ``sd``, the interval from ``lower`` to ``upper``, and the probability
            of being ``positive``. A coefficient that is never included has NaN.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data)
        >>> average = model.model_average()
        >>> list(average.conditional_frame().columns)
        ['mean', 'sd', 'lower', 'upper', 'positive']
        """
        validation.validate_probability("alpha", alpha)
        tails = self._mask_untestable(compute_conditional_tails(self._get_marginals(), alpha))
        values = np.column_stack([*self._conditional_moments, tails])
        return pd.DataFrame(values, self._names, ["mean", "sd", "lower", "upper", "positive"])

    @property
    def sign_probabilities(self) -> pd.DataFrame:
        """The posterior probability that each coefficient is negative, zero and positive."""
        nonzero = np.minimum(self._coefficient_inclusion, 1.0)
        positive = self._positive_probabilities
        negative = np.maximum(nonzero - positive, 0)
        columns = {"negative": negative, "zero": 1 - nonzero, "positive": positive}
        return pd.DataFrame(columns, self._names)

    def inclusion_frame(self) -> pd.DataFrame:
        """Tabulate the evidence for including each term.

        Returns
        -------
        DataFrame
            `prior_inclusion`, `inclusion`, `log_inclusion_bf`, `inclusion_mcse`, and the
            ``pvalue`` of the term's classical test in the model that has all terms.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data)
        >>> average = model.model_average()
        >>> average.inclusion_frame()["pvalue"].idxmax()
        'ACIDCONC'
        """
        series = [self.prior_inclusion, self.inclusion, self.log_inclusion_bf, self.inclusion_mcse]
        columns = {column.name: column.to_numpy() for column in series}
        columns["pvalue"] = self._compute_full_model_pvalues()
        return pd.DataFrame(columns, self._inclusion.terms)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate the averaged posterior of each coefficient, at full precision.

        Parameters
        ----------
        alpha : float, default 0.05
            The probability outside each equal-tailed interval.

        Returns
        -------
        DataFrame
            The ``inclusion`` probability, ``mean``, ``sd``, ``lower``, ``upper``, the
            ``conditional_mean`` and ``conditional_sd`` if included, and the probability of being
            ``positive``. If the models transform the response differently, their coefficients are
            not pooled, and this is the ``probability`` and ``log_bf`` of the most probable models.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data)
        >>> average = model.model_average()
        >>> bool(average.summary_frame().loc["AIRFLOW", "lower"] > 0)
        True
        """
        if not self._has_coefficients:
            return _to_model_frame(self._find_top_models(SUMMARY_MODEL_COUNT))
        lower, upper = self._compute_intervals(alpha).T
        columns = {
            "inclusion": np.minimum(self._coefficient_inclusion, 1.0),
            "mean": self._moments[0],
            "sd": self._sds,
            "lower": lower,
            "upper": upper,
            "conditional_mean": self._conditional_moments[0],
            "conditional_sd": self._conditional_moments[1],
            "positive": self._positive_probabilities,
        }
        return pd.DataFrame(columns, self._names)

    @cached_property
    def _displayed_terms(self) -> Array:
        """The mask of the terms that the summary and the plots show."""
        is_displayed = self._prior_inclusion[0] == np.inf
        (optional,) = (~is_displayed).nonzero()
        count = ABRIDGED_TERM_COUNT if len(optional) > MAX_DISPLAYED_TERMS else len(optional)
        order = np.argsort(-self._inclusion.log_odds[optional], kind="stable")
        is_displayed[optional[order[:count]]] = True
        return is_displayed

    def _select_displayed_rows(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Drop the coefficients of the terms that are not displayed from `frame`."""
        is_displayed = np.ones(len(frame), dtype=bool)
        for term in compress(self._inclusion.terms, ~self._displayed_terms):
            is_displayed[self._term_columns[term]] = False
        return frame[is_displayed]

    def _build_omission_note(self) -> str:
        omitted = self.inclusion[~self._displayed_terms]
        if omitted.empty:
            return ""
        return (
            f"The tables omit the {len(omitted):,} least probable terms, whose inclusion "
            f"probabilities are at most {omitted.max():.3g}. inclusion_frame() and summary_frame() "
            "have every row."
        )

    def _format_plot_title(self, title: str) -> str:
        omitted_count = np.count_nonzero(~self._displayed_terms)
        return (
            f"{title} ({omitted_count:,} less probable terms omitted)" if omitted_count else title
        )

    def _build_term_table(self, frame: pd.DataFrame) -> Table:
        columns: dict[str, tuple[str, CellFormatter]] = {
            "prior": ("prior_inclusion", numbers.format_probability),
            "inclusion": ("inclusion", numbers.format_probability),
        }
        if self._inclusion.mcse.any():
            columns["MC error"] = ("inclusion_mcse", numbers.format_probability)
        columns["BF incl."] = ("log_inclusion_bf", numbers.format_from_log)
        columns["evidence"] = ("log_inclusion_bf", _describe_inclusion)
        if frame["pvalue"].notna().any():
            columns["full-model p"] = ("pvalue", numbers.format_pvalue)
        return Table.from_frame(frame, columns, "Terms")

    def _build_model_table(self) -> Table:
        top = _to_model_frame(self._find_top_models(SUMMARY_MODEL_COUNT))
        return Table.from_frame(top, MODEL_COLUMNS, "Most probable models")

    def _build_coefficient_table(self, alpha: float) -> Table:
        frame = self._select_displayed_rows(self.summary_frame(alpha))
        headers = ["mean", "sd", *numbers.format_interval_headers(alpha), "mean if in", "sd if in"]
        names = ["mean", "sd", "lower", "upper", "conditional_mean", "conditional_sd"]
        columns = {header: (name, numbers.format_number) for header, name in zip(headers, names)}
        columns["P(> 0)"] = ("positive", numbers.format_pvalue)
        return Table.from_frame(frame, columns, "Averaged coefficients")

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the tables of terms, averaged coefficients and most probable models.

        Parameters
        ----------
        alpha : float, default 0.05
            The probability outside each equal-tailed interval.

        Returns
        -------
        Summary
            The tables and notes, for printing or export.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data)
        >>> average = model.model_average()
        >>> average.summary().title
        'Bayesian model average'
        """
        tables = [Table.from_mappings(*self._build_facts())]
        if self.log_inclusion_bf.notna().any():
            tables.append(self._build_term_table(self.inclusion_frame()[self._displayed_terms]))
        if self._has_coefficients:
            tables.append(self._build_coefficient_table(alpha))
        tables.append(self._build_model_table())
        notes = [*self._build_notes(), self._build_omission_note()]
        notes += build_untestable_notes(self._untestable_causes)
        return Summary("Bayesian model average", tables + self._build_extra_tables(), notes)

    def plot(
        self, ax: plots.Axes | None = None, kind: str = "inclusion", name: str | None = None
    ) -> plots.Axes:
        """Draw one view of the average. This needs matplotlib.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on. By default new ones are created.
        kind : {"inclusion", "models", "probabilities", "size", "coefficients", "density"}
            The view. "models" maps the terms of the most probable models. "density" shows the
            posterior of one coefficient, with its point mass at 0 as a spike.
        name : str, optional
            The coefficient, which "density" requires.

        Returns
        -------
        matplotlib Axes
            The axes that hold the plot.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data)
        >>> average = model.model_average()
        >>> ax = average.plot(kind="density", name="WATERTEMP")  # doctest: +SKIP
        """
        validation.validate_choice("kind", kind, PLOT_KINDS)
        if kind == "density":
            name = resolve_name(str(name), self._names, "coefficient")
            marginal = self._get_marginals()[[self._names.index(name)]]
            curves = {"given inclusion, times its probability": marginal}
            return plot_marginals(ax, curves, "Averaged posterior", name)
        if kind == "coefficients":
            intervals = self._select_displayed_rows(
                pd.concat([self.params, self.conf_int()], axis=1)
            )
            return plots.plot_intervals(
                ax, intervals, self._format_plot_title("Averaged coefficients")
            )
        if kind == "size":
            sizes = self.model_size
            if not self._displayed_terms.all():
                sizes = sizes.iloc[: sizes["posterior"].to_numpy().nonzero()[0][-1] + 2]
            lines = {label: (sizes.index, sizes[label]) for label in ("posterior", "prior")}
            xlabel = "Number of optional terms"
            ax = plots.plot_curves(ax, lines, "Model size", xlabel, "Probability", marked=True)
            ax.locator_params(axis="x", integer=True)
            return ax
        # If no term is optional, the two views by term show nothing.
        if kind == "probabilities" or self.log_inclusion_bf.isna().all():
            values = self.top_models(BAR_MODEL_COUNT).iloc[:, 0]
            return plots.plot_bars(ax, values, "Most probable models", "Posterior probability")
        order = np.argsort(-self._inclusion.log_odds, kind="stable")
        order = order[self._displayed_terms[order]]
        if kind == "models":
            return self._plot_model_map(ax, order)
        values = self.inclusion.iloc[order]
        prior = self.prior_inclusion.to_numpy()[order]
        title = self._format_plot_title("Inclusion probabilities")
        return plots.plot_bars(ax, values, title, "Probability", prior)

    def _plot_model_map(self, ax: plots.Axes | None, term_order: Array) -> plots.Axes:
        """Plot the top models' terms, marking single coefficients whose mean is negative."""
        top = self._find_top_models(MAP_MODEL_COUNT)
        pooled_means = self._moments[0] if self._has_coefficients else np.zeros(len(self._names))
        term_means = [pooled_means[self._term_columns[term]] for term in self._inclusion.terms]
        signs = np.array([-1 if len(means) == 1 and means[0] < 0 else 1 for means in term_means])
        frame = pd.DataFrame((top.included * signs).T, self._inclusion.terms).iloc[term_order]
        title = self._format_plot_title("Terms of the most probable models")
        return plots.plot_inclusion_map(ax, frame, np.exp(top.log_probabilities), title)


def _to_probability(log_odds: Array) -> Array:
    return np.exp(-np.logaddexp(0, -log_odds))


def _to_model_frame(top: TopModels) -> pd.DataFrame:
    columns = {"probability": np.exp(top.log_probabilities), "log_bf": top.log_bayes_factors}
    return pd.DataFrame(columns, top.labels)


def _describe_inclusion(log_bf: float) -> str:
    if np.isnan(log_bf):
        return "fixed"
    return numbers.describe_evidence(log_bf, "in", "out").replace(" for ", ": ")
