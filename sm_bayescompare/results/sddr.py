"""The Bayes factor for equalities as a ratio of posterior to prior density."""

import numpy as np

from ..comparison.model_pair import ModelPair
from ..comparison.savage_dickey import DensityRatio
from ..hypotheses.hypothesis import Hypothesis
from ..inference.specification import Specification
from ..numerics.arrays import exp
from ..report import numbers, plots
from .bayes_factor import BayesFactor
lazy from ..comparison.glm_density_ratio import GLMDensityRatio
lazy from ..comparison.lag_density_ratio import select_ratio_class
lazy from ..comparison.sampled_density_ratio import SampledDensityRatio


class SavageDickey(BayesFactor):
    """A Bayes factor with its Savage-Dickey density ratio, as returned by `sddr`.

    BF01 = `posterior_density` / `prior_density` × `correction`, with both densities at the
    hypothesis. The other attributes are those of `BayesFactor`.

    Notes
    -----
    Under a proper prior the densities are marginal and the correction is 1. Under the g family
    the marginal prior is improper, so BF01 = E[p(0 | sigma, g, y) / p(0 | sigma, g)] over the
    posterior. The densities are then at sigma = s, and the correction is the remaining factor.
    Where the restricted prior is not the conditioned one, the correction includes their ratio
    (Verdinelli and Wasserman 1995).

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
    >>> ratio = results.sddr("WATERTEMP = 0")
    >>> ratio.posterior_density < ratio.prior_density
    True
    """

    _title = "Savage-Dickey density ratio"

    def __init__(
        self, specification: Specification, hypothesis: Hypothesis, prior_odds: float = 1.0
    ) -> None:
        if hypothesis.has_inequalities:
            raise ValueError(
                "sddr compares densities at a point, so it takes equalities only, not "
                f"{hypothesis.text!r}. For inequalities use bayes_factor or prob."
            )
        ratio_class = DensityRatio if specification.likelihood.is_normal else SampledDensityRatio
        if specification.lancaster_factor:
            specification, ratio_class = select_ratio_class(specification, hypothesis)
        if not specification.likelihood.has_sigma:
            ratio_class = GLMDensityRatio
        self._ratio = ratio_class(ModelPair.from_argument(specification, hypothesis))
        super().__init__(self._ratio.model_pair, "exact", prior_odds)

    def _compute_log_bf10(self) -> tuple[float, float]:
        return self._ratio.compute_log_bf10()

    @property
    def posterior_density(self) -> float:
        """The posterior density at the hypothesis."""
        return float(exp(self._ratio.log_ordinates[0]))

    @property
    def prior_density(self) -> float:
        """The prior density at the hypothesis."""
        return float(exp(self._ratio.log_ordinates[1]))

    @property
    def _log_correction(self) -> float:
        log_posterior, log_prior = self._ratio.log_ordinates
        return -self.log_bf10 - (log_posterior - log_prior)

    @property
    def correction(self) -> float:
        """BF01 divided by the ratio of `posterior_density` to `prior_density`."""
        return float(exp(self._log_correction))

    def _collect_statistics(self) -> dict[str, float]:
        names = "bf01", "posterior_density", "prior_density", "correction", "log_bf10", "bf10"
        return {name: getattr(self, name) for name in names}

    def _format_statistics(self) -> dict[str, str]:
        return {
            "BF01": numbers.format_from_log(-self.log_bf10),
            "Posterior density": numbers.format_from_log(self._ratio.log_ordinates[0]),
            "Prior density": numbers.format_from_log(self._ratio.log_ordinates[1]),
            "Correction": numbers.format_from_log(self._log_correction),
            "BF10": numbers.format_from_log(self.log_bf10),
        }

    def _build_notes(self) -> list[str]:
        notes = [
            "BF01 = posterior density / prior density x correction, with both densities at the "
            "hypothesis."
        ]
        notes.append(self._ratio.describe_condition())
        return notes + super()._build_notes()

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        """Plot the prior and posterior densities along one equality, and mark the hypothesis.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default new axes are created.

        Returns
        -------
        matplotlib.axes.Axes
            The axes with the plot.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
        >>> from matplotlib.figure import Figure
        >>> ax = results.sddr("WATERTEMP = 0").plot(Figure().subplots())
        """
        row, value, posterior, prior = self._ratio.compute_curves()
        curves = {"posterior": posterior, "prior": prior}
        bf01 = numbers.format_from_log(-self.log_bf10)
        title = f"Savage-Dickey ratio for {self._model_pair.labels[1]}: BF01 = {bf01}"
        xlabel = self._model_pair.h1.bound_errors.namespace.format_combination(row)
        ax = plots.plot_densities(ax, curves, title, xlabel)
        ax.axvline(value, color="0.6", linewidth=0.8)
        style = {"color": plots.DARK_COLOR, "clip_on": False, "zorder": 3}
        for name, fill in (("posterior", plots.DARK_COLOR), ("prior", "white")):
            ordinate = np.interp(value, *curves[name], left=0, right=0)
            ax.plot(value, ordinate, "o", markerfacecolor=fill, label=f"{name} ordinate", **style)
        return plots.add_legend(ax)
