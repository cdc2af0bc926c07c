"""Dense integration over the named coefficients, without mixtures or triangular factors."""

import numpy as np
from scipy import special, stats

LEGENDRE_NODES, LEGENDRE_WEIGHTS = np.polynomial.legendre.leggauss(8)


def build_coefficient_rule(centres, scales, limits=(-np.inf, np.inf), step=0.5):
    """Return Gauss-Legendre nodes and log weights, on panels that widen away from each centre."""
    offsets = np.sinh(np.arange(-14, 14.1, step))
    edges = np.concatenate([centre + scale * offsets for centre, scale in zip(centres, scales)])
    edges = np.unique(np.clip(edges, *limits))
    half_widths = np.diff(edges)[:, None] / 2
    nodes = edges[:-1, None] + half_widths * (1 + LEGENDRE_NODES)
    return nodes.ravel(), np.log(half_widths * LEGENDRE_WEIGHTS).ravel()


def compute_log_likelihood(y, flat, named, points, tested=None):
    """Integrate the flat coefficients, sigma, and one Zellner-Siow coefficient, at each point.

    `named` is (rows, c) and `points` is (points, c).
    """

    def residualize(columns, controls):
        return columns - controls @ np.linalg.lstsq(controls, columns)[0]

    df = len(y) - flat.shape[1]
    columns = residualize(np.column_stack([y, -named]), flat)
    vectors = np.column_stack([np.ones(len(points)), points])
    sse = ((vectors @ np.linalg.qr(columns, "r").T) ** 2).sum(axis=1)
    constant = special.gammaln(df / 2) - np.linalg.slogdet(flat.T @ flat)[1] / 2
    if tested is None:
        return constant - df / 2 * np.log(np.pi * sse)
    own = residualize(tested, flat)
    partial = residualize(tested, np.column_stack([flat, named]))
    log_g = np.arange(-3, 40, 0.4)
    ratio = np.exp(log_g) * (own @ own) / (partial @ partial)
    explained = (vectors @ (columns.T @ own)) ** 2 / (own @ own)
    sse = (sse - explained)[:, None] + explained[:, None] / (1 + ratio)
    log_prior = stats.invgamma.logpdf(np.exp(log_g), 0.5, scale=len(y) / 2) + log_g + np.log(0.4)
    logs = log_prior - np.log1p(ratio) / 2 - df / 2 * np.log(np.pi * sse)
    return constant + special.logsumexp(logs, axis=1)


def integrate_named(data, priors, flat, tested=None, limits=None, step=0.5, response="y"):
    """Return the log evidence, the points (points, c) and their posterior weights."""
    names = [*priors, *flat, *([tested] if tested else [])]
    x, y = data[names].to_numpy(), data[response].to_numpy()
    estimates, sse = np.linalg.lstsq(x, y)[:2]
    errors = np.sqrt(np.linalg.inv(x.T @ x).diagonal() * sse / (len(y) - len(names)))
    points, logs = np.zeros((1, 0)), np.zeros(1)
    for (name, prior), estimate, error in zip(priors.items(), estimates, errors):
        scales = error, prior.ppf(0.75) - prior.median()
        bounds = (limits or {}).get(name, (-np.inf, np.inf))
        nodes, log_weights = build_coefficient_rule(
            (estimate, prior.median()), scales, bounds, step
        )
        points = np.column_stack([points.repeat(len(nodes), axis=0), np.tile(nodes, len(points))])
        logs = (logs[:, None] + log_weights + prior.logpdf(nodes)).ravel()
    is_used = logs > -2000
    points, logs = points[is_used], logs[is_used]
    columns = data[list(flat)].to_numpy(), data[list(priors)].to_numpy()
    logs += compute_log_likelihood(y, *columns, points, data[tested].to_numpy() if tested else None)
    log_evidence = special.logsumexp(logs)
    return log_evidence, points, np.exp(logs - log_evidence)
