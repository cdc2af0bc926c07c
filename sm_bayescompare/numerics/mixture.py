"""The representation of every posterior: a finite mixture of multivariate Student t's."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from . import student
from .arrays import Array, iter_batches, log_sum_exp, matvec, sum_squares
from .factor import compute_log_det, compute_r, normalize_signs
from .marginals import Marginals
from .sobol import sample_indices

# Joint densities omit components whose weight is below exp(-20) = 2e-9 times the largest.
LOG_WEIGHT_RANGE = 20


@dataclass(frozen=True)
class Mixture:
    """A joint distribution of k coefficients beta and the error scale sigma.

    Components are indexed by node (error parameters, or models) and by mixing value (g, sigma²).
    In a component, df × s2 / sigma² is chi-square (sigma² = s2 when df is infinite) and

        beta = offset + root @ (coordinates + sigma × spread × z),

    with z a vector of p standard normals. Components of one node share their root, so many values
    of g cost little memory.

    Parameters
    ----------
    offset : ndarray of shape (nodes, k)
        The constant part of beta.
    root : ndarray of shape (nodes, k, p)
        The map from p coordinates to beta.
    coordinates, spread : ndarray of shape (nodes, components, p)
        The mean of the coordinates, and their standard deviation when sigma = 1.
    s2 : ndarray of shape (nodes, components)
        The scale of sigma².
    df : float
        The degrees of freedom.
    log_weights : ndarray of shape (nodes, components)
        The log weight of each component.
    shared_root : ndarray of shape (k, q), optional
        A further block of every node's root, with coordinates 0 and spread 1, stored once.

    Examples
    --------
    One Student t with centre 2, scale 1 and 5 degrees of freedom:

    >>> import numpy as np
    >>> import sm_bayescompare as smb
    >>> ones, s2 = np.ones((1, 1, 1)), np.ones((1, 1))
    >>> smb.Mixture(np.zeros((1, 1)), ones, 2 * ones, ones, s2, 5, np.zeros((1, 1))).mean()
    array([2.])
    """

    offset: Array
    root: Array
    coordinates: Array
    spread: Array
    s2: Array
    df: float
    log_weights: Array
    shared_root: Array | None = None

    @classmethod
    def from_points(cls, beta: Array, sigma: Array, log_weights: Array) -> Mixture:
        """Build a mixture of point masses, one node per row of `beta` (draws, k)."""
        root = np.zeros((*beta.shape, 0))
        empty = np.zeros((len(beta), 1, 0))
        return cls(beta, root, empty, empty, sigma[:, None] ** 2, np.inf, log_weights[:, None])

    @property
    def weights(self) -> Array:
        """The weights, of shape (nodes, components)."""
        return np.exp(self.log_weights)

    def add_log_weights(self, log_node_weights: Array) -> Mixture:
        """Add `log_node_weights` (nodes,) to the log weights of each node's components."""
        return replace(self, log_weights=self.log_weights + log_node_weights[:, None])

    def select_nodes(self, index: slice | Array) -> Mixture:
        """Select nodes, without renormalising the weights."""
        fields = (self.offset, self.root, self.coordinates, self.spread, self.s2, self.log_weights)
        offset, root, coordinates, spread, s2, log_weights = (field[index] for field in fields)
        return Mixture(
            offset, root, coordinates, spread, s2, self.df, log_weights, self.shared_root
        )

    def _select_components(self, node: Array, component: Array) -> Mixture:
        """Select the pairs (node[i], component[i]), each as a separate node."""
        fields = (self.coordinates, self.spread, self.s2, self.log_weights)
        coordinates, spread, s2, log_weights = (field[node, component][:, None] for field in fields)
        return Mixture(
            self.offset[node], self.root[node], coordinates, spread, s2, self.df, log_weights
        )

    def apply_affine(self, matrix: Array, shift: Any = 0.0) -> Mixture:
        """Return the distribution of matrix @ beta + shift. Both may have a leading node axis."""
        result = replace(self, offset=matvec(matrix, self.offset) + shift, root=matrix @ self.root)
        if self.shared_root is None:
            return result
        result = replace(result, shared_root=matrix @ self.shared_root)
        return result if matrix.ndim == 2 else result.expand_shared_root()

    def apply_node_affine(self, matrices: Array, indices: Array, shift: Any) -> Mixture:
        """Apply `apply_affine` with the matrix `matrices[indices[i]]` at node i."""
        return self.apply_affine(matrices[indices], shift)

    def count_row_elements(self) -> int:
        """Count the array elements that one row of an affine map takes."""
        return self.s2.size + self.offset.size

    def expand_shared_root(self) -> Mixture:
        """Append `shared_root` to each node's root, as draws and joint densities require."""
        if self.shared_root is None:
            return self
        shared_root = np.broadcast_to(
            self.shared_root, (*self.offset.shape, self.shared_root.shape[-1])
        )
        zeros = np.zeros((*self.s2.shape, shared_root.shape[-1]))
        root = np.concatenate([self.root, shared_root], axis=-1)
        coordinates = np.concatenate([self.coordinates, zeros], axis=-1)
        spread = np.concatenate([self.spread, zeros + 1], axis=-1)
        return Mixture(self.offset, root, coordinates, spread, self.s2, self.df, self.log_weights)

    def compute_locations(self) -> Array:
        """Compute the centre of each component, as (nodes, components, k)."""
        return self.offset[:, None] + self.coordinates @ self.root.mT

    def compute_node_means(self) -> Array:
        """Compute each node's term of E[beta], of shape (nodes, k)."""
        weights = self.weights
        node_terms = matvec(self.root, np.einsum("jg,jgp->jp", weights, self.coordinates))
        return weights.sum(axis=1)[:, None] * self.offset + node_terms

    def mean(self) -> Array:
        """Compute E[beta], of shape (k,)."""
        return self.compute_node_means().sum(axis=0)

    def compute_covariance(self) -> Array:
        """Compute Cov[beta], of shape (k, k)."""
        return self.compute_second_moment(self.mean())

    def compute_second_moment(self, centre: Array) -> Array:
        """Compute E[(beta - centre)(beta - centre)'], of shape (k, k)."""
        weights = self.weights
        size = self.offset.shape[1]
        variances = np.einsum("jg,jgp->jp", weights * self.s2, self.spread**2)
        scaled_root = self.root * np.sqrt(variances)[:, None]
        scaled_root = scaled_root.transpose(1, 0, 2).reshape(size, variances.size)
        within = scaled_root @ scaled_root.T
        if self.shared_root is not None:
            within += (weights * self.s2).sum() * self.shared_root @ self.shared_root.T
        # The factor is infinite for df <= 2, and exact zeros must stay zero.
        within *= np.where(within != 0, student.compute_variance(self.df), 0.0)
        deviations = (self.compute_locations() - centre) * np.sqrt(weights)[..., None]
        deviations = deviations.reshape(weights.size, size)
        return within + deviations.T @ deviations

    def compute_mean_sigma2(self) -> float:
        """Compute E[sigma²]."""
        return float((self.weights * self.s2).sum() * student.compute_variance(self.df))

    def to_marginals(self, noise: Any = 0.0) -> Marginals:
        """Return the marginals of beta plus normal noise of variance sigma² × `noise` (nodes, k)."""
        shape = (self.s2.size, self.offset.shape[1])
        noise = noise if self.shared_root is None else noise + sum_squares(self.shared_root)
        variances = self.spread**2 @ (self.root**2).mT + np.atleast_2d(noise)[:, None]
        location = self.compute_locations().reshape(shape).T
        scale = np.sqrt(variances * self.s2[..., None]).reshape(shape).T
        return Marginals(location, scale, np.full(self.s2.size, self.df), self.weights.ravel())

    def compute_distances(self, values: Array) -> tuple[Array, Array]:
        """Compute log|S|/2 and the squared Mahalanobis distance to `values` (nodes, k).

        S is a component's covariance matrix when sigma = 1. Both results are (nodes, components).
        """
        deviations = (values - self.offset)[:, None] - self.coordinates @ self.root.mT
        is_nonzero = self.root.any(axis=(0, 1))
        root = self.root[..., is_nonzero]
        spread = self.spread[..., is_nonzero]
        # A scalar spread or a square `root` needs only one factorisation per node.
        if (spread == spread[..., :1]).all():
            r = compute_r(root.mT)
            log_scale = compute_log_det(r)[:, None] + r.shape[-1] * np.log(spread[..., 0])
            return log_scale, sum_squares(deviations @ np.linalg.inv(r)) / spread[..., 0] ** 2
        if root.shape[1] == root.shape[2]:
            log_scale = np.linalg.slogdet(root)[1][:, None] + np.log(spread).sum(axis=-1)
            return log_scale, sum_squares(deviations @ np.linalg.inv(root).mT / spread)
        r = compute_r(root.mT[:, None] * spread[..., None])
        return compute_log_det(r), sum_squares(np.linalg.solve(r.mT, deviations[..., None])[..., 0])

    def compute_log_ordinates(self, values: Array) -> Array:
        """Compute the log of each node's weighted density at its row of `values` (nodes, k)."""
        log_scale, distances = self.compute_distances(values)
        size = values.shape[1]
        log_densities = student.compute_log_density(distances / self.s2, self.df, size)
        return log_sum_exp(
            self.log_weights + log_densities - log_scale - size / 2 * np.log(self.s2)
        )

    @cached_property
    def _factored_components(self) -> tuple[Mixture, Array]:
        """The non-negligible components, and the upper Cholesky factors of their scale matrices."""
        node, component = np.nonzero(self.log_weights > self.log_weights.max() - LOG_WEIGHT_RANGE)
        retained = self._select_components(node, component)
        r = compute_r((retained.root * retained.spread * np.sqrt(retained.s2)[..., None]).mT)
        return retained, normalize_signs(r)

    def draw_radial_samples(self, uniforms: Array) -> Array:
        """Transform `uniforms` (draws, 2 + k) into draws of beta (draws, k).

        Column 0 sets the radius, column 1 the component and the rest the direction. The density
        depends on the radius, so quasi-random points stratify its values well.
        """
        retained, r = self._factored_components
        component = sample_indices(retained.weights[:, 0], uniforms[:, 1])
        directions = ndtri(uniforms[:, 2:])
        distances = student.draw_squared_radii(uniforms[:, 0], self.df, r.shape[-1])
        steps = directions * np.sqrt(distances / sum_squares(directions))[:, None]
        return retained.compute_locations()[component, 0] + matvec(r[component].mT, steps)

    def compute_log_density(self, points: Array) -> Array:
        """Compute the log density of beta at each row of `points` (points, k)."""
        retained, r = self._factored_components
        size = points.shape[1]
        centre = self.mean()
        inverses = np.linalg.inv(r)
        shifts = ((retained.compute_locations() - centre) @ inverses).ravel()
        stacked_inverses = inverses.transpose(1, 0, 2).reshape(size, -1)
        constants = retained.log_weights[:, 0] - compute_log_det(r)
        result = np.empty(len(points))
        for rows in iter_batches(len(points), 8 * len(shifts)):
            whitened = (points[rows] - centre) @ stacked_inverses - shifts
            distances = sum_squares(whitened.reshape(-1, len(r), size))
            result[rows] = log_sum_exp(
                student.compute_log_density(distances, self.df, size) + constants
            )
        return result

    def draw_samples(self, uniforms: Array, normals: Array) -> tuple[Array, Array, Array]:
        """Transform `uniforms` (draws, 2) and `normals` (draws, p) into beta, sigma and the node."""
        node, component = np.divmod(
            sample_indices(self.weights.ravel(), uniforms[:, 0]), self.s2.shape[1]
        )
        sigma = np.sqrt(self.s2[node, component]) * student.draw_sigma(uniforms[:, 1], self.df)
        return self.compute_beta(node, component, sigma, normals), sigma, node

    def compute_beta(self, node: Array, component: Array, sigma: Array, normals: Array) -> Array:
        """Compute beta (draws, k) from each draw's node, component, sigma and z = `normals`."""
        theta = sigma[:, None] * self.spread[node, component] * normals
        theta += self.coordinates[node, component]
        if len(self.root) == 1:
            return self.offset + theta @ self.root[0].T
        beta = self.offset[node]
        for rows in iter_batches(len(node), self.root[0].size):
            beta[rows] += matvec(self.root[node[rows]], theta[rows])
        return beta
