"""A regression whose flat posterior is reweighted by normal, Student t and g-priors.

A Student t is a normal whose precision is multiplied by lambda ~ Gamma(df/2, rate df/2). Given the
mixing variables (g, sigma², and one lambda per t prior), everything is normal. Without normal
priors, sigma² is conjugate given each lambda × sigma², and needs no quadrature.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln

from ..numerics import arrays
from ..numerics.arrays import Array, matvec, normalize_logs, sum_squares

LOG_TWO_PI = np.log(2 * np.pi)
# With more degrees of freedom, lambda × sigma² mostly follows sigma², so the axes would correlate.
MAX_CONJUGATE_DF = 30


class Penalty(NamedTuple):
    """The term weight × (deviations + rows @ x)² that priors add to the sum of squares |x|²."""

    rows: Array  # (nodes, rows, q)
    deviations: Array  # (nodes, rows)
    log_weights: Array  # (nodes, components), shared by the rows


def _pad_last_axis(values: Array, size: int) -> Array:
    """Truncate the last axis to `size`, or extend it with zeros."""
    result = np.zeros((*values.shape[:-1], size))
    result[..., : values.shape[-1]] = values[..., :size]
    return result


@dataclass(frozen=True)
class ShrinkageProblem:
    """The priors of one model at each node, in units in which the residual variance is 1.

    Under flat priors, the q coordinates x are N(0, sigma² I). The standardised coefficients,
    (coefficient - location)/scale, are `deviations` + `loadings` @ x. The l coordinates with the
    g-prior are `shifts` from its centre at x = 0. The first of them are x[stated_count:], and the
    others are independent of the stated coefficients.
    """

    loadings: Array  # (nodes, c, q)
    deviations: Array  # (nodes, c)
    dfs: Array  # (c,), with the normal priors (inf) first
    shifts: Array  # (nodes, l)
    stated_count: int  # the dimension that the c coefficients span
    residual_df: int  # which is also the residual sum of squares
    fixed_log_s2: Array | None = None  # (nodes,), if the posterior is conditional on sigma²
    tolerance: float = 1e-8  # the error of the log integral that the quadrature aims for

    @property
    def t_dfs(self) -> Array:
        """The degrees of freedom of the Student t priors."""
        return self.dfs[np.isfinite(self.dfs)]

    @property
    def integrates_sigma(self) -> bool:
        """Whether sigma² is integrated in closed form, so that each t axis is lambda × sigma²."""
        return self.fixed_log_s2 is None and bool((self.dfs <= MAX_CONJUGATE_DF).all())

    @property
    def total_df(self) -> float:
        """The degrees of freedom of sigma², given each lambda × sigma²."""
        return float(self.residual_df + (self.t_dfs + 1).sum())

    @property
    def linked_shifts(self) -> Array:
        """The `shifts` of the coordinates that are in x."""
        return self.shifts[:, : self.loadings.shape[-1] - self.stated_count]

    def select_nodes(self, index: slice) -> ShrinkageProblem:
        """Return the problem at the nodes `index`."""
        names = ("loadings", "deviations", "shifts", "fixed_log_s2")
        fields = {name: getattr(self, name) for name in names}
        return replace(self, **{name: a[index] for name, a in fields.items() if a is not None})

    def compute_log_density(self, values: Sequence[Array]) -> tuple[Array, Array]:
        """Compute the log joint density of the data and the mixing variables, and each s2.

        `values` are log g, log sigma² (0 if `integrates_sigma`) and each log lambda. They broadcast
        to (nodes, ...). The prior of g is not included. Each prior is a square-root Kalman update
        (Potter's), so only the last one runs on the whole grid.
        """
        log_g, log_s2, *log_lambdas = values
        index = (slice(None), *[None] * (log_g.ndim - 1))
        shrinkage, s2 = expit(-log_g), np.exp(log_s2)
        is_stated = np.arange(self.loadings.shape[-1]) < self.stated_count
        root_retention = np.sqrt(expit(log_g))[..., None, None]
        root = self.loadings[index] * np.where(is_stated, 1.0, root_retention)
        pulls = matvec(self.loadings[..., self.stated_count :], self.linked_shifts)
        deviations = self.deviations[index] - shrinkage[..., None] * pulls[index]
        sse = self.residual_df + shrinkage * sum_squares(self.shifts)[index]
        logs = -self.shifts.shape[1] / 2 * np.logaddexp(0, log_g)
        logs = logs - (self.residual_df + len(self.dfs)) / 2 * LOG_TWO_PI
        if normal_count := len(self.dfs) - len(log_lambdas):
            log_terms, root, deviations = _apply_normals(root, deviations, normal_count, s2)
            logs = logs + log_terms
        for df, log_lambda in zip(self.t_dfs, log_lambdas):
            log_precision = log_lambda + log_s2
            noise = np.exp(-log_precision)
            row, deviation = root[..., 0, :], deviations[..., 0]
            variance = sum_squares(row) + noise
            sse = sse + df / noise + deviation**2 / variance
            log_prior = df / 2 * (np.log(df / 2) + log_precision) - gammaln(df / 2)
            logs = logs + log_prior - np.log(variance) / 2
            if root.shape[-2] > 1:
                gains = matvec(root[..., 1:, :], row)
                deviations = deviations[..., 1:] - gains * (deviation / variance)[..., None]
                gains = gains / (variance + np.sqrt(variance * noise))[..., None]
                root = root[..., 1:, :] - gains[..., None] * row[..., None, :]
        shape = self.total_df / 2
        if self.integrates_sigma:
            return logs + gammaln(shape) - shape * np.log(sse / 2), sse / self.total_df
        return logs - shape * log_s2 - sse / (2 * s2), s2

    def list_penalties(self, values: Sequence[Array]) -> tuple[Penalty, list[Penalty]]:
        """Return the largest group of priors with one weight, and each other prior separately."""
        log_g, log_s2, *log_lambdas = values
        node_count, count, size = self.loadings.shape
        normals = slice(count - len(log_lambdas))
        g_rows = np.repeat(np.eye(size)[None, self.stated_count :], node_count, axis=0)
        groups = [
            Penalty(g_rows, self.linked_shifts, -log_g),
            Penalty(self.loadings[:, normals], self.deviations[:, normals], log_s2),
        ]
        for index, log_lambda in enumerate(log_lambdas, normals.stop):
            rows, deviations = self.loadings[:, [index]], self.deviations[:, [index]]
            groups.append(Penalty(rows, deviations, log_lambda + log_s2))
        largest, *others = sorted(groups, key=lambda group: -group.rows.shape[1])
        return largest, [
            Penalty(group.rows[:, [index]], group.deviations[:, [index]], group.log_weights)
            for group in others
            for index in range(group.rows.shape[1])
        ]


def _apply_normals(
    root: Array, deviations: Array, count: int, s2: Array
) -> tuple[Array, Array, Array]:
    """Apply the first `count` priors; return their log density, and the other rows' posterior."""
    size = root.shape[-1]
    u, singular_values, vt = np.linalg.svd(root[..., :count, :])
    rotated = matvec(u.mT, deviations[..., :count])
    singular_values = _pad_last_axis(singular_values, max(count, size))
    variances = 1 + s2[..., None] * singular_values**2
    deviances = np.log(variances[..., :count]) + rotated**2 / variances[..., :count]
    gains = s2[..., None] * singular_values[..., :size] / variances[..., :size]
    root = root[..., count:, :] @ vt.mT
    deviations = deviations[..., count:] - matvec(root, gains * _pad_last_axis(rotated, size))
    return -deviances.sum(axis=-1) / 2, root / np.sqrt(variances[..., None, :size]), deviations


def decompose_posteriors(group: Penalty, singles: list[Penalty]) -> tuple[Array, Array, Array]:
    """Write every component's posterior of x on one root, as `Mixture` requires.

    Return the root (nodes, q, p), and the coordinates and spread (nodes, components, p). The
    components' covariances have no common eigenvectors. But each mean and covariance is a weighted
    average over the regressions that impose a subset of `singles` exactly (by the Cauchy-Binet
    formula), and one singular value decomposition diagonalises `group` in each of those.
    """
    size = group.rows.shape[-1]
    rows = np.concatenate([group.rows[:, :0], *(single.rows for single in singles)], axis=1)
    deviations = np.hstack([group.deviations[:, :0], *(single.deviations for single in singles)])
    norms = np.sqrt(sum_squares(rows))
    rows, deviations = rows / norms[..., None], deviations / norms
    weights = np.exp(group.log_weights)[..., None]
    roots, means, precisions, log_shares = [], [], [], []
    for count in range(min(len(singles), size) + 1):
        for subset in map(list, combinations(range(len(singles)), count)):
            q, r = np.linalg.qr(rows[:, subset].mT, mode="complete")
            start = -matvec(np.linalg.pinv(rows[:, subset]), deviations[:, subset])
            u, singular_values, vt = np.linalg.svd(group.rows @ q[..., count:])
            singular_values = _pad_last_axis(singular_values, size - count)[:, None]
            residuals = matvec(u.mT, group.deviations + matvec(group.rows, start))
            pulls = singular_values * _pad_last_axis(residuals, size - count)[:, None]
            roots.append(q[..., count:] @ vt.mT)
            precisions.append(1 + weights * singular_values**2)
            means.append(start[:, None] - (weights * pulls / precisions[-1]) @ roots[-1].mT)
            log_volume = arrays.log(np.abs(r.diagonal(axis1=1, axis2=2)) * norms[:, subset])
            log_share = np.log(precisions[-1]).sum(axis=-1) + 2 * log_volume.sum(axis=1)[:, None]
            log_shares.append(log_share + sum(singles[index].log_weights for index in subset))
    shares = np.exp(normalize_logs(np.stack(log_shares, axis=-1)))
    share_columns = np.split(shares, len(roots), axis=-1)
    mean = np.zeros_like(means[0])
    for share, subset_mean in zip(share_columns, means):
        mean += share * subset_mean
    variances = [share / precision for share, precision in zip(share_columns, precisions)]
    spread = np.sqrt(np.concatenate(variances, axis=-1))
    coordinates = _pad_last_axis(mean @ roots[0], spread.shape[-1])
    return np.concatenate(roots, axis=-1), coordinates, spread
