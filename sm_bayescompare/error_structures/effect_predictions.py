"""The joint normal distribution of the random effects' share of some rows, for sigma = 1."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..limits import validate_array_size
from ..numerics.arrays import Array, sum_squares


class TermRows(NamedTuple):
    """Some rows' levels in one term, new ones last, and their regressor: (rows,) or (nodes, rows)."""

    term: int
    codes: Array
    values: Array


class EffectRows(NamedTuple):
    """Rows, each of which is a sum of random effects and of at most one absorbed effect."""

    terms: list[TermRows]
    absorbed_codes: Array | None = None  # -1 for none

    @classmethod
    def from_level_counts(cls, counts: Sequence[int], absorbed_count: int = 0) -> EffectRows:
        """Return one row for each level of each term, and then for each absorbed level."""
        sizes = [*counts, absorbed_count]
        owners = np.repeat(np.arange(len(sizes)), sizes)
        levels = np.concatenate([np.arange(size) for size in sizes])
        terms = [
            TermRows(term, levels * (owners == term), 1.0 * (owners == term))
            for term in range(len(counts))
        ]
        return cls(terms, np.where(owners == len(counts), levels, -1))

    @property
    def row_count(self) -> int:
        return len(self.terms[0].codes)

    def select_rows(self, indices: Array | slice) -> EffectRows:
        terms = [
            TermRows(term, codes[indices], values[indices]) for term, codes, values in self.terms
        ]
        return EffectRows(
            terms, None if self.absorbed_codes is None else self.absorbed_codes[indices]
        )


class Loading(NamedTuple):
    """Row i loads `values[:, i]` on a vector of standard normals, number `codes[i]` of `family`."""

    family: int
    codes: Array  # (rows,)
    values: Array  # (nodes, rows, width); the width is the same throughout a family


class EffectPrediction(NamedTuple):
    """Each row is its mean plus its `loadings`. The means are linear in the sample's errors."""

    means: Array  # (nodes, rows, columns), for each column that is substituted for those errors
    loadings: list[Loading]

    @classmethod
    def concatenate_nodes(cls, parts: Sequence[EffectPrediction], order: Array) -> EffectPrediction:
        """Join `parts` of the same rows, whose nodes have the indices `order`."""
        ranks = np.argsort(order)
        loadings = [
            items[0]._replace(values=np.concatenate([item.values for item in items])[ranks])
            for items in zip(*(part.loadings for part in parts))
        ]
        return cls(np.concatenate([part.means for part in parts])[ranks], loadings)

    def compute_variances(self) -> Array:
        """Return the variance of each row, as (nodes, rows)."""
        variances = np.zeros(self.means.shape[:2])
        for index, (family, codes, values) in enumerate(self.loadings):
            variances += sum_squares(values)
            for other in self.loadings[:index]:
                if other.family == family:
                    variances += 2 * (other.codes == codes) * np.vecdot(other.values, values)
        return variances

    def draw_deviations(self, nodes: Array, generator: np.random.Generator) -> Array:
        """Draw the rows less their means, (draws, rows), each draw at its index in `nodes`."""
        deviations = np.zeros((len(nodes), self.means.shape[1]))
        for family in sorted({loading.family for loading in self.loadings}):
            members = [loading for loading in self.loadings if loading.family == family]
            distinct = np.unique([loading.codes for loading in members])
            shape = (len(nodes), len(distinct), members[0].values.shape[-1])
            normals = generator.standard_normal(shape)
            for _, codes, values in members:
                deviations += np.vecdot(values[nodes], normals[:, distinct.searchsorted(codes)])
        return deviations

    def to_series_loadings(self, shape: tuple[int, int]) -> tuple[Array, Array]:
        """Return `FutureErrors.loadings` and `factor_codes`, for rows of `shape` (entities, steps)."""
        entities, steps = np.indices(shape).reshape(2, -1)
        node_count, code_count = len(self.means), 0
        tables, code_tables = [], []
        for family in sorted({loading.family for loading in self.loadings}):
            members = [loading for loading in self.loadings if loading.family == family]
            codes = np.array([loading.codes for loading in members])
            width, span = members[0].values.shape[-1], codes.max() + 1
            # Each entity numbers the vectors that it loads on from 0.
            keys, indices = np.unique(entities * span + codes, return_inverse=True)
            ranks = np.arange(len(keys)) - keys.searchsorted(keys // span * span)
            table_shape = (node_count, *shape, ranks.max() + 1, width)
            remedy = "Forecast fewer steps or groups."
            validate_array_size("The forecast", 4 * np.prod(table_shape, dtype=float), remedy)
            table = np.zeros(table_shape)
            for loading, positions in zip(members, ranks[indices]):
                table[:, entities, steps, positions] += loading.values
            vectors = np.zeros((shape[0], ranks.max() + 1, 1), dtype=int)
            vectors[keys // span, ranks, 0] = keys % span
            tables.append(table.reshape(node_count, *shape, -1))
            code_tables.append(
                (code_count + vectors * width + np.arange(width)).reshape(shape[0], -1)
            )
            code_count += span * width
        return np.concatenate(tables, axis=-1), np.hstack(code_tables)
