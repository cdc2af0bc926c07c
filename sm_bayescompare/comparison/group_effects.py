"""The posterior of each group's random effects and of their standard deviations, in y's units."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..error_structures.effect_predictions import EffectRows
from ..error_structures.parameter_transform import GOLDEN_FRACTION
from ..error_structures.random_effects.bound import RHO_MARGINS
from ..error_structures.random_effects.terms import EffectFactor, list_factor_labels
from ..exceptions import UndefinedResultError
from ..inference.posterior import NodePosterior
from ..inference.posterior_fit import PosteriorFit
from ..inference.specification import Specification
from ..numerics import student
from ..numerics.arrays import Array, iter_batches
from ..numerics.marginals import Marginals
from ..numerics.sobol import sample_indices
from ..prediction.random_effects import MAX_NODE_EFFECTS, predict_effects, reduce_effect_nodes

# Under inequalities the nodes are draws, of which at least this many are retained.
MIN_DRAW_COUNT = 512
# The points of the Fibonacci lattice over (mixture component, sigma) for a standard deviation.
SD_POINT_COUNT = 8192


def get_effect_factors(specification: Specification, caller_name: str) -> list[EffectFactor]:
    """Return the groupings of the model's random effects, or raise UndefinedResultError."""
    errors: Any = specification.bound_errors.covariance_errors
    if not errors.list_effect_terms():
        raise UndefinedResultError(
            f"{caller_name} needs random effects, and this fit has none. Fit BayesianGLSCov with "
            "cov=smb.RandomEffects(groups), or add that to its cov= with +."
        )
    return list(errors.layout.factors)


def _compute_unit_scales(factor: EffectFactor) -> Array:
    """Return the multipliers from each term's standardised effect to its coefficient."""
    weight = factor.typical_weight if factor.is_weighted else 1.0
    return 1 / (np.append(1.0, factor.sds) * np.sqrt(weight))


class GroupEffects:
    """The effects of one fit. Rows are ordered by factor, then by term, then by level."""

    def __init__(self, specification: Specification, fit: PosteriorFit) -> None:
        self.factors = get_effect_factors(specification, "get_random_effects")
        self._specification, self._fit = specification, fit
        self._term_scales = np.concatenate([_compute_unit_scales(item) for item in self.factors])
        self.level_counts = [len(item.levels) for item in self.factors for _ in item.names]
        self._rows = EffectRows.from_level_counts(self.level_counts)
        self._row_scales = self._term_scales.repeat(self.level_counts)

    @property
    def term_index(self) -> pd.MultiIndex:
        pairs = zip(list_factor_labels(self.factors), self.factors)
        keys = [(label, name) for label, factor in pairs for name in factor.names]
        return pd.MultiIndex.from_tuples(keys, names=["factor", "term"])

    @property
    def index(self) -> pd.MultiIndex:
        terms = self.term_index.repeat(self.level_counts)
        levels = [
            level for item in self.factors for level in item.levels.tolist() * len(item.names)
        ]
        # The levels of different factors may have types that cannot be sorted together.
        codes, distinct = pd.factorize(pd.Series(levels, dtype=object))
        return pd.MultiIndex(
            [*terms.levels, distinct], [*terms.codes, codes], names=[*terms.names, "level"]
        )

    def _select_nodes(self) -> NodePosterior:
        nodes, row_count = reduce_effect_nodes(self._fit.nodes), self._rows.row_count
        if nodes.bound_prior is None:
            return nodes.thin_nodes(max(MIN_DRAW_COUNT, 4 * MAX_NODE_EFFECTS // row_count))
        has_many_components = nodes.mixture.s2.size * row_count > 4 * MAX_NODE_EFFECTS
        return nodes.match_moments() if has_many_components else nodes

    @cached_property
    def marginals(self) -> Marginals:
        """The posterior of each effect, with the coefficients and all variances integrated out."""
        nodes, scales = self._select_nodes(), self._row_scales
        errors: Any = self._specification.bound_errors.covariance_errors
        width = errors.design.column_count + errors.design.absorbed_rank + 1
        width += len(self.level_counts) * len(errors.layout.slot_terms)
        parts = []
        for batch in iter_batches(len(nodes.values), len(scales) * width):
            part = nodes.select_nodes(batch)
            effects, indices = predict_effects(part, self._rows)
            means = effects.means[indices] * scales[:, None]
            variances = effects.compute_variances()[indices] * scales**2
            mixture = part.mixture.apply_affine(-means[..., :-1], means[..., -1])
            parts.append(mixture.to_marginals(variances))
        return Marginals.pool_components(parts).trim_components()

    def compute_blups(self) -> Array:
        """Compute the best linear unbiased predictions, at the maximum-likelihood parameters."""
        errors, classical = self._specification.bound_errors, self._specification.classical
        means = errors.predict_data_effects(classical.error_values, self._rows).means[0]
        return means @ np.append(-classical.estimates.values, 1) * self._row_scales

    def _compute_relative_sds(self, values: Array) -> Array:
        """Return the sd over sigma of each term's effects and then of the other errors."""
        errors: Any = self._specification.bound_errors.covariance_errors
        variances = errors.compute_variance_components(values[:, : len(errors.parameters)])
        return np.sqrt(variances) * np.append(self._term_scales, 1.0)

    def compute_ml_sds(self) -> Array:
        """Compute the maximum-likelihood standard deviations, that of the other errors last."""
        classical = self._specification.classical
        df = classical.factor.nobs - classical.factor.absorbed
        sigma = np.sqrt(classical.estimates.s2 * classical.df_resid / df)
        return sigma * self._compute_relative_sds(classical.error_values)[0]

    def compute_sd_moments(self) -> tuple[Array, Array]:
        """Compute the posterior mean and sd of each standard deviation."""
        nodes = self._fit.nodes
        mixture, ratios = nodes.mixture, self._compute_relative_sds(nodes.values)
        mean_factor, half_df = 1.0, mixture.df / 2  # E[sigma] / sqrt(s2)
        if np.isfinite(half_df):
            log_ratio = student.compute_log_gamma_ratio(half_df - 0.5, 0.5)
            mean_factor = float(np.sqrt(half_df) * np.exp(-log_ratio))
        means = mean_factor * np.vecdot(mixture.weights, np.sqrt(mixture.s2)) @ ratios
        squares = np.vecdot(mixture.weights, mixture.s2) @ ratios**2
        variances = squares * student.compute_variance(mixture.df) - means**2
        return means, np.sqrt(variances.clip(min=0))

    @cached_property
    def sd_marginals(self) -> Marginals:
        """The standard deviations at quasi-random draws from the nodes.

        A term's is that of the other errors times sqrt(rho / (1 - rho)). The nodes are too coarse
        for quantiles, so each draw of rho becomes the quantile of the same rank in its marginal.
        """
        nodes, steps = self._fit.nodes, np.arange(SD_POINT_COUNT) + 0.5
        mixture, probabilities = nodes.mixture, steps / SD_POINT_COUNT
        components = sample_indices(mixture.weights.ravel(), probabilities)
        indices = components // mixture.s2.shape[1]
        error_sds = student.draw_sigma(steps * GOLDEN_FRACTION % 1, mixture.df)
        error_sds *= np.sqrt(mixture.s2.ravel()[components])
        error_sds *= self._compute_relative_sds(nodes.values)[indices, -1]
        end = len(nodes.bound_errors.covariance_errors.names)
        rows = np.eye(len(nodes.bound_errors.names))[end - len(self._term_scales) : end]
        draws, tie_breakers = [], steps * np.sqrt(2) % 1
        for row, scale in zip(rows, self._term_scales):
            order = np.lexsort([tie_breakers, nodes.error_parameters[indices] @ row])
            shares = np.empty(SD_POINT_COUNT)
            shares[order] = self._fit.compute_error_marginal(row).compute_quantiles(probabilities)[
                0
            ]
            shares = shares.clip(0, 1 - RHO_MARGINS[1])
            odds = shares / (1 - shares)
            draws.append(scale * error_sds * np.sqrt(odds))
        weights = np.full(SD_POINT_COUNT, 1 / SD_POINT_COUNT)
        return Marginals.from_points(np.array([*draws, error_sds]), weights)
