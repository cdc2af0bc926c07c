"""The evidence without each coefficient, where the Box-Cox power is the only error parameter.

Removing a strong coefficient moves the power off the fit's nodes. The regressors do not depend on
the power, so one inverse and one grid serve all of those submodels.
"""

import numpy as np

from ..numerics.arrays import Array, iter_batches, sum_squares
from ..numerics.factor import compute_log_det
from ..numerics.shared_grid import integrate_on_shared_grid
from ..priors.bound_g_prior import compute_log_flat_evidence
from .posterior_fit import PosteriorFit


def integrate_deletions(fit: PosteriorFit) -> tuple[Array, Array]:
    """Return the log evidence of each flat model that omits one coefficient, and its error."""
    errors = fit.bound_errors
    reference = errors.compute_factor(np.ones((1, 1)))
    regressors = reference.r[0, :-1, :-1]
    inverse = np.linalg.inv(regressors)
    variances = sum_squares(inverse)
    log_volumes = compute_log_det(regressors) + np.log(variances) / 2
    df = reference.df - len(variances) + 1

    def compute_log_densities(points: Array) -> Array:
        values, log_prior = fit.transform(points)
        responses = np.empty((len(points), len(variances) + 1))
        for batch in iter_batches(len(points), reference.r.size):
            responses[batch] = errors.compute_factor(values[batch]).r[:, :, -1]
        sse = responses[:, -1:] ** 2 + (responses[:, :-1] @ inverse.T) ** 2 / variances
        log_evidences = compute_log_flat_evidence(log_volumes, sse, df)
        log_factors = log_prior + reference.log_jacobian
        return log_evidences + log_factors.reshape(-1, 1)

    return integrate_on_shared_grid(compute_log_densities)
