"""Univariate mixtures whose rows each have their own components and one point mass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .arrays import Array
from .marginals import Marginals


@dataclass(frozen=True)
class RaggedMarginals:
    """The methods of `Marginals` that an average needs, for one single-row `Marginals` per row."""

    rows: Sequence[Marginals]
    atoms: Array  # the location of each row's point mass
    atom_weights: Array

    @classmethod
    def pool_entries(
        cls, parts: Sequence[tuple[Marginals, Array]], atoms: Array
    ) -> RaggedMarginals:
        """Pool `parts`, which pair deviations from `atoms` with the row index of each location.

        A row equals its atom in the components that do not list it.
        """
        weights = np.concatenate([part.weights for part, _ in parts])
        dfs = np.concatenate([part.df for part, _ in parts])
        entries, start = [], 0
        for part, row_indices in parts:
            mask = (part.scale > 0) | (part.location != 0)
            components = start + mask.nonzero()[1]
            entries.append((row_indices[mask], components, part.location[mask], part.scale[mask]))
            start += len(part.weights)
        row_indices, components, locations, scales = map(np.concatenate, zip(*entries))
        ends = np.cumsum(np.bincount(row_indices, minlength=len(atoms)))
        selections = np.split(np.argsort(row_indices, kind="stable"), ends[:-1])
        rows, atom_weights, total = [], np.zeros(len(atoms)), weights.sum()
        for index, selection in enumerate(selections):
            own = components[selection]
            location = locations[None, selection] + atoms[index]
            row = Marginals(location, scales[None, selection], dfs[own], weights[own])
            if (remainder := total - row.weights.sum()) > 0 and len(own) < len(weights):
                atom_weights[index] = remainder
                # With a df that the row has, a single df remains single.
                df = row.df[:1] if len(own) else dfs[:1]
                atom = Marginals(atoms[None, [index]], np.zeros((1, 1)), df, atom_weights[[index]])
                row = Marginals.pool_components([row, atom])
            rows.append(row)
        return cls(rows, atoms, atom_weights)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: list[int]) -> Marginals:
        (index,) = rows
        return self.rows[index]

    def std(self) -> Array:
        """Compute the standard deviation of each row."""
        return np.concatenate([row.std() for row in self.rows])

    def sf(self, values: Array) -> Array:
        """Compute P(X > value) for `values` (rows, points)."""
        return np.vstack([row.sf(points[None]) for row, points in zip(self.rows, values)])

    def compute_nonzero_probabilities(self) -> Array:
        """Compute each row's probability outside any point mass at 0."""
        return np.concatenate([row.compute_nonzero_probabilities() for row in self.rows])

    def _compute_intervals(self, tail: float, compute: Callable[[Marginals], Array]) -> Array:
        """Apply `compute` to each row, except where less than `tail` lies outside the atom."""
        intervals = np.column_stack([self.atoms, self.atoms])
        for index in np.flatnonzero(self.atom_weights <= 1 - tail):
            intervals[index] = compute(self.rows[int(index)])[0]
        return intervals

    def compute_central_interval(self, alpha: float) -> Array:
        """Compute the intervals (rows, 2) that leave probability alpha/2 in each tail."""
        return self._compute_intervals(alpha / 2, lambda row: row.compute_central_interval(alpha))

    def compute_shortest_interval(self, alpha: float) -> Array:
        """Compute the shortest intervals (rows, 2) of probability 1 - alpha."""
        return self._compute_intervals(
            alpha, lambda row: row.merge_components().compute_shortest_interval(alpha)
        )
