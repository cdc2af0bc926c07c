"""The Savage-Dickey density ratio of a dynamic panel under Lancaster's correction."""

from functools import cached_property

import numpy as np

from ..exceptions import UndefinedResultError
from ..hypotheses.hypothesis import Hypothesis
from ..inference.nickell_bias import require_least_squares
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..numerics.stationary_region import StationaryRegion
from ..priors.bound_lag_prior import BoundLagPrior
from .model_pair import ModelPair
from .savage_dickey import Curve, DensityRatio


class LagDensityRatio(DensityRatio):
    """The ratio for equalities on the lags alone, or on the other coefficients alone.

    The posterior's kernels are inaccurate in far tails. Its ordinate is therefore the integral over
    the hypothesis divided by the evidence, so the Bayes factor is that of `bayes_factor`.
    """

    def compute_log_bf10(self) -> tuple[float, float]:
        return self.model_pair.log_bf10, self.model_pair.model_set.numerical_error

    @cached_property
    def _regions(self) -> tuple[StationaryRegion, StationaryRegion]:
        h1_prior, h0_prior = self.h1_fit.bound_prior, self.h0_fit.bound_prior
        assert isinstance(h1_prior, BoundLagPrior) and isinstance(h0_prior, BoundLagPrior)
        return h1_prior.region, h0_prior.region

    @cached_property
    def _lag_rows(self) -> Array:
        """The equalities on lags 1 to p."""
        lancaster = self.model_pair.h1.lancaster_factor
        assert lancaster
        return self.rows @ lancaster.selection.T

    @property
    def conditions_on_sigma(self) -> bool:
        return len(self.rows) > 0 and not self._lag_rows.any()

    @cached_property
    def log_ordinates(self) -> tuple[float, float]:
        if self.conditions_on_sigma:
            return super().log_ordinates
        h1_region, h0_region = self._regions
        projections = self._lag_rows @ np.linalg.qr(h1_region.basis)[0]
        log_jacobian = np.linalg.slogdet(projections @ projections.T)[1] / 2
        log_prior = float(h0_region.log_volume - h1_region.log_volume - log_jacobian)
        return log_prior - self.conditioned_pair.log_bf10, log_prior

    def compute_curves(self) -> tuple[Array, float, Curve, Curve]:
        if self.conditions_on_sigma:
            return super().compute_curves()
        region = self._regions[0]
        if region.interval is None or not len(self.rows):
            raise UndefinedResultError(
                "This plot needs exactly one free lag coefficient. Plot the contrast instead."
            )
        limits = region.to_coefficients(region.interval[:, None]) @ self._lag_rows[0]
        marginal = self.h1_fit.nodes.map_parameters(self.rows).to_marginals()
        quantiles = marginal.compute_quantiles(np.linspace(0.0005, 0.9995, 101))[0]
        grid = np.union1d(np.linspace(limits[0], limits[1], 301), quantiles)
        posterior = np.exp(marginal.compute_log_density(grid[None])[0])
        prior = np.full(len(grid), 1 / np.ptp(limits))
        return self.rows[0], self.values[0], (grid, posterior), (grid, prior)


def select_ratio_class(
    model: Specification, hypothesis: Hypothesis
) -> tuple[Specification, type[DensityRatio]]:
    """Return the form of a corrected `model` in which `hypothesis` has a ratio, and its class."""
    assert model.lancaster_factor
    is_lag = model.lancaster_factor.selection.any(axis=0)
    if hypothesis.rows[:, is_lag].any() and hypothesis.rows[:, ~is_lag].any():
        model = require_least_squares(model, "sddr on lags and other coefficients together")
    model = ModelPair.from_argument(model, hypothesis).model_set.specifications[0]
    return model, LagDensityRatio if model.lancaster_factor else DensityRatio
