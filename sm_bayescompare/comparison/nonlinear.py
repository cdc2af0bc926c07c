"""The posterior of a nonlinear expression of the parameters, from seeded Sobol draws."""

from collections.abc import Sequence

import numpy as np

from ..exceptions import UndefinedResultError
from ..hypotheses.expression import Expression, Leaves
from ..hypotheses.growth import Growth, compute_growth
from ..numerics.arrays import Array
from ..numerics.components import SHARED, Components, estimate_sum_error
from ..numerics.marginals import Marginals
from .average_posterior import split_point_masses
from .joint_posterior import JointPosterior, Part

# An error is reported as so many standard errors, which 8 replicates exceed in 1 run of 200.
ERROR_MULTIPLE = 4.0
# Replicates can agree by chance, so a quantile's standard error is at least this share of that of
# independent draws. For 65,536 draws, that is the error of 10 million independent ones.
MIN_ERROR_RATIO = 0.08
# An error includes the weight of so many draws, since an event that no draw hits can have that much.
UNRESOLVED_DRAW_COUNT = 3
# A Student t reaches every value, so log(a) is always undefined somewhere. Up to this probability,
# the figures are conditional on the expression being defined, and their error includes it.
MAX_UNDEFINED_PROBABILITY = 1e-4


def validate_defined(label: str, probability: float, has_point_mass: bool) -> None:
    """Raise UndefinedResultError if `label` is undefined with more than a negligible `probability`."""
    if probability <= MAX_UNDEFINED_PROBABILITY:
        return
    remedy = "Impose the sign with fit_constrained, use abs(), or rescale the expression."
    if has_point_mass:
        remedy = (
            "A parameter is exactly 0 in the models that omit it. Put its term in every model "
            "(keep= in model_average), or use best_model()."
        )
    raise UndefinedResultError(
        f"{label!r} is undefined with posterior probability {probability:.2g}: it divides by zero, "
        "overflows, or takes a log, a root or a fractional power outside its domain. " + remedy
    )


class ExpressionPosterior:
    """Weighted draws of one expression, as `marginal`. A moment that may not exist is NaN."""

    def __init__(self, posterior: JointPosterior, expression: Expression) -> None:
        leaves = Leaves([expression.tree])
        has_variances = np.isfinite(posterior.compute_moments(leaves.rows).sd).all()
        parts = posterior.build_parts(leaves)
        components = posterior.build_components(parts, leaves)
        draws = components.draw_points()
        values, weights = (
            leaves.evaluate_tree(expression.tree, draws.values),
            np.exp(draws.log_weights),
        )
        is_defined = np.isfinite(values)
        self.undefined_probability = float(weights[~is_defined].sum())
        has_point_mass = bool((draws.values[~is_defined] == leaves.constants).any())
        has_point_mass &= posterior.specification is None
        validate_defined(expression.label, self.undefined_probability, has_point_mass)

        (order,) = is_defined.nonzero()
        order = order[np.argsort(values[order])]  # which makes each later sort fast
        self._values, self._replicates = values[order], draws.replicates[order]
        self._weights = weights[order] / weights[order].sum()
        self._posterior = posterior
        self.draw_count = int(np.count_nonzero(self._replicates != SHARED))
        self.marginal = split_point_masses(Marginals.from_points(self._values, self._weights))

        growth = compute_growth(expression.tree, leaves, _list_leaf_growths(parts, components))
        df = min(np.inf if has_variances else 2.0, *(part.df for part in parts))
        self.mean = self.sd = self.mean_error = np.nan
        if growth.order < df:
            self.mean = float(self._weights @ self._values)
            deviations = self._weights * (self._values - self.mean)
            self.mean_error = ERROR_MULTIPLE * estimate_sum_error(deviations, self._replicates)
            self.mean_error += 4 * self._compute_probability_error(0.5) * np.abs(deviations).sum()
        if 2 * growth.order < df:
            self.sd = float(self.marginal.std()[0])

    def _compute_probability_error(self, probability: float) -> float:
        """Bound the part of a probability's error that the replicates do not show."""
        max_weight = self._weights[self._replicates != SHARED].max(initial=0.0)
        weight_error = self._posterior.compute_weight_error(np.array(probability))
        return float(UNRESOLVED_DRAW_COUNT * max_weight + weight_error) + self.undefined_probability

    def compute_quantile_errors(self, probabilities: Sequence[float]) -> Array:
        """Return the largest change in each quantile over the error of its probability."""
        errors = []
        for probability, quantile in zip(
            probabilities, self.marginal.compute_quantiles(probabilities)[0]
        ):
            terms = self._weights * ((self._values <= quantile) - probability)
            min_error = MIN_ERROR_RATIO * np.linalg.norm(terms[self._replicates != SHARED])
            error = ERROR_MULTIPLE * max(estimate_sum_error(terms, self._replicates), min_error)
            error += self._compute_probability_error(probability)
            limits = np.array([probability - error, probability + error])
            if self.draw_count and not 0 < limits[0] <= limits[1] < 1:  # beyond the draws
                errors.append(np.inf)
                continue
            neighbours = self.marginal.compute_quantiles(limits.clip(0, 1))
            errors.append(np.abs(neighbours - quantile).max())
        return np.array(errors)


def _list_leaf_growths(parts: Sequence[Part], components: Components) -> list[Growth]:
    is_bounded = np.all([part.find_bounded_rows() for part in parts], axis=0)
    is_fixed = ~components.is_varying.any(axis=0) & (np.ptp(components.location, axis=0) == 0)
    return [
        Growth.from_constant(value) if fixed else Growth(0.0 if bounded else 1.0)
        for value, fixed, bounded in zip(components.location[0], is_fixed, is_bounded)
    ]
