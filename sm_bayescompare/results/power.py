"""The result of `power_study`: how often the Bayes factor and the t test detect an effect."""

from typing import Any

import numpy as np
import pandas as pd

from .. import validation
from ..comparison.power import PowerSimulation, parse_coefficients
from ..priors.base import Prior
from ..report import numbers, plots
from ..report.summary import Summary
from ..report.tables import Table
from .base import AnalysisResult

TITLE = "Bayes factor against t test"


class PowerStudy(AnalysisResult):
    """Simulated rejection rates by sample size and coefficient, as in Ojo (2021).

    A rate is the power for a nonzero coefficient, and the false positive rate for a zero one.

    Attributes
    ----------
    bayes_factor, t_test : DataFrame
        The fraction of replications with BF10 > `threshold`, and with p < `alpha`. Rows are sample
        sizes and columns are coefficients. A coefficient with no Bayes factor has NaN.
    coefficients : Series
        The true coefficients.
    reps : int
        The number of replications at each sample size.
    threshold, alpha : float
        The critical Bayes factor, and the significance level of the t test.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> study = smb.power_study([0.1, 0.4], [30, 1000], reps=200)
    >>> print(study.bayes_factor.loc[1000, "x1"])
    1.0
    """

    def __init__(
        self,
        coefficients: Any,
        nobs: Any,
        reps: int,
        prior: Prior,
        seed: Any,
        correlation: Any,
        sigma: float,
        threshold: float,
        alpha: float,
    ) -> None:
        self.coefficients = beta = parse_coefficients(coefficients)
        self.reps = validation.validate_integer("reps", reps)
        self.threshold = validation.validate_number("threshold", threshold)
        self.alpha = validation.validate_probability("alpha", alpha)
        sigma = validation.validate_number("sigma", sigma)
        sample_sizes = [
            validation.validate_integer("Each of nobs", size, len(beta) + 1)
            for size in np.ravel(nobs).tolist() or [None]
        ]
        self._simulation = PowerSimulation(beta, correlation, sigma, prior)
        generator = np.random.default_rng(seed)
        counts = [
            self._simulation.count_rejections(generator, size, reps, self.threshold, self.alpha)
            for size in sample_sizes
        ]
        self.bayes_factor, self.t_test = (
            pd.DataFrame(rates, pd.Index(sample_sizes, name="nobs"), beta.index)
            for rates in np.stack(counts, axis=1) / reps
        )

    def summary_frame(self) -> pd.DataFrame:
        """Return both rejection rates, with their Monte Carlo standard errors.

        Returns
        -------
        DataFrame
            A row per sample size and coefficient, with its true `value`, `bayes_factor`,
            `bayes_factor_mcse`, `t_test` and `t_test_mcse`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> frame = smb.power_study([0.1, 0.4], [30, 100], reps=200).summary_frame()
        """
        levels = [self.t_test.index, self.coefficients.index]
        index = pd.MultiIndex.from_product(levels, names=["nobs", "coefficient"])
        columns = {"value": np.tile(self.coefficients, len(self.t_test))}
        for name in ("bayes_factor", "t_test"):
            rates = getattr(self, name).to_numpy().ravel()
            columns |= {name: rates, f"{name}_mcse": np.sqrt(rates * (1 - rates) / self.reps)}
        return pd.DataFrame(columns, index)

    def summary(self) -> Summary:
        columns = {
            "true value": ("value", numbers.format_number),
            f"BF10 > {self.threshold:g}": ("bayes_factor", numbers.format_probability),
            "MC error": ("bayes_factor_mcse", numbers.format_probability),
            f"p < {self.alpha:g}": ("t_test", numbers.format_probability),
            "its MC error": ("t_test_mcse", numbers.format_probability),
            "rate of": ("value", lambda value: "detection" if value else "false positives"),
        }
        frame = self.summary_frame().swaplevel().loc[list(self.coefficients.index)]
        frame.index = pd.Index([f"{name}, n = {nobs}" for name, nobs in frame.index])
        sigma = self._simulation.sigma
        notes = [
            f"{self.reps:,} replications, with normal regressors and errors of sd {sigma:g}.",
            f"Prior: {self._simulation.prior.describe()}.",
        ]
        return Summary(TITLE, [Table.from_frame(frame, columns)], notes)

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        """Plot each rate against the sample size: solid for the Bayes factor, dashed for the t test.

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
        >>> ax = smb.power_study([0.1, 0.4], [30, 100], reps=200).plot()  # doctest: +SKIP
        """
        pairs = {
            f"{name} = {value:g}": (self.bayes_factor[name], self.t_test[name])
            for name, value in self.coefficients.items()
        }
        labels = (f"BF10 > {self.threshold:g}", f"p < {self.alpha:g}")
        ax = plots.plot_paired_curves(ax, pairs, labels, TITLE, "Sample size", "Rejection rate")
        ax.set_xscale("log")
        return ax
