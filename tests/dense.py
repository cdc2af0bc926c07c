"""Dense-matrix reference implementations that share no code with the package."""

import numpy as np
from scipy import integrate, linalg, special, stats
from statsmodels.tsa.arima_process import arma_acovf


def build_design_matrix(frame, *names):
    return np.column_stack([np.ones(len(frame)), *(frame[name] for name in names)])


def build_annihilator(x):
    return np.eye(len(x)) - x @ np.linalg.pinv(x)


def compute_flat_log_evidence(y, x, v=None):
    """Compute the log evidence under flat priors on the coefficients and log sigma.

    See Osiewalski and Steel (1993), equations 6.4 and 6.5.
    """
    v = np.eye(len(y)) if v is None else v
    precision, df = np.linalg.inv(v), len(y) - x.shape[1]
    information = x.T @ precision @ x
    residual = y - x @ np.linalg.solve(information, x.T @ precision @ y)
    log_dets = np.linalg.slogdet(v)[1] + np.linalg.slogdet(information)[1]
    return (
        special.gammaln(df / 2)
        - log_dets / 2
        - df / 2 * np.log(np.pi * residual @ precision @ residual)
    )


def compute_gls_moments(y, x, v):
    """Compute the posterior mean and covariance under a flat prior."""
    precision = np.linalg.inv(v)
    inverse = np.linalg.inv(x.T @ precision @ x)
    mean = inverse @ x.T @ precision @ y
    residual = y - x @ mean
    return mean, inverse * (residual @ precision @ residual) / (len(y) - x.shape[1] - 2)


def compute_fixed_g_log_evidence(y, flat_columns, tested_columns, g, v=None):
    """Compute the log evidence at a fixed `g`, by adding the g-prior's covariance to `v`."""
    v = np.eye(len(y)) if v is None else v
    precision = np.linalg.inv(v)
    residualized = tested_columns - flat_columns @ np.linalg.solve(
        flat_columns.T @ precision @ flat_columns, flat_columns.T @ precision @ tested_columns
    )
    return compute_flat_log_evidence(
        y,
        flat_columns,
        v
        + g
        * residualized
        @ np.linalg.inv(residualized.T @ precision @ residualized)
        @ residualized.T,
    )


def build_zellner_siow_density(n, scale=1.0):
    return stats.invgamma(0.5, scale=n * scale**2 / 2).pdf


def integrate_over_g(log_function, density, min_log_g=-12.0):
    shift = log_function(50.0)
    integral = integrate.quad(
        lambda t: np.exp(log_function(np.exp(t)) - shift + t) * density(np.exp(t)),
        min_log_g,
        22,
        epsrel=1e-10,
        limit=200,
    )[0]
    return np.log(integral) + shift


def compute_conjugate_log_evidence(y, x, mean, covariance, s2, nu, v=None):
    v = np.eye(len(y)) if v is None else v
    return stats.multivariate_t(x @ mean, s2 * (v + x @ covariance @ x.T), df=nu).logpdf(y)


def build_arma_covariance(n, ar=(), ma=()):
    if not len(ma) and len(ar) == 1:
        return linalg.toeplitz(ar[0] ** np.arange(n)) / (1 - ar[0] ** 2)
    return linalg.toeplitz(arma_acovf(np.r_[1, -np.asarray(ar)], np.r_[1, ma], nobs=n))


def build_legendre_rule(node_count, low=-1.0, high=1.0):
    """Return Gauss-Legendre nodes and weights, concentrated at the endpoints by a sine map."""
    nodes, weights = special.roots_legendre(node_count)
    half_width = (high - low) / 2
    angles = nodes * np.pi / 2
    mapped_nodes = low + half_width * (1 + np.sin(angles))
    return mapped_nodes, half_width * weights * np.cos(angles) * np.pi / 2


class GridPosterior:
    """A flat-prior posterior over fixed nodes; `weights` is prior density times node volume."""

    def __init__(self, y, x, covariance, nodes, weights):
        self.nodes = np.reshape(nodes, (len(weights), -1))
        matrices = [covariance(*node) for node in self.nodes]
        log_weights = np.array([compute_flat_log_evidence(y, x, v) for v in matrices]) + np.log(
            weights
        )
        self.log_evidence = special.logsumexp(log_weights)
        self.log_bf = self.log_evidence - compute_flat_log_evidence(y, x)
        self.weights = np.exp(log_weights - self.log_evidence)
        self.means, self.covariances = map(
            np.array, zip(*(compute_gls_moments(y, x, v) for v in matrices))
        )
        self.mean = self.weights @ self.means
        self.sd = np.sqrt(
            self.weights
            @ (np.diagonal(self.covariances, axis1=1, axis2=2) + (self.means - self.mean) ** 2)
        )
        self.error_mean = self.weights @ self.nodes


def build_product_rule(*rules):
    nodes = np.stack(np.meshgrid(*(rule[0] for rule in rules), indexing="ij"), axis=-1).reshape(
        -1, len(rules)
    )
    return nodes, np.prod(np.meshgrid(*(rule[1] for rule in rules), indexing="ij"), axis=0).ravel()


def build_uniform_rule(node_count, low=-1.0, high=1.0):
    nodes, weights = build_legendre_rule(node_count, low, high)
    return nodes, weights / (high - low)


def build_normal_rule(node_count, radius=2.5):
    nodes, weights = special.roots_legendre(node_count)
    return radius * nodes, radius * weights * stats.norm.pdf(radius * nodes)
