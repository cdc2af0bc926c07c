"""Absorbed fixed effects: their projection, estimates and leverages under an error structure.

With D the matrix of level dummies, there are three methods:

- Under iid errors, the design's absorber has already removed one or two factors.
- If whitening never mixes rows of different levels, D'V⁻¹D is diagonal, so sums by level suffice.
- Otherwise D is whitened as dense columns in front of [X y].
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy import sparse

from ..data.design import Design
from ..numerics.absorb import build_indicator
from ..numerics.arrays import Array, iter_batches, sum_squares
from ..numerics.factor import compute_cholesky, compute_r

# Each dense dummy is a column of every node's QR decomposition, whose cost is quadratic in them.
MAX_DUMMY_COUNT = 300


def eliminate_effects(grams: Array, level_sums: Array) -> tuple[Array, Array]:
    """Return the R factor of whitened columns net of the effects, and log|D'V⁻¹D|, at each node.

    `grams` (nodes, k, k) holds the columns' cross-products. `level_sums` (nodes, levels, k + 1)
    holds, by level, those of the constant with [columns, constant]. R is the Cholesky factor of
    the Schur complement of the diagonal matrix D'V⁻¹D.
    """
    column_sums = level_sums[..., :-1]
    precisions = level_sums[..., -1]
    with np.errstate(invalid="ignore", divide="ignore"):
        explained = (column_sums / precisions[..., None]).swapaxes(1, 2) @ column_sums
        return compute_cholesky(grams - explained), np.log(precisions).sum(axis=1)


class AbsorbedEffectsMixin(ABC):
    """The methods of a bound error structure that concern one absorbed factor."""

    design: Design
    #: Whether whitening combines only rows of one absorbed level, and keeps the row order.
    absorbs_effects = False
    _dummy_count = 0

    @abstractmethod
    def whiten(self, values: Array, columns: Array) -> Array: ...

    def _configure_absorption(self, label: str) -> None:
        """Set the number of dense dummies, or raise ValueError if the factor cannot be absorbed."""
        if len(self.design.absorbed_levels) > 1:
            raise ValueError(
                "BayesianGLSCov absorbs one factor, the entity. Put the other in the formula, "
                "as C(name)."
            )
        self._dummy_count = 0 if self.absorbs_effects else self.design.absorbed_rank
        if self._dummy_count > MAX_DUMMY_COUNT:
            raise ValueError(
                f"Here {label} can absorb at most {MAX_DUMMY_COUNT} levels, not "
                f"{self._dummy_count}. Absorb the entity under a serial or heteroskedastic "
                "structure, or use BayesianOLS with clustered errors."
            )

    @property
    def absorbed_codes(self) -> Array:
        """The code of each sample row's absorbed level."""
        return self.design.absorbed_levels[0][0]

    @cached_property
    def weighted_constant(self) -> Array:
        """The weighted column of ones, of shape (rows, 1)."""
        return self.design.apply_weights(np.ones((self.design.nobs, 1)))

    def _build_dummies(self) -> Array:
        return build_indicator(self.absorbed_codes, self.weighted_constant[:, 0]).T.toarray()

    def _sum_by_level(self, whitened: Array) -> Array:
        """Return the last column's cross-products with all columns: (nodes, levels, columns)."""
        return np.array(
            [build_indicator(self.absorbed_codes, node[:, -1]) @ node for node in whitened]
        )

    def estimate_effects(self, values: Array, codes: Sequence[Array]) -> Array:
        """Return the GLS effects on [X y] at the level `codes`: (nodes, rows, k + 1)."""
        return self._fit_effects(values, codes, self.design.apply_weights(self.design.columns))[0]

    def compute_effect_variances(self, values: Array, codes: Sequence[Array]) -> Array:
        """Return the effects' variances over sigma² at the level `codes`: (nodes, rows)."""
        return self._fit_effects(values, codes, self.weighted_constant)[1]

    def _fit_effects(
        self, values: Array, codes: Sequence[Array], columns: Array
    ) -> tuple[Array, Array]:
        """Regress weighted `columns` on the dummies by GLS. Return coefficients and variances."""
        count = self._dummy_count
        means, variances = [], []
        for batch in iter_batches(len(values), columns.size + count * len(columns)):
            if count:
                augmented = np.hstack([self._build_dummies(), columns])
                r = compute_r(self.whiten(values[batch], augmented))
                inverse = np.linalg.inv(r[:, :count, :count])
                mean = inverse @ r[:, :count, count:]
                variance = sum_squares(inverse)
            else:
                augmented = np.hstack([columns, self.weighted_constant])
                sums = self._sum_by_level(self.whiten(values[batch], augmented))
                mean = sums[..., :-1] / sums[..., -1:]
                variance = 1 / sums[..., -1]
            means.append(mean[:, codes[0]])
            variances.append(variance[:, codes[0]])
        return np.concatenate(means), np.concatenate(variances)

    def _compute_effect_basis(self, values: Array) -> Any:
        """Return orthonormal columns, dense or sparse, that span one node's whitened dummies."""
        if self._dummy_count:
            return np.linalg.qr(self.whiten(values, self._build_dummies())[0])[0]
        constant = self.whiten(values, self.weighted_constant)[0, :, 0]
        norms = np.sqrt(np.bincount(self.absorbed_codes, constant**2))
        return sparse.csr_array(
            build_indicator(self.absorbed_codes, constant / norms[self.absorbed_codes]).T
        )

    def remove_effects(self, values: Array, whitened: Array) -> Array:
        """Project the effects out of `whitened` (rows, columns), at one node."""
        if not self.design.absorbed_rank:
            return whitened
        basis = self._compute_effect_basis(values)
        return whitened - basis @ (basis.T @ whitened)

    def compute_effect_leverages(self, values: Array) -> Array:
        """Return the effects' contribution to each row's leverage, at one node."""
        if not self.design.absorbed_rank:
            return np.zeros(self.design.nobs)
        return (self._compute_effect_basis(values) ** 2).sum(axis=1)

    def whiten_data(self, values: Array) -> Array:
        """Return whitened [X y] net of the effects, at one node."""
        columns = self.design.apply_weights(self.design.within_columns)
        return self.remove_effects(values, self.whiten(values, columns)[0])


class IIDEffectsMixin(AbsorbedEffectsMixin):
    """The same methods under iid errors, from the design's absorber of one or two factors."""

    @cached_property
    def _effects(self) -> list[Array]:
        return self.design.absorber.fit_effects(self.design.columns) if self.design.absorber else []

    def estimate_effects(self, values: Array, codes: Sequence[Array]) -> Array:
        by_factor = [effects[levels] for effects, levels in zip(self._effects, codes)]
        return np.sum(by_factor, axis=0)[None]

    def compute_effect_variances(self, values: Array, codes: Sequence[Array]) -> Array:
        assert self.design.absorber
        return self.design.absorber.compute_variances(codes)[None]

    def remove_effects(self, values: Array, whitened: Array) -> Array:
        if self.design.absorber is None:
            return whitened
        return self.design.apply_weights(
            self.design.absorber.compute_residuals(whitened / self.weighted_constant)
        )

    def compute_effect_leverages(self, values: Array) -> Array:
        if self.design.absorber is None:
            return np.zeros(self.design.nobs)
        codes = [codes for codes, _ in self.design.absorbed_levels]
        return self.design.absorber.compute_variances(codes) * self.weighted_constant[:, 0] ** 2

    def whiten_data(self, values: Array) -> Array:
        return self.design.apply_weights(self.design.within_columns)
