"""The result of `residual_test`: Bauwens and Rasquero's test for autocorrelated residuals."""

import numpy as np
import pandas as pd

from .. import validation
from ..inference.classical_fit import ClassicalTest
from ..inference.likelihood import LEAST_SQUARES_REASON
from ..inference.posterior_fit import PosteriorFit
from ..inference.specification import Specification
from ..numerics import student
from ..report import numbers, plots
from ..report.summary import Summary
from ..report.tables import Table
from .base import AnalysisResult, ClassicalTestMixin


class ResidualTest(AnalysisResult, ClassicalTestMixin):
    """The HPD test that lagged residuals, added as regressors under a flat prior, have no effect.

    The test is Bauwens and Rasquero's, and its F statistic is Breusch and Godfrey's. Residuals
    before the sample, or in a gap, are 0.

    Attributes
    ----------
    params : Series
        The posterior mean of each lag's coefficient.
    bse : Series
        The posterior sd of each.
    tail_probability : float
        The posterior mass outside the smallest highest posterior density (HPD) region that
        contains zero.
    alpha : float
        The significance level of `reject` and of the summary's intervals.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
    >>> results.residual_test(lags=2).reject
    False
    """

    def __init__(
        self, specification: Specification, fit: PosteriorFit, lags: int, alpha: float
    ) -> None:
        specification.likelihood.require_density("residual_test")
        specification.likelihood.require_normal_errors("residual_test", LEAST_SQUARES_REASON)
        self.alpha = validation.validate_probability("alpha", alpha)
        self._specification = specification
        lags = validation.validate_integer("lags", lags)
        # Under a flat prior the posterior is the Student t of this classical regression.
        classical = specification.classical
        means, self._scales, self._test = classical.regress_on_lagged_residuals(lags, fit.mode)
        self._df = classical.df_resid - lags
        names = [f"resid.L{lag}" for lag in range(1, lags + 1)]
        self.params = pd.Series(means, names)
        self.bse = pd.Series(self._scales * np.sqrt(student.compute_variance(self._df)), names)
        self.tail_probability = self._test.pvalue

    @property
    def _classical(self) -> ClassicalTest:
        return self._test

    @property
    def reject(self) -> bool:
        """Whether zero is outside the HPD region of mass 1 - `alpha`."""
        return self.tail_probability < self.alpha

    def summary_frame(self) -> pd.DataFrame:
        half_width = self._scales * student.compute_quantile(1 - self.alpha / 2, self._df)
        limits = {"lower": self.params - half_width, "upper": self.params + half_width}
        return pd.DataFrame({"mean": self.params, "sd": self.bse} | limits)

    def summary(self) -> Summary:
        hypotheses = {
            "H1": f"the errors are autocorrelated within {len(self.params)} lags",
            "H0": f"they are not, in {self._specification.label}",
        }
        statistics = {
            "Tail probability": numbers.format_probability(self.tail_probability),
            "Decision": "reject H0" if self.reject else "do not reject H0",
        }
        headers = ["mean", "sd", *numbers.format_interval_headers(self.alpha)]
        frame = self.summary_frame().set_axis(headers, axis=1)
        notes = [
            "An approximate HPD test, with a flat prior on all coefficients. For a Bayes "
            "factor, fit BayesianGLSCov with AR errors."
        ]
        if self._specification.bound_errors.parameters:
            notes.append(
                "The residuals are whitened at the error parameters' mode, which makes the test "
                "conservative."
            )
        test_table = Table.from_mappings(statistics, self._format_classical_test())
        tables = [Table.from_mappings(hypotheses), test_table, Table.from_frame(frame)]
        return Summary("Bayesian residual test", tables, notes)

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        intervals = self.summary_frame()[["mean", "lower", "upper"]]
        xlabel = f"Posterior mean and {100 * (1 - self.alpha):.6g}% interval"
        return plots.plot_intervals(ax, intervals, "Lagged residuals", xlabel)
