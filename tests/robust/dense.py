"""The robust scale and degrees of freedom, from matrices of rows by rows."""

import numpy as np
from scipy import linalg


def compute_power(matrix, power):
    eigenvalues, vectors = np.linalg.eigh(matrix)
    is_positive = eigenvalues > 1e-8
    return vectors[:, is_positive] * eigenvalues[is_positive] ** power @ vectors[:, is_positive].T


def build_projections(x, tested):
    """Return M, and an orthonormal basis U of the estimates' weights with its map to them."""
    residual_maker = np.eye(len(x)) - x @ np.linalg.pinv(x, rcond=1e-10)
    basis, r = np.linalg.qr(np.linalg.pinv(x, rcond=1e-10)[tested].T)
    return residual_maker, basis, r


def compute_eta(factors, covariance):
    products = np.array(
        [[first.T @ covariance @ second for second in factors] for first in factors]
    )
    size = products.shape[-1]
    traces = np.trace(products, axis1=2, axis2=3)
    return size * (size + 1) / (np.einsum("ijab,ijba->", products, products) + (traces**2).sum())


def compute_cr2(x, y, codes, tested):
    """Return the CR2 covariance of the coefficients at `tested`, and its eta."""
    residual_maker, basis, r = build_projections(x, tested)
    factors = []
    for code in np.unique(codes):
        mask = codes == code
        adjustment = compute_power(residual_maker[np.ix_(mask, mask)], -0.5)
        factors.append(residual_maker[:, mask] @ adjustment @ basis[mask])
    scores = y @ np.array(factors) @ r
    return scores.T @ scores, compute_eta(factors, np.eye(len(x)))


def compute_cosine_covariance(x, y, entities, periods, maxlags, tested):
    """Return the cosine covariance of the coefficients at `tested`, and its eta."""
    residual_maker, basis, r = build_projections(x, tested)
    periods = periods - periods.min()
    span, observed = periods.max() + 1, len(np.unique(periods))
    count = max(1, int(min(0.4 * observed ** (2 / 3), 1.5 * observed / (maxlags + 1), 64)))

    def build_cosines(count):
        return np.cos(np.pi * np.arange(1, count + 1)[:, None] / span * (periods + 0.5))

    terms = build_cosines(min(2 * count, span - 1)) * (residual_maker @ y)
    powers = sum(terms[:, entities == code].sum(axis=1) ** 2 for code in np.unique(entities))

    def compute_objective(rho):
        gains = 1 + rho**2 - 2 * rho * np.cos(np.pi * np.arange(1, len(powers) + 1) / span)
        return np.log(np.mean(powers * gains)) - np.mean(np.log(gains))

    rho = min(np.arange(100) / 100, key=compute_objective)
    phi = rho ** np.abs(periods - periods[:, None]) * np.where(
        entities == entities[:, None], 1, 0.5
    )
    factors = residual_maker @ (build_cosines(count + len(tested) - 1)[..., None] * basis)
    factors = factors @ compute_power((factors.mT @ phi @ factors).sum(axis=0), -0.5)
    scores = y @ factors @ linalg.sqrtm(basis.T @ phi @ basis) @ r
    return scores.T @ scores, compute_eta(factors, phi)
