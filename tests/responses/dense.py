"""Data, and dense references for transformed responses that share no code with the package."""

import numpy as np
from scipy import optimize, special, stats

from .. import dense
from ..conftest import simulate_panel


def simulate_positive_panel():
    frame = simulate_panel()
    return frame.assign(y=7 * (1 + 0.08 * frame["y"]) ** 3)


def transform_response(y, power, sample=None):
    """Return the Box-Cox response with Jacobian 1 on `sample`, which is y at power 1."""
    mean = stats.gmean(y if sample is None else sample)
    return mean + mean * special.boxcox(y / mean, power)


def build_gauss_rule(low, high, count):
    """Return nodes, and weights that sum to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return low + (high - low) * (nodes + 1) / 2, weights / 2


POWERS, POWER_WEIGHTS = build_gauss_rule(-2, 2, 96)


def compute_power_log_evidences(y, x, v=None, powers=POWERS):
    """Compute the flat-prior log evidence of y at each power, with V factorized once."""
    root = np.eye(len(y)) if v is None else np.linalg.cholesky(v)
    responses = np.linalg.solve(root, transform_response(y[:, None], powers, y))
    x = np.linalg.solve(root, x)
    sse, df = np.linalg.lstsq(x, responses)[1], len(y) - x.shape[1]
    log_dets = np.log(root.diagonal()).sum() + np.linalg.slogdet(x.T @ x)[1] / 2
    return special.gammaln(df / 2) - log_dets - df / 2 * np.log(np.pi * sse)


def integrate_powers(log_evidences):
    return special.logsumexp(log_evidences, b=POWER_WEIGHTS, axis=-1)


def compute_zellner_siow_log_evidence(z, flat, tested):
    """Integrate the g-prior's closed form on a dense grid in log g."""
    sse0, sse1 = (np.linalg.lstsq(x, z)[1][0] for x in (flat, np.hstack([flat, tested])))
    log_g, df = np.linspace(-8, 45, 531), len(z) - flat.shape[1]
    g, half_n = np.exp(log_g), len(z) / 2
    log_prior = np.log(half_n / np.pi) / 2 - log_g / 2 - half_n / g
    log_bfs = (df - tested.shape[1]) / 2 * np.log1p(g) - df / 2 * np.log1p(g * sse1 / sse0)
    log_bf = special.logsumexp(log_prior + log_bfs, b=log_g[1] - log_g[0])
    return dense.compute_flat_log_evidence(z, flat) + log_bf


def compute_predictive_terms(z, x, new_row, v=None, covariances=None, variance=1.0):
    """Return the location, scale and df of the flat-prior predictive t of one row."""
    precision = np.eye(len(z)) if v is None else np.linalg.inv(v)
    covariances = np.zeros(len(z)) if covariances is None else covariances
    inverse = np.linalg.inv(x.T @ precision @ x)
    beta = inverse @ x.T @ precision @ z
    residuals, df = z - x @ beta, len(z) - x.shape[1]
    gain = precision @ covariances
    contrast = new_row - gain @ x
    variance = variance - gain @ covariances + contrast @ inverse @ contrast
    s2 = residuals @ precision @ residuals / df
    return new_row @ beta + gain @ residuals, np.sqrt(s2 * variance), df


def solve_quantiles(compute_cdf, probabilities=(0.5, 0.025, 0.975)):
    return [
        optimize.brentq(lambda y: compute_cdf(y) - probability, 1e-3, 1e3, xtol=1e-12)
        for probability in probabilities
    ]
