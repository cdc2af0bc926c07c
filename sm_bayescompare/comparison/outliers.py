"""Each row's posterior probability of being an outlier, its weight and its leverage.

A row is an outlier if its error lies beyond the limit within which normal errors keep all n rows in
95% of samples (Chaloner and Brant 1988). For t errors, those normal errors have the same quartiles.
"""

import numpy as np
from scipy import special

from ..inference.posterior import NodePosterior
from ..inference.posterior_fit import PosteriorFit
from ..inference.specification import Specification
from ..numerics import student
from ..numerics.arrays import Array, iter_batches, sum_squares
from ..numerics.mixture import Mixture
from ..prediction.model_prediction import find_distinct_nodes
from ..student_t.densities import compute_weights
from ..student_t.posterior import StudentNodes

CLEAN_SAMPLE_PROBABILITY = 0.95
# The nodes are thinned to so many, or to fewer if each needs its own whitening.
MAX_NODES, MAX_WHITENED_NODES = 4096, 256
# The trapezoid rule for sigma, in its normal score.
SIGMA_SCORES = np.linspace(-6, 6, 121)
# An error whose mean is this many sds within the limit has no probability of exceeding it.
NEGLIGIBLE_SDS = 8


def _sum_normal_statistics(mixture: Mixture, columns: Array, noise: Array, limit: float) -> Array:
    """Return the probabilities and mean errors (2, rows) of whitened [X y], times the weight."""
    marginals = mixture.apply_affine(columns[:, :-1]).to_marginals(noise)
    scales = np.sqrt(mixture.s2.ravel())
    # Given sigma, a standardised error is normal with mean `means` × scale/sigma, and with `sds`.
    means = (columns[:, -1:] - marginals.location) / scales
    sds = (marginals.scale / scales).clip(min=1e-100)
    scores = SIGMA_SCORES if np.isfinite(mixture.df) else np.zeros(1)
    ratios = 1 / student.draw_sigma(special.ndtr(scores), mixture.df)
    weights = special.softmax(-(scores**2) / 2)
    is_possible = np.abs(means) * ratios.max() + NEGLIGIBLE_SDS * sds > limit
    probabilities = np.zeros(means.shape)
    centres, spreads = np.outer(means[is_possible], ratios), sds[is_possible, None]
    tails = special.ndtr((centres - limit) / spreads) + special.ndtr((-centres - limit) / spreads)
    probabilities[is_possible] = tails @ weights
    return np.array([probabilities, means * (ratios @ weights)]) @ marginals.weights


def _compute_normal_statistics(nodes: NodePosterior, limit: float) -> Array:
    errors = nodes.bound_errors
    nodes = nodes.thin_nodes(MAX_WHITENED_NODES if errors.parameters else MAX_NODES)
    statistics = np.zeros((2, errors.design.nobs))
    distinct_values, indices = find_distinct_nodes(nodes.values)
    for index, values in enumerate(distinct_values[:, None]):
        mixture, columns = nodes.mixture.select_nodes(indices == index), errors.whiten_data(values)
        noise = np.broadcast_to(errors.compute_effect_leverages(values), len(columns))
        for rows in iter_batches(len(columns), len(SIGMA_SCORES) * mixture.s2.size):
            statistics[:, rows] += _sum_normal_statistics(
                mixture, columns[rows], noise[rows], limit
            )
    return np.vstack([statistics, np.ones(errors.design.nobs)])


def _compute_student_statistics(nodes: StudentNodes, limit: float) -> Array:
    design, mixture, df = nodes.bound_errors.design, nodes.mixture, nodes.error_dfs
    limits = limit * student.compute_quantile(0.75, df) / special.ndtri(0.75)
    multipliers = (np.column_stack([-mixture.offset, np.ones(len(df))]) / np.sqrt(mixture.s2)).T
    columns, weights = design.apply_weights(design.columns), nodes.weights
    statistics = np.empty((3, design.nobs))
    for rows in iter_batches(design.nobs, 32 * len(df)):
        errors = columns[rows] @ multipliers
        terms = np.abs(errors) > limits, errors, compute_weights(errors, df)
        statistics[:, rows] = [values @ weights for values in terms]
    return statistics


def compute_outlier_statistics(specification: Specification, fit: PosteriorFit) -> dict[str, Array]:
    """Return the columns of `get_outliers`."""
    specification.likelihood.require_density("get_outliers")
    specification.likelihood.require_sigma("get_outliers")
    errors, nodes = specification.bound_errors, fit.nodes
    tail = -np.expm1(np.log(CLEAN_SAMPLE_PROBABILITY) / specification.design.nobs)
    limit = -float(special.ndtri(tail / 2))
    if isinstance(nodes, StudentNodes):
        probabilities, means, weights = _compute_student_statistics(nodes, limit)
    else:
        probabilities, means, weights = _compute_normal_statistics(nodes, limit)
    values = specification.classical.error_values
    basis = np.linalg.qr(
        errors.whiten_data(values)[:, :-1] @ specification.restriction.space.basis
    )[0]
    return {
        "probability": probabilities.clip(max=1),
        "weight": weights,
        "leverage": sum_squares(basis) + errors.compute_effect_leverages(values),
        "standardized_error": means,
    }
