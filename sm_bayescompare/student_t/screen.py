"""Laplace approximations to the evidence of many subsets, which select the ones worth sampling."""

from typing import NamedTuple

import numpy as np

from ..numerics import student
from ..numerics.arrays import Array, sum_squares
from ..numerics.factor import compute_log_det, get_diagonal
from .densities import compute_inverse_information, compute_weights
from .modes import ModeSearch, append_u
from .newton import maximize_objective
from .regression import Spaces
from .starts import Points, compute_objectives, estimate_log_sigma, run_em

EM_STEPS = 2
# Besides least squares, a subset starts from the row weights of so many modes of the full model.
MAX_START_MODES = 2


class SubsetModes(NamedTuple):
    """Each subset's mode under a flat prior, in coordinates that are orthonormal under X'X."""

    log_masses: Array  # (models,), with density 1 in those coordinates
    fitted: Array  # (models, k): R beta, for the triangular factor R of X
    variances: Array  # (models,), as in `StudentPrior.compute_variances`

    def select_models(self, indices: Array) -> SubsetModes:
        return SubsetModes(*(array[indices] for array in self))

    def compute_log_evidences(self, flat_columns: Array, counts: Array, cauchy_g: Array) -> Array:
        """Apply `ProperPrior` at the modes, up to a constant. `flat_columns` is R @ the flat basis.

        `counts` and `cauchy_g` hold each model's number of tested columns and squared scale.
        """
        q, r = np.linalg.qr(flat_columns, mode="complete")
        variances = cauchy_g * self.variances
        distances = sum_squares(self.fitted @ q[:, r.shape[1] :]) / variances
        log_priors = -counts / 2 * np.log(variances) - compute_log_det(r)
        for count in np.unique(counts[counts > 0]).tolist():
            log_priors[counts == count] += student.compute_log_density(
                distances[counts == count], 1.0, count
            )
        return self.log_masses + log_priors


def _start_subsets(full: ModeSearch, spaces: Spaces) -> Array:
    """Return each subset's best start, as a point [b, s, u]."""
    regression, modes = full.regression, full.modes.points[:MAX_START_MODES]
    dfs = full.objective.to_df(modes[:, -1:])
    errors = regression.compute_residuals(modes[:, :-2]) * np.exp(-modes[:, -2:-1])
    weights = np.vstack([compute_weights(errors, dfs), np.ones(regression.nobs)])
    models = np.repeat(np.arange(len(spaces.offsets)), len(weights))
    weights = np.tile(weights, (len(spaces.offsets), 1))
    coefficients = regression.fit_residuals(spaces.select_models(models), weights, regression.y)
    points = Points(models, coefficients, estimate_log_sigma(regression, coefficients))
    df = float(dfs[0, 0])
    points = run_em(regression, spaces, points, df, EM_STEPS)
    values = compute_objectives(regression, spaces, points, df).reshape(len(spaces.offsets), -1)
    best = values.argmax(axis=1) + np.arange(0, values.size, values.shape[1])
    return append_u(points.select_points(best), full.objective, df)


def find_subset_modes(full: ModeSearch, r: Array, basis: Array, masks: Array) -> SubsetModes:
    """Find the modes of the models with the columns `masks` (models, k) of `basis`.

    `full` is the search of the model with all columns, and `r` is the triangular factor of X.
    """
    regression = full.regression
    bases = basis.T[np.argsort(~masks, kind="stable")].mT
    is_used = np.sort(masks)[:, ::-1]
    q, triangles = np.linalg.qr(regression.r @ bases)
    spaces = Spaces(np.zeros(masks.shape), q * is_used[:, None], masks.sum(axis=1))
    starts = _start_subsets(full, spaces)
    modes = maximize_objective(regression, full.objective, spaces, np.arange(len(masks)), starts)
    ratios = get_diagonal(np.linalg.qr(r @ bases, mode="r")) / get_diagonal(triangles)
    log_ratios = np.log(np.abs(ratios))
    df = full.objective.to_df(modes.points[:, -1])
    return SubsetModes(
        modes.log_masses + np.vecdot(log_ratios, is_used),
        modes.points[:, :-2] @ (r @ np.linalg.inv(regression.r)).T,
        np.exp(2 * modes.points[:, -2]) * compute_inverse_information(df),
    )
