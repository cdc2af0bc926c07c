"""Predictions under a spatial lag, from the reduced form y = (I - rho W)⁻¹ (X beta + u)."""

from functools import cached_property
from typing import Any

import numpy as np

from ..error_structures.spatial.weights import find_fitted_regions
from ..exceptions import UndefinedResultError
from ..inference.posterior import NodePosterior
from ..limits import validate_array_size
from ..numerics.arrays import Array, matvec, sum_squares
from ..numerics.marginals import Marginals
from .draws import Parameters
from .model_prediction import ModelPrediction, PredictionRows

# Beyond this many regions the posterior of rho is narrow, so that a few nodes give the means.
MIN_NARROW_REGIONS = 1_000
# Means are accumulated node by node if the slopes at all nodes have more elements.
MAX_SLOPE_ELEMENTS = 2**22
# Correlated errors u need the inverse of a dense matrix at each node.
MAX_CORRELATED_REGIONS = 500


def _find_regions(errors: Any, rows: PredictionRows) -> Array:
    """Return the index among `rows` of each fitted region."""
    design = errors.design
    regions = find_fitted_regions(design, rows.index, errors.lag_matrix.omitted_count)
    if regions is None or not rows.is_complete[regions].all():
        raise UndefinedResultError(
            "Under SpatialLag each prediction depends on the regressors of all the regions in W. "
            f"Pass data with the fit's index, and with no missing value in its {design.nobs:,} "
            "regions. To change a few regions, edit a copy of the data."
        )
    return regions


class ReducedFormPrediction(ModelPrediction):
    """The fitted regions at the regressors of `rows`, with new errors. Any other row is NaN."""

    def __init__(self, nodes: NodePosterior, rows: PredictionRows) -> None:
        super().__init__(nodes, rows)
        self._errors: Any = nodes.bound_errors
        assert self._errors.lag_matrix is not None
        self._matrix = self._errors.lag_matrix
        self._regions = _find_regions(self._errors, rows)
        self._has_effects = bool(rows.absorbed_codes or self._errors.predicts_effects)

    def thin_nodes(self) -> ModelPrediction:
        if self._has_effects:
            raise UndefinedResultError(
                "Under SpatialLag, predictive intervals do not include the uncertainty of absorbed "
                "or random effects. Use predict() for the means, or write the effects as C(name)."
            )
        return ReducedFormPrediction(self.nodes.thin_nodes(), self.rows)

    def find_complete_rows(self) -> Array:
        return np.isin(np.arange(len(self.rows.x)), self._regions)

    def _compute_structural_means(self, node: Array, multipliers: Array) -> Array:
        """Return X beta plus any effects, at one node. `multipliers` is [-beta, 1] times a weight."""
        errors, rows = self._errors, self.rows
        means = rows.x @ -multipliers[:-1]
        if errors.predicts_effects:
            effects = errors.predict_data_effects(node, rows.read_effect_rows(errors.inner))
            return means + effects.means[0] @ multipliers
        if rows.absorbed_codes:
            return means + errors.estimate_effects(node, rows.absorbed_codes)[0] @ multipliers
        return means

    def compute_means(self) -> Array:
        is_large = len(self.distinct_nodes) * self.rows.x.size > MAX_SLOPE_ELEMENTS
        if not (is_large or self._has_effects):
            return matvec(self._slopes, -self._sum_node_multipliers()[:, :-1]).sum(axis=0)
        is_narrow = self._matrix.size > MIN_NARROW_REGIONS
        nodes = self.nodes.match_moments() if is_narrow else self.nodes.thin_nodes()
        model = ModelPrediction(nodes, self.rows)
        means = np.zeros(len(self.rows.x))
        for node, multipliers in zip(model.distinct_nodes, model._sum_node_multipliers()):
            solve = self._matrix.build_solver(float(self._matrix.clip_parameter(node[-1])))
            structural = self._compute_structural_means(node[None], multipliers)
            means[self._regions] += solve(structural[self._regions])
        return means

    @cached_property
    def _slopes(self) -> Array:
        """(I - rho W)⁻¹ X, as (distinct nodes, rows, k)."""
        shape = (len(self.distinct_nodes), *self.rows.x.shape)
        validate_array_size("The prediction", int(np.prod(shape)), "Use predict() for the means.")
        matrix, x = self._matrix, self.rows.x[self._regions]
        scales = np.abs(x).max(axis=0).clip(min=1e-300)
        solutions = matrix.interpolate_function(
            lambda rho: matrix.build_solver(rho)(x / scales).ravel(),
            matrix.clip_parameter(self.distinct_nodes[:, -1]),
        )
        slopes = np.zeros(shape)
        slopes[:, self._regions] = solutions.reshape(len(slopes), *x.shape) * scales
        return slopes

    @cached_property
    def _structural_sds(self) -> Array:
        """The sds of u over sigma, as (distinct nodes, regions)."""
        variances = ModelPrediction(self.nodes, self.rows).error_variances
        return np.sqrt(variances[:, self._regions])

    def _compute_correlated_root(self, index: int) -> Array:
        """Return a root of the covariance of u at one distinct node."""
        size = self._matrix.size
        if size > MAX_CORRELATED_REGIONS:
            raise UndefinedResultError(
                f"Predictive intervals under {self._errors.structure.label} invert a dense matrix, "
                f"which is limited to {MAX_CORRELATED_REGIONS} regions, not {size:,}. Use "
                "predict() for the means."
            )
        root = np.linalg.inv(self._errors.whiten(self.distinct_nodes[[index]], np.eye(size))[0])
        return root * (self._structural_sds[index] / np.sqrt(sum_squares(root)))[:, None]

    @cached_property
    def error_variances(self) -> Array:
        variances = np.full((len(self.distinct_nodes), len(self.rows.x)), np.nan)
        matrix, inner = self._matrix, self._errors.inner
        rhos = matrix.clip_parameter(self.distinct_nodes[:, -1])
        if not inner.parameters:
            sds = self._structural_sds[0]
            variances[:, self._regions] = sds.max() ** 2 * matrix.interpolate_function(
                lambda rho: matrix.compute_variances(rho, sds / sds.max()), rhos
            )
            return variances
        for index, rho in enumerate(rhos):
            if inner.is_diagonal:
                node_variances = matrix.compute_variances(rho, self._structural_sds[index])
            else:
                root = self._compute_correlated_root(index)
                node_variances = sum_squares(matrix.build_solver(rho)(root))
            variances[index, self._regions] = node_variances
        return variances

    def compute_marginals(self, row_indices: Array, include_noise: bool) -> Marginals:
        slopes, indices = self._slopes[:, row_indices], self.node_indices
        mixture = self.nodes.mixture.apply_node_affine(slopes, indices, np.zeros(len(row_indices)))
        if not include_noise:
            return mixture.to_marginals()
        return mixture.to_marginals(self.error_variances[:, row_indices][indices])

    def draw_responses(self, parameters: Parameters, generator: np.random.Generator) -> Array:
        """Draw (draws, rows), with the correlation between regions that the model implies."""
        beta, sigma, nodes = parameters
        noise = sigma[:, None] * generator.standard_normal((len(beta), len(self._regions)))
        means, indices = beta @ self.rows.x[self._regions].T, self.node_indices[nodes]
        draws = np.zeros((len(beta), len(self.rows.x)))
        for index in np.unique(indices).tolist():
            (selected,) = (indices == index).nonzero()
            if self._errors.inner.is_diagonal:
                errors = noise[selected] * self._structural_sds[index]
            else:
                errors = noise[selected] @ self._compute_correlated_root(index).T
            rho = float(self._matrix.clip_parameter(self.distinct_nodes[index, -1]))
            responses = self._matrix.build_solver(rho)((means[selected] + errors).T)
            draws[np.ix_(selected, self._regions)] = responses.T
        return draws
