"""The weights of the mixture of predictive distributions that scores best (Yao et al. 2018)."""

import numpy as np
lazy from scipy import linalg, optimize

from ..numerics.arrays import Array, log

MAX_ITERATIONS = 200
GRADIENT_TOLERANCE = 1e-10
# This ridge makes the Hessian regular where two models predict alike, and splits their weight.
RIDGE = 1e-10


def compute_stacking_weights(log_densities: Array) -> Array:
    """Maximize the sum of log(densities @ weights) on the simplex, for (folds, models).

    The method is the constrained Newton iteration of Wang (2007). Subtracting the weights' sum from
    the mean log density replaces the constraint that it is 1.
    """
    densities = np.exp(log_densities - log_densities.max(axis=1, keepdims=True))
    fold_count, model_count = densities.shape
    weights = np.full(model_count, 1 / model_count)

    def compute_objective(candidate: Array) -> float:
        return float(log(densities @ candidate).mean() - candidate.sum())

    for _ in range(MAX_ITERATIONS):
        ratios = densities / (densities @ weights)[:, None]
        gradient = ratios.mean(axis=0) - 1
        if gradient.max() < GRADIENT_TOLERANCE:
            break
        hessian = ratios.T @ ratios / fold_count
        ridges = RIDGE * (hessian.diagonal() + 1)
        root = linalg.cholesky(hessian + np.diag(ridges))
        target = root @ weights + linalg.solve_triangular(root, gradient, trans="T")
        step = optimize.nnls(root, target)[0] - weights
        minimum = compute_objective(weights) - 1e-14
        while not compute_objective(weights + step) >= minimum:
            step /= 2
        weights = (weights + step) / (weights + step).sum()
    return weights
