"""Whether one error structure is a special case of another, judged by their covariances.

Labels and parameter names do not decide it. The inner structure whitens a few pseudo-random columns
at one parameter value with no symmetry. It is nested if some value of the outer structure's
parameters gives the same cross-products, up to the scale that sigma absorbs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..data.joining import find_row_order, has_same_weights
from ..numerics.arrays import Array, iter_batches
from ..numerics.polytope import Polytope
from .base import BoundErrorStructure
from .parameter_transform import GOLDEN_FRACTION, ParameterTransform

type ResidualFunction = Callable[[Array], Array]  # from (nodes, parameters) to (nodes, residuals)

# Moving one row in a million to another group changes a log cross-product by about 1e-6.
RESIDUAL_TOLERANCE = 1e-10
# The probe's distance from the prior median, in standard normal deviates. For one autocorrelation
# it gives about 0.8, which no ARMA model of at most 50 other parameters matches within tolerance.
PROBE_DISTANCE = 1.3
# The probe moves towards the median while it changes a log cross-product, or the log variance of an
# independent row, by more than this. Beyond that, a few rows dominate or vanish.
MAX_PROBE_CHANGE = 2.0
MAX_HALVINGS = 30
MAX_NEWTON_STEPS = 40
STEP_FRACTIONS = (1.0, 0.5, 0.2, 0.05, 0.01)
DIFFERENCE_STEP = 1e-6
# A Gauss-Newton step that leaves more than these fractions of the residual, in the linearized
# problem and in fact, is near a nonzero minimum.
MAX_PREDICTED_RATIO = 0.7
MAX_RESIDUAL_RATIO = 0.995
# A step covers at most this fraction of the distance to a bound, where whitening can be slow.
MAX_BOUND_FRACTION = 0.7


@dataclass(frozen=True, eq=False)
class CovarianceFamily:
    """The covariances of a structure whose reported parameters satisfy `equalities`."""

    bound_errors: BoundErrorStructure
    equalities: Polytope

    @property
    def dimension(self) -> int:
        """The number of free parameters."""
        return len(self.bound_errors.parameters) - len(self.equalities)

    def contains(self, inner: CovarianceFamily) -> bool:
        """Return whether every covariance of `inner`, on the same sample, is in this family."""
        outer_errors, inner_errors = self.bound_errors, inner.bound_errors
        design = outer_errors.design
        order = find_row_order(design, inner_errors.design)
        has_equal_weights = has_same_weights(design, inner_errors.design, order)
        if not has_equal_weights or inner.dimension > self.dimension:
            return False
        if inner_errors.response and not outer_errors.response and not len(inner.equalities):
            return False
        if not len(self.equalities):
            if not inner_errors.parameters:
                return outer_errors.nests_white_noise()
            is_same_structure = outer_errors.structure is inner_errors.structure
            if is_same_structure and design.dataset is inner_errors.design.dataset:
                return True
        # The cross-products of m columns have m (m + 1) / 2 entries, well above the parameter count.
        column_count = int(np.sqrt(2 * len(outer_errors.parameters))) + 4
        probes = np.linalg.qr(np.random.default_rng(0).normal(size=(design.nobs, column_count)))[0]
        inner_probes = np.empty_like(probes)
        inner_probes[order] = probes
        with np.errstate(all="ignore"):
            values, target = inner._select_probe_node(inner_probes)
            reported = dict(zip(inner_errors.names, inner_errors.to_reported(values)[0]))
            compute_residuals = partial(self._compute_residuals, probes, target)
            return any(
                self._minimize(compute_residuals, start)[1] <= RESIDUAL_TOLERANCE
                for start in self._iter_start_values(reported)
            )

    def _select_probe_node(self, probes: Array) -> tuple[Array, Array]:
        """Return values (1, parameters) with no symmetry, and the log cross-products there."""
        errors = self.bound_errors
        if not errors.parameters:
            return np.zeros((1, 0)), _compute_log_grams(errors, np.zeros((1, 0)), probes)
        transform = ParameterTransform(
            errors.get_unrestricted_parameters(),
            errors.to_reported,
            self.equalities,
            coordinate_map=errors.coordinate_map,
        )
        point = 0.5 + np.arange(1, transform.dimension + 1)[None] * GOLDEN_FRACTION % 1
        point *= PROBE_DISTANCE / (np.linalg.norm(point) or 1.0)
        medians = transform(0 * point)[0]
        median_gram = _compute_log_grams(errors, medians, probes)
        for _ in range(MAX_HALVINGS):
            values, log_density = transform(point)
            log_gram = _compute_log_grams(errors, values, probes)
            change = np.abs(log_gram - median_gram).max()
            if errors.is_diagonal:
                nodes = errors.clip_values(np.vstack([medians, values]))
                log_scales = np.log(errors.whiten(nodes, np.ones((len(probes), 1))))
                change = np.maximum(change, 2 * np.abs(log_scales[1] - log_scales[0]).max())
            if log_density[0] > -np.inf and change < MAX_PROBE_CHANGE:
                break
            point /= 2
        return values, log_gram

    def _compute_residuals(self, probes: Array, target: Array, values: Array) -> Array:
        errors, equalities = self.bound_errors, self.equalities
        violations = errors.to_reported(values) @ equalities.rows.T - equalities.bounds
        return np.hstack([_compute_log_grams(errors, values, probes) - target, violations])

    def _iter_start_values(self, inner_reported: dict[str, float]) -> Iterator[Array]:
        """Yield the values at which parameters of one name agree, then the prior medians."""
        errors = self.bound_errors
        parameters = errors.get_unrestricted_parameters()
        medians = np.array([parameter.from_normal(np.zeros(1))[0][0] for parameter in parameters])
        namings = [inner_reported]
        if "rho" in inner_reported and "rho" not in errors.names:
            # A lone random intercept has no suffix, and may be any effect of a sum.
            rho = inner_reported["rho"]
            namings = [inner_reported | {name: rho} for name in errors.boundary_names] or namings
        for reported in namings:
            if not reported.keys().isdisjoint(errors.names):
                target = np.array([reported.get(name, 0.0) for name in errors.names])
                yield self._minimize(partial(_subtract_target, errors, target), medians)[0]
        yield medians

    def _minimize(self, compute_residuals: ResidualFunction, values: Array) -> tuple[Array, float]:
        """Run damped Gauss-Newton within the parameters' ranges; return the values and the norm."""
        parameters = self.bound_errors.get_unrestricted_parameters()
        lows, highs = np.reshape([parameter.support for parameter in parameters], (-1, 2)).T
        residuals = compute_residuals(values[None])[0]
        norm = float(np.linalg.norm(residuals))
        for _ in range(MAX_NEWTON_STEPS if len(values) else 0):
            if not norm > RESIDUAL_TOLERANCE:
                break
            steps = DIFFERENCE_STEP * np.clip(np.abs(values), 1e-2, None)
            steps = np.where(values + steps < highs, steps, -steps)
            jacobian = (compute_residuals(values + np.diag(steps)) - residuals).T / steps
            if not np.isfinite(jacobian).all():
                break
            direction = np.linalg.lstsq(jacobian, -residuals, rcond=1e-7)[0]
            if np.linalg.norm(residuals + jacobian @ direction) > MAX_PREDICTED_RATIO * norm:
                break
            limits = [MAX_BOUND_FRACTION * (bounds - values) for bounds in (lows, highs)]
            for fraction in STEP_FRACTIONS:
                candidate = values + np.clip(fraction * direction, *limits)
                candidate_residuals = compute_residuals(candidate[None])[0]
                if np.linalg.norm(candidate_residuals) < MAX_RESIDUAL_RATIO * norm:
                    break
            else:
                break
            values, residuals = candidate, candidate_residuals
            norm = float(np.linalg.norm(residuals))
        return values, norm


def _subtract_target(errors: BoundErrorStructure, target: Array, values: Array) -> Array:
    return errors.to_reported(values) - target


def _compute_log_grams(errors: BoundErrorStructure, values: Array, probes: Array) -> Array:
    """Return the matrix logarithm of probes' V⁻¹ probes, less its scale, as (nodes, entries).

    The last entry is the power of the response. A node at which that matrix is not positive
    definite gets NaN.
    """
    grams = np.empty((len(values), probes.shape[1], probes.shape[1]))
    for batch in iter_batches(len(values), probes.size):
        whitened = errors.whiten(errors.clip_values(values[batch]), probes)
        grams[batch] = whitened.mT @ whitened
    eigenvalues, axes = np.linalg.eigh(np.where(np.isfinite(grams), grams, 0.0))
    logs = np.log(eigenvalues)
    logs -= logs.mean(axis=1, keepdims=True)
    entries = (axes * logs[:, None] @ axes.mT).reshape(len(values), -1)
    return np.column_stack([entries, errors.get_powers(values)])
