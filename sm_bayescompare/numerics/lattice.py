"""Adaptive quadrature in up to three dimensions.

The trapezoid rule converges exponentially for smooth densities (Trefethen and Weideman 2014). It
is applied on a lattice that is centred and scaled at the mode, and extended wherever the density
is not negligible. The step is halved until the rule agrees with its coarser sublattices.

A node has integer `indices`, one per dimension. Its `key` packs them into one integer, so that
sets of nodes can be sorted and searched.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from .arrays import Array, log_sum_exp
from .modes import LogDensity, Mode
from .rule import Rule
from .sobol import draw_sobol, sample_indices

# By dimension. The error is that of a rule with twice the step, so it overstates the true one.
DEFAULT_TOLERANCE = frozendict({1: 1e-6, 2: 1e-4, 3: 2e-3})
LOG_CUTOFF = frozendict({1: 32.0, 2: 22.0, 3: 16.0})  # range of the retained log terms
MAX_NODES = frozendict({1: 4_000, 2: 15_000, 3: 25_000})
INITIAL_STEP = frozendict({1: 0.375, 2: 0.5, 3: 0.7})  # in posterior standard deviations
MAX_FILL_RADIUS = frozendict({1: 64, 2: 2, 3: 1})  # in nodes
MIN_STEP = 1e-3  # a density that needs a finer step is rounding noise, and its error is reported
MAX_COORDINATE = 37.0  # beyond this the normal distribution function underflows
_KEY_BASE = 2**20  # three indices fit in an int64


@dataclass(frozen=True)
class LatticeTransform:
    """The map from indices (nodes, dimension) to points, by a sinh along every axis.

    It is nearly linear within `linear_radius` standard deviations of `centre`, and exponential beyond.
    """

    centre: Array
    root: Array  # lower triangular, so that the first coordinates take few distinct values
    linear_radius: float
    step: float

    def to_points(self, indices: Array) -> Array:
        standardised = self.linear_radius * np.sinh(indices * (self.step / self.linear_radius))
        return self.centre + standardised @ self.root.T

    def to_indices(self, points: Array) -> Array:
        """Return the indices of the node nearest to each point."""
        standardised = np.linalg.solve(self.root, (points - self.centre).T).T
        offsets = np.arcsinh(standardised / self.linear_radius) * self.linear_radius
        return np.rint(offsets / self.step).astype(np.int64)

    def compute_log_volumes(self, indices: Array) -> Array:
        """Return the log Jacobian of the map, which is the log volume of each node's cell."""
        log_stretch = np.log(np.cosh(indices * (self.step / self.linear_radius))).sum(axis=1)
        return log_stretch + np.log(np.diag(self.root) * self.step).sum()


@dataclass(frozen=True)
class Lattice(Rule):
    """The trapezoid rule on the nodes that have non-negligible weight."""

    transform: LatticeTransform
    indices: Array  # (points, dimension), sorted by key

    @property
    def description(self) -> str:
        return f"adaptive quadrature on {len(self.points):,} nodes"

    def estimate_errors(self, weights: Array) -> Array:
        """Return, per column of `weights`, the largest difference from a sublattice of half the nodes.

        The first moment is compared too, to detect differences that cancel in the total.
        """
        parities = np.array(list(product([0, 1], repeat=self.indices.shape[1]))[1:])
        signs = 1.0 - 2.0 * (parities @ self.indices.T % 2)
        position = self.indices.sum(axis=1).astype(float)
        node_weights = np.exp(self.log_weights)
        position -= node_weights @ position
        position /= 5 * max(np.sqrt(node_weights @ position**2), 1.0)
        return np.abs(np.vstack([signs, signs * position]) @ weights).max(axis=0)

    def compute_axis_changes(self, values: Array) -> Array:
        """Return the RMS change of `values` (points, ...) between adjacent nodes: (dimension, ...)."""
        keys = _to_keys(self.indices)
        weights = np.exp(self.log_weights)
        changes = []
        for axis in range(self.indices.shape[1]):
            next_keys = keys + _KEY_BASE**axis
            next_rows = np.minimum(np.searchsorted(keys, next_keys), len(keys) - 1)
            has_next = keys[next_rows] == next_keys
            changes.append(np.sqrt((weights * has_next) @ (values[next_rows] - values) ** 2))
        return np.array(changes)

    def subdivide_axis(self, axis: int, factor: int) -> tuple[Array, Array]:
        """Return points `factor` times as dense along `axis`, and their log volumes."""
        shifts = np.outer(np.arange(factor) / factor, np.eye(self.indices.shape[1])[axis])
        indices = (self.indices[:, None] + shifts).reshape(-1, self.indices.shape[1])
        return self.transform.to_points(indices), self.transform.compute_log_volumes(
            indices
        ) - np.log(factor)

    def tabulate_function(self, function: Callable[[Array], Array]) -> tuple[Array, Array]:
        """Upsample the weights by FFT along the axis on which `function` changes fastest.

        Return the function's values at the new points, and their weights. Parallel lines of nodes
        are offset by multiples of the golden ratio, so that their values do not tie.
        """
        axis = int(self.compute_axis_changes(function(self.points)).argmax())
        origins = self.indices.copy()
        origins[:, axis] = 0
        _, first_rows, lines = np.unique(_to_keys(origins), return_index=True, return_inverse=True)
        min_index = self.indices[:, axis].min()
        positions = self.indices[:, axis] - min_index
        length = 2 * (int(positions.max()) // 2) + 3  # odd, so there is no Nyquist term
        table = np.zeros((len(first_rows), length))
        table[lines, positions] = np.exp(self.log_weights)
        factor = int(np.clip(150_000 // len(self.points), 4, 256))
        offsets = (np.arange(len(first_rows)) * 0.6180339887 % 1.0)[:, None] / factor
        spectrum = np.fft.rfft(table) * np.exp(2j * np.pi * np.fft.rfftfreq(length) * offsets)
        upsampled = np.fft.irfft(spectrum, length * factor)
        upsampled /= upsampled.max()
        # Most points lie in the tails, where one can stand for several of its neighbours.
        stride = max(factor // 32, 1)
        multiplicities = stride * (np.arange(length * factor) % stride == 0)
        upsampled *= np.where(upsampled < 1e-3, multiplicities, 1)
        lines, positions = np.nonzero(upsampled > 1e-9)
        indices = origins[first_rows][lines].astype(float)
        indices[:, axis] = min_index + positions / factor + offsets[lines, 0]
        weights = upsampled[lines, positions]
        return function(self.transform.to_points(indices)), weights / weights.sum()

    def draw_points(self, size: int) -> tuple[Array, Array]:
        """Draw `size` points per replicate within the cells. Return them and their log density."""
        uniforms = draw_sobol(size, 1 + self.indices.shape[1]).reshape(
            -1, 1 + self.indices.shape[1]
        )
        cells = sample_indices(np.exp(self.log_weights), uniforms[:, 0])
        indices = self.indices[cells] + uniforms[:, 1:] - 0.5
        log_densities = self.log_weights[cells] - self.transform.compute_log_volumes(indices)
        return self.transform.to_points(indices), log_densities


def build_lattice(log_density: LogDensity, modes: list[Mode], tolerance: float | None) -> Lattice:
    """Halve the step until the error meets `tolerance`, or `MAX_NODES` or `MIN_STEP` is passed."""
    dimension = len(modes[0].point)
    tolerance = tolerance or DEFAULT_TOLERANCE[dimension]
    transform = _build_transform(modes)
    query_keys = _find_initial_keys(transform, modes)
    keys = np.zeros(0, dtype=np.int64)
    log_terms = np.zeros(0)
    while True:
        keys, log_terms = _flood_fill(log_density, transform, query_keys, keys, log_terms)
        mask = log_terms > log_terms.max() - LOG_CUTOFF[dimension]
        indices = _from_keys(keys[mask], dimension)
        points = transform.to_points(indices)
        rule = Lattice(points, log_terms[mask], np.zeros(0), modes, transform, indices)
        is_at_limit = len(points) > MAX_NODES[dimension] or transform.step < MIN_STEP
        if rule.error <= tolerance or is_at_limit:
            return rule
        transform = replace(transform, step=transform.step / 2)
        keys = _to_keys(2 * _from_keys(keys, dimension))
        log_terms = log_terms - dimension * np.log(2)
        query_keys = _list_neighbours(keys[mask], dimension, 1)


def _is_narrow(mode: Mode) -> bool:
    """Return whether the density is concentrated enough to be nearly normal, and need fewer nodes."""
    return bool(np.trace(mode.covariance) < 0.03**2)


def _build_transform(modes: list[Mode]) -> LatticeTransform:
    """Scale the lattice to the highest mode, and adapt it to the others.

    It is contracted in the directions in which another mode of non-negligible mass is narrower, and
    its linear range is extended to contain every mode.
    """
    centre = modes[0].point
    root = initial_root = np.linalg.cholesky(modes[0].covariance)
    linear_radius = 4.0
    step = INITIAL_STEP[len(centre)]
    if _is_narrow(modes[0]):
        step = max(step, 0.5)
    if len(modes) == 1:
        return LatticeTransform(centre, root, linear_radius, step)
    log_total = log_sum_exp([mode.log_laplace for mode in modes])
    for mode in modes[1:]:
        if mode.log_laplace > log_total - 15:
            relative_root = np.linalg.solve(root, np.linalg.cholesky(mode.covariance))
            axes, widths, _ = np.linalg.svd(relative_root)
            contracted = root @ axes * np.clip(widths / step, 0.1 / step, 1.0)
            root = np.linalg.cholesky(contracted @ contracted.T)
    linear_radius *= float(np.linalg.norm(np.linalg.solve(root, initial_root), 2))
    distances = [np.linalg.norm(np.linalg.solve(root, mode.point - centre)) for mode in modes]
    return LatticeTransform(centre, root, float(np.max([linear_radius, *distances])), step)


def _find_initial_keys(transform: LatticeTransform, modes: list[Mode]) -> Array:
    """Return the keys of a cube around every mode, without nodes where the prior has almost no mass.

    The flood fill still visits those nodes if the density is not negligible there.
    """
    dimension = len(transform.centre)
    radius = {1: 13, 2: 8, 3: 4}[dimension]
    if dimension == 1 and not _is_narrow(modes[0]):
        radius = 26 + int(100 * min(transform.root[0, 0], 1))  # wider densities are more skewed
    mode_indices = transform.to_indices(np.array([mode.point for mode in modes]))
    keys = _list_neighbours(_to_keys(mode_indices), dimension, radius)
    max_coordinate = np.abs(transform.to_points(mode_indices)).max() + 8
    points = transform.to_points(_from_keys(keys, dimension))
    return keys[np.abs(points).max(axis=1) < max_coordinate]


def _flood_fill(
    log_density: LogDensity,
    transform: LatticeTransform,
    seeds: Array,
    keys: Array,
    log_terms: Array,
) -> tuple[Array, Array]:
    """Evaluate the keys `seeds`, then repeatedly the neighbours of new nodes above `LOG_CUTOFF`.

    `keys` and `log_terms` hold the nodes already evaluated. Return both extended, sorted by key.
    """
    dimension = len(transform.centre)
    radius = 1
    new_keys = _find_new_keys(seeds, keys)
    while len(new_keys):
        indices = _from_keys(new_keys, dimension)
        points = transform.to_points(indices)
        mask = np.abs(points).max(axis=1) < MAX_COORDINATE
        new_terms = np.full(len(new_keys), -np.inf)
        if mask.any():
            new_terms[mask] = log_density(points[mask]) + transform.compute_log_volumes(
                indices[mask]
            )
        keys = np.concatenate([keys, new_keys])
        log_terms = np.concatenate([log_terms, new_terms])
        frontier = new_keys[new_terms > log_terms.max() - LOG_CUTOFF[dimension]]
        if not len(_find_new_keys(_list_neighbours(frontier, dimension, 1), keys)):
            break
        radius = min(2 * radius + 6, MAX_FILL_RADIUS[dimension])
        new_keys = _find_new_keys(_list_neighbours(frontier, dimension, radius), keys)
    order = np.argsort(keys)
    return keys[order], log_terms[order]


def _find_new_keys(query_keys: Array, keys: Array) -> Array:
    """Return the distinct `query_keys` that are not in `keys`."""
    padded = np.append(np.sort(keys), -1)
    positions = np.searchsorted(padded[:-1], query_keys)
    is_missing = padded[positions] != query_keys
    return np.unique(query_keys[is_missing])


def _to_keys(indices: Array) -> Array:
    return (indices + _KEY_BASE // 2) @ _KEY_BASE ** np.arange(indices.shape[1])


def _from_keys(keys: Array, dimension: int) -> Array:
    return keys[:, None] // _KEY_BASE ** np.arange(dimension) % _KEY_BASE - _KEY_BASE // 2


def _list_neighbours(keys: Array, dimension: int, radius: int) -> Array:
    """Return the keys of the cube of half-width `radius` around every key, with duplicates."""
    for axis in range(dimension):
        keys = (keys[:, None] + np.arange(-radius, radius + 1) * _KEY_BASE**axis).ravel()
    return keys
