"""Posterior probabilities of several models or hypotheses, and decisions between them."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .. import validation
from ..averaging.listed import WeightedModelSet
from ..comparison import selection
from ..inference.classical_fit import ClassicalTest
from ..inference.specification import Specification
from ..report import numbers, plots
from ..report.summary import Summary
from ..report.tables import Table
from .average import MODEL_COLUMNS
from .base import AnalysisResult, record_call
from .pooled_average import PooledAverage, build_model_set_facts, build_model_set_notes
lazy from ..scoring.folds import build_backtest_folds, build_loo_folds
lazy from .score_comparison import ScoreComparison
lazy from .stacked_average import StackedAverage

CRITERION_HEADERS = frozendict(aic="AIC", bic="BIC", dic="DIC", penalized_expected_deviance="PED")
# The encompassing table of n models takes n (n - 1) tests, so larger summaries omit it.
MAX_ENCOMPASSING_MODELS = 6


class Decision(str):
    """The label of the action with the minimum posterior expected loss.

    Attributes
    ----------
    expected_loss : Series
        The posterior expected loss of every action.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> models = {"small": "STACKLOSS ~ AIRFLOW", "large": "STACKLOSS ~ AIRFLOW + WATERTEMP"}
    >>> comparison = smb.compare(models, data=data)
    >>> decision = comparison.decide()
    >>> decision == decision.expected_loss.idxmin()
    True
    """

    expected_loss: pd.Series


class Comparison(AnalysisResult):
    """Several models on one sample, under one prior, so that their Bayes factors are transitive.

    `compare` and `compare_hypotheses` return one. The model probabilities are those of Osiewalski
    and Steel (1993), equation 3.3.

    Attributes
    ----------
    nobs : int
        The number of rows used.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> models = {"small": "STACKLOSS ~ AIRFLOW", "large": "STACKLOSS ~ AIRFLOW + WATERTEMP"}
    >>> comparison = smb.compare(models, data=data)
    >>> comparison.probabilities.idxmax()
    'large'
    """

    def __init__(self, models: WeightedModelSet) -> None:
        self._models = models
        self._best_index = int(models.log_posterior.argmax())
        self.nobs = models.specifications[0].design.nobs

    @property
    def probabilities(self) -> pd.Series:
        """The posterior probability of each model, indexed by label."""
        models = self._models
        return pd.Series(np.exp(models.log_posterior), models.labels, name="probability")

    @property
    def prior_probabilities(self) -> pd.Series:
        """The prior probability of each model, indexed by label."""
        return pd.Series(np.exp(self._models.log_prior), self._models.labels, name="prior")

    @property
    def log_bayes_factors(self) -> pd.DataFrame:
        """The natural log of the Bayes factor for each row's model against each column's."""
        log_evidences = self._models.model_set.log_evidences
        labels = self._models.labels
        return pd.DataFrame(log_evidences[:, None] - log_evidences, labels, labels)

    @property
    def error(self) -> float:
        """The largest numerical error of a log Bayes factor."""
        return self._models.model_set.numerical_error

    def decide(self, loss: Any = None) -> Decision:
        """Choose the action with the minimum posterior expected loss.

        This is equation 4.3 of Osiewalski and Steel (1993).

        Parameters
        ----------
        loss : array_like or DataFrame, optional
            ``loss[i, j]`` is the loss of action j when model i is true. A DataFrame is matched by
            its row labels, and its columns may name any actions. By default every wrong choice of
            model loses 1, so the most probable model is chosen.

        Returns
        -------
        Decision
            The label of the action, a string with the attribute `expected_loss`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> models = {"small": "STACKLOSS ~ AIRFLOW", "large": "STACKLOSS ~ AIRFLOW + WATERTEMP"}
        >>> comparison = smb.compare(models, data=data)
        >>> comparison.decide(), comparison.decide([[0, 1000], [1, 0]])
        ('large', 'small')
        """
        expected_loss = selection.compute_expected_loss(self.probabilities, loss)
        decision = Decision(expected_loss.idxmin())
        decision.expected_loss = expected_loss
        return decision

    @record_call
    def average(self, weights: str = "posterior") -> PooledAverage:
        """Pool the models' posterior and predictive distributions.

        Parameters
        ----------
        weights : {"posterior", "stacking"}, default "posterior"
            The posterior probabilities, which assume that one model is true, or the weights that
            give the best leave-one-out score, which do not.

        Returns
        -------
        PooledAverage
            The weighted mixture of the models.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> comparison = smb.compare(["STACKLOSS ~ AIRFLOW", "STACKLOSS ~ WATERTEMP"], data=data)
        >>> list(comparison.average().params.index)
        ['Intercept', 'AIRFLOW', 'WATERTEMP']
        >>> comparison.average("stacking").probabilities.round(1).tolist()
        [0.8, 0.2]
        """
        validation.validate_choice("weights", weights, ("posterior", "stacking"))
        if weights == "posterior":
            return PooledAverage(self._models)
        return StackedAverage(self._models, self._loo_scores.stacking_weights.to_numpy())

    @cached_property
    def _loo_scores(self) -> ScoreComparison:
        folds = build_loo_folds(self._models.specifications)
        return ScoreComparison(self._models, folds, is_backtest=False)

    @record_call
    def compute_loo(self) -> ScoreComparison:
        """Compare the models' leave-one-out scores, beside their posterior probabilities.

        If one model needs whole groups or the future left out, that is done for all.

        Returns
        -------
        ScoreComparison
            Each score, its difference from the best with a standard error, and stacking weights.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> comparison = smb.compare(["STACKLOSS ~ AIRFLOW", "STACKLOSS ~ WATERTEMP"], data=data)
        >>> frame = comparison.compute_loo().summary_frame()
        """
        return copy.copy(self._loo_scores)

    @record_call
    def run_backtest(self, start: Any, horizon: int = 1) -> ScoreComparison:
        """Compare the models' forecasts of the periods from `start` on.

        Parameters
        ----------
        start : time or int
            The first period that is held out, such as "2015-01-01" or 1990. An integer that is not
            a time is the number of periods of the data before it.
        horizon : int, default 1
            The number of periods from the last one fitted to the one forecast.

        Returns
        -------
        ScoreComparison
            The figures of `compute_loo` for these forecasts, with their RMSE and coverage.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> comparison = smb.compare(["STACKLOSS ~ AIRFLOW", "STACKLOSS ~ WATERTEMP"], data=data)
        >>> comparison.run_backtest(start=10).n_scored
        11
        """
        folds = build_backtest_folds(self._models.specifications[0].design, start, horizon)
        return ScoreComparison(self._models, folds, is_backtest=True)

    @cached_property
    def _fitted_specifications(self) -> list[Specification]:
        return selection.fit_specifications(self._models.specifications)

    @cached_property
    def _encompassing_pvalues(self) -> pd.DataFrame:
        pvalues = selection.compute_encompassing_pvalues(self._fitted_specifications)
        return pd.DataFrame(pvalues, self._models.labels, self._models.labels)

    def encompassing(self) -> pd.DataFrame:
        """Test whether each model encompasses each other model.

        Returns
        -------
        DataFrame
            The calibrated p-value of the hypothesis that the row's model encompasses the
            column's. It is NaN on the diagonal and wherever the test is undefined.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> models = {"small": "STACKLOSS ~ AIRFLOW", "large": "STACKLOSS ~ AIRFLOW + WATERTEMP"}
        >>> comparison = smb.compare(models, data=data)
        >>> bool(comparison.encompassing().loc["small", "large"] < 0.05)
        True
        """
        return self._encompassing_pvalues.copy()

    @cached_property
    def _criteria(self) -> pd.DataFrame:
        rows = selection.compute_criteria_rows(self._fitted_specifications)
        frame = pd.DataFrame(rows, self._models.labels, list(CRITERION_HEADERS), dtype=float)
        # Every criterion is a deviance, which must be that of the same variable in every model.
        scales = self._models.model_set.response_scales
        log_jacobians = [
            scales.compute_log_jacobian(model) for model in self._models.specifications
        ]
        return frame.sub(2 * np.array(log_jacobians), axis=0)

    @cached_property
    def _classical_tests(self) -> list[ClassicalTest]:
        return selection.compute_tests_against_best(self._models.specifications, self._best_index)

    def summary_frame(self) -> pd.DataFrame:
        against_best = self.log_bayes_factors.iloc[:, self._best_index].rename("log_bf")
        frame = pd.concat([self.prior_probabilities, self.probabilities, against_best], axis=1)
        frame["pvalue"] = [test.pvalue for test in self._classical_tests]
        return frame.join(self._criteria)

    def _has_encompassing_table(self) -> bool:
        """Return whether there are few models, with different means and some defined test."""
        first, *others = models = self._models.specifications
        is_too_large = len(models) > MAX_ENCOMPASSING_MODELS
        if is_too_large or all(first.has_same_mean(other) for other in others):
            return False
        return self._encompassing_pvalues.notna().any(axis=None)

    def summary(self) -> Summary:
        frame = self.summary_frame()
        ordinals = [str(index + 1) for index in range(len(frame))]
        frame.index = [f"{ordinal}. {label}" for ordinal, label in zip(ordinals, frame.index)]
        columns = {"prior": ("prior", numbers.format_probability), **MODEL_COLUMNS}
        columns["p against best"] = ("pvalue", _format_optional_pvalue)
        facts = Table.from_mappings(*build_model_set_facts(self._models))
        tables = [facts, Table.from_frame(frame, columns)]
        notes = build_model_set_notes(self._models)
        test_names = "; ".join(
            f"{ordinal}: {test.name}"
            for ordinal, test in zip(ordinals, self._classical_tests)
            if not np.isnan(test.pvalue)
        )
        if test_names:
            notes.append(f"Classical tests between each model and the best. {test_names}.")
        if frame["aic"].notna().any():
            headers = CRITERION_HEADERS.items()
            columns = {header: (name, numbers.format_statistic) for name, header in headers}
            tables.append(Table.from_frame(frame, columns, "Information criteria"))
            notes.append(
                "Lower criteria are better. PED is the penalized expected deviance. DIC and PED "
                "use each model's own fit."
            )
        if self._has_encompassing_table():
            pvalues = pd.DataFrame(self._encompassing_pvalues.to_numpy(), frame.index, ordinals)
            columns = {ordinal: (ordinal, _format_optional_pvalue) for ordinal in ordinals}
            tables.append(Table.from_frame(pvalues, columns, "Does the row encompass the column?"))
            notes.append(
                "A small calibrated p-value says that the row's model cannot account for the "
                "column's. It counts against the row's."
            )
        return Summary("Bayesian model comparison", tables, notes)

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        prior = self.prior_probabilities.to_numpy()
        return plots.plot_bars(ax, self.probabilities, "Model probabilities", "Probability", prior)


def _format_optional_pvalue(value: float) -> str:
    return "" if np.isnan(value) else numbers.format_pvalue(value)
